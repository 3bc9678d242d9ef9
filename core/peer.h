/* What an endpoint keeps about each peer, and how it finds that by id or by identity. */
#ifndef WEFT_CORE_PEER_H
#define WEFT_CORE_PEER_H

#include <pthread.h>

#include "core/address.h"
#include "core/base/keyq.h"
#include "core/counts.h"

enum weft_peer_phase {
	WEFT_PHASE_UNUSED,
	WEFT_PHASE_CONNECTING, /* With no link: every transport has refused. */
	WEFT_PHASE_UP,
	WEFT_PHASE_LEAVING, /* We ended the link, and it is not down yet. */
	WEFT_PHASE_GONE
};

/* Sends wait in lanes, so that nothing waits behind a message that has no credit. */
enum weft_lane {
	WEFT_LANE_CONTROL, /* Credit, ACK, CTS, STOP, WITHDRAW. Nothing overtakes them. */
	WEFT_LANE_PROMPT,  /* Active messages and RMA. */
	WEFT_LANE_MATCHED,
	WEFT_LANE_COUNT
};

/* The accounts of core/rma with one peer. */
struct weft_rma_peer {
	/* The mapped region used last, for as long as an access may skip the queue; or NULL. */
	struct weft_rkey *hot;
	uint32_t started;   /* Operations that have begun and not ended. */
	uint32_t in_flight; /* What the unanswered requests cost. */
	uint32_t revocable; /* The same for those of core/rma/help.c, until it revokes them. */
	uint32_t run_count; /* Batches that have left the queue. */
	uint32_t copied;    /* By single copy, since the peer was last attended to. */
	uint32_t atomics;   /* How many requests are atomics. */
	uint32_t notices;   /* Reserved or sent, until a ROOM frame credits them back. */
	struct weft_list queue;
	int stopped; /* Why the link takes no more, or 0. */
	bool resuming;
	struct weft_list runs[2]; /* The long ones and the short ones, oldest first. */
	bool short_runs_lead;     /* In the next turn. */
	uint32_t answers;         /* A count of replies, which wraps. */
	uint32_t pieces, piece_bytes;
	uint32_t direct_requests;
	uint32_t direct_unsent, direct_reads; /* What such frames and requests cost. */

	uint32_t serving;      /* What the replies that we still hold cost. */
	uint32_t notices_owed; /* Received, and not yet credited back by a ROOM frame. */
};

/* The start of one allocation, in which TCP keeps how it reached a peer that was added by name. */
struct weft_origin {
	/* Closes the connection that asked for the address, if that still waits to be the link. */
	void (*hang_up)(struct weft_origin *origin);
};

struct weft_peer {
	struct weft_link *open;    /* The link while it is up and its lanes are empty, or NULL. */
	uint32_t credit;           /* What we may still send. */
	uint32_t owed;             /* Credit that the peer is due. */
	uint32_t return_at;        /* `owed` is returned once it reaches this. */
	weft_peer_id id;           /* In the table, or WEFT_PEER_ANY. */
	weft_peer_id implicit_id;  /* Or WEFT_PEER_ANY. It stays valid after an insertion. */
	struct weft_counts counts; /* Its first tally shares a cache line with the credit. */
	uint64_t insertions_seen;
	struct weft_rma_peer rma;

	struct weft_endpoint *endpoint;
	struct weft_link *link;
	uint64_t serial_seen; /* The highest that its hellos have had. */
	enum weft_peer_phase phase;
	int status;             /* Why it is gone. */
	bool named;             /* It was added by name, and has been identified. */
	bool wanted;            /* Something was posted while it was leaving. */
	bool reason_lost;       /* There was no memory to add to `reasons`. */
	bool dropped;           /* What its link still brings is unwanted. */
	uint8_t transport;      /* Of its last link. */
	uint8_t next_transport; /* To try if accepting callers brings no link to it; or 0. */
	struct weft_list lanes[WEFT_LANE_COUNT];
	uint32_t large;       /* Announced sends that the transport holds. */
	uint32_t controls;    /* Frames of the control lane that have not left. */
	struct weft_list ops; /* See weft_op_join(), and weft_op_pool_index() for receives. */
	struct {
		_Atomic int32_t sends; /* Threads that hand in posts read it. */
		int32_t receives;
		uint64_t bytes;
	} pending; /* The user's operations on `ops`. */

	uint32_t withheld; /* Credit kept back for want of budget. */
	uint32_t unpaid; /* Credit that messages of earlier links cost, which is not to go back. */
	uint32_t overdraft; /* The bytes past the budget that this link has brought. */
	size_t abandoned;   /* The same for its earlier links. */
	size_t message_count;
	size_t lent_count;          /* Those of them that are views. */
	struct weft_list messages;  /* Its unexpected ones. */
	struct weft_list to_buffer; /* Large ones to buffer, once the budget has room. */
	struct weft_op *departure;  /* Its departure or loss, until the user has been told. */

	struct weft_list in_all;
	struct weft_list in_starved;
	struct weft_list in_attention;
	struct weft_list in_departed;
	struct weft_keyq_node by_identity;
	struct weft_contact contact;
	char *reasons;
	struct weft_origin *origin; /* Or NULL. */

