/* Mappable memory, regions and counters. */
#include "api/post.h"
#include "mem/heap.h"
#include "mem/ipc.h"

#define REGION_FLAGS                                                                               \
	(WEFT_REGION_READ | WEFT_REGION_WRITE | WEFT_REGION_VIRTUAL | WEFT_REGION_KEY |            \
	 WEFT_REGION_DEVICE | WEFT_REGION_PINNED)

int weft_mem_alloc(size_t size, void **out)
{
	WEFT_REQUIRE(out);
	return weft_heap_alloc(size, out);
}

int weft_mem_free(void *memory)
{
	return memory ? weft_heap_free(memory) : 0;
}

int weft_gpu_synchronize(const void *buffer)
{
	WEFT_REQUIRE(buffer);
	return weft_cuda_synchronize(buffer);
}

int weft_gpu_copy(void *to, const void *from, size_t length)
{
	if (!length)
		return 0;
	WEFT_REQUIRE(to);
	WEFT_REQUIRE(from);
	return weft_cuda_copy_now(to, from, length);
}

int weft_cache_flush(struct weft_endpoint *endpoint)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	weft_cache_empty(&endpoint->rkeys);
	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++)
		if (endpoint->transports[id] && endpoint->transports[id]->ops->flush_cache)
			endpoint->transports[id]->ops->flush_cache(endpoint->transports[id]);
	if (endpoint->ipc) {
		weft_cache_empty(&endpoint->ipc->handles.entries);
		err = weft_cache_empty(&endpoint->ipc->mappings);
	}
	return weft_endpoint_leave(endpoint, err);
}

static int check_region(const struct weft_region_opts *opts)
{
	struct weft_allocation unused;
	int err = weft_check_flags(opts->flags, REGION_FLAGS, "a region");

	if (err)
		return err;
	if (opts->reserved)
		return weft_fail(-E2BIG,
				 "a region's options set a field that weft %s does not have",
				 weft_version());
	/* NULL is a valid start only if peers use our addresses, as with the whole space. */
	if (!opts->start && opts->length && opts->length != SIZE_MAX &&
	    !(opts->flags & WEFT_REGION_VIRTUAL))
		return weft_fail(-EINVAL, "a region of %zu bytes starts at NULL", opts->length);
	if ((uintptr_t)opts->start > UINTPTR_MAX - opts->length)
		return weft_fail(-EINVAL, "the region runs past the end of the address space");
	return (opts->flags & WEFT_REGION_DEVICE) && opts->length
		       ? weft_cuda_kind.locate(opts->start, opts->length, &unused)
		       : 0;
}

int weft_region_register_sized(struct weft_endpoint *endpoint, const struct weft_region_opts *given,
			       size_t size, uint64_t *key)
{
	struct weft_region_opts opts;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(given);
	WEFT_REQUIRE(key);
	int err = weft_struct_in(&opts, sizeof(opts), given, size);

	if (err || (err = check_region(&opts)) || (err = weft_endpoint_enter(endpoint)))
		return err;
	bool chosen = opts.flags & WEFT_REGION_KEY;

	while (!chosen && !(err = weft_fill_randomly(&opts.key, sizeof(opts.key))))
		chosen = !weft_region_find(endpoint, opts.key);
	if (!err && !(err = weft_region_add(endpoint, &opts, opts.key)))
		*key = opts.key;
	return weft_endpoint_leave(endpoint, err);
}

int weft_region_deregister(struct weft_endpoint *endpoint, uint64_t key, weft_callback callback,
			   void *context)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_endpoint_enter(endpoint);

	return err ? err
		   : weft_endpoint_leave(endpoint,
					 weft_region_remove(endpoint, key, callback, context));
}

int weft_region_map(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t key, void **start,
		    struct weft_mapping **mapping)
{
	struct weft_peer *owner;
	struct weft_view view;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(start);
	WEFT_REQUIRE(mapping);
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	err = weft_peer_resolve(endpoint, peer, &owner);
	if (!err && !(err = weft_rma_map(owner, key, &view))) {
		*start = view.start;
		*mapping = (struct weft_mapping *)view.mapping;
	}
	return weft_endpoint_leave(endpoint, err);
}

int weft_region_unmap(struct weft_endpoint *endpoint, struct weft_mapping *mapping)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	weft_cache_put((struct weft_cache_entry *)mapping);
	return weft_endpoint_leave(endpoint, 0);
}

struct goal {
	const struct weft_counter *counter;
	uint64_t count;
};

static int is_reached(void *context)
{
	const struct goal *goal = context;

	return goal->counter->done + goal->counter->failed >= goal->count;
}

int weft_counter_wait(struct weft_reactor *reactor, const struct weft_counter *counter,
		      uint64_t count, int timeout_ms)
{
	struct goal goal = {counter, count};

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(counter);
	int err = weft_check_driver(reactor);

	if (err || is_reached(&goal))
		return err;
	err = weft_reactor_await(reactor, weft_waiter_for(reactor, is_reached, &goal, timeout_ms));
	return err == -ETIMEDOUT ? weft_fail_plain(err, "the counter has not reached the count")
				 : err;
}
