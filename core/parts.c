/*
 * The staged protocol. The receiver sends a CTS for each part of the message, a few at a time. On
 * each side a part is an operation with a host buffer, which the transport streams like any other.
 */
#include "core/rendezvous.h"
#include "core/send.h"
#include "core/staging.h"
#include "core/window.h"

/* What the GPU's copy engine moves to or from the host in one call. A longer part would save none.
 */
#define PART_MAX (256 * WEFT_KIB)
/* For a peer without WEFT_FEATURE_LARGE_PARTS. */
#define SMALL_PART_MAX (64 * WEFT_KIB)
/* The longest part that release 0.1.0 serves. */
#define PULL_MAX (32 * WEFT_KIB)
/* Parts under way: this many for each MiB of the link's window, up to the second number. */
#define INCOMING_MIN 16
#define INCOMING_MAX 64
/* Far above INCOMING_MAX, since a part may arrive before its sender learns that it has. */
#define OUTGOING_MAX (4 * INCOMING_MAX)

// NOLINTNEXTLINE(misc-redundant-expression): the first is part of the wire format
_Static_assert(PART_MAX <= WEFT_BLOCK_MAX, "a part is one block");

static struct weft_op *create_part(struct weft_op *parent, const struct weft_header *cts)
{
	struct weft_link *link = parent->peer->link;
	struct weft_op *part = weft_op_with_block(parent->endpoint, cts->length);

	if (!part)
		return NULL;
	part->flags |= WEFT_OP_PART;
	part->peer = parent->peer;
	part->protocol = link->ops->stream;
	part->header = *cts;
	part->transfer = (struct weft_transfer){.length = cts->length};
	weft_list_init(&part->link);
	weft_list_append(&link->staging.parts, &part->in_owner);
	return part;
}

static void destroy_part(struct weft_op *part, uint32_t *count)
{
	--*count;
	weft_list_unlink(&part->in_owner);
	weft_op_complete(part, 0);
}

/* Copies a part into its place in @parent if @receiving, or else out of that place. */
static void copy_part(struct weft_op *part, struct weft_op *parent, bool receiving,
		      void (*finished)(struct weft_copy *copy, int status))
{
	struct weft_span whole = weft_op_span(parent, part->header.imm - 1);

	part->state = WEFT_OP_IDLE;
	weft_copy_start(&(struct weft_copy){.to = receiving ? whole : weft_op_span(part, 0),
					    .from = receiving ? weft_op_span(part, 0) : whole,
					    .length = part->transfer.length,
					    .endpoint = part->endpoint,
					    .finished = finished,
					    .owner = parent,
					    .baggage = part});
}

static void cancel_parts(struct weft_op *parent)
{
	weft_copies_abandon(parent->endpoint->scheduler, parent, -ECANCELED);
	weft_list_each_entry (struct weft_op, part, &parent->peer->link->staging.parts, in_owner) {
		if (part->state == WEFT_OP_FETCHING && part->recv.parent == parent) {
			part->recv.parent = NULL;
			weft_op_cancel(part, -ECANCELED);
		} else if (part->state == WEFT_OP_SENDING && part->send.parent == parent) {
			weft_op_cancel(part, -ECANCELED);
		}
	}
}

/* The sending side. */

void weft_stage_part_sent(struct weft_op *part)
{
	destroy_part(part, &part->peer->link->staging.outgoing);
}

static void copied_out(struct weft_copy *copy, int status)
{
	struct weft_op *part = copy->baggage;

	if (!status) {
		part->state = WEFT_OP_SENDING;
		weft_tx_stream(part->peer->link, part, &part->header);
		return;
	}
	weft_stage_part_sent(part);
	if (copy->owner)
		weft_op_cancel(copy->owner, status);
}

