#include "gpu.h"

#include <dlfcn.h>
#include <string.h>

#include "team.h"

/* Declared here, so that the command builds without cuda.h. Device pointers have 64 bits. */
static struct {
	int (*init)(unsigned flags);
	int (*get_count)(int *count);
	int (*get_address)(char *text, int size, int device);
	int (*retain_context)(void **context, int device);
	int (*push_context)(void *context);
	int (*allocate)(void **start, size_t size);
	int (*release)(void *start);
	int (*copy_in)(void *to, const void *from, size_t size);
	int (*copy_out)(void *to, const void *from, size_t size);
	int (*synchronize)(void *stream);
} driver;

static bool find(void *library, const char *name, void *function)
{
	void *symbol = dlsym(library, name);

	memcpy(function, &symbol, sizeof(symbol));
	return symbol;
}

static int gpu_named_in(const char *detail)
{
	char address[32];
	int count = 0;

	driver.get_count(&count);
	for (int gpu = 0; gpu < count && !driver.get_address(address, sizeof(address), gpu);
	     gpu++) {
		/* The domain may have more digits here than in sysfs. */
		const char *colon = strchr(address, ':');

		if (colon && colon - address >= 4 && strcasestr(detail, colon - 4))
			return gpu;
	}
	return 0;
}

const char *gpu_open(const char *detail, int *gpu)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;

	if (!library)
		return "there is no CUDA driver";
	if (!find(library, "cuInit", &driver.init) ||
	    !find(library, "cuDeviceGetCount", &driver.get_count) ||
	    !find(library, "cuDeviceGetPCIBusId", &driver.get_address) ||
	    !find(library, "cuDevicePrimaryCtxRetain", &driver.retain_context) ||
	    !find(library, "cuCtxPushCurrent_v2", &driver.push_context) ||
	    !find(library, "cuMemAlloc_v2", &driver.allocate) ||
	    !find(library, "cuMemFree_v2", &driver.release) ||
	    !find(library, "cuMemcpyHtoD_v2", &driver.copy_in) ||
	    !find(library, "cuMemcpyDtoH_v2", &driver.copy_out) ||
	    !find(library, "cuStreamSynchronize", &driver.synchronize))
		return "the CUDA driver is too old";
	if (driver.init(0) || driver.retain_context(&context, *gpu = gpu_named_in(detail)) ||
	    driver.push_context(context))
		return "the CUDA driver has no GPU to use";
	return NULL;
}

static void check(int result, const char *what)
{
	if (result)
		die("%s: CUDA error %d", what, result);
}

void *gpu_allocate(size_t size)
{
	void *start;

	check(driver.allocate(&start, size), "allocating GPU memory");
	return start;
}

void gpu_release(void *start)
{
	check(driver.release(start), "freeing GPU memory");
}

void gpu_copy_in(void *to, const void *from, size_t size)
{
	check(driver.copy_in(to, from, size), "copying to the GPU");
	/* From pageable memory, the copy returns once the driver has the bytes. */
	check(driver.synchronize(NULL), "copying to the GPU");
}

void gpu_copy_out(void *to, const void *from, size_t size)
{
	check(driver.copy_out(to, from, size), "copying from the GPU");
}
