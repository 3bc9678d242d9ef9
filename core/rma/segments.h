/* A prepared batch: its segments, checked and copied. Posts on any thread share it. */
#ifndef WEFT_CORE_RMA_SEGMENTS_H
#define WEFT_CORE_RMA_SEGMENTS_H

#include "core/rma/region.h"

struct weft_batch {
	_Atomic size_t users;
	size_t count;
	size_t length;
	uint64_t first, end; /* The range that holds all its addresses. */
	struct weft_segment segments[];
};

/* A place in a batch. */
struct weft_cursor {
	size_t segment;
	size_t offset;
};

/* Checks the options. The batch has one user. */
int weft_batch_create(const struct weft_batch_opts *opts, struct weft_batch **out);
/* The batch that equals a plain access to address 0. NULL: no memory. */
struct weft_batch *weft_batch_of_iov(struct weft_iov iov);
/* Harmless on NULL. */
void weft_batch_put(struct weft_batch *batch);

static inline struct weft_batch *weft_batch_get(struct weft_batch *batch)
{
	atomic_fetch_add_explicit(&batch->users, 1, memory_order_relaxed);
	return batch;
}

/* May the batch go to @base in a region? With -ERANGE, *@segment is the first that is outside. */
int weft_batch_check(const struct weft_batch *batch, const struct weft_region_attr *attr,
		     uint64_t base, uint32_t rights, uint32_t *segment);

static inline bool weft_batch_has_more(const struct weft_batch *batch, struct weft_cursor cursor)
{
	return cursor.segment < batch->count;
}

/* Moves past up to @most bytes of one segment, and returns them. */
WEFT_INLINE struct weft_segment weft_batch_take(const struct weft_batch *batch,
						struct weft_cursor *cursor, size_t most)
{
	struct weft_segment part = batch->segments[cursor->segment];

	if (cursor->offset) {
		part.buffer = (char *)part.buffer + cursor->offset;
		part.address += cursor->offset;
		part.length -= cursor->offset;
	}
	if (part.length > most) {
		part.length = most;
		cursor->offset += most;
	} else {
		*cursor = (struct weft_cursor){cursor->segment + 1};
	}
	return part;
}

#endif
