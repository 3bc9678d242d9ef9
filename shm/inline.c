/* The inline protocol: the whole message is one cell. */
#include "shm/inline.h"

static bool inline_put(struct weft_link *base, const struct weft_header *header,
		       struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!weft_shm_find_cell(link))
		return false;
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	if (payload.count == 1)
		weft_shm_inline_copy(cell->payload, payload.at->iov_base, header->length);
	else
		weft_iov_gather(cell->payload, payload, 0, header->length);
	weft_shm_inline_publish(link, cell, header);
	return true;
}

static int inline_take(struct weft_link *link, void *frame)
{
	const struct weft_shm_frame *at = frame;
	struct weft_header header = weft_shm_inline_header(at->cell, at->word);

	if (header.length > WEFT_SHM_INLINE_MAX || (header.flags & WEFT_WIRE_WANTS_ACK))
		return weft_fail(-EPROTO, "it sent an inline message that does not fit its cell");
	return weft_rx_eager(link->peer, &header, at->cell->payload, &weft_shm_inline);
}

const struct weft_protocol weft_shm_inline = {
	.name = WEFT_SHM_INLINE_NAME,
	.tally = WEFT_TALLY(WEFT_SHM_INLINE),
	.tx.inject = inline_put,
	.rx.take = inline_take,
};
