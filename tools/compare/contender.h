/*
 * One library in the comparison. Each is a program of its own, so that no library's hooks or
 * threads touch another. It sleeps until it reads a byte, runs its job once, and prints a line: the
 * nanoseconds for each message, and the cost of a cache line before and after.
 */
#ifndef COMPARE_CONTENDER_H
#define COMPARE_CONTENDER_H

#include "pool.h"

#define SHARED_SIZE 65536

struct contest {
	struct job job;
	const char *pattern; /* By name. MPI has some of its own, in place of the job. */
	const char *transport;
	bool completions; /* Every send must have one. */
	bool active;      /* Active messages instead of tagged ones. */
	bool refused;     /* No single copy. */
	bool mappable;    /* weft's buffers are from weft_mem_alloc(). */
	size_t pages;     /* If not 0, so many move in place of the job, each of its size. */
	void *shared;     /* SHARED_SIZE zeroed bytes, the same in both processes. */
};

/* Makes the team of two, and returns zeroed memory that they share. forked.c has the usual pair. */
void *contender_start(struct team *team, size_t shared_size);
void contender_finish(struct team *team);

/* socket.c: a TCP connection between the two, on loopback. */
int connect_pair(struct team *team);

const char *contender_version(void);
void contender_open(struct team *team, const struct contest *contest);
struct result contender_run(struct team *team, const struct contest *contest);
void contender_close(struct team *team);

#endif
