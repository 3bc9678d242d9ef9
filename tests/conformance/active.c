/* Active messages and fragments. */
#include "ranks.h"

#define HEADER 24

struct inbox {
	struct rank *me;
	uint64_t count;
	size_t last_length;
};

/* Each message's pattern, and its immediate data if it has any, is its position in the stream. */
static void take(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	struct inbox *inbox = view->context;

	check(endpoint == inbox->me->endpoint && view->peer == inbox->me->other);
	check(view->flags & WEFT_ACTIVE);
	check_equal(view->tag, WEFT_ACTIVE_IDS - 1);
	check_equal((uintptr_t)view->buffer % 8, 0);
	check_equal(view->imm, view->flags & WEFT_IMM ? inbox->count : 0);
	check(has_pattern(view->buffer, view->length, inbox->count++));
	check_mentions(view->protocol, profile()->transport);
	inbox->last_length = view->length;
}

static void listen_with(struct rank *me, struct inbox *inbox)
{
	*inbox = (struct inbox){.me = me};
	check_ok(weft_handler_set(me->endpoint, WEFT_ACTIVE_IDS - 1, take, inbox));
	barrier_without_progress(me);
}

static void await_count(struct inbox *inbox, uint64_t count)
{
	while (inbox->count < count)
		pump(inbox->me, 1);
}

RANKS_TEST(active_messages_of_every_size_reach_their_handler_in_order)
{
	enum {
		MESSAGES = 500
	};
	static struct op ops[MESSAGES];
	size_t sizes[SIZES_MAX];
	size_t count = interesting_sizes(sizes);
	void *buffers[MESSAGES];
	struct inbox inbox;

	listen_with(me, &inbox);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		size_t size =
			sizes[i % count] < WEFT_ACTIVE_MAX ? sizes[i % count] : WEFT_ACTIVE_MAX;
		struct weft_msg msg = {.peer = me->other,
				       .tag = WEFT_ACTIVE_IDS - 1,
				       .imm = i,
				       .flags = WEFT_ACTIVE | WEFT_IMM |
						(i % 7 ? 0 : WEFT_DELIVERED)};

		buffers[i] = patterned(size, i);
		post_send(me, &ops[i], msg, buffers[i], size);
	}
	for (int i = 0; i < MESSAGES; i++) {
		check_ok(await(me, &ops[i]));
		free(buffers[i]);
	}
	await_count(&inbox, MESSAGES);
}

RANKS_TEST(an_unknown_id_is_counted_and_logged_once)
{
	struct weft_msg msg = {.peer = me->other, .tag = 42, .flags = WEFT_ACTIVE | WEFT_DELIVERED};
	struct op op;

	for (int i = 0; i < 3; i++) {
		post_send(me, &op, msg, "x", 1);
		check_ok(await(me, &op));
	}
	barrier(me);
	check_equal(stats_of(me).unknown_active, 3);
	check_equal(occurrences(me->log, "id 42"), 1);
}

static void send_fragment(struct rank *me, struct op *op, uint64_t serial, size_t payload)
{
	struct weft_fragment *fragment;

	check_ok(weft_fragment_take(me->endpoint, HEADER, WEFT_ACTIVE_MAX - HEADER, &fragment));
	check(fragment->payload == (char *)fragment->header + HEADER);
	check_equal((uintptr_t)fragment->header % 16, 0);
	fill_pattern(fragment->header, HEADER + payload, serial);
	fragment->payload_size = payload;
	check_ok(weft_fragment_send(me->endpoint, fragment, me->other, WEFT_ACTIVE_IDS - 1, NULL,
				    op));
}

RANKS_TEST(a_fragment_completes_whether_it_left_at_once_or_queued)
{
	enum {
		FRAGMENTS = 3000
	};
	static struct op ops[FRAGMENTS];
	struct inbox inbox;

	shake_hands(me);
	listen_with(me, &inbox);
	if (me->id) {
		await_count(&inbox, 1);
		barrier_without_progress(me);
		barrier_without_progress(me);
		await_count(&inbox, FRAGMENTS);
		check_equal(inbox.last_length, WEFT_ACTIVE_MAX);
		return;
	}
	/* A lone one arrives with no further call. The receiver then pauses, so others queue. */
	settle(me);
	send_fragment(me, &ops[0], 0, 8);
	barrier_without_progress(me);
	for (uint64_t i = 1; i < FRAGMENTS; i++)
		send_fragment(me, &ops[i], i, i % 3 == 2 ? WEFT_ACTIVE_MAX - HEADER : 8);
	settle(me);
	check(ops[0].finished && !ops[FRAGMENTS - 2].finished);
	barrier_without_progress(me);
	for (int i = 0; i < FRAGMENTS; i++) {
		check_ok(await(me, &ops[i]));
		check(ops[i].done.flags == (WEFT_SENT | WEFT_ACTIVE) && !ops[i].done.buffer);
	}
}

RANKS_TEST(a_fragment_that_is_refused_or_unsent_can_be_given_back)
{
	struct weft_fragment *fragment, *again;

	check_refused(weft_fragment_take(me->endpoint, 1, WEFT_ACTIVE_MAX, &fragment), -EMSGSIZE,
		      "65536");
	check_ok(weft_fragment_take(me->endpoint, HEADER, 100, &fragment));
	check_refused(weft_fragment_send(me->endpoint, fragment, 77, 1, NULL, NULL), -ENOENT, "77");
	fragment->payload_size++;
	check_refused(weft_fragment_send(me->endpoint, fragment, me->other, 1, NULL, NULL), -EINVAL,
		      "lowered");
	check_ok(weft_fragment_return(me->endpoint, fragment));
	check_ok(weft_fragment_take(me->endpoint, HEADER, 100, &again));
	check(again == fragment);
	check_ok(weft_fragment_return(me->endpoint, again));
}
