/* What the provider asks the CUDA driver: whether it is there, and what a region's memory is. */
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include "hmem.h"

/* Of every CUDA allocation. */
#define ALIGNMENT 256

static pthread_once_t once = PTHREAD_ONCE_INIT;
static __typeof__(cuCtxGetCurrent) *get_context;
static __typeof__(cuPointerGetAttributes) *get_attributes;

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return;
	get_context = dlsym(library, "cuCtxGetCurrent");
	get_attributes = dlsym(library, "cuPointerGetAttributes");
}

/*
 * Open MPI asks for FI_HMEM in every job. cuInit() would slow those down, and fix
 * CUDA_VISIBLE_DEVICES before the program has chosen its GPU.
 */
const char *ofi_cuda_missing(void)
{
	pthread_once(&once, load);
	return get_context && get_attributes ? NULL : "libcuda.so.1 cannot be loaded";
}

/* Returns the type of the memory, or 0 if the driver does not know it. */
static unsigned locate(const char *start, struct iovec *allocation)
{
	CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
				       CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
				       CU_POINTER_ATTRIBUTE_RANGE_SIZE};
	unsigned type = 0;
	CUdeviceptr base = 0;
	size_t size = 0;

	if (get_attributes(OFI_COUNT(asked), asked, (void *[]){&type, &base, &size},
			   (uintptr_t)start))
		return 0;
	if (type == CU_MEMORYTYPE_DEVICE)
		*allocation = (struct iovec){(char *)start - ((uintptr_t)start - base), size};
	return type;
}

int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation)
{
	size_t page = (size_t)getpagesize();
	CUcontext context;
	/* This fails until somebody has initialised the driver. */
	bool in_use = !get_context(&context), known = in_use && locate(start, allocation);

	/*
	 * Open MPI rounds a buffer's start down to a page, and only then asks what memory that is.
	 * So it calls a GPU buffer host memory if nothing is allocated at the start of its page.
	 */
	for (size_t offset = ALIGNMENT;
	     in_use && !known && !((uintptr_t)start % page) && offset < page; offset += ALIGNMENT)
		known = locate(start + offset, allocation);
	return known || !declared
		       ? 0
		       : ofi_fail(-FI_EINVAL, FI_LOG_MR, "%p is not CUDA memory\n", start);
}
