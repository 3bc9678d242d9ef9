/* Handles on the wire: giving ours to a peer, mapping the peer's, and retracting them. */
#ifndef WEFT_SHM_SHARING_H
#define WEFT_SHM_SHARING_H

#include "shm/link.h"

void weft_shm_sharing_init(struct weft_shm *shm);
/*
 * Lets @link's peer map the one allocation that holds all of @iov. *@entry is in use until it is
 * put. Returns -ENOENT for memory that cannot be mapped; other failures are noted for the peer.
 */
int weft_shm_share(struct weft_shm_link *link, struct weft_iov iov,
		   const struct weft_memory_kind *kind, struct weft_mem_handle *handle,
		   struct weft_cache_entry **entry);
/* As weft_ipc_map(), for a handle from @link's peer. */
int weft_shm_map(struct weft_shm_link *link, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view);
/* Has the peer unmap everything, in place of the retractions that found no free cell. */
void weft_shm_send_drop_all(struct weft_shm_link *link);
void weft_shm_take_drop(struct weft_shm_link *link, const struct weft_shm_cell *cell);

/* shm/rma.c */

extern const struct weft_rma_ops weft_shm_rma;

static inline struct weft_exporter weft_shm_exporter(struct weft_shm_link *link)
{
	return (struct weft_exporter){&link->base, link->pid, link->is_this_process,
				      link->peer_heap_fd, &link->extents.imports};
}

/* The peer can write a command at any time. */
static inline struct weft_mem_handle weft_shm_read_handle(const struct weft_mem_handle *shared)
{
	struct weft_mem_handle handle = *shared;

	atomic_signal_fence(memory_order_seq_cst);
	return handle;
}

#endif
