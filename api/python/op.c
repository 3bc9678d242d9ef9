/* The life of a call that waits: blocking or under an event loop, and ending early. */
#include "binding.h"

#include <math.h>
#include <time.h>

/* A signal ends a wait at once, unless it came just before it or went to another thread. */
#define SIGNAL_CHECK_MS 100
/* A message that is here already takes a few turns to reach its receive. */
#define LAST_TURNS 8

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int as_sleeper(PyObject *object, void *out)
{
	bool is_sleeper = Py_IS_TYPE(object, &sleeper_type);

	*(struct sleeper **)out = is_sleeper ? (void *)object : NULL;
	if (!is_sleeper && object != Py_None)
		PyErr_Format(PyExc_TypeError, "%R is not a Sleeper", object);
	return is_sleeper || object == Py_None;
}

int as_timeout(PyObject *object, void *out)
{
	double seconds = object == Py_None ? INFINITY : PyFloat_AsDouble(object);

	*(double *)out = seconds;
	if (seconds >= 0)
		return true;
	PyObject *kind = PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError;

	PyErr_Clear();
	PyErr_Format(kind, "a timeout must be None, or 0 or more seconds, not %R", object);
	return false;
}

bool parse_waiting(PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted,
		   struct waiting *waiting)
{
	if (count == wanted)
		return as_sleeper(args[0], &waiting->sleeper) &&
		       as_timeout(args[1], &waiting->timeout);
	PyErr_Format(PyExc_TypeError, "%zd arguments are needed, not %zd", wanted, count);
	return false;
}

void *op_new(struct endpoint *endpoint, const struct op_kind *kind, size_t buffer_count)
{
	if (!endpoint)
		return NULL;
	struct op *op = PyMem_Calloc(1, kind->size + buffer_count * sizeof(struct buffer));

	if (!op) {
		endpoint_put(endpoint);
		return PyErr_NoMemory();
	}
	op->kind = kind;
	op->endpoint = endpoint;
	op->buffer_count = buffer_count;
	op->buffers = (void *)((char *)op + kind->size);
	return op;
}

PyObject *op_free(struct op *op)
{
	if (op->kind->release)
		op->kind->release(op);
	for (size_t i = 0; i < op->buffer_count; i++)
		buffer_release(&op->buffers[i]);
	endpoint_put(op->endpoint);
	free(op->why);
	PyMem_Free(op);
	return NULL;
}

void op_fail(struct op *op, int status, const char *why)
{
	if (op->status || !status)
		return;
	if (op->endpoint->is_closed && (status == -ECANCELED || status == -EBADF)) {
		status = -EBADF;
		why = CLOSED_WORDS;
	} else if (op->endpoint->is_closed && status == -ETIMEDOUT) {
		why = CLOSED_WORDS ", and the time that it gave its sends is up";
	}
	op->status = status;
	op->why = why ? strdup(why) : NULL;
}

static void bury(struct op *op)
{
	if (!op->status && op->kind->undo)
		op->kind->undo(op);
	TAILQ_INSERT_TAIL(&op->endpoint->reactor->ended, op, link);
}

void op_finish(struct op *op, int status)
{
	op_fail(op, status, NULL);
	op->is_finished = true;
	op->is_filling = false;
	if (op->is_abandoned)
		bury(op);
	else if (op->sleeper)
		TAILQ_INSERT_TAIL(&op->sleeper->finished, op, link);
}

int op_count_post(struct op *op, int err)
{
	if (!err && !op->posts++)
		TAILQ_INSERT_TAIL(&op->endpoint->posting, op, link);
	return err;
}

void op_count_completion(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct op *op = done->context;

	(void)handle;
	op_fail(op, done->status == -ECANCELED && op->is_overdue ? -ETIMEDOUT : done->status, NULL);
	if (--op->posts)
		return;
	TAILQ_REMOVE(&op->endpoint->posting, op, link);
	op_finish(op, 0);
	if (op->endpoint->closer)
		endpoint_check_sent(op->endpoint);
}

