/* Going on when one of an endpoint's several devices fails. */
#include "rails.h"

/* Waits until so many pairs are up, and the peer's reasons mention @reason. */
static void await_rails(struct rank *me, uint32_t count, const char *reason)
{
	struct op op;

	/* A pending receive has the peer watched. */
	post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = UINT64_MAX}, NULL, 0);
	while (info_of(me, me->other).rails_up != count ||
	       !strstr(info_of(me, me->other).reasons, reason))
		pump(me, 5);
	check_ok(weft_cancel(me->endpoint, &op, 0));
	check_equal(await(me, &op), -ECANCELED);
}

static const struct pages *watched;
static int notices;

static void check_landed(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	check_equal(done->imm, notices++);
	check_pages(watched, true);
}

/* Which device of rank @host fails, and how. */
static struct failure {
	int rank, device;
	int (*strike)(int host, int device);
} failure;

static void strike(void)
{
	check_ok(failure.strike(host_of(failure.rank), failure.device));
}

static void restore(void)
{
	check_ok(weft_efasim_restore_device(host_of(failure.rank), failure.device));
}

static void for_each_failure(void (*body)(struct rank *me))
{
	for (int i = 0; i < 8; i++) {
		failure = (struct failure){
			i & 1, i & 2, i & 4 ? weft_efasim_break_device : weft_efasim_fail_device};
		run_ranks(body, (struct plan){.before_open = use_rails});
		restore();
	}
}

static void write_through_a_failure(struct rank *me)
{
	need_rdma_write(me);
	struct pages pages = open_pages(me, 128, 64 * KIB, true);
	struct op op;
	uint64_t key;

	check_ok(weft_region_register(
		me->endpoint,
		&(struct weft_region_opts){pages.pool, pages.pool ? pages.opts.pool_size : 0},
		&key));
	watched = &pages;
	me->on_unasked = check_landed;
	if (is_initiator(me)) {
		long long writes = counted("writes");

		post_batch(me, &op, &pages.target, (struct weft_rma){.flags = WEFT_IMM},
			   &pages.opts, true);
		while (!op.finished && counted("writes") - writes < 16)
			pump(me, 0);
		strike();
		check_ok(await(me, &op));
		check_text(op.done.protocol, "efa-rdma-write");
	}
	while (is_target(me) && !notices)
		pump(me, -1);
	deregister(me, key);
	close_pages(me, &pages);
	check_equal(notices, is_target(me));
}

TEST(a_notice_comes_once_and_after_the_data_of_a_rail_that_fails)
{
	for_each_failure(write_through_a_failure);
}

#define STREAMED 600

static size_t size_of(uint64_t number)
{
	return number % 100 == 50 ? 4 * MIB : protocol_sizes[number % 4];
}

static void *memory_for(uint64_t number, bool registered)
{
	void *memory = registered ? NULL : blank(size_of(number));

	if (registered)
		check_ok(weft_mem_alloc(size_of(number), &memory));
	return memory;
}

/* Each side sends and receives. The receives match in order, so a repeat or a gap would show. */
static void stream(struct rank *me, uint64_t strike_at)
{
	static struct op sends[STREAMED];
	static void *buffers[STREAMED];

	for (uint64_t i = 0; i < STREAMED; i++) {
		buffers[i] = memory_for(i, i % 200 < 100);
		fill_pattern(buffers[i], size_of(i), i);
		post_send(me, &sends[i], (struct weft_msg){.peer = me->other}, buffers[i],
			  size_of(i));
	}
	for (uint64_t i = 0; i < STREAMED; i++) {
		char *buffer = memory_for(i, i % 300 < 200);
		struct op op;

		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, size_of(i));
		if (i == strike_at && !me->id)
			strike();
		check_ok(await(me, &op));
		check_equal(op.done.length, size_of(i));
		check(has_pattern(buffer, size_of(i), i));
		i % 300 < 200 ? check_ok(weft_mem_free(buffer)) : free(buffer);
	}
	for (uint64_t i = 0; i < STREAMED; i++) {
		check_ok(await(me, &sends[i]));
		i % 200 < 100 ? check_ok(weft_mem_free(buffers[i])) : free(buffers[i]);
	}
	barrier(me);
	check_equal(stats_of(me).unexpected_messages, 0);
}

static void stream_through_a_failure(struct rank *me)
{
	uint64_t random = test_seed() + (uint64_t)failure.device;

	shake_hands(me);
	stream(me, random_below(&random, STREAMED / 2));
	await_rails(me, RAILS - 1, "the other rails carry its share");
	barrier(me);
	restore();
	await_rails(me, RAILS, "");
	barrier(me);
	long long before = counted_on("read-bytes", 1, failure.device);

	barrier(me);
	pass_registered(me, 4 * MIB);
	barrier(me);
	check(counted_on("read-bytes", 1, failure.device) - before >= (long long)MIB / 2);
}

