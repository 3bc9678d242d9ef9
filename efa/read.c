/*
 * The read protocol: the RTS says where the sender's buffers are, and the receiver's device reads
 * them. It then reads the send's validity word, which proves that the send had not been withdrawn
 * and its buffer reused. So a cancel waits for nobody, and a receive does not need the sender to
 * run.
 */
#include <stdlib.h>

#include "efa/protocols.h"
#include "efa/transfer.h"

_Static_assert(WEFT_COUNT(((struct weft_efa_source *)0)->spans) == WEFT_IOV_MAX, "any send fits");

/* What the sender holds for as long as the receiver may read. */
struct weft_efa_source_pins {
	struct weft_efa_validity validity;
	struct weft_efa_pins buffers;
};

struct receive_state {
	struct weft_efa_transfer *transfer; /* While the device reads. */
	uint64_t validity_seen;
	struct iovec validity_buffer;
};

static int pin(struct weft_efa_link *link, struct weft_op *op, struct weft_efa_source_pins **out)
{
	struct weft_efa_source_pins *pins = malloc(sizeof(*pins));
	int err = -ENOMEM;

	if (!pins || !weft_efa_validity_take(&link->efa->memory, &pins->validity))
		goto free_pins;
	err = weft_efa_pin_for(link, weft_op_iov(op), op->header.length, IBV_ACCESS_REMOTE_READ,
			       &pins->buffers);
	if (err)
		goto drop_validity;
	*out = pins;
	return 0;

drop_validity:
	weft_efa_validity_drop(&link->efa->memory, &pins->validity);
free_pins:
	free(pins);
	return err;
}

static bool start(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_source_pins *pins;

	if (!weft_efa_may_send(link, 1))
		return false;
	int err = pin(link, op, &pins);

	if (err) {
		op->protocol = &weft_efa_long;
		op->send.unreadable = err == -EFAULT;
		weft_efa_announce(link, op, (struct iovec){0});
		return true;
	}
	struct weft_efa_source source = {pins->validity};
	size_t size = pins->buffers.count * sizeof(*source.spans);

	weft_efa_send_state_of(op)->pins = pins;
	memcpy(source.spans, pins->buffers.spans, size);
	weft_efa_announce(link, op, (struct iovec){&source, sizeof(source.validity) + size});
	return true;
}

void weft_efa_unpin_source(struct weft_link *link, struct weft_op *op)
{
	struct weft_efa_source_pins *pins = weft_efa_send_state_of(op)->pins;

	if (!pins)
		return;
	weft_efa_validity_drop(&weft_efa_link_of(link)->efa->memory, &pins->validity);
	weft_efa_unpin(&pins->buffers);
	free(pins);
}

static bool covers(const struct weft_efa_source *source, size_t size, uint64_t length)
{
	if (size < sizeof(source->validity) || size > sizeof(*source) ||
	    (size - sizeof(source->validity)) % sizeof(*source->spans) ||
	    source->validity.span.length != sizeof(source->validity.value))
		return false;
	for (size_t i = 0; i < (size - sizeof(source->validity)) / sizeof(*source->spans); i++)
		if (__builtin_sub_overflow(length, source->spans[i].length, &length))
			return false;
	return !length;
}

/* An RTS with no source behind it is the long protocol's. */
static int take_rts(struct weft_link *link, void *frame)
{
	struct weft_efa_packet *packet = ((struct weft_efa_arrival *)frame)->packet;
	struct weft_header header = weft_efa_header_of(packet);
	struct iovec source = {packet + 1, weft_efa_payload_size(frame)};

	if (source.iov_len && !covers(source.iov_base, source.iov_len, header.length))
		return weft_fail(-EPROTO, "it announced a message with buffers for other bytes");
	return weft_rx_announce(link, &header, source.iov_len ? &weft_efa_read : &weft_efa_long,
				source);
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
	struct receive_state *state = weft_protocol_state(struct receive_state, op);
	const struct weft_efa_source *source = weft_rts_detail(op->recv.rts);
	int status = transfer->status;
	bool read = !status && !transfer->refusal;

	if (read && transfer->remote == source->spans) {
		state->validity_buffer =
			(struct iovec){&state->validity_seen, sizeof(state->validity_seen)};
		transfer->local = (struct weft_iov){&state->validity_buffer, 1};
		transfer->remote = &source->validity.span;
		transfer->length = sizeof(state->validity_seen);
		start_read(link, transfer);
		return;
	}
	state->transfer = NULL;
	weft_efa_transfer_put(link, transfer);
	if (status || (read && state->validity_seen == source->validity.value))
		weft_rx_stop(&link->base, op, status);
	else if (!link->base.status) /* Either packets follow, or word of why the send has ended. */
		weft_rx_stream(&link->base, op);
}

static void fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	const struct weft_efa_source *source = weft_rts_detail(op->recv.rts);
	struct weft_efa_transfer *transfer =
		(link->abilities & WEFT_EFA_READS) && !weft_op_is_packed(op)
			? weft_efa_transfer_get(link)
			: NULL;

	if (!transfer) {
		weft_rx_stream(base, op);
		return;
	}
	weft_protocol_state(struct receive_state, op)->transfer = transfer;
	transfer->op = op;
	transfer->verb = WEFT_EFA_READ;
	transfer->local = weft_op_iov(op);
	transfer->remote = source->spans;
	transfer->length = op->transfer.length;
	transfer->end = end_read;
	start_read(link, transfer);
}

static void cancel_fetch(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_efa_transfer *transfer =
		weft_protocol_state(struct receive_state, op)->transfer;

	if (transfer)
		weft_efa_transfer_cancel(weft_efa_link_of(base), transfer, status);
	else
		weft_rx_stop(base, op, status);
}

const struct weft_protocol weft_efa_read = {
	.name = "efa-read",
	.tally = WEFT_TALLY(4),
	.tx = {.start = start, .cancel = weft_tx_withdraw, .release = weft_efa_unpin_source},
	.rx = {.take = take_rts, .start = fetch, .cancel = cancel_fetch},
};
