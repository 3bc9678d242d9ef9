/*
 * Bursts of messages at random moments, to a process that sleeps with no timeout and no spinning.
 * Each side waits for the other's whole burst, so one lost wake-up stops both for good.
 */
#include <signal.h>
#include <unistd.h>

#include "bench.h"

#define MESSAGES 10000000
#define BURST_MAX 8

static void give_up(int signal)
{
	static const char message[] = "weft: a message is stuck\n";

	(void)signal;
	_exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? 2 : 1);
}

static void send_late(struct node *node, uint64_t serial, unsigned *seed)
{
	/* Mostly around the time that the other side needs to fall asleep. */
	pause_for((uint64_t)rand_r(seed) % (rand_r(seed) % 64 ? 2000 : 50000));
	must(weft_send_wait(node->endpoint, node->next, &serial, sizeof(serial), 0, -1));
}

static void receive_asleep(struct node *node, uint64_t serial)
{
	struct weft_completion done;
	uint64_t got;

	must(weft_recv(node->endpoint, node->next, &got, sizeof(got), 0, 0, NULL));
	await_on_descriptor(node, &done);
	if (done.status || got != serial)
		die("a message was lost: %s", weft_strerror(done.status));
}

void bench_pauses(const struct bench_options *options)
{
	static const struct column columns[] = {
		{"messages", "messages", 0},
		{"sleeps", "sleeps", 0},
		{"seconds", "seconds", 1},
		{0},
	};
	uint64_t messages = count_or(options, MESSAGES), serial = 0, sleeps[2], start = now_ns();
	struct weft_reactor_info info;
	unsigned bursts = 1, pauses;
	struct team team;
	struct node node;

	team_start(&team, 2);
	pauses = (unsigned)team.rank;
	run_on_cpus(team.rank, 1);
	node_open(&node, &team, options->transport);
	signal(SIGALRM, give_up);
	for (unsigned turn = 0; serial < messages; turn++) {
		if (turn % 256 == 0)
			alarm(STUCK_SECONDS);
		for (int left = rand_r(&bursts) % BURST_MAX; left >= 0 && serial < messages;
		     left--, serial++)
			turn % 2 == (unsigned)team.rank ? send_late(&node, serial, &pauses)
							: receive_asleep(&node, serial);
	}
	alarm(0);
	must(weft_reactor_query(node.reactor, &info));
	team_gather(&team, &info.sleeps, sleeps, sizeof(*sleeps));
	node_close(&node, &team);
	team_finish(&team);
	report_begin("pauses", false, columns);
	report_row((struct cell[]){{(double)serial},
				   {(double)(sleeps[0] + sleeps[1])},
				   {(double)(now_ns() - start) / 1e9}});
	report_end();
}
