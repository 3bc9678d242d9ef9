#include "team.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

void print_line(FILE *to, const char *format, va_list arguments)
{
	char line[2048];

	vsnprintf(line, sizeof(line), format, arguments);
	for (const unsigned char *at = (const unsigned char *)line; *at; at++)
		fprintf(to, *at >= ' ' && *at <= '~' ? "%c" : "\\x%02x", *at);
	fputc('\n', to);
}

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(stdout, format, arguments);
	va_end(arguments);
}

void die(const char *format, ...)
{
	va_list arguments;

	/* Ranks often fail together, so each line has to leave in one write. */
	setvbuf(stderr, NULL, _IOLBF, 0);
	va_start(arguments, format);
	fprintf(stderr, "%s: ", program_invocation_short_name);
	print_line(stderr, format, arguments);
	va_end(arguments);
	fflush(stdout);
	_exit(1);
}

void *allocate(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, 4096, size + 1))
		die("out of memory for %zu bytes", size);
	/* Not zeros: the compiler would leave the pages untouched. */
	return memset(memory, 0x5a, size);
}

void *allocate_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	return memory;
}

void team_start(struct team *team, int size)
{
	*team = (struct team){.size = size, .pids[0] = getpid()};
	cpu_count();
	fflush(NULL);
	for (int rank = 1; rank < size; rank++) {
		int ends[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
		    (team->pids[rank] = fork()) < 0)
			die("cannot start a process: %s", strerror(errno));
		if (!team->pids[rank]) {
			if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != team->pids[0])
				_exit(1);
			close(ends[0]);
			team->rank = rank;
			team->channels[0] = ends[1];
			return;
		}
		close(ends[1]);
		team->channels[rank] = ends[0];
	}
}

void team_finish(struct team *team)
{
	if (team->rank)
		exit(0);
	for (int rank = 1; rank < team->size && !team->transfer; rank++) {
		int status;

		if (waitpid(team->pids[rank], &status, 0) < 0 || status)
			die("process %d of the benchmark failed", rank);
		close(team->channels[rank]);
	}
}

static void transfer(const struct team *team, int rank, void *bytes, size_t size, bool sending)
{
	int channel = team->channels[rank];

	if (team->transfer) {
		team->transfer(bytes, size, sending);
		return;
	}
	for (size_t done = 0; done < size;) {
		char *at = (char *)bytes + done;
		ssize_t moved = sending ? send(channel, at, size - done, MSG_NOSIGNAL)
					: recv(channel, at, size - done, 0);

		if (moved > 0)
			done += (size_t)moved;
		else if (!moved || errno != EINTR)
			die("the other process of the benchmark has gone");
	}
}

void team_gather(struct team *team, const void *mine, void *all, size_t size)
{
	char *slots = all;
	size_t total = size * (size_t)team->size;

	memcpy(slots + size * (size_t)team->rank, mine, size);
	if (team->rank) {
		transfer(team, 0, slots + size * (size_t)team->rank, size, true);
		transfer(team, 0, all, total, false);
		return;
	}
	for (int rank = 1; rank < team->size; rank++)
		transfer(team, rank, slots + size * (size_t)rank, size, false);
	for (int rank = 1; rank < team->size; rank++)
		transfer(team, rank, all, total, true);
}

uint64_t team_agree(struct team *team, uint64_t value)
{
	uint64_t all[TEAM_MAX];

	team_gather(team, &value, all, sizeof(value));
	return all[0];
}

void team_barrier(struct team *team)
{
	team_agree(team, 0);
}

static const cpu_set_t *allowed_cpus(void)
{
	static cpu_set_t allowed;

	if (!CPU_COUNT(&allowed) && sched_getaffinity(0, sizeof(allowed), &allowed))
		die("sched_getaffinity: %s", strerror(errno));
	return &allowed;
}

int cpu_count(void)
{
	return CPU_COUNT(allowed_cpus());
}

void run_on_cpus(int first, int count)
{
	cpu_set_t chosen;
	int index = 0;

	CPU_ZERO(&chosen);
	first %= cpu_count();
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, allowed_cpus()))
			continue;
		if (index >= first && index < first + count)
			CPU_SET(cpu, &chosen);
		index++;
	}
	if (sched_setaffinity(0, sizeof(chosen), &chosen))
		die("sched_setaffinity: %s", strerror(errno));
}

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

double quantile(double *values, size_t count, double fraction)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[(size_t)(fraction * (double)(count - 1) + 0.5)];
}
