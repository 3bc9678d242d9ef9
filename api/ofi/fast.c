/*
 * The tagged calls of a direct endpoint whose default flags ask for nothing special: no
 * count, and one call into weft. They are chosen when it is enabled, so nothing is asked here.
 */
#include "complete.h"

OFI_INLINE struct ofi_endpoint *enter(struct fid_ep *fid)
{
	ofi_enter(((struct ofi_endpoint *)fid)->domain);
	return (struct ofi_endpoint *)fid;
}

static OFI_NOINLINE ssize_t refused(struct ofi_endpoint *endpoint, int status, uint64_t flags,
				    uint64_t direction, void *context)
{
	return ofi_leave(endpoint->domain,
			 ofi_post_refused(endpoint, status, flags, direction | FI_TAGGED, context));
}

static OFI_FLATTEN ssize_t trecv(struct fid_ep *fid, void *buffer, size_t length,
				 void *desc OFI_UNUSED, fi_addr_t source, uint64_t tag,
				 uint64_t ignore, void *context)
{
	struct ofi_endpoint *endpoint = enter(fid);
	int err = weft_recv(endpoint->weft, ofi_peer(source | endpoint->any_source), buffer, length,
			    tag, ignore, context);

	return likely(!err) ? ofi_leave(endpoint->domain, 0)
			    : refused(endpoint, err, 0, FI_RECV, context);
}

static OFI_FLATTEN ssize_t tsend(struct fid_ep *fid, const void *buffer, size_t length,
				 void *desc OFI_UNUSED, fi_addr_t to, uint64_t tag, void *context)
{
	struct ofi_endpoint *endpoint = enter(fid);
	int err = weft_send(endpoint->weft, ofi_peer(to), buffer, length, tag, context);

	return likely(!err) ? ofi_leave(endpoint->domain, 0)
			    : refused(endpoint, err, 0, FI_SEND, context);
}

static OFI_FLATTEN ssize_t tinject(struct fid_ep *fid, const void *buffer, size_t length,
				   fi_addr_t to, uint64_t tag)
{
	struct ofi_endpoint *endpoint = enter(fid);
	int err = weft_inject(endpoint->weft, ofi_peer(to), buffer, length, tag);

	return likely(!err) ? ofi_leave(endpoint->domain, 0)
			    : refused(endpoint, err, OFI_INJECT_CALL, FI_SEND, NULL);
}

OFI_INLINE int send_with_data(struct ofi_endpoint *endpoint, const void *buffer, size_t length,
			      uint64_t data, fi_addr_t to, uint64_t tag, uint32_t flags,
			      void *context)
{
	struct iovec iov = {(void *)buffer, length};
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = ofi_peer(to),
			       .tag = tag,
			       .imm = data,
			       .flags = WEFT_IMM | flags,
			       .context = context};

	return weft_sendmsg(endpoint->weft, &msg);
}

static OFI_FLATTEN ssize_t tsenddata(struct fid_ep *fid, const void *buffer, size_t length,
				     void *desc OFI_UNUSED, uint64_t data, fi_addr_t to,
				     uint64_t tag, void *context)
{
	struct ofi_endpoint *endpoint = enter(fid);
	int err = send_with_data(endpoint, buffer, length, data, to, tag, 0, context);

	return likely(!err) ? ofi_leave(endpoint->domain, 0)
			    : refused(endpoint, err, 0, FI_SEND, context);
}

static OFI_FLATTEN ssize_t tinjectdata(struct fid_ep *fid, const void *buffer, size_t length,
				       uint64_t data, fi_addr_t to, uint64_t tag)
{
	struct ofi_endpoint *endpoint = enter(fid);
	int err = send_with_data(endpoint, buffer, length, data, to, tag, WEFT_INJECT, NULL);

	return likely(!err) ? ofi_leave(endpoint->domain, 0)
			    : refused(endpoint, err, OFI_INJECT_CALL, FI_SEND, NULL);
}

/* With FI_HMEM, a GPU buffer takes the general call, and any other the short one. */

#define CALL_FOR(desc, general, short_)                                                            \
	(ofi_is_on_gpu((struct ofi_endpoint *)fid, buffer, length, desc) ? ofi_tagged_ops.general  \
									 : (short_))

static ssize_t trecv_hmem(struct fid_ep *fid, void *buffer, size_t length, void *desc,
			  fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return CALL_FOR(desc, recv, trecv)(fid, buffer, length, desc, source, tag, ignore, context);
}

static ssize_t tsend_hmem(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			  fi_addr_t to, uint64_t tag, void *context)
{
	return CALL_FOR(desc, send, tsend)(fid, buffer, length, desc, to, tag, context);
}

static ssize_t tsenddata_hmem(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			      uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return CALL_FOR(desc, senddata, tsenddata)(fid, buffer, length, desc, data, to, tag,
						   context);
}

static ssize_t tinject_hmem(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
			    uint64_t tag)
{
	return CALL_FOR(NULL, inject, tinject)(fid, buffer, length, to, tag);
}

static ssize_t tinjectdata_hmem(struct fid_ep *fid, const void *buffer, size_t length,
				uint64_t data, fi_addr_t to, uint64_t tag)
{
	return CALL_FOR(NULL, injectdata, tinjectdata)(fid, buffer, length, data, to, tag);
}

void ofi_choose_tagged_calls(struct ofi_endpoint *endpoint)
{
	struct fi_ops_tagged *calls = &endpoint->tagged;
	const struct ofi_side *tx = &endpoint->tx, *rx = &endpoint->rx;
	bool hmem = endpoint->caps & FI_HMEM;

	*calls = ofi_tagged_ops;
	if (!endpoint->direct || (endpoint->counted & (FI_SEND | FI_RECV)))
		return;
	calls->inject = endpoint->asks_driver ? tinject_hmem : tinject;
	calls->injectdata = endpoint->asks_driver ? tinjectdata_hmem : tinjectdata;
	if (ofi_wants_entry(rx, rx->op_flags))
		calls->recv = hmem ? trecv_hmem : trecv;
	if (ofi_wants_entry(tx, tx->op_flags) && !ofi_level(tx->op_flags) &&
	    !(tx->op_flags & FI_INJECT)) {
		calls->send = hmem ? tsend_hmem : tsend;
		calls->senddata = hmem ? tsenddata_hmem : tsenddata;
	}
}
