/* The arguments name the parts to run, or sets of them. */
#include <stdio.h>

#include "check.h"

int rank, ranks, left, right;
const char *program;

static const struct {
	const char *name;
	const char *set;
	void (*run)(void);
} parts[] = {
	{"sizes", "basic", check_sizes},
	{"wildcards", "basic", check_wildcards},
	{"probes", "basic", check_probes},
	{"cancel", "basic", check_cancel},
	{"truncation", "basic", check_truncation},
	{"synchronous", "basic", check_synchronous},
	{"flood", "basic", check_flood},
	{"collectives", "basic", check_collectives},
	{"windows", "basic", check_windows},
	{"dynamic", "basic", check_dynamic},
	{"waits", "further", check_waits},
	{"modes", "further", check_modes},
	{"persistent", "further", check_persistent},
	{"datatypes", "further", check_datatypes},
	{"intercommunicators", "further", check_intercommunicators},
	{"epochs", "further", check_epochs},
	{"accumulates", "further", check_accumulates},
	{"connect", "jobs", check_connect},
	{"spawn", "jobs", check_spawn},
	{"alloc_mem", "local", check_alloc_mem},
	{"busy_target", "local", check_busy_target},
	{"gpu_messages", "gpu", check_gpu_messages},
	{"gpu_datatypes", "gpu", check_gpu_datatypes},
	{"gpu_windows", "gpu", check_gpu_windows},
	{"gpu_accumulates", "gpu", check_gpu_accumulates},
	{"threads", "", check_threads},
	{"threads_on_a_window", "", check_threads_on_a_window},
	{"death", "", check_death},
	{"death_in_collectives", "", check_death_in_collectives},
	{"many_collectives", "", check_many_collectives},
};

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static uint8_t byte_at(int offset, int seed)
{
	uint32_t mixed = ((uint32_t)offset + 1) * (2 * (uint32_t)seed + 1) * 0x9e3779b1;

	return seed ? (uint8_t)(mixed >> 24) : 0xee;
}

void *patterned(int size, int seed)
{
	uint8_t *bytes = malloc((size_t)size + 1);

	check(bytes);
	for (int i = 0; i < size; i++)
		bytes[i] = byte_at(i, seed);
	return bytes;
}

bool has_pattern(const void *buffer, int size, int seed)
{
	for (int i = 0; i < size; i++)
		if (((const uint8_t *)buffer)[i] != byte_at(i, seed))
			return false;
	return true;
}

int bytes_of(const MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return count;
}

int class_of(int error)
{
	int class;

	MPI_Error_class(error, &class);
	return class;
}

MPI_Comm returning_errors(MPI_Comm comm)
{
	MPI_Comm_dup(comm, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	return comm;
}

static bool is_named(const char *name, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], name))
			return true;
	return false;
}

int main(int argc, char **argv)
{
	int wanted = is_named("threads", argc, argv) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	int granted, run = 0;
	MPI_Comm parent;

	program = argv[0];
	MPI_Init_thread(&argc, &argv, wanted, &granted);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL) {
		talk_across(parent);
		MPI_Comm_disconnect(&parent);
		return MPI_Finalize();
	}
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	check(granted >= wanted && ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 0; i < COUNT(parts); i++) {
		if (!is_named(parts[i].name, argc, argv) && !is_named(parts[i].set, argc, argv))
			continue;
		double start = MPI_Wtime();

		parts[i].run();
		MPI_Barrier(WORLD);
		if (!rank)
			printf("ok: %s (%.2f s)\n", parts[i].name, MPI_Wtime() - start);
		run++;
	}
	if (!rank)
		printf("all %d parts passed on %d ranks\n", run, ranks);
	fflush(stdout);
	MPI_Finalize();
	return 0;
}
