/* Messages that a packer supplies or takes, against plain buffers of every kind. */
#include "access.h"

enum side {
	PACKER,
	PLAIN,
	MAPPABLE
};

/* It keeps the message back to front. */
struct mirror {
	struct weft_packer packer;
	uint8_t *bytes;
	size_t size;
	size_t longest_piece;
};

static uint8_t *end_of_piece(struct weft_packer *packer, size_t offset, size_t length)
{
	struct mirror *mirror = (struct mirror *)packer;

	check(length && offset + length <= mirror->size);
	if (length > mirror->longest_piece)
		mirror->longest_piece = length;
	return mirror->bytes + mirror->size - 1 - offset;
}

static void pack(struct weft_packer *packer, size_t offset, void *to, size_t length)
{
	const uint8_t *from = end_of_piece(packer, offset, length);

	for (size_t i = 0; i < length; i++)
		((uint8_t *)to)[i] = *(from - i);
}

static void unpack(struct weft_packer *packer, size_t offset, const void *from, size_t length)
{
	uint8_t *to = end_of_piece(packer, offset, length);

	for (size_t i = 0; i < length; i++)
		*(to - i) = ((const uint8_t *)from)[i];
}

static void reverse(uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size / 2; i++) {
		uint8_t byte = bytes[i];

		bytes[i] = bytes[size - 1 - i];
		bytes[size - 1 - i] = byte;
	}
}

struct message {
	enum side side;
	struct mirror mirror;
	struct op op;
};

static void post(struct rank *me, struct message *message, weft_peer_id peer, bool sending,
		 size_t size)
{
	struct weft_msg msg = {.peer = peer, .flags = message->side == PACKER ? WEFT_PACKED : 0};
	void *bytes;

	if (message->side == MAPPABLE)
		check_ok(weft_mem_alloc(size + 1, &bytes));
	else
		check(bytes = calloc(1, size + 1));
	message->mirror = (struct mirror){{pack, unpack}, bytes, size};
	if (sending)
		fill_pattern(bytes, size, size);
	if (sending && msg.flags)
		reverse(bytes, size);
	if (sending)
		post_send(me, &message->op, msg, msg.flags ? &message->mirror : bytes, size);
	else
		post_recv(me, &message->op, msg, msg.flags ? &message->mirror : bytes, size);
}

/* @sent is the message's length, if this is its receive. */
static void finish(struct rank *me, struct message *message, bool sending, size_t sent)
{
	struct mirror *mirror = &message->mirror;

	check_equal(await(me, &message->op), !sending && sent > mirror->size ? -EMSGSIZE : 0);
	check_equal(message->op.done.length, mirror->size);
	check(mirror->longest_piece <= 256 * KIB);
	if (message->side == PACKER) {
		check(message->op.done.buffer == mirror);
		reverse(mirror->bytes, mirror->size);
	}
	check(has_pattern(mirror->bytes, mirror->size, sent));
	if (message->side == MAPPABLE)
		check_ok(weft_mem_free(mirror->bytes));
	else
		free(mirror->bytes);
}

static void pass(struct rank *me, weft_peer_id peer, const enum side sides[2], size_t size,
		 size_t room, bool expected)
{
	bool sends = peer != me->other || !me->id, receives = peer != me->other || me->id;
	struct message out = {sides[0]}, in = {sides[1]};

	if (receives && expected)
		post(me, &in, peer, false, room);
	barrier(me);
	if (sends)
		post(me, &out, peer, true, size);
	if (receives && !expected) {
		await_unexpected(me, 1);
		post(me, &in, peer, false, room);
	}
	if (receives)
		finish(me, &in, false, size);
	if (sends)
		finish(me, &out, true, size);
}

static void pass_all(struct rank *me, weft_peer_id peer)
{
	static const enum side pairs[][2] = {{PACKER, PACKER},
					     {PACKER, PLAIN},
					     {PLAIN, PACKER},
					     {PACKER, MAPPABLE},
					     {MAPPABLE, PACKER}};
	static const size_t sizes[] = {0, 7, 101, 9001, 64 * KIB, 64 * KIB + 1, 2 * MIB + 5};

	for (size_t i = 0; i < COUNT(pairs); i++) {
		for (size_t j = 0; j < 2 * COUNT(sizes); j++)
			pass(me, peer, pairs[i], sizes[j / 2], sizes[j / 2], j % 2);
		pass(me, peer, pairs[i], 1000, 333, i % 2);
		pass(me, peer, pairs[i], 2 * MIB, MIB + 1, i % 2);
	}
}

RANKS_TEST(packers_carry_every_size_in_bounded_pieces, .before_open = open_heap)
{
	pass_all(me, me->other);
}

RANKS_TEST(packers_take_messages_that_the_receiver_has_buffered, .before_open = open_heap,
	   .settings = "buffer_after=0")
{
	pass_all(me, me->other);
}

RANKS_TEST(packers_carry_messages_to_the_endpoint_itself, .ranks = 1, .before_open = open_heap)
{
	me->other = WEFT_PEER_ANY;
	pass_all(me, insert_rank(me, 0));
}

RANKS_TEST(a_packer_that_cannot_serve_its_post_is_refused, .ranks = 1)
{
	static const uint32_t others[] = {WEFT_INJECT, WEFT_ACTIVE, WEFT_DEVICE, WEFT_MULTI};
	struct weft_packer both = {pack, unpack}, neither = {0};
	struct iovec iov[2] = {{&both, 8}, {&both, 8}};
	struct weft_msg msg = {.iov = iov, .iov_count = 1, .peer = insert_rank(me, 0)};

	for (size_t i = 0; i < COUNT(others); i++) {
		msg.flags = WEFT_PACKED | others[i];
		check_equal(weft_sendmsg(me->endpoint, &msg), -EINVAL);
		check_equal(weft_recvmsg(me->endpoint, &msg), -EINVAL);
	}
	msg.flags = WEFT_PACKED;
	for (msg.iov_count = 0; msg.iov_count < 3; msg.iov_count++) {
		iov[0].iov_base = msg.iov_count == 1 ? &neither : &both;
		check_equal(weft_sendmsg(me->endpoint, &msg), -EINVAL);
		check(strstr(weft_last_error(), "a packer that can pack"));
		check_equal(weft_recvmsg(me->endpoint, &msg), -EINVAL);
	}
}
