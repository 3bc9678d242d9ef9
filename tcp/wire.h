/* All that crosses a TCP connection (docs/wire-formats.md). A change is a new version. */
#ifndef WEFT_TCP_WIRE_H
#define WEFT_TCP_WIRE_H

#include "core/protocol.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs are sent as they are");

#define WEFT_TCP_MAGIC UINT32_C(0x74666577) /* "weft" */
#define WEFT_TCP_VERSION 1
/* In the GREETING of a listener that requires TLS. Release 0.1.0 stops there, and keeps its key. */
#define WEFT_TCP_VERSION_TLS_ONLY 2

#define WEFT_TCP_EAGER_MAX (64U * 1024)
#define WEFT_TCP_DATA_MAX (1024U * 1024)
#define WEFT_TCP_CREDIT (1024U * 1024)

enum weft_tcp_hello_kind {
	WEFT_TCP_GREETING, /* A caller waits for it, so that no secret goes to a stranger. */
	WEFT_TCP_JOIN,     /* It presents the listener's secret. */
	WEFT_TCP_ASK,      /* The body is the shared key. */
	WEFT_TCP_WELCOME,  /* Frames follow. */
	WEFT_TCP_ADDRESS,  /* The body answers an ASK. */
	WEFT_TCP_BUSY,     /* The pair has another link, or is about to. */
	WEFT_TCP_DENIED,
	WEFT_TCP_STARTTLS, /* The caller's ClientHello follows, and all else is inside TLS. */
	WEFT_TCP_STRIPE    /* As JOIN, for a further connection of a link. */
};

/* What a GREETING says of the listener. Unknown bits are ignored. */
enum weft_tcp_offer {
	WEFT_TCP_OFFERS_JOIN_AFTER_ASK = 1 << 0, /* On the same connection. */
	WEFT_TCP_OFFERS_TLS = 1 << 1,
	WEFT_TCP_OFFERS_CERTIFICATE = 1 << 2,
	WEFT_TCP_DEMANDS_CERTIFICATE = 1 << 3,
	WEFT_TCP_LACKS_LISTENER = 1 << 4 /* A fixed port that only takes callers by address now. */
};

/* A connection within one host. Its two ends see the same, unless a proxy is between them. */
struct weft_tcp_locality {
	uint32_t boot_id;
	uint16_t caller_port, listener_port;
};

/* As the first byte of a DENIED's body: the key was right, and the application said no. */
#define WEFT_TCP_NOT_ADMITTED 1

/* Each message of the handshake. */
struct weft_tcp_hello {
	uint32_t magic; /* These two keep their place in every version. */
	uint16_t version;
	uint16_t kind;
	uint64_t identity;
	uint64_t timeout_ms;
	union {
		uint8_t body[64];
		struct { /* In a GREETING. */
			uint64_t offers;
			struct weft_tcp_locality locality;
		};
		uint8_t by_certificate; /* In a STARTTLS: 0 for a pre-shared key. */
		struct {                /* In a JOIN, a STRIPE or a WELCOME. */
			uint8_t secret[16];
			uint64_t link_token; /* Random in a WELCOME. A STRIPE repeats it. */
			uint32_t stripe;
			uint8_t zero[28];
			uint64_t features; /* Of enum weft_feature. */
		};
	};
};

/* A caller sends this much of its first hello at once, and the rest after the GREETING. */
#define WEFT_TCP_PREAMBLE_SIZE offsetof(struct weft_tcp_hello, kind)

/* A frame's kind is an enum weft_frame_kind, or this: the link ends with the errno `imm`. */
#define WEFT_TCP_BYE WEFT_FRAME_KINDS
/* Or this: a direct frame of RMA. The first `length` bytes of its payload are the prefix. */
#define WEFT_TCP_DIRECT (WEFT_TCP_BYE + 1)
/* Or this: `tag` is a step of agreeing on stripes, and `imm` its value. */
#define WEFT_TCP_STRIPES (WEFT_TCP_DIRECT + 1)

enum weft_tcp_stripes_step {
	WEFT_TCP_STRIPES_WANTED,  /* How many the side that dialled asks for. */
	WEFT_TCP_STRIPES_GRANTED, /* How many it may dial. */
	WEFT_TCP_STRIPES_USABLE   /* A bit for each that it has connected. */
};

/* With WEFT_FEATURE_EARLY: an RTS with the whole payload, which uses up as much of a permit. */
#define WEFT_TCP_EARLY (WEFT_TCP_STRIPES + 1)
#define WEFT_TCP_EARLY_FLAGS ((uint32_t)(WEFT_UNTAGGED | WEFT_IMM | WEFT_WIRE_WANTS_ACK))
/* Permits `tag` more bytes of those. No more than WEFT_TCP_PERMIT_MAX are unused at a time. */
#define WEFT_TCP_PERMIT (WEFT_TCP_EARLY + 1)
#define WEFT_TCP_PERMIT_MAX (2U * 1024 * 1024)

/*
 * A frame is a head, `size` bytes of payload, and one to eight bytes that pad it to a multiple of
 * eight. The last is 1, or 0 if the frame is void: its send was cancelled when it was half written.
 */
struct weft_tcp_head {
	uint8_t kind;
	uint8_t stripes; /* A bit for each that has a piece of the data, which is then not here. */
	uint16_t flags;
	uint32_t size;
	uint64_t tag;
	uint64_t imm;
	uint64_t length;
	uint64_t token;
};

#define WEFT_TCP_TAIL(size) (8 - (size) % 8)
#define WEFT_TCP_FRAME_SIZE(size) (sizeof(struct weft_tcp_head) + (size) + WEFT_TCP_TAIL(size))

#endif
