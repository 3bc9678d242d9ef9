#include "core/rendezvous.h"

#include "core/borrow.h"
#include "core/send.h"
#include "core/staging.h"
#include "core/unexpected.h"

/* An RTS's credit returns at once, so only this bounds a peer that ignores its send queue. */
#define ANNOUNCED_MAX (2 * WEFT_SEND_QUEUE_MAX)

_Static_assert(sizeof(struct weft_rts) <= WEFT_BLOCK_HEADROOM, "its detail is the block's payload");

static void tell(struct weft_link *link, enum weft_frame_kind kind, uint64_t token, int status)
{
	/* A link that ends tells the peer why, and more exactly. */
	if (!link->status)
		weft_tx_control(link->peer, (struct weft_header){.kind = kind,
								 .token = token,
								 .imm = (uint64_t)-status});
}

/* The sending side. */

void weft_tx_withdraw(struct weft_link *link, struct weft_op *op, int status)
{
	uint64_t token = op->header.token;
	bool told = op->send.stopped || (op->flags & WEFT_OP_PART);

	weft_list_detach(&op->link);
	weft_tx_done(op, status);
	/* To the receiver, a send that ends for any other cause is cancelled. */
	if (!told)
		tell(link, WEFT_FRAME_WITHDRAW, token,
		     status == -EFAULT || status == -EIO ? status : 0);
}

void weft_rendezvous_end_send(struct weft_op *op)
{
	op->header.kind = WEFT_FRAME_MESSAGE;
	op->peer->large -= !op->send.borrowed;
	if (op->protocol->tx.release)
		op->protocol->tx.release(op->peer->link, op);
	if (op->send.staged)
		weft_stage_end_send(op);
}

int weft_tx_find_announced(struct weft_link *link, uint64_t token, uint64_t offset, uint64_t length,
			   struct weft_op **op)
{
	*op = weft_op_find(link->peer, token, WEFT_OP_SENDING);
	if (*op && (!(*op)->send.announced || !length ||
		    !weft_within((*op)->header.length, offset, length)))
		return weft_fail(-EPROTO, "it asked for bytes that were not announced");
	return 0;
}

void weft_tx_stream(struct weft_link *link, struct weft_op *op, const struct weft_header *cts)
{
	op->send.announced = false;
	op->send.receive_token = cts->tag;
	op->transfer.length = cts->length;
	op->transfer.moved = 0;
	weft_list_move(&link->pushing, &op->link);
	link->ops->schedule(link);
}

static int take_cts(struct weft_link *link, const struct weft_header *cts)
{
	struct weft_op *op;
	int err = weft_tx_find_announced(link, cts->token, cts->imm ? cts->imm - 1 : 0, cts->length,
					 &op);

	if (err || !op)
		return err;
	if (op->send.unreadable) {
		weft_op_cancel(op, -EFAULT);
		return 0;
	}
	if (cts->imm)
		return weft_stage_serve_part(op, cts);
	if (op->send.staged || (weft_op_is_on_gpu(op) && !op->protocol->tx.answers_cts))
		return weft_fail(-EPROTO,
				 "it asked for a whole message that can only come in parts");
	if (!op->protocol->tx.answers_cts)
		op->protocol = link->ops->stream;
	weft_tx_stream(link, op, cts);
	return 0;
}

static void take_stop(struct weft_link *link, const struct weft_header *stop)
{
	struct weft_op *op = weft_op_find(link->peer, stop->token, WEFT_OP_SENDING);

	if (!op || op->header.kind != WEFT_FRAME_RTS)
		return;
	op->send.stopped = true;
	op->protocol->tx.cancel(link, op, weft_status_from_peer(stop->imm));
}

/* The receiving side. */

static struct weft_link *link_of(const struct weft_rts *rts)
{
	return (struct weft_link *)rts->node.key.source;
}

int weft_rts_create(struct weft_link *link, uint64_t token, const struct weft_protocol *protocol,
		    struct iovec detail, struct weft_rts **out)
{
	struct weft_endpoint *endpoint = link->peer->endpoint;

	if (!token || link->announced == ANNOUNCED_MAX)
		return weft_fail(
			-EPROTO,
			"it announced a message with no token, or more than a send queue holds");
	struct weft_rts *rts = weft_block_get(&endpoint->blocks, detail.iov_len);

	if (!rts)
		return weft_fail_memory();
	*rts = (struct weft_rts){.node.key = {.tag = token, .source = link},
				 .protocol = protocol,
				 .detail_size = detail.iov_len};
	weft_copy_any(weft_rts_detail(rts), detail.iov_base, detail.iov_len);
	weft_keyq_add(&endpoint->announced, &rts->node);
	link->announced++;
	*out = rts;
	return 0;
}

void weft_rts_free(struct weft_rts *rts)
{
	struct weft_endpoint *endpoint = link_of(rts)->peer->endpoint;

	link_of(rts)->announced--;
	link_of(rts)->fetching -= rts->receive != NULL;
	weft_keyq_remove(&endpoint->announced, &rts->node);
	weft_block_put(&endpoint->blocks, rts, rts->detail_size);
}

