/* Unexpected messages: when they are buffered, and what happens past the budget. */
#include "ranks.h"

#define MEDIUM ((size_t)200000)
/* What one sender may have with a receiver beyond its budget, as docs/guarantees.md states it. */
#define BEYOND_BUDGET (2 * MIB)

struct batch {
	size_t count;
	size_t size;
	struct op *ops;
	char *buffer;
};

static struct batch send_batch(struct rank *me, size_t count, size_t size)
{
	struct batch batch = {count, size, calloc(count + 1, sizeof(struct op)),
			      blank(count * size)};

	check(batch.ops);
	for (size_t tag = 0; tag < count; tag++) {
		fill_pattern(batch.buffer + tag * size, size, tag);
		post_send(me, &batch.ops[tag], (struct weft_msg){.peer = me->other, .tag = tag},
			  batch.buffer + tag * size, size);
	}
	return batch;
}

static size_t finished(const struct batch *batch)
{
	size_t count = 0;

	for (size_t i = 0; i < batch->count; i++)
		count += batch->ops[i].finished;
	return count;
}

static void await_batch(struct rank *me, struct batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		check_ok(await(me, &batch->ops[i]));
	free(batch->ops);
	free(batch->buffer);
}

static void receive_batch(struct rank *me, weft_peer_id peer, size_t count, size_t size)
{
	for (uint64_t tag = 0; tag < count; tag++)
		receive_pattern(me, peer, size, tag);
}

/* Exactly @buffered of the sends complete before any receive is posted. */
static void check_buffered(struct rank *me, size_t count, size_t buffered)
{
	if (me->id) {
		await_unexpected(me, count);
		barrier(me);
		check_equal(stats_of(me).unexpected_bytes / MEDIUM, buffered);
		receive_batch(me, me->other, count, MEDIUM);
		check_equal(stats_of(me).unexpected_bytes, 0);
		return;
	}
	struct batch batch = send_batch(me, count, MEDIUM);

	while (finished(&batch) < buffered)
		pump(me, -1);
	settle(me);
	check_equal(finished(&batch), buffered);
	barrier(me);
	await_batch(me, &batch);
}

RANKS_TEST(large_messages_are_buffered_only_once_the_sender_runs_low)
{
	check_buffered(me, 400, 400 - 64);
	check_equal(occurrences(me->log, "BUDGET"), 0);
}

RANKS_TEST(buffer_after_says_how_early_large_messages_are_buffered,
	   .settings = "buffer_after=3; unexpected_budget=unlimited")
{
	check_buffered(me, 10, 7);
}

RANKS_TEST(past_the_budget_large_messages_stay_with_their_sender,
	   .settings = "buffer_after=0; unexpected_budget=1MiB")
{
	check_buffered(me, 20, MIB / MEDIUM);
	check_equal(occurrences(me->log, "WEFT_UNEXPECTED_BUDGET"), me->id);
}

RANKS_TEST(freed_budget_buffers_the_messages_that_waited_for_it,
	   .settings = "buffer_after=0; unexpected_budget=300k")
{
	if (me->id) {
		await_unexpected(me, 2);
		receive_pattern(me, me->other, MEDIUM, 0);
		barrier(me);
		receive_pattern(me, me->other, MEDIUM, 1);
		return;
	}
	struct batch batch = send_batch(me, 2, MEDIUM);

	await_batch(me, &batch);
	barrier(me);
}

static void note_call(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	*(bool *)view->context = true;
}

/* Rank 1 floods rank 0, which goes on with rank 2 and with rank 1's active messages. */
static void flood(struct rank *me, size_t count, size_t size, size_t budget)
{
	struct weft_msg active = {.peer = me->other, .flags = WEFT_ACTIVE | WEFT_DELIVERED};
	bool called = false;
	struct op op;

	check_ok(weft_handler_set(me->endpoint, 0, note_call, &called));
	barrier(me);
	if (me->id == 1) {
		struct batch batch = send_batch(me, count, size);

		post_send(me, &op, active, NULL, 0);
		check_ok(await(me, &op));
		barrier(me);
		check(finished(&batch) < count);
		barrier(me);
		await_batch(me, &batch);
		return;
	}
	while (!me->id && !strstr(me->log, "WEFT_UNEXPECTED_BUDGET"))
		pump(me, 1);
	for (int i = 0; i < 3000; i++)
		me->id ? send_pattern(me, me->other, SMALL, 1)
		       : (void)receive_pattern(me, me->peers[2], SMALL, 1);
	barrier(me);
	check(stats_of(me).unexpected_bytes <= budget + BEYOND_BUDGET);
	check_equal(called, !me->id);
	barrier(me);
	if (!me->id)
		receive_batch(me, me->other, count, size);
	check_equal(stats_of(me).unexpected_bytes, 0);
}

