/* Receives with no buffer, and their views. */
#include <sys/syscall.h>

#include "access.h"

/* The longest message that a local sender always copies. */
#define COPIED_MAX (16 * KIB)

static void *message_of(size_t size, uint64_t seed)
{
	void *buffer = region_memory(size);

	fill_pattern(buffer, size, seed);
	return buffer;
}

static bool is_lent(size_t size)
{
	return setup.mapped && is_mapped_path() && size > COPIED_MAX;
}

static void borrow(struct rank *me, struct op *op, weft_peer_id peer, size_t limit)
{
	*op = (struct op){0};
	check_ok(weft_borrow(me->endpoint, peer, limit, 0, UINT64_MAX, op));
}

static void check_and_release(struct rank *me, struct op *op, size_t size, uint64_t seed)
{
	check_ok(await(me, op));
	check_equal(op->done.length, size);
	check(has_pattern(op->done.buffer, size, seed));
	check_ok(weft_release(me->endpoint, op->done.buffer, size));
}

static struct weft_msg to_reader(const struct rank *me)
{
	return (struct weft_msg){.peer = me->peers[me->count > 1]};
}

static void pass(struct rank *me, size_t size, bool expected)
{
	void *buffer = message_of(size, size);
	struct op sent = {0}, view = {0};

	if (is_target(me) && expected)
		borrow(me, &view, me->peers[0], size);
	barrier(me);
	if (is_initiator(me))
		post_send(me, &sent, to_reader(me), buffer, size);
	if (is_target(me) && !expected) {
		await_unexpected(me, 1);
		borrow(me, &view, WEFT_PEER_ANY, size);
	}
	if (is_target(me)) {
		check_ok(await(me, &view));
		check_equal(!!strstr(view.done.protocol, "borrowed"), is_lent(size));
		check_equal(stats_of(me).views, size > 0);
		check_equal(stats_of(me).view_bytes, is_lent(size) ? 0 : size);
		check_equal(stats_of(me).unexpected_messages, 0);
	}
	barrier(me);
	check(!is_initiator(me) || (is_lent(size) ? !sent.finished : !await(me, &sent)));
	barrier(me);
	if (is_target(me))
		check_and_release(me, &view, size, size);
	check(!is_initiator(me) || !await(me, &sent));
	check_equal(stats_of(me).unexpected_bytes + stats_of(me).views, 0);
	free_region_memory(buffer);
}

ACCESS_TEST(a_view_has_the_message_whatever_its_size)
{
	static const size_t sizes[] = {0, 1, 105, COPIED_MAX, COPIED_MAX + 1, 64 * KIB + 1, LARGE};

	for (size_t i = 0; i < 2 * COUNT(sizes); i++)
		pass(me, sizes[i / 2], i % 2);
}

ACCESS_TEST(no_limit_drops_a_message_that_could_have_been_lent, .settings = "buffer_after=0")
{
	void *buffer = message_of(MIB, 1);
	struct op sent, view;

	if (is_initiator(me)) {
		post_send(me, &sent, to_reader(me), buffer, MIB);
		check_ok(await(me, &sent));
	}
	barrier(me);
	if (is_target(me))
		borrow(me, &view, me->peers[0], 0);
	if (is_target(me) && is_lent(MIB))
		check_and_release(me, &view, MIB, 1);
	else if (is_target(me))
		check_equal(await(me, &view), -EMSGSIZE);
	free_region_memory(buffer);
}

RANKS_TEST(a_message_that_was_buffered_or_claimed_can_be_borrowed, .settings = "buffer_after=0")
{
	struct weft_msg msg = {.peer = me->other, .tag = 5};
	struct weft_completion found;
	struct op op = {.finished = false};

	if (!me->id)
		send_pattern(me, me->other, LARGE, 5);
	barrier(me);
	if (!me->id)
		return;
	check_ok(weft_peek(me->endpoint, &msg, &found, &msg.claim));
	msg.flags = WEFT_BORROWED;
	msg.context = &op;
	check_ok(weft_recvmsg(me->endpoint, &msg));
	check_and_release(me, &op, LARGE, 5);
	check_equal(stats_of(me).unexpected_bytes, 0);
}

