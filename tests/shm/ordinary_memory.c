/* RMA on a local peer's ordinary memory, which the target may help with and need not. */
#include "pages.h"
#include "trap.h"

#define SIZE (8 * MIB)
#define ACCESSES 2000
/* A batch of this size is all left to the target, which fetches it for itself. */
#define FETCHED (128 * KIB)

static int notices;

static void count_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check(done->flags & WEFT_NOTIFIED);
	notices++;
}

/* Afterwards the key is known, and the target counts as polling, though it has stopped. */
static struct target open_known_target(struct rank *me)
{
	shake_hands(me);
	if (!agree(me, info_of(me, me->other).self_copy & WEFT_COPY_WRITE))
		skip_ranks("this host forbids single copy");
	struct target target =
		open_target(me, (struct weft_region_opts){.length = SIZE, .flags = READ_WRITE});

	me->on_unasked = count_notice;
	if (is_initiator(me))
		check_ok(read_at(me, &target, 0, &(char){0}, 1));
	barrier(me);
	pump(me, 0);
	barrier_without_progress(me);
	return target;
}

static void access_all(struct rank *me, const struct target *target, bool writing, char *buffer,
		       size_t size, size_t count, uint32_t flags)
{
	static struct op ops[ACCESSES];

	for (size_t i = 0; i < count; i++) {
		struct iovec halves[] = {{buffer + i * size, size / 2},
					 {buffer + i * size + size / 2, size - size / 2}};
		struct weft_rma rma = {halves, 2, .address = i * size, .flags = flags};

		writing ? post_write(me, &ops[i], target, rma, NULL, 0)
			: post_read(me, &ops[i], target, rma, NULL, 0);
	}
	check_ok(flush(me, target->peer));
	for (size_t i = 0; i < count; i++) {
		check_ok(await(me, &ops[i]));
		check_text(ops[i].done.protocol, "shm-iov");
	}
}

RANKS_TEST(reads_and_writes_complete_while_the_target_computes)
{
	static const size_t sizes[] = {1, 100, 4097, 70000, SIZE};

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		struct target target = open_known_target(me);
		size_t size = sizes[i / 2], count = SIZE / size < ACCESSES ? SIZE / size : ACCESSES;
		char *data = patterned(size * count, i), *back = blank(size * count);

		if (is_initiator(me)) {
			access_all(me, &target, true, data, size, count, i % 2 ? WEFT_MORE : 0);
			access_all(me, &target, false, back, size, count, i % 2 ? WEFT_MORE : 0);
			check(has_pattern(back, size * count, i));
		}
		barrier_without_progress(me);
		/* What was taken back from the target does not land once it polls again. */
		if (is_target(me)) {
			check(has_pattern(target.memory, size * count, i));
			fill_pattern(target.memory, SIZE, 99);
			settle(me);
			check(has_pattern(target.memory, SIZE, 99));
		}
		close_target(me, &target);
		free(data);
		free(back);
	}
}

RANKS_TEST(help_does_not_pass_for_the_lack_of_a_native_path)
{
	struct target target = open_known_target(me);
	struct op op;

	for (int i = 0; is_initiator(me) && i < ACCESSES; i++) {
		post_read(me, &op, &target, (struct weft_rma){0}, &(char){0}, 1);
		check_ok(await(me, &op));
		if (strcmp(op.done.protocol, "shm-iov") != 0)
			check_text(op.done.protocol, "shm-helped");
	}
	close_target(me, &target);
}

RANKS_TEST(injects_land_and_each_notice_comes_once)
{
	struct target target = open_known_target(me);
	uint64_t word = 7;
	struct op op;

	if (is_initiator(me)) {
		check_ok(weft_inject_write(me->endpoint, target.peer, &word, 8, target.key, 0));
		word = 8;
		post_write(me, &op, &target, (struct weft_rma){.address = 8, .flags = WEFT_IMM},
			   &word, 8);
		check_ok(await(me, &op));
		check_ok(flush(me, target.peer));
	}
	barrier_without_progress(me);
	check(!is_target(me) || !memcmp(target.memory, (uint64_t[]){7, 8}, 16));
	settle(me);
	check_equal(notices, is_target(me));
	close_target(me, &target);
}

RANKS_TEST(an_inject_that_is_taken_back_lands_in_that_very_turn)
{
	struct target target = open_known_target(me);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){.address = 8, .flags = WEFT_MORE},
			   "x", 1);
		check_ok(weft_inject_write(me->endpoint, target.peer, "flag", 5, target.key, 0));
		pump(me, 0);
		usleep(1000);
		pump(me, 0);
	}
	barrier_without_progress(me);
	if (is_target(me))
		check_text(target.memory, "flag");
	barrier_without_progress(me);
	check(is_target(me) || !await(me, &op));
	close_target(me, &target);
}

