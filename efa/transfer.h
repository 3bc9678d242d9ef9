/* One RDMA read or write of any length, in as many requests as it takes. */
#ifndef WEFT_EFA_TRANSFER_H
#define WEFT_EFA_TRANSFER_H

#include "efa/send.h"

/* RDMA leaves a few places in the send queue to packets. */
static inline bool weft_efa_has_room_for_rdma(struct weft_efa_link *link)
{
	return weft_efa_has_room(link, 4);
}

struct weft_efa_transfer {
	/* The caller sets these. */
	struct weft_op *op;
	enum weft_efa_verb verb;
	struct weft_iov local;
	const struct weft_efa_span *remote; /* They hold at least the length. */
	size_t length;
	uint32_t imm;
	/* Called once the device is done with both sides' memory. It may start it again. */
	void (*end)(struct weft_efa_link *link, struct weft_efa_transfer *transfer);

	int status;       /* What it was cancelled with, or 0. */
	unsigned refusal; /* The device's status if it refused a part, and the link lives. */

	struct weft_list link;
	size_t issued;
	bool begun;
	bool all_issued;
	bool doomed; /* Its link has failed, and will cancel it. */
	uint32_t flying;
	struct weft_efa_span target; /* For a caller that has no other place for `remote`. */
	struct weft_efa_pins pins;   /* None, if it goes through packet buffers. */
};

/* Returns NULL when out of memory. */
struct weft_efa_transfer *weft_efa_transfer_get(struct weft_efa_link *link);
void weft_efa_transfer_put(struct weft_efa_link *link, struct weft_efa_transfer *transfer);

/* Registers our side, where that pays and works. With a bad buffer, the start ends it. */
void weft_efa_transfer_prepare(struct weft_efa_link *link, struct weft_efa_transfer *transfer);
bool weft_efa_transfer_is_one_part(const struct weft_efa_link *link,
				   const struct weft_efa_transfer *transfer);
/* For one that has been prepared. The caller rings the doorbell. */
void weft_efa_transfer_start(struct weft_efa_link *link, struct weft_efa_transfer *transfer);
/* It ends now if the device has no part of it. The first status stands. */
void weft_efa_transfer_cancel(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
			      int status);

void weft_efa_transfers_advance(struct weft_efa_link *link);
void weft_efa_transfers_cancel(struct weft_efa_link *link, int status);

static inline bool weft_efa_has_transfers(const struct weft_efa_link *link)
{
	return !weft_list_empty(&link->transfers) || !weft_list_empty(&link->started);
}

/* weft_efa_pin(), which also fails if nothing was pinned, and keeps the reason for the peer. */
int weft_efa_pin_for(struct weft_efa_link *link, struct weft_iov iov, size_t length,
		     unsigned access, struct weft_efa_pins *pins);

/*
 * Takes the failure of an RDMA request. Returns true if the peer only refused it, and packets may
 * still get through; otherwise the link has failed.
 */
bool weft_efa_rdma_refused(struct weft_efa_link *link, unsigned status);

#endif
