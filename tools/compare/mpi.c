/* MPI with non-blocking calls. mpi.sh starts the two ranks, and chooses what carries them. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "contender.h"

#define POSTED 10000
#define ROUNDS 3
#define SMALL_OPERATIONS 5000
#define VECTOR_WORDS ((1 << 20) / sizeof(uint64_t))

static MPI_Request requests[POSTED];
static int pending, peer;
static MPI_Win window, target = MPI_WIN_NULL;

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

static double match(int rank, size_t size)
{
	(void)size;
	return (double)time_matches(rank) / POSTED;
}

static double allreduce(int rank, size_t size)
{
	uint64_t start = now_ns();

	(void)size;
	for (int64_t i = 0, sum; i < SMALL_OPERATIONS; i++) {
		MPI_Allreduce(&(int64_t){i + rank}, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
		if (sum != 2 * i + 1)
			die("an allreduce gave a wrong sum");
	}
	return (double)(now_ns() - start) / SMALL_OPERATIONS;
}

/* A relay of every second block of @size bytes. The sender writes them, and the receiver checks. */
static double vector(int rank, size_t size)
{
	static uint64_t words[2 * VECTOR_WORDS], stamp;
	size_t block = size / sizeof(*words);
	MPI_Datatype type;

	MPI_Type_vector((int)(VECTOR_WORDS / block), (int)block, 2 * (int)block, MPI_UINT64_T,
			&type);
	MPI_Type_commit(&type);
	uint64_t start = now_ns(), wrong = 0;

	for (int hop = 0; hop < 2; hop++) {
		bool sends = hop == rank;

		stamp++;
		if (!sends)
			MPI_Recv(words, 1, type, peer, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (size_t first = 0; first < 2 * VECTOR_WORDS; first += 2 * block)
			for (size_t i = first; i < first + block; i++)
				wrong |= sends ? (words[i] = stamp + i, 0) : words[i] ^ (stamp + i);
		if (sends)
			MPI_Send(words, 1, type, peer, DATA_TAG, MPI_COMM_WORLD);
	}
	if (wrong)
		die("a vector came with wrong words");
	MPI_Type_free(&type);
	return (double)(now_ns() - start) / 2;
}

static double put_and_flush(int rank, size_t size)
{
	uint64_t start = now_ns();

	(void)size;
	for (uint64_t value = 0; !rank && value < SMALL_OPERATIONS; value++) {
		MPI_Put(&value, 1, MPI_UINT64_T, peer, 0, 1, MPI_UINT64_T, target);
		MPI_Win_flush(peer, target);
	}
	uint64_t elapsed = now_ns() - start;

	MPI_Barrier(MPI_COMM_WORLD);
	return (double)elapsed / SMALL_OPERATIONS;
}

static void *allocate_from_mpi(size_t size)
{
	void *memory;

	MPI_Alloc_mem((MPI_Aint)size, MPI_INFO_NULL, &memory);
	return memory;
}

static void release_to_mpi(void *memory)
{
	MPI_Free_mem(memory);
}

void contender_open(struct team *team, const struct contest *contest)
{
	void *memory;

	(void)team;
	if (strcmp(contest->pattern, "put-flush") != 0)
		return;
	MPI_Win_allocate(sizeof(uint64_t), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &target);
	MPI_Win_lock_all(0, target);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {start_send, start_receive, finish};
	static const struct memory from_mpi = {allocate_from_mpi, release_to_mpi};
	/* Each returns the nanoseconds for one operation. */
	static const struct {
		const char *name;
		double (*run)(int rank, size_t size);
	} own[] = {{"match", match},
		   {"allreduce", allreduce},
		   {"vector", vector},
		   {"put-flush", put_and_flush}};
	struct job job = contest->job;
	double sum = 0;

	for (size_t i = 0; i < sizeof(own) / sizeof(*own); i++) {
		if (strcmp(contest->pattern, own[i].name) != 0)
			continue;
		own[i].run(team->rank, job.size);
		for (int round = 0; round < ROUNDS; round++)
			sum += own[i].run(team->rank, job.size);
		return (struct result){.mean_ns = sum / ROUNDS};
	}
	job.memory = contest->mappable ? &from_mpi : NULL;
	return run_job(&driver, team, &job);
}

void contender_close(struct team *team)
{
	if (target != MPI_WIN_NULL) {
		MPI_Win_unlock_all(target);
		MPI_Win_free(&target);
	}
	team_barrier(team);
}
