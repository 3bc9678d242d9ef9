/*
 * The read protocol: the RTS says where the sender's buffers are, and the receiver's devices read
 * them. It then reads the send's validity word, which proves that the send had not been withdrawn
 * and its buffer reused. So a cancel waits for nobody, and once the sender has registered its
 * buffers, a receive does not need it to run. efa/source.c has the sending side.
 */
#include <stdlib.h>

#include "efa/protocols.h"
#include "efa/transfer.h"

struct receive_state {
	struct weft_efa_transfer *transfer; /* Until the devices have finished reading. */
	bool awaits_source;
	uint64_t validity_seen;
	struct iovec validity_buffer;
};

static struct receive_state *state_of(struct weft_op *op)
{
	return weft_protocol_state(struct receive_state, op);
}

/* Does it describe @length bytes, with a key for each of them on every rail? */
static bool covers(const struct weft_efa_link *link, struct iovec bytes, uint64_t length)
{
	const struct weft_efa_source *source = bytes.iov_base;

	if (bytes.iov_len < sizeof(*source) || source->span_count > WEFT_IOV_MAX)
		return false;
	size_t keys_at = sizeof(*source) + source->span_count * sizeof(*source->spans);

	if (bytes.iov_len < keys_at)
		return false;
	for (size_t i = 0; i < source->span_count; i++)
		if (!source->spans[i].length ||
		    !weft_efa_has_keys(link, &source->spans[i], bytes.iov_len - keys_at) ||
		    __builtin_sub_overflow(length, source->spans[i].length, &length))
			return false;
	return !length;
}

static bool is_promise(struct iovec bytes)
{
	const struct weft_efa_source *source = bytes.iov_base;

	return bytes.iov_len == sizeof(*source) && !source->span_count;
}

static int fail_source(void)
{
	return weft_fail(-EPROTO, "it announced a message with buffers for other bytes");
}

/* An RTS with no source behind it is the long protocol's. */
static int take_rts(struct weft_link *link, const struct weft_efa_packet *packet,
		    struct iovec source)
{
	struct weft_header header = weft_efa_header_of(packet);

	if (source.iov_len && !is_promise(source) &&
	    !covers(weft_efa_link_of(link), source, header.length))
		return fail_source();
	return weft_rx_announce(link, &header, source.iov_len ? &weft_efa_read : &weft_efa_long,
				source);
}

static void drop_transfer(struct weft_efa_link *link, struct weft_op *op)
{
	if (state_of(op)->transfer)
		weft_efa_transfer_put(link, state_of(op)->transfer);
	*state_of(op) = (struct receive_state){0};
}

/* Either packets follow, or word of why the send has ended. */
static void ask_for_packets(struct weft_efa_link *link, struct weft_op *op)
{
	drop_transfer(link, op);
	if (link->base.status)
		return;
	if (weft_rx_involves_gpu(op))
		weft_rx_start(op, &weft_efa_long);
	else
		weft_rx_stream(&link->base, op);
}

static void start_read(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	weft_efa_transfer_start(link, transfer);
	weft_efa_ring(link->efa, false);
}

static void read_validity(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
			  const struct weft_efa_validity *validity)
{
	struct receive_state *state = state_of(transfer->op);

	state->validity_buffer =
		(struct iovec){&state->validity_seen, sizeof(state->validity_seen)};
	transfer->length = sizeof(state->validity_seen);
	transfer->local =
		(struct weft_span){.iov = {&state->validity_buffer, 1}, .kind = &weft_host_memory};
	transfer->target = (struct weft_efa_span){validity->address, transfer->length, .order = 63};
	transfer->remote = (struct weft_efa_remote){&transfer->target, link->validity_keys};
	weft_efa_transfer_prepare(link, transfer);
	start_read(link, transfer);
}

