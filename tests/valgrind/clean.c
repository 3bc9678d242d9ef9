/*
 * A correct program, for valgrind to run. What it receives lands in fresh memory from malloc(),
 * and every byte of it decides a branch.
 */
#include "access.h"

static void *fresh(size_t size)
{
	void *buffer = malloc(size);

	check(buffer);
	return buffer;
}

static void check_and_free(char *buffer, size_t size, uint64_t seed)
{
	char *wanted = patterned(size, seed);

	check(buffer && !memcmp(buffer, wanted, size));
	free(wanted);
	free(buffer);
}

/* In turns, so that a sender that may write part of the message does. */
static void transfer(struct rank *me, size_t size)
{
	char *buffer = me->id ? fresh(size) : region_memory(size);
	struct weft_msg msg = {.peer = me->other};
	struct op op;

	if (!me->id)
		fill_pattern(buffer, size, size);
	me->id ? post_recv(me, &op, msg, buffer, size) : post_send(me, &op, msg, buffer, size);
	while (!agree(me, op.finished))
		pump(me, 0);
	check_ok(op.done.status);
	me->id ? check_and_free(buffer, size, size) : free_region_memory(buffer);
}

REMOTE_ACCESS_TEST(messages_are_initialised)
{
	shake_hands(me);
	for (size_t size = 3; size <= 4 * MIB; size *= 16)
		transfer(me, size);
}

static void access_region(struct rank *me, size_t size)
{
	char *memory = is_target(me) ? fresh(size) : NULL;
	struct target target = open_target(
		me,
		(struct weft_region_opts){.start = memory, .length = size, .flags = READ_WRITE});

	if (is_initiator(me)) {
		char *source = patterned(size, 1), *copy = fresh(size);
		uint64_t *before = fresh(sizeof(*before));
		struct op op = {0};

		check_ok(write_at(me, &target, 0, source, size));
		check_ok(read_at(me, &target, 0, copy, size));
		check_and_free(copy, size, 1);
		check_ok(weft_fetch_add(me->endpoint, target.peer, 0, before, target.key, 0, &op));
		check_ok(await(me, &op));
		check(!memcmp(before, source, sizeof(*before)));
		free(before);
		free(source);
	}
	barrier(me);
	if (is_target(me)) {
		deregister(me, target.key);
		check_and_free(memory, size, 1);
	}
}

RANKS_TEST(what_rma_moves_is_initialised)
{
	for (size_t size = 8; size <= 2 * MIB; size *= 64)
		access_region(me, size);
}

static void receive_fresh(struct rank *me, weft_peer_id peer, uint64_t tag)
{
	char *buffer = fresh(KIB);

	check_ok(weft_recv_wait(me->endpoint, peer, buffer, KIB, tag, 0, -1, NULL));
	check_and_free(buffer, KIB, tag);
}

/* With several lively TCP links, io_uring receives into buffers of its own. */
RANKS_TEST(messages_of_many_peers_are_initialised, .ranks = 5)
{
	for (uint64_t tag = 0; tag < 20; tag++) {
		if (me->id) {
			receive_fresh(me, me->other, tag);
			send_pattern(me, me->other, KIB, tag);
			continue;
		}
		for (int rank = 1; rank < me->count; rank++)
			send_pattern(me, me->peers[rank], KIB, tag);
		for (int rank = 1; rank < me->count; rank++)
			receive_fresh(me, me->peers[rank], tag);
	}
}
