/*
 * A local target that is polling helps with accesses that we could make by single copy: they go by
 * messages, which for small ones is faster, and for large ones uses both cores. Their requests are
 * revocable. The target serves each inside a gate of ours, which we close once it falls silent.
 */
#include "core/rma/rma.h"

#define PATIENCE (20 * WEFT_US)
/* Revoked requests stay in the link until the target polls, and must leave room for messages. */
#define REQUESTS_MAX 128
/* Below this, two copies cost less than a system call. */
#define BY_ADDRESS_MIN (16 * WEFT_KIB)

static uint32_t cost_of(size_t size)
{
	return (uint32_t)weft_max(size, WEFT_HELP_WINDOW / REQUESTS_MAX);
}

bool weft_help_is_likely(const struct weft_op *op)
{
	struct weft_link *link = op->peer->link;
	bool worth_waking = (op->flags & WEFT_MORE) || op->link.next != &op->peer->rma.queue ||
			    op->done.length > WEFT_HELP_WINDOW;

	return !(op->flags & WEFT_NATIVE) && link->help->stage != WEFT_HELP_CLOSING &&
	       !link->help->revoked && (worth_waking || link->ops->rma->is_awake(link));
}

/* Only a batch waits for the target's answer when it is cancelled, or says that it could not. */
bool weft_help_goes_by_address(const struct weft_op *op)
{
	struct weft_link *link = op->peer->link;

	return op->rma.run && op->rma.kind == WEFT_RMA_WRITE && op->done.length >= BY_ADDRESS_MIN &&
	       link->ops->rma->peer_may_read(link);
}

bool weft_help_make_room(struct weft_peer *peer, size_t size)
{
	struct weft_help *help = peer->link->help;

	if (help->stage == WEFT_HELP_CLOSED) {
		help->stage = WEFT_HELP_OPEN;
		help->sent = WEFT_HELP_SERVED(atomic_fetch_or(help->our_gate, WEFT_HELP_IS_OPEN));
		help->answered = help->sent;
	}
	return help->stage == WEFT_HELP_OPEN &&
	       peer->rma.revocable + cost_of(size) <= WEFT_HELP_WINDOW;
}

bool weft_help_is_running_dry(const struct weft_peer *peer)
{
	const struct weft_help *help = peer->link->help;
	uint16_t served = WEFT_HELP_SERVED(atomic_load(help->our_gate));

	return help->stage == WEFT_HELP_OPEN && peer->rma.revocable &&
	       (uint16_t)(served - help->answered) > (uint16_t)(help->sent - served);
}

void weft_help_asked(struct weft_op *op, size_t size)
{
	struct weft_peer *peer = op->peer;
	struct weft_help *help = peer->link->help;

	if (!peer->rma.revocable)
		help->patient_until = 0;
	if (!op->rma.helped)
		weft_list_append(&help->ops, &op->rma.in_helped);
	op->rma.helped = op->rma.has_left = true;
	op->rma.last_request = ++help->sent;
	peer->rma.revocable += cost_of(size);
	weft_peer_needs_attention(peer);
}

void weft_help_leave(struct weft_op *op)
{
	if (!op->rma.helped)
		return;
	/* No answer will be taken, and the buffer is about to be its owner's again. */
	if (op->peer->rma.stopped && op->rma.run)
		atomic_fetch_and(op->peer->link->help->our_gate, ~WEFT_HELP_IS_OPEN);
	weft_list_unlink(&op->rma.in_helped);
	op->rma.helped = false;
}

/*
 * A whole write is not made again, since the target may have seen it and changed its memory. A
 * piece is, since only its reply would say in which region it has landed.
 */
static bool has_landed(const struct weft_op *op, uint16_t served)
{
	return op->rma.kind == WEFT_RMA_WRITE && !op->rma.queued && !op->rma.run &&
	       (int16_t)(served - op->rma.last_request) >= 0;
}

