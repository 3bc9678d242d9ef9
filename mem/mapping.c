/* The mapping cache: local peers' allocations in our address space, or in that of our GPUs. */
#include "mem/mapping.h"

#include <stdlib.h>

static struct weft_mapping *mapping_of(struct weft_cache_entry *entry)
{
	return weft_container_of(entry, struct weft_mapping, entry);
}

/* Ranges of extents may share a base. Their generation tells them apart. */
static struct weft_key key_of(const struct weft_link *link, const struct weft_mem_handle *handle)
{
	return (struct weft_key){.tag = handle->kind == WEFT_MEM_VMM ? handle->generation
								     : handle->base,
				 .ignore = handle->kind,
				 .source = link};
}

static int report(struct weft_endpoint *endpoint, const char *what, int err)
{
	endpoint->stats.map_failures++;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN, "cannot %s a peer's memory: %s", what,
		 weft_error_text());
	return err;
}

static int refuse(struct weft_peer *peer, int err)
{
	weft_peer_note(peer, "ipc: %s", weft_error_text());
	return report(peer->endpoint, "map", err);
}

/* One warning does for an allocation, and for any others that fail before the next success. */
static int refuse_on_gpu(struct weft_peer *peer, struct weft_placement *placement, int err)
{
	struct weft_ipc *ipc = peer->endpoint->ipc;
	bool is_news = !placement->backoff.failed && !ipc->warned;

	weft_backoff_fail(&placement->backoff);
	placement->unreachable = err == -ENXIO;
	ipc->warned = true;
	if (is_news)
		return refuse(peer, err);
	weft_peer_note(peer, "ipc: %s", weft_error_text());
	peer->endpoint->stats.map_failures++;
	return err;
}

int weft_mapping_release(struct weft_cache_entry *entry)
{
	const struct weft_memory_kind *kind = weft_memory_kind(entry->node.key.ignore);
	struct weft_mapping *mapping = mapping_of(entry);
	struct weft_endpoint *endpoint = weft_ipc_of(mapping)->endpoint;
	int first = 0;

	for (int gpu = 0; gpu < WEFT_GPUS_MAX && !mapping->is_ours; gpu++) {
		void *start = mapping->on_gpu[gpu].start;
		int err = start ? kind->unmap(start, entry->bytes, gpu) : 0;

		if (err && report(endpoint, "unmap", err) && !first)
			first = err;
	}
	if (kind == &weft_cuda_kind)
		weft_stale_unwatch(mapping);
	weft_readable_put(mapping->readable);
	free(mapping);
	endpoint->unmappings++;
	return first;
}

static int open_on_gpu(struct weft_exporter from, const struct weft_mem_handle *handle,
		       struct weft_mapping *mapping, int gpu)
{
	struct weft_peer *peer = from.link->peer;
	struct weft_placement *placement = &mapping->on_gpu[gpu];
	int err = weft_cuda_kind.map(handle, -1, gpu, &placement->start);

	if (err == -EEXIST) {
		bool is_clear = weft_stale_clear(peer->endpoint->scheduler, from.pid, handle);

		err = weft_cuda_kind.map(handle, -1, gpu, &placement->start);
		if (err == -EEXIST && !is_clear) {
			weft_peer_note(peer,
				       "ipc: an allocation that it has freed was still mapped "
				       "here, so a transfer passed through host memory");
			return -ENODEV;
		}
	}
	if (err)
		return refuse_on_gpu(peer, placement, err);
	weft_stale_watch(mapping, from.pid);
	peer->endpoint->ipc->warned = false;
	return 0;
}

static int begin_import(struct weft_exporter from, const struct weft_mem_handle *handle,
			struct weft_mapping *mapping, int gpu)
{
	struct weft_import *import = malloc(sizeof(*import));

	if (!import)
		return refuse(from.link->peer, weft_fail_memory());
	*import = (struct weft_import){.vmm = {*handle, gpu},
				       .mapping = weft_cache_use(mapping->entry.cache,
								 mapping->entry.node.key,
								 handle->generation),
				       .peer = from.link->peer};
	weft_list_append(from.imports, &import->link);
	mapping->on_gpu[gpu].importing = true;
	return -EINPROGRESS;
}

void weft_import_fail(struct weft_import *import, int err)
{
	struct weft_placement *placement = &mapping_of(import->mapping)->on_gpu[import->vmm.gpu];

	/* It is no fault if the peer has retracted the handle meanwhile. */
	if (!import->failed && !import->mapping->dropped)
		refuse_on_gpu(import->peer, placement, err);
	import->failed = true;
}

void weft_import_add(struct weft_import *import, const struct weft_extent *extent, int fd)
{
	if (import->failed)
		return;
	int err = fd < 0 ? weft_fail(-EMFILE, "no descriptors are left for its GPU memory (raise "
					      "ulimit -n)")
			 : weft_vmm_import(&import->vmm, extent, fd);

	if (err)
		weft_import_fail(import, err);
}

bool weft_import_has_ended(const struct weft_import *import)
{
	return import->failed || import->vmm.mapped == import->vmm.handle.size;
}

void weft_import_publish(struct weft_import *import)
{
	struct weft_placement *placement = &mapping_of(import->mapping)->on_gpu[import->vmm.gpu];

	placement->importing = false;
	if (import->failed)
		return;
	placement->start = import->vmm.start;
	import->vmm.start = NULL;
	import->peer->endpoint->ipc->warned = false;
}

