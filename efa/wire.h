/* All that crosses an EFA link. docs/efa.md explains it. A change is a new version. */
#ifndef WEFT_EFA_WIRE_H
#define WEFT_EFA_WIRE_H

#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs are sent as they are");

#define WEFT_EFA_MAGIC UINT32_C(0x74666577) /* "weft" */
#define WEFT_EFA_VERSION 2

#define WEFT_EFA_RAILS_MAX 16U
#define WEFT_EFA_INLINE_MAX 8U /* With its head and tag, this fits any device's work request. */
#define WEFT_EFA_PAYLOAD_MAX 8192U
#define WEFT_EFA_EAGER_MAX (64U * 1024)
#define WEFT_EFA_CREDIT (1024U * 1024)
/* How many numbered packets a sender may be ahead of what the receiver has acknowledged. */
#define WEFT_EFA_WINDOW 128U
/* The most receives that an endpoint keeps posted on one rail. */
#define WEFT_EFA_RECEIVES_MAX 8192U

/* The longest RDMA request. Each slice of a registration reaches this far into the next. */
#define WEFT_EFA_REQUEST_MAX (1024U * 1024)

enum weft_efa_kind {
	/* Hellos. They keep their numbers in every version. */
	WEFT_EFA_JOIN,
	WEFT_EFA_WELCOME,
	WEFT_EFA_BYE,
	/* A head alone. */
	WEFT_EFA_ACK,
	WEFT_EFA_PROBE, /* Asks for an ACK. */
	/* The rest are numbered, and taken in that order. */
	WEFT_EFA_INLINE,    /* A message that has only a tag; the packet ends with its payload. */
	WEFT_EFA_EAGER,     /* A whole message. */
	WEFT_EFA_SEGMENTED, /* A message's header and first part. */
	WEFT_EFA_SEGMENT,   /* Its next part. */
	/* The core's frames, in its order. A struct weft_efa_source may follow an RTS. */
	WEFT_EFA_RTS,
	WEFT_EFA_CTS,
	WEFT_EFA_DATA,
	WEFT_EFA_STOP,
	WEFT_EFA_WITHDRAW,
	WEFT_EFA_SOURCE, /* For the receive `tag`: the source that its RTS promised, or nothing. */
	WEFT_EFA_KINDS
};

struct weft_efa_head {
	uint64_t link; /* The receiver's random name for the link, or 0 while that is unknown. */
	uint16_t sequence;
	uint16_t ack; /* The next sequence number that the sender will take. */
	uint16_t flags;
	uint8_t kind;
	uint8_t zero;
};

struct weft_efa_packet {
	struct weft_efa_head head;
	uint64_t tag;
	uint64_t imm; /* In WEFT_EFA_INLINE, the payload starts here. */
	uint64_t length;
	uint64_t token;
};

#define WEFT_EFA_INLINE_HEAD (sizeof(struct weft_efa_head) + sizeof(uint64_t))
#define WEFT_EFA_PACKET_MAX (sizeof(struct weft_efa_packet) + WEFT_EFA_PAYLOAD_MAX)

/*
 * Memory that is registered in slices of 2^order bytes. A table has a key for each slice and each
 * of its owner's rails, in that order. A request takes the key of the slice in which it starts.
 */
struct weft_efa_span {
	uint64_t address;
	uint64_t length;
	uint64_t lead; /* How far into its first slice it starts. */
	uint16_t order;
	uint16_t lacking; /* A bit for each rail that has not registered it. */
	uint32_t first_key;
};

/* A word that a peer may read, and that holds `value` for as long as something lasts. */
struct weft_efa_validity {
	uint64_t address; /* 0 if there is none. */
	uint64_t value;
};

/*
 * Where an announced message can be read. The table of keys follows the spans. With no spans, the
 * sender is still registering its buffers, and answers a CTS with a SOURCE.
 */
struct weft_efa_source {
	struct weft_efa_validity validity;
	uint64_t span_count;
	struct weft_efa_span spans[];
};

/* The native part of a region's rkey. Its key table goes with it. */
struct weft_efa_rkey {
	struct weft_efa_span span;
	uint32_t abilities;
	uint32_t needs_flush; /* A write shows once the same rail has read from the region. */
};

enum weft_efa_ability {
	WEFT_EFA_READS = 1 << 0,
	WEFT_EFA_WRITES = 1 << 1
};

struct weft_efa_rail_name {
	uint8_t gid[16];
	uint32_t qpn;
	uint32_t validity_key; /* For all of the sender's validity words. */
	uint64_t rate;         /* In bytes a second, or 0. */
};

struct weft_efa_hello {
	struct weft_efa_head head;
	uint32_t magic;
	uint16_t version;
	uint16_t qpn; /* These two are the first rail's. */
	uint8_t gid[16];
	uint64_t identity;
	uint64_t link; /* The sender's name for the link. */
	/* What comes before this keeps its place in every version. */
	uint64_t serial; /* Higher for each link that the sender makes. */
	uint32_t code;   /* In a BYE: an errno. */
	uint16_t abilities;
	uint16_t features; /* Of enum weft_feature. */
	uint32_t part;
	uint32_t rdma_max;
	struct weft_efa_validity validity; /* It lasts as long as the link. */
	uint32_t rail_count;
	uint32_t zero[3];
	uint8_t secret[16]; /* In a JOIN: the receiver's. Version 1 ends here. */
	struct weft_efa_rail_name rails[WEFT_EFA_RAILS_MAX]; /* It ends with the last in use. */
};

static inline size_t weft_efa_hello_size(uint32_t rail_count)
{
	return offsetof(struct weft_efa_hello, rails) +
	       rail_count * sizeof(struct weft_efa_rail_name);
}

/* The upper half of the range is privileged. */
static inline uint32_t weft_efa_qkey(uint64_t identity)
{
	return (uint32_t)(identity >> 33);
}

#endif
