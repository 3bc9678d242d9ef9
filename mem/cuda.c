/* GPU memory from CUDA, as a kind that peers map. */
#include "mem/cuda.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "reactor/fork.h"

_Static_assert(sizeof(CUipcMemHandle) == sizeof(((struct weft_mem_handle *)0)->ipc), "it fits");

struct weft_cuda_driver weft_cuda;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char refusal[256];  /* Why there is no driver, or "". */
static unsigned loaded_in; /* The fork generation. */
/* Retained for good: releasing the last hold would destroy the application's memory. */
static _Atomic(CUcontext) contexts[WEFT_GPUS_MAX];
static _Atomic int last_gpu = -1;
static _Thread_local CUstreamCaptureMode callers_mode;

const char *weft_cuda_error_name(CUresult result)
{
	const char *name = NULL;

	weft_cuda.cuGetErrorName(result, &name);
	return name ? name : "an unknown error";
}

int weft_cuda_check(CUresult result, const char *call)
{
	const char *name = NULL;

	if (result == CUDA_SUCCESS)
		return 0;
	weft_cuda.cuGetErrorName(result, &name);
	return name ? weft_fail(-EIO, "%s: %s", call, name)
		    : weft_fail(-EIO, "%s: CUDA error %d", call, (int)result);
}

/* The fork lock is not held over the driver's call, since its fork handlers take its own locks. */
int weft_cuda_keep_fd(int fd)
{
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	weft_fork_lock();
	fd = weft_fd_track(fd);
	weft_fork_unlock();
	return fd < 0 ? weft_fail_errno("keeping a descriptor for GPU memory") : fd;
}

bool weft_cuda_find(void *library, const char *symbol, void *call)
{
	void *address = dlsym(library, symbol);

	memcpy(call, &address, sizeof(address));
	return address;
}

static int load_calls(void)
{
#define ROW(name) {WEFT_CUDA_QUOTE(name), &weft_cuda.name},
	static const struct {
		const char *symbol;
		void *field;
	} calls[] = {WEFT_CUDA_CALLS(ROW)}, newer[] = {WEFT_CUDA_NEWER_CALLS(ROW)};
#undef ROW
	void *library = dlopen(WEFT_CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return weft_fail(-ENODEV, "%s", dlerror());
	for (size_t i = 0; i < WEFT_COUNT(calls); i++)
		if (!weft_cuda_find(library, calls[i].symbol, calls[i].field))
			return weft_fail(-ENODEV, WEFT_CUDA_LIBRARY " lacks %s: update the driver",
					 calls[i].symbol);
	for (size_t i = 0; i < WEFT_COUNT(newer); i++)
		weft_cuda_find(library, newer[i].symbol, newer[i].field);
	return WEFT_CUDA(cuInit, 0);
}

static void load(void)
{
	loaded_in = weft_fork_generation();
	if (WEFT_ABOVE_STANDARD_FDS(load_calls()))
		snprintf(refusal, sizeof(refusal), "%s", weft_error_text());
}

int weft_cuda_load(void)
{
	pthread_once(&once, load);
	if (refusal[0])
		return weft_fail(-ENODEV, "there is no CUDA driver: %s", refusal);
	if (loaded_in != weft_fork_generation())
		return weft_fail(
			-ENODEV,
			"CUDA was in use before this process was forked: fork first, or use exec");
	return 0;
}

int weft_cuda_enter(int gpu)
{
	CUcontext context = contexts[gpu];
	CUdevice handle;
	int err;

	if (!context) {
		if ((err = WEFT_CUDA(cuDeviceGet, &handle, gpu)) ||
		    (err = WEFT_ABOVE_STANDARD_FDS(
			     WEFT_CUDA(cuDevicePrimaryCtxRetain, &context, handle))))
			return err;
		contexts[gpu] = context;
	}
	if ((err = WEFT_CUDA(cuCtxPushCurrent, context)))
		return err;
	callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	weft_cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
	return 0;
}

int weft_cuda_leave(int result)
{
	CUcontext ours;

	weft_cuda.cuThreadExchangeStreamCaptureMode(&callers_mode);
	weft_cuda.cuCtxPopCurrent(&ours);
	return result;
}

int weft_cuda_describe(uint64_t address, struct weft_cuda_pointer *pointer)
{
	CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
				       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
				       CU_POINTER_ATTRIBUTE_BUFFER_ID,
				       CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
				       CU_POINTER_ATTRIBUTE_RANGE_SIZE,
				       CU_POINTER_ATTRIBUTE_IS_MANAGED,
				       CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
	unsigned type = 0;
	int gpu = -1;
	unsigned long long id = 0;
	CUdeviceptr base = 0;
	size_t size = 0;
	uint64_t managed = 0, has_handle = 0; /* cuda.h does not say how wide a boolean is. */
	void *answers[] = {&type, &gpu, &id, &base, &size, &managed, &has_handle};
	int err = WEFT_CUDA(cuPointerGetAttributes, WEFT_COUNT(asked), asked, answers, address);

	*pointer = (struct weft_cuda_pointer){type == CU_MEMORYTYPE_DEVICE && gpu >= 0,
					      !managed && !has_handle,
					      gpu,
					      id,
					      base,
					      size,
					      managed};
	return err;
}

int weft_cuda_find_buffer(const void *start, size_t length, struct weft_cuda_pointer *pointer)
{
	int err = weft_cuda_load();

	if (err || (err = weft_cuda_describe((uintptr_t)start, pointer)))
		return err;
	if (!pointer->is_on_gpu)
		return weft_fail(-EINVAL, "%p is not CUDA device memory", start);
	if (!weft_within(pointer->size, (uintptr_t)start - pointer->base, length))
		return weft_fail(-EINVAL, "%zu bytes at %p run past their GPU allocation", length,
				 start);
	if (pointer->gpu >= WEFT_GPUS_MAX)
		return weft_fail(-EINVAL,
				 "%p is on GPU %d; weft uses the first %d, so choose with "
				 "CUDA_VISIBLE_DEVICES",
				 start, pointer->gpu, WEFT_GPUS_MAX);
	if (last_gpu != pointer->gpu)
		last_gpu = pointer->gpu;
	return 0;
}

int weft_cuda_synchronize(const void *buffer)
{
	struct weft_cuda_pointer pointer;
	int err = weft_cuda_find_buffer(buffer, 0, &pointer);

	if (err || (err = weft_cuda_enter(pointer.gpu)))
		return err;
	return weft_cuda_leave(WEFT_CUDA(cuStreamSynchronize, NULL));
}

int weft_cuda_copy_now(void *to, const void *from, size_t length)
{
	struct weft_cuda_pointer target, source;
	int err = weft_cuda_load();

	if (err || (err = weft_cuda_describe((uintptr_t)to, &target)) ||
	    (err = weft_cuda_describe((uintptr_t)from, &source)))
		return err;
	if (target.is_on_gpu == source.is_on_gpu)
		return weft_fail(-EINVAL,
				 "exactly one side of the copy must be CUDA device memory");
	struct weft_allocation on_gpu;

	if ((err = weft_cuda_kind.locate(target.is_on_gpu ? to : from, length, &on_gpu)) ||
	    (err = weft_cuda_enter(target.is_on_gpu ? target.gpu : source.gpu)))
		return err;
	err = target.is_on_gpu ? WEFT_CUDA(cuMemcpyHtoD, (uintptr_t)to, from, length)
			       : WEFT_CUDA(cuMemcpyDtoH, to, (uintptr_t)from, length);
	/* A copy from pageable memory can return before it has reached the GPU. */
	return weft_cuda_leave(err ? err : WEFT_CUDA(cuStreamSynchronize, NULL));
}

int weft_cuda_whole(const struct weft_cuda_pointer *pointer, struct weft_allocation *found)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	*found = (struct weft_allocation){(char *)pointer->base, pointer->size, pointer->id,
					  (uint64_t)pointer->gpu, &weft_cuda_kind};
	return 0;
}

