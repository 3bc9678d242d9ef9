/* The life of a queue pair. */
#include "device.h"

#define RQ_DOORBELL_OFFSET 64
#define QKEY_PRIVILEGED (UINT32_C(1) << 31)

static LIST_HEAD(, qp) qps;

static int check_type(const struct settings *settings, const struct ib_uverbs_create_qp *in,
		      const struct qp_request *efa_in)
{
	uint16_t flags = 0;

	if (settings_have(settings, FEATURE_UNSOLICITED))
		flags |= QP_WITH_UNSOLICITED;
	if (settings_have(settings, FEATURE_WIDE_ID))
		flags |= QP_WITH_WIDE_ID;
	if (in->qp_type != QP_TYPE_UD && (in->qp_type != QP_TYPE_DRIVER || efa_in->driver_type))
		return -EOPNOTSUPP;
	return in->is_srq || efa_in->flags & ~flags ? -EOPNOTSUPP : 0;
}

static bool has_sound_sizes(const struct settings *settings, const struct ib_uverbs_create_qp *in,
			    const struct qp_request *efa_in)
{
	uint64_t narrow_bytes = (uint64_t)in->max_send_wr * NARROW_WQE_SIZE;

	if (efa_in->sq_bytes != narrow_bytes &&
	    (efa_in->sq_bytes != 2 * narrow_bytes || !settings_have(settings, FEATURE_WIDE_WQE)))
		return false;
	return in->max_send_wr >= sq_depth_min(settings) && powerof2(in->max_send_wr) &&
	       efa_in->sq_bytes <= settings->max_sq * NARROW_WQE_SIZE &&
	       powerof2(efa_in->rq_bytes) &&
	       efa_in->rq_bytes <= settings->max_rq * sizeof(struct receive_descriptor) &&
	       in->max_send_sge <= SEND_SGES_MAX && in->max_recv_sge <= RECEIVE_SGES_MAX &&
	       in->max_inline_data <= inline_max(settings);
}

static void attach(struct queue *queue, struct cq *cq, uint32_t requests)
{
	queue->cq = cq;
	cq->object.users++;
	cq->demand += requests;
}

static void detach(struct queue *queue, uint32_t requests)
{
	queue->cq->object.users--;
	queue->cq->demand -= requests;
}

static void lay_out(struct qp *qp, const struct qp_request *efa_in, struct qp_reply *efa_out)
{
	uint64_t sq_at = whole_pages(1), rq_at = sq_at + whole_pages(efa_in->sq_bytes);

	qp->sq.ring = qp->area.bytes + sq_at;
	qp->sq.doorbell = (_Atomic uint32_t *)qp->area.bytes;
	qp->sq.depth = qp->capacity.max_send_wr;
	qp->sq.entry_size = efa_in->sq_bytes / qp->sq.depth;
	qp->rq.ring = qp->area.bytes + rq_at;
	qp->rq.doorbell = (_Atomic uint32_t *)(qp->area.bytes + RQ_DOORBELL_OFFSET);
	qp->rq.entry_size = sizeof(struct receive_descriptor);
	qp->rq.depth = efa_in->rq_bytes / qp->rq.entry_size;
	*efa_out = (struct qp_reply){
		.rq_doorbell_offset = RQ_DOORBELL_OFFSET,
		.rq_key = qp->area.key + rq_at,
		.rq_size = qp->area.size - rq_at,
		.rq_doorbell_key = qp->area.key,
		.sq_doorbell_key = qp->area.key,
		.sq_key = qp->area.key + sq_at,
	};
}

