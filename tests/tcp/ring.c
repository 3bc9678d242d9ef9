/* Many connections on one reactor, where io_uring carries the data and epoll must behave alike. */
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ranks.h"

#define TCP "transports=tcp"
#define CLIENTS 48

static size_t direct_calls;

/* These two take the C library's place, to count. */
ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	direct_calls++;
	return syscall(SYS_sendto, fd, buf, n, flags, NULL, 0);
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
	direct_calls++;
	return syscall(SYS_recvfrom, fd, buf, n, flags, NULL, NULL);
}

/* An endpoint of rank 1's. Its messages carry its index as their id, and count in `imm`. */
struct client {
	struct weft_endpoint *endpoint;
	uint64_t sent, received;
	weft_peer_id server;
	bool echoes;
};

static struct client clients[CLIENTS];
static uint64_t received;

static void take_in_order(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	struct client *client = &clients[view->tag];

	check_equal(view->imm, client->received++);
	check(has_pattern(view->buffer, view->length, view->imm + view->tag));
	received++;
	if (client->echoes)
		check_ok(weft_sendmsg(
			endpoint,
			&(struct weft_msg){.iov = &(struct iovec){view->buffer, view->length},
					   .iov_count = 1,
					   .peer = view->peer,
					   .tag = view->tag,
					   .imm = view->imm,
					   .flags = WEFT_ACTIVE | WEFT_IMM | WEFT_INJECT}));
}

static void open_client(struct rank *me, unsigned index)
{
	struct client *client = &clients[index];

	check_ok(weft_endpoint_open(me->reactor,
				    &(struct weft_endpoint_opts){.settings = me->settings},
				    &client->endpoint));
	check_ok(weft_handler_set(client->endpoint, index, take_in_order, NULL));
	check_ok(weft_table_insert(weft_endpoint_table(client->endpoint), address_of(me, 0),
				   &client->server));
	check_ok(weft_send_wait(client->endpoint, client->server, NULL, 0, 0, -1));
}

static void open_clients(struct rank *me, unsigned count, bool echoed)
{
	for (unsigned i = 0; i < count; i++) {
		if (me->id) {
			open_client(me, i);
			continue;
		}
		clients[i].echoes = echoed;
		check_ok(weft_handler_set(me->endpoint, i, take_in_order, NULL));
		check_ok(weft_recv_wait(me->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1, NULL));
	}
	barrier(me);
	settle(me);
	barrier_without_progress(me);
}

/* Returns false if the socket is full. */
static bool inject(unsigned index, size_t size)
{
	struct client *client = &clients[index];
	char buffer[WEFT_INJECT_MAX];

	fill_pattern(buffer, size, client->sent + index);
	int err = weft_sendmsg(client->endpoint,
			       &(struct weft_msg){.iov = &(struct iovec){buffer, size},
						  .iov_count = 1,
						  .peer = client->server,
						  .tag = index,
						  .imm = client->sent,
						  .flags = WEFT_ACTIVE | WEFT_IMM | WEFT_INJECT});

	check(!err || err == -EAGAIN);
	client->sent += !err;
	return !err;
}

/* It takes no turn after the one that brought the last. */
static void await_received(struct rank *me, uint64_t count)
{
	while (received < count)
		check(weft_reactor_wait(me->reactor, -1) > 0);
}

RANKS_TEST(replies_to_a_crowd_leave_in_their_turn_and_share_system_calls, .settings = TCP)
{
	enum {
		ROUNDS = 100
	};
	struct weft_reactor_info info;

	open_clients(me, CLIENTS, true);
	direct_calls = 0;
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		for (unsigned i = 0; me->id && i < CLIENTS; i++)
			check(inject(i, round + i));
		barrier_without_progress(me);
		await_received(me, round * CLIENTS);
		barrier_without_progress(me);
	}
	check_ok(weft_reactor_query(me->reactor, &info));
	/* One by one, each request takes two. */
	if (!me->id && !strcmp(info.backend, "io_uring"))
		check(direct_calls < ROUNDS * CLIENTS / 2);
}

#define LISTENERS 4

static weft_peer_id listeners[LISTENERS];

static void count_and_tell_listeners(struct weft_endpoint *endpoint,
				     const struct weft_completion *view)
{
	received++;
	for (unsigned i = 0; view->length && i < LISTENERS; i++)
		check_ok(weft_sendmsg(endpoint,
				      &(struct weft_msg){.peer = listeners[i],
							 .flags = WEFT_ACTIVE | WEFT_INJECT}));
}

