/* How frames share one connection. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "ranks.h"

#define TCP "transports=tcp"

/* The segments with data that this process has sent, over all its connections. */
static unsigned segments_sent(void)
{
	unsigned total = 0;

	for (int fd = 0; fd < 64; fd++) {
		struct tcp_info info;
		socklen_t size = sizeof(info);

		if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size))
			total += info.tcpi_data_segs_out;
	}
	return total;
}

RANKS_TEST(a_lone_send_leaves_at_once_and_a_burst_shares_a_write, .settings = TCP)
{
	enum {
		BURST = 200
	};
	static struct op ops[BURST];
	uint64_t word;

	fill_pattern(&word, 8, 1);
	shake_hands(me);
	settle(me);
	unsigned before = segments_sent();

	/* The message arrives though its sender makes no further call. */
	me->id ? (void)receive_pattern(me, me->other, 8, 1)
	       : post_send(me, &ops[0], (struct weft_msg){.peer = me->other, .tag = 1}, &word, 8);
	barrier_without_progress(me);
	for (int i = 1; !me->id && i < BURST; i++)
		post_send(me, &ops[i],
			  (struct weft_msg){.peer = me->other, .tag = 1, .flags = WEFT_MORE}, &word,
			  8);
	for (int i = me->id; i < BURST; i++)
		me->id ? (void)receive_pattern(me, me->other, 8, 1) : check_ok(await(me, &ops[i]));
	check(segments_sent() - before <= 3);
}

/* Returns how many of rank 0's sends had left by the time the last was posted. */
static int send_burst(struct rank *me, int count, size_t size)
{
	static struct op ops[64];
	static char buffer[8 * KIB];
	struct weft_completion done[COUNT(ops)];

	fill_pattern(buffer, size, 1);
	for (int i = 0; !me->id && i < count; i++)
		check_ok(weft_send(me->endpoint, me->other, buffer, size, 1, &ops[i]));
	int left = me->id ? 0 : weft_take(me->endpoint, done, count);

	for (int taken = left; !me->id && (taken += weft_poll(me->endpoint, done, count)) < count;)
		continue;
	for (int i = 0; me->id && i < count; i++)
		receive_pattern(me, me->other, size, 1);
	return left;
}

RANKS_TEST(sends_leave_at_once_in_a_program_that_computes_after_them, .settings = TCP)
{
	struct op ops[4];
	uint64_t word;

	fill_pattern(&word, 8, 1);
	shake_hands(me);
	for (int round = 0; round < 200; round++) {
		for (size_t i = 0; i < COUNT(ops); i++)
			me->id ? (void)receive_pattern(me, me->other, 8, 1)
			       : post_send(me, &ops[i],
					   (struct weft_msg){.peer = me->other, .tag = 1}, &word,
					   8);
		barrier_without_progress(me);
		usleep(100);
		for (size_t i = 0; !me->id && i < COUNT(ops); i++)
			check_ok(await(me, &ops[i]));
	}
}

/* The bursts earn more than a busy host's stalls cost. Under emulation every send is a stall. */
static void earn_batching(struct rank *me)
{
	time_t deadline = time(NULL) + 60;

	while (share(me, send_burst(me, 64, 8) == 64))
		if (time(NULL) > deadline)
			skip_ranks("this host is too slow for sends to follow each other closely");
}

static void lose_batching(struct rank *me, size_t sends_before_the_pause)
{
	struct op ops[16];
	uint64_t word;

	fill_pattern(&word, 8, 1);
	shake_hands(me);
	earn_batching(me);
	check(send_burst(me, 4, 8 * KIB) == 4 || me->id);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++) {
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1}, &word, 8);
		if (i + 1 == sends_before_the_pause)
			usleep(20000);
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		me->id ? (void)receive_pattern(me, me->other, 8, 1) : check_ok(await(me, &ops[i]));
	check(send_burst(me, 64, 8) == 64 || me->id);
}

RANKS_TEST(only_small_sends_wait_and_only_while_the_program_comes_back, .settings = TCP)
{
	lose_batching(me, 16);
}

RANKS_TEST(a_later_send_does_not_hide_that_the_program_stayed_away, .settings = TCP)
{
	lose_batching(me, 15);
}

RANKS_TEST(a_long_send_leaves_with_the_short_one_that_waited_before_it, .settings = TCP)
{
	static char buffer[12000];
	struct op ops[2];

	fill_pattern(buffer, sizeof(buffer), 1);
	shake_hands(me);
	for (int i = 0; i < 2; i++) {
		struct weft_msg msg = {.peer = me->other, .tag = 1, .flags = i ? 0 : WEFT_MORE};
		size_t size = i ? sizeof(buffer) : 8;

		me->id ? (void)receive_pattern(me, me->other, size, 1)
		       : post_send(me, &ops[i], msg, buffer, size);
	}
	barrier_without_progress(me);
	for (int i = 0; !me->id && i < 2; i++)
		check_ok(await(me, &ops[i]));
}

