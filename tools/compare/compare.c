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
	WEFT_PROVIDER,
	MPI_WEFT,
	MPI_SM,
	MPI_UCX,
	CONTENDERS
};

static const struct {
	const char *name;
	const char *program;
	const char *transport; /* Instead of the row's. */
	bool needs_provider;
} contenders[CONTENDERS] = {
	{"weft", "weft"},
	{"floor", "floor"},
	{"ucx", "ucx"},
	{"libfabric", "libfabric"},
	{"weft-fi", "libfabric", "weft", true},
	{"mpi-weft", "mpi", "weft", true},
	{"mpi-sm", "mpi", "sm"},
	{"mpi-ucx", "mpi", "ucx"},
};

#define BIT(contender) (1U << (contender))
#define PEERS (BIT(UCX) | BIT(LIBFABRIC))
#define PEERS_AND_FLOOR (PEERS | BIT(FLOOR))
#define MPI_PEERS (BIT(MPI_SM) | BIT(MPI_UCX))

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
	unsigned against; /* A bit for each contender. */
	enum contender ours;
} rows[] = {
	{"shm 8 B latency", "shm", "ping-pong", 8, LATENCY, PEERS_AND_FLOOR},
	{"shm 8 B rate", "shm", "stream", 8, RATE, PEERS_AND_FLOOR},
	{"shm 8 B rate with completions", "shm", "stream-completions", 8, RATE, PEERS},
	{"shm 256 B latency", "shm", "ping-pong", 256, LATENCY, PEERS},
	{"shm 4 KiB latency", "shm", "ping-pong", 4096, LATENCY, PEERS},
	{"shm 64 KiB bandwidth", "shm", "stream", 65536, BANDWIDTH, PEERS_AND_FLOOR},
	{"shm 1 MiB bandwidth", "shm", "stream", 1048576, BANDWIDTH, PEERS_AND_FLOOR},
	{"shm 1 MiB bandwidth, weft on weft_mem_alloc and peers on malloc", "shm",
	 "stream-mappable", 1048576, BANDWIDTH, PEERS},
	{"shm 8 B write and flush, each on its own memory", "shm", "write-flush", 8, LATENCY,
	 BIT(UCX)},
	{"shm 8 B fetch-add, each on its own memory", "shm", "fetch-add", 8, LATENCY, BIT(UCX)},
	{"tcp 8 B latency", "tcp", "ping-pong", 8, LATENCY, PEERS_AND_FLOOR},
	{"tcp 8 B rate with completions", "tcp", "stream-completions", 8, RATE, PEERS},
	{"tcp 1 MiB bandwidth", "tcp", "stream", 1048576, BANDWIDTH, PEERS},
	{"libfabric API 8 B latency", "shm", "ping-pong", 8, LATENCY, BIT(LIBFABRIC),
	 WEFT_PROVIDER},
	{"libfabric API 8 B rate", "shm", "stream", 8, RATE, BIT(LIBFABRIC), WEFT_PROVIDER},
	{"Open MPI 8 B latency", "shm", "ping-pong", 8, LATENCY, MPI_PEERS, MPI_WEFT},
	{"Open MPI 8 B rate", "shm", "stream", 8, RATE, MPI_PEERS, MPI_WEFT},
	{"Open MPI 1 MiB bandwidth", "shm", "stream", 1048576, BANDWIDTH, MPI_PEERS, MPI_WEFT},
	{"Open MPI match among 10,000 receives", "shm", "match", 8, LATENCY, BIT(MPI_UCX),
	 MPI_WEFT},
};

static char programs[CONTENDERS][PATH_MAX];
static bool present[CONTENDERS];
static char provider_folder[PATH_MAX];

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
		snprintf(variable, sizeof(variable), "LIBRARY_PATH_%s",
			 contenders[contender].program);
		const char *folder = getenv(variable);

		if (folder)
			setenv("LD_LIBRARY_PATH", folder, 1);
		if (contenders[contender].needs_provider) {
			setenv("FI_PROVIDER_PATH", provider_folder, 1);
			setenv("FI_PROVIDER", "weft", 1);
			setenv("WEFT_TRANSPORTS", "shm", 1);
		}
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
	return present[contender] && ((row->against | BIT(row->ours)) & BIT(contender));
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
	enum contender order[CONTENDERS];
	size_t count = 0;

	round->line = INFINITY;
	*best = NAN;
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++)
		if (takes_part(contender, row))
			order[count++] = contender;
	for (size_t i = 0; i < count; i++) {
		enum contender contender = order[(first + i) % count];
		double *value = &round->values[contender];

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
		if (contender != row->ours && contender != FLOOR)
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
		if (contender == BEST_PEER ? isnan(rounds->values[BEST_PEER]) ||
						     __builtin_popcount(row->against) == 1
					   : !takes_part(contender, row))
			continue;
		for (size_t i = 0; i < count; i++) {
			values[i] = rounds[i].values[contender];
			ratios[i] = rounds[i].values[row->ours] / values[i];
		}
		printf("    %-10s %9.2f %s",
		       contender == BEST_PEER ? "best peer" : contenders[contender].name,
		       quantile(values, count, 0.5), units[row->measure]);
		if (contender != row->ours)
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

	if (!present[row->ours]) {
		printf("\n%s: skipped: %s is not built\n", row->title, contenders[row->ours].name);
		return;
	}
	snprintf(size, sizeof(size), "%zu", row->size);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		const char *transport = contenders[contender].transport;

		if (takes_part(contender, row))
			processes[contender] = start(
				contender, (const char *[]){transport ? transport : row->transport,
							    row->pattern, size});
	}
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
	char provider[PATH_MAX];

	snprintf(provider_folder, sizeof(provider_folder), "%s/../../api/ofi", folder);
	snprintf(provider, sizeof(provider), "%s/libweft-fi.so", provider_folder);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		snprintf(programs[contender], PATH_MAX, "%s/contender-%s", folder,
			 contenders[contender].program);
		present[contender] = contender == WEFT || !access(programs[contender], X_OK);
		if (contenders[contender].needs_provider && access(provider, R_OK))
			present[contender] = false;
		if (!present[contender]) {
			printf("%s: not installed; skipped\n", contenders[contender].name);
			continue;
		}
		struct process process = start(contender, (const char *[3]){"--version"});

		printf("%s: %s\n", contenders[contender].name, answer(&process));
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
