/*
 * One copy that both sides may share, whatever makes it. The receiver reads slices from the front,
 * and the sender, if it is asked and awake, writes slices from the back.
 */
#ifndef WEFT_SHM_SLICES_H
#define WEFT_SHM_SLICES_H

#include "shm/link.h"

/* The slices that one copy may be given. */
#define WEFT_SHM_BATCH_MAX 8

struct weft_shm_slice {
	struct weft_op *op;
	struct weft_shm_command *command;
	size_t offset;
	size_t length;
};

struct weft_shm_sliced_protocol {
	struct weft_protocol base;
	size_t slice_max; /* A turn copies about this much. */
	/* Returns 0, -EFAULT, or -EPERM to go on by sar. */
	int (*copy)(struct weft_shm_link *link, enum weft_shm_method method,
		    const struct weft_shm_slice *slices, size_t count);
};

extern const struct weft_shm_sliced_protocol weft_shm_iov, weft_shm_ipc;

void weft_shm_describe_buffers(struct weft_shm_buffers *buffers, struct weft_iov iov);

/* Is the receive one that its sender may write to, and worth it? */
bool weft_shm_slices_may_share(const struct weft_shm_link *link, const struct weft_op *op);
/* Follows weft_shm_fetch_begin(). With @shared it asks the sender to help, by protocol @kind. */
void weft_shm_slices_begin(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind,
			   bool shared);

/* For the protocol table. */
size_t weft_shm_slices_write(struct weft_link *base, struct weft_op *op);
size_t weft_shm_slices_read(struct weft_link *base, struct weft_op *op);
void weft_shm_slices_cancel(struct weft_link *link, struct weft_op *op, int status);

#endif
