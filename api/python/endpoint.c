/* The type Endpoint: opening, closing, and the table of its methods. */
#include "binding.h"

#include <math.h>

struct endpoint_object {
	PyObject ob_base;
	struct endpoint *endpoint; /* NULL once it is closed. */
};

void endpoint_put(struct endpoint *endpoint)
{
	if (--endpoint->users)
		return;
	reactor_put(endpoint->reactor);
	free(endpoint);
}

struct endpoint *endpoint_get(PyObject *self)
{
	struct endpoint *endpoint = ((struct endpoint_object *)self)->endpoint;

	if (!endpoint)
		return (void *)raise_error(-EBADF, CLOSED_WORDS);
	endpoint->users++;
	return endpoint;
}

struct endpoint *endpoint_enter(PyObject *self)
{
	struct endpoint *endpoint = endpoint_get(self);

	if (!endpoint)
		return NULL;
	if (!reactor_enter(endpoint->reactor)) {
		raise_inherited();
	} else if (endpoint->is_closed) {
		reactor_leave(endpoint->reactor);
		raise_error(-EBADF, CLOSED_WORDS);
	} else {
		return endpoint;
	}
	endpoint_put(endpoint);
	return NULL;
}

bool endpoint_leave(struct endpoint *endpoint, int err)
{
	bool has_succeeded = reactor_leave_or_raise(endpoint->reactor, err);

	endpoint_put(endpoint);
	return has_succeeded;
}

/* weft's close would unmap the views from under their arrays. */
static void close_unless_viewed(struct endpoint *endpoint)
{
	if (endpoint->is_closed && !endpoint->views && !endpoint->is_closing) {
		endpoint->is_closing = true;
		weft_endpoint_close(endpoint->handle, endpoint->close_timeout_ms, endpoint);
	}
}

static void finish_closer(struct endpoint *endpoint, int status)
{
	struct op *closer = endpoint->closer;

	endpoint->closer = NULL;
	if (closer)
		op_finish(closer, status);
}

void endpoint_check_sent(struct endpoint *endpoint)
{
	if (!endpoint->is_closing && TAILQ_EMPTY(&endpoint->posting))
		finish_closer(endpoint, 0);
}

static void cancel_overdue(struct weft_hook *timer, uint32_t events, void *context)
{
	struct endpoint *endpoint = context;
	struct op *op;

	(void)timer, (void)events;
	TAILQ_FOREACH (op, &endpoint->posting, link) {
		op->is_overdue = true;
		op_cancel(op);
	}
	if (!endpoint->is_closing)
		finish_closer(endpoint, 0);
}

void endpoint_shut(struct endpoint *endpoint, int timeout_ms)
{
	if (endpoint->is_closed)
		return;
	endpoint->is_closed = true;
	endpoint->close_timeout_ms = timeout_ms;
	listeners_close(endpoint);
	connects_end(endpoint);
	events_end(endpoint);
	regions_end(endpoint);
	receives_end(endpoint);
	close_unless_viewed(endpoint);
	if (!endpoint->is_closing && timeout_ms >= 0)
		weft_hook_add_timer(endpoint->reactor->handle,
				    UINT64_C(1000000) * (uint64_t)timeout_ms, 0, cancel_overdue,
				    endpoint, &endpoint->close_timer);
}

void endpoint_release_view(struct endpoint *endpoint, const void *view, size_t length)
{
	weft_release(endpoint->handle, view, length);
	endpoint->views--;
	close_unless_viewed(endpoint);
}

static int has_closed(void *endpoint)
{
	return !((struct endpoint *)endpoint)->handle;
}

void endpoint_await_close(struct endpoint *endpoint)
{
	if (endpoint->is_closing)
		weft_reactor_wait_until(endpoint->reactor->handle, has_closed, endpoint,
					CLOSE_TIMEOUT_MS + GRACE_MS, 0);
}

/* The other completions with no callback of their own are of no interest. */
static void on_completion(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct endpoint *endpoint = done->context;

	(void)handle;
	if (!(done->flags & WEFT_CLOSED))
		return;
	weft_hook_remove(endpoint->close_timer);
	endpoint->handle = NULL;
	LIST_REMOVE(endpoint, link);
	finish_closer(endpoint, 0);
	op_finish(endpoint->life, 0);
}

static struct endpoint *new_endpoint(void)
{
	static const struct op_kind life = {sizeof(struct op)};
	struct reactor *reactor = reactor_get();
	struct endpoint *endpoint = reactor ? calloc(1, sizeof(*endpoint)) : NULL;

	if (!endpoint) {
		if (reactor) {
			reactor_put(reactor);
			PyErr_NoMemory();
		}
		return NULL;
	}
	endpoint->reactor = reactor;
	endpoint->users = 1;
	TAILQ_INIT(&endpoint->connects);
	TAILQ_INIT(&endpoint->regions);
	TAILQ_INIT(&endpoint->posting);
	TAILQ_INIT(&endpoint->receives);
	TAILQ_INIT(&endpoint->unreceived);
	TAILQ_INIT(&endpoint->event_waiters);
	TAILQ_INIT(&endpoint->events);
	struct op *op = op_new(endpoint, &life, 0);