void op_cancel(struct op *op)
{
	if (op->kind->cancel)
		op->kind->cancel(op);
	else
		weft_cancel(op->endpoint->handle, op, 0);
}

void op_settle(struct op *op)
{
	if (op->is_finished && op->sleeper)
		TAILQ_REMOVE(&op->sleeper->finished, op, link);
	op->sleeper = NULL;
	op->is_settled = op->is_finished;
}

static int is_finished(void *op)
{
	return ((struct op *)op)->is_finished;
}

void take_last_turns(struct reactor *reactor, const struct op *op)
{
	for (int i = 0; i < LAST_TURNS && !(op && op->is_finished); i++)
		if (weft_reactor_progress(reactor->handle) <= 0)
			break;
}

/* One that weft cannot end at once stays pending, with its buffers. */
static void stop(struct op *op)
{
	if (!op->is_finished && !op->is_stopped) {
		op->is_stopped = true;
		op_cancel(op);
		take_last_turns(op->endpoint->reactor, op);
	}
	op_settle(op);
}

/* Needs the lock. @op is freed once it has finished. */
static void abandon(struct op *op)
{
	stop(op);
	op->is_abandoned = true;
	if (op->is_finished)
		bury(op);
}

static void enter_and_abandon(struct op *op)
{
	struct reactor *reactor = op->endpoint->reactor;

	if (!reactor_enter(reactor))
		return;
	abandon(op);
	reactor_leave(reactor);
}

/* Takes over one that is settled or stopped. */
static PyObject *conclude(struct op *op)
{
	if (!op->is_settled) {
		const char *why = op->kind->timeout;

		enter_and_abandon(op);
		return raise_error(-ETIMEDOUT, why);
	}
	if (op->status) {
		if (op->is_stopped && op->status == -ECANCELED)
			raise_error(-ETIMEDOUT, op->kind->timeout);
		else
			raise_error(op->status, op->why);
		return op_free(op);
	}
	PyObject *result = op->kind->result ? op->kind->result(op) : Py_NewRef(Py_None);

	if (result)
		op_free(op);
	else
		enter_and_abandon(op);
	return result;
}

static int is_filled(void *op)
{
	return !((struct op *)op)->is_filling;
}

static void await_filling(struct op *op)
{
	if (op->is_filling)
		weft_reactor_wait_until(op->endpoint->reactor->handle, is_filled, op, GRACE_MS, 0);
}

/* Needs the lock. Returns true if the call is over. */
static bool block_briefly(struct op *op, double deadline)
{
	double left_ms = isinf(deadline) ? INFINITY : 1e3 * (deadline - seconds_now());

	if (left_ms > 0) {
		if (!op->is_finished)
			weft_reactor_wait_until(op->endpoint->reactor->handle, is_finished, op,
						(int)ceil(fmin(left_ms, SIGNAL_CHECK_MS)),
						WEFT_WAIT_SIGNALS);
		op_settle(op);
		return op->is_settled;
	}
	take_last_turns(op->endpoint->reactor, op);
	await_filling(op);
	stop(op);
	return true;
}

/* Starts with the lock. */
static PyObject *block(struct op *op, double timeout)
{
	struct reactor *reactor = op->endpoint->reactor;
	double deadline = isinf(timeout) ? timeout : seconds_now() + timeout;

	for (;;) {
		bool is_over = block_briefly(op, deadline);

		reactor_leave(reactor);
		/* Before the result too, which an exception just after the return would lose. */
		bool is_interrupted = PyErr_CheckSignals();

		if (is_over && !is_interrupted)
			return conclude(op);
		if (!reactor_enter(reactor))
			return is_interrupted ? NULL : raise_inherited();
		if (is_interrupted) {
			await_filling(op);
			abandon(op);
			reactor_leave(reactor);
			return NULL;
		}
	}
}

/* ---- Operation: a pending call in the hands of an event loop ---- */

struct operation {
	PyObject ob_base;
	struct op *op; /* NULL once it is concluded or abandoned. */
	PyObject *sleeper;
};

