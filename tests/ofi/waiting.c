/* Sleeping, threads, and automatic progress. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "node.h"
#include "signals.h"

#define NAP_MS 300

static uint64_t read_ms(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / MS;
}

static void greet(struct node *me)
{
	send_tagged(me, me->other, 0, 0);
	receive_tagged(me, me->other, 0, 0);
	meet(me);
}

/* Rank 0 waits for a late message, and must not spend the time on a core. */
static void check_sleep(struct node *me, void (*wait)(struct node *me, struct request *request))
{
	struct request request;

	greet(me);
	if (me->id) {
		usleep(NAP_MS * 1000);
		post(me, fi_tinject(me->ep, NULL, 0, me->other, 1));
		return;
	}
	post(me, fi_trecv(me->ep, NULL, 0, NULL, me->other, 1, 0, fresh(&request)));
	uint64_t before = read_ms(CLOCK_PROCESS_CPUTIME_ID);

	wait(me, &request);
	check(read_ms(CLOCK_PROCESS_CPUTIME_ID) - before < NAP_MS / 6);
}

static void wait_in_sread(struct node *me, struct request *request)
{
	struct fi_cq_tagged_entry entry;

	check_equal(fi_cq_sread(me->rx_cq, &entry, 1, NULL, -1), 1);
	check(entry.op_context == request);
}

static void sleep_on(struct node *me, struct fid *fid)
{
	int fd, err = fi_trywait(me->fabric, &fid, 1);

	check(!err || err == -FI_EAGAIN);
	check_ok(fi_control(fid, FI_GETWAIT, &fd));
	if (!err)
		is_readable(fd, -1);
}

static void wait_on_descriptor(struct node *me, struct request *request)
{
	for (; !request->finished; collect(me))
		sleep_on(me, &me->rx_cq->fid);
}

static void wait_on_counter(struct node *me, struct request *request)
{
	check_ok(fi_cntr_wait(me->counters[RECEIVES], 2, -1));
	check_ok(finish(me, request));
}

static void wait_on_counters_descriptor(struct node *me, struct request *request)
{
	while (fi_cntr_read(me->counters[RECEIVES]) < 2)
		sleep_on(me, &me->counters[RECEIVES]->fid);
	check_ok(finish(me, request));
}

NODES_TEST(a_blocking_read_sleeps)
{
	check_sleep(me, wait_in_sread);
}

NODES_TEST(a_program_sleeps_on_a_queues_descriptor)
{
	check_sleep(me, wait_on_descriptor);
}

NODES_TEST(a_counter_wait_sleeps, .counted = true)
{
	check_sleep(me, wait_on_counter);
}

NODES_TEST(a_program_sleeps_on_a_counters_descriptor, .counted = true, .split = true)
{
	check_sleep(me, wait_on_counters_descriptor);
}

static void wait_beside_an_unread_queue(struct node *me, struct request *request)
{
	struct fi_cq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct request unread;
	struct fid_cq *idle;
	void *entry;

	check_ok(fi_cq_open(me->domain, &attr, &idle, NULL));
	post(me, fi_tsend(me->ep, NULL, 0, NULL, me->other, 9, fresh(&unread)));
	uint64_t start = read_ms(CLOCK_MONOTONIC);

	check_equal(fi_cq_sread(idle, &entry, 1, NULL, NAP_MS), -FI_EAGAIN);
	check(read_ms(CLOCK_MONOTONIC) - start >= NAP_MS);
	check(!finish(me, &unread) && !finish(me, request) && !fi_close(&idle->fid));
}

NODES_TEST(entries_in_one_queue_do_not_keep_another_awake)
{
	check_sleep(me, wait_beside_an_unread_queue);
}

NODES_TEST(no_wake_up_is_lost_when_both_sides_sleep_on_descriptors)
{
	uint64_t random = test_seed() + (uint64_t)me->id;
	struct request request;

	for (int i = 0; i < 2000; i++) {
		post(me, fi_trecv(me->ep, NULL, 0, NULL, me->other, 1, 0, fresh(&request)));
		if (me->id)
			wait_on_descriptor(me, &request);
		for (uint64_t spins = random_below(&random, 3000); spins--;)
			atomic_signal_fence(memory_order_seq_cst);
		post(me, fi_tinject(me->ep, NULL, 0, me->other, 1));
		wait_on_descriptor(me, &request);
	}
}

NODES_TEST(trywait_refuses_while_an_entry_waits)
{
	struct fid *fid = &me->cq->fid;
	struct request request;

	post(me, fi_trecv(me->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, fresh(&request)));
	check_ok(fi_cancel(&me->ep->fid, &request));
	for (int i = 0; i < 3; i++)
		check_equal(fi_trywait(me->fabric, &fid, 1), -FI_EAGAIN);
	check_equal(finish(me, &request), FI_ECANCELED);
}

