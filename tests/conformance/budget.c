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
	struct batch batch = {count, size, calloc(count, sizeof(struct op)), blank(count * size)};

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
