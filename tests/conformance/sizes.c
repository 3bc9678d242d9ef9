/* Every size around every threshold, in each form that a message can take. */
#include "ranks.h"

#define IMM UINT64_C(0xfedcba9876543210)
#define HIGH_TAG (UINT64_C(1) << 63)

enum order {
	EXPECTED,
	UNEXPECTED
};

struct shape {
	enum order order;
	uint32_t flags;
	size_t size;
	size_t room;
	uint32_t send_pieces;
	uint32_t recv_pieces;
};

/* Uneven pieces, some of them empty. */
static void cut(struct iovec *iov, uint32_t count, char *buffer, size_t size, uint64_t *random)
{
	for (uint32_t i = 0; i < count; i++) {
		size_t length = i == count - 1 ? size
					       : random_below(random, 3) *
							 random_below(random, size / 3 + 1);

		iov[i] = (struct iovec){buffer, length};
		buffer += length;
		size -= length;
	}
}

static void check_carrier(struct rank *me, const struct op *op, const struct shape *shape)
{
	check_text(unless_pushed(op->done.protocol),
		   (shape->flags & WEFT_IMM ? protocol_with_imm_for : protocol_for)(shape->size));
	check_text(info_of(me, me->other).transport, profile()->transport);
	check_equal(op->done.peer, me->other);
	check_equal(op->done.full_length, shape->size);
	check_equal(op->done.tag, shape->flags & WEFT_UNTAGGED ? 0 : HIGH_TAG | shape->size);
	check_equal(op->done.imm, shape->flags & WEFT_IMM ? IMM : 0);
	check_equal(op->done.flags, shape->flags | (me->id ? WEFT_RECEIVED : WEFT_SENT));
}

static void transfer(struct rank *me, struct shape shape)
{
	struct iovec iov[WEFT_IOV_MAX];
	struct weft_msg msg = {
		.iov = iov, .peer = me->other, .tag = HIGH_TAG | shape.size, .imm = IMM};
	size_t stored = shape.size < shape.room ? shape.size : shape.room;
	char *buffer = me->id ? blank(shape.room) : patterned(shape.size, shape.size);
	uint64_t random = test_seed() + shape.size + (uint64_t)me->id;
	struct op op;

	msg.iov_count = me->id ? shape.recv_pieces : shape.send_pieces;
	msg.flags = me->id ? shape.flags & WEFT_UNTAGGED : shape.flags;
	cut(iov, msg.iov_count, buffer, me->id ? shape.room : shape.size, &random);
	if (me->id) {
		if (shape.order == EXPECTED)
			post_recv(me, &op, msg, NULL, 0);
		barrier(me);
		if (shape.order == UNEXPECTED) {
			await_unexpected(me, 1);
			post_recv(me, &op, msg, NULL, 0);
		}
		check_equal(await(me, &op), stored < shape.size ? -EMSGSIZE : 0);
		check_equal(op.done.length, stored);
		check(has_pattern(buffer, stored, shape.size));
		check(is_blank(buffer + stored, shape.room - stored + 1));
	} else {
		barrier(me);
		post_send(me, &op, msg, NULL, 0);
		check_ok(await(me, &op));
		check_equal(op.done.length, shape.size);
	}
	check(op.done.buffer == buffer);
	check_carrier(me, &op, &shape);
	free(buffer);
}

/* The receive has @eighths of the message's size. */
static void sweep(struct rank *me, struct shape shape, size_t eighths)
{
	size_t sizes[SIZES_MAX];
	size_t count = interesting_sizes(sizes);

	shake_hands(me);
	for (size_t i = 0; i < count; i++) {
		shape.size = sizes[i];
		shape.room = sizes[i] * eighths / 8;
		for (shape.order = EXPECTED; shape.order <= UNEXPECTED; shape.order++)
			transfer(me, shape);
	}
	check_equal(stats_of(me).unexpected_bytes, 0);
	barrier(me);
}

static const struct shape plain = {.send_pieces = 1, .recv_pieces = 1};

RANKS_TEST(tagged_messages_arrive_whole)
{
	sweep(me, plain, 8);
}

RANKS_TEST(a_longer_receive_is_filled_no_further)
{
	sweep(me, plain, 11);
}

RANKS_TEST(a_short_receive_reports_truncation_and_the_real_length)
{
	sweep(me, plain, 7);
	sweep(me, plain, 0);
}

RANKS_TEST(immediate_data_arrives_tagged_and_untagged)
{
	sweep(me, (struct shape){.flags = WEFT_IMM, .send_pieces = 1, .recv_pieces = 1}, 8);
	sweep(me,
	      (struct shape){.flags = WEFT_IMM | WEFT_UNTAGGED, .send_pieces = 1, .recv_pieces = 1},
	      8);
}

RANKS_TEST(iovecs_need_not_line_up)
{
	sweep(me, (struct shape){.send_pieces = WEFT_IOV_MAX, .recv_pieces = 3}, 8);
	sweep(me, (struct shape){.send_pieces = 2, .recv_pieces = WEFT_IOV_MAX}, 6);
}

RANKS_TEST(buffered_messages_arrive_whole, .settings = "buffer_after=0")
{
	sweep(me, (struct shape){.send_pieces = 3, .recv_pieces = 2}, 8);
	sweep(me, plain, 5);
}

RANKS_TEST(a_message_may_have_no_buffers_at_all)
{
	struct weft_msg msg = {.iov = &(struct iovec){0}, .peer = me->other, .tag = 7};
	struct op sent, received;

	post_recv(me, &received, msg, NULL, 0);
	post_send(me, &sent, msg, NULL, 0);
	check_ok(await(me, &sent));
	check_ok(await(me, &received));
	check_equal(received.done.full_length, 0);
}

RANKS_TEST(mixed_sizes_match_in_the_order_sent_in_both_directions_at_once)
{
	enum {
		MESSAGES = 400
	};
	static struct op sends[MESSAGES], receives[MESSAGES];
	void *out[MESSAGES], *in[MESSAGES];
	size_t sizes[SIZES_MAX], size[MESSAGES];
	size_t count = interesting_sizes(sizes);
	uint64_t random = test_seed();

	for (int i = 0; i < MESSAGES; i++) {
		size[i] = sizes[random_below(&random, count)];
		out[i] = patterned(size[i], (uint64_t)i);
		post_send(me, &sends[i], (struct weft_msg){.peer = me->other, .tag = 1}, out[i],
			  size[i]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		in[i] = blank(size[i]);
		check_ok(weft_recv(me->endpoint, me->other, in[i], size[i], 1, 0, &receives[i]));
		if (random_below(&random, 4) == 0)
			pump(me, 0);
	}
	for (int i = 0; i < MESSAGES; i++) {
		check_ok(await(me, &sends[i]));
		check_ok(await(me, &receives[i]));
		check_equal(receives[i].done.length, size[i]);
		check(has_pattern(in[i], size[i], (uint64_t)i));
		free(in[i]);
		free(out[i]);
	}
}

/* Enough for shared memory to try both its ways of writing, at every length of a last line. */
RANKS_TEST(a_long_run_of_medium_messages_in_one_direction_arrives_whole)
{
	for (uint64_t i = 0; i < 256; i++)
		if (me->id)
			receive_pattern(me, me->other, 9 * KIB + i, i);
		else
			send_pattern(me, me->other, 9 * KIB + i, i);
}
