/* Receives that claim their message, and asking whether a message can be borrowed. */
#include <stdatomic.h>

#include "access.h"

/* The longest message that a local sender always copies. */
#define COPIED_MAX (16 * KIB)

struct probe {
	struct op op;
	weft_claim claim;
};

static void post_probe(struct rank *me, struct probe *probe, struct weft_msg msg)
{
	*probe = (struct probe){0};
	msg.context = &probe->op;
	check_ok(weft_probe(me->endpoint, &msg, &probe->claim));
}

static void check_failed(struct rank *me, struct probe *probe, int status)
{
	check_equal(await(me, &probe->op), status);
	check_equal(probe->claim, 0);
}

/* The message's pattern is its tag. */
static void fetch(struct rank *me, struct probe *probe, size_t size, uint64_t tag)
{
	void *buffer = blank(size);
	struct op op;

	check_ok(await(me, &probe->op));
	check(probe->op.done.flags & WEFT_RECEIVED);
	check_equal(probe->op.done.length, size);
	check_equal(probe->op.done.tag, tag);
	check(probe->op.done.buffer ? has_pattern(probe->op.done.buffer, size, tag)
				    : !size || size > KIB);
	post_recv(me, &op, (struct weft_msg){.claim = probe->claim}, buffer, size);
	check_ok(await(me, &op));
	check(has_pattern(buffer, size, tag));
	check_equal(weft_discard(me->endpoint, probe->claim), -ENOENT);
	free(buffer);
}

static bool is_lendable(size_t size)
{
	return setup.mapped && is_mapped_path() && size > COPIED_MAX;
}

static void check_peeks(struct rank *me, size_t size)
{
	struct weft_msg msg = {.peer = WEFT_PEER_ANY, .tag = size};
	struct weft_completion found;

	check_ok(weft_peek(me->endpoint, &msg, &found, NULL));
	check(!(found.flags & WEFT_BORROWED));
	msg.flags = WEFT_BORROWED;
	check_ok(weft_peek(me->endpoint, &msg, &found, NULL));
	check_equal(!!(found.flags & WEFT_BORROWED), is_lendable(size));
}

static void pass(struct rank *me, size_t size, bool is_posted_first)
{
	struct weft_msg wanted = {.peer = me->peers[0], .tag = size};
	struct weft_msg msg = {
		.peer = me->peers[me->count > 1], .tag = size, .imm = 9, .flags = WEFT_IMM};
	void *buffer = region_memory(size);
	struct weft_completion found;
	struct probe probe = {0};
	struct op sent = {0};

	fill_pattern(buffer, size, size);
	if (is_target(me) && is_posted_first)
		post_probe(me, &probe, wanted);
	barrier(me);
	if (is_initiator(me))
		post_send(me, &sent, msg, buffer, size);
	if (is_target(me) && !is_posted_first) {
		await_unexpected(me, 1);
		check_peeks(me, size);
		post_probe(me, &probe, wanted);
	}
	if (is_target(me)) {
		check_ok(await(me, &probe.op));
		check(probe.op.done.peer == me->peers[0] && probe.op.done.imm == 9);
		check_equal(probe.op.done.flags,
			    WEFT_RECEIVED | WEFT_IMM | (is_lendable(size) ? WEFT_BORROWED : 0));
		check_equal(weft_peek(me->endpoint, &wanted, &found, NULL), -ENOMSG);
		fetch(me, &probe, size, size);
		check_equal(stats_of(me).unexpected_bytes, 0);
	}
	check(!is_initiator(me) || !await(me, &sent));
	free_region_memory(buffer);
}

ACCESS_TEST(a_probe_claims_a_message_of_any_size_and_tells_if_it_can_be_lent)
{
	static const size_t sizes[] = {0, 8, 105, COPIED_MAX, COPIED_MAX + 1, 64 * KIB + 1, LARGE};

	for (size_t i = 0; i < 2 * COUNT(sizes); i++)
		pass(me, sizes[i / 2], i % 2);
}

RANKS_TEST(peeks_and_probes_tell_which_message_came_first)
{
	struct weft_msg second = {.peer = me->other, .tag = 2};
	struct weft_completion found;
	struct probe first, third;

	post_probe(me, &third, (struct weft_msg){.peer = me->other, .tag = 3});
	for (uint64_t tag = 1; tag <= 3; tag++)
		send_pattern(me, me->other, 8, tag);
	check_ok(await(me, &third.op));
	check_ok(weft_peek(me->endpoint, &second, &found, NULL));
	post_probe(me, &first, (struct weft_msg){.peer = me->other, .tag = 1});
	fetch(me, &first, 8, 1);
	check(first.op.done.arrival < found.arrival && found.arrival < third.op.done.arrival);
	fetch(me, &third, 8, 3);
}

