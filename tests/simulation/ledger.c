/* What holds for every operation: it ends once, in progress, and fails only for a cause. */
#include "world.h"

struct op ops[OPS_MAX];

static const char *const kinds[OP_KINDS] = {"send", "active", "receive", "peek",       "write",
					    "read", "atomic", "flush",   "deregister", "close"};

struct op *op_begin(struct node *node, enum op_kind kind, struct node *peer, uint32_t flags)
{
	insist(world.op_count < OPS_MAX, "the ledger is too small");
	struct op *op = &ops[world.op_count++];
	struct op **latest = kind == OP_SEND ? &node->latest_to[peer->number] : &node->latest[kind];

	*op = (struct op){.kind = kind,
			  .flags = flags,
			  .node = node,
			  .peer = peer,
			  .posted = next_moment(),
			  .previous = *latest};
	*latest = op;
	trace(kinds[kind], node->number, id_of(op), peer ? peer->number : -1);
	trace("  flags", node->number, id_of(op), flags);
	return op;
}

struct op *op_by_id(uint64_t id)
{
	insist(id && id <= world.op_count && !ops[id - 1].refused,
	       "something came of operation %llu, which was never accepted",
	       (unsigned long long)id);
	return &ops[id - 1];
}

void call_begin(struct node *node, unsigned *depth)
{
	++*depth;
	node->loop->calls++;
}

int call_end(int result, struct node *node, unsigned *depth)
{
	--*depth;
	node->loop->calls--;
	return result;
}

static bool may_be_gone(const struct node *node, const struct node *peer)
{
	return peer ? node->parted >> peer->number & 1 : node->parted;
}

static bool says_gone(int status)
{
	return status == -ECONNRESET || status == -ECONNABORTED || status == -ESHUTDOWN ||
	       status == -EHOSTUNREACH;
}

bool op_posted(struct op *op, int result)
{
	tally.operations += !result;
	if (!result)
		return true;
	trace("refused", op->node->number, id_of(op), result);
	insist(result == -EAGAIN || (result == -ENOMEM && world.starved) ||
		       (op->peer && says_gone(result) && may_be_gone(op->node, op->peer)),
	       "%s %u is refused with %d: %s", kinds[op->kind], id_of(op), result,
	       weft_last_error());
	op->refused = true;
	if (op->buffer)
		arena_give(op->buffer, op->length);
	return false;
}

static bool has_cause(const struct op *op, const struct node *peer, int status)
{
	const struct node *node = op->node;
	bool two_sided = (op->kind == OP_SEND || op->kind == OP_RECEIVE) && !op->unmatched;
	bool is_late = node->closing || (op->deadline && op->deadline <= chance.now);

	if (status == -ENOMEM)
		return world.starved;
	if (status == -EIO)
		return shortage.gpu_odds;
	if (status == -ENOTRECOVERABLE)
		return op->is_batch && op->kind == OP_WRITE && (may_be_gone(node, peer) || is_late);
	if (status == -ETIMEDOUT)
		return is_late;
	if (status == -ECANCELED)
		return op->cancelled || (node->closing && op->kind == OP_RECEIVE) ||
		       (two_sided && (!peer || peer->gives_up || may_be_gone(node, peer)));
	return says_gone(status) && may_be_gone(node, peer) && (peer || !op->unmatched);
}

void check_failure(const struct op *op, const struct node *peer, int status)
{
	insist(!status || has_cause(op, peer, status), "%s %u fails with %d for no cause",
	       kinds[op->kind], id_of(op), status);
}

uint32_t pick_timeout(struct op *op)
{
	if (!one_in(world.timeouts) || (op->flags & WEFT_INJECT))
		return 0;
	uint32_t timeout_ms = (uint32_t)ONE_OF(1, 1, 2, 10, 1000);

	op->deadline = chance.now + timeout_ms * WEFT_MS;
	op->node->gives_up = true;
	return timeout_ms;
}

weft_callback pick_callback(void)
{
	return one_in(4) ? on_completion : NULL;
}

