/* A peer that scribbles over all the memory that it shares, in mid-traffic, harms only itself. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "access.h"
#include "guarded.h"
#include "shm/ring.h"

enum {
	VICTIM,
	SCRIBBLER,
	BYSTANDER
};

#define SLOTS 12
#define SIZE (300 * KIB)
#define TURNS 400
#define LAST_TAG 0

struct slot {
	struct op op;
	struct guarded buffer;
};

/* One side's traffic with the other. Nothing is asked of its outcome, but that it ends. */
struct traffic {
	struct rank *me;
	uint64_t random;
	struct slot slots[SLOTS];
	struct guarded regions[2];
	bool gone;
};

static uint64_t round_seed;
static struct tally {
	uint64_t scribbles, caught, completions;
} * tally;

static void ignore(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check(done->flags & WEFT_NOTIFIED);
}

static void open_traffic(struct rank *me, struct traffic *traffic)
{
	*traffic = (struct traffic){me, round_seed + (uint64_t)me->id};
	me->on_unasked = ignore;
	for (int i = 0; i < SLOTS; i++)
		traffic->slots[i] = (struct slot){{true}, guarded_make(SIZE, i / 6 % 2)};
	for (uint64_t key = 0; key < 2; key++) {
		traffic->regions[key] = guarded_make(SIZE, key);
		struct weft_region_opts opts = {traffic->regions[key].bytes, SIZE, key,
						.flags = READ_WRITE | WEFT_REGION_KEY};

		check_ok(weft_region_register(me->endpoint, &opts, &(uint64_t){0}));
	}
}

/* Each buffer ends at its guard, so that one byte too many shows. */
static int post_one(struct traffic *traffic, struct slot *slot, int kind)
{
	static const size_t limits[] = {WEFT_SHM_INLINE_MAX, WEFT_SHM_EAGER_MAX, SIZE, SIZE};
	size_t size =
		8 + random_below(&traffic->random, limits[random_below(&traffic->random, 4)] - 8);
	uint64_t key = random_below(&traffic->random, 2);
	struct weft_endpoint *endpoint = traffic->me->endpoint;
	weft_peer_id peer = traffic->me->other;
	char *end = slot->buffer.bytes + SIZE;

	if (kind < 2)
		return weft_recv(endpoint, peer, end - size, size, 0, UINT64_MAX, &slot->op);
	if (kind < 4)
		return weft_send(endpoint, peer, end - size, size, 1, &slot->op);
	if (kind == 4)
		return weft_write(endpoint, peer, end - size, size, key, SIZE - size, &slot->op);
	if (size % 2)
		return weft_read(endpoint, peer, end - size, size, key, SIZE - size, &slot->op);
	return weft_fetch_add(endpoint, peer, 1, (uint64_t *)end - 1, key, SIZE - 8, &slot->op);
}

/* Returns whether anything is pending. */
static bool keep_busy(struct traffic *traffic)
{
	bool pending = false;

	for (int i = 0; i < SLOTS; i++) {
		struct slot *slot = &traffic->slots[i];

		if (slot->op.finished && !traffic->gone) {
			tally->completions += traffic->me->id == VICTIM;
			slot->op.finished = false;
			traffic->gone = slot->op.finished = post_one(traffic, slot, i % 6);
		}
		pending |= !slot->op.finished;
	}
	return pending;
}

static struct weft_shm_link *link_to(struct rank *me, int rank)
{
	struct weft_peer *peer = weft_peer_lookup(&me->endpoint->peers, me->peers[rank]);

	return peer->link ? weft_shm_link_of(peer->link) : NULL;
}

#define AREA(object) ((struct iovec){(void *)&(object), sizeof(object)})

/*
 * All that the victim reads, and mostly what it is about to. What only the scribbler reads is left
 * out: by that it would be led to write to the victim itself, as any process of the user can.
 */
