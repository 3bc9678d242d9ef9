/*
 * Two endpoints in one process, stepped in a seeded random order while each removes and inserts the
 * other. Links then end and begin at every stage of a handshake, which real timing seldom hits.
 */
#include "solo.h"

#define OPS_MAX 256

struct churn {
	struct rank sides[2];
	struct weft_address addresses[2];
	struct op ops[OPS_MAX];
	size_t count;
	char *buffer;
};

static void reinsert(struct churn *churn, int side)
{
	struct rank *me = &churn->sides[side];

	check_ok(weft_table_remove(me->table, me->other));
	check_ok(weft_table_insert(me->table, &churn->addresses[!side], &me->other));
}

static void step_both(struct churn *churn)
{
	for (int side = 0; side < 2; side++) {
		struct weft_msg any = {.peer = WEFT_PEER_ANY};
		struct weft_completion found;
		weft_claim claim;

		pump(&churn->sides[side], 0);
		while (!weft_peek(churn->sides[side].endpoint, &any, &found, &claim))
			check_ok(weft_discard(churn->sides[side].endpoint, claim));
	}
}

static int send_through(struct churn *churn, int side)
{
	struct op op;

	post_send(&churn->sides[side], &op,
		  (struct weft_msg){.peer = churn->sides[side].other, .flags = WEFT_MATCHED},
		  churn->buffer, 8);
	while (!op.finished)
		step_both(churn);
	return op.done.status;
}

static void run_churn(struct churn *churn, uint64_t random)
{
	for (uint64_t steps = 2 + random_below(&random, 40); steps--;) {
		int side = (int)random_below(&random, 2);
		struct rank *me = &churn->sides[side];
		uint64_t dice = random_below(&random, 10);

		if (dice < 3)
			post_send(me, &churn->ops[churn->count++],
				  (struct weft_msg){.peer = me->other,
						    .flags = dice ? 0 : WEFT_MATCHED},
				  churn->buffer, dice == 2 ? 100000 : 8);
		else if (dice < 5)
			reinsert(churn, side);
		else
			pump(me, 0);
	}
	/* Nothing hangs, and nobody is taken for dead. */
	for (size_t i = 0; i < churn->count; i++) {
		while (!churn->ops[i].finished)
			step_both(churn);
		if (churn->ops[i].done.status)
			check_equal(churn->ops[i].done.status, -ECONNABORTED);
	}
	/* News of earlier removals may still be on its way, and then the pair works again. */
	for (int side = 0, aborts = 0; side < 2; side++)
		for (int status; (status = send_through(churn, side));)
			check(status == -ECONNABORTED && ++aborts < 40);
}

RANKS_TEST(removals_at_any_moment_leave_a_pair_that_works, .ranks = 1)
{
	static struct churn churn;
	char *buffer = blank(100000);
	/* The software device is slow to open. */
	uint64_t rounds = profile()->devices[0] ? 200 : 600;

	for (uint64_t round = 0; round < rounds; round++) {
		churn = (struct churn){.buffer = buffer};
		for (int side = 0; side < 2; side++) {
			churn.sides[side] = solo_open(
				&(struct weft_reactor_opts){.settings = me->settings}, NULL);
			check_ok(weft_endpoint_address(churn.sides[side].endpoint,
						       &churn.addresses[side]));
		}
		reinsert(&churn, 0);
		reinsert(&churn, 1);
		run_churn(&churn, test_seed() * 1000 + round);
		for (int side = 0; side < 2; side++)
			check_ok(weft_endpoint_close(churn.sides[side].endpoint, 0, NULL));
		for (int side = 0; side < 2; side++)
			weft_reactor_close(churn.sides[side].reactor);
	}
	free(buffer);
}
