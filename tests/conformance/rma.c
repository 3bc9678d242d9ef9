/* Reads and writes: what arrives, what is refused, and how completion is chosen. */
#include "access.h"

#define BIG (3 * MIB + 77)

static const size_t sizes[] = {0,           1,
			       7,           8,
			       9,           64,
			       65,          4 * KIB,
			       4 * KIB + 1, 32 * KIB - 1,
			       32 * KIB,    32 * KIB + 1,
			       256 * KIB,   256 * KIB + 1,
			       MIB,         BIG};

static void check_completion(const struct op *op, const struct target *target, uint32_t flags,
			     const void *buffer, size_t size)
{
	check_ok(op->done.status);
	check_equal(op->done.flags, flags);
	check_equal(op->done.peer, target->peer);
	check_equal(op->done.length, size);
	check(op->done.tag == target->key && op->done.buffer == buffer && op->done.protocol);
}

static void write_and_read_each_size(struct rank *me, uint32_t flags)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG + 3, .flags = flags});

	for (size_t i = 0; i < COUNT(sizes); i++) {
		size_t size = sizes[i];
		char *source = patterned(size, i), *copy = blank(size);
		struct op op;

		if (is_initiator(me)) {
			post_write(me, &op, &target, (struct weft_rma){.address = 3}, source, size);
			await(me, &op);
			check_completion(&op, &target, WEFT_WRITTEN, source, size);
		}
		barrier(me);
		if (is_target(me))
			check(is_blank(target.memory, 3) &&
			      has_pattern(target.memory + 3, size, i) &&
			      is_blank(target.memory + 3 + size, 1));
		barrier(me);
		if (is_initiator(me)) {
			post_read(me, &op, &target, (struct weft_rma){.address = 3}, copy, size);
			await(me, &op);
			check_completion(&op, &target, WEFT_READ, copy, size);
			check(has_pattern(copy, size, i) && is_blank(copy + size, 1));
			check_equal(!!strstr(op.done.protocol, "mapped"), is_mapped_path());
		}
		free(source);
		free(copy);
	}
	close_target(me, &target);
}

ACCESS_TEST(every_size_is_written_and_read_by_offset)
{
	write_and_read_each_size(me, READ_WRITE);
}

ACCESS_TEST(every_size_is_written_and_read_by_address)
{
	write_and_read_each_size(me, READ_WRITE | WEFT_REGION_VIRTUAL);
}

static void split(char *buffer, size_t size, struct iovec *iov, uint32_t count, uint64_t *seed)
{
	for (uint32_t i = 0; i < count; i++) {
		size_t length =
			i + 1 == count ? size : random_below(seed, size / 2 + 1) * (i % 3 > 0);

		iov[i] = (struct iovec){buffer, length};
		buffer += length;
		size -= length;
	}
}

ACCESS_TEST(vectors_are_gathered_and_scattered)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	uint64_t seed = test_seed();

	for (size_t i = 0; is_initiator(me) && i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		char *source = patterned(size, i), *copy = blank(size);
		struct iovec iov[WEFT_IOV_MAX];
		struct weft_rma rma = {.iov = iov, .iov_count = i % 2 ? WEFT_IOV_MAX : 3};
		struct op op;

		split(source, size, iov, rma.iov_count, &seed);
		post_write(me, &op, &target, rma, NULL, 0);
		split(copy, size, iov, rma.iov_count, &seed);
		check_ok(await(me, &op));
		post_read(me, &op, &target, rma, NULL, 0);
		check_ok(await(me, &op));
		check(has_pattern(copy, size, i) && is_blank(copy + size, 1));
		free(source);
		free(copy);
	}
	close_target(me, &target);
}

