/* The shared-memory transport, as the rest of weft sees it. */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include "core/credit.h"
#include "shm/inline.h"

int weft_shm_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

#define WEFT_SHM_INJECT_NAME "shm-inject"

WEFT_INLINE uint32_t weft_shm_cost(const struct weft_header *header)
{
	return header->flags & WEFT_ACTIVE ? 0 : weft_credit_cost(header->length);
}

/* May a message that costs this much go straight to the peer's ring? */
WEFT_INLINE bool weft_shm_is_open(const struct weft_peer *peer, uint32_t cost)
{
	return likely(peer->open) && likely(peer->open->ops == &weft_shm_ops) &&
	       likely(peer->credit >= cost);
}

/*
 * The inline protocol, ahead of every table: an indirect call here costs message rate. Returns
 * false, having done nothing, unless the message leaves now.
 */
WEFT_INLINE bool weft_shm_send_small(struct weft_peer *peer, const struct weft_header *header,
				     const void *payload)
{
	uint32_t cost = weft_shm_cost(header);

	if (!weft_shm_is_open(peer, cost))
		return false;
	struct weft_shm_link *link = weft_shm_link_of(peer->open);

	if (unlikely(!weft_shm_has_cell(link)))
		return false;
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	peer->credit -= cost;
	weft_shm_inline_copy(cell->payload, payload, header->length);
	weft_shm_inline_publish(link, cell, header);
	weft_flow_add(&weft_shm_inline_tally(peer)->sent, 1, header->length);
	return true;
}

/* The same for the inject protocol, up to WEFT_SHM_EAGER_MAX bytes. */
bool weft_shm_send_medium(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload);

#endif
