/* The progress thread, completion queues, and handing a reactor from thread to thread. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "ranks.h"

#define POSTERS 4
#define EACH 3000

static void in_threads(int count, void *(*run)(void *), void *argument)
{
	pthread_t threads[POSTERS];

	for (int i = 0; i < count; i++)
		check_ok(pthread_create(&threads[i], NULL, run, argument));
	for (int i = 0; i < count; i++)
		check_ok(pthread_join(threads[i], NULL));
}

static void set_flag(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	check_ok(done->status);
	*(atomic_bool *)done->context = true;
}

RANKS_TEST(a_large_transfer_finishes_while_the_application_sleeps)
{
	size_t size = 64 * MIB;
	char *buffer = me->id ? blank(size) : patterned(size, 1);
	atomic_bool finished = false;
	struct weft_msg msg = {.iov = &(struct iovec){buffer, size},
			       .iov_count = 1,
			       .peer = me->other,
			       .callback = set_flag,
			       .context = &finished};

	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(me->id ? weft_recvmsg(me->endpoint, &msg) : weft_sendmsg(me->endpoint, &msg));
	while (!finished)
		usleep(1000);
	check(has_pattern(buffer, size, 1));
	check_ok(weft_reactor_stop(me->reactor));
	free(buffer);
}

struct crew {
	struct rank *me;
	atomic_uint next_tag;
	struct weft_queue *queue;
	atomic_int taken;
};

/* Each thread's messages keep their order, whichever call sent them. */
static void *converse(void *argument)
{
	struct crew *crew = argument;
	struct rank *me = crew->me;
	uint64_t tag = crew->next_tag++, word;
	struct weft_fragment *fragment;

	for (uint64_t i = 0; i < EACH; i++) {
		int err = -EAGAIN;

		if (me->id) {
			check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, tag, 0, -1,
						NULL));
			check_equal(word, i);
			continue;
		}
		if (i % 50)
			err = weft_inject(me->endpoint, me->other, &i, 8, tag);
		while (err == -EAGAIN)
			err = weft_send_wait(me->endpoint, me->other, &i, 8, tag, -1);
		check_ok(err);
		if (i % 500 == 0) {
			check(info_of(me, me->other).state != WEFT_PEER_GONE);
			check_ok(weft_fragment_take(me->endpoint, 8, 8, &fragment));
			check_ok(weft_fragment_return(me->endpoint, fragment));
		}
	}
	return NULL;
}

RANKS_TEST(many_threads_post_and_wait_and_the_thread_can_be_restarted)
{
	struct crew crew = {.me = me};

	for (int life = 0; life < 2; life++) {
		check_ok(weft_reactor_start(me->reactor, -1));
		in_threads(POSTERS, converse, &crew);
		check_ok(weft_reactor_stop(me->reactor));
		check_ok(weft_reactor_stop(me->reactor));
		shake_hands(me);
	}
}

static void *take_from_queue(void *argument)
{
	struct crew *crew = argument;
	struct weft_completion done[7];

	while (crew->taken < POSTERS * EACH) {
		int count = weft_queue_wait(crew->queue, done, COUNT(done), 10);

		check(count >= 0);
		for (int i = 0; i < count; i++)
			check(!done[i].status &&
			      !atomic_exchange((atomic_bool *)done[i].context, true));
		crew->taken += count;
	}
	return NULL;
}

static struct weft_completion next_in(struct weft_queue *queue)
{
	struct weft_completion done;

	while (weft_queue_poll(queue, &done, 1) != 1)
		check(is_readable(weft_queue_fd(queue), -1));
	return done;
}

