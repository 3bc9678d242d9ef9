/* The bulk pool: no reader can hold it, and none loses a message by that. Rank 0 sends. */
#include <stdio.h>

#include "trap.h"

#define PAYLOAD ((size_t)16000)
#define LAPS_TAG 1000

static void greet_all(struct rank *me)
{
	for (int round = 0; round < 2; round++) {
		for (int rank = 0; rank < me->count; rank++)
			if (rank != me->id)
				send_pattern(me, me->peers[rank], 8, 0);
		for (int rank = 0; rank < me->count; rank++)
			if (rank != me->id)
				receive_pattern(me, me->peers[rank], 8, 0);
	}
	barrier(me);
	barrier_without_progress(me);
}

/* As many as leave at once. The shared word has a count for each reader. */
static void leave_unread(struct rank *me, int reader)
{
	char data[WEFT_INJECT_MAX];
	uint64_t count = 0;

	for (;; count++) {
		fill_pattern(data, sizeof(data), count + 1);
		if (weft_inject(me->endpoint, me->peers[reader], data, sizeof(data), count + 1))
			break;
	}
	check(count >= 8);
	*shared_word(me) |= count << 10 * reader;
}

static void read_late(struct rank *me)
{
	for (uint64_t tag = 1; tag <= (*shared_word(me) >> 10 * me->id & 1023); tag++)
		receive_pattern(me, me->other, WEFT_INJECT_MAX, tag);
}

/* Rank 1 gets enough to go round the pool several times, and by the pool's own protocol. */
static void run_laps(struct rank *me)
{
	for (uint64_t tag = LAPS_TAG; me->id < 2 && tag < LAPS_TAG + 40; tag++) {
		size_t size = tag % 2 ? PAYLOAD : 500 * KIB;
		char *buffer = me->id ? blank(size) : patterned(size, tag);
		struct weft_msg msg = {.peer = me->other, .tag = tag};
		struct op op;

		if (me->id) {
			post_recv(me, &op, msg, buffer, size);
			send_pattern(me, me->other, 0, tag);
		} else {
			receive_pattern(me, me->other, 0, tag);
			post_send(me, &op, msg, buffer, size);
		}
		check_ok(await(me, &op));
		check(has_pattern(buffer, size, tag));
		if (tag >= LAPS_TAG + 30)
			check_text(op.done.protocol, tag % 2 ? "shm-inject" : "shm-push");
		free(buffer);
	}
	barrier_without_progress(me);
}

RANKS_TEST(readers_that_stop_hold_up_nobody_and_lose_nothing, .ranks = 5)
{
	greet_all(me);
	for (int reader = 2; !me->id && reader < me->count; reader++)
		leave_unread(me, reader);
	run_laps(me);
	if (me->id >= 2)
		read_late(me);
}

RANKS_TEST(readers_that_die_leave_the_pool_free, .ranks = 5, .may_die = 7 << 2)
{
	greet_all(me);
	for (int reader = 2; !me->id && reader < me->count; reader++) {
		leave_unread(me, reader);
		kill_rank(me, reader);
	}
	run_laps(me);
}

RANKS_TEST(what_was_sent_on_a_link_that_has_ended_outlasts_the_pool, .ranks = 3)
{
	greet_all(me);
	if (!me->id) {
		leave_unread(me, 2);
		check_ok(weft_peer_drop(me->endpoint, me->peers[2]));
		settle(me);
	}
	run_laps(me);
	if (me->id == 2)
		read_late(me);
}

RANKS_TEST(unmatched_messages_do_not_block_the_pool, .ranks = 3)
{
	struct op ops[4];
	char *buffer = patterned(MIB, 1);

	greet_all(me);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++) {
		post_send(me, &ops[i], (struct weft_msg){.peer = me->peers[2], .tag = 1}, buffer,
			  MIB);
		settle(me);
	}
	if (me->id == 2)
		await_unexpected(me, COUNT(ops));
	run_laps(me);
	for (size_t i = 0; i < COUNT(ops); i++) {
		if (!me->id)
			check_ok(await(me, &ops[i]));
		if (me->id == 2)
			receive_pattern(me, me->other, MIB, 1);
	}
	free(buffer);
}

static void let_laps_run(struct rank *me)
{
	barrier_without_progress(me);
	run_laps(me);
}

