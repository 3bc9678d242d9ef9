/* An operation: one pooled entry, from its post until its completion is taken. */
#ifndef WEFT_CORE_OP_H
#define WEFT_CORE_OP_H

#include "core/copy.h"
#include "core/match.h"
#include "core/scheduler.h"
#include "core/transport.h"

enum weft_op_state {
	WEFT_OP_IDLE,      /* Free, finished, or not the user's to cancel. */
	WEFT_OP_QUEUED,    /* A send that waits for its link, for credit or for room. */
	WEFT_OP_SENDING,   /* With the transport. */
	WEFT_OP_UNACKED,   /* Sent; waits to be delivered or matched. */
	WEFT_OP_ACCESSING, /* RMA, an atomic or a flush. */
	WEFT_OP_POSTED,    /* A receive in the matcher. */
	WEFT_OP_FETCHING,  /* Matched, and with the transport. */
	WEFT_OP_WAITING,   /* Matched to a message that is still being buffered. */
	WEFT_OP_COPYING,   /* Matched, and on the list of copies. */
	WEFT_OP_RETIRED,   /* A multi-receive buffer that waits for its last messages. */
	WEFT_OP_CLAIM,     /* Holds a claimed message. */
	WEFT_OP_ROOM       /* Waits for room for a post. */
};

/* These share a word with the operation's public flags. */
enum weft_op_flag {
	WEFT_OP_NOTICE = 1 << 16,  /* Counted in the endpoint's untaken notices. */
	WEFT_OP_STAGING = 1 << 17, /* A small send whose payload is on its way from a GPU. */
	WEFT_OP_PART = 1 << 18,    /* Moves one part of a staged message, or a direct frame. */
	WEFT_OP_INDEXED = 1 << 19, /* In the pool's index of contexts. */
	WEFT_OP_TIMED = 1 << 20,
	WEFT_OP_TOKEN = 1 << 21,
	WEFT_OP_VECTOR = 1 << 22,
	WEFT_OP_BLOCK = 1 << 23,    /* Owns the block that its payload is in. */
	WEFT_OP_LAST = 1 << 24,     /* The endpoint goes with it. */
	WEFT_OP_INTERNAL = 1 << 25, /* weft's own: nobody cancels it or hears of its end. */
	WEFT_OP_CHILD = 1 << 26,    /* One message in a multi-receive buffer. */
	WEFT_OP_FILLER = 1 << 27,   /* Buffers an unexpected message. */
	WEFT_OP_SEEN = 1 << 28,     /* Off the pool's list of entries to index. */
	WEFT_OP_JOINED = 1 << 29,   /* On its peer's list. */
	WEFT_OP_FRAME = 1 << 30,    /* A send of core/rma's. */
	/* Taking its completion wakes the reactor. No post has the public flag that it reuses. */
	WEFT_OP_WAKES = WEFT_UNSTARTED,
	/* A receive that claims its message, with a weft_claim as its buffer. No other has this. */
	WEFT_OP_PROBE = WEFT_MATCHED,
	/* Receives that have no place for the payload. */
	WEFT_OP_NO_PLACE = WEFT_BORROWED | WEFT_OP_PROBE,

	WEFT_OP_OWNS = WEFT_OP_WAKES | WEFT_OP_VECTOR | WEFT_OP_BLOCK | WEFT_OP_LAST |
		       WEFT_OP_NOTICE | WEFT_OP_SEEN | WEFT_DEVICE
};

/* Which of the endpoint's limits an operation counts against. */
enum weft_op_quota {
	WEFT_QUOTA_SEND,
	WEFT_QUOTA_RECV,
	WEFT_QUOTA_NONE,
	WEFT_QUOTA_COUNT
};

/* A receive that waits for a message, or a multi-receive buffer. */
struct weft_posted_op {
	struct weft_posted entry;
	size_t used; /* The rest is for a multi-receive buffer. */
	size_t min_free;
	size_t children;
	int status; /* What it ends with, once it is retired and has no children. */
};

/* The payload of a message that was announced, on either side. */
struct weft_transfer {
	size_t length; /* What the receiver takes of it. */
	size_t moved;
	_Alignas(8) char protocol_state[56]; /* Zeroed at the start. */
};

