/* The reactor, one turn at a time, on a virtual clock with scripted sources. Nothing sleeps. */
#include "solo.h"

static uint64_t now;

static uint64_t virtual_clock(void *context)
{
	(void)context;
	return now;
}

static struct rank open_stepped(void)
{
	now = 1000 * MS;
	struct rank me = solo_open(&(struct weft_reactor_opts){.clock = virtual_clock}, NULL);

	while (weft_reactor_progress(me.reactor))
		continue;
	return me;
}

static int sleep_time(struct rank *me)
{
	int timeout;

	check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	return timeout;
}

static bool would_wake(struct rank *me)
{
	return is_readable(weft_reactor_fd(me->reactor), 0);
}

static void count_firing(struct weft_hook *hook, uint32_t events, void *context)
{
	(void)hook;
	(void)events;
	++*(int *)context;
}

TEST(a_timer_fires_when_due_and_a_periodic_one_does_not_drift)
{
	struct rank me = open_stepped();
	struct weft_hook *once, *periodic;
	int single = 0, beats = 0;

	check_equal(sleep_time(&me), -1);
	check_ok(weft_hook_add_timer(me.reactor, 5 * MS, 0, count_firing, &single, &once));
	check_ok(
		weft_hook_add_timer(me.reactor, 10 * MS, 10 * MS, count_firing, &beats, &periodic));
	now += 5 * MS - 1;
	check_equal(weft_reactor_progress(me.reactor), 0);
	check_equal(sleep_time(&me), 1);
	now++;
	check_equal(sleep_time(&me), 0);
	check_equal(weft_reactor_progress(me.reactor), 1);
	check_equal(sleep_time(&me), 5);
	now += 38 * MS;
	check_equal(weft_reactor_progress(me.reactor), 1);
	check_equal(weft_reactor_progress(me.reactor), 0);
	check(single == 1 && beats == 1);
	check_equal(sleep_time(&me), 7);
	check_ok(weft_hook_remove(periodic));
	check_equal(weft_reactor_progress(me.reactor), 0);
	check_equal(sleep_time(&me), -1);
	check_ok(weft_reactor_close(me.reactor));
}

struct timer {
	struct weft_hook *hook;
	uint64_t due;
};

static uint64_t last_due;

static void check_turn(struct weft_hook *hook, uint32_t events, void *context)
{
	struct timer *timer = context;

	(void)events;
	check(timer->hook == hook && timer->due <= now && timer->due >= last_due);
	last_due = timer->due;
	timer->hook = NULL;
	check_ok(weft_hook_remove(hook));
}

TEST(random_timers_fire_in_order_and_removed_ones_never)
{
	static struct timer timers[300];
	struct rank me = open_stepped();
	uint64_t random = test_seed();

	for (int step = 0; step < 20000; step++) {
		struct timer *timer = &timers[random_below(&random, COUNT(timers))];
		uint64_t delay = random_below(&random, 1000);

		check_ok(weft_hook_remove(timer->hook));
		*timer = (struct timer){.due = now + delay};
		if (random_below(&random, 4))
			check_ok(weft_hook_add_timer(me.reactor, delay, 0, check_turn, timer,
						     &timer->hook));
		now += random_below(&random, 8);
		while (weft_reactor_progress(me.reactor))
			continue;
		for (size_t i = 0; step % 50 == 0 && i < COUNT(timers); i++)
			check(!timers[i].hook || timers[i].due > now);
	}
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_deadline_follows_the_reactors_clock)
{
	struct rank me = open_stepped();
	struct op op;

	post_recv(&me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = 3600000}, NULL,
		  0);
	check_equal(sleep_time(&me), 3600000);
	now += 3600000 * MS - 1;
	pump(&me, 0);
	check(!op.finished);
	now++;
	pump(&me, 0);
	check(op.finished && op.done.status == -ETIMEDOUT);
	check_ok(weft_reactor_close(me.reactor));
}

