/* The inline protocol: the whole message is one cell. */
#include "shm/inline.h"

static bool inline_put(struct weft_shm_link *link, const struct weft_header *header,
		       struct weft_iov payload)
{
	if (!weft_shm_find_cell(link))
		return false;
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	if (payload.count == 1)
		weft_copy_small(cell->payload, payload.at->iov_base, header->length);
	else
		weft_iov_gather(cell->payload, payload, 0, header->length);
	weft_shm_inline_publish(link, cell, header);
	return true;
}

static int inline_take(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	struct weft_header header = weft_shm_inline_header(cell, word);

	if (header.length > WEFT_SHM_INLINE_MAX || (header.flags & WEFT_WIRE_WANTS_ACK))
		return weft_fail(-EPROTO, "it sent an inline message that does not fit its cell");
	return weft_rx_eager(link->base.peer, &header, cell->payload, &weft_shm_inline.base);
}

const struct weft_shm_protocol weft_shm_inline = {
	.base.name = WEFT_SHM_INLINE_NAME,
	.base.tally = WEFT_SHM_INLINE,
	.tx.put = inline_put,
	.rx.take = inline_take,
};
