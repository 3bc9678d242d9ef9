/* Taking what arrives, and putting each link's packets back in order. */
#include <stdlib.h>

#include "efa/protocols.h"

#define ACK_EVERY (WEFT_EFA_WINDOW / 4)

static const struct weft_protocol *const protocols[WEFT_EFA_KINDS] = {
	[WEFT_EFA_INLINE] = &weft_efa_inline,
	[WEFT_EFA_EAGER] = &weft_efa_eager,
	[WEFT_EFA_SEGMENTED] = &weft_efa_segmented,
	[WEFT_EFA_SEGMENT] = &weft_efa_segmented,
	[WEFT_EFA_RTS] = &weft_efa_read,
	[WEFT_EFA_CTS] = &weft_efa_control,
	[WEFT_EFA_DATA] = &weft_efa_long,
	[WEFT_EFA_STOP] = &weft_efa_control,
	[WEFT_EFA_WITHDRAW] = &weft_efa_control,
	[WEFT_EFA_SOURCE] = &weft_efa_read,
};

WEFT_INLINE void release(struct weft_efa_arrival *arrival)
{
	if (unlikely(!arrival->rail)) {
		free(arrival);
		return;
	}
	if (unlikely(arrival->place))
		weft_efa_arrival_unhold(arrival);
	weft_efa_arrival_spend(arrival);
}

void weft_efa_drop_window(struct weft_efa_link *link)
{
	for (size_t i = 0; i < WEFT_EFA_WINDOW; i++) {
		if (link->window[i])
			release(link->window[i]);
		link->window[i] = NULL;
	}
}

WEFT_INLINE size_t header_size(const struct weft_efa_head *head)
{
	return head->kind == WEFT_EFA_INLINE ? WEFT_EFA_INLINE_HEAD
					     : sizeof(struct weft_efa_packet);
}

static WEFT_NOINLINE void stop_delivering(struct weft_efa_link *link, int err)
{
	if (err == -ENOMEM) {
		link->undelivered = true;
		weft_efa_link_schedule(link);
	} else if (err != -EAGAIN) {
		weft_efa_link_broken(link, err);
		weft_link_end(&link->base, WEFT_LINK_CLOSED, err);
	}
}

WEFT_INLINE void end_delivery(struct weft_efa_link *link)
{
	if (unlikely((uint16_t)(link->next_in - link->acked_in) >= ACK_EVERY))
		weft_efa_link_owe(link, WEFT_EFA_ACK);
	if (unlikely(link->peer_goodbye) && link->next_in == link->peer_goodbye_at)
		weft_efa_link_fail(link, link->peer_goodbye);
}

void weft_efa_deliver(struct weft_efa_link *link)
{
	struct weft_efa_arrival *next;

	link->undelivered = false;
	while ((next = link->window[link->next_in % WEFT_EFA_WINDOW]) &&
	       likely(link->base.stage < WEFT_LINK_CLOSED)) {
		struct weft_efa_packet *packet = next->packet;
		int err = protocols[packet->head.kind]->rx.take(&link->base, next);

		if (unlikely(err)) {
			stop_delivering(link, err);
			break;
		}
		uint32_t count = packet->head.kind == WEFT_EFA_SEGMENTED
					 ? weft_efa_segments(packet->length)
					 : 1;

		do {
			release(link->window[link->next_in % WEFT_EFA_WINDOW]);
			link->window[link->next_in++ % WEFT_EFA_WINDOW] = NULL;
		} while (--count);
	}
	end_delivery(link);
}

WEFT_INLINE void take_ack(struct weft_efa_link *link, uint16_t ack)
{
	/* Ignore an acknowledgement that a later one has overtaken. */
	if ((uint16_t)(ack - link->acked_out - 1) >= (uint16_t)(link->next_out - link->acked_out))
		return;
	link->acked_out = ack;
	if (unlikely(link->blocked))
		weft_efa_link_schedule(link);
}

/* @err is what its protocol has said of it already, or 0. Returns false if it is unwanted. */
static WEFT_NOINLINE bool put_in_window(struct weft_efa_link *link,
					struct weft_efa_arrival *arrival, int err)
{
	const struct weft_efa_head *head = &arrival->packet->head;
	struct weft_efa_arrival **place = &link->window[head->sequence % WEFT_EFA_WINDOW];
	int ahead = (int16_t)(head->sequence - link->next_in);
	bool is_repeat = ahead < 0 || *place;

