/*
 * The sar protocol: after the receiver's CTS, the sender copies chunks into the data ring while the
 * receiver copies them out. Other messages pass between the chunks.
 */
#include "shm/ring.h"

#define CHUNK (32 * WEFT_KIB)
/* Chunks leave this much of the data ring to other messages. */
#define SPARE (WEFT_ACTIVE_MAX + WEFT_SHM_EAGER_MAX)

_Static_assert(WEFT_SHM_PUBLISH_DATA + WEFT_SHM_DATA_GAP + 2 * CHUNK + SPARE <= WEFT_SHM_DATA_SIZE,
	       "a blocked transfer is always released");

/* Only the command's claim word is used, so that both sides agree on a cancel. */
static bool sar_lend(struct weft_link *link, struct weft_op *op)
{
	return weft_shm_lend(weft_shm_link_of(link), op, WEFT_SHM_SAR);
}

static size_t sar_push(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_header chunk = {
		.tag = op->send.receive_token,
		.length = weft_min(op->transfer.length - op->transfer.moved, CHUNK)};
	void *data;

	if (!weft_shm_find_data(link, chunk.length, SPARE, &data))
		return 0;
	weft_shm_fill(&link->filler, data, weft_op_iov(op), op->transfer.moved, chunk.length);
	weft_shm_publish_header(link, &chunk, WEFT_SHM_CHUNK, 0, 0);
	op->transfer.moved += chunk.length;
	if (op->transfer.moved < op->transfer.length)
		return chunk.length;
	weft_list_detach(&op->link);
	/* A message ends with the return of its command. A part of a staged one has none. */
	if (!weft_shm_transfer_of(op)->lent)
		weft_tx_done(op, 0);
	return chunk.length;
}

static int sar_take(struct weft_link *base, void *frame)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_frame *at = frame;
	size_t length = at->cell->length;
	uint32_t end;

	if (WEFT_SHM_WORD_KIND(at->word) != WEFT_SHM_CHUNK)
		return weft_shm_take_rts(base, frame);
	void *data = weft_shm_data_of(link, at->cell, length, &end);
	int err = data ? weft_rx_take_data(base, at->cell->tag, data, length) : -EPROTO;

	if (!err)
		weft_shm_release_data(link, end);
	return err;
}

const struct weft_protocol weft_shm_sar = {
	.name = "shm-sar",
	.tally = WEFT_TALLY(WEFT_SHM_SAR),
	.tx = {.start = sar_lend,
	       .advance = sar_push,
	       .cancel = weft_shm_withdraw,
	       .release = weft_shm_release_send},
	.rx = {.take = sar_take,
	       .start = weft_rx_stream,
	       .cancel = weft_rx_stop,
	       .release = weft_shm_give_back,
	       .withdrawn = weft_shm_withdrawn},
};