RANKS_TEST(an_inject_passes_a_ring_that_is_full_of_messages)
{
	struct target target = open_known_target(me);

	while (is_initiator(me) && !weft_inject(me->endpoint, target.peer, NULL, 0, 1))
		continue;
	if (is_initiator(me))
		check_ok(weft_inject_write(me->endpoint, target.peer, "flag", 5, target.key, 0));
	barrier_without_progress(me);
	if (is_target(me))
		check_text(target.memory, "flag");
	close_target(me, &target);
}

RANKS_TEST(requests_that_were_taken_back_hold_up_no_send_and_no_close)
{
	struct target target = open_known_target(me);
	char *data = patterned(ACCESSES, 1);

	if (is_initiator(me)) {
		access_all(me, &target, true, data, 1, ACCESSES, 0);
		send_pattern(me, target.peer, 8, 1);
		check_ok(close_endpoint(me, -1));
	}
	barrier_without_progress(me);
	if (is_target(me)) {
		check(has_pattern(target.memory, ACCESSES, 1));
		receive_pattern(me, me->other, 8, 1);
		deregister(me, target.key);
		free_region_memory(target.memory);
	}
	free(data);
}

RANKS_TEST(a_bad_access_fails_alone_and_without_the_target)
{
	struct target target = open_known_target(me);
	char *nowhere = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct op op;

	if (is_initiator(me)) {
		check_equal(write_at(me, &target, SIZE, "x", 1), -ERANGE);
		post_read(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, nowhere, 1);
		check_equal(await(me, &op), -EFAULT);
		check_ok(write_at(me, &target, 0, "x", 1));
	}
	barrier_without_progress(me);
	check_ok(munmap(nowhere, 1));
	close_target(me, &target);
}

RANKS_TEST(a_write_that_was_taken_back_counts_as_started)
{
	struct target target = open_known_target(me);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){.flags = WEFT_MORE}, "x", 1);
		while (!op.finished) {
			check_ok(weft_cancel(me->endpoint, &op, WEFT_UNSTARTED));
			pump(me, 0);
		}
		check_ok(op.done.status);
	}
	barrier_without_progress(me);
	close_target(me, &target);
}

RANKS_TEST(a_native_write_has_landed_when_its_post_returns)
{
	struct target target = open_known_target(me);
	struct op op;

	if (is_initiator(me))
		post_write(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, "native", 7);
	barrier_without_progress(me);
	if (is_target(me))
		check_text(target.memory, "native");
	barrier_without_progress(me);
	check(is_target(me) || !await(me, &op));
	close_target(me, &target);
}

RANKS_TEST(a_cancelled_write_never_lands_after_a_flush)
{
	struct target target = open_known_target(me);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){0}, "late", 5);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
		check_ok(flush(me, target.peer));
	}
	barrier_without_progress(me);
	settle(me);
	check(!is_target(me) || is_blank(target.memory, SIZE));
	close_target(me, &target);
}

RANKS_TEST(a_write_whose_reply_is_held_up_is_not_made_again)
{
	struct target target = open_known_target(me);
	uint64_t fillers = 0;
	struct op op;

	if (is_initiator(me))
		post_write(me, &op, &target, (struct weft_rma){.flags = WEFT_IMM}, "flag", 5);
	if (is_target(me)) {
		while (!weft_inject(me->endpoint, me->other, NULL, 0, 1))
			fillers++;
		while (!notices)
			pump(me, 0);
		check_text(target.memory, "flag");
		memcpy(target.memory, "seen", 5);
	}
	barrier_without_progress(me);
	check(is_target(me) || !await(me, &op));
	barrier_without_progress(me);
	settle(me);
	if (is_target(me)) {
		check(fillers && notices == 1);
		check_text(target.memory, "seen");
	}
	close_target(me, &target);
}

static void let_the_initiator_wait(struct rank *me)
{
	barrier_without_progress(me);
	barrier_without_progress(me);
}

RANKS_TEST(a_write_waits_asleep_for_a_target_that_is_stopped_in_the_middle_of_it)
{
	struct target target = open_known_target(me);
	char *data = patterned(200 * KIB, 1);
	int timeout = 0;
	struct op op;

	if (is_target(me)) {
		set_trap(me, target.memory, let_the_initiator_wait);
		while (trap.page)
			pump(me, 0);
	} else {
		post_write(me, &op, &target, (struct weft_rma){0}, data, 200 * KIB);
		barrier_without_progress(me);
		for (; !timeout; pump(me, 0))
			check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
		check(!op.finished);
		barrier_without_progress(me);
		check_ok(await(me, &op));
	}
	barrier_without_progress(me);
	check(!is_target(me) || has_pattern(target.memory, 200 * KIB, 1));
	close_target(me, &target);
	free(data);
}

