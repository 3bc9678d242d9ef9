/*
 * Announced messages, by two protocols. With one the sender answers a CTS with DATA. With the other
 * the receiver copies slices from the sender's buffer now and then, or falls back to the first; or
 * it borrows that buffer.
 */
#include "core/borrow.h"
#include "wire.h"

/* It lasts as long as its wire, so that a frame can always name it. */
struct transfer {
	struct transfer *next;
	struct end *from;
	struct weft_op *send, *receive;
	struct chore sending, fetching;
	int withdrawn;
	int send_cancelled, receive_cancelled; /* Cancels that have yet to take effect. */
	bool falls_back;
	bool is_lendable;
	bool released;
	bool finished;
};

static const struct weft_protocol fetched;

static struct transfer **state_of(struct weft_op *send)
{
	return weft_protocol_state(struct transfer *, send);
}

static struct transfer *transfer_of(struct weft_rts *rts)
{
	return *(struct transfer **)weft_rts_detail(rts);
}

static bool announce(struct weft_link *link, struct weft_op *op)
{
	if (!end_find_room(end_of(link)))
		return false;
	op->send.announced = true;
	end_push(end_of(link),
		 (struct frame){
			 .kind = FRAME_ANNOUNCE, .header = op->header, .transfer = *state_of(op)},
		 (struct weft_iov){0});
	return true;
}

static size_t push(struct weft_link *link, struct weft_op *op)
{
	size_t left = op->transfer.length - op->transfer.moved;
	struct weft_header header = {.tag = op->send.receive_token,
				     .length = one_in(2) ? left : 1 + below(left)};
	struct iovec pieces[WEFT_IOV_MAX];

	if (!end_find_room(end_of(link)))
		return 0;
	insist(!weft_op_is_on_gpu(op), "the core has not staged a send");
	end_push(end_of(link), (struct frame){.kind = FRAME_DATA, .header = header},
		 (struct weft_iov){pieces, weft_iov_slice(weft_op_iov(op), op->transfer.moved,
							  header.length, pieces)});
	op->transfer.moved += header.length;
	if (op->transfer.moved == op->transfer.length) {
		weft_list_detach(&op->link);
		weft_tx_done(op, 0);
	}
	return header.length;
}

static void release_send(struct weft_link *link, struct weft_op *op)
{
	(void)link;
	weft_list_detach(&op->link);
	if (!*state_of(op))
		return;
	(*state_of(op))->send = NULL;
	weft_list_detach(&(*state_of(op))->sending.link);
}

const struct weft_protocol streaming = {
	.name = "wire-stream",
	.tx = {.start = announce,
	       .advance = push,
	       .cancel = weft_tx_withdraw,
	       .release = release_send},
	.rx = {.start = weft_rx_stream, .cancel = weft_rx_stop},
};

static void withdraw(struct transfer *transfer, int status)
{
	struct weft_link *link = &transfer->from->link;

	if (transfer->finished) {
		weft_tx_done(transfer->send, transfer->send_cancelled);
		return;
	}
	transfer->withdrawn = link->status ? link->status : -ECANCELED;
	weft_tx_withdraw(link, transfer->send,
			 transfer->send_cancelled ? transfer->send_cancelled : status);
}

static void give_up_send(struct chore *chore, int status)
{
	withdraw(weft_container_of(chore, struct transfer, sending), status);
}

static void cancel_send(struct weft_link *link, struct weft_op *op, int status)
{
	struct transfer *transfer = *state_of(op);

	if (transfer->send_cancelled)
		return;
	if (transfer->falls_back || op->send.staged || one_in(2)) {
		withdraw(transfer, status);
		return;
	}
	transfer->send_cancelled = status;
	end_schedule(end_of(link), &transfer->sending, after_a_while());
}

static int give_back(struct weft_link *link, struct weft_rts *rts, int status)
{
	struct transfer *transfer = transfer_of(rts);

	insist(!transfer->released, "the core answers an announcement twice");
	transfer->released = true;
	if (!status)
		status = transfer->withdrawn;
	transfer->finished = !status;
	if (!status || !link->status)
		end_push(end_of(link),
			 (struct frame){.kind = FRAME_RETURN,
					.status = weft_status_from_peer((
						uint64_t)-weft_status_for_peer(link->peer, status)),
					.transfer = transfer},
			 (struct weft_iov){0});
	return status;
}

static void end_fetch(struct transfer *transfer, int status)
{
	weft_list_detach(&transfer->fetching.link);
	weft_rx_stop(&transfer->from->other->link, transfer->receive, status);
}

static void copy_slice(struct transfer *transfer)
{
	struct weft_op *op = transfer->receive;
	size_t at = op->transfer.moved, left = op->transfer.length - at;
	size_t size = one_in(2) ? left : below(left + 1);
	struct iovec to[WEFT_IOV_MAX], from[WEFT_IOV_MAX];
	size_t to_count = weft_iov_slice(weft_op_iov(op), at, size, to);
	size_t from_count = weft_iov_slice(weft_op_iov(transfer->send), at, size, from);

	weft_iov_copy((struct weft_iov){to, to_count}, (struct weft_iov){from, from_count}, size);
	op->transfer.moved += size;
}