static struct iovec choose_area(struct weft_shm_link *link, uint64_t *random)
{
	struct weft_shm_segment *ours = link->out, *theirs = link->in;
	uint32_t back = (uint32_t)random_below(random, 4), slot = (uint32_t)random_below(random, 4);
	struct weft_shm_commons *their_commons = link->peer_commons;
	const struct iovec areas[] = {
		{&ours->cookie, 32},
		{&theirs->cookie, 32},
		{&ours->cells[(link->tx_head - back) % WEFT_SHM_CELLS], 64},
		/* The victim finds its own payloads by these, to move them out of its pool. */
		{&theirs->cells[(link->rx_head + back) % WEFT_SHM_CELLS].word, 8},
		{(void *)&theirs->cells[(link->rx_head + back) % WEFT_SHM_CELLS].place, 8},
		AREA(ours->cells[(link->tx_head - 1) % WEFT_SHM_CELLS].word),
		{link->shm->bulk.pool + (link->shm->bulk.head - 64) % WEFT_SHM_POOL_SIZE, 64},
		AREA(ours->help_gate),
		AREA(theirs->help_gate),
		{(void *)&ours->accesses_ended, 8},
		AREA(theirs->consumed),
		AREA(theirs->returns[(link->lending.returns_written - back) % WEFT_SHM_RETURNS]),
		AREA(ours->commands[slot].claim),
		{&ours->commands[slot].source, 32},
		{&ours->commands[slot].source_handle, 40},
		{&theirs->commands[slot], 16},
		{&theirs->commands[slot].target, 32},
		{&theirs->commands[slot].target_handle, 40},
		AREA(ours->gates[0]),
		AREA(theirs->gates[0]),
		AREA(their_commons->bell),
		AREA(*link->shm->bell),
	};

	return areas[random_below(random, COUNT(areas))];
}

static void scribble(struct iovec area, uint64_t *random)
{
	volatile uint64_t *word =
		(uint64_t *)area.iov_base + random_below(random, area.iov_len / 8);
	uint64_t values[] = {0,
			     UINT64_MAX,
			     random_below(random, UINT64_MAX),
			     random_below(random, 2 * SIZE),
			     *word ^ UINT64_C(1) << random_below(random, 64),
			     *word ^ random_below(random, 1 << 24) << 32,
			     *word + random_below(random, 129) - 64};

	*word = values[random_below(random, COUNT(values))];
	tally->scribbles++;
}

/* The victim writes where it is told to, and that may be the end of the scribbler. */
static void give_up(int signal)
{
	(void)signal;
	raise(SIGKILL);
}

static void be_scribbler(struct rank *me, struct traffic *traffic)
{
	uint64_t random = ~round_seed, calm = random_below(&random, 20);
	uint64_t rarity = UINT64_C(1) << random_below(&random, 4);

	signal(SIGSEGV, give_up);
	signal(SIGABRT, give_up);
	for (uint64_t turn = 0; turn < TURNS && keep_busy(traffic); turn++) {
		struct weft_shm_link *link = link_to(me, VICTIM);

		if (link && turn >= calm && !random_below(&random, rarity))
			scribble(choose_area(link, &random), &random);
		pump(me, (int)(turn % 8 == 7));
		if (turn % 2)
			sched_yield();
	}
	raise(SIGKILL);
}

static size_t size_for(uint64_t tag)
{
	return (size_t[]){8, SMALL, 100 * KIB}[tag % 3];
}

static void be_bystander(struct rank *me)
{
	for (uint64_t tag = 1;; tag++) {
		struct op op;
		char *buffer = blank(size_for(tag));

		send_pattern(me, me->other, size_for(tag), tag);
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .ignore = UINT64_MAX},
			  buffer, size_for(tag));
		check_ok(await(me, &op));
		check(has_pattern(buffer, size_for(tag), tag));
		free(buffer);
		if (op.done.tag == LAST_TAG)
			return;
	}
}

