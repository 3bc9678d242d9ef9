/* The CUDA driver, loaded when a GPU buffer is first named. */
#ifndef WEFT_MEM_CUDA_H
#define WEFT_MEM_CUDA_H

#include <cuda.h>

#include "mem/kind.h"

#define WEFT_CUDA_LIBRARY "libcuda.so.1"

/* What older headers lack. The driver may have it all the same. */
#if CUDA_VERSION < 11070
#define CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED ((CUdevice_attribute)124)
#define CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD 1
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr start, size_t size, int type,
				       unsigned long long flags);
#endif
#if CUDA_VERSION < 12080
#define CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE 1
#endif

/* CUDA 11.1 has these. */
#define WEFT_CUDA_CALLS(X)                                                                         \
	X(cuInit)                                                                                  \
	X(cuGetErrorName)                                                                          \
	X(cuDeviceGetCount)                                                                        \
	X(cuDeviceGetAttribute)                                                                    \
	X(cuDeviceGetPCIBusId)                                                                     \
	X(cuDeviceGet)                                                                             \
	X(cuDevicePrimaryCtxRetain)                                                                \
	X(cuCtxPushCurrent)                                                                        \
	X(cuCtxPopCurrent)                                                                         \
	X(cuThreadExchangeStreamCaptureMode)                                                       \
	X(cuPointerGetAttributes)                                                                  \
	X(cuPointerSetAttribute)                                                                   \
	X(cuIpcGetMemHandle)                                                                       \
	X(cuIpcOpenMemHandle)                                                                      \
	X(cuIpcCloseMemHandle)                                                                     \
	X(cuMemGetAddressRange)                                                                    \
	X(cuMemRetainAllocationHandle)                                                             \
	X(cuMemGetAllocationPropertiesFromHandle)                                                  \
	X(cuMemExportToShareableHandle)                                                            \
	X(cuMemImportFromShareableHandle)                                                          \
	X(cuMemRelease)                                                                            \
	X(cuMemAddressReserve)                                                                     \
	X(cuMemAddressFree)                                                                        \
	X(cuMemMap)                                                                                \
	X(cuMemSetAccess)                                                                          \
	X(cuMemUnmap)                                                                              \
	X(cuMemHostAlloc)                                                                          \
	X(cuMemFreeHost)                                                                           \
	X(cuMemcpyDtoH)                                                                            \
	X(cuMemcpyHtoD)                                                                            \
	X(cuMemcpyDtoDAsync)                                                                       \
	X(cuMemcpyDtoHAsync)                                                                       \
	X(cuMemcpyHtoDAsync)                                                                       \
	X(cuStreamCreate)                                                                          \
	X(cuStreamDestroy)                                                                         \
	X(cuStreamSynchronize)                                                                     \
	X(cuStreamAddCallback)                                                                     \
	X(cuEventCreate)                                                                           \
	X(cuEventDestroy)                                                                          \
	X(cuEventRecord)                                                                           \
	X(cuEventQuery)                                                                            \
	X(cuEventSynchronize)

/* NULL where the driver is too old. */
#define WEFT_CUDA_NEWER_CALLS(X) X(cuMemGetHandleForAddressRange)

/* The header renames some of these to their current versions, fields and symbols alike. */
struct weft_cuda_driver {
#define WEFT_CUDA_FIELD(name) __typeof__(name) *(name);
	WEFT_CUDA_CALLS(WEFT_CUDA_FIELD)
	WEFT_CUDA_NEWER_CALLS(WEFT_CUDA_FIELD)
#undef WEFT_CUDA_FIELD
};

/* Filled in once weft_cuda_load() has succeeded, as it has once any buffer has been located. */
extern struct weft_cuda_driver weft_cuda;

extern const struct weft_copy_engine weft_cuda_engine;

int weft_cuda_load(void);
/* Stores the address of @symbol in the function pointer at @call. Returns whether there is one. */
bool weft_cuda_find(void *library, const char *symbol, void *call);
#define WEFT_CUDA_QUOTE(name) #name
#define WEFT_CUDA_FIND(library, name, call) weft_cuda_find(library, WEFT_CUDA_QUOTE(name), call)

/* Makes a descriptor from the driver one for weft_fd_close(). Returns it, or an error. */
int weft_cuda_keep_fd(int fd);

const char *weft_cuda_error_name(CUresult result);
/* Returns 0, or -EIO with the message recorded. */
int weft_cuda_check(CUresult result, const char *call);
#define WEFT_CUDA(call, ...) weft_cuda_check(weft_cuda.call(__VA_ARGS__), #call)

/*
 * Between these two, which do not nest, the thread uses the GPU's primary context, and its calls
 * leave the application's graph captures alone. The second returns @result.
 */
int weft_cuda_enter(int gpu);
int weft_cuda_leave(int result);

/* What the driver says of an address. */
struct weft_cuda_pointer {
	bool is_on_gpu;
	bool has_extents; /* The range is only reserved, and may have gaps. */
	int gpu;
	uint64_t id;
	uint64_t base, size;
	bool is_managed;
};

int weft_cuda_describe(uint64_t address, struct weft_cuda_pointer *pointer);
/* The same for a buffer, which must be within the range of a GPU. It loads the driver. */
int weft_cuda_find_buffer(const void *start, size_t length, struct weft_cuda_pointer *pointer);
/* For one without extents. Returns 0. */
int weft_cuda_whole(const struct weft_cuda_pointer *pointer, struct weft_allocation *found);
int weft_cuda_choose_gpu(const void *buffer);

/* mem/cuda_vmm.c: weft_cuda_kind's locate() and lives() for a range of extents. */

/* In the generation of such a range. */
#define WEFT_CUDA_OF_EXTENTS (UINT64_C(1) << 63)

int weft_cuda_locate_extents(const void *start, size_t length,
			     const struct weft_cuda_pointer *pointer,
			     struct weft_allocation *found);
bool weft_cuda_extents_live(uint64_t base, uint64_t generation);

#endif
