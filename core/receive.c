#include "core/receive.h"

#include "core/borrow.h"
#include "core/rendezvous.h"
#include "core/send.h"
#include "core/staging.h"
#include "core/unexpected.h"
#include "core/window.h"

#define MULTI_ALIGN 8

/* Ends a receive that has no message of its own: an unmatched one, or a multi-receive buffer. */
static void finish_unmatched(struct weft_op *op, int status)
{
	bool multi = op->flags & WEFT_MULTI;

	op->done = (struct weft_completion){
		.context = op->done.context,
		.length = multi ? op->posted.used : 0,
		.tag = op->posted.entry.node.key.tag,
		.peer = op->done.peer,
		.flags = (multi ? WEFT_RELEASED : WEFT_RECEIVED) | (op->flags & WEFT_UNTAGGED),
	};
	weft_op_complete(op, status);
}

void weft_rx_unpost(struct weft_op *op, int status)
{
	weft_posted_remove(weft_matcher_for(op->endpoint, op->flags), &op->posted.entry);
	if ((op->flags & WEFT_MULTI) && op->posted.children) {
		op->state = WEFT_OP_RETIRED;
		op->posted.status = status;
	} else {
		finish_unmatched(op, status);
	}
}

/* Carves a receive out of a multi-receive buffer, or retires the buffer and returns NULL. */
static struct weft_op *carve(struct weft_op *parent, size_t length)
{
	size_t left = parent->buffer.iov_len - parent->posted.used;

	/* The next buffer may hold it whole; only an unused one truncates. */
	if (length > left && parent->posted.used) {
		weft_rx_unpost(parent, 0);
		return NULL;
	}
	struct weft_op *child = weft_op_get(parent->endpoint, WEFT_QUOTA_NONE,
					    WEFT_OP_CHILD | (parent->flags & WEFT_DEVICE));

	if (!child) {
		weft_rx_unpost(parent, -ENOMEM);
		return NULL;
	}
	child->recv.parent = parent;
	child->callback = parent->callback;
	child->buffer = (struct iovec){(char *)parent->buffer.iov_base + parent->posted.used, left};
	child->done.context = parent->done.context;
	parent->posted.children++;
	/* An empty message takes room too, which bounds the completions of one buffer. */
	parent->posted.used += weft_min(weft_round_up(weft_max(length, 1), MULTI_ALIGN), left);
	if (parent->buffer.iov_len - parent->posted.used < weft_max(parent->posted.min_free, 1))
		weft_rx_unpost(parent, 0);
	return child;
}

/* Takes the oldest receive that accepts a message out of the matcher. */
static struct weft_op *search_receive(struct weft_peer *peer, const struct weft_header *header)
{
	struct weft_matcher *matcher = weft_matcher_for(peer->endpoint, header->flags);
	struct weft_posted *posted;

	while ((posted = weft_posted_find(matcher, header->tag, peer))) {
		struct weft_op *op = weft_container_of(posted, struct weft_op, posted.entry);

		if (!(op->flags & WEFT_MULTI)) {
			weft_posted_remove(matcher, posted);
			return op;
		}
		op = carve(op, header->length);
		if (op)
			return op;
	}
	return NULL;
}

WEFT_INLINE struct weft_op *take_receive(struct weft_peer *peer, const struct weft_header *header)
{
	struct weft_posted *oldest = weft_posted_next(
		weft_matcher_for(peer->endpoint, header->flags), header->tag, peer);
	struct weft_op *op =
		oldest ? weft_container_of(oldest, struct weft_op, posted.entry) : NULL;

	if (!op || (op->flags & WEFT_MULTI))
		return search_receive(peer, header);
	weft_list_unlink(&oldest->node.link);
	return op;
}

