/* Implicit peers, shared tables, removal and loss. */
#include "ranks.h"

RANKS_TEST(five_strangers_send_before_the_receiver_does_anything, .ranks = 6, .strangers = 1)
{
	size_t sizes[SIZES_MAX];
	size_t count = interesting_sizes(sizes);
	struct op ops[SIZES_MAX];
	void *buffers[SIZES_MAX];

	if (!me->id) {
		/* Over shm, a first send does not even wait for the receiver's progress. */
		(strcmp(profile()->transport, "shm") ? barrier : barrier_without_progress)(me);
		await_unexpected(me, 5 * count);
		check_equal(stats_of(me).implicit_peers, 5);
		for (size_t i = 0; i < 5 * count; i++) {
			struct weft_completion done =
				receive_pattern(me, WEFT_PEER_ANY, sizes[i / 5], i / 5);

			check(done.peer & WEFT_PEER_IMPLICIT);
			check_text(unless_pushed(done.protocol), protocol_for(sizes[i / 5]));
		}
		return;
	}
	for (size_t i = 0; i < count; i++) {
		buffers[i] = patterned(sizes[i], i);
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = i}, buffers[i],
			  sizes[i]);
	}
	for (size_t i = 0; i < count; i++)
		if (sizes[i] <= WEFT_INJECT_MAX)
			check_ok(await(me, &ops[i]));
	barrier(me);
	for (size_t i = 0; i < count; i++) {
		check_ok(await(me, &ops[i]));
		free(buffers[i]);
	}
}

RANKS_TEST(a_stranger_can_be_answered_and_keeps_its_order_once_inserted, .strangers = 1)
{
	if (me->id) {
		for (size_t size = 1; size <= 3; size++)
			send_pattern(me, me->other, size, 1);
		receive_pattern(me, me->other, LARGE, 2);
		barrier(me);
		send_pattern(me, me->other, 4, 1);
		receive_pattern(me, me->other, 8, 3);
		return;
	}
	await_unexpected(me, 3);
	weft_peer_id implicit = receive_pattern(me, WEFT_PEER_ANY, 1, 1).peer;

	check(implicit & WEFT_PEER_IMPLICIT);
	send_pattern(me, implicit, LARGE, 2);
	weft_peer_id id = insert_rank(me, 1);

	barrier(me);
	check_equal(receive_pattern(me, WEFT_PEER_ANY, 2, 1).peer, id);
	check_equal(receive_pattern(me, implicit, 3, 1).peer, id);
	check_equal(receive_pattern(me, id, 4, 1).peer, id);
	send_pattern(me, implicit, 8, 3);
}

RANKS_TEST(all_peers_may_connect_to_each_other_at_once, .ranks = 8)
{
	struct op ops[RANKS_MAX];
	uint64_t word;

	fill_pattern(&word, 8, 1);
	for (int rank = 0; rank < me->count; rank++)
		post_send(me, &ops[rank], (struct weft_msg){.peer = me->peers[rank], .tag = 1},
			  &word, 8);
	for (int rank = 0; rank < me->count; rank++) {
		receive_pattern(me, me->peers[rank], 8, 1);
		check_ok(await(me, &ops[rank]));
		check_text(info_of(me, me->peers[rank]).transport,
			   rank == me->id ? "self" : profile()->transport);
	}
	settle(me);
	check_equal(me->event_count, me->count - 1);
}

