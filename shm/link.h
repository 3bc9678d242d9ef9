/* The state of the shm transport and of its links, and what its files ask of each other. */
#ifndef WEFT_SHM_LINK_H
#define WEFT_SHM_LINK_H

#include <sys/types.h>

#include "core/endpoint.h"
#include "core/rma/native.h"
#include "mem/ipc.h"
#include "reactor/acceptor.h"
#include "shm/directory.h"
#include "shm/fill.h"
#include "shm/layout.h"
#include "shm/protocols.h"
#include "shm/tuning.h"

/* The endpoint's side of its bulk pool. Positions count up for ever, and wrap. */
struct weft_shm_bulk {
	uint8_t *pool;
	uint32_t head;
	uint32_t limit;           /* As far as was known to be free. */
	uint32_t looked_back;     /* Where it last tried to return to the pool's start. */
	uint32_t owned;           /* How far its lines have been taken from their readers. */
	uint32_t diverted;        /* The bytes that found no room since the limit last moved. */
	struct weft_list holders; /* Links that may have unread payloads in it. */
	struct weft_shm_filler filler;
};

/* A link's spill area fills from its start, and is empty again once all of it has been read. */
struct weft_shm_spill {
	uint32_t used;
	uint32_t last_cell; /* Whose payload is in it. */
	uint32_t touched;   /* The bytes that have pages. */
};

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
	uint64_t cooled;   /* The groups in which links have been armed since the last patrol. */
	bool bell_suspect; /* A peer that broke the protocol may still have it mapped. */
	struct weft_alarm bell_review;
	struct weft_shm_commons *commons;
	int commons_fd;
	struct weft_shm_bulk bulk;
	struct weft_shm_tuning tuning;
	void *bounce; /* Holds one payload from a peer's pool. */

	struct weft_acceptor acceptor;
	struct weft_acceptor_socket sockets[2]; /* The abstract one, and the directory's. */
	unsigned socket_count;
	struct weft_shm_directory directory;
	uid_t first_user;            /* Whom callers take us for, even after a change of user. */
	bool peers_hidden;           /* See weft_shm_kernel_hides_peers(). */
	struct weft_list unfinished; /* Links whose handshake waits for the alarm. */
	struct weft_alarm retry;
	struct weft_list passing; /* Links with descriptors in flight, oldest first. */
	size_t descriptors_in_flight;
	unsigned extra_hellos;  /* That may bring a descriptor past the endpoint's share. */
	uint64_t crowded_until; /* No more are allowed before this time. */

	struct weft_list sharing; /* Links that a handle has gone out on. */
	struct weft_ipc ipc;
};

struct weft_shm_socket {
	struct weft_watch watch; /* Its events are 0 while it is not running. */
	struct weft_shm_link *link;
};

struct weft_shm_extents {
	struct weft_list imports; /* The first is being asked for. */
	struct weft_list ended;
	bool asking;
	int error; /* For the end of our answer. */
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
	bool streak;    /* The last poll found a cell. */
	bool busy;      /* There is more to poll than cells. */
	bool scheduled; /* The next poll may do something with no word from the peer. */
	bool hot;
	struct weft_shm_segment *in; /* NULL until the peer's segment has come. */
	struct weft_shm *shm;

	uint32_t data_head; /* The bytes of all payloads sent. */
	uint32_t data_limit;
	uint32_t data_read, cells_read; /* By the peer, when we last looked. */
	struct weft_shm_spill spill;
	struct weft_list in_holders;
	bool peer_has_pool;
	uint32_t rx_data; /* The bytes of all payloads read. */
	uint32_t rx_data_published;
	uint32_t rx_head_at_sweep;
	uint32_t rx_head_at_inject;
	bool blocked; /* Something found no room. */
	bool drop_all_due;
	bool gates_awaited; /* The peer is inside a gate that we have closed. */
	uint64_t consumed_seen;
	uint32_t accesses_ended_seen;

	struct weft_shm_lending lending;
	struct weft_shm_push push;
	struct weft_help help;

	pid_t pid; /* From the kernel; 0 if the peer is in a pid namespace that we cannot see. */
	uint32_t methods;
	bool seen_alive; /* In the present pass over its transfers. */
	uint64_t cookie;
	uint64_t peer_cookie;
	uint64_t peer_segment;

	unsigned group;
	unsigned peer_group;
	struct weft_shm_commons *peer_commons;
	int peer_wake_fd;
	int out_fd;            /* Until the peer has our segment, or it is in flight. */
	bool dialled;          /* The socket that we made is connected. */
	bool reconnects;       /* The peer may not have taken an earlier link's hello yet. */
	bool welcomed;         /* The user has been told of the peer's arrival. */
	int refusal;           /* Why the peer has turned our hello down, or 0. */
	uint16_t packets_due;  /* A bit for each kind. */
	uint16_t packets_sent; /* A bit for each kind. */
	bool nudged;           /* The peer has had to do without our bell. */
	bool asked;            /* The peer cannot open our files through /proc. */
	struct weft_shm_socket made;
	struct weft_shm_socket accepted;
	struct weft_list in_unfinished;
	struct weft_list in_passing;
	size_t descriptors_in_flight;
	uint64_t created_at;

	struct weft_list in_sharing;
	int peer_heap_fd;
	struct weft_shm_extents extents;
	bool is_this_process; /* The peer is. It is known once `in` is. */

	bool peer_silent; /* It will write to our memory no more. */
};

extern const struct weft_transport_ops weft_shm_ops;
static inline struct weft_shm_link *weft_shm_link_of(struct weft_link *link)
{
	return weft_container_of(link, struct weft_shm_link, base);
}

