/*
 * Accumulates. Those that are weft's atomics go as such. Any other takes the target's guard, reads,
 * computes here and writes. That is atomic among operations of one kind and MPI_NO_OP, as MPI asks.
 * Taking the guard is an atomic, and so keeps its place behind earlier ones. weft has no atomics
 * on a GPU, so every accumulate to one takes the guard.
 */
#include "window.h"

#include <opal/datatype/opal_datatype_internal.h>

#define NONE (-1)

struct accumulate {
	struct data operand;
	struct data result; /* Its type is NULL if nothing is fetched. */
	MPI_Op op;
	const void *compare; /* Makes MPI_REPLACE a compare-and-swap. */
	ompi_datatype_t *element;
};

static int atomic_type_of(const ompi_datatype_t *element)
{
	switch (opal_datatype_is_predefined(&element->super) ? element->super.id : 0) {
	case OPAL_DATATYPE_INT4:
		return WEFT_INT32;
	case OPAL_DATATYPE_UINT4:
		return WEFT_UINT32;
	case OPAL_DATATYPE_INT8:
		return WEFT_INT64;
	case OPAL_DATATYPE_UINT8:
		return WEFT_UINT64;
	case OPAL_DATATYPE_FLOAT4:
		return WEFT_FLOAT;
	case OPAL_DATATYPE_FLOAT8:
		return WEFT_DOUBLE;
	default:
		return NONE;
	}
}

static int atomic_op_of(const struct accumulate *job)
{
	static const struct {
		MPI_Op theirs;
		int ours;
	} ops[] = {{MPI_SUM, WEFT_ATOMIC_ADD},    {MPI_REPLACE, WEFT_ATOMIC_SWAP},
		   {MPI_NO_OP, WEFT_ATOMIC_READ}, {MPI_MIN, WEFT_ATOMIC_MIN},
		   {MPI_MAX, WEFT_ATOMIC_MAX},    {MPI_BAND, WEFT_ATOMIC_AND},
		   {MPI_BOR, WEFT_ATOMIC_OR},     {MPI_BXOR, WEFT_ATOMIC_XOR}};

	if (job->compare)
		return WEFT_ATOMIC_COMPARE_SWAP;
	for (size_t i = 0; i < sizeof(ops) / sizeof(*ops); i++)
		if (ops[i].theirs == job->op)
			return ops[i].ours;
	return NONE;
}

static bool targets_gpu(const struct access *access, struct piece piece)
{
	const struct window *window = access->window;

	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return window->exposures[access->rank].memory.is_on_gpu;
	enter();
	const struct range *attached = find_attached(&window->targets[access->rank], piece);
	bool on_gpu = attached && attached->is_on_gpu;

	leave();
	return on_gpu;
}

static int check_piece(const struct access *access, struct piece piece, const void *element)
{
	size_t width = ((const ompi_datatype_t *)element)->super.size;

	return ((piece.theirs | piece.length) & (width - 1)) || targets_gpu(access, piece) ? NONE
											   : 0;
}

static bool takes_atomics(const struct access *access, ompi_datatype_t *element)
{
	return atomic_type_of(element) != NONE &&
	       !each_piece(access, access->theirs, check_piece, element);
}

/* The side that the pieces are of. */
static struct data leading_side(const struct accumulate *job)
{
	return job->op == MPI_NO_OP ? job->result : job->operand;
}

static int apply_piece(const struct access *access, struct piece piece, const void *context)
{
	const struct accumulate *job = context;
	size_t offset = piece.ours - (char *)start_of(leading_side(job));

	return post_atomic(
		access, piece,
		(struct weft_atomic){
			.operand = piece.ours,
			.compare = job->compare,
			.result = job->result.type ? (char *)start_of(job->result) + offset : NULL,
			.count = piece.length / job->element->super.size,
			.op = atomic_op_of(job),
			.type = atomic_type_of(job->element)});
}

/* Its operand and its result are contiguous. */
static int apply_atomics(const struct access *access, const struct accumulate *job)
{
	return each_piece(access, leading_side(job), apply_piece, job);
}

/* Waits even after an error, since the buffers are about to go. */
static int await_access(const struct access *access, int error)
{
	int flushed = flush_target(access->window, access->rank);

	return error ? error : flushed;
}

static int copy(struct data from, struct data to)
{
	return ompi_datatype_sndrcv(from.buffer, (int32_t)from.count, from.type, to.buffer,
				    (int32_t)to.count, to.type);
}

/* The guard is held. @job has our own arrays, and its operand becomes what is written. */
static int read_and_write(const struct access *access, struct accumulate job, bool is_atomic)
{
	int error = await_access(access, transfer(access, job.result, false));

	if (error || job.op == MPI_NO_OP ||
	    (job.compare && memcmp(job.compare, job.result.buffer, length_of(job.result)) != 0))
		return error;
	/* All of MPI's own operations commute. */
	if (job.op != MPI_REPLACE &&
	    (error = PMPI_Reduce_local(job.result.buffer, job.operand.buffer,
				       (int)job.operand.count, job.element, job.op)))
		return error;
	/* Others may be reading these elements with atomics. */
	struct accumulate store = {job.operand, .op = MPI_REPLACE, .element = job.element};

	return await_access(access, is_atomic ? apply_atomics(access, &store)
					      : transfer(access, job.operand, true));
}

