/* Regions that the peer's device reaches by RDMA. */
#ifndef WEFT_EFA_REGION_H
#define WEFT_EFA_REGION_H

#include "core/rma/region.h"
#include "efa/link.h"

/* What a native rkey holds. */
struct weft_efa_rkey {
	struct weft_efa_span span;
	uint32_t abilities;
};

_Static_assert(sizeof(struct weft_efa_rkey) <= sizeof(struct weft_native_rkey), "it fits");

/* The hook of struct weft_rma_ops. */
int weft_efa_pack_rkey(struct weft_link *base, struct weft_region *region,
		       struct weft_native_rkey *native);

#endif
