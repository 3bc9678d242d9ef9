/*
 * The contract between the core and a transport. The core owns matching, credit, the queues of
 * sends that cannot leave yet, acknowledgements and the failing of peers. A transport frames
 * messages, hands them up in the order sent, and never stops reading.
 */
#ifndef WEFT_CORE_TRANSPORT_H
#define WEFT_CORE_TRANSPORT_H

#include "core/base/error.h"
#include "core/memory.h"
#include "core/protocol.h"

struct weft_contact;
struct weft_region;
struct weft_rma_ops;
struct weft_transport;

/* Only accept_all and stop may run a user's callback. They are called in progress. */
struct weft_transport_ops {
	const char *name;

	/*
	 * Starts a link with weft_link_attach(), without blocking. Or records with weft_fail() why
	 * it cannot reach @peer, and the next transport is asked. After -EINPROGRESS (@peer may be
	 * calling us) the core runs accept_all first, and moves on only if that brings no link.
	 */
	int (*connect)(struct weft_transport *transport, struct weft_peer *peer);
	/* Optional. Takes in every link that peers have started, before one is called gone. */
	void (*accept_all)(struct weft_transport *transport);
	/* Optional. Takes no more links. */
	void (*stop)(struct weft_transport *transport);
	/* Called once all its links are down. */
	void (*destroy)(struct weft_transport *transport);

	/* The protocol for a frame that is about to leave. @op is NULL for an inject. */
	const struct weft_protocol *(*choose)(struct weft_link *link,
					      const struct weft_header *header,
					      const struct weft_op *op);
	/* Answers a CTS with DATA. Its tx.release serves the sends that it takes over, too. */
	const struct weft_protocol *stream;
	/* The link has a new send to push, or a new stage. The transport acts in a later step. */
	void (*schedule)(struct weft_link *link);
	/* The link is down, and the core is done with it. Frees it, or keeps it for a goodbye. */
	void (*release)(struct weft_link *link);
	/* Has the link run out of room? If so, the reactor is woken once there may be some. */
	bool (*is_full)(struct weft_link *link);
	/* Optional. Has the peer refused the link, so that its sends are about to go again? */
	bool (*is_refused)(struct weft_link *link);
	/* Optional. Fills in the copy methods. */
	void (*describe)(struct weft_link *link, struct weft_peer_info *info);
	/* Optional, and lets windows grow. The least round trip that the kernel has seen, in ns. */
	uint64_t (*round_trip)(struct weft_link *link);

	/* Optional. Starts to register a region. It logs a failure, and copies instead. */
	void (*pin)(struct weft_transport *transport, struct weft_region *region);
	/* Optional. Drops the registrations that it keeps of allocations. */
	void (*flush_cache)(struct weft_transport *transport);

	const struct weft_protocol *direct; /* Optional; see core/rma/direct.h. */
	const struct weft_rma_ops *rma;     /* Optional. */
	/* With gates: we have left a closed one. Has the peer call weft_gates_review(). */
	void (*gate_left)(struct weft_link *link);
};

struct weft_transport {
	const struct weft_transport_ops *ops;
	struct weft_endpoint *endpoint;
};

/* A link's stage only ever moves down this list, and may skip some. */
enum weft_link_stage {
	WEFT_LINK_CONNECTING, /* It may receive. */
	WEFT_LINK_UP,         /* It may send too. */
	WEFT_LINK_ENDING,     /* It is to end, and the transport has yet to act on that. */
	WEFT_LINK_PARTING,    /* Our operations are failing, and our goodbye follows. */
	WEFT_LINK_DRAINING,   /* Nothing more leaves. What the peer has sent is still taken. */
	WEFT_LINK_CLOSED,     /* Nothing more is taken. A peer or a NIC may still use our memory. */
	WEFT_LINK_DOWN        /* Its peer has forgotten it. */
};

/* What a hello says that its sender understands, beyond release 0.1.0. Unknown bits are ignored. */
enum weft_feature {
	WEFT_FEATURE_PARTS = 1 << 0, /* A CTS may ask for a part of a message. */
	WEFT_FEATURE_MASKED_SWAP = 1 << 1,
	WEFT_FEATURE_DIRECT = 1 << 2,      /* Where the transport has direct frames. */
	WEFT_FEATURE_LARGE_PARTS = 1 << 3, /* A part may have 256 KiB, and not only 64. */
	WEFT_FEATURE_WINDOWS = 1 << 6,     /* Windows may grow, where the transport allows. */
	WEFT_FEATURE_EARLY = 1 << 7,       /* On TCP, a permit lets large messages leave unasked. */
	WEFT_FEATURE_STRIPES = 1 << 8,     /* A TCP link may have further connections. */