static int cuda_locate(const void *start, size_t length, struct weft_allocation *found)
{
	struct weft_cuda_pointer pointer;
	int err = weft_cuda_find_buffer(start, length, &pointer);

	if (err)
		return err;
	return pointer.has_extents ? weft_cuda_locate_extents(start, length, &pointer, found)
				   : weft_cuda_whole(&pointer, found);
}

/* Creating a context takes seconds and much memory, so a process that has none gets none. */
int weft_cuda_choose_gpu(const void *buffer)
{
	struct weft_cuda_pointer ours;

	if (buffer && !weft_cuda_find_buffer(buffer, 0, &ours))
		return ours.gpu;
	int gpu = atomic_load_explicit(&last_gpu, memory_order_acquire);

	return gpu >= 0 && loaded_in == weft_fork_generation() ? gpu : -1;
}

static bool cuda_lives(uint64_t base, uint64_t generation)
{
	CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_BUFFER_ID;
	unsigned long long id = ~generation;

	if (generation & WEFT_CUDA_OF_EXTENTS)
		return weft_cuda_extents_live(base, generation);
	return !weft_cuda.cuPointerGetAttributes(1, &asked, (void *[]){&id}, base) &&
	       id == generation;
}

static int cuda_export(const struct weft_allocation *allocation, struct weft_mem_handle *handle)
{
	CUipcMemHandle ipc;
	int err = weft_cuda_enter((int)allocation->place);

	if (err || (err = weft_cuda_leave(
			    WEFT_CUDA(cuIpcGetMemHandle, &ipc, (uintptr_t)allocation->base))))
		return err;
	memcpy(handle->ipc, &ipc, sizeof(ipc));
	return 0;
}

static int cuda_map(const struct weft_mem_handle *handle, int heap_fd, int gpu, void **start)
{
	CUipcMemHandle ipc;
	CUdeviceptr address;
	int err = weft_cuda_enter(gpu);

	(void)heap_fd;
	memcpy(&ipc, handle->ipc, sizeof(ipc));
	if (err)
		return err;
	CUresult result =
		weft_cuda.cuIpcOpenMemHandle(&address, ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

	err = weft_cuda_leave(weft_cuda_check(result, "cuIpcOpenMemHandle"));
	if (result == CUDA_ERROR_ALREADY_MAPPED)
		return -EEXIST;
	if (err)
		return result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED ? -ENXIO : err;
	*start = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
	return 0;
}

static int cuda_unmap(void *start, size_t size, int gpu)
{
	int err = weft_cuda_enter(gpu);

	(void)size;
	return err ? err : weft_cuda_leave(WEFT_CUDA(cuIpcCloseMemHandle, (uintptr_t)start));
}

const struct weft_memory_kind weft_cuda_kind = {.engine = &weft_cuda_engine,
						.id = WEFT_MEM_CUDA,
						.locate = cuda_locate,
						.export = cuda_export,
						.map = cuda_map,
						.unmap = cuda_unmap,
						.lives = cuda_lives,
						.choose_gpu = weft_cuda_choose_gpu};
