/* The general way of every access, plain or vectored: checked, and then posted or handed in. */
#include "api/post.h"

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

int weft_post_access(struct weft_endpoint *endpoint, const struct weft_access *access)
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

int weft_access_describe(enum weft_rma_kind kind, const struct weft_rma *given, size_t size,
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
	int err = weft_access_describe(kind, given, size, &access);

	if (!err)
		err = kind == WEFT_RMA_FLUSH ? check_flush(&access) : check_transfer(&access);
	return err ? err : weft_post_access(endpoint, &access);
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

	return weft_post_access(endpoint, &access);
}
