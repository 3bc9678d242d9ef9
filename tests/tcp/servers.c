/* Listeners' keys and sockets, what listens, and the log of refusals. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>

#include "hosts.h"

#define TCP "transports=tcp"

static int listen_with(struct rank *me, struct weft_listener_opts opts, struct weft_listener **out)
{
	int port = me->id ? 0 : weft_listener_open(me->endpoint, &opts, out);

	check(port >= 0);
	return share(me, port);
}

static weft_peer_id add(struct weft_endpoint *endpoint, const char *host, int port, const char *key)
{
	weft_peer_id id;
	char name[64];

	snprintf(name, sizeof(name), "%s:%d", host, port);
	check_ok(weft_table_insert_name(weft_endpoint_table(endpoint), name, key, &id));
	return id;
}

static void keep_status(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	*(int *)done->context = done->status;
}

static int deliver(struct rank *me, struct weft_endpoint *endpoint, weft_peer_id peer)
{
	int status = 1;
	struct weft_msg msg = {
		.peer = peer, .flags = WEFT_DELIVERED, .callback = keep_status, .context = &status};

	check_ok(weft_sendmsg(endpoint, &msg));
	while (status > 0)
		check(weft_reactor_wait(me->reactor, -1) >= 0);
	return status;
}

/* The reactor's close releases it. */
static struct weft_endpoint *open_another(struct rank *me, const char *settings)
{
	struct weft_endpoint *endpoint;

	check_ok(
		weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){settings}, &endpoint));
	return endpoint;
}

static int call(struct rank *me, const char *host, int port, const char *key)
{
	struct weft_endpoint *client = open_another(me, NULL);

	return deliver(me, client, add(client, host, port, key));
}

RANKS_TEST(a_listener_changes_its_keys_while_its_peers_go_on, .strangers = 3, .settings = TCP)
{
	static const char *const keys[][2] = {{"old", NULL}, {"old", "new"}, {NULL, "new"}};
	struct weft_listener *listener = NULL;
	int port = listen_with(me, (struct weft_listener_opts){"127.0.0.1:0", "old"}, &listener);
	weft_peer_id server = add(me->endpoint, "127.0.0.1", port, "old");

	for (size_t step = 0; step < COUNT(keys); step++) {
		if (!me->id)
			check_ok(weft_listener_set_keys(listener, keys[step][0], keys[step][1]));
		barrier(me);
		if (me->id) {
			check_ok(deliver(me, me->endpoint, server));
			check_equal(call(me, "127.0.0.1", port, "old"),
				    keys[step][0] ? 0 : -EKEYREJECTED);
			check_equal(call(me, "127.0.0.1", port, "new"),
				    keys[step][1] ? 0 : -EKEYREJECTED);
			check_equal(call(me, "127.0.0.1", port, NULL), -EKEYREJECTED);
		}
		barrier(me);
	}
	check_equal(occurrences(me->log, "refused 127.0.0.1:"), me->id ? 0 : 5);
}

static bool needs_key;

static int refuse_addresses(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
			    void *context)
{
	(void)endpoint, (void)context;
	return needs_key && !caller->by_name;
}

RANKS_TEST(a_retired_keys_holder_comes_back_unless_callers_by_address_are_refused, .strangers = 3,
	   .settings = TCP, .on_caller = refuse_addresses)
{
	struct weft_listener *listener = NULL;
	int port = listen_with(me, (struct weft_listener_opts){"127.0.0.1:0", "old"}, &listener);
	weft_peer_id server = add(me->endpoint, "127.0.0.1", port, "old");

	for (int round = 0; round < 3; round++) {
		needs_key = round == 2;
		barrier(me);
		if (me->id) {
			check_equal(deliver(me, me->endpoint, server),
				    needs_key ? -EKEYREJECTED : 0);
			check_ok(weft_peer_drop(me->endpoint, server));
		}
		barrier(me);
		if (!me->id)
			check_ok(weft_listener_set_keys(listener, "new", NULL));
	}
	if (me->id)
		check_ok(call(me, "127.0.0.1", port, "new"));
}