/* The protocol's own @type in @op. */
#define weft_protocol_state(type, op)                                                              \
	({                                                                                         \
		_Static_assert(sizeof(type) <= sizeof((op)->transfer.protocol_state), "it fits");  \
		(type *)(void *)(op)->transfer.protocol_state;                                     \
	})

struct weft_send_op {
	bool announced;  /* Its RTS has left, and no CTS for all of it has come. */
	bool stopped;    /* The receiver has ended it. */
	bool staged;     /* The receiver has asked for a part. */
	bool unreadable; /* Its buffer is bad, so a CTS fails both it and the receive. */
	bool borrowed;   /* The receiver has a view of its buffer, so a cancel is too late. */
	uint64_t receive_token;
	struct weft_op *parent; /* Of a part. */
};

/* A receive that has its message. A claim has only `message`. */
struct weft_recv_op {
	struct weft_rts *rts;         /* While it fetches, unless it is a part. */
	struct weft_message *message; /* The one that it claims, fills or waits for. */
	struct weft_op *parent;       /* Of a child, or of a part. */
};

struct weft_atomic_code {
	uint8_t op;
	uint8_t type;
};

/* A read, a write, an atomic or a flush. */
struct weft_rma_op {
	uint64_t key;
	uint64_t address;
	size_t issued, answered; /* Bytes. */
	uint64_t epoch;          /* How many flushes of all peers were posted before it. */
	struct weft_counter *counter;
	union {
		union {
			const char *array;
			uint64_t value;
		} inputs[2];                /* Of an atomic. */
		struct weft_list in_helped; /* Of a read or a write that is `helped`. */
		void *native;   /* Of a read or a write by RDMA: the transport's own state. */
		uint64_t whole; /* Of one peer's share in a flush of all: that one's token. */
		struct {
			uint32_t shares;
			int status;
		} all; /* Of a flush of all. */
	};
	struct weft_run *run;    /* Of a batch, and of its pieces. */
	struct weft_list in_run; /* Of a piece. */
	uint8_t kind;            /* An enum weft_rma_kind. */
	uint8_t path;            /* An enum weft_rma_path. */
	struct weft_atomic_code code;
	uint16_t last_request; /* The number of its last revocable one. */
	bool helped : 1;       /* It is on the link's list of those that have such requests. */
	bool has_left : 1;     /* Some of it may have taken effect, though it is not `begun`. */
	bool queued : 1;
	bool begun : 1;
	bool asked : 1;       /* The rkey has been asked for since the post. */
	uint8_t refusals : 2; /* How often an rkey fetched since then was refused. */
	bool notice_due : 1;  /* It holds room for a notice that has not left. */
};

/* The reply to an RMA request, until it is ready and becomes a send. */
struct weft_reply_op {
	struct weft_counter *counter;
	struct weft_op *notice;
};

/* What a small message touches comes first. */
struct weft_op {
	struct weft_op *next; /* In the free list or a completion queue. */
	uint32_t flags;
	uint16_t state; /* These three fill one word, so that one store sets them. */
	uint16_t quota;
	weft_callback callback;
	struct weft_endpoint *endpoint;
	struct weft_completion done;
	struct iovec buffer; /* With WEFT_OP_VECTOR, only the total length counts. */
	union {              /* By role. */
		struct weft_posted_op posted;
		struct {
			union {
				struct weft_send_op send;
				struct weft_recv_op recv;
			};
			struct weft_transfer transfer;
		};
		struct weft_rma_op rma;
		struct weft_reply_op reply;
		struct {
			uint64_t position; /* Of its completion, in a queue for other threads. */
		} close;
		struct {
			enum weft_op_quota quota; /* NONE is for an inject of `header`. */
		} room;
	};

	struct weft_list link;     /* In the queue where it waits its turn. */
	struct weft_list in_owner; /* In its peer's operations, or its link's parts. */
	struct weft_peer *peer;
	const struct weft_protocol *protocol;
	struct weft_header header; /* Of the frame sent, or of the message matched. */

	const struct weft_memory_kind *memory; /* Of its buffers. */
	uint32_t index;
	uint32_t vector_count;
	struct iovec *vector;
	uint64_t token;
	struct weft_alarm deadline;
	struct {
		void *start;
		size_t payload;
		void *stands_for; /* The buffer that the completion names. */
	} block;
	union {
		struct weft_keyq_node by_context; /* With WEFT_OP_INDEXED. */
		struct weft_op *next_unseen;      /* Without WEFT_OP_SEEN. */
	};
} __attribute__((aligned(WEFT_CACHE_LINE)));