ACCESS_TEST(a_message_past_the_limit_or_the_budget_has_no_view, .settings = "unexpected_budget=2M")
{
	static const size_t cases[][2] = {{SMALL, SMALL - 1}, {MIB, MIB - 1}, {LARGE, SIZE_MAX}};

	for (size_t i = 0; i < COUNT(cases); i++) {
		size_t size = cases[i][0];
		void *buffer = message_of(size, 1);
		struct op sent, view;

		if (is_initiator(me))
			post_send(me, &sent, to_reader(me), buffer, size);
		if (is_target(me))
			borrow(me, &view, me->peers[0], cases[i][1]);
		if (is_target(me) && is_lent(size)) {
			check_and_release(me, &view, size, 1);
		} else if (is_target(me)) {
			check_equal(await(me, &view), -EMSGSIZE);
			check(!view.done.buffer && !view.done.length &&
			      view.done.full_length == size);
			check_equal(stats_of(me).view_bytes, 0);
		}
		check(!is_initiator(me) || !await(me, &sent));
		free_region_memory(buffer);
	}
}

RANKS_TEST(a_receive_waits_while_views_fill_the_budget, .settings = "unexpected_budget=2M")
{
	void *buffer = patterned(MIB, 1);
	struct op ops[4];

	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? borrow(me, &ops[i], me->other, MIB)
		       : post_send(me, &ops[i], to_reader(me), buffer, MIB);
	check(!await(me, &ops[0]) && !await(me, &ops[1]));
	barrier(me);
	settle(me);
	check(!ops[2].finished && !ops[3].finished);
	barrier(me);
	if (me->id) {
		check_equal(stats_of(me).view_bytes, 2 * MIB);
		check_ok(weft_cancel(me->endpoint, &ops[2], 0));
		check_and_release(me, &ops[0], MIB, 1);
		check_and_release(me, &ops[3], MIB, 1);
		check_and_release(me, &ops[1], MIB, 1);
	}
	check_equal(await(me, &ops[2]), -ECANCELED);
	check_ok(await(me, &ops[3]));
	free(buffer);
}

