/* The contract between core/rma and a transport that can reach a peer's memory by itself. */
#ifndef WEFT_CORE_RMA_NATIVE_H
#define WEFT_CORE_RMA_NATIVE_H

#include <sys/types.h>

#include "core/transport.h"

struct weft_region;
struct weft_region_attr;

/* How a peer gets at a region natively. Only the transport reads it. */
struct weft_native_rkey {
	uint64_t words[12];
};

/* The most bytes that may follow an rkey. */
#define WEFT_KEY_TABLE_MAX (32 * WEFT_KIB)

/* What a link with single copy keeps for core/rma. */
struct weft_help {
	_Atomic uint64_t *our_gate, *their_gate; /* For our requests, and for the peer's. */
	struct weft_list ops;                    /* Those that are helped. */
	uint64_t patient_until;                  /* 0 after a reply. */
	uint32_t revoked; /* What the revoked requests cost whose replies are still to come. */
	uint16_t sent, answered;
	uint16_t served; /* The gate's count when we last looked. */
	enum {
		WEFT_HELP_CLOSED,
		WEFT_HELP_OPEN,
		WEFT_HELP_CLOSING /* It cannot close yet. */
	} stage;
};

/*
 * Native RMA: a transport has either map and gate_left, or start. The core asks the target for an
 * rkey on a key's first use, caches it, and checks each access against the region's bounds.
 * Whatever a transport cannot do goes by messages.
 */
struct weft_rma_ops {
	/*
	 * At the target: fills in the rkey, or records with weft_fail() why there is none. An
	 * rkey must never reach a later region, not even one at the same address. Or it returns
	 * -EINPROGRESS, and calls weft_lookups_review() later.
	 */
	int (*pack_rkey)(struct weft_link *link, struct weft_region *region,
			 struct weft_native_rkey *native);
	/* Optional, with start: what goes with the rkey that has just been packed. */
	struct iovec (*key_table)(struct weft_link *link, struct weft_region *region);

	const struct weft_protocol *mapped;
	/* Reports a failure itself. @gpu_buffer is our side of the access, if on a GPU. */
	int (*map)(struct weft_link *link, const struct weft_native_rkey *native,
		   const struct weft_region_attr *attr, const void *gpu_buffer,
		   struct weft_view *view);
	/* Optional. From now on the peer's `gate_left` matters. */
	void (*await)(struct weft_link *link);

	/* Optional, with map: for host memory whose pack_rkey has returned -ENOENT. */
	const struct weft_protocol *single_copy;
	bool (*may_copy)(struct weft_link *link, bool writing);
	bool (*peer_may_read)(struct weft_link *link);
	/* Both lists start at their second entry. Returns the bytes copied, or a failure. */
	ssize_t (*copy)(struct weft_link *link, bool writing, struct iovec *ours, size_t our_count,
			struct iovec *theirs, size_t their_count);
	bool (*is_awake)(struct weft_link *link);
	uint64_t (*now)(void); /* Real time, which the reactor's clock need not be. */

	/*
	 * Takes a read or a write (op->rma.kind) of op->done.length bytes, at
	 * @offset in the region. It sets the protocol, whose tx.cancel cancels, and calls
	 * weft_rma_done() now or later. Or it returns -EOPNOTSUPP; or -EAGAIN, and calls
	 * weft_tx_resume() later. With WEFT_INJECT, all of it must leave now.
	 *
	 * With WEFT_IMM the core sends a notice after the write. If the NIC has carried
	 * op->done.imm instead, which WEFT_DELIVERED forbids, the transport clears
	 * op->rma.notice_due before it ends the write. An inject's imm must go that way or not at
	 * all.
	 */
	int (*start)(struct weft_link *link, struct weft_op *op,
		     const struct weft_native_rkey *native, struct iovec key_table,
		     uint64_t offset);
	bool reaches_gpus; /* Unless this is set, start is given host memory only. */
};

/* Has the lookups that wait for a registration tried again. */
void weft_lookups_review(struct weft_endpoint *endpoint);
/* -ESTALE: the rkey was refused. The core asks for a new one, and starts @op again. */
void weft_rma_done(struct weft_op *op, int status);
/* In progress only: a write's data is here with its imm. Returns what rx.take does. */
int weft_rma_notice(struct weft_peer *peer, uint64_t imm, size_t length);
/* Frees the closed gates that are empty. Returns whether any is still occupied. */
bool weft_gates_review(struct weft_link *link);
/* Goes on with closing the link's help gate. Returns whether that still waits for the peer. */
bool weft_help_is_closing(struct weft_link *link);
/*
 * Before a link with gates goes down: fails our accesses, and closes our gates. Returns false while
 * the peer, if it is still @trusted to leave, is inside one.
 */
bool weft_rma_stop(struct weft_link *link, int status, bool trusted);

#endif