/* Returns NULL only when out of memory: limits are the caller's to check. */
struct weft_op *weft_op_get(struct weft_endpoint *endpoint, enum weft_op_quota quota,
			    uint32_t flags);
/* An operation with the buffers, callback and deadline of @msg, which has been checked. */
struct weft_op *weft_op_from_msg(struct weft_endpoint *endpoint, enum weft_op_quota quota,
				 const struct weft_msg *msg, size_t length);
/* An internal operation that owns @length bytes. The second starts them with a copy of @payload. */
struct weft_op *weft_op_with_block(struct weft_endpoint *endpoint, size_t length);
struct weft_op *weft_op_with_copy(struct weft_endpoint *endpoint, struct weft_iov payload,
				  size_t length);
void weft_op_own_block(struct weft_op *op, void *block, size_t payload);
/* Its block, which has been filled, takes the place of its buffers. */
void weft_op_use_block(struct weft_op *op);

void weft_op_release_owned(struct weft_op *op);
/* Takes it off every list, and queues its completion unless nobody wants that. */
void weft_op_complete(struct weft_op *op, int status);

/* Puts @op on @peer's list until it completes, so that the peer's end finds it. */
void weft_op_join(struct weft_op *op, struct weft_peer *peer);

/* A name for @op that goes stale when it completes, and is safe to hand to a peer or the user. */
uint64_t weft_op_token(struct weft_op *op);
/* The operation that @token names, if it is in @state with @peer. */
struct weft_op *weft_op_find(const struct weft_peer *peer, uint64_t token,
			     enum weft_op_state state);

static inline bool weft_op_is_on_gpu(const struct weft_op *op)
{
	return !op->memory->cpu_access;
}

/* No system call, NIC or peer can reach the bytes of such a one. */
static inline bool weft_op_is_packed(const struct weft_op *op)
{
	return op->flags & WEFT_PACKED;
}

static inline struct weft_iov weft_op_iov(const struct weft_op *op)
{
	if (op->flags & WEFT_OP_VECTOR)
		return (struct weft_iov){op->vector, op->vector_count};
	return (struct weft_iov){&op->buffer, !weft_op_is_packed(op)};
}

static inline struct weft_span weft_op_span(const struct weft_op *op, size_t offset)
{
	return (struct weft_span){.iov = weft_op_iov(op), .offset = offset, .kind = op->memory};
}

/* Fills in a successful completion, but for its context and its buffer. */
WEFT_INLINE void weft_describe(struct weft_completion *done, enum weft_flag kind, weft_peer_id peer,
			       const struct weft_header *header, const char *protocol)
{
	done->length = header->length;
	done->full_length = header->length;
	done->tag = header->tag;
	done->imm = header->imm;
	done->protocol = protocol;
	done->peer = peer;
	done->flags = kind | (header->flags & WEFT_WIRE_REPORTED);
	done->status = 0;
	done->reserved = 0;
}

static inline struct weft_op *weft_op_of(struct weft_list *link)
{
	return weft_container_of(link, struct weft_op, link);
}

WEFT_INLINE void weft_op_fifo_push(struct weft_op_fifo *fifo, struct weft_op *op)
{
	op->next = NULL;
	*fifo->end = op;
	fifo->end = &op->next;
}

/* @fifo is not empty. */
WEFT_INLINE struct weft_op *weft_op_fifo_pop(struct weft_op_fifo *fifo)
{
	struct weft_op *op = fifo->first;

	fifo->first = op->next;
	if (!op->next)
		fifo->end = &fifo->first;
	return op;
}

/* Runs the callbacks that are due now; those that they cause wait for the next call. */
int weft_callbacks_run(struct weft_scheduler *scheduler);

/* core/cancel.c */

/* Ends @op with @status as soon as that is safe. Harmless on one that has finished. */
void weft_op_cancel(struct weft_op *op, int status);
void weft_cancel_context(struct weft_endpoint *endpoint, const void *context, uint32_t flags);
/* An alarm's hook, for op->deadline. */
void weft_op_deadline_passed(struct weft_alarm *deadline);
/* Calls @end for each operation on the peer's list. It may end that one, and others. */
void weft_peer_end_ops(struct weft_peer *peer, void (*end)(struct weft_op *op, int status),
		       int status);

#endif
