/* An operation: one pooled entry, from its post until its completion is taken. */
#ifndef WEFT_CORE_OP_H
#define WEFT_CORE_OP_H

#include "core/copy.h"
#include "core/match.h"
#include "core/rma/atomic.h"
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
	WEFT_OP_CLAIM      /* Holds a claimed message. */
};

/* These share a word with the operation's public flags. */
enum weft_op_flag {
	WEFT_OP_FRAME = 1 << 15,   /* Carries a frame of core/rma. */
	WEFT_OP_NOTICE = 1 << 16,  /* Counted in the endpoint's untaken notices. */
	WEFT_OP_STAGING = 1 << 17, /* A send whose payload is on its way from a device. */
	WEFT_OP_PULLED = 1 << 18,  /* A send that its receiver reads by requests. */
	WEFT_OP_LEASED = 1 << 19,  /* Its lease holds cache entries. */
	WEFT_OP_TIMED = 1 << 20,
	WEFT_OP_TOKEN = 1 << 21,
	WEFT_OP_VECTOR = 1 << 22,
	WEFT_OP_BLOCK = 1 << 23,    /* Owns the block that its payload is in. */
	WEFT_OP_LAST = 1 << 24,     /* The endpoint goes with it. */
	WEFT_OP_INTERNAL = 1 << 25, /* weft's own: nobody cancels it or hears of its end. */
	WEFT_OP_CHILD = 1 << 26,    /* One message in a multi-receive buffer. */
	WEFT_OP_FILLER = 1 << 27,   /* Buffers an unexpected message. */
	WEFT_OP_SHARED = 1 << 28,   /* The peer has been allowed to write its buffer. */
	WEFT_OP_LARGE = 1 << 29,    /* Counted in its peer's large sends. */

	WEFT_OP_OWNS = WEFT_OP_VECTOR | WEFT_OP_BLOCK | WEFT_OP_LAST | WEFT_OP_NOTICE | WEFT_DEVICE
};

/* Which of the endpoint's limits an operation counts against. */
enum weft_op_quota {
	WEFT_QUOTA_SEND,
	WEFT_QUOTA_RECV,
	WEFT_QUOTA_NONE,
	WEFT_QUOTA_COUNT
};

/* The state of an access, or of a receive that pulls its payload. */
struct weft_rma_op {
	uint64_t key;
	uint64_t address;
	size_t answered; /* The bytes that have been answered. For a flush of all: its parts. */
	union {
		struct weft_counter *counter;
		const struct weft_protocol *announced_by;
	};
	union {
		union {
			const char *array;
			uint64_t value;
		} inputs[2];
		struct weft_op *notice; /* Of a reply to a write. */
	};
	uint8_t kind; /* An enum weft_rma_kind. */
	uint8_t path; /* An enum weft_rma_path. */
	struct weft_atomic_code code;
	bool queued : 1;
	bool begun : 1;
	bool asked : 1;       /* The key has been asked for since the post. */
	uint8_t refusals : 2; /* How many such fresh answers have not let it in. */
	bool notice_due : 1;  /* It holds room for a notice that has not left. */
};

/* What a message between mapped buffers holds. */
struct weft_lease {
	struct weft_cache_entry *handle; /* Of our side. */
	struct weft_view view;           /* Of the peer's allocation. */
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
	union {
		struct weft_posted posted;
		struct weft_rma_op rma;
		struct weft_lease lease;
	};

	struct weft_list link; /* In a peer's queue, or the transport's. */
	struct weft_peer *peer;
	const struct weft_protocol *protocol;
	struct weft_header header; /* Of the message sent, or of the one matched. */
	uint64_t handle;
	size_t offset;      /* How far a transfer or a multi-receive buffer has come. */
	uint32_t step;      /* The transport's: what the operation does next. */
	int pending_status; /* The transport's: what the operation is about to end with. */

	const struct weft_memory_kind *memory; /* Of its buffers. */
	uint32_t index;
	uint64_t token;
	struct iovec *vector;
	size_t vector_count;
	struct weft_alarm deadline;
	union {
		struct {
			void *start;
			size_t payload;
			void *stands_for; /* The buffer that the completion names. */
		} block;
		struct {
			size_t min_free;
			size_t children;
		} multi;
		struct weft_op *parent;
	};
	struct weft_message *message; /* The one that it claims, fills or waits for. */
} __attribute__((aligned(WEFT_CACHE_LINE)));

#define WEFT_OPS_PER_CHUNK 64

