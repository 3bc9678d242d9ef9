/* Posts that other threads hand to the progress thread. */
#include "api/post.h"
#include "core/receive.h"
#include "core/rma/segments.h"

struct post {
	struct weft_endpoint *endpoint;
	struct weft_msg msg;
	struct weft_send send; /* Its length serves receives too. */
	struct weft_access access;
	struct iovec iov[WEFT_IOV_MAX];
	char payload[WEFT_INJECT_MAX];
};

_Static_assert(sizeof(struct post) <= WEFT_HANDOFF_SIZE, "a post fits a handoff");

/* The post has been accepted, so a refusal has to come as a completion. */
static void report_refusal(const struct post *post, uint32_t kind, int status)
{
	struct weft_endpoint *endpoint = post->endpoint;
	weft_callback callback = post->msg.callback ? post->msg.callback : endpoint->callback;
	struct weft_op *op = weft_op_get(endpoint, WEFT_QUOTA_NONE, 0);
	bool buffer_is_theirs =
		post->msg.iov_count && !post->send.block && !(post->msg.flags & WEFT_INJECT);
	struct weft_completion done = {
		.context = post->msg.context,
		.buffer = buffer_is_theirs ? post->iov[0].iov_base : NULL,
		.tag = post->msg.tag,
		.peer = post->msg.peer,
		.flags = kind | (post->msg.flags & WEFT_WIRE_REPORTED),
		.status = status,
	};

	if (op) {
		op->callback = callback;
		op->done = done;
		op->buffer.iov_base = done.buffer;
		weft_op_complete(op, status);
	} else if (callback) {
		callback(endpoint, &done);
	} else {
		weft_log(&endpoint->scheduler->log, WEFT_LOG_ERROR,
			 "there is no memory to report a failed post: %s",
			 weft_status_text(status));
	}
}

/* A close waits for every post that was on its way. */
static void finish(struct weft_endpoint *endpoint)
{
	atomic_fetch_sub(&endpoint->handed_in, 1);
	weft_endpoint_review_close(endpoint);
}

/* An inject that cannot leave now queues as a silent send of a copy. */
static int inject_or_queue(struct post *post)
{
	struct weft_endpoint *endpoint = post->endpoint;
	size_t length = post->send.length;
	int err = weft_tx_inject(endpoint, &post->msg, length);

	if (err != -EAGAIN)
		return err;
	post->send.block = weft_block_get(&endpoint->blocks, length);
	if (!post->send.block)
		return -ENOMEM;
	post->send.block_payload = length;
	post->iov[0].iov_base = memcpy(weft_block_payload(post->send.block), post->payload, length);
	post->msg.flags |= WEFT_SILENT;
	post->msg.timeout_ms = 0;
	return weft_tx_post(endpoint, &post->send);
}

static void run_send(void *body)
{
	struct post *post = body;
	struct weft_endpoint *endpoint = post->endpoint;
	int err = -ECANCELED;

	if (endpoint->closing <= WEFT_CLOSE_SENDS)
		err = post->msg.flags & WEFT_INJECT ? inject_or_queue(post)
						    : weft_tx_post(endpoint, &post->send);
	if (err) {
		weft_endpoint_send_failed(endpoint, err);
		report_refusal(post, WEFT_SENT, err);
		if (post->send.block)
			weft_block_put(&endpoint->blocks, post->send.block,
				       post->send.block_payload);
	}
	finish(endpoint);
}

static void run_recv(void *body)
{
	struct post *post = body;
	int err = post->endpoint->closing
			  ? -ECANCELED
			  : weft_rx_post(post->endpoint, &post->msg, post->send.length);

	if (err)
		report_refusal(post, post->msg.flags & WEFT_MULTI ? WEFT_RELEASED : WEFT_RECEIVED,
			       err);
	finish(post->endpoint);
}

static void run_access(void *body)
{
	struct post *post = body;
	struct weft_endpoint *endpoint = post->endpoint;
	int err = endpoint->closing > WEFT_CLOSE_SENDS ? -ECANCELED
						       : weft_rma_post(endpoint, &post->access);

	if (err) {
		weft_endpoint_send_failed(endpoint, err);
		weft_counter_add(post->access.counter, err);
		report_refusal(post, weft_rma_completion_flag(post->access.kind), err);
	}
	weft_batch_put(post->access.batch);
	finish(endpoint);
}

