/* What libefa and the device leave for each other in memory. All of it is little-endian. */
#ifndef EFASIM_LAYOUT_H
#define EFASIM_LAYOUT_H

#include <stdint.h>

#define NARROW_WQE_SIZE 64
#define NARROW_INLINE_MAX 32
#define WIDE_INLINE_MAX 80
#define SEND_SGES_MAX 2
#define RECEIVE_SGES_MAX 3
#define KEY_MASK 0xffffff
#define UNKNOWN_AH 0xffff
#define RNR_RETRY_FOREVER 7
#define DATAGRAM_HEADER_SIZE 40
#define DATAGRAM_MAX 4096

enum operation {
	OP_SEND,
	OP_READ,
	OP_WRITE,
};

enum status {
	STATUS_OK = 0,
	STATUS_FLUSHED = 1,
	STATUS_QP_FAULT = 2,
	STATUS_UNSUPPORTED = 3,
	STATUS_BAD_AH = 4,
	STATUS_BAD_LKEY = 5,
	STATUS_TOO_LONG = 6,
	STATUS_BAD_RKEY = 7,
	STATUS_NO_QP = 9,
	STATUS_NOT_READY = 10,
	STATUS_RECEIVE_TOO_SMALL = 11,
	STATUS_STOPPED_ANSWERING = 13,
	STATUS_UNKNOWN_REQUESTER = 14,
	STATUS_NEVER_ANSWERED = 15,
	STATUS_MISMATCH = 18,
};

struct buffer {
	uint32_t length;
	uint32_t key;
	uint64_t address;
};

enum {
	WQE_OPERATION = 0x0f,
	WQE_IMMEDIATE = 1 << 4,
	WQE_INLINE = 1 << 5,
	WQE_META = 1 << 7,
};

enum {
	WQE_PHASE = 1 << 0,
	WQE_WHOLE_AND_SIGNALLED = 7 << 2,
};

struct wqe {
	uint16_t id;
	uint8_t kind;
	uint8_t control;
	uint16_t qpn;
	uint16_t count; /* of inline bytes, or else of buffers */
	uint32_t immediate;
	uint16_t ah;
	uint16_t hints;
	uint32_t qkey;
	uint8_t reserved[6];
	uint8_t id_high[6];
	/* RDMA has the remote buffer first. Inline bytes take the place of the local buffers. */
	struct buffer buffers[6];
};

#define RECEIVE_FIRST (UINT32_C(1) << 30)
#define RECEIVE_LAST (UINT32_C(1) << 31)

struct receive_descriptor {
	uint64_t address;
	uint16_t id;
	uint16_t length;
	uint32_t key;
};

enum {
	CQE_PHASE = 1 << 0,
	CQE_SEND_QUEUE = 1 << 1,
	CQE_RECEIVE_QUEUE = 2 << 1,
	CQE_IMMEDIATE = 1 << 3,
	CQE_OPERATION_SHIFT = 4,
	CQE_UNSOLICITED = 1 << 7,
};

#define SHORT_CQE_SIZE 16

struct cqe {
	uint16_t id;
	uint8_t status;
	uint8_t flags;
	uint16_t qpn;
	union {
		uint8_t id_high[6];
		struct {
			uint16_t length;
			uint16_t ah;
			uint16_t source_qpn;
		};
	};
	uint32_t immediate;
	union {
		uint8_t source_gid[16];
		uint16_t length_high;
	};
};

#define CQ_DOORBELL_ARMED (UINT32_C(1) << 31)
#define CQ_DOORBELL_EVENT(word) ((word) >> 29 & 3)

_Static_assert(sizeof(struct wqe) == 128 && sizeof(struct cqe) == 32, "the device's sizes");

#endif
