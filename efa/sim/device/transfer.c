/*
 * Carries a request to its target. Every step checks everything afresh, since keys, handles and
 * QPs may have gone in between.
 */
#include "device.h"

#define PIECE_MAX (256 << 10)
/* A longer RDMA operation begins with a piece this short, and then waits among the bulk. */
#define FIRST_PIECE_MAX (16 << 10)
#define RNR_PAUSE (100 * US)
#define FIRST_GENERATION 0xefa0

/* In place of a status: the request is back with the schedule. */
#define PENDING (-1)

static uint8_t staging[PIECE_MAX];

static enum operation operation_of(const struct work *work)
{
	return work->wqe.kind & WQE_OPERATION;
}

static const struct buffer *local_buffers(const struct work *work)
{
	return &work->wqe.buffers[operation_of(work) != OP_SEND];
}

static uint32_t local_access(const struct work *work)
{
	return operation_of(work) == OP_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
}

static bool is_supported(const struct work *work)
{
	const struct qp *qp = work->qp;
	const struct settings *settings = &qp->object.context->settings;
	uint8_t kind = work->wqe.kind;

	switch (operation_of(work)) {
	case OP_SEND:
		return true;
	case OP_READ:
		return !qp->is_datagram && settings_have(settings, FEATURE_READ) &&
		       !(kind & (WQE_INLINE | WQE_IMMEDIATE));
	case OP_WRITE:
		return !qp->is_datagram && settings_have(settings, FEATURE_WRITE) &&
		       (!(kind & WQE_INLINE) || qp->sq.entry_size > NARROW_WQE_SIZE);
	}
	return false;
}

static uint64_t length_max(const struct work *work)
{
	const struct qp *qp = work->qp;
	const struct settings *settings = &qp->object.context->settings;

	if (work->wqe.kind & WQE_INLINE)
		return qp->sq.entry_size > NARROW_WQE_SIZE ? WIDE_INLINE_MAX : NARROW_INLINE_MAX;
	if (operation_of(work) != OP_SEND)
		return settings->max_rdma;
	return qp->is_datagram ? MIN(DATAGRAM_MAX, settings->max_message) : settings->max_message;
}

/* Sets the length of @work, and the place of each local buffer. */
static int check_locally(struct work *work, struct place places[SEND_SGES_MAX])
{
	const struct wqe *wqe = &work->wqe;
	const struct buffer *buffers = local_buffers(work);
	bool is_rdma = operation_of(work) != OP_SEND;
	uint32_t count = wqe->kind & WQE_INLINE ? 0 : wqe->count;
	uint64_t length = wqe->kind & WQE_INLINE ? wqe->count : 0;

	if (!is_supported(work))
		return STATUS_UNSUPPORTED;
	if ((wqe->control & WQE_WHOLE_AND_SIGNALLED) != WQE_WHOLE_AND_SIGNALLED ||
	    count > SEND_SGES_MAX || (is_rdma && !(wqe->kind & WQE_INLINE) && count != 1))
		return STATUS_QP_FAULT;
	for (uint32_t i = 0; i < count; i++)
		length += buffers[i].length;
	if (length > length_max(work) || (is_rdma && length != wqe->buffers[0].length))
		return STATUS_TOO_LONG;
	for (uint32_t i = 0; i < count; i++)
		if (!mr_translate(work->qp->pd, &buffers[i], local_access(work), &places[i]))
			return STATUS_BAD_LKEY;
	work->length = (uint32_t)length;
	return STATUS_OK;
}

static int meet_silence(struct work *work, const struct route *route)
{
	work->responder = NULL;
	if (wait_in_silence(work))
		return PENDING;
	return route->has_answered ? STATUS_STOPPED_ANSWERING : STATUS_NEVER_ANSWERED;
}

static bool is_timed(const struct work *work)
{
	return work->qp->object.context->settings.slowdown;
}

static int cross_link(struct work *work, const struct qp *target)
{
	if (operation_of(work) == OP_READ)
		flow_join(work, target->object.context, work->qp->object.context);
	else
		flow_join(work, work->qp->object.context, target->object.context);
	return PENDING;
}

static void retry_for_receive(struct work *work)
{
	schedule_after(work, RNR_PAUSE + 2 * timing_latency(work->qp->object.context));
}

