/*
 * Runs each row on weft, on the bare floor and on the peers, in short interleaved rounds. A virtual
 * machine's cores move nearer and farther as it runs, so the cost of a cache line between them is
 * measured round every run, and a round in which it changed is dropped.
 */
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "team.h"

#define ROUNDS_MAX 1000
#define LINE_CHANGE_MAX 1.5
#define TRIES_PER_ROUND 8
/* Rounds whose line costs this many times the lowest are reported apart. */
#define FAR_FROM 2.5

enum contender {
	WEFT,
	FLOOR,
	UCX,
	LIBFABRIC,
	CONTENDERS
};

static const char *const names[CONTENDERS] = {"weft", "floor", "ucx", "libfabric"};

enum measure {
	LATENCY,
	RATE,
	BANDWIDTH
};

static const struct row {
	const char *title;
	const char *transport;
	const char *pattern;
	size_t size;
	enum measure measure;
	bool has_floor;
} rows[] = {
	{"shm 8 B latency", "shm", "ping-pong", 8, LATENCY, true},
	{"shm 8 B rate", "shm", "stream", 8, RATE, true},
	{"shm 8 B rate with completions", "shm", "stream-completions", 8, RATE, false},
	{"shm 256 B latency", "shm", "ping-pong", 256, LATENCY, false},
	{"shm 4 KiB latency", "shm", "ping-pong", 4096, LATENCY, false},
	{"shm 64 KiB bandwidth", "shm", "stream", 65536, BANDWIDTH, true},
	{"shm 1 MiB bandwidth", "shm", "stream", 1048576, BANDWIDTH, true},
	{"tcp 8 B latency", "tcp", "ping-pong", 8, LATENCY, true},
	{"tcp 8 B rate with completions", "tcp", "stream-completions", 8, RATE, false},
	{"tcp 1 MiB bandwidth", "tcp", "stream", 1048576, BANDWIDTH, false},
};

static char programs[CONTENDERS][PATH_MAX];
static bool present[CONTENDERS];

struct process {
	enum contender contender;
	pid_t pid;
	FILE *channel;
};

static struct process start(enum contender contender, const char *const arguments[3])
{
	int ends[2];

	fflush(stdout);
	pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();

	if (pid < 0)
		die("cannot start %s", programs[contender]);
	if (!pid) {
		char variable[64];

		/* Each contender may have a library folder of its own. */
		snprintf(variable, sizeof(variable), "LIBRARY_PATH_%s", names[contender]);
		const char *folder = getenv(variable);

		if (folder)
			setenv("LD_LIBRARY_PATH", folder, 1);
		dup2(ends[1], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		/* Not for ever, if a contender hangs. */
		alarm(300);
		execl(programs[contender], programs[contender], arguments[0], arguments[1],
		      arguments[2], NULL);
		_exit(127);
	}
	close(ends[1]);
	return (struct process){contender, pid, fdopen(ends[0], "r")};
}

/* An answer starts with "= ", because libraries print their warnings here too. */
static char *answer(const struct process *process)
{
	static char line[512];

	while (process->channel && fgets(line, sizeof(line), process->channel)) {
		if (!strncmp(line, "= ", 2))
			return strtok(line + 2, "\n");
		fputs(line, stderr);
	}
	die("%s failed", programs[process->contender]);
}

static void stop(const struct process *process)
{
	int status;

	shutdown(fileno(process->channel), SHUT_WR);
	if (waitpid(process->pid, &status, 0) < 0 || status)
		die("%s failed", programs[process->contender]);
	fclose(process->channel);
}

static bool takes_part(enum contender contender, const struct row *row)
{
	return present[contender] && (contender != FLOOR || row->has_floor);
}

struct round {
	double line;
	double values[CONTENDERS + 1];
};

#define BEST_PEER CONTENDERS

/* Returns false if the cost of a line changed. */
static bool run_round(const struct row *row, const struct process *processes, size_t first,
		      struct round *round)
{
	double high = 0, *best = &round->values[BEST_PEER];

