/* Puts and gets, and the walk over two datatypes that accumulates share with them. */
#include "window.h"

#include <opal/datatype/opal_convertor.h>
#include <sys/param.h>

#define RUNS 32
/* Longer copies are weft's, which counts them and makes them in slices. */
#define MAPPED_MAX 4096
/* Each piece takes some hundred bytes until it has finished. */
#define UNFINISHED_MAX 4096

/* Does an epoch allow an access now? */
INLINE bool is_open(const struct window *window, int rank)
{
	if (hold_on(&window->targets[rank]) >= HOLD_UNCHECKED)
		return true;
	return window->locks_all ? !window->checks_locks
				 : window->is_fenced || window->access.count >= 0;
}

static int check_epoch(struct window *window, int rank)
{
	if (is_open(window, rank))
		return MPI_SUCCESS;
	return window->locks_all ? lock_lazily(window, rank) : MPI_ERR_RMA_SYNC;
}

static int begin(struct access *access, ompi_win_t *win, int rank, ptrdiff_t displacement,
		 struct data theirs)
{
	struct window *window = window_of(win);
	const struct exposure *exposure = &window->exposures[rank];
	int error = check_epoch(window, rank);

	// NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever counted with
	theirs.buffer = (void *)(exposure->memory.start + (uint64_t)displacement * exposure->unit);
	*access = (struct access){window, rank, theirs};
	if (error || !length_of(theirs))
		return error;
	if (unlikely(window->flavor == MPI_WIN_FLAVOR_DYNAMIC))
		return fetch_attachments(window, rank);
	ptrdiff_t last =
		(ptrdiff_t)(theirs.count - 1) * (theirs.type->super.ub - theirs.type->super.lb);

	return holds(exposure->memory, (uintptr_t)start_of(theirs) + MIN(last, 0),
		     theirs.type->super.true_ub - theirs.type->super.true_lb + labs(last))
		       ? MPI_SUCCESS
		       : MPI_ERR_RMA_RANGE;
}

int begin_access(struct access *access, ompi_win_t *win, int rank, ptrdiff_t displacement,
		 struct data theirs, ompi_request_t **out)
{
	int error = begin(access, win, rank, displacement, theirs);

	if (error || !out)
		return error;
	struct request *request = access->request = take_request();

	if (!request)
		return MPI_ERR_NO_MEM;
	request->flags = REQUEST_ONE_SIDED;
	request->accesses = 1;
	request->base.req_type = OMPI_REQUEST_WIN;
	request->base.req_mpi_object.win = win;
	request->base.req_status = ompi_status_empty;
	*out = &request->base;
	return MPI_SUCCESS;
}

int finish_access(const struct access *access, int error)
{
	if (!access->request)
		return error;
	end_access(access->request, error);
	return MPI_SUCCESS;
}

/* The contiguous runs of a datatype. */
struct cursor {
	opal_convertor_t convertor;
	struct iovec runs[RUNS];
	uint32_t next, count;
};

static struct iovec *current_run(struct cursor *cursor)
{
	size_t length;

	while (cursor->next == cursor->count || !cursor->runs[cursor->next].iov_len) {
		if (cursor->next < cursor->count) {
			cursor->next++;
			continue;
		}
		cursor->next = 0;
		cursor->count = RUNS;
		opal_convertor_raw(&cursor->convertor, cursor->runs, &cursor->count, &length);
	}
	return &cursor->runs[cursor->next];
}

static void consume(struct iovec *run, size_t length)
{
	run->iov_base = (char *)run->iov_base + length;
	run->iov_len -= length;
}

static void await_room(const struct access *access)
{
	const struct target *target = &access->window->targets[access->rank];

	for (unsigned polls = 0;; progress_in_wait(&polls)) {
		struct weft_counter finished = weft_counter_read(&target->finished);

		if (__atomic_load_n(&target->posted, __ATOMIC_ACQUIRE) <
		    finished.done + finished.failed + UNFINISHED_MAX)
			return;
	}
}

int each_piece(const struct access *access, struct data ours,
	       int (*visit)(const struct access *access, struct piece piece, const void *context),
	       const void *context)
{
	size_t left = MIN(length_of(ours), length_of(access->theirs));
	struct cursor near = {0}, far = {0};
	int error = MPI_SUCCESS;

	if (left && is_contiguous(ours) && is_contiguous(access->theirs))
		return visit(access,
			     (struct piece){start_of(ours), (uintptr_t)start_of(access->theirs),
					    left, true},
			     context);
	prepare_convertor(&near.convertor, ours, true);
	prepare_convertor(&far.convertor, access->theirs, true);
	while (left && !error) {
		struct iovec *here = current_run(&near), *there = current_run(&far);
		size_t length = MIN(left, MIN(here->iov_len, there->iov_len));

		left -= length;
		await_room(access);
		error = visit(
			access,
			(struct piece){here->iov_base, (uintptr_t)there->iov_base, length, !left},
			context);
		consume(here, length);
		consume(there, length);
	}
	OBJ_DESTRUCT(&near.convertor);
	OBJ_DESTRUCT(&far.convertor);
	return error;
}

static void note_failure(struct weft_endpoint *on, const struct weft_completion *done)
{
	struct target *target = done->context;

	(void)on;
	if (!target->error)
		target->error = mpi_error(done->status);
}

