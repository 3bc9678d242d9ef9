/* All that the rest of the core asks of core/rma, which is built on top of it. */
#ifndef WEFT_CORE_HOOKS_H
#define WEFT_CORE_HOOKS_H

#include "core/op.h"

struct weft_rma_hooks {
	void (*open)(struct weft_endpoint *endpoint);
	/* Once in each run of the endpoint's chores. */
	void (*tend)(struct weft_endpoint *endpoint);
	/* A close has begun to end the links: no peer may reach a region any more. */
	void (*stop)(struct weft_endpoint *endpoint);
	void (*close)(struct weft_endpoint *endpoint);

	/* There may be room for the accesses that wait in the peer's queue. */
	void (*resume)(struct weft_peer *peer);
	/* Moves the accesses of @from, which has no link, behind those of @to. */
	void (*redirect)(struct weft_peer *from, struct weft_peer *to);
	/* Fails the peer's accesses, but for those that its transport must give up first. */
	void (*fail)(struct weft_peer *peer, int status);
	/* The link is down: clears the accounts, for the next link. */
	void (*reset)(struct weft_peer *peer, int status);

	void (*cancel)(struct weft_op *access, int status);
	/* In progress only. Returns what a protocol's rx.take does. */
	int (*take_frame)(struct weft_peer *peer, const struct weft_header *header, char *payload);
	/* For an operation with WEFT_OP_FRAME, and one with WEFT_OP_NOTICE. */
	void (*frame_ended)(struct weft_op *frame, int status);
	void (*notice_taken)(struct weft_endpoint *endpoint);
	/* Sends a CTS for a part as a PULL, to a peer without WEFT_FEATURE_PARTS. */
	int (*pull)(struct weft_peer *peer, const struct weft_header *cts);
};

#endif