void weft_rx_redirect(struct weft_peer *from, struct weft_peer *to)
{
	weft_op_pool_index(to->endpoint);
	weft_list_each_entry (struct weft_op, op, &from->ops, in_owner) {
		if (op->state != WEFT_OP_POSTED)
			continue;
		weft_posted_redirect(weft_matcher_for(to->endpoint, op->flags), &op->posted.entry,
				     to);
		weft_op_join(op, to);
	}
	weft_list_each_entry (struct weft_message, message, &to->messages, in_peer) {
		struct weft_op *op = message->owner == WEFT_OWNER_MATCHER
					     ? take_receive(to, &message->header)
					     : NULL;

		if (op)
			weft_message_deliver(message, op);
	}
}

void weft_rx_match(struct weft_op *op, struct weft_peer *peer, const struct weft_header *header,
		   const struct weft_protocol *protocol)
{
	op->state = WEFT_OP_IDLE;
	weft_op_join(op, peer);
	op->header = *header;
	op->protocol = protocol;
	weft_describe(&op->done, WEFT_RECEIVED, weft_peer_public_id(peer), header, protocol->name);
	op->done.length = weft_min(header->length, op->buffer.iov_len);
}

void weft_rx_copy(struct weft_op *op, const void *payload)
{
	if (unlikely(weft_op_is_on_gpu(op))) {
		weft_stage_receive(op, payload);
		return;
	}
	weft_iov_scatter(weft_op_iov(op), 0, payload, op->done.length);
	weft_rx_done(op, 0);
}

void weft_rx_done(struct weft_op *op, int status)
{
	struct weft_op *parent = op->flags & WEFT_OP_CHILD ? op->recv.parent : NULL;

	if (unlikely(op->flags & WEFT_OP_PART)) {
		weft_stage_part_received(op, status);
		return;
	}
	if (op->state == WEFT_OP_FETCHING) {
		weft_rts_free(op->recv.rts);
		if (!status)
			weft_count_received(op->peer, op->protocol, op->done.length);
	}
	if (op->flags & WEFT_OP_FILLER) {
		struct weft_message *message = op->recv.message;

		message->protocol = op->protocol;
		weft_op_complete(op, status);
		weft_message_filled(message, status);
		return;
	}
	op->state = WEFT_OP_IDLE;
	weft_tx_ack(op->peer, &op->header, status);
	op->done.protocol = op->protocol->name;
	if (status)
		op->done.length = 0;
	else if (op->done.length < op->done.full_length)
		status = -EMSGSIZE;
	if (unlikely(op->flags & WEFT_BORROWED))
		weft_borrow_end(op, status);
	weft_op_complete(op, status);
	if (parent && !--parent->posted.children && parent->state == WEFT_OP_RETIRED)
		finish_unmatched(parent, parent->posted.status);
}

static int take_control(struct weft_peer *peer, const struct weft_header *header)
{
	if (header->flags == WEFT_WIRE_CREDIT)
		return peer->phase == WEFT_PHASE_UP ? weft_credit_receive(peer, header->tag) : 0;
	if (header->flags == WEFT_WIRE_WINDOW)
		return weft_window_take(peer->link, header);
	if (header->flags != WEFT_WIRE_ACK)
		return weft_fail(-EPROTO, "it sent a control frame with flags %#x", header->flags);
	weft_tx_take_ack(peer, header->tag, weft_status_from_peer(header->imm));
	return 0;
}

WEFT_INLINE int check_message(struct weft_peer *peer, const struct weft_header *header, bool eager)
{
	uint32_t allowed = WEFT_PLAIN_FLAGS | WEFT_WIRE_WANTS_ACK | WEFT_WIRE_BUFFER |
			   (eager ? 0 : WEFT_WIRE_GPU | WEFT_WIRE_LENDABLE);

	if ((header->flags & ~allowed) || ((header->flags & WEFT_UNTAGGED) && header->tag))
		return weft_fail(-EPROTO, "it sent a message with flags %#x", header->flags);
	if (header->length > WEFT_MESSAGE_MAX || eager != (header->length <= peer->link->eager_max))
		return weft_fail(-EPROTO,
				 "it sent a message whose length its protocol cannot have");
	if (weft_credit_exceeded(peer, weft_credit_cost(eager ? header->length : 0)))
		return weft_fail(-EPROTO, "it sent more than its credit allowed");
	return 0;
}