RANKS_TEST(removal_fails_what_was_pending_on_every_endpoint_of_the_table)
{
	struct rank second = *me;
	void *buffer = blank(LARGE);
	struct op ops[2][3], wildcard;
	weft_peer_id id;

	if (me->id) {
		send_pattern(me, me->other, SMALL, 7);
		await_unexpected(me, 4);
		*shared_word(me) = true;
		barrier(me);
		receive_pattern(me, WEFT_PEER_ANY, SMALL, 8);
		/* The large messages had not arrived whole, so they are lost. */
		await_unexpected(me, 2);
		free(buffer);
		return;
	}
	check_ok(weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings},
				   &second.reactor));
	check_ok(weft_endpoint_open(second.reactor,
				    &(struct weft_endpoint_opts){.table = me->table},
				    &second.endpoint));
	struct rank *both[] = {me, &second};

	for (int i = 0; i < 2; i++) {
		post_send(both[i], &ops[i][0], (struct weft_msg){.peer = me->other}, buffer, LARGE);
		post_send(both[i], &ops[i][1],
			  (struct weft_msg){.peer = me->other, .flags = WEFT_MATCHED}, buffer, 8);
		post_recv(both[i], &ops[i][2], (struct weft_msg){.peer = me->other}, buffer, 8);
	}
	for (int turn = 0; !*shared_word(me); turn++)
		pump(both[turn % 2], 1);
	post_recv(me, &wildcard, (struct weft_msg){.peer = WEFT_PEER_ANY}, buffer, 8);
	await_unexpected(me, 1);
	barrier(me);
	check_ok(weft_table_remove(me->table, me->other));
	check_refused(weft_send(me->endpoint, me->other, buffer, 8, 0, NULL), -ENOENT,
		      "unknown peer");

	/* The second reactor has not dropped the id yet, so it is not free. */
	check_ok(weft_table_insert(me->table, address_of(me, 1), &id));
	check_equal(id, 2);
	for (int i = 0; i < 6; i++)
		check_equal(await(both[i / 3], &ops[i / 3][i % 3]), -ECONNABORTED);
	check(!wildcard.finished);
	check_equal(receive_pattern(me, id, SMALL, 7).peer, id);
	send_pattern(me, id, SMALL, 8);

	struct weft_address another;

	check_ok(weft_endpoint_address(second.endpoint, &another));
	check_ok(weft_table_insert(me->table, &another, &id));
	check_equal(id, me->other);
	check_ok(weft_reactor_close(second.reactor));
	check_ok(weft_cancel(me->endpoint, &wildcard, 0));
	check_equal(await(me, &wildcard), -ECANCELED);
	free(buffer);
}

RANKS_TEST(a_peer_can_be_removed_and_inserted_again_and_again)
{
	for (uint64_t round = 0; round < 100; round++) {
		if (me->id) {
			receive_pattern(me, WEFT_PEER_ANY, 8, round);
			send_pattern(me, me->other, 8, round);
			continue;
		}
		send_pattern(me, me->other, 8, round);
		receive_pattern(me, me->other, 8, round);
		check_ok(weft_table_remove(me->table, me->other));
		if (round % 2)
			pump(me, 0);
		insert_rank(me, 1);
	}
}

