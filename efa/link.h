/* The state of the EFA transport and of its links, and what its files ask of each other. */
#ifndef WEFT_EFA_LINK_H
#define WEFT_EFA_LINK_H

#include "core/rendezvous.h"
#include "core/rma/native.h"
#include "efa/pins.h"
#include "efa/rail.h"

/* A link's name is its place in the table, under random bits. */
#define WEFT_EFA_SLOT_MASK UINT64_C(0xffffff)

enum weft_efa_verb {
	WEFT_EFA_SEND,
	WEFT_EFA_READ,
	WEFT_EFA_WRITE,
	WEFT_EFA_WRITE_IMM
};

/* A place in the send queue, with its buffer. Or the copy of one that has to wait. */
struct weft_efa_work {
	struct weft_efa_link *owner;
	struct weft_efa_pair *pair;
	struct weft_efa_packet *packet; /* The buffer. */
	/* Gets an enum weft_efa_status. NULL for a numbered packet. */
	void (*done)(struct weft_efa_work *work, unsigned status);
	uint32_t size;
	uint8_t verb;
	bool direct; /* The bytes are at `local`, and not in the buffer. */
	bool copy;
	bool needs_flush;
	struct weft_list link;

	uint64_t local, remote;
	uint32_t local_key, remote_key;
	uint32_t imm;
	struct weft_efa_transfer *transfer;
	size_t offset;
};

struct weft_efa {
	struct weft_transport transport;
	struct weft_reactor *reactor;
	struct weft_source source;
	uint32_t lively;     /* A bit for each rail that a turn polls. The first is always set. */
	uint32_t backlogged; /* A bit for each one whose completion queue may not be empty. */
	uint32_t rotation;

	struct weft_efa_link **table; /* Those that have a peer, by slot. */
	uint32_t table_size, lowest_free_slot;
	struct weft_keyq by_sender; /* Those that are up, by address handle and queue pair. */
	struct weft_list links;
	uint32_t link_count;
	uint32_t orphan_count; /* Links without a peer. */

	struct weft_task task; /* Serves links, and rings the doorbell. */
	struct weft_list scheduled;
	struct weft_list waiting;     /* Links that wait for a place in the send queue. */
	struct weft_list registering; /* Links that wait for a registration. */
	bool batching;                /* The task is sure to run before the turn ends. */
	bool room_freed;              /* A link has given places back without using them. */
	bool stopped;
	bool growing;   /* A rail is to get more receives. */
	unsigned fault; /* The status that took the last rail out of use, or 0. */
	bool version_warned, rail_warned;
	uint64_t completions; /* How many there have been. */

	uint32_t free_count, posted_count;
	struct weft_efa_work *free[WEFT_EFA_SENDS_MAX];
	struct weft_efa_work *posted[WEFT_EFA_SENDS_MAX]; /* Until the doorbell rings. */
	struct weft_list rejected;                        /* By rdma-core. */

	struct weft_alarm nap; /* For devices with no channel. */
	struct weft_alarm survey;
	bool survey_soon;
	uint32_t polls;
	uint64_t surveyed_at;

	struct weft_efa_memory memory;
	struct weft_efa_work works[WEFT_EFA_SENDS_MAX];
	_Alignas(8) char whole[WEFT_EFA_EAGER_MAX]; /* Where segments are joined. */
	struct weft_efa_rail rails[];
};

#define weft_efa_rails_each(rail, efa)                                                             \
	for (struct weft_efa_rail *rail = (efa)->rails;                                            \
	     (rail) < (efa)->rails + (efa)->memory.rails; (rail)++)

struct weft_efa_liveness {
	bool heard;    /* A packet has come since the last survey. */
	bool answered; /* The device has finished a request since then. */
	bool awaited;
	bool full; /* The peer has run out of receives since it was last heard. */
	bool doubted;
	uint32_t probes_due;
	uint32_t unanswered; /* Probes that its device has taken since then. */
	uint64_t heard_at, probed_at, first_probe_at, stuck_since;
};

