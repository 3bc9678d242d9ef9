/* Sends and receives. A message names its send in its immediate data, or else in its payload. */
#include "world.h"

static int send_fragment(struct op *op, weft_peer_id id)
{
	struct weft_endpoint *endpoint = op->node->endpoint;
	struct weft_fragment *fragment;

	check_ok(CALL(op->node, weft_fragment_take(endpoint, 8, op->length - 8, &fragment)));
	memcpy(fragment->header, op->buffer, op->length);
	int err = weft_fragment_send(endpoint, fragment, id, ACTIVE_ID, pick_callback(), op);

	if (err)
		check_ok(weft_fragment_return(endpoint, fragment));
	return err;
}

static int send_somehow(struct op *op, weft_peer_id id)
{
	struct weft_endpoint *endpoint = op->node->endpoint;
	struct iovec pieces[WEFT_IOV_MAX];

	if (!op->flags)
		return weft_send(endpoint, id, op->buffer, op->length, op->tag, op);
	if (op->flags == WEFT_INJECT)
		return weft_inject(endpoint, id, op->buffer, op->length, op->tag);
	if (op->flags == WEFT_ACTIVE)
		return send_fragment(op, id);
	struct weft_msg msg = {.iov = pieces,
			       .peer = id,
			       .tag = op->tag,
			       .imm = id_of(op),
			       .flags = op->flags,
			       .context = op};

	msg.iov_count = cut_up(op->buffer, op->length, pieces);
	msg.timeout_ms = pick_timeout(op);
	msg.callback = pick_callback();
	return weft_sendmsg(endpoint, &msg);
}

static uint32_t pick_send_flags(void)
{
	uint32_t flags = (uint32_t)ONE_OF(0, 0, 0, 0, WEFT_UNTAGGED, WEFT_ACTIVE);

	flags |= (uint32_t)ONE_OF(0, 0, 0, 0, WEFT_INJECT, WEFT_DELIVERED, WEFT_MATCHED,
				  WEFT_DELIVERED | WEFT_MATCHED);
	if (!(flags & WEFT_INJECT))
		flags |= pick_flag(WEFT_SILENT, 8);
	if (!(flags & (WEFT_INJECT | WEFT_ACTIVE)))
		flags |= pick_flag(WEFT_DEVICE, world.gpus);
	flags |= pick_flag(WEFT_MORE, 8);
	return one_in(6) ? flags : flags | WEFT_IMM;
}

void send_some(struct node *node)
{
	weft_peer_id id;
	struct node *peer = pick_peer(node, &id);
	uint32_t flags = pick_send_flags();
	size_t limit = flags & WEFT_ACTIVE ? WEFT_ACTIVE_MAX : SIZE_MAX;
	struct op *op = op_begin(node, flags & WEFT_ACTIVE ? OP_ACTIVE : OP_SEND, peer, flags);

	/* A real transport takes every inject eagerly. A small limit saves the simulation time. */
	op->length = pick_size(flags & WEFT_INJECT ? network.eager_max : limit);
	if (!(flags & WEFT_IMM))
		op->length = weft_max(op->length, sizeof(uint64_t));
	op->tag = flags & WEFT_ACTIVE ? ACTIVE_ID : flags & WEFT_UNTAGGED ? 0 : below(world.tags);
	op->buffer = arena_take(op->length);
	stamp_bytes(op->buffer, op->length, id_of(op));
	if (!op_posted(op, POST(node, send_somehow(op, id))) || !(flags & WEFT_INJECT))
		return;
	arena_give(op->buffer, op->length);
	op->buffer = NULL;
}

void send_ended(struct op *op, const struct weft_completion *done)
{
	op->ended = next_moment();
	if (done) {
		insist(done->flags == (WEFT_SENT | (op->flags & WEFT_WIRE_REPORTED)) &&
			       done->length == (done->status ? 0 : op->length) &&
			       done->tag == op->tag,
		       "send %u has a wrong completion", id_of(op));
		check_failure(op, op->peer, done->status);
	}
	if (!op->buffer)
		return;
	insist(has_bytes(op->buffer, op->length, id_of(op)), "send %u was written to", id_of(op));
	arena_give(op->buffer, op->length);
}