	WEFT_FEATURES = WEFT_FEATURE_STRIPES | WEFT_FEATURE_PARTS | WEFT_FEATURE_MASKED_SWAP |
			WEFT_FEATURE_DIRECT | WEFT_FEATURE_LARGE_PARTS | WEFT_FEATURE_WINDOWS |
			WEFT_FEATURE_EARLY
};

/* See core/window.h. */
struct weft_window {
	uint32_t gained;  /* What the peer has added to ours. */
	uint32_t granted; /* What we have added to the peer's. */
	uint64_t probed_at;
	uint64_t quickest; /* The least time that a probe has taken. */
	uint8_t probes;
	bool is_probing;
	bool may_grow;
	bool is_final;
};

/* One endpoint's connection to one peer. */
struct weft_link {
	const struct weft_transport_ops *ops;
	struct weft_peer *peer;
	/*
	 * Messages up to this long go to weft_rx_eager(); longer ones are announced. It is at least
	 * WEFT_INJECT_MAX, since an inject cannot wait to be fetched.
	 */
	uint32_t eager_max;
	/*
	 * The credit that each side starts with. Both constants are part of the wire format. What
	 * we grant the peer later is added here.
	 */
	uint32_t credit_max;
	enum weft_link_stage stage;
	int status; /* What its operations fail with once it ends, or 0. */
	/* Higher for each link that an endpoint attaches, so that a stale hello is detected. */
	uint64_t serial;
	uint64_t peer_serial; /* From the peer's hello, where that has one; or 0. */
	uint32_t features;    /* From the peer's hello. */
	uint32_t extra_rails; /* How many it has beyond the first. */

	uint32_t announced;       /* The peer's RTSs that we hold. */
	uint32_t fetching;        /* Those of them that a receive has matched. */
	struct weft_list pushing; /* Sends that the peer has asked to move their payload. */
	struct weft_list views;   /* Ours, of sends that wait for their release. */
	struct {
		struct weft_list receives; /* Those that have more parts to ask for. */
		struct weft_list parts;    /* Of both directions. */
		uint32_t incoming, outgoing;
	} staging;

	/* With mapped RMA: WEFT_GATES words for our regions, and as many for the peer's. */
	_Atomic uint64_t *our_gates, *their_gates;
	struct weft_gate_table *gates;
	struct weft_help *help;   /* With RMA by single copy. */
	struct weft_op *arriving; /* The direct frame that is half read, or NULL. */
	struct weft_window window;
};

static inline bool weft_link_is_direct(const struct weft_link *link)
{
	return link->ops->direct && (link->features & WEFT_FEATURE_DIRECT);
}

/* core/connection.c */

/*
 * The peer for a link that the other side started; an implicit one if it was never inserted. After
 * a shortage, the caller should wait or call again.
 */
int weft_peer_for_identity(struct weft_endpoint *endpoint, uint64_t identity,
			   struct weft_peer **peer);
/* The caller has set `ops` and the two constants, and zeroed the rest. */
void weft_link_attach(struct weft_link *link, struct weft_peer *peer);
void weft_link_up(struct weft_link *link);
/* In progress only: the peer has been heard from. Runs the user's peer callback. */
void weft_link_answered(struct weft_link *link);
/*
 * Moves the link on to @stage, unless it is further. Safe anywhere. The first status stands; 0
 * leaves the cause open.
 */
void weft_link_end(struct weft_link *link, enum weft_link_stage stage, int status);

/* Cancels, with the link's status, the user's sends and all the receives that it is moving. */
void weft_link_cancel_transfers(struct weft_link *link);

/* Each of the next three is the link's last step: in progress only, once it holds no operation. */

/* What waits for the peer fails with the link's status. */
void weft_link_down(struct weft_link *link);
/*
 * The link failed before the peer took anything, and the reason is noted. The core tries the next
 * transport, or the same one again if the link's status is -EAGAIN.
 */
void weft_link_refused(struct weft_link *link);
/* It has learnt the address of a peer that was added by name. The core connects to that afresh. */
void weft_link_identified(struct weft_link *link, const struct weft_contact *contact);

/* Keeps the reason for a fallback or a failure, for weft_peer_query(). */
void weft_peer_note(struct weft_peer *peer, const char *format, ...) WEFT_PRINTF(2);

#endif
