/* The locked mode: threads that share a reactor, and wait on it at once. */
#include <pthread.h>
#include <sched.h>

#include "ranks.h"
#include "signals.h"

#define THREADS 4
#define ROUNDS 200

struct worker {
	struct rank *me;
	uint64_t index;
	pthread_t thread;
};

static struct worker workers[THREADS];

static void start_workers(struct rank *me, void *(*run)(void *worker))
{
	for (uint64_t i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){me, i};
		check_ok(pthread_create(&workers[i].thread, NULL, run, &workers[i]));
	}
}

static void join_workers(void)
{
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
}

static void *ping_pong(void *argument)
{
	const struct worker *worker = argument;
	struct rank *me = worker->me;

	for (uint64_t i = 0; i < ROUNDS; i++) {
		size_t size = i % 25 ? i : 200 * KIB;
		bool sending = i % 2 == (uint64_t)me->id;
		char *buffer = sending ? patterned(size, i) : blank(size);

		check_ok(weft_reactor_lock(me->reactor));
		check_ok(sending ? weft_send_wait(me->endpoint, me->other, buffer, size,
						  worker->index, -1)
				 : weft_recv_wait(me->endpoint, me->other, buffer, size,
						  worker->index, 0, -1, NULL));
		check_ok(weft_reactor_unlock(me->reactor));
		check(has_pattern(buffer, size, i));
		free(buffer);
	}
	return NULL;
}

RANKS_TEST(threads_send_and_wait_on_one_endpoint_at_once)
{
	start_workers(me, ping_pong);
	join_workers();
	barrier(me);
}

static int receptions[THREADS * ROUNDS];

static void *take_any_completion(void *argument)
{
	const struct worker *worker = argument;
	struct rank *me = worker->me;
	struct weft_completion done;

	for (uint64_t i = 0; i < ROUNDS; i++) {
		struct weft_msg msg = {
			.peer = me->other, .tag = worker->index * ROUNDS + i, .flags = WEFT_SILENT};

		check_ok(weft_reactor_lock(me->reactor));
		check_ok(weft_recv(me->endpoint, me->other, NULL, 0, 0, UINT64_MAX, NULL));
		check_ok(weft_sendmsg(me->endpoint, &msg));
		check_equal(weft_wait(me->endpoint, &done, 1, -1), 1);
		receptions[done.tag] += !done.status;
		check_ok(weft_reactor_unlock(me->reactor));
	}
	return NULL;
}

RANKS_TEST(each_completion_goes_to_one_of_the_waiting_threads)
{
	start_workers(me, take_any_completion);
	join_workers();
	barrier(me);
	for (size_t i = 0; i < COUNT(receptions); i++)
		check_equal(receptions[i], 1);
}

/* Guarded by the reactor's lock. */
static uint64_t baton;

static int has_baton(void *worker)
{
	return baton % THREADS == ((struct worker *)worker)->index;
}

static void *pass_baton(void *worker)
{
	struct weft_reactor *reactor = ((struct worker *)worker)->me->reactor;

	for (int i = 0; i < ROUNDS; i++) {
		check_ok(weft_reactor_lock(reactor));
		check_ok(weft_reactor_wait_until(reactor, has_baton, worker, -1, 0));
		baton++;
		check_ok(weft_reactor_unlock(reactor));
	}
	return NULL;
}

RANKS_TEST(an_unlock_wakes_the_thread_whose_condition_came_true, .ranks = 1)
{
	start_workers(me, pass_baton);
	join_workers();
	check_equal(baton, THREADS * ROUNDS);
}

static int find_nothing(struct weft_hook *hook, void *context)
{
	(void)hook;
	(void)context;
	return 0;
}

RANKS_TEST(a_wait_lets_other_threads_in_though_the_reactor_never_sleeps, .ranks = 1)
{
	struct weft_hook *hook;

	check_ok(weft_hook_add_poller(me->reactor, find_nothing, NULL, NULL, &hook));
	start_workers(me, pass_baton);
	join_workers();
	check_equal(baton, THREADS * ROUNDS);
	check_ok(weft_hook_remove(hook));
}

static int has_baton_moved(void *from)
{
	return baton != *(uint64_t *)from;
}

RANKS_TEST(a_sleepers_descriptor_reports_its_condition_and_the_reactors_work)
{
	struct weft_sleeper *sleeper;
	struct weft_completion done;
	uint64_t from = 0;

	shake_hands(me);
	check_ok(weft_reactor_lock(me->reactor));
	int fd = weft_sleeper_open(me->reactor, has_baton_moved, &from, &sleeper);

	check(fd >= 0);
	while (weft_sleeper_prepare(sleeper) || is_readable(fd, 0))
		continue;
	baton++;
	check_ok(weft_reactor_unlock(me->reactor));
	check(is_readable(fd, 0));
	check_ok(weft_reactor_lock(me->reactor));
	check_refused(weft_sleeper_prepare(sleeper), -EAGAIN, "condition");
	from = baton;
	if (me->id)
		check(!usleep(20000) && !weft_send_wait(me->endpoint, me->other, NULL, 0, 1, -1));
	else
		check_ok(weft_recv(me->endpoint, me->other, NULL, 0, 1, 0, NULL));
	while (!me->id && !weft_poll(me->endpoint, &done, 1)) {
		int err = weft_sleeper_prepare(sleeper);

		if (weft_take(me->endpoint, &done, 1))
			break;
		check(!weft_reactor_unlock(me->reactor) && (err || is_readable(fd, -1)));
		check_ok(weft_reactor_lock(me->reactor));
	}
	check(me->id || (!done.status && done.tag == 1));
	check(!weft_sleeper_close(sleeper) && !weft_reactor_unlock(me->reactor));
}

