/* The life of an access: accepted, queued in order, given a path, and ended. */
#include "core/rma/batch.h"

/* Longer operations wait for their rkey, since it may allow a faster path. */
#define ASK_FIRST_ABOVE WEFT_RMA_CHUNK

struct weft_access_spec weft_rma_spec(const struct weft_op *op)
{
	struct weft_access_spec spec = {op->rma.address, op->done.length, WEFT_REGION_READ, 0};

	if (op->rma.kind == WEFT_RMA_WRITE)
		spec.rights = WEFT_REGION_WRITE;
	if (op->rma.kind == WEFT_RMA_ATOMIC) {
		spec.rights = weft_atomic_rights(op->rma.code.op, op->buffer.iov_base);
		spec.width = (uint32_t)weft_atomic_width(op->rma.code.type);
	}
	return spec;
}

static bool has_one_element(const struct weft_op *op)
{
	return op->done.length == weft_atomic_width(op->rma.code.type);
}

const void *weft_rma_input(const struct weft_op *op, int which)
{
	if (has_one_element(op))
		return &op->rma.inputs[which].value;
	return op->rma.inputs[which].array ? op->rma.inputs[which].array + op->rma.issued : NULL;
}

void weft_rma_schedule(struct weft_peer *peer)
{
	if (peer->rma.run_count || (!weft_list_empty(&peer->rma.queue) && !peer->rma.resuming))
		weft_peer_needs_attention(peer);
}

void weft_rma_queue_before(struct weft_list *place, struct weft_op *op)
{
	op->peer->rma.hot = NULL;
	op->rma.queued = true;
	weft_list_append(place, &op->link);
}

void weft_rma_unqueue(struct weft_op *op)
{
	if (op->rma.queued)
		weft_list_unlink(&op->link);
	op->rma.queued = false;
}

void weft_rma_begin(struct weft_op *op, enum weft_rma_path path, bool whole)
{
	op->peer->rma.started += !op->rma.begun;
	op->rma.begun = true;
	op->rma.path = (uint8_t)path;
	if (whole)
		weft_rma_unqueue(op);
}

/* Takes a start back, but for the first @done bytes. */
static void requeue(struct weft_op *op, size_t done)
{
	weft_rma_unqueue(op);
	op->peer->rma.started--;
	op->rma.begun = false;
	/* It has passed its fence. A second wait would be for later accesses that have begun. */
	op->flags &= ~(uint32_t)WEFT_FENCE;
	op->rma.path = WEFT_PATH_OPEN;
	op->rma.issued = done;
	op->protocol = NULL;
	weft_rma_queue_before(op->peer->rma.queue.next, op);
}

static void leave_peer(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;

	weft_rma_unqueue(op);
	weft_help_leave(op);
	peer->rma.started -= op->rma.begun;
	peer->rma.notices -= op->rma.notice_due;
	weft_rma_schedule(peer);
}

void weft_rma_end(struct weft_op *op, int status)
{
	struct weft_endpoint *endpoint = op->endpoint;
	uint64_t whole = op->rma.kind == WEFT_RMA_FLUSH && op->peer ? op->rma.whole : 0;
	struct weft_run *run = op->rma.run;

	if (status || weft_op_is_on_gpu(op))
		weft_copies_abandon(endpoint->scheduler, op, -ECANCELED);
	if (op->peer)
		leave_peer(op);
	else
		weft_flush_all_leave(op);
	if (run)
		weft_piece_ending(op, status);
	weft_counter_add(op->rma.counter, status);
	weft_endpoint_send_ended(op, status);
	op->done.protocol = op->protocol ? op->protocol->name : NULL;
	if (status)
		op->done.length = 0;
	else if (op->protocol && op->peer && !run)
		weft_count_sent(op->peer, op->protocol, op->done.length);
	weft_op_complete(op, status);
	if (whole)
		weft_flush_share_ended(endpoint, whole, status);
	if (run)
		weft_run_release(run);
}

