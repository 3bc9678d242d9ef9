#include "core/op.h"

#include "core/endpoint.h"

#define VECTOR_SIZE (WEFT_IOV_MAX * sizeof(struct iovec))

struct weft_op *weft_op_get(struct weft_endpoint *endpoint, enum weft_op_quota quota,
			    uint32_t flags)
{
	if (!endpoint->ops.free && !weft_op_pool_refill(endpoint))
		return NULL;
	struct weft_op *op = weft_op_pop(&endpoint->ops, quota, flags, WEFT_OP_IDLE);

	op->callback = endpoint->callback;
	if (flags & WEFT_DEVICE)
		op->memory = endpoint->scheduler->gpu_memory;
	op->done = (struct weft_completion){0};
	op->buffer = (struct iovec){0};
	return op;
}

struct weft_op *weft_op_from_msg(struct weft_endpoint *endpoint, enum weft_op_quota quota,
				 const struct weft_msg *msg, size_t length)
{
	struct weft_op *op = weft_op_get(endpoint, quota, msg->flags);

	if (!op)
		return NULL;
	if (msg->iov_count > 1) {
		op->vector = weft_block_get(&endpoint->blocks, VECTOR_SIZE);
		if (!op->vector) {
			weft_op_release(endpoint, op);
			return NULL;
		}
		memcpy(op->vector, msg->iov, msg->iov_count * sizeof(*msg->iov));
		op->vector_count = msg->iov_count;
		op->flags |= WEFT_OP_VECTOR;
	}
	op->buffer = (struct iovec){msg->iov_count ? msg->iov[0].iov_base : NULL, length};
	op->done.context = msg->context;
	op->done.peer = msg->peer;
	if (msg->callback)
		op->callback = msg->callback;
	if (msg->timeout_ms) {
		op->flags |= WEFT_OP_TIMED;
		weft_alarm_init(&op->deadline, weft_op_deadline_passed);
		weft_alarm_start(endpoint->scheduler, &op->deadline, msg->timeout_ms * WEFT_MS);
	}
	return op;
}

void weft_op_own_block(struct weft_op *op, void *block, size_t payload)
{
	op->flags |= WEFT_OP_BLOCK;
	op->block.start = block;
	op->block.payload = payload;
	op->block.stands_for = NULL;
}

void weft_op_use_block(struct weft_op *op)
{
	if (op->flags & WEFT_OP_VECTOR)
		weft_block_put(&op->endpoint->blocks, op->vector, VECTOR_SIZE);
	op->flags &= ~(uint32_t)WEFT_OP_VECTOR;
	op->buffer.iov_base = weft_block_payload(op->block.start);
	op->memory = &weft_host_memory;
}

struct weft_op *weft_op_with_block(struct weft_endpoint *endpoint, size_t length)
{
	struct weft_op *op = weft_op_get(endpoint, WEFT_QUOTA_NONE, WEFT_OP_INTERNAL);

	if (!op)
		return NULL;
	void *block = weft_block_get(&endpoint->blocks, length);

	if (!block) {
		weft_op_release(endpoint, op);
		return NULL;
	}
	weft_op_own_block(op, block, length);
	op->buffer = (struct iovec){weft_block_payload(block), length};
	return op;
}

struct weft_op *weft_op_with_copy(struct weft_endpoint *endpoint, struct weft_iov payload,
				  size_t length)
{
	struct weft_op *op = weft_op_with_block(endpoint, length);

	if (op)
		weft_iov_gather(op->buffer.iov_base, payload, 0, length);
	return op;
}

void weft_op_release_owned(struct weft_op *op)
{
	struct weft_endpoint *endpoint = op->endpoint;

	if (op->flags & WEFT_OP_VECTOR)
		weft_block_put(&endpoint->blocks, op->vector, VECTOR_SIZE);
	if (op->flags & WEFT_OP_BLOCK)
		weft_block_put(&endpoint->blocks, op->block.start, op->block.payload);
	op->memory = &weft_host_memory;
	if (op->flags & WEFT_OP_NOTICE)
		endpoint->rma_hooks->notice_taken(endpoint);
	if (op->flags & WEFT_OP_LAST)
		weft_endpoint_retire(endpoint);
	if (op->flags & WEFT_OP_WAKES)
		weft_scheduler_signal(endpoint->scheduler, WEFT_ALERT_MAIL);
	if (op->flags & WEFT_OP_SEEN)
		weft_op_pool_unsee(op);
}

WEFT_INLINE void leave_peer(struct weft_op *op)
{
	if (!(op->flags & WEFT_OP_JOINED))
		return;
	weft_list_unlink(&op->in_owner);
	weft_op_count_pending(op, -1);
}

void weft_op_join(struct weft_op *op, struct weft_peer *peer)
{
	leave_peer(op);
	weft_op_join_first(op, peer);
}

void weft_op_complete(struct weft_op *op, int status)
{
	leave_peer(op);
	if (op->flags & WEFT_OP_TIMED)
		weft_alarm_stop(op->endpoint->scheduler, &op->deadline);
	if (op->flags & WEFT_OP_INDEXED)
		weft_keyq_remove(&op->endpoint->ops.by_context, &op->by_context);
	op->flags &= ~(uint32_t)(WEFT_OP_TOKEN | WEFT_OP_JOINED | WEFT_OP_INDEXED);
	op->state = WEFT_OP_IDLE;
	op->done.status = status;
	op->done.buffer = op->flags & WEFT_OP_BLOCK ? op->block.stands_for : op->buffer.iov_base;
	if ((op->flags & WEFT_OP_INTERNAL) || ((op->flags & WEFT_SILENT) && !status))
		weft_op_release(op->endpoint, op);
	else
		weft_op_report(op->endpoint, op);
}

uint64_t weft_op_token(struct weft_op *op)
{
	if (!(op->flags & WEFT_OP_TOKEN)) {
		op->flags |= WEFT_OP_TOKEN;
		/* The index counts from one, so that no token is 0. */
		op->token = (uint64_t)op->endpoint->ops.tokens++ << 32 | (op->index + 1);
	}
	return op->token;
}

struct weft_op *weft_op_find(const struct weft_peer *peer, uint64_t token, enum weft_op_state state)
{
	struct weft_op *op = weft_op_from_token(&peer->endpoint->ops, token);

	return op && op->state == state && op->peer == peer ? op : NULL;
}

int weft_callbacks_run(struct weft_scheduler *scheduler)
{
	struct weft_op *next = scheduler->callbacks.first;
	int count = 0;

	weft_op_fifo_init(&scheduler->callbacks);
	for (struct weft_op *op = next; op; op = next, count++) {
		struct weft_endpoint *endpoint = op->endpoint;

		next = op->next;
		/* First, so that the callback can post again at the limit. */
		weft_op_add_room(&endpoint->ops, op->quota, 1);
		op->callback(endpoint, &op->done);
		weft_op_recycle(endpoint, op);
	}
	return count;
}
