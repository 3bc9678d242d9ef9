/* Sends, receives and probes, tagged and untagged, in full. fast.c has the fast paths. */
#include "complete.h"

#define SEND_FLAGS (OFI_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | OFI_NO_ENTRY)
/* Some clients pass their sends' completion level with receives too. */
#define RECV_FLAGS (OFI_RX_OP_FLAGS | FI_MORE | OFI_LEVELS)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static struct ofi_endpoint *endpoint_of(struct fid_ep *fid)
{
	return (struct ofi_endpoint *)fid;
}

static uint64_t kind_of(uint32_t untagged)
{
	return untagged ? FI_MSG : FI_TAGGED;
}

/* An operation that wants no entry still needs a completion from weft if it is counted. */
static void hush(const struct ofi_side *side, struct weft_msg *msg)
{
	if (side->messages.counter || (msg->flags & WEFT_MULTI))
		msg->callback = ofi_report_failure;
	else
		msg->flags |= WEFT_SILENT;
}

static ssize_t post_send(struct ofi_endpoint *endpoint, struct weft_msg msg, uint64_t flags)
{
	uint64_t entry_flags = FI_SEND | kind_of(msg.flags & WEFT_UNTAGGED);
	struct ofi_copy *copy = NULL;
	void *context = msg.context;
	struct iovec whole;

	if (flags & OFI_NO_ENTRY) {
		msg.flags |= WEFT_INJECT;
	} else if (flags & FI_INJECT) {
		int err = ofi_copy_inject(endpoint, msg.iov, msg.iov_count, flags, entry_flags,
					  context, &copy, &whole);

		if (err)
			return err;
		msg.iov = &whole;
		msg.iov_count = 1;
		msg.context = copy;
		msg.callback = ofi_report_copy;
	} else if (!ofi_wants_entry(&endpoint->tx, flags)) {
		hush(&endpoint->tx, &msg);
	}
	int err = weft_sendmsg(endpoint->weft, &msg);

	if (!err) {
		endpoint->tx.messages.value.done += (flags & OFI_NO_ENTRY) != 0;
		return 0;
	}
	free(copy);
	return ofi_post_refused(endpoint, err, flags, entry_flags, context);
}

OFI_INLINE ssize_t send_from(struct ofi_endpoint *endpoint, const struct fi_msg_tagged *given,
			     uint64_t flags, uint32_t weft_flags)
{
	ssize_t err =
		ofi_transmit_begin(endpoint, given->addr, flags, SEND_FLAGS, given->iov_count);
	struct weft_msg msg = {
		.iov = given->msg_iov,
		.iov_count = (uint32_t)given->iov_count,
		.peer = ofi_peer(given->addr),
		.tag = given->tag,
		.imm = given->data,
		.flags = weft_flags | ofi_level(flags) |
			 (flags & FI_REMOTE_CQ_DATA ? WEFT_IMM : 0) |
			 (flags & FI_MORE ? WEFT_MORE : 0),
		.context = given->context,
	};

	return err ? err : ofi_leave(endpoint->domain, post_send(endpoint, msg, flags));
}

static OFI_NOINLINE ssize_t inject_from_gpu(struct ofi_endpoint *endpoint, struct fi_msg_tagged msg,
					    uint64_t flags, uint32_t untagged)
{
	struct ofi_bounce bounce;
	int err = ofi_bounce_fill(&bounce, msg.msg_iov, msg.iov_count);

	msg.msg_iov = &bounce.iov;
	msg.iov_count = 1;
	return err ? err : send_from(endpoint, &msg, flags, untagged);
}

static ssize_t send_any(struct fid_ep *fid, const struct fi_msg_tagged *given, uint64_t flags,
			uint32_t untagged)
{
	struct ofi_endpoint *endpoint = endpoint_of(fid);
	int memory = ofi_memory_flag(endpoint, given->msg_iov, given->desc, given->iov_count);

	if (memory < 0)
		return memory;
	if (memory && (flags & FI_INJECT))
		return inject_from_gpu(endpoint, *given, flags, untagged);
	return send_from(endpoint, given, flags, untagged | (uint32_t)memory);
}

static ssize_t post_receive(struct ofi_endpoint *endpoint, struct weft_msg msg, uint64_t flags)
{
	uint64_t entry_flags = FI_RECV | kind_of(msg.flags & WEFT_UNTAGGED);

	if (flags & FI_MULTI_RECV) {
		msg.flags |= WEFT_MULTI;
		msg.min_free = endpoint->min_multi_recv;
		entry_flags = FI_MULTI_RECV;
	}
	if (!ofi_wants_entry(&endpoint->rx, flags))
		hush(&endpoint->rx, &msg);
	/* Only weft_recv() has a fast path. */
	bool plain = !msg.flags && !msg.callback && !msg.claim && msg.iov_count == 1 && msg.iov;
	int err = plain ? weft_recv(endpoint->weft, msg.peer, msg.iov->iov_base, msg.iov->iov_len,
				    msg.tag, msg.ignore, msg.context)
			: weft_recvmsg(endpoint->weft, &msg);

	return err ? ofi_post_refused(endpoint, err, flags, entry_flags, msg.context) : 0;
}

