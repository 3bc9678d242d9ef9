/*
 * FI_HMEM. The provider requires FI_MR_HMEM, so a buffer's descriptor says whether it is on a GPU,
 * and no post has to ask the driver.
 */
#ifndef WEFT_OFI_HMEM_H
#define WEFT_OFI_HMEM_H

#include "provider.h"

/* hmem.c */

/* Its address is the descriptor of every GPU region, so no descriptor is ever dereferenced. */
extern char ofi_gpu_descriptor;

/* Of @count descriptors, for which NULL is allowed. */
bool ofi_any_on_gpu(void **desc, size_t count);
/* Returns WEFT_DEVICE, or an error if weft cannot take these buffers, of which one is on a GPU. */
int ofi_check_gpu_buffers(const struct iovec *iov, void **desc, size_t count, bool inject);

/* Without FI_HMEM, a program may pass anything as its array of descriptors. */
OFI_INLINE bool ofi_names_gpu(const struct ofi_endpoint *endpoint, void **desc, size_t count)
{
	return unlikely(endpoint->caps & FI_HMEM) && count <= WEFT_IOV_MAX &&
	       ofi_any_on_gpu(desc, count);
}

/* weft's flag for the buffers of a post: 0 or WEFT_DEVICE. Or else a negative code. */
OFI_INLINE int ofi_memory_flag(const struct ofi_endpoint *endpoint, const struct iovec *iov,
			       void **desc, size_t count, bool inject)
{
	return ofi_names_gpu(endpoint, desc, count)
		       ? ofi_check_gpu_buffers(iov, desc, count, inject)
		       : 0;
}

/* cuda.c, or no_cuda.c */

/* Why FI_HMEM cannot be offered, or NULL. It loads the driver, and does not initialise it. */
const char *ofi_cuda_missing(void);
/*
 * Sets @allocation to the GPU allocation in which a region at @start begins. It stays empty for
 * host memory. If the program has @declared the memory as CUDA's, the driver must know it.
 */
int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation);

#endif
