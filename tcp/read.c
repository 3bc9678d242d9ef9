/* Reading frames: small ones through the shared buffer, and large ones straight into place. */
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "tcp/link.h"

/* While DATA is expected, no more than this of it lands in the shared buffer. */
#define READ_AHEAD (4 * WEFT_KIB)
#define DIRECT_READ_AHEAD (WEFT_TCP_FRAME_SIZE(WEFT_DIRECT_PREFIX_MAX) + WEFT_KIB)
/* After a read this long, a link leaves the ring for so many shorter ones. */
#define BULK_READ (16 * WEFT_KIB)
#define BULK_FOR 16
#define PAGE_MIN (4 * WEFT_KIB)

_Static_assert(sizeof(((struct weft_tcp *)0)->in) <= WEFT_BLOCK_MAX,
	       "a block holds whatever is left of a read");
_Static_assert(WEFT_ACTIVE_MAX <= WEFT_TCP_EAGER_MAX, "an active message is one frame");

static int take_bye(struct weft_link *link, void *frame)
{
	const struct weft_tcp_head *head = frame;

	weft_link_end(link, WEFT_LINK_CLOSED, head->imm == ESHUTDOWN ? -ESHUTDOWN : -ECONNABORTED);
	return 0;
}

static const struct weft_protocol *const protocols[] = {
	[WEFT_FRAME_MESSAGE] = &weft_tcp_eager.base,
	[WEFT_FRAME_RTS] = &weft_tcp_rendezvous.base,
	[WEFT_FRAME_CTS] = &weft_tcp_rendezvous.base,
	[WEFT_FRAME_DATA] = &weft_tcp_rendezvous.base,
	[WEFT_FRAME_STOP] = &weft_tcp_rendezvous.base,
	[WEFT_FRAME_WITHDRAW] = &weft_tcp_rendezvous.base,
	[WEFT_TCP_BYE] = &(const struct weft_protocol){.rx.take = take_bye},
	[WEFT_TCP_DIRECT] = &weft_tcp_direct.base,
	[WEFT_TCP_STRIPES] = &(const struct weft_protocol){.rx.take = weft_tcp_stripes_take},
	[WEFT_TCP_EARLY] = &weft_tcp_early.base,
	[WEFT_TCP_PERMIT] = &weft_tcp_early.base,
};

/* Its data does not have to be in the buffer before it is taken. */
static bool is_large(const struct weft_tcp_head *head)
{
	return head->kind == WEFT_FRAME_DATA || head->kind == WEFT_TCP_DIRECT ||
	       head->kind == WEFT_TCP_EARLY;
}

static int check_head(const struct weft_tcp_head *head)
{
	uint32_t limit = 0;

	if (head->kind == WEFT_FRAME_MESSAGE)
		limit = WEFT_TCP_EAGER_MAX;
	else if (head->kind == WEFT_FRAME_DATA || head->kind == WEFT_TCP_EARLY)
		limit = WEFT_TCP_DATA_MAX;
	else if (head->kind == WEFT_TCP_DIRECT)
		limit = (uint32_t)head->length + WEFT_DIRECT_DATA_MAX;
	if (head->kind >= WEFT_COUNT(protocols) || head->size > limit ||
	    (head->stripes && !is_large(head)) ||
	    (head->kind == WEFT_TCP_DIRECT &&
	     (head->length > weft_min(head->size, WEFT_DIRECT_PREFIX_MAX) || head->length % 8)))
		return weft_fail(-EPROTO, "it sent a frame of kind %u with %u bytes", head->kind,
				 head->size);
	return 0;
}

/*
 * The start of a DATA frame is copied by the CPU, which would crash where the kernel says EFAULT.
 * So the kernel writes to each page first: FIONREAD is a cheap call that stores through a pointer.
 */
