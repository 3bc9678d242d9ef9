/* How peers share the send queue while some of them are stopped. Rank 0 posts; rank 1 runs on. */
#include "access.h"

#define HEALTHY 1
#define STOPPED 2 /* And every later rank. */
#define KEY 7
#define PATIENCE_SECONDS 20

static uint64_t word; /* Each rank's region. */
static size_t ended;

static void count_success(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check_ok(done->status);
	ended++;
}

/* What a peer may have pending, however much the others have. */
static size_t reserve_of(size_t limit)
{
	return limit < 512 ? (limit + 1) / 2 : 256;
}

static void connect_and_stop(struct rank *me)
{
	struct weft_region_opts opts = {&word, sizeof(word), KEY,
					.flags = READ_WRITE | WEFT_REGION_KEY};
	uint64_t key;

	me->on_unasked = count_success;
	check_ok(weft_region_register(me->endpoint, &opts, &key));
	for (int rank = 1; !me->id && rank < me->count; rank++)
		receive_pattern(me, me->peers[rank], 8, 0);
	if (me->id)
		send_pattern(me, me->other, 8, 0);
	barrier(me);
	for (int rank = STOPPED; !me->id && rank < me->count; rank++)
		stop_rank(me, rank);
}

static void continue_and_meet(struct rank *me)
{
	for (int rank = STOPPED; !me->id && rank < me->count; rank++)
		continue_rank(me, rank);
	barrier(me);
}

/* Posts empty sends, tagged from 0 up, until one is refused. Takes no completion. */
static size_t send_until_refused(struct rank *me, int rank, uint32_t flags, size_t at_most)
{
	struct weft_msg msg = {.peer = me->peers[rank], .flags = flags};
	int err;

	for (; !(err = weft_sendmsg(me->endpoint, &msg)); msg.tag++) {
		check(msg.tag < at_most);
		check(weft_reactor_progress(me->reactor) >= 0);
	}
	check_refused(err, -EAGAIN, "WEFT_SEND_QUEUE");
	return msg.tag;
}

static void await_ended(struct rank *me, size_t count)
{
	while (ended < count)
		pump(me, -1);
	check_equal(ended, count);
}

/* Rank 0 says how many messages it sent each rank, and they are received in order. */
static void deliver(struct rank *me, const size_t *sent)
{
	size_t expected = 0, total = 0;

	for (int rank = 1; rank < me->count; rank++) {
		size_t count = (size_t)share(me, (int)sent[rank]);

		total += count;
		if (rank == me->id)
			expected = count;
	}
	for (size_t tag = 0; tag < expected; tag++) {
		struct op op;

		post_recv(me, &op, (struct weft_msg){.peer = me->other, .ignore = UINT64_MAX}, NULL,
			  0);
		check_ok(await(me, &op));
		check_equal(op.done.tag, tag);
	}
	if (!me->id)
		await_ended(me, total);
}

static void check_reserve(struct rank *me, size_t limit)
{
	size_t sent[RANKS_MAX] = {0};

	connect_and_stop(me);
	for (int rank = me->count - 1; !me->id && rank; rank--) {
		sent[rank] = send_until_refused(me, rank, WEFT_MATCHED, limit);
		if (rank == me->count - 1)
			check_equal(sent[rank], limit);
		check(sent[rank] >= reserve_of(limit));
	}
	continue_and_meet(me);
	deliver(me, sent);
}

RANKS_TEST(one_peer_may_fill_the_default_queue_and_another_keeps_its_reserve, .ranks = 3)
{
	check_reserve(me, 16 * KIB);
}

RANKS_TEST(every_peer_keeps_its_reserve_beside_several_stopped_ones, .ranks = 5,
	   .settings = "send_queue=9")
{
	check_reserve(me, 9);
}

RANKS_TEST(a_queue_of_one_has_a_reserve_of_one, .ranks = 3, .settings = "send_queue=1")
{
	check_reserve(me, 1);
}

static void use_healthy_peer(struct rank *me, uint64_t round)
{
	struct target target = {.peer = me->peers[HEALTHY], .key = KEY};
	uint64_t before = 0, after = 0;
	struct op op = {0};

	send_pattern(me, target.peer, round ? SMALL : LARGE, round);
	check_ok(write_at(me, &target, 0, &round, sizeof(round)));
	check_ok(weft_fetch_add(me->endpoint, target.peer, 1, &before, KEY, 0, &op));
	check_ok(await(me, &op));
	check_ok(flush(me, target.peer));
	check_ok(read_at(me, &target, 0, &after, sizeof(after)));
	check(before == round && after == round + 1);
}

