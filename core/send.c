#include "core/send.h"

#include "core/credit.h"
#include "core/rendezvous.h"
#include "core/staging.h"

/* An honest peer cannot ask for more answers than it may have sends. The rest is for credit. */
#define CONTROLS_MAX (WEFT_SEND_QUEUE_MAX + WEFT_SEND_QUEUE_MAX / 16)
/* The sends that each peer may have pending, however many the others have. */
#define RESERVE_MAX 256

static enum weft_lane lane_of(const struct weft_header *header)
{
	if (header->kind > WEFT_FRAME_RTS || (header->flags & WEFT_WIRE_CONTROL))
		return WEFT_LANE_CONTROL;
	return header->flags & WEFT_ACTIVE ? WEFT_LANE_PROMPT : WEFT_LANE_MATCHED;
}

static uint32_t cost_of(const struct weft_link *link, const struct weft_header *header)
{
	if (lane_of(header) != WEFT_LANE_MATCHED)
		return 0;
	return weft_credit_cost(header->length <= link->eager_max ? header->length : 0);
}

/* Completions that the user has not taken still fill the queue for every peer. */
bool weft_tx_has_reserve(struct weft_endpoint *endpoint, weft_peer_id id)
{
	int32_t reserve = (int32_t)weft_min((endpoint->settings.send_queue + 1) / 2, RESERVE_MAX);
	int32_t flushes = endpoint->flushes.count;

	return weft_op_room(&endpoint->ops, WEFT_QUOTA_SEND) + endpoint->pending_sends + flushes >=
		       reserve &&
	       (id == WEFT_PEER_ANY ? flushes : weft_peer_pending_sends(&endpoint->peers, id)) <
		       reserve;
}

WEFT_INLINE bool has_credit(const struct weft_peer *peer, const struct weft_header *header)
{
	return peer->phase == WEFT_PHASE_UP && peer->credit >= cost_of(peer->link, header);
}

bool weft_tx_has_credit(const struct weft_peer *peer, const struct weft_header *header)
{
	return has_credit(peer, header);
}

/* Is it a user's message, and not a control or RMA frame? */
static bool is_users(const struct weft_header *header)
{
	return lane_of(header) != WEFT_LANE_CONTROL &&
	       (header->flags & WEFT_WIRE_RMA) != WEFT_WIRE_RMA;
}

/* A close waits for messages, and for a STOP that reports success. Its goodbye implies the rest. */
static bool holds_up_close(const struct weft_header *header)
{
	return header->kind <= WEFT_FRAME_RTS || (header->kind == WEFT_FRAME_STOP && !header->imm);
}

static bool is_next(const struct weft_peer *peer, const struct weft_header *header)
{
	return peer->open || (weft_list_empty(&peer->lanes[WEFT_LANE_CONTROL]) &&
			      weft_list_empty(&peer->lanes[lane_of(header)]));
}

bool weft_tx_try_inject(struct weft_peer *peer, const struct weft_header *header,
			struct weft_iov payload)
{
	if (!is_next(peer, header) || !has_credit(peer, header))
		return false;
	struct weft_link *link = peer->link;
	const struct weft_protocol *protocol = link->ops->choose(link, header, NULL);

	if (!protocol->tx.inject(link, header, payload))
		return false;
	peer->credit -= cost_of(link, header);
	if (is_users(header))
		weft_count_sent(peer, protocol, header->length);
	return true;
}

bool weft_tx_may_inject(struct weft_endpoint *endpoint, weft_peer_id id,
			const struct weft_header *header)
{
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);

	if (!peer || peer->phase != WEFT_PHASE_UP)
		return !peer || (peer->phase != WEFT_PHASE_CONNECTING && !peer->wanted);
	return !peer->link->status && is_next(peer, header) && has_credit(peer, header) &&
	       !peer->link->ops->is_full(peer->link);
}

WEFT_INLINE bool start(struct weft_link *link, struct weft_op *op)
{
	op->state = WEFT_OP_SENDING;
	op->protocol = link->ops->choose(link, &op->header, op);
	if (op->protocol->tx.start)
		return op->protocol->tx.start(link, op);
	if (!op->protocol->tx.inject(link, &op->header, weft_op_iov(op)))
		return false;
	weft_tx_done(op, 0);
	return true;
}

