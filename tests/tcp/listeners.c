/* Names, keys, and what callers that are not peers can do. All of it is on loopback. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>

#include "solo.h"
#include "tcp/wire.h"

#define KEY "warp and weft"
#define BOTH "transports=shm,tcp"
#define TCP "transports=tcp"

struct name {
	char text[64];
};

static struct name name_for(const char *host, int port)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s:%d", host, port);
	return name;
}

/* Rank 0 listens, and all learn the port. */
static int share_port(struct rank *me, const char *host, const char *key)
{
	int port = me->id ? 0 : weft_endpoint_listen(me->endpoint, name_for(host, 0).text, key, 0);

	if (port == -EADDRNOTAVAIL || port == -EAFNOSUPPORT)
		skip_ranks("this host has no IPv6 loopback");
	check(port >= 0);
	return share(me, port);
}

static weft_peer_id add(struct rank *me, const char *host, int port, const char *key)
{
	weft_peer_id id;

	check_ok(weft_table_insert_name(me->table, name_for(host, port).text, key, &id));
	return id;
}

static int try_send(struct rank *me, weft_peer_id peer)
{
	struct op op;

	post_send(me, &op, (struct weft_msg){.peer = peer, .tag = 99, .flags = WEFT_DELIVERED},
		  NULL, 0);
	return await(me, &op);
}

static void ask_and_answer(struct rank *me, weft_peer_id server, const char *transport)
{
	if (me->id) {
		send_pattern(me, server, LARGE, 1);
		check_equal(receive_pattern(me, server, SMALL, 2).peer, server);
		check_text(info_of(me, server).transport, transport);
		return;
	}
	struct weft_completion request = receive_pattern(me, WEFT_PEER_ANY, LARGE, 1);

	check_mentions(request.protocol, transport);
	send_pattern(me, request.peer, SMALL, 2);
}

static void serve_one(struct rank *me, const char *host, const char *key, const char *transport)
{
	int port = share_port(me, host, key);
	weft_peer_id server = me->id ? add(me, host, port, key) : 0;

	ask_and_answer(me, server, transport);
	if (me->id)
		check_text(info_of(me, server).route,
			   strcmp(transport, "tcp") ? "" : name_for(host, port).text);
}

RANKS_TEST(a_client_reaches_a_listener_by_name, .strangers = 3, .settings = TCP)
{
	serve_one(me, "127.0.0.1", KEY, "tcp");
}

RANKS_TEST(a_client_reaches_a_listener_by_name_over_ipv6, .strangers = 3, .settings = TCP)
{
	serve_one(me, "[::1]", NULL, "tcp");
}

RANKS_TEST(a_client_and_a_named_listener_on_one_host_use_shm, .strangers = 3, .settings = BOTH)
{
	serve_one(me, "localhost", KEY, "shm");
}

static void mix_transports(struct rank *me)
{
	add_setting(me, me->id == 2 ? TCP : BOTH);
}

RANKS_TEST(one_endpoint_uses_every_transport_and_a_wildcard_spans_them, .ranks = 3,
	   .before_open = mix_transports)
{
	static const char *const carriers[] = {"self-eager", "shm-inject", "tcp-eager"};

	send_pattern(me, me->peers[0], SMALL, 1);
	for (int seen = 0; !me->id && seen != 7;) {
		struct weft_completion done = receive_pattern(me, WEFT_PEER_ANY, SMALL, 1);

		check_text(done.protocol, carriers[done.peer]);
		seen |= 1 << done.peer;
	}
	if (me->id == 1) {
		check_ok(try_send(me, me->peers[2]));
		check_text(info_of(me, me->peers[2]).reasons,
			   "shm: the peer has not opened this transport");
	}
}

