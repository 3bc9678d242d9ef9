#include "reactor/queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "core/endpoint.h"
#include "reactor/waiter.h"

#define SLOTS 1024
#define MOVED_PER_TURN 256

static struct weft_queue *queue_of(struct weft_source *source)
{
	return weft_container_of(source, struct weft_queue, source);
}

static void signal_takers(struct weft_queue *queue)
{
	if (!atomic_load(&queue->signalled) && !atomic_exchange(&queue->signalled, true))
		eventfd_write(queue->fd, 1);
	weft_unpark(queue->reactor, queue);
}

static struct weft_completion *free_slot(struct weft_queue *queue)
{
	struct weft_completion *slot = weft_mailbox_to_write(&queue->mailbox);

	if (slot)
		return slot;
	/* A taker frees a slot and then reads this flag, so one of us sees the other. */
	atomic_store(&queue->stalled, true);
	slot = weft_mailbox_to_write(&queue->mailbox);
	if (slot)
		atomic_store(&queue->stalled, false);
	return slot;
}

void weft_queue_release_closed(struct weft_queue *queue, bool all)
{
	while (queue->closes.first &&
	       (all || atomic_load(&queue->mailbox.read) >= queue->closes.first->close.position)) {
		struct weft_op *op = weft_op_fifo_pop(&queue->closes);

		weft_op_release(op->endpoint, op);
	}
}

static int queue_poll(struct weft_source *source)
{
	struct weft_queue *queue = queue_of(source);
	struct weft_completion *slot;
	int moved = 0;

	weft_queue_release_closed(queue, false);
	for (; queue->pending.first && moved < MOVED_PER_TURN && (slot = free_slot(queue));
	     moved++) {
		struct weft_op *op = weft_op_fifo_pop(&queue->pending);

		*slot = op->done;
		op->close.position =
			atomic_load_explicit(&queue->mailbox.written, memory_order_relaxed);
		if (op->flags & WEFT_OP_LAST)
			weft_op_fifo_push(&queue->closes, op);
		else
			weft_op_release(op->endpoint, op);
		weft_mailbox_pass(slot);
	}
	if (moved)
		signal_takers(queue);
	return moved;
}

static bool queue_arm(struct weft_source *source)
{
	return !queue_of(source)->pending.first || atomic_load(&queue_of(source)->stalled);
}

/* Makes the descriptor quiet, unless something has come in the meantime. */
static void acknowledge(struct weft_queue *queue)
{
	eventfd_t unused;

	/* A write that is still on its way leaves the flag set, and the next call finds it. */
	if (!atomic_load(&queue->signalled) || eventfd_read(queue->fd, &unused))
		return;
	atomic_store(&queue->signalled, false);
	if (weft_mailbox_readable(&queue->mailbox))
		signal_takers(queue);
}

int weft_queue_take(struct weft_queue *queue, struct weft_completion *out, int capacity)
{
	struct weft_completion *slot;
	int count = 0;

	for (; count < capacity && (slot = weft_mailbox_to_read(&queue->mailbox)); count++) {
		out[count] = *slot;
		weft_mailbox_pass(slot);
		if (out[count].flags & WEFT_CLOSED)
			weft_scheduler_signal(&queue->reactor->scheduler, WEFT_ALERT_MAIL);
	}
	if (count < capacity)
		acknowledge(queue);
	if (count && atomic_load(&queue->stalled) && atomic_exchange(&queue->stalled, false))
		weft_scheduler_signal(&queue->reactor->scheduler, WEFT_ALERT_MAIL);
	return count;
}

static void queue_evict(struct weft_tenant *tenant)
{
	weft_queue_destroy(weft_container_of(tenant, struct weft_queue, tenant));
}

int weft_queue_create(struct weft_reactor *reactor, struct weft_queue **out)
{
	struct weft_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return weft_fail_memory();
	int err = weft_mailbox_init(&queue->mailbox, SLOTS, sizeof(struct weft_completion));

	if (err)
		goto free_queue;
	queue->fd = WEFT_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (queue->fd < 0) {
		err = weft_fail_errno("eventfd");
		goto fini_mailbox;
	}
	queue->reactor = reactor;
	queue->source = (struct weft_source){.poll = queue_poll, .arm = queue_arm};
	queue->tenant.evict = queue_evict;
	weft_op_fifo_init(&queue->pending);
	weft_op_fifo_init(&queue->closes);
	weft_source_add(reactor, &queue->source);
	weft_list_append(&reactor->tenants, &queue->tenant.link);
	*out = queue;
	return 0;

fini_mailbox:
	weft_mailbox_fini(&queue->mailbox);
free_queue:
	free(queue);
	return err;
}

void weft_queue_destroy(struct weft_queue *queue)
{
	weft_list_unlink(&queue->tenant.link);
	weft_source_remove(queue->reactor, &queue->source);
	weft_fd_close(&queue->fd);
	weft_mailbox_fini(&queue->mailbox);
	free(queue);
}