/* It sleeps with no timeout, so that a wake-up that is lost for good fails the test. */
static void await_while_busy(struct traffic *traffic, struct op *op)
{
	for (keep_busy(traffic); !op->finished; keep_busy(traffic))
		pump(traffic->me, -1);
	check_ok(op->done.status);
}

static void be_victim(struct rank *me, struct traffic *traffic)
{
	struct guarded echo = guarded_make(SIZE, true);
	struct weft_msg msg = {.peer = me->peers[BYSTANDER]};
	struct op op;

	for (uint64_t tag = 1; (msg.tag = tag); tag++) {
		post_recv(me, &op, msg, echo.bytes, SIZE);
		await_while_busy(traffic, &op);
		check(op.done.length == size_for(tag) &&
		      has_pattern(echo.bytes, size_for(tag), tag));
		if (!keep_busy(traffic))
			msg.tag = LAST_TAG;
		post_send(me, &op, msg, echo.bytes, size_for(tag));
		await_while_busy(traffic, &op);
		if (msg.tag == LAST_TAG)
			break;
	}
	check_equal(info_of(me, me->peers[BYSTANDER]).state, WEFT_PEER_CONNECTED);
	tally->caught += strstr(me->log, "broke the protocol; ") && strstr(me->log, "shm: it");
	/* Until it is dead, a scribbler may be misled into writing where it once was allowed to. */
	barrier(me);
	for (int key = 0; key < 2; key++) {
		deregister(me, (uint64_t)key);
		guarded_free(&traffic->regions[key]);
	}
	for (int i = 0; i < SLOTS; i++) {
		check(i % 6 < 2 || i % 6 == 5 || is_blank(traffic->slots[i].buffer.bytes, SIZE));
		guarded_free(&traffic->slots[i].buffer);
	}
	guarded_free(&echo);
}

static void play_round(struct rank *me)
{
	struct traffic traffic = {0};

	if (me->id != BYSTANDER)
		open_traffic(me, &traffic);
	shake_hands(me);
	barrier(me);
	if (me->id == VICTIM) {
		be_victim(me, &traffic);
	} else if (me->id == SCRIBBLER) {
		be_scribbler(me, &traffic);
	} else {
		be_bystander(me);
		barrier(me);
	}
}

TEST(scribbling_on_shared_memory_fails_only_the_scribbler)
{
	uint64_t random = test_seed(), rounds = test_scale(60, 1000);

	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(tally != MAP_FAILED);
	printf("TEST_SEED=%llu\n", (unsigned long long)test_seed());
	for (uint64_t round = 0; round < rounds; round++) {
		round_seed = random_below(&random, UINT64_MAX);
		run_ranks(play_round, (struct plan){.ranks = 3,
						    .may_die = 1 << SCRIBBLER,
						    .before_open = open_heap});
	}
	printf("%d scribbles over %d operations; the victim's checks caught %d scribblers of %d\n",
	       (int)tally->scribbles, (int)tally->completions, (int)tally->caught, (int)rounds);
	check(tally->caught);
	munmap(tally, sizeof(*tally));
}

/* The bystander rings for a message, and the scribbler wipes that out before the victim looks. */
static void wipe_out_a_ring(struct rank *me, struct op *op, bool scribbler_is_hot)
{
	int timeout = 0;

	shake_hands(me);
	if (me->id == BYSTANDER)
		send_pattern(me, me->other, 8, 1);
	if (me->id == VICTIM) {
		receive_pattern(me, me->peers[BYSTANDER], 8, 1);
		post_recv(me, op, (struct weft_msg){.peer = me->peers[BYSTANDER]}, NULL, 0);
	}
	barrier(me);
	settle(me);
	barrier_without_progress(me);
	for (; !timeout; pump(me, 0))
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	barrier_without_progress(me);
	if (scribbler_is_hot && me->id == SCRIBBLER)
		send_pattern(me, me->other, 8, 1);
	while (scribbler_is_hot && me->id == VICTIM && !stats_of(me).unexpected_messages)
		pump(me, 0);
	barrier_without_progress(me);
	if (me->id == BYSTANDER)
		send_pattern(me, me->other, 0, 0);
	barrier_without_progress(me);
	if (me->id == SCRIBBLER)
		check(atomic_exchange(&link_to(me, VICTIM)->peer_commons->bell.rung, 0));
	barrier_without_progress(me);
}

