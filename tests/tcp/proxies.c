/* Connecting through load balancers and proxies. */
#include <netinet/in.h>

#include "calls.h"

#define TCP "transports=tcp; log=info"

static const struct relay_plan round_robin = {{PORT_OF(1), PORT_OF(2)}};

CALLS_TEST(round_robin_gives_each_server_a_client_on_one_connection, .ranks = 3, .settings = TCP)
{
	listen_with(me, KEY);
	if (me->id) {
		expect_text(me, me->id == 1 ? "first" : "second");
		return;
	}
	relay_start(round_robin);
	check_ok(deliver(me, add_name(me, RELAY_NAME, KEY), "first"));
	check_ok(deliver(me, add_name(me, RELAY_NAME, KEY), "second"));
	relay_stop();
	check_equal(relay_connections(), 2);
}

CALLS_TEST(a_dropped_peer_is_found_again_behind_round_robin, .ranks = 3, .settings = TCP)
{
	listen_with(me, KEY);
	if (!me->id) {
		weft_peer_id server = add_name(me, RELAY_NAME, KEY);

		relay_start(round_robin);
		check_ok(deliver(me, server, "before"));
		check_ok(weft_peer_drop(me->endpoint, server));
		check_ok(deliver(me, server, "after"));
		relay_stop();
		check(relay_connections() >= 3);
	} else if (me->id == 1) {
		expect_text(me, "before");
		expect_text(me, "after");
	}
	barrier(me);
	if (me->id == 2)
		check(!stats_of(me).implicit_peers && !strstr(me->log, "127.0.0.1"));
}

CALLS_TEST(stripes_find_their_link_behind_round_robin, .ranks = 3,
	   .settings = TCP "; tcp_stripes=2")
{
	weft_peer_id server = add_name(me, RELAY_NAME, KEY);

	listen_with(me, KEY);
	if (!me->id)
		relay_start(round_robin);
	move_bulk(me, server);
	barrier(me);
	if (me->id)
		return;
	relay_stop();
	check_equal(relay_busy_connections(256 * KIB), 3);
}

CALLS_TEST(a_proxy_may_wait_for_the_callers_first_bytes, .ranks = 3, .settings = TCP)
{
	listen_with(me, KEY);
	if (me->id) {
		expect_text(me, me->id == 1 ? "by name" : "by address");
		return;
	}
	relay_start((struct relay_plan){{PORT_OF(1), port_in(address_of(me, 2))}, true});
	check_ok(deliver(me, add_name(me, RELAY_NAME, KEY), "by name"));
	check_ok(deliver(me, add_address(me, through_relay(*address_of(me, 2))), "by address"));
	relay_stop();
}

CALLS_TEST(a_proxy_that_has_no_server_yet_is_tried_again, .settings = TCP)
{
	listen_with(me, KEY);
	if (me->id) {
		expect_text(me, "at last");
		return;
	}
	relay_start((struct relay_plan){{PORT_OF(1)}, .refusals = 3});
	check_ok(deliver(me, add_name(me, RELAY_NAME, KEY), "at last"));
	relay_stop();
	check_equal(relay_connections(), 4);
}

/* Some checks end with a reset, as HAProxy's do. */
CALLS_TEST(health_checks_are_not_logged, .settings = TCP)
{
	struct sockaddr_in place = {AF_INET, htons(PORT_OF(1)), {htonl(INADDR_LOOPBACK)}};

	listen_with(me, KEY);
	for (int i = 0; i < 40 && !me->id; i++) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);

		check_ok(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){i % 2},
				    sizeof(struct linger)));
		check_ok(connect(fd, (struct sockaddr *)&place, sizeof(place)));
		check(i % 4 < 2 || is_readable(fd, 30000));
		close(fd);
	}
	if (!me->id) {
		check_ok(deliver(me, add_name(me, "127.0.0.1:4001", KEY), "real"));
		return;
	}
	expect_text(me, "real");
	check(!stats_of(me).refused_callers && !strstr(me->log, "a connection"));
}

CALLS_TEST(the_connection_that_asked_is_closed_once_shm_has_answered,
	   .settings = "transports=shm,tcp; log=info; connect_timeout=1000s")
{
	listen_with(me, KEY);
	weft_peer_id peer = me->id ? expect_text(me, "near") : add_name(me, "127.0.0.1:4001", KEY);

	if (!me->id)
		check_ok(deliver(me, peer, "near"));
	check_text(info_of(me, peer).transport, "shm");
	while (!shell("test -z \"$(ss -Htn state established state close-wait)\""))
		pump(me, 1);
	check(!strstr(me->log, "a connection"));
}
