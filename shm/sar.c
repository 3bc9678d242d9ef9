/*
 * The sar protocol: after the receiver's CTS, the sender copies chunks into the bulk pool while the
 * receiver copies them out. Other messages pass between the chunks.
 */
#include "shm/bulk.h"
#include "shm/soundness.h"

/* Only the command's claim word is used, so that both sides agree on a cancel. */
static bool sar_lend(struct weft_link *link, struct weft_op *op)
{
	return weft_shm_lend(weft_shm_link_of(link), op, WEFT_SHM_SAR);
}

size_t weft_shm_put_chunks(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind,
			   size_t most)
{
	struct weft_header chunk = {.tag = op->send.receive_token};
	struct weft_transfer *transfer = &op->transfer;
	size_t start = transfer->moved, end = weft_min(transfer->length, start + most);

	for (; transfer->moved < end; transfer->moved += chunk.length) {
		chunk.length =
			weft_min(end - transfer->moved, weft_shm_chunk_size(transfer->length));
		if (!weft_shm_put(link, kind, &chunk, weft_op_iov(op), transfer->moved))
			break;
	}
	if (transfer->moved == transfer->length)
		weft_list_detach(&op->link);
	return transfer->moved - start;
}

/* Single copy may have failed for a bad buffer, which would crash the CPU's copy. */
static bool is_sound(struct weft_op *op, size_t length, bool writing)
{
	return !weft_shm_transfer_of(op)->suspect ||
	       weft_shm_pages_are_sound(weft_op_iov(op), op->transfer.moved,
					weft_min(length, op->transfer.length - op->transfer.moved),
					writing);
}

static size_t sar_advance(struct weft_link *link, struct weft_op *op)
{
	if (!is_sound(op, WEFT_SHM_BYTES_PER_ADVANCE, false)) {
		weft_op_cancel(op, -EFAULT);
		return 1;
	}
	size_t bytes = weft_shm_put_chunks(weft_shm_link_of(link), op, WEFT_SHM_CHUNK,
					   WEFT_SHM_BYTES_PER_ADVANCE);

	/* A message ends with the return of its command. A part of a staged one has none. */
	if (op->transfer.moved == op->transfer.length && !weft_shm_transfer_of(op)->lent)
		weft_tx_done(op, 0);
	return bytes;
}

static int sar_take(struct weft_link *base, void *frame)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_frame *at = frame;
	struct weft_shm_payload payload;
	struct weft_op *op;

	if (WEFT_SHM_WORD_KIND(at->word) != WEFT_SHM_CHUNK)
		return weft_shm_take_rts(base, frame);
	int err = weft_shm_payload_find(link, at->cell, at->cell->length, &payload);

	if (err || (err = weft_rx_find_streamed(base, at->cell->tag, payload.length, &op)))
		return err;
	if (op && !is_sound(op, payload.length, true)) {
		weft_op_cancel(op, -EFAULT);
		op = NULL;
	}
	weft_shm_take_chunk(link, &payload, op);
	return 0;
}

const struct weft_protocol weft_shm_sar = {
	.name = "shm-sar",
	.tally = WEFT_TALLY(WEFT_SHM_SAR),
	.tx = {.start = sar_lend,
	       .advance = sar_advance,
	       .cancel = weft_shm_withdraw,
	       .release = weft_shm_release_send},
	.rx = {.take = sar_take,
	       .start = weft_rx_stream,
	       .cancel = weft_rx_stop,
	       .release = weft_shm_give_back,
	       .withdrawn = weft_shm_withdrawn},
};
