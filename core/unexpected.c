#include "core/unexpected.h"

#include <stdlib.h>

#include "core/borrow.h"
#include "core/receive.h"
#include "core/rendezvous.h"
#include "core/send.h"

/* When room comes, at most this many messages that still do not fit it are passed over. */
#define MISSES_MAX 128

_Static_assert(sizeof(struct weft_message) <= WEFT_BLOCK_HEADROOM, "it fits in front of a payload");

static struct weft_message *message_of(struct weft_arrived *arrived)
{
	return weft_container_of(arrived, struct weft_message, arrived);
}

WEFT_INLINE struct weft_message *create(struct weft_peer *peer, const struct weft_header *header,
					const struct weft_protocol *protocol, size_t carried)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct weft_message *message = weft_block_get(&endpoint->blocks, carried);

	if (!message)
		return NULL;
	message->arrived.tag = header->tag;
	message->arrived.source = peer;
	message->header = *header;
	message->peer = peer;
	message->protocol = protocol;
	message->carried = (uint32_t)carried;
	message->owner = WEFT_OWNER_MATCHER;
	message->buffered = NULL;
	weft_arrived_add(weft_matcher_for(endpoint, header->flags), &message->arrived);
	weft_list_append(&peer->messages, &message->in_peer);
	peer->message_count++;
	if (++endpoint->stats.unexpected_messages > endpoint->stats.unexpected_peak)
		endpoint->stats.unexpected_peak++;
	return message;
}

static void set_owner(struct weft_message *message, enum weft_message_owner owner)
{
	if (message->owner == WEFT_OWNER_MATCHER)
		weft_arrived_remove(
			weft_matcher_for(message->peer->endpoint, message->header.flags),
			&message->arrived);
	message->owner = (uint8_t)owner;
}

static void set_state(struct weft_message *message, enum weft_message_state state)
{
	if (message->state == WEFT_MESSAGE_HELD)
		weft_list_unlink(&message->in_to_buffer);
	message->state = (uint8_t)state;
}

static void destroy(struct weft_message *message)
{
	struct weft_peer *peer = message->peer;
	size_t carried = message->carried;
	size_t buffered = message->buffered ? message->header.length : 0;
	bool announced = message->header.kind == WEFT_FRAME_RTS;

	set_owner(message, WEFT_OWNER_NOBODY);
	set_state(message, WEFT_MESSAGE_LOST);
	if (buffered) {
		free(message->buffered);
		peer->buffered_bytes -= buffered;
	}
	weft_list_unlink(&message->in_peer);
	weft_block_put(&peer->endpoint->blocks, message, carried);
	peer->message_count--;
	peer->endpoint->stats.unexpected_messages--;
	if (announced)
		weft_budget_put(peer->endpoint, weft_block_size(0) + buffered);
	else
		weft_budget_release(peer, weft_block_size(carried), weft_credit_cost(carried));
}

static void become_ready(struct weft_message *message)
{
	message->state = WEFT_MESSAGE_READY;
	if (!(message->header.flags & WEFT_MATCHED))
		weft_tx_ack(message->peer, &message->header, 0);
}

struct weft_message *weft_message_store(struct weft_peer *peer, const struct weft_header *header,
					const struct weft_protocol *protocol, const void *payload)
{
	struct weft_message *message = create(peer, header, protocol, header->length);

	if (!message)
		return NULL;
	weft_budget_charge(peer, weft_block_size(header->length), weft_credit_cost(header->length));
	weft_copy_any(weft_block_payload(message), payload, header->length);
	become_ready(message);
	return message;
}

/* The payload counts in the budget already. Without memory for it, it no longer does. */
static bool start_filling(struct weft_message *message)
{
	struct weft_peer *peer = message->peer;
	size_t length = message->header.length;
	void *buffered = malloc(length);
	struct weft_op *filler = NULL;

	if (buffered)
		filler = weft_op_get(peer->endpoint, WEFT_QUOTA_NONE,
				     WEFT_OP_INTERNAL | WEFT_OP_FILLER);
	if (!filler) {
		free(buffered);
		peer->endpoint->stats.unexpected_bytes -= length;
		return false;
	}
	set_state(message, WEFT_MESSAGE_FILLING);
	peer->buffered_bytes += length;
	message->buffered = buffered;
	message->filler = filler;
	filler->recv.message = message;
	filler->buffer = (struct iovec){buffered, length};
	weft_rx_match(filler, peer, &message->header, message->protocol);
	weft_rx_fetch(filler, message->rts);
	return true;
}

/* Without budget or memory the payload stays with its sender, which loses nothing. */
static bool try_to_buffer(struct weft_message *message)
{
	return weft_budget_take(message->peer, message->header.length) && start_filling(message);
}

int weft_message_hold(struct weft_peer *peer, const struct weft_header *header,
		      struct weft_rts *rts)
{
	struct weft_message *message = create(peer, header, rts->protocol, 0);

	if (!message)
		return weft_fail_memory();
	peer->endpoint->stats.unexpected_bytes += weft_block_size(0);
	message->state = WEFT_MESSAGE_HELD;
	message->rts = rts;
	rts->message = message;
	weft_list_init(&message->in_to_buffer);
	if ((header->flags & WEFT_WIRE_LENDABLE) && peer->endpoint->views.are_used)
		return 0;
	if ((header->flags & WEFT_WIRE_BUFFER) && !try_to_buffer(message))
		weft_list_append(&peer->to_buffer, &message->in_to_buffer);
	return 0;
}

struct weft_message *weft_message_fill(struct weft_peer *peer, const struct weft_header *header,
				       struct weft_rts *rts)
{
	if (weft_message_hold(peer, header, rts))
		return NULL;
	struct weft_message *message = rts->message;