static WEFT_NOINLINE bool start_rendezvous(struct weft_link *link, struct weft_op *op)
{
	op->transfer = (struct weft_transfer){0};
	op->header.kind = WEFT_FRAME_RTS;
	op->header.token = weft_op_token(op);
	if (link->peer->large++ >= op->endpoint->settings.buffer_after)
		op->header.flags |= WEFT_WIRE_BUFFER;
	weft_list_init(&op->link);
	if (start(link, op))
		return true;
	/* It may leave on another link, which need not announce it. */
	link->peer->large--;
	op->header.kind = WEFT_FRAME_MESSAGE;
	op->header.flags &= ~(uint32_t)WEFT_WIRE_BUFFER;
	return false;
}

/* @op is in no lane, and may be finished and reused by the time this returns true. */
WEFT_INLINE bool try_send(struct weft_peer *peer, struct weft_op *op)
{
	if (!has_credit(peer, &op->header) || (op->flags & WEFT_OP_STAGING))
		return false;
	struct weft_link *link = peer->link;
	uint32_t cost = cost_of(link, &op->header);
	bool large = cost && op->header.length > link->eager_max;

	if (!(large ? start_rendezvous(link, op) : start(link, op)))
		return false;
	peer->credit -= cost;
	return true;
}

/* Queues @op in front of @place. */
static void hold(struct weft_op *op, struct weft_list *place)
{
	op->state = WEFT_OP_QUEUED;
	op->protocol = NULL;
	op->peer->open = NULL;
	weft_list_append(place, &op->link);
}

void weft_tx_submit(struct weft_peer *peer, struct weft_op *op)
{
	weft_op_join(op, peer);
	op->send = (struct weft_send_op){0};
	op->done.status = 0;
	peer->endpoint->sending += holds_up_close(&op->header);
	if (is_next(peer, &op->header) && try_send(peer, op))
		return;
	peer->counts.delays += is_users(&op->header);
	hold(op, &peer->lanes[lane_of(&op->header)]);
}

static void drain(struct weft_peer *peer, struct weft_list *lane)
{
	while (!weft_list_empty(lane) && (lane == &peer->lanes[WEFT_LANE_CONTROL] ||
					  weft_list_empty(&peer->lanes[WEFT_LANE_CONTROL]))) {
		struct weft_op *op = weft_op_of(lane->next);

		weft_list_unlink(&op->link);
		if (!try_send(peer, op)) {
			hold(op, lane->next);
			return;
		}
	}
}

static bool rma_needs_attention(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->rma.queue) || peer->rma.revocable || peer->rma.copied ||
	       peer->rma.run_count;
}

void weft_tx_resume(struct weft_peer *peer)
{
	bool open = peer->phase == WEFT_PHASE_UP;

	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++)
		drain(peer, &peer->lanes[lane]);
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++)
		open &= weft_list_empty(&peer->lanes[lane]);
	peer->open = open ? peer->link : NULL;
	if (rma_needs_attention(peer))
		peer->endpoint->rma_hooks->resume(peer);
}

/* Transfers take turns, so that a huge one does not hold up the others. */
size_t weft_tx_advance(struct weft_link *link)
{
	if (weft_list_empty(&link->pushing))
		return 0;
	struct weft_op *op = weft_op_of(link->pushing.next);

	weft_list_move(&link->pushing, &op->link);
	return op->protocol->tx.advance(link, op);
}

void weft_tx_redirect(struct weft_peer *from, struct weft_peer *to)
{
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++) {
		weft_list_each (node, &from->lanes[lane]) {
			weft_list_unlink(node);
			weft_op_join(weft_op_of(node), to);
			hold(weft_op_of(node), &to->lanes[lane]);
		}
	}
	weft_tx_resume(to);
}

