#include "fence.h"

#include <netdb.h>
#include <sys/uio.h>

#define WRAP(type, name, ...)                                                                      \
	type __real_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__)

uint8_t arena[ARENA_SIZE];
size_t bytes_allocated;

static struct sockaddr_storage allowed;
static socklen_t allowed_size;

void fence_allow(const void *address, socklen_t size)
{
	allowed_size = size;
	if (size)
		memcpy(&allowed, address, size);
}

// NOLINTNEXTLINE(readability-redundant-declaration)
WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t size)
{
	check(size == allowed_size && !memcmp(address, &allowed, size));
	return __real_connect(fd, address, size);
}

WRAP(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
     struct addrinfo **found)
{
	check_text(host, "127.0.0.1");
	return __real_getaddrinfo(host, service, hints, found);
}

/* As the kernel does, it stops at the first bad address. */
static ssize_t copy(const struct iovec *near, size_t near_count, const struct iovec *far,
		    size_t far_count, bool writing)
{
	size_t total = 0, used = 0;

	for (; far_count; far++, far_count--) {
		size_t at = (uintptr_t)far->iov_base - ARENA_AT, left = far->iov_len;

		if (at > ARENA_SIZE || left > ARENA_SIZE - at) {
			errno = EFAULT;
			return total ? (ssize_t)total : -1;
		}
		while (left && near_count) {
			size_t size = left < near->iov_len - used ? left : near->iov_len - used;
			uint8_t *ours = (uint8_t *)near->iov_base + used;

			memcpy(writing ? arena + at : ours, writing ? ours : arena + at, size);
			at += size, left -= size, total += size, used += size;
			if (used == near->iov_len)
				near++, near_count--, used = 0;
		}
	}
	return (ssize_t)total;
}

WRAP(ssize_t, process_vm_readv, pid_t pid, const struct iovec *near, unsigned long near_count,
     const struct iovec *far, unsigned long far_count, unsigned long flags)
{
	check(pid == getpid() && !flags);
	return copy(near, near_count, far, far_count, false);
}

WRAP(ssize_t, process_vm_writev, pid_t pid, const struct iovec *near, unsigned long near_count,
     const struct iovec *far, unsigned long far_count, unsigned long flags)
{
	check(pid == getpid() && !flags);
	return copy(near, near_count, far, far_count, true);
}

WRAP(void *, malloc, size_t size)
{
	bytes_allocated += size;
	return __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
	bytes_allocated += count * size;
	return __real_calloc(count, size);
}

WRAP(void *, realloc, void *old, size_t size)
{
	bytes_allocated += size;
	return __real_realloc(old, size);
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	bytes_allocated += count * size;
	return __real_reallocarray(old, count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	bytes_allocated += size;
	return __real_aligned_alloc(alignment, size);
}
