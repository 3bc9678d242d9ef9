#include "core/rma/region.h"

#include <inttypes.h>
#include <stdlib.h>

struct weft_region *weft_region_find(const struct weft_endpoint *endpoint, uint64_t key)
{
	return weft_keyq_find(&endpoint->regions.by_key, struct weft_region, node, .tag = key);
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
	weft_list_init(&region->gates);
	weft_list_append(&endpoint->regions.all, &region->link);
	weft_keyq_add(&endpoint->regions.by_key, &region->node);
	endpoint->stats.regions++;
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
	weft_gates_close(region);
	weft_registration_end(&region->memory);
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
