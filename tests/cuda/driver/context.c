/* Contexts, graph capture, what every call checks, and the controls. */
#include <stdio.h>

#include "driver.h"

#define STACK_MAX 8

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct standin_counts counts;
_Thread_local bool in_callback;

static enum {
	FRESH,
	READY,
	FORKED
} state;
static struct CUctx_st contexts[DEVICES_MAX];
static int faults[STANDIN_FAULTS];
static bool capturing, capture_spoilt;
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;

CUresult misuse_in(const char *call, CUresult result, const char *what)
{
	fprintf(stderr, "stand-in driver: %s: %s\n", call, what);
	counts.misuses++;
	return result;
}

bool strikes(enum standin_fault fault)
{
	bool due = faults[fault];

	faults[fault] -= faults[fault] > 0;
	return due;
}

CUcontext current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

int device_of(CUcontext context)
{
	return (int)(context - contexts);
}

CUresult enter(unsigned needs, enum standin_fault fault, const char *call)
{
	pthread_mutex_lock(&lock);
	if (state != READY && (needs & MAY_PROBE))
		return CUDA_ERROR_NOT_INITIALIZED;
	if (state != READY)
		return misuse_in(call, CUDA_ERROR_NOT_INITIALIZED, "before cuInit, or after fork");
	if (in_callback)
		return misuse_in(call, CUDA_ERROR_NOT_PERMITTED, "from a stream's callback");
	if ((needs & NEEDS_CONTEXT) && !current())
		return misuse_in(call, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
	if ((needs & NEEDS_HEALTH) && current()->sticky)
		return current()->sticky;
	if ((needs & NEEDS_NO_CAPTURE) && capturing &&
	    capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
		capture_spoilt = true;
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	}
	return strikes(fault) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

void leave(const CUresult *unused)
{
	(void)unused;
	drop_lock();
}

static void in_child(void)
{
	state = FORKED;
	drop_lock();
}

CUresult cuInit(unsigned Flags)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	if (Flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (visible && !visible[0])
		return CUDA_ERROR_NO_DEVICE;
	take_lock();
	if (state == FRESH && devices_init() && memory_init() && vmm_init() &&
	    !pthread_atfork(take_lock, drop_lock, in_child))
		state = READY;
	CUresult result = state == READY ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;

	drop_lock();
	return result;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
#define NAME(code)                                                                                 \
	case code:                                                                                 \
		*pStr = #code;                                                                     \
		return CUDA_SUCCESS
	switch (error) {
		NAME(CUDA_ERROR_ALREADY_MAPPED);
		NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
		NAME(CUDA_ERROR_INVALID_CONTEXT);
		NAME(CUDA_ERROR_INVALID_DEVICE);
		NAME(CUDA_ERROR_INVALID_HANDLE);
		NAME(CUDA_ERROR_INVALID_VALUE);
		NAME(CUDA_ERROR_NO_DEVICE);
		NAME(CUDA_ERROR_NOT_INITIALIZED);
		NAME(CUDA_ERROR_NOT_SUPPORTED);
		NAME(CUDA_ERROR_OPERATING_SYSTEM);
		NAME(CUDA_ERROR_OUT_OF_MEMORY);
		NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
		NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	default:
		*pStr = NULL;
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
	ENTER(0, STANDIN_NO_FAULT);
	if (!exists(dev))
		return misuse(CUDA_ERROR_INVALID_DEVICE, "no such device");
	*pctx = &contexts[dev];
	counts.contexts += !contexts[dev].retained++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
	ENTER(0, STANDIN_NO_FAULT);
	*flags = 0;
	*active = exists(dev) && contexts[dev].retained;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
	ENTER(0, STANDIN_NO_FAULT);
	if (ctx < contexts || ctx >= contexts + DEVICES_MAX || !ctx->retained || depth == STACK_MAX)
		return misuse(CUDA_ERROR_INVALID_CONTEXT, "a bad context, or too many");
	stack[depth++] = ctx;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
	ENTER(NEEDS_CONTEXT, STANDIN_NO_FAULT);
	*pctx = stack[--depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
	ENTER(MAY_PROBE, STANDIN_NO_FAULT);
	*pctx = current();
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER(MAY_PROBE, STANDIN_NO_FAULT);
	if (!current())
		return CUDA_ERROR_INVALID_CONTEXT;
	*device = device_of(current());
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	ENTER(0, STANDIN_NO_FAULT);
	CUstreamCaptureMode before = capture_mode;

	capture_mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}

/* A capture records nothing here. It only notices the calls that would spoil it. */
CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
	ENTER(USUAL, STANDIN_NO_FAULT);
	capturing = hStream && mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
	capture_spoilt = false;
	return capturing ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
	ENTER(USUAL, STANDIN_NO_FAULT);
	(void)hStream;
	*phGraph = NULL;
	capturing = false;
	return capture_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static struct standin_counts read_counts(void)
{
	take_lock();
	struct standin_counts now = counts;

	drop_lock();
	return now;
}

static void set_fault(enum standin_fault fault, int times)
{
	take_lock();
	faults[fault] = times;
	drop_lock();
}

EXPORTED const struct standin_controls standin_controls = {read_counts, set_fault, allow_copies};
