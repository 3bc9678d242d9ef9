/* The allocator, bad arguments to RMA, and huge copies that must not hold up a turn. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "access.h"
#include "solo.h"

static bool is_zero(const char *memory, size_t size)
{
	return !size || (!memory[0] && !memcmp(memory, memory + 1, size - 1));
}

static void *churn(void *argument)
{
	struct {
		void *start;
		size_t size;
	} live[64] = {0};
	uint64_t seed = test_seed() + *(int *)argument;

	for (int step = 0; step < 3000; step++) {
		uint64_t i = random_below(&seed, COUNT(live));

		check(has_pattern(live[i].start, live[i].size, (uintptr_t)&live[i]));
		check_ok(weft_mem_free(live[i].start));
		live[i].size = random_below(&seed, UINT64_C(2) << random_below(&seed, 20));
		check_ok(weft_mem_alloc(live[i].size, &live[i].start));
		check((uintptr_t)live[i].start % 64 == 0 && is_zero(live[i].start, live[i].size));
		fill_pattern(live[i].start, live[i].size, (uintptr_t)&live[i]);
	}
	for (size_t i = 0; i < COUNT(live); i++)
		check_ok(weft_mem_free(live[i].start));
	return NULL;
}

TEST(blocks_are_zeroed_aligned_and_apart_in_any_thread)
{
	pthread_t threads[3];
	int seeds[COUNT(threads)] = {1, 2, 3};

	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, churn, &seeds[i]));
	for (size_t i = 0; i < COUNT(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
}

TEST(bad_frees_and_absurd_sizes_are_refused)
{
	static const size_t sizes[] = {100, 5 * MIB};
	char *memory, own;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		check_ok(weft_mem_alloc(sizes[i], (void **)&memory));
		check_refused(weft_mem_free(memory + 64), -EINVAL, "not from weft_mem_alloc");
		check_ok(weft_mem_free(memory));
		check_refused(weft_mem_free(memory), -EINVAL, "free already");
	}
	check_refused(weft_mem_free(&own), -EINVAL, "not from weft_mem_alloc");
	check_refused(weft_mem_alloc(1, NULL), -EINVAL, "NULL");
	check_refused(weft_mem_alloc(SIZE_MAX, (void **)&memory), -ENOMEM, "this host's memory");
	check_refused(weft_mem_alloc(WEFT_MESSAGE_MAX, (void **)&memory), -ENOMEM, "memory");
}

TEST(a_forked_child_has_a_heap_of_its_own)
{
	char *parents, *childs;
	int status;

	check_ok(weft_mem_alloc(100, (void **)&parents));
	fill_pattern(parents, 100, 1);
	pid_t pid = fork();

	if (!pid) {
		test_become_child();
		check_equal(weft_mem_free(parents), -EINVAL);
		check_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8 * MIB, 8 * MIB}));
		check_ok(weft_mem_alloc(100, (void **)&childs));
		check(is_zero(childs, 100));
		fill_pattern(childs, 100, 2);
		check_refused(weft_mem_alloc(8 * MIB, (void **)&childs), -EFBIG, "ulimit -f");
		_exit(0);
	}
	check(waitpid(pid, &status, 0) == pid && !status && has_pattern(parents, 100, 1));
	check_ok(weft_mem_free(parents));
}

TEST(bad_regions_are_refused)
{
	struct rank me = solo_open(NULL, NULL);
	struct weft_region_opts opts = {.length = 8};
	uint64_t key = 0;

	check_refused(weft_region_register(me.endpoint, &opts, &key), -EINVAL, "NULL");
	opts = (struct weft_region_opts){&key, SIZE_MAX};
	check_refused(weft_region_register(me.endpoint, &opts, &key), -EINVAL, "address space");
	opts = (struct weft_region_opts){&key, 8, .flags = 1 << 9};
	check_refused(weft_region_register(me.endpoint, &opts, &key), -EINVAL, "flags");
	opts = (struct weft_region_opts){&key, 8, .reserved = 1};
	check_refused(weft_region_register(me.endpoint, &opts, &key), -E2BIG, "field");
	check_refused(weft_region_register(me.endpoint, NULL, &key), -EINVAL, "NULL");
	check(!key && !stats_of(&me).regions);
	check_ok(weft_reactor_close(me.reactor));
}

static void check_bad_accesses(struct rank *me, uint64_t key)
{
	struct weft_endpoint *endpoint = me->endpoint;
	static uint64_t words[WEFT_INJECT_MAX];
	struct weft_rma rma = {&(struct iovec){words, 8}, 1, me->other, key, .flags = WEFT_INJECT};
	struct weft_atomic atomic = {.count = 1, .key = key, .peer = me->other};

	/* RMA needs a real peer: WEFT_PEER_ANY does not stand for this endpoint. */
	check_refused(weft_write(endpoint, WEFT_PEER_ANY, words, 8, key, 0, NULL), -EINVAL, "ANY");
	check_refused(weft_read(endpoint, me->other + 1, words, 8, key, 0, NULL), -ENOENT, "peer");
	check_refused(weft_flush(endpoint, WEFT_PEER_IMPLICIT, NULL), -ENOENT, "peer");
	check_refused(weft_write(NULL, me->other, words, 8, key, 0, NULL), -EINVAL, "NULL");
	check_refused(weft_write(endpoint, me->other, NULL, 8, key, 0, NULL), -EINVAL, "NULL");
	check_refused(weft_fetch_add(endpoint, me->other, 1, NULL, key, 0, NULL), -EINVAL, "NULL");
	check_refused(weft_inject_write(endpoint, me->other, words, WEFT_INJECT_MAX + 1, key, 0),
		      -EMSGSIZE, "inject");
	check_refused(weft_readmsg(endpoint, &rma), -EINVAL, "a read");
	check_refused(weft_flushmsg(endpoint, &rma), -EINVAL, "no buffers");
	check_refused(weft_writemsg(endpoint, NULL), -EINVAL, "NULL");
	rma.flags = WEFT_MATCHED;
	check_refused(weft_writemsg(endpoint, &rma), -EINVAL, "a write");
	check_refused(weft_atomicmsg(endpoint, &atomic), -EINVAL, "operand");
	atomic.op = WEFT_ATOMIC_READ;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EINVAL, "result");
	atomic.operand = words;
	atomic.op = WEFT_ATOMIC_COMPARE_SWAP;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EINVAL, "compare");
	atomic.op = WEFT_ATOMIC_MASKED_SWAP + 1;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EINVAL, "no atomic");
	atomic.op = WEFT_ATOMIC_ADD;
	atomic.flags = WEFT_DEVICE;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EOPNOTSUPP, "GPU");
	atomic.flags = WEFT_INJECT;
	atomic.result = words;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EINVAL, "fetches");
	atomic.count = SIZE_MAX / 4 + 2;
	check_refused(weft_atomicmsg(endpoint, &atomic), -EMSGSIZE, "elements");
}