	round->line = INFINITY;
	*best = NAN;
	for (size_t i = 0; i < CONTENDERS; i++) {
		enum contender contender = (first + i) % CONTENDERS;
		double *value = &round->values[contender];

		if (!takes_part(contender, row))
			continue;
		send(fileno(processes[contender].channel), "", 1, MSG_NOSIGNAL);
		char *rest = answer(&processes[contender]);
		double ns = strtod(rest, &rest);
		double before = strtod(rest, &rest);
		double after = strtod(rest, &rest);

		round->line = fmin(round->line, fmin(before, after));
		high = fmax(high, fmax(before, after));
		if (high > LINE_CHANGE_MAX * round->line)
			return false;
		*value = row->measure == LATENCY
				 ? ns
				 : (row->measure == RATE ? 1e3 : (double)row->size) / ns;
		if (contender > FLOOR)
			*best = row->measure == LATENCY ? fmin(*best, *value) : fmax(*best, *value);
	}
	return true;
}

static void print_rounds(const struct row *row, const char *label, const struct round *rounds,
			 size_t count)
{
	static const char *const units[] = {"ns", "M/s", "GB/s"};
	double values[ROUNDS_MAX], ratios[ROUNDS_MAX];

	printf("  %s%zu rounds, with a cache line at %.0f ns\n", label, count,
	       rounds[count / 2].line);
	for (enum contender contender = WEFT; contender <= BEST_PEER; contender++) {
		if (contender == BEST_PEER ? isnan(rounds->values[BEST_PEER])
					   : !takes_part(contender, row))
			continue;
		for (size_t i = 0; i < count; i++) {
			values[i] = rounds[i].values[contender];
			ratios[i] = rounds[i].values[WEFT] / values[i];
		}
		printf("    %-10s %9.2f %s",
		       contender == BEST_PEER ? "best peer" : names[contender],
		       quantile(values, count, 0.5), units[row->measure]);
		if (contender != WEFT)
			printf("   weft is %.2f (%.2f to %.2f)", quantile(ratios, count, 0.5),
			       quantile(ratios, count, 0.25), quantile(ratios, count, 0.75));
		putchar('\n');
	}
}

static int by_line_cost(const void *a, const void *b)
{
	double difference = ((const struct round *)a)->line - ((const struct round *)b)->line;

	return (difference > 0) - (difference < 0);
}

static void compare_row(const struct row *row, size_t wanted)
{
	static struct round rounds[ROUNDS_MAX];
	struct process processes[CONTENDERS];
	size_t count = 0, tries = 0, near = 0;
	char size[24];

	snprintf(size, sizeof(size), "%zu", row->size);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++)
		if (takes_part(contender, row))
			processes[contender] = start(
				contender, (const char *[]){row->transport, row->pattern, size});
	/* Each round starts with another contender. */
	for (; count < wanted && tries < TRIES_PER_ROUND * wanted; tries++)
		count += run_round(row, processes, tries, &rounds[count]);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++)
		if (takes_part(contender, row))
			stop(&processes[contender]);

	printf("\n%s: %zu of %zu rounds kept\n", row->title, count, tries);
	qsort(rounds, count, sizeof(*rounds), by_line_cost);
	while (near < count && rounds[near].line < FAR_FROM * rounds[0].line)
		near++;
	if (near)
		print_rounds(row, near < count ? "cores near: " : "", rounds, near);
	if (near < count)
		print_rounds(row, "cores far: ", rounds + near, count - near);
}

static void find_contenders(void)
{
	char self[PATH_MAX] = {0};

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		die("cannot find this program's folder");
	const char *folder = dirname(self);

	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		snprintf(programs[contender], PATH_MAX, "%s/contender-%s", folder,
			 names[contender]);
		present[contender] = contender == WEFT || !access(programs[contender], X_OK);
		if (!present[contender]) {
			printf("%s: not installed; skipped\n", names[contender]);
			continue;
		}
		struct process process = start(contender, (const char *[3]){"--version"});

		printf("%s: %s\n", names[contender], answer(&process));
		stop(&process);
	}
}

int main(int argc, char **argv)
{
	size_t rounds = 61, matched = 0;

	if (argc > 2 && !strcmp(argv[1], "--rounds")) {
		rounds = strtoul(argv[2], NULL, 10);
		argc -= 2;
		argv += 2;
	}
	if (argc > 2 || (argc == 2 && argv[1][0] == '-') || !rounds || rounds > ROUNDS_MAX)
		die("usage: compare [--rounds 1..%d] [PART OF A ROW'S TITLE]", ROUNDS_MAX);
	if (cpu_count() < 2)
		die("the comparison needs two CPUs");
	find_contenders();
	puts("Figures are medians, with the quartiles in brackets.");
	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
		if (argc < 2 || strstr(rows[i].title, argv[1])) {
			compare_row(&rows[i], rounds);
			matched++;
		}
	}
	if (!matched)
		die("no row's title has \"%s\" in it", argv[1]);
	return 0;
}
