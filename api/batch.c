/* Preparing batches, and checking their posts. */
#include "api/post.h"
#include "core/rma/segments.h"
#include "mem/kind.h"

int weft_batch_prepare_sized(const struct weft_batch_opts *given, size_t size,
			     struct weft_batch **out)
{
	struct weft_batch_opts opts;

	WEFT_REQUIRE(given);
	WEFT_REQUIRE(out);
	int err = weft_struct_in(&opts, sizeof(opts), given, size);

	return err ? err : weft_batch_create(&opts, out);
}

void weft_batch_free(struct weft_batch *batch)
{
	weft_batch_put(batch);
}

static int check_on_gpu(const struct weft_batch *batch)
{
	struct weft_allocation last = {0};

	for (size_t i = 0; i < batch->count; i++) {
		const struct weft_segment *at = &batch->segments[i];

		if (!at->length ||
		    weft_within(last.size, (uintptr_t)at->buffer - (uintptr_t)last.base,
				at->length))
			continue;
		int err = weft_cuda_kind.locate(at->buffer, at->length, &last);

		if (err)
			return weft_fail(err, "segment %zu: %s", i, weft_error_text());
	}
	return 0;
}

static int check_batch(const struct weft_access *access)
{
	uint32_t flags = access->msg.flags;
	int err = weft_check_flags(flags,
				   WEFT_ACCESS_FLAGS | WEFT_DEVICE |
					   (flags & WEFT_IMM ? WEFT_IMM : WEFT_NOTICE_MESSAGE),
				   flags & WEFT_IMM ? "a batch with WEFT_IMM" : "a batch");

	if (err)
		return err;
	if (access->msg.iov_count)
		return weft_fail(-EINVAL, "a batch has its buffers in its segments, not in iov");
	if (access->address > UINT64_MAX - access->batch->end)
		return weft_fail(-EINVAL, "the batch runs past the end of the address space");
	return flags & WEFT_DEVICE ? check_on_gpu(access->batch) : 0;
}

static int post_batch(struct weft_endpoint *endpoint, enum weft_rma_kind kind,
		      const struct weft_rma *given, size_t size, struct weft_batch *batch)
{
	struct weft_access access;

	if (!batch)
		return weft_fail(-EINVAL, "the batch is NULL");
	int err = weft_access_describe(kind, given, size, &access);

	if (err)
		return err;
	access.batch = batch;
	access.length = batch->length;
	return (err = check_batch(&access)) ? err : weft_post_access(endpoint, &access);
}

int weft_write_prepared_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
			      size_t size, struct weft_batch *batch)
{
	return post_batch(endpoint, WEFT_RMA_WRITE, rma, size, batch);
}

int weft_read_prepared_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma,
			     size_t size, struct weft_batch *batch)
{
	return post_batch(endpoint, WEFT_RMA_READ, rma, size, batch);
}
