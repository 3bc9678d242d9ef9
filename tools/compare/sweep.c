/* Latency and bandwidth at every power of two. */
#include <math.h>
#include <stdio.h>

#include "rounds.h"

#define SIZE_LAST ((size_t)64 << 20)
/* Above this, one round takes long enough by itself. */
#define FEWER_ROUNDS_ABOVE ((size_t)2 << 20)

static void print_columns(const struct row *row, size_t wanted)
{
	static struct round rounds[ROUNDS_MAX];
	static const enum contender shown[] = {WEFT, UCX, LIBFABRIC};
	size_t tries, count = run_rounds_of(row, wanted, rounds, &tries);

	for (size_t i = 0; i < sizeof(shown) / sizeof(*shown); i++)
		printf(" %12.4g",
		       count && takes_part(shown[i], row) ? figure(rounds, count, shown[i]) : NAN);
	printf(" %6.2f", count ? ratio(rounds, count, WEFT, BEST_PEER, 0.5) : NAN);
}

void sweep(const char *transport, size_t rounds)
{
	printf("# %s: bytes; then weft, ucx, libfabric and weft's ratio to the better, for latency "
	       "in ns and for GB/s\n",
	       transport);
	for (size_t size = 1; size <= SIZE_LAST; size *= 2) {
		size_t wanted = size > FEWER_ROUNDS_ABOVE ? (rounds + 2) / 3 : rounds;

		printf("%9zu", size);
		print_columns(&(struct row){"", transport, "ping-pong", size, LATENCY, PEERS},
			      wanted);
		print_columns(&(struct row){"", transport, "stream", size, BANDWIDTH, PEERS},
			      wanted);
		putchar('\n');
	}
}