static bool accepts(const struct op *receive, const struct op *send)
{
	return (!receive->peer || receive->peer == send->node) &&
	       !((receive->flags ^ send->flags) & WEFT_UNTAGGED) &&
	       !((receive->tag ^ send->tag) & ~receive->ignore);
}

struct op *identify(struct node *node, const struct weft_completion *done, bool has_data)
{
	uint64_t id = done->imm;

	if (done->tag & NOTICE_TAG) {
		if (done->context)
			take_notice(node, done->tag ^ NOTICE_TAG, done->imm, done->peer);
		return NULL;
	}
	if (!(done->flags & WEFT_IMM) && !has_data)
		return NULL;
	if (!(done->flags & WEFT_IMM))
		memcpy(&id, done->buffer, sizeof(id));
	struct op *send = op_by_id(id);

	insist(send->kind <= OP_ACTIVE && send->peer == node && done->tag == send->tag &&
		       done->full_length == send->length &&
		       done->flags == (WEFT_RECEIVED | (send->flags & WEFT_WIRE_REPORTED)),
	       "message %u is described wrongly", id_of(send));
	insist(!has_data || has_bytes(done->buffer, done->length, id), "message %u has wrong bytes",
	       id_of(send));
	check_source(node, send->node, done->peer);
	return send;
}

void pair(struct op *receive, struct op *send)
{
	insist(accepts(receive, send), "receive %u has taken message %u, which it does not match",
	       id_of(receive), id_of(send));
	receive->match = send;
	if (receive->kind == OP_PEEK)
		return;
	insist(!send->match || (send->match == receive && !(receive->flags & WEFT_MULTI)),
	       "message %u has come twice", id_of(send));
	send->match = receive;
	send->matched = next_moment();
}

void on_active(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct node *node = weft_endpoint_context(endpoint);
	struct op *send = identify(node, done, true);
	uint64_t *last = &node->last_active[send->node->number];

	trace("handler", node->number, id_of(send), 0);
	insist(!node->loop->calls && !node->closing, "a handler runs in a post, or in a close");
	insist(send->posted > *last && done->length == send->length &&
		       (uintptr_t)done->buffer % 8 == 0,
	       "active message %u is out of order, or misshapen", id_of(send));
	*last = send->posted;
	send->matched = next_moment();
	react(node);
}

/* A silent receive shows only in its buffer. What it took is known only if that was claimed. */
static void received_silently(struct op *op)
{
	op->node->unnamed += !op->match;
	if (op->match)
		insist(has_bytes(op->buffer, op->match->length, id_of(op->match)),
		       "message %u has wrong bytes", id_of(op->match));
}

static void take_message(struct op *op, const struct weft_completion *done)
{
	bool has_data = !done->status || done->status == -EMSGSIZE;
	size_t place = (size_t)((char *)done->buffer - op->buffer);

	insist(place < op->length && place % 8 == 0 && (!place || (op->flags & WEFT_MULTI)),
	       "receive %u names a wrong buffer", id_of(op));
	size_t fits = weft_min(done->full_length, op->length - place);
	struct op *send = identify(op->node, done, has_data);

	insist(has_data ? done->length == fits && !done->status == (fits == done->full_length) &&
				  (!done->status || !place)
			: !done->length,
	       "receive %u has a wrong length", id_of(op));
	if (!has_data)
		check_failure(op, send ? send->node : NULL, done->status);
	if (send) {
		insist(!op->match || op->match == send || (op->flags & WEFT_MULTI),
		       "receive %u has not got what it claimed", id_of(op));
		pair(op, send);
		send->place = place;
	}
	op->node->unnamed += !send;
	memset(done->buffer, 0, fits);
}

