/* Counters, and the dump of what is pending. */
#include <stdio.h>

#include "access.h"

#define PROTOCOLS_MAX 16

/* The sum over all protocols, or only over @protocol. */
static struct weft_traffic_info traffic(struct rank *me, weft_peer_id peer, const char *protocol)
{
	struct weft_traffic_info all[PROTOCOLS_MAX], sum = {0};
	int count = weft_traffic_query(me->endpoint, peer, all, PROTOCOLS_MAX);

	check(count >= 0 && count <= PROTOCOLS_MAX);
	check_equal(weft_traffic_query(me->endpoint, peer, NULL, 0), count);
	for (int i = 0; i < count; i++) {
		if (protocol && strcmp(unless_pushed(all[i].protocol), protocol) != 0)
			continue;
		check_text(all[i].transport, me->count > 1 ? profile()->transport : "self");
		sum.sent += all[i].sent;
		sum.sent_bytes += all[i].sent_bytes;
		sum.received += all[i].received;
		sum.received_bytes += all[i].received_bytes;
	}
	return sum;
}

static void check_flow(struct rank *me, struct weft_traffic_info got, uint64_t count, size_t bytes)
{
	check_equal(me->id ? got.sent : got.received, count);
	check_equal(me->id ? got.sent_bytes : got.received_bytes, bytes);
}

RANKS_TEST(each_message_is_counted_once_under_its_protocol)
{
	size_t sizes[SIZES_MAX];
	size_t count = interesting_sizes(sizes);

	shake_hands(me);
	for (size_t i = 0; i < count; i++) {
		const char *protocol = protocol_for(sizes[i]);
		struct weft_traffic_info own = traffic(me, me->other, protocol);
		struct weft_traffic_info all = traffic(me, WEFT_PEER_ANY, NULL);

		barrier(me);
		if (me->id)
			send_pattern(me, me->other, sizes[i], i);
		else
			receive_pattern(me, me->other, sizes[i], i);
		check_flow(me, traffic(me, me->other, protocol),
			   (me->id ? own.sent : own.received) + 1,
			   (me->id ? own.sent_bytes : own.received_bytes) + sizes[i]);
		check_flow(me, traffic(me, WEFT_PEER_ANY, NULL),
			   (me->id ? all.sent : all.received) + 1,
			   (me->id ? all.sent_bytes : all.received_bytes) + sizes[i]);
	}
}

static void ignore(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	check(endpoint && view->length == 3);
}

RANKS_TEST(counts_leave_out_control_frames_and_outlast_their_peers)
{
	enum {
		INJECTS = 10000 /* Enough for credit to come back. */
	};
	struct op op = {0};
	char word[8] = "";

	check(weft_endpoint_context(me->endpoint) == me);
	check_ok(weft_handler_set(me->endpoint, 1, ignore, NULL));
	barrier_without_progress(me);
	if (me->id) {
		uint64_t refused = 0;

		for (int i = 0; i < INJECTS; i++)
			for (; weft_inject(me->endpoint, me->other, word, 8, 9); refused++)
				pump(me, 1);
		check_equal(info_of(me, me->other).delays, refused);
		check_equal(stats_of(me).delays, refused);
		post_send(me, &op,
			  (struct weft_msg){.peer = me->other,
					    .tag = 1,
					    .flags = WEFT_ACTIVE | WEFT_DELIVERED},
			  word, 3);
		check_ok(await(me, &op));
		check_flow(me, traffic(me, me->other, NULL), INJECTS + 1, 8 * INJECTS + 3);
		check_equal(traffic(me, me->other, NULL).received, 0);
		barrier(me);
		check_ok(close_endpoint(me, -1));
		return;
	}
	await_unexpected(me, INJECTS);
	check_equal(info_of(me, me->other).unexpected_messages, INJECTS);
	for (int i = 0; i < INJECTS; i++)
		check_ok(weft_recv_wait(me->endpoint, me->other, word, 8, 9, 0, -1, NULL));
	check(stats_of(me).unexpected_peak == INJECTS && !stats_of(me).unexpected_messages);
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	check_equal(await(me, &op), -ESHUTDOWN);
	check_flow(me, traffic(me, me->other, NULL), INJECTS + 1, 8 * INJECTS + 3);
	check_ok(weft_table_remove(me->table, me->other));
	check_refused(weft_traffic_query(me->endpoint, me->other, NULL, 0), -ENOENT, "peer");
	check_flow(me, traffic(me, WEFT_PEER_ANY, NULL), INJECTS + 1, 8 * INJECTS + 3);
	check_equal(traffic(me, WEFT_PEER_ANY, NULL).sent, 0);
}

ACCESS_TEST(accesses_are_counted_at_their_initiator)
{
	struct target target =
		open_target(me, (struct weft_region_opts){.length = 64, .flags = READ_WRITE});
	struct weft_traffic_info before = traffic(me, WEFT_PEER_ANY, NULL);
	char bytes[16] = "";

	for (int i = 0; is_initiator(me) && i < 10; i++) {
		check_ok(write_at(me, &target, 0, bytes, 16));
		check_ok(read_at(me, &target, 0, bytes, 4));
		check_equal(read_at(me, &target, 64, bytes, 4), -ERANGE);
		check_ok(flush(me, target.peer));
	}
	barrier(me);
	struct weft_traffic_info after = traffic(me, WEFT_PEER_ANY, NULL);

	check_equal(after.sent - before.sent, is_initiator(me) ? 20 : 0);
	check_equal(after.sent_bytes - before.sent_bytes, is_initiator(me) ? 200 : 0);
	check_equal(after.received, before.received);
	barrier(me);
	close_target(me, &target);
}