/* A scripted source. */
struct script {
	struct rank *me;
	int work;
	int polls;
	struct weft_hook *victim;
	void (*while_arming)(struct script *script);
};

static int poll_script(struct weft_hook *hook, void *context)
{
	struct script *script = context;

	(void)hook;
	script->polls++;
	check_ok(weft_hook_remove(script->victim));
	script->victim = NULL;
	return script->work ? script->work-- : 0;
}

static int arm_script(struct weft_hook *hook, void *context)
{
	struct script *script = context;

	(void)hook;
	if (script->while_arming)
		script->while_arming(script);
	return !script->work;
}

static struct weft_hook *add_script(struct rank *me, struct script *script)
{
	struct weft_hook *hook;

	script->me = me;
	check_ok(weft_hook_add_poller(me->reactor, poll_script, arm_script, script, &hook));
	return hook;
}

static void post_again(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	if (done->status)
		return;
	++*(int *)done->context;
	weft_sendmsg(endpoint, &(struct weft_msg){.peer = done->peer,
						  .callback = post_again,
						  .context = done->context});
}

TEST(a_source_that_always_has_work_starves_nothing_else)
{
	struct rank me = open_stepped();
	struct script greedy = {.work = 1000000}, modest = {0};
	int chain = 0, beats = 0, backlog = 0;
	struct weft_hook *hook;

	add_script(&me, &greedy);
	add_script(&me, &modest);
	check_ok(weft_hook_add_timer(me.reactor, 1, 1, count_firing, &beats, &hook));
	check_ok(weft_sendmsg(
		me.endpoint,
		&(struct weft_msg){.peer = me.other, .callback = post_again, .context = &chain}));
	for (int turn = 1; turn <= 100; turn++) {
		now += MS;
		check(weft_reactor_progress(me.reactor) > 0);
		check(greedy.polls == turn && modest.polls == turn && beats == turn &&
		      chain == turn);
	}
	for (int i = 0; i < 1000; i++)
		check_ok(weft_hook_add_timer(me.reactor, 0, 0, count_firing, &backlog, &hook));
	weft_reactor_progress(me.reactor);
	check(backlog > 0 && backlog < 100);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_source_may_remove_itself_or_the_next)
{
	struct rank me = open_stepped();
	struct script first = {0}, second = {0}, third = {0};

	add_script(&me, &first);
	first.victim = add_script(&me, &second);
	third.victim = add_script(&me, &third);
	weft_reactor_progress(me.reactor);
	weft_reactor_progress(me.reactor);
	check(first.polls == 2 && second.polls == 0 && third.polls == 1);
	check_ok(weft_reactor_close(me.reactor));
}

struct closer {
	int completions;
	bool closed;
};

static void close_at_first(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct closer *closer = done->context;

	check(!closer->closed);
	closer->closed = done->flags & WEFT_CLOSED;
	if (!closer->completions++)
		check_ok(weft_endpoint_close(endpoint, -1, closer));
}

TEST(a_callback_may_close_and_nothing_fires_after_that_completes)
{
	struct rank me = open_stepped();
	struct closer closer = {0};
	struct weft_endpoint *endpoint;

	check_ok(weft_endpoint_open(
		me.reactor, &(struct weft_endpoint_opts){.callback = close_at_first}, &endpoint));
	for (int i = 0; i < 5; i++)
		check_ok(weft_recv(endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, &closer));
	check_ok(weft_recvmsg(
		endpoint,
		&(struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = 1, .context = &closer}));
	now += MS;
	for (int turn = 0; turn < 5; turn++)
		weft_reactor_progress(me.reactor);
	check(closer.closed && closer.completions == 7);
	check_equal(sleep_time(&me), -1);
	check_ok(weft_reactor_close(me.reactor));
}

static void give_work(struct script *script)
{
	script->work = 1;
}

static void wake(struct script *script)
{
	check_ok(weft_reactor_wake(script->me->reactor));
}

static void post_to_self(struct script *script)
{
	check_ok(weft_inject(script->me->endpoint, script->me->other, NULL, 0, 0));
}

