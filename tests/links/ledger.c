/* Every accepted operation completes once, and fails only for a cause that the episode gave it. */
#include <stdio.h>

#include "world.h"

void *allocate(enum memory_kind kind, size_t size)
{
	void *memory = NULL;

	if (kind == MAPPABLE)
		check_ok(weft_mem_alloc(size, &memory));
	else
		memory = calloc(1, size);
	check(memory);
	return memory;
}

void release(enum memory_kind kind, void *memory)
{
	if (kind == MAPPABLE)
		check_ok(weft_mem_free(memory));
	else
		free(memory);
}

const char *describe(const struct op *op)
{
	static const char *const kinds[] = {"send", "active message", "receive", "write", "read",
					    "add",  "flush"};
	static char texts[4][96];
	static unsigned next;
	char *text = texts[next++ % COUNT(texts)];

	snprintf(text, sizeof(texts[0]), "%s's %s #%d %s %s", op->from->name, kinds[op->kind],
		 op->serial, op->kind == RECEIVE ? "from" : "to", op->to ? op->to->name : "any");
	return text;
}

struct op *new_op(enum op_kind kind, struct endpoint *from, struct endpoint *to, weft_peer_id peer)
{
	check(world.op_count < OPS_MAX);
	struct op *op = &world.ops[world.op_count];

	*op = (struct op){.serial = world.op_count++,
			  .kind = kind,
			  .from = from,
			  .to = to,
			  .peer = peer,
			  .posted_at = moment()};
	return op;
}

bool has_hung_up(const struct endpoint *one, const struct endpoint *other)
{
	return one->views[other->index].hung_up || other->views[one->index].hung_up;
}

static bool may_seem_gone(const struct endpoint *at, const struct endpoint *peer, int status)
{
	if (status == -ECONNABORTED && has_hung_up(at, peer))
		return true;
	return peer->stage != OPEN &&
	       (status == -ESHUTDOWN || status == -ECONNRESET || status == -EHOSTUNREACH);
}

/* The same by id, which may have been several endpoints'. An implicit one may be anybody's. */
static bool id_may_seem_gone(const struct endpoint *at, weft_peer_id id, int status)
{
	each_endpoint (peer)
		if (peer != at && (id >= 64 || at->views[peer->index].ids_held >> id & 1) &&
		    may_seem_gone(at, peer, status))
			return true;
	return false;
}

static bool other_side_gave_up(const struct op *op)
{
	if (op->kind != RECEIVE)
		return op->receive_cancelled || (comes_in_parts(op) && op->to->stage != OPEN);
	each_op (send)
		if (send->to == op->from && comes_in_parts(send) &&
		    (send->cancelled || send->from->closes_by_deadline))
			return true;
	return false;
}

static bool may_fail(const struct op *op, weft_peer_id peer, int status)
{
	if (status == -ECANCELED)
		return op->cancelled || (op->kind == RECEIVE && op->from->stage != OPEN) ||
		       other_side_gave_up(op);
	if (status == -ETIMEDOUT)
		return op->from->closes_by_deadline;
	return op->to ? may_seem_gone(op->from, op->to, status)
		      : id_may_seem_gone(op->from, peer, status);
}

bool posted(struct op *op, const char *call, int err)
{
	record("%s: %s, %zu B, flags %#x, peer %#x, %s memory%s%s", describe(op), call, op->length,
	       op->flags, op->peer, op->memory == MAPPABLE ? "mappable" : "ordinary",
	       err ? ", is refused: " : "", err ? status_name(err) : "");
	op->pending = !err && !(op->flags & WEFT_INJECT);
	if (!err)
		return true;
	insist((err == -EAGAIN && op->flags & WEFT_INJECT) ||
		       (op->to && may_seem_gone(op->from, op->to, err)),
	       "%s is refused with %s for no cause: %s", describe(op), status_name(err),
	       weft_last_error());
	world.op_count--;
	return false;
}

static void injected_write_failed(int status)
{
	each_op (op)
		if (op->kind == WRITE && op->flags & WEFT_INJECT && may_fail(op, op->peer, status))
			return;
	fail_episode("an injected write fails with %s for no cause", status_name(status));
}

void completed(struct weft_endpoint *handle, const struct weft_completion *done)
{
	struct op *op = done->context;

	(void)handle;
	if (done->flags & WEFT_CLOSED)
		return;
	if (!op) {
		insist(done->flags & WEFT_WRITTEN, "a completion belongs to no operation");
		injected_write_failed(done->status);
		return;
	}
	record("  %s completes: %s, by %s", describe(op), status_name(done->status),
	       done->protocol ? done->protocol : "nothing");
	insist(op < world.ops + world.op_count && op->pending, "%s completes but is not pending",
	       describe(op));
	insist(op->from->stage != CLOSED, "%s completes after the close", describe(op));
	insist(!done->status || may_fail(op, done->peer, done->status),
	       "%s fails with %s for no cause", describe(op), status_name(done->status));
	op->pending = false;
	op->status = done->status;
	if (op->kind == RECEIVE)
		message_received(op, done);
	else if (op->kind == SEND || op->kind == ACTIVE)
		message_sent(op);
	else
		access_completed(op);
}

void peer_changed(struct weft_endpoint *handle, weft_peer_id peer, enum weft_peer_event event,
		  int status, void *context)
{
	const struct endpoint *at = context;

	(void)handle;
	record("  %s hears that peer %#x has %s", at->name, peer,
	       event == WEFT_PEER_ARRIVED ? "arrived" : "gone");
	insist(event == WEFT_PEER_ARRIVED || id_may_seem_gone(at, peer, status),
	       "%s is told that peer %#x has gone with %s for no cause", at->name, peer,
	       status_name(status));
}

void cancel(struct op *op)
{
	record("%s is cancelled", describe(op));
	op->cancelled = true;
	each_op (send)
		if (op->kind == RECEIVE && send->to == op->from && comes_in_parts(send))
			send->receive_cancelled = true;
	check_ok(weft_cancel(op->from->handle, op, 0));
}
