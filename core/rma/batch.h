/*
 * A batch that has been posted. It leaves its peer's queue when its turn comes, and from then on
 * moves a slice at a time. The bytes go by loads and stores, in direct frames, or as pieces: small
 * accesses of weft's own, which may take any path.
 */
#ifndef WEFT_CORE_RMA_BATCH_H
#define WEFT_CORE_RMA_BATCH_H

#include "core/rma/rma.h"
#include "core/rma/segments.h"

struct weft_run {
	struct weft_list link; /* In its peer's batches, once it has left the queue. */
	struct weft_op *op;
	struct weft_batch *batch;
	enum {
		WEFT_RUN_QUEUED,
		WEFT_RUN_CHECKING, /* It needs an rkey, to check its segments and start afresh. */
		WEFT_RUN_MOVING,
		WEFT_RUN_COUNTING, /* An empty access has the target's counter count it. */
		WEFT_RUN_NOTIFYING
	} stage;
	struct weft_region_attr attr; /* Of the region that it was checked against. */
	struct weft_cursor next;
	int status;
	bool is_plain; /* It stands for a plain access, whose cancel waits for nothing. */
	bool may_land; /* Some of it was given up unanswered. */
	uint8_t silent_reviews;
	uint32_t answers_seen;
	struct weft_alarm silence;

	uint32_t outstanding; /* Its pieces, its direct requests, its message, and calls on it. */
	struct weft_list pieces;
	struct weft_op *message; /* With WEFT_NOTICE_MESSAGE, while that is being sent. */
	struct {
		uint32_t requests;
		struct weft_list frames; /* Those that use the user's memory now. */
		struct weft_cursor next; /* Where the next reply's data goes. */
	} direct;
};

static inline bool weft_run_writes(const struct weft_run *run)
{
	return run->op->rma.kind == WEFT_RMA_WRITE;
}

/* Does it still want what it has asked for? */
static inline bool weft_run_is_sound(const struct weft_run *run)
{
	return !run->status && run->stage != WEFT_RUN_CHECKING;
}

static inline bool weft_rma_is_batch(const struct weft_op *op)
{
	return op->rma.path == WEFT_PATH_BATCH;
}

static inline bool weft_rma_is_piece(const struct weft_op *op)
{
	return op->rma.run && !weft_rma_is_batch(op);
}

/* core/rma/batch.c */

/* The run takes over one use of @batch. NULL: no memory. */
struct weft_run *weft_run_create(struct weft_endpoint *endpoint, struct weft_batch *batch);
void weft_run_destroy(struct weft_endpoint *endpoint, struct weft_run *run);
void weft_run_attach(struct weft_run *run, struct weft_op *op);
/* For a batch at the head of its queue, which it leaves. */
void weft_run_start(struct weft_run *run);
/* Gives the peer's batches their share of a turn. */
void weft_runs_advance(struct weft_peer *peer);
/* Ends it once nothing more of it can land. The second does not wait for answers. */
void weft_run_cancel(struct weft_run *run, int status);
void weft_run_give_up(struct weft_run *run, int status);

/* How a part of it has fared, in the region with @serial if that is not 0. */
void weft_run_note(struct weft_run *run, int status, uint64_t serial);
/* Something that was outstanding is over. This may end the batch. */
void weft_run_release(struct weft_run *run);
void weft_run_message_ended(struct weft_op *message, int status);

/*
 * The ways to move the next slice. Each returns what it has cost of a turn, in bytes; or 0 if it
 * has to wait, and the peer will be attended to.
 */

size_t weft_run_move_mapped(struct weft_run *run, struct weft_rkey *rkey);
size_t weft_run_move_direct(struct weft_run *run);
size_t weft_run_move_pieces(struct weft_run *run, enum weft_rma_path path);

/* core/rma/piece.c */

/* An access that is in no queue yet. If there is no memory, the run has failed and this is NULL. */
struct weft_op *weft_piece_create(struct weft_run *run, struct weft_segment part);
/* The place in the queue for new pieces: nothing ahead of it waits for a batch. */
struct weft_list *weft_piece_place(struct weft_peer *peer);
/* Before the piece completes. weft_run_release() must follow that. */
void weft_piece_ending(struct weft_op *piece, int status);
/* Cancels the pieces of which nothing can land afterwards; or with @all, every one. */
void weft_pieces_cancel(struct weft_run *run, bool all);

/* core/rma/direct_request.c */

/* Should this plain access become a batch, to go in direct frames? */
bool weft_direct_suits(const struct weft_op *op);
/* Takes back the run's frames that have not begun to leave. */
void weft_direct_retract(struct weft_run *run);
/* Forgets the run's requests. No frame uses its memory afterwards. */
void weft_direct_abandon(struct weft_run *run);

#endif
