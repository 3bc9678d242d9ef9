/* In place of cuda.c, in a build without CUDA. */
#include "hmem.h"

const char *ofi_cuda_missing(void)
{
	return "this weft was built without CUDA";
}

int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation)
{
	(void)start, (void)declared, (void)allocation;
	return -FI_ENODEV;
}
