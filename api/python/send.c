/* Sending plain and multipart messages. */
#include "multipart.h"

#define TIMEOUT_WORDS "the peer has not taken the message in time, or still borrows it"

struct send {
	struct op op;
	weft_peer_id peer;
	uint64_t tag;
	struct head *head;
	size_t head_size;
	size_t parts_apart;
};

static int post(struct send *send, struct weft_msg msg, void *data, size_t length)
{
	struct weft_endpoint *handle = send->op.endpoint->handle;
	struct iovec iov = {data, length};

	msg.iov = &iov;
	msg.iov_count = 1;
	msg.peer = send->peer;
	if (length <= WEFT_INJECT_MAX && !(msg.flags & WEFT_DEVICE)) {
		msg.flags |= WEFT_INJECT;
		int err = weft_sendmsg(handle, &msg);

		if (err != -EAGAIN)
			return err;
		msg.flags &= ~(uint32_t)WEFT_INJECT;
	}
	return op_count_post(&send->op, weft_sendmsg(handle, &msg));
}

static int post_buffer(struct send *send, const struct buffer *buffer, uint64_t tag)
{
	return post(send,
		    (struct weft_msg){.tag = tag,
				      .flags = flags_of(buffer),
				      .callback = op_count_completion,
				      .context = send},
		    buffer->data, buffer->length);
}

static int start_plain(struct op *op)
{
	int err = post_buffer((void *)op, op->buffers, ((struct send *)op)->tag);

	if (!err && !op->posts)
		op_finish(op, 0);
	return err;
}

static bool is_apart(const struct send *send, const struct buffer *buffer)
{
	size_t limit = send->op.buffer_count > FEW_PARTS ? PART_EAGER_MAX : PART_INSIDE_MAX;

	return buffer->is_on_gpu || buffer->length > limit;
}

static void fill_head(struct send *send)
{
	size_t offset = size_of_lengths(send->op.buffer_count);

	send->head->count = send->op.buffer_count;
	for (size_t i = 0; i < send->op.buffer_count; i++) {
		const struct buffer *buffer = &send->op.buffers[i];

		send->head->lengths[i] =
			buffer->length | (is_apart(send, buffer) ? PART_IS_APART : 0);
		if (is_apart(send, buffer) || !buffer->length)
			continue;
		offset = align_part(offset);
		memcpy((char *)send->head + offset, buffer->data, buffer->length);
		offset += buffer->length;
	}
}

static void head_sent(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct weft_completion counted = *done;

	counted.context = (char *)done->context - offsetof(struct send, head);
	op_count_completion(handle, &counted);
}

/* The head goes even if a part fails or is cancelled, so that the receiver drops the others. */
static int start_multipart(struct op *op)
{
	struct send *send = (void *)op;
	uint32_t serial = op->endpoint->multiparts_sent++;
	int err = 0;

	for (size_t i = 0; !err && i < op->buffer_count; i++)
		if (is_apart(send, &op->buffers[i]))
			err = post_buffer(send, &op->buffers[i], tag_of_parts(serial));
	op_fail(op, err, weft_last_error());
	fill_head(send);
	err = post(send,
		   (struct weft_msg){.tag = send->tag,
				     .imm = HEAD_MARK << 32 | serial,
				     .flags = WEFT_IMM,
				     .callback = head_sent,
				     .context = &send->head},
		   send->head, send->head_size);
	op_fail(op, err, weft_last_error());
	if (op->status)
		weft_cancel(op->endpoint->handle, op, 0);
	if (!op->posts)
		op_finish(op, 0);
	return 0;
}

static void cancel_multipart(struct op *op)
{
	struct send *send = (void *)op;

	weft_cancel(op->endpoint->handle, send->parts_apart ? (void *)op : &send->head, 0);
}

static void release_head(struct op *op)
{
	PyMem_Free(((struct send *)op)->head);
}

PyObject *endpoint_send(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
	static const struct op_kind kind = {
		.size = sizeof(struct send), .start = start_plain, .timeout = TIMEOUT_WORDS};
	struct waiting waiting;
	weft_peer_id peer;
	uint64_t tag;

	if (!parse_waiting(args, count, 5, &waiting) || !as_peer(args[3], &peer) ||
	    !as_tag(args[4], &tag))
		return NULL;
	struct send *send = op_new(endpoint_get(self), &kind, 1);

	if (!send)
		return NULL;
	send->peer = peer;
	send->tag = tag;
	return buffer_get(args[2], FOR_SENDING, send->op.buffers) ? op_run(&send->op, waiting)
								  : op_free(&send->op);
}

static bool get_parts(struct send *send, PyObject *parts)
{
	send->head_size = size_of_lengths(send->op.buffer_count);
	for (size_t i = 0; i < send->op.buffer_count; i++) {
		struct buffer *buffer = &send->op.buffers[i];

		if (!buffer_get(PyTuple_GET_ITEM(parts, i), FOR_SENDING, buffer))
			return false;
		if (is_apart(send, buffer))
			send->parts_apart++;
		else if (buffer->length)
			send->head_size = align_part(send->head_size) + buffer->length;
	}
	send->head = PyMem_Calloc(1, send->head_size);
	return send->head || PyErr_NoMemory();
}

PyObject *endpoint_send_multipart(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {.size = sizeof(struct send),
					    .start = start_multipart,
					    .cancel = cancel_multipart,
					    .release = release_head,
					    .timeout = TIMEOUT_WORDS};
	struct waiting waiting;
	weft_peer_id peer;
	PyObject *parts;
	uint64_t tag;

	if (!PyArg_ParseTuple(args, WAITING_FORMAT "O!O&O&", WAITING_ARGUMENTS(waiting),
			      &PyTuple_Type, &parts, as_peer, &peer, as_tag, &tag))
		return NULL;
	struct send *send = op_new(endpoint_get(self), &kind, (size_t)PyTuple_GET_SIZE(parts));

	if (!send)
		return NULL;
	send->peer = peer;
	send->tag = tag;
	return get_parts(send, parts) ? op_run(&send->op, waiting) : op_free(&send->op);
}
