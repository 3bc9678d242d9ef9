/* Names, on hosts that have their own hosts file, and a name server that never answers. */
#include <arpa/inet.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "hosts.h"
#include "solo.h"
#include "system_calls.h"

#define KEY "sesame"

static void replace_file(const char *name, const char *text)
{
	check(shell(
		"printf '%2$s' > /mnt/%1$s; [ ! -e /etc/%1$s ] || mount --bind /mnt/%1$s /etc/%1$s",
		name, text));
}

static void two_named_hosts(struct rank *me)
{
	two_hosts(me);
	make_mounts_private();
	check_ok(mount("none", "/mnt", "tmpfs", 0, NULL));
	/* A caching daemon would answer from outside the namespace. */
	check(!mount("none", "/var/run/nscd", "tmpfs", 0, NULL) || errno == ENOENT);
	replace_file("hosts", "");
	replace_file("nsswitch.conf", "hosts: files dns\\n");
	replace_file("resolv.conf", "nameserver 127.0.0.1\\noptions timeout:30 attempts:5\\n");
	setenv("RESOLV_MULTI", "on", 1);
}

#define NAME_TEST(name, ...)                                                                       \
	RANKS_TEST(name, .before_open = two_named_hosts, .strangers = 3, __VA_ARGS__)

static void set_hosts(const char *text)
{
	FILE *file = fopen("/mnt/hosts", "we");

	check(file && fputs(text, file) >= 0 && !fclose(file));
}

static weft_peer_id add(struct rank *me, const char *name)
{
	weft_peer_id id;

	check_ok(weft_table_insert_name(me->table, name, KEY, &id));
	return id;
}

static weft_peer_id post_to(struct rank *me, struct op *op, const char *name)
{
	weft_peer_id id = add(me, name);

	post_send(me, op, (struct weft_msg){.peer = id}, NULL, 0);
	return id;
}

static void listen_at(struct rank *me, const char *name)
{
	check_equal(weft_endpoint_listen(me->endpoint, name, KEY, 0), 4000);
}

/* Rank 0 listens. It serves in the barrier at its end. */
static bool serves(struct rank *me, const char *name)
{
	if (!me->id)
		listen_at(me, name);
	barrier(me);
	return !me->id;
}

static void check_reaches(struct rank *me, const char *name, const char *route)
{
	struct rank client = solo_open(&(struct weft_reactor_opts){.settings = me->settings}, NULL);
	weft_peer_id id = add(&client, name);

	send_pattern(&client, id, 8, 1);
	check_text(info_of(&client, id).route, route);
	check_ok(weft_reactor_close(client.reactor));
}

static void await_reason(struct rank *me, weft_peer_id id, const char *reason)
{
	while (!strstr(info_of(me, id).reasons, reason))
		pump(me, 1);
}

static void follow_a_move(struct rank *me, const char *before, const char *reason)
{
	struct op op;

	if (serves(me, "10.7.0.1:4000"))
		return;
	set_hosts(before);
	weft_peer_id id = post_to(me, &op, "service.test:4000");

	await_reason(me, id, reason);
	set_hosts("10.7.0.1 service.test\n");
	check_ok(await(me, &op));
}

NAME_TEST(a_name_that_moves_is_followed)
{
	follow_a_move(me, "10.7.0.2 service.test\n", "10.7.0.2:4000: Connection refused");
}

NAME_TEST(a_name_that_does_not_exist_yet_is_waited_for)
{
	follow_a_move(me, "", "cannot look up \"service.test\"");
}

/* The test's watchdog comes before the attempts at the silent address end. */
NAME_TEST(a_name_is_followed_while_its_old_address_is_silent, .settings = "connect_timeout=1000s")
{
	drop_packets("ip daddr 127.0.0.9");
	follow_a_move(me, "127.0.0.8 service.test\n127.0.0.9 service.test\n", "refused");
}

NAME_TEST(a_silent_address_does_not_stop_the_retries_at_another,
	  .settings = "connect_timeout=1000s")
{
	struct op op;

	if (me->id) {
		drop_packets("ip daddr 127.0.0.9");
		set_hosts("127.0.0.9 service.test\n10.7.0.1 service.test\n");
		await_reason(me, post_to(me, &op, "service.test:4000"), "refused");
	}
	barrier(me);
	if (!serves(me, "10.7.0.1:4000"))
		check_ok(await(me, &op));
}