RANKS_TEST(a_queue_takes_completions_to_other_threads_and_loses_none_when_full)
{
	static atomic_bool seen[POSTERS * EACH];
	struct crew crew = {.me = me};
	struct weft_endpoint *endpoint;
	struct weft_completion done;
	int err;

	if (me->id) {
		for (int i = 0; i < POSTERS * EACH; i++)
			receive_pattern(me, WEFT_PEER_ANY, 0, 1);
		barrier(me);
		return;
	}
	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(weft_queue_open(me->reactor, &crew.queue));
	check_ok(weft_endpoint_open(
		me->reactor, &(struct weft_endpoint_opts){.table = me->table, .queue = crew.queue},
		&endpoint));
	check(!is_readable(weft_queue_fd(crew.queue), 0));
	for (int i = 0; i < POSTERS * EACH; i++) {
		while ((err = weft_send(endpoint, me->other, NULL, 0, 1, &seen[i])) == -EAGAIN)
			sched_yield();
		check_ok(err);
	}
	barrier_without_progress(me);
	check(is_readable(weft_queue_fd(crew.queue), -1));
	in_threads(POSTERS, take_from_queue, &crew);
	check_ok(weft_queue_wait(crew.queue, &done, 1, 5));

	/* What only the progress thread can find out comes as a completion. */
	check_ok(weft_send(endpoint, 99, NULL, 0, 1, &crew));
	done = next_in(crew.queue);
	check(done.status == -ENOENT && done.context == &crew && done.flags == WEFT_SENT);
	check_ok(weft_recv(endpoint, WEFT_PEER_ANY, NULL, 0, 1, 0, &crew));
	check_ok(weft_cancel(endpoint, &crew, 0));
	check_equal(next_in(crew.queue).status, -ECANCELED);

	check_refused(weft_queue_close(crew.queue), -EBUSY, "endpoint");
	check_ok(weft_endpoint_close(endpoint, -1, NULL));
	/* The handle is valid until the last completion has been taken. */
	check(is_readable(weft_queue_fd(crew.queue), -1));
	usleep(5000);
	check_ok(weft_cancel(endpoint, &crew, 0));
	check_equal(next_in(crew.queue).flags, WEFT_CLOSED);
	check_ok(weft_queue_close(crew.queue));
	check_ok(weft_reactor_stop(me->reactor));
}

struct race {
	struct weft_endpoint *endpoint;
	atomic_int accepted;
};

static void *post_until_closed(void *argument)
{
	struct race *race = argument;
	int err;

	while ((err = weft_recv(race->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, NULL)) != -EBADF)
		race->accepted += !err;
	return NULL;
}

RANKS_TEST(a_post_that_races_a_close_is_refused_or_completes_before_it, .ranks = 1)
{
	struct weft_endpoint_opts opts = {0};
	struct weft_completion done;

	check_ok(weft_queue_open(me->reactor, &opts.queue));
	check_ok(weft_reactor_start(me->reactor, -1));
	for (int round = 0; round < 50; round++) {
		struct race race = {0};
		pthread_t poster;

		check_ok(weft_endpoint_open(me->reactor, &opts, &race.endpoint));
		check_ok(pthread_create(&poster, NULL, post_until_closed, &race));
		while (!race.accepted)
			sched_yield();
		check_ok(weft_endpoint_close(race.endpoint, -1, NULL));
		check_ok(pthread_join(poster, NULL));
		while ((done = next_in(opts.queue)).flags != WEFT_CLOSED)
			race.accepted -= done.status == -ECANCELED;
		check_equal(race.accepted, 0);
	}
	check_ok(weft_reactor_stop(me->reactor));
}

struct hostage {
	struct rank *me;
	atomic_bool held, freed;
	int cpu;
};

static void hold_thread(struct weft_hook *hook, uint32_t events, void *context)
{
	struct hostage *hostage = context;
	sigset_t blocked;
	cpu_set_t cpus;

	(void)events;
	check_ok(pthread_sigmask(SIG_BLOCK, NULL, &blocked));
	check(sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGUSR1));
	check_ok(sched_getaffinity(0, sizeof(cpus), &cpus));
	check(CPU_COUNT(&cpus) == 1 && CPU_ISSET((size_t)hostage->cpu, &cpus));
	check_equal(weft_reactor_stop(hostage->me->reactor), -EDEADLK);
	check_equal(weft_reactor_close(hostage->me->reactor), -EDEADLK);
	hostage->held = true;
	while (!hostage->freed)
		usleep(100);
	check_ok(weft_hook_remove(hook));
}