ACCESS_TEST(a_refused_access_fails_alone_and_touches_nothing)
{
	struct weft_region_opts opts = {.length = MIB, .flags = WEFT_REGION_READ};
	struct target readable = open_target(me, opts);

	opts.flags = WEFT_REGION_WRITE | WEFT_REGION_VIRTUAL;
	struct target writable = open_target(me, opts), wrong = writable;
	char *source = patterned(MIB + 1, 1), *copy = blank(MIB + 1);

	wrong.key++;
	/* The second time round, the keys are known. */
	for (int i = 0; is_initiator(me) && i < 4; i++) {
		size_t size = i % 2 ? MIB : 8;

		check_equal(write_at(me, &wrong, 0, source, size), -ENOKEY);
		check_equal(read_at(me, &wrong, 0, copy, size), -ENOKEY);
		check_equal(write_at(me, &readable, 0, source, size), -EACCES);
		check_equal(read_at(me, &writable, 0, copy, size), -EACCES);
		check_equal(write_at(me, &writable, MIB - size + 1, source, size), -ERANGE);
		check_equal(write_at(me, &writable, UINT64_MAX, source, size), -ERANGE);
		check_equal(read_at(me, &readable, MIB - size + 1, copy, size), -ERANGE);
		check_equal(read_at(me, &readable, -(uint64_t)size, copy, size), -ERANGE);
		check_equal(read_at(me, &readable, MIB + 1, copy, 0), -ERANGE);
		check(is_blank(copy, MIB + 1));
		check_ok(read_at(me, &readable, MIB, copy, 0));
		check_ok(write_at(me, &writable, 0, copy, size));
	}
	barrier(me);
	if (is_target(me))
		check(is_blank(readable.memory, MIB + 1) && is_blank(writable.memory, MIB + 1));
	close_target(me, &readable);
	close_target(me, &writable);
	free(source);
	free(copy);
}

static struct weft_completion unasked;

static void keep_unasked(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check(!unasked.flags);
	unasked = *done;
}

static void inject(struct rank *me, const struct weft_rma *rma)
{
	int err;

	while ((err = weft_writemsg(me->endpoint, rma)) == -EAGAIN)
		pump(me, 0);
	check_ok(err);
}

ACCESS_TEST(injects_and_silent_accesses_are_counted_and_only_failures_complete)
{
	enum {
		ROUNDS = 3000
	};
	struct target target =
		open_target(me, (struct weft_region_opts){.length = ROUNDS * WEFT_INJECT_MAX,
							  .flags = READ_WRITE});
	struct weft_counter counter = {0};
	char payload[WEFT_INJECT_MAX], word[8];
	struct iovec iov = {payload, 0};
	struct weft_rma rma = {.iov = &iov,
			       .iov_count = 1,
			       .peer = target.peer,
			       .key = target.key,
			       .flags = WEFT_INJECT,
			       .counter = &counter};
	struct op silent;

	me->on_unasked = keep_unasked;
	for (size_t i = 0; is_initiator(me) && i < ROUNDS; i++) {
		iov.iov_len = i % 100 ? i % 100 : WEFT_INJECT_MAX;
		rma.address = i * WEFT_INJECT_MAX;
		fill_pattern(payload, iov.iov_len, i);
		inject(me, &rma);
		memset(payload, 0, sizeof(payload));
	}
	if (is_initiator(me)) {
		post_read(me, &silent, &target,
			  (struct weft_rma){.flags = WEFT_SILENT | WEFT_FENCE, .counter = &counter},
			  word, sizeof(word));
		check_ok(weft_counter_wait(me->reactor, &counter, ROUNDS + 1, -1));
		check(has_pattern(word, sizeof(word), 0) && !counter.failed);
		check_equal(weft_counter_wait(me->reactor, &counter, ROUNDS + 2, 1), -ETIMEDOUT);

		rma.key++;
		inject(me, &rma);
		check_ok(flush(me, target.peer));
		check(!silent.finished && unasked.flags == WEFT_WRITTEN);
		check_equal(unasked.status, -ENOKEY);
		check_equal(weft_counter_read(&counter).done, ROUNDS + 1);
		check_equal(weft_counter_read(&counter).failed, 1);
	}
	barrier(me);
	for (size_t i = 0; is_target(me) && i < ROUNDS; i++)
		check(has_pattern(target.memory + i * WEFT_INJECT_MAX,
				  i % 100 ? i % 100 : WEFT_INJECT_MAX, i));
	close_target(me, &target);
}

REMOTE_ACCESS_TEST(an_inject_lands_with_no_further_call)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	uint64_t word = 0, value = 42;

	if (is_initiator(me)) {
		check_ok(write_at(me, &target, 0, &word, 8));
		check_ok(weft_inject_write(me->endpoint, target.peer, &value, 8, target.key, 0));
	}
	while (is_target(me) &&
	       __atomic_load_n((uint64_t *)target.memory, __ATOMIC_ACQUIRE) != value)
		pump(me, 1);
	barrier_without_progress(me);
	close_target(me, &target);
}

static struct {
	const char *memory;
	uint64_t seen;
} notices;

/* The imm says where the data is, and is as wide as can be for every other write. */
static void check_notice(struct rank *me, const struct weft_completion *done)
{
	uint32_t offset = (uint32_t)done->imm;

	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	check_equal(done->peer, me->peers[0]);
	check_equal(done->imm >> 32, done->length % 2 ? UINT32_MAX : 0);
	check(has_pattern(notices.memory + offset, done->length, offset));
	notices.seen++;
}

