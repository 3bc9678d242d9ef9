/* The iov protocol: one copy by the kernel, straight between the two buffers. */
#include "shm/single_copy.h"
#include "shm/slices.h"

static bool iov_lend(struct weft_shm_link *link, struct weft_shm_command *command,
		     struct weft_op *op)
{
	(void)link;
	weft_shm_describe_buffers(&command->source, weft_op_iov(op));
	return true;
}

static void iov_fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	weft_shm_fetch_begin(link, op);
	if (link->methods & WEFT_SHM_READS)
		weft_shm_slices_begin(link, op, WEFT_SHM_IOV,
				      weft_shm_slices_may_share(link, op) &&
					      (weft_shm_peer_methods(link) & WEFT_SHM_WRITES));
	else
		weft_shm_sar_take_over(link, op);
}

const struct weft_shm_protocol weft_shm_iov = {
	.base.name = "shm-iov",
	.base.tally = WEFT_SHM_IOV,
	.base.tx.cancel = weft_shm_withdraw,
	.base.rx = {iov_fetch, weft_shm_slices_cancel, weft_shm_decline, weft_shm_withdrawn},
	.tx = {.lend = iov_lend, .advance = weft_shm_slices_write},
	.rx = {.take = weft_shm_borrow, .advance = weft_shm_slices_read},
	.slice_max = 512 * WEFT_KIB,
	.copy = weft_shm_single_copy,
};
