#include "rig.h"

#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#define PATIENCE (60000 * MS)
#define QUIET_US 30000
#define WC_IS_UNSOLICITED (1 << 1)

/* libefa's structures, as far as the tests need them. */
struct later_qp_attr {
	uint64_t comp_mask;
	uint32_t driver_qp_type;
	uint16_t flags, reserved;
};

/* rdma-core 59.0 and 60.0 refuse a shorter one. */
struct later_cq_attr {
	uint64_t comp_mask, wc_flags;
	uint64_t rest[5];
};

struct later_cq {
	uint64_t comp_mask;
	void *read_sgid;
	bool (*is_unsolicited)(struct efadv_cq *cq);
};

void set_variables(const char *settings)
{
	char name[64] = "EFASIM_", value[64];
	int length;

	for (; settings &&
	       sscanf(settings, " %40[^=]=%63s%n", name + strlen("EFASIM_"), value, &length) == 2;
	     settings += length)
		check_ok(setenv(name, value, 1));
}

void set_faults(const char *settings)
{
	set_variables(settings);
	check_ok(weft_efasim_reload());
}

struct ibv_context *open_device(int index)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	char name[16];

	check(devices);
	snprintf(name, sizeof(name), "efa_%d", index);
	for (int i = 0; devices[i]; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), name))
			context = ibv_open_device(devices[i]);
	ibv_free_device_list(devices);
	return context;
}

struct ibv_cq_ex *make_cq(struct side *me, int depth)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)depth, .channel = me->channel, .wc_flags = IBV_WC_STANDARD_FLAGS};
	struct later_cq_attr efa = {0};

	if (me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID)
		efa.wc_flags |= EFADV_WC_EX_WITH_SGID;
	if (me->shape.qp_flags & QP_UNSOLICITED)
		efa.wc_flags |= WC_IS_UNSOLICITED;
	return efadv_create_cq(me->context, &attr, (void *)&efa, sizeof(efa));
}

struct ibv_qp *make_qp(struct side *me, uint32_t sends, uint32_t receives)
{
	struct later_qp_attr efa = {.flags = me->shape.qp_flags};
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(me->cq),
		.recv_cq = ibv_cq_ex_to_cq(me->cq),
		.cap = {sends, receives, 2, 2, me->shape.inline_max ? me->shape.inline_max : 32},
		.qp_type = me->shape.is_datagram ? IBV_QPT_UD : IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = me->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	};

	if (me->shape.is_datagram)
		return ibv_create_qp_ex(me->context, &attr);
	if (me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ)
		attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
	if (me->limits.device_caps & CAPS_WRITE)
		attr.send_ops_flags |=
			IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	return efadv_create_qp_ex(me->context, &attr, (void *)&efa, sizeof(efa));
}

struct ibv_ah *make_ah(struct ibv_pd *pd, union ibv_gid gid)
{
	return ibv_create_ah(pd,
			     &(struct ibv_ah_attr){.grh.dgid = gid, .is_global = 1, .port_num = 1});
}

int move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

int ready_qp(struct side *me)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = me->own.qkey, .rnr_retry = 3};
	int err = ibv_modify_qp(me->qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	if (err || (err = move_qp(me->qp, IBV_QPS_RTR)))
		return err;
	attr.qp_state = IBV_QPS_RTS;
	return ibv_modify_qp(me->qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN |
				     (me->shape.bounds_rnr ? IBV_QP_RNR_RETRY : 0));
}

void start_qp(struct side *me)
{
	check(me->qp = make_qp(me, DEPTH, me->shape.receives ? me->shape.receives : DEPTH));
	me->own.qkey++;
	check_ok(ready_qp(me));
	me->own.qpn = me->qp->qp_num;
}

void open_side(struct side *me, struct shape shape)
{
	unsigned access = IBV_ACCESS_LOCAL_WRITE;

	set_variables(shape.settings);
	me->shape = shape;
	check(me->context = open_device(shape.device));
	check_ok(efadv_query_device(me->context, &me->limits, sizeof(me->limits)));
	check(me->pd = ibv_alloc_pd(me->context));
	if (shape.has_channel)
		check(me->channel = ibv_create_comp_channel(me->context));
	check(me->cq = make_cq(me, shape.cq_depth ? shape.cq_depth : 2 * DEPTH));
	start_qp(me);
	if (me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ)
		access |= IBV_ACCESS_REMOTE_READ;
	if (me->limits.device_caps & CAPS_WRITE)
		access |= IBV_ACCESS_REMOTE_WRITE;
	me->memory = blank(MEMORY_SIZE);
	check(me->mr = ibv_reg_mr_iova2(me->pd, me->memory, MEMORY_SIZE, (uintptr_t)me->memory,
					access));
	check_ok(ibv_query_gid(me->context, 1, 0, &me->own.gid));
	me->own.rkey = me->mr->rkey;
	me->own.address = (uintptr_t)me->memory;
	me->own.pid = getpid();
}

