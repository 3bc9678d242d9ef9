/*
 * The long protocol: after the receiver's CTS the payload follows in packets, as fast as the
 * receiver's acknowledgements hand the window back.
 */
#include "efa/protocols.h"

/* The part of the window that DATA leaves to other packets. */
#define RESERVE (WEFT_EFA_WINDOW / 8)

void weft_efa_announce(struct weft_efa_link *link, struct weft_op *op, struct iovec source)
{
	op->send.announced = true;
	weft_copy_any(weft_efa_post_packet(link, WEFT_EFA_RTS, &op->header, source.iov_len),
		      source.iov_base, source.iov_len);
	weft_efa_ring(link->efa, op->flags & WEFT_MORE);
}

static bool start(struct weft_link *link, struct weft_op *op)
{
	if (!weft_efa_may_send(weft_efa_link_of(link), 1))
		return false;
	weft_efa_announce(weft_efa_link_of(link), op, (struct iovec){0});
	return true;
}

static size_t advance(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	size_t size = weft_min(op->transfer.length - op->transfer.moved, WEFT_EFA_PAYLOAD_MAX);
	struct weft_header header = {.tag = op->send.receive_token};

	link->blocked |= weft_efa_window_left(link) <= RESERVE;
	if (weft_efa_window_left(link) <= RESERVE || !weft_efa_may_send(link, 1))
		return 0;
	weft_iov_gather(weft_efa_post_packet(link, WEFT_EFA_DATA, &header, size), weft_op_iov(op),
			op->transfer.moved, size);
	op->transfer.moved += size;
	if (op->transfer.moved == op->transfer.length) {
		weft_list_detach(&op->link);
		weft_efa_fly(link, op);
	}
	return size;
}

void weft_efa_push(struct weft_efa_link *link)
{
	/* The device starts on the first packets while the next are copied. */
	while (weft_tx_advance(&link->base))
		if (link->efa->posted_count >= RESERVE)
			weft_efa_ring_now(link->efa);
}

static void cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (weft_efa_send_state_of(op)->flying)
		weft_efa_cancel_flight(link, op, status);
	else
		weft_tx_withdraw(link, op, status);
}

static int take_data(struct weft_link *link, void *frame)
{
	const struct weft_efa_packet *packet = ((struct weft_efa_arrival *)frame)->packet;

	return weft_rx_take_data(link, packet->tag, packet + 1, weft_efa_payload_size(frame));
}

const struct weft_protocol weft_efa_long = {
	.name = "efa-long",
	.tally = WEFT_TALLY(3),
	.tx = {.start = start,
	       .advance = advance,
	       .cancel = cancel,
	       .release = weft_efa_unpin_source},
	.rx = {.take = take_data, .start = weft_rx_stream, .cancel = weft_rx_stop},
};
