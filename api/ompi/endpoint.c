/* The process's one endpoint: opening it, making progress on it, and its errors. */
#include "request.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define BATCH 64
/* A wait looks at the rest of Open MPI only this often. */
#define POLLS_PER_PROGRESS 128

struct weft_reactor *reactor;
struct weft_endpoint *endpoint;

void complain(const char *format, ...)
{
	char line[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	opal_output(0, "weft: %s", line);
}

int mpi_error(int status)
{
	switch (-status) {
	case 0:
		return MPI_SUCCESS;
	case EMSGSIZE:
		return MPI_ERR_TRUNCATE;
	case EFAULT:
		return MPI_ERR_BUFFER;
	case ENOMEM:
		return MPI_ERR_NO_MEM;
	case ENOKEY:
	case ERANGE:
		return MPI_ERR_RMA_RANGE;
	case ECONNRESET:
	case ECONNABORTED:
	case EHOSTUNREACH:
	case ENOENT:
		/* Its loss has been logged. */
		return ERR_RANK_GONE;
	case ESHUTDOWN:
		complain("a rank that has finalized can no longer be reached");
		return ERR_RANK_GONE;
	default:
		complain("%s", weft_strerror(status));
		return MPI_ERR_OTHER;
	}
}

/* A setting that MPI needs, unless the user's environment has it. */
static const char *unless_set(const char *variable, const char *setting)
{
	return getenv(variable) ? "" : setting;
}

int endpoint_open(void)
{
	char *all;

	/*
	 * MPI polls, has no way to refuse a request for now, and lets a large send wait for its
	 * receive. io_uring's completions wait for the thread that asked for them, which may be
	 * away.
	 */
	if (asprintf(&all, "%s%s%s%s%s", unless_set("WEFT_POLLING", "polling=on;"),
		     unless_set("WEFT_SEND_QUEUE", "send_queue=1M;"),
		     unless_set("WEFT_RECV_QUEUE", "recv_queue=16M;"),
		     unless_set("WEFT_BUFFER_AFTER", "buffer_after=never;"),
		     opal_using_threads() ? unless_set("WEFT_BACKEND", "backend=epoll;") : "") < 0)
		return OMPI_ERR_OUT_OF_RESOURCE;
	int err = weft_reactor_open(&(struct weft_reactor_opts){.settings = all}, &reactor);

	free(all);
	if (!err)
		err = weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.on_peer = on_peer},
					 &endpoint);
	if (!err) {
		losses_open();
		return OMPI_SUCCESS;
	}
	complain("%s", weft_last_error());
	endpoint_close();
	return OMPI_ERROR;
}

void endpoint_close(void)
{
	weft_reactor_close(reactor);
	losses_close();
	reactor = NULL;
	endpoint = NULL;
}

/* Requests complete outside the lock and outside weft's turn, since their callbacks may call MPI.
 */
int progress(void)
{
	static unsigned losses_seen;
	struct weft_completion done[BATCH];

	enter();
	int count = weft_poll(endpoint, done, BATCH);
	bool has_new_losses = unlikely(losses != losses_seen);

	if (has_new_losses)
		losses_seen = losses;
	leave();
	for (int i = 0; i < count; i++)
		take_completion(&done[i]);
	if (has_new_losses)
		fail_reliant_requests();
	if (count > 0)
		return count;
	weft_yield();
	return 0;
}

void progress_in_wait(unsigned *polls)
{
	if (++*polls % POLLS_PER_PROGRESS)
		progress();
	else
		opal_progress();
}
