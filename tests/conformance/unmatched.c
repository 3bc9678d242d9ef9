/* Large sends that no receive has matched, in numbers past every ring and all credit. */
#include "ranks.h"

#define MANY ((size_t)5000)
/* The smallest size that goes by rendezvous on every transport. */
#define SIZE (64 * KIB + 1)
/* Message i has tag i, and starts i steps into a buffer that all share. */
#define STEP 8
#define LATER_TAG (UINT64_C(1) << 40)
#define PATIENCE_MS 20000

struct backlog {
	char *source;
	struct op sends[MANY];
};

/* Rank 0 sends a message that rank 1 waits for. It must arrive before anything else is received. */
static void pass_later_message(struct rank *me, size_t size)
{
	struct weft_msg msg = {.peer = me->other, .tag = LATER_TAG, .timeout_ms = PATIENCE_MS};
	char *buffer = me->id ? blank(size) : patterned(size, 2);
	struct op later;

	me->id ? post_recv(me, &later, msg, buffer, size)
	       : post_send(me, &later, msg, buffer, size);
	check_ok(await(me, &later));
	check(has_pattern(buffer, size, 2));
	free(buffer);
	barrier(me);
}

static struct backlog *overtake_backlog(struct rank *me, size_t later_size)
{
	struct backlog *backlog = calloc(1, sizeof(*backlog));

	check(backlog);
	backlog->source = patterned(SIZE + MANY * STEP, 1);
	for (size_t i = 0; !me->id && i < MANY; i++)
		post_send(me, &backlog->sends[i], (struct weft_msg){.peer = me->other, .tag = i},
			  backlog->source + i * STEP, SIZE);
	pass_later_message(me, later_size);
	return backlog;
}

/* Every send ends with @status, nothing is left at the receiver, and the link still works. */
static void end_backlog(struct rank *me, struct backlog *backlog, int status)
{
	for (size_t i = 0; !me->id && i < MANY; i++)
		check_equal(await(me, &backlog->sends[i]), status);
	await_unexpected(me, 0);
	check_equal(stats_of(me).unexpected_bytes, 0);
	barrier(me);
	pass_later_message(me, SIZE);
	free(backlog->source);
	free(backlog);
}

/* To be quick, most receives take only the start of their message. */
static size_t room_for(size_t index)
{
	return index % test_scale(50, 1) ? 64 : SIZE;
}

/* Forwards, the receives take any tag, so the tags that they get show the order. */
static void receive_backlog(struct rank *me, struct backlog *backlog, bool backwards)
{
	static struct op receives[MANY];

	for (size_t n = 0; me->id && n < MANY; n++) {
		size_t i = backwards ? MANY - 1 - n : n;
		struct weft_msg msg = {
			.peer = me->other, .tag = i, .ignore = backwards ? 0 : UINT64_MAX};

		post_recv(me, &receives[i], msg, blank(room_for(i)), room_for(i));
	}
	for (size_t i = 0; me->id && i < MANY; i++) {
		const struct weft_completion *done = &receives[i].done;

		check_equal(await(me, &receives[i]), room_for(i) < SIZE ? -EMSGSIZE : 0);
		check_equal(done->tag, i);
		check_equal(done->full_length, SIZE);
		check(!memcmp(done->buffer, backlog->source + i * STEP, room_for(i)));
		free(done->buffer);
	}
	end_backlog(me, backlog, 0);
}

RANKS_TEST(a_small_message_passes_unmatched_large_ones_which_keep_their_order,
	   .settings = "unexpected_budget=0")
{
	receive_backlog(me, overtake_backlog(me, SMALL), false);
}

RANKS_TEST(large_messages_past_a_full_budget_can_be_received_last_first,
	   .settings = "unexpected_budget=1MiB")
{
	receive_backlog(me, overtake_backlog(me, SMALL), true);
}

RANKS_TEST(a_large_message_passes_unmatched_ones_which_can_then_be_cancelled,
	   .settings = "unexpected_budget=0")
{
	struct backlog *backlog = overtake_backlog(me, SIZE);

	for (size_t i = 0; !me->id && i < MANY; i++)
		check_ok(weft_cancel(me->endpoint, &backlog->sends[i], 0));
	end_backlog(me, backlog, -ECANCELED);
}

static void discard(struct rank *me, uint64_t tag, size_t size)
{
	struct weft_msg msg = {.peer = me->other, .tag = tag};
	struct weft_completion found;
	weft_claim claim;

	check_ok(weft_peek(me->endpoint, &msg, &found, &claim));
	check_equal(found.full_length, size);
	check_ok(weft_discard(me->endpoint, claim));
}

RANKS_TEST(large_messages_behind_small_ones_that_fill_the_budget_can_be_discarded,
	   .settings = "unexpected_budget=32k")
{
	size_t fillers = 64;

	for (size_t i = 0; !me->id && i < fillers; i++)
		send_pattern(me, me->other, SMALL, MANY + i);
	struct backlog *backlog = overtake_backlog(me, SMALL);

	for (size_t tag = 0; me->id && tag < MANY + fillers; tag++)
		discard(me, tag, tag < MANY ? SIZE : SMALL);
	end_backlog(me, backlog, 0);
}

RANKS_TEST(a_sender_that_never_asks_for_buffering_keeps_its_large_messages,
	   .settings = "buffer_after=never")
{
	struct backlog *backlog = overtake_backlog(me, SMALL);

	settle(me);
	check(stats_of(me).unexpected_bytes < MANY * KIB);
	for (size_t i = 0; i < MANY; i++)
		check(!backlog->sends[i].finished);
	barrier(me);
	receive_backlog(me, backlog, false);
}

/* More than a link's credit, and less than the budget. */
#define SMALL_ONES 400

static void check_small_ones_pass(struct rank *me)
{
	struct backlog *backlog = overtake_backlog(me, SMALL);

	for (size_t i = 0; !me->id && i < SMALL_ONES; i++)
		send_pattern(me, me->other, 4 * KIB, MANY + i);
	pass_later_message(me, SMALL);
	for (size_t i = 0; me->id && i < SMALL_ONES; i++)
		receive_pattern(me, me->other, 4 * KIB, MANY + i);
	receive_backlog(me, backlog, false);
}

RANKS_TEST(buffered_large_messages_do_not_use_up_the_budget_of_small_ones,
	   .settings = "unexpected_budget=2MiB")
{
	check_small_ones_pass(me);
}

RANKS_TEST(announcements_do_not_use_up_the_budget_of_small_ones,
	   .settings = "unexpected_budget=2MiB; buffer_after=never")
{
	check_small_ones_pass(me);
}

RANKS_TEST(a_local_send_that_is_cancelled_behind_many_takes_no_receive,
	   .settings = "unexpected_budget=0")
{
	if (strcmp(profile()->transport, "shm") != 0)
		skip_ranks("only shared memory shows a cancel before the frame that tells of it");
	struct backlog *backlog = overtake_backlog(me, SMALL);
	struct op op;

	barrier_without_progress(me);
	if (!me->id) {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = MANY},
			  backlog->source, SIZE);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
		send_pattern(me, me->other, 8, MANY);
	}
	barrier_without_progress(me);
	if (me->id)
		receive_pattern(me, me->other, 8, MANY);
	receive_backlog(me, backlog, false);
}
