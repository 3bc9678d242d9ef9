/* What an event loop needs: a descriptor to sleep on, and the operations that have finished. */
#include "binding.h"

/* The loop's other work waits no longer than this for a busy reactor, and one turn more. */
#define BUSY_SECONDS 200e-6
#define REPORTS_MAX 256

void spin_until(struct reactor *reactor, weft_condition is_over, void *context)
{
	double end = 0;

	while (!is_over(context) && weft_reactor_spin(reactor->handle) > 0 && !is_over(context)) {
		double now = seconds_now();

		if (!end)
			end = now + BUSY_SECONDS;
		else if (now > end)
			return;
	}
}

static int has_finished(void *sleeper)
{
	return !TAILQ_EMPTY(&((struct sleeper *)sleeper)->finished);
}

static PyObject *sleeper_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct sleeper *self = (void *)PyType_GenericNew(type, args, keywords);

	if (!self || !(self->reactor = reactor_get()) || !reactor_enter(self->reactor)) {
		Py_XDECREF(self);
		return NULL;
	}
	TAILQ_INIT(&self->finished);
	self->fd = weft_sleeper_open(self->reactor->handle, has_finished, self, &self->handle);
	if (!reactor_leave_or_raise(self->reactor, self->fd))
		Py_CLEAR(self);
	return (PyObject *)self;
}

static void sleeper_dealloc(PyObject *object)
{
	struct sleeper *self = (void *)object;

	if (self->handle && reactor_enter(self->reactor)) {
		weft_sleeper_close(self->handle);
		reactor_leave(self->reactor);
	}
	if (self->reactor)
		reactor_put(self->reactor);
	Py_TYPE(object)->tp_free(object);
}

static PyObject *list_of_ids(struct op **ops, Py_ssize_t count)
{
	PyObject *ids = PyList_New(count);

	for (Py_ssize_t i = 0; ids && i < count; i++) {
		PyObject *id = PyLong_FromVoidPtr(ops[i]);

		if (id)
			PyList_SET_ITEM(ids, i, id);
		else
			Py_CLEAR(ids);
	}
	return ids;
}

static PyObject *sleeper_turn(PyObject *object, PyObject *unused)
{
	struct sleeper *self = (void *)object;
	struct op *finished[REPORTS_MAX], *op;
	Py_ssize_t count = 0;

	(void)unused;
	self->owes_turn = false;
	if (!reactor_enter(self->reactor))
		return raise_inherited();
	spin_until(self->reactor, has_finished, self);
	bool may_sleep = !has_finished(self) && !weft_sleeper_prepare(self->handle);

	while (count < REPORTS_MAX && (op = TAILQ_FIRST(&self->finished))) {
		op_settle(op);
		finished[count++] = op;
	}
	reactor_leave(self->reactor);
	return may_sleep ? Py_NewRef(Py_None) : list_of_ids(finished, count);
}

static PyObject *sleeper_owe_turn(PyObject *self, PyObject *unused)
{
	(void)unused;
	((struct sleeper *)self)->owes_turn = true;
	Py_RETURN_NONE;
}

static PyObject *sleeper_fileno(PyObject *self, PyObject *unused)
{
	(void)unused;
	return PyLong_FromLong(((struct sleeper *)self)->fd);
}

static PyMethodDef methods[] = {
	{"turn", sleeper_turn, METH_NOARGS,
	 "Make progress. Returns None if the loop may sleep; or else the ids of the operations "
	 "that have finished, and another turn is due."},
	{"owe_turn", sleeper_owe_turn, METH_NOARGS,
	 "Until the next turn, calls return an Operation even if they have finished."},
	{"fileno", sleeper_fileno, METH_NOARGS, "The descriptor that the loop sleeps on."},
	{0},
};

PyTypeObject sleeper_type = {
	.ob_base = TYPE_HEAD,
	.tp_name = "weft._weft.Sleeper",
	.tp_doc = "An event loop's hold on the reactor.",
	.tp_basicsize = sizeof(struct sleeper),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_new = sleeper_new,
	.tp_dealloc = sleeper_dealloc,
	.tp_methods = methods,
};
