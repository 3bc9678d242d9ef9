/* Writing frames: small ones copied together, and large ones straight from the users' buffers. */
#include "tcp/write.h"

_Static_assert(WEFT_TCP_FRAME_SIZE(WEFT_ACTIVE_MAX) <= sizeof(((struct weft_tcp *)0)->out),
	       "any inject fits the buffer");
_Static_assert(WEFT_TCP_EAGER_MAX <= WEFT_TCP_BATCH_SIZE, "so does any frame of a packer's");
_Static_assert(WEFT_TCP_SEALED_SIZE(WEFT_TCP_BATCH_SIZE) <= WEFT_SOCKET_SEND_MAX, "a batch fits");
_Static_assert(WEFT_DIRECT_DATA_MAX <= WEFT_TCP_DATA_MAX, "there are zeros for any frame");

/* Frames that are too long to copy share a write too, up to this many. */
#define GATHERED_MAX 16
/* A frame of RMA has one buffer more than a user's message. */
#define FRAME_IOV_MAX (WEFT_IOV_MAX + 3)

_Static_assert(GATHERED_MAX *FRAME_IOV_MAX <= WEFT_TCP_IOV_MAX, "a write takes all their buffers");

static const uint8_t valid_tail[8] = {[7] = 1};
/* Never written, so it takes no memory. */
static uint8_t zeros[WEFT_TCP_DATA_MAX + sizeof(valid_tail)];

struct frame_state {
	bool queued;
};

static struct weft_tcp_head head_of(const struct weft_header *header)
{
	return (struct weft_tcp_head){
		.kind = (uint8_t)header->kind,
		.flags = (uint16_t)header->flags,
		.size = (uint32_t)weft_header_payload(header),
		.tag = header->tag,
		.imm = header->imm,
		.length = header->length,
		.token = header->token,
	};
}

static size_t queued_size(const struct weft_op *op)
{
	return WEFT_TCP_FRAME_SIZE(weft_header_payload(&op->header));
}

static size_t pack(char *to, const struct weft_tcp_head *head, struct weft_iov payload)
{
	size_t size = WEFT_TCP_FRAME_SIZE(head->size);

	memcpy(to, head, sizeof(*head));
	memcpy(to + size - sizeof(valid_tail), valid_tail, sizeof(valid_tail));
	weft_iov_gather(to + sizeof(*head), payload, 0, head->size);
	return size;
}

/* The same without a copy, and not for a packer's payload. Returns how many buffers it takes. */
static size_t describe_frame(struct iovec *to, struct weft_tcp_head *head, struct weft_iov payload)
{
	size_t count = 1 + weft_iov_slice(payload, 0, head->size, to + 1);
	size_t tail = WEFT_TCP_TAIL(head->size);

	to[0] = (struct iovec){head, sizeof(*head)};
	to[count] = (struct iovec){(void *)&valid_tail[sizeof(valid_tail) - tail], tail};
	return count + 1;
}

static size_t write_batch(struct weft_tcp_link *link, size_t size)
{
	return (size_t)weft_tcp_stream_write(
		&link->stream, (struct weft_iov){&(struct iovec){link->tcp->out, size}, 1}, 0,
		size);
}

static bool unqueue(struct weft_tcp_link *link, struct weft_op *op)
{
	if (!weft_protocol_state(struct frame_state, op)->queued)
		return false;
	weft_protocol_state(struct frame_state, op)->queued = false;
	link->queued_bytes -= queued_size(op);
	weft_list_detach(&op->link);
	return true;
}

/* An operation with no peer is the transport's own. */
static void frame_written(struct weft_tcp_link *link, struct weft_op *op,
			  const struct weft_tcp_head *head)
{
	unqueue(link, op);
	if (op->peer)
		((const struct weft_tcp_protocol *)op->protocol)->written(link, op, head);
	else
		weft_op_complete(op, 0);
}