/* A claimed message. It is kept in the caller's context, which libfabric demands to be a struct
 * fi_context. */
struct claimed {
	weft_claim claim;
	uint64_t tag;
};

_Static_assert(sizeof(struct claimed) <= sizeof(struct fi_context), "it fits the context");

/* A probe is no receive, so it is not counted; and its entry is its only answer. */
static ssize_t answer(struct ofi_endpoint *endpoint, const struct weft_completion *found)
{
	ofi_cq_add(endpoint->rx.cq, found,
		   FI_RECV | FI_TAGGED | (found->flags & WEFT_IMM ? FI_REMOTE_CQ_DATA : 0));
	return 0;
}

static ssize_t peek(struct ofi_endpoint *endpoint, const struct weft_msg *msg, uint64_t flags)
{
	struct weft_completion found = {
		.context = msg->context, .tag = msg->tag, .peer = WEFT_PEER_ANY, .status = -ENOMSG};
	weft_claim claim = 0, *wanted = flags & (FI_CLAIM | FI_DISCARD) ? &claim : NULL;
	int err = weft_peek(endpoint->weft, msg, &found, wanted);

	if (err == -ENOMSG && ofi_progress(endpoint->domain) > 0)
		err = weft_peek(endpoint->weft, msg, &found, wanted);
	if (!err && (flags & FI_DISCARD))
		err = weft_discard(endpoint->weft, claim);
	if (err && err != -ENOMSG)
		return ofi_post_refused(endpoint, err, flags, FI_RECV | FI_TAGGED, msg->context);
	if (!err && (flags & FI_CLAIM))
		memcpy(msg->context, &(struct claimed){claim, found.tag}, sizeof(struct claimed));
	return answer(endpoint, &found);
}

static ssize_t probe(struct ofi_endpoint *endpoint, struct weft_msg msg, uint64_t flags)
{
	struct claimed claimed;

	if (!(flags & (FI_PEEK | FI_CLAIM)) || (flags & FI_MULTI_RECV))
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_EP_DATA,
				"FI_DISCARD needs FI_PEEK or FI_CLAIM; FI_MULTI_RECV takes none\n");
	if ((flags & FI_CLAIM) && !msg.context)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA, "FI_CLAIM needs a struct fi_context\n");
	if (flags & FI_PEEK)
		return endpoint->rx.cq
			       ? peek(endpoint, &msg, flags)
			       : ofi_fail(-FI_ENOCQ, FI_LOG_EP_DATA, "FI_PEEK needs a queue\n");
	memcpy(&claimed, msg.context, sizeof(claimed));
	msg.claim = claimed.claim;
	if (!msg.claim)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA, "the context has claimed no message\n");
	if (!(flags & FI_DISCARD))
		return post_receive(endpoint, msg, flags);
	int err = weft_discard(endpoint->weft, msg.claim);

	if (err || !ofi_wants_entry(&endpoint->rx, flags))
		return ofi_result(err, FI_LOG_EP_DATA);
	return answer(endpoint, &(struct weft_completion){.context = msg.context,
							  .tag = claimed.tag,
							  .peer = WEFT_PEER_ANY});
}

static ssize_t receive_any(struct fid_ep *fid, const struct fi_msg_tagged *given, uint64_t flags,
			   uint32_t untagged)
{
	struct ofi_endpoint *endpoint = endpoint_of(fid);
	/* A peek or a discard has no buffer, whatever its fields hold. */
	int memory =
		flags & (FI_PEEK | FI_DISCARD)
			? 0
			: ofi_memory_flag(endpoint, given->msg_iov, given->desc, given->iov_count);

	if (memory < 0)
		return memory;
	ssize_t err = ofi_post_begin(endpoint, &endpoint->rx, flags,
				     RECV_FLAGS | (untagged ? 0 : PROBE_FLAGS), given->iov_count);
	struct weft_msg msg = {
		.iov = given->msg_iov,
		.iov_count = (uint32_t)given->iov_count,
		.peer = ofi_peer(given->addr | endpoint->any_source),
		.tag = given->tag,
		.ignore = given->ignore,
		.flags = untagged | (uint32_t)memory,
		.context = given->context,
	};

	if (err)
		return err;
	return ofi_leave(endpoint->domain, flags & PROBE_FLAGS
						   ? probe(endpoint, msg, flags)
						   : post_receive(endpoint, msg, flags));
}