static void *count_under_mutex(void *worker)
{
	struct weft_reactor *reactor = ((struct worker *)worker)->me->reactor;

	for (int i = 0; i < ROUNDS; i++, usleep(200)) {
		check_ok(weft_reactor_lock(reactor));
		uint64_t before = baton;

		sched_yield();
		baton = before + 1;
		check_ok(weft_reactor_unlock(reactor));
	}
	return NULL;
}

RANKS_TEST(the_lock_guards_the_callers_own_state, .ranks = 1)
{
	start_workers(me, count_under_mutex);
	join_workers();
	check_equal(baton, (uint64_t)THREADS * ROUNDS);
}

static int never(void *context)
{
	(void)context;
	return 0;
}

static void *wait_for_interrupt(void *argument)
{
	const struct worker *worker = argument;
	struct rank *me = worker->me;
	struct weft_completion done;

	check_ok(weft_reactor_lock(me->reactor));
	check_equal(worker->index == 0   ? weft_reactor_wait_until(me->reactor, never, NULL, -1, 0)
		    : worker->index == 1 ? weft_wait(me->endpoint, &done, 1, -1)
		    : worker->index == 2
			    ? weft_counter_wait(me->reactor, &(struct weft_counter){0}, 1, -1)
			    : weft_recv_wait(me->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, -1, NULL),
		    -EINTR);
	check_ok(weft_reactor_unlock(me->reactor));
	return NULL;
}

RANKS_TEST(a_signal_ends_the_wait_that_asks_for_it_and_an_interrupt_ends_all, .ranks = 1)
{
	sigset_t usr1;

	sigemptyset(&usr1);
	sigaddset(&usr1, SIGUSR1);
	send_signals(NULL, me->reactor, 5000, 5000);
	/* First alone, on the reactor's descriptor; then parked behind the workers. */
	for (int crowded = 0; crowded < 2; crowded++) {
		check_ok(pthread_sigmask(SIG_BLOCK, &usr1, NULL));
		if (crowded)
			start_workers(me, wait_for_interrupt);
		usleep(10000);
		check(!pthread_sigmask(SIG_UNBLOCK, &usr1, NULL) &&
		      !weft_reactor_lock(me->reactor));
		check_refused(
			weft_reactor_wait_until(me->reactor, never, NULL, -1, WEFT_WAIT_SIGNALS),
			-EINTR, "signal");
		check_refused(weft_reactor_wait_until(me->reactor, never, NULL, 20, 0), -ETIMEDOUT,
			      "condition");
		check_ok(weft_reactor_unlock(me->reactor));
	}
	send_signals(weft_reactor_interrupt, me->reactor, 1000, 0);
	join_workers();
	check_equal(weft_reactor_resume(me->reactor), 1);
}

RANKS_TEST(misuse_of_the_lock_is_refused, .ranks = 1)
{
	struct weft_sleeper *sleeper;

	check_refused(weft_reactor_lock(NULL), -EINVAL, "reactor is NULL");
	check_refused(weft_reactor_unlock(me->reactor), -EPERM, "does not hold");
	check_refused(weft_reactor_wait_until(me->reactor, never, NULL, 0, 0), -EPERM,
		      "does not hold");
	check_refused(weft_sleeper_open(me->reactor, never, NULL, &sleeper), -EPERM,
		      "does not hold");
	check_ok(weft_reactor_lock(me->reactor));
	check_refused(weft_reactor_lock(me->reactor), -EDEADLK, "already");
	check_refused(weft_reactor_wait_until(me->reactor, NULL, NULL, 0, 0), -EINVAL,
		      "condition is NULL");
	check_refused(weft_reactor_wait_until(me->reactor, never, NULL, 0, 2), -EINVAL, "flags");
	check_refused(weft_reactor_wait(me->reactor, 0), -EBUSY, "weft_reactor_wait_until");
	check_refused(weft_reactor_start(me->reactor, -1), -EBUSY, "lock");
	/* Closing the reactor frees it. */
	check(weft_sleeper_open(me->reactor, never, NULL, &sleeper) >= 0);
	check_ok(weft_reactor_unlock(me->reactor));
	check_ok(weft_reactor_start(me->reactor, -1));
	check_refused(weft_reactor_lock(me->reactor), -EBUSY, "progress thread");
	check_ok(weft_reactor_stop(me->reactor));
}