static void begin_queued_frame(struct weft_tcp_link *link, struct weft_op *op, size_t written)
{
	link->outgoing =
		(struct weft_tcp_outgoing){head_of(&op->header), op, 0, queued_size(op) - written};
}

/* Such a direct frame is void from the end of its prefix. */
static bool is_spoilt(const struct weft_tcp_outgoing *frame)
{
	return frame->head.kind == WEFT_TCP_DIRECT && frame->op->send.unreadable;
}

/* All links share the buffer, so a packer's frame is packed anew for each attempt. */
static size_t describe_payload(struct weft_tcp_link *link, struct iovec *out)
{
	const struct weft_tcp_outgoing *frame = &link->outgoing;

	if (is_spoilt(frame)) {
		out[0] = *weft_op_iov(frame->op).at;
		out[1] = (struct iovec){zeros, frame->head.size - out->iov_len};
		return 2;
	}
	if (!weft_op_is_packed(frame->op))
		return weft_iov_slice(weft_op_iov(frame->op), frame->offset, frame->head.size, out);
	weft_iov_gather(link->tcp->out, weft_op_iov(frame->op), frame->offset, frame->head.size);
	*out = (struct iovec){link->tcp->out, frame->head.size};
	return 1;
}

/* Writes the frame as far as @end on the first connection. False: the kernel refused a buffer. */
static bool write_until(struct weft_tcp_link *link, struct weft_iov whole, size_t end)
{
	size_t done = WEFT_TCP_FRAME_SIZE(link->outgoing.head.size) - link->outgoing.left;
	ssize_t written =
		done < end ? weft_tcp_stream_write(&link->stream, whole, done, end - done) : 0;

	if (written > 0)
		link->outgoing.left -= (size_t)written;
	return written >= 0;
}

/* The tail says whether the frame is void, so it waits for every piece. */
static bool write_striped(struct weft_tcp_link *link, struct weft_iov whole)
{
	struct weft_tcp_outgoing *frame = &link->outgoing;
	size_t size = WEFT_TCP_FRAME_SIZE(frame->head.size), written = 0;
	size_t data_at = sizeof(frame->head) + weft_tcp_prefix_size(&frame->head);
	bool sound = write_until(link, whole, data_at);

	if (sound && size - frame->left >= data_at)
		sound = weft_tcp_pieces_write(link, whole, data_at, &written);
	frame->left -= written;
	if (frame->left > WEFT_TCP_TAIL(frame->head.size) || link->stream.blocked)
		return sound;
	return write_until(link, whole, size);
}

/* Goes on with the half-written frame, straight from its operation's buffers. */
static void write_outgoing(struct weft_tcp_link *link)
{
	struct weft_tcp_outgoing *frame = &link->outgoing;
	struct iovec whole[WEFT_TCP_IOV_MAX];
	size_t size = frame->head.size, tail = WEFT_TCP_TAIL(size), count = 1;
	struct weft_op *op = frame->op;

	whole[0] = (struct iovec){&frame->head, sizeof(frame->head)};
	if (op) {
		count += describe_payload(link, &whole[1]);
		whole[count++] = (struct iovec){
			is_spoilt(frame) ? zeros : (void *)&valid_tail[sizeof(valid_tail) - tail],
			tail};
	} else {
		whole[count++] = (struct iovec){zeros, size + tail};
	}
	bool sound = frame->head.stripes ? write_striped(link, (struct weft_iov){whole, count})
					 : write_until(link, (struct weft_iov){whole, count},
						       WEFT_TCP_FRAME_SIZE(size));

	if (!sound && op)
		weft_op_cancel(op, -EFAULT);
	if (frame->left)
		return;
	frame->op = NULL;
	if (op)
		frame_written(link, op, &frame->head);
}

