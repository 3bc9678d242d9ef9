/* Sending the frames of RMA, and telling those that arrive apart. */
#include "core/rma/batch.h"
#include "core/rma/direct.h"
#include "core/send.h"

/* Far above what a peer that keeps to its window can make us hold, until that grows. */
#define SERVING_MAX (16 * WEFT_WINDOW_MIN)

static struct weft_header header_of(const struct weft_frame *frame)
{
	return (struct weft_header){.tag = frame->tag,
				    .imm = frame->imm,
				    .length = frame->head.iov_len + frame->length,
				    .flags = WEFT_WIRE_RMA};
}

static bool inject(struct weft_peer *peer, const struct weft_frame *frame)
{
	struct weft_header header = header_of(frame);
	struct iovec pieces[WEFT_IOV_MAX + 2] = {frame->head};
	size_t count = 1 + weft_iov_slice(frame->data, frame->offset, frame->length, pieces + 1);

	return weft_tx_try_inject(peer, &header, (struct weft_iov){pieces, count});
}

static uint32_t serving_cost(const struct weft_op *frame)
{
	bool is_reply = *(const uint8_t *)frame->buffer.iov_base == WEFT_RMA_REPLY;

	return is_reply ? weft_request_cost(frame->block.payload) : 0;
}

struct weft_op *weft_frame_prepare(struct weft_peer *peer, const struct weft_frame *frame)
{
	struct weft_header header = header_of(frame);
	struct weft_op *op = weft_op_with_copy(peer->endpoint, (struct weft_iov){&frame->head, 1},
					       header.length);

	if (!op)
		return NULL;
	op->peer = peer;
	op->header = header;
	op->flags |= WEFT_OP_FRAME;
	peer->rma.serving += serving_cost(op);
	return op;
}

void weft_frame_ended(struct weft_op *frame, int status)
{
	if (frame->header.flags == WEFT_WIRE_RMA)
		frame->peer->rma.serving -= serving_cost(frame);
	else
		weft_run_message_ended(frame, status);
}

void weft_frame_drop(struct weft_op *frame)
{
	weft_frame_ended(frame, 0);
	weft_op_release(frame->endpoint, frame);
}

void weft_frame_post(struct weft_op *frame)
{
	frame->buffer.iov_len = frame->header.length;
	if (weft_peer_can_answer(frame->peer))
		weft_tx_submit(frame->peer, frame);
	else
		weft_frame_drop(frame);
}

int weft_frame_send(struct weft_peer *peer, const struct weft_frame *frame, bool at_once)
{
	/* A large frame saves a copy by an inject. Small ones gain more by being batched. */
	bool by_inject = at_once || frame->length > WEFT_INJECT_MAX;

	if (by_inject && frame->data.count < WEFT_IOV_MAX) {
		if (inject(peer, frame))
			return 0;
		if (at_once)
			return -EAGAIN;
	}
	struct weft_op *op = weft_frame_prepare(peer, frame);

	if (!op)
		return weft_fail_memory();
	weft_iov_gather((char *)op->buffer.iov_base + frame->head.iov_len, frame->data,
			frame->offset, frame->length);
	if (!at_once) {
		weft_frame_post(op);
		return 0;
	}
	bool left = weft_tx_try_inject(peer, &op->header, weft_op_iov(op));

	weft_frame_drop(op);
	return left ? 0 : -EAGAIN;
}

int weft_frame_admit(const struct weft_peer *peer)
{
	if (peer->rma.serving <= SERVING_MAX + 2 * (size_t)peer->link->window.granted)
		return 0;
	return weft_fail(-EPROTO, "it has more RMA requests in flight than it may");
}

int weft_frame_take(struct weft_peer *peer, const struct weft_header *header, char *payload)
{
	if (!header->length || header->length > WEFT_ACTIVE_MAX)
		return weft_fail(-EPROTO, "it sent an RMA frame that is empty or too long");
	int err = weft_frame_admit(peer);

	if (err || peer->rma.stopped)
		return err;
	uint8_t kind = *(volatile uint8_t *)payload;

	if (kind == WEFT_RMA_REPLY)
		return weft_rma_take_reply(peer, header, payload);
	if (kind == WEFT_RMA_ROOM)
		return weft_notice_take_room(peer, header->tag);
	if (kind == WEFT_RMA_DIRECT_READ)
		return weft_direct_serve_read(peer, header, payload);
	return weft_rma_serve(peer, header, payload);
}
