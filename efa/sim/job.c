/* Runs the command with the preload library, and stays beside it until it ends. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

/* Beside the launcher in the build tree, or where it is installed relative to it. */
static bool find_library(char library[PATH_MAX])
{
	static const char *const folders[] = {".", LIBRARY_FOLDER};
	char home[PATH_MAX], path[2 * PATH_MAX];

	if (!realpath("/proc/self/exe", home)) {
		complain("cannot find the launcher's own path: %s", strerror(errno));
		return false;
	}
	*strrchr(home, '/') = '\0';
	for (size_t i = 0; i < COUNT(folders); i++) {
		snprintf(path, sizeof(path), "%s/%s/" LIBRARY_NAME, home, folders[i]);
		if (!realpath(path, library))
			continue;
		if (!strpbrk(library, " :"))
			return true;
		complain("LD_PRELOAD cannot name %s, which has a space or a colon", library);
		return false;
	}
	complain("cannot find %s", path);
	return false;
}

static bool append(const char *variable, const char *item)
{
	const char *old = getenv(variable);
	char *list;
	int err;

	if (!old || !*old)
		return !setenv(variable, item, 1);
	if (strstr(old, item))
		return true;
	if (asprintf(&list, "%s:%s", old, item) < 0)
		return false;
	err = setenv(variable, list, 1);
	free(list);
	return !err;
}

static bool set_memlock(const uint64_t *wanted)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	char text[32];

	if (setrlimit(RLIMIT_MEMLOCK, &limit))
		getrlimit(RLIMIT_MEMLOCK, &limit);
	limit.rlim_cur = wanted ? *wanted : limit.rlim_max;
	if (setrlimit(RLIMIT_MEMLOCK, &limit)) {
		complain("--memlock is above the hard limit of %" PRIu64 " bytes",
			 (uint64_t)limit.rlim_max);
		return false;
	}
	snprintf(text, sizeof(text), "%" PRIu64, (uint64_t)limit.rlim_cur);
	return !setenv(MEMLOCK_VARIABLE, wanted ? "" : text, 1);
}

bool prepare_environment(const struct membership *membership, const uint64_t *memlock)
{
	char library[PATH_MAX];

	/* AddressSanitizer otherwise refuses to come second. The hooks all end in its own. */
	return find_library(library) && set_memlock(memlock) && append("LD_PRELOAD", library) &&
	       append("ASAN_OPTIONS", "verify_asan_link_order=0") &&
	       !setenv("SYSFS_PATH", membership->sysfs, 1) &&
	       !setenv(NETWORK_VARIABLE, membership->folder, 1);
}

bool export_gpus(const struct instance *instance)
{
	char addresses[GPUS * sizeof("0000:00:00.0")], capability[16];
	size_t used = 0;

	if (!instance->groups)
		return true;
	for (uint32_t gpu = 0; gpu < GPUS; gpu++) {
		struct pci_place place = place_of_gpu(instance, gpu);

		used += (size_t)snprintf(addresses + used, sizeof(addresses) - used, "%s%s",
					 gpu ? "," : "", place.address);
	}
	snprintf(capability, sizeof(capability), "%u", instance->compute_capability);
	return !setenv("STANDIN_PCI", addresses, 1) && !setenv("STANDIN_COMPUTE", capability, 1);
}

static _Noreturn void become_job(char **command, const sigset_t *mask, pid_t launcher)
{
	int cause;

	/* Its device goes when the launcher does. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != launcher)
		_exit(EXIT_LAUNCHER_FAILED);
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(command[0], command);
	cause = errno;
	complain("cannot run %s: %s", command[0], strerror(cause));
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static int supervise(pid_t job, int signals, int connection)
{
	struct pollfd watched[] = {{signals, POLLIN}, {connection, POLLIN}};
	struct signalfd_siginfo caught;
	int status;

	while (waitpid(job, &status, WNOHANG) != job) {
		if (poll(watched, COUNT(watched), -1) <= 0)
			continue;
		if (watched[1].revents) {
			complain("the device process has died; ending the command");
			kill(job, SIGKILL);
			waitpid(job, NULL, 0);
			return EXIT_LAUNCHER_FAILED;
		}
		/* What the terminal sends has reached the job already. */
		if (read(signals, &caught, sizeof(caught)) > 0 && caught.ssi_signo != SIGCHLD &&
		    caught.ssi_code != SI_KERNEL)
			kill(job, (int)caught.ssi_signo);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNALLED + WTERMSIG(status);
}

int run_job(char **command, const struct membership *membership)
{
	static const int relayed[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
	pid_t launcher = getpid(), job;
	sigset_t caught, before;
	int signals;

	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&caught);
	for (size_t i = 0; i < COUNT(relayed); i++)
		sigaddset(&caught, relayed[i]);
	sigprocmask(SIG_BLOCK, &caught, &before);
	signals = signalfd(-1, &caught, SFD_CLOEXEC);
	if (signals < 0 || (job = fork()) < 0) {
		complain("cannot start %s: %s", command[0], strerror(errno));
		return EXIT_LAUNCHER_FAILED;
	}
	if (!job)
		become_job(command, &before, launcher);
	return supervise(job, signals, membership->connection);
}