void weft_tcp_write_frame(struct weft_tcp_link *link, struct weft_op *op, struct weft_tcp_head head,
			  size_t offset)
{
	size_t data_size = head.size - weft_tcp_prefix_size(&head);

	head.stripes = weft_tcp_pieces_plan_write(link, data_size);
	link->outgoing =
		(struct weft_tcp_outgoing){head, op, offset, WEFT_TCP_FRAME_SIZE(head.size)};
	weft_tcp_stripes_consider(link, data_size);
	write_outgoing(link);
}

size_t weft_tcp_pack_queued(struct weft_tcp_link *link, char *to)
{
	size_t size = 0;

	weft_list_each (node, &link->queue) {
		struct weft_tcp_head head = head_of(&weft_op_of(node)->header);

		if (head.size > WEFT_TCP_COPY_MAX ||
		    size + WEFT_TCP_FRAME_SIZE(head.size) > WEFT_TCP_BATCH_SIZE)
			break;
		size += pack(to + size, &head, weft_op_iov(weft_op_of(node)));
	}
	return size;
}

void weft_tcp_queued_written(struct weft_tcp_link *link, size_t written)
{
	while (written) {
		struct weft_op *op = weft_op_of(link->queue.next);
		struct weft_tcp_head head = head_of(&op->header);

		if (written < queued_size(op)) {
			begin_queued_frame(link, op, written);
			return;
		}
		written -= queued_size(op);
		frame_written(link, op, &head);
	}
}

/* Returns false if the first frame has to go by itself, to be packed or to find a bad buffer. */
static bool write_gathered(struct weft_tcp_link *link)
{
	struct weft_tcp_head heads[GATHERED_MAX];
	struct iovec buffers[GATHERED_MAX * FRAME_IOV_MAX];
	size_t frames = 0, count = 0, size = 0;

	weft_list_each_entry (struct weft_op, op, &link->queue, link) {
		if (frames == GATHERED_MAX || weft_op_is_packed(op))
			break;
		heads[frames] = head_of(&op->header);
		count += describe_frame(buffers + count, &heads[frames++], weft_op_iov(op));
		size += queued_size(op);
	}
	if (frames < 2)
		return false;
	ssize_t written =
		weft_tcp_stream_write(&link->stream, (struct weft_iov){buffers, count}, 0, size);

	if (written > 0)
		weft_tcp_queued_written(link, (size_t)written);
	return written >= 0;
}

/* One system call's worth from the front of the queue. */
static void write_queued(struct weft_tcp_link *link)
{
	size_t size = weft_tcp_pack_queued(link, link->tcp->out);

	if (size) {
		weft_tcp_queued_written(link, write_batch(link, size));
	} else if (!write_gathered(link)) {
		begin_queued_frame(link, weft_op_of(link->queue.next), 0);
		write_outgoing(link);
	}
}

bool weft_tcp_is_blocked(const struct weft_tcp_link *link)
{
	return link->stream.blocked || (link->stripes && weft_tcp_pieces_are_blocked(link));
}

static bool writes_no_more(const struct weft_tcp_link *link)
{
	return link->base.stage >= WEFT_LINK_DRAINING || link->awaits_fin_ack;
}

static bool can_write(const struct weft_tcp_link *link)
{
	return !weft_tcp_is_blocked(link) && !writes_no_more(link);
}

bool weft_tcp_can_begin_frame(const struct weft_tcp_link *link)
{
	return !link->outgoing.left && can_write(link);
}

static void write_small_frames(struct weft_tcp_link *link)
{
	if (link->outgoing.left && can_write(link))
		write_outgoing(link);
	if (!weft_list_empty(&link->queue) && weft_tcp_can_begin_frame(link))
		write_queued(link);
}

void weft_tcp_write_queue(struct weft_tcp_link *link)
{
	do
		write_small_frames(link);
	while (!weft_list_empty(&link->queue) && can_write(link));
}

void weft_tcp_write(struct weft_tcp_link *link)
{
	weft_tcp_each_stream (stream, link)
		if (stream->backlog && !stream->blocked && !writes_no_more(link)) {
			weft_tcp_stream_note_write(stream, weft_tcp_sealed_flush(stream), 0);
			weft_tcp_expect_ack(link);
		}
	write_small_frames(link);
	if (weft_tcp_can_begin_frame(link))
		weft_tx_advance(&link->base);
}

