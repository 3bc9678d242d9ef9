#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../bench/team.h"

#define LISTENING 0x10000 /* In the flags of /proc/net/unix. */

/* Returns NULL, with errno set, on a failure. */
static FILE *open_file(const struct process *process, const char *name)
{
	int fd = openat(process->folder, name, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? NULL : fdopen(fd, "r");
}

static bool read_file(const struct process *process, const char *name, char *text, size_t size)
{
	FILE *file = open_file(process, name);

	text[file ? fread(text, 1, size - 1, file) : 0] = '\0';
	if (file)
		fclose(file);
	return *text;
}

/* The number at @index among those in @text, or the last if there are fewer. */
static unsigned long number_at(const char *text, int index)
{
	unsigned long number = 0;
	char *end;

	for (; index >= 0; index--, text = end) {
		unsigned long next = strtoul(text, &end, 10);

		if (end == text)
			break;
		number = next;
	}
	return number;
}

static void read_identity(struct process *process)
{
	FILE *file = open_file(process, "status");
	char *line = NULL;

	if (!file)
		die("cannot read /proc/%d/status: %s", process->pid, strerror(errno));
	for (size_t size = 0; getline(&line, &size, file) > 0;) {
		const char *values = line + strcspn(line, "\t");

		/* We may have been given the id of a thread. */
		if (!strncmp(line, "Tgid:", 5))
			process->pid = process->own_pid = (pid_t)number_at(values, 0);
		else if (!strncmp(line, "NStgid:", 7))
			process->own_pid = (pid_t)number_at(values, INT32_MAX);
		else if (!strncmp(line, "Uid:", 4))
			process->user = (uid_t)number_at(values, 1);
		else if (!strncmp(line, "Gid:", 4))
			process->group = (gid_t)number_at(values, 1);
	}
	free(line);
	fclose(file);
}

static const char *state_of(char letter)
{
	switch (letter) {
	case 'R':
		return "running";
	case 'D':
		return "blocked in the kernel";
	case 'T':
		return "stopped";
	case 't':
		return "stopped by a debugger";
	default:
		return "sleeping";
	}
}

bool process_refresh(struct process *process)
{
	/* Counted from the first number after the state. */
	enum {
		USER_TICKS = 10,
		SYSTEM_TICKS,
		THREADS = 16
	};
	char text[1024];

	read_file(process, "stat", text, sizeof(text));
	const char *name = strchr(text, '('), *end = strrchr(text, ')');

	if (!name || !end || strlen(end) < 4 ||
	    (strchr("ZX", end[2]) && number_at(end + 3, THREADS) <= 1))
		return false;
	uint64_t ticks = number_at(end + 3, USER_TICKS) + number_at(end + 3, SYSTEM_TICKS);
	uint64_t now = now_ns();

	snprintf(process->name, sizeof(process->name), "%.*s", (int)(end - name - 1), name + 1);
	process->state = state_of(end[2]);
	process->cpu_percent = 100e9 * (double)(ticks - process->cpu_ticks) /
			       (double)sysconf(_SC_CLK_TCK) / (double)(now - process->refreshed_ns);
	process->cpu_ticks = ticks;
	process->refreshed_ns = now;
	read_file(process, "wchan", process->kernel_call, sizeof(process->kernel_call));
	if (!strchr("SD", end[2]) || !strcmp(process->kernel_call, "0"))
		*process->kernel_call = '\0';
	return true;
}

/* An ordinary user may enter a network namespace only from the user namespace that owns it. */
static int enter_as_owner(int network)
{
	int owner = ioctl(network, NS_GET_USERNS);
	bool entered = owner >= 0 && !setns(owner, CLONE_NEWUSER) && !setns(network, CLONE_NEWNET);

	if (owner >= 0)
		close(owner);
	return entered ? 0 : EPERM;
}

/* An abstract socket is reached only from its own network namespace. Returns an errno or 0. */
static int enter_network(const struct process *process)
{
	int network = openat(process->folder, "ns/net", O_RDONLY | O_CLOEXEC);
	struct stat ours, theirs;
	int code = 0;

	if (network < 0)
		return errno;
	bool is_ours = !stat("/proc/self/ns/net", &ours) && !fstat(network, &theirs) &&
		       ours.st_ino == theirs.st_ino;

	if (!is_ours && setns(network, CLONE_NEWNET))
		code = errno == EPERM ? enter_as_owner(network) : errno;
	close(network);
	return code;
}

/* For good, so that root's rights are gone before any answer is read. */
static void become_its_user(const struct process *process)
{
	uid_t user = process->user;
	gid_t group = process->group;

	if (geteuid())
		die("process %d belongs to user %u, and answers no other. Run: sudo weft stat %d",
		    process->pid, user, process->pid);
	if (setgroups(0, NULL) || setresgid(group, group, group) || setresuid(user, user, user))
		die("process %d answers only user %u, and we cannot become that user: %s",
		    process->pid, user, strerror(errno));
}

void process_open(struct process *process, pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);
	*process = (struct process){pid, .folder = open(path, O_PATH | O_CLOEXEC)};
	if (process->folder < 0 && errno == ENOENT)
		die("there is no process %d here; a process in a container has another pid outside "
		    "it",
		    pid);
	if (process->folder < 0)
		die("cannot open %s: %s", path, strerror(errno));
	read_identity(process);
	if (!process_refresh(process))
		die("process %d has ended", pid);
	bool is_ours = process->user == geteuid();

	process->barred = enter_network(process);
	if (is_ours)
		return;
	become_its_user(process);
	/* Its user may have rights there that a confined root lacks. */
	if (process->barred)
		process->barred = enter_network(process);
}

