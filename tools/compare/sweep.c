/* Two patterns at every power of two: halo and relay, or latency and bandwidth. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "rounds.h"

#define MIB ((size_t)1 << 20)
/* Above this, one round takes long enough by itself. */
#define FEWER_ROUNDS_ABOVE (16 * MIB)
#define ROUNDS_FOR_A_RATIO 3
#define SHOWN 4

static void print_ratio(const struct row *row, const struct round *rounds, size_t count)
{
	enum contender ours = row->ours;
	enum contender best = count >= ROUNDS_FOR_A_RATIO ? best_rival(row, rounds, count) : ours;

	printf(" %6.2f", best == ours ? NAN : ratio(rounds, count, ours, best, 0.5));
}

static void print_columns(const struct row *row, const enum contender *shown, size_t wanted)
{
	static struct round rounds[ROUNDS_MAX];
	size_t tries, count = run_rounds_of(row, wanted, rounds, &tries);
	size_t near = count_near(rounds, count);

	for (size_t i = 0; i < SHOWN; i++)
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
	static const enum contender groups[2][SHOWN] = {
		{WEFT, UCX, LIBFABRIC, UCX_TWO_COPIES},
		{MPI_WEFT, MPI_UCX, MPI_SM, MPI_UCX_TWO_COPIES}};
	const struct row *pair = pairs[data_is_used];
	bool mpi = !strcmp(transport, "mpi");
	const enum contender *shown = groups[mpi];

	printf("# %s: bytes; then %s, %s, %s, %s and weft's ratio to the best with the cores near "
	       "and "
	       "far, for %s and for %s\n",
	       transport, name_of(shown[0]), name_of(shown[1]), name_of(shown[2]),
	       name_of(shown[3]), pair[0].title, pair[1].title);
	for (size_t size = data_is_used ? 1024 : 1; size <= (data_is_used ? 16 : 64) * MIB;
	     size *= 2) {
		printf("%9zu", size);
		for (int i = 0; i < 2; i++) {
			struct row row = pair[i];

			row.transport = transport;
			row.size = size;
			row.ours = shown[0];
			row.against = mpi                        ? MPI_BULK_RIVALS
				      : strcmp(transport, "shm") ? RIVALS
								 : SHM_RIVALS;
			print_columns(&row, shown,
				      size > FEWER_ROUNDS_ABOVE ? (rounds + 2) / 3 : rounds);
		}
		putchar('\n');
	}
}