int weft_tx_inject(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length)
{
	struct weft_header header = weft_tx_header(msg, length);
	struct weft_peer *peer;
	int err = weft_peer_reach(endpoint, msg->peer, &peer);

	if (err || weft_tx_try_inject(peer, &header, (struct weft_iov){msg->iov, msg->iov_count}))
		return err;
	peer->counts.delays++;
	return weft_fail_plain(-EAGAIN,
			       "the inject cannot leave now: make progress, or use a send");
}

WEFT_INLINE void describe_send(struct weft_op *op)
{
	op->done.full_length = op->header.length;
	op->done.tag = op->header.tag;
	op->done.imm = op->header.imm;
	op->done.flags = WEFT_SENT | (op->flags & WEFT_WIRE_REPORTED);
}

/* weft_tx_submit() for a new, matched and eager message, on an open link that has credit for it. */
WEFT_INLINE void submit_eager(struct weft_peer *peer, struct weft_op *op, uint32_t cost)
{
	weft_op_join_first(op, peer);
	op->send = (struct weft_send_op){0};
	op->done.status = 0;
	peer->endpoint->sending++;
	if (likely(start(peer->open, op))) {
		peer->credit -= cost;
		return;
	}
	peer->counts.delays++;
	hold(op, &peer->lanes[WEFT_LANE_MATCHED]);
}

bool weft_tx_post_plain(struct weft_peer *peer, const struct weft_msg *msg)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_header header = weft_tx_header(msg, msg->iov->iov_len);

	if (!peer->open ||
	    (header.length > WEFT_INJECT_MAX && (msg->flags & (WEFT_INJECT | WEFT_ACTIVE))))
		return false;
	if (msg->flags & WEFT_INJECT) {
		endpoint->awaits = true;
		return weft_tx_try_inject(peer, &header, (struct weft_iov){msg->iov, 1});
	}
	if (msg->timeout_ms || !weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_SEND))
		return false;
	struct weft_op *op = weft_op_pop(&endpoint->ops, WEFT_QUOTA_SEND, msg->flags, WEFT_OP_IDLE);

	op->callback = msg->callback ? msg->callback : endpoint->callback;
	op->done.context = msg->context;
	op->done.peer = msg->peer;
	op->done.reserved = 0;
	op->buffer = *msg->iov;
	op->header = header;
	describe_send(op);
	if (header.flags & WEFT_ACTIVE || header.length > peer->open->eager_max ||
	    peer->credit < weft_credit_cost(header.length))
		weft_tx_submit(peer, op);
	else
		submit_eager(peer, op, weft_credit_cost(header.length));
	return true;
}

int weft_tx_post(struct weft_endpoint *endpoint, const struct weft_send *send)
{
	struct weft_peer *peer;
	int err = weft_peer_reach(endpoint, send->msg->peer, &peer);

	if (err)
		return err;
	struct weft_op *op = weft_op_from_msg(endpoint, WEFT_QUOTA_SEND, send->msg, send->length);

	if (!op)
		return weft_fail_memory();
	if (send->block)
		weft_op_own_block(op, send->block, send->block_payload);
	op->header = weft_tx_header(send->msg, send->length);
	if (op->flags & WEFT_WIRE_WANTS_ACK)
		op->header.token = weft_op_token(op);
	describe_send(op);
	if (unlikely(weft_op_is_on_gpu(op)))
		weft_stage_send(peer, op);
	else
		weft_tx_submit(peer, op);
	return 0;
}

void weft_tx_control(struct weft_peer *peer, struct weft_header header)
{
	struct weft_list *lane = &peer->lanes[WEFT_LANE_CONTROL];
	struct weft_op *op = NULL;

	/* Rendezvous frames come in bursts, so they go as sends, which a transport can batch. */
	if (!weft_peer_can_answer(peer) ||
	    (header.kind == WEFT_FRAME_MESSAGE &&
	     weft_tx_try_inject(peer, &header, (struct weft_iov){0})))
		return;
	if (header.flags == WEFT_WIRE_CREDIT && !weft_list_empty(lane) &&
	    weft_op_of(lane->prev)->header.flags == WEFT_WIRE_CREDIT) {
		weft_op_of(lane->prev)->header.tag += header.tag;
		return;
	}
	if (peer->controls < CONTROLS_MAX)
		op = weft_op_get(peer->endpoint, WEFT_QUOTA_NONE, WEFT_OP_INTERNAL);
	if (!op) {
		/* Dropping the frame would leave the peer waiting for ever. */
		weft_peer_note(peer, "there was no memory for an answer to it");
		weft_link_end(peer->link, WEFT_LINK_ENDING, -ENOMEM);
		return;
	}
	op->header = header;
	peer->controls++;
	weft_tx_submit(peer, op);
}