RANKS_TEST(posts_do_not_wait_for_a_busy_progress_thread)
{
	struct hostage hostage = {.me = me, .cpu = sched_getcpu()};
	struct weft_completion done;
	struct weft_hook *hook;
	uint64_t serial = 0, word;

	if (me->id) {
		for (done.tag = 0; !done.tag; serial++) {
			check_ok(
				weft_recv_wait(me->endpoint, me->other, &word, 8, 0, 1, -1, &done));
			check_equal(word, serial);
		}
		return;
	}
	check_refused(weft_reactor_start(me->reactor, CPU_SETSIZE - 1), -EINVAL, "CPU");
	check_ok(weft_hook_add_timer(me->reactor, 0, 0, hold_thread, &hostage, &hook));
	check_ok(weft_reactor_start(me->reactor, hostage.cpu));
	check_refused(weft_reactor_start(me->reactor, -1), -EBUSY, "progress thread");
	check_refused(weft_poll(me->endpoint, &done, 1), -EBUSY, "queue");
	while (!hostage.held)
		usleep(100);
	check_ok(weft_cancel(me->endpoint, &hostage, 0));
	while (!weft_inject(me->endpoint, me->other, &serial, 8, 0))
		serial++;
	check(serial >= 500);
	check_mentions(weft_last_error(), "progress thread");
	hostage.freed = true;
	/* An inject has no context, and no cancel finds it. */
	check_ok(weft_cancel(me->endpoint, NULL, 0));
	/* Stopping the thread loses no post that was handed in. */
	check_ok(weft_reactor_stop(me->reactor));
	check_ok(weft_send_wait(me->endpoint, me->other, &serial, 8, 1, -1));
}

struct shift {
	struct rank *me;
	struct op op;
	bool release;
};

static void *work_a_shift(void *argument)
{
	struct shift *shift = argument;
	int timeout;

	for (int turn = 0; turn < 5 && !shift->op.finished; turn++)
		pump(shift->me, turn == 4);
	check_ok(weft_reactor_prepare_sleep(shift->me->reactor, &timeout));
	if (shift->release)
		check_ok(weft_reactor_release(shift->me->reactor));
	return NULL;
}

/* Threads take the reactor in turn, in mid-transfer and with a timer running, and each exits. */
static void work_in_shifts(struct rank *me, bool release)
{
	size_t size = 64 * MIB;
	char *buffer = me->id ? blank(size) : patterned(size, 1);
	struct shift shift = {.me = me, .release = release};
	struct weft_msg msg = {.peer = me->other, .timeout_ms = 100000};
	struct op timed, watching;

	post_recv(me, &watching, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
	me->id ? post_recv(me, &shift.op, msg, buffer, size)
	       : post_send(me, &shift.op, msg, buffer, size);
	check_ok(weft_reactor_release(me->reactor));
	while (!shift.op.finished)
		in_threads(1, work_a_shift, &shift);
	check(!shift.op.done.status && has_pattern(buffer, size, 1));
	free(buffer);

	post_recv(me, &timed, (struct weft_msg){.peer = me->other, .tag = 2, .timeout_ms = 30},
		  NULL, 0);
	in_threads(1, work_a_shift, &shift);
	check_equal(await(me, &timed), -ETIMEDOUT);
	barrier(me);
	if (me->id)
		kill_rank(me, 1);
	check_equal(await(me, &watching), -ECONNRESET);
}

RANKS_TEST(a_reactor_can_be_handed_on_and_its_old_thread_may_exit, .may_die = 1 << 1)
{
	work_in_shifts(me, true);
}

RANKS_TEST(a_reactor_survives_a_thread_that_exits_without_releasing_it, .may_die = 1 << 1)
{
	work_in_shifts(me, false);
}

static int threads_before;

static void count_threads(struct rank *me)
{
	(void)me;
	threads_before = entries_in("/proc/self/task");
}

RANKS_TEST(no_thread_starts_unasked, .before_open = count_threads)
{
	shake_hands(me);
	check_equal(entries_in("/proc/self/task"), threads_before);
}