RANKS_TEST(a_ring_that_is_wiped_out_is_found_by_polling, .ranks = 3)
{
	struct op op;

	wipe_out_a_ring(me, &op, true);
	while (me->id == VICTIM && !op.finished)
		pump(me, 0);
}

RANKS_TEST(a_ring_that_is_wiped_out_is_found_between_sleeps, .ranks = 3)
{
	struct op op;

	wipe_out_a_ring(me, &op, false);
	for (int sleeps = 0; me->id == VICTIM && !op.finished; sleeps++) {
		int timeout;

		check(sleeps <= WEFT_SHM_BELL_GROUPS);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
		pump(me, 0);
	}
}

RANKS_TEST(a_ring_that_is_wiped_out_is_found_when_the_scribbler_goes, .ranks = 3,
	   .may_die = 1 << SCRIBBLER)
{
	struct op op;

	wipe_out_a_ring(me, &op, false);
	if (me->id == SCRIBBLER)
		raise(SIGKILL);
	if (me->id == VICTIM)
		check_ok(await(me, &op));
}

/* With so many links, the review comes a moment after the departure. */
RANKS_TEST(a_ring_that_is_wiped_out_in_a_crowd_is_found_when_the_scribbler_goes, .ranks = 3,
	   .may_die = 1 << SCRIBBLER)
{
	struct weft_endpoint *quiet;
	struct op op;

	for (int i = 0; me->id == BYSTANDER && i < 100; i++) {
		check_ok(weft_endpoint_open(
			me->reactor, &(struct weft_endpoint_opts){.table = me->table}, &quiet));
		check_ok(weft_inject(quiet, me->other, NULL, 0, 0));
	}
	for (int i = 0; me->id == VICTIM && i < 100; i++)
		receive_pattern(me, WEFT_PEER_ANY, 0, 0);
	barrier(me);
	wipe_out_a_ring(me, &op, false);
	if (me->id == SCRIBBLER)
		raise(SIGKILL);
	if (me->id == VICTIM)
		check_ok(await(me, &op));
}

/* It makes no progress, so it does not learn that it has been cut off, and keeps the bell. */
RANKS_TEST(a_scribbler_that_was_cut_off_cannot_hide_a_sleep, .ranks = 3)
{
	struct op op;
	int timeout = 0;

	wipe_out_a_ring(me, &op, false);
	struct weft_shm_link *link = me->id == SCRIBBLER ? link_to(me, VICTIM) : NULL;

	check(link || me->id != SCRIBBLER);
	if (link)
		weft_shm_publish(link, WEFT_SHM_RETURN, 0, 0);
	if (me->id == VICTIM) {
		check_ok(await(me, &op));
		while (info_of(me, me->other).status != -EPROTO)
			pump(me, 1);
	}
	while (me->id == VICTIM && !timeout) {
		settle(me);
		check_ok(weft_reactor_prepare_sleep(me->reactor, &timeout));
	}
	barrier_without_progress(me);
	if (link)
		link->peer_commons->bell.sleeping = 0;
	barrier_without_progress(me);
	if (me->id == BYSTANDER)
		send_pattern(me, me->other, 8, 2);
	barrier_without_progress(me);
	if (link)
		link->peer_commons->bell.rung = 0;
	barrier_without_progress(me);
	if (me->id == VICTIM) {
		check(is_readable(weft_reactor_fd(me->reactor), 10000));
		receive_pattern(me, me->peers[BYSTANDER], 8, 2);
	}
	barrier_without_progress(me);
}