/* A message that meets its probe is not buffered, though its sender asks for that. */
REMOTE_ACCESS_TEST(a_message_is_lent_if_its_probe_said_so, .settings = "buffer_after=0")
{
	void *buffer = region_memory(MIB);
	struct probe probe = {0};
	struct op op = {0};

	fill_pattern(buffer, MIB, 1);
	if (is_target(me))
		post_probe(me, &probe, (struct weft_msg){.peer = me->other});
	barrier(me);
	if (is_target(me)) {
		check_ok(await(me, &probe.op));
		check_equal(!!(probe.op.done.flags & WEFT_BORROWED), is_lendable(MIB));
		check_ok(weft_recvmsg(me->endpoint, &(struct weft_msg){.flags = WEFT_BORROWED,
								       .claim = probe.claim,
								       .context = &op}));
		check_ok(await(me, &op));
		check_equal(!!strstr(op.done.protocol, "borrowed"), is_lendable(MIB));
		check(has_pattern(op.done.buffer, MIB, 1));
		check_ok(weft_release(me->endpoint, op.done.buffer, MIB));
	} else {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, MIB);
		check_ok(await(me, &op));
	}
	free_region_memory(buffer);
}

REMOTE_ACCESS_TEST(a_message_that_was_buffered_cannot_be_lent, .settings = "buffer_after=0")
{
	void *buffer = region_memory(MIB);
	struct probe probe;
	struct op op;

	fill_pattern(buffer, MIB, 0);
	if (is_initiator(me)) {
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, MIB);
		check_ok(await(me, &op));
	}
	barrier(me);
	if (is_target(me)) {
		post_probe(me, &probe, (struct weft_msg){.peer = me->other});
		fetch(me, &probe, MIB, 0);
		check(!(probe.op.done.flags & WEFT_BORROWED));
	}
	free_region_memory(buffer);
}

RANKS_TEST(probes_and_receives_take_their_turns)
{
	static const size_t sizes[] = {8, 8, MIB, MIB, 20 * KIB, 20 * KIB};
	struct weft_msg any = {.peer = WEFT_PEER_ANY, .ignore = UINT64_MAX};
	struct probe posts[COUNT(sizes)], untagged;
	void *buffers[COUNT(sizes)];

	if (me->id)
		post_probe(me, &untagged,
			   (struct weft_msg){.peer = me->other, .flags = WEFT_UNTAGGED});
	for (size_t i = 0; i < COUNT(sizes); i++) {
		buffers[i] = me->id ? blank(sizes[i]) : patterned(sizes[i], i);
		if (me->id && i % 2)
			post_recv(me, &posts[i].op, any, buffers[i], sizes[i]);
		else if (me->id)
			post_probe(me, &posts[i], any);
	}
	barrier(me);
	for (size_t i = 0; !me->id && i < COUNT(sizes); i++)
		post_send(me, &posts[i].op, (struct weft_msg){.peer = me->other, .tag = i},
			  buffers[i], sizes[i]);
	/* Backwards, since a claimed message holds up no later one. */
	for (size_t i = COUNT(sizes); i--;) {
		if (me->id && !(i % 2))
			fetch(me, &posts[i], sizes[i], i);
		else
			check(!await(me, &posts[i].op) && has_pattern(buffers[i], sizes[i], i));
		free(buffers[i]);
	}
	check(!me->id || !untagged.op.finished);
	barrier(me);
	if (me->id) {
		fetch(me, &untagged, 0, 0);
	} else {
		post_send(me, &untagged.op,
			  (struct weft_msg){.peer = me->other, .flags = WEFT_UNTAGGED}, NULL, 0);
		check_ok(await(me, &untagged.op));
	}
}

RANKS_TEST(a_probe_that_is_cancelled_or_times_out_takes_nothing)
{
	struct weft_msg msg = {.peer = me->other};
	struct probe cancelled, timed, late;

	post_probe(me, &cancelled, msg);
	post_probe(me, &timed, (struct weft_msg){.peer = me->other, .timeout_ms = 1});
	check_ok(weft_cancel(me->endpoint, &cancelled.op, 0));
	check_failed(me, &cancelled, -ECANCELED);
	check_failed(me, &timed, -ETIMEDOUT);
	barrier(me);
	send_pattern(me, me->other, 100, 0);
	await_unexpected(me, 1);
	post_probe(me, &late, msg);
	check_ok(weft_cancel(me->endpoint, &late.op, 0));
	fetch(me, &late, 100, 0);
}