void receive_ended(struct op *op, const struct weft_completion *done)
{
	if (done && done->protocol && (op->flags & WEFT_BORROWED)) {
		view_ended(op, done);
	} else if (done && done->protocol) {
		take_message(op, done);
	} else if (done) {
		op->unmatched = true;
		insist(done->status || (op->flags & WEFT_MULTI),
		       "receive %u succeeds with no message", id_of(op));
		check_failure(op, op->peer, done->status);
	} else {
		received_silently(op);
	}
	if (!op->completed || !op->buffer)
		return;
	insist(!done || is_all(op->buffer, op->length, 0),
	       "receive %u was written past its message, or after its completion", id_of(op));
	arena_give(op->buffer, op->length);
}

static int receive_somehow(struct op *op, weft_peer_id id, weft_claim claim)
{
	struct weft_endpoint *endpoint = op->node->endpoint;
	struct iovec pieces[WEFT_IOV_MAX] = {{op->buffer, op->length}};
	struct weft_msg msg = {.iov = pieces,
			       .iov_count = 1,
			       .peer = id,
			       .tag = op->tag,
			       .ignore = op->ignore,
			       .flags = op->flags,
			       .claim = claim,
			       .context = op};

	if (!op->flags && !claim && one_in(2))
		return weft_recv(endpoint, id, op->buffer, op->length, op->tag, op->ignore, op);
	if (op->flags & WEFT_MULTI)
		msg.min_free = ONE_OF(0, 8, op->length / 4);
	else if (op->buffer)
		msg.iov_count = cut_up(op->buffer, op->length, pieces);
	msg.timeout_ms = pick_timeout(op);
	msg.callback = pick_callback();
	return weft_recvmsg(endpoint, &msg);
}

static void receive_into(struct op *op, size_t length, weft_peer_id id, weft_claim claim)
{
	op->length = weft_max(length, sizeof(uint64_t));
	if (!(op->flags & (WEFT_MULTI | WEFT_SILENT)) && one_in(world.borrows)) {
		op->flags |= WEFT_BORROWED;
	} else {
		op->buffer = arena_take(op->length);
		op->flags |= pick_flag(WEFT_DEVICE, world.gpus);
	}
	op_posted(op, claim ? CALL(op->node, receive_somehow(op, id, claim))
			    : POST(op->node, receive_somehow(op, id, claim)));
}

static struct op *begin_matching(struct node *node, enum op_kind kind, weft_peer_id *id)
{
	struct node *source = one_in(3) ? pick_peer(node, id) : NULL;
	struct op *op = op_begin(node, kind, source, pick_flag(WEFT_UNTAGGED, 5));

	if (!source)
		*id = WEFT_PEER_ANY;
	if (!op->flags) {
		op->tag = below(world.tags);
		op->ignore = one_in(5) ? below(32) : ONE_OF(0, 0, 1, UINT64_MAX);
	}
	return op;
}

void receive_some(struct node *node)
{
	weft_peer_id id;
	struct op *op = begin_matching(node, OP_RECEIVE, &id);
	size_t length = pick_size(SIZE_MAX);

	op->flags |= one_in(12) ? WEFT_MULTI : pick_flag(WEFT_SILENT, 64);
	receive_into(op, one_in(8) ? length : length + 4 * network.eager_max, id, 0);
}

static void redeem(struct op **slot)
{
	struct op *op = *slot;
	weft_claim claim = op->claim;

	*slot = NULL;
	op->claim = 0;
	trace("redeem", op->node->number, id_of(op), 0);
	op->completed = one_in(4);
	if (op->completed) {
		op->node->unnamed += !op->match;
		check_ok(CALL(op->node, weft_discard(op->node->endpoint, claim)));
		return;
	}
	op->flags |= pick_flag(WEFT_SILENT, 8);
	receive_into(op, one_in(8) ? op->length / 2 : op->length, WEFT_PEER_ANY, claim);
	insist(!op->refused, "claim %u cannot be received", id_of(op));
}

