/*
 * An endpoint's pool of operations. The fast paths only pop and push the free list, so the pool
 * finds out late what is pending: it lists the entries that may have been used since it last
 * looked, and indexes those when a cancel or a departure needs to know.
 */
#ifndef WEFT_CORE_POOL_H
#define WEFT_CORE_POOL_H

#include "core/op.h"

#define WEFT_OPS_PER_CHUNK 64

struct weft_op_chunk {
	struct weft_op *ops; /* NULL while its memory is given back. */
	char *place;         /* Where that memory is. */
	uint64_t spare;      /* A bit for each entry that is unused, and not on the free list. */
};

struct weft_op_pool {
	struct weft_op *free;
	/* Only the owning thread writes these; a thread that hands in a post reads them. */
	_Atomic int32_t room[WEFT_QUOTA_COUNT];
	uint32_t tokens;
	uint32_t count; /* The entries that have memory. */
	uint32_t chunk_count;
	uint32_t first_spare; /* No chunk below this has a spare entry. */
	struct weft_op_chunk *chunks;
	struct weft_op *unseen; /* All that are on the free list, or in use and not yet indexed. */
	struct weft_keyq by_context;
	struct weft_alarm review; /* Runs for a while after a burst, to shrink the pool. */
	uint64_t review_delay;
	bool was_idle; /* At the last review, with no refill since. */
};

void weft_op_pool_init(struct weft_endpoint *endpoint);
void weft_op_pool_fini(struct weft_endpoint *endpoint);
/* Fills an empty free list. Returns false when out of memory. */
bool weft_op_pool_refill(struct weft_endpoint *endpoint);
/* Indexes the user's pending operations by context, and lists directed receives by peer. */
void weft_op_pool_index(struct weft_endpoint *endpoint);
/* For an entry with WEFT_OP_SEEN that is being freed. */
void weft_op_pool_unsee(struct weft_op *op);

/* The entry at @index or the next that has memory; NULL if there is none. */
struct weft_op *weft_op_from(const struct weft_op_pool *pool, uint32_t index);
struct weft_op *weft_op_from_token(const struct weft_op_pool *pool, uint64_t token);

/* Every entry, idle ones too. The body may get and release operations. */
#define weft_ops_each(op, pool)                                                                    \
	for (struct weft_op *op = weft_op_from(pool, 0); op;                                       \
	     (op) = weft_op_from(pool, (op)->index + 1))

/* For a count that only the reactor's thread changes, and other threads read. */
WEFT_INLINE void weft_shared_count_add(_Atomic int32_t *count, int change)
{
	atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
			      memory_order_relaxed);
}

static inline int32_t weft_op_room(const struct weft_op_pool *pool, enum weft_op_quota quota)
{
	return atomic_load_explicit(&pool->room[quota], memory_order_relaxed);
}

static inline void weft_op_add_room(struct weft_op_pool *pool, enum weft_op_quota quota, int change)
{
	weft_shared_count_add(&pool->room[quota], change);
}

WEFT_INLINE bool weft_op_at_hand(const struct weft_op_pool *pool, enum weft_op_quota quota)
{
	return likely(pool->free) && likely(weft_op_room(pool, quota) > 0);
}

/* The pool has a free entry. The caller sets every field that it will need. */
WEFT_INLINE struct weft_op *weft_op_pop(struct weft_op_pool *pool, enum weft_op_quota quota,
					uint32_t flags, enum weft_op_state state)
{
	struct weft_op *op = pool->free;

	pool->free = op->next;
	weft_op_add_room(pool, quota, -1);
	op->flags = flags;
	op->state = (uint16_t)state;
	op->quota = (uint16_t)quota;
	return op;
}

#endif