static uint64_t imm_for(uint32_t offset, size_t size)
{
	return (size % 2 ? (uint64_t)UINT32_MAX << 32 : 0) | offset;
}

ACCESS_TEST(a_notice_never_shows_before_its_data)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 4 * BIG, .flags = READ_WRITE});
	struct op ops[2 * COUNT(sizes)], refused;
	char *sources[COUNT(ops)];
	uint32_t offset = 0;

	notices.memory = target.memory;
	me->on_unasked = check_notice;
	barrier_without_progress(me);
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++) {
		size_t size = sizes[i / 2];

		sources[i] = patterned(size, offset);
		post_write(me, &ops[i], &target,
			   (struct weft_rma){.address = offset,
					     .imm = imm_for(offset, size),
					     .flags = WEFT_IMM | (i % 2 ? WEFT_DELIVERED : 0)},
			   sources[i], size);
		offset += (uint32_t)size;
	}
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++) {
		check_ok(await(me, &ops[i]));
		check_equal(ops[i].done.flags, WEFT_WRITTEN | WEFT_IMM);
		free(sources[i]);
	}
	if (is_initiator(me)) {
		post_write(me, &refused, &target,
			   (struct weft_rma){.address = target.size, .flags = WEFT_IMM}, "x", 1);
		check_equal(await(me, &refused), -ERANGE);
	}
	while (is_target(me) && notices.seen < COUNT(ops))
		pump(me, -1);
	close_target(me, &target);
	check(!is_target(me) || notices.seen == COUNT(ops));
}

REMOTE_ACCESS_TEST(notices_that_nobody_takes_hold_their_writer_back)
{
	enum {
		TOTAL = 20000
	};
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	char word[8];
	struct weft_rma rma = {.iov = &(struct iovec){word, 8},
			       .iov_count = 1,
			       .peer = target.peer,
			       .key = target.key,
			       .flags = WEFT_INJECT | WEFT_IMM};
	int sent = 0;

	fill_pattern(word, 8, 0);
	notices.memory = target.memory;
	me->on_unasked = check_notice;
	barrier_without_progress(me);
	if (is_target(me)) {
		while (*shared_word(me) != TOTAL)
			weft_reactor_progress(me->reactor);
		while (notices.seen < TOTAL)
			pump(me, -1);
	} else {
		for (int idle = 0; idle < 100 && sent < TOTAL; idle++) {
			for (; sent < TOTAL && !weft_writemsg(me->endpoint, &rma); idle = 0)
				sent++;
			pump(me, 1);
		}
		check(sent < TOTAL / 2);
		*shared_word(me) = TOTAL;
		for (; sent < TOTAL; sent++)
			inject(me, &rma);
	}
	close_target(me, &target);
}

ACCESS_TEST(a_fence_orders_accesses_to_the_same_bytes)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	char *first = patterned(BIG, 1), *last = patterned(8, 2), *copy = blank(BIG);

	for (int round = 0; is_initiator(me) && round < 4; round++) {
		struct weft_rma tail = {.address = BIG - 8, .flags = round % 2 ? WEFT_FENCE : 0};
		struct op ops[3];

		post_write(me, &ops[0], &target, (struct weft_rma){0}, first, BIG);
		if (!tail.flags)
			check_ok(weft_fence(me->endpoint, round ? WEFT_PEER_ANY : target.peer));
		post_write(me, &ops[1], &target, tail, last, 8);
		post_read(me, &ops[2], &target, (struct weft_rma){.flags = WEFT_FENCE}, copy, BIG);
		for (int i = 0; i < 3; i++)
			check_ok(await(me, &ops[i]));
		check(!memcmp(copy, first, BIG - 8) && !memcmp(copy + BIG - 8, last, 8));
	}
	close_target(me, &target);
	free(first);
	free(last);
	free(copy);
}

