/* Every pending operation and what it waits for, in words. */
#include <inttypes.h>
#include <stdio.h>

#include "api/describe.h"
#include "core/borrow.h"
#include "core/rma/batch.h"
#include "core/send.h"
#include "core/unexpected.h"

static WEFT_PRINTF(2) void say(struct weft_dump *dump, const char *format, ...)
{
	char line[1024];
	va_list arguments;

	va_start(arguments, format);
	weft_format_line(line, sizeof(line), format, arguments);
	va_end(arguments);
	dump->write(line, dump->context);
}

struct name {
	char text[32];
};

static struct name name_of(struct weft_peer *peer)
{
	struct name name = {"any peer"};
	weft_peer_id id = peer ? weft_peer_public_id(peer) : WEFT_PEER_ANY;

	if (peer)
		snprintf(name.text, sizeof(name.text),
			 id & WEFT_PEER_IMPLICIT ? "peer %#x" : "peer %u", id);
	return name;
}

static struct name label_of(uint32_t flags, uint64_t tag)
{
	struct name name = {"untagged"};

	if (flags & WEFT_ACTIVE)
		snprintf(name.text, sizeof(name.text), "active id %" PRIu64, tag);
	else if (!(flags & WEFT_UNTAGGED))
		snprintf(name.text, sizeof(name.text), "tag %#" PRIx64, tag);
	return name;
}

static const char *send_awaits(const struct weft_op *op)
{
	if (op->state == WEFT_OP_UNACKED)
		return op->flags & WEFT_MATCHED ? "a receive to match it" : "word of its delivery";
	if (op->state == WEFT_OP_SENDING && op->send.borrowed)
		return "the receiver to release its view";
	if (op->state == WEFT_OP_SENDING)
		return op->send.announced ? "a receive to match and fetch it"
					  : "the transport to finish it";
	if (op->peer->phase != WEFT_PHASE_UP)
		return "the connection";
	if (op->flags & WEFT_OP_STAGING)
		return "a copy from the GPU";
	if (!weft_tx_has_credit(op->peer, &op->header))
		return "credit, which comes as the peer makes progress and receives";
	return "room in the transport, or an earlier send";
}

static void dump_send(struct weft_dump *dump, const struct weft_op *op)
{
	say(dump, "send to %s, %s, %" PRIu64 " bytes, context %p: waits for %s%s%s",
	    name_of(op->peer).text, label_of(op->header.flags, op->header.tag).text,
	    op->header.length, op->done.context, send_awaits(op), op->protocol ? ", by " : "",
	    op->protocol ? op->protocol->name : "");
}

static const char *access_awaits(const struct weft_op *op)
{
	if (!op->peer)
		return "the earlier accesses to every peer";
	if (op->rma.run && !op->rma.queued)
		return op->rma.run->status ? "the target's answers, before it ends early"
					   : "its turns, or the target's answers";
	if (op->rma.begun)
		return op->rma.path == WEFT_PATH_MAPPED || op->rma.path == WEFT_PATH_OPEN
			       ? "its copy"
			       : "the target's answer";
	if (op->peer->phase != WEFT_PHASE_UP)
		return "the connection";
	if (op->peer->rma.queue.next != &op->link || weft_rma_is_behind_flush(op) ||
	    (weft_rma_is_fenced(op) && !weft_rma_is_idle(op->peer)))
		return "earlier accesses";
	if ((op->flags & WEFT_IMM) && !op->rma.notice_due)
		return "the target to take earlier notices";
	return "the target to make progress";
}

static void dump_access(struct weft_dump *dump, const struct weft_op *op)
{
	static const char *const kinds[] = {[WEFT_RMA_WRITE] = "write to",
					    [WEFT_RMA_READ] = "read from",
					    [WEFT_RMA_ATOMIC] = "atomic on",
					    [WEFT_RMA_FLUSH] = "flush of"};

	/* The key stays out: it is all that guards the region. */
	say(dump, "%s%s %s, address %#" PRIx64 ", %zu bytes, context %p: waits for %s",
	    op->rma.run && !op->rma.run->is_plain ? "batched " : "", kinds[op->rma.kind],
	    name_of(op->peer).text, op->rma.address, op->done.length, op->done.context,
	    access_awaits(op));
}

static void dump_posted(struct weft_dump *dump, const struct weft_op *op)
{
	const struct weft_key *key = &op->posted.entry.node.key;

	say(dump, "receive from %s, %s, ignoring %#" PRIx64 ", %zu bytes, context %p: waits for %s",
	    name_of((struct weft_peer *)key->source).text, label_of(op->flags, key->tag).text,
	    key->ignore, op->flags & WEFT_BORROWED ? 0 : op->buffer.iov_len, op->done.context,
	    op->state == WEFT_OP_POSTED ? "a message" : "the messages that are still filling it");
}

static const char *matched_awaits(const struct weft_op *op)
{
	if (weft_borrow_is_waiting(op))
		return "room in the budget, which other views hold";
	return op->state == WEFT_OP_COPYING ? "its copy" : "the sender's data";
}

static void dump_matched(struct weft_dump *dump, const struct weft_op *op)
{
	say(dump, "receive from %s, %s, %zu bytes, context %p: matched, and waits for %s, by %s",
	    name_of(op->peer).text, label_of(op->header.flags, op->header.tag).text,
	    op->done.length, op->done.context, matched_awaits(op),
	    op->protocol->name ? op->protocol->name : op->done.protocol);
}

