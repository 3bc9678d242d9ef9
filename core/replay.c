#include "core/replay.h"

#include "core/credit.h"
#include "core/rendezvous.h"
#include "core/send.h"
#include "core/staging.h"

void weft_replay_begin(struct weft_replay *replay, struct weft_peer *peer)
{
	peer->phase = WEFT_PHASE_CONNECTING;
	peer->open = NULL;
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++)
		weft_list_take(&replay->later[lane], &peer->lanes[lane]);
}

int weft_replay_copy(struct weft_peer *peer, const struct weft_header *header, void *payload)
{
	struct weft_op *op = weft_op_with_copy(
		peer->endpoint, (struct weft_iov){&(struct iovec){payload, header->length}, 1},
		header->length);

	if (!op)
		return weft_fail_memory();
	op->header = *header;
	weft_tx_submit(peer, op);
	return 0;
}

static void resubmit(struct weft_op *op)
{
	op->endpoint->sending--;
	op->header.flags &= ~(uint32_t)(WEFT_WIRE_BUFFER | WEFT_WIRE_GPU);
	/* The next transport may carry it eagerly, and so need it in host memory. */
	if (weft_op_is_on_gpu(op))
		weft_stage_send(op->peer, op);
	else
		weft_tx_submit(op->peer, op);
}

void weft_replay_send(struct weft_op *op)
{
	weft_rendezvous_end_send(op);
	resubmit(op);
}

void weft_replay_end(struct weft_replay *replay, struct weft_peer *peer)
{
	for (int lane = 0; lane < WEFT_LANE_COUNT; lane++) {
		weft_list_each (node, &replay->later[lane]) {
			weft_list_unlink(node);
			if (weft_op_of(node)->header.flags & WEFT_WIRE_GPU)
				resubmit(weft_op_of(node));
			else
				weft_list_append(&peer->lanes[lane], node);
		}
	}
}

int weft_replay_received(struct weft_peer *peer, struct weft_header header, void *payload,
			 const struct weft_protocol *protocol)
{
	uint32_t cost = header.flags & WEFT_ACTIVE ? 0 : weft_credit_cost(header.length);

	header.flags &= ~(uint32_t)WEFT_WIRE_WANTS_ACK;
	peer->unpaid += cost;
	int err = weft_rx_eager(peer, &header, payload, protocol);

	peer->unpaid -= err ? cost : 0;
	return err;
}