/* A link outlives its peer, as an orphan, until the device has finished with it. */
struct weft_efa_link {
	struct weft_link base;
	struct weft_efa *efa;
	struct weft_efa_pair *lead; /* The pair that packets take. It changes only when it fails. */
	uint64_t name, peer_name;
	bool confirmed; /* Each side has seen the other use its name. */
	bool blocked;   /* Something waits for the window. */
	uint8_t dues;   /* A bit for each kind of unnumbered packet that is to be sent. */

	uint16_t next_out;
	uint16_t oldest_out; /* The first that the peer's device is not known to have. */
	uint16_t acked_out;
	uint16_t next_in;
	uint16_t acked_in;
	uint32_t busy;             /* Requests that the device has. */
	uint32_t allowance;        /* How many it may have: fewer after an RNR. */
	struct weft_list returned; /* Requests to repeat, after an RNR or a failed pair. */
	struct weft_efa_liveness liveness;

	uint64_t backoff;
	struct weft_alarm retry;
	struct weft_list in_all, in_scheduled, in_waiting, in_registering;
	struct weft_keyq_node as_sender; /* Its source is set while it is in the table. */

	struct weft_list transfers; /* Those that have more to start. */
	struct weft_list started;
	struct weft_list unready; /* Sends whose buffers are being registered. */

	uint32_t abilities; /* What works between the two devices. */
	uint32_t rdma_max;
	uint8_t noted; /* The kinds of fallback whose reason the peer has. */
	struct weft_efa_validity validity, peer_validity;

	bool undelivered; /* The next packet waits for memory. */
	int goodbye;      /* The errno that our BYE carries, or 0 if there is to be none. */
	int peer_goodbye; /* What the peer's BYE ends the link with, once it has come. */
	uint16_t peer_goodbye_at;
	uint64_t drained_at; /* The count of completions by which all that it sent has been seen. */
	uint64_t parted_at;
	bool speaks_version_1; /* For a caller that is turned down. */

	uint32_t pair_count;
	uint32_t peer_rails; /* 0 until its hello has named them. */
	/* Masks of pairs. One is always up. */
	uint32_t up, to_test, testing;
	uint32_t unreported;  /* Those that have failed since a test last succeeded. */
	unsigned pair_status; /* What the last one failed with. */
	uint64_t retest_at, retest_period;
	struct weft_efa_ah
		*calling_ah; /* The second pair's before that hello. A JOIN may have it. */
	struct weft_efa_pair pairs[WEFT_EFA_RAILS_MAX];
	uint64_t loads[WEFT_EFA_RAILS_MAX]; /* The link's RDMA in flight, in bytes, by our rail. */
	uint64_t peer_loads[WEFT_EFA_RAILS_MAX]; /* These three are by the peer's. */
	uint64_t peer_rates[WEFT_EFA_RAILS_MAX];
	uint32_t validity_keys[WEFT_EFA_RAILS_MAX];

	bool landed[WEFT_EFA_WINDOW];
	struct weft_op *senders[WEFT_EFA_WINDOW]; /* The send that each packet is the last of. */
	struct weft_efa_arrival *window[WEFT_EFA_WINDOW];
};

extern const struct weft_transport_ops weft_efa_ops;
extern const struct weft_rma_ops weft_efa_rma;

static inline struct weft_efa_link *weft_efa_link_of(struct weft_link *link)
{
	return weft_container_of(link, struct weft_efa_link, base);
}

static inline struct weft_efa *weft_efa_of(struct weft_transport *transport)
{
	return weft_container_of(transport, struct weft_efa, transport);
}

static inline struct weft_scheduler *weft_efa_scheduler(const struct weft_efa *efa)
{
	return &efa->reactor->scheduler;
}

