#include "core/rma/batch.h"

#include "core/send.h"

/* Batches up to this long take turns with the longer ones. Each kind goes in its order. */
#define SHORT_MAX WEFT_MIB
/* A turn looks at no more of each kind. */
#define ACTIVE_MAX 256
/* Past its deadline, a batch gives up after 0.1 s with no answer from its peer. */
#define SILENCE_REVIEW (50 * WEFT_MS)
/* More than one, since a program that was away has given its peer nothing to answer. */
#define SILENT_REVIEWS_MAX 2

static void await_answer(struct weft_run *run)
{
	run->answers_seen = run->op->peer->rma.answers;
	weft_alarm_start(run->op->endpoint->scheduler, &run->silence, SILENCE_REVIEW);
}

static void review_silence(struct weft_alarm *alarm)
{
	struct weft_run *run = weft_container_of(alarm, struct weft_run, silence);

	if (run->answers_seen != run->op->peer->rma.answers) {
		run->silent_reviews = 0;
	} else if (++run->silent_reviews == SILENT_REVIEWS_MAX) {
		weft_run_give_up(run, -ETIMEDOUT);
		return;
	}
	await_answer(run);
}

struct weft_run *weft_run_create(struct weft_endpoint *endpoint, struct weft_batch *batch)
{
	struct weft_run *run = batch ? weft_block_get(&endpoint->blocks, sizeof(*run)) : NULL;

	if (!run) {
		weft_batch_put(batch);
		return NULL;
	}
	*run = (struct weft_run){.batch = batch};
	weft_alarm_init(&run->silence, review_silence);
	weft_list_init(&run->pieces);
	weft_list_init(&run->direct.frames);
	return run;
}

void weft_run_destroy(struct weft_endpoint *endpoint, struct weft_run *run)
{
	weft_alarm_stop(endpoint->scheduler, &run->silence);
	weft_batch_put(run->batch);
	weft_block_put(&endpoint->blocks, run, sizeof(*run));
}

void weft_run_attach(struct weft_run *run, struct weft_op *op)
{
	run->op = op;
	op->rma.run = run;
	op->rma.path = WEFT_PATH_BATCH;
}

static void finish(struct weft_run *run)
{
	struct weft_op *op = run->op;
	int status = run->may_land && !run->is_plain ? -ENOTRECOVERABLE : run->status;

	if (run->stage != WEFT_RUN_QUEUED) {
		weft_list_unlink(&run->link);
		op->peer->rma.run_count--;
	}
	/* A peer that answers early leaves frames unsent. */
	weft_direct_abandon(run);
	weft_run_destroy(op->endpoint, run);
	op->rma.run = NULL;
	weft_rma_end(op, status);
}

static bool needs_counting(const struct weft_run *run)
{
	return run->stage == WEFT_RUN_MOVING && (run->attr.flags & WEFT_REGION_IS_COUNTED);
}

static bool has_steps_left(const struct weft_run *run)
{
	return run->stage < WEFT_RUN_MOVING || weft_batch_has_more(run->batch, run->next) ||
	       needs_counting(run) ||
	       (run->stage != WEFT_RUN_NOTIFYING &&
		(run->op->flags & (WEFT_IMM | WEFT_NOTICE_MESSAGE)));
}

static void end_if_over(struct weft_run *run)
{
	if (!run->outstanding && (run->status || !has_steps_left(run)))
		finish(run);
}

void weft_run_release(struct weft_run *run)
{
	run->outstanding--;
	weft_peer_needs_attention(run->op->peer);
	end_if_over(run);
}

/* The key names another region now. Reads and writes may be repeated, so it starts again. */
static void restart(struct weft_run *run)
{
	struct weft_op *op = run->op;
	const struct weft_rkey *rkey = weft_rkey_find(op->peer, op->rma.key);

	if (run->stage == WEFT_RUN_CHECKING)
		return;
	if (rkey && rkey->packed.attr.serial == run->attr.serial)
		weft_rkey_forget(op->peer, op->rma.key);
	run->stage = WEFT_RUN_CHECKING;
	op->rma.asked = false;
	op->peer->counts.retries++;
}

