/* Takes requests from a QP's rings, and reports how they ended. */
#include "device.h"

uint16_t queue_backlog(const struct queue *queue)
{
	/* Pairs with libefa's barrier before it rings: the entries are there. */
	return (uint16_t)(atomic_load_explicit(queue->doorbell, memory_order_acquire) -
			  queue->taken);
}

/* A copy, since completions out of order let the program reuse the slot early. */
static void take(struct queue *queue, void *entry)
{
	memcpy(entry, queue->ring + (size_t)(queue->taken++ % queue->depth) * queue->entry_size,
	       queue->entry_size);
}

/* The phase of the entry that is @ahead of the next to be taken. */
static uint32_t sq_phase(const struct qp *qp, uint32_t ahead)
{
	return (qp->sq.taken + ahead) / qp->sq.depth % 2;
}

/*
 * Counts a batch that is longer than a doorbell may announce, if the device happens to look before
 * it is rung. Afterwards one doorbell looks the same as several.
 */
static void check_batch(struct qp *qp)
{
	const struct queue *sq = &qp->sq;
	uint32_t most = MIN(BATCH_MAX * NARROW_WQE_SIZE / sq->entry_size, sq->depth - 1);
	uint8_t *entry = sq->ring + (size_t)((sq->taken + most) % sq->depth) * sq->entry_size;
	/* Acquire, so that the doorbell is read after the entry. */
	uint8_t control = atomic_load_explicit(
		(_Atomic uint8_t *)entry + offsetof(struct wqe, control), memory_order_acquire);

	if (!(control & WQE_WHOLE_AND_SIGNALLED) || (control & WQE_PHASE) != sq_phase(qp, most) ||
	    queue_backlog(sq) || qp->overrun_at == sq->taken + 1)
		return;
	qp->overrun_at = sq->taken + 1;
	tally(qp->object.context, COUNT_BATCH_OVERRUNS, 1);
}

bool sq_fetch(struct qp *qp)
{
	struct context *context = qp->object.context;
	uint16_t backlog = queue_backlog(&qp->sq);

	if (!backlog) {
		check_batch(qp);
		return false;
	}
	/* No request may start before its doorbell, which may be later than this turn's start. */
	if (context->settings.slowdown)
		read_clock();
	if (qp->in_flight + backlog > qp->sq.depth)
		context_break(context, "SQ overrun: QP %u has %u requests in a queue of %u",
			      qp->number, qp->in_flight + backlog, qp->sq.depth);
	for (uint16_t i = 0; i < backlog && !context->is_broken; i++) {
		struct work *work = must_have(calloc(1, sizeof(*work)));
		uint32_t phase = sq_phase(qp, 0);

		take(&qp->sq, &work->wqe);
		work->qp = qp;
		qp->in_flight++;
		if ((work->wqe.control & WQE_PHASE) != phase || !(work->wqe.kind & WQE_META))
			context_break(context,
				      "QP %u rang for an entry that it has not written, or was "
				      "reset on an odd lap of its SQ",
				      qp->number);
		if (qp->state == IBV_QPS_ERR || context->is_broken)
			sq_complete(work, STATUS_FLUSHED);
		else
			schedule_new(work);
	}
	return !context->is_broken;
}

void sq_complete(struct work *work, uint8_t status)
{
	struct qp *qp = work->qp;
	struct cqe cqe = {
		.id = work->wqe.id,
		.status = status,
		.flags = CQE_SEND_QUEUE | (work->wqe.kind & 7) << CQE_OPERATION_SHIFT,
		.qpn = qp->number,
	};

	if (qp->has_wide_ids)
		memcpy(cqe.id_high, work->wqe.id_high, sizeof(cqe.id_high));
	if (qp->state != IBV_QPS_RESET) {
		tally(qp->object.context, COUNT_STATUS + status, 1);
		cq_push(qp->sq.cq, &cqe);
	}
	qp->in_flight--;
	free(work);
}

bool rq_take(struct qp *qp, struct receive *receive)
{
	struct context *context = qp->object.context;
	uint16_t backlog = queue_backlog(&qp->rq);
	struct receive_descriptor descriptor;

	if (backlog > qp->rq.depth)
		context_break(context, "RQ overrun: QP %u has %u descriptors in a queue of %u",
			      qp->number, backlog, qp->rq.depth);
	if (!backlog || context->is_broken)
		return false;
	for (receive->count = 0; receive->count < MIN(backlog, RECEIVE_SGES_MAX);) {
		take(&qp->rq, &descriptor);
		if (!(descriptor.key & RECEIVE_FIRST) == !receive->count)
			break;
		if (!receive->count)
			receive->id = descriptor.id;
		receive->buffers[receive->count++] =
			(struct buffer){descriptor.length, descriptor.key, descriptor.address};
		if (descriptor.key & RECEIVE_LAST)
			return true;
	}
	context_break(context, "QP %u has a receive without its first or last descriptor",
		      qp->number);
	return false;
}

void rq_complete(struct qp *qp, struct cqe *cqe)
{
	cqe->flags |= CQE_RECEIVE_QUEUE;
	cqe->qpn = qp->number;
	tally(qp->object.context, COUNT_STATUS + cqe->status, 1);
	cq_push(qp->rq.cq, cqe);
}

void rq_flush(struct qp *qp)
{
	struct receive receive;

	while (rq_take(qp, &receive))
		rq_complete(qp, &(struct cqe){.id = receive.id, .status = STATUS_FLUSHED});
}
