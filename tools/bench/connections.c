/* What idle TCP connections cost: in memory, and in the latency of shared memory beside them. */

#include "bench.h"
#include "heap.h"

#define CONNECTIONS 100
#define ROUNDS 101
#define ROUND_NS 4000000

/* The third process: one endpoint for each connection to each of the other two. */
static void hold_connections(struct team *team, const struct weft_address *targets, uint64_t count)
{
	struct weft_endpoint_opts opts = {.settings = "transports=tcp; tcp_interfaces=lo"};
	struct weft_reactor *reactor;

	must(weft_reactor_open(NULL, &reactor));
	for (uint64_t i = 0; i < count; i++) {
		struct weft_endpoint *endpoint;
		weft_peer_id id;

		must(weft_endpoint_open(reactor, &opts, &endpoint));
		for (int rank = 0; rank < 2; rank++) {
			must(weft_table_insert(weft_endpoint_table(endpoint), &targets[rank], &id));
			must(weft_send_wait(endpoint, id, NULL, 0, 0, -1));
		}
	}
	team_barrier(team);
	must(weft_reactor_close(reactor));
}

/* Returns the heap that each connection takes. */
static double take_connections(struct node *node, uint64_t count)
{
	size_t before = heap_in_use();

	for (uint64_t i = 0; i < count; i++)
		must(weft_recv_wait(node->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1, NULL));
	return ((double)heap_in_use() - (double)before) / (double)count;
}

struct latencies latency_ratio(struct node *crowded, struct node *alone, struct team *pair,
			       uint64_t round_ns)
{
	struct job job = {PING_PONG, 8, round_ns};
	double with[ROUNDS], without[ROUNDS], ratios[ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		with[round] = node_run(crowded, pair, &job, SEND_INJECT, NULL).mean_ns;
		without[round] = node_run(alone, pair, &job, SEND_INJECT, NULL).mean_ns;
		ratios[round] = with[round] / without[round];
	}
	return (struct latencies){quantile(with, ROUNDS, 0.5), quantile(without, ROUNDS, 0.5),
				  quantile(ratios, ROUNDS, 0.5)};
}

void bench_connections(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"connections", "connections", 0},
		{"bytes_each", "bytes each", 0},
		{"with_ns", "shm ns, with", 1},
		{"without_ns", "without", 1},
		{"ratio", "ratio", 3},
		{0},
	};
	uint64_t count = count_or(options, CONNECTIONS);
	struct weft_address own = {0}, all[3];
	struct node crowded = {0}, alone = {0};
	struct team team, pair;

	team_start(&team, 3);
	pair = team;
	pair.size = 2;
	if (team.rank < 2) {
		run_on_cpus(team.rank, 1);
		node_open(&crowded, &pair, "shm,tcp");
		node_open(&alone, &pair, "shm");
		must(weft_endpoint_address(crowded.endpoint, &own));
	}
	team_gather(&team, &own, all, sizeof(own));
	if (team.rank == 2) {
		hold_connections(&team, all, count);
		team_finish(&team);
		return;
	}
	double bytes = take_connections(&crowded, count);
	struct latencies latencies =
		latency_ratio(&crowded, &alone, &pair, duration_or(options, ROUND_NS));

	team_barrier(&team);
	node_close(&crowded, &pair);
	node_close(&alone, &pair);
	team_finish(&team);
	report_begin("connections", false, columns);
	report_row((struct cell[]){{(double)count},
				   {bytes},
				   {latencies.with_ns},
				   {latencies.without_ns},
				   {latencies.ratio}});
	report_end();
}
