/* The parts of the inline protocol that are inlined into the fast paths. */
#ifndef WEFT_SHM_INLINE_H
#define WEFT_SHM_INLINE_H

#include "shm/ring.h"

#define WEFT_SHM_INLINE_NAME "shm-inline"

/* weft_shm_link_attach() has set its name, so the fast paths need not. */
WEFT_INLINE struct weft_tally *weft_shm_inline_tally(struct weft_peer *peer)
{
	return &peer->counts.tallies[WEFT_SHM_INLINE];
}

WEFT_INLINE void weft_shm_inline_copy(void *to, const void *from, size_t length)
{
	if (likely(length <= WEFT_COPY_SMALL_MAX)) {
		weft_copy_small(to, from, length);
		return;
	}
	size_t last = length - WEFT_COPY_SMALL_MAX;

	weft_copy_small(to, from, WEFT_COPY_SMALL_MAX);
	weft_copy_small((char *)to + last, (const char *)from + last, WEFT_COPY_SMALL_MAX);
}

/* The payload is in @cell already. */
WEFT_INLINE void weft_shm_inline_publish(struct weft_shm_link *link, struct weft_shm_cell *cell,
					 const struct weft_header *header)
{
	cell->tag = header->tag;
	cell->imm = header->imm;
	weft_shm_publish(link, WEFT_SHM_INLINE, (uint8_t)header->flags, (uint8_t)header->length);
}

WEFT_INLINE struct weft_header weft_shm_inline_header(const struct weft_shm_cell *cell,
						      uint64_t word)
{
	return (struct weft_header){
		.tag = cell->tag,
		.imm = cell->imm,
		.length = WEFT_SHM_WORD_SECOND(word),
		.flags = WEFT_SHM_WORD_FIRST(word),
	};
}

#endif
