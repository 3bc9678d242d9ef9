/* Registering regions: for the peer's device to reach them, and for our own transfers. */
#include <stdlib.h>

#include "core/rma/region.h"
#include "efa/link.h"

_Static_assert(sizeof(struct weft_efa_rkey) <= sizeof(struct weft_native_rkey), "it fits");

/* Regions get addresses from a range that processes do not use, and that fits in 48 bits. */
#define EXPOSED_FIRST (UINT64_C(1) << 40)
#define EXPOSED_ROOM (UINT64_C(1) << 45)
/* An address that agrees with the real one below this lets the device use huge pages. */
#define HUGE_PAGE (2 * WEFT_MIB)

struct exposure {
	struct ibv_mr *mr;
	uint64_t address;
	bool refused; /* Our own transfers do not try again. */
};

/* A region, as one device has registered it. */
struct weft_efa_region {
	struct weft_binding binding;
	struct weft_region *region;
	struct exposure for_peers; /* With the region's rights. It serves us too, where they do. */
	struct exposure for_us;
	uint32_t users; /* Transfers that our device is making. Each holds the region. */
	bool revoked;
};

static void destroy_if_unused(struct weft_efa_region *bound)
{
	if (!bound->revoked || bound->users)
		return;
	if (bound->for_peers.mr)
		ibv_dereg_mr(bound->for_peers.mr);
	if (bound->for_us.mr)
		ibv_dereg_mr(bound->for_us.mr);
	free(bound);
}

static void revoke(struct weft_binding *binding)
{
	struct weft_efa_region *bound = weft_container_of(binding, struct weft_efa_region, binding);

	bound->revoked = true;
	destroy_if_unused(bound);
}

static struct weft_efa_region *bind(struct weft_efa_memory *memory, struct weft_region *region)
{
	struct weft_efa_region *bound =
		weft_registration_bind(&region->memory, memory->device, sizeof(*bound), revoke);

	if (bound)
		bound->region = region;
	return bound;
}

static uint32_t abilities_for(uint32_t region_flags)
{
	return (region_flags & WEFT_REGION_READ ? WEFT_EFA_READS : 0) |
	       (region_flags & WEFT_REGION_WRITE ? WEFT_EFA_WRITES : 0);
}

static unsigned access_for_peers(const struct weft_efa_memory *memory,
				 const struct weft_region *region)
{
	uint32_t abilities = abilities_for(region->attr.flags) & memory->device->abilities;

	return (abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
	       (abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (abilities && (region->attr.flags & WEFT_REGION_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0);
}

/* Keys and virtual addresses get reused, so each region has a new IOVA that no stale rkey hits. */
static int expose(struct weft_efa_memory *memory, const struct weft_region *region, unsigned access,
		  struct exposure *exposure)
{
	struct iovec whole = {region->memory.start, region->memory.length};

	if (exposure->mr)
		return 0;
	if (memory->exposed >= EXPOSED_ROOM)
		memory->exposed = 0;
	uint64_t offset = (uintptr_t)whole.iov_base % HUGE_PAGE;

	exposure->address = EXPOSED_FIRST + memory->exposed + offset;
	int err =
		weft_efa_register_evicting(memory, whole, exposure->address, access, &exposure->mr);

	if (!err)
		memory->exposed += weft_round_up(offset + whole.iov_len, HUGE_PAGE);
	return err;
}

int weft_efa_pack_rkey(struct weft_link *base, struct weft_region *region,
		       struct weft_native_rkey *native)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_memory *memory = &link->efa->memory;
	struct weft_efa_rkey rkey = {.abilities =
					     abilities_for(region->attr.flags) & link->abilities};

	if (!rkey.abilities)
		return weft_fail_plain(-EOPNOTSUPP, "the two EFA devices have no RDMA for it");
	if (!region->memory.length || !region->memory.kind->nic_access)
		return weft_fail_plain(-EOPNOTSUPP, "it is empty, or in GPU memory");
	struct weft_efa_region *bound = bind(memory, region);

	if (!bound)
		return weft_fail_memory();
	int err = expose(memory, region, access_for_peers(memory, region), &bound->for_peers);

	if (err == -ENOMEM)
		weft_efa_warn_unregistered(memory, "RMA to it goes by messages");
	if (err)
		return err;
	rkey.span = (struct weft_efa_span){bound->for_peers.address, region->memory.length,
					   bound->for_peers.mr->rkey};
	memcpy(native, &rkey, offsetof(struct weft_efa_rkey, abilities) + sizeof(rkey.abilities));
	return 0;
}

/* Returns NULL if the device refuses the region. */
static const struct exposure *expose_for_us(struct weft_efa_memory *memory,
					    struct weft_efa_region *bound, unsigned needed)
{
	unsigned rights = access_for_peers(memory, bound->region);
	bool shares = rights && !(needed & ~rights);
	struct exposure *exposure = shares ? &bound->for_peers : &bound->for_us;

	if (!exposure->refused && expose(memory, bound->region,
					 shares ? rights : weft_efa_any_access(memory), exposure)) {
		exposure->refused = true;
		weft_efa_warn_unregistered(memory, "that region is treated as ordinary memory");
	}
	return exposure->mr ? exposure : NULL;
}

void weft_efa_pin_region(struct weft_transport *transport, struct weft_region *region)
{
	struct weft_efa_memory *memory = &weft_efa_of(transport)->memory;
	struct weft_efa_region *bound = memory->device->abilities ? bind(memory, region) : NULL;

	if (bound)
		expose_for_us(memory, bound, 0);
}

bool weft_efa_region_use(struct weft_efa_memory *memory, struct iovec bytes, unsigned access,
			 struct weft_efa_span *span, struct weft_efa_region **held)
{
	struct weft_region *region = weft_region_around(
		weft_container_of(memory, struct weft_efa, memory)->transport.endpoint, bytes);
	struct weft_efa_region *bound = region ? bind(memory, region) : NULL;
	const struct exposure *exposure = bound ? expose_for_us(memory, bound, access) : NULL;
	bool by_peer = access & IBV_ACCESS_REMOTE_READ;

	if (!exposure)
		return false;
	*span = (struct weft_efa_span){
		exposure->address + ((uintptr_t)bytes.iov_base - region->attr.start), bytes.iov_len,
		by_peer ? exposure->mr->rkey : exposure->mr->lkey};
	/* A send may wait for ever. If its region goes, the receiver asks for packets instead. */
	if (by_peer)
		return true;
	bound->users++;
	region->holds++;
	*held = bound;
	return true;
}

void weft_efa_region_put(struct weft_efa_region *held)
{
	struct weft_region *region = held->region;

	held->users--;
	destroy_if_unused(held);
	weft_region_release(region);
}
