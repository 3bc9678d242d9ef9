/* Links of an ordinary user, whose descriptors in flight the kernel limits, and few descriptors. */
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "access.h"

#define LIMIT 1024
#define CROWD 100
/* docs/guarantees.md has this number. */
#define EARLY_PEERS 8

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_NOFILE, &limit));
	check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, limit.rlim_max}));
}

/* Descriptors in flight are counted by user, so tests that run side by side each take one. */
static void become_user(struct rank *me)
{
	uid_t user = 20000 + (uid_t)getppid() % 40000;

	limit_descriptors(LIMIT);
	if (!geteuid())
		check_ok(setgroups(0, NULL) || setgid(user) || setuid(user));
	prctl(PR_SET_DUMPABLE, 1);
	open_heap(me);
}

/* Puts @count descriptors in flight, or as many as the kernel takes. Closing @ends ends that. */
static void fill_flight(int ends[2], int count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(16 * sizeof(int))] = {0};
	struct msghdr message = {NULL, 0, &(struct iovec){"", 1}, 1, control, sizeof(control)};

	check_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	/* The zeros behind the head are copies of the standard input. */
	*CMSG_FIRSTHDR(&message) =
		(struct cmsghdr){CMSG_LEN(16 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	while (count > 0 && sendmsg(ends[0], &message, 0) > 0)
		count -= 16;
	check(count <= 0 || errno == ETOOMANYREFS);
}

static struct weft_reactor *open_reactor(struct rank *me)
{
	struct weft_reactor *reactor;

	check_ok(
		weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings}, &reactor));
	return reactor;
}

/* Rank 0 sends to a crowd on a reactor that takes no turns. Returns that reactor. */
static struct weft_reactor *send_to_silent_crowd(struct rank *me, struct op ops[CROWD])
{
	struct weft_reactor *reactor = open_reactor(me);

	for (int i = 0; i < CROWD; i++) {
		struct weft_endpoint *endpoint;
		struct weft_address address;
		struct weft_msg msg = {0};

		check_ok(weft_endpoint_open(reactor, NULL, &endpoint));
		check_ok(weft_endpoint_address(endpoint, &address));
		check_ok(weft_table_insert(me->table, &address, &msg.peer));
		post_send(me, &ops[i], msg, NULL, 0);
	}
	settle(me);
	return reactor;
}

static void wake_crowd(struct rank *me, struct weft_reactor *reactor, struct op ops[CROWD])
{
	for (int i = 0; i < CROWD; i++) {
		while (!ops[i].finished) {
			check(weft_reactor_progress(reactor) >= 0);
			pump(me, 0);
		}
		check_ok(ops[i].done.status);
	}
	check_ok(weft_reactor_close(reactor));
}

static void check_early_sends(struct rank *me, int in_flight, int early)
{
	struct op ops[CROWD];
	int ends[2];

	fill_flight(ends, in_flight);
	struct weft_reactor *crowd = send_to_silent_crowd(me, ops);

	for (int i = 0; i < CROWD; i++)
		check_equal(ops[i].finished, i < early);
	wake_crowd(me, crowd, ops);
	close(ends[0]);
	close(ends[1]);
}

RANKS_TEST(sends_to_many_silent_peers_complete_while_the_user_has_little_in_flight, .ranks = 1,
	   .before_open = become_user)
{
	check_early_sends(me, 0, CROWD);
}

RANKS_TEST(only_a_few_silent_peers_hold_a_descriptor_once_the_user_has_many_in_flight, .ranks = 1,
	   .before_open = become_user)
{
	check_early_sends(me, LIMIT / 3, EARLY_PEERS);
}

/* Rank 0 sends from its heap, once the two are connected. Returns the protocol. */
static const char *send_mappable(struct rank *me)
{
	void *buffer;
	struct op op;

	if (me->id)
		return receive_pattern(me, me->other, LARGE, 1).protocol;
	check_ok(weft_mem_alloc(LARGE, &buffer));
	fill_pattern(buffer, LARGE, 1);
	post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, LARGE);
	check_ok(await(me, &op));
	check_ok(weft_mem_free(buffer));
	return op.done.protocol;
}

