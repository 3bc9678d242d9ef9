#include "shm/sharing.h"

#include "shm/extents.h"
#include "shm/ring.h"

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

void weft_shm_take_drop(struct weft_shm_link *link, const struct weft_shm_cell *cell)
{
	weft_ipc_unmap(&link->shm->ipc, &link->base,
		       &(struct weft_mem_handle){
			       .kind = cell->length, .base = cell->tag, .generation = cell->imm});
}

/* Once a handle has left the cache, its free would go unreported. So peers unmap it now. */
static void retract(struct weft_cached_binding *cached)
{
	struct weft_export *export = weft_container_of(cached, struct weft_export, cached);
	struct weft_shm *shm =
		weft_container_of(cached->entry.cache, struct weft_shm, ipc.handles.entries);

	weft_list_each_entry (struct weft_shm_link, link, &shm->sharing, in_sharing)
		if ((export->recipients >> link->group & 1) && !link->base.status)
			send_drop(link, &export->handle);
}

void weft_shm_sharing_init(struct weft_shm *shm)
{
	weft_ipc_init(&shm->ipc, shm->transport.endpoint, retract);
	weft_list_init(&shm->sharing);
}

/* Before its hello, a peer that lacks the feature takes the handle for a bad one, and stages. */
static int prepare_peer(struct weft_shm_link *link, uint64_t kind)
{
	if (kind == WEFT_MEM_HEAP && !(link->packets_sent & WEFT_SHM_BIT(WEFT_SHM_HEAP)))
		return weft_shm_send_packet(link, WEFT_SHM_HEAP);
	if (kind == WEFT_MEM_VMM && link->base.peer_serial &&
	    !(link->base.features & WEFT_SHM_FEATURE_EXTENTS))
		return weft_fail(
			-EOPNOTSUPP,
			"its weft is too old to map memory from cuMemCreate() (update it)");
	return 0;
}

int weft_shm_share(struct weft_shm_link *link, struct weft_iov iov,
		   const struct weft_memory_kind *kind, struct weft_mem_handle *handle,
		   struct weft_cache_entry **entry)
{
	struct weft_export *export;
	int err = weft_ipc_export(&link->shm->ipc, iov, kind, &export);

	if (!err && (err = prepare_peer(link, export->handle.kind)))
		weft_cache_put(&export->cached.entry);
	if (err && err != -ENOENT)
		weft_peer_note(link->base.peer,
			       "shm: a buffer cannot be shared, and is copied instead: %s",
			       weft_error_text());
	if (err)
		return err;
	weft_list_append_once(&link->shm->sharing, &link->in_sharing);
	export->recipients |= UINT64_C(1) << link->group;
	/* A command mostly has it from its last use, and the peer then keeps its cache lines. */
	if (memcmp((const char *)handle, (const char *)&export->handle, sizeof(*handle)) != 0)
		*handle = export->handle;
	*entry = &export->cached.entry;
	return 0;
}

int weft_shm_map(struct weft_shm_link *link, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view)
{
	/* A cell may overtake the wake-up for the socket. */
	if (handle->kind == WEFT_MEM_HEAP && link->peer_heap_fd < 0)
		weft_shm_read_sockets(link);
	int err = weft_ipc_map(weft_shm_exporter(link), handle, address, length, gpu_buffer, view);

	if (err == -EINPROGRESS)
		weft_shm_ask_for_extents(link);
	return err;
}