static bool is_unwritable(const struct weft_tcp_link *link, const struct weft_op *op, size_t size)
{
	struct iovec pieces[WEFT_IOV_MAX];

	for (size_t i = weft_iov_slice(weft_op_iov(op), op->transfer.moved, size, pieces); i--;) {
		char *at = pieces[i].iov_base, *end = at + pieces[i].iov_len;

		for (; at + sizeof(int) <= end; at += PAGE_MIN - (uintptr_t)at % PAGE_MIN)
			if (ioctl(link->stream.watch.fd, FIONREAD, at) && errno == EFAULT)
				return true;
	}
	return false;
}

/* Takes what the buffer has of the half-read DATA frame. */
static void take_data_bytes(struct weft_tcp_link *link)
{
	struct weft_tcp_incoming *data = &link->incoming;
	struct weft_tcp *tcp = link->tcp;
	size_t payload = weft_min(data->payload_left, tcp->end - tcp->start);
	size_t tail = weft_min(data->tail_left, tcp->end - tcp->start - payload);

	/* Others may be reading a region meanwhile, and must not see the probes. */
	if (data->op && !link->base.arriving && !link->stream.tls &&
	    is_unwritable(link, data->op, payload))
		weft_op_cancel(data->op, -EFAULT);
	if (data->op)
		weft_iov_scatter(weft_op_iov(data->op), data->op->transfer.moved,
				 tcp->in + tcp->start, payload);
	weft_tcp_incoming_advance(data, payload);
	data->tail_left -= tail;
	tcp->start += payload + tail;
	if (data->tail_left)
		return;
	if (link->base.arriving) {
		data->op = NULL;
		weft_direct_arrived(&link->base, tcp->in[tcp->start - 1] ? 0 : -EFAULT);
	} else {
		weft_tcp_end_data(link, tcp->in[tcp->start - 1]);
	}
}

/* Returns -EAGAIN if the next frame is not whole yet. */
static int take_frame(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;
	struct weft_tcp_head *head = (void *)(tcp->in + tcp->start);

	if (tcp->end - tcp->start < sizeof(*head))
		return -EAGAIN;
	size_t size = is_large(head) ? sizeof(*head) + weft_tcp_prefix_size(head)
				     : WEFT_TCP_FRAME_SIZE(head->size);
	int err = check_head(head);

	if (err)
		return err;
	if (tcp->end - tcp->start < size)
		return -EAGAIN;
	link->direct_expected -= link->direct_expected > 0;
	if (is_large(head) || tcp->in[tcp->start + size - 1])
		err = protocols[head->kind]->rx.take(&link->base, head);
	if (err)
		return err;
	tcp->start += size;
	weft_tcp_stripes_consider(link, link->incoming.payload_left);
	if (!head->stripes)
		return 0;
	weft_tcp_read_later(link);
	return weft_tcp_pieces_plan_read(link, head->stripes);
}

static size_t block_payload(size_t size)
{
	return size > WEFT_BLOCK_HEADROOM ? size - WEFT_BLOCK_HEADROOM : 0;
}

/* Frees the shared buffer of the holder's bytes. Returns false if there is no memory. */
static bool evict_holder(struct weft_tcp *tcp)
{
	struct weft_tcp_link *link = tcp->holder;

	link->kept_size = tcp->end - tcp->start;
	link->kept =
		weft_block_get(&tcp->transport.endpoint->blocks, block_payload(link->kept_size));
	if (!link->kept)
		return false;
	memcpy(link->kept, tcp->in + tcp->start, link->kept_size);
	tcp->holder = NULL;
	return true;
}

void weft_tcp_drop_input(struct weft_tcp_link *link)
{
	if (link->tcp->reader == link)
		link->tcp->reader = NULL;
	if (link->tcp->holder == link)
		link->tcp->holder = NULL;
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
		if (link->incoming.stripes)
			err = -EAGAIN;
		else if (link->incoming.tail_left)
			take_data_bytes(link);
		else
			err = take_frame(link);
	}
	tcp->reader = NULL;
	if (err == -EPROTO) {
		weft_tcp_link_broken(link, err);
	} else if (err == -EAGAIN) {
		tcp->holder = link;
	} else if (err == -ENOMEM) {
		tcp->reader = link;
		weft_tcp_read_later(link);
	}
}