	/* A packet whose pair failed is sent again on another, though it may have arrived. */
	if (ahead >= (int)WEFT_EFA_WINDOW || (is_repeat && link->pair_count == 1)) {
		stop_delivering(
			link, weft_fail(-EPROTO, "it sent a packet twice, or outside its window"));
		return false;
	}
	if (is_repeat)
		return false;
	*place = arrival;
	if (err)
		stop_delivering(link, err);
	else
		weft_efa_deliver(link);
	if (*place)
		weft_efa_arrival_hold(arrival, place);
	return true;
}

/* Returns whether the link's window has taken the buffer. */
WEFT_INLINE bool take_packet(struct weft_efa_link *link, struct weft_efa_arrival *arrival)
{
	const struct weft_efa_head *head = &arrival->packet->head;

	link->liveness.heard = true;
	take_ack(link, head->ack);
	if (unlikely(head->kind < WEFT_EFA_INLINE)) {
		if (head->kind == WEFT_EFA_PROBE)
			weft_efa_link_owe(link, WEFT_EFA_ACK);
		return false;
	}
	if (unlikely(head->kind >= WEFT_EFA_KINDS || head->zero ||
		     arrival->size < header_size(head))) {
		stop_delivering(link,
				weft_fail(-EPROTO, "it sent a packet of kind %u with %u bytes",
					  head->kind, arrival->size));
		return false;
	}
	if (unlikely(head->sequence != link->next_in ||
		     link->window[link->next_in % WEFT_EFA_WINDOW] || head->kind > WEFT_EFA_EAGER))
		return put_in_window(link, arrival, 0);
	/* A whole message that is next has no need of the window. */
	int err = protocols[head->kind]->rx.take(&link->base, arrival);

	if (unlikely(err))
		return put_in_window(link, arrival, err);
	if (unlikely(link->window[++link->next_in % WEFT_EFA_WINDOW]))
		weft_efa_deliver(link);
	else
		end_delivery(link);
	return false;
}

static WEFT_NOINLINE bool is_from_later_pair(const struct weft_efa_link *link,
					     struct weft_efa_rail *rail, uint32_t qpn)
{
	if (!weft_efa_pairs_have(link, qpn))
		return false;
	if (!rail->takes_packets) {
		rail->takes_packets = true;
		weft_efa_receives_grow(link->efa);
	}
	return true;
}

WEFT_INLINE bool is_from(const struct weft_efa_link *link, struct weft_efa_rail *rail, uint32_t qpn)
{
	return likely(qpn == link->pairs[0].qpn && rail->takes_packets) ||
	       is_from_later_pair(link, rail, qpn);
}

void weft_efa_take_arrival(struct weft_efa *efa, const struct weft_efa_completion *completion)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr): the device hands our pointer back as a number
	struct weft_efa_arrival *arrival = (void *)(completion->id - WEFT_EFA_RECEIVE_MARK);
	const struct weft_efa_head *head = &arrival->packet->head;

	arrival->size = completion->size;
	if (unlikely(completion->status)) {
		/* Any other status is for a stranger's packet that was too long. */
		if (completion->status == WEFT_EFA_FLUSHED ||
		    completion->status == WEFT_EFA_QP_FAULT ||
		    completion->status == WEFT_EFA_BAD_LOCAL_KEY)
			weft_efa_rail_fail(arrival->rail, completion->status);
	} else if (unlikely(completion->is_write)) {
		if (!arrival->rail->index)
			weft_efa_take_notice(efa, completion);
	} else if (unlikely(arrival->size < sizeof(*head))) {
		/* No packet of weft's. */
	} else if (unlikely(head->kind <= WEFT_EFA_BYE)) {
		weft_efa_take_hello(efa, (const void *)head, arrival->size, completion->qpn);
	} else {
		/* A packet for an earlier link or owner of our QP number finds none. */
		struct weft_efa_link *link = weft_efa_link_named(efa, head->link);

		if (likely(link && link->base.stage < WEFT_LINK_CLOSED &&
			   is_from(link, arrival->rail, completion->qpn))) {
			if (unlikely(!link->confirmed))
				weft_efa_link_confirm(link);
			if (likely(link->confirmed) && take_packet(link, arrival))
				return;
		}
	}
	weft_efa_arrival_spend(arrival);
}
