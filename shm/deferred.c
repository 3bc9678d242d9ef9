/*
 * The deferred protocol: an RTS with no command, for when commands run low. Once a receive has
 * matched it and sent CTS, the sender lends one, and the message goes on by iov, ipc or sar.
 */
#include "shm/ring.h"

/* Never 0, and not that of a send whose number is the same. */
static uint32_t mark_of(uint64_t token)
{
	return (uint32_t)(token >> 32) * 2 + 1;
}

static bool deferred_announce(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_header rts = weft_shm_rts_of(op);

	if (!weft_shm_find_cell(link))
		return false;
	op->send.announced = true;
	uint32_t number = link->lending.deferred_count++ % WEFT_SHM_WITHDRAWALS;

	weft_shm_transfer_of(op)->deferred_number = number;
	weft_shm_publish_header(link, &rts, WEFT_SHM_DEFERRED, (uint8_t)number,
				(uint8_t)(number >> 8));
	return true;
}

/* The mark stands in for a claim word: a receive that is posted before WITHDRAW comes is spared. */
static void deferred_withdraw(struct weft_link *base, struct weft_op *op, int status)
{
	atomic_store(&weft_shm_link_of(base)
			      ->out->withdrawals[weft_shm_transfer_of(op)->deferred_number],
		     mark_of(op->header.token));
	weft_shm_withdraw(base, op, status);
}

static bool deferred_withdrawn(struct weft_link *base, struct weft_rts *rts)
{
	const struct weft_shm_rts_detail *detail = weft_rts_detail(rts);

	return atomic_load(&weft_shm_link_of(base)
				    ->in->withdrawals[detail->number % WEFT_SHM_WITHDRAWALS]) ==
	       mark_of(weft_rts_token(rts));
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

	if (!weft_shm_is_lender(kind) || (op && op->protocol != &weft_shm_deferred))
		return weft_fail(-EPROTO, "it lent a command that was not asked for");
	int err = weft_shm_hold(link, slot);

	if (err)
		return err;
	if (!op) {
		weft_shm_post_return(link, WEFT_SHM_RETURN, slot,
				     weft_status_for_peer(link->base.peer, -ECANCELED));
		return 0;
	}
	((struct weft_shm_rts_detail *)weft_rts_detail(op->recv.rts))->slot = slot;
	op->recv.rts->protocol = weft_shm_protocols[kind];
	weft_rx_start(op, weft_shm_protocols[kind]);
	return 0;
}

/* It is borrowed once it has a command. */
static bool deferred_borrow(struct weft_link *link, struct weft_op *op)
{
	weft_rx_send_cts(link, op);
	return true;
}

static int deferred_take(struct weft_link *link, void *frame)
{
	const struct weft_shm_frame *at = frame;
	struct weft_header header = weft_shm_read_header(at->cell);
	struct weft_shm_rts_detail detail = {
		.number = (uint16_t)(WEFT_SHM_WORD_FIRST(at->word) | WEFT_SHM_WORD_SECOND(at->word)
									     << 8)};

	if (WEFT_SHM_WORD_KIND(at->word) == WEFT_SHM_LEND)
		return take_command(weft_shm_link_of(link), at);
	header.kind = WEFT_FRAME_RTS;
	return weft_rx_announce(link, &header, &weft_shm_deferred,
				(struct iovec){&detail, sizeof(detail)});
}

const struct weft_protocol weft_shm_deferred = {
	.name = "shm-deferred",
	.tally = WEFT_TALLY(WEFT_SHM_DEFERRED),
	.tx = {.start = deferred_announce,
	       .advance = deferred_lend,
	       .cancel = deferred_withdraw,
	       .answers_cts = true},
	.rx = {.take = deferred_take,
	       .start = weft_rx_send_cts,
	       .cancel = weft_rx_stop,
	       .withdrawn = deferred_withdrawn,
	       .borrow = deferred_borrow,
	       .reaches_gpus = true},
};
