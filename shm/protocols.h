/* The ways in which a message travels through shared memory, and what they keep for a link. */
#ifndef WEFT_SHM_PROTOCOLS_H
#define WEFT_SHM_PROTOCOLS_H

#include "core/op.h"
#include "shm/layout.h"

struct weft_shm_link;

struct weft_shm_lending {
	bool sweep_due;
	uint32_t returns_read;
	uint32_t returns_written;
	uint32_t lent_count;
	struct weft_list pushing; /* Sends that the receiver has asked to copy. */
	struct weft_list fetching;
	uint8_t free_slots[WEFT_SHM_COMMANDS]; /* A stack, from lent_count up. */
	bool is_lent[WEFT_SHM_COMMANDS];
	bool is_borrowed[WEFT_SHM_COMMANDS];
	struct weft_op *senders[WEFT_SHM_COMMANDS]; /* NULL once withdrawn. */
	struct weft_op *receivers[WEFT_SHM_COMMANDS];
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

extern const struct weft_shm_protocol weft_shm_inline, weft_shm_inject, weft_shm_iov, weft_shm_sar,
	weft_shm_ipc;
extern const struct weft_shm_protocol *const weft_shm_protocols[WEFT_SHM_PROTOCOLS];

static inline const struct weft_shm_protocol *weft_shm_protocol_of(const struct weft_op *op)
{
	return (const struct weft_shm_protocol *)op->protocol;
}

/* shm/protocols.c */

const struct weft_protocol *weft_shm_put(struct weft_link *base, const struct weft_header *header,
					 struct weft_iov payload);
bool weft_shm_send(struct weft_link *base, struct weft_op *op);
/* Hands a cell to its protocol. Returns false if the cell must stay. */
bool weft_shm_take_cell(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word);

/* shm/work.c */

/* Polls all but the cells. It may free @link. */
int weft_shm_link_work(struct weft_shm_link *link);
/* Would a poll do anything? Its loads are sequentially consistent, to follow an arming. */
bool weft_shm_link_has_work(struct weft_shm_link *link);

/* shm/lend.c */

void weft_shm_lending_init(struct weft_shm_link *link);
/* For a link that ends: the first fails its sends, and the second its receives as far as it can. */
void weft_shm_fail_sends(struct weft_shm_link *link);
void weft_shm_fail_receives(struct weft_shm_link *link);
/* By ipc if the memory can be mapped, or else by protocol @id. */
bool weft_shm_lend(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_protocol_id id);
int weft_shm_take_returns(struct weft_shm_link *link);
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