static void dump_message(struct weft_dump *dump, const struct weft_message *message)
{
	say(dump, "message from %s, %s, %" PRIu64 " bytes: %swaits for a receive",
	    name_of(message->peer).text, label_of(message->header.flags, message->header.tag).text,
	    message->header.length, message->owner == WEFT_OWNER_CLAIM ? "claimed, and " : "");
}

static void dump_room(struct weft_dump *dump, const struct weft_op *op)
{
	say(dump, "notification, context %p: waits for room %s", op->done.context,
	    op->room.quota == WEFT_QUOTA_NONE   ? "for an inject"
	    : op->room.quota == WEFT_QUOTA_SEND ? "in the send queue"
						: "in the receive queue");
}

/* Counts one more of @kind, and returns whether it gets a line. */
static bool admit(struct weft_dump *dump, enum weft_pending_kind kind)
{
	dump->kind = kind;
	return dump->counts[kind]++ < dump->limit;
}

static void dump_op(struct weft_dump *dump, const struct weft_op *op)
{
	if (op->state == WEFT_OP_CLAIM && admit(dump, WEFT_PENDING_MESSAGE))
		dump_message(dump, op->recv.message);
	if (op->flags & WEFT_OP_INTERNAL)
		return;
	switch ((enum weft_op_state)op->state) {
	case WEFT_OP_QUEUED:
	case WEFT_OP_SENDING:
	case WEFT_OP_UNACKED:
		if (admit(dump, WEFT_PENDING_SEND))
			dump_send(dump, op);
		break;
	case WEFT_OP_ACCESSING:
		if (admit(dump, WEFT_PENDING_ACCESS))
			dump_access(dump, op);
		break;
	case WEFT_OP_POSTED:
	case WEFT_OP_RETIRED:
		if (admit(dump, WEFT_PENDING_RECEIVE))
			dump_posted(dump, op);
		break;
	case WEFT_OP_FETCHING:
	case WEFT_OP_WAITING:
	case WEFT_OP_COPYING:
		if (admit(dump, WEFT_PENDING_MATCHED))
			dump_matched(dump, op);
		break;
	case WEFT_OP_ROOM:
		if (admit(dump, WEFT_PENDING_OTHER))
			dump_room(dump, op);
		break;
	case WEFT_OP_IDLE:
	case WEFT_OP_CLAIM:
		break;
	}
}

static void dump_region(struct weft_dump *dump, const struct weft_region *region)
{
	if (region->deregistration && admit(dump, WEFT_PENDING_OTHER))
		say(dump, "deregistration of %p, context %p: waits for accesses that are under way",
		    (void *)region->memory.start, region->deregistration->done.context);
}

void weft_dump_pending(struct weft_dump *dump, struct weft_endpoint *endpoint)
{
	weft_ops_each (op, &endpoint->ops)
		dump_op(dump, op);
	for (size_t i = 0; i < WEFT_COUNT(endpoint->matchers); i++)
		weft_list_each_entry (struct weft_message, message, &endpoint->matchers[i].arrived,
				      arrived.link)
			if (admit(dump, WEFT_PENDING_MESSAGE))
				dump_message(dump, message);
	weft_list_each_entry (struct weft_region, region, &endpoint->regions.all, link)
		dump_region(dump, region);
}

const char *weft_peer_phase_text(const struct weft_peer *peer)
{
	static const char *const phases[] = {[WEFT_PHASE_UNUSED] = "unused",
					     [WEFT_PHASE_CONNECTING] = "connecting",
					     [WEFT_PHASE_UP] = "connected",
					     [WEFT_PHASE_LEAVING] = "leaving",
					     [WEFT_PHASE_GONE] = "gone"};

	return phases[peer->phase];
}

static void dump_peer(struct weft_dump *dump, struct weft_peer *peer)
{
	if (peer->phase == WEFT_PHASE_UNUSED)
		return;
	say(dump, "%s: %s%s%s%s%s%s", name_of(peer).text, weft_peer_phase_text(peer),
	    peer->link ? " over " : "", peer->link ? peer->link->ops->name : "",
	    peer->withheld ? ", and held back by our unexpected_budget, or its share" : "",
	    peer->reasons ? "; " : "", peer->reasons ? peer->reasons : "");
}

const char *weft_close_stage_text(const struct weft_endpoint *endpoint)
{
	static const char *const stages[] = {
		[WEFT_OPEN] = "open",
		[WEFT_CLOSE_SENDS] = "closing, and waits for its sends",
		[WEFT_CLOSE_LINKS] = "closing, and waits for its peers to let go",
		[WEFT_CLOSE_REPORTED] = "closed",
		[WEFT_CLOSE_DONE] = "closed"};

	return stages[endpoint->closing];
}

size_t weft_untaken_completions(const struct weft_endpoint *endpoint)
{
	size_t untaken = 0;

	for (const struct weft_op *op = endpoint->polled.first; op; op = op->next)
		untaken++;
	return untaken;
}

void weft_dump_endpoint(struct weft_endpoint *endpoint, weft_dump_callback write, void *context)
{
	struct weft_dump dump = {write, context, .limit = SIZE_MAX};

	say(&dump, "endpoint %p: %s; %zu completions wait to be polled", (void *)endpoint,
	    weft_close_stage_text(endpoint), weft_untaken_completions(endpoint));
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
		dump_peer(&dump, peer);
	weft_dump_pending(&dump, endpoint);
}
