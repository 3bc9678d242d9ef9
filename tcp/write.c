/*
 * Writing frames. A send completes once the kernel has all of its frame, so sends that follow each
 * other closely can wait for the next turn and share one system call.
 */
#include <sys/socket.h>

#include "tcp/link.h"

/* Payloads up to this long are copied into a batch; longer ones go from the user's buffer. */
#define COPY_MAX (8 * WEFT_KIB)
/* Only a payload up to this long ever waits for a turn unasked. */
#define WAITING_MAX (4 * WEFT_KIB)
/*
 * Each write starts a new kernel buffer, and a small one that starts is taken whole. That is what
 * lets an inject leave entirely or not at all.
 */
#define SEND_FLAGS (MSG_NOSIGNAL | MSG_EOR)

_Static_assert(WEFT_TCP_FRAME_SIZE(WEFT_ACTIVE_MAX) <= sizeof(((struct weft_tcp *)0)->out),
	       "any inject fits the buffer");
_Static_assert(WEFT_TCP_EAGER_MAX <= WEFT_TCP_BATCH_SIZE, "so does any frame of a packer's");
_Static_assert(WEFT_DIRECT_DATA_MAX <= WEFT_TCP_DATA_MAX, "there are zeros for any frame");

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

/* Returns how much of @size the kernel took, given the system call's result. */
static size_t note_write(struct weft_tcp_link *link, ssize_t result, size_t size)
{
	if (result < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM &&
	    errno != EFAULT) {
		/* What the peer sent before it went is still to be read, and may say why. */
		weft_link_end(&link->base, WEFT_LINK_DRAINING, 0);
		if (errno != EPIPE && errno != ECONNRESET)
			weft_peer_note(link->base.peer, "tcp: %s", strerror(errno));
	}
	link->blocked = result != (ssize_t)size;
	if (link->blocked)
		weft_tcp_link_schedule(link);
	if (result <= 0)
		return 0;
	weft_tcp_expect_ack(link);
	return (size_t)result;
}

