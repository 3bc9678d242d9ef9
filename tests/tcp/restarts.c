/* Servers that share a port, or hand it on, while clients keep calling. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>

#include "ranks.h"

#define SERVERS 4
#define CLIENTS 3
#define CALLS_AT_ONCE 8
#define REQUESTS_PER_SERVER 100
#define KEY "sesame"

/* Each server sends the next its port, and with that its socket unless they share the port. */
static int hand_overs[SERVERS][2];

static int served;
static uint64_t request;

static void answer(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	struct weft_msg msg = {.peer = view->peer, .tag = view->imm, .flags = WEFT_SILENT};

	served++;
	check_ok(weft_sendmsg(endpoint, &msg));
}

static void serve_some(struct rank *me)
{
	while (served < REQUESTS_PER_SERVER)
		pump(me, 1);
}

static void pass_on(int channel, int port, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){&port, sizeof(port)},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = fd < 0 ? 0 : sizeof(control)};

	*(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof(fd));
	check_equal(sendmsg(channel, &message, 0), sizeof(port));
	check(fd < 0 || !close(fd));
}

static struct weft_listener *take_over(struct rank *me)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))], name[32];
	struct weft_listener_opts opts = {name, KEY, .flags = WEFT_LISTEN_SHARED, .fd = -1};
	struct weft_listener *listener;
	int port;
	struct msghdr message = {.msg_iov = &(struct iovec){&port, sizeof(port)},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};

	check_equal(recvmsg(hand_overs[me->id][0], &message, 0), sizeof(port));
	snprintf(name, sizeof(name), "127.0.0.1:%d", port);
	if (message.msg_controllen) {
		opts = (struct weft_listener_opts){.key = KEY, .flags = WEFT_LISTEN_ADOPT};
		memcpy(&opts.fd, CMSG_DATA((struct cmsghdr *)control), sizeof(opts.fd));
	}
	check_equal(weft_listener_open(me->endpoint, &opts, &listener), port);
	check(opts.fd < 0 || !close(opts.fd));
	return listener;
}

/* The shared word is how many servers have begun to listen. */
static void retire(struct rank *me, struct weft_listener *listener)
{
	struct op drained = {0};

	while (*shared_word(me) <= (uint64_t)me->id + 1)
		pump(me, 1);
	/* So that the backlog is not empty. */
	usleep(5000);
	check_ok(weft_listener_close(listener, NULL, &drained));
	check_ok(await(me, &drained));
	while (weft_peer_list(me->endpoint, NULL, 0))
		pump(me, 1);
	check_ok(close_endpoint(me, -1));
}

struct call {
	struct weft_endpoint *endpoint;
	weft_peer_id server;
	bool answered, closed;
};

static void call_ended(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct call *call = done->context;

	(void)endpoint;
	check_ok(done->status);
	call->answered |= !!(done->flags & WEFT_RECEIVED);
	call->closed |= !!(done->flags & WEFT_CLOSED);
}

static void start_call(struct rank *me, struct call *call, const char *name)
{
	struct weft_endpoint_opts opts = {"listen=off", .callback = call_ended};

	*call = (struct call){0};
	check_ok(weft_endpoint_open(me->reactor, &opts, &call->endpoint));
	check_ok(weft_table_insert_name(weft_endpoint_table(call->endpoint), name, KEY,
					&call->server));
	check_ok(weft_recv(call->endpoint, call->server, NULL, 0, ++request, 0, call));
	check_ok(weft_sendmsg(call->endpoint, &(struct weft_msg){.peer = call->server,
								 .imm = request,
								 .flags = WEFT_ACTIVE | WEFT_IMM,
								 .context = call}));
}

/* Each request has a connection of its own, and none may fail. Goes on until @last_word. */
static void keep_calling(struct rank *me, int port, const char *transport, uint64_t last_word)
{
	struct call calls[CALLS_AT_ONCE];
	char name[32];

	snprintf(name, sizeof(name), "127.0.0.1:%d", port);
	for (int i = 0; i < CALLS_AT_ONCE; i++)
		start_call(me, &calls[i], name);
	for (int open = CALLS_AT_ONCE; open;) {
		check(weft_reactor_wait(me->reactor, -1) >= 0);
		for (struct call *call = calls; call < calls + CALLS_AT_ONCE; call++) {
			struct weft_peer_info info;

			if (call->answered) {
				check_ok(weft_peer_query(call->endpoint, call->server, &info));
				check_text(info.transport, transport);
				check_ok(weft_endpoint_close(call->endpoint, -1, call));
			} else if (call->closed && *shared_word(me) < last_word) {
				start_call(me, call, name);
			} else if (call->closed) {
				open--;
			}
			call->answered = call->closed = false;
		}
	}
}

static int listen_first(struct rank *me, uint32_t flags, struct weft_listener **listener)
{
	struct weft_listener_opts opts = {"127.0.0.1:0", KEY, .flags = flags};
	int port = share(me, me->id ? 0 : weft_listener_open(me->endpoint, &opts, listener));

	check(port > 0);
	check_ok(weft_handler_set(me->endpoint, 0, answer, NULL));
	return port;
}

static void restart_under_load(struct rank *me, bool shared, const char *transport)
{
	struct weft_listener *listener = NULL;
	int port = listen_first(me, shared ? WEFT_LISTEN_SHARED : 0, &listener);

	if (me->id >= SERVERS) {
		keep_calling(me, port, transport, SERVERS + 1);
		return;
	}
	if (me->id)
		listener = take_over(me);
	++*shared_word(me);
	serve_some(me);
	if (me->id == SERVERS - 1) {
		++*shared_word(me);
		return;
	}
	pass_on(hand_overs[me->id + 1][1], port, shared ? -1 : weft_listener_dup(listener, 0));
	retire(me, listener);
}

static void run_with_channels(void (*body)(struct rank *me), const char *settings)
{
	for (int i = 0; i < SERVERS; i++)
		check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, hand_overs[i]));
	run_ranks(body, (struct plan){SERVERS + CLIENTS, settings, .strangers = ~0U});
	for (int i = 0; i < 2 * SERVERS; i++)
		check_ok(close(hand_overs[i / 2][i % 2]));
}

static void restart_at_shared_port(struct rank *me)
{
	restart_under_load(me, true, "tcp");
}

TEST(restarts_at_a_shared_port_fail_no_request)
{
	run_with_channels(restart_at_shared_port, "transports=tcp");
}

static void restart_with_socket(struct rank *me)
{
	restart_under_load(me, false, "tcp");
}

TEST(restarts_that_hand_the_socket_on_fail_no_request)
{
	run_with_channels(restart_with_socket, "transports=tcp");
}

static void restart_with_local_clients(struct rank *me)
{
	restart_under_load(me, false, "shm");
}

TEST(restarts_fail_no_request_of_clients_that_move_to_shm)
{
	run_with_channels(restart_with_local_clients, "transports=shm,tcp");
}

static void serve_together(struct rank *me)
{
	struct weft_listener *listener;
	int port = listen_first(me, WEFT_LISTEN_SHARED, &listener);

	if (me->id >= SERVERS) {
		keep_calling(me, port, "tcp", SERVERS);
		return;
	}
	pass_on(hand_overs[me->id][1], port, -1);
	if (me->id)
		take_over(me);
	serve_some(me);
	++*shared_word(me);
}

TEST(every_server_at_a_shared_port_gets_callers)
{
	run_with_channels(serve_together, "transports=tcp");
}
