/*
 * The extension behind the package `weft`. All endpoints of a process share one reactor, in the
 * locked mode, so that any call that waits serves them all.
 *
 * A thread holds the GIL or the reactor's lock, and never both. Whatever runs under the lock, as
 * weft's callbacks do, touches no Python object. Counts of users belong to the GIL.
 */
#ifndef WEFT_PYTHON_BINDING_H
#define WEFT_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <weft.h>

/* How long sends get to finish when nobody has said. */
#define CLOSE_TIMEOUT_MS 5000
/* After a timeout or Ctrl-C, a message that is landing in the caller's buffer gets this long. */
#define GRACE_MS 1000
#define CLOSED_WORDS "the endpoint is closed"
/* The start of a static type, without the comma that Python's macro ends in. */
#define TYPE_HEAD                                                                                  \
	{                                                                                          \
		PyObject_HEAD_INIT(NULL) 0                                                         \
	}
/* Tags with the top bit name the parts of multipart messages. */
#define TAG_MAX ((uint64_t)INT64_MAX)

TAILQ_HEAD(op_queue, op);
TAILQ_HEAD(incoming_queue, incoming);

/* ---- module.c ---- */

/* What the package hands to its extension. */
extern PyObject *message_class, *receipt_class, *export_array;

/* The first makes an OSError. The second raises it, and returns NULL. @why may be NULL. */
PyObject *new_error(int status, const char *why);
PyObject *raise_error(int status, const char *why);
PyObject *text_from(const char *text);
/* The same for an error or a reason of the library's, with Python's terms in place of C's. */
PyObject *words_from(const char *text);

/* Converters for PyArg_ParseTuple(). */
int as_uint64(PyObject *object, void *out);
int as_tag(PyObject *object, void *out);
int as_peer(PyObject *object, void *out);
int as_source(PyObject *object, void *out); /* None is WEFT_PEER_ANY. */

/* ---- buffer.c ---- */

/* An object's bytes in one piece. They stay where they are until buffer_release(). */
struct buffer {
	char *data;
	size_t length;
	bool is_on_gpu;
	bool is_signed;
	uint8_t integer_size; /* Of its items; or 0 if they are not integers. */
	Py_buffer view;
	PyObject *capsule; /* From DLPack, in place of the view. */
	char *copy;        /* Of an array that is not contiguous. */
};

enum buffer_use {
	FOR_SENDING, /* A copy will do. */
	FOR_READING,
	FOR_WRITING
};

/* @buffer starts as zeros, and needs its release after a failure too. Returns false for that. */
bool buffer_get(PyObject *object, enum buffer_use use, struct buffer *buffer);
void buffer_release(struct buffer *buffer);

static inline uint32_t flags_of(const struct buffer *buffer)
{
	return buffer->is_on_gpu ? WEFT_DEVICE : 0;
}

/* ---- memory.c ---- */

/* Shared pages under a live object. A forked child gets them too. */
struct mapped {
	LIST_ENTRY(mapped) link;
	char *data;
	size_t length;
};

extern PyTypeObject memory_type;

void mapped_add(struct mapped *mapped);
PyObject *pass_mapped_to_child(PyObject *module, PyObject *unused);

/* ---- reactor.c ---- */

struct reactor {
	struct weft_reactor *handle;
	size_t users;
	LIST_HEAD(, endpoint) endpoints; /* Those whose close has not completed. */
	struct op_queue ended;           /* Abandoned operations, for the GIL to free. */
};

/* Returns NULL with an exception. */
struct reactor *reactor_get(void);
void reactor_put(struct reactor *reactor);

/* It is not, if it was inherited through fork(). */
bool reactor_is_ours(const struct reactor *reactor);

/* Swaps the GIL for the lock. Returns false, with no exception, in a forked child. */
bool reactor_enter(struct reactor *reactor);
void reactor_leave(struct reactor *reactor);
/* The same after a call into weft. If that returned an error, it raises and returns false. */
bool reactor_leave_or_raise(struct reactor *reactor, int result);
PyObject *raise_inherited(void);