static int claim_receive(struct work *work, struct qp *target, struct receive *receive)
{
	uint8_t retries = work->qp->is_datagram ? 0 : work->qp->rnr_retry;

	if (!work->is_refused && (retries != RNR_RETRY_FOREVER || schedule_is_next(target, work)) &&
	    rq_take(target, receive))
		return STATUS_OK;
	if (work->outruns_failure) {
		/* Its next try meets the silence. */
		work->outruns_failure = work->may_outrun_failure = false;
		retry_for_receive(work);
		return PENDING;
	}
	tally(work->qp->object.context, COUNT_RNR, !work->refusals);
	if (retries != RNR_RETRY_FOREVER) {
		if (work->refusals++ == retries)
			return STATUS_NOT_READY;
		retry_for_receive(work);
		return PENDING;
	}
	if (work->is_refused)
		retry_for_receive(work);
	else
		schedule_park(target, work);
	work->is_refused = false;
	work->refusals = 1;
	return PENDING;
}

static void announce(const struct work *work, struct qp *target, struct cqe *cqe, uint32_t length)
{
	const struct device *source = work->qp->object.context->device;
	const struct route *back = route_toward(target->pd, source);

	cqe->flags |= operation_of(work) << CQE_OPERATION_SHIFT;
	cqe->length = (uint16_t)length;
	cqe->length_high = (uint16_t)(length >> 16);
	cqe->source_qpn = work->qp->number;
	cqe->ah = back ? back->number : UNKNOWN_AH;
	tally(work->qp->object.context, COUNT_UNKNOWN_SENDERS, !back);
	if (!back && target->rq.cq->has_sgid)
		gid_of(source->host, source->index, cqe->source_gid);
	if (work->wqe.kind & WQE_IMMEDIATE) {
		cqe->flags |= CQE_IMMEDIATE;
		cqe->immediate = work->wqe.immediate;
	}
	rq_complete(target, cqe);
}

static int remote_status(int err)
{
	if (!err)
		return STATUS_OK;
	return err == -ESRCH ? STATUS_NO_QP : STATUS_BAD_RKEY;
}

static int gather(const struct work *work, const struct place *places, uint8_t *bytes)
{
	const struct buffer *buffers = local_buffers(work);

	if (work->wqe.kind & WQE_INLINE) {
		memcpy(bytes, buffers, work->length);
		return STATUS_OK;
	}
	for (uint32_t i = 0; i < work->wqe.count; bytes += buffers[i++].length)
		if (dma_read(places[i], 0, bytes, buffers[i].length))
			return STATUS_BAD_LKEY;
	return STATUS_OK;
}

static int scatter(const struct qp *target, const struct receive *receive, uint32_t length)
{
	struct place places[RECEIVE_SGES_MAX];
	uint32_t room = 0, done = 0;
	int err = 0;

	for (uint32_t i = 0; i < receive->count; room += receive->buffers[i++].length)
		if (!mr_translate(target->pd, &receive->buffers[i], IBV_ACCESS_LOCAL_WRITE,
				  &places[i]))
			return STATUS_BAD_RKEY;
	if (length > room)
		return STATUS_RECEIVE_TOO_SMALL;
	for (uint32_t i = 0; i < receive->count && !err; i++) {
		uint32_t part = MIN(receive->buffers[i].length, length - done);

		err = dma_write(places[i], 0, staging + done, part);
		done += part;
	}
	return remote_status(err);
}

static int carry_send(struct work *work, struct qp *target, const struct place *places)
{
	uint32_t header = target->is_datagram ? DATAGRAM_HEADER_SIZE : 0;
	struct receive receive;
	struct cqe cqe = {0};
	int status;

	memset(staging, 0, header);
	if ((status = gather(work, places, staging + header)) ||
	    (status = claim_receive(work, target, &receive)))
		return status;
	status = scatter(target, &receive, header + work->length);
	cqe.id = receive.id;
	if (status)
		cqe.status = status == STATUS_RECEIVE_TOO_SMALL ? STATUS_TOO_LONG : STATUS_BAD_LKEY;
	if (status != STATUS_NO_QP)
		announce(work, target, &cqe, header + work->length);
	return status;
}

static uint32_t piece_max(const struct work *work)
{
	if (is_timed(work))
		return work->piece;
	return work->moved ? PIECE_MAX : FIRST_PIECE_MAX;
}

static int move_piece(struct work *work, struct place local, struct place remote)
{
	uint32_t left = work->length - work->moved;
	uint32_t size = MIN(left, piece_max(work));
	/* Bytes land in any order, so the end goes first: it must not be taken for a signal. */
	uint32_t offset = work->is_backward ? left - size : work->moved;
	int err;

	work->moved += size;
	if (work->wqe.kind & WQE_INLINE)
		return remote_status(dma_write(remote, 0, local_buffers(work), size));
	if (operation_of(work) == OP_WRITE) {
		if (dma_read(local, offset, staging, size))
			return STATUS_BAD_LKEY;
		return remote_status(dma_write(remote, offset, staging, size));
	}
	err = dma_read(remote, offset, staging, size);
	if (err)
		return remote_status(err);
	return dma_write(local, offset, staging, size) ? STATUS_BAD_LKEY : STATUS_OK;
}

