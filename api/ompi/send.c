/* Sends, in every mode. */
#include "request.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

struct send {
	struct data data;
	struct peer peer;
	uint64_t tag;
	mca_pml_base_send_mode_t mode;
};

INLINE struct send send_of(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
			   int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
	return (struct send){
		{(void *)buffer, count, type}, peer_of(comm, rank), send_tag(comm, tag), mode};
}

/* Returns whether the message has left, with no need of a request. */
INLINE bool inject(struct send send)
{
	if (unlikely(send.mode == MCA_PML_BASE_SEND_SYNCHRONOUS) ||
	    length_of(send.data) > WEFT_INJECT_MAX || !is_plain(send.data))
		return false;
	enter();
	int err = weft_inject(endpoint, send.peer.id, start_of(send.data), length_of(send.data),
			      send.tag);

	leave();
	return likely(!err);
}

/* Over TCP an inject is a system call, where nonblocking sends may share one. */
INLINE bool inject_locally(struct send send)
{
	return likely(send.peer.place == PLACE_THIS_HOST) && inject(send);
}

static int post(struct request *request, const struct send *send)
{
	struct iovec iov = {start_of(send->data), length_of(send->data)};
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = send->peer.id,
			       .tag = send->tag,
			       .flags = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? WEFT_MATCHED
										    : 0,
			       .context = request};

	return mpi_error(is_plain(send->data) ? POST(weft_sendmsg(endpoint, &msg))
					      : post_special(request, send->data, true, msg));
}

/* A request of its own sends the copy, and nobody waits for that one. */
static int send_buffered(ompi_communicator_t *comm, const struct send *send)
{
	size_t length = length_of(send->data);
	void *copy = mca_pml_base_bsend_request_alloc_buf(length ? length : 1);

	/* A failed attempt makes progress, which may free what earlier sends have used. */
	if (!copy && !(copy = mca_pml_base_bsend_request_alloc_buf(length ? length : 1)))
		return MPI_ERR_BUFFER;
	struct request *request = new_request(comm);

	if (!request) {
		mca_pml_base_bsend_request_free(copy);
		return MPI_ERR_NO_MEM;
	}
	pack_whole(send->data, copy);
	request->holds = 1;
	request->flags = REQUEST_BUFFERED;
	request->buffered = copy;
	int error = post(request, &(struct send){{copy, length, MPI_BYTE},
						 send->peer,
						 send->tag,
						 MCA_PML_BASE_SEND_STANDARD});

	if (error)
		complete_request(request, error);
	return error;
}

static void start(struct request *request, const struct send *send)
{
	bool buffered = send->mode == MCA_PML_BASE_SEND_BUFFERED;
	int error = buffered ? send_buffered(request->base.req_mpi_object.comm, send)
			     : post(request, send);

	if (error || buffered)
		complete_request(request, error);
	else if (send->tag & TAG_SIGN)
		rely(request, ON_ALL_RANKS);
}

static NOINLINE int send_by_request(ompi_communicator_t *comm, struct send send,
				    ompi_request_t **out)
{
	struct request *request = new_request(comm);

	if (!request)
		return MPI_ERR_NO_MEM;
	start(request, &send);
	if (!out)
		return await_request(request, NULL);
	*out = &request->base;
	return OMPI_SUCCESS;
}

FLATTEN int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
		     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
	struct send send = send_of(buffer, count, type, rank, tag, mode, comm);

	return inject(send) ? OMPI_SUCCESS : send_by_request(comm, send, NULL);
}

FLATTEN int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
		      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
		      ompi_request_t **out)
{
	struct send send = send_of(buffer, count, type, rank, tag, mode, comm);

	*out = &ompi_request_empty;
	return inject_locally(send) ? OMPI_SUCCESS : send_by_request(comm, send, out);
}

static int start_persistent(size_t count, ompi_request_t **requests)
{
	for (size_t i = 0; i < count; i++) {
		struct request *request = (struct request *)requests[i];
		struct data data = request->persistent.data;
		struct send send =
			send_of(data.buffer, data.count, data.type, request->persistent.rank,
				request->persistent.tag, request->persistent.mode,
				requests[i]->req_mpi_object.comm);

		activate_persistent(request);
		if (inject_locally(send))
			complete_request(request, MPI_SUCCESS);
		else
			start(request, &send);
	}
	return OMPI_SUCCESS;
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out)
{
	struct request *request = new_persistent(comm, (struct data){(void *)buffer, count, type},
						 rank, tag, start_persistent);

	if (!request)
		return MPI_ERR_NO_MEM;
	request->persistent.mode = mode;
	*out = &request->base;
	return OMPI_SUCCESS;
}