void weft_rma_done(struct weft_op *op, int status)
{
	struct weft_peer *peer = op->peer;

	weft_help_leave(op);
	if ((status == -ESTALE || (!status && op->rma.notice_due)) && peer->rma.stopped)
		status = peer->rma.stopped;
	if (status == -ESTALE) {
		/* Reads and writes may be repeated. */
		weft_rkey_forget(peer, op->rma.key);
		requeue(op, 0);
		op->rma.refusals += op->rma.asked;
		peer->counts.retries++;
		weft_peer_needs_attention(peer);
	} else if (!status && op->rma.notice_due) {
		weft_notice_send(op);
	} else {
		weft_rma_end(op, status);
	}
}

void weft_rma_cancel(struct weft_op *op, int status)
{
	if (weft_rma_is_batch(op))
		weft_run_cancel(op->rma.run, status);
	else if (op->rma.path == WEFT_PATH_RDMA)
		op->protocol->tx.cancel(op->peer->link, op, status);
	else
		weft_rma_end(op, status);
}

/* For an inject that outlasts its call. */
static int keep_inputs(struct weft_op *op)
{
	size_t length = op->done.length;
	bool atomic = op->rma.kind == WEFT_RMA_ATOMIC;
	size_t count = atomic ? weft_atomic_inputs(op->rma.code.op) : 1;

	if (!(op->flags & WEFT_INJECT) || (op->flags & WEFT_OP_BLOCK) ||
	    (atomic && has_one_element(op)))
		return 0;
	void *block = weft_block_get(&op->endpoint->blocks, count * length);

	if (!block)
		return weft_fail_memory();
	char *kept = weft_block_payload(block);

	weft_op_own_block(op, block, count * length);
	if (!atomic) {
		weft_iov_gather(kept, weft_op_iov(op), 0, length);
		weft_op_use_block(op);
	}
	for (size_t i = 0; atomic && length && i < count; i++)
		op->rma.inputs[i].array =
			memcpy(kept + i * length, op->rma.inputs[i].array, length);
	return 0;
}

static int go_by_rdma(struct weft_op *op, const struct weft_rkey *rkey)
{
	struct weft_link *link = op->peer->link;
	uint64_t offset = weft_region_offset(&rkey->packed.attr, op->rma.address);

	if (op->rma.kind == WEFT_RMA_ATOMIC || !weft_rdma_reaches(link, op) || keep_inputs(op))
		return -EOPNOTSUPP;
	weft_rma_begin(op, WEFT_PATH_RDMA, true);
	int err = link->ops->rma->start(link, op, &rkey->packed.native, rkey->key_table, offset);

	if (err)
		requeue(op, 0);
	return err;
}

static int go_by_copy(struct weft_op *op, struct weft_rkey *rkey, bool at_once)
{
	struct weft_link *link = op->peer->link;

	if (op->rma.kind == WEFT_RMA_ATOMIC || weft_op_is_on_gpu(op) ||
	    !link->ops->rma->may_copy(link, op->rma.kind == WEFT_RMA_WRITE))
		return -EOPNOTSUPP;
	/* An inject must not have landed if its notice cannot leave. */
	if ((op->flags & WEFT_INJECT) && (op->flags & WEFT_IMM))
		return -EOPNOTSUPP;
	/* With all its requests answered, it is free to end either way. */
	if (op->rma.helped && !op->peer->rma.revocable) {
		weft_help_leave(op);
		op->rma.path = WEFT_PATH_OPEN;
	}
	if (op->rma.helped || (weft_help_is_likely(op) && !keep_inputs(op))) {
		int err = weft_rma_go_by_messages(op, WEFT_REQUESTS_REVOCABLE);

		/* If the window is full we copy too, unless taking replies first is better. */
		if (err != -EAGAIN || (at_once && op->peer->rma.revocable) ||
		    weft_help_is_running_dry(op->peer))
			return err;
	}
	return weft_rma_go_single_copy(op, rkey);
}

