#include "shm/directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shm/socket.h"

#define DIGITS 16
/* A socket has this after its name until it listens. */
#define UNFINISHED ".new"
#define NAME_SIZE (sizeof(WEFT_SHM_SOCKET_PREFIX UNFINISHED) + DIGITS)
#define BIND_TRIES 4

#define LUSTRE_MAGIC 0x0bd00bd0
#define GPFS_MAGIC 0x47504653
#define FUSE_MAGIC 0x65735546
#define CIFS_MAGIC 0xff534d42
#define SMB2_MAGIC 0xfe534d42
#define CEPH_MAGIC 0x00c36400

static const char *name_for(uint64_t identity, const char *suffix, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, WEFT_SHM_SOCKET_PREFIX "%016" PRIx64 "%s", identity, suffix);
	return name;
}

static struct sockaddr_un address_of(const struct weft_shm_directory *directory, const char *name)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", directory->path, name);
	return address;
}

static int connect_to(const struct weft_shm_directory *directory, int fd, const char *name)
{
	struct sockaddr_un address = address_of(directory, name);

	return connect(fd, (struct sockaddr *)&address, sizeof(address));
}

int weft_shm_directory_connect(const struct weft_shm_directory *directory, int fd,
			       uint64_t identity)
{
	char name[NAME_SIZE];
	int result = connect_to(directory, fd, name_for(identity, "", name));

	if (result && errno == ENOENT)
		errno = ECONNREFUSED;
	return result;
}

static int has_our_form(const struct dirent *entry)
{
	size_t prefix = strlen(WEFT_SHM_SOCKET_PREFIX);

	if (strncmp(entry->d_name, WEFT_SHM_SOCKET_PREFIX, prefix) != 0 ||
	    strspn(entry->d_name + prefix, "0123456789abcdef") != DIGITS)
		return false;
	const char *suffix = entry->d_name + prefix + DIGITS;

	return !*suffix || !strcmp(suffix, UNFINISHED);
}

/*
 * @probe is a datagram socket. One of ours that is bound refuses it for its type, whether or not it
 * listens yet, and its owner notices nothing. Only a file with no socket gives ECONNREFUSED.
 */
static bool is_dead(const struct weft_shm_directory *directory, int probe, const char *name)
{
	struct stat status;

	return !fstatat(directory->fd, name, &status, AT_SYMLINK_NOFOLLOW) &&
	       S_ISSOCK(status.st_mode) && status.st_uid == geteuid() &&
	       connect_to(directory, probe, name) && errno == ECONNREFUSED;
}

/* There, a live socket of another host would look dead. */
static bool may_span_hosts(const struct weft_shm_directory *directory)
{
	static const uint32_t kinds[] = {NFS_SUPER_MAGIC, V9FS_MAGIC, LUSTRE_MAGIC, GPFS_MAGIC,
					 FUSE_MAGIC,      CIFS_MAGIC, SMB2_MAGIC,   CEPH_MAGIC};
	struct statfs status;

	if (fstatfs(directory->fd, &status))
		return true;
	for (size_t i = 0; i < WEFT_COUNT(kinds); i++)
		if ((uint32_t)status.f_type == kinds[i])
			return true;
	return false;
}

/*
 * What this leaves for want of descriptors or memory does no harm, and goes at a later sweep.
 * Some kernels answer the probe alike for the live and the dead; our own socket shows that.
 */
static void sweep(const struct weft_shm_directory *directory, uint64_t identity)
{
	int probe = WEFT_FD_OPEN(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	char own[NAME_SIZE];
	bool can_tell = probe >= 0 && !is_dead(directory, probe, name_for(identity, "", own));
	struct dirent **entries = NULL;
	int count = can_tell ? scandirat(directory->fd, ".", &entries, has_our_form, NULL) : 0;

	for (int i = 0; i < count; i++) {
		if (is_dead(directory, probe, entries[i]->d_name))
			unlinkat(directory->fd, entries[i]->d_name, 0);
		free(entries[i]);
	}
	free(entries);
	weft_fd_close(&probe);
}

static int fail_in(const char *path, const char *what)
{
	int code = errno;

	return weft_fail(-code, "shm_directory: cannot %s \"%.200s\": %s", what, path,
			 strerror(code));
}

/* A socket's address holds about 100 bytes, so a longer path goes by way of the descriptor. */
int weft_shm_directory_open(struct weft_shm_directory *directory, const char *path)
{
	char absolute[PATH_MAX];

	directory->fd = WEFT_FD_OPEN(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	if (directory->fd < 0)
		return fail_in(path, "open");
	if (realpath(path, absolute) && strlen(absolute) + NAME_SIZE < sizeof(directory->path)) {
		snprintf(directory->path, sizeof(directory->path), "%s", absolute);
		return 0;
	}
	snprintf(directory->path, sizeof(directory->path), "/proc/thread-self/fd/%d",
		 directory->fd);
	if (access(directory->path, F_OK))
		return weft_fail(
			-ENAMETOOLONG,
			"shm_directory: without /proc, its path may have %zu bytes at most",
			sizeof(directory->path) - NAME_SIZE - 1);
	return 0;
}

/*
 * Inside bind(), the file exists a moment before its socket can be found, and a sweep may take it
 * for dead. So the socket gets its real name afterwards: then a loss shows, as -ENOENT.
 */
static int listen_in(const struct weft_shm_directory *directory, const char *path,
		     uint64_t identity)
{
	char unfinished[NAME_SIZE], name[NAME_SIZE];
	struct sockaddr_un address =
		address_of(directory, name_for(identity, UNFINISHED, unfinished));
	int fd = weft_shm_socket_open();

	if (fd < 0 ||
	    (!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, INT_MAX) &&
	     !renameat(directory->fd, unfinished, directory->fd, name_for(identity, "", name))))
		return fd;
	int err = fail_in(path, "make a socket in");

	unlinkat(directory->fd, unfinished, 0);
	weft_fd_close(&fd);
	return err;
}

int weft_shm_directory_join(struct weft_shm_directory *directory, const char *path,
			    uint64_t identity)
{
	int result = weft_shm_directory_open(directory, path), tries = BIND_TRIES;

	if (!result) {
		do
			result = listen_in(directory, path, identity);
		while (result == -ENOENT && --tries);
	}
	if (result < 0)
		weft_fd_close(&directory->fd);
	else if (!may_span_hosts(directory))
		sweep(directory, identity);
	return result;
}

void weft_shm_directory_leave(struct weft_shm_directory *directory, uint64_t identity)
{
	char name[NAME_SIZE];

	if (directory->fd >= 0)
		unlinkat(directory->fd, name_for(identity, "", name), 0);
	weft_fd_close(&directory->fd);
}
