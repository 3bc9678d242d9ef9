#include "core/send.h"

#include "core/credit.h"
#include "core/rma/rma.h"
#include "core/staging.h"

/* An honest peer cannot ask for more answers than it may have sends. The rest is for credit. */
#define CONTROLS_MAX (WEFT_SEND_QUEUE_MAX + WEFT_SEND_QUEUE_MAX / 16)

static enum weft_lane lane_of(const struct weft_header *header)
{
	return header->flags & (WEFT_ACTIVE | WEFT_WIRE_CONTROL) ? WEFT_LANE_PROMPT
								 : WEFT_LANE_MATCHED;
}

static uint32_t cost_of(const struct weft_link *link, const struct weft_header *header)
{
	if (lane_of(header) == WEFT_LANE_PROMPT)
		return 0;
	return weft_credit_cost(header->length <= link->eager_max ? header->length : 0);
}

bool weft_tx_has_credit(const struct weft_peer *peer, const struct weft_header *header)
{
	return peer->phase == WEFT_PHASE_UP && peer->credit >= cost_of(peer->link, header);
}

/* Is it a message, and no frame of the core's own? */
static bool is_users(const struct weft_header *header)
{
	return !(header->flags & WEFT_WIRE_CONTROL) &&
	       (header->flags & WEFT_WIRE_RMA) != WEFT_WIRE_RMA;
}

static bool is_next(const struct weft_peer *peer, const struct weft_header *header)
{
	return weft_list_empty(&peer->lanes[lane_of(header)]);
}

bool weft_tx_try_inject(struct weft_peer *peer, const struct weft_header *header,
			struct weft_iov payload)
{
	if (!is_next(peer, header) || !weft_tx_has_credit(peer, header))
		return false;
	const struct weft_protocol *protocol = peer->link->ops->inject(peer->link, header, payload);

	if (!protocol)
		return false;
	peer->credit -= cost_of(peer->link, header);
	if (is_users(header))
		weft_count_sent(peer, protocol, header->length);
	return true;
}

/* @op is in no lane, and may be finished and reused by the time this returns true. */
static bool try_send(struct weft_peer *peer, struct weft_op *op)
{
	if (!weft_tx_has_credit(peer, &op->header) || (op->flags & WEFT_OP_STAGING))
		return false;
	uint32_t cost = cost_of(peer->link, &op->header);

	op->state = WEFT_OP_SENDING;
	if (!peer->link->ops->send(peer->link, op))
		return false;
	peer->credit -= cost;
	return true;
}

/* Queues @op in front of @place. */
static void hold(struct weft_op *op, struct weft_list *place)
{
	op->state = WEFT_OP_QUEUED;
	op->peer->open = NULL;
	weft_list_append(place, &op->link);
}

void weft_tx_submit(struct weft_peer *peer, struct weft_op *op)
{
	op->peer = peer;
	op->protocol = NULL;
	op->offset = 0;
	op->pending_status = 0;
	op->done.status = 0;
	peer->endpoint->sending++;
	if (is_next(peer, &op->header) && try_send(peer, op))
		return;
	peer->counts.delays += is_users(&op->header);
	hold(op, &peer->lanes[lane_of(&op->header)]);
}

void weft_tx_resume(struct weft_peer *peer)
{
	bool drained = peer->phase == WEFT_PHASE_UP;

	for (struct weft_list *lane = peer->lanes; lane < peer->lanes + WEFT_LANE_COUNT; lane++) {
		while (!weft_list_empty(lane)) {
			struct weft_op *op = weft_op_of(lane->next);

			weft_list_unlink(&op->link);
			if (!try_send(peer, op)) {
				hold(op, lane->next);
				drained = false;
				break;
			}
		}
	}
	peer->open = drained ? peer->link : NULL;
	if (!weft_list_empty(&peer->rma.queue))
		weft_rma_resume(peer);
}

void weft_tx_redirect(struct weft_peer *from, struct weft_peer *to)
{
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++) {
		weft_list_each (node, &from->lanes[lane]) {
			weft_list_unlink(node);
			weft_op_of(node)->peer = to;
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

bool weft_tx_post_plain(struct weft_peer *peer, const struct weft_msg *msg)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_header header = weft_tx_header(msg, msg->iov->iov_len);

	if (!peer->open || header.length > WEFT_INJECT_MAX)
		return false;
	endpoint->awaits = true;
	if (msg->flags & WEFT_INJECT)
		return weft_tx_try_inject(peer, &header, (struct weft_iov){msg->iov, 1});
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
	weft_tx_submit(peer, op);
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
	if (unlikely(op->flags & WEFT_DEVICE))
		weft_stage_send(peer, op);
	else
		weft_tx_submit(peer, op);
	return 0;
}

void weft_tx_control(struct weft_peer *peer, enum weft_wire_flag kind, uint64_t tag, uint64_t imm)
{
	struct weft_header header = {.tag = tag, .imm = imm, .flags = kind};

	if (!weft_peer_can_answer(peer) || weft_tx_try_inject(peer, &header, (struct weft_iov){0}))
		return;
	struct weft_list *lane = &peer->lanes[WEFT_LANE_PROMPT];
	struct weft_op *op = NULL;

	if (kind == WEFT_WIRE_CREDIT && !weft_list_empty(lane) &&
	    weft_op_of(lane->prev)->header.flags == WEFT_WIRE_CREDIT) {
		weft_op_of(lane->prev)->header.tag += tag;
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

void weft_tx_count_large(struct weft_op *op)
{
	op->flags |= WEFT_OP_LARGE;
	op->header.token = weft_op_token(op);
	if (op->peer->large++ >= op->endpoint->settings.buffer_after)
		op->header.flags |= WEFT_WIRE_BUFFER;
}

void weft_tx_unsent(struct weft_op *op, int status)
{
	op->peer->credit += cost_of(op->peer->link, &op->header);
	if (op->peer->phase == WEFT_PHASE_UP)
		weft_peer_needs_attention(op->peer);
	weft_tx_done(op, status);
}

void weft_tx_done(struct weft_op *op, int status)
{
	struct weft_peer *peer = op->peer;

	if (unlikely(op->flags & WEFT_DEVICE))
		weft_copies_abandon(op->endpoint->scheduler, op, -ECANCELED);
	if (op->flags & WEFT_OP_LARGE)
		peer->large--;
	op->flags &= ~(uint32_t)WEFT_OP_LARGE;
	/* An acknowledgement may have come first, and said no. */
	if (!status)
		status = op->done.status;
	if (!status && (op->flags & WEFT_WIRE_WANTS_ACK)) {
		op->state = WEFT_OP_UNACKED;
		if (peer->phase != WEFT_PHASE_LEAVING)
			return;
		status = peer->status;
	}
	weft_endpoint_send_ended(op, status);
	if (op->header.flags & WEFT_WIRE_CONTROL)
		peer->controls--;
	if (op->flags & WEFT_OP_FRAME)
		weft_frame_ended(op);
	if (op->flags & WEFT_OP_PULLED)
		op->protocol = &weft_staged;
	if (!status && op->protocol && is_users(&op->header))
		weft_count_sent(peer, op->protocol, op->header.length);
	op->done.length = status ? 0 : op->header.length;
	op->done.protocol = op->protocol ? op->protocol->name : NULL;
	weft_op_complete(op, status);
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
	op->protocol = NULL;
	weft_tx_done(op, status);
}
