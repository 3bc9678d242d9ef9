/* Messages arrive whole, once and in order. Each starts with its serial, which seeds the rest. */
#include "world.h"

#define SERIAL_SIZE sizeof(uint64_t)
/* More than one slice on any transport. */
#define LONGEST (MIB + 100 * KIB)
/* So much of a receive's buffer is watched for writes after its completion. */
#define WATCHED 256
#define TAGS 2

bool comes_in_parts(const struct op *send)
{
	return send->kind == SEND && send->length > 8 * KIB;
}

static size_t choose_length(size_t limit)
{
	size_t length = one_in(60) ? LONGEST
				   : (size_t)ONE_OF(8, 8, 8, 40, 40, 41, 1000, 4 * KIB, 12 * KIB,
						    20 * KIB, 70 * KIB);

	return length < limit ? length : limit;
}

static struct op *new_message(enum op_kind kind, struct endpoint *from, struct endpoint *to,
			      weft_peer_id peer, size_t length)
{
	struct op *op = new_op(kind, from, to, peer);
	uint64_t serial = (uint64_t)op->serial;
	struct weft_peer_info info;

	op->length = length;
	op->tag = kind == ACTIVE ? ACTIVE_ID : below(TAGS);
	op->memory = one_in(4) ? MAPPABLE : ORDINARY;
	op->buffer = allocate(op->memory, length);
	memcpy(op->buffer, &serial, SERIAL_SIZE);
	fill_pattern((char *)op->buffer + SERIAL_SIZE, length - SERIAL_SIZE, serial);
	/* Only at times, because a query could do for a post what the post forgets to. */
	op->was_connected = one_in(2) && !weft_peer_query(from->handle, peer, &info) &&
			    info.state == WEFT_PEER_CONNECTED;
	return op;
}

/* What is put in a buffer afterwards must never be delivered. */
void message_sent(struct op *send)
{
	memset(send->buffer, 0xdd, send->length);
}

static struct op *message_posted(struct op *op, const char *call, int err)
{
	if (!posted(op, call, err)) {
		release(op->memory, op->buffer);
		return NULL;
	}
	if (!op->pending)
		message_sent(op);
	return op;
}

static struct op *send_in_full(struct op *op, uint32_t flags)
{
	size_t cut = one_in(3) ? below(op->length) : 0;
	struct iovec iov[] = {{op->buffer, cut}, {(char *)op->buffer + cut, op->length - cut}};
	struct weft_msg msg = {.iov = iov + !cut,
			       .iov_count = cut ? 2 : 1,
			       .peer = op->peer,
			       .tag = op->tag,
			       .flags = flags,
			       .callback = one_in(2) ? completed : NULL,
			       .context = op};

	op->flags = flags;
	return message_posted(op, "weft_sendmsg", weft_sendmsg(op->from->handle, &msg));
}

void send_something(struct endpoint *from, struct endpoint *to)
{
	weft_peer_id peer = some_id(from, to);
	struct op *op;

	switch (below(6)) {
	case 0:
		op = new_message(SEND, from, to, peer, choose_length(WEFT_INJECT_MAX));
		op->flags = WEFT_INJECT;
		message_posted(op, "weft_inject",
			       weft_inject(from->handle, peer, op->buffer, op->length, op->tag));
		break;
	case 1:
		op = new_message(ACTIVE, from, to, peer, choose_length(WEFT_ACTIVE_MAX));
		send_in_full(op, WEFT_ACTIVE | (one_in(3) ? WEFT_DELIVERED : 0));
		break;
	case 2:
		op = new_message(SEND, from, to, peer, choose_length(LONGEST));
		send_in_full(op, (uint32_t)ONE_OF(0, WEFT_MORE, WEFT_DELIVERED, WEFT_MATCHED));
		break;
	default:
		op = new_message(SEND, from, to, peer, choose_length(LONGEST));
		message_posted(op, "weft_send",
			       weft_send(from->handle, peer, op->buffer, op->length, op->tag, op));
	}
}

struct op *send_greeting(struct endpoint *from, struct endpoint *to)
{
	return send_in_full(new_message(SEND, from, to, table_id(from, to), SERIAL_SIZE),
			    WEFT_DELIVERED);
}

