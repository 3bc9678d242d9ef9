/*
 * The push protocol: chunks follow the RTS through the bulk pool at once, with no round trip first.
 * For data that was just written and is about to be read, two such copies beat one by the kernel.
 *
 * The RTS is a whole one of another protocol. The receiver falls back to that one, and drops the
 * chunks, if no receive is ready for them or if the sender stops pushing.
 */
#include "reactor/clock.h"
#include "shm/bulk.h"
#include "shm/soundness.h"

/* With this many messages under way, one copy that both sides share wins. */
#define BURST_MAX 4
/* A longer message is pushed as room comes, and needs its sender's turns for the rest. */
#define AT_ONCE_MAX WEFT_MIB
/* Up to this, a sender that would only wait gets the lines for its next message ready. */
#define OWNED_MAX (64 * WEFT_KIB)
/* How long a receiver waits for the next chunk, if it could copy the rest by itself. */
#define PATIENCE (100 * WEFT_US)
/* After this many pushes in a row that found no receive, only one message in as many is pushed. */
#define MISSES_MAX 8

/* A bad buffer is left to the kernel, which fails the message where the CPU would crash. */
static bool may_touch(const struct weft_shm_link *link, const struct weft_op *op, size_t length,
		      bool writing)
{
	return length < 2 * WEFT_MIB || !link->methods || weft_op_is_packed(op) ||
	       weft_shm_ends_are_sound(weft_op_iov(op), length, writing);
}

bool weft_shm_prepare_push(struct weft_shm_link *link, const struct weft_op *op)
{
	size_t length = op->header.length;
	const struct weft_shm_tuning *tuning = &link->shm->tuning;
	uint32_t *misses = &link->push.misses;

	if (weft_op_is_on_gpu(op) || link->lending.lent_count >= BURST_MAX ||
	    !weft_list_empty(&link->base.pushing) || length > tuning->push_max ||
	    ((length > tuning->mapped_push_max || link->push.is_borrowed) &&
	     !weft_op_is_packed(op) && weft_allocation_find(weft_op_iov(op).at->iov_base, 1)) ||
	    (*misses >= MISSES_MAX && ++*misses % MISSES_MAX) ||
	    !weft_shm_bulk_find_room(link, weft_min(length, AT_ONCE_MAX)))
		return false;
	*misses += *misses < MISSES_MAX;
	return may_touch(link, op, length, false);
}

static bool push_announce(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	weft_shm_transfer_of(op)->pushed = true;
	op->protocol = weft_shm_choose_lender(link, op);
	if (!op->protocol->tx.start(base, op))
		return false;
	op->protocol = &weft_shm_push;
	op->transfer.length = op->header.length;
	weft_list_append(&base->pushing, &op->link);
	weft_shm_put_chunks(link, op, WEFT_SHM_PUSHED, AT_ONCE_MAX);
	if (op->header.length <= OWNED_MAX && link->lending.lent_count == 1 &&
	    !weft_shm_has_cell_to_read(link))
		weft_shm_bulk_own_next(&link->shm->bulk, weft_shm_chunk_size(op->header.length),
				       op->header.length);
	return true;
}

static size_t push_more(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!(atomic_load(&link->out->commands[weft_shm_transfer_of(op)->slot].claim) &
	      WEFT_SHM_CLAIM_FALLEN_BACK))
		return weft_shm_put_chunks(link, op, WEFT_SHM_PUSHED, WEFT_SHM_BYTES_PER_ADVANCE);
	weft_list_detach(&op->link);
	return 1;
}

/* The receiver's side. */

static void refuse_chunks(struct weft_shm_link *link, uint8_t slot)
{
	link->push.awaits_match = false;
	link->push.receive = 0;
	atomic_fetch_or(&link->in->commands[slot].claim, WEFT_SHM_CLAIM_FALLEN_BACK);
}

/* Returns the protocol that the receive goes on by. */
static const struct weft_protocol *fall_back(struct weft_shm_link *link, struct weft_rts *rts)
{
	const struct weft_shm_rts_detail *detail = weft_rts_detail(rts);

	if (detail->slot == link->push.slot)
		refuse_chunks(link, detail->slot);
	return rts->protocol = weft_shm_protocols[detail->fallback];
}