static void end_read(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_op *op = transfer->op;
	const struct weft_efa_source *source = weft_rts_detail(op->recv.rts);
	int status = transfer->status;
	bool read = !status && weft_efa_transfer_is_whole(transfer);

	if (read && transfer->remote.spans != &transfer->target) {
		read_validity(link, transfer, &source->validity);
	} else if (status || (read && state_of(op)->validity_seen == source->validity.value)) {
		drop_transfer(link, op);
		weft_rx_stop(&link->base, op, status);
	} else {
		ask_for_packets(link, op);
	}
}

static void read_source(struct weft_efa_link *link, struct weft_op *op,
			const struct weft_efa_source *source)
{
	struct weft_efa_transfer *transfer = state_of(op)->transfer;

	if (!transfer || !source) {
		ask_for_packets(link, op);
		return;
	}
	transfer->remote = (struct weft_efa_remote){
		source->spans, (const void *)(source->spans + source->span_count)};
	start_read(link, transfer);
}

/* Leaves the receive without one if the devices cannot fill it. */
static void prepare_transfer(struct weft_efa_link *link, struct weft_op *op)
{
	struct weft_efa_transfer *transfer =
		(link->abilities & WEFT_EFA_READS) && !weft_op_is_packed(op)
			? weft_efa_transfer_get(link)
			: NULL;

	if (!transfer)
		return;
	state_of(op)->transfer = transfer;
	transfer->op = op;
	transfer->verb = WEFT_EFA_READ;
	transfer->local = weft_op_span(op, 0);
	transfer->length = op->transfer.length;
	transfer->end = end_read;
	if (!weft_efa_transfer_prepare(link, transfer))
		drop_transfer(link, op);
}

static void fetch(struct weft_link *base, struct weft_op *op)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	const struct weft_efa_source *source = weft_rts_detail(op->recv.rts);

	prepare_transfer(link, op);
	if (source->span_count) {
		read_source(link, op, source);
		return;
	}
	state_of(op)->awaits_source = true;
	weft_rx_send_cts(base, op);
}

static int take_source(struct weft_link *base, uint64_t token, struct iovec source)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_op *op = weft_op_find(base->peer, token, WEFT_OP_FETCHING);

	if (!op || base->status)
		return 0;
	if (op->protocol != &weft_efa_read || !state_of(op)->awaits_source)
		return weft_fail(-EPROTO, "it sent a source that was not asked for");
	if (source.iov_len && !covers(link, source, op->header.length))
		return fail_source();
	struct weft_efa_transfer *transfer = state_of(op)->transfer;
	void *copy = transfer && source.iov_len ? malloc(source.iov_len) : NULL;

	if (copy)
		transfer->kept = memcpy(copy, source.iov_base, source.iov_len);
	state_of(op)->awaits_source = false;
	read_source(link, op, copy);
	return 0;
}

static int take(struct weft_link *link, void *frame)
{
	struct weft_efa_packet *packet = ((struct weft_efa_arrival *)frame)->packet;
	struct iovec source = {packet + 1, weft_efa_payload_size(frame)};

	return packet->head.kind == WEFT_EFA_RTS ? take_rts(link, packet, source)
						 : take_source(link, packet->tag, source);
}

static void cancel_fetch(struct weft_link *base, struct weft_op *op, int status)
{
	struct weft_efa_link *link = weft_efa_link_of(base);

	if (state_of(op)->transfer && !state_of(op)->awaits_source) {
		weft_efa_transfer_cancel(link, state_of(op)->transfer, status);
		return;
	}
	drop_transfer(link, op);
	weft_rx_stop(base, op, status);
}

const struct weft_protocol weft_efa_read = {
	.name = "efa-read",
	.tally = WEFT_TALLY(4),
	.tx = {.start = weft_efa_source_start,
	       .cancel = weft_tx_withdraw,
	       .release = weft_efa_unpin_source},
	.rx = {.take = take, .start = fetch, .cancel = cancel_fetch, .reaches_gpus = true},
};
