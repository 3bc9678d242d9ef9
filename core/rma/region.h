/* Regions: memory that peers may reach by key. */
#ifndef WEFT_CORE_RMA_REGION_H
#define WEFT_CORE_RMA_REGION_H

#include "core/endpoint.h"
#include "core/rma/wire.h"

struct weft_region {
	struct weft_keyq_node node;
	struct weft_list link;
	struct weft_endpoint *endpoint;
	char *start;
	struct weft_terms terms;
	struct weft_counter *counter;
	struct weft_counter *read_counter;
	/* What each transport keeps for it, from its first grant until its revoke. */
	void *kept[WEFT_TRANSPORT_COUNT];

	struct weft_list permits;
	uint32_t holds;           /* Its key, its permits, and copies to or from it. */
	struct weft_op *farewell; /* Completes when the last hold has gone. */
};

/* The options have been checked. */
int weft_region_add(struct weft_endpoint *endpoint, const struct weft_region_opts *opts,
		    uint64_t key);
int weft_region_remove(struct weft_endpoint *endpoint, uint64_t key, weft_callback callback,
		       void *context);
void weft_regions_remove_all(struct weft_endpoint *endpoint);
struct weft_region *weft_region_find(const struct weft_endpoint *endpoint, uint64_t key);
void weft_region_release(struct weft_region *region);

/* What an access needs of a region. */
struct weft_demand {
	uint64_t address;
	uint64_t length;
	uint32_t rights;
	uint32_t width; /* Of an atomic's elements, or 0. */
};

WEFT_INLINE uint64_t weft_terms_offset(const struct weft_terms *terms, uint64_t address)
{
	return address - (terms->flags & WEFT_REGION_VIRTUAL ? terms->start : 0);
}

WEFT_INLINE int weft_terms_check(const struct weft_terms *terms, struct weft_demand demand)
{
	uint64_t offset = weft_terms_offset(terms, demand.address);

	if (unlikely(demand.rights & ~terms->flags))
		return -EACCES;
	if (unlikely(!weft_within(terms->length, offset, demand.length)))
		return -ERANGE;
	if (demand.width && unlikely(terms->flags & WEFT_REGION_DEVICE))
		return -EOPNOTSUPP;
	return demand.width && unlikely((terms->start + offset) & (demand.width - 1)) ? -EINVAL : 0;
}

WEFT_INLINE void weft_counter_add(struct weft_counter *counter, int status)
{
	if (!counter)
		return;
	uint64_t *count = status ? &counter->failed : &counter->done;

	/* Pairs with weft_counter_read(). Only the reactor's thread writes. */
	__atomic_store_n(count, *count + 1, __ATOMIC_RELEASE);
}

/* core/rma/permit.c: the owner's side of gates. */

/* Opens a gate of @peer's link for @region, and names it in @offer. */
int weft_permit_give(struct weft_peer *peer, struct weft_region *region, struct weft_offer *offer);
/* Closes the region's gates. One that is occupied keeps its hold until it is empty. */
void weft_permits_revoke(struct weft_region *region);
/* The same for all gates of a link. With @trusted unset, nobody counts as being inside. */
void weft_permits_revoke_link(struct weft_link *link, bool trusted);

#endif