static char dumped[64 * KIB];

static void append(const char *line, void *context)
{
	size_t used = strlen(context);

	check(!strchr(line, '\n'));
	snprintf((char *)context + used, sizeof(dumped) - used, "%s\n", line);
}

static const char *dump(struct rank *me)
{
	dumped[0] = '\0';
	check_ok(weft_endpoint_dump(me->endpoint, append, dumped));
	return dumped;
}

/* The line of the operation with this context starts and ends so. */
static void check_line(struct rank *me, const void *context, const char *start, const char *awaits)
{
	char name[40];

	snprintf(name, sizeof(name), "context %p:", context);
	check_equal(occurrences(dump(me), name), 1);
	char *line = strstr(dumped, name);

	*strchr(line, '\n') = '\0';
	check_mentions(line, awaits);
	while (line[-1] != '\n')
		line--;
	check(!strncmp(line, start, strlen(start)));
}

RANKS_TEST(the_dump_says_what_each_send_and_receive_waits_for)
{
	struct op large = {0}, matched = {0}, posted = {0};
	char *buffer = blank(LARGE);

	shake_hands(me);
	check_mentions(dump(me), "connected over");
	check_equal(occurrences(dumped, "\n"), 2);
	barrier_without_progress(me);
	if (me->id) {
		post_send(me, &large, (struct weft_msg){.peer = me->other, .tag = 0x51}, buffer,
			  LARGE);
		post_send(me, &matched,
			  (struct weft_msg){.peer = me->other, .tag = 7, .flags = WEFT_MATCHED},
			  buffer, 8);
	} else {
		post_recv(me, &posted, (struct weft_msg){.peer = WEFT_PEER_ANY, .tag = 0x99},
			  buffer, 16);
		await_unexpected(me, 2);
		check_line(me, &posted, "receive from any peer, tag 0x99", "waits for a message");
		check_mentions(dump(me), "tag 0x51, 3145728 bytes: waits for a receive");
		check_mentions(dumped, "tag 0x7, 8 bytes: waits for a receive");
	}
	barrier(me);
	if (me->id) {
		settle(me);
		check_line(me, &large, "send to peer", "a receive to match and fetch it");
		check_line(me, &matched, "send to peer", "a receive to match it");
		check_ok(weft_cancel(me->endpoint, &large, 0));
		check_ok(weft_cancel(me->endpoint, &matched, 0));
		check_equal(await(me, &large), -ECANCELED);
		check_equal(await(me, &matched), -ECANCELED);
		check_equal(occurrences(dump(me), "send to"), 0);
	} else {
		check_ok(weft_cancel(me->endpoint, &posted, 0));
		check_mentions(dump(me), "1 completions wait");
		check_equal(await(me, &posted), -ECANCELED);
	}
	barrier(me);
	free(buffer);
}

RANKS_TEST(the_dump_shows_a_claim_a_fetch_and_a_send_without_credit,
	   .settings = "unexpected_budget=0; log=off; single_copy=off")
{
	static struct op sends[1024];
	struct weft_msg msg = {.peer = me->other, .tag = 1};
	struct weft_completion found;
	char *buffer = blank(LARGE);
	struct op large;

	shake_hands(me);
	if (me->id) {
		post_send(me, &large, msg, buffer, LARGE);
		for (size_t i = 0; i < COUNT(sends); i++)
			post_send(me, &sends[i], (struct weft_msg){.peer = me->other}, buffer,
				  4096);
		while (!strstr(dump(me), "waits for credit"))
			pump(me, 1);
		barrier(me);
		check_ok(await(me, &large));
		for (size_t i = 0; i < COUNT(sends); i++)
			check_ok(await(me, &sends[i]));
	} else {
		while (weft_peek(me->endpoint, &msg, &found, &msg.claim))
			pump(me, 1);
		check_mentions(dump(me), "claimed, and waits for a receive");
		barrier(me);
		post_recv(me, &large, msg, buffer, LARGE);
		check_line(me, &large, "receive from peer", "matched, and waits for the sender's");
		check_ok(await(me, &large));
		for (size_t i = 0; i < COUNT(sends); i++)
			check_ok(weft_recv_wait(me->endpoint, me->other, buffer, 4096, 0, 0, -1,
						NULL));
	}
	free(buffer);
}

RANKS_TEST(the_dump_explains_accesses_and_a_close_that_hang)
{
	struct target target = {.peer = me->other, .key = 5};
	struct op read = {0}, flushed = {0}, closed = {0};
	char bytes[8];

	shake_hands(me);
	barrier(me);
	barrier_without_progress(me);
	if (!me->id) {
		post_read(me, &read, &target, (struct weft_rma){.address = 0x40}, bytes, 8);
		check_ok(weft_flush(me->endpoint, me->other, &flushed));
		check_line(me, &read, "read from peer", "the target");
		check_line(me, &flushed, "flush of peer", "earlier accesses");
		check_ok(weft_endpoint_close(me->endpoint, -1, &closed));
		check_mentions(dump(me), "closing, and waits for its sends");
	}
	barrier_without_progress(me);
	if (!me->id) {
		check_equal(await(me, &read), -ENOKEY);
		await(me, &closed);
		me->endpoint = NULL;
	}
	while (me->id && info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
}
