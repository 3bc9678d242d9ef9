/* The stand-in is as hard on its callers as the other suites assume. */
#include <sys/uio.h>

#include "gpu.h"

static CUdeviceptr address_of_buffer(struct buffer buffer)
{
	return (uintptr_t)buffer.at;
}

GPU_TEST(the_host_cannot_read_gpu_memory, .ranks = 1)
{
	(void)me;
	struct buffer buffer = blank_buffer(ON_GPU, 8);
	char byte;

	check_equal(process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1,
				     &(struct iovec){buffer.at, 1}, 1, 0),
		    -1);
	check_equal(errno, EFAULT);
	free_buffer(buffer);
}

GPU_TEST(a_copy_reads_pinned_memory_late_and_blocks_on_pageable_memory, .ranks = 1)
{
	struct buffer buffer = blank_buffer(ON_GPU, 16);
	char *pageable = patterned(8, 3);
	CUstream stream;
	void *pinned;

	(void)me;
	allow_copies(0);
	enter_gpu(0);
	check_cuda(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	check_cuda(cuMemHostAlloc, &pinned, 8, 0);
	fill_pattern(pinned, 8, 1);
	check_cuda(cuMemcpyHtoDAsync, address_of_buffer(buffer), pinned, 8, stream);
	fill_pattern(pinned, 8, 2);
	check_equal(standin->counts().pending, 1);
	check_cuda(cuMemcpyHtoDAsync, address_of_buffer(buffer) + 8, pageable, 8, stream);
	check_equal(standin->counts().pending, 0);
	check_equal(standin->counts().blocking_copies, 1);
	check_cuda(cuMemFreeHost, pinned);
	check_cuda(cuStreamDestroy, stream);
	leave_gpu();
	check(holds_pattern(part_of(buffer, 0, 8), 2) && holds_pattern(part_of(buffer, 8, 8), 3));
	free(pageable);
	free_buffer(buffer);
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle)
{
	return driver.cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void load_only(struct rank *me)
{
	(void)me;
	check(!load_driver());
}

RANKS_TEST(calls_need_a_context_and_a_handle_opens_only_in_another_process, .ranks = 1,
	   .before_open = load_only)
{
	CUipcMemHandle handle;
	CUdeviceptr address;

	(void)me;
	check_equal(driver.cuMemAlloc(&address, 8), CUDA_ERROR_INVALID_CONTEXT);
	enter_gpu(0);
	check_cuda(cuMemAlloc, &address, 8);
	check_equal(driver.cuIpcGetMemHandle(&handle, address + 1), CUDA_ERROR_INVALID_VALUE);
	check_cuda(cuIpcGetMemHandle, &handle, address);
	check_equal(open_handle(&address, handle), CUDA_ERROR_INVALID_CONTEXT);
	leave_gpu();
}

/* Rank 0 allocates, and both get the handle. */
static CUipcMemHandle new_handle(struct rank *me, CUdeviceptr *address)
{
	CUipcMemHandle handle;

	if (me->id) {
		check_ok(weft_recv_wait(me->endpoint, me->other, &handle, sizeof(handle), 0, 0, -1,
					NULL));
		return handle;
	}
	check_cuda(cuMemAlloc, address, MIB);
	check_cuda(cuIpcGetMemHandle, &handle, *address);
	check_ok(weft_send_wait(me->endpoint, me->other, &handle, sizeof(handle), 0, -1));
	return handle;
}

GPU_TEST(opens_are_counted_and_stale_handles_refused)
{
	CUdeviceptr first = 0, again = 0;

	enter_gpu(0);
	CUipcMemHandle old = new_handle(me, &first);

	if (me->id) {
		check_ok(open_handle(&first, old));
		check_ok(open_handle(&again, old));
		check_cuda(cuIpcCloseMemHandle, again);
	}
	barrier(me);
	if (!me->id)
		check_cuda(cuMemFree, first);
	CUipcMemHandle fresh = new_handle(me, &again);

	check_equal(first, again);
	if (me->id) {
		check_equal(open_handle(&again, fresh), CUDA_ERROR_ALREADY_MAPPED);
		check_cuda(cuIpcCloseMemHandle, first);
		check_equal(open_handle(&again, old), CUDA_ERROR_INVALID_HANDLE);
		check_ok(open_handle(&again, fresh));
		check_cuda(cuIpcCloseMemHandle, again);
	}
	leave_gpu();
}
