/* Atomics: every operation on every type, their order, and many initiators on one word. */
#include <pthread.h>
#include <stdio.h>

#include "access.h"

static size_t width_of(uint32_t type)
{
	return type == WEFT_INT32 || type == WEFT_UINT32 || type == WEFT_FLOAT ? 4 : 8;
}

#define MODEL(type, bit_operations)                                                                \
	do {                                                                                       \
		type *word = target, x = *(const type *)operand;                                   \
		if (op == WEFT_ATOMIC_ADD)                                                         \
			*word = *word + x;                                                         \
		if (op == WEFT_ATOMIC_SWAP || (op == WEFT_ATOMIC_MIN && x < *word) ||              \
		    (op == WEFT_ATOMIC_MAX && x > *word) ||                                        \
		    (op == WEFT_ATOMIC_COMPARE_SWAP && *word == *(const type *)compare))           \
			*word = x;                                                                 \
		bit_operations;                                                                    \
	} while (0)
#define BITS                                                                                       \
	*word = op == WEFT_ATOMIC_AND   ? *word & x                                                \
		: op == WEFT_ATOMIC_OR  ? *word | x                                                \
		: op == WEFT_ATOMIC_XOR ? *word ^ x                                                \
		: op == WEFT_ATOMIC_MASKED_SWAP                                                    \
			? *word ^ ((*word ^ x) & *(const __typeof__(x) *)compare)                  \
			: *word

static void model_32(uint32_t op, uint32_t type, void *target, const void *operand,
		     const void *compare)
{
	if (type == WEFT_INT32)
		MODEL(int32_t, BITS);
	else if (type == WEFT_UINT32)
		MODEL(uint32_t, BITS);
	else
		MODEL(float, (void)0);
}

static void model_64(uint32_t op, uint32_t type, void *target, const void *operand,
		     const void *compare)
{
	if (type == WEFT_INT64)
		MODEL(int64_t, BITS);
	else if (type == WEFT_UINT64)
		MODEL(uint64_t, BITS);
	else
		MODEL(double, (void)0);
}

/* Few values, so that comparisons often hold; of both signs, and wider than 32 bits. */
static char *values(uint32_t type, size_t count, uint64_t *seed)
{
	char *array = blank(8 * count);

	for (size_t i = 0; i < count; i++) {
		int64_t value = (int64_t)random_below(seed, 5) - 2;

		if (type == WEFT_FLOAT)
			((float *)array)[i] = (float)value / 4;
		else if (type == WEFT_DOUBLE)
			((double *)array)[i] = (double)value / 3;
		else if (width_of(type) == 4)
			((int32_t *)array)[i] = (int32_t)value * 0x10001;
		else
			((int64_t *)array)[i] = value * 0x100000001;
	}
	return array;
}

static void try_one(struct rank *me, const struct target *target, struct weft_atomic atomic,
		    bool fetches, uint64_t *seed)
{
	size_t width = width_of(atomic.type), size = atomic.count * width;
	char *before = values(atomic.type, atomic.count, seed), *result = blank(size);
	char *operand = values(atomic.type, atomic.count, seed), *after = blank(size + width);
	char *compare = values(atomic.type, atomic.count, seed);

	check_ok(write_at(me, target, width, before, size));
	check_ok(write_at(me, target, width + size, after, width));
	atomic.operand = operand;
	atomic.compare = compare;
	atomic.result = fetches ? result : NULL;
	atomic.address = width;
	check_ok(apply(me, target, atomic));
	check((!fetches || !memcmp(result, before, size)) && is_blank(result + size, 1));
	for (size_t at = 0; at < size; at += width)
		(width == 4 ? model_32 : model_64)(atomic.op, atomic.type, before + at,
						   operand + at, compare + at);
	check_ok(read_at(me, target, width, after, size + width));
	check(!memcmp(after, before, size) && is_blank(after + size, width));
	free(before);
	free(result);
	free(operand);
	free(after);
	free(compare);
}

static bool exists(uint32_t op, uint32_t type)
{
	return type < WEFT_FLOAT || op <= WEFT_ATOMIC_MAX || op == WEFT_ATOMIC_READ ||
	       op == WEFT_ATOMIC_SWAP;
}

ACCESS_TEST(every_operation_works_on_every_type_singly_and_in_arrays)
{
	static const size_t counts[] = {1, 1, 1, 1, 0, 2, 2, 20000};
	struct target target =
		open_target(me, (struct weft_region_opts){.length = MIB, .flags = READ_WRITE});
	uint64_t seed = test_seed();

	for (uint32_t i = 0; is_initiator(me) && i < 10 * 6 * COUNT(counts); i++) {
		struct weft_atomic atomic = {
			.op = i % 10, .type = i / 10 % 6, .count = counts[i / 60]};

		if (exists(atomic.op, atomic.type))
			try_one(me, &target, atomic, i / 60 % 2 || atomic.op == WEFT_ATOMIC_READ,
				&seed);
		else
			check_refused(weft_atomicmsg(me->endpoint, &atomic), -EOPNOTSUPP,
				      "no atomic");
	}
	close_target(me, &target);
}

