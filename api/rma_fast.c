/*
 * The entry points of RMA and atomics. Each tries a small access to the mapped region that was used
 * last, and leaves everything else, bad arguments included, to the general way in rma.c.
 */
#include "api/post.h"
#include "core/rma/mapped.h"

/* With nothing queued, a mapped access meets all of these by itself. */
#define SIMPLE_FLAGS (WEFT_ACCESS_FLAGS & ~(uint32_t)WEFT_FENCE)

/* Where an operation that is over at once is to be reported. */
struct ending {
	uint32_t flags;
	struct weft_counter *counter;
	weft_callback callback;
	void *context;
};

WEFT_INLINE bool is_silent(struct ending ending)
{
	return ending.flags & (WEFT_SILENT | WEFT_INJECT);
}

WEFT_INLINE bool can_end(struct weft_endpoint *endpoint, struct ending ending)
{
	return weft_endpoint_is_ready(endpoint) &&
	       (is_silent(ending) || weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_SEND));
}

WEFT_INLINE void end(struct weft_endpoint *endpoint, struct ending ending,
		     struct weft_completion done)
{
	weft_counter_add(ending.counter, 0);
	if (is_silent(ending))
		return;
	struct weft_op *op = weft_op_pop(&endpoint->ops, WEFT_QUOTA_SEND, 0, WEFT_OP_IDLE);

	done.context = ending.context;
	done.full_length = done.length;
	op->callback = ending.callback ? ending.callback : endpoint->callback;
	op->done = done;
	weft_op_report(endpoint, op);
}

WEFT_INLINE void leave(struct weft_endpoint *endpoint, struct weft_rkey *rkey, struct ending ending,
		       struct weft_completion done)
{
	weft_gate_leave(&rkey->gate);
	done.tag = rkey->entry.node.key.tag;
	done.protocol = rkey->protocol->name;
	weft_count_sent((struct weft_peer *)rkey->entry.node.key.source, rkey->protocol,
			done.length);
	end(endpoint, ending, done);
}

WEFT_INLINE bool transfer(struct weft_endpoint *endpoint, bool writing, weft_peer_id peer,
			  struct iovec ours, uint64_t key, uint64_t address, struct ending ending)
{
	struct weft_access_spec spec = {address, ours.iov_len,
					writing ? WEFT_REGION_WRITE : WEFT_REGION_READ, 0};
	struct weft_rkey *rkey;
	char *theirs;

	/* The sign test leaves NULL, and addresses that could wrap, to the full check. */
	if (!can_end(endpoint, ending) || unlikely(ours.iov_len > WEFT_INJECT_MAX) ||
	    unlikely((intptr_t)ours.iov_base <= 0) ||
	    !(rkey = weft_mapped_enter(endpoint, peer, key, spec, &theirs)))
		return false;
	void *to = writing ? theirs : ours.iov_base, *from = writing ? ours.iov_base : theirs;

	/* This acts as memmove(), which an access to the endpoint itself needs. */
	weft_copy_any(to, from, ours.iov_len);
	leave(endpoint, rkey, ending,
	      (struct weft_completion){.buffer = ours.iov_base,
				       .length = ours.iov_len,
				       .peer = peer,
				       .flags = writing ? WEFT_WRITTEN : WEFT_READ});
	return true;
}

static WEFT_NOINLINE int transfer_slow(struct weft_endpoint *endpoint, weft_peer_id peer,
				       struct iovec ours, uint64_t key, uint64_t address,
				       void *context, enum weft_rma_kind kind, uint32_t flags)
{
	struct weft_rma rma = {.iov = &ours,
			       .iov_count = 1,
			       .peer = peer,
			       .key = key,
			       .address = address,
			       .flags = flags,
			       .context = context};

	return weft_post_rma(endpoint, kind, &rma, sizeof(rma));
}

int weft_write(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer, size_t length,
	       uint64_t key, uint64_t address, void *context)
{
	struct iovec ours = weft_buffer(buffer, length);

	if (likely(transfer(endpoint, true, peer, ours, key, address,
			    (struct ending){.context = context})))
		return 0;
	return transfer_slow(endpoint, peer, ours, key, address, context, WEFT_RMA_WRITE, 0);
}

int weft_read(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer, size_t length,
	      uint64_t key, uint64_t address, void *context)
{
	struct iovec ours = {buffer, length};

	if (likely(transfer(endpoint, false, peer, ours, key, address,
			    (struct ending){.context = context})))
		return 0;
	return transfer_slow(endpoint, peer, ours, key, address, context, WEFT_RMA_READ, 0);
}

int weft_inject_write(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
		      size_t length, uint64_t key, uint64_t address)
{
	struct iovec ours = weft_buffer(buffer, length);

	if (likely(transfer(endpoint, true, peer, ours, key, address,
			    (struct ending){.flags = WEFT_INJECT})))
		return 0;
	return transfer_slow(endpoint, peer, ours, key, address, NULL, WEFT_RMA_WRITE, WEFT_INJECT);
}