RANKS_TEST(a_wrong_key_or_secret_is_refused, .strangers = 3, .settings = TCP)
{
	static const char *const keys[] = {NULL, "warp", KEY "!"};
	int port = share_port(me, "127.0.0.1", KEY);
	struct weft_address forged = *address_of(me, 0);
	weft_peer_id id;

	for (size_t i = 0; me->id && i < COUNT(keys); i++) {
		id = add(me, "127.0.0.1", port, keys[i]);
		check_equal(try_send(me, id), -EKEYREJECTED);
		check_mentions(info_of(me, id).reasons, "refused the key");
	}
	if (me->id) {
		forged.bytes[10] ^= 1;
		seal_address(&forged);
		check_ok(weft_table_insert(me->table, &forged, &id));
		check_equal(try_send(me, id), -EKEYREJECTED);
		/* The endpoint's own port tells nobody its address. */
		id = add(me, "127.0.0.1", forged.bytes[44] | forged.bytes[45] << 8, NULL);
		check_equal(try_send(me, id), -EKEYREJECTED);
	}
	barrier(me);
	check(!stats_of(me).implicit_peers && !stats_of(me).unexpected_messages);
}

TEST(bad_names_and_missing_transports_are_named)
{
	static const char *const malformed[] = {"",           "localhost",       "[]:80",
						"localhost:", "localhost:65536", "::1:80",
						"[::1:80",    "localhost:http"};
	struct rank me = solo_open(NULL, NULL);
	struct weft_endpoint *other;
	struct weft_transport_info info;
	struct weft_address address;
	weft_peer_id id;

	for (size_t i = 0; i < COUNT(malformed); i++)
		check_refused(weft_table_insert_name(me.table, malformed[i], NULL, &id), -EINVAL,
			      "host:port");
	check_refused(weft_table_insert_name(me.table, "127.0.0.1:0", NULL, &id), -EINVAL,
		      "port 0");
	check_refused(weft_table_insert_name(me.table, "127.0.0.1:1", "", &id), -EINVAL, "key");
	check_refused(weft_endpoint_listen(me.endpoint, "0.0.0.0:0", NULL, 0), -EACCES,
		      "give a key");
	int port = weft_endpoint_listen(me.endpoint, " 127.0.0.1:0\r\n", NULL, 0);

	check_refused(weft_endpoint_listen(me.endpoint, name_for("127.0.0.1", port).text, NULL, 0),
		      -EADDRINUSE, "127.0.0.1");
	check_refused(weft_table_lookup(me.table, add(&me, "127.0.0.1", port, NULL), &address),
		      -ENOENT, "by name");

	struct weft_endpoint_opts opts = {.settings = "transports=tcp; tcp_interfaces=nosuch0"};

	check_refused(weft_endpoint_open(me.reactor, &opts, &other), -ENODEV,
		      "tcp transport is unavailable: no interface");
	opts.settings = "tcp_interfaces=127.0.0.0/33";
	check_refused(weft_endpoint_open(me.reactor, &opts, &other), -EINVAL, "not a subnet");
	opts.settings = "transports=shm";
	check_ok(weft_endpoint_open(me.reactor, &opts, &other));
	check(!weft_transport_query(other, 2, &info) && info.refusal);
	check_refused(weft_endpoint_listen(other, "127.0.0.1:0", NULL, 0), -ENODEV, "tcp");
	check_ok(weft_reactor_close(me.reactor));
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
}

/* Keeps a port for this test. Nobody listens there, and a listener of ours may still bind it. */
static int reserve_port(int *port)
{
	struct sockaddr_in address = loopback(0);
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
	check_ok(bind(fd, (struct sockaddr *)&address, size) ||
		 getsockname(fd, (struct sockaddr *)&address, &size));
	*port = ntohs(address.sin_port);
	return fd;
}

