#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"

#define NODES_MAX 4096
#define SECOND 1000000000

struct node {
	atomic_int rings; /* what the caller holds; -1 in a free entry */
	_Atomic ino_t inode;
	int connection; /* -1 in a forked child */
	int device;
	pid_t owner;
};

static struct node nodes[NODES_MAX];
static atomic_int node_count;
/* Private to the process, so one that is stopped or killed holds up nobody. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct reply reply;
static int cancel_state;

static void lock(void)
{
	pthread_mutex_lock(&mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
}

static void unlock(void)
{
	pthread_setcancelstate(cancel_state, NULL);
	pthread_mutex_unlock(&mutex);
}

/* The parent's QPs must end with the parent, and only the parent may hear its replies. */
static void disown_in_child(void)
{
	for (int i = 0; i < node_count; i++) {
		if (nodes[i].connection >= 0)
			close(nodes[i].connection);
		nodes[i].connection = -1;
	}
	unlock();
}

/* Early, so that the lock is taken after any other handler's, and is free again before them. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, disown_in_child);
}

const char *network_folder(void)
{
	return getenv(NETWORK_VARIABLE);
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstatat(fd, "", &status, AT_EMPTY_PATH) ? 0 : status.st_ino;
}

struct node *node_of(int fd)
{
	/* The inode exposes a number that was closed unseen, as by dup2(), and used again. */
	for (int i = 0; fd >= 0 && i < node_count; i++)
		if (nodes[i].rings == fd && nodes[i].inode == inode_of(fd))
			return &nodes[i];
	return NULL;
}

int node_device(const struct node *node)
{
	return node->device;
}

static int introduce(int connection, int rings, int device)
{
	struct request request = {REQUEST_OPEN, .open.device = (uint32_t)device};
	int descriptors[DESCRIPTORS_MAX] = {[OPEN_RINGS] = rings, [OPEN_LOG] = STDERR_FILENO};
	/* If it is close-on-exec, something else has taken the number. */
	bool has_log = !fcntl(STDERR_FILENO, F_GETFD);
	int err;

	if (!settings_read(&request.open.settings))
		return -EINVAL;
	descriptors[OPEN_MEMORY] = open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	if (descriptors[OPEN_MEMORY] < 0) {
		err = -errno;
		if (err != -EMFILE)
			complain("the device needs /proc, and a dumpable process: %s",
				 strerror(-err));
		return err;
	}
	err = network_call(connection, &request, descriptors, has_log ? DESCRIPTORS_MAX : OPEN_LOG,
			   &reply);
	close(descriptors[OPEN_MEMORY]);
	return err;
}

static int open_locked(int device)
{
	int index = 0, rings, connection, err;

	while (index < node_count && nodes[index].rings >= 0)
		index++;
	if (index == NODES_MAX)
		return -EMFILE;
	rings = memfd_create("efasim", MFD_CLOEXEC);
	if (rings < 0)
		return -errno;
	err = connection = network_connect(network_folder());
	if (err < 0)
		goto close_rings;
	err = introduce(connection, rings, device);
	if (err)
		goto close_connection;
	nodes[index].connection = connection;
	nodes[index].device = device;
	nodes[index].owner = getpid();
	nodes[index].inode = inode_of(rings);
	nodes[index].rings = rings;
	if (index == node_count)
		node_count++;
	return rings;

close_connection:
	close(connection);
close_rings:
	close(rings);
	return err;
}

int node_open(int device)
{
	int result;

	lock();
	result = open_locked(device);
	unlock();
	return result;
}

void node_close(struct node *node)
{
	/* A child of vfork() still shares this entry with its parent. */
	if (node->connection >= 0 && node->owner != getpid())
		return;
	lock();
	if (node->connection >= 0)
		network_leave(node->connection);
	node->connection = -1;
	node->rings = -1;
	unlock();
}

/* As in the driver, neither a signal nor a cancellation cuts this short. */
static void block_for(uint64_t duration)
{
	struct timespec left = {(time_t)(duration / SECOND), (long)(duration % SECOND)};
	int before;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	TEMP_FAILURE_RETRY(nanosleep(&left, &left));
	pthread_setcancelstate(before, NULL);
}

int node_forward(struct node *node, const struct request *request, int descriptor)
{
	uint64_t duration;
	int err;

	if (node->owner != getpid())
		return -EIO;
	lock();
	err = network_call(node->connection, request, &descriptor, descriptor >= 0, &reply);
	if (!err && reply.size)
		memcpy(pointer_to(reply.address), reply.bytes, reply.size);
	duration = err ? 0 : reply.duration;
	unlock();
	if (duration)
		block_for(duration);
	return err;
}

/* The caller keeps @kept if the command succeeds. */
static int forward_making(struct node *node, struct request *request, int kept, int sent)
{
	int err;

	if (kept < 0)
		return -errno;
	request->command.descriptor = kept;
	err = node_forward(node, request, sent);
	if (err)
		close(kept);
	if (sent >= 0)
		close(sent);
	return err;
}

int node_command(struct node *node, const void *bytes, size_t size)
{
	struct request request;
	struct ib_uverbs_cmd_hdr header;
	int ends[2] = {-1, -1};

	if (size < sizeof(header) || size > COMMAND_MAX)
		return -EINVAL;
	memset(&request, 0, sizeof(request));
	request.kind = REQUEST_COMMAND;
	request.command.size = (uint32_t)size;
	memcpy(request.command.bytes, bytes, size);
	memcpy(&header, bytes, sizeof(header));
	switch (header.command) {
	case IB_USER_VERBS_CMD_GET_CONTEXT:
		/* EFA has no asynchronous events, so nothing ever signals this. */
		return forward_making(node, &request, eventfd(0, EFD_CLOEXEC), -1);
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
		if (pipe2(ends, O_CLOEXEC))
			return -errno;
		return forward_making(node, &request, ends[0], ends[1]);
	case IB_USER_VERBS_CMD_REG_MR:
		return register_memory(node, &request);
	default:
		return node_forward(node, &request, -1);
	}
}

int nodes_set_faults(const struct faults *faults)
{
	struct request request = {REQUEST_FAULTS, .faults = *faults};
	int err = 0;

	lock();
	for (int i = 0; !err && i < node_count; i++)
		if (nodes[i].connection >= 0)
			err = network_call(nodes[i].connection, &request, NULL, 0, &reply);
	unlock();
	return err;
}
