/* The libev adapter. */
#include <ev.h>
#include <sys/wait.h>
#include <weft_ev.h>

#include "solo.h"

struct app {
	struct rank *me;
	struct ev_loop *loop;
	struct weft_ev *attachment;
	ev_timer timer;
	ev_prepare prepare;
	ev_idle idle;
	int messages;
	int ticks;
	int idles;
};

static void attach(struct app *app, struct rank *me, uint32_t flags)
{
	app->me = me;
	app->loop = ev_loop_new(EVFLAG_AUTO);
	check(app->loop);
	ev_set_userdata(app->loop, app);
	check_ok(weft_ev_attach(app->loop, me->reactor, flags, &app->attachment));
}

static void send_active(struct rank *me, unsigned id)
{
	check_ok(
		weft_sendmsg(me->endpoint, &(struct weft_msg){.peer = me->other,
							      .tag = id,
							      .flags = WEFT_ACTIVE | WEFT_SILENT}));
}

static void bounce(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	struct app *app = view->context;

	(void)endpoint;
	/* Now and then the other side has long been asleep. */
	if (++app->messages % 500 == 0)
		usleep(3000);
	if (app->messages < 5000 || app->me->id)
		send_active(app->me, 0);
	if (app->messages == 5000)
		weft_ev_detach(app->attachment);
}

RANKS_TEST(two_loops_converse_and_end_when_a_callback_detaches)
{
	struct app app = {0};

	attach(&app, me, 0);
	check_ok(weft_handler_set(me->endpoint, 0, bounce, &app));
	barrier_without_progress(me);
	if (!me->id)
		send_active(me, 0);
	check(!ev_run(app.loop, 0));
	check_equal(app.messages, 5000);
	ev_loop_destroy(app.loop);
}

static void feed_itself(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	struct app *app = view->context;

	(void)endpoint;
	app->messages++;
	send_active(app->me, 0);
}

static void tick(struct ev_loop *loop, ev_timer *timer, int events)
{
	struct app *app = ev_userdata(loop);

	(void)events;
	if (++app->ticks < 20)
		return;
	ev_timer_stop(loop, timer);
	ev_idle_stop(loop, &app->idle);
}

static void idle(struct ev_loop *loop, ev_idle *watcher, int events)
{
	(void)watcher;
	(void)events;
	((struct app *)ev_userdata(loop))->idles++;
}

/* The flood never pauses, so the loop ends only if its own watchers get their turns. */
TEST(a_flood_starves_no_watcher_and_a_weak_attachment_lets_the_loop_end)
{
	struct rank me = solo_open(NULL, NULL);
	struct app app = {0};

	attach(&app, &me, WEFT_EV_WEAK);
	check_ok(weft_handler_set(me.endpoint, 0, feed_itself, &app));
	send_active(&me, 0);
	ev_timer_init(&app.timer, tick, 0.001, 0.001);
	ev_timer_start(app.loop, &app.timer);
	ev_idle_init(&app.idle, idle);
	ev_idle_start(app.loop, &app.idle);
	check(!ev_run(app.loop, 0));
	check(app.ticks == 20 && app.idles && app.messages);
	weft_ev_detach(app.attachment);
	check(!ev_run(app.loop, 0));
	ev_loop_destroy(app.loop);
	check_ok(weft_reactor_close(me.reactor));
}

static void finish(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct app *app = done->context;

	(void)endpoint;
	app->ticks = done->status;
	weft_ev_detach(app->attachment);
}

static void post_late(struct ev_loop *loop, ev_prepare *watcher, int events)
{
	static char large[LARGE];
	struct app *app = ev_userdata(loop);

	(void)events;
	ev_prepare_stop(loop, watcher);
	check_ok(weft_sendmsg(app->me->endpoint,
			      &(struct weft_msg){.iov = &(struct iovec){large, LARGE},
						 .iov_count = 1,
						 .peer = app->me->other,
						 .flags = WEFT_MORE,
						 .callback = finish,
						 .context = app}));
}

/* At the lowest priority, the watcher runs before or after the adapter's, by starting order.
 */
RANKS_TEST(a_send_posted_just_before_the_loop_sleeps_goes_out)
{
	char *buffer = blank(LARGE);

	for (int order = 0; order < 2; order++) {
		struct app app = {.ticks = 1};

		if (me->id) {
			check_ok(weft_recv_wait(me->endpoint, me->other, buffer, LARGE, 0, 0, -1,
						NULL));
			continue;
		}
		settle(me);
		attach(&app, me, 0);
		ev_prepare_init(&app.prepare, post_late);
		ev_set_priority(&app.prepare, EV_MINPRI);
		ev_prepare_start(app.loop, &app.prepare);
		if (order) {
			weft_ev_detach(app.attachment);
			check_ok(weft_ev_attach(app.loop, me->reactor, 0, &app.attachment));
		}
		ev_run(app.loop, 0);
		check_ok(app.ticks);
		ev_loop_destroy(app.loop);
	}
	free(buffer);
}

RANKS_TEST(a_deadline_and_a_death_wake_the_loop_which_otherwise_sleeps, .may_die = 1 << 1)
{
	shake_hands(me);
	if (me->id) {
		receive_pattern(me, me->other, 0, 1);
		usleep(20000);
		kill_rank(me, 1);
	}
	for (uint32_t timeout_ms = 50, round = 0; round < 2; round++, timeout_ms = 0) {
		struct app app = {0};

		attach(&app, me, 0);
		check_ok(weft_recvmsg(me->endpoint, &(struct weft_msg){.peer = me->other,
								       .timeout_ms = timeout_ms,
								       .callback = finish,
								       .context = &app}));
		if (round)
			check_ok(weft_inject(me->endpoint, me->other, NULL, 0, 1));
		ev_run(app.loop, 0);
		check_equal(app.ticks, round ? -ECONNRESET : -ETIMEDOUT);
		check(ev_iteration(app.loop) < 20);
		ev_loop_destroy(app.loop);
	}
}

static void count_completion(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	((struct app *)done->context)->messages++;
}

TEST(a_single_pass_of_the_loop_returns_after_a_callback)
{
	struct rank me = solo_open(NULL, NULL);
	struct app app = {0};

	attach(&app, &me, 0);
	check_ok(weft_recvmsg(me.endpoint, &(struct weft_msg){.peer = WEFT_PEER_ANY,
							      .timeout_ms = 5,
							      .callback = count_completion,
							      .context = &app}));
	while (!app.messages)
		ev_run(app.loop, EVRUN_ONCE);
	check_equal(app.messages, 1);
	weft_ev_detach(app.attachment);
	ev_loop_destroy(app.loop);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_forked_child_can_go_on_using_the_loop)
{
	struct rank me = solo_open(NULL, NULL);
	struct app app = {0};
	int status;

	attach(&app, &me, 0);
	ev_run(app.loop, EVRUN_NOWAIT);
	pid_t child = fork();

	if (!child) {
		ev_loop_fork(app.loop);
		ev_timer_init(&app.timer, tick, 0.001, 0.001);
		ev_timer_start(app.loop, &app.timer);
		ev_run(app.loop, 0);
		weft_ev_detach(app.attachment);
		_exit(app.ticks != 20);
	}
	check(waitpid(child, &status, 0) == child && !status);
	weft_ev_detach(app.attachment);
	ev_loop_destroy(app.loop);
	check_ok(weft_reactor_close(me.reactor));
}
