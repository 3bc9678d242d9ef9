/* Scattered pages of a local peer's ordinary memory, one access each, beside the system call. */
#include "bench.h"

#define ROUNDS 15
#define ROUNDS_MAX 99

static struct node node;
static uint64_t key;
static bool target_polls;
static _Atomic uint64_t *last_done;

static void post_all(const struct pool *pool)
{
	struct weft_counter counter = {0};

	for (size_t i = 0; i < PAGES; i++) {
		struct iovec ours = page_of(pool, 0, i);
		struct weft_rma rma = {.iov = &ours,
				       .iov_count = 1,
				       .peer = node.next,
				       .key = key,
				       .address = pool->numbers[1][i] * pool->page_size,
				       .flags = WEFT_SILENT | WEFT_MORE,
				       .counter = &counter};

		must(pool->writing ? weft_writemsg(node.endpoint, &rma)
				   : weft_readmsg(node.endpoint, &rma));
	}
	must(weft_counter_wait(node.reactor, &counter, PAGES, STUCK_SECONDS * 1000));
	if (counter.failed)
		die("an access has failed");
}

static void move_by_accesses(const struct pool *pool)
{
	if (!pool->team->rank) {
		post_all(pool);
		*last_done = pool->serial;
	}
	while (*last_done != pool->serial)
		if (target_polls)
			must(weft_reactor_progress(node.reactor));
}

static double time_accesses(struct pool *pool, bool polls)
{
	must(weft_reactor_progress(node.reactor));
	target_polls = polls;
	return pool_time(pool, move_by_accesses);
}

static void measure(struct pool *pool, size_t rounds)
{
	double bare[ROUNDS_MAX], polling[ROUNDS_MAX], busy[ROUNDS_MAX];

	for (size_t round = 0; round < rounds; round++) {
		bare[round] = pool_time(pool, move_by_single_copy);
		polling[round] = bare[round] / time_accesses(pool, true);
		busy[round] = bare[round] / time_accesses(pool, false);
	}
	if (!pool->team->rank)
		report_row((struct cell[]){{.text = pool->writing ? "write" : "read"},
					   {(double)pool->page_size},
					   {(double)pool->page_size / quantile(bare, rounds, 0.5)},
					   {quantile(polling, rounds, 0.5)},
					   {quantile(busy, rounds, 0.5)}});
}

void bench_scatter(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"access", "access", TEXT},
		{"bytes", "bytes", 0},
		{"bare_gigabytes_per_s", "bare GB/s", 2},
		{"ratio_target_polls", "target polls", 2},
		{"ratio_target_busy", "target busy", 2},
		{0},
	};
	uint64_t rounds = count_or(options, ROUNDS);
	struct team team;
	struct pool pool;

	if (rounds > ROUNDS_MAX)
		die("scatter runs at most %d rounds", ROUNDS_MAX);
	last_done = allocate_shared(sizeof(*last_done));
	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, "shm");
	key = node_open_pool(&node, &team, &pool, PAGES, NULL);
	/* These look the key up, and end the run if single copy is refused. */
	time_accesses(&pool, true);
	pool_time(&pool, move_by_single_copy);
	if (!team.rank)
		report_begin("scatter", false, columns);
	pool_sweep(&pool, rounds, measure);
	node_close(&node, &team);
	node_free_pool(&pool, NULL);
	team_finish(&team);
	report_end();
}
