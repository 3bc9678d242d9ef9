/* Opening a device, asking what it can do, and making the queues. */
#include "efa/device.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "efa/rdma_core.h"
#include "efa/sysfs.h"
#include "reactor/clock.h"
#include "reactor/fork.h"

#define PORT 1
/* The firmware's own tries at a receiver that is not ready, before weft backs off. */
#define RNR_RETRIES 3
#define FILLERS_AT_ONCE 16U
#define FLUSH_TIMEOUT (20 * WEFT_MS)

/*
 * Later releases of rdma-core gave these a meaning. Both fields were reserved bytes of the same
 * structs, which an earlier library leaves zero, so a build on old headers can still use them.
 */
#define CAN_WRITE (1 << 3)
#define WITH_INLINE_WRITE (1 << 1)
#define WIDE_INLINE_AT (offsetof(struct efadv_device_attr, inline_buf_size) + sizeof(uint16_t))
#define QP_FLAGS_AT (offsetof(struct efadv_qp_init_attr, driver_qp_type) + sizeof(uint32_t))

static int fail_verb(const struct weft_efa_device *device, const char *what, int code)
{
	bool full = code == ENOMEM || code == ENOSPC;

	if (code == EMFILE) {
		errno = code;
		return weft_fail_errno(what);
	}
	/* To the caller, -EINVAL would be a bad setting. */
	return weft_fail(code && code != EINVAL ? -code : -EIO, "%s: %s: %s%s",
			 weft_efa_device_name(device), what, strerror(code),
			 full ? " (the device's processes may have used up its queues)" : "");
}

/* A descriptor that cannot be tracked has been closed. */
static bool track(int *fd)
{
	*fd = weft_fd_track(*fd);
	return *fd >= 0;
}

static void untrack(int fd)
{
	if (fd >= 0)
		weft_fd_untrack(fd);
}

static int query(struct weft_efa_device *device)
{
	struct efadv_device_attr efa;
	struct ibv_device_attr general;
	struct ibv_port_attr port = {0};
	uint16_t wide_inline;
	int code;

	if ((code = weft_verbs.efadv_query_device(device->context, &efa, sizeof(efa))) ||
	    (code = weft_verbs.ibv_query_device(device->context, &general)) ||
	    (code = weft_verbs.ibv_query_port(device->context, PORT,
					      (struct _compat_ibv_port_attr *)&port)))
		return fail_verb(device, "querying it", code);
	if (weft_verbs.ibv_query_gid(device->context, PORT, 0, &device->gid))
		return fail_verb(device, "ibv_query_gid", errno);
	if (port.state != IBV_PORT_ACTIVE)
		return weft_fail(-ENETDOWN, "%s: its port is down", weft_efa_device_name(device));
	if (port.max_msg_sz < WEFT_EFA_PACKET_MAX)
		return weft_fail(-EMSGSIZE, "%s: its packets hold %u bytes, and weft needs %zu",
				 weft_efa_device_name(device), port.max_msg_sz,
				 WEFT_EFA_PACKET_MAX);
	memcpy(&wide_inline, (char *)&efa + WIDE_INLINE_AT, sizeof(wide_inline));
	if (efa.max_rdma_size >= sizeof(uint64_t))
		device->abilities =
			(efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ ? WEFT_EFA_READS : 0) |
			(efa.device_caps & CAN_WRITE ? WEFT_EFA_WRITES : 0);
	device->gives_up = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
	device->part = general.vendor_part_id;
	device->registration_max = general.max_mr_size;
	device->rdma_max = efa.max_rdma_size;
	device->inline_max = efa.inline_buf_size;
	device->wide_inline_max = wide_inline;
	device->sends_max = efa.max_sq_wr;
	device->receives_max = efa.max_rq_wr;
	device->completions_max = (uint32_t)general.max_cqe;
	return 0;
}

/* The file reads "100 Gb/sec (4X EDR)", or "2.5 Gb/sec". strtod() would heed the locale. */
static uint64_t read_rate(const struct ibv_device *which)
{
	char text[64], *at;

	if (!weft_sysfs_read(which->ibdev_path, "ports/1/rate", text, sizeof(text)))
		return 0;
	uint64_t unit = 1000000000, bits = strtoull(text, &at, 10) * unit;

	if (*at == '.')
		while (*++at >= '0' && *at <= '9')
			bits += (uint64_t)(*at - '0') * (unit /= 10);
	return bits / 8;
}

