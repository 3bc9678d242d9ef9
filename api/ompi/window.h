/*
 * osc/weft. Each rank of a window has two regions: the user's memory, and a control block with the
 * window's locks. Origins name bytes by their addresses at the target.
 */
#ifndef WEFT_OMPI_WINDOW_H
#define WEFT_OMPI_WINDOW_H

#include "request.h"

#include <ompi/win/win.h>

#define REGION_FLAGS (WEFT_REGION_READ | WEFT_REGION_WRITE | WEFT_REGION_VIRTUAL)
#define ATTACHMENTS_MAX 16384

struct range {
	uint64_t start;
	uint64_t length;
	uint64_t key;
	uint64_t is_on_gpu;
};

static inline bool holds(struct range range, uint64_t start, uint64_t length)
{
	return start - range.start <= range.length &&
	       length <= range.length - (start - range.start);
}

/* What a dynamic window has attached. */
struct attachments {
	uint64_t generation;
	uint64_t count;
	struct range ranges[];
};

/* The attachments follow it. */
struct control {
	uint64_t lock;  /* For MPI_Win_lock(). */
	uint64_t guard; /* For accumulates that are not weft's atomics, and for the attachments. */
};

#define LOCK offsetof(struct control, lock)
#define GUARD offsetof(struct control, guard)

/* What each rank tells the others. */
struct exposure {
	struct range memory;
	struct range control;
	int32_t unit;
	int32_t error;
};

enum hold {
	HOLD_NONE,
	HOLD_PENDING,
	HOLD_UNCHECKED,
	HOLD_SHARED,
	HOLD_EXCLUSIVE
};

struct target {
	uint64_t posted;
	struct weft_counter finished;
	int error; /* Of the first access that has failed since the last flush. */
	uint8_t hold;
	bool is_used;
	struct attachments *attachments; /* Our copy, or NULL. */
	char *memory;                    /* In our address space, or NULL. */
	struct weft_mapping *mapping;
};

/* Of MPI_Win_start() or MPI_Win_post(). */
struct epoch {
	int count; /* Negative outside it. */
	int *ranks;
	ompi_request_t **completions;
};

struct window {
	ompi_osc_base_module_t base;
	ompi_communicator_t *comm;
	int flavor;
	struct exposure own;
	struct exposure *exposures; /* These two are by rank. */
	struct target *targets;
	int *used; /* The ranks that have ever been targets. */
	int used_count;
	struct control *control;
	void *allocated;

	bool is_fenced;
	bool locks_all;
	bool checks_locks; /* With locks_all, each target is locked on its first access. */
	struct epoch access, exposure;
};

static inline struct window *window_of(ompi_win_t *win)
{
	return (struct window *)win->w_osc_module;
}

/* window.c */

int register_range(void *start, size_t length, struct range *range);
void deregister_range(struct range range);

/* access.c */

/* An access in the making. */
struct access {
	struct window *window;
	int rank;
	struct data theirs; /* Its buffer is an address at the target. */
	struct request *request;
};

/* One contiguous part of both sides. */
struct piece {
	char *ours;
	uint64_t theirs;
	size_t length;
	bool is_last;
	bool is_on_gpu; /* Our side. Only a put or a get sets this. */
};

/* Checks the epoch and the range. Unless @out is NULL, the access gets a request. */
int begin_access(struct access *access, ompi_win_t *win, int rank, ptrdiff_t displacement,
		 struct data theirs, ompi_request_t **out);
/* Returns the result of the MPI call. A request gets the error instead. */
int finish_access(const struct access *access, int error);
/* Calls @visit for each piece in turn, until that returns an error. */
int each_piece(const struct access *access, struct data ours,
	       int (*visit)(const struct access *access, struct piece piece, const void *context),
	       const void *context);
int transfer(const struct access *access, struct data ours, bool writing);
/* Fills in all of @atomic that names the piece and reports its end. */
int post_atomic(const struct access *access, struct piece piece, struct weft_atomic atomic);

