/* MPI with non-blocking calls. mpi.sh starts the two ranks, and chooses what carries them. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "contender.h"

#define POSTED 10000
#define MATCH_ROUNDS 3

static MPI_Request requests[POSTED];
static int pending, peer;
static MPI_Win window;

const char *contender_version(void)
{
	static char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int length;

	MPI_Get_library_version(version, &length);
	return strtok(version, ",\n");
}

/* Between runs the ranks must sleep, which they would not do inside MPI. */
static int open_channel(int rank)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	socklen_t size = sizeof(name);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    (!rank && (bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family)) ||
		       listen(fd, 1) || getsockname(fd, (struct sockaddr *)&name, &size))))
		die("cannot make a socket");
	MPI_Bcast(&name, sizeof(name), MPI_BYTE, 0, MPI_COMM_WORLD);
	MPI_Bcast(&size, sizeof(size), MPI_BYTE, 0, MPI_COMM_WORLD);
	int channel = rank ? fd : accept4(fd, NULL, NULL, SOCK_CLOEXEC);

	if (rank ? connect(fd, (struct sockaddr *)&name, size) : channel < 0 || close(fd))
		die("cannot connect the two ranks");
	return channel;
}

void *contender_start(struct team *team, size_t shared_size)
{
	MPI_Aint size;
	void *shared;
	int unit;

	MPI_Init(NULL, NULL);
	*team = (struct team){.size = 2};
	MPI_Comm_rank(MPI_COMM_WORLD, &team->rank);
	peer = !team->rank;
	MPI_Win_allocate_shared((MPI_Aint)(team->rank ? 0 : shared_size), 1, MPI_INFO_NULL,
				MPI_COMM_WORLD, &shared, &window);
	MPI_Win_shared_query(window, 0, &size, &unit, &shared);
	if (!team->rank)
		memset(shared, 0, shared_size);
	MPI_Barrier(MPI_COMM_WORLD);
	team->channels[peer] = open_channel(team->rank);
	return shared;
}

void contender_finish(struct team *team)
{
	close(team->channels[peer]);
	MPI_Win_free(&window);
	MPI_Finalize();
}

static inline void start_send(const void *buffer, size_t length, uint64_t tag)
{
	MPI_Isend(buffer, (int)length, MPI_BYTE, peer, (int)tag, MPI_COMM_WORLD,
		  &requests[pending++]);
}

static inline void start_receive(void *buffer, size_t length, uint64_t tag)
{
	MPI_Irecv(buffer, (int)length, MPI_BYTE, peer, (int)tag, MPI_COMM_WORLD,
		  &requests[pending++]);
}

static inline void finish(void)
{
	MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
	pending = 0;
}

static void tell_sender(int rank)
{
	if (rank)
		start_send(NULL, 0, REPLY_TAG);
	else
		start_receive(NULL, 0, REPLY_TAG);
}

/* From when all receives are posted until all have matched, the last one first. */
static uint64_t time_matches(int rank)
{
	static uint64_t words[POSTED];

	for (int i = 0; rank && i < POSTED; i++)
		start_receive(&words[i], sizeof(*words), FIRST_MATCH_TAG + (uint64_t)i);
	MPI_Barrier(MPI_COMM_WORLD);
	uint64_t start = now_ns();

	for (int i = POSTED; !rank && i--;)
		MPI_Send(&words[i], sizeof(*words), MPI_BYTE, peer, FIRST_MATCH_TAG + i,
			 MPI_COMM_WORLD);
	finish();
	tell_sender(rank);
	finish();
	return now_ns() - start;
}

void contender_open(struct team *team, const struct contest *contest)
{
	(void)team;
	(void)contest;
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {start_send, start_receive, finish};
	uint64_t elapsed = 0;

	if (!contest->match)
		return run_job(&driver, team, &contest->job);
	time_matches(team->rank);
	for (int round = 0; round < MATCH_ROUNDS; round++)
		elapsed += time_matches(team->rank);
	return (struct result){.mean_ns = (double)elapsed / (MATCH_ROUNDS * POSTED)};
}

void contender_close(struct team *team)
{
	team_barrier(team);
}
