/*
 * The bare floors, with no matching and no completions. A small message is one cell of a ring. Of
 * a large one, each side copies half with process_vm_readv() or process_vm_writev(). Over
 * TCP, each side spins on a bare socket. Pages go by process_vm_writev(), by memcpy() between
 * shared pools, or by writev() and readv().
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "contender.h"

/* More than a window, so a sender never overtakes its reader. */
#define CELLS 256

struct cell {
	_Alignas(64) _Atomic uint64_t sequence;
	uint64_t payload;
};

struct side {
	struct cell cells[CELLS];
	_Alignas(128) char *_Atomic source;
	char *_Atomic target;
};

static struct side *ours, *theirs;
static uint64_t sent, expected, received;
static void *destination;
static pid_t other;
static int connection = -1;
static struct pool pool;

const char *contender_version(void)
{
	return "bare";
}

/* Rank 0 makes both pools in one file, and each rank sees both. */
static void open_shared_pools(struct team *team, size_t count)
{
	int fd = team->rank ? -1 : memfd_create("pools", 0);
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", team->rank ? other : getpid(),
		 (int)team_agree(team, (uint64_t)fd));
	if ((fd = open(path, O_RDWR)) < 0 || ftruncate(fd, 2 * POOL_SIZE))
		die("cannot make the pools: %s", strerror(errno));
	char *both = mmap(NULL, 2 * POOL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (both == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	pool_open(&pool, team, memset(both, 0x5a, 2 * POOL_SIZE), count);
	pool.starts[0] = both;
	pool.starts[1] = both + POOL_SIZE;
}

void contender_open(struct team *team, const struct contest *contest)
{
	struct side *sides = contest->shared;

	_Static_assert(2 * sizeof(*sides) <= SHARED_SIZE, "both sides fit");
	ours = &sides[team->rank];
	theirs = &sides[!team->rank];
	other = team->pids[!team->rank];
	/* For Yama, where there is one. */
	prctl(PR_SET_PTRACER, other);
	if (!strcmp(contest->transport, "tcp"))
		connection = connect_pair(team);
	if (contest->pages && contest->mappable)
		open_shared_pools(team, contest->pages);
	else if (contest->pages)
		pool_open(&pool, team, allocate(POOL_SIZE), contest->pages);
	pool.page_size = contest->job.size;
}

void contender_close(struct team *team)
{
	(void)team;
}

static inline void ring_send(const void *buffer, size_t length, uint64_t tag)
{
	struct cell *cell = &ours->cells[sent % CELLS];

	(void)tag;
	if (length)
		memcpy(&cell->payload, buffer, sizeof(cell->payload));
	atomic_store_explicit(&cell->sequence, ++sent, memory_order_release);
}

static inline void ring_receive(void *buffer, size_t length, uint64_t tag)
{
	(void)length;
	(void)tag;
	destination = buffer;
	expected++;
}

static inline void ring_finish(void)
{
	for (; received < expected; received++) {
		struct cell *cell = &theirs->cells[received % CELLS];

		while (atomic_load_explicit(&cell->sequence, memory_order_acquire) != received + 1)
			continue;
		memcpy(destination, &cell->payload, sizeof(cell->payload));
	}
}

static char *await_address(char *_Atomic *address)
{
	while (!*address)
		continue;
	return *address;
}

static void halves_send(const void *buffer, size_t length, uint64_t tag)
{
	if (length) {
		ours->source = (char *)buffer;
		struct iovec from = {ours->source + length / 2, length - length / 2};
		struct iovec to = {await_address(&theirs->target) + length / 2, from.iov_len};

		if (process_vm_writev(other, &from, 1, &to, 1, 0) != (ssize_t)from.iov_len)
			die("process_vm_writev: %s", strerror(errno));
	}
	ring_send(buffer, 0, tag);
}

static void halves_receive(void *buffer, size_t length, uint64_t tag)
{
	if (length) {
		ours->target = buffer;
		struct iovec to = {buffer, length / 2};
		struct iovec from = {await_address(&theirs->source), length / 2};

		if (process_vm_readv(other, &to, 1, &from, 1, 0) != (ssize_t)to.iov_len)
			die("process_vm_readv: %s", strerror(errno));
	}
	ring_receive(buffer, 0, tag);
}

static void socket_send(const void *buffer, size_t length, uint64_t tag)
{
	(void)tag;
	if (send(connection, buffer, length, 0) != (ssize_t)length)
		die("send: %s", strerror(errno));
}

static void socket_receive(void *buffer, size_t length, uint64_t tag)
{
	(void)tag;
	while (recv(connection, buffer, length, MSG_DONTWAIT) != (ssize_t)length)
		if (errno != EAGAIN)
			die("recv: %s", strerror(errno));
}

static void move_by_memcpy(const struct pool *pages)
{
	for (size_t i = 0; !pages->team->rank && i < pages->count; i++)
		memcpy(page_of(pages, 1, i).iov_base, page_of(pages, 0, i).iov_base,
		       pages->page_size);
}

/* A byte comes back, since the writer is to know that all has landed. */
static void move_by_socket(const struct pool *pages)
{
	int rank = pages->team->rank;
	struct iovec iov[PAGES];
	char landed = 0;

	for (size_t i = 0; i < PAGES; i++)
		iov[i] = page_of(pages, rank, i);
	for (struct iovec *at = iov, *end = iov + PAGES; at < end;) {
		ssize_t size = (rank ? readv : writev)(
			connection, at, (int)(end - at < IOV_MAX ? end - at : IOV_MAX));

		if (size <= 0)
			die("the socket has failed: %s", strerror(errno));
		for (; at < end && (size_t)size >= at->iov_len; at++)
			size -= (ssize_t)at->iov_len;
		if (at < end)
			*at = (struct iovec){(char *)at->iov_base + size,
					     at->iov_len - (size_t)size};
	}
	rank ? socket_send(&landed, 1, 0) : socket_receive(&landed, 1, 0);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver ring = {ring_send, ring_receive, ring_finish};
	static const struct driver halves = {halves_send, halves_receive, ring_finish};
	static const struct driver bare_socket = {socket_send, socket_receive, ring_finish};

	if (contest->pages && connection >= 0)
		return (struct result){pool_time(&pool, move_by_socket)};
	if (contest->pages)
		return (struct result){
			pool_time(&pool, contest->mappable ? move_by_memcpy : move_by_single_copy)};
	if (connection >= 0)
		return run_job(&bare_socket, team, &contest->job);
	if (contest->job.size == sizeof(ours->cells[0].payload))
		return run_job(&ring, team, &contest->job);
	if (contest->job.pattern != STREAM)
		die("there is no floor for this job");
	ours->source = NULL;
	ours->target = NULL;
	team_barrier(team);
	return run_job(&halves, team, &contest->job);
}