uint32_t pick_flag(enum weft_flag flag, uint64_t odds)
{
	return one_in(odds) ? flag : 0;
}

/* Mostly small, and often just at a limit. */
size_t pick_size(size_t limit)
{
	size_t size = below(65);

	if (one_in(8))
		size = network.eager_max - 1 + below(3);
	else if (one_in(4))
		size = below(4 * network.eager_max);
	else if (one_in(world.size_max > 4 * KIB ? 4 : 16))
		size = below(world.size_max >> below(4));
	return weft_min(size, limit);
}

static void cancel(struct op *op, uint32_t flags)
{
	trace("cancel", op->node->number, id_of(op), flags);
	if (!op->cancelled)
		op->cancelled = next_moment();
	op->node->gives_up = true;
	check_ok(CALL(op->node, weft_cancel(op->node->endpoint, op, flags)));
}

void cancel_some(struct node *node)
{
	struct op *op = ops + world.op_count;

	for (uint64_t skip = ONE_OF(0, 0, 1, 3, 8, 20); op > ops;) {
		if ((--op)->node == node && !skip--) {
			cancel(op, pick_flag(WEFT_UNSTARTED, 4));
			return;
		}
	}
}

void cancel_receives(struct node *node)
{
	for (struct op *op = node->latest[OP_RECEIVE]; op; op = op->previous)
		if (!op->completed && !op->refused)
			cancel(op, WEFT_UNSTARTED);
}

bool is_quiet(const struct op *op)
{
	return op->flags & (WEFT_SILENT | WEFT_INJECT);
}

static void close_ledger(struct node *node);

static void end(struct op *op, const struct weft_completion *done)
{
	bool is_last = !(op->flags & WEFT_MULTI) || !done || (done->flags & WEFT_RELEASED);

	op->completed = is_last;
	op->status = done ? done->status : 0;
	(op->status ? tally.failed : tally.succeeded)[op->kind]++;
	tally.statuses[(uint8_t)-op->status]++;
	if (op->kind == OP_CLOSE)
		close_ledger(op->node);
	else if (op->kind == OP_RECEIVE)
		receive_ended(op, done);
	else if (op->kind <= OP_ACTIVE)
		send_ended(op, done);
	else
		access_ended(op, done);
}

/* All has completed, and every silent operation with no completion has succeeded. */
static void close_ledger(struct node *node)
{
	uint64_t done = 0, failed = 0;

	node->closed = true;
	each_op (op) {
		if (op->node != node || op->refused)
			continue;
		insist(op->completed || is_quiet(op), "%s %u has not completed before the close",
		       kinds[op->kind], id_of(op));
		if (!op->completed)
			end(op, NULL);
		*(op->status ? &failed : &done) += op->counted;
	}
	insist(node->counter.done == done && node->counter.failed == failed,
	       "node %d has miscounted its accesses", node->number);
	release_sites(node);
}

void on_completion(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct node *node = weft_endpoint_context(endpoint);

	insist(!node->loop->calls, "a callback runs inside a post");
	take_completion(node, done);
}

void take_completion(struct node *node, const struct weft_completion *done)
{
	struct op *op = done->context;

	insist(!node->closed, "node %d has a completion after its close", node->number);
	trace("completion", node->number, op ? id_of(op) : done->imm, done->status);
	if (done->flags & WEFT_NOTIFIED) {
		take_notice(node, done->imm, done->length, done->peer);
	} else if (!op) {
		insist(done->flags == WEFT_FLUSHED && says_gone(done->status)
			       ? node->parted
			       : done->status && (node->closing || world.starved),
		       "a fence completes with %d", done->status);
	} else {
		insist(op->node == node && !op->completed && !op->refused && !op->claim,
		       "%s %u completes twice, or was never accepted", kinds[op->kind], id_of(op));
		insist(done->status || !is_quiet(op), "%s %u is not silent", kinds[op->kind],
		       id_of(op));
		end(op, done);
	}
	react(node);
}
