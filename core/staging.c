#include "core/staging.h"

#include "core/send.h"

static void send_staged(struct weft_copy *copy, int status)
{
	struct weft_op *op = copy->owner;

	if (!op)
		return;
	if (status) {
		weft_tx_cancel_queued(op, status);
		return;
	}
	op->flags &= ~(uint32_t)WEFT_OP_STAGING;
	weft_op_use_block(op);
	weft_peer_needs_attention(op->peer);
}

void weft_stage_send(struct weft_peer *peer, struct weft_op *op)
{
	size_t length = op->header.length;

	/* Until a link is up, any transport may turn out to carry it. */
	if (length > (peer->phase == WEFT_PHASE_UP ? peer->link->eager_max : WEFT_ACTIVE_MAX)) {
		op->header.flags |= WEFT_WIRE_GPU;
		weft_tx_submit(peer, op);
		return;
	}
	void *block = weft_block_get(&op->endpoint->blocks, length);

	op->flags |= WEFT_OP_STAGING;
	weft_tx_submit(peer, op);
	if (!block) {
		weft_tx_cancel_queued(op, -ENOMEM);
		return;
	}
	weft_op_own_block(op, block, length);
	op->block.stands_for = op->buffer.iov_base;
	weft_copy_start(&(struct weft_copy){
		.to = weft_span_at(weft_block_payload(block), &weft_host_memory),
		.from = weft_op_span(op, 0),
		.length = length,
		.endpoint = op->endpoint,
		.finished = send_staged,
		.owner = op});
}

static void receive_staged(struct weft_copy *copy, int status)
{
	struct weft_op *op = copy->owner;

	if (copy->baggage)
		weft_op_release(op->endpoint, copy->baggage);
	weft_rx_done(op, status);
}

void weft_stage_receive(struct weft_op *op, const void *payload)
{
	struct iovec data = {(void *)payload, op->done.length};
	struct weft_op *kept =
		weft_op_with_copy(op->endpoint, (struct weft_iov){&data, 1}, data.iov_len);
	struct weft_copy copy = {
		.to = weft_op_span(op, 0),
		.from = weft_span_at(kept ? kept->buffer.iov_base : payload, &weft_host_memory),
		.length = data.iov_len,
		.endpoint = op->endpoint,
		.finished = receive_staged,
		.owner = op,
		.baggage = kept};

	/* It is too late to cancel, and the message outlives its sender's link. */
	op->state = WEFT_OP_COPYING;
	if (kept)
		weft_copy_start(&copy);
	else
		weft_copy_now(&copy);
}
