/* The CPU time of cancels, drops, removals and departures, beside other pending operations. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define ENDINGS 10000
#define OTHERS_PER_ENDING 10
#define OTHERS_MAX (1 << 20) /* Half are sends and half receives, within both queues' limits. */
#define BATCH 128            /* Peers at once: they fit a limit of 1,024 descriptors. */
#define OTHER_TAGS (UINT64_C(1) << 32)

enum ending {
	CANCEL,
	DROP,
	REMOVAL,
	DEPARTURE,
	KINDS
};

struct cpu_time {
	double total, user;
};

static uint64_t ended;

static double seconds_of(struct timeval time)
{
	return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

/* Call with -1 before the work, and with 1 after it. */
static void add_cpu_time(struct cpu_time *sum, double sign)
{
	struct rusage usage;
	struct timespec total;

	getrusage(RUSAGE_SELF, &usage);
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &total);
	sum->total += sign * ((double)total.tv_sec + (double)total.tv_nsec / 1e9);
	sum->user += sign * seconds_of(usage.ru_utime);
}

/* Without spinning, a wait takes no CPU time. */
static struct weft_reactor *open_reactor(const char *transport)
{
	struct weft_reactor *reactor;
	char settings[128];

	snprintf(settings, sizeof(settings),
		 "transports=%s; tcp_interfaces=lo; spin=0; send_queue=1M", transport);
	must(weft_reactor_open(&(struct weft_reactor_opts){.settings = settings}, &reactor));
	return reactor;
}

/* What rank 0 asks of rank 1. No peers means that it has finished. */
struct order {
	struct weft_address target;
	uint64_t peers;
};

static struct order pass_order(struct team *team, struct order order)
{
	struct order all[2];

	team_gather(team, &order, all, sizeof(order));
	return all[0];
}

/* Each peer sends its address. They all exit, without closing, when rank 0 says so. */
static _Noreturn void be_peers(struct team *team, const char *transport, const struct order *order)
{
	struct weft_reactor *reactor = open_reactor(transport);

	for (uint64_t i = 0; i < order->peers; i++) {
		struct weft_endpoint *endpoint;
		struct weft_address own;
		weft_peer_id id;

		must(weft_endpoint_open(reactor, NULL, &endpoint));
		must(weft_endpoint_address(endpoint, &own));
		must(weft_table_insert(weft_endpoint_table(endpoint), &order->target, &id));
		must(weft_send_wait(endpoint, id, &own, sizeof(own), 0, -1));
	}
	team_barrier(team);
	_exit(0);
}

/* Rank 1 forks them, since a fork would make the measured process fault its pages in again. */
static void supply_peers(struct team *team, const char *transport)
{
	for (struct order order; (order = pass_order(team, (struct order){0})).peers;) {
		pid_t child = fork();
		int status;

		if (child < 0)
			die("cannot start a process: %s", strerror(errno));
		if (!child)
			be_peers(team, transport, &order);
		if (waitpid(child, &status, 0) < 0 || status)
			die("a batch of peers failed");
		team_barrier(team);
	}
}

static void count_ended(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	if (!done->status)
		die("a receive that nothing was sent to has succeeded");
	ended++;
}

static void post_receive(struct node *node, weft_peer_id peer, uint64_t tag, void *context)
{
	must(weft_recvmsg(node->endpoint, &(struct weft_msg){.peer = peer,
							     .tag = tag,
							     .callback = count_ended,
							     .context = context}));
}

static void run_until_idle(struct node *node)
{
	while (must(weft_reactor_progress(node->reactor)))
		continue;
}

static void await_ended(struct node *node, uint64_t count)
{
	while (ended < count)
		if (!must(weft_reactor_wait(node->reactor, STUCK_SECONDS * 1000)))
			die("an operation did not end");
	run_until_idle(node);
	if (ended != count)
		die("more operations ended than should have");
	ended = 0;
}

/* Receives, and sends to the endpoint itself that wait there as unexpected messages. */
static void post_others(struct node *node, char *contexts, uint64_t count)
{
	struct weft_address own;
	weft_peer_id self;

	must(weft_endpoint_address(node->endpoint, &own));
	must(weft_table_insert(weft_endpoint_table(node->endpoint), &own, &self));
	for (uint64_t i = 0; i < count; i++) {
		struct weft_msg send = {.peer = self,
					.tag = OTHER_TAGS + i,
					.flags = WEFT_MATCHED,
					.callback = count_ended,
					.context = &contexts[i]};

		if (i & 1)
			must(weft_sendmsg(node->endpoint, &send));
		else
			post_receive(node, i & 2 ? self : WEFT_PEER_ANY, send.tag, send.context);
	}
	run_until_idle(node);
}

