/* The driver as an application uses it. It is loaded late, so that a process can do without. */
#ifndef TESTS_CUDA_LOAD_H
#define TESTS_CUDA_LOAD_H

#include <cuda.h>

#define DRIVER_LIBRARY "libcuda.so.1"

#define DRIVER_CALLS(X)                                                                            \
	X(cuInit)                                                                                  \
	X(cuGetErrorName)                                                                          \
	X(cuDeviceGetCount)                                                                        \
	X(cuDeviceGetName)                                                                         \
	X(cuDeviceCanAccessPeer)                                                                   \
	X(cuDevicePrimaryCtxRetain)                                                                \
	X(cuDevicePrimaryCtxGetState)                                                              \
	X(cuCtxPushCurrent)                                                                        \
	X(cuCtxPopCurrent)                                                                         \
	X(cuCtxGetCurrent)                                                                         \
	X(cuMemAlloc)                                                                              \
	X(cuMemAllocManaged)                                                                       \
	X(cuMemFree)                                                                               \
	X(cuMemAddressReserve)                                                                     \
	X(cuMemAddressFree)                                                                        \
	X(cuMemCreate)                                                                             \
	X(cuMemRelease)                                                                            \
	X(cuMemMap)                                                                                \
	X(cuMemSetAccess)                                                                          \
	X(cuMemUnmap)                                                                              \
	X(cuMemHostAlloc)                                                                          \
	X(cuMemFreeHost)                                                                           \
	X(cuMemcpyHtoD)                                                                            \
	X(cuMemcpyDtoH)                                                                            \
	X(cuMemcpyHtoDAsync)                                                                       \
	X(cuIpcGetMemHandle)                                                                       \
	X(cuIpcOpenMemHandle)                                                                      \
	X(cuIpcCloseMemHandle)                                                                     \
	X(cuStreamCreate)                                                                          \
	X(cuStreamDestroy)                                                                         \
	X(cuStreamSynchronize)                                                                     \
	X(cuStreamBeginCapture)                                                                    \
	X(cuStreamEndCapture)

extern struct driver {
#define DRIVER_FIELD(name) __typeof__(name) *(name);
	DRIVER_CALLS(DRIVER_FIELD)
#undef DRIVER_FIELD
	void *library;
} driver;

/* Loads and initialises it. Returns NULL, or why there is no GPU. */
const char *load_driver(void);

#endif
