/* Scattered pages in two processes' pools: rank 0 moves them, and both take the time. */
#ifndef BENCH_POOL_H
#define BENCH_POOL_H

#include <sys/uio.h>

#include "patterns.h"

/* A request's KV cache, in a pool that no processor's caches hold. */
#define PAGES 2000
#define PAGE_MIN ((size_t)4096)
#define PAGE_MAX ((size_t)65536)
#define POOL_SIZE ((size_t)256 << 20)

struct pool {
	struct team *team;
	char *starts[2]; /* Of each rank's pool, in that rank. */
	size_t count;
	size_t page_size; /* A power of two. */
	bool writing;
	uint32_t *numbers[2]; /* Of each rank's pages. */
	uint64_t serial;
};

/* Both ranks call these. @start is POOL_SIZE bytes that have been touched. */
void pool_open(struct pool *pool, struct team *team, char *start, size_t count);
/*
 * Picks other pages, stamps their ends at the source, runs @move in both ranks, and checks the
 * stamps. Returns the nanoseconds for each page, in rank 0.
 */
double pool_time(struct pool *pool, void (*move)(const struct pool *pool));
/* Runs @measure for writes and then reads, at each size of page. */
void pool_sweep(struct pool *pool, size_t rounds,
		void (*measure)(struct pool *pool, size_t rounds));

static inline struct iovec page_of(const struct pool *pool, int rank, size_t index)
{
	return (struct iovec){pool->starts[rank] + pool->numbers[rank][index] * pool->page_size,
			      pool->page_size};
}

/* A move by process_vm_writev() or process_vm_readv() alone. */
void move_by_single_copy(const struct pool *pool);

#endif
