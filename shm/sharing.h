/* The handle cache and the mapping cache: offering our allocations to peers, and mapping theirs. */
#ifndef WEFT_SHM_SHARING_H
#define WEFT_SHM_SHARING_H

#include "shm/link.h"

/* shm/handles.c */

void weft_shm_handles_init(struct weft_shm *shm);
void weft_shm_handles_fini(struct weft_shm *shm);

/*
 * Lets @link's peer map the one allocation that holds all of @iov. *@entry is in use until it is
 * put. Returns -ENOENT for memory that cannot be mapped; other failures are noted for the peer.
 */
int weft_shm_share(struct weft_shm_link *link, struct weft_iov iov, bool device,
		   struct weft_mem_handle *shared, struct weft_cache_entry **entry);
/* Tells the peer of the allocations that it could not be told of for want of a cell. */
void weft_shm_send_drop_all(struct weft_shm_link *link);

/* shm/mappings.c */

int weft_shm_mapping_release(struct weft_cache_entry *entry);
/*
 * Maps the allocation, and points the view at @length bytes at @address in it. Failures are
 * reported here, but for -ENODEV: it is on a device, and this process uses none that reaches it.
 * @gpu_buffer is as in weft_rma_ops.
 */
int weft_shm_map(struct weft_shm_link *link, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view);
/* Where @length bytes at the peer's @address are in a mapping, or NULL if they are not all in it.
 */
void *weft_shm_mapped_at(const struct weft_view *view, uint64_t address, uint64_t length);
void weft_shm_take_drop(struct weft_shm_link *link, const struct weft_shm_cell *cell);

/* shm/rma.c */

extern const struct weft_rma_ops weft_shm_rma;

#endif
