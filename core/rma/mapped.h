/* The common case of the mapped path, for entry points to inline: the same region as last time. */
#ifndef WEFT_CORE_RMA_MAPPED_H
#define WEFT_CORE_RMA_MAPPED_H

#include "core/rma/rma.h"

/* Returns a grant whose passage the caller must leave, and where the bytes are; or NULL. */
WEFT_INLINE struct weft_grant *weft_mapped_enter(struct weft_endpoint *endpoint, weft_peer_id id,
						 uint64_t key, struct weft_demand demand, char **at)
{
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);
	struct weft_grant *grant = likely(peer) ? peer->rma.hot : NULL;

	if (unlikely(!grant) || unlikely(grant->entry.node.key.tag != key) ||
	    unlikely(grant->removals != endpoint->mappings.removals) ||
	    unlikely(weft_terms_check(&grant->offer.terms, demand)))
		return NULL;
	if (likely(grant->view.mapping))
		weft_cache_touch(grant->view.mapping);
	*at = grant->view.start + weft_terms_offset(&grant->offer.terms, demand.address);
	return likely(weft_passage_enter(&grant->passage)) ? grant : NULL;
}

/* Would a flush to this peer complete at once? */
WEFT_INLINE bool weft_mapped_is_flushed(struct weft_endpoint *endpoint, weft_peer_id id)
{
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);

	return likely(peer) && likely(peer->rma.hot) && likely(weft_rma_is_settled(peer));
}

#endif
