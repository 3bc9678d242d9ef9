/* The state of the shm transport and of its links, and what its files ask of each other. */
#ifndef WEFT_SHM_LINK_H
#define WEFT_SHM_LINK_H

#include <sys/types.h>

#include "core/allocations.h"
#include "core/endpoint.h"
#include "core/shortage.h"
#include "reactor/reactor.h"
#include "shm/fill.h"
#include "shm/layout.h"

struct weft_shm {
	struct weft_source source;
	struct weft_list hot; /* The links that are polled. The others ring the bell. */
	struct weft_shm_bell *bell;
	uint32_t polls;
	struct weft_transport transport;
	struct weft_reactor *reactor;
	struct weft_list cold[WEFT_SHM_BELL_GROUPS];
	unsigned next_group;
	unsigned patrols;
	bool bell_suspect; /* A peer that broke the protocol may still have it mapped. */

	int bell_fd;
	struct weft_watch listener;
	struct weft_list callers;    /* Accepted sockets whose hello has not been taken. */
	struct weft_list unfinished; /* Links whose handshake waits for the next retry. */
	struct weft_shortage shortage;

	struct weft_list sharing; /* Links that a handle has gone out on. */
	struct weft_allocation_watcher watcher;
};

struct weft_shm_socket {
	struct weft_watch watch;
	struct weft_shm_link *link;
};

struct weft_shm_link {
	struct weft_link base;
	struct weft_shm_segment *out;
	uint32_t tx_head;
	uint32_t tx_limit; /* As far as was known to be free. */

	struct weft_list in_set;       /* Hot, or in its cold group. */
	struct weft_shm_cell *rx_cell; /* The next to read, or one that never fills. */
	uint32_t rx_head;
	uint32_t rx_head_published;
	bool streak;  /* The last poll found a cell. */
	bool busy;    /* There is more to poll than cells. */
	bool stirred; /* The next poll may do something with no word from the peer. */
	bool hot;
	struct weft_shm_segment *in; /* NULL until the peer's hello. */
	struct weft_shm *shm;

	uint32_t data_start; /* Of the payload being written. */
	uint32_t data_head;
	uint32_t data_limit;
	uint32_t data_owned; /* How far its lines have been taken from the reader. */
	uint32_t rx_data;    /* The end of the last payload read. */
	uint32_t rx_data_published;
	uint32_t rx_head_at_sweep;
	uint32_t rx_head_at_inject;
	bool blocked;   /* Something found no room. */
	bool sweep_due; /* The peer has to hear of a withdrawal. */
	bool drop_all_due;
	bool gates_awaited; /* The peer is inside a gate that we have closed. */
	uint64_t consumed_seen;
	uint32_t settled_seen;
	struct weft_shm_filler filler;

	uint32_t notices_read;
	uint32_t notices_written;
	uint32_t lent_count;
	struct weft_list pushing; /* Sends that the receiver has asked to copy. */
	struct weft_list fetching;
	uint8_t free_slots[WEFT_SHM_COMMANDS]; /* A stack, from lent_count up. */
	bool is_lent[WEFT_SHM_COMMANDS];
	bool is_borrowed[WEFT_SHM_COMMANDS];
	struct weft_op *senders[WEFT_SHM_COMMANDS]; /* NULL once withdrawn. */
	struct weft_op *receivers[WEFT_SHM_COMMANDS];

	pid_t pid; /* From the kernel; 0 if the peer is in a pid namespace that we cannot see. */
	uint32_t methods;
	bool seen_alive; /* In the present pass over its transfers. */
	uint64_t cookie;
	uint64_t peer_cookie;
	uint64_t peer_segment;

	unsigned group;
	unsigned peer_group;
	struct weft_shm_bell *peer_bell;
	int peer_wake_fd;
	int out_fd;   /* Until our hello has taken it. */
	bool dialled; /* The socket that we made is connected. */
	struct weft_shm_socket made;
	struct weft_shm_socket accepted;
	struct weft_list in_unfinished;

	struct weft_list in_sharing;
	int peer_heap_fd;
	bool heap_sent;

	int ending; /* What everything is about to fail with, or 0. */
	bool drained;
	bool peer_silent; /* It will write to our memory no more. */
};

/* The slices that one copy may be given. */
#define WEFT_SHM_BATCH_MAX 8

struct weft_shm_slice {
	struct weft_op *op;
	struct weft_shm_command *command;
	size_t offset;
	size_t length;
};

/* A row of the protocol table. The core's hooks come first. */
struct weft_shm_protocol {
	struct weft_protocol base;
	struct {
		/* For protocols that are done at once. Returns false for want of room. */
		bool (*put)(struct weft_shm_link *link, const struct weft_header *header,
			    struct weft_iov payload);
		/* For the others: fills in a command that is about to be lent, or turns @op down.
		 */
		bool (*lend)(struct weft_shm_link *link, struct weft_shm_command *command,
			     struct weft_op *op);
		/* After the receiver's request: copies a share, and returns how many bytes. */
		size_t (*advance)(struct weft_shm_link *link, struct weft_op *op);
	} tx;
	struct {
		/* Returns 0 once it has used the cell; or -ENOMEM or -EPROTO. */
		int (*take)(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word);
		/* Optional. The same as tx.advance, for a fetch. */
		size_t (*advance)(struct weft_shm_link *link, struct weft_op *op);
	} rx;
	size_t slice_max; /* For shm/slices.c: a turn copies about this much. */
	/* The same. Returns 0, -EFAULT, or -EPERM to go on by sar. */
	int (*copy)(struct weft_shm_link *link, enum weft_shm_method method,
		    const struct weft_shm_slice *slices, size_t count);
};

