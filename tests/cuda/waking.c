/* Copies that end while the reactor sleeps, and progress threads. */
#include <pthread.h>

#include "gpu.h"

#define THREADS 3
#define ROUNDS 30

/* Polls until the reactor agrees to sleep with a copy on its way. */
static void fall_asleep(struct rank *me)
{
	int timeout;

	await_pending_copy(me);
	do {
		pump(me, 0);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	} while (!timeout || is_readable(weft_reactor_fd(me->reactor), 10));
	check_equal(timeout, -1);
}

static void start_held_copy(struct rank *me, struct op ops[2], struct buffer from, struct buffer to)
{
	me->other = me->peers[0];
	allow_copies(0);
	start_recv(me, &ops[0], (struct weft_msg){0}, to);
	start_send(me, &ops[1], (struct weft_msg){0}, from);
}

GPU_TEST(the_end_of_a_copy_makes_the_descriptor_readable, .ranks = 1)
{
	need_standin();
	for (uint64_t i = 0; i < 3; i++) {
		struct buffer from = patterned_buffer(ON_GPU, LARGE, i);
		struct buffer to = blank_buffer(i ? ON_GPU : ON_HOST, LARGE);
		struct op ops[2];

		start_held_copy(me, ops, from, to);
		fall_asleep(me);
		allow_copies(STANDIN_ALWAYS);
		check(is_readable(weft_reactor_fd(me->reactor), -1));
		check_ok(await(me, &ops[0]));
		check_ok(await(me, &ops[1]));
		check_whole(to, i);
		free_buffer(from);
		free_buffer(to);
	}
}

GPU_TEST(a_gpu_fault_wakes_a_sleeping_reactor, .ranks = 1)
{
	need_standin();
	struct op ops[2];

	start_held_copy(me, ops, blank_buffer(ON_GPU, LARGE), blank_buffer(ON_GPU, LARGE));
	fall_asleep(me);
	standin->inject(STANDIN_DEVICE, 1);
	allow_copies(STANDIN_ALWAYS);
	check(is_readable(weft_reactor_fd(me->reactor), -1));
	check_equal(await(me, &ops[0]), -EIO);
	check_equal(await(me, &ops[1]), -EIO);
}

/* Only a sanitizer is sure to notice a callback that touches the freed reactor. */
GPU_TEST(after_a_fault_a_callback_may_outlast_its_reactor, .ranks = 1)
{
	need_standin();
	struct op ops[2];

	start_held_copy(me, ops, blank_buffer(ON_GPU, LARGE), blank_buffer(ON_GPU, LARGE));
	fall_asleep(me);
	long callbacks = standin->counts().callbacks;

	standin->inject(STANDIN_DEVICE, 1);
	allow_copies(STANDIN_ALWAYS);
	while (!ops[0].finished || !ops[1].finished)
		pump(me, 0);
	check_equal(ops[0].done.status, -EIO);
	check_ok(weft_reactor_close(me->reactor));
	me->reactor = NULL;
	me->endpoint = NULL;
	while (standin->counts().callbacks == callbacks)
		usleep(1000);
}

GPU_TEST(a_reactor_does_not_sleep_if_the_stream_refuses_its_callback, .ranks = 1)
{
	need_standin();
	struct buffer from = patterned_buffer(ON_GPU, LARGE, 1);
	struct buffer to = blank_buffer(ON_GPU, LARGE);
	struct op ops[2];
	int timeout;

	standin->inject(STANDIN_CALLBACK, STANDIN_ALWAYS);
	start_held_copy(me, ops, from, to);
	await_pending_copy(me);
	settle(me);
	check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	check_equal(timeout, 0);
	allow_copies(STANDIN_ALWAYS);
	check_ok(await(me, &ops[0]));
	check_ok(await(me, &ops[1]));
	check_whole(to, 1);
	free_buffer(from);
	free_buffer(to);
}

/* Each wait sleeps at once and for ever, so one lost wake-up hangs. */
GPU_TEST(no_wake_up_is_lost_without_spinning, .settings = "spin=0ns")
{
	struct buffer buffer = blank_buffer(ON_GPU, 2 * MIB);
	uint64_t random = test_seed();

	for (int i = 0; i < 300; i++) {
		size_t size = 1 + random_below(&random, i % 10 ? 100 * KIB : buffer.size);
		struct op op;

		(me->id == i % 2 ? start_recv : start_send)(me, &op, (struct weft_msg){0},
							    part_of(buffer, 0, size));
		while (!op.finished)
			pump(me, -1);
		check_ok(op.done.status);
		check_equal(op.done.length, size);
	}
	free_buffer(buffer);
}

struct worker {
	struct rank *me;
	uint64_t tag;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct op op;
};

static void wake_worker(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct worker *worker = done->context;

	(void)endpoint;
	pthread_mutex_lock(&worker->lock);
	worker->op = (struct op){true, *done};
	pthread_cond_signal(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct rank *me = worker->me;

	for (uint64_t i = 0; i < ROUNDS; i++) {
		size_t size = i % 3 ? SMALL : 300 * KIB;
		struct buffer buffer = me->id ? blank_buffer(ON_GPU, size)
					      : patterned_buffer(ON_GPU, size, worker->tag + i);
		struct weft_msg msg = {&(struct iovec){buffer.at, size},
				       1,
				       me->other,
				       worker->tag,
				       .flags = WEFT_DEVICE,
				       .callback = wake_worker,
				       .context = worker};

		check_ok((me->id ? weft_recvmsg : weft_sendmsg)(me->endpoint, &msg));
		pthread_mutex_lock(&worker->lock);
		while (!worker->op.finished)
			pthread_cond_wait(&worker->changed, &worker->lock);
		worker->op.finished = false;
		pthread_mutex_unlock(&worker->lock);
		check_ok(worker->op.done.status);
		check_whole(buffer, worker->tag + i);
		free_buffer(buffer);
	}
	return NULL;
}

GPU_TEST(a_progress_thread_copies_for_the_threads_that_post)
{
	struct worker workers[THREADS];

	check_ok(weft_reactor_start(me->reactor, -1));
	for (int i = 0; i < THREADS; i++) {
		workers[i] =
			(struct worker){me, 1000 * (uint64_t)i, .lock = PTHREAD_MUTEX_INITIALIZER,
					.changed = PTHREAD_COND_INITIALIZER};
		check_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
	check_ok(weft_reactor_stop(me->reactor));
}
