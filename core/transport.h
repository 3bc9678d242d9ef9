/*
 * The contract between the core and a transport. The core owns matching, credit, the queues of
 * sends that cannot leave yet, acknowledgements and the failing of peers. A transport frames
 * messages, hands them up in the order sent, and never stops reading.
 */
#ifndef WEFT_CORE_TRANSPORT_H
#define WEFT_CORE_TRANSPORT_H

#include "core/base/error.h"
#include "core/base/iov.h"
#include "core/memory.h"

struct weft_contact;
struct weft_link;
struct weft_op;
struct weft_peer;
struct weft_region;
struct weft_region_attr;
struct weft_transport;

/*
 * A header's flags fit two bytes, and only an announced message has any in the second. The public
 * ones keep their values on the wire; WEFT_DEVICE says that the transport cannot read the payload.
 */
enum weft_wire_flag {
	WEFT_WIRE_CREDIT = 1 << 3, /* No message: the tag is credit handed back. */
	WEFT_WIRE_ACK = 1 << 4,    /* No message: the tag is a token, and imm an errno or 0. */
	WEFT_WIRE_BUFFER = 1 << 7, /* The sender runs low: fetch this even if nothing matches. */

	/* A frame of core/rma. To a transport it is an active message. */
	WEFT_WIRE_RMA = WEFT_ACTIVE | WEFT_UNTAGGED,
	WEFT_WIRE_CONTROL = WEFT_WIRE_CREDIT | WEFT_WIRE_ACK,
	WEFT_WIRE_WANTS_ACK = WEFT_DELIVERED | WEFT_MATCHED,
	WEFT_WIRE_REPORTED = WEFT_UNTAGGED | WEFT_ACTIVE | WEFT_IMM
};

/* What a transport carries besides the payload, in whatever framing suits it. */
struct weft_header {
	uint64_t tag;
	uint64_t imm;
	uint64_t length;
	uint64_t token; /* Names a send that is announced or has WEFT_WIRE_WANTS_ACK; or 0. */
	uint32_t flags;
};

/* Where a protocol's traffic is counted. A transport numbers its own from 0. */
enum {
	WEFT_TALLY_RMA_MESSAGES = 7,
	WEFT_TALLY_STAGED,
	WEFT_TALLIES
};

/*
 * One way of carrying a message. A protocol that finishes inside the call that starts it needs no
 * hooks. A handle is the transport's own name for a message that it announced.
 */
struct weft_protocol {
	const char *name;
	unsigned tally;
	struct {
		/* Ends the send with @status as soon as its buffer is safe. */
		void (*cancel)(struct weft_link *link, struct weft_op *op, int status);
	} tx;
	struct {
		/* Moves op->done.length bytes of op->handle into @op, then calls weft_rx_done(). */
		void (*fetch)(struct weft_link *link, struct weft_op *op);
		/* Ends a fetch with @status as soon as nobody can write the buffer. */
		void (*cancel)(struct weft_link *link, struct weft_op *op, int status);
		/* Instead of a fetch: the send ends with @status. */
		void (*decline)(struct weft_link *link, uint64_t handle, int status);
		/* Has the sender taken the message back? */
		bool (*withdrawn)(struct weft_link *link, uint64_t handle);
		/* Unless this is set, the core pulls what is on a device or goes to one. */
		bool reaches_devices;
	} rx;
};

/* How a peer gets at a region natively. Only the transport reads it. */
struct weft_native_rkey {
	uint64_t words[12];
};

/*
 * Native RMA: a transport has either map and left, or start. The core asks the target for a ticket
 * on a key's first use, caches it, and checks each access against the region's terms. Whatever a
 * transport cannot do goes by messages.
 */
struct weft_rma_ops {
	/*
	 * At the target: fills in the ticket, or records with weft_fail() why there is none. A
	 * ticket must never reach a later region, not even one at the same address.
	 */
	int (*pack_rkey)(struct weft_link *link, struct weft_region *region,
			 struct weft_native_rkey *native);

	const struct weft_protocol *mapped;
	/* Reports a failure itself. @gpu_buffer is our side of the access, if on a device. */
	int (*map)(struct weft_link *link, const struct weft_native_rkey *native,
		   const struct weft_region_attr *attr, const void *gpu_buffer,
		   struct weft_view *view);
	/* We have left a closed gate: has the peer call weft_gates_review(). */
	void (*left)(struct weft_link *link);
	/* Optional. From now on the peer's `left` matters. */
	void (*await)(struct weft_link *link);

	/*
	 * Takes a read or a write (op->rma.kind) of op->done.length bytes of host memory, at
	 * @offset in the region. It sets the protocol, whose tx.cancel cancels, and calls
	 * weft_rma_done() now or later. Or it returns -EOPNOTSUPP; or -EAGAIN, and calls
	 * weft_tx_resume() later. With WEFT_INJECT, all of it must leave now.
	 *
	 * With WEFT_IMM the core sends a notice after the write. If the device has carried
	 * op->done.imm instead, which WEFT_DELIVERED forbids, the transport clears
	 * op->rma.notice_due before it ends the write. An inject's imm must go that way or not at
	 * all.
	 */
	int (*start)(struct weft_link *link, struct weft_op *op,
		     const struct weft_native_rkey *native, uint64_t offset);
};

/* None of these runs a user's callback, except settle and stop, which are called in progress. */
struct weft_transport_ops {
	const char *name;