static void start_timer(struct script *script)
{
	check_ok(weft_hook_add_timer(script->me->reactor, 0, 0, count_firing, &script->polls,
				     &script->victim));
}

static void remove_address(struct script *script)
{
	check_ok(weft_table_remove(script->me->table, script->me->other));
}

/* Each cause, at each moment: after the last turn, while sources are armed, and after the yes. */
TEST(no_wake_up_is_lost_before_during_or_after_preparing_to_sleep)
{
	static void (*const causes[])(struct script *) = {wake, post_to_self, start_timer,
							  remove_address, give_work};

	for (size_t i = 0; i < COUNT(causes); i++) {
		/* Once it has agreed to sleep, a source must see to its own wake-up. */
		for (int moment = 0; moment < (causes[i] == give_work ? 2 : 3); moment++) {
			struct rank me = open_stepped();
			struct script script = {.while_arming = moment == 1 ? causes[i] : NULL};

			add_script(&me, &script);
			if (moment == 0)
				causes[i](&script);
			int timeout = sleep_time(&me);

			if (moment == 2) {
				check(timeout == -1 && !would_wake(&me));
				causes[i](&script);
			}
			check(!timeout || would_wake(&me));
			script.while_arming = NULL;
			for (int turn = 0; turn < 3; turn++)
				weft_reactor_progress(me.reactor);
			check(sleep_time(&me) == -1 && !would_wake(&me));
			check_ok(weft_reactor_close(me.reactor));
		}
	}
}

TEST(a_query_does_not_wake_a_sleeping_reactor)
{
	struct rank me = open_stepped();

	check_equal(sleep_time(&me), -1);
	check(!stats_of(&me).unexpected_messages &&
	      info_of(&me, me.other).state == WEFT_PEER_UNUSED);
	check(!would_wake(&me));
	check_ok(weft_reactor_close(me.reactor));
}

TEST(preparing_to_sleep_twice_does_not_swallow_a_wake_up)
{
	struct rank me = open_stepped();

	check_equal(sleep_time(&me), -1);
	check_ok(weft_reactor_wake(me.reactor));
	check_equal(sleep_time(&me), 0);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_completion_to_poll_or_a_poller_that_cannot_wake_forbids_sleep)
{
	struct rank me = open_stepped();
	struct script script = {0};
	struct weft_hook *hook;
	struct op op;

	post_send(&me, &op, (struct weft_msg){.peer = me.other}, NULL, 0);
	while (weft_reactor_progress(me.reactor))
		continue;
	check_equal(sleep_time(&me), 0);
	pump(&me, 0);
	check_equal(sleep_time(&me), -1);
	check_ok(weft_hook_add_poller(me.reactor, poll_script, NULL, &script, &hook));
	weft_reactor_progress(me.reactor);
	check_equal(sleep_time(&me), 0);
	check_ok(weft_reactor_close(me.reactor));
}

static uint64_t racing_clock(void *context)
{
	(void)context;
	return now += 1000 * MS;
}

TEST(closing_the_reactor_ends_a_close_that_has_no_deadline)
{
	struct rank me = solo_open(&(struct weft_reactor_opts){.clock = racing_clock}, NULL);
	struct rank idle = solo_open(NULL, NULL);
	struct script awake = {0};
	struct weft_address address;
	struct weft_hook *hook;
	char *buffer = blank(LARGE);

	check_ok(weft_hook_add_poller(me.reactor, poll_script, NULL, &awake, &hook));
	check_ok(weft_endpoint_address(idle.endpoint, &address));
	check_ok(weft_table_insert(me.table, &address, &me.other));
	check_ok(weft_send(me.endpoint, me.other, buffer, LARGE, 0, NULL));
	check_ok(weft_endpoint_close(me.endpoint, -1, NULL));
	check_equal(weft_reactor_close(me.reactor), -ETIMEDOUT);
	check_ok(weft_reactor_close(idle.reactor));
	free(buffer);
}
