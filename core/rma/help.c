/*
 * A local target that is polling helps with accesses that we could make by single copy: they go by
 * messages, which for small ones is faster, and for large ones uses both cores. Their requests are
 * revocable. The target serves each inside a gate of ours, which we close once it falls silent.
 */
#include "core/rma/rma.h"

#define PATIENCE (20 * WEFT_US)

_Static_assert(WEFT_HELP_WINDOW / WEFT_RMA_OVERHEAD < INT16_MAX, "16 bits number the requests");

static struct weft_op *op_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_op, rma.in_helped);
}

bool weft_help_is_likely(const struct weft_op *op)
{
	struct weft_link *link = op->peer->link;
	bool much = (op->flags & WEFT_MORE) || op->link.next != &op->peer->rma.queue ||
		    op->done.length > WEFT_HELP_WINDOW;

	return !(op->flags & WEFT_NATIVE) && link->help->stage != WEFT_HELP_CLOSING &&
	       !link->help->revoked && (much || link->ops->rma->is_awake(link));
}

bool weft_help_has_room(const struct weft_peer *peer, size_t size)
{
	return peer->link->help->stage != WEFT_HELP_CLOSING &&
	       peer->rma.revocable + weft_request_cost(size) <= WEFT_HELP_WINDOW;
}

void weft_help_open(struct weft_link *link)
{
	struct weft_help *help = link->help;

	if (help->stage != WEFT_HELP_CLOSED)
		return;
	help->stage = WEFT_HELP_OPEN;
	help->sent = (uint16_t)atomic_load(&help->ours->served);
	atomic_fetch_or(&help->ours->gate, (uint64_t)WEFT_HELP_SERIAL << WEFT_GATE_SERIAL_SHIFT);
}

void weft_help_asked(struct weft_op *op, size_t size)
{
	struct weft_peer *peer = op->peer;
	struct weft_help *help = peer->link->help;

	if (!peer->rma.revocable)
		help->patient_until = 0;
	if (!op->rma.helped)
		weft_list_append(&help->ops, &op->rma.in_helped);
	op->rma.helped = true;
	op->rma.last_request = ++help->sent;
	peer->rma.revocable += weft_request_cost(size);
	weft_peer_needs_attention(peer);
}

void weft_help_leave(struct weft_op *op)
{
	if (op->rma.helped)
		weft_list_unlink(&op->rma.in_helped);
	op->rma.helped = false;
}

/* No write is made twice, since the target may have seen it and changed its memory since. */
static bool has_landed(const struct weft_op *op, uint16_t served)
{
	return op->rma.kind == WEFT_RMA_WRITE && !op->rma.queued &&
	       (int16_t)(served - op->rma.last_request) >= 0;
}

bool weft_help_review(struct weft_link *link)
{
	struct weft_help *help = link->help;

	if (help->stage != WEFT_HELP_CLOSING)
		return false;
	if (atomic_load(&help->ours->gate) & WEFT_GATE_OCCUPANTS)
		return true;
	uint16_t served = (uint16_t)atomic_load(&help->ours->served);

	help->stage = WEFT_HELP_CLOSED;
	help->revoked = link->peer->rma.revocable;
	link->peer->rma.revocable = 0;
	/* From the last, so that the queue gets them back in their order. */
	while (!weft_list_empty(&help->ops)) {
		struct weft_op *op = op_of(help->ops.prev);

		weft_help_leave(op);
		if (has_landed(op, served))
			weft_rma_done(op, 0);
		else
			weft_rma_requeue(op, op->rma.answered);
	}
	weft_rma_schedule(link->peer);
	return false;
}

static void revoke(struct weft_link *link)
{
	link->help->stage = WEFT_HELP_CLOSING;
	atomic_fetch_and(&link->help->ours->gate, WEFT_GATE_OCCUPANTS);
	if (weft_help_review(link))
		link->ops->rma->await(link);
}

void weft_help_watch(struct weft_peer *peer)
{
	struct weft_scheduler *scheduler = peer->endpoint->scheduler;
	struct weft_help *help = peer->link->help;

	if (help->stage != WEFT_HELP_OPEN || peer->rma.stopped)
		return;
	uint64_t now = scheduler->now(scheduler);

	if (!help->patient_until)
		help->patient_until = now + PATIENCE;
	if (now < help->patient_until)
		weft_peer_needs_attention(peer);
	else
		revoke(peer->link);
}

int weft_help_take_reply(struct weft_peer *peer, const struct weft_reply *reply)
{
	struct weft_help *help = peer->link->help;
	uint32_t cost = weft_request_cost(reply->size);

	if (!help || reply->size > WEFT_RMA_CHUNK || cost > help->revoked + peer->rma.revocable)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	if (reply->error && help->stage == WEFT_HELP_OPEN)
		revoke(peer->link);
	if (help->revoked) {
		help->revoked -= cost;
		return 0;
	}
	help->patient_until = 0;
	peer->rma.revocable -= cost;
	weft_rma_schedule(peer);
	return !reply->error;
}
