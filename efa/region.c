/* Registering regions: for the peer's device to reach them, and for our own transfers. */
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "core/rma/region.h"
#include "efa/link.h"

_Static_assert(sizeof(struct weft_efa_rkey) <= sizeof(struct weft_native_rkey), "it fits");

/* Regions get addresses from a range that processes do not use, and that fits in 48 bits. */
#define EXPOSED_FIRST (UINT64_C(1) << 40)
#define EXPOSED_ROOM (UINT64_C(1) << 45)
/* An address that agrees with the real one below this lets the device use huge pages. */
#define HUGE_PAGE (2 * WEFT_MIB)

/* A region, as the endpoint's rails have registered it. */
struct weft_efa_region {
	struct weft_binding binding;
	/* With the region's rights. It serves us too, where they do. */
	struct weft_efa_registration *for_peers;
	struct weft_efa_registration *for_us;
};

static void unbind(struct weft_binding *binding)
{
	struct weft_efa_region *bound = weft_container_of(binding, struct weft_efa_region, binding);

	weft_efa_registration_put(bound->for_peers);
	weft_efa_registration_put(bound->for_us);
	free(bound);
}

static struct weft_efa_region *bind(struct weft_efa_memory *memory, struct weft_region *region)
{
	return weft_registration_bind(&region->memory, memory, sizeof(struct weft_efa_region),
				      unbind);
}

static uint32_t abilities_for(uint32_t region_flags)
{
	return (region_flags & WEFT_REGION_READ ? WEFT_EFA_READS : 0) |
	       (region_flags & WEFT_REGION_WRITE ? WEFT_EFA_WRITES : 0);
}

static unsigned access_for_peers(const struct weft_efa_memory *memory,
				 const struct weft_region *region)
{
	uint32_t abilities = abilities_for(region->attr.flags) & memory->devices[0]->abilities;

	return (abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
	       (abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (abilities && (region->attr.flags & WEFT_REGION_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0);
}

/* Keys and virtual addresses get reused, so each region has a new IOVA that no stale rkey hits. */
static int expose(struct weft_efa_memory *memory, struct weft_region *region, unsigned access,
		  struct weft_efa_registration **registration)
{
	const struct weft_registration *whole = &region->memory;
	uint64_t offset = (uintptr_t)whole->start % HUGE_PAGE;
	struct weft_allocation allocation = {.place = (uint64_t)-1};

	if (*registration)
		return 0;
	if (!whole->start || !whole->length)
		return weft_fail_plain(-EIO, "the region is empty, or starts at NULL");
	/* A sparse mapping would be filled in, slice by slice, until something ran out. */
	if (whole->kind->cpu_access &&
	    whole->length / (size_t)getpagesize() > (size_t)get_phys_pages())
		return weft_fail_plain(-EIO, "the region is larger than this host's memory");
	if (!whole->kind->cpu_access && whole->kind->locate(whole->start, 1, &allocation))
		return -EIO;
	if (memory->exposed >= EXPOSED_ROOM)
		memory->exposed = 0;
	*registration = weft_efa_registration_create(
		(struct weft_efa_registration){.memory = memory,
					       .bytes = {whole->start, whole->length},
					       .iova = EXPOSED_FIRST + memory->exposed + offset,
					       .access = access,
					       .gpu = (int)allocation.place,
					       .region = region});
	memory->exposed += weft_round_up(offset + whole->length, HUGE_PAGE);
	return *registration ? 0 : weft_fail_memory();
}

static int register_for_peers(struct weft_efa_memory *memory, struct weft_region *region,
			      struct weft_efa_region *bound)
{
	int err = expose(memory, region, access_for_peers(memory, region), &bound->for_peers);

	if (!err)
		err = weft_efa_registration_want(bound->for_peers, 0, region->memory.length);
	if (!err || err == -EINPROGRESS)
		return err;
	if (err == -ENOMEM || !region->memory.kind->cpu_access)
		weft_efa_warn_unregistered(memory, "RMA to it goes by messages");
	/* Its first slices are of no use alone. The next lookup tries again. */
	weft_efa_registration_put(bound->for_peers);
	bound->for_peers = NULL;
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
	struct weft_efa_region *bound = bind(&link->efa->memory, region);
	int err =
		bound ? register_for_peers(&link->efa->memory, region, bound) : weft_fail_memory();

	if (err)
		return err;
	rkey.needs_flush = bound->for_peers->needs_flush;
	if (rkey.needs_flush && !(rkey.abilities & WEFT_EFA_READS))
		return weft_fail_plain(-EOPNOTSUPP, "writes to this GPU are flushed by a read, and "
						    "the region lacks WEFT_REGION_READ");
	weft_efa_note_peer_memory(link, bound->for_peers);
	weft_efa_registration_describe(bound->for_peers, 0, region->memory.length, &rkey.span);
	memcpy(native, &rkey, sizeof(rkey));
	return 0;
}

struct iovec weft_efa_key_table(struct weft_link *base, struct weft_region *region)
{
	struct weft_efa_region *bound = bind(&weft_efa_link_of(base)->efa->memory, region);

	return weft_efa_registration_describe(bound->for_peers, 0, region->memory.length,
					      &(struct weft_efa_span){0});
}

static struct weft_efa_registration *for_us(struct weft_efa_memory *memory,
					    struct weft_region *region, unsigned needed)
{
	struct weft_efa_region *bound = bind(memory, region);
	unsigned rights = access_for_peers(memory, region);

	if (!bound)
		return NULL;
	/* A flush is a read by our own device. */
	if (!region->memory.kind->cpu_access)
		needed |= IBV_ACCESS_REMOTE_READ;
	bool shares = rights && !(needed & ~rights);
	struct weft_efa_registration **registration = shares ? &bound->for_peers : &bound->for_us;

	if (expose(memory, region, shares ? rights : weft_efa_any_access(memory), registration))
		return NULL;
	weft_efa_registration_renew(*registration);
	return *registration;
}

void weft_efa_pin_region(struct weft_transport *transport, struct weft_region *region)
{
	struct weft_efa_memory *memory = &weft_efa_of(transport)->memory;
	struct weft_efa_registration *registration =
		memory->devices[0]->abilities ? for_us(memory, region, 0) : NULL;
	int err = registration ? weft_efa_registration_want(registration, 0, region->memory.length)
			       : 0;

	if (err && err != -EINPROGRESS)
		weft_efa_warn_unregistered(
			memory, region->memory.kind->cpu_access
					? "that region is registered for each transfer, or copied"
					: "that region may be copied through host memory");
}

struct weft_efa_registration *weft_efa_region_around(struct weft_efa_memory *memory,
						     struct iovec bytes,
						     const struct weft_memory_kind *kind,
						     unsigned access)
{
	struct weft_region *region = weft_region_around(memory->endpoint, bytes, kind);

	return region ? for_us(memory, region, access) : NULL;
}