/* Containers that share a network can have processes with the same pid. */
static bool may_own_socket(const struct process *process, const char *inode)
{
	int fd = openat(process->folder, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	bool found = false, shown = false;
	char wanted[48];

	if (!folder)
		return true;
	snprintf(wanted, sizeof(wanted), "socket:[%s]", inode);
	for (struct dirent *entry; !found && (entry = readdir(folder));) {
		char target[sizeof(wanted)] = "";

		shown |= readlinkat(fd, entry->d_name, target, sizeof(target) - 1) > 0;
		found = !strcmp(target, wanted);
	}
	closedir(folder);
	/* One that is not dumpable hides its descriptors. Its socket's credentials will tell. */
	return found || !shown;
}

void process_list_sockets(const struct process *process,
			  void (*found)(const char *name, void *context), void *context)
{
	FILE *file = open_file(process, "net/unix");
	char line[512], prefix[32], flags[16], inode[24], name[64];

	if (!file && errno != ENOENT && errno != ESRCH)
		die("cannot read /proc/%d/net/unix: %s", process->pid, strerror(errno));
	if (!file)
		return;
	snprintf(prefix, sizeof(prefix), "weft-stat-%d-", process->own_pid);
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, "%*s %*s %*s %15s %*s %*s %23s @%63s", flags, inode, name) == 3 &&
		    (strtoul(flags, NULL, 16) & LISTENING) &&
		    !strncmp(name, prefix, strlen(prefix)) && may_own_socket(process, inode))
			found(name, context);
	fclose(file);
}

/* Has it mapped a file whose own name has @part? Dies if that is hidden. */
static bool has_mapped(const struct process *process, const char *part)
{
	FILE *file = open_file(process, "maps");
	char *line = NULL;
	bool found = false;

	if (!file)
		die("process %d (%s) has no reactor to ask, and we may not see whether it has "
		    "weft loaded (%s). If it has, WEFT_LOG=info may say why",
		    process->pid, process->name, strerror(errno));
	for (size_t size = 0; !found && getline(&line, &size, file) > 0;)
		found = strchr(line, '/') && strstr(strrchr(line, '/'), part);
	free(line);
	fclose(file);
	return found;
}

void process_explain_absence(const struct process *process, bool has_sockets)
{
	pid_t pid = process->pid;

	if (has_sockets && process->barred)
		die("process %d is in another network namespace, which we may not enter (%s). Run "
		    "`weft stat %d` in its container, as by kubectl exec; or on the host: "
		    "sudo weft stat %d",
		    pid, strerror(process->barred), process->own_pid, pid);
	if (has_mapped(process, "libweft.so.0.1."))
		die("process %d (%s) runs weft 0.1, which cannot be asked; restart it with 0.2.0 "
		    "or "
		    "later",
		    pid, process->name);
	if (has_mapped(process, "weft"))
		die("process %d (%s) has weft loaded, but no reactor to ask: it has none open, "
		    "or has WEFT_STAT=off, or its weft is older than 0.2.0, or its sandbox "
		    "forbids the socket or hides who asks (WEFT_LOG=info would say which)",
		    pid, process->name);
	die("process %d (%s) shows no sign of weft. If it is a launcher, such as mpirun or a "
	    "shell, "
	    "give the pid of a process that it started",
	    pid, process->name);
}