static void run_cancel(void *body)
{
	struct post *post = body;

	weft_cancel_context(post->endpoint, post->msg.context, post->msg.flags);
	finish(post->endpoint);
}

static int admit(struct weft_endpoint *endpoint, enum weft_op_quota quota, weft_peer_id peer,
		 void (*run)(void *body), struct post **post)
{
	struct weft_scheduler *scheduler = endpoint->scheduler;
	int err = 0;

	/* A close sets its stage and then reads this count, so one of us sees the other. */
	atomic_fetch_add(&endpoint->handed_in, 1);
	if (endpoint->closing > (run == run_cancel ? WEFT_CLOSE_SENDS : WEFT_OPEN))
		err = weft_fail_closing();
	else /* Posts still on their way may overshoot the limit, by as many as can wait. */
		err = weft_check_room(endpoint, quota, peer);
	if (!err && !(*post = weft_handoff_start(weft_reactor_of(scheduler), run)))
		err = weft_fail_plain(-EAGAIN,
				      "the progress thread has not taken the earlier posts yet");
	if (err) {
		atomic_fetch_sub(&endpoint->handed_in, 1);
		weft_scheduler_signal(scheduler, WEFT_ALERT_NEWS);
	}
	return err;
}

static void fill_in(struct post *post, struct weft_endpoint *endpoint, const struct weft_send *send)
{
	const struct weft_msg *msg = send->msg;

	post->endpoint = endpoint;
	post->msg = *msg;
	post->msg.iov = post->iov;
	post->send = *send;
	post->send.msg = &post->msg;
	if ((msg->flags & WEFT_INJECT) && msg->iov_count) {
		weft_iov_gather(post->payload, (struct weft_iov){msg->iov, msg->iov_count}, 0,
				send->length);
		post->iov[0] = (struct iovec){post->payload, send->length};
		post->msg.iov_count = 1;
	} else if (msg->iov_count) {
		memcpy(post->iov, msg->iov, msg->iov_count * sizeof(*msg->iov));
	}
}

static int hand_in(struct weft_endpoint *endpoint, enum weft_op_quota quota,
		   void (*run)(void *body), const struct weft_send *send)
{
	struct post *post = NULL;
	int err = admit(endpoint, quota, send->msg->peer, run, &post);

	if (err)
		return err;
	fill_in(post, endpoint, send);
	weft_handoff_send(weft_reactor_for(endpoint), post);
	return 0;
}

int weft_hand_in_access(struct weft_endpoint *endpoint, const struct weft_access *access)
{
	size_t length = access->length;
	struct post *post = NULL;
	int err = admit(endpoint, WEFT_QUOTA_SEND, access->msg.peer, run_access, &post);

	if (err)
		return err;
	fill_in(post, endpoint, &(struct weft_send){.msg = &access->msg, .length = length});
	post->access = *access;
	post->access.msg = post->msg;
	post->access.may_wait = true;
	if (access->batch)
		weft_batch_get(access->batch);
	/* The inputs of an inject, and one that was passed by value, do not outlast the call. */
	if (access->kind == WEFT_RMA_ATOMIC && length &&
	    ((access->msg.flags & WEFT_INJECT) || length == weft_atomic_width(access->code.type)))
		for (size_t i = 0; i < weft_atomic_inputs(access->code.op); i++)
			post->access.inputs[i] =
				memcpy(post->payload + i * length, access->inputs[i], length);
	weft_handoff_send(weft_reactor_for(endpoint), post);
	return 0;
}

int weft_hand_in_send(struct weft_endpoint *endpoint, const struct weft_send *send)
{
	return hand_in(endpoint, WEFT_QUOTA_SEND, run_send, send);
}

int weft_hand_in_recv(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length)
{
	return hand_in(endpoint, msg->claim ? WEFT_QUOTA_NONE : WEFT_QUOTA_RECV, run_recv,
		       &(struct weft_send){.msg = msg, .length = length});
}

int weft_hand_in_cancel(struct weft_endpoint *endpoint, void *context, uint32_t flags)
{
	struct weft_msg msg = {.flags = flags, .context = context};

	return hand_in(endpoint, WEFT_QUOTA_NONE, run_cancel, &(struct weft_send){.msg = &msg});
}