static int apply_to_arrays(const struct access *access, struct accumulate job, bool is_atomic)
{
	if (is_atomic && atomic_op_of(&job) != NONE)
		return await_access(access, apply_atomics(access, &job));
	int error = acquire(access->window, access->rank, GUARD, HOLD_EXCLUSIVE);

	if (error)
		return error;
	error = read_and_write(access, job, is_atomic);
	int released = release(access->window, access->rank, GUARD, HOLD_EXCLUSIVE);

	return error ? error : released;
}

static bool compares_on_gpu(const struct accumulate *job)
{
	return job->compare && is_on_gpu((struct data){(void *)job->compare, 1, job->element});
}

/* Goes through arrays of elements in host memory, and blocks. */
static int apply_slowly(struct access access, const struct accumulate *job, bool is_atomic)
{
	size_t count = length_of(leading_side(job)) / job->element->super.size;
	size_t extent = job->element->super.ub - job->element->super.lb;
	max_align_t compare;
	struct accumulate arrays = {{calloc(count, extent), count, job->element},
				    {calloc(count, extent), count, job->element},
				    job->op,
				    job->compare ? &compare : NULL,
				    job->element};
	int error = arrays.operand.buffer && arrays.result.buffer ? MPI_SUCCESS : MPI_ERR_NO_MEM;

	access.request = NULL;
	if (!error && job->op != MPI_NO_OP)
		error = copy(job->operand, arrays.operand);
	if (!error && job->compare)
		error = copy((struct data){(void *)job->compare, 1, job->element},
			     (struct data){&compare, 1, job->element});
	if (!error)
		error = apply_to_arrays(&access, arrays, is_atomic);
	if (!error && job->result.type)
		error = copy(arrays.result, job->result);
	free(arrays.operand.buffer);
	free(arrays.result.buffer);
	return error;
}

static int apply(const struct access *access, struct accumulate job)
{
	ompi_datatype_t *type = access->theirs.type;
	struct data ours = leading_side(&job);
	size_t room = length_of(access->theirs);

	if (!room || !ours.type || (!job.result.type && !length_of(ours)))
		return MPI_SUCCESS;
	job.element = ompi_datatype_is_predefined(type)
			      ? type
			      : ompi_datatype_get_single_predefined_type_from_args(type);
	size_t length = length_of(ours);

	/* As in a put, the origin may be the shorter, unless something is fetched. */
	if (!job.element || length > room ||
	    (job.result.type && (length < room || length_of(job.result) < room)))
		return MPI_ERR_TYPE;
	bool is_atomic = takes_atomics(access, job.element);

	if (is_atomic && atomic_op_of(&job) != NONE && is_plain(ours) &&
	    (!job.result.type || is_plain(job.result)) && !compares_on_gpu(&job))
		return apply_atomics(access, &job);
	return apply_slowly(*access, &job, is_atomic);
}

static int accumulate(struct accumulate job, int rank, ptrdiff_t displacement, struct data theirs,
		      ompi_win_t *win, ompi_request_t **out)
{
	struct access access;
	int error = begin_access(&access, win, rank, displacement, theirs, out);

	return error ? error : finish_access(&access, apply(&access, job));
}

int osc_rget_accumulate(const void *buffer, int count, ompi_datatype_t *type, void *result,
			int result_count, ompi_datatype_t *result_type, int rank,
			ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
			MPI_Op op, ompi_win_t *win, ompi_request_t **out)
{
	struct accumulate job = {
		{(void *)buffer, count, type}, {result, result_count, result_type}, op};

	return accumulate(job, rank, displacement, (struct data){NULL, target_count, target_type},
			  win, out);
}

int osc_get_accumulate(const void *buffer, int count, ompi_datatype_t *type, void *result,
		       int result_count, ompi_datatype_t *result_type, int rank,
		       ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		       MPI_Op op, ompi_win_t *win)
{
	return osc_rget_accumulate(buffer, count, type, result, result_count, result_type, rank,
				   displacement, target_count, target_type, op, win, NULL);
}

int osc_raccumulate(const void *buffer, int count, ompi_datatype_t *type, int rank,
		    ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		    MPI_Op op, ompi_win_t *win, ompi_request_t **out)
{
	return osc_rget_accumulate(buffer, count, type, NULL, 0, NULL, rank, displacement,
				   target_count, target_type, op, win, out);
}

int osc_accumulate(const void *buffer, int count, ompi_datatype_t *type, int rank,
		   ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		   MPI_Op op, ompi_win_t *win)
{
	return osc_raccumulate(buffer, count, type, rank, displacement, target_count, target_type,
			       op, win, NULL);
}

int osc_fetch_and_op(const void *buffer, void *result, ompi_datatype_t *type, int rank,
		     ptrdiff_t displacement, MPI_Op op, ompi_win_t *win)
{
	return osc_get_accumulate(buffer, 1, type, result, 1, type, rank, displacement, 1, type, op,
				  win);
}

int osc_compare_and_swap(const void *buffer, const void *compare, void *result,
			 ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win)
{
	struct accumulate job = {
		{(void *)buffer, 1, type}, {result, 1, type}, MPI_REPLACE, compare};

	return accumulate(job, rank, displacement, (struct data){NULL, 1, type}, win, NULL);
}
