/* The buffers of a post, on an endpoint with FI_HMEM. */
#include "hmem.h"

char ofi_gpu_descriptor;

int ofi_hmem_flag(const struct ofi_endpoint *endpoint, const struct iovec *iov, void **desc,
		  size_t count)
{
	bool on_gpu = false, on_host = false;

	/* The post itself refuses these. */
	if (!iov || count > WEFT_IOV_MAX)
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (ofi_is_on_gpu(endpoint, iov[i].iov_base, iov[i].iov_len, desc ? desc[i] : NULL))
			on_gpu = true;
		else if (iov[i].iov_len)
			on_host = true;
	}
	if (on_gpu && on_host)
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				"the buffers of a post must be all on a GPU, or all on the host\n");
	return on_gpu ? WEFT_DEVICE : 0;
}

int ofi_bounce_fill(struct ofi_bounce *bounce, const struct iovec *on_gpu, size_t count)
{
	size_t size = 0;
	int err = 0;

	for (size_t i = 0; i < count && !err; size += on_gpu[i++].iov_len) {
		if (on_gpu[i].iov_len > sizeof(bounce->bytes) - size)
			return ofi_fail(-FI_EMSGSIZE, FI_LOG_EP_DATA,
					"an inject may have %d bytes at most\n", WEFT_INJECT_MAX);
		err = on_gpu[i].iov_len ? ofi_cuda_read(bounce->bytes + size, on_gpu[i]) : 0;
	}
	bounce->iov = (struct iovec){bounce->bytes, size};
	return err;
}