RANKS_TEST(messages_and_rma_go_on_while_a_stopped_peers_atomics_fill_the_queue, .ranks = 3,
	   .settings = "send_queue=8")
{
	uint64_t results[8], spare;

	connect_and_stop(me);
	for (size_t i = 0; !me->id && i < COUNT(results); i++)
		check_ok(weft_fetch_add(me->endpoint, me->peers[STOPPED], 1, &results[i], KEY, 0,
					NULL));
	for (uint64_t round = 0; round < 20; round++) {
		if (me->id == HEALTHY)
			receive_pattern(me, me->other, round ? SMALL : LARGE, round);
		if (me->id)
			continue;
		use_healthy_peer(me, round);
		check_equal(
			weft_fetch_add(me->endpoint, me->peers[STOPPED], 1, &spare, KEY, 0, NULL),
			-EAGAIN);
	}
	continue_and_meet(me);
	await_ended(me, me->id ? 0 : COUNT(results));
	for (size_t i = 0; !me->id && i < COUNT(results); i++)
		check_equal(results[i], i);
}

RANKS_TEST(completions_that_are_not_taken_use_up_the_reserve_too, .ranks = 3,
	   .settings = "send_queue=8")
{
	size_t sent[RANKS_MAX] = {0};

	connect_and_stop(me);
	if (!me->id) {
		sent[STOPPED] = send_until_refused(me, STOPPED, WEFT_MATCHED, 8);
		sent[HEALTHY] = send_until_refused(me, HEALTHY, 0, 8 + reserve_of(8));
		check(sent[HEALTHY] >= reserve_of(8));
	}
	continue_and_meet(me);
	deliver(me, sent);
}

/* A refusal may also mean that the progress thread is behind, which passes. */
static void inject_patiently(struct rank *me, uint64_t tag)
{
	uint64_t value = tag;
	int err;

	for (int tries = 0; tries < PATIENCE_SECONDS * 1000; tries++) {
		err = weft_inject(me->endpoint, me->peers[HEALTHY], &value, sizeof(value), tag);
		if (err != -EAGAIN)
			break;
		usleep(1000);
	}
	check_ok(err);
}

/* Returns how many injects to the stopped peer were accepted. */
static int publish(struct rank *me, uint64_t rounds)
{
	char payload[WEFT_INJECT_MAX];
	int accepted = 0;

	check_ok(weft_reactor_start(me->reactor, -1));
	for (uint64_t round = 0; round < rounds; round++) {
		fill_pattern(payload, sizeof(payload), (uint64_t)accepted);
		int err = weft_inject(me->endpoint, me->peers[STOPPED], payload, sizeof(payload),
				      (uint64_t)accepted);

		check(!err || err == -EAGAIN);
		accepted += !err;
		inject_patiently(me, round);
	}
	check_ok(weft_reactor_stop(me->reactor));
	return accepted;
}

RANKS_TEST(injects_through_a_progress_thread_are_refused_for_a_stopped_peer_only, .ranks = 3,
	   .settings = "send_queue=64")
{
	/* What its link, the send queue and the way to the progress thread can hold. */
	int bound = 2 * MIB / WEFT_INJECT_MAX + 64 + 512, accepted = 0;
	uint64_t rounds = 2 * (uint64_t)bound, value;

	connect_and_stop(me);
	if (!me->id)
		accepted = publish(me, rounds);
	for (uint64_t round = 0; me->id == HEALTHY && round < rounds; round++) {
		check_ok(weft_recv_wait(me->endpoint, me->other, &value, sizeof(value), 0,
					UINT64_MAX, -1, NULL));
		check_equal(value, round);
	}
	/* The healthy peer has had everything before the other goes on. */
	if (me->id == HEALTHY)
		send_pattern(me, me->other, 8, 1);
	if (!me->id)
		receive_pattern(me, me->peers[HEALTHY], 8, 1);
	continue_and_meet(me);
	accepted = share(me, accepted);
	check(accepted >= 64 && accepted <= bound);
	for (int tag = 0; me->id == STOPPED && tag < accepted; tag++)
		receive_pattern(me, me->other, WEFT_INJECT_MAX, (uint64_t)tag);
}