static inline struct weft_shm *weft_shm_of(struct weft_transport *transport)
{
	return weft_container_of(transport, struct weft_shm, transport);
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

/* Would a new link to @peer follow an earlier one? */
static inline bool weft_shm_reconnects(const struct weft_peer *peer)
{
	return peer->transport == WEFT_TRANSPORT_SHM;
}

/* shm/link.c */

/* A link with its own segment and no sockets, not yet attached to a peer. */
int weft_shm_link_create(struct weft_shm *shm, struct weft_shm_link **out);
/* A link to @peer that is ending already, to take a past link's messages. It needs no file. */
int weft_shm_link_create_ended(struct weft_shm *shm, struct weft_peer *peer,
			       struct weft_shm_link **out);
void weft_shm_link_attach(struct weft_shm_link *link, struct weft_peer *peer);
void weft_shm_link_attend(struct weft_link *base);
void weft_shm_link_release(struct weft_link *base);
/* Ends the link for a malformed frame; weft_fail() has recorded what was wrong with it. */
void weft_shm_link_broken(struct weft_shm_link *link);
/* One step of its end. Returns 1 once that has freed the link. */
int weft_shm_link_finish(struct weft_shm_link *link);

static inline bool weft_shm_has_cell_to_read(const struct weft_shm_link *link)
{
	return WEFT_SHM_WORD_IS_AT(atomic_load(&link->rx_cell->word), link->rx_head);
}

/* Does the link wait for the peer to finish with some of our memory? */
static inline bool weft_shm_awaits_peer(const struct weft_shm_link *link)
{
	return !weft_list_empty(&link->lending.fetching) || link->gates_awaited;
}

/* shm/poll.c */

void weft_shm_poll_init(struct weft_shm *shm);
/* Has the link polled in full from the next turn on. */
void weft_shm_link_schedule(struct weft_shm_link *link);
/* A link has ended with @status. Makes up for what its peer may have done to the bell. */
void weft_shm_review_bell(struct weft_shm *shm, int status);
/* Takes up to @limit cells. Returns how many. */
int weft_shm_read_cells(struct weft_shm_link *link, int limit);

/* shm/accept.c */

int weft_shm_listen(struct weft_shm *shm);
void weft_shm_unlisten(struct weft_shm *shm);
void weft_shm_accept_all(struct weft_transport *transport);
void weft_shm_stop(struct weft_transport *transport);

/* shm/dial.c */

int weft_shm_connect(struct weft_transport *transport, struct weft_peer *peer);
/* Connects the socket that the link has made, or closes it if the accepted one will do. */
int weft_shm_choose_socket(struct weft_shm_link *link);
/* What a goodbye says of our hello, if it is a refusal; or NULL. */
const char *weft_shm_refusal_text(int goodbye);

/* shm/replay.c */

bool weft_shm_is_refused(struct weft_link *link);

/* The last step of a link whose hello was refused: what it took goes to the next transport. */
void weft_shm_fall_back(struct weft_shm_link *link);
/* Has a segment that no link of ours will read any whole message? */
bool weft_shm_has_leftovers(struct weft_shm_segment *segment);
/* In progress only. Hands them up from cell *@next on, before @link is paired. */
int weft_shm_take_leftovers(struct weft_shm_link *link, struct weft_shm_segment *segment,
			    uint32_t *next);

/* shm/handshake.c */

struct weft_shm_inbox;

void weft_shm_handshake_init(struct weft_shm *shm);
/* Sends the packets that are due, and brings the link up once the peer is sure of our segment. */
void weft_shm_advance(struct weft_shm_link *link);
/* The same in the next turn; or, if @err is set, after a pause. */
void weft_shm_advance_later(struct weft_shm_link *link, int err);
/* Tries again to send our bell, if it has stayed behind. */
void weft_shm_offer_bell(struct weft_shm_link *link);
/* Maps the segment of a hello. *@segment is NULL if it has to be asked for. */
int weft_shm_map_segment(struct weft_shm_inbox *inbox, pid_t pid,
			 struct weft_shm_segment **segment);
/* Returns false if either link is paired with another. @segment is as above. */
bool weft_shm_pair(struct weft_shm_link *link, uint64_t serial, struct weft_shm_segment *segment);
void weft_shm_take_hello(struct weft_shm_link *link, const struct weft_shm_inbox *inbox,
			 struct weft_shm_segment *segment);
/* In progress only. Runs the user's peer callback, once for each link. */
void weft_shm_welcome(struct weft_shm_link *link);
/* Takes what waits on the sockets. Only a first hello runs a callback, and so needs progress. */
void weft_shm_read_sockets(struct weft_shm_link *link);

/* shm/packets.c */

#define WEFT_SHM_BIT(kind) (1U << (kind))

/* The socket that lasts as long as the link. */
static inline int weft_shm_main_socket(const struct weft_shm_link *link)
{
	return link->made.watch.fd >= 0 ? link->made.watch.fd : link->accepted.watch.fd;
}

/* Sends one now. A bell is left out if too many descriptors are in flight. */
int weft_shm_send_packet(struct weft_shm_link *link, enum weft_shm_packet_kind kind);
int weft_shm_send_extent(struct weft_shm_link *link, const struct weft_extent *extent, int fd);
/* Is the endpoint's share of descriptors in flight good for one more? */
bool weft_shm_may_pass_file(struct weft_shm *shm);
/* The link's descriptors no longer count as in flight. */
void weft_shm_forget_descriptors(struct weft_shm_link *link);

#endif