/* The lock is held. Posts a write, a read, or @atomic with the target's side filled in. */
INLINE int post_locked(const struct access *access, weft_peer_id peer, struct piece piece,
		       bool writing, struct weft_atomic *atomic)
{
	struct window *window = access->window;
	struct target *target = &window->targets[access->rank];
	struct request *request = access->request;
	struct weft_rma rma = {.iov = &(struct iovec){piece.ours, piece.length},
			       .iov_count = 1,
			       .peer = peer,
			       .key = window->exposures[access->rank].memory.key,
			       .address = piece.theirs,
			       .flags = (request ? 0 : WEFT_SILENT) |
					(piece.is_last ? 0 : WEFT_MORE) |
					(piece.is_on_gpu ? WEFT_DEVICE : 0),
			       .counter = &target->finished,
			       .callback = request ? NULL : note_failure,
			       .context = request ? (void *)request : target};

	if (unlikely(target->attachments)) {
		const struct range *attached = find_attached(target, piece);

		if (!attached)
			return -ERANGE;
		rma.key = attached->key;
	}
	if (atomic) {
		atomic->peer = peer;
		atomic->key = rma.key;
		atomic->address = rma.address;
		atomic->flags = rma.flags;
		atomic->counter = rma.counter;
		atomic->callback = rma.callback;
		atomic->context = rma.context;
	}
	mark_used(window, access->rank);
	/* First, so that another thread's flush never sees more finished than posted. */
	__atomic_store_n(&target->posted, target->posted + 1, __ATOMIC_RELAXED);
	int err = atomic    ? weft_atomicmsg(endpoint, atomic)
		  : writing ? weft_writemsg(endpoint, &rma)
			    : weft_readmsg(endpoint, &rma);

	if (unlikely(err))
		__atomic_store_n(&target->posted, target->posted - 1, __ATOMIC_RELAXED);
	else if (request)
		request->accesses++;
	return err;
}

INLINE int post(const struct access *access, struct piece piece, bool writing,
		struct weft_atomic *atomic)
{
	weft_peer_id peer = peer_of(access->window->comm, access->rank).id;
	int err = POST(post_locked(access, peer, piece, writing, atomic));

	return unlikely(err) ? mpi_error(err) : MPI_SUCCESS;
}

int post_atomic(const struct access *access, struct piece piece, struct weft_atomic atomic)
{
	return post(access, piece, false, &atomic);
}

struct direction {
	bool writing;
	bool is_on_gpu;
};

static int transfer_piece(const struct access *access, struct piece piece, const void *context)
{
	const struct direction *direction = context;

	piece.is_on_gpu = has_accelerator && direction->is_on_gpu;
	return post(access, piece, direction->writing, NULL);
}

int transfer(const struct access *access, struct data ours, bool writing)
{
	return each_piece(access, ours, transfer_piece,
			  &(struct direction){writing, is_on_gpu(ours)});
}

static NOINLINE int transfer_any(ompi_win_t *win, bool writing, struct data ours, int rank,
				 ptrdiff_t displacement, struct data theirs, ompi_request_t **out)
{
	struct access access;
	int error = begin_access(&access, win, rank, displacement, theirs, out);

	return error ? error : finish_access(&access, transfer(&access, ours, writing));
}

/* Returns where a short and simple access can be made by loads and stores, or NULL. */
INLINE char *mapped_at(ompi_win_t *win, struct data ours, int rank, ptrdiff_t displacement,
		       struct data theirs)
{
	const struct window *window = window_of(win);
	const struct exposure *exposure = &window->exposures[rank];
	char *memory = window->targets[rank].memory;
	uint64_t offset = (uint64_t)displacement * exposure->unit + ours.type->super.true_lb;

	if (unlikely(!memory || ours.type != theirs.type || ours.count != theirs.count ||
		     length_of(ours) - 1 >= MAPPED_MAX || !is_plain(ours) ||
		     !is_open(window, rank) || __atomic_load_n(&losses, __ATOMIC_RELAXED) ||
		     !holds((struct range){0, exposure->memory.length}, offset, length_of(ours))))
		return NULL;
	return memory + offset;
}

INLINE int transfer_plainly(ompi_win_t *win, bool writing, struct data ours, int rank,
			    ptrdiff_t displacement, struct data theirs)
{
	char *at = mapped_at(win, ours, rank, displacement, theirs);

	if (unlikely(!at))
		return transfer_any(win, writing, ours, rank, displacement, theirs, NULL);
	memmove(writing ? at : start_of(ours), writing ? start_of(ours) : at, length_of(ours));
	return MPI_SUCCESS;
}

int osc_put(const void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	    int target_count, ompi_datatype_t *target_type, ompi_win_t *win)
{
	return transfer_plainly(win, true, (struct data){(void *)buffer, count, type}, rank,
				displacement, (struct data){NULL, target_count, target_type});
}

int osc_get(void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	    int target_count, ompi_datatype_t *target_type, ompi_win_t *win)
{
	return transfer_plainly(win, false, (struct data){buffer, count, type}, rank, displacement,
				(struct data){NULL, target_count, target_type});
}

int osc_rput(const void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	     int target_count, ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **out)
{
	return transfer_any(win, true, (struct data){(void *)buffer, count, type}, rank,
			    displacement, (struct data){NULL, target_count, target_type}, out);
}

int osc_rget(void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	     int target_count, ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **out)
{
	return transfer_any(win, false, (struct data){buffer, count, type}, rank, displacement,
			    (struct data){NULL, target_count, target_type}, out);
}
