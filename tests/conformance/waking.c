/* The one descriptor: everything wakes it, and then it is quiet again. No sleep has a timeout. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "ranks.h"

enum loop {
	POLL,
	EPOLL_LEVEL,
	EPOLL_EDGE,
	LOOPS
};

struct sleeper {
	struct rank *me;
	int set; /* Negative for poll(). */
};

static struct sleeper sleeper_for(struct rank *me, enum loop loop)
{
	struct epoll_event event = {.events = EPOLLIN | (loop == EPOLL_EDGE ? EPOLLET : 0)};
	struct sleeper sleeper = {me, loop == POLL ? -1 : epoll_create1(EPOLL_CLOEXEC)};

	if (loop != POLL)
		check_ok(epoll_ctl(sleeper.set, EPOLL_CTL_ADD, weft_reactor_fd(me->reactor),
				   &event));
	return sleeper;
}

static bool may_sleep(struct rank *me)
{
	int timeout;

	check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	return timeout;
}

static void get_ready_to_sleep(struct rank *me)
{
	do
		pump(me, 0);
	while (!may_sleep(me));
}

static void sleep_now(const struct sleeper *sleeper)
{
	struct epoll_event event;

	if (sleeper->set < 0)
		check(is_readable(weft_reactor_fd(sleeper->me->reactor), -1));
	else
		check(epoll_wait(sleeper->set, &event, 1, -1) == 1 || errno == EINTR);
}

static int sleep_until(const struct sleeper *sleeper, struct op *op)
{
	for (pump(sleeper->me, 0); !op->finished; pump(sleeper->me, 0))
		if (may_sleep(sleeper->me))
			sleep_now(sleeper);
	return op->done.status;
}

/* What was still on its way, or unacknowledged, may wake it a few times. Then no timer runs. */
static void check_quiet(struct rank *me)
{
	int timeout, wakes = 0;

	do {
		check(wakes++ < 20);
		get_ready_to_sleep(me);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	} while (is_readable(weft_reactor_fd(me->reactor), timeout < 0 ? 30 : timeout) ||
		 timeout >= 0);
}

static void in_every_loop(struct rank *me, void (*scene)(const struct sleeper *sleeper))
{
	for (enum loop loop = POLL; loop < LOOPS; loop++) {
		struct sleeper sleeper = sleeper_for(me, loop);

		scene(&sleeper);
		barrier(me);
		check_quiet(me);
		/* A slower rank may still be in a handshake, whose timer runs until we answer. */
		barrier(me);
		barrier_without_progress(me);
		if (sleeper.set >= 0)
			close(sleeper.set);
	}
}

static void message_scene(const struct sleeper *sleeper)
{
	struct rank *me = sleeper->me;
	struct weft_msg msg = {.peer = me->id ? WEFT_PEER_ANY : me->other};
	char *buffer = me->id ? blank(LARGE) : patterned(LARGE, 1);
	struct op op;

	for (size_t size = 8; size <= LARGE; size += LARGE - 8) {
		if (me->id) {
			post_recv(me, &op, msg, buffer, size);
			get_ready_to_sleep(me);
		}
		barrier_without_progress(me);
		me->id ? sleep_now(sleeper) : post_send(me, &op, msg, buffer, size);
		check_ok(sleep_until(sleeper, &op));
		check(has_pattern(buffer, size, 1));
	}
	free(buffer);
}

RANKS_TEST(a_first_or_later_message_wakes_a_sleeping_reactor)
{
	in_every_loop(me, message_scene);
}

/* The sender falls asleep with sends queued, and only then does the receiver take them. */
static void backlog_scene(const struct sleeper *sleeper, bool receiver_progresses)
{
	enum {
		SENDS = 6000
	};
	static struct op ops[SENDS];
	struct rank *me = sleeper->me;
	char *buffer = patterned(WEFT_INJECT_MAX, 1);

	for (int i = 0; !me->id && i < SENDS; i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1}, buffer,
			  WEFT_INJECT_MAX);
	if (!me->id) {
		settle(me);
		get_ready_to_sleep(me);
		check(!ops[SENDS - 1].finished);
	}
	(me->id && receiver_progresses ? barrier : barrier_without_progress)(me);
	if (!me->id)
		sleep_now(sleeper);
	for (int i = 0; i < SENDS; i++)
		me->id ? (void)receive_pattern(me, me->other, WEFT_INJECT_MAX, 1)
		       : check_ok(sleep_until(sleeper, &ops[i]));
	free(buffer);
}

static void room_scene(const struct sleeper *sleeper)
{
	backlog_scene(sleeper, false);
}

static void credit_scene(const struct sleeper *sleeper)
{
	backlog_scene(sleeper, true);
}