	if (!op)
		return NULL;
	op->is_abandoned = true;
	endpoint->life = op;
	return endpoint;
}

static PyObject *endpoint_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct weft_endpoint_opts opts = {.callback = on_completion, .on_peer = events_add};

	if (!PyArg_ParseTuple(args, "s", &opts.settings))
		return NULL;
	struct endpoint_object *self = (void *)PyType_GenericNew(type, args, keywords);
	struct endpoint *endpoint = self ? new_endpoint() : NULL;

	if (!endpoint) {
		Py_XDECREF(self);
		return NULL;
	}
	struct reactor *reactor = endpoint->reactor;

	opts.context = endpoint;
	reactor_enter(reactor);
	int err = weft_endpoint_open(reactor->handle, &opts, &endpoint->handle);

	if (!err)
		LIST_INSERT_HEAD(&reactor->endpoints, endpoint, link);
	if (!reactor_leave_or_raise(reactor, err)) {
		Py_DECREF(self);
		return op_free(endpoint->life);
	}
	endpoint->users++;
	self->endpoint = endpoint;
	return (PyObject *)self;
}

static void endpoint_dealloc(PyObject *self)
{
	struct endpoint *endpoint = ((struct endpoint_object *)self)->endpoint;

	if (endpoint && reactor_enter(endpoint->reactor)) {
		endpoint_shut(endpoint, CLOSE_TIMEOUT_MS);
		endpoint_await_close(endpoint);
		endpoint_leave(endpoint, 0);
	}
	Py_TYPE(self)->tp_free(self);
}

struct close {
	struct op op;
	int timeout_ms;
};

static int start_close(struct op *op)
{
	struct endpoint *endpoint = op->endpoint;

	endpoint->closer = op;
	endpoint_shut(endpoint, ((struct close *)op)->timeout_ms);
	endpoint_check_sent(endpoint);
	return 0;
}

static void cancel_close(struct op *op)
{
	finish_closer(op->endpoint, -ECANCELED);
}

/* The timeout is that of the sends. The close itself is always waited for. */
static PyObject *endpoint_close(PyObject *object, PyObject *args)
{
	static const struct op_kind kind = {sizeof(struct close), start_close, cancel_close};
	struct endpoint_object *self = (void *)object;
	struct waiting waiting;
	double seconds;

	if (!PyArg_ParseTuple(args, WAITING_FORMAT "O&", WAITING_ARGUMENTS(waiting), as_timeout,
			      &seconds))
		return NULL;
	if (!self->endpoint || !reactor_is_ours(self->endpoint->reactor)) {
		self->endpoint = NULL;
		Py_RETURN_NONE;
	}
	struct close *close = op_new(endpoint_get(object), &kind, 0);

	if (!close)
		return NULL;
	close->timeout_ms = seconds < INT_MAX / 1e3 ? (int)ceil(1e3 * seconds) : -1;
	endpoint_put(self->endpoint);
	self->endpoint = NULL;
	return op_run(&close->op, waiting);
}

static PyObject *endpoint_is_closed(PyObject *self, PyObject *unused)
{
	(void)unused;
	return PyBool_FromLong(!((struct endpoint_object *)self)->endpoint);
}

#define FAST_CALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/* weft/_weft.pyi has their arguments, and weft.Endpoint their meanings. */
static PyMethodDef methods[] = {
	{"close", endpoint_close, METH_VARARGS},
	{"is_closed", endpoint_is_closed, METH_NOARGS},
	{"listen", endpoint_listen, METH_VARARGS},
	{"stop_listening", endpoint_stop_listening, METH_NOARGS},
	{"address", endpoint_address, METH_NOARGS},
	{"connect", endpoint_connect, METH_VARARGS},
	{"drop", endpoint_drop, METH_O},
	{"peers", endpoint_peers, METH_NOARGS},
	{"peer_info", endpoint_peer_info, METH_O},
	{"next_event", endpoint_next_event, METH_VARARGS},
	{"send", FAST_CALL(endpoint_send)},
	{"send_multipart", endpoint_send_multipart, METH_VARARGS},
	{"recv", FAST_CALL(endpoint_recv)},
	{"recv_into", FAST_CALL(endpoint_recv_into)},
	{"register", endpoint_register, METH_VARARGS},
	{"deregister", endpoint_deregister, METH_VARARGS},
	{"access", endpoint_access, METH_VARARGS},
	{"access_pages", endpoint_access_pages, METH_VARARGS},
	{0},
};

PyTypeObject endpoint_type = {
	.ob_base = TYPE_HEAD,
	.tp_name = "weft._weft.Endpoint",
	.tp_doc = "What the blocking endpoint and that for asyncio have in common.",
	.tp_basicsize = sizeof(struct endpoint_object),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_new = endpoint_new,
	.tp_dealloc = endpoint_dealloc,
	.tp_methods = methods,
};