void weft_import_free(struct weft_import *import)
{
	const struct weft_vmm_import *vmm = &import->vmm;
	int err = vmm->start ? weft_vmm_kind.unmap(vmm->start, vmm->handle.size, vmm->gpu) : 0;

	if (err)
		report(import->peer->endpoint, "unmap", err);
	weft_list_unlink(&import->link);
	weft_cache_put(import->mapping);
	free(import);
}

bool weft_view_is_importing(const struct weft_view *view)
{
	return mapping_of(view->mapping)->on_gpu[view->gpu_hint - 1].importing;
}

static int map_on(struct weft_exporter from, const struct weft_mem_handle *handle,
		  struct weft_mapping *mapping, int gpu)
{
	void **start = &mapping->on_gpu[gpu].start;

	if (handle->kind == WEFT_MEM_HEAP) {
		int err = weft_memfd_kind.map(handle, from.heap_fd, gpu, start);

		return err ? refuse(from.link->peer, err) : 0;
	}
	mapping->is_ours = from.is_this_process;
	if (mapping->is_ours) {
		*start = (void *)handle->base; // NOLINT(performance-no-int-to-ptr)
		return 0;
	}
	return (handle->kind == WEFT_MEM_VMM ? begin_import : open_on_gpu)(from, handle, mapping,
									   gpu);
}

static int place(struct weft_exporter from, const struct weft_mem_handle *handle,
		 struct weft_mapping *mapping, int gpu)
{
	struct weft_endpoint *endpoint = from.link->peer->endpoint;
	struct weft_placement *placement = &mapping->on_gpu[gpu];

	if (placement->importing)
		return -EINPROGRESS;
	if (placement->start || placement->unreachable || weft_backoff_skips(&placement->backoff)) {
		endpoint->stats.mapping_hits++;
		return placement->start ? 0 : -ENODEV;
	}
	endpoint->stats.mapping_misses++;
	return map_on(from, handle, mapping, gpu);
}

/* Host memory enters the cache once it is mapped. A GPU's does at once, to hold what befalls it. */
static int add_mapping(struct weft_exporter from, const struct weft_mem_handle *handle, int gpu,
		       struct weft_cache_entry **out)
{
	struct weft_mapping *mapping = calloc(1, sizeof(*mapping));
	bool on_host = handle->kind == WEFT_MEM_HEAP;
	int err = 0;

	if (!mapping)
		return refuse(from.link->peer, weft_fail_memory());
	if (on_host && (err = place(from, handle, mapping, gpu))) {
		free(mapping);
		return err;
	}
	weft_list_init(&mapping->in_process);
	weft_cache_add(&from.link->peer->endpoint->ipc->mappings, &mapping->entry,
		       key_of(from.link, handle), handle->generation, handle->size);
	*out = &mapping->entry;
	return on_host ? 0 : place(from, handle, mapping, gpu);
}

static int use_mapping(struct weft_exporter from, const struct weft_mem_handle *handle, int gpu,
		       struct weft_cache_entry **out)
{
	struct weft_peer *peer = from.link->peer;
	struct weft_cache_entry *entry = weft_cache_use(
		&peer->endpoint->ipc->mappings, key_of(from.link, handle), handle->generation);
	int err;

	if (!entry)
		err = add_mapping(from, handle, gpu, &entry);
	else if (entry->bytes != handle->size)
		err = refuse(peer, weft_fail(-EPROTO, "its allocation has changed size"));
	else
		err = place(from, handle, mapping_of(entry), gpu);
	if (err && err != -EINPROGRESS)
		weft_cache_put(entry);
	else
		*out = entry;
	return err;
}

int weft_ipc_map(struct weft_exporter from, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view)
{
	const struct weft_memory_kind *kind = weft_memory_kind(handle->kind);
	struct weft_peer *peer = from.link->peer;
	int gpu = kind->cpu_access ? 0 : kind->choose_gpu ? kind->choose_gpu(gpu_buffer) : -1;

	if (gpu < 0) {
		weft_peer_note(peer, "ipc: this process uses no GPU to map its memory on, so the "
				     "data passes through host memory");
		return -ENODEV;
	}
	/* Atomics are checked for alignment by the peer's address, and done at ours. */
	if (handle->kind >= WEFT_MEM_KINDS || handle->base % sizeof(uint64_t) ||
	    !weft_within(handle->size, address - handle->base, length))
		return refuse(peer, weft_fail(-EPROTO, "its handle is malformed"));
	int err = use_mapping(from, handle, gpu, &view->mapping);

	if (err && err != -EINPROGRESS)
		return err;
	view->kind = kind->cpu_access ? kind : &weft_cuda_kind;
	view->gpu_hint = kind->cpu_access ? 0 : gpu + 1;
	if (!err)
		view->start = (char *)mapping_of(view->mapping)->on_gpu[gpu].start +
			      (address - handle->base);
	return err;
}

int weft_ipc_make_readable(struct weft_exporter from, const struct weft_mem_handle *handle,
			   struct weft_view *view, struct weft_readable **pages)
{
	struct weft_mapping *mapping = mapping_of(view->mapping);
	int err =
		mapping->readable ? 0 : weft_readable_map(handle, from.heap_fd, &mapping->readable);

	if (!err) {
		*pages = mapping->readable;
		mapping->readable->users++;
		view->start =
			mapping->readable->start + (view->start - (char *)mapping->on_gpu[0].start);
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
	return (char *)mapping_of(view->mapping)->on_gpu[0].start + offset;
}