static void post_segment(struct rank *me, struct op *op, const struct target *target, char *data,
			 size_t size)
{
	post_batch(me, op, target, (struct weft_rma){0},
		   &(struct weft_batch_opts){1, &(struct weft_segment){data, 0, size}}, true);
}

RANKS_TEST(a_batch_that_was_given_up_takes_nothing_more_from_its_buffers)
{
	struct target target = open_known_target(me);
	char *data = patterned(FETCHED, 1);
	struct op op;

	if (is_initiator(me)) {
		post_segment(me, &op, &target, data, FETCHED);
		check_ok(weft_peer_drop(me->endpoint, target.peer));
		check_equal(await(me, &op), -ENOTRECOVERABLE);
		fill_pattern(data, FETCHED, 2);
	}
	barrier_without_progress(me);
	settle(me);
	barrier_without_progress(me);
	if (is_target(me)) {
		check(is_blank(target.memory, SIZE));
		deregister(me, target.key);
		free_region_memory(target.memory);
	}
	free(data);
}

static void carry_on(struct rank *me)
{
	(void)me;
}

RANKS_TEST(a_batch_lands_where_only_the_target_itself_can_write)
{
	struct target target = open_known_target(me);
	char *data = patterned(FETCHED, 1);
	struct op op;

	if (is_target(me))
		set_trap(me, target.memory + FETCHED / 2, carry_on);
	barrier_without_progress(me);
	if (is_initiator(me))
		post_segment(me, &op, &target, data, FETCHED);
	barrier_without_progress(me);
	if (is_target(me))
		settle(me);
	barrier_without_progress(me);
	check(is_target(me) || !await(me, &op));
	barrier(me);
	check(!is_target(me) || has_pattern(target.memory, FETCHED, 1));
	close_target(me, &target);
	free(data);
}

static void register_again_under_a_batch(struct rank *me)
{
	struct target target = open_known_target(me);
	size_t size = 3 * FETCHED;
	char *data = patterned(size, 1), *second = blank(size);
	struct weft_region_opts again = {second, size, target.key,
					 .flags = READ_WRITE | WEFT_REGION_KEY};
	struct op op = {0};

	if (is_initiator(me)) {
		post_segment(me, &op, &target, data, size);
		/* In the second turn it copies what the target has not been asked for. */
		pump(me, 0);
		pump(me, 0);
	}
	barrier_without_progress(me);
	if (is_target(me)) {
		for (int i = 0; i < 100; i++)
			check_ok(weft_inject(me->endpoint, me->other, NULL, 0, 1));
		check_ok(weft_region_deregister(me->endpoint, target.key, NULL, &op));
		check_ok(weft_region_register(me->endpoint, &again, &target.key));
		settle(me);
	}
	barrier_without_progress(me);
	check_ok(await(me, &op));
	barrier(me);
	check(!is_target(me) || has_pattern(second, size, 1) ||
	      has_pattern(target.memory, size, 1));
	close_target(me, &target);
	free(data);
	free(second);
}

/* An initiator that is held up between its turns makes the whole batch in the first region. */
RANKS_TEST(a_batch_whose_replies_are_held_up_is_not_split_between_two_regions_of_one_key)
{
	for (int round = 0; round < 4; round++)
		register_again_under_a_batch(me);
}

RANKS_TEST(nothing_touches_a_region_after_its_deregistration)
{
	static const uint32_t flags[] = {0, WEFT_NATIVE, WEFT_MORE};
	struct op op;

	for (size_t i = 0; i < COUNT(flags); i++) {
		struct target target = open_known_target(me);

		if (is_target(me))
			deregister(me, target.key);
		barrier_without_progress(me);
		if (is_initiator(me)) {
			post_write(me, &op, &target, (struct weft_rma){.flags = flags[i]}, "x", 1);
			settle(me);
		}
		barrier_without_progress(me);
		if (is_initiator(me))
			check_equal(await(me, &op), -ENOKEY);
		barrier(me);
		check(!is_target(me) || is_blank(target.memory, SIZE));
		free_region_memory(target.memory);
	}
}

static void keep_rank_1_to_itself(struct rank *me)
{
	if (me->id)
		add_setting(me, "single_copy=off");
}

RANKS_TEST(a_target_with_single_copy_off_is_reached_by_messages,
	   .before_open = keep_rank_1_to_itself)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = SIZE, .flags = READ_WRITE});
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, "x", 1);
		check_equal(await(me, &op), -EOPNOTSUPP);
		check_ok(write_at(me, &target, 0, "x", 1));
		check_mentions(info_of(me, me->other).reasons, "goes by messages");
	}
	close_target(me, &target);
}
