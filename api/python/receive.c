/*
 * A receive posts a probe, and fetches the message that it claims. If the receive is given up after
 * that, its message joins the endpoint's unreceived ones, which later receives look at first.
 */
#include "incoming.h"

struct receive {
	struct op op; /* With a buffer, for recv_into(). */
	struct weft_msg wanted;
	bool borrows;
	bool must_look; /* A message has been offered to it since it last looked. */
	weft_claim claim;
	struct incoming *message; /* NULL while its probe is posted. */
};

static const struct buffer *buffer_of(const struct receive *receive)
{
	return receive->op.buffer_count ? receive->op.buffers : NULL;
}

static bool matches(const struct receive *receive, const struct incoming *message)
{
	const struct weft_msg *wanted = &receive->wanted;

	return (wanted->peer == WEFT_PEER_ANY || wanted->peer == message->found.peer) &&
	       !((wanted->tag ^ message->found.tag) & ~wanted->ignore);
}

/*
 * For an unreceived @message. A receive from any peer does not wait for a sender that has kept an
 * earlier one waiting: it passes that sender's messages until the first is whole.
 */
static bool may_take(const struct receive *receive, const struct incoming *message)
{
	const struct incoming *each = TAILQ_FIRST(&message->endpoint->unreceived);

	if (!matches(receive, message))
		return false;
	for (; receive->wanted.peer == WEFT_PEER_ANY; each = TAILQ_NEXT(each, link)) {
		if (each->fetches && each->found.peer == message->found.peer &&
		    matches(receive, each))
			return false;
		if (each == message)
			break;
	}
	return true;
}

static bool came_before(const struct weft_completion *one, const struct weft_completion *other)
{
	return (int32_t)(one->arrival - other->arrival) < 0;
}

/*
 * Cancels the probe of a receive that may take @message, which makes it look again. A receive that
 * is about to look already will offer whatever it leaves.
 */
static void offer(const struct incoming *message)
{
	struct op *op;

	TAILQ_FOREACH (op, &message->endpoint->receives, link) {
		struct receive *receive = (void *)op;

		if (op->is_stopped)
			continue;
		if (receive->must_look && matches(receive, message))
			return;
		if (may_take(receive, message)) {
			receive->must_look = true;
			weft_cancel(op->endpoint->handle, op, 0);
			return;
		}
	}
}

static void offer_unreceived(struct endpoint *endpoint)
{
	struct incoming *message;

	TAILQ_FOREACH (message, &endpoint->unreceived, link)
		offer(message);
}

static void add_unreceived(struct incoming *message)
{
	struct endpoint *endpoint = message->endpoint;
	struct incoming *earlier = TAILQ_LAST(&endpoint->unreceived, incoming_queue);

	message->receive = NULL;
	if (endpoint->is_closed) {
		incoming_drop(message);
		return;
	}
	while (earlier && came_before(&message->found, &earlier->found))
		earlier = TAILQ_PREV(earlier, incoming_queue, link);
	if (earlier)
		TAILQ_INSERT_AFTER(&endpoint->unreceived, earlier, message, link);
	else
		TAILQ_INSERT_HEAD(&endpoint->unreceived, message, link);
}

static struct incoming *detach(struct receive *receive)
{
	struct incoming *message = receive->message;

	receive->message = NULL;
	receive->op.is_filling = false;
	return message;
}

static void give_back(struct receive *receive)
{
	add_unreceived(detach(receive));
	offer_unreceived(receive->op.endpoint);
}

/* Returns true if @receive has failed, since its buffer cannot take its message. */
static bool refuses(struct receive *receive)
{
	const struct buffer *buffer = buffer_of(receive);
	const struct incoming *message = receive->message;
	char why[160];

	if (!buffer || (!incoming_is_multipart(message) && message->found.length <= buffer->length))
		return false;
	if (incoming_is_multipart(message))
		snprintf(why, sizeof(why), "the next message has parts, and waits for recv()");
	else
		snprintf(
			why, sizeof(why),
			"the next message has %zu bytes, and the buffer %zu; it waits for a larger "
			"one, or for recv()",
			message->found.length, buffer->length);
	op_fail(&receive->op, -EMSGSIZE, why);
	give_back(receive);
	op_finish(&receive->op, 0);
	return true;
}

