/* weft_reactor_interrupt(), from the handler of a real signal. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>

#include "ranks.h"
#include "signals.h"

#define LARGE_SIZE (4 * MIB)

static struct weft_queue *queue;

static int wait_for_turn(struct rank *me)
{
	int work;

	while ((work = weft_reactor_wait(me->reactor, -1)) > 0)
		continue;
	return work;
}

static int wait_for_completion(struct rank *me)
{
	struct weft_completion done;

	return weft_wait(me->endpoint, &done, 1, 600000);
}

static int wait_for_counter(struct rank *me)
{
	return weft_counter_wait(me->reactor, &(struct weft_counter){0}, 1, -1);
}

static int wait_for_queue(struct rank *me)
{
	struct weft_completion done;

	(void)me;
	return weft_queue_wait(queue, &done, 1, -1);
}

static int wait_for_message(struct rank *me)
{
	char byte;

	return weft_recv_wait(me->endpoint, me->other, &byte, 1, 7, 0, -1, NULL);
}

static int wait_for_receiver(struct rank *me)
{
	char *buffer = patterned(LARGE_SIZE, 8);
	int err = weft_send_wait(me->endpoint, me->other, buffer, LARGE_SIZE, 8, -1);

	free(buffer);
	return err;
}

/* The last three also work beside a progress thread. */
static int (*const waits[])(struct rank *me) = {wait_for_turn,    wait_for_completion,
						wait_for_counter, wait_for_queue,
						wait_for_message, wait_for_receiver};
#define FIRST_FOREIGN 3

static void check_interrupted(struct rank *me, int (*wait)(struct rank *me))
{
	send_signals(weft_reactor_interrupt, me->reactor, 20000, 0);
	check_refused(wait(me), -EINTR, "interrupted");
	/* Now the interrupt comes before the call. */
	check_refused(wait(me), -EINTR, "interrupted");
	check_equal(weft_reactor_resume(me->reactor), 1);
	check_equal(weft_reactor_resume(me->reactor), 0);
}

/* Rank 1 stands still during @run. Afterwards, nothing of the interrupted calls may be left. */
static void against_idle_peer(struct rank *me, void (*run)(struct rank *me))
{
	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		check_ok(weft_queue_open(me->reactor, &queue));
		run(me);
	}
	barrier_without_progress(me);
	me->id ? send_pattern(me, me->other, 1, 7) : (void)receive_pattern(me, me->other, 1, 7);
	me->id ? (void)receive_pattern(me, me->other, 9, 8) : send_pattern(me, me->other, 9, 8);
}

static void interrupt_each(struct rank *me)
{
	for (size_t i = 0; i < COUNT(waits); i++)
		check_interrupted(me, waits[i]);
}

RANKS_TEST(an_interrupt_ends_each_wait_and_leaves_no_operation_behind)
{
	against_idle_peer(me, interrupt_each);
}

static void *wait_in_thread(void *me)
{
	static atomic_size_t next;

	check_equal(waits[FIRST_FOREIGN + next++ % (COUNT(waits) - FIRST_FOREIGN)](me), -EINTR);
	return NULL;
}

static void interrupt_threads(struct rank *me)
{
	pthread_t threads[6];

	check_ok(weft_reactor_start(me->reactor, -1));
	for (size_t i = FIRST_FOREIGN; i < COUNT(waits); i++)
		check_interrupted(me, waits[i]);
	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, wait_in_thread, me));
	send_signals(weft_reactor_interrupt, me->reactor, 20000, 0);
	check_equal(wait_for_queue(me), -EINTR);
	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
	check_equal(weft_reactor_resume(me->reactor), 1);
	check_ok(weft_reactor_stop(me->reactor));
}

RANKS_TEST(one_interrupt_ends_the_waits_of_all_threads_beside_a_progress_thread)
{
	against_idle_peer(me, interrupt_threads);
}

static int interrupt_and_resume(struct weft_reactor *reactor)
{
	weft_reactor_interrupt(reactor);
	return weft_reactor_resume(reactor);
}

RANKS_TEST(a_resume_does_not_hide_the_interrupt_from_a_wait_under_way, .ranks = 1)
{
	check_ok(weft_queue_open(me->reactor, &queue));
	send_signals(interrupt_and_resume, me->reactor, 5000, 5000);
	check_equal(wait_for_counter(me), -EINTR);
	check_equal(wait_for_queue(me), -EINTR);
	stop_signals();
}

RANKS_TEST(posted_operations_outlive_an_interrupt)
{
	struct op flush, received;
	uint64_t word = 5, key = 0;
	static uint64_t region;

	check_ok(weft_region_register(
		me->endpoint,
		&(struct weft_region_opts){.start = &region,
					   .length = 8,
					   .key = 1,
					   .flags = WEFT_REGION_KEY | WEFT_REGION_WRITE},
		&key));
	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		flush = (struct op){0};
		post_recv(me, &received, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
		check_ok(weft_writemsg(me->endpoint,
				       &(struct weft_rma){.iov = &(struct iovec){&word, 8},
							  .iov_count = 1,
							  .peer = me->other,
							  .key = key,
							  .flags = WEFT_SILENT}));
		check_ok(weft_flush(me->endpoint, me->other, &flush));
		check_interrupted(me, wait_for_completion);
	}
	barrier_without_progress(me);
	if (me->id)
		send_pattern(me, me->other, 0, 1);
	else
		check(!await(me, &flush) && !await(me, &received));
	barrier(me);
	check_equal(region, me->id ? word : 0);
}