/* For a message that nobody will receive. */
static int turn_away(struct weft_peer *peer, const struct weft_header *header, size_t carried,
		     int status)
{
	struct weft_header answered = *header;

	weft_tx_ack(peer, &answered, status);
	if (!(header->flags & WEFT_ACTIVE))
		weft_credit_return(peer, weft_credit_cost(carried));
	return 0;
}

static void count_unknown(struct weft_peer *peer, uint64_t id)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	endpoint->stats.unknown_active++;
	if (endpoint->handlers[id].missed)
		return;
	endpoint->handlers[id].missed = true;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
		 "active message id %u from peer %#x has no handler; such messages are dropped "
		 "until weft_handler_set() gives it one",
		 (unsigned)id, weft_peer_public_id(peer));
}

static WEFT_NOINLINE void dispatch_active(struct weft_peer *peer, const struct weft_header *header,
					  void *payload, const struct weft_protocol *protocol)
{
	struct weft_header answered = *header;

	/* First, because the handler may close the endpoint. */
	weft_tx_ack(peer, &answered, 0);
	if (!weft_rx_run_handler(peer, header, payload, protocol->name))
		count_unknown(peer, header->tag);
}

/* A message that could not be kept comes again. @receive has no place for it, or is NULL. */
static int store(struct weft_peer *peer, const struct weft_header *header, const void *payload,
		 const struct weft_protocol *protocol, struct weft_op *receive)
{
	struct weft_message *message = weft_message_store(peer, header, protocol, payload);

	if (!message) {
		if (receive)
			finish_unmatched(receive, -ENOMEM);
		return weft_fail_memory();
	}
	weft_count_received(peer, protocol, header->length);
	if (receive)
		weft_message_deliver(message, receive);
	return 0;
}

int weft_rx_eager(struct weft_peer *peer, const struct weft_header *header, void *payload,
		  const struct weft_protocol *protocol)
{
	if (header->flags & WEFT_WIRE_CONTROL)
		return take_control(peer, header);
	if ((header->flags & WEFT_WIRE_RMA) == WEFT_WIRE_RMA)
		return peer->endpoint->rma_hooks->take_frame(peer, header, payload);
	int err = header->flags & WEFT_ACTIVE ? 0 : check_message(peer, header, true);

	if (err)
		return err;
	if (peer->endpoint->closing)
		return turn_away(peer, header, header->length, -ESHUTDOWN);
	if (header->flags & WEFT_ACTIVE) {
		if (header->tag >= WEFT_ACTIVE_IDS || header->length > WEFT_ACTIVE_MAX)
			return weft_fail(-EPROTO, "it sent an active message past the limits");
		weft_count_received(peer, protocol, header->length);
		dispatch_active(peer, header, payload, protocol);
		return 0;
	}
	struct weft_op *op = take_receive(peer, header);

	if (!op || unlikely(op->flags & WEFT_OP_NO_PLACE))
		return store(peer, header, payload, protocol, op);
	weft_count_received(peer, protocol, header->length);
	if (!weft_rx_finish_plain(op, peer, header, protocol, payload)) {
		weft_rx_match(op, peer, header, protocol);
		weft_rx_copy(op, payload);
	}
	weft_credit_return(peer, weft_credit_cost(header->length));
	return 0;
}

/* @probe may be NULL. A message that it is about to claim is not worth buffering. */
static int hold(struct weft_peer *peer, struct weft_header header, struct weft_rts *rts,
		struct weft_op *probe)
{
	if (probe)
		header.flags &= ~(uint32_t)WEFT_WIRE_BUFFER;
	int err = weft_message_hold(peer, &header, rts);

	if (probe && err)
		finish_unmatched(probe, err);
	else if (probe)
		weft_rx_end_probe(probe, rts->message);
	return err;
}

