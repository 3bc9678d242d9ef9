/*
 * Writing a payload into the bulk pool. Between cores that share no cache, taking a line back from
 * its last reader costs about twice as much as writing to memory, past all caches. Between cores
 * that do, it costs half as much. So an endpoint times both ways now and then.
 */
#ifndef WEFT_SHM_FILL_H
#define WEFT_SHM_FILL_H

#include "core/base/iov.h"

/* Anything shorter goes through the caches. */
#define WEFT_SHM_FILL_MIN (4 * WEFT_KIB)

struct weft_shm_filler {
	uint32_t until_trial; /* In payloads. That at 1 is timed as cached, and at 0 as not. */
	int votes;            /* Above 0, payloads go past the caches. */
	uint64_t cached_cost;
};

/* Will the next payload go through the caches, with nobody timing that? */
static inline bool weft_shm_fill_is_cached(const struct weft_shm_filler *filler, size_t length)
{
	return length < WEFT_SHM_FILL_MIN || (filler->votes <= 0 && filler->until_trial > 1);
}

void weft_shm_fill_long(struct weft_shm_filler *filler, void *to, const void *from, size_t length);

/* @to is aligned to a cache line. */
WEFT_INLINE void weft_shm_fill(struct weft_shm_filler *filler, void *to, struct weft_iov from,
			       size_t offset, size_t length)
{
	if (!weft_iov_is_flat(from, offset, length))
		weft_iov_gather_pieces(to, from, offset, length);
	else if (length < WEFT_SHM_FILL_MIN)
		weft_copy_any(to, (const char *)from.at->iov_base + offset, length);
	else
		weft_shm_fill_long(filler, to, (const char *)from.at->iov_base + offset, length);
}

#endif