REMOTE_ACCESS_TEST(a_masked_swap_may_be_posted_before_the_target_has_answered)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	uint64_t bits = 0x1234, mask = 0x0ff0, old = 1, word;
	struct op op;

	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_atomic(me, &op, &target,
			    (struct weft_atomic){.operand = &bits,
						 .compare = &mask,
						 .result = &old,
						 .count = 1,
						 .op = WEFT_ATOMIC_MASKED_SWAP,
						 .type = WEFT_UINT64});
		settle(me);
	}
	barrier_without_progress(me);
	if (is_initiator(me)) {
		check_ok(await(me, &op));
		check_ok(read_at(me, &target, 0, &word, 8));
		check_equal(word, old ^ ((old ^ bits) & mask));
	}
	close_target(me, &target);
}

ACCESS_TEST(misaligned_targets_and_missing_rights_are_refused)
{
	char *memory = region_memory(64);
	struct target odd =
		open_target(me, (struct weft_region_opts){memory + 4, 60, .flags = READ_WRITE});
	struct target blind =
		open_target(me, (struct weft_region_opts){memory, 8, .flags = WEFT_REGION_WRITE});
	struct target fixed =
		open_target(me, (struct weft_region_opts){memory, 8, .flags = WEFT_REGION_READ});
	uint64_t zero = 0, one = 1, old;

	for (int round = 0; is_initiator(me) && round < 2; round++) {
		struct weft_atomic add = {.operand = &one, .count = 1, .type = WEFT_UINT64};
		struct weft_atomic read = {
			.result = &old, .count = 1, .op = WEFT_ATOMIC_READ, .type = WEFT_UINT32};

		check_ok(apply(me, &odd, read));
		check_equal(apply(me, &odd, add), -EINVAL);
		check_ok(apply(me, &fixed, read));
		check_equal(apply(me, &fixed, add), -EACCES);
		add.operand = &zero;
		check_ok(apply(me, &blind, add));
		check_equal(apply(me, &blind, read), -EACCES);
		add.operand = &one;
		add.result = &old;
		check_equal(apply(me, &blind, add), -EACCES);
		add.address = 60;
		check_equal(apply(me, &odd, add), -ERANGE);
	}
	close_target(me, &odd);
	close_target(me, &blind);
	close_target(me, &fixed);
	check(is_blank(memory, 64));
	free_region_memory(memory);
}

/* The first ones leave by messages, before the faster path is known. */
ACCESS_TEST(atomics_take_effect_in_the_order_posted)
{
	enum {
		TOTAL = 4000
	};
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	static uint64_t olds[TOTAL], news[TOTAL];
	static struct op ops[TOTAL];

	for (uint64_t i = 0; is_initiator(me) && i < TOTAL; i++) {
		news[i] = i + 1;
		post_atomic(me, &ops[i], &target,
			    (struct weft_atomic){.operand = &news[i],
						 .result = &olds[i],
						 .count = 1,
						 .op = WEFT_ATOMIC_SWAP,
						 .type = WEFT_UINT64});
		if (i % 7 == 0)
			pump(me, 0);
	}
	for (uint64_t i = 0; is_initiator(me) && i < TOTAL; i++) {
		check_ok(await(me, &ops[i]));
		check(!i || olds[i] == i);
	}
	close_target(me, &target);
}

/* A region with a counter is reached by messages, while another key may map its memory.
 */
REMOTE_ACCESS_TEST(atomics_on_different_paths_take_effect_in_the_order_posted)
{
	struct weft_counter counter = {0};
	struct weft_region_opts opts = {.length = 8, .flags = READ_WRITE};
	struct target plain = open_target(me, opts);
	uint64_t news[] = {1, 2, 3, 4}, olds[COUNT(news)];
	struct op ops[COUNT(news)];

	opts.start = plain.memory;
	opts.counter = &counter;
	struct target counted = open_target(me, opts);

	/* The first two learn the paths. The target then rests while the others are posted. */
	for (size_t i = 0; i < COUNT(news); i++) {
		if (i == 2) {
			barrier(me);
			barrier_without_progress(me);
		}
		if (!is_initiator(me))
			continue;
		post_atomic(me, &ops[i], i % 2 ? &plain : &counted,
			    (struct weft_atomic){.operand = &news[i],
						 .result = &olds[i],
						 .count = 1,
						 .op = WEFT_ATOMIC_SWAP,
						 .type = WEFT_UINT64});
		if (i < 2)
			check_ok(await(me, &ops[i]));
	}
	if (is_initiator(me))
		settle(me);
	barrier_without_progress(me);
	for (size_t i = 1; is_initiator(me) && i < COUNT(news); i++) {
		check_ok(await(me, &ops[i]));
		check_equal(olds[i], i);
	}
	barrier(me);
	if (is_target(me))
		deregister(me, counted.key);
	close_target(me, &plain);
}

