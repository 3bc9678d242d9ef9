/* Listening, connecting, and asking about peers. */
#include "binding.h"

static struct weft_table *table_of(struct endpoint *endpoint)
{
	return weft_endpoint_table(endpoint->handle);
}

PyObject *endpoint_listen(PyObject *self, PyObject *args)
{
	struct weft_listener_opts opts = {0};
	int is_public;

	if (!PyArg_ParseTuple(args, "szp:listen", &opts.name, &opts.key, &is_public))
		return NULL;
	opts.flags = is_public ? WEFT_LISTEN_OPEN : 0;
	struct listener *listener = malloc(sizeof(*listener));
	struct endpoint *endpoint = listener ? endpoint_enter(self) : (void *)PyErr_NoMemory();
	int port = endpoint ? weft_listener_open(endpoint->handle, &opts, &listener->handle) : -1;

	if (port >= 0)
		SLIST_INSERT_HEAD(&endpoint->listeners, listener, link);
	else
		free(listener);
	return endpoint && endpoint_leave(endpoint, port) ? PyLong_FromLong(port) : NULL;
}

void listeners_close(struct endpoint *endpoint)
{
	for (struct listener *listener; (listener = SLIST_FIRST(&endpoint->listeners));) {
		SLIST_REMOVE_HEAD(&endpoint->listeners, link);
		weft_listener_close(listener->handle, NULL, NULL);
		free(listener);
	}
}

PyObject *endpoint_stop_listening(PyObject *self, PyObject *unused)
{
	struct endpoint *endpoint = endpoint_enter(self);

	(void)unused;
	if (!endpoint)
		return NULL;
	listeners_close(endpoint);
	endpoint_leave(endpoint, 0);
	Py_RETURN_NONE;
}

PyObject *endpoint_address(PyObject *self, PyObject *unused)
{
	struct endpoint *endpoint = endpoint_enter(self);
	char text[WEFT_ADDRESS_TEXT_SIZE];
	struct weft_address address;

	(void)unused;
	if (!endpoint)
		return NULL;
	int err = weft_endpoint_address(endpoint->handle, &address);

	if (!err)
		err = weft_address_format(&address, text);
	return endpoint_leave(endpoint, err) ? text_from(text) : NULL;
}

struct connect {
	struct op op;
	const char *name, *key; /* Only until it has started. */
	weft_peer_id peer;
	bool is_new;
};

static void undo_connect(struct op *op)
{
	struct connect *connect = (void *)op;
	struct op *each;

	if (!connect->is_new || op->endpoint->is_closed)
		return;
	/* Another may be waiting for the same address. */
	TAILQ_FOREACH (each, &op->endpoint->connects, link) {
		struct connect *other = (void *)each;

		if (other->peer == connect->peer) {
			other->is_new = true;
			return;
		}
	}
	weft_table_remove(table_of(op->endpoint), connect->peer);
	events_forget(op->endpoint, connect->peer);
}

static void connected(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct connect *connect = done->context;
	struct weft_peer_info info = {0};
	char why[sizeof(info.reasons) + 128];
	int status = done->status ? done->status : weft_peer_query(handle, connect->peer, &info);

	TAILQ_REMOVE(&connect->op.endpoint->connects, &connect->op, link);
	/* drop() has taken its number away. */
	if (status == -ENOENT)
		status = -ECONNABORTED;
	/* A peer that has said its piece and left already was reached. */
	if (!status && info.state != WEFT_PEER_CONNECTED && !info.unexpected_messages) {
		status = info.status ? info.status : -ECONNABORTED;
		snprintf(why, sizeof(why), "%s%s%s", weft_strerror(status),
			 info.reasons[0] ? ": " : "", info.reasons);
		op_fail(&connect->op, status, why);
	}
	if (status == -ECANCELED && !connect->op.endpoint->is_closed &&
	    !weft_peer_query(handle, connect->peer, &info) && info.reasons[0]) {
		snprintf(why, sizeof(why), "%s: %s", connect->op.kind->timeout, info.reasons);
		op_fail(&connect->op, -ETIMEDOUT, why);
	}
	if (status)
		undo_connect(&connect->op);
	op_finish(&connect->op, status);
}

/* A host may be called "weft" too, but no port is that long. */
static bool is_address(const char *text)
{
	text += strspn(text, " \t\r\n");
	return !strncasecmp(text, "weft:", strlen("weft:")) && strlen(text) > sizeof("weft:65535");
}

