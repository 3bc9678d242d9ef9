/* What the provider needs of the CUDA driver. It never initialises it: that is the program's to do.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include "hmem.h"

#define LIBRARY "libcuda.so.1"
/* Of every CUDA allocation. */
#define ALIGNMENT 256

/* The header renames some of these to their current versions, fields and symbols alike. */
#define CALLS(X)                                                                                   \
	X(cuCtxGetCurrent)                                                                         \
	X(cuPointerGetAttributes)                                                                  \
	X(cuDeviceGet)                                                                             \
	X(cuDevicePrimaryCtxRetain)                                                                \
	X(cuCtxPushCurrent)                                                                        \
	X(cuCtxPopCurrent)                                                                         \
	X(cuMemcpyDtoH)
#define QUOTE(name) #name

static struct {
#define FIELD(name) __typeof__(name) *(name);
	CALLS(FIELD)
#undef FIELD
} driver;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool was_loaded, is_complete;
static _Atomic bool is_initialised;

struct place {
	unsigned type; /* 0 if the driver does not know the memory. */
	int gpu;
	struct iovec allocation; /* Empty unless it is on a GPU. */
};

static void load(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);

	was_loaded = library;
	if (!library && !(library = dlopen(LIBRARY, RTLD_NOW)))
		return;
#define FIND(name) &&(driver.name = dlsym(library, QUOTE(name)))
	is_complete = true CALLS(FIND);
#undef FIND
}

/*
 * Open MPI asks for FI_HMEM in every job. cuInit() would slow those down, and fix
 * CUDA_VISIBLE_DEVICES before the program has chosen its GPU.
 */
const char *ofi_cuda_missing(void)
{
	pthread_once(&once, load);
	return is_complete ? NULL : LIBRARY " cannot be loaded";
}

bool ofi_cuda_was_loaded(void)
{
	return was_loaded;
}

static bool is_in_use(void)
{
	CUcontext context;

	if (!is_initialised && !driver.cuCtxGetCurrent(&context))
		is_initialised = true;
	return is_initialised;
}

static struct place locate(const char *start)
{
	CUpointer_attribute asked[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
	struct place place = {0};
	CUdeviceptr base = 0;
	size_t size = 0;
	void *answers[] = {&place.type, &place.gpu, &base, &size};

	if (!is_in_use() ||
	    driver.cuPointerGetAttributes(OFI_COUNT(asked), asked, answers, (uintptr_t)start))
		return (struct place){0};
	if (place.type == CU_MEMORYTYPE_DEVICE)
		place.allocation = (struct iovec){(char *)start - ((uintptr_t)start - base), size};
	return place;
}

bool ofi_cuda_holds(const void *address)
{
	return locate(address).type == CU_MEMORYTYPE_DEVICE;
}

/* Like weft, it keeps the primary context for good: the last release would free all its memory. */
static CUresult enter_gpu(int gpu)
{
	static _Atomic(CUcontext) contexts[64];
	CUdevice device;
	CUresult result;

	if ((unsigned)gpu >= OFI_COUNT(contexts))
		return CUDA_ERROR_INVALID_DEVICE;
	CUcontext context = contexts[gpu];

	if (!context && ((result = driver.cuDeviceGet(&device, gpu)) ||
			 (result = driver.cuDevicePrimaryCtxRetain(&context, device))))
		return result;
	contexts[gpu] = context;
	return driver.cuCtxPushCurrent(context);
}

int ofi_cuda_read(void *to, struct iovec from)
{
	struct place place = locate(from.iov_base);
	size_t offset = (uintptr_t)from.iov_base - (uintptr_t)place.allocation.iov_base;
	CUcontext ours;

	if (!place.allocation.iov_len || from.iov_len > place.allocation.iov_len - offset)
		return ofi_fail(-FI_EINVAL, FI_LOG_EP_DATA,
				"%zu bytes at %p are not inside a GPU allocation\n", from.iov_len,
				from.iov_base);
	CUresult result = enter_gpu(place.gpu);

	if (!result) {
		result = driver.cuMemcpyDtoH(to, (uintptr_t)from.iov_base, from.iov_len);
		driver.cuCtxPopCurrent(&ours);
	}
	return result ? ofi_fail(-FI_EIO, FI_LOG_EP_DATA, "a GPU copy failed with CUDA error %d\n",
				 (int)result)
		      : 0;
}

int ofi_cuda_find(const char *start, bool declared, struct iovec *allocation)
{
	size_t page = (size_t)getpagesize(), span = (uintptr_t)start % page ? 1 : page;
	struct place place = {0};

	/*
	 * Up to 5.0.8, Open MPI's btl/ofi rounds a start down to a page, and then asks what memory
	 * that is. So it takes a GPU buffer for host memory if nothing is allocated at the page's
	 * start.
	 */
	for (size_t offset = 0; !place.type && offset < span; offset += ALIGNMENT)
		place = locate(start + offset);
	*allocation = place.allocation;
	return place.type || !declared
		       ? 0
		       : ofi_fail(-FI_EINVAL, FI_LOG_MR, "%p is not CUDA memory\n", start);
}
