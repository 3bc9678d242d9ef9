#include "mem/ipc.h"

#include <stdlib.h>
#include <unistd.h>

struct mapping {
	struct weft_cache_entry entry;
	bool is_ours; /* The peer is this process, so its GPU address is used as it is. */
	bool unreachable[WEFT_GPUS_MAX]; /* That has been reported, and is not tried again. */
	void *on_gpu[WEFT_GPUS_MAX];     /* Host memory uses the first. */
	struct weft_readable *readable;  /* Once a view has needed it. */
};

static int locate(const struct weft_memory_kind *kind, struct weft_iov iov,
		  struct weft_allocation *found)
{
	found->base = NULL;
	for (size_t i = 0; i < iov.count; i++) {
		const struct iovec *at = &iov.at[i];

		if (!at->iov_len)
			continue;
		if (found->base ? !weft_within(found->size,
					       (uintptr_t)at->iov_base - (uintptr_t)found->base,
					       at->iov_len)
				: kind->locate(at->iov_base, at->iov_len, found))
			return weft_fail_plain(
				-ENOENT,
				"it is not within one allocation from weft_mem_alloc() or CUDA");
	}
	return found->base ? 0 : weft_fail_plain(-ENOENT, "it is empty");
}

int weft_ipc_export(struct weft_ipc *ipc, struct weft_iov iov, const struct weft_memory_kind *kind,
		    struct weft_export **out)
{
	struct weft_allocation found;
	/* Nobody marks a buffer as being from weft_mem_alloc(), so any host memory may be. */
	int err = locate(kind == &weft_host_memory ? &weft_memfd_kind : kind, iov, &found);

	if (err)
		return err;
	if ((*out = weft_binding_cache_use(&ipc->handles, &found))) {
		ipc->endpoint->stats.handle_hits++;
		return 0;
	}
	ipc->endpoint->stats.handle_misses++;
	struct weft_mem_handle handle = {found.kind->id, (uintptr_t)found.base, found.size,
					 found.generation};

	if ((err = found.kind->export(&found, &handle)))
		return err;
	if (!(*out = malloc(sizeof(**out))))
		return weft_fail_memory();
	**out = (struct weft_export){.handle = handle};
	weft_binding_cache_add(&ipc->handles, &found, &(*out)->cached);
	return 0;
}

static struct mapping *mapping_of(struct weft_cache_entry *entry)
{
	return weft_container_of(entry, struct mapping, entry);
}

static struct weft_key key_of(const struct weft_link *link, const struct weft_mem_handle *handle)
{
	return (struct weft_key){.tag = handle->base, .ignore = handle->kind, .source = link};
}

static int report(struct weft_endpoint *endpoint, const char *what, int err)
{
	endpoint->stats.map_failures++;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN, "cannot %s a peer's memory: %s", what,
		 weft_error_text());
	return err;
}

static int release_mapping(struct weft_cache_entry *entry)
{
	struct weft_ipc *ipc = weft_container_of(entry->cache, struct weft_ipc, mappings);
	const struct weft_memory_kind *kind = weft_memory_kind(entry->node.key.ignore);
	struct mapping *mapping = mapping_of(entry);
	int first = 0;

	for (int gpu = 0; gpu < WEFT_GPUS_MAX && !mapping->is_ours; gpu++) {
		void *start = mapping->on_gpu[gpu];
		int err = start ? kind->unmap(start, entry->bytes, gpu) : 0;

		if (err && report(ipc->endpoint, "unmap", err) && !first)
			first = err;
	}
	weft_readable_put(mapping->readable);
	free(mapping);
	ipc->endpoint->unmappings++;
	return first;
}

static int map_on(struct weft_exporter from, const struct weft_mem_handle *handle,
		  struct mapping *mapping, int gpu)
{
	const struct weft_memory_kind *kind = weft_memory_kind(handle->kind);

	mapping->is_ours = !kind->cpu_access && from.pid == getpid();
	if (mapping->is_ours) {
		mapping->on_gpu[gpu] = (void *)handle->base; // NOLINT(performance-no-int-to-ptr)
		return 0;
	}
	int err = kind->map(handle, from.heap_fd, gpu, &mapping->on_gpu[gpu]);

	mapping->unreachable[gpu] = err == -ENXIO;
	return err;
}