/* While a large message is awaited, reads are short, and a turn takes the rest at its end. */
RANKS_TEST(what_the_last_handler_of_a_turn_posts_leaves_in_that_turn, .settings = TCP)
{
	static char large[128 * KIB];
	struct weft_completion done;
	struct op op;

	for (unsigned i = 0; i < LISTENERS; i++) {
		if (me->id) {
			open_client(me, i);
		} else {
			check_ok(weft_recv_wait(me->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1,
						&done));
			listeners[i] = done.peer;
		}
		check_ok(weft_handler_set(me->id ? clients[i].endpoint : me->endpoint, 0,
					  count_and_tell_listeners, NULL));
	}
	barrier(me);
	if (me->id)
		check_ok(weft_send(clients->endpoint, clients->server, large, sizeof(large), 0,
				   NULL));
	barrier_without_progress(me);
	if (!me->id) {
		await_unexpected(me, 1);
		post_recv(me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY}, large, sizeof(large));
		settle(me);
	}
	barrier_without_progress(me);
	for (int i = 0; me->id && i < 4; i++)
		check(inject(0, 4000));
	barrier_without_progress(me);
	await_received(me, me->id ? 4 * LISTENERS : 4);
	barrier_without_progress(me);
	if (me->id)
		check_equal(weft_wait(clients->endpoint, &done, 1, -1), 1);
	else
		check_ok(await(me, &op));
	barrier(me);
}

/* The kernel receives for rank 0 whenever that makes a system call, and so uses up its buffers. */
RANKS_TEST(a_reader_that_stands_still_until_buffers_run_out_loses_nothing, .settings = TCP)
{
	uint64_t random = test_seed(), sent = 0;

	open_clients(me, 6, false);
	for (int round = 0; round < 4; round++) {
		for (unsigned i = 0; me->id && i < 6; i++)
			for (int n = 0;
			     n < 400 && inject(i, random_below(&random, WEFT_INJECT_MAX)); n++)
				sent++;
		/* Short reads bring a link back to the ring. */
		for (int n = 0; n <= 20; n++) {
			if (me->id)
				*shared_word(me) = sent;
			barrier_without_progress(me);
			if (!me->id)
				await_received(me, *shared_word(me));
			barrier(me);
			for (unsigned i = 0; me->id && n < 20 && i < 6; i++)
				sent += inject(i, 8);
		}
	}
}

static void *take_some_and_release(void *argument)
{
	struct rank *me = argument;

	await_received(me, received + 1);
	check_ok(weft_reactor_release(me->reactor));
	return NULL;
}

/* It leaves its requests behind, for the kernel to cancel. */
static void *take_some_under_the_lock(void *argument)
{
	struct rank *me = argument;

	for (uint64_t before = received; received == before;) {
		check_ok(weft_reactor_lock(me->reactor));
		check(weft_reactor_progress(me->reactor) >= 0);
		check_ok(weft_reactor_unlock(me->reactor));
	}
	return NULL;
}

static void pass_between_threads(struct rank *me, void *(*take_some)(void *))
{
	enum {
		MESSAGES = 4000
	};

	open_clients(me, 8, false);
	for (unsigned sent = 0; me->id && sent < MESSAGES; usleep(sent % 16 ? 0 : 100))
		sent += inject(sent % 8, sent % 200);
	if (!me->id)
		check_ok(weft_reactor_release(me->reactor));
	while (!me->id && received < MESSAGES) {
		pthread_t thread;

		check_ok(pthread_create(&thread, NULL, take_some, me));
		check_ok(pthread_join(thread, NULL));
	}
	barrier_without_progress(me);
}

RANKS_TEST(a_hand_over_in_mid_stream_loses_nothing, .settings = TCP)
{
	pass_between_threads(me, take_some_and_release);
}

RANKS_TEST(threads_that_exit_in_mid_stream_lose_nothing, .settings = TCP)
{
	pass_between_threads(me, take_some_under_the_lock);
}

static void check_source(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	check_equal(view->peer, *(weft_peer_id *)view->context);
}

RANKS_TEST(a_reused_descriptor_gets_no_bytes_of_the_link_before, .settings = TCP)
{
	struct weft_completion first = {0};

	for (unsigned i = 0; i < CLIENTS; i++) {
		if (me->id) {
			open_client(me, i);
		} else {
			check_ok(weft_recv_wait(me->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1,
						&first));
			check_ok(weft_handler_set(me->endpoint, i, check_source, &first.peer));
		}
		barrier(me);
		for (int n = 0; me->id && n < 40; n++)
			check(inject(i, 1000));
		barrier_without_progress(me);
		if (!me->id)
			check_ok(weft_peer_drop(me->endpoint, first.peer));
		while (!me->id && info_of(me, first.peer).transport)
			pump(me, 1);
		/* What comes from here on is stale. */
		first.peer = WEFT_PEER_ANY;
		barrier(me);
	}
	check_equal(occurrences(me->log, "frame"), 0);
}
