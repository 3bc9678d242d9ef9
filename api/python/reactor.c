/* The process's one reactor, which lives while anything uses it. */
#include "binding.h"

/*
 * An io_uring completion can wait for the thread that asked for it, and Python's threads compute
 * for long and exit. A task that finds the send queue full could not keep its place in the order.
 */
#define SETTINGS "backend=epoll; send_queue=1M"

static struct reactor *current;
static _Thread_local PyThreadState *this_thread; /* While it has let the GIL go. */

struct reactor *reactor_get(void)
{
	if (!current) {
		struct reactor *reactor = calloc(1, sizeof(*reactor));

		if (!reactor)
			return (void *)PyErr_NoMemory();
		int err = weft_reactor_open(&(struct weft_reactor_opts){.settings = SETTINGS},
					    &reactor->handle);

		if (err) {
			free(reactor);
			return (void *)raise_error(err, weft_last_error());
		}
		TAILQ_INIT(&reactor->ended);
		current = reactor;
	}
	current->users++;
	return current;
}

void reactor_put(struct reactor *reactor)
{
	if (--reactor->users)
		return;
	if (reactor == current)
		current = NULL;
	weft_reactor_close(reactor->handle);
	free(reactor);
}

bool reactor_is_ours(const struct reactor *reactor)
{
	return reactor == current;
}

bool reactor_enter(struct reactor *reactor)
{
	if (!reactor_is_ours(reactor))
		return false;
	this_thread = PyEval_SaveThread();
	weft_reactor_lock(reactor->handle);
	return true;
}

void reactor_leave(struct reactor *reactor)
{
	struct op *ended = TAILQ_FIRST(&reactor->ended);

	TAILQ_INIT(&reactor->ended);
	weft_reactor_unlock(reactor->handle);
	PyEval_RestoreThread(this_thread);
	while (ended) {
		struct op *next = TAILQ_NEXT(ended, link);

		op_free(ended);
		ended = next;
	}
}

bool reactor_leave_or_raise(struct reactor *reactor, int result)
{
	/* Leaving can run finalisers, which may call weft. */
	char *why = result < 0 ? strdup(weft_last_error()) : NULL;

	reactor_leave(reactor);
	if (result < 0)
		raise_error(result, why);
	free(why);
	return result >= 0;
}

PyObject *raise_inherited(void)
{
	return raise_error(-EBADF, "the endpoint was inherited through fork(): open a new one");
}

/* Another thread of the parent may have been changing it, so the child leaves it all alone. */
void reactor_forget(void)
{
	current = NULL;
}

/* One with views only finishes its sends, since a daemon thread may still be reading them. */
static int have_ended(void *reactor)
{
	struct endpoint *endpoint;

	LIST_FOREACH (endpoint, &((struct reactor *)reactor)->endpoints, link)
		if (endpoint->is_closing ||
		    (endpoint->is_closed && !TAILQ_EMPTY(&endpoint->posting)))
			return false;
	return true;
}

void reactor_close_at_exit(void)
{
	struct endpoint *endpoint;

	if (!current)
		return;
	weft_reactor_lock(current->handle);
	LIST_FOREACH (endpoint, &current->endpoints, link)
		endpoint_shut(endpoint, CLOSE_TIMEOUT_MS);
	weft_reactor_wait_until(current->handle, have_ended, current, CLOSE_TIMEOUT_MS + GRACE_MS,
				0);
	weft_reactor_unlock(current->handle);
}
