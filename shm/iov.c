/* The iov protocol: one copy by the kernel, straight between the two buffers. */
#include "shm/single_copy.h"

static bool iov_lend(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	weft_shm_describe_buffers(&weft_shm_next_command(link)->source, weft_op_iov(op));
	weft_shm_transfer_of(op)->suspect = true;
	return weft_shm_lend(link, op, WEFT_SHM_IOV);
}

static void iov_fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!(link->methods & WEFT_SHM_READS) || weft_op_is_packed(op)) {
		weft_rx_stream(base, op);
		return;
	}
	weft_shm_fetch_begin(link, op);
	weft_shm_slices_begin(link, op, WEFT_SHM_IOV,
			      weft_shm_slices_may_share(link, op) &&
				      (weft_shm_peer_methods(link) & WEFT_SHM_WRITES));
}

const struct weft_shm_sliced_protocol weft_shm_iov = {
	.base.name = "shm-iov",
	.base.tally = WEFT_TALLY(WEFT_SHM_IOV),
	.base.tx = {.start = iov_lend,
		    .advance = weft_shm_slices_write,
		    .cancel = weft_shm_withdraw,
		    .release = weft_shm_release_send},
	.base.rx = {.take = weft_shm_take_rts,
		    .start = iov_fetch,
		    .advance = weft_shm_slices_read,
		    .cancel = weft_shm_slices_cancel,
		    .release = weft_shm_give_back,
		    .withdrawn = weft_shm_withdrawn},
	.slice_max = 512 * WEFT_KIB,
	.copy = weft_shm_single_copy,
};
