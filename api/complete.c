/* Taking completions: by polling, by waiting, and from a queue. */
#include "api/post.h"
#include "reactor/queue.h"

/* How long an interrupted call lets a transfer that has begun go on, before it cancels that too. */
#define SEND_GRACE_MS 100
#define RECV_GRACE_MS 1000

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

int weft_take(struct weft_endpoint *endpoint, struct weft_completion *out, int capacity)
{
	WEFT_REQUIRE(endpoint);
	int err = check_batch(out, capacity);

	if (err || (err = weft_check_driver(weft_reactor_for(endpoint))))
		return err;
	return take(endpoint, out, capacity);
}

static int has_completion_or_kick(void *context)
{
	const struct weft_endpoint *endpoint = context;

	return endpoint->polled.first || weft_reactor_for(endpoint)->kicked;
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
	err = weft_reactor_await(
		reactor, weft_waiter_for(reactor, has_completion_or_kick, endpoint,
					 has_completion_or_kick(endpoint) ? 0 : timeout_ms));
	if (err == -EINTR)
		return err;
	/* A wake-up is used up only by a wait that it ends. */
	if (!endpoint->polled.first)
		reactor->kicked = false;
	return take(endpoint, out, capacity);
}

/* One operation that its caller waits for. */
struct request {
	struct weft_reactor *reactor;
	struct weft_completion done;
	_Atomic bool finished;
	bool foreign;
	struct weft_peer_info *gone; /* Filled in by the callback: the endpoint may close next. */
};

static void finish(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct request *request = done->context;
	bool foreign = request->foreign;

	if (done->status && (weft_peer_query(endpoint, done->peer, request->gone) ||
			     request->gone->status != done->status))
		request->gone->reasons[0] = '\0';
	request->done = *done;
	request->done.context = NULL;
	/* Pairs with is_finished(). A foreign caller may return at once, taking @request along. */
	atomic_store_explicit(&request->finished, true, memory_order_release);
	if (foreign)
		weft_unpark(weft_reactor_for(endpoint), request);
}

static int is_finished(void *request)
{
	return atomic_load_explicit(&((struct request *)request)->finished, memory_order_acquire);
}

WEFT_INLINE int await(struct request *request, struct weft_waiter waiter)
{
	return request->foreign ? weft_park(request->reactor, request, &waiter)
				: weft_reactor_await(request->reactor, waiter);
}

/* Returns whether the operation has finished within @timeout_ms. */
static bool cancel_and_await(struct weft_endpoint *endpoint, struct request *request,
			     uint32_t flags, int timeout_ms)
{
	/* This pauses a progress thread, so the endpoint cannot close after the test. */
	weft_reactor_enter(request->reactor);
	if (!is_finished(request))
		weft_cancel_context(endpoint, request, flags);
	weft_reactor_leave(request->reactor, 0);
	return is_finished(request) ||
	       !await(request,
		      (struct weft_waiter){is_finished, request, weft_deadline_in(timeout_ms),
					   .uninterruptible = true});
}

/* Takes the buffer back after an interrupt. Returns whether a cancel has left the message whole. */
static bool withdraw(struct weft_endpoint *endpoint, struct request *request, bool sending)
{
	if (cancel_and_await(endpoint, request, WEFT_UNSTARTED,
			     sending ? SEND_GRACE_MS : RECV_GRACE_MS))
		return true;
	cancel_and_await(endpoint, request, 0, -1);
	return sending;
}

/* If the peer is gone, the message says what was tried. */
static int explain(const struct request *request)
{
	const char *reasons = request->gone->reasons;
	int status = request->done.status;

	return weft_fail(status, "%s%s%s", weft_status_text(status), *reasons ? "; " : "", reasons);
}

static int post_and_wait(struct weft_endpoint *endpoint, struct weft_msg msg, bool sending,
			 int timeout_ms, struct weft_completion *done)
{
	struct weft_reactor *reactor = weft_reactor_for(endpoint);
	struct weft_peer_info gone;
	struct request request = {reactor, .foreign = weft_thread_is_foreign(reactor),
				  .gone = &gone};
	struct weft_waiter waiter = weft_waiter_for(reactor, is_finished, &request, -1);
	int err = request.foreign ? 0 : weft_check_driver(reactor);

	if (err || (err = weft_waiter_status(reactor, &waiter)))
		return err;
	msg.callback = finish;
	msg.context = &request;
	msg.timeout_ms = timeout_ms < 0 ? 0 : (uint32_t)weft_max((uint64_t)timeout_ms, 1);
	err = sending ? weft_post_send(endpoint, &msg, NULL, 0) : weft_post_recv(endpoint, &msg);
	if (err)
		return err;
	if (await(&request, waiter) && withdraw(endpoint, &request, sending) &&
	    request.done.status == -ECANCELED)
		return weft_waiter_status(reactor, &waiter);
	if (done)
		*done = request.done;
	return request.done.status ? explain(&request) : 0;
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
	weft_list_each_entry (const struct weft_endpoint, endpoint,
			      &queue->reactor->scheduler.endpoints, in_scheduler)
		if (endpoint->completions == &queue->pending &&
		    endpoint->closing != WEFT_CLOSE_DONE)
			return true;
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

struct batch {
	struct weft_queue *queue;
	struct weft_completion *out;
	int capacity;
	int result;
};

static int fill_batch(void *context)
{
	struct batch *batch = context;

	return batch->result = weft_queue_poll(batch->queue, batch->out, batch->capacity);
}

int weft_queue_wait(struct weft_queue *queue, struct weft_completion *out, int capacity,
		    int timeout_ms)
{
	struct batch batch = {queue, out, capacity};

	WEFT_REQUIRE(queue);
	if (weft_reactor_runs_here(queue->reactor))
		return weft_fail(-EDEADLK, "%s", weft_status_text(-EDEADLK));
	struct weft_waiter waiter = weft_waiter_for(queue->reactor, fill_batch, &batch, timeout_ms);

	return weft_park(queue->reactor, queue, &waiter) == -EINTR ? -EINTR : batch.result;
}