static void be_dropped(struct rank *me, void *buffer)
{
	struct op large;

	post_send(me, &large, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	send_pattern(me, me->other, SMALL, 1);
	barrier(me);
	check_equal(await(me, &large), -ECONNABORTED);
	while (info_of(me, me->other).state == WEFT_PEER_CONNECTED)
		pump(me, 1);
	barrier(me);
	send_pattern(me, me->other, 8, 3);
	receive_pattern(me, me->other, 8, 4);
}

static void await_hang_up(struct rank *me, weft_peer_id peer)
{
	while (info_of(me, peer).transport)
		pump(me, 1);
}

static void drop_one_of_two(struct rank *me)
{
	void *buffer = blank(LARGE);
	struct weft_completion found;
	struct op directed;

	if (me->id == 1) {
		be_dropped(me, buffer);
	} else if (me->id == 2) {
		send_pattern(me, me->other, SMALL, 2);
		barrier(me);
		barrier(me);
	} else {
		await_unexpected(me, 3);
		barrier(me);
		check_ok(weft_peek(me->endpoint,
				   &(struct weft_msg){.peer = WEFT_PEER_ANY, .tag = 1}, &found,
				   NULL));
		post_recv(me, &directed, (struct weft_msg){.peer = found.peer, .tag = 9}, NULL, 0);
		for (int again = 0; again < 2; again++)
			check_ok(weft_peer_drop(me->endpoint, found.peer));
		check_equal(stats_of(me).unexpected_messages, 1);
		check_equal(await(me, &directed), -ECONNABORTED);
		receive_pattern(me, WEFT_PEER_ANY, SMALL, 2);
		check_equal(stats_of(me).unexpected_bytes, 0);
		await_hang_up(me, found.peer);
		barrier(me);
		check_equal(receive_pattern(me, WEFT_PEER_ANY, 8, 3).peer, found.peer);
		send_pattern(me, found.peer, 8, 4);
		check_refused(weft_peer_drop(me->endpoint, 99), -ENOENT, "unknown peer");
	}
	free(buffer);
}

RANKS_TEST(a_dropped_peer_loses_its_messages_and_may_call_again, .ranks = 3)
{
	drop_one_of_two(me);
}

RANKS_TEST(a_dropped_stranger_loses_its_messages_and_may_call_again, .ranks = 3, .strangers = 1)
{
	drop_one_of_two(me);
}

RANKS_TEST(dropping_a_peer_discards_its_messages_in_transit, .strangers = 1)
{
	uint64_t word = 0;

	if (me->id) {
		send_pattern(me, me->other, 8, 1);
		barrier(me);
		check_ok(weft_inject(me->endpoint, me->other, &word, sizeof(word), 2));
		barrier(me);
		barrier(me);
		return;
	}
	weft_peer_id stranger = receive_pattern(me, WEFT_PEER_ANY, 8, 1).peer;

	barrier(me);
	barrier_without_progress(me);
	check_ok(weft_peer_drop(me->endpoint, stranger));
	await_hang_up(me, stranger);
	check_equal(stats_of(me).unexpected_messages, 0);
	barrier(me);
}

RANKS_TEST(dropping_a_peer_that_was_never_used_changes_nothing)
{
	check_ok(weft_peer_drop(me->endpoint, me->other));
	check_equal(info_of(me, me->other).state, WEFT_PEER_UNUSED);
	barrier_without_progress(me);
	shake_hands(me);
}

/* A tenth of a second of progress, or more on a busy machine; never a race with the clock. */
static int status_within_100_ms(struct rank *me, struct op *op)
{
	for (int ms = 0; ms < 100 && !op->finished; ms++) {
		usleep(1000);
		pump(me, 0);
	}
	check(op->finished);
	return op->done.status;
}

RANKS_TEST(a_killed_peer_fails_its_operations_and_no_others, .ranks = 3, .may_die = 1 << 1)
{
	void *buffer = blank(LARGE);
	struct op large, matched, directed, claimed, wildcard;
	struct weft_completion found;
	weft_claim claim;

	if (me->id == 1) {
		send_pattern(me, me->other, SMALL, 7);
		post_send(me, &large, (struct weft_msg){.peer = me->other, .tag = 8}, buffer,
			  LARGE);
		post_send(me, &matched, (struct weft_msg){.peer = me->other, .tag = 9}, buffer,
			  LARGE);
		for (;;)
			pump(me, -1);
	}
	if (me->id == 2) {
		barrier(me);
		send_pattern(me, me->other, SMALL, 9);
		free(buffer);
		return;
	}
	post_send(me, &large, (struct weft_msg){.peer = me->other}, buffer, LARGE);
	post_send(me, &matched, (struct weft_msg){.peer = me->other, .flags = WEFT_MATCHED}, buffer,
		  8);
	post_recv(me, &directed, (struct weft_msg){.peer = me->other}, buffer, 8);
	post_recv(me, &wildcard, (struct weft_msg){.peer = WEFT_PEER_ANY}, buffer, 8);
	await_unexpected(me, 3);
	check_ok(weft_peek(me->endpoint, &(struct weft_msg){.peer = me->other, .tag = 8}, &found,
			   &claim));
	kill_rank(me, 1);

	check_equal(status_within_100_ms(me, &large), -ECONNRESET);
	check_equal(await(me, &matched), -ECONNRESET);
	check_equal(await(me, &directed), -ECONNRESET);
	check_mentions(weft_strerror(directed.done.status), "died");
	check_refused(weft_inject(me->endpoint, me->other, buffer, 8, 0), -ECONNRESET, "died");
	check_refused(weft_recv(me->endpoint, me->other, buffer, 8, 0, 0, NULL), -ECONNRESET,
		      "died");
	check_equal(info_of(me, me->other).state, WEFT_PEER_GONE);
	post_recv(me, &claimed, (struct weft_msg){.claim = claim}, buffer, LARGE);
	check_equal(await(me, &claimed), -ECONNRESET);
	receive_pattern(me, me->other, SMALL, 7);
	barrier(me);
	check_equal(receive_pattern(me, WEFT_PEER_ANY, SMALL, 9).peer, me->peers[2]);
	check(!wildcard.finished);
	check_ok(weft_cancel(me->endpoint, &wildcard, 0));
	await(me, &wildcard);
	free(buffer);
}

/* The receiver stops at its first bytes, and the sender goes on until then. */
static void begin_transfer(struct rank *me, int receiver, struct op *op, char *buffer, size_t size)
{
	if (me->id != receiver) {
		post_send(me, op, (struct weft_msg){.peer = me->other}, buffer, size);
		barrier(me);
		return;
	}
	post_recv(me, op, (struct weft_msg){.peer = me->other}, buffer, size);
	while (is_blank(buffer, 8))
		pump(me, 0);
	barrier_without_progress(me);
}

RANKS_TEST(a_peer_killed_in_mid_transfer_fails_both_directions, .may_die = 1 << 1)
{
	size_t size = 256 * MIB;
	char *out = patterned(size, 1), *in = blank(size);
	struct op sent, received;

	shake_hands(me);
	for (int receiver = 0; receiver < 2; receiver++)
		begin_transfer(me, receiver, me->id == receiver ? &received : &sent,
			       me->id == receiver ? in : out, size);
	while (me->id)
		pause();
	kill_rank(me, 1);
	check_equal(await(me, &sent), -ECONNRESET);
	/* A receiver that copies by itself may have finished. */
	check(await(me, &received) == -ECONNRESET ||
	      (!received.done.status && has_pattern(in, size, 1)));
	free(out);
	free(in);
}

RANKS_TEST(a_receive_learns_of_the_death_of_a_peer_that_never_spoke, .may_die = 1 << 1)
{
	struct op op;

	while (me->id)
		pause();
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	settle(me);
	kill_rank(me, 1);
	int status = status_within_100_ms(me, &op);

	check(status == -ECONNRESET || status == -EHOSTUNREACH);
}

RANKS_TEST(what_a_peer_sent_before_it_died_is_received, .may_die = 1 << 1)
{
	if (me->id) {
		send_pattern(me, me->other, SMALL, 1);
		send_pattern(me, me->other, 8, 2);
		kill_rank(me, 1);
	}
	(strcmp(profile()->transport, "shm") ? barrier : barrier_without_progress)(me);
	receive_pattern(me, me->other, SMALL, 1);
	receive_pattern(me, me->other, 8, 2);
	while (info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
	check_equal(info_of(me, me->other).status, -ECONNRESET);
}

RANKS_TEST(an_address_that_nobody_has_is_unreachable_with_a_reason, .may_die = 1 << 1)
{
	struct op op;

	if (me->id)
		kill_rank(me, 1);
	barrier_without_progress(me);
	/* The kernel may hold the dead process's listener for a moment. */
	usleep(100000);
	post_send(me, &op, (struct weft_msg){.peer = me->other, .flags = WEFT_DELIVERED}, NULL, 0);
	if (await(me, &op) != -ECONNRESET) {
		check_equal(op.done.status, -EHOSTUNREACH);
		check_mentions(info_of(me, me->other).reasons, profile()->transport);
	}
	check_refused(weft_send(me->endpoint, me->other, NULL, 0, 0, NULL), op.done.status, "gone");
}
