/* The mapping cache: peers' allocations that are mapped here, by link and base address. */
#include <stdlib.h>
#include <unistd.h>

#include "mem/kind.h"
#include "shm/sharing.h"

struct mapping {
	struct weft_cache_entry entry;
	bool borrowed; /* The peer is this process, to which CUDA gives no second address. */
	bool unreachable[WEFT_GPUS_MAX]; /* That has been reported, and is not tried again. */
	void *on_device[WEFT_GPUS_MAX];
};

static struct mapping *mapping_of(struct weft_cache_entry *entry)
{
	return weft_container_of(entry, struct mapping, entry);
}

static struct weft_key key_for(const struct weft_shm_link *link, uint64_t kind, uint64_t base)
{
	return (struct weft_key){.tag = base, .ignore = kind, .source = link};
}

static int report(struct weft_endpoint *endpoint, const char *what, int err)
{
	endpoint->stats.map_failures++;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN, "cannot %s a peer's memory: %s", what,
		 weft_error_text());
	return err;
}

int weft_shm_mapping_release(struct weft_cache_entry *entry)
{
	struct weft_endpoint *endpoint =
		weft_container_of(entry->cache, struct weft_endpoint, memory.mappings);
	const struct weft_memory_kind *kind = weft_memory_kind(entry->node.key.ignore);
	struct mapping *mapping = mapping_of(entry);
	int first = 0;

	for (int device = 0; device < WEFT_GPUS_MAX && !mapping->borrowed; device++) {
		void *start = mapping->on_device[device];
		int err = start ? kind->unmap(start, entry->bytes, device) : 0;

		if (err && report(endpoint, "unmap", err) && !first)
			first = err;
	}
	free(mapping);
	return first;
}

static int map_on(struct weft_shm_link *link, const struct weft_mem_handle *handle,
		  struct mapping *mapping, int device)
{
	void **start = &mapping->on_device[device];

	if (mapping->entry.cache)
		weft_cache_count_as_miss(mapping->entry.cache);
	mapping->borrowed = handle->kind == WEFT_MEM_CUDA && link->pid == getpid();
	if (mapping->borrowed) {
		*start = (void *)handle->base; // NOLINT(performance-no-int-to-ptr)
		return 0;
	}
	if (handle->kind == WEFT_MEM_HEAP && link->peer_heap_fd < 0)
		weft_shm_take_heap(link);
	int err = weft_memory_kind(handle->kind)->map(handle, link->peer_heap_fd, device, start);

	mapping->unreachable[device] = err == -ENXIO;
	return err;
}

static int use_mapping(struct weft_shm_link *link, const struct weft_mem_handle *handle, int device,
		       struct weft_cache_entry **out)
{
	struct weft_cache *cache = &link->shm->transport.endpoint->memory.mappings;
	struct weft_key key = key_for(link, handle->kind, handle->base);
	struct weft_cache_entry *entry = weft_cache_use(cache, key, handle->generation);
	struct mapping *mapping = entry ? mapping_of(entry) : calloc(1, sizeof(*mapping));
	int err = 0;

	if (!mapping)
		return weft_fail_memory();
	if (entry && entry->bytes != handle->size)
		err = weft_fail(-EPROTO, "its allocation has changed size");
	else if (mapping->unreachable[device])
		err = -ENODEV;
	else if (!mapping->on_device[device])
		err = map_on(link, handle, mapping, device);
	if (!entry && err && !mapping->unreachable[device]) {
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

/* Creating a context takes seconds and much memory, so a process that has none gets none. */
static int device_for(const void *gpu_buffer)
{
	struct weft_allocation ours;

	if (gpu_buffer && !weft_cuda_kind.locate(gpu_buffer, 0, &ours))
		return (int)ours.place;
	return weft_cuda_last_gpu();
}

int weft_shm_map(struct weft_shm_link *link, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view)
{
	bool on_device = handle->kind == WEFT_MEM_CUDA;
	int device = on_device ? device_for(gpu_buffer) : 0;
	int err;

	if (device < 0) {
		weft_peer_note(link->base.peer,
			       "ipc: this process uses no GPU to map its memory on");
		return -ENODEV;
	}
	/* Atomics are checked for alignment by the peer's address, and done at ours. */
	if (handle->kind >= WEFT_MEM_KINDS || handle->base % sizeof(uint64_t) ||
	    !weft_within(handle->size, address - handle->base, length))
		err = weft_fail(-EPROTO, "its handle is malformed");
	else
		err = use_mapping(link, handle, device, &view->mapping);
	if (err == -ENODEV && on_device)
		return err;
	if (err) {
		weft_peer_note(link->base.peer, "ipc: %s", weft_error_text());
		return report(link->shm->transport.endpoint, "map", err);
	}
	view->start =
		(char *)mapping_of(view->mapping)->on_device[device] + (address - handle->base);
	view->kind = weft_memory_kind(handle->kind);
	view->gpu_hint = on_device ? device + 1 : 0;
	return 0;
}

void *weft_shm_mapped_at(const struct weft_view *view, uint64_t address, uint64_t length)
{
	uint64_t offset = address - view->mapping->node.key.tag;

	if (!weft_within(view->mapping->bytes, offset, length))
		return NULL;
	return (char *)mapping_of(view->mapping)->on_device[0] + offset;
}

void weft_shm_take_drop(struct weft_shm_link *link, const struct weft_shm_cell *cell)
{
	struct weft_cache *cache = &link->shm->transport.endpoint->memory.mappings;
	uint64_t base = cell->tag;
	struct weft_cache_entry *entry = weft_cache_find(cache, key_for(link, cell->length, base));

	if (!base)
		weft_cache_drop_source(cache, link);
	else if (entry && entry->generation == cell->imm)
		weft_cache_drop(entry);
}
