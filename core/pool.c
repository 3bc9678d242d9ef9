#include "core/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "core/endpoint.h"

#define CHUNK_SIZE (WEFT_OPS_PER_CHUNK * sizeof(struct weft_op))
#define ALL_SPARE UINT64_MAX
/* These stay for good. Later ones lie in slabs, whose pages can be given back. */
#define KEPT_CHUNKS 64
/* A huge page, since long queues are searched at random. */
#define SLAB_SIZE (2 * WEFT_MIB)
#define CHUNKS_PER_SLAB (SLAB_SIZE / CHUNK_SIZE)
#define FREED_PER_TURN 8
#define REVIEW_DELAY_MIN WEFT_SECOND
#define REVIEW_DELAY_MAX (32 * WEFT_SECOND)

_Static_assert(WEFT_OPS_PER_CHUNK == 64, "`spare` has a bit for each entry");

static struct weft_op_chunk *chunk_of(const struct weft_op_pool *pool, uint32_t index)
{
	return &pool->chunks[index / WEFT_OPS_PER_CHUNK];
}

static bool is_large(const struct weft_op_pool *pool)
{
	return pool->count > KEPT_CHUNKS * WEFT_OPS_PER_CHUNK;
}

static void review_in(struct weft_endpoint *endpoint, uint64_t delay)
{
	endpoint->ops.review_delay = delay;
	if (!is_large(&endpoint->ops))
		return;
	endpoint->scheduler->patient_alarm = &endpoint->ops.review;
	weft_alarm_start(endpoint->scheduler, &endpoint->ops.review, delay);
}

static void review_soon(struct weft_endpoint *endpoint)
{
	if (!endpoint->ops.review.place || endpoint->ops.review_delay > REVIEW_DELAY_MIN)
		review_in(endpoint, REVIEW_DELAY_MIN);
}

static bool starts_slab(size_t number)
{
	return number >= KEPT_CHUNKS && (number - KEPT_CHUNKS) % CHUNKS_PER_SLAB == 0;
}

