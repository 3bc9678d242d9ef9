#include "complete.h"

#define KIND(flag) [__builtin_ctz(flag) - OFI_FIRST_KIND_BIT]
#define MESSAGE(flags, with_data)                                                                  \
	{                                                                                          \
		[0] = (flags) | FI_TAGGED, [WEFT_IMM] = (flags) | FI_TAGGED | (with_data),         \
		[WEFT_UNTAGGED] = (flags) | FI_MSG, [OFI_TRAITS] = (flags) | FI_MSG | (with_data)  \
	}
#define ALWAYS(flags)                                                                              \
	{                                                                                          \
		[0] = (flags), [WEFT_IMM] = (flags), [WEFT_UNTAGGED] = (flags),                    \
		[OFI_TRAITS] = (flags)                                                             \
	}

const uint32_t ofi_flags_by_kind[OFI_KINDS][OFI_TRAIT_ROOM] = {
	KIND(WEFT_SENT) = MESSAGE(FI_SEND, 0),
	KIND(WEFT_RECEIVED) = MESSAGE(FI_RECV, FI_REMOTE_CQ_DATA),
	/* Clients take any entry with FI_RECV for a message. */
	KIND(WEFT_RELEASED) = ALWAYS(FI_MULTI_RECV),
	KIND(WEFT_WRITTEN) = ALWAYS(FI_RMA | FI_WRITE),
	KIND(WEFT_READ) = ALWAYS(FI_RMA | FI_READ),
	KIND(WEFT_APPLIED) = ALWAYS(FI_ATOMIC | FI_WRITE),
	KIND(WEFT_NOTIFIED) = ALWAYS(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA),
};

static bool is_gone(int status)
{
	switch (status) {
	case -ECONNRESET:
	case -ESHUTDOWN:
	case -ECONNABORTED:
	case -EHOSTUNREACH:
	case -EPROTO:
	case -EPROTONOSUPPORT:
	case -EKEYREJECTED:
	case -EEXIST:
		return true;
	default:
		return false;
	}
}

static void count(struct weft_counter *counter, int status)
{
	*(status ? &counter->failed : &counter->done) += 1;
}

static struct ofi_side *side_of(struct ofi_endpoint *endpoint, uint64_t entry_flags)
{
	return entry_flags & (FI_SEND | FI_READ | FI_WRITE) ? &endpoint->tx : &endpoint->rx;
}

static bool has_pending(struct ofi_endpoint *endpoint, fi_addr_t peer)
{
	struct weft_peer_info info;

	return !weft_peer_query(endpoint->weft, ofi_peer(peer), &info) && info.pending_sends;
}

bool ofi_is_quiet(struct ofi_endpoint *endpoint, fi_addr_t peer)
{
	return !has_pending(endpoint, peer) ||
	       (ofi_progress(endpoint->domain) > 0 && !has_pending(endpoint, peer));
}

ssize_t ofi_post_refused(struct ofi_endpoint *endpoint, int status, uint64_t flags,
			 uint64_t entry_flags, void *context)
{
	struct weft_completion failed = {
		.context = context, .peer = WEFT_PEER_ANY, .status = status};

	if (status == -EAGAIN) {
		/* Some programs try again without reading a queue in between. */
		ofi_progress(endpoint->domain);
		return -FI_EAGAIN;
	}
	int code = ofi_result(status, FI_LOG_EP_DATA);

	if (!is_gone(status) || (flags & OFI_NO_ENTRY) || !side_of(endpoint, entry_flags)->cq)
		return code;
	if (entry_flags & (FI_READ | FI_WRITE))
		count(entry_flags & FI_READ ? &endpoint->reads.value : &endpoint->writes.value,
		      status);
	ofi_finish(endpoint, &failed, entry_flags, true);
	return 0;
}

void ofi_finish(struct ofi_endpoint *endpoint, const struct weft_completion *done,
		uint64_t entry_flags, bool wanted)
{
	struct ofi_side *side = side_of(endpoint, entry_flags);

	if (unlikely(endpoint->closing)) {
		endpoint->closed |= (done->flags & WEFT_CLOSED) != 0;
		return;
	}
	if (entry_flags & (FI_SEND | FI_RECV))
		count(&side->messages.value, done->status);
	/* Nothing else says that a multi-receive buffer is free again. */
	if (wanted || done->status || (entry_flags & FI_MULTI_RECV))
		ofi_cq_add(side->cq, done, entry_flags);
}

void ofi_report(struct weft_endpoint *weft, const struct weft_completion *done)
{
	ofi_finish(weft_endpoint_context(weft), done, ofi_flags_of(done->flags), true);
}

void ofi_report_failure(struct weft_endpoint *weft, const struct weft_completion *done)
{
	ofi_finish(weft_endpoint_context(weft), done, ofi_flags_of(done->flags), false);
}

struct ofi_copy *ofi_copy_make(struct ofi_endpoint *endpoint, size_t size, uint64_t flags,
			       uint64_t entry_flags, void *context)
{
	struct ofi_copy *copy = malloc(sizeof(*copy) + size);

	if (!copy)
		return NULL;
	copy->context = context;
	copy->entry_flags = entry_flags;
	copy->wanted = ofi_wants_entry(&endpoint->tx, flags);
	copy->count = entry_flags & FI_READ    ? &endpoint->reads.value
		      : entry_flags & FI_WRITE ? &endpoint->writes.value
					       : NULL;
	copy->result_count = 0;
	return copy;
}

int ofi_copy_inject(struct ofi_endpoint *endpoint, const struct iovec *iov, size_t count,
		    uint64_t flags, uint64_t entry_flags, void *context, struct ofi_copy **copy,
		    struct iovec *whole)
{
	size_t size = 0;

	for (size_t i = 0; i < count; size += iov[i++].iov_len) {
		if (!iov || (iov[i].iov_len && !iov[i].iov_base))
			return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA, "a buffer is NULL\n");
		if (iov[i].iov_len > WEFT_INJECT_MAX - size)
			return ofi_fail(-FI_EMSGSIZE, FI_LOG_EP_DATA,
					"FI_INJECT allows %d bytes at most\n", WEFT_INJECT_MAX);
	}
	*copy = ofi_copy_make(endpoint, size, flags, entry_flags, context);
	if (!*copy)
		return -FI_ENOMEM;
	*whole = (struct iovec){(*copy)->bytes, size};
	char *to = whole->iov_base;

	for (size_t i = 0; i < count; i++)
		if (iov[i].iov_len)
			to = mempcpy(to, iov[i].iov_base, iov[i].iov_len);
	return 0;
}

void ofi_report_copy(struct weft_endpoint *weft, const struct weft_completion *done)
{
	struct ofi_endpoint *endpoint = weft_endpoint_context(weft);
	struct ofi_copy *copy = done->context;
	struct weft_completion theirs = *done;
	const char *from = copy->result_count ? copy->result : NULL;

	for (size_t i = 0; i < copy->result_count && !done->status; i++) {
		if (copy->results[i].iov_len)
			memcpy(copy->results[i].iov_base, from, copy->results[i].iov_len);
		from += copy->results[i].iov_len;
	}
	if (copy->count)
		count(copy->count, done->status);
	theirs.context = copy->context;
	theirs.buffer = NULL;
	ofi_finish(endpoint, &theirs, copy->entry_flags, copy->wanted);
	free(copy);
}
