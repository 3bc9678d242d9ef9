/* The CUDA driver, loaded when a GPU buffer is first named. */
#ifndef WEFT_MEM_CUDA_H
#define WEFT_MEM_CUDA_H

#include <cuda.h>

#include "mem/kind.h"

#define WEFT_CUDA_CALLS(X)                                                                         \
	X(cuInit)                                                                                  \
	X(cuGetErrorName)                                                                          \
	X(cuDeviceGet)                                                                             \
	X(cuDevicePrimaryCtxRetain)                                                                \
	X(cuCtxPushCurrent)                                                                        \
	X(cuCtxPopCurrent)                                                                         \
	X(cuThreadExchangeStreamCaptureMode)                                                       \
	X(cuPointerGetAttributes)                                                                  \
	X(cuIpcGetMemHandle)                                                                       \
	X(cuIpcOpenMemHandle)                                                                      \
	X(cuIpcCloseMemHandle)                                                                     \
	X(cuMemHostAlloc)                                                                          \
	X(cuMemFreeHost)                                                                           \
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

/* The header renames some of these to their current versions, fields and symbols alike. */
struct weft_cuda_driver {
#define WEFT_CUDA_FIELD(name) __typeof__(name) *(name);
	WEFT_CUDA_CALLS(WEFT_CUDA_FIELD)
#undef WEFT_CUDA_FIELD
};

/* Filled in once any buffer has been located. */
extern struct weft_cuda_driver weft_cuda;

extern const struct weft_copy_engine weft_cuda_engine;

/* Returns 0, or -EIO with the message recorded. */
int weft_cuda_check(CUresult result, const char *call);
#define WEFT_CUDA(call, ...) weft_cuda_check(weft_cuda.call(__VA_ARGS__), #call)

/*
 * Between these two, which do not nest, the thread uses the GPU's primary context, and its calls
 * leave the application's graph captures alone. The second returns @result.
 */
int weft_cuda_enter(int gpu);
int weft_cuda_leave(int result);

#endif
