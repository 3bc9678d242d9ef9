/* The mapped path: the peer's memory is in our address space, and a gate guards each access. */
#include "core/rma/batch.h"

/* What Linux maps at one fault for a load, by default. */
#define FAULT_AROUND (64 * WEFT_KIB)

static int map(struct weft_op *op, struct weft_rkey *rkey, struct weft_view *view)
{
	struct weft_link *link = op->peer->link;
	int err = link->ops->rma->map(link, &rkey->packed.native, &rkey->packed.attr,
				      op->memory->cpu_access ? NULL : op->buffer.iov_base, view);

	/* The transport resumes the queue once it has made the mapping. */
	if (err == -EINPROGRESS)
		return -EAGAIN;
	/* The transport has reported it. After -ENODEV, a later access may still find a GPU. */
	if (err && err != -ENODEV)
		rkey->packed.path = WEFT_PATH_MESSAGES;
	return err ? -EOPNOTSUPP : 0;
}

static void copied(struct weft_copy *copy, int status)
{
	weft_cache_put(copy->baggage);
	if (copy->owner)
		weft_rma_done(copy->owner, status);
}

static void start_copy(struct weft_op *op, const struct weft_rkey *rkey,
		       const struct weft_view *view, char *at)
{
	struct weft_span ours = weft_op_span(op, 0);
	struct weft_span theirs = weft_span_at(at, view->kind);
	bool writing = op->rma.kind == WEFT_RMA_WRITE;
	struct weft_copy copy = {.to = writing ? theirs : ours,
				 .from = writing ? ours : theirs,
				 .length = op->done.length,
				 .gpu_hint = view->gpu_hint,
				 .gate = rkey->gate,
				 .endpoint = op->endpoint,
				 .finished = copied,
				 .owner = op,
				 .baggage = view->mapping};

	weft_copy_start(&copy);
}

/* A long array takes several turns, and keeps its place at the head of the queue. */
static void apply_chunk(struct weft_op *op, char *at)
{
	size_t size = weft_min(op->done.length - op->rma.issued, WEFT_RMA_CHUNK);
	char *results = op->buffer.iov_base;

	weft_atomic_apply(op->rma.code, at + op->rma.issued, weft_rma_input(op, 0),
			  weft_rma_input(op, 1), results ? results + op->rma.issued : NULL, size);
	op->rma.issued += size;
}

static void access_now(struct weft_op *op, char *at)
{
	if (op->rma.kind == WEFT_RMA_ATOMIC) {
		apply_chunk(op, at);
		return;
	}
	if (op->rma.kind == WEFT_RMA_WRITE)
		weft_iov_gather(at, weft_op_iov(op), 0, op->done.length);
	else
		weft_iov_scatter(weft_op_iov(op), 0, at, op->done.length);
	op->rma.issued = op->done.length;
}

static bool needs_copy(const struct weft_op *op, const struct weft_rkey *rkey)
{
	return op->rma.kind != WEFT_RMA_ATOMIC &&
	       (op->done.length > WEFT_COPY_SLICE || weft_op_is_on_gpu(op) ||
		!weft_region_kind(op->endpoint, &rkey->packed.attr)->cpu_access);
}

/* Lets later accesses skip the queue, for as long as nothing else has been posted. */
static void keep_hot(struct weft_peer *peer, struct weft_rkey *rkey, const struct weft_view *view)
{
	rkey->view = *view;
	rkey->protocol = peer->link->ops->rma->mapped;
	rkey->unmappings = peer->endpoint->unmappings;
	if (weft_list_empty(&peer->rma.queue) && !peer->rma.atomics &&
	    weft_list_empty(&peer->endpoint->flushes.pending))
		peer->rma.hot = rkey;
}