bool weft_tcp_has_output(struct weft_tcp_link *link)
{
	if (writes_no_more(link))
		return false;
	if (link->outgoing.left || !weft_list_empty(&link->queue) ||
	    !weft_list_empty(&link->base.pushing))
		return true;
	weft_tcp_each_stream (stream, link)
		if (stream->backlog && !stream->blocked)
			return true;
	return false;
}

void weft_tcp_enqueue(struct weft_tcp_link *link, struct weft_op *op)
{
	weft_protocol_state(struct frame_state, op)->queued = true;
	link->queued_bytes += queued_size(op);
	weft_list_append(&link->queue, &op->link);
}

struct weft_op *weft_tcp_enqueue_copy(struct weft_tcp_link *link, const struct weft_header *header,
				      struct weft_iov payload)
{
	struct weft_op *op = weft_op_with_copy(link->tcp->transport.endpoint, payload,
					       weft_header_payload(header));

	if (!op)
		return NULL;
	op->peer = NULL;
	op->header = *header;
	weft_tcp_enqueue(link, op);
	return op;
}

/* For a frame that the link cannot do without. */
static struct weft_op *enqueue_own(struct weft_tcp_link *link, const struct weft_header *header,
				   struct weft_iov payload)
{
	struct weft_op *op = weft_tcp_enqueue_copy(link, header, payload);

	weft_tcp_link_schedule(link);
	if (!op)
		weft_tcp_link_broken(link, weft_fail_memory());
	return op;
}

void weft_tcp_post_own(struct weft_tcp_link *link, const struct weft_header *header)
{
	enqueue_own(link, header, (struct weft_iov){0});
}

/* Returns how much of the frame the kernel took. */
static size_t write_unqueued(struct weft_tcp_link *link, struct weft_tcp_head *head,
			     struct weft_iov payload)
{
	struct iovec buffers[FRAME_IOV_MAX];

	/* Only RMA, which never has a packer, injects large frames in bulk. */
	if (head->size <= WEFT_TCP_COPY_MAX || head->flags != WEFT_WIRE_RMA)
		return write_batch(link, pack(link->tcp->out, head, payload));
	struct weft_iov frame = {buffers, describe_frame(buffers, head, payload)};

	return (size_t)weft_max(
		weft_tcp_stream_write(&link->stream, frame, 0, WEFT_TCP_FRAME_SIZE(head->size)), 0);
}

/* The rest of an inject must not wait for the program's next call, which may never come. */
static void finish_stretched(struct weft_tcp_link *link)
{
	int fd = link->stream.watch.fd, before = weft_tcp_socket_stretch(fd, link->outgoing.left);

	if (!before)
		return;
	write_outgoing(link);
	weft_tcp_socket_unstretch(fd, before);
}

bool weft_tcp_write_whole(struct weft_tcp_link *link, const struct weft_header *header,
			  struct weft_iov payload)
{
	struct weft_tcp_head head = head_of(header);

	weft_tcp_write_queue(link);
	if (link->base.status || !weft_tcp_can_begin_frame(link) || !weft_list_empty(&link->queue))
		return false;
	size_t written = write_unqueued(link, &head, payload);

	if (!written || written == WEFT_TCP_FRAME_SIZE(head.size))
		return written;
	/* Linux cuts so small a write only when it is short of memory. */
	struct weft_op *copy = enqueue_own(link, header, payload);

	if (!copy)
		return false;
	begin_queued_frame(link, copy, written);
	finish_stretched(link);
	return true;
}

bool weft_tcp_retract(struct weft_tcp_link *link, struct weft_op *op)
{
	if (link->outgoing.op == op)
		link->outgoing.op = NULL;
	return unqueue(link, op);
}
