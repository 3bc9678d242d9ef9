/* The C library's calls through which libibverbs finds and drives a device. */

/* Each would rename or inline the functions that this file defines. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
/* Before glibc 2.33, stat() and fstat() are inline functions. */
#ifndef __NO_INLINE__
#define __NO_INLINE__ 1 // NOLINT(bugprone-reserved-identifier)
#endif

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "preload.h"

_Static_assert(sizeof(struct stat) == sizeof(struct stat64), "64-bit machines only");

#define NODE_PREFIX "/dev/infiniband/uverbs"
#define DEVICE_PREFIX "/class/infiniband/efa_"
#define NOT_OURS (-2)

/* Defines @name under a private name, clear of the C library's own declaration of it. */
#define HOOK(type, name, ...)                                                                      \
	EXPORTED type hook_##name(__VA_ARGS__) __asm__(#name);                                     \
	type hook_##name(__VA_ARGS__)
#define SAME(name, as)                                                                             \
	EXPORTED __typeof__(hook_##as) hook_##name __asm__(#name) __attribute__((alias(#as)))
#define NEXT(name) ((__typeof__(&name))look_up(&next_##name, #name))

static void *_Atomic next_openat, *_Atomic next_write, *_Atomic next_close, *_Atomic next_socket;
static void *_Atomic next_ioctl;

static void *look_up(void *_Atomic *next, const char *name)
{
	if (!*next)
		*next = dlsym(RTLD_NEXT, name);
	return *next;
}

/* Early, since dlsym() is not safe in a signal handler. Other constructors may be earlier still. */
__attribute__((constructor)) static void look_up_all(void)
{
	(void)NEXT(openat);
	(void)NEXT(write);
	(void)NEXT(close);
	(void)NEXT(socket);
	(void)NEXT(ioctl);
}

static int with_errno(int result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

static const char *after(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return text && !strncmp(text, prefix, length) ? text + length : NULL;
}

/* Steps @text past a device's number. Returns that, or -1. */
static int take_device(const char **text)
{
	const char *first = *text;
	int device = 0;

	for (; *text && **text >= '0' && **text <= '9' && device < DEVICES_MAX; ++*text)
		device = 10 * device + **text - '0';
	return *text != first && device < DEVICES_MAX ? device : -1;
}

static int device_at(const char *path)
{
	const char *rest = after(path, NODE_PREFIX);
	int device = take_device(&rest);

	return device >= 0 && !*rest && network_folder() ? device : -1;
}

static int open_identifier(const uint8_t *bytes, size_t size)
{
	char text[IDENTIFIER_TEXT_MAX];
	int fd = memfd_create("efasim-gid", MFD_CLOEXEC);
	size_t length = print_identifier(text, bytes, size);

	text[length++] = '\n';
	if (fd < 0 || pwrite(fd, text, length, 0) == (ssize_t)length)
		return fd;
	close(fd);
	return with_errno(-EIO);
}

/* libibverbs reads SYSFS_PATH once, yet a forked child may move to another host. */
static int open_host_file(const char *path)
{
	const char *rest = path ? strstr(path, DEVICE_PREFIX) : NULL;
	struct settings settings;
	uint8_t bytes[GID_SIZE];
	bool is_guid;
	int device;

	if (!rest || !network_folder() || !after(path, network_folder()))
		return NOT_OURS;
	rest += strlen(DEVICE_PREFIX);
	device = take_device(&rest);
	is_guid = !strcmp(rest, "/node_guid");
	if (device < 0 || (!is_guid && strcmp(rest, "/ports/1/gids/0") != 0))
		return NOT_OURS;
	if (!settings_read(&settings))
		return with_errno(-EINVAL);
	if (is_guid)
		guid_of(&settings, (uint32_t)device, bytes);
	else
		gid_of((uint16_t)settings.host, (uint8_t)device, bytes);
	return open_identifier(bytes, is_guid ? GUID_SIZE : GID_SIZE);
}

static int open_any(int folder, const char *path, int flags, mode_t mode)
{
	int device = device_at(path), fd;

	if (device >= 0)
		return with_errno(node_open(device));
	fd = open_host_file(path);
	return fd == NOT_OURS ? NEXT(openat)(folder, path, flags, mode) : fd;
}

static mode_t mode_among(int flags, va_list arguments)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

HOOK(int, openat, int folder, const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = mode_among(flags, arguments);
	va_end(arguments);
	return open_any(folder, path, flags, mode);
}

HOOK(int, open, const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = mode_among(flags, arguments);
	va_end(arguments);
	return open_any(AT_FDCWD, path, flags, mode);
}

HOOK(int, __openat_2, int folder, const char *path, int flags)
{
	return open_any(folder, path, flags, 0);
}

HOOK(int, __open_2, const char *path, int flags)
{
	return open_any(AT_FDCWD, path, flags, 0);
}

static int describe_node(int device, struct stat *status)
{
	*status = (struct stat){
		.st_mode = S_IFCHR | 0666,
		.st_nlink = 1,
		.st_rdev = makedev(NODE_MAJOR, NODE_FIRST_MINOR + device),
	};
	return 0;
}

static int stat_path(const char *path, struct stat *status)
{
	int device = device_at(path);

	return device < 0 ? fstatat(AT_FDCWD, path, status, 0) : describe_node(device, status);
}

static int stat_descriptor(int fd, struct stat *status)
{
	struct node *node = node_of(fd);

	if (node)
		return describe_node(node_device(node), status);
	return fd < 0 ? with_errno(-EBADF) : fstatat(fd, "", status, AT_EMPTY_PATH);
}

HOOK(int, stat, const char *path, struct stat *status)
{
	return stat_path(path, status);
}

HOOK(int, fstat, int fd, struct stat *status)
{
	return stat_descriptor(fd, status);
}

/* What programs built against glibc before 2.33 call. */
HOOK(int, __xstat, int version __attribute__((unused)), const char *path, struct stat *status)
{
	return stat_path(path, status);
}

HOOK(int, __fxstat, int version __attribute__((unused)), int fd, struct stat *status)
{
	return stat_descriptor(fd, status);
}

HOOK(ssize_t, write, int fd, const void *bytes, size_t size)
{
	struct node *node = node_of(fd);

	if (!node)
		return NEXT(write)(fd, bytes, size);
	return with_errno(node_command(node, bytes, size)) ? -1 : (ssize_t)size;
}

HOOK(int, ioctl, int fd, unsigned long request, ...)
{
	struct node *node = request == RDMA_VERBS_IOCTL ? node_of(fd) : NULL;
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	return node ? with_errno(answer_ioctl(node, argument)) : NEXT(ioctl)(fd, request, argument);
}

HOOK(int, close, int fd)
{
	struct node *node = node_of(fd);

	if (node)
		node_close(node);
	return NEXT(close)(fd);
}

/* Where the kernel answers on RDMA netlink, libibverbs never looks at sysfs. */
HOOK(int, socket, int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA && network_folder())
		return with_errno(-EPROTONOSUPPORT);
	return NEXT(socket)(domain, type, protocol);
}

SAME(open64, open);
SAME(openat64, openat);
SAME(__open64_2, __open_2);
SAME(__openat64_2, __openat_2);
SAME(stat64, stat);
SAME(fstat64, fstat);
SAME(__xstat64, __xstat);
SAME(__fxstat64, __fxstat);