static void take_back(struct weft_peer *peer, uint16_t served)
{
	struct weft_help *help = peer->link->help;
	struct weft_list ops;

	help->stage = WEFT_HELP_CLOSED;
	help->revoked = peer->rma.revocable;
	peer->rma.revocable = 0;
	weft_list_take(&ops, &help->ops);
	/* From the last, so that the queue gets them back in their order. */
	while (!weft_list_empty(&ops)) {
		struct weft_op *op = weft_container_of(ops.prev, struct weft_op, rma.in_helped);

		weft_help_leave(op);
		if (has_landed(op, served))
			weft_rma_done(op, 0);
		else
			weft_rma_restart(op, op->rma.answered);
	}
	weft_rma_schedule(peer);
}

/*
 * On a working link, the gate closes only when the rest can be taken back at once, since an inject
 * must not be left to a later turn: when it is empty, and no request that counts as served may have
 * failed.
 */
bool weft_help_is_closing(struct weft_link *link)
{
	struct weft_help *help = link->help;

	if (help->stage != WEFT_HELP_CLOSING)
		return false;
	uint64_t gate = atomic_load(help->our_gate);

	if ((gate & WEFT_HELP_INSIDE) || WEFT_HELP_UNHEARD(gate) ||
	    !atomic_compare_exchange_strong(help->our_gate, &gate,
					    gate & ~(WEFT_HELP_IS_OPEN | WEFT_HELP_AWAITED)))
		return true;
	take_back(link->peer, WEFT_HELP_SERVED(gate));
	return false;
}

void weft_help_watch(struct weft_peer *peer)
{
	struct weft_link *link = peer->link;
	struct weft_help *help = link->help;

	if (help->stage != WEFT_HELP_OPEN || peer->rma.stopped)
		return;
	uint16_t served = WEFT_HELP_SERVED(atomic_load(help->our_gate));

	/* The replies to a run of requests may come together. */
	if (served != help->served)
		help->patient_until = 0;
	help->served = served;
	if (!weft_wait_is_over(&help->patient_until, link->ops->rma->now(), PATIENCE)) {
		weft_peer_needs_attention(peer);
		return;
	}
	help->stage = WEFT_HELP_CLOSING;
	atomic_fetch_or(help->our_gate, WEFT_HELP_AWAITED);
	if (weft_help_is_closing(link))
		link->ops->rma->await(link);
}

int weft_help_take_reply(struct weft_peer *peer, const struct weft_reply *reply, bool *is_revoked)
{
	struct weft_help *help = peer->link->help;
	uint32_t cost = cost_of(reply->size);

	if (!help || cost > help->revoked + peer->rma.revocable)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	*is_revoked = help->revoked;
	if (help->revoked) {
		help->revoked -= cost;
		return 0;
	}
	if (reply->error)
		atomic_fetch_sub(help->our_gate, WEFT_HELP_ONE_FAILED);
	help->patient_until = 0;
	help->answered++;
	peer->rma.revocable -= cost;
	weft_rma_schedule(peer);
	return 0;
}

/* The target's side. */

bool weft_help_enter(struct weft_link *link)
{
	return atomic_fetch_or(link->help->their_gate, WEFT_HELP_INSIDE) & WEFT_HELP_IS_OPEN;
}

bool weft_help_fetch(struct weft_link *link, struct iovec to, uint64_t address)
{
	const struct weft_rma_ops *ops = link->ops->rma;
	struct iovec ours[] = {{0}, to}, theirs[] = {{0}, weft_iovec_in_peer(address, to.iov_len)};

	return ops->may_copy(link, false) &&
	       ops->copy(link, false, ours, 1, theirs, 1) == (ssize_t)to.iov_len;
}

void weft_help_exit(struct weft_link *link, bool served, bool failed)
{
	uint64_t counts = served * WEFT_HELP_ONE_SERVED + failed * WEFT_HELP_ONE_FAILED;

	if (atomic_fetch_add(link->help->their_gate, counts - WEFT_HELP_INSIDE) & WEFT_HELP_AWAITED)
		link->ops->gate_left(link);
}
