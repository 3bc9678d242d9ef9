/* The receives grow with the peers, so that a window from each of them finds room. */
#include "simulated.h"

#define RANKS 32
#define WINDOW 128
/* Less what the receiver may not have acknowledged yet. */
#define MOST_OF_A_WINDOW (WINDOW * 3 / 4 - 4)

static void send_to_all(struct rank *me, struct op *ops, const void *buffer, size_t size)
{
	for (int i = 1; i < RANKS; i++)
		post_send(me, &ops[i],
			  (struct weft_msg){.peer = me->peers[(me->id + i) % RANKS], .tag = 1},
			  buffer, size);
}

static void exchange(struct rank *me, size_t size, int count)
{
	static struct op ops[WINDOW][RANKS];
	char *buffer = patterned(size, 1);

	for (int round = 0; round < count; round++)
		send_to_all(me, ops[round], buffer, size);
	for (int i = 1; i < RANKS; i++) {
		for (int round = 0; round < count; round++) {
			receive_pattern(me, me->peers[(me->id + i) % RANKS], size, 1);
			check_ok(await(me, &ops[round][i]));
		}
	}
	free(buffer);
	barrier(me);
}

RANKS_TEST(a_setting_bounds_the_receives, .ranks = 3, .settings = "efa_receives=32")
{
	long long before = counted("rnr");
	static struct op ops[WINDOW / 2];

	for (int rank = 1; rank < me->count; rank++) {
		if (me->id == rank)
			send_pattern(me, me->peers[0], 8, 1);
		else if (!me->id)
			receive_pattern(me, me->peers[rank], 8, 1);
	}
	barrier(me);
	barrier_without_progress(me);
	for (size_t i = 0; me->id && i < COUNT(ops); i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->peers[0]}, NULL, 0);
	while (me->id && counted("rnr") == before)
		pump(me, 1);
	barrier_without_progress(me);
	for (size_t i = 0; me->id && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	if (!me->id)
		await_unexpected(me, 2 * COUNT(ops));
}

RANKS_TEST(thirty_two_ranks_meet_no_rnr_with_default_settings, .ranks = RANKS)
{
	long long before = counted("rnr");

	exchange(me, 8, 1);
	exchange(me, 64 * KIB, 1);
	exchange(me, 8, 32);
	/* The worst case: one rank is away while each of the others sends it most of a window. */
	barrier_without_progress(me);
	for (int i = 0; me->id && i < MOST_OF_A_WINDOW; i++) {
		struct op op;

		post_send(me, &op, (struct weft_msg){.peer = me->peers[0], .tag = 2}, NULL, 0);
		while (!op.finished) {
			pump(me, 100);
			check_equal(counted("rnr"), before);
		}
	}
	barrier_without_progress(me);
	if (!me->id)
		await_unexpected(me, (uint64_t)(RANKS - 1) * MOST_OF_A_WINDOW);
	barrier(me);
	check_equal(counted("rnr"), before);
}
