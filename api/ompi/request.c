/* The life of a request. It is free again once both the user and weft have let go of it. */
#include "request.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

struct request *free_requests, *all_requests;
bool has_failed_request;

/* Only a receive that has no message yet is cancelled, or a send of which nothing has left. */
static int cancel_request(ompi_request_t *request, int complete)
{
	(void)complete;
	if (request->req_type == OMPI_REQUEST_PML)
		POST(weft_cancel(endpoint, request, WEFT_UNSTARTED));
	return OMPI_SUCCESS;
}

bool make_request(void)
{
	struct request *request = calloc(1, sizeof(*request));

	if (!request)
		return false;
	OBJ_CONSTRUCT(&request->base, ompi_request_t);
	request->base.req_type = OMPI_REQUEST_PML;
	request->base.req_persistent = false;
	request->base.req_free = free_request;
	request->base.req_cancel = cancel_request;
	request->next_free = free_requests;
	request->next_made = all_requests;
	free_requests = all_requests = request;
	return true;
}

void free_all_requests(void)
{
	all_requests = NULL;
	while (free_requests) {
		struct request *request = free_requests;

		free_requests = request->next_free;
		OBJ_DESTRUCT(&request->base);
		free(request);
	}
}

INLINE int add_holds(struct request *request, int change)
{
	if (unlikely(opal_using_threads()))
		return __atomic_add_fetch(&request->holds, change, __ATOMIC_ACQ_REL);
	return request->holds += change;
}

struct request *new_persistent(ompi_communicator_t *comm, struct data data, int rank, int tag,
			       ompi_request_start_fn_t start)
{
	struct request *request = new_request(comm);

	if (!request)
		return NULL;
	OMPI_REQUEST_INIT(&request->base, true);
	OMPI_DATATYPE_RETAIN(data.type);
	request->holds = 1;
	request->base.req_start = start;
	request->base.req_status = ompi_status_empty;
	request->persistent.data = data;
	request->persistent.rank = rank;
	request->persistent.tag = tag;
	return request;
}

void activate_persistent(struct request *request)
{
	add_holds(request, 1);
	request->base.req_complete = REQUEST_PENDING;
	request->base.req_state = OMPI_REQUEST_ACTIVE;
}

void drop_hold(struct request *request)
{
	if (add_holds(request, -1))
		return;
	if (request->reliance) {
		enter();
		request->reliance = ON_ONE_RANK;
		leave();
	}
	if (unlikely(request->base.req_persistent)) {
		OMPI_DATATYPE_RELEASE(request->persistent.data.type);
		request->base.req_persistent = false;
	}
	if (unlikely(request->flags & REQUEST_ONE_SIDED)) {
		request->flags = 0;
		request->base.req_type = OMPI_REQUEST_PML;
	} else {
		OBJ_RELEASE(request->base.req_mpi_object.comm);
	}
	OMPI_REQUEST_FINI(&request->base);
	enter();
	request->next_free = free_requests;
	free_requests = request;
	leave();
}

int free_request(ompi_request_t **request)
{
	struct request *ours = (struct request *)*request;

	*request = MPI_REQUEST_NULL;
	drop_hold(ours);
	return OMPI_SUCCESS;
}

static NOINLINE void release_extras(struct request *request)
{
	if (request->flags & REQUEST_PACKED)
		free_packer(request->packer);
	if (request->flags & REQUEST_BUFFERED)
		mca_pml_base_bsend_request_free(request->buffered);
	request->flags &= REQUEST_ONE_SIDED;
}

/* The rest of the status is set. */
static NOINLINE void complete(struct request *request)
{
	if (request->base.req_status.MPI_ERROR)
		__atomic_store_n(&has_failed_request, true, __ATOMIC_RELAXED);
	if (unlikely(request->flags))
		release_extras(request);
	ompi_request_complete(&request->base, true);
	drop_hold(request);
}

void complete_request(struct request *request, int error)
{
	request->base.req_status = ompi_status_empty;
	request->base.req_status.MPI_ERROR = error;
	complete(request);
}

void end_access(struct request *request, int error)
{
	enter();
	if (error)
		request->base.req_status.MPI_ERROR = error;
	bool is_last = !--request->accesses;

	leave();
	if (is_last)
		complete(request);
}

static void take_failure(struct request *request, const struct weft_completion *done)
{
	ompi_status_public_t *status = &request->base.req_status;

	if (done->status != -ECANCELED) {
		status->MPI_ERROR = mpi_error(done->status);
		return;
	}
	enter();
	bool is_reliant = request->reliance;

	leave();
	bool doomed = is_reliant && has_lost_rank(request->base.req_mpi_object.comm);

	*status = ompi_status_empty;
	status->MPI_ERROR = doomed ? ERR_RANK_GONE : MPI_SUCCESS;
	status->_cancelled = !doomed;
}

/* Has its completion nothing to free, and nobody to tell? */
INLINE bool is_only_polled(const struct request *request)
{
	return !opal_using_threads() && !request->flags && request->holds == 2 &&
	       request->base.req_complete == REQUEST_PENDING && !request->base.req_complete_cb;
}

void take_completion(const struct weft_completion *done)
{
	struct request *request = done->context;

	if (unlikely(!(done->flags & (WEFT_SENT | WEFT_RECEIVED)))) {
		end_access(request, mpi_error(done->status));
		return;
	}
	describe_message(&request->base.req_status, done->tag, done->length);
	request->base.req_status.MPI_ERROR = MPI_SUCCESS;
	if (unlikely(done->status)) {
		take_failure(request, done);
	} else if (likely(is_only_polled(request))) {
		request->holds = 1;
		request->base.req_complete = REQUEST_COMPLETED;
		return;
	}
	complete(request);
}

int await_request(struct request *request, ompi_status_public_t *status)
{
	unsigned polls = 0;

	/* Open MPI lets one thread poll, and has the others sleep. */
	if (unlikely(opal_using_threads()))
		ompi_request_wait_completion(&request->base);
	while (!REQUEST_COMPLETE(&request->base))
		progress_in_wait(&polls);
	int error = request->base.req_status.MPI_ERROR;

	if (status)
		OMPI_COPY_STATUS(status, request->base.req_status, false);
	if (unlikely(opal_using_threads()))
		drop_hold(request);
	else
		drop_only_hold(request);
	return error;
}
