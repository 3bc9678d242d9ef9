/* Each error of the device, hosts that are cut off, and what the next transport takes over. */
#include "simulated.h"

static int status;

static void check_reason(struct rank *me, const char *part)
{
	check_mentions(info_of(me, me->other).reasons, part);
}

/* Rank 1 is lost, learns that it is, and rank 2 is not harmed. */
static void fail_a_send(struct rank *me)
{
	char words[32];
	struct op op;

	shake_hands(me);
	if (me->id == 1)
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	if (me->id) {
		if (me->id == 1)
			check(await(me, &op) == -ECONNRESET ||
			      (status == 11 && op.done.status == -EPROTO));
		else
			receive_pattern(me, me->other, SMALL, 1);
		return;
	}
	settle(me);
	fail_next("send", status, 1);
	post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
	check_equal(await(me, &op), status == 11 ? -EPROTO : -ECONNRESET);
	snprintf(words, sizeof(words), "(device status %d)", status);
	check_reason(me, words);
	check_reason(me, status == 15 ? "security group" : "efa: ");
	check_refused(weft_send(me->endpoint, me->other, NULL, 0, 0, NULL), op.done.status, words);
	send_pattern(me, me->peers[2], SMALL, 1);
}

TEST(each_status_fails_one_peer_and_names_its_cause)
{
	static const int statuses[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 18, 99};

	for (size_t i = 0; i < COUNT(statuses); i++) {
		status = statuses[i];
		run_ranks(fail_a_send, (struct plan){.ranks = 3});
	}
}

static void refuse_reads(struct rank *me)
{
	struct target target = open_known_target(me, LARGE);
	char *copy = blank(LARGE);
	struct op op;

	if (me->id)
		fill_pattern(target.memory, LARGE, 5);
	barrier(me);
	fail_next("read", status, 0);
	check_text(pass(me, LARGE, 1), "efa-long");
	if (!me->id) {
		post_read(me, &op, &target, (struct weft_rma){0}, copy, LARGE);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "rma-messages");
		check(has_pattern(copy, LARGE, 5));
	}
	if (status == 3 || status == 18)
		check_reason(me, "no RDMA");
	close_target(me, &target);
	free(copy);
}

TEST(where_the_peer_refuses_rdma_packets_carry_the_data)
{
	static const int statuses[] = {3, 7, 14, 18};

	for (size_t i = 0; i < COUNT(statuses); i++) {
		status = statuses[i];
		run_ranks(refuse_reads, (struct plan){0});
	}
}

RANKS_TEST(a_read_that_the_device_fails_ends_both_sides_of_its_message)
{
	char *buffer = blank(LARGE);
	struct op op;

	shake_hands(me);
	if (me->id) {
		await_unexpected(me, 1);
		fail_next("read", 8, 0);
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	}
	check_equal(await(me, &op), -ECONNRESET);
	free(buffer);
}

static void cut_off(struct rank *me)
{
	struct op op;

	shake_hands(me);
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	if (!me->id)
		check_ok(weft_efasim_cut(host_of(1)));
	check_equal(await(me, &op), -ECONNRESET);
	barrier(me);
	check_ok(weft_efasim_restore(host_of(1)));
}

RANKS_TEST(a_waiting_receive_learns_that_its_peers_host_is_cut_off)
{
	cut_off(me);
	check_reason(me, "stopped answering");
}

RANKS_TEST(a_waiting_receive_learns_of_a_cut_off_host_without_rdma, .before_open = without_rdma)
{
	cut_off(me);
	check_reason(me, "stopped answering");
}

static void patient_device(struct rank *me)
{
	(void)me;
	set_device("TIMEOUT", 600000);
}

RANKS_TEST(a_device_that_never_gives_up_on_a_host_is_not_waited_for, .settings = "tcp_timeout=3s",
	   .before_open = patient_device)
{
	cut_off(me);
	check_reason(me, "WEFT_TCP_TIMEOUT");
}

