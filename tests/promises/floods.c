/* Senders that outrun their receiver are held back, lose nothing and harm nobody. */
#include <stdio.h>

#include "access.h"

/* As docs/guarantees.md states them. */
#define PER_CONNECTION (2 * MIB)
#define LEFT_BEHIND (16 * MIB)

#define FLOOD_TAG UINT64_C(0xf100d)
#define BATCH 256

static size_t budget;

static void set_budget(struct rank *me, size_t bytes)
{
	char setting[64];

	budget = bytes;
	snprintf(setting, sizeof(setting), "unexpected_budget=%zu", bytes);
	add_setting(me, setting);
}

static void scaled_budget(struct rank *me)
{
	set_budget(me, test_scale(4 * MIB, 64 * MIB));
}

static size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[256];

	check(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtoull(strchr(line, ' '), NULL, 10) * (size_t)getpagesize();
}

/* Each message starts with its number. Returns false if this one cannot leave now. */
static bool inject_numbered(struct rank *me, uint64_t number, size_t size)
{
	static uint64_t payload[WEFT_INJECT_MAX / sizeof(uint64_t)];
	struct iovec iov = {payload, size};
	struct weft_msg msg = {&iov, 1, me->other, FLOOD_TAG, .flags = WEFT_INJECT | WEFT_MORE};

	payload[0] = number;
	int err = weft_sendmsg(me->endpoint, &msg);

	check(!err || err == -EAGAIN);
	return !err;
}

static void inject_range(struct rank *me, uint64_t from, uint64_t to, size_t size)
{
	for (uint64_t number = from; number < to; number++)
		while (!inject_numbered(me, number, size))
			pump(me, 1);
}

static void receive_range(struct rank *me, uint64_t from, uint64_t to)
{
	static uint64_t payloads[BATCH][WEFT_INJECT_MAX / sizeof(uint64_t)];
	struct op ops[BATCH];

	for (size_t count; from < to; from += count) {
		count = to - from < BATCH ? to - from : BATCH;
		for (size_t i = 0; i < count; i++)
			post_recv(me, &ops[i],
				  (struct weft_msg){.peer = me->other, .tag = FLOOD_TAG},
				  payloads[i], sizeof(payloads[i]));
		for (size_t i = 0; i < count; i++) {
			check_ok(await(me, &ops[i]));
			check_equal(payloads[i][0], from + i);
		}
		pump(me, 0);
		check(stats_of(me).unexpected_bytes <= budget + PER_CONNECTION);
	}
}

static void write_and_read(struct rank *me, const struct target *target)
{
	char *out = patterned(target->size, (uint64_t)me->id), *in = blank(target->size);

	check_ok(write_at(me, target, 0, out, target->size));
	check_ok(read_at(me, target, 0, in, target->size));
	check(has_pattern(in, target->size, (uint64_t)me->id));
	free(out);
	free(in);
}

/* Rank 1 floods rank 0. Meanwhile the two reach each other's memory, and rank 2 talks to rank 0. */
RANKS_TEST(a_flood_stays_within_the_budget_and_all_of_it_arrives, .ranks = 3,
	   .before_open = scaled_budget)
{
	uint64_t count = test_scale(60000, 10000000), sent = 0;
	struct target target = {.memory = blank(LARGE), .size = LARGE, .peer = me->other};
	struct weft_region_opts region = {target.memory, LARGE,
					  .flags = READ_WRITE | WEFT_REGION_KEY};

	alarm((unsigned)test_scale(120, 800));
	check_ok(weft_region_register(me->endpoint, &region, &target.key));
	shake_hands(me);
	size_t resident = resident_bytes();

	while (!me->id && !strstr(me->log, "WEFT_UNEXPECTED_BUDGET"))
		pump(me, 1);
	if (!me->id)
		*shared_word(me) = true;
	for (int refusals = 0; me->id == 1 && refusals < 20;) {
		check(sent < count);
		if (inject_numbered(me, sent, 8)) {
			sent++;
			refusals = 0;
		} else {
			refusals += (int)*shared_word(me);
			pump(me, 1);
		}
	}
	barrier(me);
	check(stats_of(me).unexpected_bytes <= budget + PER_CONNECTION);
#ifdef SANITIZED
	(void)resident;
#else
	/* The accounts cover all but the allocator's overhead and the transport's buffers.
	 */
	check(resident_bytes() <= resident + budget + budget / 8 + PER_CONNECTION + 8 * MIB);
#endif
	if (me->id < 2)
		write_and_read(me, &target);
	for (size_t size = 1; size <= LARGE && me->id != 1; size *= 2)
		me->id ? send_pattern(me, me->other, size, size)
		       : (void)receive_pattern(me, me->peers[2], size, size);
	barrier(me);
	if (me->id == 1)
		inject_range(me, sent, count, 8);
	if (!me->id)
		receive_range(me, 0, count);
	check_equal(stats_of(me).unexpected_bytes, 0);
	deregister(me, target.key);
	free(target.memory);
}

