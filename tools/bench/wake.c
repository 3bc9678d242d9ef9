/* From a send to its completion in a process that was asleep, beside a bare eventfd. */
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "bench.h"

#define WAKES 3000
/* Longer than the reactor spins. */
#define PAUSE_NS 200000

enum way {
	BARE,
	BLOCKING,
	DESCRIPTOR,
	WAYS
};

/* Returns when it knew. */
static uint64_t be_woken(struct node *node, enum way way, int bare)
{
	struct weft_completion done;
	eventfd_t unused;

	if (way == BARE) {
		while (poll(&(struct pollfd){.fd = bare, .events = POLLIN}, 1, -1) != 1)
			continue;
		uint64_t now = now_ns();

		eventfd_read(bare, &unused);
		return now;
	}
	must(weft_recv(node->endpoint, node->next, NULL, 0, 0, 0, NULL));
	if (way == BLOCKING)
		must(weft_wait(node->endpoint, &done, 1, -1));
	else
		await_on_descriptor(node, &done);
	if (done.status)
		die("%s", weft_strerror(done.status));
	return now_ns();
}

void bench_wake(const struct bench_options *options)
{
	uint64_t wakes = count_or(options, WAKES);
	_Atomic uint64_t *woke_at = allocate_shared(sizeof(*woke_at));
	double *times = allocate(WAYS * wakes * sizeof(*times));
	int bare = eventfd(0, EFD_CLOEXEC);
	struct team team;
	struct node node;

	team_start(&team, 2);
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	pass_token(&node, &team, 2);
	for (uint64_t i = 0; i < WAYS * wakes; i++) {
		if (team.rank) {
			*woke_at = be_woken(&node, i % WAYS, bare);
			continue;
		}
		must(weft_reactor_progress(node.reactor));
		pause_for(PAUSE_NS);
		uint64_t start = now_ns();

		if (i % WAYS == BARE)
			eventfd_write(bare, 1);
		else
			must(weft_inject(node.endpoint, node.next, NULL, 0, 0));
		while (*woke_at < start)
			if (now_ns() - start > STUCK_SECONDS * UINT64_C(1000000000))
				die("the other process did not wake");
		times[i % WAYS * wakes + i / WAYS] = (double)(*woke_at - start);
	}
	node_close(&node, &team);
	if (!team.rank) {
		double floor = quantile(times, wakes, 0.5);

		begin_ratios("wake", "eventfd ns");
		report_ratio("weft_wait", quantile(times + BLOCKING * wakes, wakes, 0.5), floor);
		report_ratio("poll on the descriptor",
			     quantile(times + DESCRIPTOR * wakes, wakes, 0.5), floor);
		report_end();
	}
	free(times);
	team_finish(&team);
}