RANKS_TEST(a_close_keeps_its_deadline_when_the_peers_host_is_cut_off, .before_open = patient_device)
{
	shake_hands(me);
	barrier(me);
	if (!me->id) {
		check_ok(weft_efasim_cut(host_of(1)));
		check_ok(weft_inject(me->endpoint, me->other, NULL, 0, 1));
		check_equal(close_endpoint(me, 10), -ETIMEDOUT);
		check_ok(weft_efasim_restore(host_of(1)));
	}
	barrier_without_progress(me);
}

RANKS_TEST(a_stopped_peer_is_not_lost_however_often_it_is_probed, .before_open = without_rdma,
	   .settings = "connect_timeout=20ms")
{
	long long refusals = counted("status-10");
	struct op op;

	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		stop_rank(me, 1);
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
		while (counted("status-10") == refusals && !op.finished)
			pump(me, 1);
		pump_for(me, 1500);
		check(!op.finished);
		continue_rank(me, 1);
	}
	barrier_without_progress(me);
	me->id ? send_pattern(me, me->other, 0, 1) : check_ok(await(me, &op));
}

RANKS_TEST(a_host_that_never_answers_points_at_the_security_group)
{
	struct op op;

	if (!me->id) {
		check_ok(weft_efasim_cut(host_of(1)));
		post_send(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
		check_equal(await(me, &op), -EHOSTUNREACH);
		check_reason(me, "security group");
		check_ok(weft_efasim_restore(host_of(1)));
	}
}

#define BOTH "transports=efa,tcp; connect_timeout=300ms"

enum caller {
	FIRST,
	SECOND,
	EITHER
};

static enum caller caller;

/* RMA that was posted before there was a link moves on with the rest. */
static void fall_back_to_tcp(struct rank *me)
{
	struct weft_region_opts opts = {&status, sizeof(status),
					.flags = READ_WRITE | WEFT_REGION_KEY};
	struct target target = {.peer = me->other};
	int copy;

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	barrier_without_progress(me);
	if (caller == EITHER || (int)caller == me->id)
		check_ok(read_at(me, &target, 0, &copy, sizeof(copy)));
	barrier(me);
	shake_hands(me);
	check_text(info_of(me, me->other).transport, "tcp");
	if ((int)caller == me->id)
		check_reason(me, "efa: ");
	for (int i = 0; i < me->event_count; i++)
		check_equal(me->events[i].event, WEFT_PEER_ARRIVED);
	check_equal(me->event_count, 1);
}

static void with_every_caller(void (*before_open)(struct rank *me))
{
	for (caller = FIRST; caller <= EITHER; caller++)
		run_ranks(fall_back_to_tcp,
			  (struct plan){.settings = BOTH, .before_open = before_open});
}

static void block_all(struct rank *me)
{
	(void)me;
	fail_next("any", 15, 0);
}

TEST(where_efa_is_blocked_both_ends_fall_back_to_tcp)
{
	with_every_caller(block_all);
}

static void block_one_way(struct rank *me)
{
	if (me->id)
		block_all(me);
}

TEST(where_efa_is_blocked_one_way_both_ends_fall_back_to_tcp)
{
	with_every_caller(block_one_way);
}

static void no_device_for_one(struct rank *me)
{
	if (me->id)
		add_setting(me, "transports=tcp");
}

TEST(where_one_end_has_no_efa_both_fall_back_to_tcp)
{
	caller = FIRST;
	run_ranks(fall_back_to_tcp,
		  (struct plan){.settings = BOTH, .before_open = no_device_for_one});
}

RANKS_TEST(where_efa_works_it_is_preferred_and_a_name_leads_to_it, .settings = BOTH, .strangers = 3)
{
	int port =
		share(me, me->id ? 0 : weft_endpoint_listen(me->endpoint, "127.0.0.1:0", "k", 0));
	weft_peer_id peer;
	char name[32];

	snprintf(name, sizeof(name), "127.0.0.1:%d", port);
	if (me->id) {
		check_ok(weft_table_insert_name(me->table, name, "k", &peer));
		send_pattern(me, peer, LARGE, 1);
	} else {
		peer = receive_pattern(me, WEFT_PEER_ANY, LARGE, 1).peer;
	}
	check_text(info_of(me, peer).transport, "efa");
}