int weft_stage_serve_part(struct weft_op *send, const struct weft_header *cts)
{
	struct weft_link *link = send->peer->link;

	if (cts->length > PART_MAX || link->staging.outgoing == OUTGOING_MAX)
		return weft_fail(-EPROTO, "it asked for too long a part, or too many at once");
	struct weft_op *part = create_part(send, cts);

	if (!part)
		return weft_fail_memory();
	link->staging.outgoing++;
	send->send.staged = true;
	part->send = (struct weft_send_op){.parent = send};
	copy_part(part, send, false, copied_out);
	return 0;
}

void weft_stage_end_send(struct weft_op *send)
{
	cancel_parts(send);
	send->protocol = &weft_staged;
}

/* The receiving side. */

struct staged_receive {
	size_t asked; /* Bytes. */
};

static void end_receive(struct weft_link *link, struct weft_op *op, int status)
{
	weft_list_detach(&op->link);
	cancel_parts(op);
	weft_rx_stop(link, op, status);
}

static size_t part_max(const struct weft_link *link)
{
	if (!(link->features & WEFT_FEATURE_PARTS))
		return PULL_MAX;
	return link->features & WEFT_FEATURE_LARGE_PARTS ? PART_MAX : SMALL_PART_MAX;
}

static int ask_for_part(struct weft_link *link, struct weft_op *op)
{
	size_t *asked = &weft_protocol_state(struct staged_receive, op)->asked;
	bool pulls = !(link->features & WEFT_FEATURE_PARTS);
	struct weft_header cts = {.kind = WEFT_FRAME_CTS,
				  .imm = *asked + 1,
				  .length = weft_min(op->transfer.length - *asked, part_max(link)),
				  .token = weft_rts_token(op->recv.rts)};
	struct weft_op *part = create_part(op, &cts);

	if (!part)
		return -ENOMEM;
	link->staging.incoming++;
	part->state = WEFT_OP_FETCHING;
	part->recv = (struct weft_recv_op){.parent = op};
	cts.tag = weft_op_token(part);
	*asked += cts.length;
	if (*asked == op->transfer.length)
		weft_list_detach(&op->link);
	else
		weft_list_move(&link->staging.receives, &op->link);
	if (pulls)
		return op->endpoint->rma_hooks->pull(link->peer, &cts);
	weft_tx_control(link->peer, cts);
	return 0;
}

static bool has_room(struct weft_link *link)
{
	if (link->staging.incoming == INCOMING_MAX)
		return false;
	if (link->staging.incoming < weft_window_size(link) / WEFT_WINDOW_MIN * INCOMING_MIN)
		return true;
	weft_window_is_full(link);
	return false;
}

static void ask_for_parts(struct weft_link *link)
{
	while (!link->status && !weft_list_empty(&link->staging.receives) && has_room(link)) {
		struct weft_op *op = weft_op_of(link->staging.receives.next);
		int err = ask_for_part(link, op);

		if (err)
			end_receive(link, op, err);
	}
}

/* @parent is NULL if it is ending already. */
static void end_part(struct weft_op *part, struct weft_op *parent, int status)
{
	struct weft_link *link = part->peer->link;
	size_t length = part->transfer.length;

	destroy_part(part, &link->staging.incoming);
	if (!parent)
		return;
	parent->transfer.moved += length;
	if (status || parent->transfer.moved == parent->transfer.length)
		end_receive(link, parent, status);
	ask_for_parts(link);
}

static void copied_in(struct weft_copy *copy, int status)
{
	end_part(copy->baggage, copy->owner, status);
}

void weft_stage_part_received(struct weft_op *part, int status)
{
	if (status)
		end_part(part, part->recv.parent, status);
	else
		copy_part(part, part->recv.parent, true, copied_in);
}

static void staged_start(struct weft_link *link, struct weft_op *op)
{
	weft_list_append(&link->staging.receives, &op->link);
	ask_for_parts(link);
}

static void staged_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	end_receive(link, op, status);
	ask_for_parts(link);
}

const struct weft_protocol weft_staged = {
	.name = "staged",
	.tally = WEFT_TALLY_STAGED,
	.rx = {.start = staged_start, .cancel = staged_cancel},
};
