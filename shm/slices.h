/*
 * One copy that both sides may share, whatever makes it. The receiver reads slices from the front,
 * and the sender, if it is asked and awake, writes slices from the back.
 */
#ifndef WEFT_SHM_SLICES_H
#define WEFT_SHM_SLICES_H

#include "shm/link.h"

void weft_shm_describe_buffers(struct weft_shm_buffers *buffers, struct weft_iov iov);

/* Is the receive one that its sender may write to, and worth it? */
bool weft_shm_slices_may_share(const struct weft_shm_link *link, const struct weft_op *op);
/* Follows weft_shm_fetch_begin(). With @shared it asks the sender to help, by protocol @id. */
void weft_shm_slices_begin(struct weft_shm_link *link, struct weft_op *op,
			   enum weft_shm_protocol_id id, bool shared);

/* For the protocol table. */
size_t weft_shm_slices_write(struct weft_shm_link *link, struct weft_op *op);
size_t weft_shm_slices_read(struct weft_shm_link *link, struct weft_op *op);
void weft_shm_slices_cancel(struct weft_link *link, struct weft_op *op, int status);

#endif