static void modest_budget(struct rank *me)
{
	set_budget(me, 4 * MIB);
}

/* The first size takes the least memory for its credit, and the second nearly the most. */
RANKS_TEST(a_flood_whose_messages_grow_stays_within_the_budget, .before_open = modest_budget)
{
	uint64_t small = budget / 256, all = 2 * small;

	if (me->id) {
		inject_range(me, 0, small, 64);
		inject_range(me, small, all, 2049);
		return;
	}
	while (stats_of(me).unexpected_bytes <= budget)
		pump(me, 1);
	for (uint64_t from = 0; from < small; from += BATCH) {
		receive_range(me, from, from + BATCH);
		for (int i = 0; i < 4; i++)
			pump(me, 1);
	}
	receive_range(me, small, all);
}

#define VISITS 30
#define LEFT_EACH 200
#define LEFT_SIZE (4 * KIB + 1)

/* Sends nearly all that a new connection has credit for, and leaves. */
static void visit(struct rank *me, uint64_t number)
{
	struct rank visitor = {.reactor = me->reactor};
	char *buffer = patterned(LEFT_SIZE, number);
	struct op ops[LEFT_EACH];

	check_ok(weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.table = me->table},
				    &visitor.endpoint));
	for (size_t i = 0; i < LEFT_EACH; i++)
		post_send(&visitor, &ops[i],
			  (struct weft_msg){
				  .peer = me->other, .tag = number, .flags = WEFT_DELIVERED},
			  buffer, LEFT_SIZE);
	for (size_t i = 0; i < LEFT_EACH; i++)
		check_ok(await(&visitor, &ops[i]));
	check_ok(close_endpoint(&visitor, -1));
	free(buffer);
}

/* Rank 1 is a succession of endpoints. Rank 2 is a new peer that rank 0 asks for. */
RANKS_TEST(peers_that_flood_and_leave_cannot_grow_memory_without_bound, .ranks = 3,
	   .before_open = modest_budget)
{
	/* A new endpoint may arrive before the last is seen to have gone. */
	size_t bound = budget + LEFT_BEHIND + 2 * PER_CONNECTION;

	for (uint64_t number = 0; me->id == 1 && number < VISITS; number++)
		visit(me, number);
	if (me->id == 2) {
		while (!*shared_word(me))
			usleep(1000);
		send_pattern(me, me->other, LARGE, VISITS);
	}
	if (me->id)
		return;
	while (!strstr(me->log, "new peers have to wait")) {
		pump(me, 1);
		check(stats_of(me).unexpected_bytes <= bound);
	}
	*shared_word(me) = true;
	settle(me);
	receive_pattern(me, me->peers[2], LARGE, VISITS);
	for (uint64_t i = 0; i < VISITS * LEFT_EACH; i++) {
		check(stats_of(me).unexpected_bytes <= bound);
		receive_pattern(me, WEFT_PEER_ANY, LEFT_SIZE, i / LEFT_EACH);
	}
	check_equal(stats_of(me).unexpected_bytes, 0);
}
