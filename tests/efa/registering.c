/* Large memory is registered in slices: within the devices' limits, and a little in each turn. */
#include <sys/wait.h>

#include "simulated.h"

#define HUGE (160 * MIB)
#define SLICE (32 * MIB)

static uint64_t add_region(struct rank *me, void *start, uint32_t flags)
{
	uint64_t key;

	check_ok(weft_region_register(
		me->endpoint, &(struct weft_region_opts){start, HUGE, .flags = flags}, &key));
	return key;
}

static long long own(struct rank *me, const char *name)
{
	char full[64];

	snprintf(full, sizeof(full), "%s:%d:0", name, host_of(me->id));
	return counted(full);
}

/* One turn, which must have registered or deregistered no more than a few slices. */
static void take_turn(struct rank *me)
{
	long long live = own(me, "live-registrations");

	check(weft_reactor_progress(me->reactor) >= 0);
	check(llabs(own(me, "live-registrations") - live) <= 2);
}

RANKS_TEST(a_pinned_region_is_registered_ahead_over_several_turns, .ranks = 1)
{
	char *memory = blank(HUGE);
	long long before = own(me, "live-registrations");
	uint64_t key = add_region(me, memory, READ_WRITE | WEFT_REGION_PINNED);
	struct op op = {0};

	check(stats_of(me).registering_bytes >= HUGE - SLICE);
	while (stats_of(me).registering_bytes)
		take_turn(me);
	check_equal(own(me, "live-registrations") - before, HUGE / SLICE);
	check_ok(weft_region_deregister(me->endpoint, key, NULL, &op));
	check(own(me, "live-registrations") > before);
	check_ok(await(me, &op));
	check_equal(own(me, "live-registrations"), before);
	free(memory);
}

RANKS_TEST(a_region_can_go_while_it_is_being_registered, .ranks = 1)
{
	char *memory = blank(HUGE);
	long long before = own(me, "live-registrations");

	deregister(me, add_region(me, memory, WEFT_REGION_PINNED));
	check_equal(stats_of(me).registering_bytes, 0);
	check_equal(own(me, "live-registrations"), before);
	add_region(me, memory, WEFT_REGION_PINNED);
	check_ok(close_endpoint(me, -1));
	check_equal(own(me, "live-registrations"), 0);
	free(memory);
}

static void limit_pages(struct rank *me)
{
	(void)me;
	set_device("MAX_MR_PAGES", (long)(2 * SLICE / 4096));
}

RANKS_TEST(a_region_past_the_page_limit_keeps_rdma, .before_open = limit_pages)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = HUGE, .flags = READ_WRITE});
	char *copy = blank(HUGE);
	struct op op;

	if (is_target(me))
		fill_pattern(target.memory, HUGE, 1);
	barrier(me);
	if (is_initiator(me)) {
		post_read(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, copy, HUGE);
		check_ok(await(me, &op));
		check(has_pattern(copy, HUGE, 1));
		/* One request reaches across the edge of a slice. */
		char *edge = blank(SMALL);

		post_read(me, &op, &target, (struct weft_rma){.address = 3 * SLICE - 1}, edge,
			  SMALL);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "efa-rdma-read");
		check_ok(memcmp(edge, copy + 3 * SLICE - 1, SMALL));
		free(edge);
	}
	close_target(me, &target);
	free(copy);
}

static void fill_device(struct rank *me)
{
	if (me->id == 1)
		set_device("MAX_PAGES", (long)(3 * SLICE / 4096));
}

RANKS_TEST(a_device_that_fills_up_half_way_gives_a_slower_path_and_says_so,
	   .before_open = fill_device)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = HUGE, .flags = READ_WRITE});
	char *buffer = patterned(HUGE, 1);
	struct op op;

	if (is_initiator(me)) {
		post_write(me, &op, &target, (struct weft_rma){.address = HUGE - MIB}, buffer, MIB);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "rma-messages");
	}
	close_target(me, &target);
	check_text(pass(me, 4 * SLICE, 1), "efa-read");
	if (me->id)
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, 4 * SLICE);
	else
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, MIB);
	check_equal(await(me, &op), me->id ? 0 : -EMSGSIZE);
	check_text(op.done.protocol, "efa-long");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "copying, since we cannot register");
	free(buffer);
}