TEST(messages_arrive_once_and_in_order_when_a_rail_fails_and_it_is_used_again_later)
{
	for_each_failure(stream_through_a_failure);
}

static void use_rails_without_rdma(struct rank *me)
{
	use_rails(me);
	without_rdma(me);
}

RANKS_TEST(packets_that_arrived_unanswered_are_not_taken_twice,
	   .before_open = use_rails_without_rdma)
{
	shake_hands(me);
	barrier(me);
	set_device("FAIL_DELIVERED", 1);
	/* Each device counts for itself, and the second does not get so far. */
	set_device("FAIL_AFTER", 80);
	if (!me->id)
		fail_next("send", 13, 3);
	for (uint64_t i = 0; i < 120; i++)
		pass(me, SMALL, i);
	barrier(me);
	check(me->id || info_of(me, me->other).retries);
	check_equal(stats_of(me).unexpected_messages, 0);
}

static void fail_in_turn(struct rank *me)
{
	shake_hands(me);
	for (uint64_t i = 0; i < 2; i++) {
		failure = (struct failure){1, (int)i, weft_efasim_fail_device};
		strike();
		pass(me, LARGE, i);
		await_rails(me, 1, i ? "rail 1" : "rail 0");
		barrier_without_progress(me);
		restore();
		barrier_without_progress(me);
	}
}

TEST(a_rail_that_has_mended_takes_over_when_the_last_one_fails)
{
	rails_of[0] = rails_of[1] = 2;
	run_ranks(fail_in_turn, (struct plan){.before_open = use_rails});
	rails_of[0] = rails_of[1] = RAILS;
}

RAILS_TEST(a_caller_whose_first_rail_has_failed_calls_on_its_second)
{
	failure = (struct failure){0, 0, weft_efasim_fail_device};
	strike();
	barrier(me);
	if (!me->id)
		send_pattern(me, me->other, LARGE, 1);
	else
		receive_pattern(me, WEFT_PEER_ANY, LARGE, 1);
	check_text(info_of(me, me->other).transport, "efa");
	barrier(me);
	check_ok(close_endpoint(me, -1));
	barrier_without_progress(me);
	restore();
}

RAILS_TEST(a_host_that_goes_silent_is_lost_and_no_rail_is_blamed)
{
	struct op op;

	shake_hands(me);
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	check_ok(weft_efasim_cut(host_of(1)));
	check_equal(await(me, &op), -ECONNRESET);
	check_mentions(info_of(me, me->other).reasons, "stopped answering");
	check(!strstr(me->log, "other rails"));
	barrier_without_progress(me);
	check_ok(weft_efasim_restore(host_of(1)));
}

static void use_two_rails(struct rank *me)
{
	rails_of[me->id] = 2;
	use_rails(me);
}

static void await_log(struct rank *me, const char *text, int count)
{
	while (occurrences(me->log, text) < count)
		pump(me, 5);
}

RANKS_TEST(an_endpoint_with_no_link_restarts_every_rail_that_broke, .settings = "log=info",
	   .before_open = use_two_rails)
{
	for (int device = 0; me->id && device < 2; device++)
		check_ok(weft_efasim_break_device(host_of(1), device));
	if (me->id)
		await_log(me, "is out of use", 2);
	for (int device = 0; me->id && device < 2; device++)
		check_ok(weft_efasim_restore_device(host_of(1), device));
	if (me->id)
		await_log(me, "is in use again", 2);
	barrier(me);
	pass_registered(me, LARGE);
	check_equal(info_of(me, me->other).rails_up, 2);
}

RANKS_TEST(a_rail_may_take_longer_than_the_timeout_to_give_up, .settings = "tcp_timeout=3s",
	   .before_open = use_two_rails)
{
	static struct op ops[200];

	failure = (struct failure){0, 0, weft_efasim_fail_device};
	shake_hands(me);
	set_device("TIMEOUT", 4000);
	barrier(me);
	strike();
	barrier_without_progress(me);
	/* More than a window, so that the link's share of the send queue is used up. */
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other}, NULL, 0);
	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? (void)receive_pattern(me, me->other, 0, 0) : check_ok(await(me, &ops[i]));
	barrier(me);
	restore();
}

RANKS_TEST(the_test_of_a_silent_pair_holds_up_no_retry, .before_open = use_two_rails)
{
	failure = (struct failure){0, 1, weft_efasim_fail_device};
	shake_hands(me);
	strike();
	barrier(me);
	pass_registered(me, LARGE);
	if (me->id) {
		await_rails(me, 1, "rail 1");
		/* The next test of it never ends. */
		set_device("TIMEOUT", 1000000);
		pump_for(me, 600);
		fail_next("send", 10, 1);
		send_pattern(me, me->other, 8, 1);
	} else {
		receive_pattern(me, me->other, 8, 1);
	}
	barrier(me);
	restore();
}