static inline uint64_t weft_efa_now(const struct weft_efa *efa)
{
	return weft_efa_scheduler(efa)->now(weft_efa_scheduler(efa));
}

/* efa/poll.c */

int weft_efa_poll_start(struct weft_efa *efa);
void weft_efa_poll_stop(struct weft_efa *efa);

static inline void weft_efa_schedule(struct weft_efa *efa)
{
	weft_task_schedule(weft_efa_scheduler(efa), &efa->task);
}

/* efa/link.c */

/* An orphan, until weft_efa_link_adopt(). */
int weft_efa_link_create(struct weft_efa *efa, const uint8_t gid[16], uint16_t qpn,
			 uint64_t identity, struct weft_efa_link **out);
int weft_efa_link_adopt(struct weft_efa_link *link, struct weft_peer *peer);
/* For a link that comes up. One to an earlier owner of the peer's queue pair number fails. */
void weft_efa_link_claim_sender(struct weft_efa_link *link);
/* The link that is up with the sender of a completion, or NULL. */
struct weft_efa_link *weft_efa_link_from(const struct weft_efa *efa, uint16_t ah, uint32_t qpn);
void weft_efa_link_destroy(struct weft_efa_link *link);
/* Does whatever waits to be done. It may free the link. */
void weft_efa_link_serve(struct weft_efa_link *link);

void weft_efa_link_attend(struct weft_link *base);
/* Leaves the link an orphan. */
void weft_efa_link_release(struct weft_link *base);
/* Ends the link with no goodbye. Safe anywhere, and the first status stands. */
void weft_efa_link_fail(struct weft_efa_link *link, int status);
/* The same, keeping the message that weft_fail() recorded as the reason, and telling the peer. */
void weft_efa_link_broken(struct weft_efa_link *link, int status);
/* The same for a request that the device has failed. */
void weft_efa_link_faulted(struct weft_efa_link *link, unsigned status);
/* In progress only: takes a failed link from its peer now, unless something holds it up. */
void weft_efa_link_conclude(struct weft_efa_link *link);

WEFT_INLINE struct weft_efa_link *weft_efa_link_named(const struct weft_efa *efa, uint64_t name)
{
	uint64_t slot = name & WEFT_EFA_SLOT_MASK;
	struct weft_efa_link *link = likely(slot < efa->table_size) ? efa->table[slot] : NULL;

	return likely(link) && likely(link->name == name) ? link : NULL;
}

static inline void weft_efa_link_schedule(struct weft_efa_link *link)
{
	weft_list_append_once(&link->efa->scheduled, &link->in_scheduled);
	weft_efa_schedule(link->efa);
}

static inline void weft_efa_link_owe(struct weft_efa_link *link, enum weft_efa_kind kind)
{
	link->dues |= (uint8_t)(1 << kind);
	weft_efa_link_schedule(link);
}

/* The requests in flight, but for tests of pairs, which nothing waits for. */
static inline uint32_t weft_efa_link_busy(const struct weft_efa_link *link)
{
	return link->busy - (uint32_t)__builtin_popcount(link->testing);
}

/* Does a key table of @table_size bytes, from the peer, have every key that @span needs? */
static inline bool weft_efa_has_keys(const struct weft_efa_link *link,
				     const struct weft_efa_span *span, size_t table_size)
{
	size_t count = table_size / sizeof(uint32_t);
	uint64_t last;

	return span->order < 64 && span->first_key <= count &&
	       !__builtin_add_overflow(span->lead, span->length - 1, &last) &&
	       last >> span->order < (count - span->first_key) / link->peer_rails;
}

/* efa/pairs.c */

/* With the one rail that the peer's address names. */
int weft_efa_pairs_open(struct weft_efa_link *link, const uint8_t gid[16], uint16_t qpn,
			uint32_t qkey);
