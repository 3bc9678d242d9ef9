/* The time of one small access, from its post until its completion has been taken. */
#include "bench.h"

#define DURATION_NS 100000000

void bench_access(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"access", "access", TEXT},
		{"memory", "memory", TEXT},
		{"ns", "ns", 1},
		{0},
	};
	struct team team;
	struct node node;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	if (!team.rank)
		report_begin("access", true, columns);
	for (int row = 0; row < 4; row++) {
		struct job job = {.pattern = row % 2 ? FETCH_ADD : WRITE_AND_FLUSH,
				  .size = sizeof(uint64_t),
				  .duration_ns = duration_or(options, DURATION_NS),
				  .memory = row < 2 ? &mappable_memory : NULL};

		node_expose(&node, &team, job.memory);
		struct result result = node_run(&node, &team, &job, SEND_INJECT, NULL);

		if (!team.rank)
			report_row(
				(struct cell[]){{.text = row % 2 ? "fetch-add" : "write and flush"},
						{.text = job.memory ? "weft_mem_alloc" : "malloc"},
						{result.mean_ns}});
	}
	node_close(&node, &team);
	team_finish(&team);
	report_end();
}
