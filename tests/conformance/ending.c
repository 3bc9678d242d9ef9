/* Cancels, deadlines and closing, and what the other side sees of them. */
#include "ranks.h"

#define HUGE (256 * MIB)

RANKS_TEST(a_send_to_a_stopped_peer_can_be_cancelled_or_time_out)
{
	char *buffer = patterned(LARGE, 1), *next = patterned(LARGE + 1, 1);
	struct op cancelled, timed, unacked, kept;

	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		struct weft_msg msg = {.peer = me->other, .tag = 1};

		stop_rank(me, 1);
		post_send(me, &cancelled, msg, buffer, LARGE);
		msg.timeout_ms = 20;
		post_send(me, &timed, msg, buffer, LARGE);
		post_send(me, &unacked,
			  (struct weft_msg){.peer = me->other,
					    .tag = 2,
					    .flags = WEFT_MATCHED,
					    .timeout_ms = 1},
			  NULL, 0);
		check_ok(weft_cancel(me->endpoint, &cancelled, WEFT_UNSTARTED));
		check_equal(await(me, &timed), -ETIMEDOUT);
		check_equal(await(me, &unacked), -ETIMEDOUT);
		check(!cancelled.finished);
		check_ok(weft_cancel(me->endpoint, &cancelled, 0));
		check_equal(await(me, &cancelled), -ECANCELED);
		memset(buffer, 0, LARGE);
		continue_rank(me, 1);
		post_send(me, &kept, (struct weft_msg){.peer = me->other, .tag = 1}, next,
			  LARGE + 1);
		send_pattern(me, me->other, 0, 3);
		check_ok(await(me, &kept));
	}
	/* The withdrawn messages are gone, and the late answer to the third harms nothing. */
	if (me->id) {
		/* Until the last has come, the count can pass through 2 on its way up. */
		receive_pattern(me, me->other, 0, 3);
		await_unexpected(me, 2);
		receive_pattern(me, me->other, 0, 2);
		receive_pattern(me, me->other, LARGE + 1, 1);
	}
	free(buffer);
	free(next);
}

RANKS_TEST(withdrawn_messages_give_their_resources_back)
{
	void *buffer = blank(LARGE);
	struct op op;

	for (int round = 0; round < 300; round++) {
		if (me->id)
			await_unexpected(me, 1);
		else
			post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE);
		barrier(me);
		if (me->id) {
			await_unexpected(me, 0);
		} else {
			check_ok(weft_cancel(me->endpoint, &op, 0));
			check_equal(await(me, &op), -ECANCELED);
		}
		barrier(me);
	}
	free(buffer);
}

RANKS_TEST(a_queued_send_can_be_cancelled_and_those_behind_it_go_on,
	   .settings = "unexpected_budget=0")
{
	enum {
		SENDS = 2000
	};
	static struct op ops[SENDS];
	char *buffer = patterned(WEFT_INJECT_MAX, 1);
	struct op last;

	if (!me->id) {
		for (int i = 0; i < SENDS; i++)
			post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1},
				  buffer, WEFT_INJECT_MAX);
		post_send(me, &last, (struct weft_msg){.peer = me->other, .tag = 2}, NULL, 0);
		check_ok(weft_cancel(me->endpoint, &ops[SENDS - 1], WEFT_UNSTARTED));
		check_equal(await(me, &ops[SENDS - 1]), -ECANCELED);
	}
	barrier(me);
	for (int i = 0; i < SENDS - 1; i++)
		me->id ? (void)receive_pattern(me, me->other, WEFT_INJECT_MAX, 1)
		       : check_ok(await(me, &ops[i]));
	me->id ? (void)receive_pattern(me, me->other, 0, 2) : check_ok(await(me, &last));
	check_equal(stats_of(me).unexpected_messages, 0);
	free(buffer);
}

/* Rank 0 sends to rank 1. Returns with the transfer begun, and neither side making progress. */
static char *start_huge(struct rank *me, struct op *op)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	struct weft_msg msg = {.peer = me->other};

	shake_hands(me);
	me->id ? post_recv(me, op, msg, buffer, HUGE) : post_send(me, op, msg, buffer, HUGE);
	/* In lockstep, so that neither can finish it alone. */
	for (int turn = 0; turn < 16 || !agree(me, !me->id || !is_blank(buffer, 8)); turn++) {
		barrier_without_progress(me);
		pump(me, 0);
	}
	barrier_without_progress(me);
	check(!op->finished && (!me->id || !is_blank(buffer, 8)));
	return buffer;
}

