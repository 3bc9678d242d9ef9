#include "shm/ring.h"

#define OWNED_AT_ONCE (8 * WEFT_CACHE_LINE)

/* An idle reader has always freed enough for the largest payload and the gap before it. */
_Static_assert(WEFT_SHM_PUBLISH_DATA + WEFT_SHM_DATA_GAP + 2 * WEFT_ACTIVE_MAX <=
		       WEFT_SHM_DATA_SIZE,
	       "a blocked sender is always released");

static void block(struct weft_shm_link *link)
{
	if (link->blocked)
		return;
	link->blocked = true;
	weft_shm_link_schedule(link);
}

/* Learns how far the reader has come. */
static bool refresh(struct weft_shm_link *link)
{
	/* Pairs with weft_shm_publish_consumed(): what is freed is no longer being read. */
	uint64_t consumed = atomic_load_explicit(&link->out->consumed, memory_order_acquire);
	uint32_t cells = (uint32_t)consumed;
	uint32_t data = (uint32_t)(consumed >> 32);

	if (link->base.status)
		return false;
	if (link->tx_head - cells > WEFT_SHM_CELLS || link->data_head - data > WEFT_SHM_DATA_SIZE) {
		weft_error_record("it claims to have read what was never written");
		weft_shm_link_broken(link);
		return false;
	}
	link->tx_limit = cells + WEFT_SHM_CELLS;
	link->data_limit = data + WEFT_SHM_DATA_SIZE;
	return true;
}

bool weft_shm_find_cell(struct weft_shm_link *link)
{
	if (weft_shm_has_cell(link) || (refresh(link) && weft_shm_has_cell(link)))
		return true;
	block(link);
	return false;
}

/* The gap before the next payload, which must not wrap, so that a handler can view it in place. */
static uint32_t gap_before(uint32_t head, uint32_t size)
{
	uint32_t to_end = -head % WEFT_SHM_DATA_SIZE;

	return WEFT_SHM_DATA_GAP + size > to_end ? to_end : WEFT_SHM_DATA_GAP;
}

void weft_shm_own_next_data(struct weft_shm_link *link, size_t length)
{
	uint32_t size = (uint32_t)weft_round_up(length, WEFT_CACHE_LINE);
	volatile uint8_t *data = link->out->data;
	uint32_t head = link->data_head;

	if (!size || link->data_owned - head - 1 < WEFT_SHM_DATA_SIZE)
		return;
	/* A fence waits for several lines no longer than for one. */
	for (uint32_t bytes = 0; bytes < OWNED_AT_ONCE; bytes += size) {
		uint32_t start = head + gap_before(head, size);

		if (link->data_limit - head < start - head + size)
			break;
		for (uint32_t at = 0; at < size; at += WEFT_CACHE_LINE)
			data[start % WEFT_SHM_DATA_SIZE + at] = 0;
		head = start + size;
	}
	link->data_owned = head;
}

bool weft_shm_find_data(struct weft_shm_link *link, size_t length, uint32_t spare, void **data)
{
	uint32_t size = (uint32_t)weft_round_up(length, WEFT_CACHE_LINE);
	uint32_t gap = gap_before(link->data_head, size);
	uint32_t needed = gap + size + spare;

	if (!weft_shm_find_cell(link))
		return false;
	if (link->data_limit - link->data_head < needed &&
	    (!refresh(link) || link->data_limit - link->data_head < needed)) {
		block(link);
		return false;
	}
	*data = &link->out->data[(link->data_head + gap) % WEFT_SHM_DATA_SIZE];
	link->data_start = link->data_head + gap;
	link->data_head += gap + size;
	return true;
}

void weft_shm_publish_header(struct weft_shm_link *link, const struct weft_header *header,
			     enum weft_shm_kind kind, uint8_t subkind, uint8_t slot)
{
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	cell->tag = header->tag;
	cell->imm = header->imm;
	cell->length = header->length;
	cell->token = header->token;
	cell->data_position = link->data_start;
	cell->flags = header->flags;
	weft_shm_publish(link, kind, subkind, slot);
}

struct weft_header weft_shm_read_header(const struct weft_shm_cell *cell)
{
	return (struct weft_header){
		.tag = cell->tag,
		.imm = cell->imm,
		.length = cell->length,
		.token = cell->token,
		.flags = cell->flags,
	};
}

void *weft_shm_data_of(struct weft_shm_link *link, const struct weft_shm_cell *cell, size_t length,
		       uint32_t *end)
{
	uint32_t position = cell->data_position;
	uint32_t offset = position % WEFT_SHM_DATA_SIZE;

	if (offset % WEFT_CACHE_LINE || length > WEFT_SHM_DATA_SIZE - offset) {
		weft_error_record("it sent a payload that lies outside its data ring");
		return NULL;
	}
	*end = position + (uint32_t)weft_round_up(length, WEFT_CACHE_LINE);
	return &link->in->data[offset];
}

void weft_shm_release_data(struct weft_shm_link *link, uint32_t end)
{
	link->rx_data = end;
	if (end - link->rx_data_published >= WEFT_SHM_PUBLISH_DATA)
		weft_shm_publish_consumed(link);
}

void weft_shm_publish_consumed(struct weft_shm_link *link)
{
	link->rx_head_published = link->rx_head;
	link->rx_data_published = link->rx_data;
	atomic_store(&link->in->consumed, (uint64_t)link->rx_data << 32 | link->rx_head);
	weft_shm_notify(link, WEFT_SHM_WANTS_ROOM);
}
