/*
 * Notices: the completions that writes with immediate data make at their target. A writer may have
 * WEFT_RMA_NOTICES outstanding. ROOM frames credit them back, but not while too many are untaken.
 */
#include "core/rma/rma.h"

#define UNTAKEN_MAX 4096
#define ROOM_AT (WEFT_RMA_NOTICES / 4)

bool weft_notice_reserve(struct weft_op *op)
{
	if (!op->rma.notice_due && op->peer->rma.notices < WEFT_RMA_NOTICES) {
		op->peer->rma.notices++;
		op->rma.notice_due = true;
	}
	return op->rma.notice_due;
}

void weft_notice_send(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	struct weft_request request = {.kind = WEFT_RMA_NOTICE, .length = op->done.length};
	struct weft_frame frame = {.imm = op->done.imm, .head = {&request, sizeof(request)}};
	int err = op->flags & WEFT_DELIVERED ? -EAGAIN : weft_frame_send(peer, &frame, true);

	/* A notice that is only queued is not on its way, so the write must not complete yet. */
	if (err == -EAGAIN) {
		request.token = weft_op_token(op);
		err = weft_frame_send(peer, &frame, false);
	}
	op->rma.notice_due = err;
	if (err || !request.token) {
		weft_rma_end(op, err);
		return;
	}
	op->rma.path = WEFT_PATH_MESSAGES;
	op->rma.answered = op->done.length;
	peer->rma.in_flight += weft_request_cost(0);
}

int weft_notice_take_room(struct weft_peer *peer, uint64_t count)
{
	if (count > peer->rma.notices)
		return weft_fail(-EPROTO, "it made room for more notices than it was sent");
	peer->rma.notices -= (uint32_t)count;
	weft_rma_schedule(peer);
	return 0;
}

static void make_room(struct weft_peer *peer)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	uint8_t kind = WEFT_RMA_ROOM;
	struct weft_frame frame = {.tag = peer->rma.notices_owed, .head = {&kind, sizeof(kind)}};

	if (peer->rma.notices_owed < ROOM_AT)
		return;
	if (endpoint->notices.untaken > UNTAKEN_MAX) {
		endpoint->notices.held_back = true;
	} else if (weft_frame_send(peer, &frame, false)) {
		endpoint->notices.held_back = true;
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
	} else {
		peer->rma.notices_owed = 0;
	}
}

void weft_notices_relieve(struct weft_endpoint *endpoint)
{
	if (!endpoint->notices.held_back || endpoint->notices.untaken > UNTAKEN_MAX)
		return;
	endpoint->notices.held_back = false;
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
		make_room(peer);
}

void weft_notice_taken(struct weft_endpoint *endpoint)
{
	if (--endpoint->notices.untaken <= UNTAKEN_MAX / 2 && endpoint->notices.held_back)
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

int weft_notice_prepare(struct weft_peer *peer, uint64_t imm, size_t length,
			struct weft_op **notice)
{
	if (peer->rma.notices_owed >= WEFT_RMA_NOTICES)
		return weft_fail(-EPROTO, "it sent more notices than there was room for");
	struct weft_op *op = weft_op_get(peer->endpoint, WEFT_QUOTA_NONE, WEFT_OP_NOTICE);

	if (!op)
		return weft_fail_memory();
	op->done = (struct weft_completion){.length = length,
					    .full_length = length,
					    .imm = imm,
					    .peer = weft_peer_public_id(peer),
					    .flags = WEFT_NOTIFIED | WEFT_IMM};
	peer->endpoint->notices.untaken++;
	peer->rma.notices_owed++;
	make_room(peer);
	*notice = op;
	return 0;
}

void weft_notice_finish(struct weft_op *notice, bool landed)
{
	if (landed)
		weft_op_complete(notice, 0);
	else
		weft_op_release(notice->endpoint, notice);
}

int weft_rma_notice(struct weft_peer *peer, uint64_t imm, size_t length)
{
	struct weft_op *notice;
	int err = weft_notice_prepare(peer, imm, length, &notice);

	if (!err)
		weft_notice_finish(notice, true);
	return err;
}
