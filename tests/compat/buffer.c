/* Buffers with known bytes, on the host or on the stand-in driver's GPU. */
#include "side.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

bool has_device(void)
{
	CUcontext context;

	check_ok(cuInit(0));
	check_ok(cuDevicePrimaryCtxRetain(&context, 0));
	check_ok(cuCtxPushCurrent(context));
	return true;
}

static void move_to_device(struct buffer *buffer)
{
	CUdeviceptr address;

	check_ok(cuMemAlloc(&address, buffer->iov.iov_len + 1));
	check_ok(cuMemcpyHtoD(address, buffer->iov.iov_base, buffer->iov.iov_len + 1));
	check_ok(cuStreamSynchronize(NULL));
	free(buffer->iov.iov_base);
	buffer->iov.iov_base = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
	buffer->flag = WEFT_DEVICE;
}

static void move_to_host(struct buffer *buffer)
{
	CUdeviceptr address = (uintptr_t)buffer->iov.iov_base;

	check((buffer->iov.iov_base = malloc(buffer->iov.iov_len + 1)));
	check_ok(cuMemcpyDtoH(buffer->iov.iov_base, address, buffer->iov.iov_len + 1));
	check_ok(cuMemFree(address));
}
#else
#define move_to_device(buffer) abort()
#define move_to_host(buffer) abort()

bool has_device(void)
{
	return false;
}
#endif

/* Behind the pattern is a guard byte, which is the same for every seed. */
static char *pattern(size_t size, uint64_t seed)
{
	uint64_t *words = malloc(size + sizeof(*words));

	check(words);
	for (size_t i = 0; i <= size / sizeof(*words); i++)
		words[i] = ((seed << 32) + seed + i) * UINT64_C(0x9e3779b97f4a7c15);
	((char *)words)[size] = '#';
	return (char *)words;
}

struct buffer buffer_of(size_t size, uint64_t seed)
{
	struct buffer buffer = {{pattern(size, seed), size}, 0};

	if (me.on_device)
		move_to_device(&buffer);
	return buffer;
}

void check_and_free(struct buffer buffer, uint64_t seed)
{
	char *wanted = pattern(buffer.iov.iov_len, seed);

	if (buffer.flag)
		move_to_host(&buffer);
	check(!memcmp(buffer.iov.iov_base, wanted, buffer.iov.iov_len + 1));
	free(buffer.iov.iov_base);
	free(wanted);
}

void free_buffer(struct buffer buffer)
{
	if (buffer.flag)
		move_to_host(&buffer);
	free(buffer.iov.iov_base);
}
