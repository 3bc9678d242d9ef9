/*
 * The long protocol: the receiver says go, and the payload follows in packets, as fast as the
 * receiver's acknowledgements hand the window back.
 */
#include "efa/protocols.h"

/* What of the window is left to other messages and to answers. */
#define RESERVE (WEFT_EFA_WINDOW / 8)

int weft_efa_take_go(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	struct weft_op *op = weft_efa_find(link, packet->token, WEFT_OP_SENDING);

	(void)size;
	if (!op)
		return 0;
	if (op->step != WEFT_EFA_OFFERED || !packet->length || packet->length > op->header.length ||
	    (op->flags & WEFT_DEVICE))
		return weft_fail(-EPROTO, "it asked for what was not on offer");
	weft_efa_end_loan(link, op);
	op->protocol = &weft_efa_long;
	op->step = WEFT_EFA_PUSHING;
	op->handle = packet->tag;
	op->done.length = packet->length;
	weft_list_unlink(&op->link);
	weft_list_append(&link->pushing, &op->link);
	weft_efa_link_schedule(link);
	return 0;
}

void weft_efa_push(struct weft_efa_link *link)
{
	while (!weft_list_empty(&link->pushing)) {
		if (weft_efa_window_left(link) <= RESERVE) {
			link->blocked = true;
			return;
		}
		if (!weft_efa_may_send(link, 1))
			return;
		struct weft_op *op = weft_op_of(link->pushing.next);
		size_t size = weft_min(op->done.length - op->offset, WEFT_EFA_PAYLOAD_MAX);
		struct weft_header header = {.tag = op->handle};

		weft_iov_gather(weft_efa_post_packet(link, WEFT_EFA_DATA, &header, size),
				weft_op_iov(op), op->offset, size);
		op->offset += size;
		weft_list_unlink(&op->link);
		/* Transfers take turns. */
		if (op->offset < op->done.length)
			weft_list_append(&link->pushing, &op->link);
		else
			weft_efa_fly(link, op);
		/* The device starts on these while the next are copied. */
		if (link->efa->posted_count >= RESERVE)
			weft_efa_ring_now(link->efa);
	}
}

int weft_efa_take_data(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	struct weft_op *op = weft_efa_find(link, packet->tag, WEFT_OP_FETCHING);

	if (!op)
		return 0;
	if (op->protocol != &weft_efa_long || size > op->done.length - op->offset)
		return weft_fail(-EPROTO, "it sent more than was asked for");
	weft_iov_scatter(weft_op_iov(op), op->offset, packet + 1, size);
	op->offset += size;
	if (op->offset == op->done.length)
		weft_efa_end_fetch(op, 0);
	return 0;
}

static void fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_offer *offer = weft_efa_offer_of(op->handle);

	offer->receive = op;
	base->peer->endpoint->awaits = true;
	if (link->base.status || !op->done.length)
		weft_efa_stop_fetch(base, op, link->base.status);
	else
		weft_efa_send_control(link, WEFT_EFA_CTS,
				      (struct weft_header){.tag = weft_op_token(op),
							   .length = op->done.length,
							   .token = offer->token});
}

const struct weft_protocol weft_efa_long = {
	.name = "efa-long",
	.tally = 3,
	.tx.cancel = weft_efa_cancel_offered,
	.rx = {fetch, weft_efa_stop_fetch, weft_efa_decline, weft_efa_withdrawn},
};