struct weft_op_pool {
	struct weft_op *free;
	/* Only the owning thread writes these; a thread that hands in a post reads them. */
	_Atomic int32_t room[WEFT_QUOTA_COUNT];
	uint32_t count;
	uint32_t tokens;
	struct weft_op **chunks;
};

static inline struct weft_op *weft_op_at(const struct weft_op_pool *pool, uint32_t index)
{
	if (index >= pool->count)
		return NULL;
	return &pool->chunks[index / WEFT_OPS_PER_CHUNK][index % WEFT_OPS_PER_CHUNK];
}

/* Every entry, idle ones too. The body may get and release operations. */
#define weft_ops_each(op, pool)                                                                    \
	for (struct weft_op *op = weft_op_at(pool, 0); op; (op) = weft_op_at(pool, (op)->index + 1))

static inline int32_t weft_op_room(const struct weft_op_pool *pool, enum weft_op_quota quota)
{
	return atomic_load_explicit(&pool->room[quota], memory_order_relaxed);
}

static inline void weft_op_add_room(struct weft_op_pool *pool, enum weft_op_quota quota, int change)
{
	atomic_store_explicit(&pool->room[quota], weft_op_room(pool, quota) + change,
			      memory_order_relaxed);
}

WEFT_INLINE bool weft_op_at_hand(const struct weft_op_pool *pool, enum weft_op_quota quota)
{
	return likely(pool->free) && likely(weft_op_room(pool, quota) > 0);
}

/* The pool has a free entry. The caller sets every field that it will need. */
WEFT_INLINE struct weft_op *weft_op_pop(struct weft_op_pool *pool, enum weft_op_quota quota,
					uint32_t flags, enum weft_op_state state)
{
	struct weft_op *op = pool->free;

	pool->free = op->next;
	weft_op_add_room(pool, quota, -1);
	op->flags = flags;
	op->state = (uint16_t)state;
	op->quota = (uint16_t)quota;
	return op;
}

/* Returns NULL only when out of memory: limits are the caller's to check. */
struct weft_op *weft_op_get(struct weft_endpoint *endpoint, enum weft_op_quota quota,
			    uint32_t flags);
/* An operation with the buffers, callback and deadline of @msg, which has been checked. */
struct weft_op *weft_op_from_msg(struct weft_endpoint *endpoint, enum weft_op_quota quota,
				 const struct weft_msg *msg, size_t length);
/* An internal operation that owns @length bytes, which start with a copy of @payload. */
struct weft_op *weft_op_with_copy(struct weft_endpoint *endpoint, struct weft_iov payload,
				  size_t length);
void weft_op_own_block(struct weft_op *op, void *block, size_t payload);
/* Its block, which has been filled, takes the place of its buffers. */
void weft_op_use_block(struct weft_op *op);

void weft_op_release_owned(struct weft_op *op);
/* Queues the completion, unless nobody wants it. */
void weft_op_complete(struct weft_op *op, int status);

/* A name for @op that goes stale when it completes, and is safe to hand to a peer or the user. */
uint64_t weft_op_token(struct weft_op *op);
struct weft_op *weft_op_from_token(const struct weft_op_pool *pool, uint64_t token);

void weft_op_pool_fini(struct weft_op_pool *pool);

static inline struct weft_iov weft_op_iov(const struct weft_op *op)
{
	if (op->flags & WEFT_OP_VECTOR)
		return (struct weft_iov){op->vector, op->vector_count};
	return (struct weft_iov){&op->buffer, 1};
}

static inline struct weft_span weft_op_span(const struct weft_op *op, size_t offset)
{
	return (struct weft_span){.iov = weft_op_iov(op), .offset = offset, .kind = op->memory};
}

/* core/staging.c: the protocol of a message that is pulled. */
extern const struct weft_protocol weft_staged;

/* Is its `rma` in use? */
static inline bool weft_op_is_access(const struct weft_op *op)
{
	return op->state == WEFT_OP_ACCESSING ||
	       (op->state == WEFT_OP_FETCHING && op->protocol == &weft_staged);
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

/* core/cancel.c */

/* Ends @op with @status as soon as that is safe. Harmless on one that has finished. */
void weft_op_cancel(struct weft_op *op, int status);
void weft_cancel_context(struct weft_endpoint *endpoint, const void *context, uint32_t flags);

/* Runs the callbacks that are due now; those that they cause wait for the next call. */
int weft_callbacks_run(struct weft_scheduler *scheduler);

#endif