/* The resolver puts the addresses that it has no route to last. */
NAME_TEST(the_last_of_many_addresses_is_reached)
{
	char hosts[4096] = "";

	if (serves(me, "10.7.0.1:4000"))
		return;
	for (int i = 1; i <= 100; i++)
		sprintf(hosts + strlen(hosts), "127.0.1.%d service.test\n", i);
	sprintf(hosts + strlen(hosts), "10.7.0.1 service.test\n");
	set_hosts(hosts);
	check_reaches(me, "service.test:4000", "10.7.0.1:4000");
}

NAME_TEST(the_families_take_turns, .settings = "connect_timeout=300ms")
{
	struct op op;

	if (!me->id)
		return;
	check(shell("ip addr add fd07::3/64 dev wire nodad; ip addr add 10.7.0.3/24 dev wire"));
	set_hosts("10.7.0.2 s.test\n10.7.0.3 s.test\n10.7.0.3 s.test\nfd07::2 s.test\nfd07::3 "
		  "s.test\n");
	weft_peer_id id = post_to(me, &op, "s.test:4000");

	check_equal(await(me, &op), -EHOSTUNREACH);
	struct weft_peer_info info = info_of(me, id);
	char order[8] = "";

	check_equal(occurrences(info.reasons, "tcp "), 4);
	for (const char *at = info.reasons; (at = strstr(at, "tcp ")); at++)
		order[strlen(order)] = at[4] == '[' ? '6' : '4';
	check_mentions("46464", order);
}

/* A socket of this host at @port: a name server that never answers, or a listener. */
static int bind_to(const char *ip, int type, uint16_t port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(ip)}};
	int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

	check_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}

NAME_TEST(an_unknown_host_fails_its_operations_and_says_so, .settings = "connect_timeout=200ms")
{
	struct op op;

	check(shell("echo 'hosts: files' > /mnt/nsswitch.conf"));
	weft_peer_id id = post_to(me, &op, "nobody.test:4000");

	check_equal(await(me, &op), -EHOSTUNREACH);
	check_refused(weft_inject(me->endpoint, id, NULL, 0, 0), -EHOSTUNREACH,
		      "cannot look up \"nobody.test\": Name or service not known");
	check_refused(weft_endpoint_listen(me->endpoint, "nobody.test:4000", KEY, 0), -EHOSTUNREACH,
		      "cannot look up");
}

static int threads(void)
{
	return entries_in("/proc/self/task") - 2;
}

/* Returns the name server's socket, once a lookup is waiting for it. */
static int hang_a_lookup(struct rank *me, struct op *op, weft_peer_id *id)
{
	int server = bind_to("127.0.0.1", SOCK_DGRAM, 53);

	*id = post_to(me, op, "hangs.test:4000");
	while (!is_readable(server, 0))
		pump(me, 1);
	me->keeps_descriptors = true;
	set_hosts("10.7.0.1 service.test\n");
	return server;
}

/* The rank then exits with the lookup still waiting. */
NAME_TEST(a_hanging_resolver_holds_up_neither_other_names_nor_a_close_nor_the_exit)
{
	weft_peer_id id;
	struct op op;

	if (serves(me, "10.7.0.1:4000"))
		return;
	hang_a_lookup(me, &op, &id);
	send_pattern(me, add(me, "service.test:4000"), 8, 1);
	check(!op.finished);
	check_equal(close_endpoint(me, 0), -ETIMEDOUT);
	check(threads() > 1);
}

NAME_TEST(a_hanging_resolver_fails_operations_at_the_timeout, .settings = "connect_timeout=200ms")
{
	weft_peer_id id;
	struct op op;

	hang_a_lookup(me, &op, &id);
	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, id).reasons, "cannot look up \"hangs.test\": no answer in time");
}

/* By this, `weft ping` tells a hung application even if a lookup has used part of its time. */
NAME_TEST(a_route_shows_as_soon_as_the_host_has_accepted, .settings = "connect_timeout=1h")
{
	struct op op;

	if (!me->id)
		listen_at(me, "10.7.0.1:4000");
	barrier_without_progress(me);
	if (me->id) {
		set_hosts("10.7.0.1 service.test\n");
		weft_peer_id id = post_to(me, &op, "service.test:4000");

		while (!*info_of(me, id).route)
			pump(me, 1);
		check_text(info_of(me, id).route, "10.7.0.1:4000");
		check_equal(info_of(me, id).state, WEFT_PEER_CONNECTING);
		check_equal(close_endpoint(me, 0), -ETIMEDOUT);
	}
	barrier_without_progress(me);
}