/* The rank that cancels does so while the other is stopped, and then reuses its buffer. */
static void cancel_halfway(struct rank *me, int canceller)
{
	struct op op;
	char *buffer = start_huge(me, &op);

	barrier_without_progress(me);
	if (me->id == canceller) {
		stop_rank(me, !me->id);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
		memset(buffer, 0, HUGE);
		continue_rank(me, !me->id);
	}
	barrier_without_progress(me);
	check_equal(await(me, &op), -ECANCELED);
	shake_hands(me);
	if (me->id == canceller)
		check(!buffer[0] && !memcmp(buffer, buffer + 1, HUGE - 1));
	me->id ? (void)receive_pattern(me, me->other, LARGE, 2)
	       : send_pattern(me, me->other, LARGE, 2);
	free(buffer);
}

RANKS_TEST(cancelling_a_half_done_send_fails_its_receive_as_cancelled)
{
	cancel_halfway(me, 0);
}

RANKS_TEST(cancelling_a_half_done_receive_fails_its_send_as_cancelled)
{
	cancel_halfway(me, 1);
}

RANKS_TEST(a_receive_meets_its_deadline_wherever_the_sender_is_stopped)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	uint64_t random = test_seed();
	struct op op;

	for (int round = 0; round < 10; round++) {
		if (!me->id) {
			post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE);
			check(!await(me, &op) || op.done.status == -ECANCELED);
			barrier(me);
			continue;
		}
		await_unexpected(me, 1);
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .timeout_ms = 5}, buffer,
			  HUGE);
		for (uint64_t turns = random_below(&random, 20); turns--;)
			pump(me, 0);
		stop_rank(me, 0);
		check(await(me, &op) == -ETIMEDOUT ||
		      (!op.done.status && has_pattern(buffer, HUGE, 1)));
		continue_rank(me, 0);
		barrier(me);
	}
	free(buffer);
}

RANKS_TEST(racing_cancels_never_deliver_a_reused_buffer)
{
	char *buffer = blank(LARGE);
	uint64_t random = test_seed() + (uint64_t)me->id;
	struct op op;

	for (uint64_t round = 0; round < 200; round++) {
		struct weft_msg msg = {.peer = me->other, .tag = round};

		if (me->id)
			post_recv(me, &op, msg, buffer, LARGE);
		else
			fill_pattern(buffer, LARGE, round);
		barrier(me);
		if (!me->id)
			post_send(me, &op, msg, buffer, LARGE);
		for (uint64_t turns = random_below(&random, 1 << random_below(&random, 14));
		     turns--;)
			pump(me, 0);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check(!await(me, &op) || op.done.status == -ECANCELED);
		if (me->id && !op.done.status)
			check(has_pattern(buffer, LARGE, round));
		memset(buffer, 0, LARGE);
		barrier(me);
		check(!buffer[0] && !memcmp(buffer, buffer + 1, LARGE - 1));
	}
	free(buffer);
}

static void check_events(struct rank *me, enum weft_peer_event last, int status)
{
	while (me->event_count < 2)
		pump(me, 1);
	settle(me);
	check_equal(me->event_count, 2);
	check(me->events[0].event == WEFT_PEER_ARRIVED && !me->events[0].status);
	check(me->events[1].event == last && me->events[1].status == status);
	check(me->events[0].peer == me->other && me->events[1].peer == me->other);
}

RANKS_TEST(a_graceful_close_delivers_what_was_accepted)
{
	enum {
		SENDS = 3000
	};
	static struct op ops[SENDS];
	char *buffer = patterned(LARGE, 1);
	struct op receive;

	if (me->id) {
		barrier_without_progress(me);
		for (int i = 0; i < SENDS; i++)
			receive_pattern(me, me->other, i % 1000 == 999 ? LARGE : SMALL, 1);
		check_events(me, WEFT_PEER_DEPARTED, -ESHUTDOWN);
		check_refused(weft_send(me->endpoint, me->other, NULL, 0, 0, NULL), -ESHUTDOWN,
			      "closed");
		free(buffer);
		return;
	}
	struct op closed = {0};

	post_recv(me, &receive, (struct weft_msg){.peer = WEFT_PEER_ANY}, NULL, 0);
	for (int i = 0; i < SENDS; i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1}, buffer,
			  i % 1000 == 999 ? LARGE : SMALL);
	check_ok(weft_endpoint_close(me->endpoint, -1, &closed));
	check_refused(weft_inject(me->endpoint, me->other, NULL, 0, 0), -EBADF, "closing");
	check_refused(weft_endpoint_close(me->endpoint, 0, NULL), -EBADF, "closing");
	barrier_without_progress(me);
	check_ok(await(me, &closed));
	check(receive.finished && receive.done.status == -ECANCELED);
	for (int i = 0; i < SENDS; i++)
		check(ops[i].finished && !ops[i].done.status);
	free(buffer);
}

