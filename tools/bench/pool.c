#include "pool.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

void pool_open(struct pool *pool, struct team *team, char *start, size_t count)
{
	*pool = (struct pool){team, .count = count, .page_size = PAGE_MIN, .writing = true};
	team_gather(team, &start, pool->starts, sizeof(start));
	for (int rank = 0; rank < 2; rank++)
		pool->numbers[rank] = allocate(count * sizeof(uint32_t));
}

static void pick_pages(struct pool *pool)
{
	size_t total = POOL_SIZE / pool->page_size, first = ++pool->serial * 40503;

	/* An odd step visits no page twice. */
	for (size_t i = 0; i < pool->count; i++) {
		pool->numbers[0][i] = (uint32_t)((first + i * 1297) % total);
		pool->numbers[1][i] = (uint32_t)((first + i * 7919) % total);
	}
}

double pool_time(struct pool *pool, void (*move)(const struct pool *pool))
{
	int rank = pool->team->rank;
	bool is_source = pool->writing == !rank;
	size_t last = pool->page_size / sizeof(uint64_t) - 1;

	pick_pages(pool);
	for (size_t i = 0; is_source && i < pool->count; i++) {
		uint64_t *words = page_of(pool, rank, i).iov_base;

		words[0] = words[last] = pool->serial * pool->count + i;
	}
	team_barrier(pool->team);
	uint64_t start = now_ns();

	move(pool);
	uint64_t elapsed = now_ns() - start;

	team_barrier(pool->team);
	for (size_t i = 0; !is_source && i < pool->count; i++) {
		const uint64_t *words = page_of(pool, rank, i).iov_base;

		if (words[0] != pool->serial * pool->count + i || words[last] != words[0])
			die("wrong data in a page of %zu bytes", pool->page_size);
	}
	return (double)elapsed / (double)pool->count;
}

void pool_sweep(struct pool *pool, size_t rounds, void (*measure)(struct pool *pool, size_t rounds))
{
	for (int writing = 1; writing >= 0; writing--) {
		pool->writing = writing;
		for (pool->page_size = PAGE_MIN; pool->page_size <= PAGE_MAX; pool->page_size *= 4)
			measure(pool, rounds);
	}
}

void move_by_single_copy(const struct pool *pool)
{
	struct iovec ours[IOV_MAX], theirs[IOV_MAX];

	for (size_t done = 0, count; !pool->team->rank && done < pool->count; done += count) {
		for (count = 0; count < IOV_MAX && done + count < pool->count; count++) {
			ours[count] = page_of(pool, 0, done + count);
			theirs[count] = page_of(pool, 1, done + count);
		}
		if ((pool->writing ? process_vm_writev : process_vm_readv)(
			    pool->team->pids[1], ours, count, theirs, count, 0) < 0)
			die("single copy: %s", strerror(errno));
	}
}