void weft_run_note(struct weft_run *run, int status, uint64_t serial)
{
	if (run->stage == WEFT_RUN_NOTIFYING && !status)
		run->status = 0; /* A cancel has come too late. */
	else if (run->stage != WEFT_RUN_NOTIFYING && serial && serial != run->attr.serial)
		restart(run);
	else if (!run->status)
		run->status = status;
}

static void send_message(struct weft_run *run)
{
	struct weft_op *op = run->op;
	uint32_t delivered = op->flags & WEFT_DELIVERED;

	run->message = weft_op_get(op->endpoint, WEFT_QUOTA_NONE,
				   WEFT_OP_INTERNAL | WEFT_OP_FRAME | delivered);
	if (!run->message) {
		run->status = -ENOMEM;
		return;
	}
	run->outstanding++;
	run->message->done.context = run;
	run->message->header =
		(struct weft_header){.tag = op->done.imm,
				     .imm = op->done.length,
				     .token = delivered ? weft_op_token(run->message) : 0,
				     .flags = WEFT_IMM | delivered};
	weft_tx_submit(op->peer, run->message);
}

void weft_run_message_ended(struct weft_op *message, int status)
{
	struct weft_run *run = message->done.context;

	run->message = NULL;
	run->may_land |= status && message->protocol && status != message->done.status;
	weft_run_note(run, status, 0);
	weft_run_release(run);
}

static void send_notice(struct weft_run *run)
{
	struct weft_op *op = run->op, *piece = weft_piece_create(run, (struct weft_segment){0});

	if (!piece)
		return;
	piece->flags |= op->flags & WEFT_DELIVERED;
	piece->done.length = op->done.length;
	piece->done.imm = op->done.imm;
	piece->rma.kind = WEFT_RMA_WRITE;
	piece->rma.notice_due = true;
	op->rma.notice_due = false;
	weft_rma_begin(piece, WEFT_PATH_OPEN, true);
	weft_notice_send(piece);
}

/* Every byte has landed. */
static void conclude(struct weft_run *run)
{
	if (needs_counting(run)) {
		run->stage = WEFT_RUN_COUNTING;
		uint64_t start = -weft_region_offset(&run->attr, run->op->rma.address);
		struct weft_op *piece =
			weft_piece_create(run, (struct weft_segment){.address = start});

		if (piece)
			weft_rma_queue_before(weft_piece_place(piece->peer), piece);
		return;
	}
	run->stage = WEFT_RUN_NOTIFYING;
	if (run->op->flags & WEFT_IMM)
		send_notice(run);
	else if (run->op->flags & WEFT_NOTICE_MESSAGE)
		send_message(run);
}

/* Returns false if the rkey may be too old for its verdict to count. */
static bool check(struct weft_run *run, const struct weft_rkey *rkey)
{
	struct weft_op *op = run->op;
	enum weft_rma_path path = rkey->packed.path;
	uint32_t segment = 0;
	int status = rkey->status;

	if (!status)
		status = weft_batch_check(run->batch, &rkey->packed.attr, op->rma.address,
					  weft_rma_spec(op).rights, &segment);
	if (!status && (op->flags & WEFT_NATIVE) &&
	    (path == WEFT_PATH_MESSAGES || path == WEFT_PATH_DIRECT))
		status = -EOPNOTSUPP;
	/* The target would not hear of an empty batch, and so could not refuse it. */
	if ((status || !run->batch->length) && !op->rma.asked && !weft_rkey_is_current(rkey))
		return false;
	if (status == -ERANGE && !run->is_plain)
		op->done.segment = segment;
	run->status = status;
	run->stage = WEFT_RUN_MOVING;
	run->attr = rkey->packed.attr;
	run->next = run->direct.next = (struct weft_cursor){0};
	return true;
}

static size_t move(struct weft_run *run, struct weft_rkey *rkey)
{
	enum weft_rma_path path = rkey->packed.path;
	bool by_cpu = !weft_op_is_on_gpu(run->op) && !(run->attr.flags & WEFT_REGION_DEVICE);

	if (by_cpu && path == WEFT_PATH_MAPPED)
		return weft_run_move_mapped(run, rkey);
	if (by_cpu && path == WEFT_PATH_DIRECT)
		return weft_run_move_direct(run);
	return weft_run_move_pieces(run, path);
}

