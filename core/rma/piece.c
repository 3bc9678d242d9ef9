/* Moving a batch as pieces. So few are under way that other accesses always find room. */
#include "core/rma/batch.h"

/* A batch lets so many later accesses go ahead of its next pieces. */
#define OVERTAKERS_MAX 64

/* For all the pieces to one peer. */
struct window {
	size_t piece_max;
	size_t bytes_max;
	uint32_t count_max;
};

static struct window window_for(const struct weft_run *run, enum weft_rma_path path)
{
	const struct weft_link *link = run->op->peer->link;
	size_t size = weft_window_size(link);
	uint32_t count = (uint32_t)(size / WEFT_WINDOW_MIN) * 256;

	if (path == WEFT_PATH_RDMA && weft_rdma_reaches(link, run->op))
		return (struct window){WEFT_MIB, 4 * WEFT_MIB * (1 + link->extra_rails), 128};
	if (path == WEFT_PATH_MAPPED)
		return (struct window){WEFT_MIB, 4 * WEFT_MIB, WEFT_MAPPED_COPIES_MAX / 2};
	/* The chunks of one piece share their copies to and from a GPU. */
	if (weft_op_is_on_gpu(run->op))
		return (struct window){WEFT_WINDOW_MIN / 4, size / 2, count};
	return (struct window){WEFT_RMA_CHUNK, size / 4 * 3, count};
}

struct weft_op *weft_piece_create(struct weft_run *run, struct weft_segment part)
{
	const struct weft_op *op = run->op;
	struct weft_op *piece = weft_op_get(op->endpoint, WEFT_QUOTA_NONE,
					    WEFT_OP_INTERNAL | (op->flags & WEFT_NATIVE) |
						    (part.length ? op->flags & WEFT_DEVICE : 0));

	if (!piece) {
		run->status = -ENOMEM;
		return NULL;
	}
	weft_rma_init(piece, op->peer,
		      (struct weft_rma_op){.kind = op->rma.kind,
					   .key = op->rma.key,
					   .address = op->rma.address + part.address,
					   .run = run});
	piece->rma.epoch = op->rma.epoch;
	piece->buffer = (struct iovec){part.buffer, part.length};
	piece->done.length = part.length;
	weft_list_append(&run->pieces, &piece->rma.in_run);
	run->outstanding++;
	op->peer->rma.pieces++;
	op->peer->rma.piece_bytes += (uint32_t)part.length;
	return piece;
}

static bool may_overtake_batches(const struct weft_op *op)
{
	return !weft_rma_is_fenced(op) && !weft_rma_is_behind_flush(op) &&
	       !((op->flags & WEFT_IMM) && op->peer->rma.notices == WEFT_RMA_NOTICES);
}

struct weft_list *weft_piece_place(struct weft_peer *peer)
{
	struct weft_list *queue = &peer->rma.queue, *place = queue->next;
	int left = OVERTAKERS_MAX;

	for (; left && place != queue && may_overtake_batches(weft_op_of(place));
	     place = place->next)
		left -= !weft_rma_is_piece(weft_op_of(place));
	return place;
}

size_t weft_run_move_pieces(struct weft_run *run, enum weft_rma_path path)
{
	struct weft_rma_peer *accounts = &run->op->peer->rma;
	struct window window = window_for(run, path);
	struct weft_list *place = NULL;
	size_t cost = 0;

	while (cost < window.bytes_max && weft_batch_has_more(run->batch, run->next)) {
		if (accounts->piece_bytes >= window.bytes_max ||
		    accounts->pieces >= window.count_max) {
			weft_window_is_full(run->op->peer->link);
			break;
		}
		struct weft_segment part =
			weft_batch_take(run->batch, &run->next, window.piece_max);

		cost += weft_request_cost(part.length);
		if (!part.length)
			continue;
		struct weft_op *piece = weft_piece_create(run, part);

		if (!piece)
			break;
		if (!place)
			place = weft_piece_place(piece->peer);
		weft_rma_queue_before(place, piece);
	}
	return cost;
}

/* For one that fails. A target's refusal is no such failure: see refuse() in request.c. */
static bool may_land_later(const struct weft_op *piece)
{
	if (piece->rma.kind != WEFT_RMA_WRITE)
		return false;
	if (piece->rma.path == WEFT_PATH_RDMA)
		return piece->peer->link->status;
	return piece->rma.path == WEFT_PATH_MESSAGES;
}

void weft_piece_ending(struct weft_op *piece, int status)
{
	struct weft_run *run = piece->rma.run;

	weft_list_unlink(&piece->rma.in_run);
	piece->peer->rma.pieces--;
	piece->peer->rma.piece_bytes -= (uint32_t)piece->buffer.iov_len;
	if (piece->protocol && piece->buffer.iov_len)
		run->op->protocol = piece->protocol;
	run->may_land |= status && may_land_later(piece);
	weft_run_note(run, status, 0);
}

void weft_pieces_cancel(struct weft_run *run, bool all)
{
	struct weft_list due;

	weft_list_take(&due, &run->pieces);
	while (!weft_list_empty(&due)) {
		struct weft_op *piece = weft_list_first(&due, struct weft_op, rma.in_run);

		weft_list_move(&run->pieces, &piece->rma.in_run);
		if (all || piece->rma.kind != WEFT_RMA_WRITE ||
		    piece->rma.path != WEFT_PATH_MESSAGES)
			weft_rma_cancel(piece, run->status);
	}
}
