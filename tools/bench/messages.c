/* Latency, rate and bandwidth by size. */
#include "bench.h"

#define DURATION_NS 100000000

void meet_partner(struct bench_options *options, struct team *team, struct node *node)
{
	if (options->listen || options->connect) {
		meet_remote(options, team, node);
		return;
	}
	team_start(team, 2);
	run_on_cpus(team->rank, 1);
	node_open(node, team, options->transport);
}

void measure_messages(const struct bench_options *options, struct team *team, struct node *node)
{
	static const struct column columns[] = {
		{"bytes", "bytes", 0},
		{"latency_median_ns", "median ns", 0},
		{"latency_p99_ns", "p99 ns", 0},
		{"messages_per_s", "messages/s", 0},
		{"gigabytes_per_s", "GB/s", 3},
		{"protocol", "protocol", TEXT},
		{0},
	};

	if (!team->rank)
		report_begin("messages", options->verify, columns);
	for (size_t i = 0; i < options->size_count; i++) {
		struct job job = {PING_PONG, options->sizes[i], duration_or(options, DURATION_NS),
				  options->verify, options->mappable ? &mappable_memory : NULL};
		const char *protocol;
		struct result latency = node_run(node, team, &job, options->style, &protocol);

		job.pattern = STREAM;
		struct result stream = node_run(node, team, &job, options->style, NULL);

		if (!team->rank)
			report_row((struct cell[]){{(double)job.size},
						   {latency.median_ns},
						   {latency.p99_ns},
						   {1e9 / stream.mean_ns},
						   {(double)job.size / stream.mean_ns},
						   {.text = protocol}});
	}
}

void leave_partner(struct team *team, struct node *node)
{
	node_close(node, team);
	team_finish(team);
	report_end();
}

void bench_messages(const struct bench_options *given)
{
	struct bench_options options = *given;
	struct team team;
	struct node node;

	meet_partner(&options, &team, &node);
	measure_messages(&options, &team, &node);
	leave_partner(&team, &node);
}