int qp_create(struct command *command)
{
	const struct ib_uverbs_create_qp *in = command->in;
	const struct qp_request *efa_in = command->efa_in;
	struct context *context = command->context;
	struct device *device = context->device;
	struct pd *pd = object_find(context, KIND_PD, in->pd_handle);
	struct cq *send_cq = object_find(context, KIND_CQ, in->send_cq_handle);
	struct cq *receive_cq = object_find(context, KIND_CQ, in->recv_cq_handle);
	int err = check_type(&context->settings, in, efa_in);
	struct area area;
	struct qp *qp;

	if (err)
		return err;
	if (!pd || !send_cq || !receive_cq || !has_sound_sizes(&context->settings, in, efa_in))
		return -EINVAL;
	if (device->population[KIND_QP] >= context->settings.max_qp ||
	    area_map(context, &area, whole_pages(efa_in->sq_bytes) + efa_in->rq_bytes))
		return -ENOMEM;
	device->population[KIND_QP]++;
	if (context->settings.reuse_qpn)
		device->qps.next = 0;
	qp = object_new(context, KIND_QP, sizeof(*qp));
	qp->number = (uint16_t)number_take(&device->qps, (uint32_t)context->settings.max_qp, qp);
	qp->pd = pd;
	qp->area = area;
	qp->capacity = (struct ibv_qp_cap){in->max_send_wr, in->max_recv_wr, in->max_send_sge,
					   in->max_recv_sge, in->max_inline_data};
	qp->rnr_retry = RNR_RETRY_FOREVER;
	qp->is_datagram = in->qp_type == QP_TYPE_UD;
	qp->takes_unsolicited = efa_in->flags & QP_WITH_UNSOLICITED;
	qp->has_wide_ids = efa_in->flags & QP_WITH_WIDE_ID;
	TAILQ_INIT(&qp->parked);
	lay_out(qp, efa_in, command->efa_out);
	attach(&qp->sq, send_cq, in->max_send_wr);
	attach(&qp->rq, receive_cq, in->max_recv_wr);
	pd->object.users++;
	LIST_INSERT_HEAD(&qps, qp, link);
	*(struct ib_uverbs_create_qp_resp *)command->out = (struct ib_uverbs_create_qp_resp){
		qp->object.handle, qp->number,       in->max_send_wr,     in->max_recv_wr,
		in->max_send_sge,  in->max_recv_sge, in->max_inline_data,
	};
	return 0;
}

/* Its own requests end, and those that wait at it find out what has become of it. */
static void halt(struct qp *qp, enum ibv_qp_state state)
{
	qp->state = state;
	qps_unpark();
	schedule_withdraw(qp);
	flows_free(qp);
}

int qp_destroy(struct command *command)
{
	const struct ib_uverbs_destroy_qp *in = command->in;

	return object_destroy(command->context, KIND_QP, in->qp_handle);
}

void qp_release(struct object *object)
{
	struct device *device = object->context->device;
	struct qp *qp = (struct qp *)object;

	halt(qp, IBV_QPS_RESET);
	LIST_REMOVE(qp, link);
	detach(&qp->sq, qp->capacity.max_send_wr);
	detach(&qp->rq, qp->capacity.max_recv_wr);
	area_unmap(object->context, &qp->area);
	qp->pd->object.users--;
	device->qps.owners[qp->number] = NULL;
	device->population[KIND_QP]--;
}