int weft_rma_go_mapped(struct weft_op *op, struct weft_rkey *rkey)
{
	struct weft_peer *peer = op->peer;
	bool later = needs_copy(op, rkey);
	struct weft_view view;

	/* An inject must not have landed if its notice cannot leave, and its buffer is not kept. */
	if ((op->flags & WEFT_INJECT) && (later || (op->flags & WEFT_IMM)))
		return -EOPNOTSUPP;
	if ((op->rma.kind == WEFT_RMA_ATOMIC && peer->rma.atomics) ||
	    (later && peer->rma.started >= WEFT_MAPPED_COPIES_MAX))
		return -EAGAIN;
	/* First, because the handle of a region that has gone may be another allocation's. */
	if (!weft_gate_enter(&rkey->gate))
		return -ESTALE;
	int err = map(op, rkey, &view);
	char *at =
		err ? NULL : view.start + weft_region_offset(&rkey->packed.attr, op->rma.address);

	if (!err && !later)
		access_now(op, at);
	weft_gate_leave(&rkey->gate);
	if (err)
		return err;
	bool whole = later || op->rma.issued == op->done.length;

	op->protocol = peer->link->ops->rma->mapped;
	weft_rma_begin(op, whole ? WEFT_PATH_MAPPED : WEFT_PATH_OPEN, whole);
	if (later) {
		start_copy(op, rkey, &view, at);
		return 0;
	}
	keep_hot(peer, rkey, &view);
	weft_cache_put(view.mapping);
	if (whole) {
		weft_rma_done(op, 0);
		return 0;
	}
	weft_peer_needs_attention(peer);
	return -EAGAIN;
}

/* A store to a page that is new to our mapping faults that one in. A load brings its neighbours. */
static void map_pages_in(const volatile char *start, size_t length)
{
	for (size_t at = 0; at < length; at += FAULT_AROUND)
		(void)start[at];
}

static size_t copy_segments(struct weft_run *run, char *region)
{
	uint64_t base = weft_region_offset(&run->attr, run->op->rma.address);
	struct weft_cursor cursor = run->next;
	bool writing = weft_run_writes(run);
	size_t cost = 0;

	while (cost < WEFT_COPY_SLICE && weft_batch_has_more(run->batch, cursor)) {
		struct weft_segment part = weft_batch_take(run->batch, &cursor, WEFT_COPY_SLICE);
		char *theirs = region + (base + part.address);

		if (writing)
			map_pages_in(theirs, part.length);
		weft_copy_any(writing ? theirs : part.buffer, writing ? part.buffer : theirs,
			      part.length);
		cost += weft_request_cost(part.length);
	}
	run->next = cursor;
	return cost;
}

size_t weft_run_move_mapped(struct weft_run *run, struct weft_rkey *rkey)
{
	struct weft_op *op = run->op;
	struct weft_view view;
	size_t cost = 1; /* After a failure, the next step finds another way. */

	if (!weft_gate_enter(&rkey->gate)) {
		weft_rkey_forget(op->peer, op->rma.key);
		return cost;
	}
	if (!map(op, rkey, &view)) {
		cost = copy_segments(run, view.start);
		op->protocol = op->peer->link->ops->rma->mapped;
		weft_cache_put(view.mapping);
	}
	weft_gate_leave(&rkey->gate);
	return cost;
}

int weft_rma_map(struct weft_peer *peer, uint64_t key, struct weft_view *view)
{
	if (peer->phase >= WEFT_PHASE_LEAVING)
		return weft_peer_fail_gone(peer);
	if (peer->phase == WEFT_PHASE_UP && (!peer->link->ops->rma || !peer->link->ops->rma->map))
		return weft_fail(-EOPNOTSUPP, "the peer is not reached by shared memory");
	struct weft_rkey *rkey = weft_rkey_find(peer, key);

	if (!rkey || rkey->status == -EINPROGRESS)
		return weft_fail(
			-EAGAIN,
			"no access to that peer has completed with the key: make one first");
	if (rkey->status)
		return weft_fail(rkey->status, "the peer has no region with the key");
	const struct weft_packed_rkey *packed = &rkey->packed;

	if (~packed->attr.flags & (WEFT_REGION_READ | WEFT_REGION_WRITE))
		return weft_fail(-EACCES, "the region does not allow both reads and writes");
	if (packed->path != WEFT_PATH_MAPPED || (packed->attr.flags & WEFT_REGION_DEVICE))
		return weft_fail(-EOPNOTSUPP, "the region is not mappable: it must be host memory "
					      "from weft_mem_alloc(), with no counter");
	if (!weft_gate_enter(&rkey->gate))
		return weft_fail(-ENOKEY, "the region with the key has been deregistered");
	int err = peer->link->ops->rma->map(peer->link, &packed->native, &packed->attr, NULL, view);

	weft_gate_leave(&rkey->gate);
	return err ? weft_fail(-EOPNOTSUPP, "the region cannot be mapped: %s", weft_error_text())
		   : 0;
}
