/* Decides when each request moves, and which ones meet with a fault. */
#include "device.h"

#define STEPS_PER_TURN 128
/* Shuffling alone never lets a request overtake one from an earlier doorbell. */
#define STRAGGLER_ODDS 16
#define STRAGGLER_DELAY_MAX (200 * US)

/* A heap, earliest first. */
static struct work **timed;
static size_t timed_count, timed_capacity;
static uint64_t last_serial;
/* Long transfers take turns, a piece each, so that short ones are not stuck behind them. */
static struct works bulk = TAILQ_HEAD_INITIALIZER(bulk);

/* No two are level, or those that wait for a receive would each let the other go first. */
static bool is_before(const struct work *a, const struct work *b)
{
	if (a->due != b->due)
		return a->due < b->due;
	return a->rank != b->rank ? a->rank < b->rank : a->serial < b->serial;
}

static void push(struct work *work)
{
	size_t at = timed_count++;

	if (at == timed_capacity) {
		timed_capacity = 2 * timed_count;
		timed = must_have(reallocarray(timed, timed_capacity, sizeof(struct work *)));
	}
	for (; at && is_before(work, timed[(at - 1) / 2]); at = (at - 1) / 2)
		timed[at] = timed[(at - 1) / 2];
	timed[at] = work;
}

static struct work *pop(void)
{
	struct work *first = timed[0], *last = timed[--timed_count];
	size_t at = 0;

	for (size_t child = 1; child < timed_count; at = child, child = 2 * at + 1) {
		if (child + 1 < timed_count && is_before(timed[child + 1], timed[child]))
			child++;
		if (!is_before(timed[child], last))
			break;
		timed[at] = timed[child];
	}
	timed[at] = last;
	return first;
}

void schedule_at(struct work *work, uint64_t due)
{
	work->due = due;
	push(work);
}

void schedule_after(struct work *work, uint64_t delay)
{
	schedule_at(work, now + delay);
}

void schedule_bulk(struct work *work)
{
	TAILQ_INSERT_TAIL(&bulk, work, link);
}

static uint64_t straggle(struct context *context)
{
	if (!context->settings.faults.reorder || random_below(context, STRAGGLER_ODDS))
		return 0;
	return random_below(context, STRAGGLER_DELAY_MAX);
}

static bool is_to_fail(struct context *context, const struct wqe *wqe)
{
	const struct faults *faults = &context->settings.faults;
	uint64_t position;

	if (faults->fail_op && faults->fail_op != (wqe->kind & WQE_OPERATION) + 1U)
		return false;
	position = context->fail_candidates++;
	return position >= faults->fail_after &&
	       (!faults->fail_count || position - faults->fail_after < faults->fail_count);
}

/* Every random choice is made here, so that it depends on the seed and the order of posting. */
void schedule_new(struct work *work)
{
	struct context *context = work->qp->object.context;
	const struct faults *faults = &context->settings.faults;
	const struct route *route = route_numbered(work->qp->pd, work->wqe.ah);
	uint64_t latency = timing_latency(context);
	/* A read's bytes arrive with its answer; the others' arrive half way. */
	bool is_read = (work->wqe.kind & WQE_OPERATION) == OP_READ;
	uint64_t delay = straggle(context) + (is_read ? 2 * latency : latency);

	work->route_serial = route ? route->serial : 0;
	work->serial = ++last_serial;
	work->rank = work->serial + (faults->reorder ? random_below(context, faults->reorder) : 0);
	work->completion_delay = straggle(context) + (is_read ? 0 : latency);
	work->is_backward = faults->reorder;
	work->is_refused = random_below(context, 100) < faults->rnr_percent;
	work->may_outrun_failure = random_below(context, 2);
	if (faults->fail_status && is_to_fail(context, &work->wqe)) {
		work->forced_status = (uint8_t)faults->fail_status;
		work->is_finished = !faults->fail_delivered;
	}
	delay += faults->delay_us * US;
	if (faults->reorder)
		delay -= random_below(context, faults->delay_us * US / 2 + 1);
	schedule_after(work, delay);
}

uint64_t schedule_last_serial(void)
{
	return last_serial;
}

static void complete(struct work *work)
{
	if (is_answer_lost(work)) {
		if (wait_in_silence(work))
			return;
		work->status = STATUS_STOPPED_ANSWERING;
	}
	sq_complete(work, work->forced_status ? work->forced_status : work->status);
}

void schedule_completion(struct work *work, uint8_t status)
{
	work->status = status;
	work->is_finished = true;
	if (work->completion_delay)
		schedule_after(work, work->completion_delay);
	else
		complete(work);
}

bool schedule_is_next(const struct qp *qp, const struct work *work)
{
	return TAILQ_EMPTY(&qp->parked) || is_before(work, TAILQ_FIRST(&qp->parked));
}

/* Earliest first, since one that was woken for nothing comes back after later ones. */
void schedule_park(struct qp *qp, struct work *work)
{
	struct work *before = TAILQ_LAST(&qp->parked, works);

	if (schedule_is_next(qp, work)) {
		TAILQ_INSERT_HEAD(&qp->parked, work, link);
		return;
	}
	while (is_before(work, before))
		before = TAILQ_PREV(before, works, link);
	TAILQ_INSERT_AFTER(&qp->parked, before, work, link);
}

void schedule_unpark(struct qp *qp, uint32_t most)
{
	struct work *work;

	for (; most && (work = TAILQ_FIRST(&qp->parked)); most--) {
		TAILQ_REMOVE(&qp->parked, work, link);
		/* Still due when it was, so it goes before any that came later. */
		push(work);
	}
}

void schedule_withdraw(struct qp *qp)
{
	size_t count = timed_count;
	struct work *work, *next;

	if (!qp->in_flight)
		return;
	for (work = TAILQ_FIRST(&bulk); work; work = next) {
		next = TAILQ_NEXT(work, link);
		if (work->qp == qp) {
			TAILQ_REMOVE(&bulk, work, link);
			sq_complete(work, STATUS_FLUSHED);
		}
	}
	timed_count = 0;
	for (size_t i = 0; i < count; i++) {
		if (timed[i]->qp == qp)
			sq_complete(timed[i], STATUS_FLUSHED);
		else
			push(timed[i]);
	}
}

bool schedule_run(void)
{
	struct work *work;
	int steps = 0;

	for (; steps < STEPS_PER_TURN && timed_count && timed[0]->due <= now; steps++) {
		work = pop();
		if (work->is_finished)
			complete(work);
		else if (work->flow)
			flow_deliver(work);
		else
			transfer(work);
	}
	work = TAILQ_FIRST(&bulk);
	if (!work)
		return steps;
	TAILQ_REMOVE(&bulk, work, link);
	transfer(work);
	return true;
}

uint64_t schedule_next(void)
{
	if (!TAILQ_EMPTY(&bulk))
		return now;
	return timed_count ? timed[0]->due : UINT64_MAX;
}
