/* The handle cache: our allocations that peers have been told of, by base address. */
#include <stdlib.h>

#include "mem/heap.h"
#include "mem/kind.h"
#include "shm/ring.h"
#include "shm/sharing.h"

struct handle {
	struct weft_cache_entry entry;
	struct weft_shm *shm;
	const void *base;
	uint64_t groups; /* The bell groups of the links that it has gone out on. */
	struct weft_mem_handle shared;
};

static void send_drop(struct weft_shm_link *link, const struct weft_mem_handle *handle)
{
	if (!weft_shm_find_cell(link)) {
		link->drop_all_due = true;
		return;
	}
	struct weft_shm_cell *cell = weft_shm_next_cell(link);

	cell->tag = handle->base;
	cell->imm = handle->generation;
	cell->length = handle->kind;
	link->drop_all_due &= handle->base != 0;
	weft_shm_publish(link, WEFT_SHM_DROP, 0, 0);
}

void weft_shm_send_drop_all(struct weft_shm_link *link)
{
	send_drop(link, &(struct weft_mem_handle){0});
}

/* Once a handle has gone, nobody would tell the peers of the free. So they unmap it now. */
static int release(struct weft_cache_entry *entry)
{
	struct handle *handle = weft_container_of(entry, struct handle, entry);

	weft_list_each (node, &handle->shm->sharing) {
		struct weft_shm_link *link =
			weft_container_of(node, struct weft_shm_link, in_sharing);

		if ((handle->groups >> link->group & 1) && !link->base.status)
			send_drop(link, &handle->shared);
	}
	free(handle);
	return 0;
}

static bool is_freed(const struct weft_cache_entry *entry, const void *context)
{
	const struct handle *handle = weft_container_of(entry, struct handle, entry);
	const struct weft_memory_kind *kind = weft_memory_kind(handle->shared.kind);

	return kind == context && !kind->lives(handle->base, entry->generation);
}

static void sweep(struct weft_watcher *watcher)
{
	struct weft_shm *shm = weft_container_of(watcher, struct weft_shm, watcher.base);

	weft_cache_drop_if(&shm->transport.endpoint->memory.handles, is_freed, &weft_memfd_kind);
}

void weft_shm_handles_init(struct weft_shm *shm)
{
	shm->transport.endpoint->memory.handles.release = release;
	shm->watcher.base.run = sweep;
	weft_list_init(&shm->sharing);
}

void weft_shm_handles_fini(struct weft_shm *shm)
{
	weft_allocations_unwatch(&shm->watcher);
	weft_cache_empty(&shm->transport.endpoint->memory.handles);
}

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

static int use_handle(struct weft_shm *shm, enum weft_mem_kind_id kind,
		      const struct weft_allocation *allocation, struct handle **out)
{
	struct weft_cache *cache = &shm->transport.endpoint->memory.handles;
	struct weft_key key = {.tag = (uintptr_t)allocation->base, .ignore = kind};
	struct weft_cache_entry *entry = weft_cache_use(cache, key, allocation->generation);

	if (entry) {
		*out = weft_container_of(entry, struct handle, entry);
		return 0;
	}
	struct handle *handle = malloc(sizeof(*handle));

	if (!handle)
		return weft_fail_memory();
	*handle = (struct handle){
		.shm = shm,
		.base = allocation->base,
		.shared = {kind, key.tag, allocation->size, allocation->generation}};
	int err = weft_memory_kind(kind)->export(allocation, &handle->shared);

	if (err) {
		free(handle);
		return err;
	}
	/*
	 * Nobody tells of CUDA's frees, so look for them now: a peer cannot map this allocation
	 * while it has a freed one mapped that overlaps it.
	 */
	if (kind == WEFT_MEM_CUDA)
		weft_cache_drop_if(cache, is_freed, &weft_cuda_kind);
	else
		weft_allocations_watch(&shm->watcher, &shm->reactor->scheduler);
	weft_cache_add(cache, &handle->entry, key, allocation->generation, allocation->size);
	*out = handle;
	return 0;
}

int weft_shm_share(struct weft_shm_link *link, struct weft_iov iov, bool device,
		   struct weft_mem_handle *shared, struct weft_cache_entry **entry)
{
	enum weft_mem_kind_id kind = device ? WEFT_MEM_CUDA : WEFT_MEM_HEAP;
	struct weft_allocation allocation;
	struct handle *handle;
	int err = locate(weft_memory_kind(kind), iov, &allocation);

	if (err)
		return err;
	if ((!device && (err = weft_shm_send_heap(link, weft_heap_fd()))) ||
	    (err = use_handle(link->shm, kind, &allocation, &handle))) {
		weft_peer_note(link->base.peer, "ipc: %s", weft_error_text());
		return err;
	}
	weft_list_append_once(&link->shm->sharing, &link->in_sharing);
	handle->groups |= UINT64_C(1) << link->group;
	*shared = handle->shared;
	*entry = &handle->entry;
	return 0;
}
