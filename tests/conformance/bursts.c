/* The memory of a burst of operations goes back to the system, and nothing is lost with it. */
#include <stdio.h>
#include <time.h>

#include "ranks.h"

#define BURST 200000
#define STEP_NS (250 * MS)
#define STEPS 32

enum tag {
	GREETING,
	CLAIMED,
	ANNOUNCED,
	UNMATCHED = 1 << 20 /* And all above it. */
};

static uint64_t skipped_ns;
static size_t pending;

static uint64_t skipping_clock(void *context)
{
	struct timespec now;

	(void)context;
	check_ok(clock_gettime(CLOCK_MONOTONIC, &now));
	return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec + skipped_ns;
}

static long resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[256];

	check(file && fgets(line, sizeof(line), file) && strchr(line, ' '));
	fclose(file);
	return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* Rank 0 starts again on a clock that can skip ahead, and calls rank 1 as a stranger. */
static void connect_with_own_clock(struct rank *me)
{
	struct weft_reactor_opts opts = {.settings = me->settings, .clock = skipping_clock};

	if (me->id) {
		me->other = receive_pattern(me, WEFT_PEER_ANY, 8, GREETING).peer;
		return;
	}
	check_ok(weft_reactor_close(me->reactor));
	check_ok(weft_reactor_open(&opts, &me->reactor));
	check_ok(weft_endpoint_open(me->reactor, NULL, &me->endpoint));
	me->table = weft_endpoint_table(me->endpoint);
	send_pattern(me, insert_rank(me, 1), 8, GREETING);
}

static void let_seconds_pass(struct rank *me)
{
	for (int step = 0; step < STEPS; step++) {
		skipped_ns += STEP_NS;
		pump(me, 1);
	}
}

static void count_cancelled(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	check_equal(done->status, -ECANCELED);
	pending--;
}

/* Receives, and one send in four. With no progress meanwhile, most of the sends stay queued. */
static void post_burst(struct rank *me, size_t count)
{
	struct weft_msg msg = {.peer = me->other, .callback = count_cancelled, .context = &pending};

	stop_rank(me, 1);
	for (; pending < count; pending++) {
		msg.tag = UNMATCHED + pending;
		msg.flags = pending % 4 ? 0 : WEFT_MATCHED;
		check_ok(msg.flags ? weft_sendmsg(me->endpoint, &msg)
				   : weft_recvmsg(me->endpoint, &msg));
	}
}

static void end_burst(struct rank *me)
{
	check_ok(weft_cancel(me->endpoint, &pending, 0));
	while (pending)
		check(weft_reactor_wait(me->reactor, -1) >= 0);
	continue_rank(me, 1);
}

RANKS_TEST(resident_memory_falls_back_after_a_burst, .settings = "send_queue=64k", .strangers = 3)
{
#ifdef SANITIZED
	skip_ranks("a sanitizer keeps memory that has been freed");
#endif
	connect_with_own_clock(me);
	shake_hands(me);
	if (me->id) {
		shake_hands(me);
		return;
	}
	long before = resident_bytes();

	post_burst(me, BURST);
	long grown = resident_bytes() - before;

	end_burst(me);
	shake_hands(me);
	let_seconds_pass(me);
	long kept = resident_bytes() - before;

	printf("the burst took %ld KiB, of which %ld are kept\n", grown / 1024, kept / 1024);
	check(grown > BURST * 64L);
	check(kept < grown / 8);
}

static int receive_claimed(struct rank *me, weft_claim claim)
{
	char buffer[SMALL];
	struct op op = {0};
	struct weft_msg msg = {.iov = &(struct iovec){buffer, SMALL},
			       .iov_count = 1,
			       .claim = claim,
			       .context = &op};
	int err = weft_recvmsg(me->endpoint, &msg);

	if (err)
		return err;
	check_ok(await(me, &op));
	check(has_pattern(buffer, SMALL, CLAIMED));
	return 0;
}

/* A claim and a large send are made at the height of a burst, and used long after it. */
static weft_claim outlast_burst(struct rank *me, weft_claim used_up)
{
	struct weft_msg msg = {.peer = me->other, .tag = CLAIMED};
	char *buffer = patterned(LARGE, ANNOUNCED);
	struct weft_completion found;
	weft_claim claim;
	struct op sent;

	while (weft_peek(me->endpoint, &msg, &found, NULL))
		pump(me, 1);
	post_burst(me, BURST / 10);
	check_ok(weft_peek(me->endpoint, &msg, &found, &claim));
	if (used_up)
		check_equal(receive_claimed(me, used_up), -ENOENT);
	post_send(me, &sent, (struct weft_msg){.peer = me->other, .tag = ANNOUNCED}, buffer, LARGE);
	end_burst(me);
	shake_hands(me);
	let_seconds_pass(me);
	barrier(me);
	check_ok(await(me, &sent));
	check_ok(receive_claimed(me, claim));
	let_seconds_pass(me);
	check_equal(receive_claimed(me, claim), -ENOENT);
	free(buffer);
	return claim;
}

RANKS_TEST(claims_and_transfers_outlast_the_bursts_around_them, .strangers = 3)
{
	weft_claim claim = 0;

	connect_with_own_clock(me);
	for (int round = 0; round < 2; round++) {
		if (me->id) {
			send_pattern(me, me->other, SMALL, CLAIMED);
			shake_hands(me);
			barrier(me);
			receive_pattern(me, me->other, LARGE, ANNOUNCED);
		} else {
			claim = outlast_burst(me, claim);
		}
		barrier(me);
	}
}
