/* Native RMA. The rkey of a region that the peer can map is the handle of its allocation. */
#include <stdlib.h>

#include "core/rma/region.h"
#include "reactor/clock.h"
#include "shm/ring.h"
#include "shm/sharing.h"
#include "shm/single_copy.h"

_Static_assert(sizeof(struct weft_mem_handle) == sizeof(struct weft_native_rkey), "a handle fits");
_Static_assert(WEFT_SHM_GATES == WEFT_GATES, "a segment holds a link's gates");

/* Keeps the handle in its cache for as long as the region lasts. */
struct hold {
	struct weft_binding binding;
	struct weft_cache_entry *handle;
};

static void revoke(struct weft_binding *binding)
{
	weft_cache_put(weft_container_of(binding, struct hold, binding)->handle);
	free(binding);
}

static int pack_rkey(struct weft_link *base, struct weft_region *region,
		     struct weft_native_rkey *native)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_registration *memory = &region->memory;
	struct hold *hold = weft_registration_bind(memory, link->shm, sizeof(*hold), revoke);
	struct iovec whole = {memory->start, memory->length};
	struct weft_mem_handle handle = {0};
	struct weft_cache_entry *entry;

	if (!hold)
		return weft_fail_memory();
	int err = weft_shm_share(link, (struct weft_iov){&whole, 1}, memory->kind, &handle, &entry);

	if (err)
		return err;
	weft_cache_put(hold->handle);
	hold->handle = entry;
	memcpy(native, &handle, sizeof(handle));
	return 0;
}

static int map(struct weft_link *link, const struct weft_native_rkey *native,
	       const struct weft_region_attr *attr, const void *gpu_buffer, struct weft_view *view)
{
	struct weft_mem_handle handle;

	memcpy(&handle, native, sizeof(handle));
	/* The core decides by @attr whether the CPU may touch the view, so the two must agree. */
	if (weft_memory_kind(handle.kind)->cpu_access !=
	    weft_region_kind(link->peer->endpoint, attr)->cpu_access)
		handle.kind = WEFT_MEM_KINDS;
	int err = weft_shm_map(weft_shm_link_of(link), &handle, attr->start, attr->length,
			       gpu_buffer, view);

	if (err == -EINPROGRESS)
		weft_cache_put(view->mapping);
	return err;
}

static void await(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	link->gates_awaited = true;
	weft_shm_link_schedule(link);
}

static bool may_copy(struct weft_link *base, bool writing)
{
	return weft_shm_link_of(base)->methods & (writing ? WEFT_SHM_WRITES : WEFT_SHM_READS);
}

static bool peer_may_read(struct weft_link *base)
{
	return weft_shm_peer_methods(weft_shm_link_of(base)) & WEFT_SHM_READS;
}

static ssize_t copy(struct weft_link *base, bool writing, struct iovec *ours, size_t our_count,
		    struct iovec *theirs, size_t their_count)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	/* This is no pass over the link's transfers, whose check would be recent. */
	link->seen_alive = false;
	return weft_shm_copy_lists(link, writing ? WEFT_SHM_WRITES : WEFT_SHM_READS, ours,
				   our_count, theirs, their_count);
}

static bool is_awake(struct weft_link *base)
{
	const struct weft_shm_commons *commons = weft_shm_link_of(base)->peer_commons;

	return commons && !atomic_load_explicit(&commons->bell.sleeping, memory_order_relaxed);
}

static const struct weft_protocol mapped = {.name = "shm-mapped",
					    .tally = WEFT_TALLY(WEFT_SHM_PUSH + 1)};

const struct weft_rma_ops weft_shm_rma = {
	.pack_rkey = pack_rkey,
	.mapped = &mapped,
	.map = map,
	.await = await,
	.single_copy = &weft_shm_iov.base,
	.may_copy = may_copy,
	.peer_may_read = peer_may_read,
	.copy = copy,
	.is_awake = is_awake,
	.now = weft_clock_now,
};