TEST(bad_accesses_are_refused_on_the_fast_path_too)
{
	struct rank me = solo_open(NULL, &(struct weft_endpoint_opts){.settings = "send_queue=2"});
	char *memory = blank(2 * WEFT_INJECT_MAX), word[8];
	struct weft_region_opts opts = {memory, 2 * WEFT_INJECT_MAX, .flags = READ_WRITE};
	struct target target = {.peer = me.other};
	struct op ops[2];

	check_ok(weft_region_register(me.endpoint, &opts, &target.key));
	for (int round = 0; round < 3; round++) {
		check_bad_accesses(&me, target.key);
		check_ok(read_at(&me, &target, 0, word, 8));
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		post_read(&me, &ops[i], &target, (struct weft_rma){0}, word, 8);
	check_refused(weft_read(me.endpoint, me.other, word, 8, target.key, 0, NULL), -EAGAIN,
		      "WEFT_SEND_QUEUE");
	check(is_blank(memory, 2 * WEFT_INJECT_MAX));
	check_ok(weft_reactor_close(me.reactor));
	free(memory);
}

#define HUGE (32 * MIB)

/* Each turn copies a slice, and the reactor does not sleep in between. */
static void check_sliced(struct rank *me, struct op *op, const char *to)
{
	int turns = 0, timeout;

	for (; !op->finished; turns++) {
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
		check_equal(timeout, 0);
		pump(me, 0);
	}
	check(!op->done.status && has_pattern(to, HUGE, 1) && turns >= 100);
}

TEST(a_huge_copy_takes_a_slice_in_each_turn)
{
	struct rank me =
		solo_open(NULL, &(struct weft_endpoint_opts){.settings = "buffer_after=0"});
	char *source = patterned(HUGE, 1), *copy = blank(HUGE);
	struct weft_region_opts opts = {copy, HUGE, .flags = READ_WRITE};
	struct weft_msg msg = {.peer = me.other};
	struct target target = {.peer = me.other};
	struct op sent, op;

	post_recv(&me, &op, msg, copy, HUGE);
	post_send(&me, &sent, msg, source, HUGE);
	check_sliced(&me, &op, copy);
	check_ok(await(&me, &sent));

	/* From where an unexpected message was buffered. */
	memset(copy, 0, HUGE);
	post_send(&me, &sent, msg, source, HUGE);
	check_ok(await(&me, &sent));
	post_recv(&me, &op, msg, copy, HUGE);
	check_ok(weft_cancel(me.endpoint, &op, 0));
	check_sliced(&me, &op, copy);

	memset(copy, 0, HUGE);
	check_ok(weft_region_register(me.endpoint, &opts, &target.key));
	post_write(&me, &op, &target, (struct weft_rma){0}, source, HUGE);
	check_sliced(&me, &op, copy);
	check_ok(weft_reactor_close(me.reactor));
	free(source);
	free(copy);
}

TEST(either_side_of_a_huge_copy_to_self_may_cancel_or_close)
{
	char *source = patterned(HUGE, 1), *copy = blank(HUGE);

	for (int way = 0; way < 3; way++) {
		struct rank me = solo_open(NULL, NULL);
		struct weft_msg msg = {.peer = me.other};
		struct op ops[2];

		post_recv(&me, &ops[0], msg, copy, HUGE);
		post_send(&me, &ops[1], msg, source, HUGE);
		for (int turn = 0; turn < 5; turn++)
			pump(&me, 0);
		if (way < 2)
			check_ok(weft_cancel(me.endpoint, &ops[way], 0));
		else
			check_equal(close_endpoint(&me, -1), -ESHUTDOWN);
		check_equal(await(&me, &ops[0]), -ECANCELED);
		check_equal(await(&me, &ops[1]), way < 2 ? -ECANCELED : -ESHUTDOWN);
		check_ok(weft_reactor_close(me.reactor));
		check(has_pattern(copy, 8, 1) && is_blank(copy + HUGE / 2, HUGE / 2));
	}
	free(source);
	free(copy);
}
