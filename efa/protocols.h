/*
 * The ways in which a message travels. A protocol's rx.take is given the next arrival of the
 * window, and may return -EAGAIN if more of the window has to fill first.
 */
#ifndef WEFT_EFA_PROTOCOLS_H
#define WEFT_EFA_PROTOCOLS_H

#include "core/receive.h"
#include "efa/send.h"

/* What is added to an enum weft_frame_kind of the rendezvous, on the wire. */
#define WEFT_EFA_KIND_OFFSET (WEFT_EFA_RTS - WEFT_FRAME_RTS)

extern const struct weft_protocol weft_efa_inline, weft_efa_eager, weft_efa_segmented,
	weft_efa_long, weft_efa_read, weft_efa_control;

static inline struct weft_header weft_efa_header_of(const struct weft_efa_packet *packet)
{
	return (struct weft_header){packet->tag,
				    packet->imm,
				    packet->length,
				    packet->token,
				    packet->head.flags,
				    packet->head.kind < WEFT_EFA_RTS
					    ? WEFT_FRAME_MESSAGE
					    : packet->head.kind - WEFT_EFA_KIND_OFFSET};
}

/* The bytes behind a whole header. */
static inline size_t weft_efa_payload_size(const struct weft_efa_arrival *arrival)
{
	return arrival->size - sizeof(*arrival->packet);
}

static inline uint32_t weft_efa_segments(uint64_t length)
{
	return (uint32_t)((length + WEFT_EFA_PAYLOAD_MAX - 1) / WEFT_EFA_PAYLOAD_MAX);
}

/* Ends a tx.inject, or the tx.start of @op, whose packets have all been posted. Returns true. */
WEFT_INLINE bool weft_efa_launch(struct weft_efa_link *link, struct weft_op *op)
{
	if (op)
		weft_efa_fly(link, op);
	weft_efa_ring(link->efa, op && (op->flags & WEFT_MORE));
	return true;
}

/* efa/long.c */

/* Sends the RTS of @op, for which there is room, with @source behind it. */
void weft_efa_announce(struct weft_efa_link *link, struct weft_op *op, struct iovec source);
void weft_efa_push(struct weft_efa_link *link);

/* efa/source.c */

/* The read protocol's tx.start. */
bool weft_efa_source_start(struct weft_link *base, struct weft_op *op);
/* Goes on with the sends whose buffers were being registered. */
void weft_efa_sources_advance(struct weft_efa_link *link);
/* A tx.release. Harmless on a send that has pinned nothing. */
void weft_efa_unpin_source(struct weft_link *link, struct weft_op *op);

#endif
