/*
 * The early protocol: a large message leaves whole with its RTS, which saves the round trip, and
 * its send completes as an eager one does. That takes a permit, which a receiver gives only while
 * the peer's large messages find their receives waiting. One that finds none after all is buffered,
 * so what is permitted at a time bounds the memory.
 */
#include "core/credit.h"
#include "core/receive.h"
#include "tcp/link.h"

/* So many large messages in a row must have found a receive. */
#define HITS_WANTED 8

_Static_assert(WEFT_TCP_PERMIT_MAX >= 2 * WEFT_TCP_DATA_MAX, "a new permit comes in good time");

/* The sending side. */

/* Behind other frames it would save nothing, and hold up the answers that follow it. */
bool weft_tcp_may_go_early(struct weft_tcp_link *link, const struct weft_op *op)
{
	return op->header.length <= weft_min(link->early.permitted, WEFT_TCP_DATA_MAX) &&
	       !(op->header.flags & ~WEFT_TCP_EARLY_FLAGS) && !weft_op_is_packed(op) &&
	       link->base.peer->large == 1 && link->base.stage == WEFT_LINK_UP &&
	       !weft_tcp_has_output(link) && !weft_tcp_is_blocked(link);
}

static bool start(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	struct weft_tcp_head head = {.kind = WEFT_TCP_EARLY,
				     .flags = (uint16_t)op->header.flags,
				     .size = (uint32_t)op->header.length,
				     .tag = op->header.tag,
				     .imm = op->header.imm,
				     .length = op->header.length,
				     .token = op->header.token};

	link->early.permitted -= head.size;
	weft_tcp_write_frame(link, op, head, 0);
	if (weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
	return true;
}

static void written(struct weft_tcp_link *link, struct weft_op *op,
		    const struct weft_tcp_head *head)
{
	(void)link, (void)head;
	weft_tx_done(op, 0);
}

static void cancel_send(struct weft_link *link, struct weft_op *op, int status)
{
	weft_tcp_retract(weft_tcp_link_of(link), op);
	weft_tx_withdraw(link, op, status);
}

static int take_permit(struct weft_tcp_link *link, uint64_t bytes)
{
	if (bytes > WEFT_TCP_PERMIT_MAX - link->early.permitted)
		return weft_fail(-EPROTO, "it permitted more early messages than it may");
	link->early.permitted += (uint32_t)bytes;
	return 0;
}

/* The receiving side. */

static void count_arrival(struct weft_tcp_link *link, bool has_place)
{
	struct weft_tcp_early *early = &link->early;
	uint32_t bytes = WEFT_TCP_PERMIT_MAX - early->permitting;

	early->hits = has_place ? (uint32_t)weft_min(early->hits + 1, HITS_WANTED) : 0;
	if (early->hits < HITS_WANTED || early->permitting >= WEFT_TCP_DATA_MAX ||
	    !weft_budget_has_room(link->base.peer, WEFT_TCP_PERMIT_MAX) ||
	    !weft_tcp_inject(&link->base,
			     &(struct weft_header){.kind = WEFT_TCP_PERMIT, .tag = bytes},
			     (struct weft_iov){0}))
		return;
	early->permitting += bytes;
	link->direct_expected = WEFT_TCP_EXPECTED_FOR;
}

void weft_tcp_note_rts(struct weft_tcp_link *link, const struct weft_header *rts)
{
	if ((link->base.features & WEFT_FEATURE_EARLY) && rts->length <= WEFT_TCP_DATA_MAX)
		count_arrival(link, !(rts->flags & ~WEFT_TCP_EARLY_FLAGS) &&
					    weft_rx_has_place(link->base.peer, rts));
}

static int take_message(struct weft_tcp_link *link, const struct weft_tcp_head *head)
{
	const struct weft_protocol *protocol = &weft_tcp_early.base;
	struct weft_header rts = weft_tcp_header_of(head);

	if (head->length != head->size || head->size > link->early.permitting ||
	    (head->flags & ~WEFT_TCP_EARLY_FLAGS))
		return weft_fail(-EPROTO, "it sent an early message that was not permitted");
	rts.kind = WEFT_FRAME_RTS;
	bool has_place = weft_rx_has_place(link->base.peer, &rts);
	int err = has_place ? weft_rx_announce(&link->base, &rts, protocol, (struct iovec){0})
			    : weft_rx_buffer(&link->base, &rts, protocol);

	if (err)
		return err;
	link->incoming.payload_left = head->size;
	link->incoming.tail_left = WEFT_TCP_TAIL(head->size);
	link->direct_expected = WEFT_TCP_EXPECTED_FOR;
	link->early.permitting -= head->size;
	count_arrival(link, has_place);
	return 0;
}

static int take(struct weft_link *base, void *frame)
{
	const struct weft_tcp_head *head = frame;

	return head->kind == WEFT_TCP_PERMIT ? take_permit(weft_tcp_link_of(base), head->tag)
					     : take_message(weft_tcp_link_of(base), head);
}

/* Only ever inside take(), with the payload next in the stream. */
static void start_receive(struct weft_link *link, struct weft_op *op)
{
	weft_tcp_link_of(link)->incoming.op = op;
}

/* Which of the two a message takes depends on timing, so programs are told of one protocol. */
const struct weft_tcp_protocol weft_tcp_early = {
	.base.name = "tcp-rendezvous",
	.base.tally = WEFT_TALLY(1),
	.base.tx = {.start = start, .cancel = cancel_send},
	.base.rx = {.take = take, .start = start_receive, .cancel = weft_tcp_cancel_receive},
	.written = written,
};
