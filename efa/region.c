#include "efa/region.h"

#include <stdlib.h>

/* A region, as one device has registered it. */
struct exposure {
	struct weft_binding binding;
	struct ibv_mr *mr;
	struct weft_efa_span span;
};

static void revoke(struct weft_binding *binding)
{
	struct exposure *exposure = weft_container_of(binding, struct exposure, binding);

	if (exposure->mr)
		ibv_dereg_mr(exposure->mr);
	free(exposure);
}

static uint32_t abilities_for(uint32_t region_flags)
{
	return (region_flags & WEFT_REGION_READ ? WEFT_EFA_READS : 0) |
	       (region_flags & WEFT_REGION_WRITE ? WEFT_EFA_WRITES : 0);
}

static int expose(struct weft_efa *efa, struct weft_region *region, struct weft_efa_span *span)
{
	uint32_t abilities = abilities_for(region->attr.flags) & efa->device.abilities;
	unsigned access =
		(abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
		(abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
					     : 0);
	struct iovec whole = {region->memory.start, region->memory.length};
	struct exposure *exposure =
		weft_registration_bind(&region->memory, &efa->device, sizeof(*exposure), revoke);

	if (!exposure)
		return weft_fail_memory();
	int err = exposure->mr ? 0
			       : weft_efa_expose(&efa->memory, whole, access, &exposure->mr,
						 &exposure->span);

	*span = exposure->span;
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
	if (!region->memory.length || !region->memory.kind->nic_access)
		return weft_fail_plain(-EOPNOTSUPP, "it is empty, or in GPU memory");
	int err = expose(link->efa, region, &rkey.span);

	if (!err)
		memcpy(native, &rkey,
		       offsetof(struct weft_efa_rkey, abilities) + sizeof(rkey.abilities));
	return err;
}
