#include "rounds.h"

#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LINE_CHANGE_MAX 1.5
#define TRIES_PER_ROUND 8
/* A line takes 25 to 50 ns between cores that share a cache, and 120 or more between others. */
#define FAR_FROM_NS 90
/* Small messages take a few rounds to touch all of a library's shared pages. */
#define WARM_UPS 3
#define WARM_UP_BELOW ((size_t)1 << 20)
#define PROVIDER "../../api/ofi/libweft-fi.so"

static const struct {
	const char *name;
	const char *program;
	const char *transport; /* Instead of the row's. */
	const char *plug_in;   /* The file that it needs, from this program's folder. */
} contenders[CONTENDERS] = {
	{"weft", "weft"},
	{"weft-base", "weft"},
	{"floor", "floor"},
	{"openssl", "openssl"},
	{"ucx", "ucx"},
	{"ucx-2copy", "ucx", "shm-refused"},
	{"libfabric", "libfabric"},
	{"weft-fi", "libfabric", "weft", PROVIDER},
	{"mpi-weft", "mpi", "components", "../../api/ompi/mca_pml_weft.so"},
	{"mpi-weft-fi", "mpi", "provider", PROVIDER},
	{"mpi-sm", "mpi", "sm"},
	{"mpi-ucx", "mpi", "ucx"},
	{"mpi-ucx-2copy", "mpi", "ucx-2copy"},
	{"weft-py", "python", "weft"},
	{"zmq", "python", "zmq"},
	{"zmq-free", "python", "zmq-free"},
	{"zmq-copy", "python", "zmq-copy"},
	{"zmq-copy-free", "python", "zmq-copy-free"},
	{"dask-tcp", "python", "tcp"},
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
		if (contender == WEFT_PROVIDER) {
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

bool takes_part(enum contender contender, const struct row *row)
{
	return present[contender] && ((row->against | BIT(row->ours)) & BIT(contender));
}

/* Returns false if the cost of a line changed. */
static bool run_round(const struct row *row, const struct process *processes, size_t first,
		      struct round *round)
{
	double high = 0;
	enum contender order[CONTENDERS];
	size_t count = 0;

	round->line = INFINITY;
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
	}
	return true;
}

static int by_line_cost(const void *a, const void *b)
{
	double difference = ((const struct round *)a)->line - ((const struct round *)b)->line;

	return (difference > 0) - (difference < 0);
}

size_t run_rounds_of(const struct row *row, size_t wanted, struct round *rounds, size_t *tries)
{
	struct process processes[CONTENDERS];
	size_t count = 0;
	char size[24];

	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		const char *transport = contenders[contender].transport;
		bool is_base = contender == WEFT_BASE;

		snprintf(size, sizeof(size), "%zu", is_base ? row->base_size : row->size);
		if (takes_part(contender, row))
			processes[contender] = start(
				contender,
				(const char *[]){transport ? transport : row->transport,
						 is_base ? row->base_pattern : row->pattern, size});
	}
	/* The first Python contender would run while the others are still importing. */
	bool warms_up = row->size < WARM_UP_BELOW || row->ours == PYTHON_WEFT;

	for (size_t i = 0; warms_up && i < WARM_UPS; i++)
		run_round(row, processes, i, rounds);
	/* Each round starts with another contender. */
	for (*tries = 0; count < wanted && *tries < TRIES_PER_ROUND * wanted; ++*tries)
		count += run_round(row, processes, *tries, &rounds[count]);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++)
		if (takes_part(contender, row))
			stop(&processes[contender]);
	qsort(rounds, count, sizeof(*rounds), by_line_cost);
	return count;
}

size_t count_near(const struct round *rounds, size_t count)
{
	size_t near = 0;

	while (near < count && rounds[near].line < FAR_FROM_NS)
		near++;
	return near;
}

double figure(const struct round *rounds, size_t count, enum contender contender)
{
	double values[ROUNDS_MAX];

	for (size_t i = 0; i < count; i++)
		values[i] = rounds[i].values[contender];
	return quantile(values, count, 0.5);
}

double ratio(const struct round *rounds, size_t count, enum contender ours, enum contender other,
	     double fraction)
{
	double ratios[ROUNDS_MAX];

	for (size_t i = 0; i < count; i++)
		ratios[i] = rounds[i].values[ours] / rounds[i].values[other];
	return quantile(ratios, count, fraction);
}

enum contender best_rival(const struct row *row, const struct round *rounds, size_t count)
{
	enum contender best = row->ours;
	double lead = INFINITY;

	for (enum contender rival = WEFT; rival < CONTENDERS; rival++) {
		if (rival == row->ours || rival == FLOOR || rival == WEFT_BASE ||
		    !takes_part(rival, row))
			continue;
		double median = ratio(rounds, count, row->ours, rival, 0.5);
		double our_lead = row->measure == LATENCY ? 1 / median : median;

		if (our_lead < lead) {
			best = rival;
			lead = our_lead;
		}
	}
	return best;
}

const char *name_of(enum contender contender)
{
	return contenders[contender].name;
}

void find_contenders(void)
{
	char self[PATH_MAX] = {0};

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		die("cannot find this program's folder");
	const char *folder = dirname(self);
	const char *python = getenv("COMPARE_PYTHON");
	char plug_in[PATH_MAX];

	snprintf(provider_folder, sizeof(provider_folder), "%s/../../api/ofi", folder);
	for (enum contender contender = WEFT; contender < CONTENDERS; contender++) {
		snprintf(programs[contender], PATH_MAX, "%s/contender-%s", folder,
			 contenders[contender].program);
		present[contender] = contender == WEFT || !access(programs[contender], X_OK);
		if (contenders[contender].plug_in) {
			snprintf(plug_in, sizeof(plug_in), "%s/%s", folder,
				 contenders[contender].plug_in);
			present[contender] &= !access(plug_in, R_OK);
		}
		if (!strcmp(contenders[contender].program, "python"))
			present[contender] &= python && *python;
		if (!present[contender]) {
			printf("# %s: not installed; skipped\n", contenders[contender].name);
			continue;
		}
		struct process process = start(contender, (const char *[3]){"--version"});

		printf("# %s: %s\n", contenders[contender].name, answer(&process));
		stop(&process);
	}
}
