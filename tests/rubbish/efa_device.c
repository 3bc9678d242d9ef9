#include "efa_device.h"

#include "efa/choose.h"

#define DEPTH 32
#define QUEUE_MAX 1024

struct fake_device fake_device;

struct queue {
	struct ibv_wc at[QUEUE_MAX];
	unsigned head, tail;
};

static struct {
	struct ibv_device device;
	struct ibv_context context;
	struct ibv_cq_ex cq;
	struct ibv_wc current;
	struct ibv_qp_ex qp;
	struct ibv_sge buffers[QUEUE_MAX]; /* Of `receives`. */
	struct queue receives, arrivals, results;
	enum ibv_wr_opcode opcode;
} me;

static struct ibv_wc *push(struct queue *queue)
{
	check(queue->tail - queue->head < QUEUE_MAX);
	return memset(&queue->at[queue->tail++ % QUEUE_MAX], 0, sizeof(*queue->at));
}

static bool pop(struct queue *queue, struct ibv_wc *out)
{
	if (queue->head == queue->tail)
		return false;
	*out = queue->at[queue->head++ % QUEUE_MAX];
	return true;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	if (!pop(&me.arrivals, &me.current) &&
	    (fake_device.stalled || !pop(&me.results, &me.current)))
		return ENOENT;
	cq->wr_id = me.current.wr_id;
	cq->status = me.current.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	(void)attr;
	return next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq)
{
	(void)cq;
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *cq)                                             \
	{                                                                                          \
		(void)cq;                                                                          \
		return me.current.field;                                                           \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(uint32_t, src_qp)
READER(uint32_t, slid)
READER(__be32, imm_data)

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	(void)qp, (void)refused;
	for (; request; request = request->next) {
		me.buffers[me.receives.tail % QUEUE_MAX] = *request->sg_list;
		push(&me.receives)->wr_id = request->wr_id;
	}
	return 0;
}

static void *pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static struct ibv_wc *arrive(enum ibv_wc_opcode opcode, size_t size, uint32_t from)
{
	struct ibv_wc *done = push(&me.arrivals);

	pop(&me.receives, done);
	done->opcode = opcode;
	done->byte_len = (uint32_t)size;
	done->src_qp = from;
	return done;
}

void device_deliver(const void *packet, size_t size, uint32_t from)
{
	struct ibv_sge buffer = me.buffers[me.receives.head % QUEUE_MAX];

	if (me.receives.head == me.receives.tail)
		return;
	struct ibv_wc *done = arrive(IBV_WC_RECV, size, from);

	if (size <= buffer.length) {
		memcpy(pointer(buffer.addr), packet, size);
		return;
	}
	done->status = IBV_WC_LOC_LEN_ERR;
	done->vendor_err = WEFT_EFA_TOO_LONG;
}

void device_notify(uint32_t imm, uint32_t length)
{
	if (me.receives.head != me.receives.tail)
		arrive(IBV_WC_RECV_RDMA_WITH_IMM, length, IMPOSTOR_QPN)->imm_data = imm;
}

static void start(struct ibv_qp_ex *qp)
{
	(void)qp;
}

static int complete(struct ibv_qp_ex *qp)
{
	(void)qp;
	return 0;
}

static void start_send(struct ibv_qp_ex *qp)
{
	(void)qp;
	me.opcode = IBV_WR_SEND;
}

static void start_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	(void)qp, (void)key, (void)address;
	me.opcode = IBV_WR_RDMA_READ;
}

static void start_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	(void)qp, (void)key, (void)address;
	me.opcode = IBV_WR_RDMA_WRITE;
}

static void start_write_imm(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, __be32 imm)
{
	(void)imm;
	start_write(qp, key, address);
}

/* All the impostor's memory reads as zeros. */
static void set_data(struct ibv_qp_ex *qp, void *bytes, size_t size)
{
	static _Alignas(8) char copy[RDMA_MAX];
	const struct weft_efa_head *head = (void *)copy;

	(void)qp;
	check(size <= (me.opcode == IBV_WR_SEND ? WEFT_EFA_PACKET_MAX : RDMA_MAX));
	if (me.opcode == IBV_WR_RDMA_READ)
		memset(bytes, 0, size);
	memcpy(copy, bytes, size);
	if (me.opcode != IBV_WR_SEND)
		fake_device.rdma_bytes += size;
	else if (head->kind < WEFT_EFA_BYE)
		memcpy(&fake_device.last, copy, sizeof(fake_device.last));
	else if (head->kind >= WEFT_EFA_INLINE)
		fake_device.sent = head->sequence + 1;
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t size)
{
	(void)key;
	set_data(qp, pointer(address), size);
}

