/*
 * Operations that wait for room for a post. They are polled while there are any, so that nothing
 * that makes room has to know of them.
 */
#include "core/send.h"
#include "reactor/reactor.h"

/* One free place must not wake a crowd. If it is still free, the next turn wakes more. */
#define WOKEN_PER_TURN 16

static struct weft_reactor *reactor_of(struct weft_source *source)
{
	return weft_container_of(source, struct weft_reactor, room.source);
}

static bool has_room(const struct weft_op *op)
{
	if (op->room.quota == WEFT_QUOTA_NONE)
		return weft_tx_may_inject(op->endpoint, op->done.peer, &op->header);
	return weft_op_room(&op->endpoint->ops, op->room.quota) > 0 ||
	       (op->room.quota == WEFT_QUOTA_SEND &&
		weft_tx_has_reserve(op->endpoint, op->done.peer));
}

static int poll_waiters(struct weft_source *source)
{
	struct weft_list *waiters = &reactor_of(source)->room.waiters;
	int woken = 0;

	weft_list_each_entry (struct weft_op, op, waiters, link) {
		if (!has_room(op))
			continue;
		weft_list_unlink(&op->link);
		weft_op_complete(op, 0);
		if (++woken == WOKEN_PER_TURN)
			break;
	}
	if (weft_list_empty(waiters)) {
		weft_source_remove(reactor_of(source), source);
		weft_list_init(&source->link);
	}
	return woken;
}

static bool arm_waiters(struct weft_source *source)
{
	weft_list_each_entry (struct weft_op, op, &reactor_of(source)->room.waiters, link) {
		if (has_room(op))
			return false;
		/* In the locked mode, weft_take() may make room while the reactor sleeps. */
		if (op->endpoint->polled.first)
			op->endpoint->polled.first->flags |= WEFT_OP_WAKES;
	}
	return true;
}

void weft_room_await(struct weft_reactor *reactor, struct weft_op *op)
{
	op->state = WEFT_OP_ROOM;
	weft_list_append(&reactor->room.waiters, &op->link);
	if (weft_list_empty(&reactor->room.source.link))
		weft_source_add(reactor, &reactor->room.source);
}

void weft_room_init(struct weft_reactor *reactor)
{
	reactor->room.source = (struct weft_source){.poll = poll_waiters, .arm = arm_waiters};
	weft_list_init(&reactor->room.source.link);
	weft_list_init(&reactor->room.waiters);
}