RANKS_TEST(a_flood_of_small_messages_is_held_back_and_harms_nobody, .ranks = 3,
	   .settings = "unexpected_budget=256k")
{
	flood(me, 8000, 1025, 256 * KIB);
}

RANKS_TEST(a_flood_of_large_messages_is_held_back_and_harms_nobody, .ranks = 3,
	   .settings = "unexpected_budget=0")
{
	flood(me, 300, MEDIUM, 0);
}

#define SHARE (256 * KIB)
#define FLOOD 8000

/* Rank 1 floods rank 0, whose budget is far from full. Rank 2's messages still get in. */
static void flood_past_share(struct rank *me, void (*relieve)(struct rank *me))
{
	barrier(me);
	struct batch batch = send_batch(me, me->id == 1 ? FLOOD : me->id ? 100 : 0, 1025);

	while (!me->id && stats_of(me).unexpected_bytes < SHARE + MIB)
		pump(me, 1);
	if (me->id != 1)
		await_batch(me, &batch);
	barrier(me);
	settle(me);
	check(stats_of(me).unexpected_bytes <= 2 * SHARE + BEYOND_BUDGET);
	check(me->id != 1 || finished(&batch) < FLOOD);
	barrier(me);
	if (me->id == 1)
		await_batch(me, &batch);
	if (!me->id) {
		receive_batch(me, me->peers[2], 100, 1025);
		relieve(me);
		receive_batch(me, me->other, FLOOD, 1025);
	}
	check_equal(stats_of(me).unexpected_bytes, 0);
}

RANKS_TEST(a_peer_past_the_default_share_is_held_back_while_others_go_on, .ranks = 3,
	   .settings = "peer_budget=256k")
{
	flood_past_share(me, settle);
}

static void lift_share(struct rank *me)
{
	check_ok(weft_peer_set_budget(me->endpoint, me->other, UINT64_MAX));
	await_unexpected(me, FLOOD);
}

RANKS_TEST(a_peer_past_its_own_share_goes_on_once_that_is_raised, .ranks = 3)
{
	if (!me->id)
		check_ok(weft_peer_set_budget(me->endpoint, me->other, SHARE));
	flood_past_share(me, lift_share);
}

RANKS_TEST(a_share_counts_the_messages_that_were_waiting_before_it)
{
	for (int round = 0; round < 3; round++) {
		struct batch batch = send_batch(me, me->id ? 500 : 0, 1025);

		await_batch(me, &batch);
		if (!me->id) {
			await_unexpected(me, 500);
			check_ok(weft_peer_set_budget(me->endpoint, me->other, 2 * MIB));
			receive_batch(me, me->other, 500, 1025);
		}
		barrier(me);
	}
	/* With the accounts back at 0, these fit the share, and so need no receive. */
	struct batch batch = send_batch(me, me->id ? 900 : 0, 2000);

	await_batch(me, &batch);
	if (!me->id)
		await_unexpected(me, 900);
}

RANKS_TEST(past_its_share_a_peers_large_messages_stay_with_it,
	   .settings = "buffer_after=0; peer_budget=1MiB")
{
	check_buffered(me, 20, MIB / MEDIUM);
	barrier(me);
	check_buffered(me, 20, MIB / MEDIUM);
}

RANKS_TEST(peers_that_left_past_their_shares_keep_nobody_out, .ranks = 20, .strangers = 1,
	   .settings = "peer_budget=0")
{
	bool is_last = me->id == me->count - 1;
	struct batch batch = send_batch(me, me->id && !is_last ? 700 : 0, 1025);

	await_batch(me, &batch);
	if (me->id && !is_last)
		check_ok(close_endpoint(me, -1));
	barrier(me);
	while (!me->id && weft_peer_list(me->endpoint, NULL, 0))
		pump(me, 1);
	barrier(me);
	if (is_last)
		send_pattern(me, me->other, SMALL, 1000);
	if (!me->id) {
		check(stats_of(me).unexpected_bytes > 16 * MIB);
		receive_pattern(me, WEFT_PEER_ANY, SMALL, 1000);
	}
}