RANKS_TEST(a_claim_outlives_the_timeout_of_its_probe)
{
	struct probe probe, timer;

	if (!me->id) {
		send_pattern(me, me->other, LARGE, 0);
		return;
	}
	await_unexpected(me, 1);
	post_probe(me, &probe, (struct weft_msg){.peer = me->other, .timeout_ms = 1});
	post_probe(me, &timer, (struct weft_msg){.peer = me->other, .timeout_ms = 5});
	check_failed(me, &timer, -ETIMEDOUT);
	fetch(me, &probe, LARGE, 0);
}

static void check_fetch_fails(struct rank *me, const struct probe *probe, int status)
{
	void *buffer = blank(LARGE);
	struct op op;

	post_recv(me, &op, (struct weft_msg){.claim = probe->claim}, buffer, LARGE);
	check_equal(await(me, &op), status);
	check_equal(stats_of(me).unexpected_messages, 0);
	free(buffer);
}

RANKS_TEST(a_claimed_message_can_still_be_withdrawn)
{
	struct weft_msg msg = {.peer = me->other};
	void *buffer = blank(LARGE);
	struct probe post = {0};

	if (me->id)
		post_probe(me, &post, msg);
	else
		post_send(me, &post.op, msg, buffer, LARGE);
	check(!me->id || !await(me, &post.op));
	barrier(me);
	if (me->id) {
		receive_pattern(me, me->other, 0, 1);
		check_fetch_fails(me, &post, -ECANCELED);
	} else {
		check_ok(weft_cancel(me->endpoint, &post.op, 0));
		check_equal(await(me, &post.op), -ECANCELED);
		send_pattern(me, me->other, 0, 1);
	}
	free(buffer);
}

RANKS_TEST(a_lost_peer_fails_the_probes_that_name_it_and_its_unsent_messages, .may_die = 1 << 1)
{
	static char buffer[LARGE];
	struct weft_msg msg = {.peer = me->other};
	struct probe small, large, named, any;

	if (me->id) {
		send_pattern(me, me->other, 100, 0);
		post_send(me, &large.op, msg, buffer, LARGE);
		for (;;)
			pump(me, -1);
	}
	post_probe(me, &small, msg);
	post_probe(me, &large, msg);
	post_probe(me, &named, msg);
	post_probe(me, &any, (struct weft_msg){.peer = WEFT_PEER_ANY});
	check_ok(await(me, &large.op));
	kill_rank(me, 1);
	check_failed(me, &named, -ECONNRESET);
	fetch(me, &small, 100, 0);
	check_fetch_fails(me, &large, -ECONNRESET);
	check_equal(weft_probe(me->endpoint, &msg, &named.claim), -ECONNRESET);
	send_pattern(me, insert_rank(me, 0), 1, 0);
	fetch(me, &any, 1, 0);
}

static void note_end(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	atomic_store((atomic_size_t *)done->context, done->status ? SIZE_MAX : done->length);
}

RANKS_TEST(any_thread_can_probe_while_a_progress_thread_runs)
{
	atomic_size_t length = 0;
	struct weft_msg msg = {.peer = me->other, .callback = note_end, .context = &length};
	weft_claim claim = 0;

	if (!me->id) {
		send_pattern(me, me->other, LARGE, 0);
		return;
	}
	check_ok(weft_reactor_start(me->reactor, -1));
	check_ok(weft_probe(me->endpoint, &msg, &claim));
	while (!length)
		usleep(1000);
	check_equal(length, LARGE);
	check_ok(weft_discard(me->endpoint, claim));
	check_ok(weft_reactor_stop(me->reactor));
}

RANKS_TEST(a_close_cancels_probes_and_frees_claims)
{
	struct probe claimed, waiting;

	send_pattern(me, me->other, 5000, 0);
	post_probe(me, &claimed, (struct weft_msg){.peer = me->other});
	post_probe(me, &waiting, (struct weft_msg){.peer = WEFT_PEER_ANY});
	check_ok(await(me, &claimed.op));
	barrier(me);
	check_ok(close_endpoint(me, 0));
	check(waiting.op.finished && waiting.op.done.status == -ECANCELED && !waiting.claim);
}

RANKS_TEST(probes_and_claims_count_against_the_receive_queue, .settings = "recv_queue=4")
{
	struct weft_msg msg = {.peer = me->other};
	struct probe probes[4];
	weft_claim claim;

	for (size_t i = 0; i < COUNT(probes); i++)
		post_probe(me, &probes[i], msg);
	check_equal(weft_probe(me->endpoint, &msg, &claim), -EAGAIN);
	barrier(me);
	for (size_t i = 0; i < COUNT(probes); i++)
		send_pattern(me, me->other, i, 0);
	for (size_t i = 0; i < COUNT(probes); i++)
		check_ok(await(me, &probes[i].op));
	check_equal(weft_probe(me->endpoint, &msg, &claim), -EAGAIN);
	for (size_t i = 0; i < COUNT(probes); i++)
		fetch(me, &probes[i], i, 0);
}