static int use_rkey(struct weft_op *op, struct weft_rkey *rkey, bool at_once)
{
	int status = rkey->status;

	if (!status && op->rma.run && rkey->packed.attr.serial != op->rma.run->attr.serial &&
	    !op->rma.helped) {
		weft_run_note(op->rma.run, 0, rkey->packed.attr.serial);
		weft_rma_end(op, 0);
		return 0;
	}
	if (status || (status = weft_region_check(&rkey->packed.attr, weft_rma_spec(op)))) {
		if (!weft_rkey_is_current(rkey))
			return status;
		weft_rma_end(op, status);
		return 0;
	}
	if (rkey->packed.path == WEFT_PATH_SINGLE_COPY)
		return go_by_copy(op, rkey, at_once);
	if (rkey->packed.path == WEFT_PATH_MAPPED && !op->rma.helped)
		return weft_rma_go_mapped(op, rkey);
	return rkey->packed.path == WEFT_PATH_RDMA ? go_by_rdma(op, rkey) : -EOPNOTSUPP;
}

static bool may_go_native(const struct weft_op *op)
{
	return op->peer->phase == WEFT_PHASE_UP && op->peer->link->ops->rma &&
	       op->rma.kind <= WEFT_RMA_ATOMIC;
}

static int ask(struct weft_op *op)
{
	int err = weft_rkey_ask(op->peer, op->rma.key);

	op->rma.asked |= !err;
	return err ? err : -EAGAIN;
}

/*
 * A fresh rkey may be refused though its key is good: the link may be ending, or the gate taken for
 * another region. Only the target knows, so the access goes by messages, or asks once more if it
 * must go natively.
 */
static bool has_tries_left(const struct weft_op *op)
{
	return op->rma.refusals < (op->flags & WEFT_NATIVE ? 2 : 1);
}

/* Is the refusal @err final? An rkey cached before the post may be stale, and is fetched again. */
static bool is_final(struct weft_op *op, int err)
{
	if (err == -EOPNOTSUPP && !(op->flags & WEFT_NATIVE))
		return true;
	if (!op->rma.asked)
		return false;
	op->rma.refusals += err == -ESTALE;
	return err != -ESTALE || !has_tries_left(op);
}

/* Returns 0 or -EAGAIN like a path, or else why the operation cannot go natively. */
static int go_native(struct weft_op *op, bool at_once)
{
	if (!has_tries_left(op) || !may_go_native(op))
		return -EOPNOTSUPP;
	struct weft_rkey *rkey = weft_rkey_find(op->peer, op->rma.key);
	bool awaits_answer = (op->flags & WEFT_NATIVE) || op->done.length > ASK_FIRST_ABOVE;
	int err = -EAGAIN;

	if (rkey && rkey->status != -EINPROGRESS) {
		err = use_rkey(op, rkey, at_once);
		if (!err || err == -EAGAIN || is_final(op, err))
			return err == -ESTALE ? -EOPNOTSUPP : err;
		weft_cache_drop(&rkey->entry);
		rkey = NULL;
	}
	if (!rkey)
		err = ask(op);
	return awaits_answer ? err : -EOPNOTSUPP;
}

static void become_batch(struct weft_op *op)
{
	struct weft_run *run = weft_run_create(op->endpoint, weft_batch_of_iov(weft_op_iov(op)));

	if (!run)
		return;
	run->is_plain = true;
	weft_run_attach(run, op);
}