	/*
	 * Starts a link with weft_link_attach(), without blocking. Or records with weft_fail() why
	 * it cannot reach @peer, and the next transport is asked; after -EINPROGRESS, only if
	 * settling brings no link from @peer.
	 */
	int (*connect)(struct weft_transport *transport, struct weft_peer *peer);
	/* Optional. Takes in every link that peers have started, before one is called gone. */
	void (*accept_all)(struct weft_transport *transport);
	/* Optional. Takes no more links. */
	void (*stop)(struct weft_transport *transport);
	/* Called once all its links are down. */
	void (*destroy)(struct weft_transport *transport);

	/*
	 * Puts a message of at most WEFT_ACTIVE_MAX bytes on its way and returns its protocol, or
	 * returns NULL. After a refusal by either, the transport calls weft_tx_resume() once there
	 * may be room.
	 */
	const struct weft_protocol *(*inject)(struct weft_link *link,
					      const struct weft_header *header,
					      struct weft_iov payload);
	/* Takes @op, sets its protocol, and calls weft_tx_done() now or later; or returns false. */
	bool (*send)(struct weft_link *link, struct weft_op *op);

	/* The link has moved on to a stage of its end. The transport acts on that in a later step.
	 */
	void (*ending)(struct weft_link *link);
	/* The link is down, and the core is done with it. Frees it, or keeps it for a goodbye. */
	void (*release)(struct weft_link *link);
	/* Optional. Fills in the copy methods. */
	void (*describe)(struct weft_link *link, struct weft_peer_info *info);

	const struct weft_rma_ops *rma; /* Optional. */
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
	WEFT_LINK_CLOSED, /* Nothing more is taken. A peer or a device may still use our memory. */
	WEFT_LINK_DOWN    /* Its peer has forgotten it. */
};

/* What a hello says that its sender understands, beyond release 0.1.0. Unknown bits are ignored. */
enum weft_feature {
	WEFT_FEATURE_PARTS = 1 << 0, /* A CTS may ask for a part of a message. */

	WEFT_FEATURES = 0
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
	/* The credit that each side starts with. Both constants are part of the wire format. */
	uint32_t credit_max;
	enum weft_link_stage stage;
	int status; /* What its operations fail with once it ends, or 0. */
	/* Higher for each link that an endpoint attaches, so that a stale hello can be told. */
	uint64_t serial;
	uint64_t peer_serial; /* From the peer's hello, where that has one; or 0. */
	uint32_t features;    /* From the peer's hello. */
	/* With mapped RMA: WEFT_GATES words for our regions, and as many for the peer's. */
	_Atomic uint64_t *our_gates, *their_gates;
	struct weft_gate_table *gates;
};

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

/* Each of the next three is the link's last step: in progress only, once it holds no operation. */

/* What waits for the peer fails with the link's status. */
void weft_link_down(struct weft_link *link);
/*
 * The peer has taken nothing from it, and the reason is noted. The core tries the next transport,
 * or the same one again if the link's status is -EAGAIN.
 */
void weft_link_refused(struct weft_link *link);
/* It has learnt the address of a peer that was added by name. The core connects to that afresh. */
void weft_link_identified(struct weft_link *link, const struct weft_contact *contact);

/* Keeps the reason for a fallback or a failure, for weft_peer_query(). */
void weft_peer_note(struct weft_peer *peer, const char *format, ...) WEFT_PRINTF(2);

/* core/send.c */

/* Before @op is announced: sets its token, and WEFT_WIRE_BUFFER if too many wait already. */
void weft_tx_count_large(struct weft_op *op);
void weft_tx_done(struct weft_op *op, int status);
/* The same for a send that the peer will never hear of, and so gets its credit back. */
void weft_tx_unsent(struct weft_op *op, int status);
void weft_tx_resume(struct weft_peer *peer);

/* core/receive.c. The first two return 0, -ENOMEM for "again later", or -EPROTO. */

/* In progress only. Takes a whole message, active message or control frame. */
int weft_rx_eager(struct weft_peer *peer, const struct weft_header *header, void *payload,
		  const struct weft_protocol *protocol);
/* Takes a message whose payload is still with its sender. */
int weft_rx_announce(struct weft_peer *peer, const struct weft_header *header,
		     const struct weft_protocol *protocol, uint64_t handle);
void weft_rx_done(struct weft_op *op, int status);

/* core/staging.c */

/* For a fetch that finds it cannot reach a device after all, and has done nothing yet. */
void weft_rx_pull(struct weft_op *op);

/* core/rma */

/* -ESTALE: the ticket was refused. The core asks for a new one, and starts @op again. */
void weft_rma_done(struct weft_op *op, int status);
/* In progress only: a write's data is here, and the device has brought its imm. As weft_rx_eager.
 */
int weft_rma_notice(struct weft_peer *peer, uint64_t imm, size_t length);
/* Frees the closed gates that are empty. Returns whether any is still occupied. */
bool weft_gates_review(struct weft_link *link);
/*
 * Before a link with gates goes down: fails our accesses, and closes our gates. Returns false while
 * the peer, if it is still @trusted to leave, is inside one.
 */
bool weft_rma_stop(struct weft_link *link, int status, bool trusted);

/* core/unexpected.c */

/* Drops the announced messages of @peer that it has withdrawn. */
void weft_rx_sweep(struct weft_peer *peer);

#endif
