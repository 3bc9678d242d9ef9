/* A token round more processes than cores, beside the same with bare eventfds. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "bench.h"

#define ROUNDS 9
#define HOPS 8000

static void pass_bare_token(const int *doors, const struct team *team, uint64_t laps)
{
	eventfd_t unused;

	for (uint64_t lap = 0; lap < laps; lap++) {
		if (team->rank)
			eventfd_read(doors[team->rank], &unused);
		eventfd_write(doors[(team->rank + 1) % team->size], 1);
		if (!team->rank)
			eventfd_read(doors[0], &unused);
	}
}

static void run_crowd(const struct bench_options *options, const char *name, int size, int cores)
{
	uint64_t laps = count_or(options, HOPS) / (uint64_t)size + 1;
	double hops = (double)laps * size, weft[ROUNDS], bare[ROUNDS];
	int doors[TEAM_MAX];
	struct team team;
	struct node node;

	for (int i = 0; i < size; i++)
		doors[i] = eventfd(0, EFD_CLOEXEC);
	run_on_cpus(0, cores);
	team_start(&team, size);
	node_open(&node, &team, options->transport);
	pass_token(&node, &team, 2);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start = now_ns();

		pass_token(&node, &team, laps);
		uint64_t middle = now_ns();

		pass_bare_token(doors, &team, laps);
		weft[round] = (double)(middle - start) / hops;
		bare[round] = (double)(now_ns() - middle) / hops;
	}
	node_close(&node, &team);
	team_finish(&team);
	for (int i = 0; i < size; i++)
		close(doors[i]);
	report_ratio(name, quantile(weft, ROUNDS, 0.5), quantile(bare, ROUNDS, 0.5));
}

void bench_crowd(const struct bench_options *options)
{
	begin_ratios("crowd", "eventfd ns");
	run_crowd(options, "2 processes, 1 core", 2, 1);
	run_crowd(options, cpu_count() > 1 ? "16 processes, 2 cores" : "16 processes, 1 core", 16,
		  2);
	report_end();
}
