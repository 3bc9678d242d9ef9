/* Receives. */
#include "request.h"

static int post_claimed(struct request *request, struct data data, weft_claim claim)
{
	struct iovec iov = {start_of(data), length_of(data)};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .claim = claim, .context = request};

	return is_plain(data) ? POST(weft_recvmsg(endpoint, &msg))
			      : post_special(request, data, false, msg);
}

INLINE int post_pattern(struct request *request, struct data data, struct pattern pattern)
{
	if (is_plain(data))
		return POST(weft_recv(endpoint, pattern.peer, start_of(data), length_of(data),
				      pattern.tag, pattern.ignore, request));
	return post_special(request, data, false,
			    (struct weft_msg){.peer = pattern.peer,
					      .tag = pattern.tag,
					      .ignore = pattern.ignore,
					      .context = request});
}

static NOINLINE void start(struct request *request, struct data data, int source, int tag)
{
	struct pattern pattern = pattern_of(request->base.req_mpi_object.comm, source, tag);
	int err = post_pattern(request, data, pattern);

	if (unlikely(err))
		complete_request(request, mpi_error(err));
	else if (tag < MPI_ANY_TAG || source == MPI_ANY_SOURCE)
		rely(request, tag < MPI_ANY_TAG ? ON_ALL_RANKS : ON_ANY_RANK);
}

static NOINLINE int irecv_any(void *buffer, size_t count, ompi_datatype_t *type, int source,
			      int tag, ompi_communicator_t *comm, ompi_request_t **out)
{
	struct request *request = new_request(comm);

	if (unlikely(!request))
		return MPI_ERR_NO_MEM;
	*out = &request->base;
	start(request, (struct data){buffer, count, type}, source, tag);
	return OMPI_SUCCESS;
}

/* The common case, with weft's own inlined into it. */
FLATTEN int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
		      ompi_communicator_t *comm, ompi_request_t **out)
{
	struct data data = {buffer, count, type};
	struct request *request;

	if (unlikely(opal_using_threads() || losses || !(request = free_requests) ||
		     source == MPI_ANY_SOURCE || !comm->c_pml_comm->peers[source].place ||
		     !is_plain(data)))
		return irecv_any(buffer, count, type, source, tag, comm, out);
	struct pattern pattern = pattern_for(comm, comm->c_pml_comm->peers[source].id, source, tag);

	free_requests = request->next_free;
	activate(request);
	((opal_object_t *)comm)->obj_reference_count++;
	request->base.req_mpi_object.comm = comm;
	request->reliance = tag < MPI_ANY_TAG ? ON_ALL_RANKS : ON_ONE_RANK;
	*out = &request->base;
	if (unlikely(weft_recv(endpoint, pattern.peer, start_of(data), length_of(data), pattern.tag,
			       pattern.ignore, request)))
		start(request, data, source, tag);
	return OMPI_SUCCESS;
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
	     ompi_communicator_t *comm, ompi_status_public_t *status)
{
	ompi_request_t *request;
	int error = pml_irecv(buffer, count, type, source, tag, comm, &request);

	return error ? error : await_request((struct request *)request, status);
}

static int start_persistent(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++) {
		struct request *request = (struct request *)requests[i];

		activate_persistent(request);
		start(request, request->persistent.data, request->persistent.rank,
		      request->persistent.tag);
	}
	return OMPI_SUCCESS;
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
		   ompi_communicator_t *comm, ompi_request_t **out)
{
	struct request *request = new_persistent(comm, (struct data){buffer, count, type}, source,
						 tag, start_persistent);

	if (!request)
		return MPI_ERR_NO_MEM;
	*out = &request->base;
	return OMPI_SUCCESS;
}

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
	       ompi_request_t **out)
{
	struct request *request = new_request((*message)->comm);

	if (!request)
		return MPI_ERR_NO_MEM;
	int err = post_claimed(request, (struct data){buffer, count, type},
			       (uintptr_t)(*message)->req_ptr);

	if (err)
		complete_request(request, mpi_error(err));
	OBJ_RELEASE((*message)->comm);
	ompi_message_return(*message);
	*message = MPI_MESSAGE_NULL;
	*out = &request->base;
	return OMPI_SUCCESS;
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
	      ompi_status_public_t *status)
{
	ompi_request_t *request;
	int error = pml_imrecv(buffer, count, type, message, &request);

	return error ? error : await_request((struct request *)request, status);
}