int weft_rx_announce(struct weft_link *link, const struct weft_header *header,
		     const struct weft_protocol *protocol, struct iovec detail)
{
	struct weft_peer *peer = link->peer;
	struct weft_rts *rts = NULL;
	int err = check_message(peer, header, false);

	if (err || (err = weft_rts_create(link, header->token, protocol, detail, &rts)))
		return err;
	if (peer->endpoint->closing || weft_rts_is_withdrawn(rts)) {
		int status = peer->endpoint->closing ? -ESHUTDOWN : -ECANCELED;

		weft_rts_decline(rts, status);
		return turn_away(peer, header, 0, status);
	}
	struct weft_op *op = take_receive(peer, header);

	if (op && !(op->flags & WEFT_OP_PROBE)) {
		weft_rx_match(op, peer, header, protocol);
		weft_rx_fetch(op, rts);
	} else if ((err = hold(peer, *header, rts, op))) {
		weft_rts_free(rts);
		return err;
	}
	/* Even past the budget, so that no number of announcements holds up a later message. */
	weft_credit_return(peer, weft_credit_cost(0));
	return 0;
}

bool weft_rx_has_place(struct weft_peer *peer, const struct weft_header *header)
{
	struct weft_posted *posted = weft_posted_find(
		weft_matcher_for(peer->endpoint, header->flags), header->tag, peer);
	struct weft_op *op =
		posted ? weft_container_of(posted, struct weft_op, posted.entry) : NULL;

	return op && !(op->flags & (WEFT_MULTI | WEFT_OP_NO_PLACE)) && !weft_op_is_on_gpu(op) &&
	       op->buffer.iov_len >= header->length;
}

int weft_rx_buffer(struct weft_link *link, const struct weft_header *header,
		   const struct weft_protocol *protocol)
{
	struct weft_peer *peer = link->peer;
	struct weft_rts *rts = NULL;

	if (peer->endpoint->closing || link->status)
		return weft_rx_announce(link, header, protocol, (struct iovec){0});
	int err = check_message(peer, header, false);

	if (err || (err = weft_rts_create(link, header->token, protocol, (struct iovec){0}, &rts)))
		return err;
	struct weft_message *message = weft_message_fill(peer, header, rts);

	if (!message) {
		weft_rts_free(rts);
		return weft_fail_memory();
	}
	struct weft_op *op = take_receive(peer, header);

	if (op)
		weft_message_deliver(message, op);
	weft_credit_return(peer, weft_credit_cost(0));
	return 0;
}

static int key_of(struct weft_endpoint *endpoint, const struct weft_msg *msg,
		  struct weft_peer **source, struct weft_key *key)
{
	int err = 0;

	*source = NULL;
	if (msg->peer != WEFT_PEER_ANY)
		err = weft_peer_resolve(endpoint, msg->peer, source);
	if (msg->flags & WEFT_UNTAGGED)
		*key = weft_key_make(0, 0, *source);
	else
		*key = weft_key_make(msg->tag, msg->ignore, *source);
	return err;
}

static int find_claim(struct weft_endpoint *endpoint, weft_claim claim, struct weft_op **op)
{
	*op = weft_op_from_token(&endpoint->ops, claim);
	if (!*op || (*op)->state != WEFT_OP_CLAIM)
		return weft_fail(-ENOENT, "unknown claim: it is used up, or of another endpoint");
	return 0;
}

struct weft_message *weft_claim_redeem(struct weft_op *claim)
{
	struct weft_message *message = claim->recv.message;

	weft_op_complete(claim, 0);
	return message;
}

static struct weft_op *create(struct weft_endpoint *endpoint, const struct weft_msg *msg,
			      size_t length)
{
	struct weft_op *op = weft_op_from_msg(endpoint, WEFT_QUOTA_RECV, msg, length);

	if (!op || !(op->flags & WEFT_BORROWED) || weft_borrow_prepare(op))
		return op;
	op->flags |= WEFT_OP_INTERNAL;
	weft_op_complete(op, 0);
	return NULL;
}

static int post_claimed(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length)
{
	struct weft_op *claim;
	int err = find_claim(endpoint, msg->claim, &claim);

	if (err)
		return err;
	struct weft_op *op = create(endpoint, msg, length);

	if (!op)
		return weft_fail_memory();
	weft_message_deliver(weft_claim_redeem(claim), op);
	return 0;
}

