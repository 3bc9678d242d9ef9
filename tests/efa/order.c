/* Order, the window, and when packets leave. */
#include "simulated.h"

#define WINDOW 128

static void shuffle_hard(struct rank *me)
{
	set_device("REORDER", 256);
	set_device("DELAY", 200);
	set_device("SEED", (long)test_seed() + me->id);
}

/* @count messages under one tag, so that only their order tells them apart. */
static void stream(struct rank *me, weft_peer_id peer, bool sending, size_t count,
		   size_t (*size_of)(size_t index))
{
	enum {
		AHEAD = 256
	};
	static struct op ops[AHEAD];
	char *buffers[AHEAD];

	for (size_t i = 0; i < count + AHEAD; i++) {
		struct op *op = &ops[i % AHEAD];
		char **buffer = &buffers[i % AHEAD];

		if (i >= AHEAD) {
			check_ok(await(me, op));
			check_equal(op->done.length, size_of(i - AHEAD));
			check(has_pattern(*buffer, op->done.length, i - AHEAD));
			free(*buffer);
		}
		if (i >= count)
			continue;
		*buffer = sending ? patterned(size_of(i), i) : blank(size_of(i));
		if (sending)
			post_send(me, op, (struct weft_msg){.peer = peer}, *buffer, size_of(i));
		else
			post_recv(me, op, (struct weft_msg){.peer = peer}, *buffer, size_of(i));
	}
}

static size_t any_protocol(size_t index)
{
	return index % 50 ? protocol_sizes[index * 7 % 11 % 4] : MIB;
}

RANKS_TEST(messages_keep_their_order_though_packets_do_not, .before_open = shuffle_hard)
{
	long long before = counted("reordered");

	stream(me, me->other, !me->id, 2000, any_protocol);
	check(counted("reordered") - before > 1000);
}

/* Near each wrap, messages of several packets straddle it. */
static size_t mostly_one_packet(size_t index)
{
	return index % 65000 < 64900 ? 8 : 64 * KIB - index % 3 * 8 * KIB;
}

RANKS_TEST(order_holds_across_the_wrap_of_sequence_numbers, .before_open = shuffle_hard)
{
	long long before = counted("sends");

	stream(me, me->other, !me->id, 135000, mostly_one_packet);
	check(counted("sends") - before > 2 << 16);
}

static void few_receives(struct rank *me)
{
	shuffle_hard(me);
	set_device("MAX_RQ", 8);
}

RANKS_TEST(packets_that_come_early_cannot_hold_every_receive, .ranks = 4,
	   .before_open = few_receives)
{
	long long before = counted("rnr");

	if (me->id)
		stream(me, me->other, true, 300, any_protocol);
	for (int rank = 1; !me->id && rank < me->count; rank++)
		stream(me, me->peers[rank], false, 300, any_protocol);
	check(counted("rnr") > before);
}

RANKS_TEST(a_sender_keeps_to_the_window)
{
	uint64_t serial = 0, word;

	shake_hands(me);
	barrier_without_progress(me);
	for (int idle = 0; !me->id && idle < 50; idle++) {
		while (!weft_inject(me->endpoint, me->other, &serial, 8, 1))
			serial++;
		pump(me, 1);
	}
	serial = (uint64_t)share(me, (int)serial);
	check(serial > 0 && serial <= WINDOW);
	for (uint64_t i = 0; me->id && i < serial; i++) {
		check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, 1, 0, -1, NULL));
		check_equal(word, i);
	}
}

RANKS_TEST(sends_with_weft_more_leave_with_the_last_or_with_the_next_turn)
{
	struct weft_msg more = {.peer = me->other, .tag = 1, .flags = WEFT_MORE};
	void *word = patterned(8, 1);
	struct op ops[5];

	shake_hands(me);
	barrier(me);
	settle(me);
	barrier_without_progress(me);
	if (!me->id) {
		long long before = counted("inline");

		for (int i = 0; i < 3; i++)
			post_send(me, &ops[i], more, word, 8);
		usleep(20000);
		check_equal(counted("inline"), before);
		post_send(me, &ops[3], (struct weft_msg){.peer = me->other, .tag = 1}, word, 8);
		while (counted("inline") < before + 4)
			usleep(100);
		post_send(me, &ops[4], more, word, 8);
		for (size_t i = 0; i < COUNT(ops); i++)
			check_ok(await(me, &ops[i]));
	}
	barrier_without_progress(me);
	for (size_t i = 0; me->id && i < COUNT(ops); i++)
		receive_pattern(me, me->other, 8, 1);
	free(word);
}
