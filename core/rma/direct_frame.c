#include "core/rma/direct_frame.h"

#include <stdlib.h>

struct weft_op *weft_direct_create(struct weft_peer *peer, struct iovec prefix,
				   const struct weft_direct_slice *slice, struct weft_list *users)
{
	size_t leads = prefix.iov_len > 0, count = leads + slice->count;
	struct weft_op *op =
		weft_op_with_block(peer->endpoint, count * sizeof(struct iovec) + prefix.iov_len);

	if (!op)
		return NULL;
	op->flags |= WEFT_OP_PART | WEFT_OP_VECTOR;
	op->state = leads ? WEFT_OP_SENDING : WEFT_OP_FETCHING;
	op->peer = peer;
	op->protocol = peer->link->ops->direct;
	op->vector = op->buffer.iov_base;
	op->vector_count = (uint32_t)count;
	op->transfer = (struct weft_transfer){.length = prefix.iov_len + slice->request.size};
	memcpy(op->vector + leads, slice->buffers, slice->count * sizeof(struct iovec));
	if (leads)
		*op->vector =
			(struct iovec){memcpy(op->vector + count, prefix.iov_base, prefix.iov_len),
				       prefix.iov_len};
	*weft_direct_frame_of(op) = (struct weft_direct_frame){.op = op};
	weft_list_append(users, &weft_direct_frame_of(op)->link);
	return op;
}

static void destroy(struct weft_op *op)
{
	struct weft_direct_frame *frame = weft_direct_frame_of(op);

	weft_list_unlink(&frame->link);
	free(frame->copy);
	op->flags &= ~(uint32_t)WEFT_OP_VECTOR;
	weft_op_complete(op, 0);
}

void weft_direct_send(struct weft_op *op, uint64_t tag, uint64_t imm, uint32_t *account,
		      size_t size)
{
	op->header = (struct weft_header){.tag = tag, .imm = imm, .length = op->vector->iov_len};
	op->send = (struct weft_send_op){0};
	weft_direct_frame_of(op)->account = account;
	*account += weft_direct_frame_of(op)->cost = weft_request_cost(size);
	op->protocol->tx.start(op->peer->link, op);
}

void weft_direct_sent(struct weft_op *frame)
{
	*weft_direct_frame_of(frame)->account -= weft_direct_frame_of(frame)->cost;
	weft_rma_schedule(frame->peer);
	destroy(frame);
}

/* A frame that is half written cannot be taken back, and filling it up would write wrong bytes. */
static void copy_data(struct weft_op *op)
{
	size_t prefix = op->header.length, size = op->transfer.length - prefix;

	if (!size || op->send.unreadable || op->peer->link->stage >= WEFT_LINK_DRAINING)
		return;
	void *copy = weft_direct_frame_of(op)->copy = malloc(size);

	if (!copy) {
		weft_peer_note(op->peer, "there was no memory to finish a frame to it");
		weft_link_end(op->peer->link, WEFT_LINK_CLOSED, -ENOMEM);
		return;
	}
	weft_iov_gather(copy, weft_op_iov(op), prefix, size);
	op->vector[1] = (struct iovec){copy, size};
	op->vector_count = 2;
}

void weft_direct_drop_unsent(struct weft_op *op)
{
	weft_list_unlink(&op->link);
	weft_direct_sent(op);
}

/* Sends a refusal in place of a read's data. Returns false if there is no memory for that. */
static bool refuse_instead(struct weft_op *op, int status)
{
	struct weft_reply reply = *(struct weft_reply *)op->vector->iov_base;
	struct weft_op *refusal = weft_frame_prepare(
		op->peer,
		&(struct weft_frame){op->header.tag, op->header.imm, {&reply, sizeof(reply)}});

	if (!refusal)
		return false;
	((struct weft_reply *)refusal->buffer.iov_base)->error = (uint16_t)-status;
	weft_direct_drop_unsent(op);
	weft_frame_post(refusal);
	return true;
}

void weft_direct_take_memory(struct weft_list *frames, int status)
{
	while (!weft_list_empty(frames)) {
		struct weft_op *op = weft_list_first(frames, struct weft_direct_frame, link)->op;

		weft_list_detach(frames->next);
		if (op->state == WEFT_OP_FETCHING)
			weft_op_cancel(op, status);
		else if (op->send.announced || !refuse_instead(op, status))
			copy_data(op);
	}
}

int weft_direct_arriving(struct weft_link *link, const struct weft_header *header,
			 const char *prefix, size_t size, struct weft_op **frame)
{
	int err = header->length < sizeof(struct weft_reply)
			  ? weft_fail(-EPROTO, "it sent a direct frame that is cut short")
			  : weft_frame_admit(link->peer);

	*frame = NULL;
	if (err || link->peer->rma.stopped)
		return err;
	err = (*prefix == WEFT_RMA_REPLY ? weft_direct_read_arriving : weft_direct_write_arriving)(
		link->peer, header, prefix, size, frame);
	link->arriving = *frame;
	return err;
}

void weft_direct_arrived(struct weft_link *link, int status)
{
	struct weft_op *op = link->arriving;

	if (!op)
		return;
	struct weft_direct_frame frame = *weft_direct_frame_of(op);

	if (op->done.status)
		status = op->done.status;
	link->arriving = NULL;
	destroy(op);
	if (frame.reply) {
		((struct weft_reply *)frame.reply->buffer.iov_base)->error = (uint16_t)-status;
		if (link->stage < WEFT_LINK_PARTING)
			weft_frame_post(frame.reply);
		else
			weft_frame_drop(frame.reply);
	} else if (weft_direct_take_answer(link->peer, &frame.answer.header, &frame.answer.reply,
					   status)) {
		weft_link_end(link, WEFT_LINK_CLOSED, -EPROTO);
	}
}