RANKS_TEST(freed_room_wakes_a_sleeping_reactor)
{
	in_every_loop(me, room_scene);
}

RANKS_TEST(returned_credit_wakes_a_sleeping_reactor, .settings = "unexpected_budget=0")
{
	in_every_loop(me, credit_scene);
}

static void deadline_scene(const struct sleeper *sleeper)
{
	struct op op;

	post_recv(sleeper->me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = 5}, NULL,
		  0);
	check_equal(sleep_until(sleeper, &op), -ETIMEDOUT);

	/* A timer that has been stopped must not wake the reactor. */
	post_recv(sleeper->me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = 100000},
		  NULL, 0);
	get_ready_to_sleep(sleeper->me);
	check_ok(weft_cancel(sleeper->me->endpoint, &op, 0));
	sleep_now(sleeper);
	check_equal(sleep_until(sleeper, &op), -ECANCELED);
}

RANKS_TEST(a_due_timer_wakes_a_sleeping_reactor)
{
	in_every_loop(me, deadline_scene);
}

static void *remove_other(void *argument)
{
	struct rank *me = argument;

	check_ok(weft_table_remove(me->table, me->other));
	return NULL;
}

static void removal_scene(const struct sleeper *sleeper)
{
	struct rank *me = sleeper->me;
	pthread_t thread;
	struct op op;

	if (me->id)
		return;
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	get_ready_to_sleep(me);
	check_ok(pthread_create(&thread, NULL, remove_other, me));
	sleep_now(sleeper);
	check_equal(sleep_until(sleeper, &op), -ECONNABORTED);
	check_ok(pthread_join(thread, NULL));
	insert_rank(me, 1);
}

RANKS_TEST(news_from_another_thread_wakes_a_sleeping_reactor)
{
	in_every_loop(me, removal_scene);
}

RANKS_TEST(a_peers_death_wakes_a_sleeping_reactor, .ranks = 4, .may_die = 0xe)
{
	struct op op;

	if (me->id) {
		send_pattern(me, me->other, 8, 1);
		for (;;)
			pump(me, -1);
	}
	for (enum loop loop = POLL; loop < LOOPS; loop++) {
		struct sleeper sleeper = sleeper_for(me, loop);

		receive_pattern(me, me->peers[1 + loop], 8, 1);
		post_recv(me, &op, (struct weft_msg){.peer = me->peers[1 + loop]}, NULL, 0);
		get_ready_to_sleep(me);
		kill_rank(me, 1 + (int)loop);
		sleep_now(&sleeper);
		check_equal(sleep_until(&sleeper, &op), -ECONNRESET);
		if (sleeper.set >= 0)
			close(sleeper.set);
	}
	check_quiet(me);
}

RANKS_TEST(a_message_just_before_preparing_to_sleep_forbids_sleep)
{
	struct op op;

	shake_hands(me);
	if (me->id) {
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
		pump(me, 0);
	}
	barrier_without_progress(me);
	if (!me->id)
		check_ok(weft_inject(me->endpoint, me->other, NULL, 0, 0));
	barrier_without_progress(me);
	if (me->id) {
		check(!may_sleep(me) || is_readable(weft_reactor_fd(me->reactor), -1));
		check_ok(await(me, &op));
	}
}

/* With no spinning, each message races with its receiver's falling asleep. */
static void race_with_sleep(struct rank *me)
{
	uint64_t random = test_seed() + (uint64_t)me->id, word;

	for (uint64_t round = 0; round < 30000; round++) {
		if (round % 2 == (uint64_t)me->id) {
			check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, 0, 0, -1, NULL));
			check_equal(word, round);
			continue;
		}
		for (volatile uint64_t pause = random_below(&random, 2000); pause; pause--)
			continue;
		check_ok(weft_send_wait(me->endpoint, me->other, &round, 8, 0, -1));
	}
}

RANKS_TEST(no_wake_up_is_lost_in_a_race, .settings = "spin=0")
{
	race_with_sleep(me);
}

RANKS_TEST(a_polling_endpoint_that_sleeps_misses_no_message, .settings = "spin=0; polling=on")
{
	race_with_sleep(me);
}

RANKS_TEST(links_that_have_gone_cold_are_heard_again, .ranks = 5)
{
	for (uint64_t round = 0; round < 20; round++) {
		for (int turn = 0; !me->id && turn < 10000; turn++)
			pump(me, 0);
		barrier_without_progress(me);
		if (me->id)
			send_pattern(me, me->other, 8, round);
		/* Polling only: a sleep would look at every link by itself. */
		while (!me->id && stats_of(me).unexpected_messages < 4)
			pump(me, 0);
		for (int rank = 1; !me->id && rank < me->count; rank++)
			receive_pattern(me, me->peers[rank], 8, round);
	}
}
