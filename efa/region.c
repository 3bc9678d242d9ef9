#include "efa/region.h"

#include <stdlib.h>

/* What the transport keeps for a region. */
struct exposure {
	struct ibv_mr *registration;
	struct weft_efa_span span;
};

static uint32_t abilities_for(uint32_t region_flags)
{
	return (region_flags & WEFT_REGION_READ ? WEFT_EFA_READS : 0) |
	       (region_flags & WEFT_REGION_WRITE ? WEFT_EFA_WRITES : 0);
}

static int expose(struct weft_efa *efa, struct weft_region *region)
{
	uint32_t abilities = abilities_for(region->attr.flags) & efa->device.abilities;
	unsigned access =
		(abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
		(abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
					     : 0);
	struct exposure *exposure = malloc(sizeof(*exposure));

	if (!exposure)
		return weft_fail_memory();
	int err = weft_efa_expose(&efa->memory, (struct iovec){region->start, region->attr.length},
				  access, &exposure->registration, &exposure->span);

	if (err)
		free(exposure);
	else
		region->kept[WEFT_TRANSPORT_EFA] = exposure;
	return err;
}

int weft_efa_pack_rkey(struct weft_link *base, struct weft_region *region,
		       struct weft_native_rkey *native)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_rkey rkey = {.abilities =
					     abilities_for(region->attr.flags) & link->abilities};

	if (!rkey.abilities)
		return weft_fail_plain(-EOPNOTSUPP, "the two EFA devices have no RDMA for it");
	if (!region->attr.length || (region->attr.flags & WEFT_REGION_DEVICE))
		return weft_fail_plain(-EOPNOTSUPP, "it is empty, or in GPU memory");
	int err = region->kept[WEFT_TRANSPORT_EFA] ? 0 : expose(link->efa, region);

	if (err)
		return err;
	rkey.span = ((const struct exposure *)region->kept[WEFT_TRANSPORT_EFA])->span;
	memcpy(native, &rkey, offsetof(struct weft_efa_rkey, abilities) + sizeof(rkey.abilities));
	return 0;
}

void weft_efa_revoke(struct weft_transport *transport, struct weft_region *region)
{
	struct exposure *exposure = region->kept[WEFT_TRANSPORT_EFA];

	(void)transport;
	ibv_dereg_mr(exposure->registration);
	free(exposure);
}
