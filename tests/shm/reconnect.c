/* A link that is over never takes effect after a later one, nor ends it. */
#include <sys/resource.h>

#include "access.h"

#define STRANGERS 40

/* More callers than the target accepts in a turn, so later hellos wait behind them. */
static struct weft_reactor *fill_backlog(struct rank *me)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *stranger;

	check_ok(
		weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings}, &reactor));
	for (int i = 0; i < STRANGERS; i++) {
		check_ok(weft_endpoint_open(
			reactor, &(struct weft_endpoint_opts){.table = me->table}, &stranger));
		check_ok(weft_recv(stranger, me->other, NULL, 0, 0, 0, NULL));
	}
	return reactor;
}

static void drop_other(struct rank *me)
{
	check_ok(weft_peer_drop(me->endpoint, me->other));
	settle(me);
}

RANKS_TEST(a_failed_write_does_not_overwrite_a_later_one)
{
	struct target target = open_target(
		me, (struct weft_region_opts){.length = sizeof("new"), .flags = READ_WRITE});
	struct op old, new;

	barrier_without_progress(me);
	if (is_target(me)) {
		barrier_without_progress(me);
		send_pattern(me, me->other, 8, 1);
		barrier_without_progress(me);
		barrier_without_progress(me);
		barrier(me);
		check_text(target.memory, "new");
	} else {
		struct weft_reactor *strangers = fill_backlog(me);

		post_write(me, &old, &target, (struct weft_rma){0}, "old", sizeof("old"));
		drop_other(me);
		check_equal(await(me, &old), -ECONNABORTED);
		barrier_without_progress(me);
		barrier_without_progress(me);
		receive_pattern(me, WEFT_PEER_ANY, 8, 1);
		post_write(me, &new, &target, (struct weft_rma){0}, "new", sizeof("new"));
		barrier_without_progress(me);
		check_ok(await(me, &new));
		check_ok(weft_reactor_close(strangers));
		barrier(me);
	}
	close_target(me, &target);
}

static void check_next_message(struct rank *me, size_t size, uint64_t tag)
{
	char *buffer = blank(size);
	struct op op;

	post_recv(me, &op, (struct weft_msg){.peer = me->other, .ignore = UINT64_MAX}, buffer,
		  size);
	check_ok(await(me, &op));
	check(op.done.tag == tag && has_pattern(buffer, size, tag));
	free(buffer);
}

/* Enough messages that the receiver hands credit back, which the last link has never spent. */
RANKS_TEST(messages_of_dropped_links_arrive_first_and_the_last_link_lives)
{
	const uint64_t links = 4, each = 12, total = 300;
	const size_t size = 16 * KIB;
	uint64_t tag = 0;
	struct op reply;

	for (; !me->id && tag < links * each; tag++) {
		send_pattern(me, me->other, size, tag);
		if (tag % each == each - 1)
			drop_other(me);
	}
	barrier_without_progress(me);
	if (me->id)
		post_send(me, &reply, (struct weft_msg){.peer = me->other, .flags = WEFT_DELIVERED},
			  NULL, 0);
	barrier_without_progress(me);
	if (!me->id)
		await_unexpected(me, 1);
	barrier_without_progress(me);
	for (; !me->id && tag < total; tag++)
		send_pattern(me, me->other, size, tag);
	for (; me->id && tag < total; tag++)
		check_next_message(me, size, tag);
	if (me->id)
		check_ok(await(me, &reply));
	check_equal(me->event_count, 1);
}

/* Returns the limit as it was. */
static struct rlimit leave_two_descriptors(void)
{
	int first = dup(0), second = dup(0);
	struct rlimit limit;

	check_ok(close(first) || close(second) || getrlimit(RLIMIT_NOFILE, &limit));
	check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)second + 1, limit.rlim_max}));
	return limit;
}

/* Rank 0 could take rank 1's call, but not dial, while its earlier hello waits in a backlog. */
RANKS_TEST(an_answer_in_a_shortage_does_not_overtake_an_earlier_hello)
{
	struct op op;

	barrier_without_progress(me);
	if (me->id) {
		barrier_without_progress(me);
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
		barrier_without_progress(me);
		barrier_without_progress(me);
		check_next_message(me, 8, 1);
		check_next_message(me, 8, 2);
		check_ok(await(me, &op));
		barrier(me);
		return;
	}
	struct weft_reactor *strangers = fill_backlog(me);

	send_pattern(me, me->other, 8, 1);
	drop_other(me);
	barrier_without_progress(me);
	barrier_without_progress(me);
	struct rlimit limit = leave_two_descriptors();

	settle(me);
	check_ok(setrlimit(RLIMIT_NOFILE, &limit));
	receive_pattern(me, WEFT_PEER_ANY, 0, 1);
	send_pattern(me, me->other, 8, 2);
	barrier_without_progress(me);
	barrier(me);
	check_ok(weft_reactor_close(strangers));
}

/* Rank 1 has answered a read that rank 0 gave up, on a link that rank 0 has not seen yet. */
RANKS_TEST(an_answer_for_a_dropped_link_breaks_no_protocol)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 8, .flags = READ_WRITE});
	uint64_t word;
	struct op read;

	barrier_without_progress(me);
	if (is_target(me))
		send_pattern(me, me->other, 8, 1);
	else
		post_read(me, &read, &target, (struct weft_rma){0}, &word, sizeof(word));
	barrier_without_progress(me);
	if (is_target(me))
		settle(me);
	barrier_without_progress(me);
	if (is_initiator(me)) {
		drop_other(me);
		check_equal(await(me, &read), -ECONNABORTED);
	}
	barrier(me);
	settle(me);
	barrier(me);
	shake_hands(me);
	check(!strstr(me->log, "broke the protocol"));
	close_target(me, &target);
}
