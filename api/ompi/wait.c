/*
 * MPI_Wait() and MPI_Waitall() for a single thread, which the collectives use too. They poll weft
 * alone for our plain requests, and leave all others, and every error, to Open MPI's own.
 */
#include "request.h"

static ompi_request_fns_t theirs;

/* Returns whether it has been freed. */
INLINE bool finish(ompi_request_t **handle, ompi_status_public_t *status, bool sets_error)
{
	ompi_request_t *request = *handle;
	bool is_ours = request->req_free == free_request;

	if (!is_ours && request != &ompi_request_empty)
		return false;
	/* Once any has failed, a wait for several must watch them all. */
	for (unsigned polls = 0; !REQUEST_COMPLETE(request); progress_in_wait(&polls))
		if (unlikely(has_failed_request))
			return false;
	if (unlikely(request->req_status.MPI_ERROR) || request->req_state == OMPI_REQUEST_INACTIVE)
		return false;
	if (status)
		OMPI_COPY_STATUS(status, request->req_status, sets_error);
	if (unlikely(request->req_persistent)) {
		request->req_state = OMPI_REQUEST_INACTIVE;
		return true;
	}
	*handle = MPI_REQUEST_NULL;
	if (is_ours)
		drop_only_hold((struct request *)request);
	return true;
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status)
{
	return finish(handle, status, false) ? OMPI_SUCCESS : theirs.req_wait(handle, status);
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses)
{
	for (size_t i = 0; i < count; i++) {
		ompi_status_public_t *status = statuses ? &statuses[i] : NULL;

		if (!finish(&handles[i], status, true))
			return theirs.req_wait_all(count - i, &handles[i], status);
	}
	return OMPI_SUCCESS;
}

void take_over_waits(void)
{
	theirs = ompi_request_functions;
	if (opal_using_threads())
		return;
	ompi_request_functions.req_wait = wait_one;
	ompi_request_functions.req_wait_all = wait_all;
}

void give_back_waits(void)
{
	if (theirs.req_wait)
		ompi_request_functions = theirs;
}