/* Returns -EAGAIN if @op stays at the head of its queue. */
static int advance(struct weft_op *op, bool at_once)
{
	struct weft_peer *peer = op->peer;

	if (peer->rma.stopped || (weft_rma_is_fenced(op) && !weft_rma_is_idle(peer)))
		return -EAGAIN;
	if (op->rma.kind == WEFT_RMA_FLUSH ||
	    (weft_rma_is_piece(op) && !op->rma.begun && !weft_run_is_sound(op->rma.run))) {
		weft_rma_end(op, 0);
		return 0;
	}
	if (peer->phase != WEFT_PHASE_UP || weft_rma_is_behind_flush(op) ||
	    ((op->flags & WEFT_IMM) && !weft_notice_reserve(op)))
		return -EAGAIN;
	if (weft_direct_suits(op))
		become_batch(op);
	if (weft_rma_is_batch(op)) {
		weft_run_start(op->rma.run);
		return 0;
	}
	bool to_self = peer->transport == WEFT_TRANSPORT_SELF && !op->rma.run;
	int err = to_self && !op->rma.begun ? weft_rma_go_overlapping(op) : -EOPNOTSUPP;

	if (err == -EOPNOTSUPP && (op->rma.path == WEFT_PATH_OPEN || op->rma.helped))
		err = go_native(op, at_once);
	if (!err || err == -EAGAIN)
		return err;
	if (op->flags & WEFT_NATIVE) {
		weft_rma_end(op, err);
		return 0;
	}
	if (op->rma.helped)
		return weft_rma_go_by_messages(op, WEFT_REQUESTS_REVOCABLE);
	return weft_rma_go_by_messages(op, at_once ? WEFT_REQUESTS_AT_ONCE : WEFT_REQUESTS_QUEUED);
}

void weft_rma_restart(struct weft_op *op, size_t done)
{
	requeue(op, done);
	if (op->flags & WEFT_INJECT)
		advance(op, false);
}

static void resume(struct weft_peer *peer)
{
	struct weft_list *queue = &peer->rma.queue;
	size_t cost = 0;

	if (peer->rma.resuming)
		return;
	peer->rma.resuming = true;
	while (!weft_list_empty(queue) && cost < WEFT_COPY_SLICE) {
		struct weft_op *op = weft_op_of(queue->next);

		cost += weft_request_cost(weft_min(op->done.length, WEFT_COPY_SLICE));
		if (advance(op, false)) {
			cost = 0;
			break;
		}
	}
	peer->rma.resuming = false;
	/* A long queue takes several turns. */
	if (cost)
		weft_rma_schedule(peer);
}

void weft_rma_attend(struct weft_peer *peer)
{
	if (!peer->rma.resuming) {
		peer->rma.copied = 0;
		if (peer->rma.revocable && peer->link)
			weft_help_watch(peer);
		peer->rma.resuming = true;
		if (peer->rma.run_count && !peer->rma.stopped)
			weft_runs_advance(peer);
		peer->rma.resuming = false;
	}
	resume(peer);
}

void weft_rma_enqueue(struct weft_op *op)
{
	struct weft_peer *peer = op->peer;
	bool is_next = weft_list_empty(&peer->rma.queue);
	bool same_key = !is_next && weft_op_of(peer->rma.queue.prev)->rma.key == op->rma.key;

	weft_rma_queue_before(&peer->rma.queue, op);
	if (is_next)
		resume(peer);
	else if (!same_key && may_go_native(op) && !weft_rkey_find(peer, op->rma.key))
		ask(op);
}

/* An inject leaves now or fails with no effect, unless it has been accepted and @may_wait. */
static int inject(struct weft_op *op, bool may_wait)
{
	struct weft_peer *peer = op->peer;
	bool is_next = weft_list_empty(&peer->rma.queue);

	weft_rma_queue_before(&peer->rma.queue, op);
	if (is_next && !advance(op, true))
		return 0;
	int err = may_wait ? keep_inputs(op)
			   : weft_fail_plain(-EAGAIN, "the inject cannot leave now: make progress, "
						      "or post it without WEFT_INJECT");

	if (!err) {
		weft_rma_schedule(peer);
		return 0;
	}
	leave_peer(op);
	op->endpoint->sending--;
	op->flags |= WEFT_OP_INTERNAL;
	weft_op_complete(op, 0);
	return err;
}

void weft_rma_init(struct weft_op *op, struct weft_peer *peer, struct weft_rma_op rma)
{
	op->state = WEFT_OP_ACCESSING;
	op->peer = NULL;
	op->protocol = NULL;
	op->rma = rma;
	op->rma.path = WEFT_PATH_OPEN;
	op->rma.epoch = op->endpoint->flushes.epoch;
	op->endpoint->sending++;
	if (peer)
		weft_op_join(op, peer);
}