/* A fetch that was cancelled late still writes one slice. */
static void go_on_fetching(struct chore *chore, int status)
{
	struct transfer *transfer = weft_container_of(chore, struct transfer, fetching);
	const struct weft_transfer *progress = &transfer->receive->transfer;

	if (!status && !(status = transfer->withdrawn))
		copy_slice(transfer);
	if (transfer->receive_cancelled)
		status = transfer->receive_cancelled;
	if (status || progress->moved == progress->length)
		end_fetch(transfer, status);
	else
		chore->due = after_a_while();
}

static void fetch(struct weft_link *link, struct weft_op *op)
{
	struct transfer *transfer = transfer_of(op->recv.rts);

	insist(!weft_rx_involves_gpu(op), "the core has not staged a receive");
	if (transfer->falls_back) {
		weft_rx_stream(link, op);
		return;
	}
	transfer->receive = op;
	end_schedule(end_of(link), &transfer->fetching, after_a_while());
	if (one_in(4))
		go_on_fetching(&transfer->fetching, 0);
}

static void cancel_fetch(struct weft_link *link, struct weft_op *op, int status)
{
	struct transfer *transfer = transfer_of(op->recv.rts);

	(void)link;
	if (!transfer->receive_cancelled)
		transfer->receive_cancelled = status;
	if (one_in(2))
		end_fetch(transfer, transfer->receive_cancelled);
}

static bool is_withdrawn(struct weft_link *link, struct weft_rts *rts)
{
	(void)link;
	return transfer_of(rts)->withdrawn && network.shares_claims;
}

static void take_loan_back(struct weft_link *link, struct weft_op *op, int status)
{
	if (op->send.stopped || link->status)
		weft_tx_done(op, op->send.stopped ? status : link->status);
}

static const struct weft_protocol lent = {WEFT_BORROWED_PROTOCOL("wire"),
					  .tx = {.cancel = take_loan_back, .release = release_send},
					  .rx.unborrow = weft_rx_send_stop};

static bool borrow(struct weft_link *link, struct weft_op *op)
{
	struct transfer *transfer = transfer_of(op->recv.rts);
	struct weft_op *send = transfer->send;

	(void)link;
	if (!send || transfer->falls_back || transfer->send_cancelled ||
	    transfer->from->link.status)
		return false;
	weft_list_detach(&transfer->sending.link);
	weft_tx_lent(send, &lent);
	weft_borrow_lent(op, &lent, NULL, send->buffer.iov_base);
	return true;
}

static bool announce_source(struct weft_link *link, struct weft_op *op)
{
	struct end *end = end_of(link);

	if (!end_find_room(end))
		return false;
	struct transfer *transfer = own_memory(sizeof(*transfer));

	*transfer = (struct transfer){.next = end->wire->transfers,
				      .from = end,
				      .send = op,
				      .sending.run = give_up_send,
				      .fetching.run = go_on_fetching,
				      .falls_back = one_in(4),
				      .is_lendable = !(op->flags & WEFT_OP_VECTOR) && one_in(2)};
	end->wire->transfers = *state_of(op) = transfer;
	weft_list_init(&transfer->sending.link);
	weft_list_init(&transfer->fetching.link);
	end_schedule(end, &transfer->sending, WEFT_NEVER);
	return announce(link, op);
}

static const struct weft_protocol fetched = {
	.name = "wire-large",
	.tx = {.start = announce_source, .cancel = cancel_send, .release = release_send},
	.rx = {.start = fetch,
	       .cancel = cancel_fetch,
	       .release = give_back,
	       .withdrawn = is_withdrawn,
	       .borrow = borrow},
};

const struct weft_protocol *large_choose(void)
{
	return one_in(2) ? &fetched : &streaming;
}

int large_take(struct end *end, struct frame *frame)
{
	struct transfer *transfer = frame->transfer;

	if (frame->kind == FRAME_ANNOUNCE && transfer && transfer->is_lendable)
		frame->header.flags |= WEFT_WIRE_LENDABLE;
	if (frame->kind == FRAME_ANNOUNCE)
		return weft_rx_announce(&end->link, &frame->header,
					transfer ? &fetched : &streaming,
					(struct iovec){&transfer, sizeof(void *)});
	/* A link that is ending may have given up buffering a message whose send has completed. */
	end->port->lost += frame->kind == FRAME_DATA && end->link.status;
	if (frame->kind == FRAME_DATA)
		return weft_rx_take_data(&end->link, frame->header.tag, frame->payload,
					 frame->header.length);
	if (transfer->send)
		weft_tx_done(transfer->send,
			     transfer->send_cancelled ? transfer->send_cancelled : frame->status);
	return 0;
}

void large_free_all(struct wire *wire)
{
	while (wire->transfers) {
		struct transfer *transfer = wire->transfers;

		wire->transfers = transfer->next;
		free(transfer);
	}
}
