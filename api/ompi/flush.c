/* Waiting for accesses. One of weft's is over once it has taken effect, so no flush is only local.
 */
#include "window.h"

/* A loop of flushes that never wait must still serve the ranks that depend on our progress. */
#define FLUSHES_PER_PROGRESS 16

INLINE bool is_idle(const struct target *target)
{
	struct weft_counter finished = weft_counter_read(&target->finished);

	return !finished.failed &&
	       finished.done == __atomic_load_n(&target->posted, __ATOMIC_ACQUIRE);
}

static NOINLINE int await_target(struct window *window, int rank)
{
	struct target *target = &window->targets[rank];
	struct wait wait = {0};
	struct weft_rma flush = {
		.peer = peer_of(window->comm, rank).id, .callback = end_wait, .context = &wait};
	/* Callbacks run in order, so those of the failed accesses have run before this one. */
	int error = await_post(POST(weft_flushmsg(endpoint, &flush)), &wait);

	enter();
	error = target->error ? target->error : error;
	target->error = 0;
	leave();
	return error;
}

int flush_target(struct window *window, int rank)
{
	return likely(is_idle(&window->targets[rank])) ? MPI_SUCCESS : await_target(window, rank);
}

void begin_flush(void)
{
	static unsigned flushes;
	unsigned count = __atomic_load_n(&flushes, __ATOMIC_RELAXED) + 1;

	__atomic_store_n(&flushes, count, __ATOMIC_RELAXED);
	if (unlikely(!(count % FLUSHES_PER_PROGRESS)))
		opal_progress();
	/* For puts that were plain stores. */
	opal_atomic_mb();
}

int osc_flush(int rank, ompi_win_t *win)
{
	struct window *window = window_of(win);

	if (unlikely((unsigned)rank >= (unsigned)ompi_comm_size(window->comm)))
		return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
	begin_flush();
	return flush_target(window, rank);
}

int osc_flush_all(ompi_win_t *win)
{
	struct window *window = window_of(win);
	int first = MPI_SUCCESS;

	begin_flush();
	for (int i = 0; i < count_used(window); i++) {
		int error = flush_target(window, window->used[i]);

		first = first ? first : error;
	}
	return first;
}

int osc_sync(ompi_win_t *win)
{
	(void)win;
	opal_progress();
	opal_atomic_mb();
	return MPI_SUCCESS;
}
