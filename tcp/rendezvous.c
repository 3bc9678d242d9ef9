/*
 * The rendezvous protocol. After the receiver's CTS the payload follows in DATA frames, straight
 * from and into the users' buffers, and other frames pass between those.
 */
#include "tcp/link.h"

static size_t push(struct weft_link *link, struct weft_op *op)
{
	struct weft_tcp_head head = {
		.kind = WEFT_FRAME_DATA,
		.size = (uint32_t)weft_min(op->transfer.length - op->transfer.moved,
					   weft_op_is_packed(op) ? WEFT_TCP_BATCH_SIZE
								 : WEFT_TCP_DATA_MAX),
		.tag = op->send.receive_token};

	weft_tcp_write_frame(weft_tcp_link_of(link), op, head, op->transfer.moved);
	return head.size;
}

static void written(struct weft_tcp_link *link, struct weft_op *op,
		    const struct weft_tcp_head *head)
{
	(void)link;
	op->send.announced = head->kind == WEFT_FRAME_RTS;
	op->transfer.moved += head->size;
	if (op->send.announced ||
	    (head->kind == WEFT_FRAME_DATA && op->transfer.moved < op->transfer.length))
		return;
	weft_list_detach(&op->link);
	weft_tx_done(op, 0);
}

static void cancel_send(struct weft_link *link, struct weft_op *op, int status)
{
	if (weft_tcp_retract(weft_tcp_link_of(link), op))
		weft_tx_unsent(op, status);
	else
		weft_tx_withdraw(link, op, status);
}

static int take(struct weft_link *base, void *frame)
{
	struct weft_tcp_incoming *incoming = &weft_tcp_link_of(base)->incoming;
	const struct weft_tcp_head *head = frame;
	struct weft_header header = weft_tcp_header_of(head);
	struct weft_op *op;

	if (head->kind == WEFT_FRAME_RTS) {
		weft_tcp_note_rts(weft_tcp_link_of(base), &header);
		return weft_rx_announce(base, &header, &weft_tcp_rendezvous.base,
					(struct iovec){0});
	}
	if (head->kind != WEFT_FRAME_DATA)
		return weft_rendezvous_take(base, &header);
	int err = weft_rx_find_streamed(base, head->tag, head->size, &op);

	if (!err)
		*incoming = (struct weft_tcp_incoming){op, head->size, WEFT_TCP_TAIL(head->size)};
	return err;
}

/* After a void frame the receive waits for the WITHDRAW that follows, which names the cause. */
void weft_tcp_end_data(struct weft_tcp_link *link, bool valid)
{
	struct weft_op *op = link->incoming.op;

	link->incoming.op = NULL;
	if (op && valid && op->transfer.moved == op->transfer.length)
		weft_rx_done(op, 0);
}

void weft_tcp_cancel_receive(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);

	if (link->incoming.op == op)
		link->incoming.op = NULL;
	weft_rx_stop(base, op, status);
}

const struct weft_tcp_protocol weft_tcp_rendezvous = {
	.base.name = "tcp-rendezvous",
	.base.tally = WEFT_TALLY(1),
	.base.tx = {.start = weft_tcp_post, .advance = push, .cancel = cancel_send},
	.base.rx = {.take = take, .start = weft_rx_stream, .cancel = weft_tcp_cancel_receive},
	.written = written,
};