/* Rank 2 has nothing but TCP, so its atomics come by messages whatever the others use. */
static void mix_transports(struct rank *me)
{
	char both[64];

	open_heap(me);
	snprintf(both, sizeof(both), "transports=%s,tcp",
		 me->id == 2 ? "tcp" : profile()->transport);
	add_setting(me, both);
}

REMOTE_ACCESS_TEST(initiators_on_different_transports_hit_one_word, .ranks = 3,
		   .before_open = mix_transports)
{
	enum {
		EACH = 3000
	};
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 16, .flags = READ_WRITE});
	uint64_t *count = (uint64_t *)target.memory, old, last = 0;
	double half = 0.5;
	struct weft_atomic add = {.operand = &half,
				  .count = 1,
				  .type = WEFT_DOUBLE,
				  .key = target.key,
				  .address = 8,
				  .peer = target.peer,
				  .flags = WEFT_INJECT};

	if (is_target(me))
		memset(target.memory, 0, 16);
	barrier(me);
	for (int i = 0; i < EACH; i++) {
		struct op op = {0};

		check_ok(weft_fetch_add(me->endpoint, target.peer, 1, &old, target.key, 0, &op));
		check_ok(await(me, &op));
		check(op.done.flags == WEFT_APPLIED && op.done.buffer == &old && old >= last);
		last = old + 1;
		while (weft_atomicmsg(me->endpoint, &add) == -EAGAIN)
			pump(me, 0);
		if (is_target(me))
			__atomic_fetch_add(count, 1, __ATOMIC_SEQ_CST);
	}
	check_ok(flush(me, target.peer));
	barrier(me);
	if (is_target(me)) {
		check_equal(*count, 4 * EACH);
		check(((double *)target.memory)[1] == 3 * EACH * half);
	}
	close_target(me, &target);
}

enum {
	THREADS = 3,
	ROUNDS = 500
};

struct crew {
	struct rank *me;
	struct target target;
	struct weft_counter counter;
};

static void *post_from_thread(void *argument)
{
	struct crew *crew = argument;

	for (int i = 0; i < ROUNDS; i++) {
		uint64_t ones[2] = {1, 1};
		struct weft_atomic add = {.operand = ones,
					  .count = (size_t)i % 2 + 1,
					  .type = WEFT_UINT64,
					  .key = crew->target.key,
					  .peer = crew->target.peer,
					  .flags = WEFT_INJECT,
					  .counter = &crew->counter};
		struct weft_rma write = {.iov = &(struct iovec){ones, 8},
					 .iov_count = 1,
					 .peer = crew->target.peer,
					 .key = crew->target.key,
					 .address = 16,
					 .flags = WEFT_INJECT,
					 .counter = &crew->counter};

		while (weft_atomicmsg(crew->me->endpoint, &add) == -EAGAIN)
			usleep(10);
		while (weft_writemsg(crew->me->endpoint, &write) == -EAGAIN)
			usleep(10);
		ones[0] = ones[1] = 0;
	}
	return NULL;
}

ACCESS_TEST(other_threads_hand_accesses_to_the_progress_thread)
{
	struct crew crew = {
		me, open_target(me, (struct weft_region_opts){.length = 24, .flags = READ_WRITE})};
	uint64_t words[3] = {0};
	pthread_t threads[THREADS];

	if (is_initiator(me)) {
		check_ok(write_at(me, &crew.target, 0, words, sizeof(words)));
		check_ok(weft_reactor_start(me->reactor, -1));
		for (int i = 0; i < THREADS; i++)
			check_ok(pthread_create(&threads[i], NULL, post_from_thread, &crew));
		for (int i = 0; i < THREADS; i++)
			check_ok(pthread_join(threads[i], NULL));
		while (weft_counter_read(&crew.counter).done < 2 * THREADS * ROUNDS)
			usleep(100);
		check_ok(weft_reactor_stop(me->reactor));
		check_ok(read_at(me, &crew.target, 0, words, sizeof(words)));
		check(words[0] == THREADS * ROUNDS && words[1] == words[0] / 2 && words[2] == 1);
	}
	close_target(me, &crew.target);
}