static void deliver(struct receive *receive)
{
	const struct buffer *buffer = buffer_of(receive);
	int err = buffer ? incoming_copy_to(receive->message, buffer) : 0;

	op_fail(&receive->op, err, weft_last_error());
	if (!buffer && !receive->borrows)
		op_fail(&receive->op, incoming_copy_views(receive->message), NULL);
	if (receive->op.status)
		give_back(receive);
	op_finish(&receive->op, 0);
}

static void take(struct receive *receive, struct incoming *message)
{
	TAILQ_REMOVE(&message->endpoint->unreceived, message, link);
	message->receive = receive;
	receive->message = message;
	if (refuses(receive))
		return;
	if (message->claim) {
		receive->op.is_filling = buffer_of(receive);
		incoming_fetch(message, buffer_of(receive), receive->borrows);
	} else if (!message->fetches) {
		deliver(receive);
	} else {
		/* Those that were passed for its sake are free to take now. */
		offer_unreceived(message->endpoint);
	}
}

/* A receive with another tag may have left @message, and an older one in weft. */
static bool is_next(const struct receive *receive, const struct incoming *message)
{
	struct weft_completion found;

	return (message->claim && message->claim == receive->claim) ||
	       weft_peek(message->endpoint->handle, &receive->wanted, &found, NULL) ||
	       !came_before(&found, &message->found);
}

static int probe(struct receive *receive)
{
	struct endpoint *endpoint = receive->op.endpoint;
	int err = weft_probe(endpoint->handle, &receive->wanted, &receive->claim);

	receive->must_look = false;
	if (!err)
		TAILQ_INSERT_TAIL(&endpoint->receives, &receive->op, link);
	return err;
}

static int look(struct op *op)
{
	struct receive *receive = (void *)op;
	struct incoming *message = TAILQ_FIRST(&op->endpoint->unreceived);

	while (message && !may_take(receive, message))
		message = TAILQ_NEXT(message, link);
	if (message && is_next(receive, message)) {
		take(receive, message);
		return 0;
	}
	int err = probe(receive);

	/* The older one may have just been withdrawn. */
	if (message)
		offer_unreceived(op->endpoint);
	return err;
}

static void look_again(struct op *op)
{
	struct endpoint *endpoint = op->endpoint;
	int err = op->is_stopped || endpoint->is_closed ? -ECANCELED : look(op);

	if (err) {
		op_fail(op, err, err == -ECANCELED ? NULL : weft_last_error());
		op_finish(op, 0);
	}
	offer_unreceived(endpoint);
}

static void report_loss(struct receive *receive, weft_peer_id peer, int status)
{
	char why[160];

	snprintf(why, sizeof(why), "a message from peer %u is lost: %s", peer,
		 status == -EBADMSG ? "its list of parts is malformed" : weft_strerror(status));
	op_fail(&receive->op, status, why);
	op_finish(&receive->op, 0);
}

/*
 * If @message is behind a stalled one, probes for the next and returns true. look() would do too,
 * but walks all the messages that were passed before, of which there may be many.
 */
static bool passes(struct receive *receive, const struct incoming *message)
{
	if (receive->must_look || receive->op.is_stopped || may_take(receive, message) ||
	    probe(receive))
		return false;
	offer(message);
	return true;
}

static void probed(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct receive *receive = done->context;
	struct endpoint *endpoint = receive->op.endpoint;
	struct incoming *message = done->status ? NULL : malloc(sizeof(*message));

	TAILQ_REMOVE(&endpoint->receives, &receive->op, link);
	if (message) {
		*message = (struct incoming){
			.endpoint = endpoint, .found = *done, .claim = receive->claim};
		bool may_pass = !TAILQ_EMPTY(&endpoint->unreceived);

		/* An earlier one may have been given back since the probe was posted. */
		add_unreceived(message);
		if (may_pass && passes(receive, message))
			return;
	} else if (done->status != -ECANCELED) {
		if (done->status) {
			op_finish(&receive->op, done->status);
		} else {
			weft_discard(handle, receive->claim);
			report_loss(receive, done->peer, -ENOMEM);
		}
		offer_unreceived(endpoint);
		return;
	}
	look_again(&receive->op);
}

/* A message that its sender has withdrawn, or has not lived to finish, was never there. */
static bool is_senders_doing(int status)
{
	return status == -ECANCELED || status == -ECONNRESET || status == -ESHUTDOWN ||
	       status == -ECONNABORTED || status == -EPROTO || status == -ETIMEDOUT;
}