static void time_cancels(struct node *node, uint64_t count, struct cpu_time *time)
{
	char *contexts = allocate(count);

	for (uint64_t i = 0; i < count; i++)
		post_receive(node, WEFT_PEER_ANY, 1 + i, &contexts[i]);
	add_cpu_time(time, -1);
	for (uint64_t i = 0; i < count; i++)
		must(weft_cancel(node->endpoint, &contexts[i], 0));
	await_ended(node, count);
	add_cpu_time(time, 1);
	free(contexts);
}

/* Each peer is connected, and one receive names it. Only those to be removed are in the table. */
static void time_batch(struct node *node, struct team *team, enum ending ending, uint64_t count,
		       struct cpu_time *time)
{
	struct weft_table *table = weft_endpoint_table(node->endpoint);
	struct order order = {.peers = count};
	weft_peer_id peers[BATCH];

	must(weft_endpoint_address(node->endpoint, &order.target));
	pass_order(team, order);
	for (uint64_t i = 0; i < count; i++) {
		struct weft_completion done;
		struct weft_address address;

		must(weft_recv_wait(node->endpoint, WEFT_PEER_ANY, &address, sizeof(address), 0, 0,
				    STUCK_SECONDS * 1000, &done));
		peers[i] = done.peer;
		if (ending == REMOVAL)
			must(weft_table_insert(table, &address, &peers[i]));
		post_receive(node, peers[i], 1, NULL);
	}
	run_until_idle(node);
	add_cpu_time(time, -1);
	for (uint64_t i = 0; ending != DEPARTURE && i < count; i++)
		must(ending == DROP ? weft_peer_drop(node->endpoint, peers[i])
				    : weft_table_remove(table, peers[i]));
	run_until_idle(node);
	/* The peers exit between these two. */
	team_barrier(team);
	team_barrier(team);
	await_ended(node, count);
	add_cpu_time(time, 1);
}

static struct cpu_time time_endings(struct team *team, const char *transport, enum ending ending,
				    uint64_t count, uint64_t others)
{
	struct node node = {.reactor = open_reactor(transport)};
	char *contexts = allocate(others);
	struct cpu_time time = {0};

	must(weft_endpoint_open(node.reactor, NULL, &node.endpoint));
	post_others(&node, contexts, others);
	if (ending == CANCEL)
		time_cancels(&node, count, &time);
	for (uint64_t done = 0; ending != CANCEL && done < count; done += BATCH)
		time_batch(&node, team, ending, count - done < BATCH ? count - done : BATCH, &time);
	/* With no time for the sends, which would never be matched. Their failure is no news. */
	must(weft_endpoint_close(node.endpoint, 0, NULL));
	weft_reactor_close(node.reactor);
	ended = 0;
	free(contexts);
	return time;
}

void bench_endings(const struct bench_options *options)
{
	static const char *const rows[KINDS][3] = {
		{"cancels", "cancels, user space", "cancels, no others"},
		{"drops", "drops, user space", "drops, no others"},
		{"removals", "removals, user space", "removals, no others"},
		{"departures", "departures, user space", "departures, no others"},
	};
	uint64_t count = count_or(options, ENDINGS), others = count * OTHERS_PER_ENDING;
	struct team team;

	if (others > OTHERS_MAX)
		die("--count may be at most %d here", OTHERS_MAX / OTHERS_PER_ENDING);
	team_start(&team, 2);
	if (team.rank) {
		supply_peers(&team, options->transport);
		team_finish(&team);
	}
	begin_measures("endings");
	report_measure("endings of each kind", (double)count, "endings");
	report_measure("others pending", (double)others, "operations");
	for (enum ending ending = CANCEL; ending < KINDS; ending++) {
		struct cpu_time busy =
			time_endings(&team, options->transport, ending, count, others);
		struct cpu_time alone = time_endings(&team, options->transport, ending, count, 0);

		report_measure(rows[ending][0], busy.total, "s of CPU");
		report_measure(rows[ending][1], busy.user, "s of CPU");
		report_measure(rows[ending][2], alone.total, "s of CPU");
	}
	pass_order(&team, (struct order){0});
	team_finish(&team);
	report_end();
}
