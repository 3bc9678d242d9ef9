/*
 * Reading payloads. The sender may move one from its pool to the spill area at any time, and then
 * overwrite it. So a reader copies first, and then looks whether the cell still names that place.
 */
#include "shm/bulk.h"

static int locate(struct weft_shm_link *link, struct weft_shm_payload *payload, uint32_t place)
{
	bool pooled = place & WEFT_SHM_IN_POOL;
	uint32_t offset = place & ~WEFT_SHM_IN_POOL;

	if ((pooled && !link->peer_commons) || offset % WEFT_CACHE_LINE ||
	    payload->length > WEFT_ACTIVE_MAX ||
	    !weft_within(pooled ? WEFT_SHM_POOL_SIZE : WEFT_SHM_WINDOW, offset, payload->length))
		return weft_fail(-EPROTO,
				 "it sent a payload that is too long, or lies out of bounds");
	payload->place = place;
	payload->start = (pooled ? link->peer_commons->pool : link->in->spill) + offset;
	return 0;
}

int weft_shm_payload_find(struct weft_shm_link *link, const struct weft_shm_cell *cell,
			  size_t length, struct weft_shm_payload *payload)
{
	*payload = (struct weft_shm_payload){.cell = cell, .length = length};
	return locate(link, payload, atomic_load_explicit(&cell->place, memory_order_acquire));
}

bool weft_shm_payload_moved(struct weft_shm_link *link, struct weft_shm_payload *payload)
{
	/* Pairs with weft_shm_bulk_evict(). */
	weft_load_load_fence();
	uint32_t place = atomic_load_explicit(&payload->cell->place, memory_order_acquire);

	/* An honest sender moves a payload once, and only out of the pool. */
	return unlikely(payload->place & ~place & WEFT_SHM_IN_POOL) &&
	       !locate(link, payload, place);
}

void *weft_shm_payload_view(struct weft_shm_link *link, struct weft_shm_payload *payload)
{
	if (payload->place & WEFT_SHM_IN_POOL) {
		weft_copy_any(link->shm->bounce, payload->start, payload->length);
		if (!weft_shm_payload_moved(link, payload))
			return link->shm->bounce;
	}
	return link->in->spill + payload->place;
}

void weft_shm_take_chunk(struct weft_shm_link *link, struct weft_shm_payload *payload,
			 struct weft_op *op)
{
	link->rx_data += weft_shm_payload_size(payload->length);
	if (!op)
		return;
	do
		weft_iov_scatter(weft_op_iov(op), op->transfer.moved, payload->start,
				 payload->length);
	while (weft_shm_payload_moved(link, payload));
	weft_rx_count_data(&link->base, op, payload->length);
}
