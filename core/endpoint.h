/* An endpoint: the state that its operations, peers and transports share. */
#ifndef WEFT_CORE_ENDPOINT_H
#define WEFT_CORE_ENDPOINT_H

#include "core/base/blocks.h"
#include "core/base/cache.h"
#include "core/hooks.h"
#include "core/peer.h"
#include "core/pool.h"
#include "core/settings.h"
#include "core/table.h"

enum weft_close_stage {
	WEFT_OPEN,
	WEFT_CLOSE_SENDS,    /* Accepted sends are going out. */
	WEFT_CLOSE_LINKS,    /* Links are going down. */
	WEFT_CLOSE_REPORTED, /* The last completion waits to be taken. */
	WEFT_CLOSE_DONE
};

struct weft_handler {
	weft_callback run;
	void *context;
	bool missed; /* A message came while there was none, and that was logged. */
};

struct weft_endpoint {
	struct weft_scheduler *scheduler;
	weft_callback callback;
	struct weft_op_fifo *completions; /* For those with no callback: ours, or a queue's. */
	struct weft_op_fifo polled;
	struct weft_completion *sink; /* During weft_poll(): the unused part of its array. */
	size_t sink_room;
	_Atomic enum weft_close_stage closing; /* Threads that hand in posts read it. */
	/* An operation may have begun to wait for one peer. For a transport that must probe. */
	bool awaits;
	struct weft_op_pool ops;
	struct weft_peers peers;
	struct weft_matcher matchers[2]; /* Indexed by the WEFT_UNTAGGED bit. */
	struct weft_blocks blocks;
	_Atomic int32_t pending_sends; /* Those in the send queue that have not finished. */
	struct weft_keyq announced;    /* Peers' RTSs, by link and token. */

	uint64_t unmappings; /* A count. While it is unchanged, views of peers' memory are valid. */
	struct weft_ipc *ipc; /* The caches of mem/, while a transport uses them; or NULL. */
	const struct weft_rma_hooks *rma_hooks;
	struct {
		struct weft_list pending; /* Oldest first. */
		_Atomic int32_t count;
		uint64_t epoch; /* How many there have been. */
	} flushes;              /* Of all peers at once. */
	struct weft_cache rkeys;
	struct {
		struct weft_keyq by_key;
		struct weft_keyq by_address;
		uint64_t orders; /* A bit for each size of block that `by_address` has had. */
		struct weft_list all;
		struct weft_list lookups; /* Peers' lookups that wait for a registration. */
		uint32_t serial;
	} regions;
	struct {
		size_t untaken;
		bool held_back; /* A writer waits for room for more. */
	} notices;
	struct {
		struct weft_keyq by_place;
		struct weft_list all;
		struct weft_list waiting; /* Borrowed receives that need room in the budget. */
		uint32_t passes;          /* How many have gone ahead of the first of those. */
		bool are_used;            /* So messages that can be lent are not buffered. */
	} views;
	size_t copies; /* On the reactor's list. */

	struct weft_endpoint_info stats;
	size_t eager_bytes;       /* The part of stats.unexpected_bytes that came unasked. */
	size_t granted;           /* What its links have added to their peers' windows. */
	struct weft_list starved; /* Peers that wait for budget. */
	size_t abandoned;         /* Bytes past the budget that ended links have left behind. */
	/* Charges past this take the slow way: the budget, or 0 once any peer has a share. */
	uint64_t eager_limit;
	bool minds_releases; /* So do releases, while peers are starved or have shares. */
	bool has_shares, budget_warned, callers_warned;

	struct weft_task chores;
	struct weft_list attention;
	struct weft_transport *transports[WEFT_TRANSPORT_COUNT];
	char refusals[WEFT_TRANSPORT_COUNT][160];      /* Why each of the others is not open. */
	char details[WEFT_TRANSPORT_COUNT][512];       /* What those that are open run on. */
	struct weft_counts past[WEFT_TRANSPORT_COUNT]; /* What no peer's counts hold any more. */
	size_t links;
	uint64_t link_serial;      /* Of the newest link. */
	_Atomic int32_t handed_in; /* Posts on their way from other threads. */
	size_t sending;            /* Sends and accesses that have not finished. */
	struct weft_op *last;      /* Reports the close, so that closing cannot fail. */
	uint64_t close_by;         /* Transports read it too, for their own goodbyes. */
	struct weft_alarm close_deadline;
	bool close_overdue;

	struct weft_contact contact;
	struct weft_settings settings;
	struct weft_table *table;
	struct weft_table_user table_user;
	struct weft_list in_scheduler;
	weft_peer_callback on_peer;
	void *context;
	struct weft_handler handlers[WEFT_ACTIVE_IDS];

	weft_caller_callback on_caller;
	/* Allocations that begin with their node. The user may hold them as long as the endpoint.
	 */
	struct weft_list spent_handles;
	/* Has yet to listen at the port in the address; or NULL. Under the lock of `peers`. */
	struct weft_transport *unpublished;
	struct {
		uint64_t period_ends;
		uint32_t logged; /* In this period. */
		uint64_t suppressed;
	} refused;
};

