#include "mem/segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reactor/fork.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int weft_file_create(const char *name, int *fd)
{
	*fd = WEFT_FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		return weft_fail_errno("memfd_create");
	int err = fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) ? weft_fail_errno("sealing a memfd") : 0;

	if (err)
		weft_fd_close(fd);
	return err;
}

int weft_file_grow(int fd, uint64_t size)
{
	struct rlimit limit;

	/* ftruncate() would answer with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return weft_fail(-EFBIG,
				 "ulimit -f is below the %" PRIu64
				 " bytes of a shared file: raise it",
				 size);
	return ftruncate(fd, (off_t)size) ? weft_fail_errno("growing a shared file") : 0;
}

int weft_file_describe(int fd, struct weft_file_name *name)
{
	struct stat status;

	if (fstat(fd, &status))
		return weft_fail_errno("fstat");
	*name = (struct weft_file_name){(uint64_t)fd, status.st_dev, status.st_ino};
	return 0;
}

static bool is_named(const struct stat *status, const struct weft_file_name *name)
{
	return S_ISREG(status->st_mode) && status->st_dev == name->device &&
	       status->st_ino == name->inode;
}

int weft_file_open(pid_t pid, const struct weft_file_name *name)
{
	char path[64];
	struct stat status;
	int fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd/%" PRIu64, pid, name->fd);
	errno = 0;
	/* The number may be another file's by now, and merely opening a device can have effects. */
	if (!stat(path, &status) && is_named(&status, name))
		fd = WEFT_FD_OPEN(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
	if (fd >= 0 && !fstat(fd, &status) && is_named(&status, name))
		return fd;
	int err = weft_is_shortage(-errno) ? weft_fail_errno("opening a peer's shared file")
		  : errno ? weft_fail(-ENOENT, "cannot open the peer's file %s: %s", path,
				      strerror(errno))
			  : weft_fail(-ENOENT, "%s is not the peer's file", path);

	weft_fd_close(&fd);
	return err;
}

int weft_segment_create(const char *name, size_t size, int *fd, void **map)
{
	int err = weft_file_create(name, fd);

	if (!err && !(err = weft_file_grow(*fd, size)) &&
	    (fcntl(*fd, F_ADD_SEALS, SEALS) || !(*map = weft_map_shared(*fd, size))))
		err = weft_fail_errno("making a shared segment");
	if (err)
		weft_fd_close(fd);
	return err;
}

int weft_file_seals(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	/*
	 * EINVAL means that this kind of file has no seals. Any other error is this host's fault,
	 * not the peer's.
	 */
	return seals >= 0        ? seals
	       : errno == EINVAL ? 0
				 : weft_fail_errno("reading a memfd's seals");
}

int weft_segment_map(int fd, size_t size, void **map)
{
	int seals = weft_file_seals(fd);
	struct stat status;

	if (seals < 0)
		return seals;
	if (fstat(fd, &status))
		return weft_fail_errno("fstat");
	if ((seals & SEALS) != SEALS || status.st_size != (off_t)size)
		return weft_fail(-EPROTO, "its shared memory is not sealed, or of the wrong size");
	*map = weft_map_shared(fd, size);
	if (*map)
		return 0;
	return errno == ENOMEM ? weft_fail_errno("mapping its shared memory")
			       : weft_fail(-EPROTO, "its shared memory cannot be mapped: %s",
					   strerror(errno));
}

void weft_segment_unmap(void *map, size_t size)
{
	if (map)
		munmap(map, size);
}
