/* Taking completions: by polling, by waiting, and from a queue. */
#include <poll.h>
#include <semaphore.h>

#include "api/post.h"
#include "reactor/queue.h"

WEFT_INLINE int check_batch(const struct weft_completion *out, int capacity)
{
	if (likely(out && capacity > 0))
		return 0;
	return weft_fail(-EINVAL, "the array for completions is NULL, or its capacity is below 1");
}

WEFT_INLINE int take(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity)
{
	struct weft_op *op = endpoint->polled.first;
	struct weft_op *free = endpoint->ops.free;
	int count = 0;

	if (!op)
		return 0;
	/* weft_op_release() for a whole batch, with the heads of both lists in registers. */
	do {
		struct weft_op *next = op->next;

		out[count] = op->done;
		weft_op_add_room(&endpoint->ops, op->quota, 1);
		if (unlikely(op->flags & WEFT_OP_OWNS))
			weft_op_release_owned(op);
		op->next = free;
		free = op;
		op = next;
	} while (++count < capacity && op);
	endpoint->ops.free = free;
	endpoint->polled.first = op;
	if (!op)
		weft_op_fifo_init(&endpoint->polled);
	return count;
}

int weft_poll(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity)
{
	WEFT_REQUIRE(endpoint);
	int err = check_batch(out, capacity);

	if (err || (err = weft_check_driver(weft_reactor_for(endpoint))))
		return err;
	endpoint->sink = out;
	endpoint->sink_room = endpoint->completions == &endpoint->polled ? (size_t)capacity : 0;
	weft_reactor_turn(weft_reactor_for(endpoint));
	int count = (int)(endpoint->sink - out);

	endpoint->sink_room = 0;
	return count == capacity ? count : count + take(endpoint, out + count, capacity - count);
}

int weft_wait(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity,
	      int timeout_ms)
{
	WEFT_REQUIRE(endpoint);
	struct weft_reactor *reactor = weft_reactor_for(endpoint);
	int err = check_batch(out, capacity);

	if (err || (err = weft_check_driver(reactor)))
		return err;
	if (endpoint->callback || endpoint->completions != &endpoint->polled)
		return weft_fail(-EINVAL,
				 "the endpoint's completions go to its callback or its queue");
	uint64_t deadline =
		endpoint->polled.first || reactor->kicked ? 0 : weft_deadline_in(timeout_ms);

	while (weft_reactor_block(reactor, deadline) && !endpoint->polled.first &&
	       !reactor->kicked && (deadline == WEFT_NEVER || weft_clock_now() < deadline))
		continue;
	/* A wake-up is used up only by a wait that it ends. */
	if (!endpoint->polled.first)
		reactor->kicked = false;
	return take(endpoint, out, capacity);
}

/* One operation that its caller waits for. */
struct waiter {
	struct weft_completion done;
	bool finished;
	bool foreign;
	sem_t semaphore;
	struct weft_peer_info *gone; /* Filled in here, because the endpoint may close next. */
};

static void end_wait(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct waiter *waiter = done->context;

	if (done->status && (weft_peer_query(endpoint, done->peer, waiter->gone) ||
			     waiter->gone->status != done->status))
		waiter->gone->reasons[0] = '\0';
	waiter->done = *done;
	waiter->done.context = NULL;
	waiter->finished = true;
	if (waiter->foreign)
		sem_post(&waiter->semaphore);
}

/* If the peer is gone, the message says what was tried. */
static int explain(const struct waiter *waiter)
{
	const char *reasons = waiter->gone->reasons;
	int status = waiter->done.status;

	return weft_fail(status, "%s%s%s", weft_status_text(status), *reasons ? "; " : "", reasons);
}