static int insert(struct connect *connect)
{
	struct weft_table *table = table_of(connect->op.endpoint);
	struct weft_address address;

	if (!is_address(connect->name))
		return weft_table_insert_name(table, connect->name, connect->key, &connect->peer);
	int err = weft_address_parse(connect->name, &address);

	return err ? err : weft_table_insert(table, &address, &connect->peer);
}

static int start_connect(struct op *op)
{
	struct connect *connect = (void *)op;
	struct weft_endpoint *handle = op->endpoint->handle;
	struct weft_peer_info info;
	struct weft_completion found;
	int err = insert(connect);

	if (err)
		return err;
	/* An address that is in the table already keeps its id, which a failure must not take. */
	connect->is_new =
		weft_peer_query(handle, connect->peer, &info) || info.state == WEFT_PEER_UNUSED;
	/* A peek connects to the peer, and an inject has room once that is done. */
	weft_peek(handle, &(struct weft_msg){.peer = connect->peer, .flags = WEFT_UNTAGGED}, &found,
		  NULL);
	err = weft_notify_room(handle,
			       &(struct weft_msg){.peer = connect->peer,
						  .flags = WEFT_INJECT,
						  .callback = connected,
						  .context = op},
			       WEFT_SENT);
	if (err)
		undo_connect(op);
	else
		TAILQ_INSERT_TAIL(&op->endpoint->connects, op, link);
	return err;
}

void connects_end(struct endpoint *endpoint)
{
	struct op *op;

	TAILQ_FOREACH (op, &endpoint->connects, link)
		op_cancel(op);
}

static PyObject *peer_of(struct op *op)
{
	return PyLong_FromUnsignedLong(((struct connect *)op)->peer);
}

PyObject *endpoint_connect(PyObject *self, PyObject *args)
{
	static const struct op_kind kind = {.size = sizeof(struct connect),
					    .start = start_connect,
					    .undo = undo_connect,
					    .result = peer_of,
					    .timeout = "the peer has not answered in time"};
	struct waiting waiting;
	const char *name, *key;

	if (!PyArg_ParseTuple(args, WAITING_FORMAT "sz:connect", WAITING_ARGUMENTS(waiting), &name,
			      &key))
		return NULL;
	struct connect *connect = op_new(endpoint_get(self), &kind, 0);

	if (!connect)
		return NULL;
	connect->name = name;
	connect->key = key;
	return op_run(&connect->op, waiting);
}

PyObject *endpoint_drop(PyObject *self, PyObject *object)
{
	weft_peer_id peer;
	struct endpoint *endpoint = as_peer(object, &peer) ? endpoint_enter(self) : NULL;

	if (!endpoint)
		return NULL;
	bool frees_number = !(peer & WEFT_PEER_IMPLICIT);

	receives_forget(endpoint, peer);
	int err = weft_peer_drop(endpoint->handle, peer);

	if (!err && frees_number)
		err = weft_table_remove(table_of(endpoint), peer);
	/* So that the peer hears of it, and the next with its number meets nothing of this one. */
	if (!err)
		take_last_turns(endpoint->reactor, NULL);
	if (frees_number)
		events_forget(endpoint, peer);
	return endpoint_leave(endpoint, err) ? Py_NewRef(Py_None) : NULL;
}

PyObject *endpoint_peers(PyObject *self, PyObject *unused)
{
	struct endpoint *endpoint = endpoint_enter(self);

	(void)unused;
	if (!endpoint)
		return NULL;
	int count = weft_peer_list(endpoint->handle, NULL, 0);
	weft_peer_id *ids = count >= 0 ? calloc((size_t)count + 1, sizeof(*ids)) : NULL;

	if (ids)
		weft_peer_list(endpoint->handle, ids, count);
	PyObject *bytes = NULL;

	if (endpoint_leave(endpoint, count))
		bytes = ids ? PyBytes_FromStringAndSize((char *)ids,
							count * (Py_ssize_t)sizeof(*ids))
			    : PyErr_NoMemory();
	free(ids);
	return bytes;
}

PyObject *endpoint_peer_info(PyObject *self, PyObject *object)
{
	static const char *const states[] = {"unused", "connecting", "connected", "gone"};
	struct weft_peer_info info;
	weft_peer_id peer;
	struct endpoint *endpoint = as_peer(object, &peer) ? endpoint_enter(self) : NULL;

	if (!endpoint || !endpoint_leave(endpoint, weft_peer_query(endpoint->handle, peer, &info)))
		return NULL;
	return Py_BuildValue("szNzNNKK", states[info.state], info.transport, text_from(info.route),
			     info.encryption, text_from(info.certificate_name),
			     words_from(info.reasons), (unsigned long long)info.pending_sends,
			     (unsigned long long)info.unexpected_messages);
}
