/* Registering regions, so that the peer's device reaches them by RDMA. */
#include <stdlib.h>

#include "core/rma/region.h"
#include "efa/link.h"

_Static_assert(sizeof(struct weft_efa_rkey) <= sizeof(struct weft_native_rkey), "it fits");

/* Regions get addresses from a range that processes do not use, and that fits in 48 bits. */
#define EXPOSED_FIRST (UINT64_C(1) << 40)
#define EXPOSED_ROOM (UINT64_C(1) << 45)
/* An address that agrees with the real one below this lets the device use huge pages. */
#define HUGE_PAGE (2 * WEFT_MIB)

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

/* Keys and virtual addresses get reused, so each region has a new IOVA that no stale rkey hits. */
static int expose(struct weft_efa_memory *memory, const struct weft_region *region,
		  struct exposure *exposure)
{
	struct iovec whole = {region->memory.start, region->memory.length};
	uint32_t abilities = abilities_for(region->attr.flags) & memory->device->abilities;
	unsigned access =
		(abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
		(abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
					     : 0);

	if (memory->exposed >= EXPOSED_ROOM)
		memory->exposed = 0;
	uint64_t offset = (uintptr_t)whole.iov_base % HUGE_PAGE;
	uint64_t address = EXPOSED_FIRST + memory->exposed + offset;
	int err = weft_efa_register_evicting(memory, whole, address, access, &exposure->mr);

	if (err == -ENOMEM)
		weft_efa_warn_unregistered(memory, "RMA to it goes by messages");
	if (err)
		return err;
	memory->exposed += weft_round_up(offset + whole.iov_len, HUGE_PAGE);
	exposure->span = (struct weft_efa_span){address, whole.iov_len, exposure->mr->rkey};
	return 0;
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
	struct exposure *exposure = weft_registration_bind(&region->memory, &link->efa->device,
							   sizeof(*exposure), revoke);

	if (!exposure)
		return weft_fail_memory();
	int err = exposure->mr ? 0 : expose(&link->efa->memory, region, exposure);

	if (err)
		return err;
	rkey.span = exposure->span;
	memcpy(native, &rkey, offsetof(struct weft_efa_rkey, abilities) + sizeof(rkey.abilities));
	return 0;
}
