/* What a connected process costs while nothing happens, in each way of waiting. */
#include <poll.h>
#include <sys/resource.h>

#include "bench.h"

#define DURATION_NS UINT64_C(10000000000)

static void idle_in_wait(struct weft_reactor *reactor, int ms)
{
	for (uint64_t end = now_ns() + (uint64_t)ms * 1000000; now_ns() < end;)
		must(weft_reactor_wait(reactor, ms));
}

static void idle_on_descriptor(struct weft_reactor *reactor, int ms)
{
	for (uint64_t end = now_ns() + (uint64_t)ms * 1000000; now_ns() < end;) {
		must(weft_reactor_progress(reactor));
		sleep_on_descriptor(reactor, ms);
	}
}

static void idle_with_thread(struct weft_reactor *reactor, int ms)
{
	must(weft_reactor_start(reactor, -1));
	poll(NULL, 0, ms);
	must(weft_reactor_stop(reactor));
}

static const struct {
	const char *name;
	void (*idle)(struct weft_reactor *reactor, int ms);
} modes[] = {
	{"weft_reactor_wait", idle_in_wait},
	{"poll on the descriptor", idle_on_descriptor},
	{"progress thread", idle_with_thread},
#ifdef HAVE_LIBEV
	{"libev", idle_in_libev},
#endif
};

struct usage {
	double cpu_ns;
	double sleeps;
};

static struct usage usage_so_far(void)
{
	struct rusage usage;
	struct timespec cpu;

	getrusage(RUSAGE_SELF, &usage);
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
	return (struct usage){(double)cpu.tv_sec * 1e9 + (double)cpu.tv_nsec,
			      (double)usage.ru_nvcsw};
}

void bench_idle(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"mode", "mode", TEXT},
		{"cpu_percent", "CPU %", 4},
		{"sleeps", "times asleep", 0},
		{0},
	};
	uint64_t duration = duration_or(options, DURATION_NS);
	struct usage all[TEAM_MAX];
	struct team team;
	struct node node;

	team_start(&team, sizeof(modes) / sizeof(*modes));
	node_open(&node, &team, options->transport);
	pass_token(&node, &team, 2);
	team_barrier(&team);
	struct usage before = usage_so_far();

	modes[team.rank].idle(node.reactor, (int)(duration / 1000000));
	struct usage after = usage_so_far();

	team_gather(&team,
		    &(struct usage){after.cpu_ns - before.cpu_ns, after.sleeps - before.sleeps},
		    all, sizeof(*all));
	node_close(&node, &team);
	team_finish(&team);
	report_begin("idle", false, columns);
	for (int mode = 0; mode < team.size; mode++)
		report_row((struct cell[]){{.text = modes[mode].name},
					   {100 * all[mode].cpu_ns / (double)duration},
					   {all[mode].sleeps}});
	report_end();
}
