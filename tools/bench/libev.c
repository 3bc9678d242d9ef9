/* Ping-pong by callbacks inside a libev loop, beside the same by polling. */
#include <ev.h>
#include <weft_ev.h>

#include "bench.h"

#define ROUNDS 31
#define TRIPS 20000

struct rally {
	struct node *node;
	struct weft_ev *attachment;
	uint64_t left;
	uint64_t ball;
	bool serves;
};

static void return_ball(struct weft_endpoint *endpoint, const struct weft_completion *done);

static void await_ball(struct rally *rally)
{
	struct weft_msg msg = {.iov = &(struct iovec){&rally->ball, sizeof(rally->ball)},
			       .iov_count = 1,
			       .peer = rally->node->next,
			       .callback = return_ball,
			       .context = rally};

	must(weft_recvmsg(rally->node->endpoint, &msg));
}

static void hit(struct rally *rally)
{
	must(weft_inject(rally->node->endpoint, rally->node->next, &rally->ball,
			 sizeof(rally->ball), 0));
}

static void return_ball(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct rally *rally = done->context;

	(void)endpoint;
	if (done->status)
		die("%s", weft_strerror(done->status));
	if (--rally->left || !rally->serves)
		hit(rally);
	if (rally->left)
		await_ball(rally);
	else
		weft_ev_detach(rally->attachment);
}

static double time_rally(struct node *node, struct team *team, uint64_t trips)
{
	struct rally rally = {.node = node, .left = trips, .serves = !team->rank};

	must(weft_ev_attach(EV_DEFAULT, node->reactor, 0, &rally.attachment));
	await_ball(&rally);
	uint64_t start = now_ns();

	if (rally.serves)
		hit(&rally);
	ev_run(EV_DEFAULT, 0);
	return (double)(now_ns() - start) / (double)(2 * trips);
}

void bench_libev(const struct bench_options *options)
{
	uint64_t trips = count_or(options, TRIPS);
	struct job job = {PING_PONG, sizeof(uint64_t), 200 * trips};
	double looped[ROUNDS], polled[ROUNDS];
	struct team team;
	struct node node;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	for (int round = 0; round < ROUNDS; round++) {
		polled[round] = node_run(&node, &team, &job, SEND_INJECT, NULL).mean_ns;
		team_barrier(&team);
		looped[round] = time_rally(&node, &team, trips);
	}
	node_close(&node, &team);
	ev_loop_destroy(EV_DEFAULT);
	team_finish(&team);
	begin_ratios("libev", "polling ns");
	report_ratio("8 B latency in libev", quantile(looped, ROUNDS, 0.5),
		     quantile(polled, ROUNDS, 0.5));
	report_end();
}

static void do_nothing(struct ev_loop *loop, ev_timer *timer, int events)
{
	(void)loop;
	(void)timer;
	(void)events;
}

void idle_in_libev(struct weft_reactor *reactor, int ms)
{
	struct ev_loop *loop = ev_loop_new(EVFLAG_AUTO);
	struct weft_ev *attachment;
	ev_timer end;

	must(weft_ev_attach(loop, reactor, WEFT_EV_WEAK, &attachment));
	ev_timer_init(&end, do_nothing, ms / 1000.0, 0);
	ev_timer_start(loop, &end);
	ev_run(loop, 0);
	weft_ev_detach(attachment);
	ev_loop_destroy(loop);
}