void reactor_forget(void);
void reactor_close_at_exit(void);

/* ---- sleeper.c ---- */

/* An event loop's hold on the reactor. */
struct sleeper {
	PyObject ob_base;
	struct reactor *reactor;
	struct weft_sleeper *handle;
	int fd;
	bool owes_turn; /* Until the loop has had one, results that are ready go through it too. */
	struct op_queue finished; /* Awaited operations that the loop has not been told of. */
};

extern PyTypeObject sleeper_type;

/* Makes progress until @is_over, for as long as that is cheaper than a trip through the loop. */
void spin_until(struct reactor *reactor, weft_condition is_over, void *context);

/* ---- endpoint.c ---- */

struct listener {
	SLIST_ENTRY(listener) link;
	struct weft_listener *handle;
};

struct endpoint {
	struct reactor *reactor;
	size_t users;

	LIST_ENTRY(endpoint) link;
	struct weft_endpoint *handle; /* NULL once its close has completed. */
	bool is_closed;               /* To its user. */
	bool is_closing;              /* weft's close has begun, which waits for the last view. */
	int close_timeout_ms;
	struct weft_hook *close_timer; /* Keeps to that while a view holds the close up. */
	struct op *life;               /* A user until weft's close has completed. */
	struct op *closer; /* Waits for that; or, while there are views, for the sends. */
	size_t views;      /* Of senders' memory. */

	SLIST_HEAD(, listener) listeners;
	struct op_queue connects;
	struct op_queue regions;
	struct op_queue posting; /* Sends and accesses that wait for completions. */
	uint32_t multiparts_sent;

	struct op_queue receives;         /* Those whose probes are posted. */
	struct incoming_queue unreceived; /* Matched, but left by their receives. Oldest first. */
	LIST_HEAD(, incoming) fetching;

	struct op_queue event_waiters;
	TAILQ_HEAD(, event) events;
	size_t event_count;
};

extern PyTypeObject endpoint_type;

void endpoint_put(struct endpoint *endpoint);
/* The endpoint of a Python object, with one more user; or NULL with an exception. */
struct endpoint *endpoint_get(PyObject *self);

/* For calls that do not wait. The second raises if @err is negative, and then returns false. */
struct endpoint *endpoint_enter(PyObject *self);
bool endpoint_leave(struct endpoint *endpoint, int err);

/* The rest needs the lock. */
void endpoint_shut(struct endpoint *endpoint, int timeout_ms);
void endpoint_release_view(struct endpoint *endpoint, const void *view, size_t length);
void endpoint_await_close(struct endpoint *endpoint);
/* Ends a close() that views hold up, if no send or access is left. */
void endpoint_check_sent(struct endpoint *endpoint);

/* ---- op.c ---- */

struct op_kind {
	size_t size; /* Of a struct that starts with a struct op. */
	/* Under the lock. Leads to op_finish(), unless it returns the error of a call into weft. */
	int (*start)(struct op *op);
	/* Under the lock. NULL cancels the posts that have the operation as their context. */
	void (*cancel)(struct op *op);
	/* Under the lock. It has succeeded, but its result will not be taken. May be NULL. */
	void (*undo)(struct op *op);
	/* With the GIL, after a success. NULL gives None. */
	PyObject *(*result)(struct op *op);
	/* With the GIL, at the very end. May be NULL. */
	void (*release)(struct op *op);
	const char *timeout; /* Says what has not happened in time. */
};

/* One call that may wait. */
struct op {
	TAILQ_ENTRY(op) link; /* While it is pending, its kind may use this. */
	const struct op_kind *kind;
	struct endpoint *endpoint;
	struct sleeper *sleeper; /* Set while a loop has yet to be told of its end. */
	unsigned posts;          /* Those that end in op_count_completion(). */
	int status;
	char *why; /* NULL leaves it to weft_strerror(). */
	bool is_finished;
	bool is_filling; /* A message is landing in its caller's buffer: a cancel would lose it. */
	bool is_stopped;
	bool is_overdue; /* The time that a close gave it is up. */
	bool is_abandoned;
	bool is_settled; /* Its caller has seen it finished, and needs the lock no more. */
	size_t buffer_count;
	struct buffer *buffers;
};

