/*
 * What Open MPI's accelerator/cuda calls beyond the stand-in driver. Being preloaded, these come
 * before the stand-in's for Open MPI. weft looks its calls up in the driver itself.
 */
#include "driver_calls.h"

#include <dlfcn.h>

#include "../../cuda/load.h"

#define STANDINS(name) ((__typeof__(name) *)dlsym(driver.library, #name))

static CUresult get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
	if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
		*(CUcontext *)value = primary_context;
	else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
		*(unsigned *)value = 0;
	else
		return STANDINS(cuPointerGetAttributes)(1, &attribute, &value, pointer);
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
				void **data, CUdeviceptr ptr)
{
	CUresult result = CUDA_SUCCESS;

	for (unsigned i = 0; i < numAttributes && !result; i++)
		result = get_attribute(data[i], attributes[i], ptr);
	return result;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	return get_attribute(data, attribute, ptr);
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
	get_attribute(pbase, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, dptr);
	get_attribute(psize, CU_POINTER_ATTRIBUTE_RANGE_SIZE, dptr);
	return *psize ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	CUcontext before;

	if (!driver.cuCtxGetCurrent(&before) && before)
		driver.cuCtxPopCurrent(&before);
	return ctx ? driver.cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

/* The stand-in has only streams that do not wait for the default one. */
CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
	return driver.cuStreamCreate(phStream, Flags | CU_STREAM_NON_BLOCKING);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	*pi = 0;
	return attrib == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
		       ? CUDA_SUCCESS
		       : STANDINS(cuDeviceGetAttribute)(pi, attrib, dev);
}

/* Pinning changes only how fast a copy is. */

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
	(void)p, (void)bytesize, (void)Flags;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p)
{
	(void)p;
	return CUDA_SUCCESS;
}

/* The program has no memory from cuMemCreate() or from a pool, so each of these is refused. */

static CUresult refuse(void)
{
	return CUDA_ERROR_INVALID_VALUE;
}

#define REFUSED(name) CUresult refused_##name(void) __asm__(#name) __attribute__((alias("refuse")))

REFUSED(cuMemRetainAllocationHandle);
REFUSED(cuMemGetAllocationPropertiesFromHandle);
REFUSED(cuMemGetAccess);
REFUSED(cuMemRelease);
REFUSED(cuMemPoolGetAccess);
