/* The cell ring of a segment, and telling a reader that has stopped polling. */
#ifndef WEFT_SHM_RING_H
#define WEFT_SHM_RING_H

#include "shm/link.h"

/*
 * A reader says how far it has come only this often, so that the line stays with it. After payloads
 * it does so whenever it stops reading, too, since the sender's other peers may want their room.
 */
#define WEFT_SHM_PUBLISH_CELLS (WEFT_SHM_CELLS / 4)
#define WEFT_SHM_PUBLISH_DATA (WEFT_SHM_WINDOW / 8)

/* How many cells are taken from the reader at a time, and how far ahead. */
#define WEFT_SHM_OWN_CELLS 8

void weft_shm_ring_bell(struct weft_shm_link *link);

/*
 * Follows a sequentially consistent store or fence. The reader stores `armed` and then looks for
 * the news in the same way, so either it finds the news or this finds it armed.
 */
WEFT_INLINE void weft_shm_notify(struct weft_shm_link *link, enum weft_shm_interest interest)
{
	if (unlikely(atomic_load(&link->out->armed) & interest))
		weft_shm_ring_bell(link);
}

/* We have stopped touching some of the peer's memory, which it may be waiting for. */
static inline void weft_shm_tell_access_ended(struct weft_shm_link *link)
{
	atomic_fetch_add(&link->out->accesses_ended, 1);
	weft_shm_notify(link, WEFT_SHM_WANTS_NEWS);
}

static inline bool weft_shm_polls(const struct weft_shm *shm)
{
	return shm->transport.endpoint->settings.polling;
}

/* Learns how far the reader has come. Returns false if the link is ending. */
bool weft_shm_refresh(struct weft_shm_link *link);
/* Sees to it that the link is resumed once the reader has come further. */
void weft_shm_block(struct weft_shm_link *link);
bool weft_shm_find_cell_slow(struct weft_shm_link *link);

WEFT_INLINE bool weft_shm_has_cell(const struct weft_shm_link *link)
{
	return link->tx_head != link->tx_limit;
}

/* Returns false, and blocks the link, if there is no room. */
WEFT_INLINE bool weft_shm_find_cell(struct weft_shm_link *link)
{
	return likely(weft_shm_has_cell(link)) || weft_shm_find_cell_slow(link);
}

WEFT_INLINE struct weft_shm_cell *weft_shm_next_cell(const struct weft_shm_link *link)
{
	return &link->out->cells[link->tx_head % WEFT_SHM_CELLS];
}

/* The fence after a cell waits for its line. This has one fence wait for several lines at once. */
WEFT_INLINE void weft_shm_own_cells(struct weft_shm_link *link, uint32_t first)
{
	struct weft_shm_cell *cells = &link->out->cells[first % WEFT_SHM_CELLS];

	if ((int32_t)(link->tx_limit - first) < WEFT_SHM_OWN_CELLS)
		return;
	for (int i = 0; i < WEFT_SHM_OWN_CELLS; i++)
		cells[i].imm = 0;
}

WEFT_INLINE void weft_shm_publish(struct weft_shm_link *link, uint8_t kind, uint8_t first,
				  uint8_t second)
{
	struct weft_shm_segment *out = link->out;
	uint32_t head = link->tx_head++;

	/* Pairs with the reader's acquire: seeing the word means seeing the cell and its data. */
	atomic_store_explicit(&out->cells[head % WEFT_SHM_CELLS].word,
			      WEFT_SHM_WORD(head, kind, first, second), memory_order_release);
	if (unlikely(head % WEFT_SHM_OWN_CELLS == 0) && link->shm->tuning.owns_cells)
		weft_shm_own_cells(link, head + WEFT_SHM_OWN_CELLS);
	/* An exchange on the word would do, but it takes half as long again. */
	if (!atomic_load_explicit(&out->reader_polls, memory_order_relaxed))
		weft_store_load_fence();
	weft_shm_notify(link, WEFT_SHM_WANTS_NEWS);
}

/* Publishes the next cell with a whole header. */
void weft_shm_publish_header(struct weft_shm_link *link, const struct weft_header *header,
			     enum weft_shm_kind kind, uint8_t subkind, uint8_t slot);
struct weft_header weft_shm_read_header(const struct weft_shm_cell *cell);

void weft_shm_publish_consumed(struct weft_shm_link *link);

#endif
