/* The processes of a benchmark, and a side channel between the first and each of the others. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>
#include <time.h>

#define TEAM_MAX 16

struct team {
	int size;
	int rank;
	int channels[TEAM_MAX]; /* Rank 0 has one for each other rank; they have only the first. */
	pid_t pids[TEAM_MAX];
	/* Replaces both of those, in a team of two that were started apart. */
	void (*transfer)(void *bytes, size_t size, bool sending);
};

/* One line, with \xNN for every byte but printable ASCII: it may quote text from outside. */
void print_line(FILE *to, const char *format, va_list arguments);
/* The same, to the standard output. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same to the standard error, and then exits with 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t size);
/* Zeroed memory that later children share. */
void *allocate_shared(size_t size);

/* Returns in @size processes. The others die with the caller, which is rank 0. */
void team_start(struct team *team, int size);
/* Returns only in rank 0, once the others have exited without an error. */
void team_finish(struct team *team);

/* Each rank's @size bytes, in every rank. */
void team_gather(struct team *team, const void *mine, void *all, size_t size);
void team_barrier(struct team *team);
/* Rank 0's value, in every rank. */
uint64_t team_agree(struct team *team, uint64_t value);

/* Counted among the CPUs that the process was allowed at first. */
int cpu_count(void);
void run_on_cpus(int first, int count);

static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Sorts @values. */
double quantile(double *values, size_t count, double fraction);

#endif
