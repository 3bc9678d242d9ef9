/* Endpoints with several devices: striping, and going on when one of them fails. */
#include "pages.h"
#include "simulated.h"

#define RAILS 4

static int rails_of[2] = {RAILS, RAILS};

static void use_rails(struct rank *me)
{
	char setting[64] = "efa_device=efa_0";

	for (int i = 1; i < rails_of[me->id]; i++)
		sprintf(setting + strlen(setting), ",efa_%d", i);
	add_setting(me, setting);
	open_heap(me);
	set_device("TIMEOUT", 20);
}

#define RAILS_TEST(name) RANKS_TEST(name, .before_open = use_rails)

static long long counted_on(const char *name, int rank, int device)
{
	char full[64];

	snprintf(full, sizeof(full), "%s:%d:%d", name, host_of(rank), device);
	return counted(full);
}

struct shares {
	long long of[RAILS];
};

static struct shares since(struct shares before, const char *name, int rank)
{
	for (int i = 0; i < RAILS; i++)
		before.of[i] = counted_on(name, rank, i) - before.of[i];
	return before;
}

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

/* As pass(), in memory that stays registered, which alone is striped. */
static void pass_registered(struct rank *me, size_t size)
{
	void *buffer;
	struct op op;

	check_ok(weft_mem_alloc(size, &buffer));
	fill_pattern(buffer, size, (uint64_t)me->id);
	me->id ? post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, size)
	       : post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, size);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-read");
	check(has_pattern(buffer, size, 0));
	check_ok(weft_mem_free(buffer));
}

static void stripe(struct rank *me)
{
	int most = rails_of[0] > rails_of[1] ? rails_of[0] : rails_of[1];
	struct shares reads = since((struct shares){0}, "read-bytes", 1);

	barrier(me);
	pass_registered(me, 4 * MIB);
	barrier(me);
	reads = since(reads, "read-bytes", 1);
	for (int i = 0; i < RAILS; i++)
		check(i < rails_of[1] ? reads.of[i] >= (long long)MIB / 2 : !reads.of[i]);
	struct weft_peer_info info = info_of(me, me->other);

	check_equal(info.rails, most);
	check_equal(info.rails_up, most);
	check_equal(info.line_rate, (rails_of[0] + rails_of[1] - most) * UINT64_C(12500000000));
}

TEST(a_large_message_takes_every_rail_whatever_their_numbers)
{
	static const int numbers[][2] = {{4, 4}, {1, 4}, {4, 1}, {2, 3}, {4, 2}};

	for (size_t i = 0; i < COUNT(numbers); i++) {
		memcpy(rails_of, numbers[i], sizeof(rails_of));
		run_ranks(stripe, (struct plan){.before_open = use_rails});
	}
	rails_of[0] = rails_of[1] = RAILS;
}

RAILS_TEST(small_messages_stay_on_one_rail)
{
	struct shares sends = since((struct shares){0}, "sends", me->id);

	barrier(me);
	for (uint64_t i = 0; i < 50; i++)
		pass(me, protocol_sizes[i % 3], i);
	sends = since(sends, "sends", me->id);
	check(sends.of[0] && !sends.of[1] && !sends.of[2] && !sends.of[3]);
}

RAILS_TEST(ordinary_memory_is_registered_with_one_rail)
{
	shake_hands(me);
	long long before = counted("registrations");

	barrier(me);
	check_text(pass(me, 4 * MIB, 1), "efa-read");
	barrier(me);
	check_equal(counted("registrations") - before, 2);
}

RAILS_TEST(a_batch_spreads_whole_pages_over_the_rails)
{
	struct pages pages = open_pages(me, 64, 256 * KIB, false);
	struct weft_region_opts pool = {pages.pool, pages.opts.pool_size,
					.flags = WEFT_REGION_PINNED};
	uint64_t key;
	struct op op;

	if (is_initiator(me)) {
		check_ok(weft_region_register(me->endpoint, &pool, &key));
		post_batch(me, &op, &pages.target, (struct weft_rma){0}, &pages.opts, false);
		check_ok(await(me, &op));
		while (stats_of(me).registering_bytes)
			pump(me, 0);
		struct shares bytes = since((struct shares){0}, "read-bytes", 0);
		struct shares reads = since((struct shares){0}, "reads", 0);
		long long registrations = counted("registrations");

		post_batch(me, &op, &pages.target, (struct weft_rma){0}, &pages.opts, false);
		check_ok(await(me, &op));
		check_pages(&pages, false);
		bytes = since(bytes, "read-bytes", 0);
		reads = since(reads, "reads", 0);
		/* Any other read is a probe, of eight bytes. */
		for (int i = 0; i < RAILS; i++) {
			long long whole = bytes.of[i] / (long long)(256 * KIB);

			check(whole >= 4);
			check_equal(bytes.of[i], whole * 256 * KIB + (reads.of[i] - whole) * 8);
		}
		check_equal(counted("registrations"), registrations);
		deregister(me, key);
	}
	close_pages(me, &pages);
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
