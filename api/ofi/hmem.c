/* The descriptors of a post, on an endpoint with FI_HMEM. */
#include "hmem.h"

char ofi_gpu_descriptor;

bool ofi_any_on_gpu(void **desc, size_t count)
{
	for (size_t i = 0; desc && i < count; i++)
		if (desc[i] == &ofi_gpu_descriptor)
			return true;
	return false;
}

int ofi_check_gpu_buffers(const struct iovec *iov, void **desc, size_t count, bool inject)
{
	bool on_gpu = false, on_host = false;

	for (size_t i = 0; iov && i < count; i++) {
		on_gpu |= iov[i].iov_len && desc[i] == &ofi_gpu_descriptor;
		on_host |= iov[i].iov_len && desc[i] != &ofi_gpu_descriptor;
	}
	if (!on_gpu)
		return 0;
	if (on_host)
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				"the buffers of a post must be all on a GPU, or all on the host\n");
	if (inject)
		return ofi_fail(-FI_EOPNOTSUPP, FI_LOG_EP_DATA,
				"FI_INJECT takes host memory only\n");
	return WEFT_DEVICE;
}
