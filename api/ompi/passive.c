/* Passive-target epochs. */
#include "window.h"

static void set_hold(struct target *target, enum hold hold)
{
	__atomic_store_n(&target->hold, hold, __ATOMIC_RELEASE);
}

/* Returns MPI_ERR_RMA_SYNC if this rank has the lock already, or is taking it. */
static int lock(struct window *window, int rank, enum hold hold)
{
	struct target *target = &window->targets[rank];

	enter();
	bool is_free = hold_on(target) == HOLD_NONE;

	if (is_free)
		set_hold(target, HOLD_PENDING);
	mark_used(window, rank);
	leave();
	if (!is_free)
		return MPI_ERR_RMA_SYNC;
	int error = hold == HOLD_UNCHECKED ? MPI_SUCCESS : acquire(window, rank, LOCK, hold);

	set_hold(target, error ? HOLD_NONE : hold);
	return error;
}

static int unlock(struct window *window, int rank)
{
	struct target *target = &window->targets[rank];
	enum hold hold = hold_on(target);
	int error = flush_target(window, rank);
	int released = hold >= HOLD_SHARED ? release(window, rank, LOCK, hold) : MPI_SUCCESS;

	set_hold(target, HOLD_NONE);
	return error ? error : released;
}

int lock_lazily(struct window *window, int rank)
{
	int error;

	/* Another thread may be taking it. */
	while ((error = lock(window, rank, HOLD_SHARED)) == MPI_ERR_RMA_SYNC &&
	       hold_on(&window->targets[rank]) != HOLD_SHARED)
		opal_progress();
	return error == MPI_ERR_RMA_SYNC ? MPI_SUCCESS : error;
}

int osc_lock(int type, int rank, int assertions, ompi_win_t *win)
{
	struct window *window = window_of(win);

	if (rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	if (window->locks_all || window->access.count >= 0)
		return MPI_ERR_RMA_SYNC;
	if (assertions & MPI_MODE_NOCHECK)
		return lock(window, rank, HOLD_UNCHECKED);
	return lock(window, rank, type == MPI_LOCK_EXCLUSIVE ? HOLD_EXCLUSIVE : HOLD_SHARED);
}

int osc_unlock(int rank, ompi_win_t *win)
{
	struct window *window = window_of(win);

	if (rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	if (window->locks_all || hold_on(&window->targets[rank]) < HOLD_UNCHECKED)
		return MPI_ERR_RMA_SYNC;
	begin_flush();
	return unlock(window, rank);
}

/* Loads and stores may follow at once, so our own lock cannot wait for an access. */
int osc_lock_all(int assertions, ompi_win_t *win)
{
	struct window *window = window_of(win);

	if (window->locks_all || window->access.count >= 0)
		return MPI_ERR_RMA_SYNC;
	for (int i = 0; i < count_used(window); i++)
		if (hold_on(&window->targets[window->used[i]]))
			return MPI_ERR_RMA_SYNC;
	window->checks_locks = !(assertions & MPI_MODE_NOCHECK);
	int error = window->checks_locks ? lock_lazily(window, ompi_comm_rank(window->comm))
					 : MPI_SUCCESS;

	window->locks_all = !error;
	return error;
}

int osc_unlock_all(ompi_win_t *win)
{
	struct window *window = window_of(win);
	int first = MPI_SUCCESS;

	if (!window->locks_all)
		return MPI_ERR_RMA_SYNC;
	begin_flush();
	for (int i = 0; i < count_used(window); i++) {
		int error = unlock(window, window->used[i]);

		first = first ? first : error;
	}
	window->locks_all = false;
	return first;
}