bool weft_rts_is_withdrawn(struct weft_rts *rts)
{
	return link_of(rts)->status || rts->withdrawn ||
	       (rts->protocol->rx.withdrawn && rts->protocol->rx.withdrawn(link_of(rts), rts));
}

/* Returns the status that stands. */
static int stop_sender(struct weft_rts *rts, int status)
{
	struct weft_link *link = link_of(rts);

	if (rts->protocol->rx.release)
		return rts->protocol->rx.release(link, rts, status);
	if (!rts->withdrawn)
		tell(link, WEFT_FRAME_STOP, weft_rts_token(rts),
		     weft_status_for_peer(link->peer, status));
	return status;
}

void weft_rts_decline(struct weft_rts *rts, int status)
{
	stop_sender(rts, status);
	weft_rts_free(rts);
}

void weft_rx_stop(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	weft_rx_done(op, op->recv.rts ? stop_sender(op->recv.rts, status) : status);
}

void weft_rx_start(struct weft_op *op, const struct weft_protocol *protocol)
{
	struct weft_link *link = op->peer->link;

	op->protocol = protocol;
	op->transfer = (struct weft_transfer){.length = op->done.length};
	if (unlikely(weft_rx_needs_view(op)) && !link->status && !weft_borrow_start(op))
		return;
	if (unlikely(weft_rx_involves_gpu(op)) && !protocol->rx.reaches_gpus)
		op->protocol = &weft_staged;
	if (link->status || !op->transfer.length)
		weft_rx_stop(link, op, link->status);
	else
		op->protocol->rx.start(link, op);
}

void weft_rx_fetch(struct weft_op *op, struct weft_rts *rts)
{
	op->state = WEFT_OP_FETCHING;
	op->recv.rts = rts;
	rts->receive = op;
	rts->message = NULL;
	link_of(rts)->fetching++;
	weft_rx_start(op, rts->protocol);
}

void weft_rx_send_cts(struct weft_link *link, struct weft_op *op)
{
	weft_tx_control(link->peer, (struct weft_header){.kind = WEFT_FRAME_CTS,
							 .tag = weft_op_token(op),
							 .length = op->transfer.length,
							 .token = weft_rts_token(op->recv.rts)});
}

void weft_rx_send_stop(struct weft_link *link, uint64_t token)
{
	tell(link, WEFT_FRAME_STOP, token, 0);
}

void weft_rx_stream(struct weft_link *link, struct weft_op *op)
{
	op->protocol = link->ops->stream;
	op->transfer.moved = 0;
	weft_rx_send_cts(link, op);
}

int weft_rx_find_streamed(struct weft_link *link, uint64_t token, size_t size, struct weft_op **op)
{
	*op = weft_op_find(link->peer, token, WEFT_OP_FETCHING);
	if (*op && ((*op)->protocol != link->ops->stream ||
		    !weft_within((*op)->transfer.length, (*op)->transfer.moved, size)))
		return weft_fail(-EPROTO, "it sent more than was asked for");
	return 0;
}

void weft_rx_count_data(struct weft_link *link, struct weft_op *op, size_t size)
{
	op->transfer.moved += size;
	if (op->transfer.moved < op->transfer.length)
		return;
	/* A send is done with its last DATA, unless its protocol has a release to wait for. */
	if (op->recv.rts && op->recv.rts->protocol->rx.release)
		weft_rx_stop(link, op, 0);
	else
		weft_rx_done(op, 0);
}

int weft_rx_take_data(struct weft_link *link, uint64_t token, const void *data, size_t size)
{
	struct weft_op *op;
	int err = weft_rx_find_streamed(link, token, size, &op);

	if (err || !op)
		return err;
	weft_iov_scatter(weft_op_iov(op), op->transfer.moved, data, size);
	weft_rx_count_data(link, op, size);
	return 0;
}

static void take_withdraw(struct weft_link *link, const struct weft_header *withdraw)
{
	struct weft_rts *rts = weft_keyq_find(&link->peer->endpoint->announced, struct weft_rts,
					      node, .tag = withdraw->token, .source = link);

	if (!rts)
		return;
	rts->withdrawn = withdraw->imm ? weft_status_from_peer(withdraw->imm) : -ECANCELED;
	if (rts->receive)
		weft_op_cancel(rts->receive, rts->withdrawn);
	else
		weft_message_withdrawn(rts->message, rts->withdrawn);
}

int weft_rendezvous_take(struct weft_link *link, const struct weft_header *header)
{
	if (header->kind == WEFT_FRAME_CTS)
		return take_cts(link, header);
	if (header->kind == WEFT_FRAME_STOP)
		take_stop(link, header);
	else if (header->kind == WEFT_FRAME_WITHDRAW)
		take_withdraw(link, header);
	else
		return weft_fail(-EPROTO, "it sent a control frame of kind %u", header->kind);
	return 0;
}
