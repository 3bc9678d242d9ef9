/* Long queues, claims, cancelled receives and multi-receive buffers. */
#include "ranks.h"

#define MANY 10000

static void send_many(struct rank *me)
{
	for (uint64_t tag = 0; tag < MANY; tag++)
		send_pattern(me, me->other, 8, tag);
}

RANKS_TEST(ten_thousand_posted_receives_match_last_first)
{
	static struct op ops[MANY];
	static uint64_t words[MANY];

	for (uint64_t tag = MANY; me->id && tag--;)
		check_ok(weft_recv(me->endpoint, tag % 2 ? me->other : WEFT_PEER_ANY, &words[tag],
				   8, tag, (tag % 3) << 40, &ops[tag]));
	barrier(me);
	if (!me->id)
		send_many(me);
	for (uint64_t tag = 0; me->id && tag < MANY; tag++) {
		check_ok(await(me, &ops[tag]));
		check(has_pattern(&words[tag], 8, tag));
	}
}

RANKS_TEST(ten_thousand_unexpected_messages_match_last_first)
{
	if (!me->id) {
		send_many(me);
		return;
	}
	await_unexpected(me, MANY);
	for (uint64_t tag = MANY; tag--;)
		receive_pattern(me, tag % 2 ? me->other : WEFT_PEER_ANY, 8, tag);
}

static weft_claim claim_one(struct rank *me, uint64_t tag, size_t size)
{
	struct weft_completion found;
	weft_claim claim;
	int result;

	while ((result = weft_peek(me->endpoint, &(struct weft_msg){.peer = me->other, .tag = tag},
				   &found, &claim)) == -ENOMSG)
		pump(me, 1);
	check_ok(result);
	check_equal(found.full_length, size);
	return claim;
}

RANKS_TEST(a_claimed_message_is_hidden_from_other_receives)
{
	void *large = me->id ? blank(LARGE) : patterned(LARGE, 99);
	struct op op;

	if (me->id) {
		weft_claim claim = claim_one(me, 1, LARGE);

		receive_pattern(me, me->other, SMALL, 1);
		post_recv(me, &op, (struct weft_msg){.claim = claim}, large, LARGE);
		check_refused(weft_discard(me->endpoint, claim), -ENOENT, "claim");
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, large, LARGE);
		send_pattern(me, me->other, SMALL, 1);
	}
	check_ok(await(me, &op));
	check(has_pattern(large, LARGE, 99));
	free(large);
}

RANKS_TEST(a_discard_completes_the_send_as_matched)
{
	void *buffer = blank(LARGE);

	for (size_t size = SMALL; size <= LARGE; size += LARGE - SMALL) {
		struct op op;

		if (me->id) {
			check_ok(weft_discard(me->endpoint, claim_one(me, size, size)));
			continue;
		}
		post_send(me, &op,
			  (struct weft_msg){.peer = me->other, .tag = size, .flags = WEFT_MATCHED},
			  buffer, size);
		check_ok(await(me, &op));
	}
	check_equal(stats_of(me).unexpected_bytes, 0);
	free(buffer);
}

RANKS_TEST(a_cancelled_receive_leaves_the_message_for_the_next)
{
	char *buffer = blank(SMALL);
	struct op op;

	post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 5}, buffer, SMALL);
	check_ok(weft_cancel(me->endpoint, &op, WEFT_UNSTARTED));
	check(!op.finished);
	check_equal(await(me, &op), -ECANCELED);
	check(op.done.buffer == buffer && op.done.flags == WEFT_RECEIVED && !op.done.length);
	check_ok(weft_cancel(me->endpoint, &op, 0));
	barrier(me);
	send_pattern(me, me->other, SMALL, 5);
	receive_pattern(me, me->other, SMALL, 5);
	check(is_blank(buffer, SMALL));
	free(buffer);
}

struct multi {
	char *start;
	size_t size;
	size_t messages;
	bool released;
	struct weft_completion release, last;
};

static void take_piece(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct multi *multi = done->context;
	char *at = done->buffer;

	(void)endpoint;
	check(!multi->released);
	if (done->flags & WEFT_RELEASED) {
		check(!(done->flags & WEFT_RECEIVED) && at == multi->start);
		multi->released = true;
		multi->release = *done;
		return;
	}
	check(at >= multi->start && at + done->length <= multi->start + multi->size);
	check_equal((at - multi->start) % 8, 0);
	check(has_pattern(at, done->length, done->tag));
	multi->last = *done;
	multi->messages++;
}

static void post_multi(struct rank *me, struct multi *multi, size_t size, size_t min_free)
{
	*multi = (struct multi){.start = blank(size), .size = size};
	check_ok(weft_recvmsg(me->endpoint,
			      &(struct weft_msg){.iov = &(struct iovec){multi->start, size},
						 .iov_count = 1,
						 .peer = WEFT_PEER_ANY,
						 .ignore = UINT64_MAX,
						 .flags = WEFT_MULTI,
						 .min_free = min_free,
						 .callback = take_piece,
						 .context = multi}));
}

static void await_release(struct rank *me, struct multi *multi, size_t messages, int status)
{
	while (!multi->released)
		pump(me, 1);
	check_equal(multi->messages, messages);
	check_equal(multi->release.status, status);
	check(is_blank(multi->start + multi->size, 1));
	free(multi->start);
}

static void fill_multi_buffers(struct rank *me, bool unexpected)
{
	static const size_t sizes[] = {0, 13, LARGE, 900, 500, 600, 5000, 1};
	struct multi low, tight, tiny, rest;
	struct op ops[COUNT(sizes)];
	void *buffers[COUNT(sizes)];

	if (!me->id) {
		barrier(me);
		for (size_t i = 0; i < COUNT(sizes); i++) {
			buffers[i] = patterned(sizes[i], i);
			post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = i},
				  buffers[i], sizes[i]);
		}
		for (size_t i = 0; i < COUNT(sizes); i++) {
			check_ok(await(me, &ops[i]));
			free(buffers[i]);
		}
		return;
	}
	if (unexpected) {
		barrier(me);
		await_unexpected(me, COUNT(sizes));
	}
	post_multi(me, &low, LARGE + 1024, 200);
	post_multi(me, &tight, 1000, 0);
	post_multi(me, &tiny, 100, 0);
	post_multi(me, &rest, 8000, 0);
	if (!unexpected)
		barrier(me);
	await_release(me, &low, 4, 0);
	check_equal(low.release.length, 8 + 16 + LARGE + 904);
	/* 600 bytes do not fit behind 500, so they move on; only an empty buffer truncates. */
	await_release(me, &tight, 1, 0);
	await_release(me, &tiny, 1, 0);
	check(tiny.last.status == -EMSGSIZE && tiny.last.length == 100 &&
	      tiny.last.full_length == 600);
	while (rest.messages < 2)
		pump(me, 1);
	check_ok(weft_cancel(me->endpoint, &rest, 0));
	await_release(me, &rest, 2, -ECANCELED);
}

RANKS_TEST(multi_receive_buffers_take_arriving_messages)
{
	fill_multi_buffers(me, false);
}

RANKS_TEST(multi_receive_buffers_take_waiting_messages)
{
	fill_multi_buffers(me, true);
}
