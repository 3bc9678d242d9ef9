/* Deadlines, where the process's monotonic clock is not the host's. */
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "solo.h"

#ifndef CLONE_NEWTIME
#define CLONE_NEWTIME 0x80
#endif

#define DAY 86400
#define WAIT_MS 100

static time_t pretended_offset;

/* The library's calls come here too. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = (int)syscall(SYS_clock_gettime, clock, now);

	if (clock == CLOCK_MONOTONIC)
		now->tv_sec += pretended_offset;
	return result;
}

static uint64_t read_clock(void)
{
	struct timespec now;

	check_ok(clock_gettime(CLOCK_MONOTONIC, &now));
	return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

/* A timer that fires late hangs this. One that fires early makes it spin. */
static void sleep_until_a_deadline(struct rank *me)
{
	struct weft_reactor_info before, after;
	uint64_t start = read_clock();
	struct op op;

	check_ok(weft_reactor_query(me->reactor, &before));
	post_recv(me, &op, (struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = WAIT_MS}, NULL,
		  0);
	check_equal(await(me, &op), -ETIMEDOUT);
	check(read_clock() - start >= WAIT_MS * MS);
	check_ok(weft_reactor_query(me->reactor, &after));
	check(after.sleeps - before.sleeps < 10);
}

/* Beside a progress thread, a caller waits on a futex: with a deadline, and with none. */
static void park(struct weft_reactor *reactor)
{
	struct weft_endpoint *endpoint;
	struct weft_completion done;
	struct weft_queue *queue;

	check_ok(weft_queue_open(reactor, &queue));
	check_ok(weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.queue = queue},
				    &endpoint));
	check_ok(weft_reactor_start(reactor, -1));
	check_ok(weft_queue_wait(queue, &done, 1, 10));
	check_ok(weft_recvmsg(endpoint,
			      &(struct weft_msg){.peer = WEFT_PEER_ANY, .timeout_ms = WAIT_MS}));
	check_equal(weft_queue_wait(queue, &done, 1, -1), 1);
	check_equal(done.status, -ETIMEDOUT);
}

static void shift_childrens_clock(long offset)
{
	if (unshare(CLONE_NEWTIME) && unshare(CLONE_NEWUSER | CLONE_NEWTIME))
		skip_ranks("time namespaces need Linux 5.6, and root or a user namespace");
	FILE *offsets = fopen("/proc/self/timens_offsets", "we");

	check(offsets && fprintf(offsets, "%d %ld 0\n", CLOCK_MONOTONIC, offset) > 0 &&
	      !fclose(offsets));
}

RANKS_TEST(deadlines_hold_in_a_time_namespace_that_is_ahead_or_behind)
{
	int status;

	shift_childrens_clock(me->id ? DAY : -(long)(read_clock() / MS / 1000));
	pid_t child = fork();

	if (!child) {
		alarm(60);
		struct rank inside =
			solo_open(&(struct weft_reactor_opts){.settings = "transports=shm"}, NULL);

		sleep_until_a_deadline(&inside);
		park(inside.reactor);
		check_ok(weft_reactor_close(inside.reactor));
		_exit(0);
	}
	check_equal(waitpid(child, &status, 0), child);
	check_ok(status);
}

static void pretend_a_namespace(struct rank *me)
{
	(void)me;
	/* A timerfd follows a real namespace on every kernel, and could not follow this. */
	if (strcmp(getenv("WEFT_BACKEND") ?: "", "io_uring") == 0)
		pretended_offset = DAY;
}

/* Only recent kernels apply the offset to io_uring's absolute times. This acts as the others do. */
RANKS_TEST(deadlines_hold_where_io_uring_keeps_the_hosts_time, .ranks = 1,
	   .before_open = pretend_a_namespace)
{
	sleep_until_a_deadline(me);
}