	_Atomic(void *) context; /* The user's. Other threads read it. */
	uint64_t share;          /* Of the budget. */
	size_t eager_bytes;      /* What its small messages take, once any peer has a share. */
	size_t buffered_bytes;   /* What its large ones take. */
};

#define WEFT_PEERS_PER_CHUNK 256

/* A sparse array. Chunks never move; those never used all point at one empty chunk. */
struct weft_peer_array {
	struct weft_peer ***chunks;
	uint32_t limit;
};

/* An implicit id is its slot, under a generation that keeps a stale id from naming a newcomer. */
#define WEFT_IMPLICIT_SLOT_MASK UINT32_C(0xffff)

struct weft_peers {
	struct weft_peer_array by_id;
	struct weft_peer_array by_slot;
	pthread_mutex_t lock; /* Held to change those two, and by other threads to read them. */
	struct weft_keyq by_identity;
	struct weft_list all;
	struct weft_list departed; /* Gone and in no table, oldest first. */
	uint32_t departed_count;
	uint32_t implicit_count;
	uint32_t lowest_free_slot;
	uint32_t generation;
};

WEFT_INLINE struct weft_peer *weft_peer_array_get(const struct weft_peer_array *array,
						  uint32_t index)
{
	if (unlikely(index >= array->limit))
		return NULL;
	return array->chunks[index / WEFT_PEERS_PER_CHUNK][index % WEFT_PEERS_PER_CHUNK];
}

/* Returns NULL for an id that this endpoint has not used yet. */
WEFT_INLINE struct weft_peer *weft_peer_lookup(const struct weft_peers *peers, weft_peer_id id)
{
	if (likely(id < peers->by_id.limit))
		return weft_peer_array_get(&peers->by_id, id);
	struct weft_peer *peer = weft_peer_array_get(&peers->by_slot, id & WEFT_IMPLICIT_SLOT_MASK);

	return peer && peer->implicit_id == id ? peer : NULL;
}

WEFT_INLINE void weft_count_sent(struct weft_peer *peer, const struct weft_protocol *protocol,
				 uint64_t bytes)
{
	weft_flow_add(&weft_tally_for(&peer->counts, protocol)->sent, 1, bytes);
}

WEFT_INLINE void weft_count_received(struct weft_peer *peer, const struct weft_protocol *protocol,
				     uint64_t bytes)
{
	weft_flow_add(&weft_tally_for(&peer->counts, protocol)->received, 1, bytes);
}

void weft_peers_init(struct weft_peers *peers);
void weft_peers_fini(struct weft_peers *peers);

/* Any thread: how many sends to the peer are pending. */
int32_t weft_peer_pending_sends(struct weft_peers *peers, weft_peer_id id);

/* Or NULL. */
struct weft_peer *weft_peer_find(const struct weft_peers *peers, uint64_t identity);
int weft_peer_resolve_slow(struct weft_endpoint *endpoint, weft_peer_id id,
			   struct weft_peer **peer);

/*
 * Gives a peer that was added by name its real contact. If that is an implicit peer's already, the
 * id passes to that one, which *@heir then is. Fails if it has another id.
 */
int weft_peer_identify(struct weft_peer *peer, const struct weft_contact *contact,
		       struct weft_peer **heir);

weft_peer_id weft_peer_id_slow(struct weft_peer *peer);

/* The id to report: the table's as soon as there is one. */
WEFT_INLINE weft_peer_id weft_peer_public_id(struct weft_peer *peer)
{
	return likely(peer->id != WEFT_PEER_ANY) ? peer->id : weft_peer_id_slow(peer);
}

/* Drops every id that the table has removed, and all that is cached for freed allocations. */
struct weft_scheduler;
void weft_peers_take_news(struct weft_scheduler *scheduler);

/* Lists a peer with no link and no table id as departed, to be freed later; or takes it off. */
void weft_peer_let_go(struct weft_peer *peer);
void weft_peer_retain(struct weft_peer *peer);

/* core/connection.c */

/* Frees the one that it had. */
void weft_peer_set_origin(struct weft_peer *peer, struct weft_origin *origin);
int weft_peer_want_slow(struct weft_peer *peer);
int weft_peer_fail_gone(const struct weft_peer *peer);

/* Would a frame of the core's own reach it? */
static inline bool weft_peer_can_answer(const struct weft_peer *peer)
{
	return peer->link && peer->phase < WEFT_PHASE_LEAVING;
}

/* Our own decision to part: fails what waits for @peer, and ends its link. */
void weft_peer_disconnect(struct weft_peer *peer, int status);
/* The same, at the user's request. Its waiting messages go too, and its id stays. */
void weft_peer_abandon(struct weft_peer *peer);
/* Has the next turn look at @peer: send what waits for it, or judge it unreachable. */
void weft_peer_needs_attention(struct weft_peer *peer);
void weft_peers_attend(struct weft_endpoint *endpoint);
void weft_peer_describe(struct weft_peer *peer, struct weft_peer_info *info);

#endif