static size_t write_batch(struct weft_tcp_link *link, size_t size)
{
	return note_write(link, send(link->watch.fd, link->tcp->out, size, SEND_FLAGS), size);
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

/* Goes on with the half-written frame, straight from its operation's buffers. */
static void write_outgoing(struct weft_tcp_link *link)
{
	struct weft_tcp_outgoing *frame = &link->outgoing;
	struct iovec whole[WEFT_DIRECT_IOV_MAX + 2], rest[WEFT_COUNT(whole)];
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
	struct msghdr message = {
		.msg_iov = rest,
		.msg_iovlen =
			weft_iov_slice((struct weft_iov){whole, count},
				       WEFT_TCP_FRAME_SIZE(size) - frame->left, frame->left, rest),
	};

	ssize_t result = sendmsg(link->watch.fd, &message, SEND_FLAGS);
	bool bad_buffer = result < 0 && errno == EFAULT && op;

	frame->left -= note_write(link, result, frame->left);
	if (bad_buffer)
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
	link->outgoing =
		(struct weft_tcp_outgoing){head, op, offset, WEFT_TCP_FRAME_SIZE(head.size)};
	write_outgoing(link);
}

/* One system call's worth from the front of the queue. */
static void write_queued(struct weft_tcp_link *link)
{
	size_t size = 0;

	weft_list_each (node, &link->queue) {
		struct weft_tcp_head head = head_of(&weft_op_of(node)->header);

		if (head.size > COPY_MAX ||
		    size + WEFT_TCP_FRAME_SIZE(head.size) > WEFT_TCP_BATCH_SIZE)
			break;
		size += pack(link->tcp->out + size, &head, weft_op_iov(weft_op_of(node)));
	}
	if (!size) {
		begin_queued_frame(link, weft_op_of(link->queue.next), 0);
		write_outgoing(link);
		return;
	}
	for (size_t written = write_batch(link, size); written;) {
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

static bool can_write(const struct weft_tcp_link *link)
{
	return !link->blocked && link->base.stage < WEFT_LINK_DRAINING;
}

static void write_small_frames(struct weft_tcp_link *link)
{
	if (link->outgoing.left && can_write(link))
		write_outgoing(link);
	if (!weft_list_empty(&link->queue) && can_write(link))
		write_queued(link);
}

/* For a post, after which no turn may come for long. */
static void write_whole_queue(struct weft_tcp_link *link)
{
	do
		write_small_frames(link);
	while (!weft_list_empty(&link->queue) && can_write(link));
}

void weft_tcp_write(struct weft_tcp_link *link)
{
	write_small_frames(link);
	if (can_write(link))
		weft_tx_advance(&link->base);
}

bool weft_tcp_has_output(const struct weft_tcp_link *link)
{
	return link->base.stage < WEFT_LINK_DRAINING &&
	       (link->outgoing.left || !weft_list_empty(&link->queue) ||
		!weft_list_empty(&link->base.pushing));
}

static void enqueue(struct weft_tcp_link *link, struct weft_op *op)
{
	weft_protocol_state(struct frame_state, op)->queued = true;
	link->queued_bytes += queued_size(op);
	weft_list_append(&link->queue, &op->link);
}

/* For a frame that follows the link's last one closely. Inside progress, a turn is at hand. */
static bool may_wait(struct weft_tcp_link *link, const struct weft_op *op)
{
	if (weft_reactor_runs_here(link->tcp->reactor))
		return true;
	if (weft_header_payload(&op->header) > WAITING_MAX)
		return false;
	weft_tcp_link_schedule(link);
	return weft_tcp_pace_may_wait(&link->tcp->pace);
}

bool weft_tcp_post(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	uint64_t now = weft_ticks();

	if (base->status)
		return false;
	weft_tcp_pace_charge(&link->tcp->pace, now);
	bool waits = (op->flags & WEFT_MORE) ||
		     (now - link->last_post < weft_ticks_stride() && may_wait(link, op));

	enqueue(link, op);
	if (!waits || link->queued_bytes >= WEFT_TCP_BATCH_SIZE) {
		write_whole_queue(link);
		now = weft_ticks();
	}
	link->last_post = link->tcp->pace.last_post = now;
	if (weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
	return true;
}

/* Queues a copy of a frame, as an operation of the transport's own. */
static struct weft_op *enqueue_own(struct weft_tcp_link *link, const struct weft_header *header,
				   struct weft_iov payload)
{
	struct weft_op *op = weft_op_with_copy(link->tcp->transport.endpoint, payload,
					       weft_header_payload(header));

	weft_tcp_link_schedule(link);
	if (!op) {
		weft_tcp_link_broken(link, weft_fail_memory());
		return NULL;
	}
	op->peer = NULL;
	op->header = *header;
	enqueue(link, op);
	return op;
}

void weft_tcp_post_bye(struct weft_tcp_link *link)
{
	enqueue_own(
		link,
		&(struct weft_header){.kind = WEFT_TCP_BYE, .imm = (uint64_t)-link->base.status},
		(struct weft_iov){0});
}

bool weft_tcp_inject(struct weft_link *base, const struct weft_header *header,
		     struct weft_iov payload)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	struct weft_tcp_head head = head_of(header);

	write_whole_queue(link);
	if (link->base.status || !can_write(link) || !weft_list_empty(&link->queue))
		return false;
	size_t size = pack(link->tcp->out, &head, payload);
	size_t written = write_batch(link, size);

	if (!written || written == size)
		return written;
	/* Only a kernel that is short of memory cuts so small a write. */
	struct weft_op *copy = enqueue_own(link, header, payload);

	if (copy)
		begin_queued_frame(link, copy, written);
	return copy;
}

bool weft_tcp_retract(struct weft_tcp_link *link, struct weft_op *op)
{
	if (link->outgoing.op == op)
		link->outgoing.op = NULL;
	return unqueue(link, op);
}
