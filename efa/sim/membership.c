/* A network is a private folder with the socket of a device process, which the first launcher
 * starts. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/device.h"
#include "launcher.h"

#define JOIN_ATTEMPTS 100
#define LISTENER_FD 3

static bool folder_named(const char *kind, const char *name, char folder[PATH_MAX])
{
	const char *base = getenv("TMPDIR");
	struct sockaddr_un address;
	char resolved[PATH_MAX];

	if (!base || !*base)
		base = "/tmp";
	if (!realpath(base, resolved)) {
		complain("cannot use %s for temporary files: %s", base, strerror(errno));
		return false;
	}
	snprintf(folder, PATH_MAX, "%s/weft-efasim%s%s", resolved, kind, name);
	if (!network_address(folder, &address))
		return true;
	complain("%s is too long for a socket; shorten TMPDIR or the network's name", folder);
	return false;
}

bool folder_of_network(const char *name, char folder[PATH_MAX])
{
	if (*name && !strchr(name, '/'))
		return folder_named("-", name, folder);
	complain("--network is \"%s\"; give a name without a slash", name);
	return false;
}

static void close_above(int last)
{
	DIR *folder = opendir("/proc/self/fd");

	if (!folder)
		return;
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd > last && fd != dirfd(folder))
			close(fd);
	}
	closedir(folder);
}

/* In a session of its own, so that it outlives a signal to the job's group and clears up. */
static _Noreturn void become_device(int listener, const char *folder, bool is_shared)
{
	int null;

	setsid();
	dup2(listener, LISTENER_FD);
	null = open("/dev/null", O_RDWR);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	/* It may outlive this launcher, and must not keep its reader waiting. */
	if (is_shared)
		dup2(null, STDERR_FILENO);
	close_above(LISTENER_FD);
	serve(LISTENER_FD, folder);
}

/* Returns a connection. That exists before the device does, which so never waits for nobody. */
static int start_device(struct membership *membership, bool is_shared)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), result;
	struct sockaddr_un address;
	pid_t pid;

	if (listener < 0)
		return -errno;
	network_address(membership->folder, &address);
	unlink(address.sun_path);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN)) {
		result = -errno;
		goto close_listener;
	}
	result = network_connect(membership->folder);
	if (result < 0)
		goto close_listener;
	pid = fork();
	if (!pid)
		become_device(listener, membership->folder, is_shared);
	if (pid < 0) {
		close(result);
		result = -EAGAIN;
	} else if (!is_shared) {
		membership->own_device = pid;
	}
close_listener:
	close(listener);
	if (result < 0) {
		unlink(address.sun_path);
		rmdir(membership->folder);
	}
	return result;
}

/* Gives -ESTALE if the network was just ending. */
static int connect_or_start(struct membership *membership, bool is_shared)
{
	struct stat held, named;
	int folder, result;

	if (mkdir(membership->folder, 0700) && errno != EEXIST)
		return -errno;
	folder = open(membership->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (folder < 0)
		return errno == ENOENT ? -ESTALE : -errno;
	/* Programs hand their memory to whoever listens here, so it must be this user alone. */
	if (fstat(folder, &held) || held.st_uid != geteuid() || held.st_mode & 077)
		result = -EACCES;
	else if (flock(folder, LOCK_EX) || lstat(membership->folder, &named) ||
		 named.st_ino != held.st_ino)
		result = -ESTALE;
	else if ((result = network_connect(membership->folder)) == -ENOENT ||
		 result == -ECONNREFUSED)
		result = start_device(membership, is_shared);
	close(folder);
	return result;
}

static int try_to_join(struct membership *membership, const struct machine *machine, bool is_shared)
{
	struct request request = {REQUEST_JOIN, .join = *machine};
	struct reply reply;
	int err;

	membership->connection = connect_or_start(membership, is_shared);
	if (membership->connection < 0)
		return membership->connection;
	err = network_call(membership->connection, &request, NULL, 0, &reply);
	if (err) {
		leave_network(membership);
		return err == -EIO ? -ESTALE : err;
	}
	snprintf(membership->sysfs, sizeof(membership->sysfs), "%s", reply.bytes);
	return 0;
}

bool join_network(const char *name, const struct machine *machine, struct membership *membership)
{
	int err = -ESTALE;

	if (name ? !folder_of_network(name, membership->folder)
		 : !folder_named(".", "XXXXXX", membership->folder))
		return false;
	if (!name && !mkdtemp(membership->folder))
		err = -errno;
	for (int attempt = 0; attempt < JOIN_ATTEMPTS && err == -ESTALE; attempt++)
		err = try_to_join(membership, machine, name);
	if (err)
		complain("cannot join the network in %s: %s", membership->folder,
			 err == -EACCES ? "the folder is not this user's alone" : strerror(-err));
	return !err;
}

void leave_network(struct membership *membership)
{
	int status;

	network_leave(membership->connection);
	/* A device process that was killed has not cleared up. */
	if (membership->own_device && waitpid(membership->own_device, &status, 0) > 0 && status)
		remove_tree(membership->folder);
}
