/* Requests, and the point-to-point calls that make them. */
#ifndef WEFT_OMPI_REQUEST_H
#define WEFT_OMPI_REQUEST_H

#include "match.h"

#include <ompi/message/message.h>

/* A free request is inactive and has none of these. */
enum request_flag {
	REQUEST_BUFFERED = 1 << 0,  /* It sends from MPI_Buffer_attach()'s memory. */
	REQUEST_PACKED = 1 << 1,    /* It has a packer. */
	REQUEST_ONE_SIDED = 1 << 2, /* Its object is a window, which it does not retain. */
};

/* Which ranks of its communicator a request needs alive. A free one has the first. */
enum reliance {
	ON_ONE_RANK,
	ON_ANY_RANK, /* A wildcard. */
	ON_ALL_RANKS /* A part of a collective. */
};

struct request {
	ompi_request_t base;
	int holds; /* The user's, and one while weft has it. */
	uint32_t flags;
	union {
		struct request *next_free;
		struct weft_packer *packer;
		void *buffered;
		size_t accesses; /* Unfinished ones, and one while more may be posted. */
	};
	enum reliance reliance;
	struct request *next_made;
	struct {
		struct data data;
		int rank;
		int tag;
		mca_pml_base_send_mode_t mode;
	} persistent;
};

/* request.c */

extern struct request *free_requests, *all_requests;
extern bool has_failed_request;

/* Adds to the free ones. Returns false if there is no memory. */
bool make_request(void);
void free_all_requests(void);
/* Returns it inactive. */
struct request *new_persistent(ompi_communicator_t *comm, struct data data, int rank, int tag,
			       ompi_request_start_fn_t start);
void activate_persistent(struct request *request);
/* Ends the user's hold. */
int free_request(ompi_request_t **request);
void drop_hold(struct request *request);
/* These end weft's. */
void complete_request(struct request *request, int error);
void end_access(struct request *request, int error);
void take_completion(const struct weft_completion *done);
/* Waits for a request, and frees it. @status may be NULL. Returns its error. */
int await_request(struct request *request, ompi_status_public_t *status);

INLINE void activate(struct request *request)
{
	request->holds = 2;
	request->base.req_complete = REQUEST_PENDING;
	request->base.req_state = OMPI_REQUEST_ACTIVE;
}

/* Returns it active, or NULL if there is no memory. */
INLINE struct request *take_request(void)
{
	enter();
	struct request *request = likely(free_requests) || make_request() ? free_requests : NULL;

	if (likely(request))
		free_requests = request->next_free;
	leave();
	if (likely(request))
		activate(request);
	return request;
}

INLINE struct request *new_request(ompi_communicator_t *comm)
{
	struct request *request = take_request();

	if (likely(request)) {
		OBJ_RETAIN(comm);
		request->base.req_mpi_object.comm = comm;
	}
	return request;
}

/* drop_hold() for a single thread, on a complete request that is not persistent. */
INLINE void drop_only_hold(struct request *request)
{
	opal_object_t *comm = (opal_object_t *)request->base.req_mpi_object.comm;

	if (unlikely(request->flags || request->holds != 1 || comm->obj_reference_count == 1 ||
		     request->base.req_f_to_c_index != MPI_UNDEFINED)) {
		drop_hold(request);
		return;
	}
	comm->obj_reference_count--;
	request->reliance = ON_ONE_RANK;
	request->base.req_state = OMPI_REQUEST_INVALID;
	request->next_free = free_requests;
	free_requests = request;
}

/* wait.c */

void take_over_waits(void);
void give_back_waits(void);

/* packer.c */

/* Posts @msg for @data that is not plain. Returns a status of weft's. */
int post_special(struct request *request, struct data data, bool sending, struct weft_msg msg);
void free_packer(struct weft_packer *base);
void prepare_convertor(opal_convertor_t *convertor, struct data data, bool sending);
/* Packs all of @data at once. */
void pack_whole(struct data data, void *to);

/* send.c */

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
	     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
	      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out);
int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out);

/* receive.c */

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
	     ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
	      ompi_communicator_t *comm, ompi_request_t **out);
int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
		   ompi_communicator_t *comm, ompi_request_t **out);
int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
	      ompi_status_public_t *status);
int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
	       ompi_request_t **out);

/* losses.c */

/* For a request that has just been posted, and that its user still holds. */
void rely(struct request *request, enum reliance reliance);
/* Cancels those that rely on a communicator which has lost a rank. */
void fail_reliant_requests(void);

/* probe.c */

int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *found,
	       ompi_status_public_t *status);
int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *found,
		ompi_message_t **message, ompi_status_public_t *status);
int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
	       ompi_status_public_t *status);

#endif
