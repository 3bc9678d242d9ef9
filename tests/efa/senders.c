/* Who a packet is from: strangers, address handles, and queue pair numbers that are used again. */
#include "simulated.h"
#include "solo.h"

#define QPN_AT 42

RANKS_TEST(a_sender_that_the_device_does_not_know_is_heard_and_can_use_rdma, .strangers = 2)
{
	long long before = counted("unknown-senders");

	barrier_without_progress(me);
	if (!me->id) {
		send_pattern(me, me->other, 8, 1);
		check_text(receive_pattern(me, me->other, LARGE, 2).protocol, "efa-read");
		return;
	}
	weft_peer_id stranger = receive_pattern(me, WEFT_PEER_ANY, 8, 1).peer;

	check(stranger & WEFT_PEER_IMPLICIT);
	check(counted("unknown-senders") > before);
	send_pattern(me, stranger, LARGE, 2);
}

/* Rank 0's device has room for one handle. Ranks 1 to 3 share a host. */
static void one_handle(struct rank *me)
{
	set_device("HOST", me->id && me->id < 4 ? 20 : 21 + me->id);
	set_device("MAX_AH", me->id ? 1024 : 1);
}

RANKS_TEST(peers_on_one_device_share_a_handle_that_goes_with_the_last, .ranks = 6,
	   .before_open = one_handle)
{
	struct op op;

	if (me->id) {
		while (me->id < 4 && me->event_count < 2)
			pump(me, 1);
		barrier(me);
		if (me->id != 4)
			receive_pattern(me, WEFT_PEER_ANY, 8, 1);
		return;
	}
	for (int rank = 1; rank < 4; rank++)
		send_pattern(me, me->peers[rank], 8, 1);
	check_ok(weft_table_remove(me->table, me->peers[1]));
	check_ok(weft_table_remove(me->table, me->peers[2]));
	settle(me);
	post_send(me, &op, (struct weft_msg){.peer = me->peers[4]}, NULL, 0);
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, me->peers[4]).reasons, "table of them is full");
	check_ok(weft_table_remove(me->table, me->peers[3]));
	/* The handle is free once the goodbyes have been delivered. */
	barrier(me);
	pump_for(me, 200);
	send_pattern(me, me->peers[5], 8, 1);
}

static long wrong_qkey_status;
static bool by_rdma;

/* Rank 2 opens a second endpoint on the host of rank 1. Its first is on another. */
static void reuse_numbers(struct rank *me)
{
	set_device("REUSE_QPN", 1);
	set_device("WRONG_QKEY", wrong_qkey_status);
	if (!by_rdma)
		without_rdma(me);
}

static struct rank succeed(struct rank *me, int rank)
{
	struct weft_address address;

	set_device("HOST", host_of(rank));
	struct rank heir = solo_open(&(struct weft_reactor_opts){.settings = me->settings}, NULL);

	check_ok(weft_endpoint_address(heir.endpoint, &address));
	check(!memcmp(address.bytes + 26, address_of(me, rank)->bytes + 26, QPN_AT + 2 - 26));
	return heir;
}

static void outlive(struct rank *me)
{
	struct op op;

	shake_hands(me);
	barrier(me);
	while (me->id == 1)
		pause();
	if (me->id == 2) {
		kill_rank(me, 1);
		struct rank heir = succeed(me, 1);

		*shared_word(me) = 1;
		while (*shared_word(me) == 1)
			pump(&heir, 1);
		check_equal(stats_of(&heir).unexpected_messages, 0);
		check_equal(stats_of(&heir).implicit_peers, 0);
		check_ok(weft_reactor_close(heir.reactor));
		return;
	}
	while (!*shared_word(me))
		usleep(100);
	post_send(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_DELIVERED}, "x", 1);
	check_equal(await(me, &op), -ECONNRESET);
	*shared_word(me) = 2;
}

TEST(the_next_owner_of_a_qp_number_gets_nothing_and_hides_no_death)
{
	struct plan plan = {.ranks = 3,
			    .may_die = 1 << 1,
			    .settings = "connect_timeout=50ms",
			    .before_open = reuse_numbers};

	/* What a device does with a wrong key is unspecified, so it may also report success. */
	for (int i = 0; i < 4; i++) {
		wrong_qkey_status = i % 2 ? 0 : 9;
		by_rdma = i / 2;
		run_ranks(outlive, plan);
	}
}

RANKS_TEST(late_packets_from_a_qp_number_are_not_taken_for_its_next_owners, .ranks = 3,
	   .may_die = 1 << 1, .before_open = reuse_numbers)
{
	weft_peer_id peer;

	shake_hands(me);
	barrier(me);
	barrier_without_progress(me);
	if (me->id == 1) {
		send_pattern(me, me->other, SMALL, 1);
		kill_rank(me, 1);
	}
	barrier_without_progress(me);
	if (me->id == 2) {
		struct rank heir = succeed(me, 1);

		check_ok(weft_table_insert(heir.table, address_of(me, 0), &peer));
		barrier_without_progress(me);
		send_pattern(&heir, peer, SMALL + 1, 1);
		send_pattern(&heir, peer, LARGE, 2);
		check_ok(weft_reactor_close(heir.reactor));
		return;
	}
	barrier_without_progress(me);
	peer = receive_pattern(me, WEFT_PEER_ANY, LARGE, 2).peer;
	check(peer & WEFT_PEER_IMPLICIT);
	receive_pattern(me, peer, SMALL + 1, 1);
	receive_pattern(me, me->other, SMALL, 1);
	check_equal(info_of(me, me->other).status, -ECONNRESET);
}
