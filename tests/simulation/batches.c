/* Writes and reads that go as batches, and what only those promise. */
#include "world.h"

#define SEGMENTS_MAX 400

int post_as_batch(struct op *op, struct weft_rma rma)
{
	struct weft_segment segments[SEGMENTS_MAX];
	struct weft_batch_opts opts = {ONE_OF(1, 2, 7, 40, SEGMENTS_MAX), segments};
	uint64_t base = below(op->offset + 1);

	/* They lie back to front. */
	for (size_t i = opts.count, at = 0; i--; at += segments[i].length) {
		size_t left = op->length - at, length = i ? below(2 * left / (i + 1) + 1) : left;

		segments[i] =
			(struct weft_segment){op->buffer + at, op->offset - base + at, length};
		if (op->offset + at + length > op->site->size)
			op->outside = (uint32_t)i;
	}
	rma.address = base;
	if (op->flags & WEFT_NOTICE_MESSAGE)
		rma.imm |= NOTICE_TAG;
	return (op->kind == OP_WRITE ? weft_write_batch : weft_read_batch)(op->node->endpoint, &rma,
									   &opts);
}

static uint64_t digest_of_destination(const struct op *op)
{
	uint64_t digest = 0;

	for (size_t at = op->offset; at < weft_min(op->offset + op->length, op->site->size); at++)
		digest = digest * 257 + (uint8_t)op->site->memory[at];
	return digest | 1;
}

void batch_ended(struct op *op, const struct weft_completion *done)
{
	tally.batches += !op->status;
	insist(op->status != -ERANGE || done->segment == op->outside,
	       "batch %u blames segment %u, and not %u", id_of(op), done->segment, op->outside);
	if (op->kind == OP_WRITE && op->status && op->status != -ENOTRECOVERABLE &&
	    op->status != -ERANGE && op->offset + op->length <= op->site->size)
		op->left = digest_of_destination(op);
}

void audit_batch(const struct op *op)
{
	insist(!op->left || (op->left == digest_of_destination(op) && !op->matched),
	       "some of batch %u, or its notice, has landed though it had failed", id_of(op));
}