/* libfabric's calls, which wrap the general send or receive. */

#define MSG(...) (&(struct fi_msg_tagged){__VA_ARGS__})

/* The default FI_MULTI_RECV is for untagged receives only. */
static uint64_t rx_flags(struct fid_ep *fid, uint32_t untagged)
{
	return endpoint_of(fid)->rx.op_flags & (untagged ? OFI_RX_OP_FLAGS : FI_COMPLETION);
}

static ssize_t trecv(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t source,
		     uint64_t tag, uint64_t ignore, void *context)
{
	return receive_any(fid, MSG(OFI_ONE(buffer, length, &desc), source, tag, ignore, context),
			   rx_flags(fid, 0), 0);
}

static ssize_t trecvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return receive_any(fid, MSG(iov, desc, count, source, tag, ignore, context),
			   rx_flags(fid, 0), 0);
}

static ssize_t trecvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return receive_any(fid, msg, flags, 0);
}

static ssize_t tsend(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
		     fi_addr_t to, uint64_t tag, void *context)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, &desc), to, tag, 0, context),
			ofi_tx_flags(fid), 0);
}

static ssize_t tsendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t to, uint64_t tag, void *context)
{
	return send_any(fid, MSG(iov, desc, count, to, tag, 0, context), ofi_tx_flags(fid), 0);
}

static ssize_t tsendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_any(fid, msg, flags, 0);
}

static ssize_t tinject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
		       uint64_t tag)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, NULL), to, tag), OFI_INJECT_CALL, 0);
}

static ssize_t tsenddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			 uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, &desc), to, tag, 0, context, data),
			ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA, 0);
}

static ssize_t tinjectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			   fi_addr_t to, uint64_t tag)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, NULL), to, tag, 0, NULL, data),
			OFI_INJECT_CALL | FI_REMOTE_CQ_DATA, 0);
}

const struct fi_ops_tagged ofi_tagged_ops = {
	.size = sizeof(ofi_tagged_ops),
	.recv = trecv,
	.recvv = trecvv,
	.recvmsg = trecvmsg,
	.send = tsend,
	.sendv = tsendv,
	.sendmsg = tsendmsg,
	.inject = tinject,
	.senddata = tsenddata,
	.injectdata = tinjectdata,
};

#define FROM_UNTAGGED(msg)                                                                         \
	MSG((msg)->msg_iov, (msg)->desc, (msg)->iov_count, (msg)->addr, 0, 0, (msg)->context,      \
	    (msg)->data)

static ssize_t urecv(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t source,
		     void *context)
{
	return receive_any(fid, MSG(OFI_ONE(buffer, length, &desc), source, 0, 0, context),
			   rx_flags(fid, WEFT_UNTAGGED), WEFT_UNTAGGED);
}

static ssize_t urecvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t source, void *context)
{
	return receive_any(fid, MSG(iov, desc, count, source, 0, 0, context),
			   rx_flags(fid, WEFT_UNTAGGED), WEFT_UNTAGGED);
}

static ssize_t urecvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return receive_any(fid, FROM_UNTAGGED(msg), flags, WEFT_UNTAGGED);
}

static ssize_t usend(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
		     fi_addr_t to, void *context)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, &desc), to, 0, 0, context),
			ofi_tx_flags(fid), WEFT_UNTAGGED);
}

static ssize_t usendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t to, void *context)
{
	return send_any(fid, MSG(iov, desc, count, to, 0, 0, context), ofi_tx_flags(fid),
			WEFT_UNTAGGED);
}

static ssize_t usendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return send_any(fid, FROM_UNTAGGED(msg), flags, WEFT_UNTAGGED);
}

static ssize_t uinject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, NULL), to), OFI_INJECT_CALL,
			WEFT_UNTAGGED);
}

static ssize_t usenddata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			 uint64_t data, fi_addr_t to, void *context)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, &desc), to, 0, 0, context, data),
			ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA, WEFT_UNTAGGED);
}

static ssize_t uinjectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			   fi_addr_t to)
{
	return send_any(fid, MSG(OFI_ONE(buffer, length, NULL), to, 0, 0, NULL, data),
			OFI_INJECT_CALL | FI_REMOTE_CQ_DATA, WEFT_UNTAGGED);
}

struct fi_ops_msg ofi_message_ops = {
	.size = sizeof(ofi_message_ops),
	.recv = urecv,
	.recvv = urecvv,
	.recvmsg = urecvmsg,
	.send = usend,
	.sendv = usendv,
	.sendmsg = usendmsg,
	.inject = uinject,
	.senddata = usenddata,
	.injectdata = uinjectdata,
};