static void set_target(struct ibv_qp_ex *qp, struct ibv_ah *handle, uint32_t qpn, uint32_t qkey)
{
	struct ibv_wc *done = push(&me.results);

	(void)handle, (void)qpn, (void)qkey;
	done->wr_id = qp->wr_id;
	done->vendor_err = fake_device.status;
	done->status = fake_device.status ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS;
	fake_device.status = 0;
}

int weft_efa_device_open(struct weft_efa_device *device, struct ibv_device *which)
{
	me.receives.head = me.receives.tail;
	me.arrivals.head = me.arrivals.tail;
	me.results.head = me.results.tail;
	me.context = (struct ibv_context){which, {.post_recv = post_recv}};
	me.cq = (struct ibv_cq_ex){&me.context,
				   .start_poll = start_poll,
				   .next_poll = next_poll,
				   .end_poll = end_poll,
				   .read_opcode = read_opcode,
				   .read_vendor_err = read_vendor_err,
				   .read_byte_len = read_byte_len,
				   .read_src_qp = read_src_qp,
				   .read_slid = read_slid,
				   .read_imm_data = read_imm_data};
	me.qp = (struct ibv_qp_ex){.qp_base = {&me.context, .qp_num = VICTIM_QPN},
				   .wr_start = start,
				   .wr_complete = complete,
				   .wr_send = start_send,
				   .wr_rdma_read = start_read,
				   .wr_rdma_write = start_write,
				   .wr_rdma_write_imm = start_write_imm,
				   .wr_set_inline_data = set_data,
				   .wr_set_sge = set_sge,
				   .wr_set_ud_addr = set_target};
	*device = (struct weft_efa_device){
		.poster = &me.qp,
		.qp = &me.qp.qp_base,
		.cq = &me.cq,
		.context = &me.context,
		.abilities = play.options & NO_SINGLE_COPY ? 0 : WEFT_EFA_READS | WEFT_EFA_WRITES,
		.registration_max = UINT32_MAX,
		.rdma_max = RDMA_MAX,
		.inline_max = 32,
		.sends_max = DEPTH,
		.receives_max = DEPTH,
		.completions_max = QUEUE_MAX,
		.gives_up = true};
	weft_list_init(&device->ahs);
	return 0;
}

int weft_efa_device_start(struct weft_efa_device *device, uint32_t sends, uint32_t receives,
			  uint32_t qkey)
{
	(void)device, (void)sends, (void)receives, (void)qkey;
	return 0;
}

int weft_efa_device_restart(struct weft_efa_device *device, uint32_t qkey)
{
	(void)device, (void)qkey;
	return 0;
}

void weft_efa_device_stop(struct weft_efa_device *device)
{
	(void)device;
	me.receives.head = me.receives.tail;
}

void weft_efa_device_close(struct weft_efa_device *device)
{
	(void)device;
}

int weft_efa_choose(struct ibv_device **all, const char *wanted, struct weft_efa_choice *choice)
{
	(void)all, (void)wanted;
	*choice = (struct weft_efa_choice){{&me.device}, .count = 1, .rails = 1};
	return 0;
}

void weft_efa_describe_devices(const struct weft_efa_choice *choice,
			       const struct weft_efa_device *const *opened, unsigned count,
			       char *text, size_t size)
{
	(void)choice, (void)opened, (void)count;
	snprintf(text, size, "a stand-in");
}

int weft_efa_list_devices(struct ibv_device ***all)
{
	*all = NULL;
	return 0;
}

/* These two are allocated so that a leak shows, and by strdup() so that they are not counted. */
static void *make(size_t size)
{
	char filler[128] = {0};

	check(size < sizeof(filler));
	return memset(strdup(memset(filler, 1, size)), 0, size);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			     unsigned access)
{
	(void)pd, (void)addr, (void)length, (void)iova, (void)access;
	return make(sizeof(struct ibv_mr));
}

static int dereg_mr(struct ibv_mr *mr)
{
	free(mr);
	return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	(void)pd, (void)attr;
	return make(sizeof(struct ibv_ah));
}

static int destroy_ah(struct ibv_ah *ah)
{
	free(ah);
	return 0;
}

static int query_ah(struct ibv_ah *ibvah, struct efadv_ah_attr *attr, uint32_t inlen)
{
	(void)ibvah;
	memset(attr, 0, inlen);
	return 0;
}

static enum ibv_fork_status is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

struct weft_verbs weft_verbs = {.ibv_reg_mr_iova2 = reg_mr,
				.ibv_dereg_mr = dereg_mr,
				.ibv_create_ah = create_ah,
				.ibv_destroy_ah = destroy_ah,
				.efadv_query_ah = query_ah,
				.ibv_is_fork_initialized = is_fork_initialized};