static void stop_a_reader_in_mid_copy(struct rank *me, size_t size)
{
	char *buffer = me->id ? blank(2 * size + 64 * KIB) : patterned(size, 1);
	struct op op;

	greet_all(me);
	if (!me->id)
		post_send(me, &op, (struct weft_msg){.peer = me->peers[2], .tag = 1}, buffer, size);
	if (me->id == 2) {
		set_trap(me, buffer + size / 4, let_laps_run);
		post_recv(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, size);
		if (trap.page >= buffer + size)
			skip_ranks("the pages of this host are too large");
	} else {
		let_laps_run(me);
	}
	if (me->id != 1) {
		check_ok(await(me, &op));
		check(!trap.page && has_pattern(buffer, size, 1));
	}
	free(buffer);
}

RANKS_TEST(a_payload_that_moves_while_it_is_read_arrives_whole, .ranks = 3)
{
	stop_a_reader_in_mid_copy(me, PAYLOAD);
}

RANKS_TEST(a_chunk_that_moves_while_it_is_read_arrives_whole, .ranks = 3)
{
	stop_a_reader_in_mid_copy(me, 300 * KIB);
}

/* Over the mappings of the file @name that have these @rights. */
static size_t total_of(const char *name, const char *rights, const char *field)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	size_t total = 0;
	bool counts = false;
	char line[512];

	check(maps);
	while (fgets(line, sizeof(line), maps)) {
		if (strchr(line, '-') && strchr(line, '-') < strchr(line, ' '))
			counts = strstr(line, name) && strstr(line, rights);
		else if (counts && !strncmp(line, field, strlen(field)))
			total += strtoul(line + strlen(field), NULL, 10) * KIB;
	}
	fclose(maps);
	return total;
}

RANKS_TEST(a_peer_cannot_write_to_the_pool)
{
	greet_all(me);
	check_equal(total_of("weft-commons", " r--s ", "Size:"), 2 * MIB);
	check(total_of("weft-commons", " rw-s ", "Size:") < 3 * MIB);
}

RANKS_TEST(links_keep_little_memory_after_an_all_to_all, .ranks = 8)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);

	for (uint64_t tag = 1; tag <= 100; tag++) {
		for (int step = 1; step < me->count; step++)
			send_pattern(me, me->peers[(me->id + step) % me->count], PAYLOAD, tag);
		for (int step = 1; step < me->count; step++)
			receive_pattern(me, WEFT_PEER_ANY, PAYLOAD, tag);
	}
	barrier(me);
	settle(me);
	barrier(me);
	check(total_of("weft-link", " rw-s ", "Rss:") <=
	      2 * (size_t)(me->count - 1) * (48 * KIB + 4 * page));
	barrier(me);
}

RANKS_TEST(a_sender_that_sleeps_gives_the_spill_area_back_once_it_is_read, .ranks = 3)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), little = 4 * (48 * KIB + 4 * page);

	greet_all(me);
	if (!me->id)
		leave_unread(me, 2);
	run_laps(me);
	if (!me->id) {
		settle(me);
		check(total_of("weft-link", " rw-s ", "Rss:") > little);
	}
	barrier_without_progress(me);
	if (me->id == 2)
		read_late(me);
	barrier_without_progress(me);
	if (!me->id) {
		settle(me);
		check(total_of("weft-link", " rw-s ", "Rss:") <= little);
	}
	barrier_without_progress(me);
}

static void count_message(struct weft_endpoint *endpoint, const struct weft_completion *message)
{
	(void)endpoint;
	++*shared_word(message->context);
}

/* Before the link is up, all of them go to the spill area, and the last finds that full. */
RANKS_TEST(an_empty_message_at_the_end_of_the_spill_area_does_not_hold_it)
{
	enum {
		FITTING = 19,
		LENGTH = 60000
	};
	static char data[LENGTH];
	struct op ops[FITTING + 2];

	check_ok(weft_handler_set(me->endpoint, 0, count_message, me));
	for (int i = 0; !me->id && i < (int)COUNT(ops); i++)
		post_send(me, &ops[i],
			  (struct weft_msg){.peer = me->other,
					    .flags = WEFT_ACTIVE |
						     (i == FITTING ? WEFT_DELIVERED : 0)},
			  data, i == FITTING ? 0 : LENGTH);
	barrier_without_progress(me);
	while (*shared_word(me) < COUNT(ops))
		pump(me, 1);
	for (size_t i = 0; !me->id && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
}
