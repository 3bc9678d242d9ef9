/* Active-target epochs, by empty messages on the window's own communicator. */
#include "window.h"

enum {
	POST_TAG,
	COMPLETE_TAG
};

int osc_fence(int assertions, ompi_win_t *win)
{
	struct window *window = window_of(win);
	ompi_communicator_t *comm = window->comm;

	if (window->locks_all || window->access.count >= 0)
		return MPI_ERR_RMA_SYNC;
	int error = osc_flush_all(win);
	int barrier = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);

	window->is_fenced = !(assertions & MPI_MODE_NOSUCCEED);
	return error ? error : barrier;
}

static void end_epoch(struct epoch *epoch)
{
	free(epoch->ranks);
	free(epoch->completions);
	*epoch = (struct epoch){.count = -1};
}

static int begin_epoch(struct window *window, struct epoch *epoch, ompi_group_t *group)
{
	int count = ompi_group_size(group), error = MPI_SUCCESS;

	if (epoch->count >= 0)
		return MPI_ERR_RMA_SYNC;
	*epoch = (struct epoch){count, calloc(count + 1, sizeof(int)),
				calloc(count + 1, sizeof(ompi_request_t *))};
	if (!epoch->ranks || !epoch->completions)
		error = MPI_ERR_NO_MEM;
	for (int i = 0; !error && i < count; i++) {
		ompi_group_translate_ranks(group, 1, &i, window->comm->c_local_group,
					   &epoch->ranks[i]);
		error = epoch->ranks[i] == MPI_UNDEFINED ? MPI_ERR_GROUP : MPI_SUCCESS;
	}
	if (error)
		end_epoch(epoch);
	return error;
}

/* It does not wait, since the other rank may be computing. */
static int notify(struct window *window, int rank, int tag)
{
	ompi_request_t *request;
	int error = pml_isend(NULL, 0, MPI_BYTE, rank, tag, MCA_PML_BASE_SEND_STANDARD,
			      window->comm, &request);

	return error ? error : ompi_request_free(&request);
}

int osc_start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
	struct window *window = window_of(win);
	int error =
		window->locks_all ? MPI_ERR_RMA_SYNC : begin_epoch(window, &window->access, group);

	for (int i = 0; !error && !(assertions & MPI_MODE_NOCHECK) && i < window->access.count; i++)
		error = pml_recv(NULL, 0, MPI_BYTE, window->access.ranks[i], POST_TAG, window->comm,
				 NULL);
	return error;
}

int osc_complete(ompi_win_t *win)
{
	struct window *window = window_of(win);

	if (window->access.count < 0)
		return MPI_ERR_RMA_SYNC;
	int first = osc_flush_all(win);

	for (int i = 0; i < window->access.count; i++) {
		int error = pml_send(NULL, 0, MPI_BYTE, window->access.ranks[i], COMPLETE_TAG,
				     MCA_PML_BASE_SEND_STANDARD, window->comm);

		first = first ? first : error;
	}
	end_epoch(&window->access);
	return first;
}

int osc_post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
	struct window *window = window_of(win);
	struct epoch *epoch = &window->exposure;
	int error = begin_epoch(window, epoch, group);

	for (int i = 0; !error && i < epoch->count; i++) {
		error = pml_irecv(NULL, 0, MPI_BYTE, epoch->ranks[i], COMPLETE_TAG, window->comm,
				  &epoch->completions[i]);
		if (!error && !(assertions & MPI_MODE_NOCHECK))
			error = notify(window, epoch->ranks[i], POST_TAG);
	}
	return error;
}

int osc_wait(ompi_win_t *win)
{
	struct epoch *epoch = &window_of(win)->exposure;
	int first = epoch->count < 0 ? MPI_ERR_RMA_SYNC : MPI_SUCCESS;

	for (int i = 0; i < epoch->count && epoch->completions[i]; i++) {
		int error = await_request((struct request *)epoch->completions[i], NULL);

		first = first ? first : error;
	}
	end_epoch(epoch);
	return first;
}

int osc_test(ompi_win_t *win, int *done)
{
	const struct epoch *epoch = &window_of(win)->exposure;

	opal_progress();
	*done = true;
	for (int i = 0; i < epoch->count && epoch->completions[i]; i++)
		*done &= REQUEST_COMPLETE(epoch->completions[i]);
	return *done ? osc_wait(win) : MPI_SUCCESS;
}
