/* The Python contenders. This pair measures the cache line, and sleeps while a script runs. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contender.h"

static pid_t script;
static FILE *channel;

static _Noreturn void become(const char *name, const char *const arguments[3])
{
	const char *python = getenv("COMPARE_PYTHON");
	char self[PATH_MAX] = {0}, path[PATH_MAX];

	if (!python || readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		die("cannot find %s, or COMPARE_PYTHON is not set", name);
	snprintf(path, sizeof(path), "%s/%s", dirname(self), name);
	execlp(python, python, path, arguments[0], arguments[1], arguments[2], NULL);
	die("cannot run %s", python);
}

const char *contender_version(void)
{
	become("round_trips.py", (const char *[3]){"--version"});
}

void contender_open(struct team *team, const struct contest *contest)
{
	char size[24];
	int ends[2];

	if (team->rank)
		return;
	script = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
	if (script < 0)
		die("cannot start Python");
	if (!script) {
		/* The script starts its own processes, and pins them. */
		run_on_cpus(0, 2);
		dup2(ends[1], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		snprintf(size, sizeof(size), "%zu", contest->job.size);
		become(strcmp(contest->pattern, "dask") ? "round_trips.py" : "dask_transfer.py",
		       (const char *[]){contest->transport, contest->pattern, size});
	}
	close(ends[1]);
	channel = fdopen(ends[0], "r");
}

/* The script answers each line with the nanoseconds of one run. */
static double run_script(void)
{
	char line[64];

	if (send(fileno(channel), "\n", 1, MSG_NOSIGNAL) != 1 ||
	    !fgets(line, sizeof(line), channel))
		die("the Python script failed");
	return strtod(line, NULL);
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	struct result result = {.mean_ns = team->rank ? 0 : run_script()};

	(void)contest;
	team_barrier(team);
	return result;
}

void contender_close(struct team *team)
{
	int status;

	if (team->rank)
		return;
	shutdown(fileno(channel), SHUT_WR);
	if (waitpid(script, &status, 0) < 0 || status)
		die("the Python script failed");
	fclose(channel);
}
