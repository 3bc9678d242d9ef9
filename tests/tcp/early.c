/* Large messages that leave without waiting for a CTS. Rank 0 sends. */
#include <sys/mman.h>

#include "ranks.h"

#define TCP "transports=tcp"
#define SIZE (128 * KIB)
/* What a permit covers. */
#define PERMITTED (2 * MIB / SIZE)

/* Eight messages in a row find their receives. */
static void earn_permit(struct rank *me)
{
	char *buffer = blank(SIZE);
	struct op op = {0};

	shake_hands(me);
	for (int i = 0; i < 8; i++) {
		if (me->id)
			post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, SIZE);
		barrier(me);
		if (me->id)
			check_ok(await(me, &op));
		else
			send_pattern(me, me->other, SIZE, 0);
	}
	barrier(me);
	free(buffer);
}

/* The send is over before the receiver has made any progress, or else takes the old way. */
static bool completes_alone(struct rank *me, struct op *op, struct weft_msg msg, const void *data)
{
	barrier_without_progress(me);
	if (!me->id) {
		msg.peer = me->other;
		post_send(me, op, msg, data, SIZE);
		settle(me);
	}
	barrier_without_progress(me);
	return share(me, !me->id && op->finished);
}

RANKS_TEST(a_permit_saves_the_round_trip, .settings = TCP)
{
	char *data = me->id ? blank(SIZE) : patterned(SIZE, 5);
	struct iovec halves[] = {{data, 1001}, {data + 1001, SIZE - 1001}};
	struct op op = {0};

	earn_permit(me);
	/* More than one permit covers. */
	for (size_t i = 0; i < 2 * PERMITTED; i++) {
		if (me->id)
			post_recv(me, &op, (struct weft_msg){halves, 2, me->other, 5}, NULL, 0);
		check(completes_alone(
			me, &op, (struct weft_msg){.tag = 5, .imm = i, .flags = WEFT_IMM}, data));
		check_ok(await(me, &op));
		check_equal(op.done.imm, i);
		check(has_pattern(data, SIZE, 5));
		if (me->id)
			memset(data, 0, SIZE);
		barrier(me);
	}
	free(data);
}

RANKS_TEST(only_what_was_permitted_is_buffered_and_all_keeps_its_order, .settings = TCP)
{
	struct op ops[PERMITTED + 2] = {0};
	char *data[COUNT(ops)];

	earn_permit(me);
	for (size_t i = 0; i < COUNT(ops); i++) {
		data[i] = me->id ? blank(SIZE) : patterned(SIZE, i);
		check_equal(completes_alone(me, &ops[i], (struct weft_msg){0}, data[i]),
			    i < PERMITTED);
		if (me->id)
			await_unexpected(me, i + 1);
		barrier(me);
	}
	check(!me->id || stats_of(me).unexpected_bytes / SIZE == PERMITTED);
	for (size_t i = 0; i < COUNT(ops); i++) {
		if (me->id)
			post_recv(me, &ops[i], (struct weft_msg){.peer = me->other}, data[i], SIZE);
		check_ok(await(me, &ops[i]));
		check(has_pattern(data[i], SIZE, i));
		free(data[i]);
	}
	check_equal(stats_of(me).unexpected_bytes, 0);
	barrier(me);
}

RANKS_TEST(a_receiver_with_no_room_permits_nothing, .settings = TCP "; unexpected_budget=1MiB")
{
	char *data = patterned(SIZE, 0);
	struct op op = {0};

	earn_permit(me);
	check(!completes_alone(me, &op, (struct weft_msg){0}, data));
	me->id ? (void)receive_pattern(me, me->other, SIZE, 0) : check_ok(await(me, &op));
	barrier(me);
	free(data);
}

static void unpack(struct weft_packer *packer, size_t offset, const void *from, size_t length)
{
	memcpy(*(char **)(packer + 1) + offset, from, length);
}

RANKS_TEST(short_borrowed_packed_and_multi_receives_get_early_messages, .settings = TCP)
{
	static const uint32_t flags[] = {0, WEFT_BORROWED, WEFT_PACKED, WEFT_MULTI};
	char *data = patterned(SIZE, 0);
	struct op op, rest = {0};

	earn_permit(me);
	for (size_t i = 0; i < COUNT(flags); i++) {
		size_t size = flags[i] ? SIZE : SIZE - 1001;
		struct {
			struct weft_packer packer;
			char *bytes;
		} to = {{.unpack = unpack}, blank(size)};
		void *start = flags[i] == WEFT_PACKED ? (void *)&to : to.bytes;

		if (me->id)
			post_recv(me, &op, (struct weft_msg){.peer = me->other, .flags = flags[i]},
				  flags[i] == WEFT_BORROWED ? NULL : start, size);
		check(completes_alone(me, &rest, (struct weft_msg){0}, data));
		if (me->id) {
			struct weft_completion done, released;

			check_equal(weft_wait(me->endpoint, &done, 1, -1), 1);
			if (flags[i] == WEFT_MULTI)
				check_equal(weft_wait(me->endpoint, &released, 1, -1), 1);
			check_equal(done.status, flags[i] ? 0 : -EMSGSIZE);
			check_ok(memcmp(flags[i] == WEFT_BORROWED ? done.buffer : to.bytes, data,
					size));
			check(is_blank(to.bytes + size, 1));
			if (flags[i] == WEFT_BORROWED)
				check_ok(weft_release(me->endpoint, done.buffer, size));
		}
		free(to.bytes);
	}
	barrier(me);
	free(data);
}

RANKS_TEST(an_early_message_is_acknowledged_only_once_matched, .settings = TCP)
{
	char *data = patterned(SIZE, 0);
	struct op op = {0};

	earn_permit(me);
	check(!completes_alone(me, &op, (struct weft_msg){.flags = WEFT_MATCHED}, data));
	while (me->id && stats_of(me).unexpected_bytes < SIZE)
		pump(me, 1);
	settle(me);
	barrier(me);
	check(!op.finished);
	barrier_without_progress(me);
	me->id ? (void)receive_pattern(me, me->other, SIZE, 0) : check_ok(await(me, &op));
	barrier(me);
	free(data);
}

RANKS_TEST(an_early_message_outlives_its_sender, .settings = TCP)
{
	earn_permit(me);
	if (!me->id) {
		send_pattern(me, me->other, MIB, 3);
		check_ok(close_endpoint(me, 30000));
		return;
	}
	while (info_of(me, me->other).state != WEFT_PEER_GONE)
		pump(me, 1);
	receive_pattern(me, WEFT_PEER_ANY, MIB, 3);
}

/* The kernel takes the start of the frame, and refuses the rest. */
RANKS_TEST(an_early_message_that_breaks_off_fails_on_both_sides, .settings = TCP)
{
	char *data = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct weft_msg msg = {.peer = me->other};
	struct op op = {0};

	earn_permit(me);
	check(me->id || !mprotect(data + MIB / 2, 64 * KIB, PROT_NONE));
	for (int posted = 1; posted >= 0; posted--) {
		if (me->id && posted)
			post_recv(me, &op, msg, data, MIB);
		barrier(me);
		if (!me->id)
			post_send(me, &op, msg, data, MIB);
		check((me->id && !posted) || await(me, &op) == -EFAULT);
		shake_hands(me);
		barrier(me);
		check_equal(stats_of(me).unexpected_bytes, 0);
		barrier(me);
	}
	check_ok(munmap(data, MIB));
}
