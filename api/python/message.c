/* The type Message: received bytes, as a buffer. */
#include "incoming.h"

#include <structmember.h>

struct message {
	PyObject ob_base;
	struct mapped bytes; /* No data once it is released. It is listed if it is borrowed. */
	enum part_memory memory;
	struct endpoint *borrower;
	PyObject *head;  /* The Message that a part is inside. */
	PyObject *parts; /* A tuple, in place of bytes. */
	Py_ssize_t exports;
	weft_peer_id peer;
	unsigned long long tag;
	const char *protocol;
};

/* Moves the memory of @part, which may be NULL. */
static PyObject *new_message(const struct incoming *incoming, struct part *part, PyObject *head)
{
	PyTypeObject *type = message_class ? (PyTypeObject *)message_class : &message_type;
	struct message *self = (void *)type->tp_alloc(type, 0);

	if (!self)
		return NULL;
	self->peer = incoming->found.peer;
	self->tag = incoming->found.tag;
	self->protocol = part ? part->protocol : incoming->body.protocol;
	if (!part)
		return (PyObject *)self;
	self->bytes.data = part->data;
	self->bytes.length = part->length;
	self->memory = part->memory;
	part->data = NULL;
	if (part->memory == PART_INSIDE)
		self->head = Py_XNewRef(head);
	if (part->memory == PART_VIEW) {
		self->borrower = incoming->endpoint;
		self->borrower->users++;
		mapped_add(&self->bytes);
	}
	return (PyObject *)self;
}

PyObject *message_from(struct incoming *incoming)
{
	PyObject *body = new_message(incoming, &incoming->body, NULL);

	if (!body || !incoming_is_multipart(incoming))
		return body;
	PyObject *parts = PyTuple_New((Py_ssize_t)incoming->part_count);

	for (size_t i = 0; parts && i < incoming->part_count; i++) {
		PyObject *part = new_message(incoming, &incoming->parts[i], body);

		if (part)
			PyTuple_SET_ITEM(parts, i, part);
		else
			Py_CLEAR(parts);
	}
	struct message *self = parts ? (void *)new_message(incoming, NULL, NULL) : NULL;

	if (self)
		self->parts = parts;
	else
		Py_XDECREF(parts);
	Py_DECREF(body);
	return (PyObject *)self;
}

PyObject *receipt_from(const struct incoming *incoming)
{
	PyObject *arguments =
		Py_BuildValue("((nIKz))", (Py_ssize_t)incoming->body.length, incoming->found.peer,
			      (unsigned long long)incoming->found.tag, incoming->body.protocol);
	/* The named tuple's own constructor is Python code, and takes longer than the receive. */
	PyTypeObject *type = receipt_class ? (PyTypeObject *)receipt_class : &PyTuple_Type;
	PyObject *receipt = arguments ? PyTuple_Type.tp_new(type, arguments, NULL) : NULL;

	Py_XDECREF(arguments);
	return receipt;
}

static void give_view_back(struct message *self)
{
	struct endpoint *endpoint = self->borrower;
	char *view = self->bytes.data;

	self->borrower = NULL;
	self->bytes.data = NULL;
	LIST_REMOVE(&self->bytes, link);
	if (reactor_enter(endpoint->reactor)) {
		endpoint_release_view(endpoint, view, self->bytes.length);
		endpoint_await_close(endpoint);
		reactor_leave(endpoint->reactor);
	}
	endpoint_put(endpoint);
}

static void message_dealloc(PyObject *object)
{
	struct message *self = (void *)object;

	if (self->borrower)
		give_view_back(self);
	else if (self->memory == PART_OWNED)
		free(self->bytes.data);
	Py_XDECREF(self->head);
	Py_XDECREF(self->parts);
	Py_TYPE(object)->tp_free(object);
}

/* Returns false if a view is still in use. */
static bool release(struct message *self)
{
	bool is_released = !self->borrower || !self->exports;

	if (self->borrower && is_released)
		give_view_back(self);
	for (Py_ssize_t i = 0; self->parts && i < PyTuple_GET_SIZE(self->parts); i++)
		is_released &= release((void *)PyTuple_GET_ITEM(self->parts, i));
	return is_released;
}

static PyObject *message_release(PyObject *self, PyObject *unused)
{
	(void)unused;
	if (release((void *)self))
		Py_RETURN_NONE;
	return PyErr_Format(
		PyExc_BufferError,
		"an array or a memoryview still uses the borrowed message, and its sender "
		"waits for it: delete those first");
}

static int message_get_buffer(PyObject *object, Py_buffer *view, int flags)
{
	struct message *self = (void *)object;

	view->obj = NULL;
	if (!self->bytes.data) {
		PyErr_SetString(PyExc_BufferError, self->parts ? "the message has parts: use .parts"
							       : "the message has been released");
		return -1;
	}
	if (PyBuffer_FillInfo(view, object, self->bytes.data, (Py_ssize_t)self->bytes.length,
			      self->memory == PART_VIEW, flags))
		return -1;
	self->exports++;
	return 0;
}

static void message_release_buffer(PyObject *self, Py_buffer *view)
{
	(void)view;
	((struct message *)self)->exports--;
}

static Py_ssize_t message_length(PyObject *object)
{
	struct message *self = (void *)object;
	Py_ssize_t length = (Py_ssize_t)self->bytes.length;

	for (Py_ssize_t i = 0; self->parts && i < PyTuple_GET_SIZE(self->parts); i++)
		length += message_length(PyTuple_GET_ITEM(self->parts, i));
	return length;
}

static PyObject *get_parts(PyObject *self, void *unused)
{
	PyObject *parts = ((struct message *)self)->parts;

	(void)unused;
	return parts ? Py_NewRef(parts) : PyTuple_Pack(1, self);
}

static PyObject *get_borrowed(PyObject *object, void *unused)
{
	struct message *self = (void *)object;
	bool is_borrowed = self->borrower;

	(void)unused;
	for (Py_ssize_t i = 0; self->parts && i < PyTuple_GET_SIZE(self->parts); i++)
		is_borrowed |= !!((struct message *)PyTuple_GET_ITEM(self->parts, i))->borrower;
	return PyBool_FromLong(is_borrowed);
}

static PyMemberDef members[] = {
	{"peer", T_UINT, offsetof(struct message, peer), READONLY, "Who sent it."},
	{"tag", T_ULONGLONG, offsetof(struct message, tag), READONLY, "Its sender's tag."},
	{"protocol", T_STRING, offsetof(struct message, protocol), READONLY,
	 "What carried it, such as 'shm-inline'."},
	{0},
};

static PyGetSetDef properties[] = {
	{"parts", get_parts, NULL, "The parts of a multipart message; or else just itself."},
	{"borrowed", get_borrowed, NULL, "Whether it holds its sender's memory, and so its send."},
	{0},
};

static PyMethodDef methods[] = {
	{"release", message_release, METH_NOARGS,
	 "Give borrowed memory back to its sender. Does nothing to any other.\n\n"
	 "Raises BufferError while an array or a memoryview uses it."},
	{0},
};

PyTypeObject message_type = {
	.ob_base = TYPE_HEAD,
	.tp_name = "weft._weft.Message",
	.tp_doc = "Received bytes, as a buffer.",
	.tp_basicsize = sizeof(struct message),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.tp_dealloc = message_dealloc,
	.tp_as_buffer = &(PyBufferProcs){message_get_buffer, message_release_buffer},
	.tp_as_sequence = &(PySequenceMethods){.sq_length = message_length},
	.tp_members = members,
	.tp_getset = properties,
	.tp_methods = methods,
};
