/* Loads and stores in a peer's memory: they need nothing of it, and it can take the memory back. */
#include <signal.h>
#include <sys/mman.h>

#include "access.h"

#define BIG (8 * MIB)

static void use_mappable_memory(struct rank *me)
{
	setup.mapped = true;
	open_heap(me);
}

#define MAPPED_TEST(name, ...) RANKS_TEST(name, .before_open = use_mappable_memory, __VA_ARGS__)

static struct target open_and_touch(struct rank *me)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = BIG, .flags = READ_WRITE});

	if (is_initiator(me))
		check_ok(write_at(me, &target, 0, &(uint64_t){0}, 8));
	barrier(me);
	return target;
}

static void use_a_stopped_target(struct rank *me)
{
	struct target targets[] = {open_and_touch(me), open_and_touch(me)};
	char *source = patterned(BIG, 1), *copy = blank(BIG);
	uint64_t old;

	if (is_initiator(me))
		stop_rank(me, 1);
	for (uint64_t i = 0; is_initiator(me) && i < 8; i++) {
		struct target *target = &targets[i / 2 % 2];
		struct op op = {0};

		check_ok(weft_fetch_add(me->endpoint, target->peer, 5, &old, target->key, 0, &op));
		check_ok(await(me, &op));
		check_text(op.done.protocol, "shm-mapped");
		check_equal(old, 5 * (i / 4 * 2 + i % 2));
		check_ok(weft_inject_write(me->endpoint, target->peer, source, 9, target->key, 8));
		check_ok(flush(me, target->peer));
		check_ok(write_at(me, target, 64, source, BIG - 64));
		check_ok(read_at(me, target, 64, copy, BIG - 64));
		check(has_pattern(copy, BIG - 64, 1));
	}
	if (is_initiator(me))
		continue_rank(me, 1);
	close_target(me, &targets[0]);
	close_target(me, &targets[1]);
	while (stats_of(me).mappings)
		pump(me, 1);
	barrier(me);
	free(source);
	free(copy);
}

MAPPED_TEST(after_the_first_access_the_target_may_be_stopped)
{
	use_a_stopped_target(me);
}

MAPPED_TEST(the_target_may_be_stopped_when_mappings_are_evicted, .settings = "ipc_cache_entries=1")
{
	use_a_stopped_target(me);
}

MAPPED_TEST(the_target_may_be_stopped_with_caching_off, .settings = "ipc_cache_entries=0")
{
	use_a_stopped_target(me);
}

static struct {
	char *page;
	size_t size;
} trap;

/* The first touch of the page stops the process in the middle of its copy. */
static void stop_here(int signal)
{
	(void)signal;
	raise(SIGSTOP);
	mprotect(trap.page, trap.size, PROT_READ | PROT_WRITE);
}

static void set_trap(char *page)
{
	trap.page = page;
	trap.size = (size_t)getpagesize();
	check_ok(mprotect(page, trap.size, PROT_NONE));
	check_ok(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stop_here}, NULL));
}

static char *zeros(size_t size)
{
	void *memory;

	check_ok(weft_mem_alloc(size, &memory));
	return memory;
}

static void write_through_trap(struct rank *me, const struct target *target)
{
	struct op op = {0};

	set_trap(zeros(MIB));
	check_ok(weft_write(me->endpoint, target->peer, trap.page, 8, target->key, 8, &op));
	check_ok(await(me, &op));
}

static void check_waits(struct rank *me, const struct op *op, const struct target *target)
{
	settle(me);
	check(!op->finished && is_blank(target->memory + 8, 8));
}

static void count_deregistrations(const char *line, void *count)
{
	*(int *)count += strstr(line, "deregistration of") != NULL;
}

MAPPED_TEST(a_deregistration_waits_for_an_access_that_is_under_way)
{
	struct target target = open_and_touch(me), other = open_and_touch(me);
	struct op op = {0};

	if (is_initiator(me)) {
		write_through_trap(me, &target);
		check_equal(write_at(me, &target, 0, "x", 1), -ENOKEY);
		return;
	}
	await_stop(me, 0);
	check_ok(weft_region_deregister(me->endpoint, target.key, NULL, &op));
	deregister(me, other.key);
	check_waits(me, &op, &target);
	check_equal(stats_of(me).regions, 1);
	int dumped = 0;

	check_ok(weft_endpoint_dump(me->endpoint, count_deregistrations, &dumped));
	check_equal(dumped, 1);
	continue_rank(me, 0);
	check_ok(await(me, &op));
	check(!target.memory[8] && !stats_of(me).regions);
}

MAPPED_TEST(a_close_waits_for_an_access_that_is_under_way)
{
	struct target target = open_and_touch(me);
	struct op op = {0};

	if (is_initiator(me)) {
		write_through_trap(me, &target);
		return;
	}
	await_stop(me, 0);
	check_ok(weft_endpoint_close(me->endpoint, 0, &op));
	check_waits(me, &op, &target);
	continue_rank(me, 0);
	check_ok(await(me, &op));
	check(!target.memory[8]);
}

MAPPED_TEST(a_peer_that_dies_in_mid_access_holds_nothing_up, .may_die = 1 << 0)
{
	struct target target = open_and_touch(me);
	struct op op = {0};

	if (is_initiator(me))
		write_through_trap(me, &target);
	await_stop(me, 0);
	check_ok(weft_region_deregister(me->endpoint, target.key, NULL, &op));
	check_waits(me, &op, &target);
	kill_rank(me, 0);
	check_ok(await(me, &op));
}

