/* The life of a region and of an access: keys, deregistration, cancelling, losses and closing. */
#include "access.h"

#define BIG (8 * MIB)

ACCESS_TEST(a_chosen_key_goes_stale_and_can_name_a_new_region)
{
	struct weft_region_opts opts = {.key = UINT64_MAX, .flags = READ_WRITE | WEFT_REGION_KEY};
	char *source = patterned(MIB, 1);

	for (int round = 0; round < 6; round++) {
		size_t size = round % 3 ? 8 : MIB;
		uint64_t unused;

		opts.length = size;
		struct target target = open_target(me, opts);

		check(target.key == UINT64_MAX);
		opts.start = source;
		if (is_target(me))
			check_refused(weft_region_register(me->endpoint, &opts, &unused), -EEXIST,
				      "in use");
		opts.start = NULL;
		for (int i = 0; is_initiator(me) && i < 2; i++)
			check_ok(write_at(me, &target, 0, source, size));
		barrier(me);
		check(!is_target(me) || has_pattern(target.memory, size, 1));
		close_target(me, &target);
		/* Every other time, the initiator does not notice before the key is back. */
		if (is_initiator(me) && round % 2)
			check_equal(write_at(me, &target, 0, source, size), -ENOKEY);
		barrier(me);
	}
	check_refused(weft_region_deregister(me->endpoint, UINT64_MAX, NULL, NULL), -ENOKEY, "key");
	check_equal(stats_of(me).regions, 0);
	free(source);
}

ACCESS_TEST(a_stale_key_misses_a_new_region_in_the_same_place)
{
	char *memory = region_memory(MIB), *source = patterned(MIB, 1);
	struct weft_region_opts opts = {memory, MIB, .flags = READ_WRITE};
	struct target old = open_target(me, opts);

	if (is_initiator(me))
		check_ok(read_at(me, &old, 0, source, MIB));
	fill_pattern(source, MIB, 1);
	close_target(me, &old);
	struct target new = open_target(me, opts);

	if (is_initiator(me)) {
		check(new.key != old.key);
		check_ok(read_at(me, &new, 0, memory, 0));
		check_ok(read_at(me, &new, 0, source + MIB - 1, 1));
		check_equal(write_at(me, &old, 0, source, 8), -ENOKEY);
		check_equal(write_at(me, &old, 0, source, MIB), -ENOKEY);
	}
	close_target(me, &new);
	check(is_blank(memory, MIB));
	free_region_memory(memory);
	free(source);
}

static void write_until_refused(struct rank *me, const struct target *target, const char *source,
				size_t size)
{
	int status;

	while (!(status = write_at(me, target, 0, source, size)))
		continue;
	check_equal(status, -ENOKEY);
}

REMOTE_ACCESS_TEST(nobody_writes_once_a_deregistration_has_completed)
{
	static const size_t sizes[] = {8, 4 * KIB, 200 * KIB, BIG};
	char *source = malloc(BIG), *memory = region_memory(BIG);
	uint64_t seed = test_seed();

	memset(source, 1, BIG);
	for (size_t round = 0; round < 10 * COUNT(sizes); round++) {
		size_t size = sizes[round % COUNT(sizes)];

		memset(memory, 0, size);
		struct target target = open_target(
			me, (struct weft_region_opts){memory, size, .flags = READ_WRITE});

		if (is_initiator(me)) {
			write_until_refused(me, &target, source, size);
		} else {
			while (!*(volatile char *)memory)
				pump(me, 0);
			for (uint64_t turns = random_below(&seed, 200); turns--;)
				pump(me, 0);
			deregister(me, target.key);
			memset(memory, 0, size);
		}
		barrier(me);
		check(!memory[0] && !memcmp(memory, memory + 1, size - 1));
	}
	free_region_memory(memory);
	free(source);
}

ACCESS_TEST(many_regions_are_all_reachable)
{
	enum {
		REGIONS = 1500
	};
	uint64_t *words = region_memory(REGIONS * sizeof(*words));
	struct target target = {.peer = me->peers[me->count > 1]};

	for (uint64_t key = 0; is_target(me) && key < REGIONS; key++) {
		struct weft_region_opts opts = {&words[key], 8, key,
						.flags = READ_WRITE | WEFT_REGION_KEY};

		check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	}
	barrier(me);
	for (uint64_t i = 0; is_initiator(me) && i < 2 * REGIONS; i++) {
		target.key = i % REGIONS;
		check_ok(write_at(me, &target, 0, &i, 8));
	}
	barrier(me);
	for (uint64_t key = 0; is_target(me) && key < REGIONS; key++)
		check_equal(words[key], REGIONS + key);
	/* The close takes the regions with it. */
	check_ok(close_endpoint(me, -1));
	free_region_memory(words);
}