/* Returns the rkey of the region that the run has been checked against, or NULL. */
static struct weft_rkey *find_rkey(struct weft_run *run, bool is_idle)
{
	struct weft_op *op = run->op;
	struct weft_rkey *rkey = weft_rkey_find(op->peer, op->rma.key);

	if (rkey && rkey->status == -EINPROGRESS)
		return NULL;
	if (rkey && rkey->packed.attr.serial != run->attr.serial)
		run->stage = WEFT_RUN_CHECKING;
	if (rkey && run->stage == WEFT_RUN_CHECKING && !is_idle)
		return NULL;
	if (rkey && (run->stage != WEFT_RUN_CHECKING || check(run, rkey)))
		return rkey;
	weft_rkey_forget(op->peer, op->rma.key);
	int err = weft_rkey_ask(op->peer, op->rma.key);

	op->rma.asked |= !err;
	run->status = err == -EAGAIN ? 0 : err;
	return NULL;
}

static bool has_bytes_to_move(const struct weft_run *run)
{
	return !run->status &&
	       (run->stage == WEFT_RUN_CHECKING || weft_batch_has_more(run->batch, run->next));
}

/* Returns what the ways of moving do. The run may be gone. */
static size_t step(struct weft_run *run)
{
	size_t cost = 0;

	run->outstanding++;
	if (has_bytes_to_move(run)) {
		struct weft_rkey *rkey = find_rkey(run, run->outstanding == 1);

		if (rkey && has_bytes_to_move(run))
			cost = move(run, rkey);
	}
	if (run->outstanding == 1 && !run->status && !has_bytes_to_move(run))
		conclude(run);
	run->op->rma.has_left |= cost || run->stage > WEFT_RUN_MOVING;
	run->outstanding--;
	end_if_over(run);
	return cost;
}

void weft_run_start(struct weft_run *run)
{
	struct weft_peer *peer = run->op->peer;
	struct weft_list *runs = &peer->rma.runs[run->batch->length <= SHORT_MAX];
	bool is_next = weft_list_empty(runs);

	weft_rma_unqueue(run->op);
	run->stage = WEFT_RUN_CHECKING;
	weft_list_append(runs, &run->link);
	peer->rma.run_count++;
	if (is_next)
		step(run);
	if (peer->rma.run_count)
		weft_peer_needs_attention(peer);
}

/* One step may end other runs too. */
static size_t advance_in_order(struct weft_list *runs)
{
	struct weft_list seen;
	size_t cost = 0;

	weft_list_init(&seen);
	for (int left = ACTIVE_MAX; left-- && !weft_list_empty(runs) && cost < WEFT_COPY_SLICE;) {
		struct weft_run *run = weft_list_first(runs, struct weft_run, link);

		weft_list_move(&seen, &run->link);
		cost += step(run);
	}
	weft_list_put_back(runs, &seen);
	return cost;
}

void weft_runs_advance(struct weft_peer *peer)
{
	struct weft_rma_peer *rma = &peer->rma;
	uint32_t before = rma->run_count;
	bool first = rma->short_runs_lead;
	size_t cost = advance_in_order(&rma->runs[first]);

	/* The kind that has had the room is second in line for what comes free next. */
	if (cost)
		rma->short_runs_lead = !first;
	cost += advance_in_order(&rma->runs[!first]);
	if (rma->run_count && (cost || rma->run_count != before))
		weft_peer_needs_attention(peer);
}

static void stop(struct weft_run *run, int status, bool waits)
{
	struct weft_op *message = run->message;

	if (!run->status)
		run->status = status;
	run->outstanding++;
	weft_direct_retract(run);
	if (!waits || !weft_run_writes(run)) {
		run->may_land |= weft_run_writes(run) && run->direct.requests;
		weft_direct_abandon(run);
	}
	weft_pieces_cancel(run, !waits);
	if (message && (!waits || message->state == WEFT_OP_QUEUED))
		weft_op_cancel(message, status);
	run->outstanding--;
	if (waits && status == -ETIMEDOUT)
		await_answer(run);
	end_if_over(run);
}

void weft_run_cancel(struct weft_run *run, int status)
{
	stop(run, status, !run->is_plain);
}

void weft_run_give_up(struct weft_run *run, int status)
{
	stop(run, status, false);
}
