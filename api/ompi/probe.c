/* Probes. A matched probe is one of weft's claims. */
#include "request.h"

/* @message is NULL unless the message is to be claimed. Makes no progress. */
static int peek(int source, int tag, ompi_communicator_t *comm, int *found,
		ompi_message_t **message, ompi_status_public_t *status)
{
	struct pattern pattern = pattern_of(comm, source, tag);
	struct weft_msg msg = {.peer = pattern.peer, .tag = pattern.tag, .ignore = pattern.ignore};
	ompi_message_t *matched = message ? ompi_message_alloc() : NULL;
	struct weft_completion seen;
	ompi_status_public_t unwanted;
	weft_claim claim = 0;

	if (message && !matched)
		return MPI_ERR_NO_MEM;
	int err = POST(weft_peek(endpoint, &msg, &seen, message ? &claim : NULL));

	*found = !err;
	if (err && message) {
		ompi_message_return(matched);
		*message = MPI_MESSAGE_NULL;
	}
	if (err == -ENOMSG)
		return source == MPI_ANY_SOURCE && has_lost_rank(comm) ? ERR_RANK_GONE
								       : MPI_SUCCESS;
	if (err)
		return mpi_error(err);
	status = status ? status : &unwanted;
	describe_message(status, seen.tag, seen.full_length);
	if (message) {
		OBJ_RETAIN(comm);
		matched->comm = comm;
		// NOLINTNEXTLINE(performance-no-int-to-ptr): the field is the PML's own
		matched->req_ptr = (void *)(uintptr_t)claim;
		matched->peer = status->MPI_SOURCE;
		matched->count = seen.full_length;
		*message = matched;
	}
	return MPI_SUCCESS;
}

int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
		ompi_message_t **message, ompi_status_public_t *status)
{
	opal_progress();
	return peek(source, tag, comm, found, message, status);
}

int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
	       ompi_status_public_t *status)
{
	return pml_improbe(source, tag, comm, found, NULL, status);
}

int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
	       ompi_status_public_t *status)
{
	unsigned polls = 0;
	int found, error;

	while (!(error = peek(source, tag, comm, &found, message, status)) && !found)
		progress_in_wait(&polls);
	return error;
}

int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
	return pml_mprobe(source, tag, comm, NULL, status);
}
