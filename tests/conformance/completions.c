/* Whether and when a send completes, injects, and the depth of the queues. */
#include "ranks.h"

static const size_t both_sizes[] = {8, SMALL, LARGE};

RANKS_TEST(a_delivered_send_waits_for_the_targets_progress, .settings = "buffer_after=0")
{
	shake_hands(me);
	for (size_t i = 0; i < COUNT(both_sizes); i++) {
		void *buffer = patterned(both_sizes[i], i);
		struct op op;

		barrier_without_progress(me);
		if (!me->id) {
			post_send(me, &op,
				  (struct weft_msg){
					  .peer = me->other, .tag = i, .flags = WEFT_DELIVERED},
				  buffer, both_sizes[i]);
			settle(me);
			check(!op.finished);
		}
		barrier_without_progress(me);
		if (!me->id)
			check_ok(await(me, &op));
		barrier(me);
		if (me->id)
			receive_pattern(me, me->other, both_sizes[i], i);
		free(buffer);
	}
}

RANKS_TEST(a_matched_send_waits_for_a_receive, .settings = "buffer_after=0")
{
	for (size_t i = 0; i < COUNT(both_sizes); i++) {
		void *buffer = patterned(both_sizes[i], i);
		struct op op;

		if (me->id) {
			await_unexpected(me, 1);
			barrier(me);
			receive_pattern(me, me->other, both_sizes[i], i);
		} else {
			post_send(me, &op,
				  (struct weft_msg){
					  .peer = me->other, .tag = i, .flags = WEFT_MATCHED},
				  buffer, both_sizes[i]);
			settle(me);
			check(!op.finished);
			barrier(me);
			check_ok(await(me, &op));
		}
		free(buffer);
	}
}

RANKS_TEST(unmatched_synchronous_sends_do_not_stall_later_ones)
{
	enum {
		SENDS = 600
	};
	static struct op ops[SENDS];
	void *buffers[SENDS];

	for (uint64_t tag = SENDS; me->id && tag--;)
		receive_pattern(me, me->other, tag % 2 ? 8 : 70000, tag);
	for (uint64_t tag = 0; !me->id && tag < SENDS; tag++) {
		buffers[tag] = patterned(70000, tag);
		post_send(me, &ops[tag],
			  (struct weft_msg){.peer = me->other, .tag = tag, .flags = WEFT_MATCHED},
			  buffers[tag], tag % 2 ? 8 : 70000);
	}
	for (uint64_t tag = 0; !me->id && tag < SENDS; tag++) {
		check_ok(await(me, &ops[tag]));
		free(buffers[tag]);
	}
}

RANKS_TEST(silent_operations_report_only_errors)
{
	struct weft_msg silent = {.peer = me->other, .tag = 1, .flags = WEFT_SILENT};
	char *out = patterned(SMALL, 1), *whole = blank(SMALL), *cut = blank(SMALL);
	struct op sends[3], fits, truncated, small;
	uint64_t word;

	post_recv(me, &fits, silent, whole, SMALL);
	post_recv(me, &small, silent, &word, 8);
	post_recv(me, &truncated, silent, cut, 10);
	post_send(me, &sends[0], silent, out, SMALL);
	post_send(me, &sends[1], silent, out, 8);
	post_send(me, &sends[2], silent, out, SMALL);
	check_equal(await(me, &truncated), -EMSGSIZE);
	barrier(me);
	settle(me);
	check(has_pattern(whole, SMALL, 1) && has_pattern(&word, 8, 1));
	check(!fits.finished && !small.finished);
	check(!sends[0].finished && !sends[1].finished && !sends[2].finished);
	free(out);
	free(whole);
	free(cut);
}