RANKS_TEST(a_flush_of_all_peers_covers_each, .ranks = 3)
{
	char *memory = me->id ? blank(BIG) : patterned(BIG, 5);
	struct weft_region_opts opts = {memory, BIG, 7, .flags = READ_WRITE | WEFT_REGION_KEY};
	struct weft_counter counter = {0};
	uint64_t key;

	check_ok(weft_region_register(me->endpoint, &opts, &key));
	check_ok(flush(me, WEFT_PEER_ANY));
	barrier(me);
	for (int rank = 1; !me->id && rank < me->count; rank++)
		check_ok(weft_writemsg(me->endpoint,
				       &(struct weft_rma){.iov = &(struct iovec){memory, BIG},
							  .iov_count = 1,
							  .peer = me->peers[rank],
							  .key = 7,
							  .flags = WEFT_SILENT,
							  .counter = &counter}));
	if (!me->id) {
		check_ok(flush(me, WEFT_PEER_ANY));
		check_equal(counter.done, 2);
	}
	barrier(me);
	check(has_pattern(memory, BIG, 5));
	deregister(me, key);
	free(memory);
}

ACCESS_TEST(a_region_counts_the_accesses_that_change_it)
{
	struct weft_counter counter = {0};
	struct target target = open_target(
		me,
		(struct weft_region_opts){.length = BIG, .flags = READ_WRITE, .counter = &counter});
	char *source = patterned(BIG, 1);
	uint64_t one = 1, old;

	if (is_initiator(me)) {
		struct weft_atomic atomic = {
			.operand = &one, .result = &old, .count = 1, .type = WEFT_UINT64};

		check_ok(apply(me, &target, atomic));
		atomic.op = WEFT_ATOMIC_READ;
		check_ok(apply(me, &target, atomic));
		check_ok(read_at(me, &target, 0, &old, 8));
		check_equal(write_at(me, &target, 1, source, BIG), -ERANGE);
		check_ok(write_at(me, &target, 0, source, 8));
		check_ok(write_at(me, &target, 0, source, BIG));
	}
	if (is_target(me)) {
		check_ok(weft_counter_wait(me->reactor, &counter, 3, -1));
		check(has_pattern(target.memory, BIG, 1));
	}
	close_target(me, &target);
	check(!is_target(me) || counter.done == 3);
	free(source);
}

ACCESS_TEST(a_region_counts_the_accesses_that_only_read_it)
{
	struct weft_counter counter = {0};
	struct target target = open_target(me, (struct weft_region_opts){.length = BIG,
									 .flags = READ_WRITE,
									 .read_counter = &counter});
	char *copy = blank(BIG);
	uint64_t old;

	if (is_initiator(me)) {
		check_ok(write_at(me, &target, 0, copy, 8));
		check_ok(apply(me, &target,
			       (struct weft_atomic){.result = &old,
						    .count = 1,
						    .op = WEFT_ATOMIC_READ,
						    .type = WEFT_UINT64}));
		check_equal(read_at(me, &target, 1, copy, BIG), -ERANGE);
		check_ok(read_at(me, &target, 0, copy, BIG));
	}
	close_target(me, &target);
	check(!is_target(me) || (counter.done == 2 && !counter.failed));
	free(copy);
}

ACCESS_TEST(a_caller_may_insist_on_the_native_path)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	struct weft_rma native = {.flags = WEFT_NATIVE};
	char word[8];
	struct op op;

	if (is_initiator(me)) {
		post_read(me, &op, &target, native, word, 8);
		int status = await(me, &op);

		post_read(me, &op, &target, (struct weft_rma){0}, word, 8);
		check_ok(await(me, &op));
		check_equal(status, strcmp(op.done.protocol, "rma-messages") ? 0 : -EOPNOTSUPP);
		check(!is_mapped_path() || !status);
		native.address = 1;
		post_read(me, &op, &target, native, word, 8);
		check(await(me, &op) == -ERANGE || (status && op.done.status == status));
	}
	close_target(me, &target);
}

RANKS_TEST(a_region_may_span_the_address_space)
{
	static uint64_t word;
	struct weft_region_opts opts = {.length = SIZE_MAX, .flags = READ_WRITE | WEFT_REGION_KEY};
	struct target target = {.peer = me->other, .start = (uintptr_t)&word};

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	barrier(me);
	check_ok(write_at(me, &target, 0, &(uint64_t){(uint64_t)me->id + 1}, 8));
	barrier(me);
	check_equal(word, !me->id + 1);
}

REMOTE_ACCESS_TEST(accesses_pass_messages_that_nobody_receives, .settings = "unexpected_budget=0")
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	char *source = patterned(BIG, 1);

	if (is_initiator(me)) {
		shake_hands(me);
		for (int idle = 0; idle < 20; idle++) {
			while (!weft_inject(me->endpoint, me->other, source, KIB, 1))
				idle = 0;
			pump(me, 1);
		}
		check_ok(write_at(me, &target, 0, source, BIG));
	} else {
		shake_hands(me);
	}
	close_target(me, &target);
	free(source);
}
