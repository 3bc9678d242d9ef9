/* Blocking operations, and the locks that are made of them. */
#include "window.h"

/* A lock's word counts its readers, and has this bit for a writer. */
#define WRITER (UINT64_C(1) << 63)

void end_wait(struct weft_endpoint *on, const struct weft_completion *done)
{
	struct wait *wait = done->context;

	(void)on;
	wait->status = done->status;
	__atomic_store_n(&wait->is_over, true, __ATOMIC_RELEASE);
}

int await_post(int posted, struct wait *wait)
{
	unsigned polls = 0;

	while (!posted && !__atomic_load_n(&wait->is_over, __ATOMIC_ACQUIRE))
		progress_in_wait(&polls);
	return mpi_error(posted ? posted : wait->status);
}

int read_and_wait(struct window *window, int rank, void *to, struct range from)
{
	struct wait wait = {0};
	struct weft_rma read = {.iov = &(struct iovec){to, from.length},
				.iov_count = 1,
				.peer = peer_of(window->comm, rank).id,
				.key = from.key,
				.address = from.start,
				.callback = end_wait,
				.context = &wait};

	return await_post(POST(weft_readmsg(endpoint, &read)), &wait);
}

/* Adds @operand, or with @swaps puts it in the place of 0. */
static int change(struct window *window, int rank, size_t word, bool swaps, uint64_t operand,
		  uint64_t *before)
{
	struct range control = window->exposures[rank].control;
	struct wait wait = {0};
	struct weft_atomic atomic = {.operand = &operand,
				     .compare = &(uint64_t){0},
				     .result = before,
				     .count = 1,
				     .op = swaps ? WEFT_ATOMIC_COMPARE_SWAP : WEFT_ATOMIC_ADD,
				     .type = WEFT_UINT64,
				     .key = control.key,
				     .address = control.start + word,
				     .peer = peer_of(window->comm, rank).id,
				     .callback = end_wait,
				     .context = &wait};

	return await_post(POST(weft_atomicmsg(endpoint, &atomic)), &wait);
}

/* A reader's count stays while it waits, so it has the lock as soon as the writer has left. */
int acquire(struct window *window, int rank, size_t word, enum hold hold)
{
	bool writes = hold == HOLD_EXCLUSIVE;
	uint64_t before;
	int error = change(window, rank, word, writes, writes ? WRITER : 1, &before);

	while (!error && (writes ? before : before & WRITER)) {
		/* It may have died with the lock. */
		if (has_lost_rank(window->comm)) {
			if (!writes)
				release(window, rank, word, hold);
			return ERR_RANK_GONE;
		}
		opal_progress();
		error = change(window, rank, word, writes, writes ? WRITER : 0, &before);
	}
	return error;
}

int release(struct window *window, int rank, size_t word, enum hold hold)
{
	return change(window, rank, word, false, hold == HOLD_EXCLUSIVE ? -WRITER : UINT64_MAX,
		      NULL);
}