/* More wait than a link has commands. The one that needs the whole budget comes first. */
RANKS_TEST(receives_that_wait_for_the_budget_hold_up_no_other_and_do_not_starve,
	   .settings = "unexpected_budget=1M; buffer_after=never")
{
	static struct op ops[300];
	void *buffer = patterned(MIB, 1);
	size_t last = COUNT(ops) - 1, size = 600 * KIB, held = 0;

	for (size_t i = 0; i < COUNT(ops); i++) {
		if (!me->id)
			post_send(me, &ops[i], to_reader(me), buffer,
				  i ? size / 2 + (i == 1) * size : size);
		else if (i == last)
			post_recv(me, &ops[i], (struct weft_msg){.peer = me->other}, buffer, MIB);
		else
			borrow(me, &ops[i], me->other, MIB);
	}
	check_ok(await(me, &ops[last]));
	/* It keeps each view until it has the next, which leaves no room for the second message. */
	for (size_t i = 2; me->id && i <= 65; i++) {
		check_ok(await(me, &ops[i]));
		check_and_release(me, &ops[held], held ? size / 2 : size, 1);
		held = i;
	}
	check(!me->id || !ops[1].finished);
	for (size_t i = 65; me->id && i < last; i++) {
		check_and_release(me, &ops[i], size / 2, 1);
		if (i == 65)
			check_and_release(me, &ops[1], size / 2 + size, 1);
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	free(buffer);
}

RANKS_TEST(views_of_small_messages_hold_their_sender_back, .settings = "unexpected_budget=1M")
{
	static struct op ops[1000];
	void *buffer = patterned(8 * KIB, 1);

	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? borrow(me, &ops[i], me->other, SIZE_MAX)
		       : post_send(me, &ops[i], to_reader(me), buffer, 8 * KIB);
	check_ok(await(me, &ops[100]));
	barrier(me);
	settle(me);
	barrier(me);
	check(stats_of(me).view_bytes <= 3 * MIB && !ops[COUNT(ops) - 1].finished);
	barrier(me);
	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? check_and_release(me, &ops[i], 8 * KIB, 1) : check_ok(await(me, &ops[i]));
	free(buffer);
}

/* There are more of them than a link has commands. */
ACCESS_TEST(many_views_hold_up_no_later_message)
{
	static struct op sent[300], views[COUNT(sent)];
	size_t size = 65 * KIB;
	void *buffer = message_of(size, 1);

	/* From then on, the endpoint buffers nothing that it could borrow. */
	pass(me, 1, true);
	barrier(me);
	for (size_t i = 0; is_initiator(me) && i < COUNT(sent); i++)
		post_send(me, &sent[i], to_reader(me), buffer, size - i);
	if (is_target(me))
		await_unexpected(me, COUNT(sent));
	for (size_t i = 0; is_target(me) && i < COUNT(sent); i++)
		borrow(me, &views[i], me->peers[0], size);
	for (size_t i = 0; is_target(me) && i < COUNT(sent); i++)
		check(!await(me, &views[i]) &&
		      !!strstr(views[i].done.protocol, "borrowed") == is_lent(size));
	if (is_target(me))
		check_and_release(me, &views[7], size - 7, 1);
	check(!is_initiator(me) || (!await(me, &sent[7]) && (!is_lent(size) || !sent[0].finished)));
	barrier(me);
	for (size_t i = 0; is_target(me) && i < COUNT(sent); i++)
		if (i != 7)
			check_and_release(me, &views[i], size - i, 1);
	for (size_t i = 0; is_initiator(me) && i < COUNT(sent); i++)
		check_ok(await(me, &sent[i]));
	free_region_memory(buffer);
}

REMOTE_ACCESS_TEST(several_readers_view_one_buffer_and_a_cancel_comes_too_late, .ranks = 3)
{
	void *buffer = message_of(MIB, 3);
	struct op ops[3];

	for (int reader = 1; !me->id && reader < 3; reader++)
		post_send(me, &ops[reader], (struct weft_msg){.peer = me->peers[reader]}, buffer,
			  MIB);
	if (me->id) {
		borrow(me, ops, me->other, MIB);
		check_ok(await(me, ops));
	}
	barrier(me);
	for (int reader = 1; reader < 3; reader++) {
		if (!me->id && is_lent(MIB)) {
			check_ok(weft_cancel(me->endpoint, &ops[reader], 0));
			settle(me);
			check(!ops[reader].finished);
		}
		barrier(me);
		if (me->id == reader)
			check_and_release(me, ops, MIB, 3);
		check(me->id || !await(me, &ops[reader]));
	}
	free_region_memory(buffer);
}

static void lend_one(struct rank *me, struct op *op, void *buffer, size_t size)
{
	me->id ? borrow(me, op, me->other, size) : post_send(me, op, to_reader(me), buffer, size);
	check(!me->id || !await(me, op));
	barrier(me);
}

REMOTE_ACCESS_TEST(a_view_stays_whole_when_its_sender_dies, .may_die = 1)
{
	void *buffer = message_of(LARGE, 4);
	struct op op, next;

	lend_one(me, &op, buffer, LARGE);
	if (!me->id)
		pause();
	borrow(me, &next, me->other, 1);
	kill_rank(me, 0);
	check_equal(await(me, &next), -ECONNRESET);
	check(!next.done.buffer);
	check_and_release(me, &op, LARGE, 4);
	free_region_memory(buffer);
}

/* The reader makes no progress meanwhile. The smaller size lies in a slab. */
static void close_under_a_view(struct rank *me, size_t size, bool alone)
{
	void *buffer = message_of(size, 5);
	struct weft_endpoint *second;
	struct op op;

	if (!alone)
		check_ok(weft_endpoint_open(me->reactor, NULL, &second));
	lend_one(me, &op, buffer, size);
	if (!me->id && !is_lent(size))
		check_ok(await(me, &op));
	barrier(me);
	if (!me->id) {
		check_equal(close_endpoint(me, is_lent(size) ? 1 : -1),
			    alone || !is_lent(size) ? 0 : -EBUSY);
		if (!op.done.status)
			memset(buffer, 0, size);
		free_region_memory(buffer);
		buffer = message_of(size, 6);
	}
	barrier_without_progress(me);
	if (me->id) {
		check(has_pattern(op.done.buffer, size, 5));
		settle(me);
		check_and_release(me, &op, size, 5);
	}
	free_region_memory(buffer);
}

REMOTE_ACCESS_TEST(a_view_stays_whole_when_its_sender_closes_and_reuses_the_buffer)
{
	close_under_a_view(me, LARGE, true);
}

REMOTE_ACCESS_TEST(a_sender_with_another_endpoint_is_told_not_to_write_under_a_view)
{
	close_under_a_view(me, 100 * KIB, false);
}

TEST(a_parents_endpoint_does_not_count_in_its_child)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;

	check_ok(weft_reactor_open(&(struct weft_reactor_opts){"transports=self"}, &reactor));
	check_ok(weft_endpoint_open(reactor, NULL, &endpoint));
	run_setups(a_view_stays_whole_when_its_sender_closes_and_reuses_the_buffer_body,
		   (struct plan){0}, false);
	check_ok(weft_reactor_close(reactor));
}

