/* meson.build lists the same names. Each fails as it would for want of a resource. */
#include "faults.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

struct faults faults;

static bool fails(enum fault_kind kind, const char *name, int code)
{
	if (kind != faults.kind || faults.calls++ - faults.first >= faults.count)
		return false;
	uint64_t index = faults.calls - 1 - faults.first;

	if (!faults.failed)
		faults.failed = name;
	if (index < sizeof(faults.codes) / sizeof(*faults.codes))
		faults.codes[index] = code;
	errno = code;
	return true;
}

#define WRAP(kind, code, failure, type, name, parameters, ...)                                     \
	type __real_##name parameters __attribute__((weak));                                       \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		return fails(kind, #name, code) ? failure : __real_##name(__VA_ARGS__);            \
	}
#define ALLOCATOR(...) WRAP(FAULT_ALLOCATION, ENOMEM, NULL, void *, __VA_ARGS__)
#define CALL(code, ...) WRAP(FAULT_SYSTEM_CALL, code, -1, int, __VA_ARGS__)

/* clang-format off */
ALLOCATOR(malloc, (size_t a), a)
ALLOCATOR(calloc, (size_t a, size_t b), a, b)
ALLOCATOR(realloc, (void *a, size_t b), a, b)
ALLOCATOR(reallocarray, (void *a, size_t b, size_t c), a, b, c)
ALLOCATOR(aligned_alloc, (size_t a, size_t b), a, b)

CALL(EMFILE, socket, (int a, int b, int c), a, b, c)
CALL(EMFILE, accept4, (int a, void *b, void *c, int d), a, b, c, d)
CALL(EMFILE, epoll_create1, (int a), a)
CALL(EMFILE, eventfd, (unsigned a, int b), a, b)
CALL(EMFILE, timerfd_create, (int a, int b), a, b)
CALL(EMFILE, memfd_create, (const char *a, unsigned b), a, b)
CALL(ENOMEM, bind, (int a, const void *b, socklen_t c), a, b, c)
CALL(ENOMEM, listen, (int a, int b), a, b)
CALL(ENOBUFS, connect, (int a, const void *b, socklen_t c), a, b, c)
CALL(ENOBUFS, getsockname, (int a, void *b, void *c), a, b, c)
CALL(ENOBUFS, getsockopt, (int a, int b, int c, void *d, void *e), a, b, c, d, e)
CALL(ENOMEM, setsockopt, (int a, int b, int c, const void *d, socklen_t e), a, b, c, d, e)
CALL(ENOMEM, getifaddrs, (struct ifaddrs **a), a)
CALL(ENOSPC, ftruncate64, (int a, off_t b), a, b)
CALL(ENOMEM, fallocate64, (int a, int b, off_t c, off_t d), a, b, c, d)
CALL(ENOMEM, fstat64, (int a, void *b), a, b)
CALL(ENOMEM, madvise, (void *a, size_t b, int c), a, b, c)
WRAP(FAULT_SYSTEM_CALL, ENOSYS, -1, ssize_t, getrandom, (void *a, size_t b, unsigned c), a, b, c)
WRAP(FAULT_SYSTEM_CALL, ENOMEM, -ENOMEM, int, io_uring_queue_init_params,
     (unsigned a, void *b, void *c), a, b, c)
WRAP(FAULT_SYSTEM_CALL, ENOMEM, -ENOMEM, int, io_uring_ring_dontfork, (void *a), a)
WRAP(FAULT_SYSTEM_CALL, ENOMEM, MAP_FAILED, void *, mmap64,
     (void *a, size_t b, int c, int d, int e, off_t f), a, b, c, d, e, f)

#define VERBS(X) \
	X(ENOMEM, NULL, void *, ibv_get_device_list, (int *a), a) \
	X(EMFILE, NULL, void *, ibv_open_device, (void *a), a) \
	X(ENOMEM, NULL, void *, ibv_alloc_pd, (void *a), a) \
	X(EMFILE, NULL, void *, ibv_create_comp_channel, (void *a), a) \
	X(ENOMEM, NULL, void *, efadv_create_qp_ex, (void *a, void *b, void *c, uint32_t d), a, b, c, d) \
	X(ENOMEM, NULL, void *, ibv_create_ah, (void *a, void *b), a, b) \
	X(ENOMEM, NULL, void *, ibv_reg_mr_iova2, (void *a, void *b, size_t c, uint64_t d, unsigned e), a, b, c, d, e) \
	X(ENOMEM, ENOMEM, int, ibv_modify_qp, (void *a, void *b, int c), a, b, c)
/* clang-format on */

#define WRAP_VERB(code, failure, type, name, parameters, ...)                                      \
	static type(*real_##name) parameters;                                                      \
	static type wrap_##name parameters                                                         \
	{                                                                                          \
		return fails(FAULT_SYSTEM_CALL, #name, code) ? failure : real_##name(__VA_ARGS__); \
	}
#define SWAP_VERB(code, failure, type, name, ...)                                                  \
	if (!strcmp(symbol, #name)) {                                                              \
		real_##name = address;                                                             \
		return wrap_##name;                                                                \
	}

VERBS(WRAP_VERB)

void *__real_dlvsym(void *library, const char *symbol, const char *version);
void *__wrap_dlvsym(void *library, const char *symbol, const char *version);

/* weft looks rdma-core's calls up at run time, so the linker cannot wrap them. */
void *__wrap_dlvsym(void *library, const char *symbol, const char *version)
{
	void *address = __real_dlvsym(library, symbol, version);

	VERBS(SWAP_VERB)
	return address;
}

int __real_epoll_ctl(int epoll, int operation, int fd, void *event);
int __wrap_epoll_ctl(int epoll, int operation, int fd, void *event);
ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);
int __wrap_asprintf(char **out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Only adding a descriptor takes a resource. */
int __wrap_epoll_ctl(int epoll, int operation, int fd, void *event)
{
	return operation == EPOLL_CTL_ADD && fails(FAULT_SYSTEM_CALL, "epoll_ctl", ENOSPC)
		       ? -1
		       : __real_epoll_ctl(epoll, operation, fd, event);
}

/* Only a call that passes descriptors counts as set-up. */
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	return message->msg_controllen && fails(FAULT_SYSTEM_CALL, "sendmsg", ETOOMANYREFS)
		       ? -1
		       : __real_sendmsg(fd, message, flags);
}

int __wrap_asprintf(char **out, const char *format, ...)
{
	va_list arguments;

	if (fails(FAULT_ALLOCATION, "asprintf", ENOMEM))
		return -1;
	va_start(arguments, format);
	int length = vasprintf(out, format, arguments);

	va_end(arguments);
	return length;
}
