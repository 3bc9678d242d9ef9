#include "shm/fill.h"

#include "reactor/clock.h"
#include "shm/layout.h"

#ifdef __x86_64__
#include <emmintrin.h>

/* Each period begins by trying both ways. The first lap of a trial only warms the caches. */
#define LAP ((uint64_t)WEFT_SHM_DATA_SIZE)
#define TRIAL (2 * LAP)
#define PERIOD (256 * LAP)

static void copy_past_caches(char *to, const char *from, size_t length)
{
	size_t lines = length & ~(size_t)(WEFT_CACHE_LINE - 1);

#pragma GCC unroll 4
	for (size_t at = 0; at < lines; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	memcpy(to + lines, from + lines, length - lines);
	/* The release that publishes the data does not order such stores. */
	_mm_sfence();
}

static void note_cost(uint32_t *cost, uint64_t ticks, size_t length)
{
	uint64_t sample = weft_min(ticks * WEFT_MIB / length, UINT32_MAX);

	/* An interrupt must not count for much. */
	*cost = (uint32_t)(*cost ? (3 * (uint64_t)*cost + weft_min(sample, 2 * (uint64_t)*cost)) / 4
				 : sample);
}

void weft_shm_fill(struct weft_shm_filler *filler, void *to, struct weft_iov from, size_t offset,
		   size_t length)
{
	if (length < WEFT_SHM_FILL_MIN || !weft_iov_is_flat(from, offset, length)) {
		weft_iov_gather(to, from, offset, length);
		return;
	}
	const char *source = (const char *)from.at->iov_base + offset;
	uint64_t place = filler->written % PERIOD, start = weft_ticks();
	bool trying = place < 2 * TRIAL;
	/* Going past the caches costs the reader too, so it has to win clearly. */
	bool past = trying ? place >= TRIAL
			   : 2 * (uint64_t)filler->costs[false] > 3 * (uint64_t)filler->costs[true];

	if (past) {
		copy_past_caches(to, source, length);
	} else {
		memcpy(to, source, length);
		weft_store_load_fence();
	}
	if (!trying || place % TRIAL >= LAP)
		note_cost(&filler->costs[past], weft_ticks() - start, length);
	filler->written += length;
}

#else

void weft_shm_fill(struct weft_shm_filler *filler, void *to, struct weft_iov from, size_t offset,
		   size_t length)
{
	(void)filler;
	weft_iov_gather(to, from, offset, length);
}

#endif
