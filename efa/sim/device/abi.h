/*
 * EFA's part of each command and reply. <rdma/efa-abi.h> has these too, but only as far as the
 * installed release knew them, and the device must serve later ones.
 */
#ifndef EFASIM_ABI_H
#define EFASIM_ABI_H

#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdint.h>

#define CONTEXT_ANSWERS_QUERY_AND_AH 3

struct context_reply {
	uint32_t mask;
	uint32_t answers;
	uint16_t sub_cqs;
	uint16_t narrow_inline_max;
	uint32_t sq_bytes_max;
	uint16_t batch_max;
	uint16_t sq_depth_min;
	uint16_t inline_max;
};

struct device_reply {
	uint32_t mask;
	uint32_t sq_depth_max, rq_depth_max;
	uint16_t send_sges_max, receive_sges_max;
	uint32_t rdma_max;
	uint32_t capabilities;
};

/* For a PD and for an AH. */
struct number_reply {
	uint32_t mask;
	uint16_t number;
};

enum {
	CQ_WITH_CHANNEL = 1 << 0,
	CQ_WITH_SGID = 1 << 1,
	CQ_WITH_WIDE_ID = 1 << 2,
};

struct cq_request {
	uint32_t mask;
	uint32_t entry_size;
	uint16_t sub_cqs;
	uint8_t flags;
};

#define CQ_HAS_DOORBELL 1

struct cq_reply {
	uint32_t mask, reserved;
	uint64_t ring_key, ring_size;
	uint16_t number;
	uint32_t doorbell_offset;
	uint64_t doorbell_key;
};

#define QP_TYPE_UD 4
#define QP_TYPE_DRIVER 255

enum {
	QP_WITH_UNSOLICITED = 1 << 0,
	QP_WITH_WIDE_ID = 1 << 1,
};

struct qp_request {
	uint32_t mask;
	uint32_t rq_bytes, sq_bytes;
	uint32_t driver_type;
	uint16_t flags;
	uint8_t service_level;
};

struct qp_reply {
	uint32_t mask;
	uint32_t rq_doorbell_offset, sq_doorbell_offset, sq_offset;
	uint64_t rq_key, rq_size;
	uint64_t rq_doorbell_key, sq_doorbell_key, sq_key;
	uint16_t send_sub_cq, receive_sub_cq;
};

#endif