void receive_fetched(struct incoming *message)
{
	struct receive *receive = message->receive;
	struct endpoint *endpoint = message->endpoint;
	weft_peer_id peer = message->found.peer;
	int status = message->status;

	if (!receive) {
		if (status) {
			TAILQ_REMOVE(&endpoint->unreceived, message, link);
			incoming_drop(message);
		}
		offer_unreceived(endpoint);
		return;
	}
	if (!status) {
		deliver(receive);
		return;
	}
	incoming_drop(detach(receive));
	if (is_senders_doing(status))
		look_again(&receive->op);
	else
		report_loss(receive, peer, status);
}

static void cancel(struct op *op)
{
	struct receive *receive = (void *)op;

	if (!receive->message) {
		weft_cancel(op->endpoint->handle, op, 0);
	} else if (op->is_filling) {
		incoming_cancel(receive->message);
	} else {
		give_back(receive);
		op_finish(op, -ECANCELED);
	}
}

static void undo(struct op *op)
{
	struct receive *receive = (void *)op;

	if (receive->message->status ||
	    (buffer_of(receive) && incoming_move_out(receive->message, buffer_of(receive))))
		incoming_drop(detach(receive));
	else
		give_back(receive);
}

static PyObject *make_message(struct op *op)
{
	struct receive *receive = (void *)op;
	PyObject *result = message_from(receive->message);

	if (result) {
		free(receive->message->parts);
		free(detach(receive));
	} else {
		receive->message->status = -ENOMEM;
	}
	return result;
}

static PyObject *make_receipt(struct op *op)
{
	struct receive *receive = (void *)op;
	struct incoming *message = receive->message;
	PyObject *result = receipt_from(message);

	if (!result)
		return NULL;
	if (message->body.memory == PART_INSIDE) {
		free(detach(receive));
	} else if (reactor_enter(op->endpoint->reactor)) {
		incoming_drop(detach(receive));
		reactor_leave(op->endpoint->reactor);
	}
	return result;
}

void receives_forget(struct endpoint *endpoint, weft_peer_id peer)
{
	for (struct incoming *message = TAILQ_FIRST(&endpoint->unreceived), *next; message;
	     message = next) {
		next = TAILQ_NEXT(message, link);
		if (peer != WEFT_PEER_ANY && peer != message->found.peer)
			continue;
		TAILQ_REMOVE(&endpoint->unreceived, message, link);
		incoming_drop(message);
	}
}

void receives_end(struct endpoint *endpoint)
{
	struct incoming *message;
	struct op *op;

	TAILQ_FOREACH (op, &endpoint->receives, link)
		weft_cancel(endpoint->handle, op, 0);
	LIST_FOREACH (message, &endpoint->fetching, in_fetching)
		incoming_cancel(message);
	receives_forget(endpoint, WEFT_PEER_ANY);
}

/* The last argument is the buffer, or else whether to borrow. */
static PyObject *run(PyObject *self, PyObject *const *args, Py_ssize_t count,
		     const struct op_kind *kind, bool has_buffer)
{
	struct weft_msg wanted = {.callback = probed};
	struct waiting waiting;

	if (!parse_waiting(args, count, 6, &waiting) || !as_source(args[2], &wanted.peer) ||
	    !as_tag(args[4], &wanted.ignore))
		return NULL;
	PyObject *tag = args[3], *last = args[5];

	if (tag != Py_None && !as_tag(tag, &wanted.tag))
		return NULL;
	int borrows = has_buffer ? 0 : PyObject_IsTrue(last);
	struct receive *receive = borrows < 0 ? NULL : op_new(endpoint_get(self), kind, has_buffer);

	if (!receive)
		return NULL;
	if (tag == Py_None)
		wanted.ignore = TAG_MAX;
	wanted.context = receive;
	receive->wanted = wanted;
	receive->borrows = borrows;
	if (has_buffer && !buffer_get(last, FOR_WRITING, receive->op.buffers))
		return op_free(&receive->op);
	return op_run(&receive->op, waiting);
}

#define RECEIVE_KIND(make_result)                                                                  \
	{                                                                                          \
		.size = sizeof(struct receive), .start = look, .cancel = cancel, .undo = undo,     \
		.result = make_result, .timeout = "no message has come in time"                    \
	}

PyObject *endpoint_recv(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
	static const struct op_kind kind = RECEIVE_KIND(make_message);

	return run(self, args, count, &kind, false);
}

PyObject *endpoint_recv_into(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
	static const struct op_kind kind = RECEIVE_KIND(make_receipt);

	return run(self, args, count, &kind, true);
}