extern const struct weft_transport_ops weft_shm_ops;
extern const struct weft_shm_protocol weft_shm_inline, weft_shm_inject, weft_shm_iov, weft_shm_sar,
	weft_shm_ipc;
extern const struct weft_shm_protocol *const weft_shm_protocols[WEFT_SHM_PROTOCOLS];

static inline struct weft_shm_link *weft_shm_link_of(struct weft_link *link)
{
	return weft_container_of(link, struct weft_shm_link, base);
}

static inline struct weft_shm *weft_shm_of(struct weft_transport *transport)
{
	return weft_container_of(transport, struct weft_shm, transport);
}

static inline const struct weft_shm_protocol *weft_shm_protocol_of(const struct weft_op *op)
{
	return (const struct weft_shm_protocol *)op->protocol;
}

/* Does a link that ends with @status have no successor? */
static inline bool weft_shm_is_final(int status)
{
	return status == -ECONNRESET || status == -ESHUTDOWN;
}

/* What the peer is told of a link that ends with @status. */
static inline int weft_shm_goodbye_for(int status)
{
	return status == -ESHUTDOWN || status == -EPROTO ? -status : ECONNABORTED;
}

/* shm/link.c */

/* A link with its own segment and no sockets, not yet attached to a peer. */
int weft_shm_link_create(struct weft_shm *shm, struct weft_shm_link **out);
void weft_shm_link_attach(struct weft_shm_link *link, struct weft_peer *peer);
void weft_shm_link_destroy(struct weft_shm_link *link);
/* A later poll does the ending, so this is safe anywhere. The first status stands. */
void weft_shm_link_end(struct weft_shm_link *link, int status);
/* Ends the link for a malformed frame; weft_fail() has recorded what was wrong with it. */
void weft_shm_link_broken(struct weft_shm_link *link);
/* Polls all but the cells. It may free @link. */
int weft_shm_link_work(struct weft_shm_link *link);
/* Would a poll do anything? Its loads are sequentially consistent, to follow an arming. */
bool weft_shm_link_has_work(struct weft_shm_link *link);

/* shm/poll.c */

void weft_shm_poll_init(struct weft_shm *shm);
/* Has the link polled in full from the next turn on. */
void weft_shm_stir(struct weft_shm_link *link);
/* A link has ended with @status. Makes up for what its peer may have done to the bell. */
void weft_shm_review_bell(struct weft_shm *shm, int status);
/* Takes up to @limit cells. Returns how many. */
int weft_shm_read_cells(struct weft_shm_link *link, int limit);

/* shm/handshake.c */

int weft_shm_listen(struct weft_shm *shm);
void weft_shm_unlisten(struct weft_shm *shm);
int weft_shm_connect(struct weft_transport *transport, struct weft_peer *peer);
void weft_shm_settle(struct weft_transport *transport);
void weft_shm_stop(struct weft_transport *transport);
/* A link is gone, so a caller of the same identity may go ahead. */
void weft_shm_retry_callers(struct weft_shm *shm);
/* Reads the socket that we made, if the peer has not been heard from. In progress only. */
void weft_shm_take_answer(struct weft_shm_link *link);
/* Wakes a peer whose bell we do not have yet. */
void weft_shm_nudge(struct weft_shm_link *link);
/* Once for each link. */
int weft_shm_send_heap(struct weft_shm_link *link, int heap_fd);
/* A cell may overtake the wake-up for the socket, so this looks now. It runs no callback. */
void weft_shm_take_heap(struct weft_shm_link *link);

/* shm/lend.c */

/* By ipc if the memory can be mapped, or else by protocol @id. */
bool weft_shm_lend(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_protocol_id id);
int weft_shm_take_notices(struct weft_shm_link *link);
void weft_shm_withdraw(struct weft_link *base, struct weft_op *op, int status);
int weft_shm_borrow(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word);
void weft_shm_decline(struct weft_link *base, uint64_t slot, int status);
bool weft_shm_withdrawn(struct weft_link *base, uint64_t slot);
void weft_shm_take_sweep(struct weft_shm_link *link);
void weft_shm_fetch_begin(struct weft_shm_link *link, struct weft_op *op);
/* Asks the sender to copy, by protocol @id. */
void weft_shm_request(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_protocol_id id);
void weft_shm_fetch_end(struct weft_shm_link *link, struct weft_op *op, int status);

/* shm/ipc.c */

/* The transfer is over, and its handle and mapping may go. Harmless on any operation. */
void weft_shm_end_lease(struct weft_op *op);

/* shm/sar.c */

int weft_shm_take_chunk(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word);
/* Goes on with a fetch that another protocol began. */
void weft_shm_sar_take_over(struct weft_shm_link *link, struct weft_op *op);

#endif
