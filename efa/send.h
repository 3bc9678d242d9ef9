/* The send queue: who may use it, numbering packets, the doorbell, and what comes back. */
#ifndef WEFT_EFA_SEND_H
#define WEFT_EFA_SEND_H

#include <stdlib.h>

#include "efa/link.h"

void weft_efa_sends_start(struct weft_efa *efa);
/* If it returns false, @link is served once there may be room. */
bool weft_efa_has_room_slow(struct weft_efa_link *link, uint32_t count);

/*
 * A link takes no more of the send queue than it leaves free, so a few peers cannot fill it. The
 * last place is for testing pairs.
 */
WEFT_INLINE bool weft_efa_has_room(struct weft_efa_link *link, uint32_t count)
{
	return likely(link->busy < link->allowance && link->busy + count < link->efa->free_count) ||
	       weft_efa_has_room_slow(link, count);
}

WEFT_INLINE uint32_t weft_efa_window_left(const struct weft_efa_link *link)
{
	return WEFT_EFA_WINDOW - (uint32_t)weft_max((uint16_t)(link->next_out - link->oldest_out),
						    (uint16_t)(link->next_out - link->acked_out));
}

/* May @count numbered packets leave now? If not, the link is served when that may have changed. */
WEFT_INLINE bool weft_efa_may_send(struct weft_efa_link *link, uint32_t count)
{
	if (unlikely(link->base.status))
		return false;
	if (likely(count <= weft_efa_window_left(link) && weft_list_empty(&link->returned)))
		return weft_efa_has_room(link, count);
	link->blocked = true;
	return false;
}

/* There is room. The caller fills the request in before the doorbell rings. */
WEFT_INLINE struct weft_efa_work *
weft_efa_post(struct weft_efa_link *link, enum weft_efa_verb verb, size_t size,
	      void (*done)(struct weft_efa_work *work, unsigned status))
{
	struct weft_efa *efa = link->efa;
	struct weft_efa_work *work = efa->free[--efa->free_count];

	work->owner = link;
	work->pair = link->lead;
	work->done = done;
	work->size = (uint32_t)size;
	work->verb = (uint8_t)verb;
	work->direct = false;
	efa->posted[efa->posted_count++] = work;
	link->busy++;
	return work;
}

static inline void weft_efa_work_release(struct weft_efa_work *work)
{
	struct weft_efa *efa = work->owner->efa;

	if (unlikely(work->copy))
		free(work);
	else
		efa->free[efa->free_count++] = work;
}

WEFT_INLINE void weft_efa_write_head(struct weft_efa_link *link, struct weft_efa_head *head,
				     enum weft_efa_kind kind, uint32_t flags)
{
	*head = (struct weft_efa_head){link->peer_name, link->next_out, link->next_in,
				       (uint16_t)flags, (uint8_t)kind};
	link->acked_in = link->next_in;
}

/* Posts a numbered packet of @size bytes, with its head filled in. */
WEFT_INLINE struct weft_efa_packet *weft_efa_post_numbered(struct weft_efa_link *link,
							   enum weft_efa_kind kind, uint32_t flags,
							   size_t size)
{
	struct weft_efa_packet *packet = weft_efa_post(link, WEFT_EFA_SEND, size, NULL)->packet;

	weft_efa_write_head(link, &packet->head, kind, flags);
	link->next_out++;
	return packet;
}

/* The same with a whole header. Returns where the @size bytes of payload go. */
WEFT_INLINE void *weft_efa_post_packet(struct weft_efa_link *link, enum weft_efa_kind kind,
				       const struct weft_header *header, size_t size)
{
	struct weft_efa_packet *packet =
		weft_efa_post_numbered(link, kind, header->flags, sizeof(*packet) + size);

	packet->tag = header->tag;
	packet->imm = header->imm;
	packet->length = header->length;
	packet->token = header->token;
	return packet + 1;
}

/* What a send keeps. */
struct weft_efa_send_state {
	bool flying;                       /* Its last packet is out, */
	uint16_t place;                    /* and this is that packet's place in the window. */
	struct weft_efa_source_pins *pins; /* Of the read protocol. */
};

static inline struct weft_efa_send_state *weft_efa_send_state_of(struct weft_op *op)
{
	return weft_protocol_state(struct weft_efa_send_state, op);
}

/* @op completes once the peer's device has every packet so far, so that it needs us no more. */
WEFT_INLINE void weft_efa_fly(struct weft_efa_link *link, struct weft_op *op)
{
	struct weft_efa_send_state *state = weft_efa_send_state_of(op);

	state->flying = true;
	state->place = (link->next_out - 1U) % WEFT_EFA_WINDOW;
	link->senders[state->place] = op;
}

void weft_efa_ring_now(struct weft_efa *efa);

/* Ends a run of posts. Inside progress, or if @more follow, they share the task's doorbell. */
WEFT_INLINE void weft_efa_ring(struct weft_efa *efa, bool more)
{
	if (more || efa->batching)
		weft_efa_schedule(efa);
	else if (efa->posted_count)
		weft_efa_ring_now(efa);
}

void weft_efa_take_result(struct weft_efa_work *work, unsigned status);
/* Ends the flying sends whose packets come before @sequence. */
void weft_efa_end_flights(struct weft_efa_link *link, uint16_t sequence, int status);
/* A tx.cancel, for a send that is flying. */
void weft_efa_cancel_flight(struct weft_link *base, struct weft_op *op, int status);

/* efa/dues.c */

/* An unnumbered packet, for which there is room. */
struct weft_efa_work *weft_efa_send_loose(struct weft_efa_link *link, enum weft_efa_kind kind,
					  void (*done)(struct weft_efa_work *work,
						       unsigned status));
/* Sends the requests that came back and the unnumbered packets, as far as there is room. */
void weft_efa_send_backlog(struct weft_efa_link *link);

/* efa/retry.c */

void weft_efa_backoff_init(struct weft_efa_link *link);
/* Nothing goes to the peer for a while. Then one request does, and each success doubles that. */
void weft_efa_back_off(struct weft_efa_link *link);
/* Keeps a request that is to be repeated; in a copy if possible, to free its send buffer. */
void weft_efa_keep_returned(struct weft_efa_work *work);
void weft_efa_resend(struct weft_efa_link *link);
/* Gives up on the returned write of @transfer, which ends that. Returns false if there is none. */
bool weft_efa_drop_returned(struct weft_efa_link *link, const struct weft_efa_transfer *transfer);
void weft_efa_drop_all_returned(struct weft_efa_link *link);

#endif
