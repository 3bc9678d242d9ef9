/* Announced messages. The receiver copies slices from the sender's buffer, now and then. */
#include "wire.h"

/* It lasts as long as its wire, so that a frame can always name it. */
struct transfer {
	struct transfer *next;
	struct end *from;
	struct weft_op *send, *receive;
	struct chore sending, fetching;
	int withdrawn;
	bool heard;    /* The frame about the withdrawal has come. */
	bool answered; /* The core has fetched or declined it. */
	bool finished;
};

static const struct weft_protocol large;

static struct transfer *transfer_of(uint64_t handle)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is our own pointer
	return (struct transfer *)handle;
}

static void tell(struct end *end, enum frame_kind kind, struct transfer *transfer, int status)
{
	end_push(end, (struct frame){.kind = kind, .status = status, .transfer = transfer},
		 (struct weft_iov){0});
}

static void end_send(struct transfer *transfer, int status)
{
	struct weft_op *op = transfer->send;

	transfer->send = NULL;
	weft_list_detach(&transfer->sending.link);
	weft_tx_done(op, op->pending_status ? op->pending_status : status);
}

static void withdraw(struct transfer *transfer, int status)
{
	if (!transfer->finished) {
		transfer->withdrawn =
			transfer->from->link.status ? transfer->from->link.status : -ECANCELED;
		tell(transfer->from, FRAME_WITHDRAW, transfer, 0);
	}
	end_send(transfer, transfer->finished ? 0 : status);
}

static void give_up_send(struct chore *chore, int status)
{
	withdraw(weft_container_of(chore, struct transfer, sending), status);
}

static void cancel_send(struct weft_link *link, struct weft_op *op, int status)
{
	struct transfer *transfer = transfer_of(op->handle);

	if (op->pending_status)
		return;
	if (one_in(2)) {
		withdraw(transfer, status);
		return;
	}
	op->pending_status = status;
	end_schedule(end_of(link), &transfer->sending, after_a_while());
}

static void give_back(struct end *end, struct transfer *transfer, int status)
{
	if (!status || !end->link.status)
		tell(end, FRAME_RETURN, transfer,
		     weft_status_from_peer(
			     (uint64_t)-weft_status_for_peer(end->link.peer, status)));
}

static void end_fetch(struct transfer *transfer, int status)
{
	struct weft_op *op = transfer->receive;

	transfer->receive = NULL;
	transfer->finished = !status;
	weft_list_detach(&transfer->fetching.link);
	give_back(transfer->from->other, transfer, status);
	weft_rx_done(op, status);
}

static void copy_slice(struct transfer *transfer)
{
	struct weft_op *op = transfer->receive;
	size_t left = op->done.length - op->offset;
	size_t size = one_in(2) ? left : below(left + 1);
	struct iovec to[WEFT_IOV_MAX], from[WEFT_IOV_MAX];
	size_t to_count = weft_iov_slice(weft_op_iov(op), op->offset, size, to);
	size_t from_count = weft_iov_slice(weft_op_iov(transfer->send), op->offset, size, from);

	weft_iov_copy((struct weft_iov){to, to_count}, (struct weft_iov){from, from_count}, size);
	op->offset += size;
}

/* A fetch that was cancelled late still writes one slice. */
static void go_on_fetching(struct chore *chore, int status)
{
	struct transfer *transfer = weft_container_of(chore, struct transfer, fetching);
	struct weft_op *op = transfer->receive;

	if (!status && !(status = transfer->withdrawn))
		copy_slice(transfer);
	if (op->pending_status)
		status = op->pending_status;
	if (status || op->offset == op->done.length)
		end_fetch(transfer, status);
	else
		chore->due = after_a_while();
}

static struct transfer *answer(uint64_t handle)
{
	insist(!transfer_of(handle)->answered, "the core answers an announcement twice");
	transfer_of(handle)->answered = true;
	return transfer_of(handle);
}

static void fetch(struct weft_link *link, struct weft_op *op)
{
	struct transfer *transfer = answer(op->handle);

	insist(!((op->flags | op->header.flags) & WEFT_DEVICE),
	       "the core has not pulled a message");
	transfer->receive = op;
	end_schedule(end_of(link), &transfer->fetching, after_a_while());
	if (one_in(4))
		go_on_fetching(&transfer->fetching, 0);
}

static void cancel_fetch(struct weft_link *link, struct weft_op *op, int status)
{
	(void)link;
	if (!op->pending_status)
		op->pending_status = status;
	if (one_in(2))
		end_fetch(transfer_of(op->handle), op->pending_status);
}

static void decline(struct weft_link *link, uint64_t handle, int status)
{
	give_back(end_of(link), answer(handle), status);
}

static bool is_withdrawn(struct weft_link *link, uint64_t handle)
{
	const struct transfer *transfer = transfer_of(handle);

	(void)link;
	return transfer->withdrawn && (transfer->heard || network.shares_claims);
}

static const struct weft_protocol large = {
	.name = "wire-large",
	.tx.cancel = cancel_send,
	.rx = {fetch, cancel_fetch, decline, is_withdrawn},
};

void large_send(struct end *end, struct weft_op *op)
{
	struct transfer *transfer = own_memory(sizeof(*transfer));

	*transfer = (struct transfer){.next = end->wire->transfers,
				      .from = end,
				      .send = op,
				      .sending.run = give_up_send,
				      .fetching.run = go_on_fetching};
	end->wire->transfers = transfer;
	weft_list_init(&transfer->sending.link);
	weft_list_init(&transfer->fetching.link);
	end_schedule(end, &transfer->sending, WEFT_NEVER);
	weft_tx_count_large(op);
	op->protocol = &large;
	op->handle = (uintptr_t)transfer;
	end_push(end,
		 (struct frame){.kind = FRAME_ANNOUNCE, .header = op->header, .transfer = transfer},
		 (struct weft_iov){0});
}

int large_take(struct end *end, const struct frame *frame)
{
	struct transfer *transfer = frame->transfer;

	if (frame->kind == FRAME_ANNOUNCE)
		return weft_rx_announce(end->link.peer, &frame->header, &large,
					(uintptr_t)transfer);
	if (frame->kind == FRAME_WITHDRAW) {
		transfer->heard = true;
		weft_rx_sweep(end->link.peer);
	} else if (transfer->send) {
		end_send(transfer, frame->status);
	}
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
