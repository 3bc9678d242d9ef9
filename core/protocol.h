/* What a link carries, and the table through which the core and a transport drive a protocol. */
#ifndef WEFT_CORE_PROTOCOL_H
#define WEFT_CORE_PROTOCOL_H

#include "core/base/iov.h"

struct weft_link;
struct weft_op;
struct weft_peer;
struct weft_rts;

/* The numbers are TCP's on the wire. A transport numbers frames of its own from the last. */
enum weft_frame_kind {
	WEFT_FRAME_MESSAGE, /* A whole message, credit, an acknowledgement or a frame of RMA. */
	WEFT_FRAME_RTS,     /* A message's header alone. The token names its send. */
	/*
	 * Asks send `token` for its first `length` bytes, to go to the receive `tag`. If `imm` is
	 * not 0, it asks for a part that starts at `imm` - 1, and the send lasts until a STOP.
	 */
	WEFT_FRAME_CTS,
	WEFT_FRAME_DATA,     /* The next bytes for the receive `tag`. */
	WEFT_FRAME_STOP,     /* From the receiver: send `token` ends with the errno `imm`, or 0. */
	WEFT_FRAME_WITHDRAW, /* From the sender: send `token` is off. `imm` is an errno, or 0. */
	WEFT_FRAME_KINDS
};

/* A header's flags fit two bytes, and only an RTS has any in the second. */
enum weft_wire_flag {
	WEFT_WIRE_CREDIT = 1 << 3,   /* No message: the tag is credit handed back. */
	WEFT_WIRE_ACK = 1 << 4,      /* No message: the tag is a token, and imm an errno or 0. */
	WEFT_WIRE_BUFFER = 1 << 7,   /* The sender runs low: fetch this even if nothing matches. */
	WEFT_WIRE_GPU = WEFT_DEVICE, /* The sender's CPU cannot read the payload. */
	WEFT_WIRE_LENDABLE = WEFT_BORROWED, /* Never between hosts: rx.borrow is worth a try. */

	/* A frame of core/rma. To a transport it is an active message. */
	WEFT_WIRE_RMA = WEFT_ACTIVE | WEFT_UNTAGGED,
	WEFT_WIRE_CONTROL = WEFT_WIRE_CREDIT | WEFT_WIRE_ACK,
	WEFT_WIRE_WINDOW = WEFT_WIRE_CONTROL, /* Both at once: a frame of core/window.h. */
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
	uint32_t kind; /* An enum weft_frame_kind. */
};

/* The bytes that travel with @header. */
static inline uint64_t weft_header_payload(const struct weft_header *header)
{
	return header->kind == WEFT_FRAME_MESSAGE ? header->length : 0;
}

/* Where a protocol's traffic is counted. A transport numbers its own from 0. */
enum {
	WEFT_TALLY_RMA_MESSAGES = 8,
	WEFT_TALLY_HELPED,
	WEFT_TALLY_STAGED,
	WEFT_TALLY_BORROWED,
	WEFT_TALLIES
};

/* A transport's protocol takes its tally from this, so that it cannot count as the core's. */
#define WEFT_TALLY(number)                                                                         \
	((number) + 0 * sizeof(char[(int)(number) < WEFT_TALLY_RMA_MESSAGES ? 1 : -1]))

/*
 * One way of carrying a message. It sets the hooks that it needs. A hook that refuses for want of
 * room sees to it that weft_tx_resume() is called once there may be some.
 */
struct weft_protocol {
	const char *name;
	unsigned tally;
	struct {
		/* Puts a whole frame on its way before it returns, or returns false. */
		bool (*inject)(struct weft_link *link, const struct weft_header *header,
			       struct weft_iov payload);
		/*
		 * Takes @op and calls weft_tx_done() now or later, or returns false. Without this
		 * hook, the core injects the frame and ends the send.
		 */
		bool (*start)(struct weft_link *link, struct weft_op *op);
		/* For a send on link->pushing: moves a share. Returns 0 if it could do nothing. */
		size_t (*advance)(struct weft_link *link, struct weft_op *op);
		/* Ends the send with @status as soon as its buffer is safe. */
		void (*cancel)(struct weft_link *link, struct weft_op *op, int status);
		/* The send is ending: frees what its RTS exposed to the receiver. */
		void (*release)(struct weft_link *link, struct weft_op *op);
		/* Unless this is set, a CTS turns the send over to the transport's `stream`. */
		bool answers_cts;
	} tx;
	struct {
		/*
		 * Takes a frame that has arrived, in the transport's own form. Returns 0, -EPROTO,
		 * or -ENOMEM to be given the frame again later.
		 */
		int (*take)(struct weft_link *link, void *frame);
		/* An RTS has met its receive: moves op->transfer.length bytes, and ends @op. */
		void (*start)(struct weft_link *link, struct weft_op *op);
		/* As tx.advance, where the receiver does the copying. */
		size_t (*advance)(struct weft_link *link, struct weft_op *op);
		/* Ends the receive with @status as soon as nobody can write its buffer. */
		void (*cancel)(struct weft_link *link, struct weft_op *op, int status);
		/*
		 * Instead of a STOP: ends the send with @status by the protocol's own means.
		 * Returns the status that stands, since the sender may have been quicker.
		 */
		int (*release)(struct weft_link *link, struct weft_rts *rts, int status);
		/* Has the sender withdrawn, though no frame has said so yet? */
		bool (*withdrawn)(struct weft_link *link, struct weft_rts *rts);
		/*
		 * Before start, for a receive with no buffer. Returns true if it has ended the
		 * receive, as by weft_borrow_lent(), or will call weft_rx_start() again.
		 */
		bool (*borrow)(struct weft_link *link, struct weft_op *op);
		/* The view of the send @token has been released. */
		void (*unborrow)(struct weft_link *link, uint64_t token);
		/* Unless this is set, the core stages what is on a GPU or goes to one. */
		bool reaches_gpus;
	} rx;
};

/* core/send.c */

void weft_tx_done(struct weft_op *op, int status);
/* The same for a send that the peer will never hear of, and so gets its credit back. */
void weft_tx_unsent(struct weft_op *op, int status);
void weft_tx_resume(struct weft_peer *peer);
/* Gives the first send on link->pushing its turn, and returns what its tx.advance does. */
size_t weft_tx_advance(struct weft_link *link);

/* core/receive.c */

/* In progress only. Takes a frame of the kind MESSAGE, and returns what rx.take does. */
int weft_rx_eager(struct weft_peer *peer, const struct weft_header *header, void *payload,
		  const struct weft_protocol *protocol);
/* The same for an RTS. @detail is copied, and weft_rts_detail() finds it again. */
int weft_rx_announce(struct weft_link *link, const struct weft_header *header,
		     const struct weft_protocol *protocol, struct iovec detail);
/* Would this RTS meet a receive that takes all of it, straight into host memory? */
bool weft_rx_has_place(struct weft_peer *peer, const struct weft_header *header);
/*
 * As weft_rx_announce(), for a payload that cannot wait: rx.start is given a buffer for it before
 * this returns, even past the budget. It is not called if the message is turned away.
 */
int weft_rx_buffer(struct weft_link *link, const struct weft_header *header,
		   const struct weft_protocol *protocol);
/* Ends a receive without sending a STOP. */
void weft_rx_done(struct weft_op *op, int status);

#endif