WEFT_INLINE int transfer_msg(struct weft_endpoint *endpoint, bool writing,
			     const struct weft_rma *rma, size_t size)
{
	uint32_t simple = writing ? SIMPLE_FLAGS | WEFT_INJECT : SIMPLE_FLAGS;

	if (likely(rma && size == sizeof(*rma) && !(rma->flags & ~simple) && rma->iov_count == 1 &&
		   rma->iov &&
		   transfer(
			   endpoint, writing, rma->peer, *rma->iov, rma->key, rma->address,
			   (struct ending){rma->flags, rma->counter, rma->callback, rma->context})))
		return 0;
	return weft_post_rma(endpoint, writing ? WEFT_RMA_WRITE : WEFT_RMA_READ, rma, size);
}

int weft_writemsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma, size_t size)
{
	return transfer_msg(endpoint, true, rma, size);
}

int weft_readmsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma, size_t size)
{
	return transfer_msg(endpoint, false, rma, size);
}

int weft_flushmsg_sized(struct weft_endpoint *endpoint, const struct weft_rma *rma, size_t size)
{
	return weft_post_rma(endpoint, WEFT_RMA_FLUSH, rma, size);
}

static WEFT_NOINLINE int flush_slow(struct weft_endpoint *endpoint, weft_peer_id peer,
				    uint32_t flags, void *context)
{
	struct weft_rma rma = {.peer = peer, .flags = flags, .context = context};

	return weft_post_rma(endpoint, WEFT_RMA_FLUSH, &rma, sizeof(rma));
}

WEFT_INLINE int flush(struct weft_endpoint *endpoint, weft_peer_id peer, struct ending ending)
{
	if (unlikely(!can_end(endpoint, ending) || !weft_mapped_is_flushed(endpoint, peer)))
		return flush_slow(endpoint, peer, ending.flags, ending.context);
	end(endpoint, ending, (struct weft_completion){.peer = peer, .flags = WEFT_FLUSHED});
	return 0;
}

int weft_flush(struct weft_endpoint *endpoint, weft_peer_id peer, void *context)
{
	return flush(endpoint, peer, (struct ending){.context = context});
}

int weft_fence(struct weft_endpoint *endpoint, weft_peer_id peer)
{
	return flush(endpoint, peer, (struct ending){.flags = WEFT_SILENT});
}

WEFT_INLINE struct weft_completion applied(weft_peer_id peer, void *result, size_t length)
{
	return (struct weft_completion){
		.buffer = result, .length = length, .peer = peer, .flags = WEFT_APPLIED};
}

static WEFT_NOINLINE int fetch_add_slow(struct weft_endpoint *endpoint, weft_peer_id peer,
					uint64_t value, uint64_t *result, uint64_t key,
					uint64_t address, void *context)
{
	WEFT_REQUIRE(result);
	struct weft_atomic atomic = {.operand = &value,
				     .result = result,
				     .count = 1,
				     .op = WEFT_ATOMIC_ADD,
				     .type = WEFT_UINT64,
				     .key = key,
				     .address = address,
				     .peer = peer,
				     .context = context};

	return weft_post_atomic(endpoint, &atomic, sizeof(atomic));
}

int weft_fetch_add(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t value,
		   uint64_t *result, uint64_t key, uint64_t address, void *context)
{
	struct weft_access_spec spec = {address, sizeof(value),
					WEFT_REGION_READ | WEFT_REGION_WRITE, sizeof(value)};
	struct ending ending = {.context = context};
	struct weft_rkey *rkey;
	char *word;

	if (unlikely(!can_end(endpoint, ending) || !result ||
		     !(rkey = weft_mapped_enter(endpoint, peer, key, spec, &word))))
		return fetch_add_slow(endpoint, peer, value, result, key, address, context);
	*result = __atomic_fetch_add((uint64_t *)(void *)word, value, __ATOMIC_SEQ_CST);
	leave(endpoint, rkey, ending, applied(peer, result, sizeof(value)));
	return 0;
}

static bool is_simple(const struct weft_atomic *atomic)
{
	size_t inputs = weft_atomic_inputs(atomic->op);

	return atomic->count == 1 && !atomic->reserved &&
	       !(atomic->flags & ~(SIMPLE_FLAGS | (atomic->result ? 0 : WEFT_INJECT))) &&
	       !weft_atomic_validate(atomic->op, atomic->type) &&
	       (inputs ? atomic->operand : atomic->result) && (inputs < 2 || atomic->compare);
}

int weft_atomicmsg_sized(struct weft_endpoint *endpoint, const struct weft_atomic *atomic,
			 size_t size)
{
	if (unlikely(!atomic || size != sizeof(*atomic) || !is_simple(atomic)))
		return weft_post_atomic(endpoint, atomic, size);
	size_t width = weft_atomic_width(atomic->type);
	struct weft_access_spec spec = {atomic->address, width,
					weft_atomic_rights(atomic->op, atomic->result),
					(uint32_t)width};
	struct ending ending = {atomic->flags, atomic->counter, atomic->callback, atomic->context};
	struct weft_rkey *rkey;
	char *word;

	if (!can_end(endpoint, ending) ||
	    !(rkey = weft_mapped_enter(endpoint, atomic->peer, atomic->key, spec, &word)))
		return weft_post_atomic(endpoint, atomic, size);
	weft_atomic_apply((struct weft_atomic_code){(uint8_t)atomic->op, (uint8_t)atomic->type},
			  word, atomic->operand, atomic->compare, atomic->result, width);
	leave(endpoint, rkey, ending, applied(atomic->peer, atomic->result, width));
	return 0;
}
