/* The ways in which a message travels, and the packets that each of them takes. */
#ifndef WEFT_EFA_PROTOCOLS_H
#define WEFT_EFA_PROTOCOLS_H

#include "core/receive.h"
#include "efa/send.h"

/* A protocol that sends the whole message unasked. */
struct weft_efa_eager_protocol {
	struct weft_protocol base;
	/* Posts the message's packets, or returns false. */
	bool (*put)(struct weft_efa_link *link, const struct weft_header *header,
		    struct weft_iov payload);
};

extern const struct weft_efa_eager_protocol weft_efa_inline, weft_efa_eager, weft_efa_segmented;
extern const struct weft_protocol weft_efa_long, weft_efa_read;

/*
 * Each takes the next packet of the window, with @size bytes behind its header. It returns 0,
 * -ENOMEM or -EPROTO; or -EAGAIN if more of the window has to fill first.
 */
typedef int weft_efa_taker(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size);

weft_efa_taker weft_efa_take_inline, weft_efa_take_eager, weft_efa_take_segmented,
	weft_efa_take_offer, weft_efa_take_go, weft_efa_take_data, weft_efa_take_stop,
	weft_efa_take_withdraw;

static inline uint32_t weft_efa_segments(uint64_t length)
{
	return (uint32_t)((length + WEFT_EFA_PAYLOAD_MAX - 1) / WEFT_EFA_PAYLOAD_MAX);
}

/* efa/offer.c: what the long and the read protocol share. */

/* A message that the peer has offered. The core's handle points at it. */
struct weft_efa_offer {
	struct weft_list link;
	struct weft_blocks *blocks;
	size_t spans_size;
	uint64_t token;
	bool withdrawn;
	struct weft_op *receive;            /* Once it is being fetched. */
	struct weft_efa_transfer *transfer; /* While the device reads it. */
	uint64_t validity_seen;
	struct iovec validity_buffer;
	struct weft_efa_validity validity; /* The loan, if there is one. */
	struct weft_efa_span spans[];
};

static inline struct weft_efa_offer *weft_efa_offer_of(uint64_t handle)
{
	return (struct weft_efa_offer *)(uintptr_t)handle; // NOLINT(performance-no-int-to-ptr)
}

bool weft_efa_offer(struct weft_efa_link *link, struct weft_op *op);
/* The operation that @token names, if it is in @state with this link and either protocol. */
struct weft_op *weft_efa_find(struct weft_efa_link *link, uint64_t token, enum weft_op_state state);
void weft_efa_cancel_offered(struct weft_link *base, struct weft_op *op, int status);
void weft_efa_decline(struct weft_link *base, uint64_t handle, int status);
bool weft_efa_withdrawn(struct weft_link *base, uint64_t handle);
/* Ends a fetch that the device has no part in, and tells the sender. */
void weft_efa_stop_fetch(struct weft_link *base, struct weft_op *op, int status);
/* The same where the sender needs no telling. */
void weft_efa_end_fetch(struct weft_op *op, int status);
/* Cancels the sends and fetches of both protocols. */
void weft_efa_cancel_offers(struct weft_efa_link *link, int status);
void weft_efa_free_offers(struct weft_efa_link *link);

/* efa/long.c */

void weft_efa_push(struct weft_efa_link *link);

/* efa/read.c */

/* Lets the peer read the send's buffers. Returns the size of @loan, or 0 if there is none. */
size_t weft_efa_lend(struct weft_efa_link *link, struct weft_op *op, struct weft_efa_source *loan);
/* Harmless on a send of the long protocol. */
void weft_efa_end_loan(struct weft_efa_link *link, struct weft_op *op);

#endif