/* The first two arguments of each method that waits. */
struct waiting {
	struct sleeper *sleeper; /* NULL blocks. */
	double timeout;          /* In seconds; may be infinite. */
};

double seconds_now(void);
int as_sleeper(PyObject *object, void *out);
int as_timeout(PyObject *object, void *out);
/*
 * For the calls of every message, in which PyArg_ParseTuple() would take a fifth of the time.
 * Checks that there are @wanted arguments, and converts the first two.
 */
bool parse_waiting(PyObject *const *args, Py_ssize_t count, Py_ssize_t wanted,
		   struct waiting *waiting);
#define WAITING_FORMAT "O&O&"
#define WAITING_ARGUMENTS(waiting) as_sleeper, &(waiting).sleeper, as_timeout, &(waiting).timeout

extern PyTypeObject operation_type;

/* Takes over one user of @endpoint. Returns NULL with an exception, as it does for no endpoint. */
void *op_new(struct endpoint *endpoint, const struct op_kind *kind, size_t buffer_count);
/* For one that has not started, or has ended. Returns NULL. */
PyObject *op_free(struct op *op);
/* Takes @op over. Returns its result; or, to an event loop, an Operation if that is not ready. */
PyObject *op_run(struct op *op, struct waiting waiting);

/* These need the lock. The first failure is the one that counts. @why may be NULL. */
void op_fail(struct op *op, int status, const char *why);
void op_finish(struct op *op, int status);
void op_cancel(struct op *op);
/* Its loop need not be told of its end any more. */
void op_settle(struct op *op);
/* Does the work that is ready, until @op has finished. That may be NULL. */
void take_last_turns(struct reactor *reactor, const struct op *op);
/* For a post whose callback is op_count_completion(), and that returned @err. Returns that. */
int op_count_post(struct op *op, int err);
void op_count_completion(struct weft_endpoint *handle, const struct weft_completion *done);

/* ---- The endpoint's methods, and what its close asks of their files ---- */

/* peers.c */
PyObject *endpoint_listen(PyObject *self, PyObject *args);
PyObject *endpoint_stop_listening(PyObject *self, PyObject *unused);
PyObject *endpoint_address(PyObject *self, PyObject *unused);
PyObject *endpoint_connect(PyObject *self, PyObject *args);
PyObject *endpoint_drop(PyObject *self, PyObject *object);
PyObject *endpoint_peers(PyObject *self, PyObject *unused);
PyObject *endpoint_peer_info(PyObject *self, PyObject *object);
void listeners_close(struct endpoint *endpoint);
void connects_end(struct endpoint *endpoint);

/* events.c */
PyObject *endpoint_next_event(PyObject *self, PyObject *args);
void events_add(struct weft_endpoint *handle, weft_peer_id peer, enum weft_peer_event kind,
		int status, void *context);
/* Drops the events of @peer, or of all. */
void events_forget(struct endpoint *endpoint, weft_peer_id peer);
void events_end(struct endpoint *endpoint);

/* send.c */
PyObject *endpoint_send(PyObject *self, PyObject *const *args, Py_ssize_t count);
PyObject *endpoint_send_multipart(PyObject *self, PyObject *args);

/* receive.c */
PyObject *endpoint_recv(PyObject *self, PyObject *const *args, Py_ssize_t count);
PyObject *endpoint_recv_into(PyObject *self, PyObject *const *args, Py_ssize_t count);
/* Drops the unreceived messages of @peer, or of all. */
void receives_forget(struct endpoint *endpoint, weft_peer_id peer);
void receives_end(struct endpoint *endpoint);

/* rma.c */
PyObject *endpoint_register(PyObject *self, PyObject *args);
PyObject *endpoint_deregister(PyObject *self, PyObject *args);
PyObject *endpoint_access(PyObject *self, PyObject *args);
PyObject *endpoint_access_pages(PyObject *self, PyObject *args);
void regions_end(struct endpoint *endpoint);

#endif
