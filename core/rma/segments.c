#include "core/rma/segments.h"

#include <inttypes.h>
#include <stdlib.h>

static struct weft_batch *allocate(size_t count)
{
	struct weft_batch *batch = malloc(sizeof(*batch) + count * sizeof(*batch->segments));

	if (batch)
		*batch = (struct weft_batch){.users = 1, .first = count ? UINT64_MAX : 0};
	return batch;
}

WEFT_INLINE void append(struct weft_batch *batch, struct weft_segment segment)
{
	batch->segments[batch->count++] = segment;
	batch->length += segment.length;
	batch->first = weft_min(batch->first, segment.address);
	batch->end = weft_max(batch->end, segment.address + segment.length);
}

WEFT_INLINE int add(struct weft_batch *batch, struct weft_segment segment)
{
	if (unlikely(segment.length > WEFT_MESSAGE_MAX - batch->length))
		return weft_fail(-EMSGSIZE, "segment %zu takes the batch past %" PRIu64 " bytes",
				 batch->count, WEFT_MESSAGE_MAX);
	if (unlikely(!segment.buffer) && segment.length)
		return weft_fail(-EINVAL, "the buffer of segment %zu is NULL", batch->count);
	if (unlikely(weft_max((uintptr_t)segment.buffer, segment.address) >
		     UINT64_MAX - segment.length))
		return weft_fail(-EINVAL, "segment %zu runs past the end of the address space",
				 batch->count);
	append(batch, segment);
	return 0;
}

WEFT_INLINE int add_page(struct weft_batch *batch, const struct weft_batch_opts *opts)
{
	uint32_t ours = opts->local_pages[batch->count], theirs = opts->remote_pages[batch->count];
	uint64_t offset, address;

	if (__builtin_mul_overflow(ours, opts->local_stride ? opts->local_stride : opts->page_size,
				   &offset) ||
	    !weft_within(opts->pool_size, offset, opts->page_size))
		return weft_fail(-ERANGE, "segment %zu: page %u is outside the pool of %zu bytes",
				 batch->count, ours, opts->pool_size);
	if (__builtin_mul_overflow(
		    theirs, opts->remote_stride ? opts->remote_stride : opts->page_size, &address))
		address = UINT64_MAX;
	return add(batch,
		   (struct weft_segment){(char *)opts->pool + offset, address, opts->page_size});
}

static int check_form(const struct weft_batch_opts *opts)
{
	bool has_pages = opts->local_pages || opts->remote_pages;

	if (opts->count > WEFT_BATCH_MAX)
		return weft_fail(-EMSGSIZE, "%zu segments are more than the limit of %d",
				 opts->count, WEFT_BATCH_MAX);
	if (opts->count && !opts->segments == !has_pages)
		return weft_fail(-EINVAL, "a batch needs either segments or page numbers");
	if (opts->count && has_pages &&
	    !(opts->local_pages && opts->remote_pages && opts->pool && opts->page_size))
		return weft_fail(-EINVAL, "a batch of pages needs local_pages, remote_pages, a "
					  "pool and a page_size");
	return 0;
}

int weft_batch_create(const struct weft_batch_opts *opts, struct weft_batch **out)
{
	int err = check_form(opts);

	if (err)
		return err;
	struct weft_batch *batch = allocate(opts->count);

	if (!batch)
		return weft_fail_memory();
	while (!err && batch->count < opts->count)
		err = opts->segments ? add(batch, opts->segments[batch->count])
				     : add_page(batch, opts);
	if (err)
		free(batch);
	else
		*out = batch;
	return err;
}

struct weft_batch *weft_batch_of_iov(struct weft_iov iov)
{
	struct weft_batch *batch = allocate(iov.count);

	for (size_t i = 0; batch && i < iov.count; i++)
		append(batch,
		       (struct weft_segment){iov.at[i].iov_base, batch->length, iov.at[i].iov_len});
	return batch;
}

void weft_batch_put(struct weft_batch *batch)
{
	if (batch && atomic_fetch_sub(&batch->users, 1) == 1)
		free(batch);
}

int weft_batch_check(const struct weft_batch *batch, const struct weft_region_attr *attr,
		     uint64_t base, uint32_t rights, uint32_t *segment)
{
	int status = weft_region_check(
		attr,
		(struct weft_access_spec){base + batch->first, batch->end - batch->first, rights});

	for (*segment = 0; status == -ERANGE && *segment < batch->count; ++*segment) {
		const struct weft_segment *at = &batch->segments[*segment];

		if (weft_region_check(attr,
				      (struct weft_access_spec){base + at->address, at->length}))
			break;
	}
	return status == -ERANGE && !batch->count ? 0 : status;
}