/* Places what the link has so far, so that its frames fit and start at multiples of eight. */
static void prepare_buffer(struct weft_tcp_link *link, size_t direct)
{
	struct weft_tcp *tcp = link->tcp;

	size_t start = -(link->incoming.payload_left - direct + link->incoming.tail_left) % 8;
	size_t size = link->kept ? link->kept_size : 0;

	if (tcp->holder == link) {
		if (tcp->start % 8 == start && tcp->start <= sizeof(tcp->in) / 2)
			return;
		size = tcp->end - tcp->start;
		memmove(tcp->in + start, tcp->in + tcp->start, size);
	}
	tcp->start = start;
	tcp->end = start + size;
}

/* The shared buffer has got @size new bytes. */
static void take_buffer(struct weft_tcp_link *link, size_t size)
{
	struct weft_tcp *tcp = link->tcp;

	if (link->kept)
		memcpy(tcp->in + tcp->start, link->kept, link->kept_size);
	weft_tcp_drop_input(link);
	tcp->end += size;
	take_frames(link);
}

/* Only the kernel's copy tells of a bad buffer, so bytes from the ring do not go straight there. */
static bool goes_straight(const struct weft_tcp_link *link)
{
	return link->incoming.op && !weft_op_is_packed(link->incoming.op) &&
	       (link->stream.tls || !weft_tcp_stream_is_on_ring(&link->stream));
}

static size_t plan_read(struct weft_tcp_link *link, struct iovec *iov, size_t *direct)
{
	const struct weft_tcp_incoming *data = &link->incoming;
	struct weft_tcp *tcp = link->tcp;
	size_t count = 0;

	*direct = goes_straight(link) ? data->payload_left : 0;
	if (*direct)
		count = weft_iov_slice(weft_op_iov(data->op), data->op->transfer.moved, *direct,
				       iov);
	prepare_buffer(link, *direct);
	iov[count] = (struct iovec){tcp->in + tcp->end, sizeof(tcp->in) - tcp->end};
	if (data->payload_left != *direct)
		return count + 1;
	if (link->base.fetching && tcp->start == tcp->end)
		iov[count].iov_len = READ_AHEAD;
	if ((link->direct_expected || link->base.peer->rma.direct_reads) &&
	    tcp->end - tcp->start < DIRECT_READ_AHEAD)
		iov[count].iov_len = DIRECT_READ_AHEAD;
	return count + 1;
}

static bool read_stream(struct weft_tcp_link *link)
{
	struct iovec iov[WEFT_TCP_IOV_MAX];
	size_t direct, count = plan_read(link, iov, &direct);
	ssize_t size = weft_tcp_stream_read(&link->stream, (struct weft_iov){iov, count}, direct);

	if (size < 0 && errno == EFAULT && direct) {
		weft_op_cancel(link->incoming.op, -EFAULT);
		return true;
	}
	if (size <= 0)
		return weft_tcp_stream_has_ended(&link->stream, size);
	direct = weft_min(direct, (size_t)size);
	weft_tcp_incoming_advance(&link->incoming, direct);
	take_buffer(link, (size_t)size - direct);
	if ((size_t)size >= BULK_READ || link->incoming.tail_left)
		link->bulk = BULK_FOR;
	else
		link->bulk -= link->bulk > 0;
	return true;
}

static bool read_pieces(struct weft_tcp_link *link)
{
	bool came = weft_tcp_pieces_read(link);

	if (!link->incoming.stripes) {
		prepare_buffer(link, 0);
		take_buffer(link, 0);
	}
	return came;
}

bool weft_tcp_read(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;

	link->unread = false;
	if (tcp->reader)
		take_frames(tcp->reader);
	if (link->base.stage >= WEFT_LINK_CLOSED)
		return false;
	if (tcp->reader || (tcp->holder && tcp->holder != link && !evict_holder(tcp))) {
		weft_tcp_read_later(link);
		return false;
	}
	bool came = link->incoming.stripes ? read_pieces(link) : read_stream(link);

	if (!link->incoming.stripes && weft_tcp_stream_has_input(&link->stream))
		weft_tcp_read_later(link);
	return came;
}
