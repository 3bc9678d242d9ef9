/* An access to the endpoint's own region whose two sides overlap, through a bounce buffer. */
#include <stdlib.h>

#include "core/rma/rma.h"

struct bounce {
	struct weft_region *region;
	struct weft_counter *counter;
	struct weft_span to;
	char bytes[];
};

static void landed(struct weft_copy *copy, int status)
{
	struct bounce *bounce = copy->baggage;

	if (!status)
		weft_counter_add(bounce->counter, 0);
	weft_region_release(bounce->region);
	free(bounce);
	if (copy->owner)
		weft_rma_done(copy->owner, status);
}

static void copy_between(struct weft_op *op, struct weft_span to, struct weft_span from,
			 struct bounce *bounce, void (*finished)(struct weft_copy *, int))
{
	weft_copy_start(&(struct weft_copy){.to = to,
					    .from = from,
					    .length = op->done.length,
					    .endpoint = op->endpoint,
					    .finished = finished,
					    .owner = op,
					    .baggage = bounce});
}

static void saved(struct weft_copy *copy, int status)
{
	struct bounce *bounce = copy->baggage;

	if (status)
		landed(copy, status);
	else
		copy_between(copy->owner, bounce->to,
			     weft_span_at(bounce->bytes, &weft_host_memory), bounce, landed);
}

static bool overlaps(struct weft_iov iov, uintptr_t start, size_t length)
{
	for (const struct iovec *at = iov.at; at < iov.at + iov.count; at++)
		if ((uintptr_t)at->iov_base < start + length &&
		    start < (uintptr_t)at->iov_base + at->iov_len)
			return true;
	return false;
}

int weft_rma_go_overlapping(struct weft_op *op)
{
	struct weft_region *region = weft_region_find(op->endpoint, op->rma.key);
	bool writing = op->rma.kind == WEFT_RMA_WRITE;

	/* An inject with an imm goes as one request, which copies all of its source first. */
	if (!region || (!writing && op->rma.kind != WEFT_RMA_READ) ||
	    weft_region_check(&region->attr, weft_rma_spec(op)) ||
	    ((op->flags & WEFT_INJECT) && (op->flags & WEFT_IMM)) ||
	    ((op->flags & WEFT_NATIVE) && (region->counter || region->read_counter)))
		return -EOPNOTSUPP;
	char *at = region->memory.start + weft_region_offset(&region->attr, op->rma.address);

	if (!overlaps(weft_op_iov(op), (uintptr_t)at, op->done.length))
		return -EOPNOTSUPP;
	/* One long access at a time, which bounds the memory. */
	if (op->done.length > WEFT_COPY_SLICE && op->peer->rma.started)
		return -EAGAIN;
	struct weft_span ours = weft_op_span(op, 0), theirs = weft_span_at(at, region->memory.kind);
	struct bounce *bounce = malloc(sizeof(*bounce) + op->done.length);

	if (!bounce) {
		weft_rma_end(op, weft_fail_memory());
		return 0;
	}
	*bounce = (struct bounce){region, writing ? region->counter : region->read_counter,
				  writing ? theirs : ours};
	region->holds++;
	op->protocol = op->peer->link->ops->rma->mapped;
	weft_rma_begin(op, WEFT_PATH_MAPPED, true);
	copy_between(op, weft_span_at(bounce->bytes, &weft_host_memory), writing ? ours : theirs,
		     bounce, saved);
	return 0;
}
