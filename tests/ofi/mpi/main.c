/* The arguments name the parts to run; none means all but the threads. */
#include <stdio.h>

#include "check.h"

int rank, ranks, left, right;

static const struct {
	const char *name;
	void (*run)(void);
} parts[] = {
	{"sizes", check_sizes},           {"wildcards", check_wildcards},
	{"probes", check_probes},         {"cancel", check_cancel},
	{"truncation", check_truncation}, {"synchronous", check_synchronous},
	{"flood", check_flood},           {"collectives", check_collectives},
	{"windows", check_windows},       {"dynamic", check_dynamic},
	{"threads", check_threads},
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

	MPI_Init_thread(&argc, &argv, wanted, &granted);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	check(granted >= wanted && ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 0; i < COUNT(parts); i++) {
		if (argc > 1 ? !is_named(parts[i].name, argc, argv) : parts[i].run == check_threads)
			continue;
		double start = MPI_Wtime();

		parts[i].run();
		MPI_Barrier(WORLD);
		if (!rank)
			printf("ok: %s (%.2f s)\n", parts[i].name, MPI_Wtime() - start);
		run++;
	}
	check(argc == 1 || run == argc - 1);
	if (!rank)
		printf("all %d parts passed on %d ranks\n", run, ranks);
	fflush(stdout);
	MPI_Finalize();
	return 0;
}
