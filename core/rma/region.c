#include "core/rma/region.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/valgrind.h"
#include "core/rma/direct.h"
#include "core/rma/native.h"

struct weft_region *weft_region_find(const struct weft_endpoint *endpoint, uint64_t key)
{
	return weft_keyq_find(&endpoint->regions.by_key, struct weft_region, node, .tag = key);
}

int weft_region_find_for_peer(const struct weft_endpoint *endpoint, uint64_t key,
			      struct weft_region **region)
{
	if ((*region = weft_region_find(endpoint, key)))
		return 0;
	return endpoint->closing > WEFT_CLOSE_SENDS ? -ESHUTDOWN : -ENOKEY;
}

static bool suits_a_nic(const struct weft_registration *memory)
{
	return memory->start && memory->length && memory->length <= WEFT_MESSAGE_MAX;
}

/*
 * A region is filed under the block in which it starts, with blocks of the least power of two above
 * its length. So for each size of block, only two can have a region that holds a given byte.
 */
static void add_by_address(struct weft_region *region)
{
	unsigned order = 64 - (unsigned)__builtin_clzll(region->memory.length);

	region->by_address.key = (struct weft_key){(uintptr_t)region->memory.start >> order, order};
	weft_keyq_add(&region->endpoint->regions.by_address, &region->by_address);
	region->endpoint->regions.orders |= UINT64_C(1) << order;
}

static bool is_bound(const struct weft_region *region)
{
	return region && !weft_list_empty(&region->memory.bindings);
}

static void search_block(const struct weft_endpoint *endpoint, struct weft_key block,
			 struct iovec bytes, const struct weft_memory_kind *kind,
			 struct weft_region **best)
{
	struct weft_keyq_node *first = weft_keyq_oldest(&endpoint->regions.by_address, &block);

	for (struct weft_keyq_node *node = first; node && !is_bound(*best);) {
		struct weft_region *region =
			weft_container_of(node, struct weft_region, by_address);

		if ((!*best || is_bound(region)) &&
		    region->memory.kind->cpu_access == kind->cpu_access &&
		    weft_within(region->memory.length,
				(uintptr_t)bytes.iov_base - region->attr.start, bytes.iov_len))
			*best = region;
		node = weft_container_of(node->link.next, struct weft_keyq_node, link);
		if (node == first)
			break;
	}
}

/* The largest that a transport has registered already; or else the largest of all. */
struct weft_region *weft_region_around(const struct weft_endpoint *endpoint, struct iovec bytes,
				       const struct weft_memory_kind *kind)
{
	struct weft_region *best = NULL;

	for (uint64_t orders = endpoint->regions.orders; orders && !is_bound(best);) {
		unsigned order = 63 - (unsigned)__builtin_clzll(orders);
		uint64_t block = (uintptr_t)bytes.iov_base >> order;

		search_block(endpoint, (struct weft_key){block, order}, bytes, kind, &best);
		search_block(endpoint, (struct weft_key){block - 1, order}, bytes, kind, &best);
		orders ^= UINT64_C(1) << order;
	}
	return best;
}

static void pin(struct weft_region *region)
{
	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		struct weft_transport *transport = region->endpoint->transports[id];

		if (transport && transport->ops->pin)
			transport->ops->pin(transport, region);
	}
}

int weft_region_add(struct weft_endpoint *endpoint, const struct weft_region_opts *opts,
		    uint64_t key)
{
	if (weft_region_find(endpoint, key))
		return weft_fail(-EEXIST, "key %#" PRIx64 " is in use", key);
	struct weft_region *region = malloc(sizeof(*region));

	if (!region)
		return weft_fail_memory();
	*region = (struct weft_region){
		.node.key.tag = key,
		.endpoint = endpoint,
		.attr = {(uintptr_t)opts->start, opts->length, opts->flags,
			 ++endpoint->regions.serial},
		.counter = opts->counter,
		.read_counter = opts->read_counter,
		.holds = 1,
	};
	weft_registration_init(&region->memory, opts->start, opts->length,
			       weft_region_kind(endpoint, &region->attr));
	if (opts->counter || opts->read_counter)
		region->attr.flags |= WEFT_REGION_IS_COUNTED;
	weft_list_init(&region->gates);
	weft_list_init(&region->frames);
	weft_list_append(&endpoint->regions.all, &region->link);
	weft_keyq_add(&endpoint->regions.by_key, &region->node);
	endpoint->stats.regions++;
	if (!suits_a_nic(&region->memory))
		return 0;
	add_by_address(region);
	/* A peer's write may land at any time from now on, with no word to this process. */
	if (opts->flags & WEFT_REGION_WRITE)
		weft_mark_written((struct weft_iov){&(struct iovec){opts->start, opts->length}, 1},
				  0, opts->length);
	if (opts->flags & WEFT_REGION_PINNED)
		pin(region);
	return 0;
}

void weft_region_release(struct weft_region *region)
{
	struct weft_endpoint *endpoint = region->endpoint;

	if (--region->holds)
		return;
	if (region->deregistration)
		weft_op_complete(region->deregistration, 0);
	weft_list_unlink(&region->link);
	free(region);
	endpoint->stats.regions--;
	weft_endpoint_review_close(endpoint);
}

static void revoke(struct weft_region *region)
{
	weft_keyq_remove(&region->endpoint->regions.by_key, &region->node);
	if (suits_a_nic(&region->memory))
		weft_keyq_remove(&region->endpoint->regions.by_address, &region->by_address);
	weft_gates_close(region);
	weft_direct_revoke(region);
	weft_registration_end(&region->memory);
	weft_lookups_review(region->endpoint);
	weft_region_release(region);
}

int weft_region_remove(struct weft_endpoint *endpoint, uint64_t key, weft_callback callback,
		       void *context)
{
	struct weft_region *region = weft_region_find(endpoint, key);

	if (!region)
		return weft_fail(-ENOKEY, "no region has key %#" PRIx64, key);
	struct weft_op *op = weft_op_get(endpoint, WEFT_QUOTA_NONE, 0);

	if (!op)
		return weft_fail_memory();
	if (callback)
		op->callback = callback;
	op->buffer.iov_base = region->memory.start;
	op->done = (struct weft_completion){.context = context,
					    .length = region->attr.length,
					    .full_length = region->attr.length,
					    .tag = key,
					    .peer = WEFT_PEER_ANY,
					    .flags = WEFT_DEREGISTERED};
	region->deregistration = op;
	revoke(region);
	return 0;
}

void weft_regions_remove_all(struct weft_endpoint *endpoint)
{
	weft_list_each_entry (struct weft_region, region, &endpoint->regions.all, link)
		if (!region->deregistration)
			revoke(region);
}
