/* Ending operations early: by request, by deadline, or with their peer or their link. */
#include "core/receive.h"
#include "core/send.h"
#include "core/unexpected.h"

void weft_op_cancel(struct weft_op *op, int status)
{
	switch ((enum weft_op_state)op->state) {
	case WEFT_OP_QUEUED:
		weft_tx_cancel_queued(op, status);
		break;
	case WEFT_OP_SENDING:
		op->protocol->tx.cancel(op->peer->link, op, status);
		/* The transfer may turn out to have finished, with only the answer missing. */
		if (op->state == WEFT_OP_UNACKED)
			weft_tx_done(op, status);
		break;
	case WEFT_OP_UNACKED:
		weft_tx_done(op, status);
		break;
	case WEFT_OP_ACCESSING:
		op->endpoint->rma_hooks->cancel(op, status);
		break;
	case WEFT_OP_POSTED:
		weft_rx_unpost(op, status);
		break;
	case WEFT_OP_FETCHING:
		op->protocol->rx.cancel(op->peer->link, op, status);
		break;
	case WEFT_OP_WAITING:
		weft_message_drop(op->recv.message, status);
		weft_rx_done(op, status);
		break;
	case WEFT_OP_CLAIM:
		weft_message_drop(weft_claim_redeem(op), status);
		break;
	case WEFT_OP_ROOM:
		weft_list_unlink(&op->link);
		weft_op_complete(op, status);
		break;
	case WEFT_OP_IDLE:
	case WEFT_OP_COPYING:
	case WEFT_OP_RETIRED:
		break;
	}
}

/* Cancels each operation of the user's that has @context, and for which @is_meant(op, @by). */
static void cancel_some(struct weft_endpoint *endpoint, const void *context, int status,
			bool (*is_meant)(const struct weft_op *op, const void *by), const void *by)
{
	struct weft_keyq *index = &endpoint->ops.by_context;
	struct weft_key key = {.source = context};
	size_t count = 1;

	weft_op_pool_index(endpoint);
	struct weft_keyq_node *node = weft_keyq_oldest(index, &key);

	if (!node)
		return;
	weft_list_each (other, &node->link)
		count++;
	/* A cancel may end several operations or none, so rotate the queue to visit each. */
	while (count-- && (node = weft_keyq_oldest(index, &key))) {
		struct weft_op *op = weft_container_of(node, struct weft_op, by_context);

		weft_keyq_remove(index, node);
		weft_keyq_add(index, node);
		if (is_meant(op, by))
			weft_op_cancel(op, status);
	}
}

static bool fits_flags(const struct weft_op *op, const void *flags)
{
	return !(*(const uint32_t *)flags & WEFT_UNSTARTED) || op->state == WEFT_OP_QUEUED ||
	       op->state == WEFT_OP_POSTED || op->state == WEFT_OP_ROOM ||
	       (op->state == WEFT_OP_ACCESSING && !op->rma.begun && !op->rma.has_left);
}

void weft_cancel_context(struct weft_endpoint *endpoint, const void *context, uint32_t flags)
{
	cancel_some(endpoint, context, -ECANCELED, fits_flags, &flags);
}

static bool is_child_of(const struct weft_op *op, const void *parent)
{
	return (op->flags & WEFT_OP_CHILD) && op->recv.parent == parent;
}

void weft_op_deadline_passed(struct weft_alarm *deadline)
{
	struct weft_op *op = weft_container_of(deadline, struct weft_op, deadline);
	bool has_children = (op->flags & WEFT_MULTI) && op->posted.children;

	weft_op_cancel(op, -ETIMEDOUT);
	if (has_children)
		cancel_some(op->endpoint, op->done.context, -ETIMEDOUT, is_child_of, op);
}

void weft_peer_end_ops(struct weft_peer *peer, void (*end)(struct weft_op *op, int status),
		       int status)
{
	struct weft_list due;

	weft_list_take(&due, &peer->ops);
	while (!weft_list_empty(&due)) {
		struct weft_op *op = weft_list_first(&due, struct weft_op, in_owner);

		weft_list_move(&peer->ops, &op->in_owner);
		end(op, status);
	}
}

/* Internal frames, such as acknowledgements, are spared: the peer may still wait for them. */
static void cancel_transfer(struct weft_op *op, int status)
{
	if (op->state == WEFT_OP_FETCHING ||
	    (op->state == WEFT_OP_SENDING && !(op->flags & WEFT_OP_INTERNAL)))
		weft_op_cancel(op, status);
}

void weft_link_cancel_transfers(struct weft_link *link)
{
	weft_peer_end_ops(link->peer, cancel_transfer, link->status);
}