void weft_tx_unsent(struct weft_op *op, int status)
{
	op->peer->credit += cost_of(op->peer->link, &op->header);
	if (op->peer->phase == WEFT_PHASE_UP)
		weft_peer_needs_attention(op->peer);
	weft_tx_done(op, status);
}

static WEFT_NOINLINE void end_send(struct weft_op *op, int status)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(op->flags & WEFT_OP_PART)) {
		weft_stage_part_sent(op);
		return;
	}
	if (op->header.kind == WEFT_FRAME_RTS)
		weft_rendezvous_end_send(op);
	/* An acknowledgement may have come first, and said no. */
	if (!status)
		status = op->done.status;
	if (!status && (op->flags & WEFT_WIRE_WANTS_ACK)) {
		op->state = WEFT_OP_UNACKED;
		if (peer->phase != WEFT_PHASE_LEAVING)
			return;
		status = peer->status;
	}
	if (holds_up_close(&op->header))
		weft_endpoint_send_ended(op, status);
	if (op->flags & WEFT_OP_FRAME)
		op->endpoint->rma_hooks->frame_ended(op, status);
	if (lane_of(&op->header) == WEFT_LANE_CONTROL)
		peer->controls--;
	else if (!status && op->protocol && is_users(&op->header))
		weft_count_sent(peer, op->protocol, op->header.length);
	op->done.length = status ? 0 : op->header.length;
	op->done.protocol = op->protocol ? op->protocol->name : NULL;
	weft_op_complete(op, status);
}

/* Is it a user's eager message that asks for nothing but a completion? */
WEFT_INLINE bool is_plain(const struct weft_op *op)
{
	return (op->flags & ~(uint32_t)(WEFT_UNTAGGED | WEFT_IMM | WEFT_MORE)) == WEFT_OP_JOINED &&
	       op->header.kind == WEFT_FRAME_MESSAGE && op->protocol && !op->endpoint->closing;
}

void weft_tx_done(struct weft_op *op, int status)
{
	if (status || !is_plain(op)) {
		end_send(op, status);
		return;
	}
	op->endpoint->sending--;
	weft_count_sent(op->peer, op->protocol, op->header.length);
	weft_list_unlink(&op->in_owner);
	weft_op_count_pending(op, -1);
	op->flags &= ~(uint32_t)WEFT_OP_JOINED;
	op->state = WEFT_OP_IDLE;
	op->done.length = op->header.length;
	op->done.protocol = op->protocol->name;
	op->done.buffer = op->buffer.iov_base;
	weft_op_report(op->endpoint, op);
}

void weft_tx_take_ack(struct weft_peer *peer, uint64_t token, int status)
{
	struct weft_op *op = weft_op_from_token(&peer->endpoint->ops, token);

	/* A stale token is the answer to a send that has been cancelled since. */
	if (!op || (op->state != WEFT_OP_SENDING && op->state != WEFT_OP_UNACKED) ||
	    op->peer != peer)
		return;
	op->flags &= ~(uint32_t)WEFT_WIRE_WANTS_ACK;
	op->done.status = status;
	if (op->state == WEFT_OP_UNACKED)
		weft_tx_done(op, status);
}

void weft_tx_cancel_queued(struct weft_op *op, int status)
{
	/* Those behind it may need less room or credit than it did. */
	if (op->peer->phase == WEFT_PHASE_UP)
		weft_peer_needs_attention(op->peer);
	weft_list_unlink(&op->link);
	if (op->flags & WEFT_OP_STAGING)
		weft_copies_abandon(op->endpoint->scheduler, op, -ECANCELED);
	weft_tx_done(op, status);
}
