/* The device process's loop: doorbells, requests from its clients, and then what is due. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "device.h"

/* A doorbell is a plain store, so the device naps: for a share of the time that it has been idle.
 */
#define NAP_MIN (20 * US)
#define NAP_MAX (900 * US)
#define NAP_SHARE 8
#define SECOND (1000 * MS)
#define EVENTS_MAX 64

struct client {
	int connection;
	struct context *context;
	unsigned tree; /* a launcher's sysfs, numbered from 1 */
};

uint64_t now;

static const char *network;
static int poller, listening, spare;
static unsigned launchers;

void *must_have(void *memory)
{
	if (memory)
		return memory;
	complain("the device process is out of memory");
	abort();
}

static void tree_path(unsigned tree, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/" TREES_NAME "/%u", network, tree);
}

/* The lock keeps a launcher from starting a new device in the folder while it is being removed. */
static _Noreturn void shut_down(void)
{
	int folder = open(network, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char path[PATH_MAX];

	flock(folder, LOCK_EX);
	unlinkat(folder, SOCKET_NAME, 0);
	snprintf(path, sizeof(path), "%s/" TREES_NAME, network);
	remove_tree(path);
	rmdir(network);
	_exit(0);
}

static int join(struct client *client, const struct machine *machine, struct reply *reply)
{
	static unsigned trees;

	if (client->tree || machine->devices > DEVICES_MAX)
		return -EINVAL;
	client->tree = ++trees;
	launchers++;
	tree_path(client->tree, reply->bytes);
	reply->size = (uint32_t)strlen(reply->bytes) + 1;
	/* A device process that was killed may have left one of this name. */
	remove_tree(reply->bytes);
	return sysfs_create(reply->bytes, machine);
}

static void drop(struct client *client)
{
	char path[PATH_MAX];

	if (client->context)
		context_close(client->context);
	if (client->tree) {
		tree_path(client->tree, path);
		remove_tree(path);
		launchers--;
	}
	if (!launchers)
		shut_down();
	close(client->connection);
	free(client);
}

static int open_context(struct client *client, const struct request *request, int *descriptors)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (client->context || request->open.device >= DEVICES_MAX)
		return -EINVAL;
	if (descriptors[OPEN_MEMORY] < 0)
		return -ENFILE;
	if (getsockopt(client->connection, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return -errno;
	client->context = context_open(request, peer.pid, descriptors);
	if (!client->context)
		return -ENFILE;
	memset(descriptors, -1, DESCRIPTORS_MAX * sizeof(int));
	return 0;
}

static int answer(struct client *client, const struct request *request, int *descriptors,
		  struct reply *reply)
{
	/* What was posted before a request was made comes before it. */
	qps_poll();
	switch (request->kind) {
	case REQUEST_JOIN:
		return join(client, &request->join, reply);
	case REQUEST_OPEN:
		return open_context(client, request, descriptors);
	case REQUEST_COMMAND:
		if (!client->context)
			break;
		return command_run(client->context, &request->command, descriptors, reply);
	case REQUEST_FAULTS:
		if (!client->context)
			break;
		context_set_faults(client->context, &request->faults);
		return 0;
	case REQUEST_CUT:
		host_cut(request->cut.host, request->cut.is_cut);
		return 0;
	case REQUEST_HEALTH:
		device_set_health(device_at(request->device.host, request->device.index),
				  request->device.health);
		return 0;
	case REQUEST_COUNTS:
		counts_print(NULL, reply);
		return 0;
	case REQUEST_DEVICE_COUNTS:
		counts_print(device_at(request->device.host, request->device.index), reply);
		return 0;
	}
	return -EINVAL;
}

static void attend(struct client *client)
{
	static struct reply reply;
	struct request request;
	union descriptor_space space;
	struct iovec part = {&request, sizeof(request)};
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &space,
				 .msg_controllen = CMSG_LEN(DESCRIPTORS_MAX * sizeof(int))};
	int descriptors[DESCRIPTORS_MAX] = {-1, -1, -1};
	ssize_t size = recvmsg(client->connection, &message, MSG_CMSG_CLOEXEC);

	if (size < 0 && errno == EAGAIN)
		return;
	if (size <= 0) {
		drop(client);
		return;
	}
	if (message.msg_controllen)
		memcpy(descriptors, CMSG_DATA(&space.header), space.header.cmsg_len - CMSG_LEN(0));
	reply.size = 0;
	reply.duration = 0;
	reply.error =
		size == sizeof(request) ? -answer(client, &request, descriptors, &reply) : EPROTO;
	for (int i = 0; i < DESCRIPTORS_MAX; i++)
		if (descriptors[i] >= 0)
			close(descriptors[i]);
	send(client->connection, &reply, offsetof(struct reply, bytes) + reply.size, MSG_NOSIGNAL);
}

static int watch(int fd, struct client *client)
{
	return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {client}});
}

static void admit(void)
{
	int connection = accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct client *client;

	if (connection < 0) {
		/* Out of descriptors: turn the caller away rather than leave it waiting. */
		close(spare);
		close(accept4(listening, NULL, NULL, SOCK_CLOEXEC));
		spare = dup(poller);
		return;
	}
	client = must_have(calloc(1, sizeof(*client)));
	client->connection = connection;
	if (watch(connection, client))
		drop(client);
} /* NOLINT(clang-analyzer-unix.Malloc): the poller holds the client */

void read_clock(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* Waits for up to @nap, and serves the clients that have something to say. */
static bool listen_for(uint64_t nap)
{
	struct timespec timeout = {(time_t)(nap / SECOND), (long)(nap % SECOND)};
	struct epoll_event events[EVENTS_MAX];
	int count;

	if (nap && ppoll(&(struct pollfd){poller, POLLIN}, 1, &timeout, NULL) <= 0)
		return false;
	read_clock();
	count = epoll_wait(poller, events, EVENTS_MAX, 0);
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr)
			attend(events[i].data.ptr);
		else
			admit();
	}
	return count > 0;
}

static uint64_t nap_after(uint64_t idle)
{
	uint64_t next = schedule_next();

	if (!qps_exist())
		return 60 * SECOND;
	return next <= now ? 0 : MIN(next - now, MIN(MAX(idle / NAP_SHARE, NAP_MIN), NAP_MAX));
}

static void prepare(void)
{
	struct rlimit files;

	signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, "efasim-device");
	prctl(PR_SET_TIMERSLACK, US);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	poller = epoll_create1(EPOLL_CLOEXEC);
	spare = dup(poller);
	if (watch(listening, NULL))
		shut_down();
}

void serve(int listener, const char *folder)
{
	uint64_t last_busy = 0;

	network = folder;
	listening = listener;
	prepare();
	for (;;) {
		bool is_busy;

		read_clock();
		is_busy = qps_poll();
		/* After the doorbells, so a request posted after a death finds the QP gone. */
		if (schedule_next() <= now)
			is_busy |= listen_for(0);
		is_busy |= schedule_run();
		dma_flush_overdue();
		cqs_notify();
		if (is_busy || listen_for(nap_after(now - last_busy))) {
			read_clock();
			last_busy = now;
		}
	}
}
