/* The receive queue, and putting each link's packets back in order. */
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
};

WEFT_INLINE void spend(struct weft_efa *efa, struct weft_efa_arrival *arrival)
{
	arrival->request.next = efa->spent;
	efa->spent = &arrival->request;
	efa->spent_count++;
}

static int post_spent(struct weft_efa *efa)
{
	struct ibv_recv_wr *first = efa->spent, *refused;

	efa->spent = NULL;
	efa->spent_count = 0;
	return ibv_post_recv(efa->device.qp, first, &refused);
}

int weft_efa_receives_start(struct weft_efa *efa)
{
	weft_list_init(&efa->held);
	for (uint32_t i = 0; i < efa->memory.receives; i++) {
		struct weft_efa_arrival *arrival = &efa->arrivals[i];
		char *buffer = efa->memory.buffers + (efa->memory.sends + i) * WEFT_EFA_BUFFER_SIZE;

		*arrival = (struct weft_efa_arrival){
			.packet = (void *)buffer,
			.request = {(uintptr_t)arrival | WEFT_EFA_RECEIVE_MARK,
				    .sg_list = &arrival->buffer, .num_sge = 1},
			.buffer = {(uintptr_t)buffer, WEFT_EFA_PACKET_MAX, efa->memory.key},
		};
		spend(efa, arrival);
	}
	int code = post_spent(efa);

	return code ? weft_fail(-EIO, "ibv_post_recv: %s", strerror(code)) : 0;
}

static void stop_holding(struct weft_efa *efa, struct weft_efa_arrival *arrival)
{
	arrival->place = NULL;
	weft_list_unlink(&arrival->in_held);
	efa->held_count--;
}

WEFT_INLINE void release(struct weft_efa *efa, struct weft_efa_arrival *arrival)
{
	if (unlikely(arrival->copy)) {
		free(arrival);
		return;
	}
	if (unlikely(arrival->place))
		stop_holding(efa, arrival);
	spend(efa, arrival);
}

static bool copy_out_oldest(struct weft_efa *efa)
{
	struct weft_efa_arrival *held =
		weft_list_first(&efa->held, struct weft_efa_arrival, in_held);
	struct weft_efa_arrival *copy = malloc(sizeof(*copy) + held->size);

	if (!copy)
		return false;
	*copy = (struct weft_efa_arrival){memcpy(copy + 1, held->packet, held->size), held->size,
					  .copy = true};
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misses the unlinking
	*held->place = copy;
	stop_holding(efa, held);
	spend(efa, held);
	return true;
}

void weft_efa_replenish(struct weft_efa *efa)
{
	/* If windows held them all, the packets that they wait for could never come. */
	while (unlikely(efa->held_count > efa->memory.receives / 2)) {
		if (!copy_out_oldest(efa)) {
			weft_efa_schedule(efa);
			break;
		}
	}
	if (efa->spent_count && weft_efa_needs_replenishing(efa) && !efa->fault && post_spent(efa))
		weft_efa_out_of_order(efa, WEFT_EFA_QP_FAULT);
}

void weft_efa_drop_window(struct weft_efa_link *link)
{
	for (size_t i = 0; i < WEFT_EFA_WINDOW; i++) {
		if (link->window[i])
			release(link->efa, link->window[i]);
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

WEFT_INLINE void deliver(struct weft_efa_link *link)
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
			release(link->efa, link->window[link->next_in % WEFT_EFA_WINDOW]);
			link->window[link->next_in++ % WEFT_EFA_WINDOW] = NULL;
		} while (--count);
	}
	if (unlikely((uint16_t)(link->next_in - link->acked_in) >= ACK_EVERY))
		weft_efa_link_owe(link, WEFT_EFA_ACK);
	if (unlikely(link->peer_goodbye) && link->next_in == link->peer_goodbye_at)
		weft_efa_link_fail(link, link->peer_goodbye);
}

void weft_efa_deliver(struct weft_efa_link *link)
{
	deliver(link);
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

/* Returns whether the link's window has taken the buffer. */
WEFT_INLINE bool take_packet(struct weft_efa_link *link, struct weft_efa_arrival *arrival)
{
	const struct weft_efa_head *head = &arrival->packet->head;
	struct weft_efa_arrival **place = &link->window[head->sequence % WEFT_EFA_WINDOW];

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
	if (unlikely((uint16_t)(head->sequence - link->next_in) >= WEFT_EFA_WINDOW || *place)) {
		stop_delivering(link, weft_fail(-EPROTO, "it sent a packet twice, or outside its "
							 "window"));
		return false;
	}
	*place = arrival;
	deliver(link);
	if (unlikely(*place)) {
		arrival->place = place;
		weft_list_append(&link->efa->held, &arrival->in_held);
		link->efa->held_count++;
	}
	return true;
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
			weft_efa_out_of_order(efa, completion->status);
	} else if (unlikely(completion->is_write)) {
		weft_efa_take_notice(efa, completion);
	} else if (unlikely(arrival->size < sizeof(*head))) {
		/* No packet of weft's. */
	} else if (unlikely(head->kind <= WEFT_EFA_BYE)) {
		weft_efa_take_hello(efa, (const void *)head, arrival->size, completion->qpn);
	} else {
		/* A packet for an earlier link or owner of our QP number finds none. */
		struct weft_efa_link *link = weft_efa_link_named(efa, head->link);

		if (likely(link && link->qpn == completion->qpn &&
			   link->base.stage < WEFT_LINK_CLOSED)) {
			if (unlikely(!link->confirmed))
				weft_efa_link_confirm(link);
			if (likely(link->confirmed) && take_packet(link, arrival))
				return;
		}
	}
	spend(efa, arrival);
}