_Static_assert(WEFT_UNTAGGED == 1, "the flag indexes the matchers");

/* The caller adds the contact, the callbacks and the transports. */
struct weft_endpoint *weft_endpoint_create(struct weft_scheduler *scheduler,
					   struct weft_table *table,
					   const struct weft_settings *settings,
					   const struct weft_rma_hooks *rma_hooks);
/* Frees at once an endpoint that has no links. */
void weft_endpoint_destroy(struct weft_endpoint *endpoint);

void weft_endpoint_begin_close(struct weft_endpoint *endpoint, uint64_t timeout_ns, void *context);
/* Brings the deadline of a close forward. */
void weft_endpoint_close_by(struct weft_endpoint *endpoint, uint64_t deadline, uint64_t now);
/* Has every endpoint of the process ended its regions and its transfers? Any thread. */
bool weft_endpoints_are_all_closed(void);
/* In a forked child, which has none of them. */
void weft_endpoints_forget(void);
/* The last completion has been taken: the next turn frees the endpoint. */
void weft_endpoint_retire(struct weft_endpoint *endpoint);

/* A close reports the first send that failed after it began. */
static inline void weft_endpoint_send_failed(struct weft_endpoint *endpoint, int status)
{
	if (endpoint->closing && !endpoint->last->done.status)
		endpoint->last->done.status = status;
}

/* Something that a close may be waiting for is over. */
static inline void weft_endpoint_review_close(struct weft_endpoint *endpoint)
{
	if (unlikely(endpoint->closing) && endpoint->closing < WEFT_CLOSE_REPORTED)
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

static inline void weft_endpoint_send_ended(struct weft_op *op, int status)
{
	op->endpoint->sending--;
	if (!(op->flags & WEFT_OP_INTERNAL))
		weft_endpoint_send_failed(op->endpoint, status);
	weft_endpoint_review_close(op->endpoint);
}

/* A receive that a close cancels fails its send with the close as the cause. */
static inline int weft_status_for_peer(const struct weft_peer *peer, int status)
{
	return status && peer->endpoint->closing ? -ESHUTDOWN : status;
}

/* The same as weft_peer_lookup(), but goes to the table on first use. */
static inline int weft_peer_resolve(struct weft_endpoint *endpoint, weft_peer_id id,
				    struct weft_peer **peer)
{
	*peer = weft_peer_lookup(&endpoint->peers, id);
	return likely(*peer) ? 0 : weft_peer_resolve_slow(endpoint, id, peer);
}

/* Before an operation waits for @peer: connects if need be, or says why it is gone. */
static inline int weft_peer_want(struct weft_peer *peer)
{
	peer->endpoint->awaits = true;
	return likely(peer->phase == WEFT_PHASE_UP) ? 0 : weft_peer_want_slow(peer);
}

/* Both of weft_peer_resolve() and weft_peer_want(). */
static inline int weft_peer_reach(struct weft_endpoint *endpoint, weft_peer_id id,
				  struct weft_peer **peer)
{
	int err = weft_peer_resolve(endpoint, id, peer);

	return err ? err : weft_peer_want(*peer);
}

WEFT_INLINE struct weft_matcher *weft_matcher_for(struct weft_endpoint *endpoint, uint32_t flags)
{
	return &endpoint->matchers[flags & WEFT_UNTAGGED];
}

WEFT_INLINE void weft_op_count_pending(const struct weft_op *op, int change)
{
	struct weft_peer *peer = op->peer;

	if (op->quota == WEFT_QUOTA_SEND) {
		weft_shared_count_add(&peer->pending.sends, change);
		weft_shared_count_add(&op->endpoint->pending_sends, change);
		peer->pending.bytes += (uint64_t)change * op->buffer.iov_len;
	} else if (op->quota == WEFT_QUOTA_RECV || (op->flags & WEFT_OP_CHILD)) {
		peer->pending.receives += change;
	}
}

/* weft_op_join(), for one that has no peer yet. */
WEFT_INLINE void weft_op_join_first(struct weft_op *op, struct weft_peer *peer)
{
	op->peer = peer;
	op->flags |= WEFT_OP_JOINED;
	op->endpoint->awaits = true;
	weft_list_append(&peer->ops, &op->in_owner);
	weft_op_count_pending(op, 1);
}

/* Queues the completion of an idle operation whose `done` is filled in. */
WEFT_INLINE void weft_op_report(struct weft_endpoint *endpoint, struct weft_op *op)
{
	weft_op_fifo_push(op->callback ? &endpoint->scheduler->callbacks : endpoint->completions,
			  op);
}

/* Frees an operation whose place in its quota has been given back already. */
WEFT_INLINE void weft_op_recycle(struct weft_endpoint *endpoint, struct weft_op *op)
{
	if (unlikely(op->flags & WEFT_OP_OWNS))
		weft_op_release_owned(op);
	op->next = endpoint->ops.free;
	endpoint->ops.free = op;
}

WEFT_INLINE void weft_op_release(struct weft_endpoint *endpoint, struct weft_op *op)
{
	weft_op_add_room(&endpoint->ops, op->quota, 1);
	weft_op_recycle(endpoint, op);
}

#endif