static bool are_compatible(const struct work *work, const struct qp *target)
{
	const struct settings *near = &work->qp->object.context->settings;
	const struct settings *far = &target->object.context->settings;

	if (work->wqe.kind & WQE_IMMEDIATE &&
	    work->qp->takes_unsolicited != target->takes_unsolicited)
		return false;
	return (near->part_id == FIRST_GENERATION) == (far->part_id == FIRST_GENERATION);
}

static int carry_rdma(struct work *work, struct qp *target, struct place local)
{
	uint32_t access =
		operation_of(work) == OP_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	struct receive receive = {0};
	struct cqe cqe = {0};
	struct place remote;
	int status;

	if (!are_compatible(work, target))
		return STATUS_MISMATCH;
	if (!route_toward(target->pd, work->qp->object.context->device))
		return STATUS_UNKNOWN_REQUESTER;
	if (!mr_translate(target->pd, &work->wqe.buffers[0], access, &remote))
		return STATUS_BAD_RKEY;
	if ((status = move_piece(work, local, remote)))
		return status;
	if (work->moved < work->length) {
		if (is_timed(work))
			return cross_link(work, target);
		schedule_bulk(work);
		return PENDING;
	}
	if (!(work->wqe.kind & WQE_IMMEDIATE))
		return STATUS_OK;
	if (target->takes_unsolicited) {
		cqe.flags = CQE_UNSOLICITED;
		tally(work->qp->object.context, COUNT_UNSOLICITED, 1);
	} else if ((status = claim_receive(work, target, &receive))) {
		return status;
	}
	cqe.id = receive.id;
	announce(work, target, &cqe, work->length);
	return STATUS_OK;
}

static bool is_listening(const struct qp *target, const struct qp *sender)
{
	return target && target->is_datagram == sender->is_datagram &&
	       target->state >= IBV_QPS_RTR && target->state <= IBV_QPS_SQD &&
	       !target->object.context->is_broken;
}

static void count_carried(const struct work *work)
{
	const struct context *context = work->qp->object.context;

	tally(context, COUNT_SENDS + 2 * operation_of(work), 1);
	tally(context, COUNT_SEND_BYTES + 2 * operation_of(work), work->length);
	tally(context, COUNT_INLINE, !!(work->wqe.kind & WQE_INLINE));
	tally(context, COUNT_IMMEDIATES, !!(work->wqe.kind & WQE_IMMEDIATE));
}

static int carry(struct work *work, struct route *route, const struct place *places)
{
	const struct context *context = work->qp->object.context;
	struct qp *target = number_owner(&route->target->qps, work->wqe.qpn);
	int status;

	if (!gets_through(work, route))
		return meet_silence(work, route);
	work->silent_since = 0;
	work->responder = route->target;
	route->has_answered = true;
	if (!is_listening(target, work->qp))
		return STATUS_NO_QP;
	if (target->qkey != work->wqe.qkey) {
		tally(context, COUNT_DROPPED, !context->settings.faults.wrong_qkey_status);
		return (int)context->settings.faults.wrong_qkey_status;
	}
	if (is_timed(work) && !work->has_crossed)
		return cross_link(work, target);
	status = operation_of(work) == OP_SEND ? carry_send(work, target, places)
					       : carry_rdma(work, target, places[0]);
	if (!status)
		count_carried(work);
	return status;
}

void transfer(struct work *work)
{
	struct qp *qp = work->qp;
	struct route *route = route_numbered(qp->pd, work->wqe.ah);
	struct place places[SEND_SGES_MAX] = {0};
	int status = check_locally(work, places);

	if (!work->has_started) {
		work->has_started = true;
		tally(qp->object.context, COUNT_REORDERED, work->serial < qp->latest_started);
		qp->latest_started = MAX(qp->latest_started, work->serial);
	}
	if (!status)
		status = route && route->serial == work->route_serial ? carry(work, route, places)
								      : STATUS_BAD_AH;
	/* Nobody answers a datagram, so its sender hears of local errors only. */
	if (qp->is_datagram && status >= STATUS_BAD_RKEY) {
		tally(qp->object.context, COUNT_DROPPED, 1);
		status = STATUS_OK;
	}
	if (status != PENDING)
		schedule_completion(work, (uint8_t)status);
}
