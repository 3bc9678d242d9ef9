/*
 * FI_HMEM. A buffer's descriptor says whether it is on a GPU. About a buffer that has none, a
 * domain without FI_MR_HMEM asks the driver.
 */
#ifndef WEFT_OFI_HMEM_H
#define WEFT_OFI_HMEM_H

#include "provider.h"

/* cuda.c, or no_cuda.c */

/* Why FI_HMEM cannot be offered, or NULL. It loads the driver, and does not initialise it. */
const char *ofi_cuda_missing(void);
/* Had the program loaded the driver before that? */
bool ofi_cuda_was_loaded(void);
bool ofi_cuda_holds(const void *address);
/* Blocks until the bytes are on the host. */
int ofi_cuda_read(void *to, struct iovec from);
/*
 * Sets @allocation to the GPU allocation in which a region at @start begins. It stays empty for
 * host memory. If the program has @declared the memory as CUDA's, the driver must know it.
 */
int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation);

/* hmem.c */

/* Its address is the descriptor of every GPU region, so no descriptor is ever dereferenced. */
extern char ofi_gpu_descriptor;

/* For an endpoint with FI_HMEM. */
OFI_INLINE bool ofi_is_on_gpu(const struct ofi_endpoint *endpoint, const void *buffer,
			      size_t length, const void *desc)
{
	if (desc)
		return desc == &ofi_gpu_descriptor && length;
	return endpoint->asks_driver && length && ofi_cuda_holds(buffer);
}

int ofi_hmem_flag(const struct ofi_endpoint *endpoint, const struct iovec *iov, void **desc,
		  size_t count);

/*
 * weft's flag for the buffers of a post, 0 or WEFT_DEVICE; or else a negative code. Without
 * FI_HMEM, a program may pass anything for @desc.
 */
OFI_INLINE int ofi_memory_flag(const struct ofi_endpoint *endpoint, const struct iovec *iov,
			       void **desc, size_t count)
{
	return unlikely(endpoint->caps & FI_HMEM) ? ofi_hmem_flag(endpoint, iov, desc, count) : 0;
}

/* weft injects from the host only. */
struct ofi_bounce {
	struct iovec iov;
	char bytes[WEFT_INJECT_MAX];
};

int ofi_bounce_fill(struct ofi_bounce *bounce, const struct iovec *on_gpu, size_t count);

#endif