RANKS_TEST(small_messages_pass_a_large_one, .settings = TCP)
{
	size_t size = 256 * MIB;
	char *buffer = me->id ? blank(size) : patterned(size, 1);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	shake_hands(me);
	me->id ? post_recv(me, &op, msg, buffer, size) : post_send(me, &op, msg, buffer, size);
	/* In lockstep, the large one moves by at most a slice for each turn. */
	for (int turn = 0; turn < 50; turn++) {
		if (turn == 10 && !me->id)
			check_ok(weft_sendmsg(me->endpoint,
					      &(struct weft_msg){.peer = me->other,
								 .tag = 1,
								 .flags = WEFT_SILENT}));
		barrier_without_progress(me);
		pump(me, 0);
	}
	if (me->id)
		await_unexpected(me, 1);
	check(!op.finished);
	check_ok(await(me, &op));
	check(has_pattern(buffer, size, 1));
	free(buffer);
}

static void take_in_order(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	uint64_t *next = view->context;

	(void)endpoint;
	check(view->imm >= next[view->peer] && has_pattern(view->buffer, view->length, view->imm));
	next[view->peer] = view->imm + 1;
	next[0]++;
}

/* With the receiver standing still, each sender's socket fills in the middle of some frame. */
RANKS_TEST(half_written_frames_of_many_senders_finish_or_are_voided, .ranks = 5, .settings = TCP)
{
	enum {
		SENDS = 400,
		SIZE = 60001
	};
	static struct op ops[SENDS];
	uint64_t next[RANKS_MAX] = {0}, arrived = 0;
	char *buffers[SENDS] = {0};

	check_ok(weft_handler_set(me->endpoint, 0, take_in_order, next));
	me->id ? send_pattern(me, me->other, 8, 1) : await_unexpected(me, 4);
	barrier_without_progress(me);
	for (uint64_t i = 0; me->id && i < SENDS; i++) {
		buffers[i] = patterned(SIZE, i);
		post_send(me, &ops[i],
			  (struct weft_msg){
				  .peer = me->other, .imm = i, .flags = WEFT_ACTIVE | WEFT_IMM},
			  buffers[i], SIZE);
	}
	if (me->id) {
		size_t first = 0;

		settle(me);
		while (ops[first].finished)
			check(++first < SENDS);
		if (me->id % 2) {
			check_ok(weft_cancel(me->endpoint, &ops[first], 0));
			check_equal(await(me, &ops[first]), -ECANCELED);
			memset(buffers[first], 0, SIZE);
		}
	}
	barrier_without_progress(me);
	for (int i = 0; me->id && i < SENDS; i++) {
		arrived += !await(me, &ops[i]);
		free(buffers[i]);
	}
	while (!me->id &&
	       (next[1] < SENDS || next[2] < SENDS || next[3] < SENDS || next[4] < SENDS))
		pump(me, 1);
	check_equal(me->id ? arrived : next[0], me->id ? SENDS - me->id % 2 : 4 * SENDS - 2);
}

RANKS_TEST(completed_sends_survive_a_close_while_the_peer_still_talks, .settings = TCP)
{
	enum {
		SENDS = 200
	};

	shake_hands(me);
	barrier_without_progress(me);
	if (!me->id) {
		for (int i = 0; i < SENDS; i++)
			send_pattern(me, me->other, 4000, 1);
		barrier_without_progress(me);
		check_ok(close_endpoint(me, -1));
		return;
	}
	barrier_without_progress(me);
	for (int i = 0; i < 20; i++, usleep(1000))
		weft_inject(me->endpoint, me->other, NULL, 0, 0);
	for (int i = 0; i < SENDS; i++)
		receive_pattern(me, me->other, 4000, 1);
}

RANKS_TEST(two_busy_applications_with_full_buffers_stay_connected,
	   .settings = TCP "; tcp_timeout=3s")
{
	enum {
		SENDS = 15
	};
	char *buffer = patterned(60000, 1);
	struct op ops[SENDS];

	shake_hands(me);
	settle(me);
	barrier_without_progress(me);
	for (int i = 0; !me->id && i < SENDS; i++)
		post_send(me, &ops[i], (struct weft_msg){.peer = me->other, .tag = 1}, buffer,
			  60000);
	/* Until the kernel's window probes are further apart than the timeout. */
	if (!me->id) {
		pump(me, 0);
		poll(NULL, 0, 5900);
		settle(me);
	}
	barrier_without_progress(me);
	for (int i = 0; i < SENDS; i++)
		me->id ? (void)receive_pattern(me, me->other, 60000, 1)
		       : check_ok(await(me, &ops[i]));
	shake_hands(me);
	free(buffer);
}

RANKS_TEST(a_bad_buffer_among_frames_that_share_a_write_fails_alone, .settings = TCP)
{
	const size_t size = 12 * KIB + 3;
	char *hole = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *data[5] = {0};
	struct op ops[COUNT(data)];

	shake_hands(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++) {
		data[i] = patterned(size, i);
		post_send(me, &ops[i],
			  (struct weft_msg){.peer = me->other, .tag = i, .flags = WEFT_MORE},
			  i == 2 ? hole : data[i], size);
	}
	for (size_t i = 0; i < COUNT(ops); i++) {
		if (!me->id) {
			check_equal(await(me, &ops[i]), i == 2 ? -EFAULT : 0);
			free(data[i]);
		} else if (i != 2) {
			receive_pattern(me, me->other, size, i);
		}
	}
	check_equal(stats_of(me).unexpected_messages, 0);
	barrier(me);
	check_ok(munmap(hole, size));
}
