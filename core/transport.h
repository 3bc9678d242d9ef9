/*
 * The contract between the core and a transport. The core owns matching, credit, the queues of
 * sends that cannot leave yet, acknowledgements and the failing of peers. A transport frames
 * messages, hands them up in the order sent, and never stops reading.
 */
#ifndef WEFT_CORE_TRANSPORT_H
#define WEFT_CORE_TRANSPORT_H

#include "core/error.h"
#include "core/iov.h"

struct weft_contact;
struct weft_link;
struct weft_op;
struct weft_peer;
struct weft_transport;

/* A header's flags fit one byte. The public ones keep their values on the wire. */
enum weft_wire_flag {
	WEFT_WIRE_CREDIT = 1 << 3, /* No message: the tag is credit handed back. */
	WEFT_WIRE_ACK = 1 << 4,    /* No message: the tag is a token, and imm an errno or 0. */
	WEFT_WIRE_BUFFER = 1 << 7, /* The sender runs low: fetch this even if nothing matches. */

	WEFT_WIRE_CONTROL = WEFT_WIRE_CREDIT | WEFT_WIRE_ACK,
	WEFT_WIRE_WANTS_ACK = WEFT_DELIVERED | WEFT_MATCHED,
	WEFT_WIRE_REPORTED = WEFT_UNTAGGED | WEFT_ACTIVE | WEFT_IMM
};

/* What a transport carries besides the payload, in whatever framing suits it. */
struct weft_header {
	uint64_t tag;
	uint64_t imm;
	uint64_t length;
	uint64_t token; /* With WEFT_WIRE_WANTS_ACK: what the acknowledgement quotes. Or else 0. */
	uint32_t flags;
};

/*
 * One way of carrying a message. A protocol that finishes inside the call that starts it needs no
 * hooks. A handle is the transport's own name for a message that it announced.
 */
struct weft_protocol {
	const char *name;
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
	} rx;
};

/* None of these runs a user's callback, except settle and stop, which are called in progress. */
struct weft_transport_ops {
	const char *name;

	/*
	 * Starts a link with weft_link_attach(), without blocking. Or records with weft_fail() why
	 * it cannot reach @peer, and the next transport is asked.
	 */
	int (*connect)(struct weft_transport *transport, struct weft_peer *peer);
	/* Optional. Takes in every link that peers have started, before one is called gone. */
	void (*settle)(struct weft_transport *transport);
	/* Optional. Takes no more links. */
	void (*stop)(struct weft_transport *transport);
	/* Called once all its links are down. */
	void (*destroy)(struct weft_transport *transport);

	/*
	 * Puts a message of at most WEFT_ACTIVE_MAX bytes on its way, or returns false. After a
	 * false from either, the transport calls weft_tx_resume() once there may be room.
	 */
	bool (*inject)(struct weft_link *link, const struct weft_header *header,
		       struct weft_iov payload);
	/* Takes @op, sets its protocol, and calls weft_tx_done() now or later; or returns false. */
	bool (*send)(struct weft_link *link, struct weft_op *op);

	/*
	 * Ends the link in a later step of progress: what the transport holds fails with @status,
	 * and weft_link_down() follows.
	 */
	void (*disconnect)(struct weft_link *link, int status);
	/* Optional. Fills in the copy methods. */
	void (*describe)(struct weft_link *link, struct weft_peer_info *info);
};

struct weft_transport {
	const struct weft_transport_ops *ops;
	struct weft_endpoint *endpoint;
};

/* One endpoint's connection to one peer. */
struct weft_link {
	const struct weft_transport_ops *ops;
	struct weft_peer *peer;
	/* Messages up to this long go to weft_rx_eager(); longer ones are announced. */
	uint32_t eager_max;
	/* The credit that each side starts with. Both constants are part of the wire format. */
	uint32_t window;
	uint64_t received; /* The core's count of tagged and untagged messages. */
};

/* core/connection.c */

/* The peer for a link that the other side started; an implicit one if it was never inserted. */
int weft_peer_for_identity(struct weft_endpoint *endpoint, uint64_t identity,
			   struct weft_peer **peer);
/* From here on the link may receive. */
void weft_link_attach(struct weft_link *link, struct weft_peer *peer);
/* From here on it may send. */
void weft_link_up(struct weft_link *link);
/* In progress only: the peer has been heard from. Runs the user's peer callback. */
void weft_link_answered(struct weft_link *link);
/* In progress only, once the transport holds no operation. The core forgets the link. */
void weft_link_down(struct weft_link *link, int status);
/* Instead, for one that never came up and whose reason is noted: the next transport is asked. */
void weft_link_refused(struct weft_link *link);
/* Instead: the link has learnt who a peer that was added by name is. The core connects afresh. */
void weft_link_identified(struct weft_link *link, const struct weft_contact *contact);
/* Keeps the reason for a fallback or a failure, for weft_peer_query(). */
void weft_peer_note(struct weft_peer *peer, const char *format, ...) WEFT_PRINTF(2);

/* core/send.c */

/* Before @op is announced: flags it WEFT_WIRE_BUFFER if too many others are waiting already. */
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

/* core/unexpected.c */

/* Drops the announced messages of @peer that it has withdrawn. */
void weft_rx_sweep(struct weft_peer *peer);

#endif
