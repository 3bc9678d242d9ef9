/* Ending operations early: by request, by deadline, or because their endpoint closes. */
#include "core/receive.h"
#include "core/rma/rma.h"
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
		weft_rma_cancel(op, status);
		break;
	case WEFT_OP_POSTED:
		weft_rx_unpost(op, status);
		break;
	case WEFT_OP_FETCHING:
		op->protocol->rx.cancel(op->peer->link, op, status);
		break;
	case WEFT_OP_WAITING:
		weft_message_drop(op->message, status);
		weft_rx_done(op, status);
		break;
	case WEFT_OP_CLAIM:
		weft_message_drop(weft_claim_redeem(op), status);
		break;
	case WEFT_OP_IDLE:
	case WEFT_OP_COPYING:
	case WEFT_OP_RETIRED:
		break;
	}
}

void weft_cancel_context(struct weft_endpoint *endpoint, const void *context, uint32_t flags)
{
	weft_ops_each (op, &endpoint->ops) {
		bool unstarted = op->state == WEFT_OP_QUEUED || op->state == WEFT_OP_POSTED ||
				 (op->state == WEFT_OP_ACCESSING && !op->rma.begun);

		if (op->state != WEFT_OP_IDLE && op->done.context == context &&
		    !(op->flags & (WEFT_OP_INTERNAL | WEFT_INJECT)) &&
		    (unstarted || !(flags & WEFT_UNSTARTED)))
			weft_op_cancel(op, -ECANCELED);
	}
}
