/* Peers' arrivals and losses, kept until they are asked for. */
#include "binding.h"

/* For a program that never asks. The oldest make way. */
#define EVENTS_MAX 65536

struct event {
	TAILQ_ENTRY(event) link;
	weft_peer_id peer;
	enum weft_peer_event kind;
	int status;
};

struct event_waiter {
	struct op op;
	struct event *event;
};

static struct event *take(struct endpoint *endpoint, struct event *event)
{
	TAILQ_REMOVE(&endpoint->events, event, link);
	endpoint->event_count--;
	return event;
}

static void finish_waiter(struct op *op, int status)
{
	TAILQ_REMOVE(&op->endpoint->event_waiters, op, link);
	op_finish(op, status);
}

static void serve_waiter(struct endpoint *endpoint)
{
	struct event_waiter *waiter = (void *)TAILQ_FIRST(&endpoint->event_waiters);

	if (!waiter || !endpoint->event_count)
		return;
	waiter->event = take(endpoint, TAILQ_FIRST(&endpoint->events));
	finish_waiter(&waiter->op, 0);
}

void events_add(struct weft_endpoint *handle, weft_peer_id peer, enum weft_peer_event kind,
		int status, void *context)
{
	struct endpoint *endpoint = context;

	(void)handle;
	if (endpoint->is_closed)
		return;
	struct event *event = endpoint->event_count < EVENTS_MAX
				      ? malloc(sizeof(*event))
				      : take(endpoint, TAILQ_FIRST(&endpoint->events));

	if (!event)
		return;
	*event = (struct event){.peer = peer, .kind = kind, .status = status};
	TAILQ_INSERT_TAIL(&endpoint->events, event, link);
	endpoint->event_count++;
	serve_waiter(endpoint);
}

void events_forget(struct endpoint *endpoint, weft_peer_id peer)
{
	for (struct event *event = TAILQ_FIRST(&endpoint->events), *next; event; event = next) {
		next = TAILQ_NEXT(event, link);
		if (peer == WEFT_PEER_ANY || peer == event->peer)
			free(take(endpoint, event));
	}
}

void events_end(struct endpoint *endpoint)
{
	events_forget(endpoint, WEFT_PEER_ANY);
	while (!TAILQ_EMPTY(&endpoint->event_waiters))
		finish_waiter(TAILQ_FIRST(&endpoint->event_waiters), -ECANCELED);
}

static int start(struct op *op)
{
	TAILQ_INSERT_TAIL(&op->endpoint->event_waiters, op, link);
	serve_waiter(op->endpoint);
	return 0;
}

static void cancel(struct op *op)
{
	finish_waiter(op, -ECANCELED);
}

static void undo(struct op *op)
{
	struct event_waiter *waiter = (void *)op;
	struct endpoint *endpoint = op->endpoint;

	if (endpoint->is_closed)
		return;
	TAILQ_INSERT_HEAD(&endpoint->events, waiter->event, link);
	waiter->event = NULL;
	endpoint->event_count++;
	serve_waiter(endpoint);
}

static PyObject *result(struct op *op)
{
	static const char *const kinds[] = {[WEFT_PEER_ARRIVED] = "arrived",
					    [WEFT_PEER_DEPARTED] = "departed",
					    [WEFT_PEER_LOST] = "lost"};
	const struct event *event = ((struct event_waiter *)op)->event;

	return Py_BuildValue("sIN", kinds[event->kind], event->peer,
			     event->status ? new_error(event->status, NULL) : Py_NewRef(Py_None));
}

static void release(struct op *op)
{
	free(((struct event_waiter *)op)->event);
}

PyObject *endpoint_next_event(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {.size = sizeof(struct event_waiter),
					    .start = start,
					    .cancel = cancel,
					    .undo = undo,
					    .result = result,
					    .release = release,
					    .timeout = "no peer has come or gone in time"};
	struct waiting waiting;

	if (!PyArg_ParseTuple(args, WAITING_FORMAT, WAITING_ARGUMENTS(waiting)))
		return NULL;
	struct op *op = op_new(endpoint_get(self), &kind, 0);

	return op ? op_run(op, waiting) : NULL;
}