/* Starts with the lock. */
static PyObject *hand_to_loop(struct op *op, struct sleeper *sleeper)
{
	if (!sleeper->owes_turn) {
		spin_until(sleeper->reactor, is_finished, op);
		op_settle(op);
	} else if (op->is_finished) {
		TAILQ_INSERT_TAIL(&sleeper->finished, op, link);
	}
	if (!op->is_settled)
		op->sleeper = sleeper;
	reactor_leave(sleeper->reactor);
	if (op->is_settled)
		return conclude(op);
	struct operation *operation = PyObject_New(struct operation, &operation_type);

	if (operation) {
		operation->op = op;
		operation->sleeper = Py_NewRef(sleeper);
	} else {
		enter_and_abandon(op);
	}
	return (PyObject *)operation;
}

PyObject *op_run(struct op *op, struct waiting waiting)
{
	struct endpoint *endpoint = op->endpoint;

	if ((waiting.sleeper && waiting.sleeper->reactor != endpoint->reactor) ||
	    !reactor_enter(endpoint->reactor)) {
		op_free(op);
		return raise_inherited();
	}
	int err = endpoint->is_closed ? -EBADF : op->kind->start(op);

	if (err) {
		op_fail(op, err, weft_last_error());
		op_finish(op, 0);
	}
	return waiting.sleeper ? hand_to_loop(op, waiting.sleeper) : block(op, waiting.timeout);
}

static struct op *take_op(PyObject *self)
{
	struct op *op = ((struct operation *)self)->op;

	((struct operation *)self)->op = NULL;
	return op;
}

static PyObject *operation_must_go_on(PyObject *self, PyObject *unused)
{
	struct op *op = ((struct operation *)self)->op;

	(void)unused;
	if (!op || op->is_settled || !reactor_enter(op->endpoint->reactor))
		Py_RETURN_FALSE;
	bool is_filling = op->is_filling;

	/* Under the same hold of the lock, so that no message can begin to land after a no. */
	if (!is_filling)
		stop(op);
	reactor_leave(op->endpoint->reactor);
	return PyBool_FromLong(is_filling);
}

static PyObject *operation_result(PyObject *self, PyObject *unused)
{
	struct op *op = take_op(self);

	(void)unused;
	if (!op)
		return PyErr_Format(PyExc_RuntimeError, "the operation is over");
	if (!op->is_settled) {
		if (!reactor_enter(op->endpoint->reactor))
			return raise_inherited();
		stop(op);
		reactor_leave(op->endpoint->reactor);
	}
	return conclude(op);
}

static void let_go(PyObject *self)
{
	struct op *op = take_op(self);

	if (op)
		enter_and_abandon(op);
	/* A traceback may keep the operation for long, and the sleeper has descriptors. */
	Py_CLEAR(((struct operation *)self)->sleeper);
}

static PyObject *operation_abandon(PyObject *self, PyObject *unused)
{
	(void)unused;
	let_go(self);
	Py_RETURN_NONE;
}

static PyObject *operation_id(PyObject *self, PyObject *unused)
{
	(void)unused;
	return PyLong_FromVoidPtr(((struct operation *)self)->op);
}

static void operation_dealloc(PyObject *self)
{
	let_go(self);
	PyObject_Free(self);
}

static PyMethodDef methods[] = {
	{"id", operation_id, METH_NOARGS, "What Sleeper.turn() calls it."},
	{"must_go_on", operation_must_go_on, METH_NOARGS,
	 "Stop it, unless a message is landing in its buffer. Returns whether one is."},
	{"result", operation_result, METH_NOARGS,
	 "Return or raise its outcome. One that has not finished times out."},
	{"abandon", operation_abandon, METH_NOARGS,
	 "Give it up, if it is not over. Its message goes to the next receive."},
	{0},
};

PyTypeObject operation_type = {
	.ob_base = TYPE_HEAD,
	.tp_name = "weft._weft.Operation",
	.tp_doc = "A call that an event loop waits for.",
	.tp_basicsize = sizeof(struct operation),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.tp_dealloc = operation_dealloc,
	.tp_methods = methods,
};