static void *signal_soon(void *cq)
{
	usleep(20000);
	check_ok(fi_cq_signal(cq));
	return NULL;
}

NODES_TEST(fi_cq_signal_ends_one_read)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, signal_soon, me->cq));
	check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	check_ok(pthread_join(thread, NULL));
	check_ok(fi_cq_signal(me->cq));
	check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	check_sleep(me, wait_in_sread);
}

NODES_TEST(a_signal_ends_a_read_but_not_a_counter_wait, .counted = true)
{
	struct fi_cq_tagged_entry entry;

	send_signals(NULL, NULL, 5000, 5000);
	check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	check_equal(fi_cntr_wait(me->counters[RECEIVES], 1, 50), -FI_ETIMEDOUT);
	stop_signals();
	meet(me);
	greet(me);
}

#define THREADS 3
#define ROUNDS 300

struct worker {
	struct node node;
	pthread_t thread;
	uint64_t index;
};

static void start_workers(struct worker *workers, void *(*run)(void *worker))
{
	for (uint64_t i = 0; i < THREADS; i++) {
		workers[i].index = i;
		check_ok(pthread_create(&workers[i].thread, NULL, run, &workers[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
}

static void *play(void *argument)
{
	struct worker *worker = argument;
	struct node *me = &worker->node;

	for (uint64_t i = 0; i < 2 * ROUNDS; i++) {
		size_t size = i % 50 ? i : 100 * KIB;

		if (i % 2 == (uint64_t)me->id)
			send_tagged(me, me->other, size, i);
		else
			receive_tagged(me, me->other, size, i);
	}
	return NULL;
}

/* Each thread's turns finish the others' operations, and disarm the reactor under them. */
NODES_TEST(threads_sleep_on_their_own_queues_in_one_domain, .threading = "safe")
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
	struct worker workers[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		struct node *node = &workers[i].node;
		struct weft_address name, names[2];

		*node = *me;
		check_ok(fi_cq_open(me->domain, &attr, &node->cq, NULL));
		node->rx_cq = node->cq;
		node->ep = add_endpoint(node);
		name = name_of(node->ep);
		exchange(me, &name, names, sizeof(name));
		node->other = insert(me, &names[!me->id]);
	}
	start_workers(workers, play);
	meet(me);
	for (size_t i = 0; i < THREADS; i++)
		check(!fi_close(&workers[i].node.ep->fid) && !fi_close(&workers[i].node.cq->fid));
}

static _Atomic unsigned taken[THREADS * ROUNDS];

static void *share_endpoint(void *argument)
{
	struct worker *worker = argument;
	struct node *me = &worker->node;
	struct fi_cq_tagged_entry entry;

	for (uint64_t i = 0; i < ROUNDS; i++) {
		check_ok(fi_trecv(me->ep, NULL, 0, NULL, me->other, 0, UINT64_MAX, NULL));
		while (fi_tinject(me->ep, NULL, 0, me->other, worker->index * ROUNDS + i))
			sched_yield();
		check_equal(fi_cq_sread(me->cq, &entry, 1, NULL, -1), 1);
		taken[entry.tag]++;
	}
	return NULL;
}

NODES_TEST(threads_share_one_endpoint_and_queue, .threading = "safe")
{
	struct worker workers[THREADS];

	for (size_t i = 0; i < THREADS; i++)
		workers[i].node = *me;
	start_workers(workers, share_endpoint);
	for (size_t i = 0; i < COUNT(taken); i++)
		check_equal(taken[i], 1);
}

NODES_TEST(a_serial_domain_passes_from_thread_to_thread, .threading = "domain")
{
	struct worker worker = {*me};

	for (int i = 0; i < 3; i++) {
		check_ok(pthread_create(&worker.thread, NULL, play, &worker));
		check_ok(pthread_join(worker.thread, NULL));
	}
	greet(me);
}

static void *make_control_calls(void *argument)
{
	struct worker *worker = argument;
	struct node *me = &worker->node;
	struct fid_mr *region;
	uint64_t word;

	for (int i = 0; i < 40; i++) {
		struct fid_ep *ep = add_endpoint(me);
		struct weft_address name = name_of(ep);
		fi_addr_t address = insert(me, &name);

		check_ok(fi_mr_reg(me->domain, &word, 8, FI_REMOTE_WRITE, 0, worker->index, 0,
				   &region, NULL));
		check_ok(fi_av_remove(me->av, &address, 1, 0));
		check(!fi_close(&region->fid) && !fi_close(&ep->fid));
		usleep(500);
	}
	return NULL;
}

NODES_TEST(control_calls_may_overlap_data_calls)
{
	struct worker player = {*me}, controllers[2] = {{*me, .index = 1}, {*me, .index = 2}};

	for (size_t i = 0; i < COUNT(controllers); i++)
		check_ok(pthread_create(&controllers[i].thread, NULL, make_control_calls,
					&controllers[i]));
	for (int i = 0; i < 4; i++)
		play(&player);
	for (size_t i = 0; i < COUNT(controllers); i++)
		check_ok(pthread_join(controllers[i].thread, NULL));
}

static atomic_bool has_changed_the_vector;

/* With pauses, in which the other thread goes back to taking no lock. */
static void *change_the_vector(void *argument)
{
	struct node *me = argument;
	struct fid_ep *ep = add_endpoint(me);
	struct weft_address name = name_of(ep);

	check_ok(fi_close(&ep->fid));
	for (int i = 0; i < 1000; i++) {
		check_ok(fi_av_remove(me->av, &(fi_addr_t){insert(me, &name)}, 1, 0));
		usleep(100);
	}
	has_changed_the_vector = true;
	return NULL;
}

NODES_TEST_WITH(a_thread_that_never_sleeps_loses_nothing_to_control_calls,
		(struct plan){.ranks = 1})
{
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, change_the_vector, me));
	for (uint64_t i = 0, got; !has_changed_the_vector; i++) {
		struct request received;

		check_ok(fi_trecv(me->ep, &got, 8, NULL, FI_ADDR_UNSPEC, 1, 0, fresh(&received)));
		post(me, fi_tinject(me->ep, &i, 8, me->peers[0], 1));
		while (!received.finished)
			collect(me);
		check_equal(got, i);
	}
	check_ok(pthread_join(thread, NULL));
}

static atomic_bool endpoint_closed;

static void *close_endpoint_soon(void *argument)
{
	struct node *me = argument;

	usleep(5000);
	check_ok(fi_close(&me->ep->fid));
	endpoint_closed = true;
	return NULL;
}

NODES_TEST(a_queue_can_be_read_while_another_thread_closes_its_endpoint)
{
	struct fi_cq_tagged_entry entry;
	struct request request;
	pthread_t thread;

	post(me, fi_trecv(me->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, fresh(&request)));
	check_ok(pthread_create(&thread, NULL, close_endpoint_soon, me));
	while (!endpoint_closed)
		check_equal(fi_cq_read(me->cq, &entry, 1), -FI_EAGAIN);
	check_ok(pthread_join(thread, NULL));
	me->ep = NULL;
}

NODES_TEST(automatic_progress_needs_no_call, .threading = "auto")
{
	char *buffer = me->id ? blank(LARGE) : patterned(LARGE, 1);
	struct request request;
	struct fi_msg_tagged msg = {ONE_BUFFER(buffer, LARGE), .addr = me->other,
				    .context = fresh(&request)};

	/* Twice: the thread must take over again after the application's own polls. */
	for (int i = 0; i < 2; i++) {
		fresh(&request);
		check_ok(me->id ? fi_trecvmsg(me->ep, &msg, 0)
				: fi_tsendmsg(me->ep, &msg, FI_MATCH_COMPLETE));
		if (!me->id)
			check_ok(finish(me, &request));
		barrier_without_progress(me->rank);
		check(!finish(me, &request) && has_pattern(buffer, LARGE, 1));
	}
	free(buffer);
}

TEST(only_automatic_progress_starts_a_thread)
{
	int threads = entries_in("/proc/self/task");
	struct node node;

	node_open_alone(&node, (struct node_setup){.threading = "safe"});
	check_equal(entries_in("/proc/self/task"), threads);
	node_close(&node);
	node_open_alone(&node, (struct node_setup){.threading = "auto"});
	check(entries_in("/proc/self/task") > threads);
	node_close(&node);
}

/* Without yields, each hop would poll away a whole time slice: far more polls than these. */
NODES_TEST(polling_ranks_on_one_core_take_turns, .threading = "domain")
{
	const uint64_t hops = 500, polls_per_hop = 5000;
	struct request request;
	uint64_t polls = 0;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET((size_t)share(me->rank, sched_getcpu()), &one);
	check_ok(sched_setaffinity(0, sizeof(one), &one));
	greet(me);
	for (uint64_t i = 0; i < hops; i++) {
		post(me, fi_trecv(me->ep, NULL, 0, NULL, me->other, 1, 0, fresh(&request)));
		if (!me->id)
			post(me, fi_tinject(me->ep, NULL, 0, me->other, 1));
		for (; !request.finished; polls++)
			collect(me);
		if (me->id)
			post(me, fi_tinject(me->ep, NULL, 0, me->other, 1));
	}
	check(polls < hops * polls_per_hop);
}
