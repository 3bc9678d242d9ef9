/*
 * Writing a payload into the bulk pool. Between cores that share no cache, taking a line back from
 * its last reader costs about twice as much as writing to memory, past all caches. Between cores
 * that do, it costs half as much. So an endpoint times both ways once in each lap.
 */
#ifndef WEFT_SHM_FILL_H
#define WEFT_SHM_FILL_H

#include "core/base/iov.h"

/* Anything shorter goes through the caches. */
#define WEFT_SHM_FILL_MIN (4 * WEFT_KIB)

struct weft_shm_filler {
	int votes;            /* Above 0, payloads go past the caches. */
	uint64_t cached_cost; /* If not 0, the next payload is timed going past them. */
};

/*
 * A payload at the pool's start always goes through the caches, and is timed. Lines that last went
 * past them cost twice as much to take, so a trial elsewhere would favour the way already in use.
 */
static inline bool weft_shm_fill_is_trial(uint32_t place)
{
	return place < WEFT_SHM_FILL_MIN;
}

/* Will the next payload go through the caches, with nobody timing that? */
static inline bool weft_shm_fill_is_cached(const struct weft_shm_filler *filler, uint32_t place,
					   size_t length)
{
	return length < WEFT_SHM_FILL_MIN ||
	       (filler->votes <= 0 && !filler->cached_cost && !weft_shm_fill_is_trial(place));
}

void weft_shm_fill_long(struct weft_shm_filler *filler, bool trial, void *to, const void *from,
			size_t length);

/* @place is aligned to a cache line. */
WEFT_INLINE void weft_shm_fill(struct weft_shm_filler *filler, uint8_t *pool, uint32_t place,
			       struct weft_iov from, size_t offset, size_t length)
{
	if (!weft_iov_is_flat(from, offset, length))
		weft_iov_gather_pieces(pool + place, from, offset, length);
	else if (length < WEFT_SHM_FILL_MIN)
		weft_copy_any(pool + place, (const char *)from.at->iov_base + offset, length);
	else
		weft_shm_fill_long(filler, weft_shm_fill_is_trial(place), pool + place,
				   (const char *)from.at->iov_base + offset, length);
}

#endif