static bool may_move(const struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	static const struct {
		enum ibv_qp_state from, to;
		uint32_t needed, optional;
	} moves[] = {
		{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
		{IBV_QPS_INIT, IBV_QPS_INIT, 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
		{IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
		{IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN,
		 IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY},
		{IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
		{IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
		{IBV_QPS_SQD, IBV_QPS_SQD, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
		{IBV_QPS_SQD, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
	};

	mask &= ~(uint32_t)IBV_QP_STATE;
	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET))
		return !mask;
	if (qp->is_datagram && mask & IBV_QP_RNR_RETRY)
		return false;
	for (size_t i = 0; i < COUNT(moves); i++)
		if (moves[i].from == qp->state && moves[i].to == to)
			return (mask & ~moves[i].optional) == moves[i].needed;
	return false;
}

static int check_modify(const struct qp *qp, const struct ib_uverbs_modify_qp *in,
			enum ibv_qp_state to)
{
	uint32_t mask = in->attr_mask;
	uint32_t known = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY |
			 IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN;

	if (settings_have(&qp->object.context->settings, FEATURE_RNR_RETRY))
		known |= IBV_QP_RNR_RETRY;
	if (mask & ~known)
		return -EOPNOTSUPP;
	if (!may_move(qp, to, mask) || (mask & IBV_QP_PORT && in->port_num != 1) ||
	    (mask & IBV_QP_CUR_STATE && in->cur_qp_state != qp->state) ||
	    (mask & IBV_QP_RNR_RETRY && in->rnr_retry > RNR_RETRY_FOREVER))
		return -EINVAL;
	if (qp->object.context->device->health == HEALTH_BROKEN && to != IBV_QPS_RESET &&
	    to != IBV_QPS_ERR)
		return -EIO;
	if (mask & IBV_QP_PKEY_INDEX && in->pkey_index)
		return -EOPNOTSUPP;
	return mask & IBV_QP_QKEY && in->qkey & QKEY_PRIVILEGED ? -EPERM : 0;
}

static void rewind_queues(struct qp *qp)
{
	memset(qp->sq.ring, 0, (size_t)qp->sq.depth * qp->sq.entry_size);
	*qp->sq.doorbell = *qp->rq.doorbell = 0;
	qp->sq.taken = qp->rq.taken = qp->overrun_at = 0;
}

int qp_modify(struct command *command)
{
	const struct ib_uverbs_modify_qp *in = command->in;
	struct qp *qp = object_find(command->context, KIND_QP, in->qp_handle);
	enum ibv_qp_state to;
	int err;

	if (!qp)
		return -EINVAL;
	to = in->attr_mask & IBV_QP_STATE ? (enum ibv_qp_state)in->qp_state : qp->state;
	err = check_modify(qp, in, to);
	if (err)
		return err;
	if (in->attr_mask & IBV_QP_QKEY)
		qp->qkey = in->qkey;
	if (in->attr_mask & IBV_QP_SQ_PSN)
		qp->psn = in->sq_psn;
	if (in->attr_mask & IBV_QP_RNR_RETRY)
		qp->rnr_retry = in->rnr_retry;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		halt(qp, to);
	if (to == IBV_QPS_RESET)
		rewind_queues(qp);
	qp->state = to;
	return 0;
}

int qp_query(struct command *command)
{
	const struct ib_uverbs_query_qp *in = command->in;
	const struct qp *qp = object_find(command->context, KIND_QP, in->qp_handle);

	if (!qp)
		return -EINVAL;
	if (in->attr_mask &
	    ~(uint32_t)(IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY |
			IBV_QP_SQ_PSN | IBV_QP_CAP | IBV_QP_RNR_RETRY))
		return -EOPNOTSUPP;
	*(struct ib_uverbs_query_qp_resp *)command->out = (struct ib_uverbs_query_qp_resp){
		.max_send_wr = qp->capacity.max_send_wr,
		.max_recv_wr = qp->capacity.max_recv_wr,
		.max_send_sge = qp->capacity.max_send_sge,
		.max_recv_sge = qp->capacity.max_recv_sge,
		.max_inline_data = qp->capacity.max_inline_data,
		.qkey = qp->qkey,
		.sq_psn = qp->psn,
		.qp_state = (uint8_t)qp->state,
		.cur_qp_state = (uint8_t)qp->state,
		.port_num = 1,
		.rnr_retry = qp->rnr_retry,
	};
	return 0;
}

bool qps_exist(void)
{
	return !LIST_EMPTY(&qps);
}

bool qps_poll(void)
{
	bool has_news = false;
	struct qp *qp;

	LIST_FOREACH (qp, &qps, link) {
		if (qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR)
			has_news |= sq_fetch(qp);
		if (qp->state == IBV_QPS_ERR)
			rq_flush(qp);
		if (!TAILQ_EMPTY(&qp->parked))
			schedule_unpark(qp, queue_backlog(&qp->rq));
	}
	return has_news;
}

void qps_unpark(void)
{
	struct qp *qp;

	LIST_FOREACH (qp, &qps, link) {
		schedule_unpark(qp, UINT32_MAX);
		flows_unpark(qp);
	}
}

void qps_break(const struct device *device)
{
	struct qp *qp;

	LIST_FOREACH (qp, &qps, link)
		if (qp->object.context->device == device && qp->state != IBV_QPS_RESET)
			halt(qp, IBV_QPS_ERR);
}
