#include "device.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../cuda/driver/standin.h"
#include "../../cuda/load.h"
#include "driver_calls.h"

#define MUST(call) ((call) ? die(#call) : (void)0)

CUcontext primary_context;

static void die(const char *why)
{
	fprintf(stderr, "the tests' GPU memory: %s\n", why);
	abort();
}

__attribute__((constructor)) static void start(void)
{
	const char *refusal = load_driver();

	if (refusal)
		die(refusal);
	MUST(driver.cuDevicePrimaryCtxRetain(&primary_context, 0));
	MUST(driver.cuCtxPushCurrent(primary_context));
}

static void *allocate(size_t size)
{
	CUdeviceptr address;

	MUST(driver.cuMemAlloc(&address, size));
	return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static void release(void *memory)
{
	MUST(driver.cuMemFree((uintptr_t)memory));
}

static bool holds(const void *address)
{
	CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
	unsigned type = 0;

	MUST(cuPointerGetAttributes(1, &asked, (void *[]){&type}, (uintptr_t)address));
	return type == CU_MEMORYTYPE_DEVICE;
}

static void copy(void *to, const void *from, size_t size)
{
	char *between = malloc(size + 1);

	MUST(!between);
	if (size && holds(from))
		MUST(driver.cuMemcpyDtoH(between, (uintptr_t)from, size));
	else
		memcpy(between, from, size);
	if (size && holds(to))
		MUST(driver.cuMemcpyHtoD((uintptr_t)to, between, size) ||
		     driver.cuStreamSynchronize(NULL));
	else
		memcpy(to, between, size);
	free(between);
}

static long misuses(void)
{
	const struct standin_controls *standin = dlsym(driver.library, STANDIN_SYMBOL);

	return standin->counts().misuses;
}

const struct device_calls mpi_device = {allocate, release, copy, holds, misuses};