RANKS_TEST(a_client_may_start_first_and_reach_a_restarted_server_anew, .ranks = 3, .strangers = 7,
	   .may_die = 2, .settings = TCP "; connect_timeout=100s")
{
	int port = 0, reserved = me->id ? -1 : reserve_port(&port);
	struct op op;

	port = share(me, port);
	for (int server = 1; server <= 2; server++) {
		weft_peer_id id = me->id ? 0 : add(me, "127.0.0.1", port, KEY);

		if (!me->id) {
			post_recv(me, &op, (struct weft_msg){.peer = id}, NULL, 0);
			while (!strstr(info_of(me, id).reasons, "refused"))
				pump(me, 1);
		}
		barrier(me);
		/* The kernel may hold the last server's listener for a moment. */
		while (me->id == server &&
		       weft_endpoint_listen(me->endpoint, name_for("127.0.0.1", port).text, KEY,
					    0) == -EADDRINUSE)
			usleep(1000);
		if (!me->id)
			check_ok(try_send(me, id));
		if (!me->id && server == 1) {
			kill_rank(me, 1);
			check_equal(await(me, &op), -ECONNRESET);
		}
		barrier(me);
	}
	if (!me->id) {
		check_refused(weft_send(me->endpoint, 0, NULL, 0, 0, NULL), -ECONNRESET, "gone");
		check_ok(weft_cancel(me->endpoint, &op, 0));
		await(me, &op);
		close(reserved);
	}
}

TEST(a_name_that_never_answers_fails_at_its_deadline)
{
	struct rank me =
		solo_open(&(struct weft_reactor_opts){.settings = "connect_timeout=30ms"}, NULL);
	int port, fd = reserve_port(&port);
	weft_peer_id id = add(&me, "127.0.0.1", port, NULL);

	check_equal(try_send(&me, id), -EHOSTUNREACH);
	check_mentions(info_of(&me, id).reasons, name_for("tcp 127.0.0.1", port).text);
	check_mentions(info_of(&me, id).reasons, "Connection refused");
	check_ok(listen(fd, 1));
	id = add(&me, "127.0.0.1", port, NULL);
	check_equal(try_send(&me, id), -EHOSTUNREACH);
	check_mentions(info_of(&me, id).reasons, "did not answer in time");
	close(fd);
	check_ok(weft_reactor_close(me.reactor));
}

RANKS_TEST(an_endpoint_has_one_id_at_a_time, .strangers = 3, .settings = BOTH)
{
	int port = share_port(me, "127.0.0.1", NULL);

	if (!me->id)
		return;
	weft_peer_id first = add(me, "127.0.0.1", port, NULL),
		     second = add(me, "127.0.0.1", port, NULL);

	check_ok(try_send(me, first));
	check_equal(try_send(me, second), -EEXIST);
	check_refused(weft_send(me->endpoint, insert_rank(me, 0), NULL, 0, 0, NULL), -EEXIST,
		      "same endpoint as peer 0");
	check_ok(weft_table_remove(me->table, me->other));
	check_ok(weft_table_remove(me->table, first));
	check_ok(try_send(me, add(me, "127.0.0.1", port, NULL)));
}

static int call(int port, const void *bytes, size_t size)
{
	struct sockaddr_in address = loopback(port);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	check_equal(send(fd, bytes, size, 0), size);
	return fd;
}

/* The caller is told nothing but the greeting. */
static void await_drop(struct rank *me, int fd)
{
	char bytes[256];
	size_t got = 0;
	ssize_t size;

	while ((size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT)) > 0 ||
	       (size < 0 && errno == EAGAIN)) {
		got += size > 0 ? (size_t)size : 0;
		pump(me, 1);
	}
	check(got <= sizeof(struct weft_tcp_hello));
	close(fd);
}

RANKS_TEST(strays_are_dropped_while_real_traffic_goes_on,
	   .settings = TCP "; connect_timeout=1s; log=info")
{
	static const struct weft_tcp_hello future = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION + 1};
	static const char request[] = "GET / HTTP/1.1\r\n\r\n";
	int port = share_port(me, "127.0.0.1", KEY);
	int strays[] = {call(port, "", 0), call(port, "w", 1), call(port, request, sizeof(request)),
			call(port, &future, sizeof(future))};

	for (size_t i = 0; i < COUNT(strays); i++) {
		shake_hands(me);
		await_drop(me, strays[i]);
	}
	shake_hands(me);
	if (!me->id) {
		check_equal(occurrences(me->log, "in time"), 4);
		check_equal(occurrences(me->log, "does not speak"), 2);
		check_equal(occurrences(me->log, "version 2, and we have 1"), 2);
	}
}

