/* A KV cache's scattered pages as one batch, with a notice that the target waits for. */
#include "bench.h"

#define ROUNDS 15
#define ROUNDS_MAX 99

static void measure(struct pool *pool, size_t rounds)
{
	double each[ROUNDS_MAX], behind[ROUNDS_MAX];

	for (size_t round = 0; round < rounds; round++) {
		behind[round] = time_one_page_behind(pool);
		each[round] = pool_time(pool, move_by_batch);
	}
	double ns = quantile(each, rounds, 0.5);

	if (!pool->team->rank)
		report_row((struct cell[]){{.text = pool->writing ? "write" : "read"},
					   {(double)pool->page_size},
					   {(double)pool->page_size / ns},
					   {ns * PAGES / 1e6},
					   {quantile(behind, rounds, 0.5) / 1e3},
					   {.text = batch_protocol()}});
}

void bench_pages(const struct bench_options *given)
{
	static const struct column columns[] = {
		{"access", "access", TEXT},
		{"bytes", "bytes", 0},
		{"gigabytes_per_s", "GB/s", 2},
		{"batch_ms", "batch ms", 2},
		{"behind_us", "1 behind us", 0},
		{"protocol", "protocol", TEXT},
		{0},
	};
	struct bench_options options = *given;
	const struct memory *memory = given->mappable ? &mappable_memory : NULL;
	uint64_t rounds = count_or(given, ROUNDS);
	struct team team;
	struct node node;
	struct pool pool;

	if (rounds > ROUNDS_MAX)
		die("pages runs at most %d rounds", ROUNDS_MAX);
	meet_partner(&options, &team, &node);
	node_open_pool(&node, &team, &pool, PAGES, memory);
	if (!team.rank)
		report_begin("pages", false, columns);
	pool_sweep(&pool, rounds, measure);
	node_close(&node, &team);
	node_free_pool(&pool, memory);
	team_finish(&team);
	report_end();
}