static int post_and_wait(struct weft_endpoint *endpoint, struct weft_msg msg, bool sending,
			 int timeout_ms, struct weft_completion *done)
{
	struct weft_reactor *reactor = weft_reactor_for(endpoint);
	struct weft_peer_info gone;
	struct waiter waiter = {.foreign = weft_thread_is_foreign(reactor), .gone = &gone};
	int err = waiter.foreign ? 0 : weft_check_driver(reactor);

	if (err)
		return err;
	msg.callback = end_wait;
	msg.context = &waiter;
	msg.timeout_ms = timeout_ms < 0 ? 0 : (uint32_t)weft_max((uint64_t)timeout_ms, 1);
	sem_init(&waiter.semaphore, 0, 0);
	err = sending ? weft_post_send(endpoint, &msg, NULL, 0) : weft_post_recv(endpoint, &msg);
	while (!err && (waiter.foreign ? sem_wait(&waiter.semaphore) : !waiter.finished))
		if (!waiter.foreign)
			weft_reactor_block(reactor, WEFT_NEVER);
	sem_destroy(&waiter.semaphore);
	if (err)
		return err;
	if (done)
		*done = waiter.done;
	return waiter.done.status ? explain(&waiter) : 0;
}

int weft_send_wait(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
		   size_t length, uint64_t tag, int timeout_ms)
{
	struct iovec iov = weft_buffer(buffer, length);
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .peer = peer, .tag = tag};

	WEFT_REQUIRE(endpoint);
	return post_and_wait(endpoint, msg, true, timeout_ms, NULL);
}

int weft_recv_wait(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer, size_t length,
		   uint64_t tag, uint64_t ignore, int timeout_ms, struct weft_completion *done)
{
	struct iovec iov = {buffer, length};
	struct weft_msg msg = {
		.iov = &iov, .iov_count = 1, .peer = peer, .tag = tag, .ignore = ignore};

	WEFT_REQUIRE(endpoint);
	return post_and_wait(endpoint, msg, false, timeout_ms, done);
}

int weft_queue_open(struct weft_reactor *reactor, struct weft_queue **out)
{
	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(out);
	int err = weft_reactor_enter(reactor);

	return err ? err : weft_reactor_leave(reactor, weft_queue_create(reactor, out));
}

static bool is_used(const struct weft_queue *queue)
{
	weft_list_each (node, &queue->reactor->scheduler.endpoints) {
		const struct weft_endpoint *endpoint =
			weft_container_of(node, struct weft_endpoint, in_scheduler);

		if (endpoint->completions == &queue->pending &&
		    endpoint->closing != WEFT_CLOSE_DONE)
			return true;
	}
	return false;
}

int weft_queue_close(struct weft_queue *queue)
{
	if (!queue)
		return 0;
	struct weft_reactor *reactor = queue->reactor;
	int err = weft_reactor_enter(reactor);

	if (err)
		return err;
	weft_queue_release_closed(queue, false);
	if (is_used(queue))
		err = weft_fail(-EBUSY, "an endpoint still sends its completions to the queue");
	else
		weft_queue_destroy(queue);
	return weft_reactor_leave(reactor, err);
}

int weft_queue_fd(struct weft_queue *queue)
{
	WEFT_REQUIRE(queue);
	return weft_reactor_is_inherited(queue->reactor) ? weft_fail_forked() : queue->fd;
}

int weft_queue_poll(struct weft_queue *queue, struct weft_completion *out, int capacity)
{
	int fd = weft_queue_fd(queue);
	int err = fd < 0 ? fd : check_batch(out, capacity);

	return err ? err : weft_queue_take(queue, out, capacity);
}

int weft_queue_wait(struct weft_queue *queue, struct weft_completion *out, int capacity,
		    int timeout_ms)
{
	uint64_t deadline = weft_deadline_in(timeout_ms);

	WEFT_REQUIRE(queue);
	if (weft_reactor_runs_here(queue->reactor))
		return weft_fail(-EDEADLK, "%s", weft_status_text(-EDEADLK));
	for (;;) {
		int count = weft_queue_poll(queue, out, capacity);

		if (count)
			return count;
		struct pollfd readable = {.fd = queue->fd, .events = POLLIN};
		int timeout = weft_timeout_until(deadline, weft_clock_now());

		if (!timeout)
			return 0;
		poll(&readable, 1, timeout);
	}
}