int weft_efa_device_open(struct weft_efa_device *device, struct ibv_device *which)
{
	*device = (struct weft_efa_device){.rate = read_rate(which)};
	weft_list_init(&device->ahs);
	/* On older kernels a fork would otherwise move registered pages away from the device. */
	if (weft_verbs.ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		weft_verbs.ibv_fork_init();
	weft_fork_lock();
	device->context = weft_verbs.ibv_open_device(which);
	bool tracked = device->context && track(&device->context->cmd_fd);

	if (device->context && !track(&device->context->async_fd))
		tracked = false;
	weft_fork_unlock();
	if (!device->context && errno == EMFILE)
		return weft_fail_errno("ibv_open_device");
	if (!device->context)
		return weft_fail(errno == EINVAL || !errno ? -EIO : -errno,
				 "%s: cannot open /dev/infiniband/%s: %s", which->name,
				 which->dev_name, strerror(errno));
	int err = tracked ? query(device) : weft_fail_memory();

	if (err)
		return err;
	device->pd = weft_verbs.ibv_alloc_pd(device->context);
	if (!device->pd)
		return fail_verb(device, "ibv_alloc_pd", errno);
	/* One thread at a time owns an endpoint, so the queues need no locks. */
	if (!weft_efa_faults_of(device->context).lacks_barrier)
		device->thread_domain =
			ibv_alloc_td(device->context, &(struct ibv_td_init_attr){0});
	if (device->thread_domain)
		device->lockless_pd = ibv_alloc_parent_domain(
			device->context, &(struct ibv_parent_domain_init_attr){
						 .pd = device->pd, .td = device->thread_domain});
	return 0;
}

static void close_channel(struct weft_efa_device *device)
{
	if (!device->channel)
		return;
	untrack(device->channel->fd);
	weft_verbs.ibv_destroy_comp_channel(device->channel);
	device->channel = NULL;
}

static struct ibv_cq_ex *try_cq(const struct weft_efa_device *device, uint32_t depth)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = depth,
		.channel = device->channel,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_SRC_QP |
			    IBV_WC_EX_WITH_SLID,
		.comp_mask = device->lockless_pd ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
		.parent_domain = device->lockless_pd,
	};

	/* Not efadv_create_cq(): rdma-core 59.0 and 60.0 refuse the struct of earlier headers. */
	return ibv_create_cq_ex(device->context, &attr);
}

static int make_cq(struct weft_efa_device *device, uint32_t depth)
{
	device->channel = weft_verbs.ibv_create_comp_channel(device->context);
	if (!device->channel)
		return fail_verb(device, "ibv_create_comp_channel", errno);
	if (!track(&device->channel->fd) || fcntl(device->channel->fd, F_SETFL, O_NONBLOCK))
		return fail_verb(device, "its completion channel", errno);
	device->cq = try_cq(device, depth);
	/* Nothing but trying tells whether the device has completion channels. */
	if (!device->cq && errno == EOPNOTSUPP) {
		close_channel(device);
		device->cq = try_cq(device, depth);
	}
	return device->cq ? 0 : fail_verb(device, "creating a completion queue", errno);
}

static bool try_qp(struct weft_efa_device *device, uint32_t sends, uint32_t receives, bool wide)
{
	bool writes = device->abilities & WEFT_EFA_WRITES;
	uint32_t inline_max = wide ? device->wide_inline_max : device->inline_max;
	uint16_t flags = wide && writes ? WITH_INLINE_WRITE : 0;
	struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(device->cq),
		.recv_cq = ibv_cq_ex_to_cq(device->cq),
		.cap = {sends, receives, .max_send_sge = 1, .max_recv_sge = 1, inline_max},
		.qp_type = IBV_QPT_DRIVER,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = device->lockless_pd ? device->lockless_pd : device->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	if (device->abilities & WEFT_EFA_READS)
		attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
	if (writes)
		attr.send_ops_flags |=
			IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	memcpy((char *)&efa + QP_FLAGS_AT, &flags, sizeof(flags));
	device->qp = weft_verbs.efadv_create_qp_ex(device->context, &attr, &efa, sizeof(efa));
	if (!device->qp)
		return false;
	device->poster = weft_verbs.ibv_qp_to_qp_ex(device->qp);
	device->send_depth = attr.cap.max_send_wr;
	device->inline_max = inline_max;
	device->inline_writes = flags;
	return true;
}

static int start_qp(struct weft_efa_device *device, uint32_t qkey)
{
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .qkey = qkey, .port_num = PORT};
	struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
	struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS, .rnr_retry = RNR_RETRIES};
	int code;

	if ((code = weft_verbs.ibv_modify_qp(device->qp, &init,
					     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
						     IBV_QP_QKEY)) ||
	    (code = weft_verbs.ibv_modify_qp(device->qp, &receiving, IBV_QP_STATE)) ||
	    (code = weft_verbs.ibv_modify_qp(device->qp, &sending,
					     IBV_QP_STATE | IBV_QP_SQ_PSN |
						     (device->gives_up ? IBV_QP_RNR_RETRY : 0))))
		return fail_verb(device, "starting its queue pair", code);
	return 0;
}

static int make_qp(struct weft_efa_device *device, uint32_t sends, uint32_t receives, uint32_t qkey)
{
	bool wide = device->wide_inline_max > device->inline_max;

	if (!(wide && try_qp(device, sends, receives, true)) &&
	    !try_qp(device, sends, receives, false))
		return fail_verb(device, "creating a queue pair", errno);
	return start_qp(device, qkey);
}