void weft_efa_pairs_learn(struct weft_efa_link *link, const struct weft_efa_hello *hello);
void weft_efa_pairs_close(struct weft_efa_link *link);
/* Is this the number of one of the peer's queue pairs? */
bool weft_efa_pairs_have(const struct weft_efa_link *link, uint32_t qpn);
/*
 * For an RDMA request: the pair with the least to do that is up, and has none of our rails @lacking
 * or of the peer's @peer_lacking. NULL if there is none.
 */
struct weft_efa_pair *weft_efa_pair_for(struct weft_efa_link *link, size_t size, uint32_t lacking,
					uint32_t peer_lacking);
/* Takes a request's failure. Returns true if another pair is to repeat it. It may have arrived. */
bool weft_efa_pair_failed(struct weft_efa_link *link, struct weft_efa_pair *pair, unsigned status);
void weft_efa_link_lose_rail(struct weft_efa_link *link, const struct weft_efa_rail *rail,
			     unsigned status);
/* A test of the pair has succeeded. */
void weft_efa_pair_answered(struct weft_efa_link *link, struct weft_efa_pair *pair);
/* The pairs that are up, and have neither packets nor RDMA in flight. */
uint32_t weft_efa_pairs_idle(const struct weft_efa_link *link);
/* Has the pairs that are down tested, if that is due. */
void weft_efa_pairs_retest(struct weft_efa_link *link, uint64_t now);
void weft_efa_pairs_describe(const struct weft_efa_link *link, struct weft_peer_info *info);

/* efa/link_pins.c */

/*
 * weft_efa_pin() and weft_efa_link_want(). -EOPNOTSUPP: copying costs less. Only after 0 and
 * -EINPROGRESS is anything pinned.
 */
int weft_efa_link_pin(struct weft_efa_link *link, struct weft_span buffers, size_t length,
		      unsigned access, struct weft_efa_pins *pins);
/* weft_efa_pins_want(). After -EINPROGRESS the link is served when that may have changed. */
int weft_efa_link_want(struct weft_efa_link *link, const struct weft_efa_pins *pins);
void weft_efa_note_peer_memory(struct weft_efa_link *link,
			       const struct weft_efa_registration *registration);
/* For memory->registered. */
void weft_efa_take_registered(struct weft_efa_memory *memory);

/* efa/handshake.c */

int weft_efa_connect(struct weft_transport *transport, struct weft_peer *peer);
/* Runs the user's peer callback. */
void weft_efa_take_hello(struct weft_efa *efa, const struct weft_efa_hello *hello, size_t size,
			 uint32_t qpn);
void weft_efa_link_confirm(struct weft_efa_link *link);
/* Fills in all but the head, and returns its size. */
size_t weft_efa_write_hello(const struct weft_efa_link *link, struct weft_efa_hello *hello);

/* efa/receive.c */

void weft_efa_take_arrival(struct weft_efa *efa, const struct weft_efa_completion *completion);
/* Hands up what is next in the window. */
void weft_efa_deliver(struct weft_efa_link *link);
void weft_efa_drop_window(struct weft_efa_link *link);

/* efa/region.c */

int weft_efa_pack_rkey(struct weft_link *base, struct weft_region *region,
		       struct weft_native_rkey *native);
struct iovec weft_efa_key_table(struct weft_link *base, struct weft_region *region);
void weft_efa_pin_region(struct weft_transport *transport, struct weft_region *region);

/* efa/rma.c */

/* A write has brought immediate data. */
void weft_efa_take_notice(struct weft_efa *efa, const struct weft_efa_completion *completion);

/* efa/liveness.c */

void weft_efa_liveness_init(struct weft_efa *efa);
/* Something may have begun to wait for a peer. */
void weft_efa_survey_soon(struct weft_efa *efa);
/* For a reactor that is awake anyway: looks after the links that nothing waits for. */
void weft_efa_survey_in_passing(struct weft_efa *efa);
void weft_efa_send_probes(struct weft_efa_link *link);

#endif