int osc_put(const void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	    int target_count, ompi_datatype_t *target_type, ompi_win_t *win);
int osc_get(void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	    int target_count, ompi_datatype_t *target_type, ompi_win_t *win);
int osc_rput(const void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	     int target_count, ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **out);
int osc_rget(void *buffer, int count, ompi_datatype_t *type, int rank, ptrdiff_t displacement,
	     int target_count, ompi_datatype_t *target_type, ompi_win_t *win, ompi_request_t **out);

/* accumulate.c */

int osc_accumulate(const void *buffer, int count, ompi_datatype_t *type, int rank,
		   ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		   MPI_Op op, ompi_win_t *win);
int osc_raccumulate(const void *buffer, int count, ompi_datatype_t *type, int rank,
		    ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		    MPI_Op op, ompi_win_t *win, ompi_request_t **out);
int osc_get_accumulate(const void *buffer, int count, ompi_datatype_t *type, void *result,
		       int result_count, ompi_datatype_t *result_type, int rank,
		       ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
		       MPI_Op op, ompi_win_t *win);
int osc_rget_accumulate(const void *buffer, int count, ompi_datatype_t *type, void *result,
			int result_count, ompi_datatype_t *result_type, int rank,
			ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
			MPI_Op op, ompi_win_t *win, ompi_request_t **out);
int osc_fetch_and_op(const void *buffer, void *result, ompi_datatype_t *type, int rank,
		     ptrdiff_t displacement, MPI_Op op, ompi_win_t *win);
int osc_compare_and_swap(const void *buffer, const void *compare, void *result,
			 ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win);

/* control.c: blocking calls on a target's own regions, outside the user's accesses. */

int read_and_wait(struct window *window, int rank, void *to, struct range from);
/* @word is the offset of a lock in struct control. */
int acquire(struct window *window, int rank, size_t word, enum hold hold);
int release(struct window *window, int rank, size_t word, enum hold hold);

/* dynamic.c */

int osc_attach(ompi_win_t *win, void *start, size_t length);
int osc_detach(ompi_win_t *win, const void *start);
void detach_all(struct window *window);
/* Brings our copy of the target's attachments up to date. */
int fetch_attachments(struct window *window, int rank);
/* Under the lock. Returns the attachment that holds @piece, or NULL. */
const struct range *find_attached(const struct target *target, struct piece piece);

/* passive.c */

/* Makes sure that the epoch of MPI_Win_lock_all() has this target's lock. */
int lock_lazily(struct window *window, int rank);
int osc_lock(int type, int rank, int assertions, ompi_win_t *win);
int osc_unlock(int rank, ompi_win_t *win);
int osc_lock_all(int assertions, ompi_win_t *win);
int osc_unlock_all(ompi_win_t *win);

/* flush.c */

/* Comes before any number of flush_target(). */
void begin_flush(void);
int flush_target(struct window *window, int rank);
int osc_flush(int rank, ompi_win_t *win);
int osc_flush_all(ompi_win_t *win);
int osc_sync(ompi_win_t *win);

/* active.c */

int osc_fence(int assertions, ompi_win_t *win);
int osc_start(ompi_group_t *group, int assertions, ompi_win_t *win);
int osc_complete(ompi_win_t *win);
int osc_post(ompi_group_t *group, int assertions, ompi_win_t *win);
int osc_wait(ompi_win_t *win);
int osc_test(ompi_win_t *win, int *done);

/* The lock is held. */
INLINE void mark_used(struct window *window, int rank)
{
	if (likely(window->targets[rank].is_used))
		return;
	window->targets[rank].is_used = true;
	window->used[window->used_count] = rank;
	__atomic_store_n(&window->used_count, window->used_count + 1, __ATOMIC_RELEASE);
}

INLINE int count_used(const struct window *window)
{
	return __atomic_load_n(&window->used_count, __ATOMIC_ACQUIRE);
}

INLINE enum hold hold_on(const struct target *target)
{
	return __atomic_load_n(&target->hold, __ATOMIC_ACQUIRE);
}

/* One of weft's operations that its caller waits for. */
struct wait {
	int status;
	bool is_over;
};

/* Its callback, and the wait. @posted is the result of the post. Returns an MPI error class. */
void end_wait(struct weft_endpoint *on, const struct weft_completion *done);
int await_post(int posted, struct wait *wait);

#endif