RANKS_TEST(a_close_says_within_its_deadline_that_a_send_did_not_go_out)
{
	void *buffer = blank(LARGE);
	struct op op;

	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		stop_rank(me, 1);
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE);
		check_equal(close_endpoint(me, 30), -ETIMEDOUT);
		check(op.finished && op.done.status == -ETIMEDOUT);
		continue_rank(me, 1);
	}
	barrier_without_progress(me);
	if (me->id) {
		check_events(me, WEFT_PEER_DEPARTED, -ESHUTDOWN);
		check_equal(stats_of(me).unexpected_messages, 0);
	}
	free(buffer);
}

RANKS_TEST(two_closing_endpoints_do_not_wait_for_each_other)
{
	void *buffer = blank(LARGE);
	struct op large, matched;

	post_send(me, &large, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	post_send(me, &matched, (struct weft_msg){.peer = me->other, .flags = WEFT_MATCHED}, buffer,
		  8);
	await_unexpected(me, 2);
	barrier_without_progress(me);
	check_equal(close_endpoint(me, -1), -ESHUTDOWN);
	check(large.done.status == -ESHUTDOWN && matched.done.status == -ESHUTDOWN);
	free(buffer);
}

RANKS_TEST(a_close_in_mid_transfer_hands_the_buffer_back)
{
	struct op op;
	char *buffer = start_huge(me, &op);

	if (me->id) {
		check_ok(close_endpoint(me, -1));
		check_equal(op.done.status, -ECANCELED);
	} else {
		check_equal(await(me, &op), -ESHUTDOWN);
	}
	free(buffer);
}

RANKS_TEST(a_crash_is_reported_as_a_loss, .may_die = 1 << 1)
{
	shake_hands(me);
	if (me->id)
		kill_rank(me, 1);
	check_events(me, WEFT_PEER_LOST, -ECONNRESET);
}

static void close_from_handler(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	check_ok(weft_endpoint_close(endpoint, -1, view->context));
}

RANKS_TEST(a_handler_may_close_its_endpoint_and_is_not_called_again)
{
	struct weft_msg msg = {.peer = me->other, .flags = WEFT_ACTIVE | WEFT_DELIVERED};
	struct op closed = {0}, ops[2];

	check_ok(weft_handler_set(me->endpoint, 0, close_from_handler, &closed));
	shake_hands(me);
	barrier_without_progress(me);
	for (int i = 0; !me->id && i < 2; i++)
		post_send(me, &ops[i], msg, NULL, 0);
	barrier_without_progress(me);
	if (me->id) {
		check_ok(await(me, &closed));
		return;
	}
	check_ok(await(me, &ops[0]));
	check_equal(await(me, &ops[1]), -ESHUTDOWN);
}

RANKS_TEST(a_multi_receive_meets_its_deadline_with_a_message_half_in)
{
	char *buffer = blank(HUGE);
	struct weft_completion done;
	struct op op;

	shake_hands(me);
	if (me->id) {
		await_unexpected(me, 1);
		stop_rank(me, 0);
		post_recv(
			me, &op,
			(struct weft_msg){.peer = me->other, .flags = WEFT_MULTI, .timeout_ms = 1},
			buffer, HUGE);
		check(weft_wait(me->endpoint, &done, 1, -1) == 1 && done.flags == WEFT_RECEIVED);
		check_equal(done.status, -ETIMEDOUT);
		check(weft_wait(me->endpoint, &done, 1, -1) == 1 && done.flags == WEFT_RELEASED);
		continue_rank(me, 0);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE);
		check_equal(await(me, &op), -ECANCELED);
	}
	free(buffer);
}

RANKS_TEST(a_message_withdrawn_while_it_is_buffered_takes_no_receive, .settings = "buffer_after=0")
{
	char *buffer = blank(HUGE);
	struct op op;

	shake_hands(me);
	if (me->id)
		await_unexpected(me, 1);
	else
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, HUGE);
	for (int turn = 0; !me->id && turn < 3; turn++)
		pump(me, 0);
	barrier_without_progress(me);
	if (!me->id) {
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
	}
	barrier_without_progress(me);
	/* Over shm the receiver can see that at once; over a network, once it has been told. */
	if (me->id && strcmp(profile()->transport, "shm") != 0)
		await_unexpected(me, 0);
	(me->id ? barrier_without_progress : barrier)(me);
	me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1) : send_pattern(me, me->other, 8, 1);
	free(buffer);
}
