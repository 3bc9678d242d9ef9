/* Receivers that have no receive posted, for a moment or for long. */
#include "simulated.h"

#define NOT_READY 10

/* Every kind of packet crosses in this, from the JOIN to the BYE. */
static void converse(struct rank *me)
{
	char *buffer = patterned(MIB, 1);
	struct op op;

	for (size_t i = 0; i < COUNT(protocol_sizes); i++)
		pass(me, protocol_sizes[i], i);
	if (me->id) {
		await_unexpected(me, 1);
		barrier(me);
		await_unexpected(me, 0);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, MIB);
		barrier(me);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
	}
	barrier(me);
	if (me->id) {
		/* The wait is long enough for a probe. */
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
		check_equal(await(me, &op), -ESHUTDOWN);
	} else {
		pump_for(me, 50);
		check_ok(close_endpoint(me, -1));
	}
	free(buffer);
}

static long spared;

static void refuse_a_few(struct rank *me)
{
	(void)me;
	set_device("FAIL_AFTER", spared);
	fail_next("send", NOT_READY, 3);
}

TEST(traffic_survives_an_rnr_on_each_packet_in_turn)
{
	for (spared = 0; spared < 26; spared++) {
		long long before = counted("status-10");

		run_ranks(converse, (struct plan){.before_open = refuse_a_few});
		check(spared > 20 || counted("status-10") > before);
	}
}

static void refuse_half(struct rank *me)
{
	set_device("SEED", (long)test_seed() * 100 + spared * 2 + me->id);
	set_device("RNR", 40);
	if (spared % 2)
		without_rdma(me);
}

TEST(many_packets_get_an_rnr_and_all_arrive)
{
	for (spared = 0; spared < 6; spared++) {
		long long before = counted("rnr");

		run_ranks(converse, (struct plan){.before_open = refuse_half});
		check(counted("rnr") > before);
	}
}

static uint64_t notices;

static void count_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	check(!(notices >> done->imm & 1));
	notices |= UINT64_C(1) << done->imm;
}

RANKS_TEST(a_write_with_immediate_data_is_repeated_and_gives_one_notice)
{
	need_rdma_write(me);
	struct target target = open_known_target(me, 64 * SMALL);
	char *source = patterned(target.size, 1);
	struct op ops[64];

	me->on_unasked = count_notice;
	barrier_without_progress(me);
	set_device("RNR", 50);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		post_write(me, &ops[i], &target,
			   (struct weft_rma){.address = i * SMALL, .imm = i, .flags = WEFT_IMM},
			   source + i * SMALL, SMALL);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++) {
		check_ok(await(me, &ops[i]));
		check_text(ops[i].done.protocol, "efa-rdma-write");
	}
	while (me->id && notices != UINT64_MAX)
		pump(me, -1);
	check(!me->id || has_pattern(target.memory, target.size, 1));
	close_target(me, &target);
	free(source);
}

RANKS_TEST(a_write_that_never_finds_a_receive_keeps_its_deadline)
{
	need_rdma_write(me);
	struct target target = open_known_target(me, 8);
	struct op op;

	if (!me->id) {
		set_device("RNR", 100);
		post_write(me, &op, &target, (struct weft_rma){.flags = WEFT_IMM, .timeout_ms = 20},
			   "x", 1);
		check_equal(await(me, &op), -ETIMEDOUT);
		set_device("RNR", 0);
	}
	shake_hands(me);
	close_target(me, &target);
}

RANKS_TEST(a_goodbye_that_never_finds_a_receive_is_given_up, .settings = "tcp_timeout=3s")
{
	struct op op;

	shake_hands(me);
	barrier(me);
	if (me->id) {
		receive_pattern(me, WEFT_PEER_ANY, 0, 1);
		return;
	}
	long long refusals = counted("status-10");

	set_device("RNR", 100);
	check_ok(weft_table_remove(me->table, me->other));
	post_send(me, &op, (struct weft_msg){.peer = insert_rank(me, 1), .tag = 1}, NULL, 0);
	while (info_of(me, me->other).self_copy)
		pump(me, 1);
	check(counted("status-10") > refusals);
	set_device("RNR", 0);
	check_ok(await(me, &op));
}