void close_side(struct side *me)
{
	if (me->qp)
		check_ok(ibv_destroy_qp(me->qp));
	if (me->ah)
		check_ok(ibv_destroy_ah(me->ah));
	if (me->cq)
		check_ok(ibv_destroy_cq(ibv_cq_ex_to_cq(me->cq)));
	if (me->channel)
		check_ok(ibv_destroy_comp_channel(me->channel));
	if (me->mr)
		check_ok(ibv_dereg_mr(me->mr));
	check_ok(ibv_dealloc_pd(me->pd));
	check_ok(ibv_close_device(me->context));
	free(me->memory);
}

int try_post(struct side *me, struct request request)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(me->qp);
	uint64_t remote = me->other.address + request.offset;
	uint8_t *local = me->memory + request.offset;

	ibv_wr_start(qp);
	qp->wr_id = request.id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (request.opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (request.opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, request.immediate);
	else if (request.opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, me->other.rkey, remote);
	else if (request.opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, me->other.rkey, remote);
	else
		ibv_wr_rdma_write_imm(qp, me->other.rkey, remote, request.immediate);
	if (request.is_inline)
		ibv_wr_set_inline_data(qp, local, request.length);
	else
		ibv_wr_set_sge(qp, request.lkey ? request.lkey : me->mr->lkey, (uintptr_t)local,
			       (uint32_t)request.length);
	ibv_wr_set_ud_addr(qp, me->ah, me->other.qpn, me->other.qkey);
	return ibv_wr_complete(qp);
}

void post(struct side *me, struct request request)
{
	check_ok(try_post(me, request));
}

void post_receive(struct side *me, uint64_t id, size_t offset, size_t length)
{
	struct ibv_sge part = {(uintptr_t)me->memory + offset, (uint32_t)length, me->mr->lkey};
	struct ibv_recv_wr receive = {id, NULL, &part, 1}, *bad;

	check_ok(ibv_post_recv(me->qp, &receive, &bad));
}

bool poll_once(struct side *me, struct completion *completion)
{
	struct ibv_cq_ex *cq = me->cq;
	struct efadv_cq *efa = efadv_cq_from_ibv_cq_ex(cq);
	int err = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

	if (err == ENOENT)
		return false;
	check_ok(err);
	*completion = (struct completion){
		.id = cq->wr_id,
		.status = ibv_wc_read_vendor_err(cq),
		.length = ibv_wc_read_byte_len(cq),
		.immediate = ibv_wc_read_imm_data(cq),
		.ah = ibv_wc_read_slid(cq),
		.source_qpn = ibv_wc_read_src_qp(cq),
		.opcode = ibv_wc_read_opcode(cq),
		.has_immediate = ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM,
	};
	check_equal(cq->status == IBV_WC_SUCCESS, !completion->status);
	if (me->limits.device_caps & EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID)
		completion->has_gid = !efadv_wc_read_sgid(efa, &completion->gid);
	if (me->shape.qp_flags & QP_UNSOLICITED)
		completion->is_unsolicited = ((struct later_cq *)efa)->is_unsolicited(efa);
	ibv_end_poll(cq);
	return true;
}

uint64_t clock_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000 * MS + (uint64_t)time.tv_nsec;
}

struct completion await(struct side *me)
{
	uint64_t deadline = clock_ns() + PATIENCE;
	struct completion completion;

	while (!poll_once(me, &completion)) {
		check(clock_ns() < deadline);
		usleep(20);
	}
	return completion;
}

uint32_t status_of(struct side *me, struct request request)
{
	static uint64_t id = UINT64_C(1) << 60;
	struct completion completion;

	request.id = ++id;
	post(me, request);
	completion = await(me);
	check_equal(completion.id, id);
	return completion.status;
}

void check_quiet(struct side *me)
{
	struct completion completion;

	usleep(QUIET_US);
	check(!poll_once(me, &completion));
}
