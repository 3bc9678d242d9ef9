/*
 * The deferred protocol: an RTS with no command, for when commands run low. Once a receive has
 * matched it and sent CTS, the sender lends one, and the message goes on by iov, ipc or sar.
 */
#include "shm/ring.h"

static bool deferred_announce(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!weft_shm_find_cell(link))
		return false;
	op->send.announced = true;
	weft_shm_publish_header(link, &op->header, WEFT_SHM_DEFERRED, 0, 0);
	return true;
}

static size_t deferred_lend(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (link->lending.lent_count == WEFT_SHM_COMMANDS) {
		weft_list_move(&link->lending.waiting, &op->link);
		return 1;
	}
	weft_shm_transfer_of(op)->asked = true;
	op->protocol = weft_shm_choose_lender(link, op);
	if (op->protocol->tx.start(base, op))
		return 1;
	op->protocol = &weft_shm_deferred;
	return 0;
}

static int take_command(struct weft_shm_link *link, const struct weft_shm_frame *at)
{
	struct weft_op *op = weft_op_find(link->base.peer, at->cell->tag, WEFT_OP_FETCHING);
	uint8_t kind = WEFT_SHM_WORD_FIRST(at->word), slot = WEFT_SHM_WORD_SECOND(at->word);

	if (kind < WEFT_SHM_IOV || kind > WEFT_SHM_IPC ||
	    (op && op->protocol != &weft_shm_deferred))
		return weft_fail(-EPROTO, "it lent a command that was not asked for");
	int err = weft_shm_borrow(link, slot);

	if (err)
		return err;
	if (!op) {
		weft_shm_post_return(link, WEFT_SHM_RETURN, slot,
				     weft_status_for_peer(link->base.peer, -ECANCELED));
		return 0;
	}
	*(uint8_t *)weft_rts_detail(op->recv.rts) = slot;
	op->recv.rts->protocol = weft_shm_protocols[kind];
	weft_rx_start(op, weft_shm_protocols[kind]);
	return 0;
}

static int deferred_take(struct weft_link *link, void *frame)
{
	const struct weft_shm_frame *at = frame;
	struct weft_header header = weft_shm_read_header(at->cell);
	uint8_t slot = 0;

	if (WEFT_SHM_WORD_KIND(at->word) == WEFT_SHM_LEND)
		return take_command(weft_shm_link_of(link), at);
	header.kind = WEFT_FRAME_RTS;
	return weft_rx_announce(link, &header, &weft_shm_deferred, (struct iovec){&slot, 1});
}

const struct weft_protocol weft_shm_deferred = {
	.name = "shm-deferred",
	.tally = WEFT_TALLY(WEFT_SHM_DEFERRED),
	.tx = {.start = deferred_announce,
	       .advance = deferred_lend,
	       .cancel = weft_shm_withdraw,
	       .answers_cts = true},
	.rx = {.take = deferred_take,
	       .start = weft_rx_send_cts,
	       .cancel = weft_rx_stop,
	       .reaches_gpus = true},
};
