/* The state of the EFA transport and of its links, and what its files ask of each other. */
#ifndef WEFT_EFA_LINK_H
#define WEFT_EFA_LINK_H

#include "core/rendezvous.h"
#include "core/rma/native.h"
#include "efa/memory.h"
#include "reactor/reactor.h"

#define WEFT_EFA_POLL_BATCH 64
/* A link's name is its place in the table, under random bits. */
#define WEFT_EFA_SLOT_MASK UINT64_C(0xffffff)
/* Set in the id of a receive's work request. */
#define WEFT_EFA_RECEIVE_MARK 1

enum weft_efa_verb {
	WEFT_EFA_SEND,
	WEFT_EFA_READ,
	WEFT_EFA_WRITE,
	WEFT_EFA_WRITE_IMM
};

/* A place in the send queue, with its buffer. Or the copy of one that has to wait. */
struct weft_efa_work {
	struct weft_efa_link *owner;
	struct weft_efa_packet *packet; /* The buffer. */
	/* Gets an enum weft_efa_status. NULL for a numbered packet. */
	void (*done)(struct weft_efa_work *work, unsigned status);
	uint32_t size;
	uint8_t verb;
	bool direct; /* The bytes are at `local`, and not in the buffer. */
	bool copy;
	struct weft_list link;

	uint64_t local, remote;
	uint32_t local_key, remote_key;
	uint32_t imm;
	struct weft_efa_transfer *transfer;
	size_t offset;
};

/* A place in the receive queue, with its buffer. Or the copy of one that has to wait. */
struct weft_efa_arrival {
	struct weft_efa_packet *packet;
	uint32_t size;
	bool copy;
	struct weft_list in_held;
	struct weft_efa_arrival **place; /* In its link's window. */
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
};

/* What is read of a completion. A send has only the first two, and so has a failure. */
struct weft_efa_completion {
	uint64_t id;
	uint32_t status; /* An enum weft_efa_status. */
	uint32_t size;
	uint32_t qpn;
	bool is_write; /* Only a write has the rest. */
	uint16_t ah;
	uint32_t imm;
};

struct weft_efa {
	struct weft_transport transport;
	struct weft_reactor *reactor;
	struct weft_source source;
	struct weft_efa_device device;
	struct weft_efa_memory memory;

	struct weft_efa_link **table; /* Those that have a peer, by slot. */
	uint32_t table_size, lowest_free_slot;
	struct weft_keyq by_sender; /* Those that are up, by address handle and queue pair. */
	struct weft_list links;
	uint32_t link_count;
	uint32_t orphan_count; /* Links without a peer. */

	struct weft_task task; /* Serves links, and rings the doorbell. */
	struct weft_list scheduled;
	struct weft_list waiting; /* Links that wait for a place in the send queue. */
	bool batching;            /* The task is sure to run before the turn ends. */
	bool room_freed;          /* A link has given places back without using them. */
	bool armed;
	bool drained; /* The last poll emptied the completion queue. */
	bool stopped;
	unsigned fault; /* The status that took the queue pair out of use, or 0. */
	bool version_warned;
	uint64_t completions; /* How many there have been. */

	uint32_t free_count, posted_count;
	struct weft_efa_work *free[WEFT_EFA_SENDS_MAX];
	struct weft_efa_work *posted[WEFT_EFA_SENDS_MAX]; /* Until the doorbell rings. */
	struct weft_list rejected;                        /* By rdma-core. */

	struct ibv_recv_wr *spent; /* Receives to post again. */
	uint32_t spent_count, held_count;
	struct weft_list held; /* Receive buffers that wait in windows, oldest first. */

	struct weft_watch channel;
	struct weft_alarm nap; /* Instead, on a device with no channel. */
	struct weft_alarm survey;
	bool survey_soon;
	uint32_t polls;
	uint64_t surveyed_at;

	int found_count; /* Completions that were found on the way to sleep. */
	struct weft_efa_completion found[WEFT_EFA_POLL_BATCH];
	struct weft_efa_work works[WEFT_EFA_SENDS_MAX];
	struct weft_efa_arrival arrivals[WEFT_EFA_RECEIVES_MAX];
	_Alignas(8) char whole[WEFT_EFA_EAGER_MAX]; /* Where segments are joined. */
};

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
	struct weft_efa_ah *ah;
	uint32_t qpn, qkey;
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
	struct weft_list returned; /* Requests that got an RNR, and wait to be sent again. */
	struct weft_efa_liveness liveness;

	uint64_t backoff;
	struct weft_alarm retry;
	struct weft_list in_all, in_scheduled, in_waiting;
	struct weft_keyq_node as_sender; /* Its source is set while it is in the table. */

	struct weft_list transfers; /* Those that have more to start. */
	struct weft_list started;

	uint32_t abilities; /* What works between the two devices. */
	uint32_t rdma_max;
	bool copying_noted;
	struct weft_efa_validity validity, peer_validity;

	bool undelivered; /* The next packet waits for memory. */
	int goodbye;      /* The errno that our BYE carries, or 0 if there is to be none. */
	int peer_goodbye; /* What the peer's BYE ends the link with, once it has come. */
	uint16_t peer_goodbye_at;
	uint64_t drained_at; /* The count of completions by which all that it sent has been seen. */
	uint64_t parted_at;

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
/* Fails every link. */
void weft_efa_out_of_order(struct weft_efa *efa, unsigned status);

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

/* efa/handshake.c */

int weft_efa_connect(struct weft_transport *transport, struct weft_peer *peer);
/* Runs the user's peer callback. */
void weft_efa_take_hello(struct weft_efa *efa, const struct weft_efa_hello *hello, size_t size,
			 uint32_t qpn);
void weft_efa_link_confirm(struct weft_efa_link *link);
/* Fills in all but the head. */
void weft_efa_write_hello(const struct weft_efa_link *link, struct weft_efa_hello *hello);

/* efa/receive.c */

int weft_efa_receives_start(struct weft_efa *efa);
/* Posts spent buffers again, and frees those that windows have held too many of. */
void weft_efa_replenish(struct weft_efa *efa);

/* A sixteenth of the buffers go back to the device with one doorbell. */
WEFT_INLINE bool weft_efa_needs_replenishing(const struct weft_efa *efa)
{
	return efa->spent_count + efa->held_count > efa->memory.receives / 16;
}

void weft_efa_take_arrival(struct weft_efa *efa, const struct weft_efa_completion *completion);
/* Hands up what is next in the window. */
void weft_efa_deliver(struct weft_efa_link *link);
void weft_efa_drop_window(struct weft_efa_link *link);

/* efa/region.c */

int weft_efa_pack_rkey(struct weft_link *base, struct weft_region *region,
		       struct weft_native_rkey *native);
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
