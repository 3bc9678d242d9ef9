#include "shm/fill.h"

#include "reactor/clock.h"

#ifdef __x86_64__
#include <emmintrin.h>

/* So that a few trials that interrupts have spoilt change nothing. */
#define VOTES_MAX 3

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

static void copy(bool past_caches, void *to, const void *from, size_t length)
{
	if (past_caches)
		copy_past_caches(to, from, length);
	else
		weft_copy_long(to, from, length);
}

static uint64_t ticks_once_stored(void)
{
	weft_store_load_fence();
	_mm_lfence();
	return weft_ticks();
}

static uint64_t cost_of_copy(bool past_caches, void *to, const void *from, size_t length)
{
	uint64_t start = ticks_once_stored();

	copy(past_caches, to, from, length);
	return (ticks_once_stored() - start) * WEFT_MIB / length;
}

void weft_shm_fill_long(struct weft_shm_filler *filler, bool trial, void *to, const void *from,
			size_t length)
{
	if (trial) {
		filler->cached_cost = cost_of_copy(false, to, from, length);
	} else if (filler->cached_cost) {
		/* Going past the caches costs the reader too, so it has to win clearly. */
		if (filler->cached_cost > 2 * cost_of_copy(true, to, from, length))
			filler->votes += filler->votes < VOTES_MAX;
		else
			filler->votes -= filler->votes > 1 - VOTES_MAX;
		filler->cached_cost = 0;
	} else {
		copy(filler->votes > 0, to, from, length);
	}
}

#else

void weft_shm_fill_long(struct weft_shm_filler *filler, bool trial, void *to, const void *from,
			size_t length)
{
	(void)filler, (void)trial;
	weft_copy_long(to, from, length);
}

#endif