static void talk_beside_silent_crowd(struct rank *me)
{
	struct op ops[CROWD];
	int ends[2];

	fill_flight(ends, LIMIT / 3);
	struct weft_reactor *crowd = send_to_silent_crowd(me, ops);

	barrier_without_progress(me);
	shake_hands(me);
	check_text(info_of(me, me->other).transport, "shm");
	check_text(send_mappable(me), "shm-ipc");
	barrier(me);
	wake_crowd(me, crowd, ops);
	close(ends[0]);
	close(ends[1]);
}

RANKS_TEST(two_endpoints_that_each_have_a_silent_crowd_connect, .before_open = become_user)
{
	talk_beside_silent_crowd(me);
}

RANKS_TEST(peers_whose_files_proc_does_not_show_ask_for_descriptors, .before_open = become_user)
{
	prctl(PR_SET_DUMPABLE, 0);
	talk_beside_silent_crowd(me);
	prctl(PR_SET_DUMPABLE, 1);
}

RANKS_TEST(a_pair_connects_and_wakes_when_no_descriptor_can_be_passed, .before_open = become_user)
{
	int ends[2];

	/* A low limit leaves the user's other processes their room. */
	limit_descriptors(64);
	fill_flight(ends, 2 * LIMIT);
	barrier_without_progress(me);
	shake_hands(me);
	for (int round = 0; round < 20; round++) {
		if (me->id == round % 2) {
			usleep(2000);
			send_pattern(me, me->other, 8, 2);
		} else {
			receive_pattern(me, me->other, 8, 2);
		}
	}
	check_text(send_mappable(me), "shm-ipc");
	check_text(me->log, "");
	barrier(me);
	close(ends[0]);
	close(ends[1]);
}

RANKS_TEST(a_sender_is_idle_while_its_pool_cannot_be_passed_to_a_reader_that_pauses,
	   .settings = "single_copy=off", .before_open = become_user)
{
	char *buffer = me->id ? blank(LARGE) : patterned(LARGE, 1);
	struct weft_msg msg = {.peer = me->other};
	int ends[2];
	struct op op;

	limit_descriptors(64);
	fill_flight(ends, 2 * LIMIT);
	barrier_without_progress(me);
	shake_hands(me);
	me->id ? await_unexpected(me, 1) : post_send(me, &op, msg, buffer, LARGE);
	if (me->id)
		post_recv(me, &op, msg, buffer, LARGE);
	barrier_without_progress(me);
	for (int turn = 0; !me->id && turn < 100; turn++) {
		check(!weft_reactor_progress(me->reactor) || turn < 50);
		usleep(100);
	}
	barrier_without_progress(me);
	check_ok(await(me, &op));
	check(has_pattern(buffer, LARGE, 1));
	barrier(me);
	close(ends[0]);
	close(ends[1]);
	free(buffer);
}

/* Each is served, and leaves, while the others wait. */
RANKS_TEST(a_server_serves_more_callers_than_it_has_descriptors, .before_open = become_user)
{
	struct weft_endpoint_opts opts = {.table = me->table};
	struct weft_endpoint *callers[CROWD] = {0};
	struct weft_msg msg = {.peer = me->other, .flags = WEFT_DELIVERED};
	struct weft_completion done;

	if (!me->id)
		limit_descriptors((rlim_t)open_descriptors() + 12);
	for (int i = 0; me->id && i < CROWD; i++) {
		check_ok(weft_endpoint_open(me->reactor, &opts, &callers[i]));
		check_ok(weft_sendmsg(callers[i], &msg));
	}
	barrier_without_progress(me);
	for (int i = 0; me->id && i < CROWD; i++) {
		check(weft_wait(callers[i], &done, 1, -1) == 1 && !done.status);
		check_ok(weft_endpoint_close(callers[i], -1, NULL));
		check(weft_wait(callers[i], &done, 1, -1) == 1 && done.flags == WEFT_CLOSED);
	}
	if (!me->id) {
		await_unexpected(me, CROWD);
		check_mentions(me->log, "ulimit -n");
	}
	barrier(me);
	shake_hands(me);
}
