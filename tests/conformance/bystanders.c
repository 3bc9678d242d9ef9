/* Among many pending operations, a cancel, a drop, a removal or a departure ends just its own. */
#include "ranks.h"

#define ENTRIES 3000
#define CONTEXTS 200
#define ANYBODY 0 /* In place of a rank: a wildcard receive. */

enum role {
	DROPPED = 1,
	REMOVED,
	KILLED,
	STAYING,
	CLOSING, /* The only peer that is not stopped. */
	RANKS
};

enum kind {
	RECEIVE,
	MULTI_RECEIVE,
	SEND,
	ATOMIC,
	KINDS
};

/* Contexts are shared, so a completion finds its entry by its buffer. */
static struct entry {
	uint64_t buffer;
	char *context;
	int rank;
	bool pending;
	int due; /* The status that it must end with now, or 0 if it must stay. */
} entries[ENTRIES];
static char contexts[CONTEXTS];
static size_t due_count;

static void note_end(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct entry *entry = done->buffer;

	(void)endpoint;
	check(entry >= entries && entry < entries + ENTRIES);
	check(entry->pending && entry->due && done->context == entry->context);
	check_equal(done->status, entry->due);
	*entry = (struct entry){0};
	due_count--;
}

/* None of these can finish: no tag matches, and atomics go only to stopped peers. */
static void post(struct rank *me, struct entry *entry, enum kind kind, int rank, char *context)
{
	struct weft_msg msg = {.iov = &(struct iovec){&entry->buffer, sizeof(entry->buffer)},
			       .iov_count = 1,
			       .peer = rank == ANYBODY ? WEFT_PEER_ANY : me->peers[rank],
			       .tag = 1 + (uint64_t)(entry - entries) % 7,
			       .callback = note_end,
			       .context = context};
	struct weft_atomic atomic = {.result = &entry->buffer,
				     .count = 1,
				     .op = WEFT_ATOMIC_READ,
				     .type = WEFT_UINT64,
				     .peer = msg.peer,
				     .callback = note_end,
				     .context = context};

	*entry = (struct entry){.context = context, .rank = rank, .pending = true};
	if (kind <= MULTI_RECEIVE || rank == ANYBODY) {
		msg.flags = kind == MULTI_RECEIVE ? WEFT_MULTI : 0;
		check_ok(weft_recvmsg(me->endpoint, &msg));
	} else if (kind == SEND || rank == CLOSING) {
		msg.flags = WEFT_MATCHED;
		check_ok(weft_sendmsg(me->endpoint, &msg));
	} else {
		check_ok(weft_atomicmsg(me->endpoint, &atomic));
	}
}

static void fill_free_entries(struct rank *me, uint64_t *seed)
{
	for (struct entry *entry = entries; entry < entries + ENTRIES; entry++) {
		if (entry->pending)
			continue;
		enum kind kind = (enum kind)random_below(seed, KINDS);
		int rank = (int)random_below(seed, (uint64_t)me->count);

		post(me, entry, kind, rank, &contexts[random_below(seed, CONTEXTS)]);
	}
}

static void expect_end(struct entry *entry, int status)
{
	entry->due = status;
	due_count++;
}

static void await_due(struct rank *me)
{
	while (due_count)
		check(weft_reactor_wait(me->reactor, -1) >= 0);
	check(weft_reactor_progress(me->reactor) >= 0);
}

static void cancel_context(struct rank *me, char *context)
{
	for (struct entry *entry = entries; entry < entries + ENTRIES; entry++)
		if (entry->pending && entry->context == context)
			expect_end(entry, -ECANCELED);
	check_ok(weft_cancel(me->endpoint, context, 0));
	await_due(me);
}

static void cancel_all(struct rank *me)
{
	for (size_t i = 0; i < CONTEXTS; i++)
		cancel_context(me, &contexts[i]);
}

static void expect_end_of(int rank, int status)
{
	for (struct entry *entry = entries; entry < entries + ENTRIES; entry++)
		if (entry->pending && entry->rank == rank)
			expect_end(entry, status);
	check(due_count);
}

static void connect_and_stop(struct rank *me)
{
	for (int rank = 1; !me->id && rank < me->count; rank++)
		receive_pattern(me, me->peers[rank], 8, 0);
	if (me->id)
		send_pattern(me, me->other, 8, 0);
	barrier(me);
	for (int rank = 1; !me->id && rank < me->count && rank != CLOSING; rank++)
		stop_rank(me, rank);
}

RANKS_TEST(a_cancel_ends_the_operations_of_its_context_as_contexts_are_shared_and_reused,
	   .ranks = 3)
{
	uint64_t seed = test_seed();

	connect_and_stop(me);
	if (me->id)
		return;
	for (uint64_t round = 0; round < test_scale(300, 30000); round++) {
		char *context = &contexts[random_below(&seed, CONTEXTS)];

		fill_free_entries(me, &seed);
		cancel_context(me, context);
		/* Now it finds nothing. */
		cancel_context(me, context);
	}
	cancel_all(me);
	continue_rank(me, 1);
	continue_rank(me, 2);
}

RANKS_TEST(a_drop_a_removal_a_death_and_a_close_end_the_operations_of_their_peer, .ranks = RANKS,
	   .may_die = 1 << KILLED)
{
	uint64_t seed = test_seed();

	connect_and_stop(me);
	if (me->id == CLOSING) {
		receive_pattern(me, me->other, 0, 0);
		check_ok(close_endpoint(me, -1));
	}
	if (me->id)
		return;
	fill_free_entries(me, &seed);
	/* So that the survivors are not in the order of their posts. */
	for (size_t i = 0; i < CONTEXTS; i += 4)
		cancel_context(me, &contexts[i]);
	fill_free_entries(me, &seed);

	expect_end_of(DROPPED, -ECONNABORTED);
	check_ok(weft_peer_drop(me->endpoint, me->peers[DROPPED]));
	await_due(me);

	expect_end_of(REMOVED, -ECONNABORTED);
	check_ok(weft_table_remove(me->table, me->peers[REMOVED]));
	await_due(me);

	expect_end_of(KILLED, -ECONNRESET);
	kill_rank(me, KILLED);
	await_due(me);

	expect_end_of(CLOSING, -ESHUTDOWN);
	send_pattern(me, me->peers[CLOSING], 0, 0);
	await_due(me);

	cancel_all(me);
	continue_rank(me, DROPPED);
	continue_rank(me, REMOVED);
	continue_rank(me, STAYING);
}

RANKS_TEST(a_cancel_of_unstarted_operations_spares_the_started_ones_of_its_context)
{
	uint64_t seed = test_seed();
	struct entry *next = entries;
	struct op flushed = {0};
	char context;

	shake_hands(me);
	connect_and_stop(me);
	if (me->id)
		return;
	post(me, next++, SEND, 1, &context);
	post(me, next++, ATOMIC, 1, &context);
	settle(me);
	/* Later accesses wait behind the flush, and later sends for room on the link. */
	check_ok(weft_flush(me->endpoint, me->other, &flushed));
	while (!weft_inject(me->endpoint, me->other, NULL, 0, 0))
		continue;
	for (enum kind kind = RECEIVE; kind < KINDS; kind++) {
		post(me, next, kind, 1, &context);
		expect_end(next++, -ECANCELED);
	}
	fill_free_entries(me, &seed);
	check_ok(weft_cancel(me->endpoint, &context, WEFT_UNSTARTED));
	await_due(me);
	settle(me);
	check(entries[0].pending && entries[1].pending);
	cancel_all(me);
	cancel_context(me, &context);
	continue_rank(me, 1);
	check_ok(await(me, &flushed));
}