RANKS_TEST(an_interrupt_ends_a_send_to_a_name_where_nobody_listens_yet, .ranks = 1,
	   .settings = "transports=tcp; connect_timeout=600s")
{
	struct sockaddr_in place = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t size = sizeof(place);
	int holder = socket(AF_INET, SOCK_STREAM, 0);
	char name[32];

	check(!bind(holder, (void *)&place, size) && !getsockname(holder, (void *)&place, &size));
	snprintf(name, sizeof(name), "127.0.0.1:%d", ntohs(place.sin_port));
	check_ok(weft_table_insert_name(me->table, name, NULL, &me->other));
	check_interrupted(me, wait_for_receiver);
	close(holder);
}

RANKS_TEST(a_receive_from_a_sender_that_stops_halfway_is_cancelled)
{
	char *buffer = me->id ? patterned(64 * MIB, 1) : blank(64 * MIB);
	struct op sent;

	shake_hands(me);
	if (me->id) {
		post_send(me, &sent, (struct weft_msg){.peer = me->other, .tag = 1}, buffer,
			  64 * MIB);
		/* TCP holds a send that closely follows another until the next turn. */
		pump(me, 0);
	} else {
		await_unexpected(me, 1);
	}
	barrier_without_progress(me);
	if (!me->id) {
		int err;

		/* -EINTR says that the signal came before the call. */
		do {
			send_signals(weft_reactor_interrupt, me->reactor, 50000, 0);
			err = weft_recv_wait(me->endpoint, me->other, buffer, 64 * MIB, 1, 0, -1,
					     NULL);
			stop_signals();
			weft_reactor_resume(me->reactor);
		} while (err == -EINTR);
		/* A receiver that can fetch the data alone does not need the sender. */
		check(err ? err == -ECANCELED : has_pattern(buffer, 64 * MIB, 1));
		*shared_word(me) = (uint64_t)-err;
	}
	barrier_without_progress(me);
	if (me->id)
		check_equal(await(me, &sent), -(int)*shared_word(me));
	barrier(me);
	free(buffer);
}

static void stream_under_signals(struct rank *me, bool threaded)
{
	uint64_t random = test_seed(), interrupted = 0;
	struct weft_completion done;

	shake_hands(me);
	if (threaded)
		check_ok(weft_reactor_start(me->reactor, -1));
	send_signals(weft_reactor_interrupt, me->reactor, 300, 700);
	for (uint64_t i = 0; i < 300; i++) {
		size_t size = (size_t)1 << random_below(&random, 21);
		char *buffer = me->id ? blank(size) : patterned(size, i);
		int err;

		if (i % 20 == 10 * (uint64_t)me->id)
			for (int until = signal_count + 3; signal_count < until;)
				usleep(1000);
		/* On a busy machine a send may be cancelled, which fails its receive. */
		do {
			err = me->id ? weft_recv_wait(me->endpoint, me->other, buffer, size, 0,
						      UINT64_MAX, -1, &done)
				     : weft_send_wait(me->endpoint, me->other, buffer, size, i, -1);
			interrupted += err == -EINTR && weft_reactor_resume(me->reactor);
		} while (err == -EINTR || err == -ECANCELED);
		check(!err && has_pattern(buffer, size, i) && (!me->id || done.tag == i));
		free(buffer);
	}
	stop_signals();
	check(interrupted > 0);
	weft_reactor_resume(me->reactor);
	check_ok(weft_reactor_stop(me->reactor));
}

RANKS_TEST(calls_repeated_after_interrupts_deliver_each_message_once_and_in_order)
{
	stream_under_signals(me, false);
}

RANKS_TEST(calls_repeated_beside_a_progress_thread_deliver_each_message_once_and_in_order)
{
	stream_under_signals(me, true);
}

RANKS_TEST(neither_a_plain_signal_nor_a_wake_ends_the_other_waits, .ranks = 1)
{
	struct weft_completion done;

	check_ok(weft_queue_open(me->reactor, &queue));
	for (int waking = 0; waking < 2; waking++) {
		send_signals(waking ? weft_reactor_wake : NULL, me->reactor, 2000, 2000);
		check_equal(weft_recv_wait(me->endpoint, WEFT_PEER_ANY, NULL, 0, 0, 0, 30, NULL),
			    -ETIMEDOUT);
		check_equal(weft_counter_wait(me->reactor, &(struct weft_counter){0}, 1, 30),
			    -ETIMEDOUT);
		check_ok(weft_queue_wait(queue, &done, 1, 30));
		check_ok(weft_wait(me->endpoint, &done, 1, waking ? -1 : 30));
	}
	stop_signals();
}
