/* One endpoint's use of a device: its queues and its address handles. */
#ifndef WEFT_EFA_DEVICE_H
#define WEFT_EFA_DEVICE_H

#include "core/base/list.h"
#include "efa/verbs.h"
#include "efa/wire.h"

/* A completion's vendor_err. The verbs status differs between releases of rdma-core. */
enum weft_efa_status {
	WEFT_EFA_OK = 0,
	WEFT_EFA_FLUSHED = 1,
	WEFT_EFA_QP_FAULT = 2,
	WEFT_EFA_UNSUPPORTED = 3,
	WEFT_EFA_BAD_HANDLE = 4,
	WEFT_EFA_BAD_LOCAL_KEY = 5,
	WEFT_EFA_TOO_LONG = 6,
	WEFT_EFA_BAD_REMOTE_KEY = 7,
	WEFT_EFA_RESET = 8,
	WEFT_EFA_NO_QP = 9,
	WEFT_EFA_RNR = 10,
	WEFT_EFA_SHORT_RECEIVE = 11,
	WEFT_EFA_ODD_REPLY = 12,
	WEFT_EFA_SILENT = 13,
	WEFT_EFA_UNKNOWN_TO_PEER = 14,
	WEFT_EFA_UNREACHABLE = 15,
	WEFT_EFA_MISMATCH = 18
};

struct weft_efa_device {
	struct ibv_qp_ex *poster;
	/* The caller adds each request that ibv_wr_complete() has taken, for a restart's sake. */
	uint32_t posted;
	uint32_t send_depth; /* A power of two. */
	uint32_t fillers;    /* A restart's own requests that have not completed. */
	struct ibv_qp *qp;
	struct ibv_cq_ex *cq;
	struct ibv_comp_channel *channel; /* NULL if the device has none. */
	struct ibv_pd *pd;
	struct ibv_td *thread_domain; /* These two spare the queues their locks; or NULL. */
	struct ibv_pd *lockless_pd;
	struct ibv_context *context;
	char *doorbell; /* Where the CQ's is mapped, if rdma-core may leave it so; or NULL. */
	struct weft_list ahs;

	union ibv_gid gid;
	uint32_t abilities; /* Of enum weft_efa_ability. */
	uint32_t part;
	uint64_t rate; /* Of its port, in bytes a second; or 0. */
	uint64_t registration_max;
	uint32_t rdma_max;
	uint32_t inline_max;
	uint32_t wide_inline_max;
	uint32_t sends_max, receives_max, completions_max;
	bool inline_writes;
	bool gives_up; /* Its RNR retries are finite, so such a send fails back to us. */
};

/* An address handle, shared by all links to one device. */
struct weft_efa_ah {
	struct weft_list link;
	union ibv_gid gid;
	struct ibv_ah *handle;
	uint16_t number; /* What completions call it. */
	unsigned users;
};

/* efa/device.c. After a failure of either step, weft_efa_device_close() tidies up. */

int weft_efa_device_open(struct weft_efa_device *device, struct ibv_device *which);
int weft_efa_device_start(struct weft_efa_device *device, uint32_t sends, uint32_t receives,
			  uint32_t qkey);
/*
 * Takes a queue pair that is in the error state back to RTS, with the same number and no receives.
 * Every request and receive must have completed and been polled, and device->posted must be right.
 * After a failure it may be called again.
 */
int weft_efa_device_restart(struct weft_efa_device *device, uint32_t qkey);
/* From here on the device touches no memory on behalf of this endpoint. */
void weft_efa_device_stop(struct weft_efa_device *device);
void weft_efa_device_close(struct weft_efa_device *device);

static inline const char *weft_efa_device_name(const struct weft_efa_device *device)
{
	return device->context->device->name;
}

/* efa/ah.c */

int weft_efa_ah_get(struct weft_efa_device *device, const uint8_t gid[16],
		    struct weft_efa_ah **out);
void weft_efa_ah_put(struct weft_efa_ah *ah);

/* efa/status.c */

/* Records the cause of @status and its likely remedy. Returns what the peer is lost with. */
int weft_efa_fail_status(unsigned status);

#endif
