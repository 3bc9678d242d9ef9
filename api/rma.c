/* The general way of every access, batches too: checked, and then posted or handed in. */
#include "api/post.h"
#include "core/rma/segments.h"
#include "mem/kind.h"

static int check_transfer(struct weft_access *access)
{
	const struct weft_msg *msg = &access->msg;
	bool writing = access->kind == WEFT_RMA_WRITE;
	bool inject = writing && (msg->flags & WEFT_INJECT);
	const char *what = inject ? "an inject" : writing ? "a write" : "a read";
	int err = weft_check_flags(msg->flags,
				   WEFT_ACCESS_FLAGS | (writing ? WEFT_IMM : 0) |
					   (inject ? WEFT_INJECT : WEFT_DEVICE),
				   what);

	return err ? err
		   : weft_measure(msg, inject ? WEFT_INJECT_MAX : WEFT_MESSAGE_MAX, what,
				  &access->length);
}

static int check_flush(const struct weft_access *access)
{
	if (access->msg.iov_count || access->msg.tag || access->address)
		return weft_fail(-EINVAL, "a flush has no buffers, key or address");
	return weft_check_flags(access->msg.flags, WEFT_SILENT, "a flush");
}

static int post(struct weft_endpoint *endpoint, const struct weft_access *access)
{
	if (!endpoint)
		return weft_fail(-EINVAL, "the endpoint of an access is NULL");
	if (weft_thread_is_foreign(weft_reactor_for(endpoint)))
		return weft_hand_in_access(endpoint, access);
	int err = weft_endpoint_enter(endpoint);

	if (err)
		return err;
	if (!(err = weft_check_room(endpoint, WEFT_QUOTA_SEND, access->msg.peer)))
		err = weft_rma_post(endpoint, access);
	return weft_endpoint_leave(endpoint, err);
}

static int describe(enum weft_rma_kind kind, const struct weft_rma *given, size_t size,
		    struct weft_access *access)
{
	struct weft_rma rma;

	if (!given)
		return weft_fail(-EINVAL, "the description of an access is NULL");
	int err = weft_struct_in(&rma, sizeof(rma), given, size);

	*access = (struct weft_access){.msg = {.iov = rma.iov,
					       .iov_count = rma.iov_count,
					       .peer = rma.peer,
					       .tag = rma.key,
					       .imm = rma.imm,
					       .flags = rma.flags,
					       .timeout_ms = rma.timeout_ms,
					       .callback = rma.callback,
					       .context = rma.context},
				       .kind = kind,
				       .address = rma.address,
				       .counter = rma.counter};
	return err;
}

int weft_post_rma(struct weft_endpoint *endpoint, enum weft_rma_kind kind,
		  const struct weft_rma *given, size_t size)
{
	struct weft_access access;
	int err = describe(kind, given, size, &access);

	if (!err)
		err = kind == WEFT_RMA_FLUSH ? check_flush(&access) : check_transfer(&access);
	return err ? err : post(endpoint, &access);
}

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
	int err = describe(kind, given, size, &access);

	if (err)
		return err;
	access.batch = batch;
	access.length = batch->length;
	return (err = check_batch(&access)) ? err : post(endpoint, &access);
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

static int check_atomic(const struct weft_atomic *atomic)
{
	int err = weft_atomic_validate(atomic->op, atomic->type);

	if (err)
		return weft_fail(err, "there is no atomic operation %u on type %u", atomic->op,
				 atomic->type);
	if (atomic->reserved)
		return weft_fail(-E2BIG, "an atomic sets a field that weft %s does not have",
				 weft_version());
	if (atomic->flags & WEFT_DEVICE)
		return weft_fail(-EOPNOTSUPP, "atomics do not work on GPU memory");
	size_t inputs = weft_atomic_inputs(atomic->op);
	uint64_t limit = atomic->flags & WEFT_INJECT ? WEFT_INJECT_MAX / weft_max(inputs, 1)
						     : WEFT_MESSAGE_MAX;

	if (atomic->count > limit / weft_atomic_width(atomic->type))
		return weft_fail(-EMSGSIZE, "%zu elements are more than such an atomic may have",
				 atomic->count);
	if (atomic->count && (inputs ? !atomic->operand : !atomic->result))
		return weft_fail(-EINVAL, "the %s of an atomic is NULL",
				 inputs ? "operand" : "result");
	if (atomic->count && inputs > 1 && !atomic->compare)
		return weft_fail(-EINVAL, "an atomic has no mask, or nothing to compare with");
	return weft_check_flags(atomic->flags,
				WEFT_ACCESS_FLAGS | (atomic->result ? 0 : WEFT_INJECT),
				atomic->result ? "an atomic that fetches" : "an atomic");
}

int weft_post_atomic(struct weft_endpoint *endpoint, const struct weft_atomic *given, size_t size)
{
	struct weft_atomic atomic;

	if (!given)
		return weft_fail(-EINVAL, "the description of an atomic is NULL");
	int err = weft_struct_in(&atomic, sizeof(atomic), given, size);

	if (err || (err = check_atomic(&atomic)))
		return err;
	struct iovec results = {atomic.result, atomic.count * weft_atomic_width(atomic.type)};
	struct weft_access access = {.msg = {.iov = &results,
					     .iov_count = atomic.result ? 1 : 0,
					     .peer = atomic.peer,
					     .tag = atomic.key,
					     .flags = atomic.flags,
					     .timeout_ms = atomic.timeout_ms,
					     .callback = atomic.callback,
					     .context = atomic.context},
				     .kind = WEFT_RMA_ATOMIC,
				     .address = atomic.address,
				     .length = results.iov_len,
				     .counter = atomic.counter,
				     .code = {(uint8_t)atomic.op, (uint8_t)atomic.type},
				     .inputs = {atomic.operand, atomic.compare}};

	return post(endpoint, &access);
}
