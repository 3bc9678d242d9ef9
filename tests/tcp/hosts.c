/* Two hosts: each rank has a network namespace of its own, and a veth pair joins them. */
#include <stdio.h>

#include "hosts.h"

#define TIMEOUT "tcp_timeout=3s"

static void check_route(struct rank *me, const char *start)
{
	shake_hands(me);
	check_text(info_of(me, me->other).transport, "tcp");
	check_mentions(info_of(me, me->other).route, start);
}

RANKS_TEST(hosts_find_each_other_with_default_settings, .before_open = two_hosts)
{
	check_route(me, "10.7.0.");
	check_mentions(info_of(me, me->other).reasons,
		       "shm: nothing listens in this network namespace");
}

static void two_hosts_by_ipv6(struct rank *me)
{
	two_hosts(me);
	add_setting(me, "tcp_interfaces=nosuch0, fd07::/16, wire");
}

RANKS_TEST(a_subnet_chooses_ipv6, .before_open = two_hosts_by_ipv6)
{
	check_route(me, "[fd07::");
}

/* Before the real address come one that both hosts have, and one that swallows packets. */
static void two_hosts_with_decoys(struct rank *me)
{
	make_host(me);
	check(shell("ip link add docker0 type veth peer name unused; ip addr add 172.17.0.1/16 dev "
		    "docker0; "
		    "ip link set docker0 up"));
	join_hosts(me);
	check(shell("ip addr add 10.8.0.%d/24 dev wire", me->id + 1));
	drop_packets("ip daddr 10.8.0.0/24");
	add_setting(me, "tcp_interfaces=docker0, 10.8.0.0/24, 10.7.0.0/24");
}

RANKS_TEST(a_shared_bridge_address_and_a_black_hole_do_no_harm,
	   .before_open = two_hosts_with_decoys)
{
	const uint8_t *other = address_of(me, !me->id)->bytes;
	char name[32];

	/* Dialling the bridge then reaches this very endpoint, which is the wrong one. */
	snprintf(name, sizeof(name), "172.17.0.1:%d", other[44] | other[45] << 8);
	weft_endpoint_listen(me->endpoint, name, "key", 0);
	barrier_without_progress(me);
	me->id ? send_pattern(me, me->other, 8, 1) : (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1);
	check_route(me, "10.7.0.");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "another endpoint answers there");
}