/* A claim has the place in the order that a receive would have had. */
static bool look(struct op *op, weft_peer_id id)
{
	struct weft_msg msg = {
		.peer = id, .tag = op->tag, .ignore = op->ignore, .flags = op->flags};
	struct weft_completion found;
	int err = POST(op->node, weft_peek(op->node->endpoint, &msg, &found,
					   op->kind == OP_PEEK ? NULL : &op->claim));

	op->completed = true;
	op->refused = err;
	if (err == -ENOMSG || !op_posted(op, err))
		return false;
	struct op *send = identify(op->node, &found, false);

	op->length = found.full_length;
	tally.succeeded[OP_PEEK]++;
	if (send)
		pair(op, send);
	return true;
}

void peek(struct node *node)
{
	struct op **slot = &node->claims[below(CLAIMS)];
	weft_peer_id id;

	if (*slot) {
		redeem(slot);
		return;
	}
	struct op *op = begin_matching(node, one_in(2) ? OP_PEEK : OP_RECEIVE, &id);

	if (look(op, id) && op->claim)
		*slot = op;
}

bool receive_waiting(struct node *node)
{
	bool any = release_all(node);

	for (int i = 0; i < CLAIMS; i++) {
		any |= node->claims[i] != NULL;
		if (node->claims[i])
			redeem(&node->claims[i]);
	}
	for (uint32_t flags = 0; flags <= WEFT_UNTAGGED; flags++) {
		struct weft_msg msg = {.peer = WEFT_PEER_ANY, .ignore = UINT64_MAX, .flags = flags};
		struct weft_completion found;

		while (!weft_peek(node->endpoint, &msg, &found, NULL)) {
			struct op *op = op_begin(node, OP_RECEIVE, NULL, flags);

			op->ignore = UINT64_MAX;
			receive_into(op, found.full_length, WEFT_PEER_ANY, 0);
			/* Receives that match nothing may fill the queue. */
			if (op->refused) {
				if (!any)
					cancel_receives(node);
				return true;
			}
			any = true;
		}
	}
	return any;
}

/* No earlier message that @receive accepts may have gone to a later receive. */
static void check_nothing_overtaken(const struct op *receive, const struct op *send)
{
	each_earlier (earlier, send->previous) {
		if (!earlier->match || !accepts(receive, earlier))
			continue;
		insist(earlier->match == receive ? earlier->place < send->place
						 : earlier->match->posted < receive->posted,
		       "message %u has overtaken message %u", id_of(send), id_of(earlier));
	}
}

/* Was @receive surely still waiting at that moment? */
static bool waited_until(const struct op *receive, uint64_t moment)
{
	if (receive->match && receive->match->posted > moment)
		return true;
	return receive->unmatched && receive->status == -ECANCELED &&
	       weft_min(receive->cancelled - 1, receive->node->closing - 1) >= moment;
}

static void check_no_receive_passed(const struct op *send)
{
	each_earlier (earlier, send->match->previous)
		insist(!accepts(earlier, send) || !waited_until(earlier, send->matched),
		       "message %u has passed receive %u", id_of(send), id_of(earlier));
}

void audit_messages(void)
{
	unsigned missing[NODES] = {0};

	each_op (op) {
		if (op->kind == OP_PEEK && op->match)
			check_nothing_overtaken(op, op->match);
		if (op->kind > OP_ACTIVE || op->refused)
			continue;
		if (op->match) {
			check_nothing_overtaken(op->match, op);
			check_no_receive_passed(op);
			insist(op->status || !(op->flags & WEFT_MATCHED) ||
				       op->match->posted < op->ended,
			       "send %u has completed before it was matched", id_of(op));
		}
		if (op->status || op->matched || op->peer->left_early)
			continue;
		insist(op->kind == OP_SEND || !(op->flags & WEFT_WIRE_WANTS_ACK),
		       "active message %u was said to be delivered", id_of(op));
		insist(++missing[op->peer->number] <=
			       op->peer->unnamed + network.ports[op->peer->number].lost,
		       "message %u, or one before it, never came", id_of(op));
	}
}