static int use_mapping(struct weft_exporter from, const struct weft_mem_handle *handle, int gpu,
		       struct weft_cache_entry **out)
{
	struct weft_endpoint *endpoint = from.link->peer->endpoint;
	struct weft_cache *cache = &endpoint->ipc->mappings;
	struct weft_key key = key_of(from.link, handle);
	struct weft_cache_entry *entry = weft_cache_use(cache, key, handle->generation);
	struct mapping *mapping = entry ? mapping_of(entry) : calloc(1, sizeof(*mapping));
	bool hit = entry && (mapping->on_gpu[gpu] || mapping->unreachable[gpu]);
	int err = 0;

	++*(hit ? &endpoint->stats.mapping_hits : &endpoint->stats.mapping_misses);
	if (!mapping)
		return weft_fail_memory();
	if (entry && entry->bytes != handle->size)
		err = weft_fail(-EPROTO, "its allocation has changed size");
	else if (mapping->unreachable[gpu])
		err = -ENODEV;
	else if (!hit)
		err = map_on(from, handle, mapping, gpu);
	if (!entry && err && !mapping->unreachable[gpu]) {
		free(mapping);
		return err;
	}
	if (!entry)
		weft_cache_add(cache, &mapping->entry, key, handle->generation, handle->size);
	if (err)
		weft_cache_put(&mapping->entry);
	else
		*out = &mapping->entry;
	return err;
}

int weft_ipc_map(struct weft_exporter from, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view)
{
	const struct weft_memory_kind *kind = weft_memory_kind(handle->kind);
	struct weft_peer *peer = from.link->peer;
	int gpu = kind->cpu_access ? 0 : kind->choose_gpu ? kind->choose_gpu(gpu_buffer) : -1, err;

	if (gpu < 0) {
		weft_peer_note(peer, "ipc: this process uses no GPU to map its memory on");
		return -ENODEV;
	}
	/* Atomics are checked for alignment by the peer's address, and done at ours. */
	if (handle->kind >= WEFT_MEM_KINDS || handle->base % sizeof(uint64_t) ||
	    !weft_within(handle->size, address - handle->base, length))
		err = weft_fail(-EPROTO, "its handle is malformed");
	else
		err = use_mapping(from, handle, gpu, &view->mapping);
	if (err == -ENODEV && !kind->cpu_access)
		return err;
	if (err) {
		weft_peer_note(peer, "ipc: %s", weft_error_text());
		return report(peer->endpoint, "map", err);
	}
	view->start = (char *)mapping_of(view->mapping)->on_gpu[gpu] + (address - handle->base);
	view->kind = kind;
	view->gpu_hint = kind->cpu_access ? 0 : gpu + 1;
	return 0;
}

int weft_ipc_make_readable(struct weft_exporter from, const struct weft_mem_handle *handle,
			   struct weft_view *view, struct weft_readable **pages)
{
	struct mapping *mapping = mapping_of(view->mapping);
	int err =
		mapping->readable ? 0 : weft_readable_map(handle, from.heap_fd, &mapping->readable);

	if (!err) {
		*pages = mapping->readable;
		mapping->readable->users++;
		view->start = mapping->readable->start + (view->start - (char *)mapping->on_gpu[0]);
	}
	weft_cache_put(view->mapping);
	return err ? report(from.link->peer->endpoint, "map", err) : 0;
}

void weft_ipc_unmap(struct weft_ipc *ipc, const struct weft_link *link,
		    const struct weft_mem_handle *handle)
{
	struct weft_cache_entry *entry = weft_cache_find(&ipc->mappings, key_of(link, handle));

	if (!handle->base)
		weft_cache_drop_source(&ipc->mappings, link);
	else if (entry && entry->generation == handle->generation)
		weft_cache_drop(entry);
}

void *weft_view_at(const struct weft_view *view, uint64_t address, uint64_t length)
{
	uint64_t offset = address - view->mapping->node.key.tag;

	if (!weft_within(view->mapping->bytes, offset, length))
		return NULL;
	return (char *)mapping_of(view->mapping)->on_gpu[0] + offset;
}

void weft_ipc_init(struct weft_ipc *ipc, struct weft_endpoint *endpoint,
		   void (*retract)(struct weft_cached_binding *cached))
{
	uint64_t count = endpoint->settings.ipc_cache_entries;
	uint64_t bytes = endpoint->settings.ipc_cache_bytes;

	weft_binding_cache_init(&ipc->handles, endpoint->scheduler, count, bytes, retract);
	weft_cache_init(&ipc->mappings, count, bytes, release_mapping);
	ipc->endpoint = endpoint;
	endpoint->ipc = ipc;
}

void weft_ipc_fini(struct weft_ipc *ipc)
{
	weft_binding_cache_fini(&ipc->handles);
	weft_cache_fini(&ipc->mappings);
	ipc->endpoint->ipc = NULL;
}