RANKS_TEST(a_failure_lists_what_was_tried, .before_open = two_hosts_with_decoys,
	   .settings = "connect_timeout=100ms")
{
	struct op op;

	drop_packets("iifname wire");
	barrier_without_progress(me);
	post_send(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_refused(weft_inject(me->endpoint, me->other, NULL, 0, 0), -EHOSTUNREACH,
		      "tcp 172.17.0.1:");
	check_mentions(weft_last_error(), "tcp 10.8.0.");
	check_mentions(weft_last_error(), "tcp 10.7.0.");
	check_equal(occurrences(weft_last_error(), "no answer in time"), 2);
}

RANKS_TEST(a_wildcard_listener_needs_a_key_or_the_flag, .before_open = two_hosts, .strangers = 3)
{
	weft_peer_id server;

	if (!me->id) {
		check_equal(weft_endpoint_listen(me->endpoint, "0.0.0.0:4000", NULL, 0), -EACCES);
		check_equal(
			weft_endpoint_listen(me->endpoint, "0.0.0.0:4000", NULL, WEFT_LISTEN_OPEN),
			4000);
		check_text(receive_pattern(me, WEFT_PEER_ANY, LARGE, 1).protocol, "tcp-rendezvous");
		return;
	}
	check_ok(weft_table_insert_name(me->table, "10.7.0.1:4000", NULL, &server));
	send_pattern(me, server, LARGE, 1);
}

RANKS_TEST(loss_and_a_short_partition_lose_nothing, .before_open = two_hosts)
{
	size_t sizes[] = {0, 7, SMALL, 60000, 70000, LARGE};

	drop_packets("iifname wire meta l4proto tcp numgen inc mod 37 == 5");
	for (uint64_t tag = 0; tag < 4 * COUNT(sizes); tag++) {
		if (tag == 9 && me->id) {
			drop_packets("iifname wire");
			for (int i = 0; i < 10; i++)
				settle(me);
			check(shell("nft flush chain inet faults in"));
			drop_packets("iifname wire meta l4proto tcp numgen inc mod 41 == 5");
		}
		me->id ? (void)receive_pattern(me, me->other, sizes[tag % COUNT(sizes)], tag)
		       : send_pattern(me, me->other, sizes[tag % COUNT(sizes)], tag);
	}
}

/* Rank 0 has bytes in flight, and rank 1 only waits. Both deadlines are far past the setting. */
RANKS_TEST(a_silent_host_fails_senders_and_waiting_receivers, .before_open = two_hosts,
	   .settings = TIMEOUT)
{
	struct weft_msg msg = {.peer = me->other, .timeout_ms = 20000};
	struct op op;

	shake_hands(me);
	barrier(me);
	settle(me);
	drop_packets("iifname wire");
	barrier_without_progress(me);
	me->id ? post_recv(me, &op, msg, NULL, 0)
	       : post_send(me, &op,
			   (struct weft_msg){
				   .peer = me->other, .flags = WEFT_DELIVERED, .timeout_ms = 20000},
			   NULL, 0);
	check_equal(await(me, &op), -ECONNRESET);
	check_mentions(info_of(me, me->other).reasons, "gone silent");
}

RANKS_TEST(a_stopped_peer_with_full_buffers_lives_until_its_host_goes_silent,
	   .before_open = two_hosts, .settings = TIMEOUT, .may_die = 2)
{
	enum {
		SENDS = 600
	};
	static struct op ops[SENDS];
	static char buffer[WEFT_ACTIVE_MAX];
	struct op pause;

	shake_hands(me);
	if (me->id)
		for (;;)
			pump(me, -1);
	stop_rank(me, 1);
	for (int i = 0; i < SENDS; i++)
		post_send(me, &ops[i],
			  (struct weft_msg){
				  .peer = me->other, .flags = WEFT_ACTIVE, .timeout_ms = 40000},
			  buffer, sizeof(buffer));
	/* Long enough that the kernel's window probes are further apart than the timeout. */
	post_recv(me, &pause, (struct weft_msg){.peer = me->other, .timeout_ms = 8000}, NULL, 0);
	check_equal(await(me, &pause), -ETIMEDOUT);
	check(!ops[SENDS - 1].finished);
	drop_packets("iifname wire");
	check_equal(await(me, &ops[SENDS - 1]), -ECONNRESET);
	kill_rank(me, 1);
}

static void two_hosts_with_ipv4_on_a_bridge_only(struct rank *me)
{
	two_hosts(me);
	check(shell("ip -4 addr flush dev wire; ip -6 route add default dev wire; "
		    "ip link add docker0 type veth peer name inner; ip addr add 172.17.0.1/16 dev "
		    "docker0; "
		    "ip link set docker0 up; ip link set inner up"));
}

RANKS_TEST(a_bridge_does_not_hide_an_ipv6_host, .before_open = two_hosts_with_ipv4_on_a_bridge_only)
{
	check_route(me, "[fd07::");
}

RANKS_TEST(a_lost_name_stays_gone_when_its_owner_calls_back, .before_open = two_hosts,
	   .strangers = 1, .settings = TIMEOUT)
{
	weft_peer_id id = me->other;
	struct op op;

	if (me->id)
		check_equal(weft_endpoint_listen(me->endpoint, "10.7.0.2:4000", "key", 0), 4000);
	else
		check_ok(weft_table_insert_name(me->table, "10.7.0.2:4000", "key", &id));
	me->id ? (void)receive_pattern(me, WEFT_PEER_ANY, 8, 1) : send_pattern(me, id, 8, 1);
	post_recv(me, &op, (struct weft_msg){.peer = id}, NULL, 0);
	barrier(me);
	drop_packets("iifname wire");
	check_equal(await(me, &op), -ECONNRESET);
	check(shell("nft flush chain inet faults in"));
	barrier(me);
	if (me->id) {
		check_ok(weft_table_remove(me->table, id));
		send_pattern(me, insert_rank(me, 0), 8, 2);
	} else {
		check(receive_pattern(me, WEFT_PEER_ANY, 8, 2).peer & WEFT_PEER_IMPLICIT);
		check_equal(info_of(me, id).state, WEFT_PEER_GONE);
	}
}
