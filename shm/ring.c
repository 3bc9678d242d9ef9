#include "shm/ring.h"

void weft_shm_block(struct weft_shm_link *link)
{
	if (link->blocked)
		return;
	link->blocked = true;
	weft_shm_link_schedule(link);
}

bool weft_shm_refresh(struct weft_shm_link *link)
{
	/* Pairs with weft_shm_publish_consumed(): what is freed is no longer being read. */
	uint64_t consumed = atomic_load(&link->out->consumed);
	uint32_t cells = (uint32_t)consumed;
	uint32_t data = (uint32_t)(consumed >> 32);

	if (link->tx_head - cells > WEFT_SHM_CELLS || link->data_head - data > WEFT_SHM_WINDOW) {
		if (!link->base.status) {
			weft_error_record("it claims to have read what was never written");
			weft_shm_link_broken(link);
		}
		return false;
	}
	link->cells_read = cells;
	link->data_read = data;
	if (link->base.status)
		return false;
	link->tx_limit = cells + WEFT_SHM_CELLS;
	if ((int32_t)(cells - link->spill.last_cell) > 0)
		link->spill.used = 0;
	/* All that is unread must fit the spill area, behind what that holds already. */
	if (!link->spill.used)
		link->data_limit = data + WEFT_SHM_WINDOW;
	return true;
}

bool weft_shm_find_cell_slow(struct weft_shm_link *link)
{
	if (weft_shm_refresh(link) && weft_shm_has_cell(link))
		return true;
	weft_shm_block(link);
	return false;
}

void weft_shm_publish_header(struct weft_shm_link *link, const struct weft_header *header,
			     enum weft_shm_kind kind, uint8_t subkind, uint8_t slot)
{
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	cell->tag = header->tag;
	cell->imm = header->imm;
	cell->length = header->length;
	cell->token = header->token;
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

void weft_shm_publish_consumed(struct weft_shm_link *link)
{
	link->rx_head_published = link->rx_head;
	link->rx_data_published = link->rx_data;
	atomic_store(&link->in->consumed, (uint64_t)link->rx_data << 32 | link->rx_head);
	weft_shm_notify(link, WEFT_SHM_WANTS_ROOM);
}
