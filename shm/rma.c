/* Native RMA on regions that the peer can map. A ticket is the handle of the region's allocation.
 */
#include "core/rma/region.h"
#include "shm/ring.h"
#include "shm/sharing.h"

_Static_assert(sizeof(struct weft_mem_handle) == sizeof(struct weft_native_rkey), "a handle fits");
_Static_assert(WEFT_SHM_GATES == WEFT_GATES, "a segment holds a link's gates");

static void revoke(struct weft_transport *transport, struct weft_region *region)
{
	(void)transport;
	weft_cache_put(region->kept[WEFT_TRANSPORT_SHM]);
}

static int pack_rkey(struct weft_link *link, struct weft_region *region,
		     struct weft_native_rkey *native)
{
	struct iovec whole = {region->start, region->attr.length};
	struct weft_mem_handle handle;
	struct weft_cache_entry *entry;
	int err = weft_shm_share(weft_shm_link_of(link), (struct weft_iov){&whole, 1},
				 region->attr.flags & WEFT_REGION_DEVICE, &handle, &entry);

	if (err)
		return err;
	weft_cache_put(region->kept[WEFT_TRANSPORT_SHM]);
	region->kept[WEFT_TRANSPORT_SHM] = entry;
	memcpy(native, &handle, sizeof(handle));
	return 0;
}

static int map(struct weft_link *link, const struct weft_native_rkey *native,
	       const struct weft_region_attr *attr, const void *gpu_buffer, struct weft_view *view)
{
	struct weft_mem_handle handle;

	memcpy(&handle, native, sizeof(handle));
	/* The core goes by the terms when it decides whether the CPU may touch the view. */
	if ((handle.kind == WEFT_MEM_CUDA) != !!(attr->flags & WEFT_REGION_DEVICE))
		handle.kind = WEFT_MEM_KINDS;
	return weft_shm_map(weft_shm_link_of(link), &handle, attr->start, attr->length, gpu_buffer,
			    view);
}

static void left(struct weft_link *link)
{
	weft_shm_tell_access_ended(weft_shm_link_of(link));
}

static void await(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	link->gates_awaited = true;
	weft_shm_link_schedule(link);
}

static const struct weft_protocol mapped = {.name = "shm-mapped", .tally = WEFT_SHM_PROTOCOLS};

const struct weft_rma_ops weft_shm_rma = {.pack_rkey = pack_rkey,
					  .revoke = revoke,
					  .mapped = &mapped,
					  .map = map,
					  .left = left,
					  .await = await};