RANKS_TEST(a_buffer_in_a_region_that_was_refused_ahead_is_copied_with_a_reason,
	   .before_open = fill_device)
{
	char *memory = patterned(HUGE, 1);
	uint64_t key = add_region(me, memory, WEFT_REGION_PINNED);
	struct op op;

	while (stats_of(me).registering_bytes)
		take_turn(me);
	shake_hands(me);
	me->id ? post_send(me, &op, (struct weft_msg){.peer = me->other}, memory + 4 * SLICE,
			   100000)
	       : post_recv(me, &op, (struct weft_msg){.peer = me->other}, memory, 100000);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-long");
	if (me->id) {
		check_mentions(info_of(me, me->other).reasons, "copying, since we cannot register");
		check_mentions(me->log, "cannot register");
	}
	deregister(me, key);
	free(memory);
}

RANKS_TEST(a_huge_send_holds_up_no_later_message_while_it_is_registered)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	struct op op;

	shake_hands(me);
	if (!me->id) {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, HUGE);
		check_ok(weft_inject(me->endpoint, me->other, NULL, 0, 2));
		check(stats_of(me).registering_bytes > 0);
	} else {
		receive_pattern(me, me->other, 0, 2);
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, HUGE);
	}
	barrier_without_progress(me);
	while (stats_of(me).registering_bytes)
		take_turn(me);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-read");
	check(has_pattern(buffer, HUGE, 1));
	free(buffer);
}

RANKS_TEST(a_child_that_is_forked_after_the_completion_has_the_buffer)
{
	char *buffer = me->id ? blank(HUGE) : patterned(HUGE, 1);
	struct op op;
	int verdict;

	me->id ? post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE)
	       : post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE);
	check_ok(await(me, &op));
	pid_t child = fork();

	if (!child)
		_exit(!has_pattern(buffer, HUGE, 1));
	check_equal(waitpid(child, &verdict, 0), child);
	check_equal(verdict, 0);
	free(buffer);
}

RANKS_TEST(sends_that_each_fit_a_slice_need_no_progress_of_their_sender)
{
	char *buffer = patterned(4 * MIB, 1);
	struct op ops[20];

	shake_hands(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1}, buffer,
			  4 * MIB);
	for (size_t i = 0; me->id && i < COUNT(ops); i++)
		receive_pattern(me, me->other, 4 * MIB, 1);
	barrier_without_progress(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	free(buffer);
}

static int canceller;

static void cancel_early(struct rank *me)
{
	char *buffer = blank(HUGE);
	struct op op;

	shake_hands(me);
	long long before = own(me, "live-registrations");

	if (me->id) {
		await_unexpected(me, 1);
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE);
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, HUGE);
	}
	barrier_without_progress(me);
	if (me->id == canceller)
		check_ok(weft_cancel(me->endpoint, &op, 0));
	check_equal(await(me, &op), -ECANCELED);
	free(buffer);
	check_equal(stats_of(me).registering_bytes, 0);
	while (own(me, "live-registrations") > before)
		pump(me, 1);
	pass(me, LARGE, 1);
}

TEST(either_side_can_cancel_a_message_that_is_being_registered)
{
	for (canceller = 0; canceller < 2; canceller++)
		run_ranks(cancel_early, (struct plan){0});
}

RANKS_TEST(a_lookup_that_waits_is_answered_when_its_region_goes)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = HUGE, .flags = READ_WRITE});
	uint64_t word;
	struct op op;

	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_read(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, &word, 8);
		check_equal(await(me, &op), -ENOKEY);
	} else {
		while (!stats_of(me).registering_bytes)
			take_turn(me);
		deregister(me, target.key);
		free_region_memory(target.memory);
	}
	barrier(me);
}
