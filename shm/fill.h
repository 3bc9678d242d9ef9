/*
 * Writing bulk data into the data ring. A line that the reader has cached can be several times
 * dearer to take back than to write to memory, past all caches. Which is so depends on the
 * processor and on where the two cores are, so each link times both ways now and then.
 */
#ifndef WEFT_SHM_FILL_H
#define WEFT_SHM_FILL_H

#include "core/base/iov.h"

/* Anything shorter goes through the caches. */
#define WEFT_SHM_FILL_MIN (8 * WEFT_KIB)

struct weft_shm_filler {
	uint64_t written;
	uint32_t costs[2]; /* Ticks for a MiB: through the caches, and past them. */
};

/* @to is aligned to a cache line. */
void weft_shm_fill(struct weft_shm_filler *filler, void *to, struct weft_iov from, size_t offset,
		   size_t length);

#endif