static void few_receives(struct rank *me)
{
	if (me->id > 1)
		set_device("MAX_RQ", 4);
}

/* Ranks from 2 on are stopped with their queues full, while rank 0 goes on with rank 1. */
static void stall(struct rank *me, bool backs_off)
{
	enum {
		SENDS = 200
	};
	static struct op ops[RANKS_MAX][SENDS];
	char *buffer = patterned(SMALL, 1);

	for (int rank = 1; !me->id && rank < me->count; rank++)
		send_pattern(me, me->peers[rank], 8, 0);
	if (me->id)
		receive_pattern(me, me->other, 8, 0);
	barrier(me);
	barrier_without_progress(me);
	for (int rank = 2; !me->id && rank < me->count; rank++) {
		stop_rank(me, rank);
		for (int i = 0; i < SENDS; i++)
			post_send(me, &ops[rank][i],
				  (struct weft_msg){.peer = me->peers[rank], .tag = 1}, buffer,
				  SMALL);
	}
	if (!me->id)
		pump_for(me, 300);
	long long refusals = counted("status-10");
	uint64_t start = now_ms();

	for (uint64_t i = 0; me->id < 2 && i < 200; i++)
		pass(me, protocol_sizes[i % COUNT(protocol_sizes)], i);
	if (!me->id) {
		pump_for(me, 300);
		/* By now each is tried about once in 50 ms. */
		check(!backs_off || (uint64_t)(counted("status-10") - refusals) <=
					    (uint64_t)me->count * (20 + (now_ms() - start) / 50));
	}
	for (int rank = 2; !me->id && rank < me->count; rank++) {
		check(!ops[rank][SENDS - 1].finished);
		check_equal(info_of(me, me->peers[rank]).state, WEFT_PEER_CONNECTED);
		continue_rank(me, rank);
		for (int i = 0; i < SENDS; i++)
			check_ok(await(me, &ops[rank][i]));
	}
	for (int i = 0; me->id > 1 && i < SENDS; i++)
		receive_pattern(me, me->other, SMALL, 1);
	free(buffer);
}

RANKS_TEST(stalled_peers_hold_nobody_else_up_and_are_left_in_peace, .ranks = 8,
	   .before_open = few_receives)
{
	stall(me, true);
}

static void never_give_up(struct rank *me)
{
	few_receives(me);
	check_ok(setenv("EFASIM_WITHOUT", "rnr-retry", 1));
}

RANKS_TEST(stalled_peers_hold_nobody_up_on_a_device_with_endless_rnr_retries, .ranks = 4,
	   .before_open = never_give_up)
{
	stall(me, false);
}

static void refuse_all_later(struct rank *me)
{
	without_rdma(me);
	if (!me->id) {
		set_device("FAIL_AFTER", 16);
		fail_next("send", NOT_READY, 0);
	}
}

/* Whatever has come back from the device waits for another try when its operation ends. */
RANKS_TEST(packets_that_wait_for_another_try_end_with_their_send_or_their_link,
	   .before_open = refuse_all_later, .may_die = 1 << 1)
{
	char *buffer = patterned(2 * MIB, 1);
	struct op op;

	shake_hands(me);
	if (me->id) {
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, 2 * MIB);
		for (;;)
			pump(me, -1);
	}
	post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, 2 * MIB);
	while (!info_of(me, me->other).retries)
		pump(me, 1);
	check_ok(weft_cancel(me->endpoint, &op, 0));
	check_equal(await(me, &op), -ECANCELED);
	free(buffer);
	post_send(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_DELIVERED}, NULL, 0);
	check_equal(close_endpoint(me, 50), -ETIMEDOUT);
	check(op.finished && op.done.status);
	kill_rank(me, 1);
}
