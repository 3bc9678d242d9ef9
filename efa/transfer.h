/* One RDMA read or write of any length, in as many requests as it takes, on all pairs of rails. */
#ifndef WEFT_EFA_TRANSFER_H
#define WEFT_EFA_TRANSFER_H

#include "efa/send.h"

/* RDMA leaves a few places in the send queue to packets. */
static inline bool weft_efa_has_room_for_rdma(struct weft_efa_link *link)
{
	return weft_efa_has_room(link, 4);
}

/* The peer's memory. Its spans hold at least a transfer's length, and their keys are all there. */
struct weft_efa_remote {
	const struct weft_efa_span *spans;
	const uint32_t *keys;
	bool needs_flush;
};

struct weft_efa_transfer {
	/* The caller sets these. */
	struct weft_op *op;
	enum weft_efa_verb verb;
	struct weft_span local;
	struct weft_efa_remote remote;
	size_t length;
	uint32_t imm;
	/* Called once the devices are done with both sides' memory. It may start it again. */
	void (*end)(struct weft_efa_link *link, struct weft_efa_transfer *transfer);
	void *kept; /* From malloc(), for `remote` to point into; or NULL. It goes with the
		       transfer. */

	int status;       /* What it was cancelled with, or 0. */
	unsigned refusal; /* The device's status if it refused a part, and the link lives. */

	struct weft_list link;
	size_t part_max;
	size_t issued, issue_to;
	size_t lost_from,
		lost_to;    /* What failed pairs dropped. The second is its end plus 1, or 0. */
	uint32_t unflushed; /* The pairs that have written to a GPU that needs a flush. */
	uint32_t flying;
	enum weft_efa_transfer_stage {
		WEFT_EFA_MOVING,
		WEFT_EFA_FLUSHING,
		WEFT_EFA_WAITING /* It has nothing to issue. */
	} stage;
	bool begun;
	bool direct; /* Otherwise it goes through packet buffers. */
	bool doomed; /* Its link has failed, and will cancel it. */
	/* For a caller that has no other place for `remote`. */
	struct weft_efa_span target;
	uint32_t target_keys[WEFT_EFA_RAILS_MAX];
	struct weft_efa_pins pins;
};

/* Returns NULL when out of memory. */
struct weft_efa_transfer *weft_efa_transfer_get(struct weft_efa_link *link);
void weft_efa_transfer_put(struct weft_efa_link *link, struct weft_efa_transfer *transfer);

/*
 * Has our side registered, where that pays and works. With a bad buffer, the start ends it. Returns
 * false for GPU memory that the devices cannot reach.
 */
bool weft_efa_transfer_prepare(struct weft_efa_link *link, struct weft_efa_transfer *transfer);
bool weft_efa_transfer_is_one_part(const struct weft_efa_transfer *transfer);
/* For one that has been prepared. The caller rings the doorbell. */
void weft_efa_transfer_start(struct weft_efa_link *link, struct weft_efa_transfer *transfer);
/* It ends now if the device has no part of it. The first status stands. */
void weft_efa_transfer_cancel(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
			      int status);

/* For one that has ended: has every byte been moved? */
static inline bool weft_efa_transfer_is_whole(const struct weft_efa_transfer *transfer)
{
	return transfer->begun && transfer->issued == transfer->issue_to && !transfer->lost_to &&
	       !transfer->unflushed && !transfer->refusal;
}

void weft_efa_transfers_advance(struct weft_efa_link *link);
void weft_efa_transfers_cancel(struct weft_efa_link *link, int status);

static inline bool weft_efa_has_transfers(const struct weft_efa_link *link)
{
	return !weft_list_empty(&link->transfers) || !weft_list_empty(&link->started);
}

/*
 * Takes the failure of an RDMA request. Returns true if the peer only refused it, and packets may
 * still get through; otherwise the link has failed.
 */
bool weft_efa_rdma_refused(struct weft_efa_link *link, unsigned status);

#endif