NAME_TEST(a_lookup_takes_no_signal)
{
	weft_peer_id id;
	sigset_t signals;
	struct op op;

	hang_a_lookup(me, &op, &id);
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* A thread that did not block it would end the process. */
	kill(getpid(), SIGUSR1);
	settle(me);
	check_equal(sigwaitinfo(&signals, NULL), SIGUSR1);
	close_endpoint(me, 0);
}

static void reach_from_a_child(struct rank *me)
{
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(20);
		check_reaches(me, "service.test:4000", "10.7.0.1:4000");
		_exit(0);
	}
	check_equal(waitpid(child, &status, 0), child);
	check_equal(status, 0);
}

NAME_TEST(lookups_have_few_threads_and_leave_a_forked_child_its_own)
{
	static struct op ops[100];
	weft_peer_id id;

	if (serves(me, "10.7.0.1:4000"))
		return;
	int before = threads();

	hang_a_lookup(me, &ops[0], &id);
	for (size_t i = 1; i < COUNT(ops); i++)
		post_to(me, &ops[i], "hangs.test:4000");
	settle(me);
	check_equal(threads() - before, 64);
	reach_from_a_child(me);
	close_endpoint(me, 0);
}

NAME_TEST(a_child_that_is_forked_in_the_middle_of_lookups_can_look_up)
{
	struct op ops[8];

	if (serves(me, "10.7.0.1:4000"))
		return;
	set_hosts("10.7.0.1 service.test\n");
	for (uint64_t round = 0; round < test_scale(20, 2000); round++) {
		weft_peer_id ids[COUNT(ops)];

		for (size_t i = 0; i < COUNT(ops); i++)
			ids[i] = post_to(me, &ops[i], "service.test:1");
		reach_from_a_child(me);
		for (size_t i = 0; i < COUNT(ops); i++) {
			check_ok(weft_table_remove(me->table, ids[i]));
			check_equal(await(me, &ops[i]), -ECONNABORTED);
		}
	}
}

NAME_TEST(more_names_than_threads_are_all_looked_up)
{
	static struct op ops[200];
	weft_peer_id ids[COUNT(ops)];

	set_hosts("127.0.0.1 service.test\n");
	for (size_t i = 0; i < COUNT(ops); i++)
		ids[i] = post_to(me, &ops[i], "service.test:1");
	for (size_t i = 0; i < COUNT(ops); i++)
		await_reason(me, ids[i], "refused");
	close_endpoint(me, 0);
	/* A thread may still have the hosts file open. */
	me->keeps_descriptors = true;
}

NAME_TEST(an_answer_counts_though_the_program_was_away_past_the_timeout,
	  .settings = "connect_timeout=300ms")
{
	struct op op;

	if (serves(me, "10.7.0.1:4000"))
		return;
	set_hosts("10.7.0.1 service.test\n");
	int before = threads();

	post_to(me, &op, "service.test:4000");
	do
		usleep(350000);
	while (threads() > before);
	check_ok(await(me, &op));
}

NAME_TEST(an_answer_wakes_a_progress_thread)
{
	if (serves(me, "10.7.0.1:4000"))
		return;
	set_hosts("10.7.0.1 service.test\n");
	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(weft_send_wait(me->endpoint, add(me, "service.test:4000"), NULL, 0, 0, -1));
	check_ok(weft_reactor_stop(me->reactor));
}

NAME_TEST(only_a_host_name_needs_a_thread, .settings = "connect_timeout=300ms")
{
	struct op op;

	if (serves(me, ":4000"))
		return;
	refuse_system_call(SYS_clone3, EAGAIN);
	refuse_system_call(SYS_clone, EAGAIN);
	check_reaches(me, "10.7.0.1:4000", "10.7.0.1:4000");
	check_reaches(me, "10.7.1:4000", "10.7.0.1:4000");
	weft_peer_id id = post_to(me, &op, "service.test:4000");

	check_equal(await(me, &op), -EHOSTUNREACH);
	check_mentions(info_of(me, id).reasons, "cannot start a thread");
	barrier(me);
	/* The leak checker needs a thread too. */
	_exit(0);
}