int weft_efa_device_start(struct weft_efa_device *device, uint32_t sends, uint32_t receives,
			  uint32_t qkey)
{
	/* This takes the loader's lock, which must not be waited for under the fork lock. */
	bool leaks_doorbell = weft_efa_faults_of(device->context).leaks_doorbell;

	weft_fork_lock();
	char *mapped_before = leaks_doorbell ? weft_efa_list_mappings(device->context) : NULL;
	/* Listing the mappings again takes a descriptor, which the channel must leave. */
	int spare = fcntl(device->context->cmd_fd, F_DUPFD_CLOEXEC, 0);
	int err = spare < 0 ? fail_verb(device, "creating its queues", errno)
			    : make_cq(device, sends + receives);

	if (spare >= 0)
		close(spare);
	if (!err && mapped_before)
		device->doorbell = weft_efa_find_new_doorbell(device->context, mapped_before);
	free(mapped_before);
	if (!err && !(err = make_qp(device, sends, receives, qkey)))
		weft_efa_keep_queues_from_children(device->context);
	weft_fork_unlock();
	return err;
}

/* Empty sends, which a queue pair in the error state flushes. */
static int post_fillers(struct weft_efa_device *device, uint32_t count)
{
	/* rdma-core posts nothing to a queue pair that it knows to be in the error state. */
	device->qp->state = IBV_QPS_RTS;
	ibv_wr_start(device->poster);
	device->poster->wr_id = 0;
	device->poster->wr_flags = IBV_SEND_SIGNALED;
	for (uint32_t i = 0; i < count; i++) {
		ibv_wr_send(device->poster);
		ibv_wr_set_inline_data(device->poster, "", 0);
	}
	int code = ibv_wr_complete(device->poster);

	if (code)
		return fail_verb(device, "flushing its queue pair", code);
	device->posted += count;
	device->fillers = count;
	return 0;
}

static int await_fillers(struct weft_efa_device *device, uint64_t deadline)
{
	while (device->fillers) {
		if (!ibv_start_poll(device->cq, &(struct ibv_poll_cq_attr){0})) {
			ibv_end_poll(device->cq);
			device->fillers--;
		} else if (weft_clock_now() < deadline) {
			sched_yield();
		} else {
			return fail_verb(device, "flushing its queue pair", ETIMEDOUT);
		}
	}
	return 0;
}

/*
 * Requests carry a phase bit, which flips with each lap of the send queue. RESET takes rdma-core
 * back to the queue's start but leaves its phase, and no source says what the device expects then.
 * On an even lap, both answers agree.
 */
static int finish_odd_lap(struct weft_efa_device *device)
{
	uint64_t deadline = weft_clock_now() + FLUSH_TIMEOUT;
	int err = await_fillers(device, deadline);

	while (!err && device->posted & device->send_depth) {
		uint32_t left = device->send_depth - device->posted % device->send_depth;

		if (!(err = post_fillers(device, weft_min(left, FILLERS_AT_ONCE))))
			err = await_fillers(device, deadline);
	}
	return err;
}

int weft_efa_device_restart(struct weft_efa_device *device, uint32_t qkey)
{
	struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
	int err = finish_odd_lap(device);

	if (err)
		return err;
	int code = weft_verbs.ibv_modify_qp(device->qp, &reset, IBV_QP_STATE);

	if (code)
		return fail_verb(device, "resetting its queue pair", code);
	device->posted = 0;
	return start_qp(device, qkey);
}

static void destroy_cq(struct weft_efa_device *device)
{
	weft_fork_lock();
	bool destroyed = !weft_verbs.ibv_destroy_cq(ibv_cq_ex_to_cq(device->cq));

	/* First, so that there is a descriptor for listing the mappings. */
	close_channel(device);
	if (destroyed && device->doorbell)
		weft_efa_unmap_if_left(device->context, device->doorbell);
	weft_fork_unlock();
	free(device->doorbell);
	device->doorbell = NULL;
}

/* Destroys both: rdma-core would give a leftover completion to the QP number's next owner. */
void weft_efa_device_stop(struct weft_efa_device *device)
{
	if (device->qp)
		weft_verbs.ibv_destroy_qp(device->qp);
	if (device->cq)
		destroy_cq(device);
	device->qp = NULL;
	device->cq = NULL;
}

void weft_efa_device_close(struct weft_efa_device *device)
{
	if (!device->context)
		return;
	weft_efa_device_stop(device);
	if (device->lockless_pd)
		weft_verbs.ibv_dealloc_pd(device->lockless_pd);
	if (device->thread_domain)
		ibv_dealloc_td(device->thread_domain);
	if (device->pd)
		weft_verbs.ibv_dealloc_pd(device->pd);
	weft_fork_lock();
	close_channel(device);
	untrack(device->context->cmd_fd);
	untrack(device->context->async_fd);
	weft_verbs.ibv_close_device(device->context);
	weft_fork_unlock();
	device->context = NULL;
}