RANKS_TEST(an_inject_frees_its_buffer_and_needs_no_further_call)
{
	static const size_t sizes[] = {0, 8, 41, WEFT_INJECT_MAX};
	char buffer[WEFT_INJECT_MAX + 1];

	shake_hands(me);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		if (me->id) {
			receive_pattern(me, me->other, sizes[i], i);
			continue;
		}
		fill_pattern(buffer, sizes[i], i);
		check_ok(weft_inject(me->endpoint, me->other, buffer, sizes[i], i));
		memset(buffer, 0, sizeof(buffer));
	}
	check_refused(weft_inject(me->endpoint, me->other, buffer, sizeof(buffer), 0), -EMSGSIZE,
		      "inject");
	barrier_without_progress(me);
}

RANKS_TEST(a_refused_inject_falls_back_to_a_send_that_queues_to_its_depth,
	   .settings = "send_queue=10")
{
	uint64_t serial = 0, queued[10], word;
	struct op ops[10];

	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		while (!weft_inject(me->endpoint, me->other, &serial, 8, 1))
			check(++serial < 10000000);
		check_refused(weft_inject(me->endpoint, me->other, &serial, 8, 1), -EAGAIN,
			      "cannot leave now");
		for (size_t i = 0; i < COUNT(ops); i++) {
			queued[i] = serial++;
			post_send(me, &ops[i],
				  (struct weft_msg){.peer = me->other, .tag = 1 + (i == 9)},
				  &queued[i], 8);
		}
		check_refused(weft_send(me->endpoint, me->other, &serial, 8, 1, NULL), -EAGAIN,
			      "WEFT_SEND_QUEUE");
	}
	barrier_without_progress(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	for (struct weft_completion done = {0}; me->id && done.tag != 2; serial++) {
		check_ok(weft_recv_wait(me->endpoint, me->other, &word, 8, 0, 3, -1, &done));
		check_equal(word, serial);
	}
}

RANKS_TEST(the_receive_queue_has_a_depth_too, .settings = "recv_queue=3")
{
	struct op ops[4] = {0};
	uint64_t words[4];

	shake_hands(me);
	for (int round = 0; round < 3; round++) {
		memset(ops, 0, sizeof(ops));
		for (int i = 0; i < 3; i++)
			check_ok(weft_recv(me->endpoint, me->other, &words[i], 8, 1, 0, &ops[i]));
		check_refused(weft_recv(me->endpoint, me->other, &words[3], 8, 1, 0, &ops[3]),
			      -EAGAIN, "WEFT_RECV_QUEUE");
		barrier(me);
		for (int i = 0; i < 3; i++)
			send_pattern(me, me->other, 8, 1);
		for (int i = 0; i < 3; i++)
			check_ok(await(me, &ops[i]));
	}
}

struct relay {
	struct rank *me;
	bool posting;
	uint64_t word;
	int hops;
};

static void relay_on(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct relay *relay = done->context;
	struct weft_msg msg = {.iov = &(struct iovec){&relay->word, 8},
			       .iov_count = 1,
			       .peer = relay->me->other,
			       .callback = relay_on,
			       .context = relay};
	struct weft_completion unused;

	check(!relay->posting && !done->status);
	check_refused(weft_poll(endpoint, &unused, 1), -EDEADLK, "callback");
	check_equal(weft_send_wait(endpoint, relay->me->other, NULL, 0, 0, -1), -EDEADLK);
	if (++relay->hops == 1000)
		return;
	relay->posting = true;
	check_ok(relay->me->id ? weft_recvmsg(endpoint, &msg) : weft_sendmsg(endpoint, &msg));
	relay->posting = false;
}

RANKS_TEST(callbacks_run_only_in_progress_and_may_post_at_the_limit,
	   .settings = "send_queue=1; recv_queue=1")
{
	struct relay relay = {.me = me};
	struct weft_msg first = {.peer = me->other, .callback = relay_on, .context = &relay};

	check_ok(me->id ? weft_recvmsg(me->endpoint, &first) : weft_sendmsg(me->endpoint, &first));
	check_equal(relay.hops, 0);
	while (relay.hops < 1000)
		check(weft_reactor_wait(me->reactor, -1) > 0);
}