static void push_match(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_rts_detail *detail = weft_rts_detail(op->recv.rts);
	size_t length = op->transfer.length;

	if (!link->push.awaits_match || detail->slot != link->push.slot ||
	    weft_rx_involves_gpu(op) || length != op->header.length ||
	    !may_touch(link, op, length, true)) {
		weft_rx_start(op, fall_back(link, op->recv.rts));
		return;
	}
	link->push.awaits_match = false;
	link->push.receive = weft_op_token(op);
	link->push.patient_until = 0;
	weft_shm_transfer_of(op)->watched =
		length > AT_ONCE_MAX && !weft_op_is_packed(op) &&
		(detail->fallback == WEFT_SHM_IPC ||
		 (detail->fallback == WEFT_SHM_IOV && (link->methods & WEFT_SHM_READS)));
	if (weft_shm_transfer_of(op)->watched)
		weft_shm_fetch_begin(link, op);
}

static bool push_borrow(struct weft_link *base, struct weft_op *op)
{
	const struct weft_shm_rts_detail *detail = weft_rts_detail(op->recv.rts);

	if (detail->fallback != WEFT_SHM_IPC)
		return false;
	weft_rx_start(op, fall_back(weft_shm_link_of(base), op->recv.rts));
	return true;
}

/* Keeps the reactor awake, so that a sender that has gone off to compute is soon done without. */
static size_t push_watch(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (weft_shm_has_cell_to_read(link) ||
	    !weft_wait_is_over(&link->push.patient_until, weft_clock_now(), PATIENCE))
		return 1;
	weft_shm_fetch_leave(op);
	op->protocol = fall_back(link, op->recv.rts);
	op->protocol->rx.start(base, op);
	return 1;
}

static int take_chunk(struct weft_shm_link *link, const struct weft_shm_cell *cell)
{
	struct weft_op *op = weft_op_find(link->base.peer, link->push.receive, WEFT_OP_FETCHING);
	struct weft_shm_payload payload;
	int err = weft_shm_payload_find(link, cell, cell->length, &payload);

	if (err)
		return err;
	if (op && !weft_within(op->transfer.length, op->transfer.moved, payload.length))
		return weft_fail(-EPROTO, "it pushed more than it had announced");
	if (link->push.awaits_match)
		refuse_chunks(link, link->push.slot);
	link->push.patient_until = 0;
	weft_shm_take_chunk(link, &payload, op);
	return 0;
}

static int push_take(struct weft_link *base, void *frame)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_frame *at = frame;

	if (WEFT_SHM_WORD_KIND(at->word) == WEFT_SHM_PUSHED)
		return take_chunk(link, at->cell);
	if (!weft_shm_is_lender(WEFT_SHM_WORD_FIRST(at->word)))
		return weft_fail(-EPROTO, "it pushed a message with nothing to fall back to");
	link->push.awaits_match = true;
	link->push.slot = WEFT_SHM_WORD_SECOND(at->word);
	link->push.receive = 0;
	return weft_shm_take_rts(base, frame);
}

static int push_give_back(struct weft_link *base, struct weft_rts *rts, int status)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_rts_detail *detail = weft_rts_detail(rts);

	if (detail->slot == link->push.slot)
		link->push.awaits_match = false;
	if (rts->receive && weft_shm_transfer_of(rts->receive)->watched)
		weft_shm_fetch_leave(rts->receive);
	return weft_shm_give_back(base, rts, status);
}

const struct weft_protocol weft_shm_push = {
	.name = "shm-push",
	.tally = WEFT_TALLY(WEFT_SHM_PUSH),
	.tx = {.start = push_announce,
	       .advance = push_more,
	       .cancel = weft_shm_withdraw,
	       .release = weft_shm_release_send},
	.rx = {.take = push_take,
	       .start = push_match,
	       .advance = push_watch,
	       .cancel = weft_rx_stop,
	       .release = push_give_back,
	       .withdrawn = weft_shm_withdrawn,
	       .borrow = push_borrow,
	       .reaches_gpus = true},
};
