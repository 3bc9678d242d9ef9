/*
 * What the components for Open MPI share. They are one library, which Open MPI opens under each of
 * their names, and they use one endpoint.
 */
#ifndef WEFT_OMPI_COMPONENT_H
#define WEFT_OMPI_COMPONENT_H

#include "pthreads.h"

#include <errno.h>
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/pml.h>
#include <opal/runtime/opal_progress.h>
#include <weft.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define FLATTEN __attribute__((flatten))
#define EXPORTED __attribute__((visibility("default")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* The fields that each component's mca_base_component_t has. */
#define COMPONENT_FIELDS                                                                           \
	.mca_component_name = "weft", .mca_component_major_version = OMPI_MAJOR_VERSION,           \
	.mca_component_minor_version = OMPI_MINOR_VERSION,                                         \
	.mca_component_release_version = OMPI_RELEASE_VERSION,                                     \
	.mca_open_component = check_open_mpi

#ifdef MPI_ERR_PROC_FAILED
#define ERR_RANK_GONE MPI_ERR_PROC_FAILED
#else
#define ERR_RANK_GONE MPI_ERR_OTHER
#endif

/* version.c */

/* Refuses an Open MPI other than the one that the library was built for, and says so once. */
int check_open_mpi(void);

/* endpoint.c */

/* Both are NULL unless the PML runs. */
extern struct weft_reactor *reactor;
extern struct weft_endpoint *endpoint;

int endpoint_open(void);
void endpoint_close(void);
/* Takes a turn, and completes requests. Returns how many. */
int progress(void);
/* progress() for a loop that waits, with Open MPI's own progress now and then. */
void progress_in_wait(unsigned *polls);

void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The MPI error class for a status of weft's. It logs a cause that the class does not tell. */
int mpi_error(int status);

/* weft's lock guards the endpoint, and all of the components' state that threads share. */
INLINE void enter(void)
{
	if (unlikely(opal_using_threads()))
		weft_reactor_lock(reactor);
}

INLINE void leave(void)
{
	if (unlikely(opal_using_threads()))
		weft_reactor_unlock(reactor);
}

/* Makes a post under the lock, again and again while weft's queue is full. */
#define POST(call)                                                                                 \
	({                                                                                         \
		int posted;                                                                        \
		for (;; opal_progress()) {                                                         \
			enter();                                                                   \
			posted = (call);                                                           \
			leave();                                                                   \
			if (likely(posted != -EAGAIN))                                             \
				break;                                                             \
		}                                                                                  \
		posted;                                                                            \
	})

/* peers.c */

enum place {
	PLACE_UNKNOWN,
	PLACE_THIS_HOST,
	PLACE_OTHER_HOST
};

struct peer {
	weft_peer_id id;
	uint32_t place; /* An enum place. */
} __attribute__((aligned(8)));

/* Open MPI leaves this type to the PML. */
struct mca_pml_comm_t {
	uint64_t send_bits;    /* The context and our rank, as they stand in a message's tag. */
	uint64_t receive_bits; /* The context alone. */
	unsigned losses_seen;
	bool has_lost_rank;
	struct peer peers[]; /* By rank in the remote group. */
};

/* For a rank that has published no address. weft refuses it. */
#define NO_PEER (WEFT_PEER_IMPLICIT - 1)

int peers_open(void);
void peers_close(void);
int add_comm(ompi_communicator_t *comm);
int del_comm(ompi_communicator_t *comm);
struct peer look_up_peer(ompi_communicator_t *comm, int rank);
void describe_peer(weft_peer_id id, char *name, size_t size);

INLINE struct peer peer_of(ompi_communicator_t *comm, int rank)
{
	struct peer peer;

	__atomic_load(&comm->c_pml_comm->peers[rank], &peer, __ATOMIC_ACQUIRE);
	return likely(peer.place) ? peer : look_up_peer(comm, rank);
}

/* losses.c */

/* Grows when a peer has died or could not be reached. */
extern unsigned losses;

void losses_open(void);
void losses_close(void);
void on_peer(struct weft_endpoint *on, weft_peer_id id, enum weft_peer_event event, int status,
	     void *context);
/* Has a rank of the remote group been lost? The caller does not hold the lock. */
bool look_for_lost_rank(ompi_communicator_t *comm);

INLINE bool has_lost_rank(ompi_communicator_t *comm)
{
	return unlikely(__atomic_load_n(&losses, __ATOMIC_RELAXED)) && look_for_lost_rank(comm);
}

/* gpu.c */

#if OMPI_MAJOR_VERSION >= 5
/* Has Open MPI chosen a component for GPUs? If not, no buffer is asked about. */
extern bool has_accelerator;

void look_for_accelerator(void);
/* It also gives the thread a current context, if it has none. */
bool accelerator_holds(const void *address);
#else
#define has_accelerator false
#define look_for_accelerator() ((void)0)
#define accelerator_holds(address) false
#endif

/* The user's buffer. */
struct data {
	void *buffer;
	size_t count;
	ompi_datatype_t *type;
};

INLINE size_t length_of(struct data data)
{
	return data.count * data.type->super.size;
}

INLINE bool is_contiguous(struct data data)
{
	uint16_t flags = data.type->super.flags;

	return likely((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) &&
		      ((flags & OPAL_DATATYPE_FLAG_NO_GAPS) || data.count == 1)) ||
	       !length_of(data);
}

/* The buffer may be MPI_BOTTOM, which is NULL. */
INLINE void *start_of(struct data data)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return (void *)((uintptr_t)data.buffer + (uintptr_t)data.type->super.true_lb);
}

/* As in Open MPI's own components, the first byte speaks for all. */
INLINE bool is_on_gpu(struct data data)
{
	return unlikely(has_accelerator) && length_of(data) && accelerator_holds(start_of(data));
}

/* Can the CPU take it as one block of bytes? */
INLINE bool is_plain(struct data data)
{
	return is_contiguous(data) && !is_on_gpu(data);
}

#endif
