/* A frame's pieces move side by side, each straight from and into the users' buffers. */
#include <poll.h>

#include "tcp/link.h"

static struct weft_tcp_piece piece_of(uint8_t mask, unsigned index, size_t size)
{
	size_t count = (size_t)__builtin_popcount(mask);
	size_t place = (size_t)__builtin_popcount(mask & ((1U << index) - 1));
	size_t start = size * place / count, end = size * (place + 1) / count;

	return (struct weft_tcp_piece){start, mask >> index & 1 ? end - start : 0};
}

static void advance(struct weft_tcp_piece *piece, size_t size)
{
	piece->offset += size;
	piece->left -= size;
}

uint8_t weft_tcp_pieces_plan_write(struct weft_tcp_link *link, size_t size)
{
	struct weft_tcp_stripes *stripes = link->stripes;

	if (!stripes || size < WEFT_TCP_STRIPED_MIN || __builtin_popcount(stripes->usable) < 2)
		return 0;
	for (unsigned i = 0; i < stripes->count; i++)
		stripes->at[i].out = piece_of(stripes->usable, i, size);
	return stripes->usable;
}

bool weft_tcp_pieces_write(struct weft_tcp_link *link, struct weft_iov frame, size_t offset,
			   size_t *written)
{
	for (unsigned i = 0; i < link->stripes->count; i++) {
		struct weft_tcp_stripe *stripe = &link->stripes->at[i];

		if (!stripe->out.left || stripe->stream.blocked)
			continue;
		ssize_t size = weft_tcp_stream_write(&stripe->stream, frame,
						     offset + stripe->out.offset, stripe->out.left);

		if (size < 0)
			return false;
		advance(&stripe->out, (size_t)size);
		*written += (size_t)size;
	}
	return true;
}

bool weft_tcp_pieces_are_blocked(const struct weft_tcp_link *link)
{
	bool waits = false;

	for (unsigned i = 0; i < link->stripes->count; i++) {
		const struct weft_tcp_stripe *stripe = &link->stripes->at[i];

		if (stripe->out.left && !stripe->stream.blocked)
			return false;
		waits |= stripe->out.left > 0;
	}
	return waits;
}

int weft_tcp_pieces_plan_read(struct weft_tcp_link *link, uint8_t mask)
{
	struct weft_tcp_stripes *stripes = link->stripes;

	if (!stripes || (mask & ~stripes->connected) || !link->incoming.payload_left)
		return weft_fail(-EPROTO, "it sent data over connections that the link lacks");
	for (unsigned i = 0; i < stripes->count; i++)
		stripes->at[i].in = piece_of(mask, i, link->incoming.payload_left);
	link->incoming.stripes = mask;
	return 0;
}

/* A packer gets one piece after another: Open MPI's crashes if it has to jump into an element. */
static bool is_to_be_read(const struct weft_tcp_link *link, unsigned index)
{
	if (link->incoming.op && weft_op_is_packed(link->incoming.op))
		for (unsigned i = 0; i < index; i++)
			if (link->stripes->at[i].in.left)
				return false;
	return link->stripes->at[index].in.left;
}

/* What has no plain buffer to go to passes through the one for writing, which is free here. */
static bool read_piece(struct weft_tcp_link *link, struct weft_tcp_stripe *stripe)
{
	struct weft_op *op = link->incoming.op;
	size_t offset = op ? op->transfer.moved + stripe->in.offset : 0, size = stripe->in.left;
	struct iovec buffers[WEFT_TCP_IOV_MAX];
	struct weft_iov to = {buffers, 1};

	if (op && !weft_op_is_packed(op))
		to.count = weft_iov_slice(weft_op_iov(op), offset, size, buffers);
	else
		*buffers = (struct iovec){link->tcp->out,
					  size = weft_min(size, sizeof(link->tcp->out))};
	ssize_t result = weft_tcp_stream_read(&stripe->stream, to, size);

	if (result < 0 && errno == EFAULT && op) {
		weft_op_cancel(op, -EFAULT);
		return true;
	}
	if (result <= 0)
		return weft_tcp_stream_has_ended(&stripe->stream, result);
	if (op && weft_op_is_packed(op))
		weft_iov_scatter(weft_op_iov(op), offset, link->tcp->out, (size_t)result);
	advance(&stripe->in, (size_t)result);
	if (stripe->in.left && weft_tcp_stream_has_input(&stripe->stream))
		weft_tcp_read_later(link);
	return true;
}

bool weft_tcp_pieces_read(struct weft_tcp_link *link)
{
	struct weft_tcp_incoming *incoming = &link->incoming;
	bool came = false, whole = true;

	for (unsigned i = 0; i < link->stripes->count; i++) {
		struct weft_tcp_stripe *stripe = &link->stripes->at[i];

		if (is_to_be_read(link, i))
			came |= read_piece(link, stripe);
		whole &= !stripe->in.left;
	}
	if (whole) {
		weft_tcp_incoming_advance(incoming, incoming->payload_left);
		incoming->stripes = 0;
	}
	return came;
}

void weft_tcp_stripes_watch(struct weft_tcp_link *link)
{
	for (unsigned i = 0; i < link->stripes->count; i++) {
		struct weft_tcp_stripe *stripe = &link->stripes->at[i];
		bool reads = is_to_be_read(link, i) && link->base.stage < WEFT_LINK_CLOSED &&
			     !weft_tcp_is_hot(link);
		bool writes = stripe->stream.blocked && link->base.stage < WEFT_LINK_DRAINING;

		weft_tcp_stream_watch(&stripe->stream,
				      (reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
	}
}