static void fill_multi(struct weft_op *parent, struct weft_matcher *matcher)
{
	struct weft_message *message;

	while (parent->state == WEFT_OP_POSTED &&
	       (message = weft_message_find(matcher, &parent->posted.entry.node.key))) {
		struct weft_op *child = carve(parent, message->header.length);

		if (child)
			weft_message_deliver(message, child);
	}
}

int weft_rx_post(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length)
{
	struct weft_matcher *matcher = weft_matcher_for(endpoint, msg->flags);
	struct weft_peer *source;
	struct weft_key key;

	if (msg->claim)
		return post_claimed(endpoint, msg, length);
	int err = key_of(endpoint, msg, &source, &key);

	if (err)
		return err;
	struct weft_message *message = weft_message_find(matcher, &key);

	/* A receive that waits for one peer needs a link, to learn of that peer's death. */
	if (!message && source && (err = weft_peer_want(source)))
		return err;
	struct weft_op *op = create(endpoint, msg, length);

	if (!op)
		return weft_fail_memory();
	if (message && !(msg->flags & WEFT_MULTI)) {
		weft_message_deliver(message, op);
		return 0;
	}
	weft_rx_add_posted(matcher, op, key);
	if (msg->flags & WEFT_MULTI) {
		op->posted.used = 0;
		op->posted.min_free = msg->min_free;
		op->posted.children = 0;
		fill_multi(op, matcher);
		if (op->state == WEFT_OP_POSTED && source && (err = weft_peer_want(source)))
			weft_rx_unpost(op, err);
	}
	return 0;
}

static bool make_claim(struct weft_message *message, weft_claim *claim)
{
	struct weft_op *op =
		weft_op_get(message->peer->endpoint, WEFT_QUOTA_RECV, WEFT_OP_INTERNAL);

	if (!op)
		return false;
	op->state = WEFT_OP_CLAIM;
	op->recv.message = message;
	weft_message_claim(message);
	*claim = weft_op_token(op);
	return true;
}

/* @asked may have WEFT_BORROWED, for which a message that can be lent has the same bit. */
static void describe_waiting(struct weft_completion *found, const struct weft_message *message,
			     uint32_t asked)
{
	weft_describe(found, WEFT_RECEIVED, weft_peer_public_id(message->peer), &message->header,
		      message->protocol->name);
	found->arrival = (uint32_t)message->arrived.sequence;
	if (message->state == WEFT_MESSAGE_HELD)
		found->flags |= asked & message->header.flags & WEFT_WIRE_LENDABLE;
}

void weft_rx_end_probe(struct weft_op *probe, struct weft_message *message)
{
	if (!make_claim(message, probe->buffer.iov_base)) {
		finish_unmatched(probe, -ENOMEM);
		return;
	}
	describe_waiting(&probe->done, message, WEFT_BORROWED);
	probe->buffer.iov_base = message->carried ? weft_block_payload(message) : NULL;
	weft_op_complete(probe, 0);
}

int weft_rx_peek(struct weft_endpoint *endpoint, const struct weft_msg *msg,
		 struct weft_completion *found, weft_claim *claim)
{
	struct weft_peer *source;
	struct weft_key key;
	int err = key_of(endpoint, msg, &source, &key);

	if (err)
		return err;
	struct weft_message *message =
		weft_message_find(weft_matcher_for(endpoint, msg->flags), &key);

	if (!message) {
		err = source ? weft_peer_want(source) : 0;
		return err ? err : weft_fail_plain(-ENOMSG, "no message matches");
	}
	if (claim && !make_claim(message, claim))
		return weft_fail_memory();
	*found = (struct weft_completion){.context = msg->context};
	describe_waiting(found, message, msg->flags);
	return 0;
}

int weft_rx_discard(struct weft_endpoint *endpoint, weft_claim claim)
{
	struct weft_op *op;
	int err = find_claim(endpoint, claim, &op);

	if (!err)
		weft_op_cancel(op, 0);
	return err;
}
