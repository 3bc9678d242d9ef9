/* The shared-memory transport, as the rest of weft sees it. */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include "core/credit.h"
#include "shm/inline.h"

int weft_shm_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

/*
 * The inline protocol, ahead of every table: an indirect call here costs message rate. Returns
 * false, having done nothing, unless the message leaves now.
 */
WEFT_INLINE bool weft_shm_send_small(struct weft_peer *peer, const struct weft_header *header,
				     const void *payload)
{
	uint32_t cost = header->flags & WEFT_ACTIVE ? 0 : weft_credit_cost(header->length);

	if (unlikely(!peer->open) || unlikely(peer->open->ops != &weft_shm_ops) ||
	    unlikely(peer->credit < cost))
		return false;
	struct weft_shm_link *link = weft_shm_link_of(peer->open);

	if (unlikely(!weft_shm_has_cell(link)))
		return false;
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	peer->credit -= cost;
	weft_copy_small(cell->payload, payload, header->length);
	weft_shm_inline_publish(link, cell, header);
	return true;
}

#endif