static int socket_at(const char *ip, bool listening)
{
	struct sockaddr_in address = {AF_INET, 0, {inet_addr(ip)}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	check_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
	check_ok(listening ? listen(fd, 16) : 0);
	return fd;
}

RANKS_TEST(a_listener_beyond_loopback_never_goes_without_a_key, .ranks = 1,
	   .before_open = make_host)
{
	struct weft_listener_opts opts = {.flags = WEFT_LISTEN_ADOPT,
					  .fd = socket_at("0.0.0.0", true)};
	struct weft_listener *listener = NULL;

	check_refused(weft_listener_open(me->endpoint, &opts, &listener), -EACCES, "anybody");
	check(!(fcntl(opts.fd, F_GETFL) & O_NONBLOCK));
	opts.second_key = "key";
	int port = weft_listener_open(me->endpoint, &opts, &listener);

	check_ok(close(opts.fd));
	check_refused(weft_listener_set_keys(listener, NULL, NULL), -EACCES, "anybody");
	check_refused(weft_listener_set_keys(listener, "other", ""), -EINVAL, "1 to 64");
	check_ok(call(me, "127.0.0.1", port, "key"));
	check_refused(weft_listener_dup(listener, 1), -ENOENT, "no socket");
}

RANKS_TEST(only_a_tcp_socket_that_listens_can_be_adopted, .ranks = 1, .settings = TCP)
{
	int fds[] = {-1, open("/dev/null", O_RDONLY), socket(AF_INET, SOCK_DGRAM, 0),
		     socket_at("127.0.0.1", false)};
	struct weft_listener_opts opts = {.flags = WEFT_LISTEN_ADOPT};
	struct weft_listener *listener = NULL;

	for (size_t i = 0; i < COUNT(fds); i++) {
		opts.fd = fds[i];
		check_refused(weft_listener_open(me->endpoint, &opts, &listener), -EINVAL,
			      "descriptor");
		check(!i || !close(fds[i]));
	}
	opts.name = "127.0.0.1:0";
	check_refused(weft_listener_open(me->endpoint, &opts, &listener), -EINVAL, "either");
	check_refused(weft_listener_open(me->endpoint, NULL, &listener), -EINVAL, "either");
}

RANKS_TEST(a_closed_listener_frees_its_port_and_still_serves_its_backlog, .strangers = 3,
	   .settings = TCP)
{
	struct weft_listener *listener = NULL;
	int port = listen_with(me, (struct weft_listener_opts){"127.0.0.1:0"}, &listener);
	struct op op = {0};

	if (me->id) {
		weft_peer_id server = add(me->endpoint, "127.0.0.1", port, NULL);

		post_send(me, &op, (struct weft_msg){.peer = server, .flags = WEFT_DELIVERED}, NULL,
			  0);
		settle(me);
		barrier_without_progress(me);
		barrier_without_progress(me);
		check_ok(await(me, &op));
		return;
	}
	barrier_without_progress(me);
	check_ok(weft_listener_close(listener, NULL, &op));
	check(shell("test -z \"$(ss -Htln sport = :%d)\"", port));
	settle(me);
	check(!op.finished);
	barrier_without_progress(me);
	check_ok(await(me, &op));
	check_equal(op.done.flags, WEFT_DRAINED);
	check_equal(weft_peer_list(me->endpoint, NULL, 0), 1);
}

static struct weft_listener *single_use;
static struct op single_use_drained;

static int close_listener(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
			  void *context)
{
	(void)endpoint, (void)caller, (void)context;
	return weft_listener_close(single_use, NULL, &single_use_drained);
}

RANKS_TEST(a_callback_may_close_the_listener_of_its_caller, .ranks = 1, .settings = TCP,
	   .on_caller = close_listener)
{
	int port = listen_with(me, (struct weft_listener_opts){"127.0.0.1:0"}, &single_use);

	check_ok(call(me, "127.0.0.1", port, NULL));
	check_ok(await(me, &single_use_drained));
}

RANKS_TEST(an_endpoints_close_ends_a_drain_that_a_silent_caller_holds_up, .ranks = 1,
	   .settings = TCP)
{
	struct weft_listener *listener = NULL;
	int port = listen_with(me, (struct weft_listener_opts){"127.0.0.1:0"}, &listener);
	struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
	int silent = socket(AF_INET, SOCK_STREAM, 0);
	struct op drained = {0};

	check_ok(connect(silent, (struct sockaddr *)&address, sizeof(address)));
	check_ok(weft_listener_close(listener, NULL, &drained));
	settle(me);
	check(!drained.finished);
	check_ok(close_endpoint(me, 0));
	check(drained.finished);
	check_ok(close(silent));
}

static void use_listener(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	check_refused(weft_listener_set_keys(done->context, "key", NULL), -EBADF, "closing");
	check_refused(weft_listener_dup(done->context, 0), -EBADF, "closing");
	check_refused(weft_listener_close(done->context, NULL, NULL), -EBADF, "closing");
}

RANKS_TEST(a_listeners_handle_lasts_while_its_endpoint_closes, .ranks = 1, .settings = TCP)
{
	struct weft_listener *listener = NULL;

	listen_with(me, (struct weft_listener_opts){"127.0.0.1:0"}, &listener);
	check_ok(weft_recvmsg(me->endpoint, &(struct weft_msg){.peer = WEFT_PEER_ANY,
							       .callback = use_listener,
							       .context = listener}));
	check_ok(close_endpoint(me, 0));
}

static bool listens_at(const char *sockets)
{
	return shell("test \"$(ss -Htln | awk '{print $4}' | grep -v '^\\[' | sed 's/:[0-9]*$//' |"
		     "sort | xargs)\" = '%s'",
		     sockets);
}

RANKS_TEST(nothing_listens_on_the_outer_interface_until_the_address_is_asked_for, .strangers = 3,
	   .before_open = two_hosts)
{
	struct weft_address *address = (struct weft_address *)address_of(me, 0);

	if (me->id) {
		barrier_without_progress(me);
		check_ok(deliver(me, me->endpoint, insert_rank(me, 0)));
		barrier(me);
		return;
	}
	check_ok(close_endpoint(me, 0));
	struct weft_endpoint *server = open_another(me, NULL);

	check(listens_at(""));
	check_ok(call(me, "127.0.0.1", weft_endpoint_listen(server, "127.0.0.1:0", NULL, 0), NULL));
	check(listens_at("127.0.0.1"));
	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(weft_endpoint_address(server, address));
	check(listens_at("10.7.0.1 127.0.0.1"));
	barrier_without_progress(me);
	barrier_without_progress(me);
	check_ok(weft_reactor_stop(me->reactor));
}

RANKS_TEST(the_listen_setting_keeps_ports_shut, .strangers = 3, .before_open = two_hosts)
{
	struct weft_address address;

	check_ok(close_endpoint(me, 0));
	me->endpoint = open_another(me, me->id ? "listen=off" : "listen=named");
	check_ok(weft_endpoint_address(me->endpoint, &address));
	check(listens_at(""));
	check_equal(shell("ss -Hxl | grep weft | grep -qv weft-stat"), !me->id);
	int port = listen_with(me, (struct weft_listener_opts){"10.7.0.1:0", "key"},
			       &(struct weft_listener *){0});

	if (me->id)
		check_ok(deliver(me, me->endpoint, add(me->endpoint, "10.7.0.1", port, "key")));
	check(listens_at(me->id ? "" : "10.7.0.1"));
}

static int refuse_ipv6(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
		       void *context)
{
	(void)endpoint, (void)context;
	check(!strcmp(caller->ip, "10.7.0.2") || !strcmp(caller->ip, "fd07::2"));
	return !strcmp(caller->ip, "fd07::2");
}

RANKS_TEST(a_caller_by_name_is_refused_by_its_ip_address, .strangers = 3, .before_open = two_hosts,
	   .on_caller = refuse_ipv6)
{
	int port = listen_with(me, (struct weft_listener_opts){"[::]:0", "key"},
			       &(struct weft_listener *){0});

	if (me->id) {
		weft_peer_id server = add(me->endpoint, "[fd07::1]", port, "key");

		check_equal(deliver(me, me->endpoint, server), -EKEYREJECTED);
		check_mentions(info_of(me, server).reasons, "its application refused us");
		check_ok(call(me, "10.7.0.1", port, "key"));
	}
	barrier(me);
	check_equal(occurrences(me->log, "refused [fd07::2]:"), !me->id);
}

static int refuse_shm(struct weft_endpoint *endpoint, const struct weft_caller_info *caller,
		      void *context)
{
	(void)endpoint, (void)context;
	return !strcmp(caller->transport, "shm");
}

RANKS_TEST(a_caller_that_is_refused_over_shm_does_not_go_on_to_tcp, .strangers = 1,
	   .settings = "transports=shm,tcp", .on_caller = refuse_shm)
{
	if (me->id)
		check_equal(deliver(me, me->endpoint, me->other), -EKEYREJECTED);
	barrier(me);
	check_equal(stats_of(me).implicit_peers, 0);
}

static uint64_t now;

static uint64_t read_now(void *context)
{
	(void)context;
	return now;
}

static void keep_line(enum weft_log_level level, const char *line, void *context)
{
	char *log = ((struct rank *)context)->log;

	check_equal(level, WEFT_LOG_WARN);
	snprintf(log + strlen(log), sizeof(((struct rank *)0)->log) - strlen(log), "%s\n", line);
}

TEST(refusals_are_logged_at_a_bounded_rate_and_the_rest_are_counted)
{
	struct rank me = {0};
	struct weft_reactor_opts opts = {TCP "; tcp_interfaces=lo", keep_line, read_now, &me};

	check_ok(weft_reactor_open(&opts, &me.reactor));
	me.endpoint = open_another(&me, NULL);
	int port = weft_endpoint_listen(me.endpoint, "127.0.0.1:0", "key", 0);

	for (int period = 1; period <= 2; period++, now += 10000 * MS) {
		for (int i = 0; i < 12 + period; i++) {
			weft_peer_id server = add(me.endpoint, "127.0.0.1", port, "wrong");
			int status = 1;

			check_ok(weft_sendmsg(me.endpoint,
					      &(struct weft_msg){.peer = server,
								 .callback = keep_status,
								 .context = &status}));
			while (status > 0) {
				check(weft_reactor_wait(me.reactor, 1) >= 0);
				now += 1000;
			}
			check_equal(status, -EKEYREJECTED);
		}
		check_equal(occurrences(me.log, "refused 127.0.0.1:"), 10 * period);
	}
	check_mentions(me.log, "refused 3 more callers");
	check_equal(stats_of(&me).refused_callers, 27);
	check_ok(weft_reactor_close(me.reactor));
	check_mentions(me.log, "refused 4 more callers");
}