static char *find_place(const struct weft_op_pool *pool, size_t number)
{
	if (number < KEPT_CHUNKS)
		return aligned_alloc(WEFT_CACHE_LINE, CHUNK_SIZE);
	if (!starts_slab(number))
		return pool->chunks[number - 1].place + CHUNK_SIZE;
	char *slab =
		mmap(NULL, SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (slab == MAP_FAILED)
		return NULL;
	madvise(slab, SLAB_SIZE, MADV_HUGEPAGE);
	return slab;
}

static bool add_chunk(struct weft_op_pool *pool)
{
	size_t used = pool->chunk_count;

	/* The array of chunks doubles, so it is full at each power of two. */
	if (!(used & (used - 1))) {
		struct weft_op_chunk *chunks =
			reallocarray(pool->chunks, used ? 2 * used : 1, sizeof(*chunks));

		if (!chunks)
			return false;
		pool->chunks = chunks;
	}
	char *place = find_place(pool, used);

	if (place)
		pool->chunks[pool->chunk_count++] =
			(struct weft_op_chunk){.place = place, .spare = ALL_SPARE};
	return place;
}

static struct weft_op *fill_chunk(struct weft_endpoint *endpoint, uint32_t number)
{
	struct weft_op *ops = (void *)endpoint->ops.chunks[number].place;

	for (uint32_t i = 0; i < WEFT_OPS_PER_CHUNK; i++)
		ops[i] = (struct weft_op){.endpoint = endpoint,
					  .memory = &weft_host_memory,
					  .index = number * WEFT_OPS_PER_CHUNK + i};
	endpoint->ops.count += WEFT_OPS_PER_CHUNK;
	return ops;
}

static void add_unseen(struct weft_op_pool *pool, struct weft_op *op)
{
	op->next_unseen = pool->unseen;
	pool->unseen = op;
}

/* The lowest entries go first, so that the chunks of a burst fall out of use. */
bool weft_op_pool_refill(struct weft_endpoint *endpoint)
{
	struct weft_op_pool *pool = &endpoint->ops;

	while (pool->first_spare < pool->chunk_count && !pool->chunks[pool->first_spare].spare)
		pool->first_spare++;
	if (pool->first_spare == pool->chunk_count && !add_chunk(pool))
		return false;
	struct weft_op_chunk *chunk = &pool->chunks[pool->first_spare];

	if (!chunk->ops)
		chunk->ops = fill_chunk(endpoint, pool->first_spare);
	for (uint32_t i = WEFT_OPS_PER_CHUNK; i--;) {
		if (!(chunk->spare >> i & 1))
			continue;
		chunk->ops[i].next = pool->free;
		pool->free = &chunk->ops[i];
		add_unseen(pool, pool->free);
	}
	chunk->spare = 0;
	if (pool->first_spare >= KEPT_CHUNKS) {
		pool->was_idle = false;
		review_soon(endpoint);
	}
	return true;
}

static void index_op(struct weft_op_pool *pool, struct weft_op *op)
{
	op->flags |= WEFT_OP_SEEN;
	if (op->state == WEFT_OP_IDLE || (op->flags & (WEFT_OP_INTERNAL | WEFT_INJECT)))
		return;
	op->flags |= WEFT_OP_INDEXED;
	op->by_context.key = (struct weft_key){.source = op->done.context};
	weft_keyq_add(&pool->by_context, &op->by_context);
	if (op->state == WEFT_OP_POSTED && op->posted.entry.node.key.source)
		weft_op_join(op, (struct weft_peer *)op->posted.entry.node.key.source);
}

void weft_op_pool_index(struct weft_endpoint *endpoint)
{
	struct weft_op_pool *pool = &endpoint->ops;
	struct weft_op *in_use = NULL, *next;

	/* A fast path could take a free entry unnoticed, so all of those become spares. */
	for (; pool->free; pool->free = pool->free->next) {
		uint32_t index = pool->free->index;

		chunk_of(pool, index)->spare |= UINT64_C(1) << index % WEFT_OPS_PER_CHUNK;
		pool->first_spare =
			(uint32_t)weft_min(pool->first_spare, index / WEFT_OPS_PER_CHUNK);
	}
	for (struct weft_op *op = pool->unseen; op; op = next) {
		next = op->next_unseen;
		if (chunk_of(pool, op->index)->spare >> op->index % WEFT_OPS_PER_CHUNK & 1)
			continue;
		op->next_unseen = in_use;
		in_use = op;
	}
	pool->unseen = NULL;
	for (struct weft_op *op = in_use; op; op = next) {
		next = op->next_unseen;
		index_op(pool, op);
	}
}

void weft_op_pool_unsee(struct weft_op *op)
{
	add_unseen(&op->endpoint->ops, op);
	if (op->index >= KEPT_CHUNKS * WEFT_OPS_PER_CHUNK)
		review_soon(op->endpoint);
}

/* Gives back the pages of the slab that starts at chunk @first, if it has some and none is in use.
 */
static bool free_slab(struct weft_op_pool *pool, size_t first)
{
	size_t end = weft_min(first + CHUNKS_PER_SLAB, pool->chunk_count);
	uint32_t before = pool->count;

	for (size_t number = first; number < end; number++)
		if (pool->chunks[number].spare != ALL_SPARE)
			return false;
	for (size_t number = first; number < end; number++) {
		pool->count -= pool->chunks[number].ops ? WEFT_OPS_PER_CHUNK : 0;
		pool->chunks[number].ops = NULL;
	}
	return pool->count != before &&
	       !madvise(pool->chunks[first].place, SLAB_SIZE, MADV_DONTNEED);
}

/* Returns false if it stopped early, to keep the turn short. */
static bool free_unused_slabs(struct weft_op_pool *pool)
{
	int left = FREED_PER_TURN;

	for (size_t first = KEPT_CHUNKS; left && first < pool->chunk_count;
	     first += CHUNKS_PER_SLAB)
		left -= free_slab(pool, first);
	return left;
}

static bool is_mostly_idle(const struct weft_endpoint *endpoint)
{
	int64_t used = (int64_t)(endpoint->settings.send_queue + endpoint->settings.recv_queue);

	for (int quota = 0; quota < WEFT_QUOTA_COUNT; quota++)
		used -= weft_op_room(&endpoint->ops, quota);
	return used < endpoint->ops.count / 4;
}

static void shrink_indexes(struct weft_endpoint *endpoint)
{
	weft_keyq_shrink(&endpoint->ops.by_context);
	weft_keyq_shrink(&endpoint->announced);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_keyq_shrink(&endpoint->matchers[i].posted_hash);
}

/*
 * Slabs go once the pool has been mostly idle at two reviews in a row, so repeated bursts keep
 * theirs. The reviews end with an indexing, after which the end of an operation starts them again.
 */
static void review(struct weft_alarm *alarm)
{
	struct weft_endpoint *endpoint = weft_container_of(alarm, struct weft_endpoint, ops.review);
	struct weft_op_pool *pool = &endpoint->ops;
	bool was_idle = pool->was_idle, last = pool->review_delay == REVIEW_DELAY_MAX;

	pool->was_idle = is_mostly_idle(endpoint);
	if (pool->was_idle || last)
		weft_op_pool_index(endpoint);
	if (!pool->was_idle) {
		if (!last)
			review_in(endpoint, weft_max(2 * pool->review_delay, REVIEW_DELAY_MIN));
	} else if (!was_idle) {
		review_in(endpoint, REVIEW_DELAY_MIN);
	} else if (free_unused_slabs(pool)) {
		shrink_indexes(endpoint);
	} else {
		review_in(endpoint, 0);
	}
}

struct weft_op *weft_op_from(const struct weft_op_pool *pool, uint32_t index)
{
	for (; index / WEFT_OPS_PER_CHUNK < pool->chunk_count; index++)
		if (chunk_of(pool, index)->ops)
			return &chunk_of(pool, index)->ops[index % WEFT_OPS_PER_CHUNK];
	return NULL;
}

struct weft_op *weft_op_from_token(const struct weft_op_pool *pool, uint64_t token)
{
	uint32_t index = (uint32_t)token - 1;

	if (index / WEFT_OPS_PER_CHUNK >= pool->chunk_count || !chunk_of(pool, index)->ops)
		return NULL;
	struct weft_op *op = &chunk_of(pool, index)->ops[index % WEFT_OPS_PER_CHUNK];

	return (op->flags & WEFT_OP_TOKEN) && op->token == token ? op : NULL;
}

void weft_op_pool_init(struct weft_endpoint *endpoint)
{
	struct weft_op_pool *pool = &endpoint->ops;

	weft_op_add_room(pool, WEFT_QUOTA_SEND, (int)endpoint->settings.send_queue);
	weft_op_add_room(pool, WEFT_QUOTA_RECV, (int)endpoint->settings.recv_queue);
	/* So that one endpoint's claims mean nothing to another. */
	pool->tokens = (uint32_t)weft_mix((uintptr_t)endpoint);
	weft_keyq_init(&pool->by_context);
	weft_alarm_init(&pool->review, review);
}

void weft_op_pool_fini(struct weft_endpoint *endpoint)
{
	struct weft_op_pool *pool = &endpoint->ops;

	weft_alarm_stop(endpoint->scheduler, &pool->review);
	if (endpoint->scheduler->patient_alarm == &pool->review)
		endpoint->scheduler->patient_alarm = NULL;
	for (uint32_t number = 0; number < pool->chunk_count; number++) {
		if (number < KEPT_CHUNKS)
			free(pool->chunks[number].place);
		else if (starts_slab(number))
			munmap(pool->chunks[number].place, SLAB_SIZE);
	}
	free(pool->chunks);
	weft_keyq_fini(&pool->by_context);
}
