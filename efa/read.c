/*
 * The read protocol: the offer lends the sender's buffers, and the receiver's device fetches them.
 * The receiver then reads the loan's witness, which proves that the send had not been withdrawn and
 * its buffer reused. So a cancel waits for nobody, and a receive does not need the sender to run.
 */
#include <stdlib.h>

#include "efa/protocols.h"
#include "efa/transfer.h"

/* The sender's side of a loan. Its handle points at it. */
struct lent {
	struct weft_efa_validity validity;
	struct weft_efa_pins pins;
};

size_t weft_efa_lend(struct weft_efa_link *link, struct weft_op *op, struct weft_efa_source *loan)
{
	struct weft_efa_memory *memory = &link->efa->memory;

	if (!(link->abilities & WEFT_EFA_READS) || (op->flags & WEFT_DEVICE))
		return 0;
	struct lent *lent = malloc(sizeof(*lent));

	if (!lent)
		return 0;
	if (!weft_efa_validity_take(memory, &lent->validity))
		goto free_lent;
	if (!weft_efa_pin_for(link, weft_op_iov(op), op->header.length, IBV_ACCESS_REMOTE_READ,
			      &lent->pins))
		goto drop_validity;
	op->handle = (uintptr_t)lent;
	loan->validity = lent->validity;
	memcpy(loan->spans, lent->pins.spans, lent->pins.count * sizeof(*loan->spans));
	return sizeof(loan->validity) + lent->pins.count * sizeof(*loan->spans);

drop_validity:
	weft_efa_validity_drop(memory, &lent->validity);
free_lent:
	free(lent);
	return 0;
}

void weft_efa_end_loan(struct weft_efa_link *link, struct weft_op *op)
{
	if (op->protocol != &weft_efa_read)
		return;
	struct lent *lent = (void *)(uintptr_t)op->handle; // NOLINT(performance-no-int-to-ptr)

	weft_efa_validity_drop(&link->efa->memory, &lent->validity);
	weft_efa_unpin(&lent->pins);
	free(lent);
}

/* If the send is still there, it goes on in packets. If not, word of the reason is on its way. */
static void ask_instead(struct weft_link *base, struct weft_op *op)
{
	op->protocol = &weft_efa_long;
	op->protocol->rx.fetch(base, op);
}

static void start_read(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	weft_efa_transfer_prepare(link, transfer);
	weft_efa_transfer_start(link, transfer);
	weft_efa_ring(link->efa, false);
}

static void end_read(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_op *op = transfer->op;
	struct weft_efa_offer *offer = weft_efa_offer_of(op->handle);
	int status = transfer->status;
	bool read = !status && !transfer->refusal;

	if (read && transfer->remote == offer->spans) {
		offer->validity_buffer =
			(struct iovec){&offer->validity_seen, sizeof(offer->validity_seen)};
		transfer->local = (struct weft_iov){&offer->validity_buffer, 1};
		transfer->remote = &offer->validity.span;
		transfer->length = sizeof(offer->validity_seen);
		start_read(link, transfer);
		return;
	}
	offer->transfer = NULL;
	weft_efa_transfer_put(link, transfer);
	if (status || (read && offer->validity_seen == offer->validity.value))
		weft_efa_stop_fetch(&link->base, op, status);
	else if (!link->base.status)
		ask_instead(&link->base, op);
}

static void fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_offer *offer = weft_efa_offer_of(op->handle);

	if (link->base.status || !op->done.length) {
		weft_efa_stop_fetch(base, op, link->base.status);
		return;
	}
	struct weft_efa_transfer *transfer =
		link->abilities & WEFT_EFA_READS ? weft_efa_transfer_get(link) : NULL;

	if (!transfer) {
		ask_instead(base, op);
		return;
	}
	offer->receive = op;
	offer->transfer = transfer;
	transfer->op = op;
	transfer->verb = WEFT_EFA_READ;
	transfer->local = weft_op_iov(op);
	transfer->remote = offer->spans;
	transfer->length = op->done.length;
	transfer->end = end_read;
	base->peer->endpoint->awaits = true;
	start_read(link, transfer);
}

static void cancel_fetch(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_efa_transfer *transfer = weft_efa_offer_of(op->handle)->transfer;

	if (transfer)
		weft_efa_transfer_cancel(weft_efa_link_of(base), transfer, status);
	else
		weft_efa_stop_fetch(base, op, status);
}

const struct weft_protocol weft_efa_read = {
	.name = "efa-read",
	.tally = 4,
	.tx.cancel = weft_efa_cancel_offered,
	.rx = {fetch, cancel_fetch, weft_efa_decline, weft_efa_withdrawn},
};