TEST(a_listener_of_another_version_or_identity_gets_no_secret)
{
	static const struct weft_tcp_hello greetings[] = {
		{WEFT_TCP_MAGIC, WEFT_TCP_VERSION_TLS_ONLY + 1},
		{WEFT_TCP_MAGIC, WEFT_TCP_VERSION, .identity = 1}};
	struct rank me = solo_open(&(struct weft_reactor_opts){.settings = "log=off"}, NULL);
	int port, listener = reserve_port(&port);

	check_ok(listen(listener, 1));
	for (uint8_t i = 0; i < 2; i++) {
		struct weft_address address = {{1, 2,
						(uint8_t)(7 + i), [10] = 0x55, [44] = (uint8_t)port,
						(uint8_t)(port >> 8), 127, 0, 0, 1}};
		struct weft_tcp_hello heard = {0};
		weft_peer_id id;
		struct op op;

		seal_address(&address);
		check_ok(weft_table_insert(me.table, &address, &id));
		post_recv(&me, &op, (struct weft_msg){.peer = id}, NULL, 0);
		int fd = accept(listener, NULL, NULL);

		check_equal(send(fd, &greetings[i], sizeof(*greetings), 0), sizeof(*greetings));
		check_equal(await(&me, &op), i ? -EHOSTUNREACH : -EPROTONOSUPPORT);
		check_mentions(info_of(&me, id).reasons,
			       i ? "another endpoint answers" : "version 3");
		check_equal(recv(fd, &heard, sizeof(heard), MSG_WAITALL), WEFT_TCP_PREAMBLE_SIZE);
		check_equal(heard.version, WEFT_TCP_VERSION);
		close(fd);
	}
	close(listener);
	check_ok(weft_reactor_close(me.reactor));
}

RANKS_TEST(a_malformed_frame_fails_that_peer_only, .settings = TCP)
{
	const uint8_t *own = address_of(me, me->id)->bytes;
	static const struct weft_tcp_head frames[] = {
		{.kind = 99},
		{.kind = WEFT_FRAME_MESSAGE, .size = WEFT_TCP_EAGER_MAX + 1},
		{.kind = WEFT_FRAME_MESSAGE, .length = 1},
		{.kind = WEFT_FRAME_MESSAGE, .flags = WEFT_ACTIVE, .tag = WEFT_ACTIVE_IDS},
		{.kind = WEFT_FRAME_MESSAGE, .flags = 1 << 3, .tag = 1},
		{.kind = WEFT_FRAME_RTS, .length = UINT64_MAX, .token = 1},
	};

	for (size_t i = 0; i < COUNT(frames); i++) {
		struct weft_tcp_hello hello = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION, WEFT_TCP_JOIN,
					       i + 1, 30000};
		struct {
			struct weft_tcp_head head;
			uint8_t tail[8];
		} frame = {frames[i], {[7] = 1}};

		memcpy(hello.body, own + 10, 16);
		int fd = call(own[44] | own[45] << 8, &hello, sizeof(hello));

		while (hello.kind != WEFT_TCP_WELCOME)
			if (recv(fd, &hello, sizeof(hello), MSG_DONTWAIT) < 0)
				pump(me, 1);
		check_equal(send(fd, &frame, sizeof(frame), 0), sizeof(frame));
		await_drop(me, fd);
		shake_hands(me);
	}
	check_equal(occurrences(me->log, "broke the protocol; tcp: it "), COUNT(frames));
}

RANKS_TEST(a_listener_recovers_from_running_out_of_descriptors, .strangers = 3, .settings = TCP)
{
	int port = share_port(me, "127.0.0.1", KEY), taken[128], count = 0;

	if (!me->id) {
		check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}));
		while ((taken[count] = open("/dev/null", O_RDONLY)) >= 0)
			count++;
	}
	barrier_without_progress(me);
	while (!me->id && !strstr(me->log, "ulimit -n"))
		pump(me, 1);
	while (count)
		close(taken[--count]);
	ask_and_answer(me, me->id ? add(me, "127.0.0.1", port, KEY) : 0, "tcp");
}

