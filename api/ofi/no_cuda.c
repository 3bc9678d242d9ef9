/* In place of cuda.c, in a build without CUDA. */
#include "hmem.h"

const char *ofi_cuda_missing(void)
{
	return "this weft was built without CUDA";
}

bool ofi_cuda_was_loaded(void)
{
	return false;
}

bool ofi_cuda_holds(const void *address)
{
	(void)address;
	return false;
}

int ofi_cuda_read(void *to, struct iovec from)
{
	(void)to, (void)from;
	return -FI_ENODEV;
}

int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation)
{
	(void)start, (void)declared, (void)allocation;
	return -FI_ENODEV;
}
