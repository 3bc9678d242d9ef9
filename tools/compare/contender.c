#include "contender.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define DURATION_NS 4000000

/* The nanoseconds that one cache line takes from one core to the other. */
static double line_cost(const struct team *team, _Atomic unsigned *ball)
{
	enum {
		TRIALS = 5,
		TRIPS = 200
	};
	static unsigned hits;
	double costs[TRIALS];

	for (int trial = 0; trial < TRIALS; trial++) {
		uint64_t start = now_ns();

		for (int trip = 0; trip < TRIPS; trip++, hits += 2) {
			unsigned turn = hits + (unsigned)team->rank;

			while (atomic_load_explicit(ball, memory_order_acquire) != turn)
				continue;
			atomic_store_explicit(ball, turn + 1, memory_order_release);
		}
		costs[trial] = (double)(now_ns() - start) / (2 * TRIPS);
	}
	return quantile(costs, TRIALS, 0.5);
}

/* A pattern's name may go on with a variant, as in "halo-mappable". */
static enum pattern pattern_named(const char *name)
{
	static const char *const names[] = {[PING_PONG] = "ping-pong",
					    [HALO] = "halo",
					    [RELAY] = "relay",
					    [STREAM] = "stream",
					    [WRITE_AND_FLUSH] = "write-flush",
					    [FETCH_ADD] = "fetch-add",
					    [MATCH_POSTED] = "match-posted",
					    [MATCH_UNEXPECTED] = "match-unexpected"};

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (!strncmp(name, names[i], strlen(names[i])))
			return (enum pattern)i;
	return STREAM;
}

/* "pages" may go on with their number. */
static size_t pages_in(const char *pattern)
{
	if (strncmp(pattern, "pages", strlen("pages")) != 0)
		return 0;
	size_t count = strtoul(pattern + strcspn(pattern, "123456789"), NULL, 10);

	return count ? count : PAGES;
}

int main(int argc, char **argv)
{
	struct team team;

	if (argc == 2 && !strcmp(argv[1], "--version")) {
		printf("= %s\n", contender_version());
		return 0;
	}
	if (argc != 4)
		die("usage: TRANSPORT PATTERN BYTES, as in the rows of compare.c");
	bool refused = !strcmp(argv[1], "shm-refused");
	struct contest contest = {
		.job = {pattern_named(argv[2]), strtoull(argv[3], NULL, 10), DURATION_NS,
			!strcmp(argv[2], "stream-touched")},
		.pattern = argv[2],
		.transport = refused ? "shm" : argv[1],
		.refused = refused,
		.active = !strcmp(argv[2], "stream-active"),
		.completions = !strcmp(argv[2], "stream-completions"),
		.mappable = strstr(argv[2], "-mappable"),
		.pages = pages_in(argv[2]),
		.shared = contender_start(&team, 2 * SHARED_SIZE),
	};
	_Atomic unsigned *ball = (void *)((char *)contest.shared + SHARED_SIZE);

	run_on_cpus(team.rank, 1);
	contender_open(&team, &contest);
	while (team_agree(&team, !team.rank && getchar() != EOF)) {
		double before = line_cost(&team, ball);
		struct result result = contender_run(&team, &contest);
		double after = line_cost(&team, ball);

		if (!team.rank)
			printf("= %f %f %f\n", result.mean_ns, before, after);
		fflush(stdout);
	}
	contender_close(&team);
	contender_finish(&team);
	return 0;
}
