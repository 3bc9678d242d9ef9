/* What a server keeps for each peer, and endpoints that are clients only. */
#include "ranks.h"

static struct {
	int state;
	weft_peer_id peer;
	void *at_receive, *at_departure;
} seen;

static void on_peer(struct weft_endpoint *endpoint, weft_peer_id peer, enum weft_peer_event event,
		    int status, void *context)
{
	(void)status, (void)context;
	if (event == WEFT_PEER_ARRIVED) {
		check(!weft_peer_context(endpoint, peer));
		check_ok(weft_peer_set_context(endpoint, peer, &seen.state));
		seen.peer = peer;
	} else {
		seen.at_departure = weft_peer_context(endpoint, peer);
	}
}

static void on_received(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	seen.at_receive = weft_peer_context(endpoint, done->peer);
}

RANKS_TEST(a_peers_context_is_there_in_completions_and_in_its_departure, .strangers = 1)
{
	struct weft_msg msg = {.peer = WEFT_PEER_ANY, .callback = on_received};
	struct weft_endpoint *server = NULL;

	if (!me->id) {
		check_ok(weft_endpoint_open(
			me->reactor, &(struct weft_endpoint_opts){.on_peer = on_peer}, &server));
		check_ok(weft_endpoint_address(server, (struct weft_address *)address_of(me, 0)));
		check_ok(weft_recvmsg(server, &msg));
	}
	barrier(me);
	if (me->id) {
		send_pattern(me, insert_rank(me, 0), 0, 0);
		check_ok(close_endpoint(me, -1));
		return;
	}
	while (!seen.at_departure)
		check(weft_reactor_wait(me->reactor, -1) >= 0);
	check(seen.at_receive == &seen.state && seen.at_departure == &seen.state);
	/* From a thread that is not the progress thread. */
	check_ok(weft_reactor_start(me->reactor, -1));
	check(weft_peer_context(server, seen.peer) == &seen.state);
	check_ok(weft_reactor_stop(me->reactor));
}

RANKS_TEST(removing_an_address_clears_its_context)
{
	check_ok(weft_peer_set_context(me->endpoint, me->other, me));
	check(weft_peer_context(me->endpoint, me->other) == me);
	check_ok(weft_table_remove(me->table, me->other));
	check(!weft_peer_context(me->endpoint, me->other));
	check_refused(weft_peer_set_context(me->endpoint, me->other, me), -ENOENT, "peer id");
	check_refused(weft_peer_set_budget(me->endpoint, me->other, 0), -ENOENT, "peer id");
	check(!weft_peer_context(me->endpoint, WEFT_PEER_ANY));
	insert_rank(me, !me->id);
	check_equal(info_of(me, me->other).state, WEFT_PEER_UNUSED);
	check(!weft_peer_context(me->endpoint, me->other));
}

RANKS_TEST(the_list_has_the_peers_that_are_connected, .ranks = 3, .strangers = 1)
{
	weft_peer_id ids[3] = {0}, from[2];

	check_equal(weft_peer_list(me->endpoint, NULL, 0), 0);
	check_refused(weft_peer_list(me->endpoint, NULL, 1), -EINVAL, "NULL");
	if (me->id) {
		send_pattern(me, me->other, SMALL, (uint64_t)me->id);
		barrier(me);
		if (me->id == 1)
			check_ok(close_endpoint(me, -1));
		return;
	}
	for (int i = 0; i < 2; i++)
		from[i] = receive_pattern(me, WEFT_PEER_ANY, SMALL, (uint64_t)i + 1).peer;
	check_equal(weft_peer_list(me->endpoint, ids, 1), 2);
	check_equal(ids[1], 0);
	check_equal(weft_peer_list(me->endpoint, ids, 3), 2);
	check(ids[0] == from[0] ? ids[1] == from[1] : ids[0] == from[1] && ids[1] == from[0]);
	barrier(me);
	while (me->event_count < 3)
		pump(me, 1);
	check_equal(weft_peer_list(me->endpoint, ids, 3), 1);
	check_equal(ids[0], from[1]);
}

static void make_client(struct rank *me)
{
	if (me->id == 1)
		add_setting(me, "listen=off");
}

RANKS_TEST(a_client_only_cannot_be_called, .before_open = make_client)
{
	struct op op;

	if (me->id) {
		check_refused(weft_endpoint_listen(me->endpoint, "127.0.0.1:0", NULL, 0), -EPERM,
			      "client only");
		return;
	}
	post_send(me, &op, (struct weft_msg){.peer = me->other}, "x", 1);
	check_equal(await(me, &op), -EHOSTUNREACH);
}

RANKS_TEST(a_client_only_calls_is_answered_and_calls_again, .strangers = 1,
	   .before_open = make_client)
{
	for (int round = 0; round < 3; round++) {
		if (me->id) {
			send_pattern(me, me->other, SMALL, 1);
			receive_pattern(me, me->other, LARGE, 2);
			check_text(info_of(me, me->other).transport, profile()->transport);
		} else {
			send_pattern(me, receive_pattern(me, WEFT_PEER_ANY, SMALL, 1).peer, LARGE,
				     2);
		}
		barrier(me);
		if (me->id)
			check_ok(weft_peer_drop(me->endpoint, me->other));
		while (!me->id && me->event_count < 2 * round + 2)
			pump(me, 1);
		barrier(me);
	}
}
