/* The ways in which a message travels through shared memory, and what they keep for a link. */
#ifndef WEFT_SHM_PROTOCOLS_H
#define WEFT_SHM_PROTOCOLS_H

#include "core/rendezvous.h"
#include "shm/layout.h"

struct weft_shm_link;

/* What a protocol's rx.take is given. The word has been read once, and is not read again. */
struct weft_shm_frame {
	struct weft_shm_cell *cell;
	uint64_t word;
};

struct weft_shm_lending {
	uint32_t returns_read;
	uint32_t returns_written;
	uint32_t lent_count;
	uint32_t deferred_count;  /* How many deferred RTSs have left. */
	struct weft_list waiting; /* Deferred sends that have been asked for, and need a command. */
	struct weft_list fetching;             /* Receives that copy with a command's help. */
	uint8_t free_slots[WEFT_SHM_COMMANDS]; /* A stack, from lent_count up. */
	bool is_lent[WEFT_SHM_COMMANDS];
	bool is_held[WEFT_SHM_COMMANDS];
	struct {
		uint64_t token; /* 0 if there is none. */
		uint8_t slot;
		bool is_new; /* The program has had no chance to release it. */
	} viewed;            /* The last message that we borrowed, until its command is returned. */
	struct weft_op *senders[WEFT_SHM_COMMANDS]; /* NULL once the send needs it no more. */
};

struct weft_shm_push {
	uint32_t misses;  /* The sender's: messages since one came by its chunks. */
	bool is_borrowed; /* The sender's: so was the last message that could be. */
	/* The receiver's, about the last RTS that chunks follow. */
	uint8_t slot;
	bool awaits_match; /* No receive has it, and no chunk has been dropped. */
	uint64_t receive;  /* The token of the one that takes the chunks, or 0. */
	uint64_t patient_until;
};

/* What a receiver keeps of an RTS. */
struct weft_shm_rts_detail {
	uint8_t slot;     /* Of its command. */
	uint8_t fallback; /* If it is pushed: a kind. */
	uint16_t number;  /* If it is deferred. */
};

/* What either side keeps about a large message. */
struct weft_shm_transfer {
	struct weft_cache_entry *handle; /* With ipc: of our allocation, */
	struct weft_view view;           /* and of the peer's. */
	union {
		uint32_t slices_claimed;  /* Of a receive. */
		uint32_t deferred_number; /* Of a send. */
	};
	int stop_status; /* What a receive ends with, once the sender is writing no slice. */
	uint8_t slot;    /* Of its command. */
	uint8_t kind;    /* A send: the protocol that it was lent for. */
	bool lent;       /* A send: the receiver has that command. */
	bool asked;      /* A send: it was deferred, and a receive has asked for a command. */
	bool shared;     /* A receive: the sender has been allowed to write its buffer. */
	bool pushed;     /* A send: chunks follow its RTS. */
	bool watched;    /* A pushed receive that is on `fetching`, in case the chunks stop. */
	bool suspect;    /* If it goes on by sar, its buffer may be the cause. */
};

static inline struct weft_shm_transfer *weft_shm_transfer_of(struct weft_op *op)
{
	return weft_protocol_state(struct weft_shm_transfer, op);
}

extern const struct weft_protocol weft_shm_inline, weft_shm_inject, weft_shm_sar, weft_shm_deferred,
	weft_shm_push, weft_shm_control, weft_shm_borrowed;
/* By the kind of a cell. */
extern const struct weft_protocol *const weft_shm_protocols[WEFT_SHM_CELL_KINDS];

/* shm/protocols.c */

const struct weft_protocol *
weft_shm_choose(struct weft_link *base, const struct weft_header *header, const struct weft_op *op);
/* For a large send that has a command. The second is for one whose memory cannot be mapped. */
const struct weft_protocol *weft_shm_choose_lender(const struct weft_shm_link *link,
						   const struct weft_op *op);
const struct weft_protocol *weft_shm_choose_copier(const struct weft_shm_link *link);
/* Hands a cell to its protocol. Returns false if the cell must stay. */
bool weft_shm_take_cell(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word);

/* shm/borrowed.c */

/* The header that announces a large send. */
struct weft_header weft_shm_rts_of(const struct weft_op *op);
/* An rx.borrow. */
bool weft_shm_borrow(struct weft_link *base, struct weft_op *op);
/* In each poll, while the link has a command in `viewed`. */
void weft_shm_tend_viewed(struct weft_shm_link *link);

/* shm/push.c */

/* Returns whether @op is to be pushed. If so, it has found room for that. */
bool weft_shm_prepare_push(struct weft_shm_link *link, const struct weft_op *op);

/* shm/sar.c */

/* Sends up to @most more bytes of @op, and returns how many. The last take it off its list. */
size_t weft_shm_put_chunks(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind,
			   size_t most);

/* shm/work.c */

/* Polls all but the cells. It may free @link. */
int weft_shm_link_work(struct weft_shm_link *link);
/* Would a poll do anything? Its loads are sequentially consistent, to follow an arming. */
bool weft_shm_link_has_work(struct weft_shm_link *link);

/* shm/lend.c: the sender's side. */

void weft_shm_lending_init(struct weft_shm_link *link);
/* The free command that weft_shm_lend() lends next, for the caller to fill in. */
struct weft_shm_command *weft_shm_next_command(struct weft_shm_link *link);
/* The end of a tx.start. Returns false for want of a cell. */
bool weft_shm_lend(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind);
int weft_shm_take_returns(struct weft_shm_link *link);
/* A tx.cancel and a tx.release. */
void weft_shm_withdraw(struct weft_link *base, struct weft_op *op, int status);
void weft_shm_release_send(struct weft_link *base, struct weft_op *op);

/* The receiver's side. */

int weft_shm_hold(struct weft_shm_link *link, uint8_t slot);
void weft_shm_post_return(struct weft_shm_link *link, enum weft_shm_kind kind, uint8_t slot,
			  int status);
/* @flags are those of the top byte. */
void weft_shm_return(struct weft_shm_link *link, uint8_t slot, uint64_t flags);
/* An rx.take, an rx.release and an rx.withdrawn. */
int weft_shm_take_rts(struct weft_link *base, void *frame);
int weft_shm_give_back(struct weft_link *base, struct weft_rts *rts, int status);
bool weft_shm_withdrawn(struct weft_link *base, struct weft_rts *rts);
/* Puts a receive on `fetching`, and returns its command. */
struct weft_shm_command *weft_shm_fetch_begin(struct weft_shm_link *link, struct weft_op *op);
/* Takes it off again. The caller ends it, or starts it by another protocol. */
void weft_shm_fetch_leave(struct weft_op *op);

#endif
