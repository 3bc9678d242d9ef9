/*
 * The frames of RMA by messages, which have the flags WEFT_WIRE_RMA. docs/wire-formats.md explains
 * them. A change here is a new version of every transport.
 */
#ifndef WEFT_CORE_RMA_WIRE_H
#define WEFT_CORE_RMA_WIRE_H

#include "core/rma/atomic.h"
#include "core/rma/native.h"

/* The most bytes of a region that one request covers. */
#define WEFT_RMA_CHUNK (32 * WEFT_KIB)
/* Unanswered requests must fit the link's window. Each costs its bytes, and this much besides. */
#define WEFT_RMA_OVERHEAD 256
/* How many notices a writer may send before the target credits some back with a ROOM frame. */
#define WEFT_RMA_NOTICES 1024

/* The first byte of a frame, and the kind of an operation. */
enum weft_rma_kind {
	WEFT_RMA_WRITE,
	WEFT_RMA_READ,
	WEFT_RMA_ATOMIC,
	WEFT_RMA_PULL, /* For release 0.1.0: a read whose key is the token of an announced send. */
	WEFT_RMA_LOOKUP, /* Asks for the key's rkey. */
	WEFT_RMA_NOTICE, /* The header's imm is the notice's. Only a token draws a reply. */
	WEFT_RMA_REPLY,
	WEFT_RMA_ROOM,         /* The header's tag is a number of notices. */
	WEFT_RMA_DIRECT_WRITE, /* These two need WEFT_FEATURE_DIRECT. */
	WEFT_RMA_DIRECT_READ,
	WEFT_RMA_FLUSH /* Never on the wire. */
};

enum weft_request_flag {
	WEFT_REQUEST_FETCHES = 1 << 0,
	WEFT_REQUEST_NOTIFIES = 1 << 1,  /* A whole write, with its imm before its data. */
	WEFT_REQUEST_REVOCABLE = 1 << 2, /* A read or a write that must pass the help gate. */
	WEFT_REQUEST_UNCOUNTED = 1 << 3, /* A piece of a batch. Release 0.1.0 counts it anyway. */
	WEFT_REQUEST_BY_ADDRESS = 1 << 4 /* A revocable write, with its data's address for data. */
};

/* In the `request` of a reply to such a request. ESTALE then asks for it to be made another way. */
#define WEFT_REPLY_REVOCABLE 0x80

/* A help gate is one shared word. The initiator sets the first two bits. */
#define WEFT_HELP_IS_OPEN UINT64_C(1)
#define WEFT_HELP_AWAITED UINT64_C(2) /* The target says when it leaves. */
#define WEFT_HELP_INSIDE UINT64_C(4)
/* The target adds one as it leaves, and the initiator takes one off for the reply. */
#define WEFT_HELP_ONE_FAILED (UINT64_C(1) << 16)
#define WEFT_HELP_UNHEARD(gate) ((uint16_t)((gate) >> 16))
/* Requests that found the gate open, and so have had their effect or failed. */
#define WEFT_HELP_ONE_SERVED (UINT64_C(1) << 48)
#define WEFT_HELP_SERVED(gate) ((uint16_t)((gate) >> 48))

/*
 * The header's tag is the key, and its imm the address. Each chunk states the whole range, so that
 * all are refused alike. Data follows: a write's bytes, or an atomic's inputs.
 */
struct weft_request {
	uint8_t kind;
	uint8_t flags;
	struct weft_atomic_code code;
	uint32_t size; /* Of this chunk. */
	uint64_t token;
	uint64_t length;
	uint64_t offset;
};

/*
 * A direct request has the region's serial as its header's imm, no length or offset, and these
 * behind it. Only a write, and a reply with a read's data, are direct frames.
 */
struct weft_wire_range {
	uint64_t address;
	uint64_t length;
};

#define WEFT_DIRECT_RANGES_MAX 500
#define WEFT_DIRECT_DATA_MAX WEFT_MIB

/* The header's tag is the request's token, and its imm the region's serial. Data follows. */
struct weft_reply {
	uint8_t kind;
	uint8_t request; /* Its kind. */
	uint16_t error;
	uint32_t size;
	uint64_t offset;
};

/* Among a region's flags: it has a counter. */
#define WEFT_REGION_IS_COUNTED (UINT32_C(1) << 31)

/* What a region allows. */
struct weft_region_attr {
	uint64_t start;
	uint64_t length;
	uint32_t flags;  /* Of enum weft_region_flag. */
	uint32_t serial; /* Distinguishes it from earlier regions with its key. */
};

enum weft_rma_path {
	WEFT_PATH_MESSAGES,
	WEFT_PATH_MAPPED,      /* Loads and stores, through a gate. */
	WEFT_PATH_RDMA,        /* The transport's own reads and writes. */
	WEFT_PATH_SINGLE_COPY, /* The kernel's copies, through a gate. */
	WEFT_PATH_DIRECT,      /* Direct frames for batches and large accesses; else messages. */
	/* Never on the wire. */
	WEFT_PATH_OPEN, /* The operation has not chosen yet. */
	WEFT_PATH_BATCH
};

/* The data of the reply to a lookup, whose token is the key. A key table may follow. */
struct weft_packed_rkey {
	struct weft_region_attr attr;
	uint16_t path;
	union {
		uint16_t gate;
		/* With WEFT_PATH_MESSAGES: the errno that ruled out the other paths, or 0. */
		uint16_t cause;
	};
	uint32_t gate_serial;
	struct weft_native_rkey native;
};

static inline uint32_t weft_request_cost(size_t size)
{
	return (uint32_t)(WEFT_RMA_OVERHEAD + size);
}

#endif
