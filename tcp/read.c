/* Reading frames: small ones through the shared buffer, and slices straight into their receives. */
#include <sys/socket.h>

#include "tcp/link.h"

/* While slices are expected, no more than this of one lands in the shared buffer. */
#define READ_AHEAD (4 * WEFT_KIB)

_Static_assert(WEFT_TCP_FRAME_SIZE(WEFT_TCP_EAGER_MAX) <= WEFT_BLOCK_HEADROOM + WEFT_ACTIVE_MAX,
	       "a block holds any unfinished frame");
_Static_assert(WEFT_ACTIVE_MAX <= WEFT_TCP_EAGER_MAX, "an active message is one frame");

static int take_bye(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	weft_link_end(&link->base, WEFT_LINK_CLOSED,
		      head->imm == ESHUTDOWN ? -ESHUTDOWN : -ECONNABORTED);
	return 0;
}

static int (*const takers[WEFT_TCP_FRAME_KINDS])(struct weft_tcp_link *, struct weft_tcp_head *) = {
	[WEFT_TCP_EAGER] = weft_tcp_take_eager,
	[WEFT_TCP_RTS] = weft_tcp_take_offer,
	[WEFT_TCP_CTS] = weft_tcp_take_go,
	[WEFT_TCP_STOP] = weft_tcp_take_stop,
	[WEFT_TCP_WITHDRAW] = weft_tcp_take_withdraw,
	[WEFT_TCP_BYE] = take_bye,
};

static int check_head(const struct weft_tcp_head *head)
{
	uint32_t limit = 0;

	if (head->kind == WEFT_TCP_EAGER)
		limit = WEFT_TCP_EAGER_MAX;
	else if (head->kind == WEFT_TCP_DATA)
		limit = WEFT_TCP_DATA_MAX;
	if (head->kind >= WEFT_TCP_FRAME_KINDS || head->size > limit || head->zero)
		return weft_fail(-EPROTO, "it sent a frame of kind %u with %u bytes", head->kind,
				 head->size);
	return 0;
}

static void advance_slice(struct weft_tcp_incoming *slice, size_t size)
{
	slice->payload_left -= size;
	if (slice->op)
		slice->op->offset += size;
}

/* Takes what the buffer has of the half-read slice. */
static void take_slice_bytes(struct weft_tcp_link *link)
{
	struct weft_tcp_incoming *slice = &link->incoming;
	struct weft_tcp *tcp = link->tcp;
	size_t payload = weft_min(slice->payload_left, tcp->end - tcp->start);
	size_t tail = weft_min(slice->tail_left, tcp->end - tcp->start - payload);

	if (slice->op)
		weft_iov_scatter(weft_op_iov(slice->op), slice->op->offset, tcp->in + tcp->start,
				 payload);
	advance_slice(slice, payload);
	slice->tail_left -= tail;
	tcp->start += payload + tail;
	if (!slice->tail_left)
		weft_tcp_end_slice(link, tcp->in[tcp->start - 1]);
}

/* Returns -EAGAIN if the next frame is not whole yet. */
static int take_frame(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;
	struct weft_tcp_head *head = (void *)(tcp->in + tcp->start);

	if (tcp->end - tcp->start < sizeof(*head))
		return -EAGAIN;
	size_t size = head->kind == WEFT_TCP_DATA ? sizeof(*head) : WEFT_TCP_FRAME_SIZE(head->size);
	int err = check_head(head);

	if (err)
		return err;
	if (tcp->end - tcp->start < size)
		return -EAGAIN;
	if (head->kind == WEFT_TCP_DATA)
		err = weft_tcp_begin_slice(link, head);
	else if (tcp->in[tcp->start + size - 1])
		err = takers[head->kind](link, head);
	if (!err)
		tcp->start += size;
	return err;
}

static size_t block_payload(size_t size)
{
	return size > WEFT_BLOCK_HEADROOM ? size - WEFT_BLOCK_HEADROOM : 0;
}

static bool keep_rest(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;

	link->kept_size = tcp->end - tcp->start;
	link->kept =
		weft_block_get(&tcp->transport.endpoint->blocks, block_payload(link->kept_size));
	if (link->kept)
		memcpy(link->kept, tcp->in + tcp->start, link->kept_size);
	return link->kept;
}

void weft_tcp_drop_input(struct weft_tcp_link *link)
{
	if (link->tcp->reader == link)
		link->tcp->reader = NULL;
	if (link->kept)
		weft_block_put(&link->tcp->transport.endpoint->blocks, link->kept,
			       block_payload(link->kept_size));
	link->kept = NULL;
}

/* Without memory, the bytes stay where they are, and all other links wait for the buffer. */
static void take_frames(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;
	int err = 0;

	while (!err && link->base.stage < WEFT_LINK_CLOSED && tcp->start < tcp->end) {
		if (link->incoming.tail_left)
			take_slice_bytes(link);
		else
			err = take_frame(link);
	}
	tcp->reader = NULL;
	if (err == -EPROTO) {
		weft_tcp_link_broken(link, err);
	} else if (err == -ENOMEM || (err == -EAGAIN && !keep_rest(link))) {
		tcp->reader = link;
		weft_tcp_link_schedule(link);
	}
}

/* Prepares the shared buffer so that every frame in it starts at a multiple of eight. */
static size_t plan_read(struct weft_tcp_link *link, struct iovec *iov, size_t *direct)
{
	const struct weft_tcp_incoming *slice = &link->incoming;
	struct weft_tcp *tcp = link->tcp;
	size_t count = 0;

	*direct = slice->op ? slice->payload_left : 0;
	if (*direct)
		count = weft_iov_slice(weft_op_iov(slice->op), slice->op->offset, *direct, iov);
	tcp->start = -(slice->payload_left - *direct + slice->tail_left) % 8;
	tcp->end = tcp->start + (link->kept ? link->kept_size : 0);
	iov[count] = (struct iovec){tcp->in + tcp->end, sizeof(tcp->in) - tcp->end};
	if (!weft_list_empty(&link->fetching) && !link->kept && slice->payload_left == *direct)
		iov[count].iov_len = READ_AHEAD;
	return count + 1;
}

static void connection_ended(struct weft_tcp_link *link, int code)
{
	if (code == ETIMEDOUT)
		weft_peer_note(link->base.peer, "tcp: its host has gone silent (WEFT_TCP_TIMEOUT)");
	else if (code && code != ECONNRESET)
		weft_peer_note(link->base.peer, "tcp: %s", strerror(code));
	weft_link_end(&link->base, WEFT_LINK_CLOSED, -ECONNRESET);
}

bool weft_tcp_read(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;
	struct iovec iov[WEFT_IOV_MAX + 1];
	size_t direct;

	if (tcp->reader)
		take_frames(tcp->reader);
	if (tcp->reader || link->base.stage >= WEFT_LINK_CLOSED)
		return false;
	struct msghdr message = {.msg_iov = iov, .msg_iovlen = plan_read(link, iov, &direct)};
	ssize_t size = direct ? recvmsg(link->watch.fd, &message, 0)
			      : recv(link->watch.fd, iov->iov_base, iov->iov_len, 0);

	if (size < 0 && (errno == EAGAIN || errno == ENOMEM))
		return false;
	if (size <= 0) {
		connection_ended(link, size ? errno : 0);
		return true;
	}
	if (link->kept)
		memcpy(tcp->in + tcp->start, link->kept, link->kept_size);
	weft_tcp_drop_input(link);
	direct = weft_min(direct, (size_t)size);
	advance_slice(&link->incoming, direct);
	tcp->end += (size_t)size - direct;
	take_frames(link);
	return true;
}
