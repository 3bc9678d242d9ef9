/*
 * The rendezvous protocol: the sender offers, the receiver says go, and the payload follows in
 * slices between which other frames pass. Each side names its operation by a token, so a frame for
 * one that has ended finds nothing and is dropped.
 */
#include "tcp/link.h"

static struct weft_op *find(struct weft_tcp_link *link, uint64_t token, enum weft_op_state state)
{
	struct weft_op *op = weft_op_from_token(&link->tcp->transport.endpoint->ops, token);

	if (!op || op->state != state || op->peer != link->base.peer)
		return NULL;
	return op->protocol == &weft_tcp_rendezvous ? op : NULL;
}

static void tell(struct weft_tcp_link *link, enum weft_tcp_frame_kind kind, uint64_t token,
		 int status)
{
	/* A link that ends tells the peer why, and more exactly. */
	if (!link->base.status)
		weft_tcp_post_control(
			link, kind, (struct weft_header){.imm = (uint64_t)-status, .token = token});
}

static void cancel_send(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);

	weft_tcp_retract(link, op);
	if (op->step == WEFT_TCP_RTS) {
		weft_tx_unsent(op, status);
		return;
	}
	tell(link, WEFT_TCP_WITHDRAW, op->header.token, 0);
	weft_tx_done(op, status);
}

int weft_tcp_take_go(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	struct weft_op *op = find(link, head->token, WEFT_OP_SENDING);

	if (!op)
		return 0;
	if (op->step != WEFT_TCP_OFFERED || !head->length || head->length > op->header.length ||
	    (op->flags & WEFT_DEVICE))
		return weft_fail(-EPROTO, "it asked for what was not on offer");
	op->step = WEFT_TCP_DATA;
	op->handle = head->tag;
	op->done.length = head->length;
	weft_list_unlink(&op->link);
	weft_list_append(&link->pushing, &op->link);
	weft_tcp_link_schedule(link);
	return 0;
}

int weft_tcp_take_stop(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	struct weft_op *op = find(link, head->token, WEFT_OP_SENDING);

	if (op) {
		weft_tcp_retract(link, op);
		weft_tx_done(op, weft_status_from_peer(head->imm));
	}
	return 0;
}

int weft_tcp_take_offer(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	struct weft_header header = weft_tcp_header_of(head);

	if (!head->token)
		return weft_fail(-EPROTO, "it made an offer with no token");
	return weft_rx_announce(link->base.peer, &header, &weft_tcp_rendezvous, head->token);
}

static void decline(struct weft_link *base, uint64_t token, int status)
{
	if (token != weft_tcp_link_of(base)->withdrawing)
		tell(weft_tcp_link_of(base), WEFT_TCP_STOP, token,
		     weft_status_for_peer(base->peer, status));
}

static bool withdrawn(struct weft_link *base, uint64_t token)
{
	return base->status || token == weft_tcp_link_of(base)->withdrawing;
}

static void end_fetch(struct weft_tcp_link *link, struct weft_op *op, int status)
{
	if (link->incoming.op == op)
		link->incoming.op = NULL;
	weft_list_unlink(&op->link);
	weft_rx_done(op, status);
}

static void cancel_fetch(struct weft_link *base, struct weft_op *op, int status)
{
	decline(base, op->handle, status);
	end_fetch(weft_tcp_link_of(base), op, status);
}

static void fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);

	weft_list_append(&link->fetching, &op->link);
	if (link->base.status || !op->done.length)
		cancel_fetch(base, op, link->base.status);
	else
		weft_tcp_post_control(link, WEFT_TCP_CTS,
				      (struct weft_header){.tag = weft_op_token(op),
							   .length = op->done.length,
							   .token = op->handle});
}

int weft_tcp_take_withdraw(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	link->withdrawing = head->token;
	weft_rx_sweep(link->base.peer);
	weft_list_each (node, &link->fetching)
		if (weft_op_of(node)->handle == head->token)
			weft_op_cancel(weft_op_of(node), -ECANCELED);
	link->withdrawing = 0;
	return 0;
}

int weft_tcp_begin_slice(struct weft_tcp_link *link, const struct weft_tcp_head *head)
{
	struct weft_op *op = find(link, head->tag, WEFT_OP_FETCHING);

	if (op && head->size > op->done.length - op->offset)
		return weft_fail(-EPROTO, "it sent more than was asked for");
	link->incoming = (struct weft_tcp_incoming){op, head->size, WEFT_TCP_TAIL(head->size)};
	return 0;
}

void weft_tcp_end_slice(struct weft_tcp_link *link, bool valid)
{
	struct weft_op *op = link->incoming.op;

	link->incoming.op = NULL;
	if (op && (!valid || op->offset == op->done.length))
		end_fetch(link, op, valid ? 0 : -ECANCELED);
}

const struct weft_protocol weft_tcp_rendezvous = {
	.name = "tcp-rendezvous",
	.tally = 1,
	.tx.cancel = cancel_send,
	.rx = {fetch, cancel_fetch, decline, withdrawn},
};