NAME_TEST(a_lone_port_is_every_address_to_a_listener_and_this_host_to_a_caller)
{
	check(shell("echo 1 > /proc/sys/net/ipv6/bindv6only"));
	check_refused(weft_endpoint_listen(me->endpoint, ":4000", NULL, 0), -EACCES, "give a key");
	if (serves(me, ":4000")) {
		struct rank client = *me;
		struct op op;

		check_ok(weft_endpoint_open(me->reactor, NULL, &client.endpoint));
		client.table = weft_endpoint_table(client.endpoint);
		post_to(&client, &op, ":4000");
		check_ok(await(&client, &op));
		return;
	}
	check_reaches(me, "10.7.0.1:4000", "10.7.0.1:4000");
	check_reaches(me, "[fd07::1]:4000", "[fd07::1]:4000");
}

NAME_TEST(a_zone_names_the_interface_of_a_link_local_address)
{
	check(shell("ip addr add fe80::%d/64 dev wire nodad", me->id + 1));
	if (serves(me, "[fe80::1%wire]:4000"))
		return;
	char by_index[32];
	weft_peer_id id = add(me, "[fe80::1%wire]:4000");

	/* The second connection is made without the name. */
	for (int i = 0; i < 2; i++) {
		send_pattern(me, id, 8, 1);
		check_text(info_of(me, id).route, "[fe80::1%wire]:4000");
		check_ok(weft_peer_drop(me->endpoint, id));
	}
	snprintf(by_index, sizeof(by_index), "[fe80::1%%%u]:4000", if_nametoindex("wire"));
	check_reaches(me, by_index, "[fe80::1%wire]:4000");
}

NAME_TEST(spaces_round_a_name_and_its_parts_do_not_matter)
{
	set_hosts("10.7.0.1 service.test\n");
	check(shell("ip addr add fe80::%d/64 dev wire nodad", me->id + 1));
	if (serves(me, "\t : 4000 \r\n"))
		return;
	check_reaches(me, " Service.Test : 4000\n", "10.7.0.1:4000");
	check_reaches(me, " [ fd07::1 ] : 4000 ", "[fd07::1]:4000");
	check_reaches(me, "[ fe80::1 % wire ]:4000", "[fe80::1%wire]:4000");
}

NAME_TEST(a_listener_finds_its_own_among_the_many_addresses_of_a_name)
{
	char hosts[4096] = "";

	for (int i = 10; i < 40; i++)
		sprintf(hosts + strlen(hosts), "fd07::%d service.test\n10.7.0.%d service.test\n", i,
			i);
	set_hosts(hosts);
	check_refused(weft_endpoint_listen(me->endpoint, "service.test:4000", KEY, 0),
		      -EADDRNOTAVAIL, "no address of \"service.test\"");
	sprintf(hosts + strlen(hosts), "10.7.0.1 service.test\n");
	set_hosts(hosts);
	if (!serves(me, "service.test:4000"))
		check_reaches(me, "10.7.0.1:4000", "10.7.0.1:4000");
}

NAME_TEST(a_malformed_name_is_refused_with_its_fault)
{
	static const char *const faults[][2] = {
		{"[fe80::1]:4000", "needs a zone, as in [fe80::1%eth0]:4000"},
		{"10.7.0.1%wire:4000", "takes no zone"},
		{"host%wire:4000", "takes no zone"},
		{"[fd07::x]:4000", "not an IPv6 address"},
		{"fe80::1%wire:4000", "host:port"},
		{"two words:4000", "host:port"},
		{"host:40 00", "host:port"},
		{"[%wire]:4000", "host:port"},
		{":", "host:port"},
		{":0", "port 0"},
	};
	char too_long[300];
	weft_peer_id id;

	for (size_t i = 0; i < COUNT(faults); i++)
		check_refused(weft_table_insert_name(me->table, faults[i][0], KEY, &id), -EINVAL,
			      faults[i][1]);
	check_refused(weft_table_insert_name(me->table, "[fe80::1%nosuch0]:4000", KEY, &id),
		      -ENODEV, "the zone \"nosuch0\" is not an interface");
	snprintf(too_long, sizeof(too_long), "%0256d:4000", 0);
	check_refused(weft_table_insert_name(me->table, too_long, KEY, &id), -EINVAL,
		      "at most 255 characters");
}
