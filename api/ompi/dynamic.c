/*
 * Dynamic windows. Each attachment is a region, which the control block lists. An origin keeps a
 * copy of that list, and looks at its generation before each access.
 */
#include "window.h"

static struct attachments *own_attachments(const struct window *window)
{
	return (struct attachments *)(window->control + 1);
}

static int take_own_guard(struct window *window)
{
	if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return MPI_ERR_RMA_FLAVOR;
	return acquire(window, ompi_comm_rank(window->comm), GUARD, HOLD_EXCLUSIVE);
}

static int leave_own_guard(struct window *window, int error)
{
	__atomic_add_fetch(&own_attachments(window)->generation, !error, __ATOMIC_RELEASE);
	release(window, ompi_comm_rank(window->comm), GUARD, HOLD_EXCLUSIVE);
	return error;
}

int osc_attach(ompi_win_t *win, void *start, size_t length)
{
	struct window *window = window_of(win);
	struct attachments *own = own_attachments(window);
	int error = take_own_guard(window);

	if (error)
		return error;
	if (own->count == ATTACHMENTS_MAX) {
		complain("a window may have %d attachments at most", ATTACHMENTS_MAX);
		error = MPI_ERR_RMA_ATTACH;
	} else if (!(error = register_range(start, length, &own->ranges[own->count]))) {
		own->count++;
	}
	return leave_own_guard(window, error);
}

int osc_detach(ompi_win_t *win, const void *start)
{
	struct window *window = window_of(win);
	struct attachments *own = own_attachments(window);
	int error = take_own_guard(window);

	if (error)
		return error;
	for (size_t i = own->count; i--;) {
		if (own->ranges[i].start != (uintptr_t)start)
			continue;
		deregister_range(own->ranges[i]);
		own->ranges[i] = own->ranges[--own->count];
		return leave_own_guard(window, MPI_SUCCESS);
	}
	return leave_own_guard(window, MPI_ERR_BASE);
}

void detach_all(struct window *window)
{
	struct attachments *own = own_attachments(window);

	while (own->count)
		deregister_range(own->ranges[--own->count]);
}

static int read_list(struct window *window, int rank, void *to, size_t size)
{
	struct range control = window->exposures[rank].control;

	return read_and_wait(
		window, rank, to,
		(struct range){control.start + sizeof(struct control), size, control.key});
}

/* The target's guard is held. */
static int copy_list(struct window *window, int rank)
{
	struct attachments head, *copy;
	int error = read_list(window, rank, &head, sizeof(head));

	if (error)
		return error;
	size_t size = sizeof(head) + head.count * sizeof(*head.ranges);

	if (head.count > ATTACHMENTS_MAX || !(copy = malloc(size)))
		return MPI_ERR_NO_MEM;
	if (!(error = read_list(window, rank, copy, size))) {
		enter();
		struct attachments *old = window->targets[rank].attachments;

		window->targets[rank].attachments = copy;
		copy = old;
		leave();
	}
	free(copy);
	return error;
}

int fetch_attachments(struct window *window, int rank)
{
	uint64_t generation;
	int error = read_list(window, rank, &generation, sizeof(generation));

	if (error)
		return error;
	enter();
	const struct attachments *known = window->targets[rank].attachments;
	bool is_current = known && known->generation == generation;

	leave();
	if (is_current || (error = acquire(window, rank, GUARD, HOLD_SHARED)))
		return error;
	error = copy_list(window, rank);
	int released = release(window, rank, GUARD, HOLD_SHARED);

	return error ? error : released;
}

const struct range *find_attached(const struct target *target, struct piece piece)
{
	for (size_t i = 0; i < target->attachments->count; i++) {
		const struct range *range = &target->attachments->ranges[i];

		if (holds(*range, piece.theirs, piece.length))
			return range;
	}
	return NULL;
}