static void receive(struct endpoint *at, struct endpoint *source, uint64_t ignore)
{
	struct op *op = new_op(RECEIVE, at, source, source ? some_id(at, source) : WEFT_PEER_ANY);
	bool in_full = one_in(3);

	op->length = LONGEST;
	op->tag = below(TAGS);
	op->ignore = ignore;
	op->memory = one_in(8) ? MAPPABLE : ORDINARY;
	op->buffer = op->memory == MAPPABLE ? allocate(MAPPABLE, LONGEST) : malloc(LONGEST);
	check(op->buffer);
	struct weft_msg msg = {.iov = &(struct iovec){op->buffer, LONGEST},
			       .iov_count = 1,
			       .peer = op->peer,
			       .tag = op->tag,
			       .ignore = ignore,
			       .callback = completed,
			       .context = op};
	int err =
		in_full ? weft_recvmsg(at->handle, &msg)
			: weft_recv(at->handle, op->peer, op->buffer, LONGEST, op->tag, ignore, op);

	if (!posted(op, in_full ? "weft_recvmsg" : "weft_recv", err))
		release(op->memory, op->buffer);
}

void receive_something(struct endpoint *at, struct endpoint *source)
{
	receive(at, one_in(2) ? source : NULL, one_in(2) ? UINT64_MAX : 0);
}

void receive_anything(struct endpoint *at)
{
	receive(at, NULL, UINT64_MAX);
}

static bool accepts(const struct op *receive, const struct op *send)
{
	return (!receive->to || receive->to == send->from) &&
	       !((receive->tag ^ send->tag) & ~receive->ignore);
}

/* A later message may pass an earlier one only into a receive that does not accept that. */
static void check_order(const struct op *earlier, const struct op *later)
{
	insist(earlier->arrival < later->arrival ||
		       (later->receive && !accepts(later->receive, earlier)),
	       "%s has overtaken %s", describe(later), describe(earlier));
}

static void check_source(struct endpoint *at, const struct op *send, weft_peer_id id)
{
	struct view *view = &at->views[send->from->index];

	if (id & WEFT_PEER_IMPLICIT)
		view->implicit_id = id;
	else
		insist(id < 64 && view->ids_held >> id & 1, "%s is said to be from peer %u",
		       describe(send), id);
}

static void arrive(struct endpoint *at, const struct op *receive,
		   const struct weft_completion *done)
{
	static int active_arrivals;
	uint64_t serial = UINT64_MAX;

	if (done->length >= SERIAL_SIZE)
		memcpy(&serial, done->buffer, SERIAL_SIZE);
	insist(serial < (uint64_t)world.op_count, "%s gets %zu B that nobody sent", at->name,
	       done->length);
	struct op *send = &world.ops[serial];

	record("  %s arrives", describe(send));
	insist(send->kind == (receive ? SEND : ACTIVE) && send->to == at &&
		       (!receive || accepts(receive, send)),
	       "%s arrives in the wrong place, at %s", describe(send), at->name);
	insist(!send->arrival, "%s arrives twice", describe(send));
	insist(done->tag == send->tag && done->length == send->length &&
		       has_pattern((char *)done->buffer + SERIAL_SIZE, done->length - SERIAL_SIZE,
				   serial),
	       "%s arrives damaged", describe(send));
	check_source(at, send, done->peer);
	/* Completions have no order. But a message takes the oldest receive that accepts it. */
	send->arrival = receive ? receive->serial + 1 : ++active_arrivals;
	send->receive = receive;
	each_op (other)
		if (other != send && other->arrival && other->kind == send->kind &&
		    other->from == send->from && other->to == at)
			check_order(other < send ? other : send, other < send ? send : other);
}

void message_received(struct op *receive, const struct weft_completion *done)
{
	if (!done->status)
		arrive(receive->from, receive, done);
	fill_pattern(receive->buffer, WATCHED, OPS_MAX);
}

void active_message_arrived(struct weft_endpoint *handle, const struct weft_completion *done)
{
	arrive(weft_endpoint_context(handle), NULL, done);
}

bool must_arrive(const struct op *send)
{
	const struct endpoint *from = send->from, *to = send->to;

	if ((send->kind != SEND && send->kind != ACTIVE) || send->pending || send->status ||
	    send->receive_cancelled || to->stage != OPEN || to->views[from->index].dropped)
		return false;
	if (send->flags & (WEFT_DELIVERED | WEFT_MATCHED))
		return true;
	return !has_hung_up(from, to) && !from->closes_by_deadline &&
	       (send->was_connected || from->stage == OPEN);
}

void check_receive_buffers(void)
{
	each_op (op)
		insist(op->kind != RECEIVE || has_pattern(op->buffer, WATCHED, OPS_MAX),
		       "the buffer of %s was written after its completion", describe(op));
}
