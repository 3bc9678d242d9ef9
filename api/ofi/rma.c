/* Reads and writes. weft completes each once it has taken effect, which meets every completion
 * level. */
#include "complete.h"

#define READ_FLAGS (OFI_TX_OP_FLAGS | FI_MORE | FI_FENCE)
#define WRITE_FLAGS (READ_FLAGS | FI_REMOTE_CQ_DATA | OFI_NO_ENTRY)

static ssize_t post(struct ofi_endpoint *endpoint, struct weft_rma rma, uint64_t flags,
		    uint64_t direction)
{
	struct ofi_copy *copy = NULL;
	void *context = rma.context;
	struct iovec whole;

	if (flags & OFI_NO_ENTRY) {
		rma.flags |= WEFT_INJECT;
	} else if ((flags & FI_INJECT) && direction == FI_WRITE) {
		int err = ofi_copy_inject(endpoint, rma.iov, rma.iov_count, flags,
					  FI_RMA | FI_WRITE, context, &copy, &whole);

		if (err)
			return err;
		rma.iov = &whole;
		rma.iov_count = 1;
		rma.counter = NULL;
		rma.context = copy;
		rma.callback = ofi_report_copy;
	} else if (!ofi_wants_entry(&endpoint->tx, flags)) {
		rma.flags |= WEFT_SILENT;
	}
	int err = direction == FI_WRITE ? weft_writemsg(endpoint->weft, &rma)
					: weft_readmsg(endpoint->weft, &rma);

	if (!err)
		return 0;
	free(copy);
	return ofi_post_refused(endpoint, err, flags, FI_RMA | direction, context);
}

OFI_INLINE ssize_t begin(struct ofi_endpoint *endpoint, const struct fi_msg_rma *msg,
			 uint64_t flags, uint64_t direction, uint32_t memory)
{
	ssize_t err = ofi_transmit_begin(endpoint, msg->addr, flags,
					 direction == FI_WRITE ? WRITE_FLAGS : READ_FLAGS,
					 msg->iov_count);
	struct weft_rma rma = {
		.iov = msg->msg_iov,
		.iov_count = (uint32_t)msg->iov_count,
		.peer = ofi_peer(msg->addr),
		.key = msg->rma_iov->key,
		.address = msg->rma_iov->addr,
		.imm = msg->data,
		.flags = memory | (flags & FI_REMOTE_CQ_DATA ? WEFT_IMM : 0) |
			 (flags & FI_MORE ? WEFT_MORE : 0),
		.counter = direction == FI_WRITE ? &endpoint->writes.value : &endpoint->reads.value,
		.context = msg->context,
	};

	return err ? err : ofi_leave(endpoint->domain, post(endpoint, rma, flags, direction));
}

static OFI_NOINLINE ssize_t inject_from_gpu(struct ofi_endpoint *endpoint, struct fi_msg_rma msg,
					    uint64_t flags)
{
	struct ofi_bounce bounce;
	int err = ofi_bounce_fill(&bounce, msg.msg_iov, msg.iov_count);

	msg.msg_iov = &bounce.iov;
	msg.iov_count = 1;
	return err ? err : begin(endpoint, &msg, flags, FI_WRITE, 0);
}

static ssize_t transfer(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
			uint64_t direction)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;

	if (msg->rma_iov_count != 1 || !msg->rma_iov)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA, "the peer's side must be one range\n");
	int memory = ofi_memory_flag(endpoint, msg->msg_iov, msg->desc, msg->iov_count);

	if (memory < 0)
		return memory;
	if (memory && (flags & FI_INJECT) && direction == FI_WRITE)
		return inject_from_gpu(endpoint, *msg, flags);
	return begin(endpoint, msg, flags, direction, (uint32_t)memory);
}

/* libfabric's calls, each a wrapper of the general post. The local buffers give the length. */

#define AT(address, key) (&(struct fi_rma_iov){address, 0, key}), 1
#define MSG(...) (&(struct fi_msg_rma){__VA_ARGS__})

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return transfer(fid, MSG(OFI_ONE(buffer, length, &desc), peer, AT(address, key), context),
			ofi_tx_flags(fid), FI_READ);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer(fid, MSG(iov, desc, count, peer, AT(address, key), context),
			ofi_tx_flags(fid), FI_READ);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, msg, flags, FI_READ);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer(fid, MSG(OFI_ONE(buffer, length, &desc), peer, AT(address, key), context),
			ofi_tx_flags(fid), FI_WRITE);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer(fid, MSG(iov, desc, count, peer, AT(address, key), context),
			ofi_tx_flags(fid), FI_WRITE);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, msg, flags, FI_WRITE);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return transfer(fid, MSG(OFI_ONE(buffer, length, NULL), peer, AT(address, key)),
			OFI_INJECT_CALL, FI_WRITE);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return transfer(fid,
			MSG(OFI_ONE(buffer, length, &desc), peer, AT(address, key), context, data),
			ofi_tx_flags(fid) | FI_REMOTE_CQ_DATA, FI_WRITE);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return transfer(fid, MSG(OFI_ONE(buffer, length, NULL), peer, AT(address, key), NULL, data),
			OFI_INJECT_CALL | FI_REMOTE_CQ_DATA, FI_WRITE);
}

struct fi_ops_rma ofi_rma_ops = {
	.size = sizeof(ofi_rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