MAPPED_TEST(an_initiator_that_is_idle_between_slices_holds_nothing_up)
{
	struct target target = open_and_touch(me);
	char *source = patterned(BIG, 1);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){0}, source, BIG);
		pump(me, 0);
		check(!op.finished);
	}
	barrier_without_progress(me);
	if (is_target(me)) {
		deregister(me, target.key);
		check(has_pattern(target.memory, 8, 1) && is_blank(target.memory + MIB, BIG - MIB));
	}
	barrier_without_progress(me);
	check(is_target(me) || await(me, &op) == -ENOKEY);
	barrier(me);
	check(is_initiator(me) || is_blank(target.memory + MIB, BIG - MIB));
	free(source);
}

MAPPED_TEST(a_send_that_is_cancelled_during_the_last_slice_is_not_delivered)
{
	size_t size = 32 * KIB;
	char *buffer = zeros(MIB);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	if (me->id) {
		set_trap(buffer);
		post_recv(me, &op, msg, buffer, size);
	} else {
		post_send(me, &op, msg, buffer, size);
		await_stop(me, 1);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		await(me, &op);
		memset(buffer, 1, size);
		continue_rank(me, 1);
	}
	check_equal(await(me, &op), -ECANCELED);
}

MAPPED_TEST(a_cancelled_receive_waits_for_the_slice_that_its_sender_is_writing)
{
	char *buffer = zeros(BIG);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	if (!me->id) {
		set_trap(buffer + BIG - getpagesize());
		post_send(me, &op, msg, buffer, BIG);
		check_equal(await(me, &op), -ECANCELED);
		return;
	}
	await_unexpected(me, 1);
	post_recv(me, &op, msg, buffer, BIG);
	await_stop(me, 0);
	check_ok(weft_cancel(me->endpoint, &op, 0));
	settle(me);
	check(!op.finished);
	continue_rank(me, 0);
	check_equal(await(me, &op), -ECANCELED);
}

RANKS_TEST(the_reason_for_going_by_messages_can_be_queried, .settings = "single_copy=off",
	   .before_open = open_heap)
{
	struct target target = open_and_touch(me);

	check_mentions(info_of(me, me->other).reasons, "by messages");
	if (is_target(me))
		check_mentions(info_of(me, me->other).reasons, "weft_mem_alloc()");
	close_target(me, &target);
}

MAPPED_TEST(a_pointer_reaches_the_region_and_outlives_it, .settings = "ipc_cache_entries=0")
{
	struct target target = open_and_touch(me);
	struct weft_mapping *mappings[2];
	char *start = NULL;

	for (int i = 0; is_initiator(me) && i < 2; i++)
		check_ok(weft_region_map(me->endpoint, target.peer, target.key, (void **)&start,
					 &mappings[i]));
	if (is_initiator(me)) {
		check_ok(weft_region_unmap(me->endpoint, mappings[0]));
		check_ok(weft_cache_flush(me->endpoint));
		fill_pattern(start, BIG, 1);
	}
	barrier(me);
	check(!is_target(me) || has_pattern(target.memory, BIG, 1));
	close_target(me, &target);
	check(!is_initiator(me) || start);
	if (start) {
		check_ok(weft_table_remove(weft_endpoint_table(me->endpoint), target.peer));
		pump(me, 10);
		/* The endpoint's close is to free this one. */
		check_equal(stats_of(me).mappings, 1);
		memset(start, 0, BIG);
	}
}

MAPPED_TEST(a_pointer_is_refused_with_the_reason)
{
	static char ordinary[8];
	static const struct {
		struct weft_region_opts opts;
		int status;
		const char *reason;
	} cases[] = {{{NULL, 8, .flags = WEFT_REGION_READ}, -EACCES, "both"},
		     {{ordinary, 8, .flags = READ_WRITE}, -EOPNOTSUPP, "not mappable"},
		     {{NULL, 8, .flags = READ_WRITE}, -ENOKEY, "deregistered"}};
	struct weft_mapping *mapping;
	void *start;

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct target target = open_target(me, cases[i].opts);

		if (is_initiator(me)) {
			check_refused(weft_region_map(me->endpoint, target.peer, target.key, &start,
						      &mapping),
				      -EAGAIN, "no access");
			check_ok(read_at(me, &target, 0, &start, 8));
		}
		if (cases[i].status == -ENOKEY)
			close_target(me, &target);
		if (is_initiator(me))
			check_refused(weft_region_map(me->endpoint, target.peer, target.key, &start,
						      &mapping),
				      cases[i].status, cases[i].reason);
		if (cases[i].status != -ENOKEY)
			close_target(me, &target);
	}
}

RANKS_TEST(no_pointer_is_promised_for_a_peer_that_cannot_give_one, .settings = "transports=tcp")
{
	struct weft_mapping *mapping;
	void *start;

	check_refused(weft_region_map(me->endpoint, 77, 1, &start, &mapping), -ENOENT, "peer");
	shake_hands(me);
	check_refused(weft_region_map(me->endpoint, me->other, 1, &start, &mapping), -EOPNOTSUPP,
		      "shared memory");
	barrier(me);
	if (me->id) {
		check_ok(close_endpoint(me, 1000));
		return;
	}
	while (info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
	check_refused(weft_region_map(me->endpoint, me->other, 1, &start, &mapping),
		      info_of(me, me->other).status, "gone");
}
