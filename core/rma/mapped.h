/* The common case of the mapped path, for entry points to inline: the same region as last time. */
#ifndef WEFT_CORE_RMA_MAPPED_H
#define WEFT_CORE_RMA_MAPPED_H

#include "core/rma/rma.h"

/* Returns an rkey whose gate the caller must leave, and where the bytes are; or NULL. */
WEFT_INLINE struct weft_rkey *weft_mapped_enter(struct weft_endpoint *endpoint, weft_peer_id id,
						uint64_t key, struct weft_access_spec spec,
						char **at)
{
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);
	struct weft_rkey *rkey = likely(peer) ? peer->rma.hot : NULL;

	if (unlikely(!rkey) || unlikely(rkey->entry.node.key.tag != key) ||
	    unlikely(rkey->unmappings != endpoint->unmappings) ||
	    unlikely(weft_region_check(&rkey->packed.attr, spec)))
		return NULL;
	if (likely(rkey->view.mapping))
		weft_cache_touch(rkey->view.mapping);
	*at = rkey->view.start + weft_region_offset(&rkey->packed.attr, spec.address);
	return likely(weft_gate_enter(&rkey->gate)) ? rkey : NULL;
}

/* Would a flush to this peer complete at once? */
WEFT_INLINE bool weft_mapped_is_flushed(struct weft_endpoint *endpoint, weft_peer_id id)
{
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);

	return likely(peer) && likely(peer->rma.hot) && likely(weft_rma_is_idle(peer));
}

#endif