static void take_inputs(struct weft_op *op, const struct weft_access *access)
{
	for (size_t i = 0; i < weft_atomic_inputs(access->code.op); i++) {
		/* A single operand may have been passed by value. */
		if (has_one_element(op))
			memcpy(&op->rma.inputs[i].value, access->inputs[i], access->length);
		else
			op->rma.inputs[i].array = access->inputs[i];
	}
}

int weft_rma_post(struct weft_endpoint *endpoint, const struct weft_access *access)
{
	const struct weft_msg *msg = &access->msg;
	struct weft_peer *peer = NULL;
	int err = 0;

	if (access->kind != WEFT_RMA_FLUSH || msg->peer != WEFT_PEER_ANY)
		err = weft_peer_reach(endpoint, msg->peer, &peer);
	if (err)
		return err;
	struct weft_run *run = NULL;

	if (access->batch && !(run = weft_run_create(endpoint, weft_batch_get(access->batch))))
		return weft_fail_memory();
	struct weft_op *op = weft_op_from_msg(endpoint, WEFT_QUOTA_SEND, msg, access->length);

	if (!op) {
		if (run)
			weft_run_destroy(endpoint, run);
		return weft_fail_memory();
	}
	weft_rma_init(op, peer,
		      (struct weft_rma_op){.kind = (uint8_t)access->kind,
					   .code = access->code,
					   .key = msg->tag,
					   .address = access->address,
					   .counter = access->counter});
	op->done.length = op->done.full_length = access->length;
	op->done.tag = msg->tag;
	op->done.imm = msg->flags & (WEFT_IMM | WEFT_NOTICE_MESSAGE) ? msg->imm : 0;
	op->done.flags = weft_rma_completion_flag(access->kind) | (msg->flags & WEFT_IMM);
	if (access->kind == WEFT_RMA_ATOMIC)
		take_inputs(op, access);
	if (run)
		weft_run_attach(run, op);
	if (!peer) {
		weft_flush_all_start(op);
	} else if (msg->flags & WEFT_INJECT) {
		op->flags |= WEFT_SILENT;
		return inject(op, access->may_wait);
	} else {
		weft_rma_enqueue(op);
	}
	return 0;
}

void weft_rma_redirect(struct weft_peer *from, struct weft_peer *to)
{
	weft_list_each (node, &from->rma.queue) {
		weft_list_unlink(node);
		weft_op_join(weft_op_of(node), to);
		weft_rma_queue_before(&to->rma.queue, weft_op_of(node));
	}
}

static void fail_access(struct weft_op *op, int status)
{
	if (op->state != WEFT_OP_ACCESSING)
		return;
	if (weft_rma_is_batch(op))
		weft_run_give_up(op->rma.run, status);
	else if (op->rma.path != WEFT_PATH_RDMA)
		weft_rma_end(op, status);
}

void weft_rma_fail(struct weft_peer *peer, int status)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	if (peer->link && !peer->rma.stopped)
		peer->rma.stopped = status;
	peer->rma.hot = NULL;
	weft_lookups_drop(peer);
	weft_copies_abandon(endpoint->scheduler, peer, -ECANCELED);
	weft_peer_end_ops(peer, fail_access, status);
}

bool weft_rma_stop(struct weft_link *link, int status, bool trusted)
{
	if (!link->peer->rma.stopped)
		weft_rma_fail(link->peer, status);
	weft_cache_drop_source(&link->peer->endpoint->rkeys, link->peer);
	weft_gates_close_link(link, trusted);
	return !link->gates;
}

void weft_rma_reset(struct weft_peer *peer, int status)
{
	/* What was posted for the next link stays. */
	if (peer->phase != WEFT_PHASE_LEAVING)
		weft_rma_fail(peer, status);
	weft_cache_drop_source(&peer->endpoint->rkeys, peer);
	weft_lookups_drop(peer);
	peer->rma.stopped = 0;
	peer->rma.revocable = peer->rma.direct_reads = peer->rma.direct_requests = 0;
	peer->rma.in_flight = peer->rma.atomics = peer->rma.notices = peer->rma.notices_owed = 0;
}
