#include "shm/diagnosis.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "reactor/fork.h"

#define STATUS_SIZE 4096
#define PATH_SIZE 48

#define UNKNOWN                                                                                    \
	"weft cannot tell why (look for a seccomp filter or a security module, "                   \
	"or " WEFT_SHM_USE_HEAP ")"

static bool read_text(const char *path, char *text, size_t size)
{
	int fd = WEFT_FD_OPEN(open(path, O_RDONLY | O_CLOEXEC));
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	weft_fd_close(&fd);
	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

static const char *path_of(pid_t pid, const char *name, char path[PATH_SIZE])
{
	snprintf(path, PATH_SIZE, "/proc/%d/%s", pid, name);
	return path;
}

/* No rule about peers applies to a process's own memory. */
static bool works_on_ourselves(bool writing)
{
	char bytes[2] = {0};

	return (writing ? process_vm_writev : process_vm_readv)(getpid(), &(struct iovec){bytes, 1},
								1, &(struct iovec){bytes + 1, 1}, 1,
								0) == 1;
}

/* Otherwise /proc is missing, or is that of another pid namespace. */
static bool proc_has_our_pids(void)
{
	char text[16] = "";

	return readlink("/proc/self", text, sizeof(text) - 1) > 0 &&
	       strtol(text, NULL, 10) == getpid();
}

/* The kernel wants the peer's real, effective and saved id all to be our real one. */
static bool ids_differ(const char *status, const char *field, unsigned long ours)
{
	char *at = strstr(status, field);

	if (!at)
		return false;
	at += strlen(field);
	for (int i = 0; i < 3; i++)
		if (strtoul(at, &at, 10) != ours)
			return true;
	return false;
}

static unsigned long long capabilities_in(const char *status)
{
	const char *at = strstr(status, "\nCapPrm:");

	return at ? strtoull(at + strlen("\nCapPrm:"), NULL, 16) : 0;
}

/* For a peer that we may not even inspect. */
static const char *diagnose_credentials(pid_t pid)
{
	char path[PATH_SIZE], theirs[STATUS_SIZE], ours[STATUS_SIZE];
	struct stat file;

	if (!read_text(path_of(pid, "status", path), theirs, sizeof(theirs)) ||
	    !read_text("/proc/thread-self/status", ours, sizeof(ours)))
		return UNKNOWN;
	if (ids_differ(theirs, "\nUid:", getuid()) || ids_differ(theirs, "\nGid:", getgid()))
		return "the two processes differ in a real, effective or saved user or group id "
		       "(make them the same, or " WEFT_SHM_USE_HEAP ")";
	if (capabilities_in(theirs) & ~capabilities_in(ours))
		return "the peer has capabilities that this process lacks (give both the same, "
		       "or " WEFT_SHM_USE_HEAP ")";
	/* The files of a process that is not dumpable belong to root. */
	if (!stat(path, &file) && file.st_uid != geteuid())
		return "the peer is not dumpable, as after a change of user (have it call "
		       "prctl(PR_SET_DUMPABLE, 1), or " WEFT_SHM_USE_HEAP ")";
	return "the peer is not dumpable, is in another user namespace, or is guarded by a "
	       "security module (give this process CAP_SYS_PTRACE, or " WEFT_SHM_USE_HEAP ")";
}

static const char *diagnose_yama(void)
{
	char scope[8];

	if (!read_text("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope)) || *scope == '0')
		return UNKNOWN;
	if (*scope == '1')
		return "Yama forbids it (set WEFT_PTRACER=parent in the peer, or any if this "
		       "process does not descend from the peer's parent)";
	return "Yama forbids it, and kernel.yama.ptrace_scope is too high for WEFT_PTRACER to help "
	       "(lower it to 1, or " WEFT_SHM_USE_HEAP ")";
}

const char *weft_shm_diagnose(pid_t pid, bool writing, int code)
{
	char path[PATH_SIZE], target[32];

	if (code == ENOMEM)
		return "the kernel was short of memory (connect again to try once more)";
	if (!works_on_ourselves(writing))
		return prctl(PR_GET_SECCOMP) > 0
			       ? "a seccomp filter forbids it (allow it in the container's or the "
				 "service's profile, or " WEFT_SHM_USE_HEAP ")"
			       : "this kernel lacks it (" WEFT_SHM_USE_HEAP ")";
	if (code != EPERM || !proc_has_our_pids())
		return UNKNOWN;
	/* Reading this link takes every check that a copy does, except Yama's. */
	if (readlink(path_of(pid, "exe", path), target, sizeof(target)) > 0)
		return diagnose_yama();
	return errno == EACCES ? diagnose_credentials(pid) : UNKNOWN;
}
