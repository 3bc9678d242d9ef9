/* What weft_peer_query() says is pending with a peer. */
#include "access.h"

#define check_pending(me, rank, sends, bytes, receives)                                            \
	do {                                                                                       \
		struct weft_peer_info info = info_of(me, (me)->peers[rank]);                       \
                                                                                                   \
		check_equal(info.pending_sends, sends);                                            \
		check_equal(info.pending_bytes, bytes);                                            \
		check_equal(info.pending_receives, receives);                                      \
	} while (0)

static void post_one_of_each(struct rank *me, const struct target *target)
{
	struct weft_msg msg = {.peer = me->other, .flags = WEFT_MATCHED};
	char *buffer = blank(LARGE), copy[200];
	uint64_t before;
	struct op ops[6] = {0};

	stop_rank(me, 1);
	post_send(me, &ops[0], msg, buffer, LARGE);
	post_send(me, &ops[1], msg, buffer, SMALL);
	post_write(me, &ops[2], target, (struct weft_rma){.address = 8}, buffer, 100);
	post_read(me, &ops[3], target, (struct weft_rma){.address = 200}, copy, sizeof(copy));
	check_ok(weft_fetch_add(me->endpoint, me->other, 1, &before, target->key, 0, &ops[4]));
	check_ok(weft_flush(me->endpoint, me->other, &ops[5]));
	settle(me);
	check_pending(me, 1, 6, LARGE + SMALL + 100 + sizeof(copy) + 8, 0);
	check_pending(me, 2, 0, 0, 0);

	check_ok(weft_cancel(me->endpoint, &ops[0], 0));
	check_equal(await(me, &ops[0]), -ECANCELED);
	check_pending(me, 1, 5, SMALL + 100 + sizeof(copy) + 8, 0);

	continue_rank(me, 1);
	for (size_t i = 2; i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	check_pending(me, 1, 1, SMALL, 0);

	check_ok(weft_peer_drop(me->endpoint, me->other));
	check_equal(await(me, &ops[1]), -ECONNABORTED);
	check_pending(me, 1, 0, 0, 0);
	free(buffer);
}

RANKS_TEST(sends_and_accesses_count_as_pending_until_they_end, .ranks = 3)
{
	/* With a counter, no device serves the region while its owner is stopped. */
	struct weft_counter counter = {0};
	struct target target = open_target(
		me,
		(struct weft_region_opts){.length = KIB, .flags = READ_WRITE, .counter = &counter});

	shake_hands(me);
	barrier(me);
	if (!me->id)
		post_one_of_each(me, &target);
	close_target(me, &target);
}

RANKS_TEST(a_finished_send_is_not_pending_though_its_completion_waits)
{
	struct op op;

	shake_hands(me);
	if (me->id) {
		receive_pattern(me, me->other, 0, 0);
		return;
	}
	post_send(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_MATCHED}, NULL, 0);
	check_pending(me, 1, 1, 0, 0);
	while (info_of(me, me->other).pending_sends)
		check(weft_reactor_wait(me->reactor, 1) >= 0);
	check_ok(await(me, &op));
}

RANKS_TEST(receives_count_as_pending_once_they_name_a_peer_or_match_its_message, .ranks = 3)
{
	/* Too long to be copied within one call. */
	size_t size = 3 * LARGE;
	struct weft_msg named = {.peer = me->other, .tag = 1}, any = {.peer = WEFT_PEER_ANY};
	struct op ops[4];

	if (me->id == 1)
		send_pattern(me, me->other, size, 0);
	if (me->id)
		return;
	char *buffer = blank(size), pool[64];

	await_unexpected(me, 1);
	post_recv(me, &ops[0], named, NULL, 0);
	named.flags = WEFT_MULTI;
	post_recv(me, &ops[1], named, pool, sizeof(pool));
	post_recv(me, &ops[2], (struct weft_msg){.peer = WEFT_PEER_ANY, .tag = 1}, NULL, 0);
	check_pending(me, 1, 0, 0, 2);
	post_recv(me, &ops[3], any, buffer, size);
	check_pending(me, 1, 0, 0, 3);
	check_pending(me, 2, 0, 0, 0);
	check_ok(await(me, &ops[3]));
	check_pending(me, 1, 0, 0, 2);
	for (size_t i = 0; i < 3; i++) {
		check_ok(weft_cancel(me->endpoint, &ops[i], 0));
		check_equal(await(me, &ops[i]), -ECANCELED);
	}
	check_pending(me, 1, 0, 0, 0);
	free(buffer);
}
