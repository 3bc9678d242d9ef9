/* An endpoint's options and default flags, and cancelling. */
#include "provider.h"

/* Of libfabric 1.18, which the oldest headers lack. */
#define OPT_CUDA_API_PERMITTED 10
/* Of libfabric 1.21 and later. Each kind has four. */
#define OPT_MAX_MSG_SIZE 12
#define OPT_INJECT_MSG_SIZE 16
#define OPT_LAST_SIZE 19

/* The limit that option @name stands for, or 0 if it is none. */
static size_t limit_of(int name)
{
	if (name < OPT_MAX_MSG_SIZE || name > OPT_LAST_SIZE)
		return 0;
	return name < OPT_INJECT_MSG_SIZE ? WEFT_MESSAGE_MAX : WEFT_INJECT_MAX;
}

static bool is_known(int level, int name)
{
	return level == FI_OPT_ENDPOINT && (name == FI_OPT_MIN_MULTI_RECV || limit_of(name));
}

static bool has_hmem_options(const struct fid *fid, int level)
{
	return level == FI_OPT_ENDPOINT && (((const struct ofi_endpoint *)fid)->caps & FI_HMEM);
}

static int get_p2p(const struct ofi_endpoint *endpoint, void *out, size_t *size)
{
	size_t room = *size;

	*size = sizeof(int);
	if (room < sizeof(int))
		return -FI_ETOOSMALL;
	*(int *)out = endpoint->hmem_p2p;
	return 0;
}

static int set_p2p(struct ofi_endpoint *endpoint, const int *mode, size_t size)
{
	if (!mode || size != sizeof(*mode) || *mode < 0 || *mode > FI_HMEM_P2P_DISABLED)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL,
				"FI_OPT_FI_HMEM_P2P is an int, with one of FI_HMEM_P2P_*\n");
	if (*mode != FI_HMEM_P2P_ENABLED && *mode != FI_HMEM_P2P_PREFERRED)
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				"weft chooses for each transfer whether it goes peer to peer\n");
	endpoint->hmem_p2p = *mode;
	return 0;
}

static int permit_cuda_api(const bool *permitted, size_t size)
{
	if (!permitted || size != sizeof(*permitted))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL,
				"FI_OPT_CUDA_API_PERMITTED is a bool\n");
	return *permitted ? 0
			  : ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_CTRL,
				     "weft calls the CUDA driver for every GPU buffer\n");
}

static int endpoint_getopt(struct fid *fid, int level, int name, void *out, size_t *size)
{
	size_t room = *size;

	if (name == FI_OPT_FI_HMEM_P2P && has_hmem_options(fid, level))
		return get_p2p((struct ofi_endpoint *)fid, out, size);
	if (!is_known(level, name))
		return -FI_ENOPROTOOPT;
	*size = sizeof(size_t);
	if (room < sizeof(size_t))
		return -FI_ETOOSMALL;
	*(size_t *)out = name == FI_OPT_MIN_MULTI_RECV
				 ? ((struct ofi_endpoint *)fid)->min_multi_recv
				 : limit_of(name);
	return 0;
}

static int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
	if (name == FI_OPT_FI_HMEM_P2P && has_hmem_options(fid, level))
		return set_p2p((struct ofi_endpoint *)fid, value, size);
	if (name == OPT_CUDA_API_PERMITTED && has_hmem_options(fid, level))
		return permit_cuda_api(value, size);
	if (!is_known(level, name))
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(size_t))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "option %d is a size_t\n", name);
	if (name == FI_OPT_MIN_MULTI_RECV)
		((struct ofi_endpoint *)fid)->min_multi_recv = *(const size_t *)value;
	else if (*(const size_t *)value > limit_of(name))
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "option %d cannot be above %zu\n", name,
				limit_of(name));
	return 0;
}

int ofi_control_op_flags(struct ofi_endpoint *endpoint, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "give either FI_TRANSMIT or FI_RECV\n");
	struct ofi_side *side = direction == FI_RECV ? &endpoint->rx : &endpoint->tx;

	if (!set) {
		*flags = side->op_flags;
		return 0;
	}
	if (*flags & ~(direction | (direction == FI_RECV ? OFI_RX_OP_FLAGS : OFI_TX_OP_FLAGS)))
		return ofi_fail(-FI_EBADFLAGS, FI_LOG_EP_CTRL, "those cannot be default flags\n");
	side->op_flags = *flags & ~direction;
	ofi_choose_tagged_calls(endpoint);
	return 0;
}

static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct ofi_endpoint *endpoint = (struct ofi_endpoint *)fid;

	if (!endpoint->weft)
		return ofi_fail(-FI_EOPBADSTATE, FI_LOG_EP_CTRL, "the endpoint is not enabled\n");
	/* It would name every operation that has no context. */
	if (!context)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_CTRL, "a cancel needs a context\n");
	ofi_enter(endpoint->domain);
	return ofi_leave(
		endpoint->domain,
		ofi_result(weft_cancel(endpoint->weft, context, WEFT_UNSTARTED), FI_LOG_EP_CTRL));
}

struct fi_ops_ep ofi_endpoint_ops = {
	.size = sizeof(ofi_endpoint_ops),
	.cancel = endpoint_cancel,
	.getopt = endpoint_getopt,
	.setopt = endpoint_setopt,
	.tx_ctx = OFI_UNSUPPORTED,
	.rx_ctx = OFI_UNSUPPORTED,
	.rx_size_left = OFI_UNSUPPORTED,
	.tx_size_left = OFI_UNSUPPORTED,
};