REMOTE_ACCESS_TEST(cancels_and_deadlines_end_accesses_to_a_stopped_target)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	char *copy = blank(BIG);
	uint64_t old;
	struct op first, second, timed, flushed = {0};

	shake_hands(me);
	if (is_initiator(me)) {
		stop_rank(me, 1);
		post_read(me, &first, &target, (struct weft_rma){0}, copy, 8);
		post_read(me, &second, &target, (struct weft_rma){.flags = WEFT_FENCE}, copy, BIG);
		post_atomic(me, &timed, &target,
			    (struct weft_atomic){.result = &old,
						 .count = 1,
						 .op = WEFT_ATOMIC_READ,
						 .type = WEFT_UINT64,
						 .timeout_ms = 5});
		check_ok(weft_flush(me->endpoint, target.peer, &flushed));
		check_equal(await(me, &timed), -ETIMEDOUT);
		check_ok(weft_cancel(me->endpoint, &first, WEFT_UNSTARTED));
		check_ok(weft_cancel(me->endpoint, &second, WEFT_UNSTARTED));
		check_equal(await(me, &second), -ECANCELED);
		check(!first.finished);
		check_ok(weft_cancel(me->endpoint, &first, 0));
		check_equal(await(me, &first), -ECANCELED);
		memset(copy, 7, 8);
		settle(me);
		check(!flushed.finished);
		continue_rank(me, 1);
		check_ok(await(me, &flushed));
		check(copy[0] == 7 && is_blank(copy + 8, BIG - 8));
		check_ok(read_at(me, &target, 0, copy, BIG));
	}
	close_target(me, &target);
	free(copy);
}

ACCESS_TEST(a_cancelled_read_writes_its_buffer_no_more)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	char *copy = malloc(BIG);
	struct op op;

	for (int turns = 0; is_initiator(me) && turns < 12; turns++) {
		post_read(me, &op, &target, (struct weft_rma){0}, copy, BIG);
		for (int i = 0; i < turns * turns && !op.finished; i++)
			pump(me, 0);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check(await(me, &op) == -ECANCELED || !op.done.status);
		fill_pattern(copy, BIG, 3);
		check_ok(flush(me, target.peer));
		check(has_pattern(copy, BIG, 3));
	}
	close_target(me, &target);
	free(copy);
}

REMOTE_ACCESS_TEST(the_death_of_a_target_fails_what_waits_for_it, .may_die = 1 << 1)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	struct weft_counter counter = {0};
	struct op ops[4] = {0};

	shake_hands(me);
	if (is_target(me)) {
		barrier_without_progress(me);
		pause();
	}
	char *source = patterned(BIG, 1);
	struct weft_rma counted = {.counter = &counter};

	barrier_without_progress(me);
	post_write(me, &ops[0], &target, counted, source, 8);
	post_write(me, &ops[1], &target, counted, source, BIG);
	check_ok(weft_flush(me->endpoint, target.peer, &ops[2]));
	check_ok(weft_flush(me->endpoint, WEFT_PEER_ANY, &ops[3]));
	kill_rank(me, 1);
	for (size_t i = 0; i < COUNT(ops); i++)
		check_equal(await(me, &ops[i]), -ECONNRESET);
	check(counter.failed == 2 && !counter.done);
	check_refused(weft_write(me->endpoint, target.peer, source, 8, target.key, 0, NULL),
		      -ECONNRESET, "gone");
	check_ok(flush(me, WEFT_PEER_ANY));
	free(source);
}

REMOTE_ACCESS_TEST(a_close_finishes_its_own_accesses_and_ends_those_of_peers)
{
	char *memory = region_memory(BIG), *source = patterned(BIG, 1);
	struct weft_region_opts opts = {memory, BIG, 1, .flags = READ_WRITE | WEFT_REGION_KEY};
	struct target target = {.peer = me->other};
	struct op op;
	int status;

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	barrier(me);
	if (me->id) {
		while (is_blank(memory, 8))
			pump(me, 0);
		post_write(me, &op, &target, (struct weft_rma){0}, source, BIG);
		check_ok(close_endpoint(me, -1));
		check(op.finished && !op.done.status);
		fill_pattern(memory, BIG, 2);
	} else {
		do {
			op = (struct op){0};
			status = weft_write(me->endpoint, me->other, source, BIG, 1, 0, &op);
		} while (!status && !(status = await(me, &op)));
		check(status == -ESHUTDOWN || status == -ENOKEY);
	}
	barrier(me);
	check(has_pattern(memory, BIG, me->id ? 2 : 1));
	if (!me->id)
		deregister(me, 1);
	free_region_memory(memory);
	free(source);
}

REMOTE_ACCESS_TEST(accesses_go_on_after_the_address_is_removed_and_inserted_again)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});
	char *source = patterned(BIG, 1);
	struct op op;

	for (int round = 0; is_initiator(me) && round < 3; round++) {
		check_ok(write_at(me, &target, 0, source, BIG));
		post_write(me, &op, &target, (struct weft_rma){0}, source, BIG);
		check_ok(weft_table_remove(me->table, target.peer));
		check_equal(weft_write(me->endpoint, target.peer, source, 8, target.key, 0, NULL),
			    -ENOENT);
		check(await(me, &op) == -ECONNABORTED || !op.done.status);
		target.peer = insert_rank(me, 1);
	}
	barrier(me);
	check(!is_target(me) || has_pattern(target.memory, BIG, 1));
	close_target(me, &target);
	free(source);
}
