/* Two patterns at every power of two: halo and relay, or latency and bandwidth. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "rounds.h"

#define MIB ((size_t)1 << 20)
/* Above this, one round takes long enough by itself. */
#define FEWER_ROUNDS_ABOVE (16 * MIB)
#define ROUNDS_FOR_A_RATIO 3

static void print_ratio(const struct row *row, const struct round *rounds, size_t count)
{
	enum contender best = count >= ROUNDS_FOR_A_RATIO ? best_peer(row, rounds, count) : WEFT;

	printf(" %6.2f", best == WEFT ? NAN : ratio(rounds, count, WEFT, best, 0.5));
}

static void print_columns(const struct row *row, size_t wanted)
{
	static struct round rounds[ROUNDS_MAX];
	static const enum contender shown[] = {WEFT, UCX, LIBFABRIC, UCX_TWO_COPIES};
	size_t tries, count = run_rounds_of(row, wanted, rounds, &tries);
	size_t near = count_near(rounds, count);

	for (size_t i = 0; i < sizeof(shown) / sizeof(*shown); i++)
		printf(" %10.4g",
		       count && takes_part(shown[i], row) ? figure(rounds, count, shown[i]) : NAN);
	print_ratio(row, rounds, near);
	print_ratio(row, rounds + near, count - near);
}

void sweep(const char *transport, bool data_is_used, size_t rounds)
{
	static const struct row pairs[2][2] = {
		{{"latency in ns", .pattern = "ping-pong"},
		 {"bandwidth in GB/s", .pattern = "stream", .measure = BANDWIDTH}},
		{{"halo in ns", .pattern = "halo"}, {"relay in ns", .pattern = "relay"}},
	};
	const struct row *pair = pairs[data_is_used];

	printf("# %s: bytes; then weft, ucx, libfabric, ucx-2copy and weft's ratio to the best "
	       "with "
	       "the cores near and far, for %s and for %s\n",
	       transport, pair[0].title, pair[1].title);
	for (size_t size = data_is_used ? 1024 : 1; size <= (data_is_used ? 16 : 64) * MIB;
	     size *= 2) {
		printf("%9zu", size);
		for (int i = 0; i < 2; i++) {
			struct row row = pair[i];

			row.transport = transport;
			row.size = size;
			row.against = strcmp(transport, "shm") ? PEERS : SHM_PEERS;
			print_columns(&row, size > FEWER_ROUNDS_ABOVE ? (rounds + 2) / 3 : rounds);
		}
		putchar('\n');
	}
}