	peer->endpoint->stats.unexpected_bytes += header->length;
	if (start_filling(message))
		return message;
	destroy(message);
	return NULL;
}

/* The payload will never come. Nobody hears of a message that nobody has asked for. */
static void lose(struct weft_message *message, int status)
{
	struct weft_op *receive = message->owner == WEFT_OWNER_RECEIVE ? message->receive : NULL;

	if (message->owner == WEFT_OWNER_CLAIM) {
		set_state(message, WEFT_MESSAGE_LOST);
		message->status = status;
		return;
	}
	if (receive)
		weft_rx_done(receive, status);
	destroy(message);
}

void weft_message_withdrawn(struct weft_message *message, int status)
{
	weft_rts_decline(message->rts, status);
	lose(message, status);
}

static bool lose_if_withdrawn(struct weft_message *message)
{
	if (message->state == WEFT_MESSAGE_FILLING &&
	    weft_rts_is_withdrawn(message->filler->recv.rts))
		weft_message_drop(message, -ECANCELED);
	else if (message->state == WEFT_MESSAGE_HELD && weft_rts_is_withdrawn(message->rts))
		weft_message_withdrawn(message, -ECANCELED);
	else
		return false;
	return true;
}

void weft_messages_buffer_flagged(struct weft_peer *peer)
{
	int misses = 0;

	weft_list_each_entry (struct weft_message, message, &peer->to_buffer, in_to_buffer)
		if (!lose_if_withdrawn(message) && !try_to_buffer(message) &&
		    ++misses == MISSES_MAX)
			return;
}

void weft_messages_lose_held(struct weft_peer *peer, int status)
{
	weft_list_each_entry (struct weft_message, message, &peer->messages, in_peer) {
		if (message->state != WEFT_MESSAGE_HELD)
			continue;
		weft_rts_free(message->rts);
		lose(message, status);
	}
}

struct weft_message *weft_message_find(struct weft_matcher *matcher, const struct weft_key *key)
{
	struct weft_arrived *arrived;

	while ((arrived = weft_arrived_find(matcher, key)))
		if (!lose_if_withdrawn(message_of(arrived)))
			return message_of(arrived);
	return NULL;
}

void weft_message_claim(struct weft_message *message)
{
	set_owner(message, WEFT_OWNER_CLAIM);
}

void *weft_message_lend(struct weft_message *message)
{
	set_owner(message, WEFT_OWNER_VIEW);
	message->peer->lent_count++;
	message->peer->endpoint->stats.unexpected_messages--;
	return message->buffered ? message->buffered : weft_block_payload(message);
}

void weft_message_return(struct weft_message *message)
{
	message->peer->lent_count--;
	message->peer->endpoint->stats.unexpected_messages++;
	destroy(message);
}

static void copied_out(struct weft_copy *copy, int status)
{
	weft_rx_done(copy->owner, status);
	destroy(copy->baggage);
}

/* A buffered message may be huge. Once it is here whole, it is too late to cancel its receive. */
static void copy_out(struct weft_message *message, struct weft_op *op)
{
	set_owner(message, WEFT_OWNER_RECEIVE);
	op->state = WEFT_OP_COPYING;
	weft_copy_start(
		&(struct weft_copy){.to = weft_op_span(op, 0),
				    .from = weft_span_at(message->buffered, &weft_host_memory),
				    .length = op->done.length,
				    .endpoint = op->endpoint,
				    .finished = copied_out,
				    .owner = op,
				    .baggage = message});
}

void weft_message_deliver(struct weft_message *message, struct weft_op *op)
{
	if (message->state == WEFT_MESSAGE_READY && !message->buffered &&
	    weft_rx_finish_plain(op, message->peer, &message->header, message->protocol,
				 weft_block_payload(message))) {
		destroy(message);
		return;
	}
	if (op->flags & WEFT_OP_PROBE) {
		weft_rx_end_probe(op, message);
		return;
	}
	weft_rx_match(op, message->peer, &message->header, message->protocol);
	switch ((enum weft_message_state)message->state) {
	case WEFT_MESSAGE_FILLING:
		set_owner(message, WEFT_OWNER_RECEIVE);
		message->receive = op;
		op->recv.message = message;
		op->state = WEFT_OP_WAITING;
		return;
	case WEFT_MESSAGE_HELD:
		weft_rx_fetch(op, message->rts);
		break;
	case WEFT_MESSAGE_READY:
		if (op->flags & WEFT_BORROWED) {
			weft_borrow_message(op, message);
			return;
		}
		if (message->buffered) {
			copy_out(message, op);
			return;
		}
		weft_rx_copy(op, weft_block_payload(message));
		break;
	case WEFT_MESSAGE_LOST:
		weft_rx_done(op, message->status);
		break;
	}
	destroy(message);
}

void weft_message_filled(struct weft_message *message, int status)
{
	if (status || message->owner == WEFT_OWNER_NOBODY) {
		lose(message, status);
		return;
	}
	become_ready(message);
	if (message->owner == WEFT_OWNER_RECEIVE)
		weft_message_deliver(message, message->receive);
}

void weft_message_drop(struct weft_message *message, int status)
{
	weft_tx_ack(message->peer, &message->header, status);
	set_owner(message, WEFT_OWNER_NOBODY);
	if (message->state == WEFT_MESSAGE_FILLING) {
		if (status)
			weft_op_cancel(message->filler, status);
		return;
	}
	if (message->state == WEFT_MESSAGE_HELD)
		weft_rts_decline(message->rts, status);
	destroy(message);
}

void weft_messages_drop(struct weft_peer *peer, int status)
{
	weft_list_each_entry (struct weft_message, message, &peer->messages, in_peer)
		if (message->owner == WEFT_OWNER_MATCHER)
			weft_message_drop(message, status);
}