/* There are more of them than the link has room for releases. */
REMOTE_ACCESS_TEST(a_readers_close_releases_its_views, .settings = "buffer_after=never")
{
	static struct op ops[600];
	size_t size = COPIED_MAX + 1;
	void *buffer = message_of(size, 1);

	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? borrow(me, &ops[i], me->other, size)
		       : post_send(me, &ops[i], to_reader(me), buffer, size);
	for (size_t i = 0; (me->id || !is_lent(size)) && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	barrier(me);
	if (me->id)
		close_endpoint(me, 1);
	barrier_without_progress(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	free_region_memory(buffer);
}

REMOTE_ACCESS_TEST(a_readers_death_ends_the_send, .may_die = 2)
{
	void *buffer = message_of(MIB, 1);
	struct op op;

	lend_one(me, &op, buffer, MIB);
	if (me->id)
		pause();
	check(is_lent(MIB) || !await(me, &op));
	kill_rank(me, 1);
	check_equal(await(me, &op), is_lent(MIB) ? -ECONNRESET : 0);
	free_region_memory(buffer);
}

ACCESS_TEST(a_view_of_the_senders_memory_is_that_memory_and_cannot_be_written)
{
	char *buffer = message_of(MIB, 1);
	struct op sent, view = {0};

	if (is_initiator(me))
		post_send(me, &sent, to_reader(me), buffer, MIB);
	if (is_target(me))
		borrow(me, &view, me->peers[0], MIB);
	check(!is_target(me) || !await(me, &view));
	barrier(me);
	check(!is_initiator(me) || is_lent(MIB) || !await(me, &sent));
	fill_pattern(buffer, MIB, 2);
	barrier(me);
	if (is_target(me)) {
		check_equal(syscall(SYS_getrandom, view.done.buffer, is_lent(MIB), 0),
			    is_lent(MIB) ? -1 : 0);
		check_and_release(me, &view, MIB, is_lent(MIB) ? 2 : 1);
	}
	check(!is_initiator(me) || !await(me, &sent));
	free_region_memory(buffer);
}

RANKS_TEST(wrong_uses_of_borrowing_are_refused, .ranks = 1)
{
	static const uint32_t others[] = {WEFT_SILENT, WEFT_MULTI, WEFT_DEVICE, WEFT_PACKED};
	char byte;
	struct weft_msg msg = {.peer = insert_rank(me, 0)};
	struct op op;

	for (size_t i = 0; i < COUNT(others); i++) {
		msg.flags = WEFT_BORROWED | others[i];
		check_refused(weft_recvmsg(me->endpoint, &msg), -EINVAL, "borrowed receive");
	}
	msg = (struct weft_msg){&(struct iovec){&byte, 1}, 1, msg.peer, .flags = WEFT_BORROWED};
	check_refused(weft_recvmsg(me->endpoint, &msg), -EINVAL, "has no buffer");
	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, "do not apply");
	borrow(me, &op, msg.peer, 8);
	send_pattern(me, msg.peer, 8, 1);
	check_ok(await(me, &op));
	check_refused(weft_release(me->endpoint, op.done.buffer, 7), -ENOENT, "no view of 7 bytes");
	check_and_release(me, &op, 8, 1);
	check_refused(weft_release(me->endpoint, op.done.buffer, 8), -ENOENT, "no view");
}