/* Each stands still for several connect timeouts, in the middle of the handshake. */
RANKS_TEST(a_busy_application_fails_no_connection, .settings = TCP "; connect_timeout=20ms")
{
	struct op op;

	if (me->id)
		post_send(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	for (int turn = 0; turn < 2; turn++) {
		barrier_without_progress(me);
		for (int i = 0; me->id != turn && i < 5; i++)
			settle(me);
	}
	me->id ? check_ok(await(me, &op)) : (void)receive_pattern(me, me->other, 0, 0);
}

RANKS_TEST(services_may_add_each_other_by_name, .strangers = 3, .settings = TCP)
{
	int port = share_port(me, "127.0.0.1", KEY);
	struct op early[2], sent;
	uint64_t words[2];

	if (me->id) {
		me->other = add(me, "127.0.0.1", port, KEY);
		port = weft_endpoint_listen(me->endpoint, "127.0.0.1:0", KEY, 0);
		check_ok(weft_send_wait(me->endpoint, me->other, &port, sizeof(port), 0, -1));
		send_pattern(me, me->other, 8, 2);
		receive_pattern(me, me->other, 0, 3);
		send_pattern(me, me->other, 8, 1);
		return;
	}
	check_ok(weft_recv_wait(me->endpoint, WEFT_PEER_ANY, &port, sizeof(port), 0, 0, -1, NULL));
	await_unexpected(me, 1);
	weft_peer_id id = add(me, "127.0.0.1", port, KEY);

	/* These wait on the name, while its owner is here already as an implicit peer. */
	for (uint64_t i = 0; i < 2; i++)
		post_recv(me, &early[i], (struct weft_msg){.peer = id, .tag = 1 + i}, &words[i], 8);
	post_send(me, &sent, (struct weft_msg){.peer = id, .tag = 3}, NULL, 0);
	check_ok(await(me, &sent));
	for (uint64_t i = 0; i < 2; i++)
		check(!await(me, &early[i]) && early[i].done.peer == id &&
		      has_pattern(&words[i], 8, 1 + i));
}

RANKS_TEST(a_crowd_of_silent_callers_makes_way_for_a_real_one, .strangers = 3,
	   .settings = TCP "; connect_timeout=1000s")
{
	int port = share_port(me, "127.0.0.1", KEY), strays[300] = {0};

	for (size_t i = 0; me->id && i < COUNT(strays); i++)
		strays[i] = call(port, "", 0);
	ask_and_answer(me, me->id ? add(me, "127.0.0.1", port, KEY) : 0, "tcp");
	for (size_t i = 0; me->id && i < COUNT(strays); i++)
		i ? (void)close(strays[i]) : await_drop(me, strays[i]);
}

/* Both dial at once, and stand still at random points for longer than the connect timeout. */
RANKS_TEST(pauses_in_a_simultaneous_connect_fail_nothing, .ranks = 1)
{
	struct weft_reactor_opts opts = {.settings = TCP "; connect_timeout=10ms"};
	uint64_t random = test_seed();

	(void)me;
	for (int round = 0; round < 60; round++) {
		struct rank sides[2] = {solo_open(&opts, NULL), solo_open(&opts, NULL)};
		struct weft_address address;
		struct op ops[2];

		for (int i = 0; i < 2; i++) {
			check_ok(weft_endpoint_address(sides[!i].endpoint, &address));
			check_ok(weft_table_insert(sides[i].table, &address, &sides[i].other));
			post_send(
				&sides[i], &ops[i],
				(struct weft_msg){.peer = sides[i].other, .flags = WEFT_DELIVERED},
				NULL, 0);
		}
		for (int step = 0; !ops[0].finished || !ops[1].finished; step++) {
			if (step < 12 && !random_below(&random, 4))
				usleep(12000);
			pump(&sides[random_below(&random, 2)], 0);
		}
		for (int i = 0; i < 2; i++) {
			check_ok(ops[i].done.status);
			check_ok(weft_endpoint_close(sides[i].endpoint, 0, NULL));
			weft_reactor_close(sides[i].reactor);
		}
	}
}
