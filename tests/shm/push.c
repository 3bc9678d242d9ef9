/* Large messages whose chunks follow at once, and each way in which they fall back. */
#include "ranks.h"

#define SIZE (100 * KIB)

/* The receive is there before the send. Returns the protocol. */
static const char *pass(struct rank *me, size_t size, size_t room)
{
	char *buffer = me->id ? blank(room) : patterned(size, size);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	if (me->id)
		post_recv(me, &op, msg, buffer, room);
	barrier(me);
	if (!me->id)
		post_send(me, &op, msg, buffer, size);
	check_equal(await(me, &op), me->id && room < size ? -EMSGSIZE : 0);
	check(!me->id || (has_pattern(buffer, room, size) && is_blank(buffer + room, 1)));
	free(buffer);
	return op.done.protocol;
}

/* Nothing is pushed until the receiver has mapped the pool, which may follow the first messages. */
static void await_pools(struct rank *me)
{
	shake_hands(me);
	settle(me);
	barrier(me);
	settle(me);
}

static void connect_for_single_copy(struct rank *me)
{
	await_pools(me);
	if (!info_of(me, me->other).self_copy)
		skip_ranks("this host forbids single copy");
}

RANKS_TEST(push_max_is_the_longest_that_is_pushed, .settings = "push_max=100k")
{
	connect_for_single_copy(me);
	check_text(pass(me, 16 * KIB + 1, 16 * KIB + 1), "shm-push");
	check_text(pass(me, SIZE, SIZE), "shm-push");
	check_text(pass(me, SIZE + 1, SIZE + 1), "shm-iov");
}

RANKS_TEST(every_processor_pushes_medium_messages, .settings = "push_max=Auto")
{
	await_pools(me);
	check_text(pass(me, SIZE, SIZE), "shm-push");
}

RANKS_TEST(a_receive_that_is_too_short_falls_back)
{
	connect_for_single_copy(me);
	check_text(pass(me, SIZE, SIZE - 1), "shm-iov");
	check_text(pass(me, SIZE, SIZE), "shm-push");
}

RANKS_TEST(pushing_starts_again_once_receives_come_in_time)
{
	connect_for_single_copy(me);
	for (uint64_t tag = 0; tag < 30; tag++) {
		if (!me->id) {
			send_pattern(me, me->other, SIZE, tag);
			continue;
		}
		await_unexpected(me, 1);
		pump(me, 1);
		receive_pattern(me, me->other, SIZE, tag);
	}
	for (int message = 0; message < 8; message++)
		pass(me, SIZE, SIZE);
	check_text(pass(me, SIZE, SIZE), "shm-push");
}

/* The sender posts, and makes no progress until the receiver has all of it. */
static const char *send_and_compute(struct rank *me, size_t size)
{
	char *buffer = me->id ? blank(size) : patterned(size, 1);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	barrier(me);
	barrier_without_progress(me);
	me->id ? post_recv(me, &op, msg, buffer, size) : post_send(me, &op, msg, buffer, size);
	if (me->id)
		check_ok(await(me, &op));
	barrier_without_progress(me);
	check_ok(await(me, &op));
	check(has_pattern(buffer, size, 1));
	free(buffer);
	return op.done.protocol;
}

RANKS_TEST(a_pushed_message_needs_no_turn_of_its_sender, .settings = "single_copy=off")
{
	await_pools(me);
	check_text(send_and_compute(me, MIB), "shm-push");
}

RANKS_TEST(a_receiver_fetches_the_rest_from_a_sender_that_computes)
{
	connect_for_single_copy(me);
	check_text(send_and_compute(me, 5 * MIB + 1), "shm-iov");
	check_text(pass(me, SIZE, SIZE), "shm-push");
}
