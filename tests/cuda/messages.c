/* Sends and receives with GPU memory on either side. */
#include "gpu.h"

static const enum memory kinds[] = {ON_GPU, ON_HOST, MAPPABLE};
static const size_t two_sizes[] = {SMALL, LARGE + 3};

/* Runs @body for each pair of kinds that has a GPU in it, with this rank's kind. */
static void for_each_pair(struct rank *me, void (*body)(struct rank *me, enum memory mine))
{
	shake_hands(me);
	for (size_t from = 0; from < COUNT(kinds); from++)
		for (size_t to = 0; to < COUNT(kinds); to++)
			if (!from || !to)
				body(me, kinds[me->id ? to : from]);
}

#define PAIRS_TEST(name, ...)                                                                      \
	static void name##_pair(struct rank *me, enum memory mine);                                \
	GPU_TEST(name, __VA_ARGS__)                                                                \
	{                                                                                          \
		for_each_pair(me, name##_pair);                                                    \
	}                                                                                          \
	static void name##_pair(struct rank *me, enum memory mine)

static const char *expected_protocol(enum memory from, size_t size)
{
	if (size <= (on_shm() ? 16 : 64) * KIB)
		return protocol_for(size);
	if (nic_reaches_gpus() && (from != ON_HOST || size >= MIB))
		return "efa-read";
	return on_shm() && from != ON_HOST ? "shm-ipc" : "staged";
}

static void pass_all_sizes(struct rank *me, enum memory mine, bool expected)
{
	enum memory from = (enum memory)share(me, (int)mine);
	size_t sizes[SIZES_MAX + 6] = {32 * KIB,  32 * KIB + 1,  96 * KIB + 1,
				       256 * KIB, 256 * KIB + 1, MIB + 32 * KIB};
	size_t count = 6 + interesting_sizes(sizes + 6);

	for (size_t i = 0; i < count; i++) {
		struct buffer buffer =
			me->id ? blank_buffer(mine, sizes[i]) : patterned_buffer(mine, sizes[i], i);
		struct op op;

		if (me->id && !expected)
			await_unexpected(me, 1);
		if (me->id)
			start_recv(me, &op, (struct weft_msg){.tag = i}, buffer);
		if (expected)
			barrier(me);
		if (!me->id)
			start_send(me, &op, (struct weft_msg){.tag = i}, buffer);
		check_ok(await(me, &op));
		check_equal(op.done.length, sizes[i]);
		check(op.done.buffer == buffer.at);
		check_text(op.done.protocol, expected_protocol(from, sizes[i]));
		check_whole(buffer, i);
		barrier(me);
		free_buffer(buffer);
	}
	check_equal(stats_of(me).map_failures, 0);
	if (standin)
		check_equal(standin->counts().blocking_copies, 0);
}

PAIRS_TEST(expected_messages_of_every_size_arrive)
{
	pass_all_sizes(me, mine, true);
}

PAIRS_TEST(unexpected_messages_of_every_size_arrive)
{
	pass_all_sizes(me, mine, false);
}

PAIRS_TEST(a_part_of_an_allocation_is_sent_into_a_part_of_another)
{
	struct buffer whole = blank_buffer(mine, 2 * MIB);
	size_t offset = me->id ? 777 : 4099;

	transfer(me, part_of(whole, offset, MIB), 1);
	check(holds_blanks(part_of(whole, 0, offset)));
	check(holds_blanks(part_of(whole, offset + MIB, MIB - offset)));
	free_buffer(whole);
}

PAIRS_TEST(a_buffered_message_frees_its_sender_before_any_receive, .settings = "buffer_after=0")
{
	struct buffer buffer =
		me->id ? blank_buffer(mine, LARGE) : patterned_buffer(mine, LARGE, 1);
	struct op op;

	if (!me->id) {
		start_send(me, &op, (struct weft_msg){0}, buffer);
		check_ok(await(me, &op));
		fill_buffer(buffer, 2);
	}
	barrier(me);
	if (me->id) {
		start_recv(me, &op, (struct weft_msg){0}, buffer);
		check_ok(await(me, &op));
		check_whole(buffer, 1);
	}
	free_buffer(buffer);
}

PAIRS_TEST(a_short_receive_is_truncated)
{
	static const size_t cases[][2] = {
		{SMALL, 100}, {SMALL, 0}, {LARGE, 100}, {LARGE, MIB + 5}, {LARGE, 0}};

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct buffer buffer = me->id ? blank_buffer(mine, cases[i][1])
					      : patterned_buffer(mine, cases[i][0], i);
		struct op op;

		(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
		check_equal(await(me, &op), me->id ? -EMSGSIZE : 0);
		check_equal(op.done.length, buffer.size);
		check_equal(op.done.full_length, cases[i][0]);
		check_whole(buffer, i);
		free_buffer(buffer);
	}
}

PAIRS_TEST(either_side_may_be_vectored)
{
	for (size_t i = 0; i < 3 * COUNT(two_sizes); i++) {
		size_t size = two_sizes[i / 3];
		struct buffer buffer =
			me->id ? blank_buffer(mine, size) : patterned_buffer(mine, size, i);
		struct iovec pieces[PIECES];
		struct weft_msg msg = {.tag = i};
		struct op op;

		cut_up(buffer, pieces);
		if ((i % 3 + 1) >> me->id & 1) {
			msg.iov = pieces;
			msg.iov_count = PIECES;
		}
		(me->id ? start_recv : start_send)(me, &op, msg, buffer);
		check_ok(await(me, &op));
		check_whole(buffer, i);
		free_buffer(buffer);
	}
}

GPU_TEST(the_pieces_of_a_vector_may_be_separate_allocations)
{
	struct buffer halves[2];
	struct iovec pieces[2];
	struct op op;

	for (int i = 0; i < 2; i++) {
		halves[i] = me->id ? blank_buffer(ON_GPU, MIB)
				   : patterned_buffer(ON_GPU, MIB, (uint64_t)i);
		pieces[i] = (struct iovec){halves[i].at, MIB};
	}
	(me->id ? start_recv
		: start_send)(me, &op, (struct weft_msg){.iov = pieces, .iov_count = 2}, halves[0]);
	check_ok(await(me, &op));
	for (int i = 0; i < 2; i++) {
		check_whole(halves[i], (uint64_t)i);
		free_buffer(halves[i]);
	}
}

static const size_t multi_sizes[] = {8, 200 * KIB + 1, SMALL, 0, 100 * KIB};

static void take_multi(struct rank *me, struct buffer buffer)
{
	size_t taken = 0;

	for (struct weft_completion done = {0}; !(done.flags & WEFT_RELEASED);) {
		check_equal(weft_wait(me->endpoint, &done, 1, -1), 1);
		check_ok(done.status);
		if (done.flags & WEFT_RELEASED)
			continue;
		check_equal(done.length, multi_sizes[done.tag]);
		check(holds_pattern(
			part_of(buffer, (size_t)((char *)done.buffer - buffer.at), done.length),
			done.tag));
		taken++;
	}
	check_equal(taken, COUNT(multi_sizes));
}

PAIRS_TEST(a_multi_receive_is_released_after_its_last_copy)
{
	struct op op;

	if (me->id) {
		struct buffer buffer = blank_buffer(mine, 310 * KIB);

		start_recv(me, &op,
			   (struct weft_msg){
				   .ignore = UINT64_MAX, .flags = WEFT_MULTI, .min_free = 10 * KIB},
			   buffer);
		take_multi(me, buffer);
		check_no_copy_is_pending();
		free_buffer(buffer);
	}
	for (size_t i = 0; !me->id && i < COUNT(multi_sizes); i++) {
		struct buffer buffer = patterned_buffer(mine, multi_sizes[i], i);

		start_send(me, &op, (struct weft_msg){.tag = i}, buffer);
		check_ok(await(me, &op));
		free_buffer(buffer);
	}
}

static void claim_one(struct rank *me, struct buffer buffer, uint64_t tag, bool keep)
{
	struct weft_completion found;
	struct weft_msg msg = {.peer = me->other, .tag = tag};
	struct op op;

	while (weft_peek(me->endpoint, &msg, &found, &msg.claim) == -ENOMSG)
		pump(me, 1);
	check_equal(found.length, buffer.size);
	check_equal(found.flags, WEFT_RECEIVED);
	if (!keep) {
		check_ok(weft_discard(me->endpoint, msg.claim));
		return;
	}
	start_recv(me, &op, msg, buffer);
	check_ok(await(me, &op));
	check_whole(buffer, tag);
}

PAIRS_TEST(a_claimed_message_is_received_or_discarded)
{
	for (size_t i = 0; i < 2 * COUNT(two_sizes); i++) {
		size_t size = two_sizes[i / 2];
		struct buffer buffer =
			me->id ? blank_buffer(mine, size) : patterned_buffer(mine, size, i);
		struct op op;

		if (me->id) {
			claim_one(me, buffer, i, i % 2);
		} else {
			start_send(me, &op, (struct weft_msg){.tag = i}, buffer);
			check_ok(await(me, &op));
		}
		free_buffer(buffer);
	}
}

PAIRS_TEST(sends_with_delivered_or_matched_wait_for_delivery_or_a_match)
{
	for (size_t i = 0; i < 2 * COUNT(two_sizes); i++) {
		size_t size = two_sizes[i / 2];
		uint32_t level = i % 2 ? WEFT_MATCHED : WEFT_DELIVERED;
		struct buffer buffer =
			me->id ? blank_buffer(mine, size) : patterned_buffer(mine, size, i);
		struct op op = {0};

		barrier(me);
		barrier_without_progress(me);
		if (!me->id) {
			start_send(me, &op, (struct weft_msg){.flags = level | WEFT_IMM, .imm = i},
				   buffer);
			settle(me);
			check(!op.finished);
		}
		barrier_without_progress(me);
		if (!me->id && size == SMALL && level == WEFT_DELIVERED)
			check_ok(await(me, &op));
		settle(me);
		check(!op.finished || level == WEFT_DELIVERED);
		barrier(me);
		if (me->id)
			start_recv(me, &op, (struct weft_msg){0}, buffer);
		check_ok(await(me, &op));
		check_equal(op.done.imm, i);
		check_whole(buffer, i);
		free_buffer(buffer);
	}
}

GPU_TEST(host_messages_do_not_overtake_staged_ones)
{
	static const size_t sizes[] = {8, SMALL, 20 * KIB, 100 * KIB, 0};
	enum {
		MESSAGES = 150 /* More than a GPU takes at a time. */
	};
	struct buffer buffers[MESSAGES];
	struct op ops[MESSAGES];

	/* The first round starts before there is a link. */
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < MESSAGES; i++)
			buffers[i] = me->id ? blank_buffer(kinds[i % 2], sizes[i % 5])
					    : patterned_buffer(kinds[i % 3], sizes[i % 5], i);
		allow_copies(0);
		for (size_t i = 0; i < MESSAGES; i++)
			(me->id ? start_recv : start_send)(me, &ops[i], (struct weft_msg){0},
							   buffers[i]);
		settle(me);
		allow_copies(STANDIN_ALWAYS);
		for (size_t i = 0; i < MESSAGES; i++) {
			check_ok(await(me, &ops[i]));
			check_whole(buffers[i], i);
		}
		for (size_t i = 0; i < MESSAGES; i++)
			free_buffer(buffers[i]);
	}
}

GPU_TEST(an_inject_does_not_overtake_a_staged_send)
{
	struct buffer buffer = me->id ? blank_buffer(ON_HOST, 8) : patterned_buffer(ON_GPU, 8, 1);
	char *second = patterned(8, 7);
	struct op op;

	shake_hands(me);
	allow_copies(0);
	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){.tag = 7}, buffer);
	if (!me->id)
		check_equal(weft_inject(me->endpoint, me->other, second, 8, 7), -EAGAIN);
	allow_copies(STANDIN_ALWAYS);
	check_ok(await(me, &op));
	check_whole(buffer, 1);
	while (!me->id && weft_inject(me->endpoint, me->other, second, 8, 7))
		pump(me, 1);
	if (me->id)
		receive_pattern(me, me->other, 8, 7);
	free(second);
	free_buffer(buffer);
}

/* Sends between two endpoints that one thread drives. They may be the same. */
static void pass_within(struct rank *sender, struct rank *receiver, const char *large_protocol)
{
	for (size_t i = 0; i < 9 * COUNT(two_sizes); i++) {
		struct buffer from = patterned_buffer(kinds[i % 3], two_sizes[i / 9], i);
		struct buffer to = blank_buffer(kinds[i / 3 % 3], from.size);
		struct op send, receive;

		start_send(sender, &send, (struct weft_msg){0}, from);
		start_recv(receiver, &receive, (struct weft_msg){0}, to);
		while (!send.finished || !receive.finished) {
			pump(sender, 0);
			pump(receiver, 0);
		}
		check_ok(send.done.status);
		check_ok(receive.done.status);
		if (from.flag && from.size > SMALL)
			check_text(receive.done.protocol, large_protocol);
		check_whole(to, i);
		free_buffer(from);
		free_buffer(to);
	}
}

GPU_TEST(an_endpoint_sends_to_itself, .ranks = 1)
{
	me->other = me->peers[0];
	pass_within(me, me, "self-direct");
}

GPU_TEST(two_endpoints_of_one_process_need_no_ipc_mapping, .ranks = 1)
{
	struct rank twin = open_twin(me, me->reactor);

	pass_within(me, &twin, on_shm() ? "shm-ipc" : unmapped_protocol());
	check_equal(stats_of(&twin).map_failures, 0);
}

GPU_TEST(memory_without_an_ipc_handle_is_staged)
{
	shake_hands(me);
	for (size_t i = 0; i < COUNT(two_sizes); i++) {
		struct buffer buffer = blank_buffer(NO_HANDLE, two_sizes[i]);

		check_text(transfer(me, buffer, i), i ? "staged" : protocol_for(SMALL));
		free_buffer(buffer);
	}
	if (!me->id && on_shm())
		check_mentions(info_of(me, me->other).reasons, "cuIpcGetMemHandle");
}

GPU_TEST(a_message_may_be_longer_than_one_slice_between_gpus)
{
	struct buffer buffer = blank_buffer(ON_GPU, on_shm() ? 256 * MIB + 4097 : 16 * MIB);

	transfer(me, buffer, 1);
	free_buffer(buffer);
}

struct flat_packer {
	struct weft_packer packer;
	char *bytes;
};

static void pack_flat(struct weft_packer *packer, size_t offset, void *to, size_t length)
{
	memcpy(to, ((struct flat_packer *)packer)->bytes + offset, length);
}

static void unpack_flat(struct weft_packer *packer, size_t offset, const void *from, size_t length)
{
	memcpy(((struct flat_packer *)packer)->bytes + offset, from, length);
}

/* Each rank's GPU sends to @peer's packer, and then the other way round. */
static void exchange_with_packer(struct rank *me, weft_peer_id peer, size_t size)
{
	struct buffer gpu = patterned_buffer(ON_GPU, size, 1), host = blank_buffer(ON_HOST, size);
	struct flat_packer flat = {{pack_flat, unpack_flat}, host.at};
	struct weft_msg packed = {.peer = peer, .flags = WEFT_PACKED};
	struct weft_msg device = {.peer = peer, .flags = WEFT_DEVICE};
	struct op ops[2];

	post_send(me, &ops[0], device, gpu.at, size);
	post_recv(me, &ops[1], packed, &flat, size);
	check_ok(await(me, &ops[0]) | await(me, &ops[1]));
	check_whole(host, 1);
	fill_buffer(host, 2);
	post_send(me, &ops[0], packed, &flat, size);
	post_recv(me, &ops[1], device, gpu.at, size);
	check_ok(await(me, &ops[0]) | await(me, &ops[1]));
	check_whole(gpu, 2);
	barrier(me);
	free_buffer(gpu);
	free_buffer(host);
}

GPU_TEST(packers_meet_gpu_memory_at_a_peer_and_at_the_endpoint_itself)
{
	weft_peer_id self = insert_rank(me, me->id);

	for (size_t i = 0; i < COUNT(two_sizes); i++) {
		exchange_with_packer(me, me->other, two_sizes[i]);
		exchange_with_packer(me, self, two_sizes[i]);
	}
}

GPU_TEST(a_message_from_a_gpu_is_borrowed_as_host_memory)
{
	for (size_t size = SMALL; size < LARGE; size *= 40) {
		struct buffer buffer = patterned_buffer(ON_GPU, size, size);
		struct op op = {0};

		if (me->id)
			check_ok(weft_borrow(me->endpoint, me->other, size, 0, 0, &op));
		else
			start_send(me, &op, (struct weft_msg){0}, buffer);
		check_ok(await(me, &op));
		check(!me->id || (has_pattern(op.done.buffer, size, size) &&
				  !weft_release(me->endpoint, op.done.buffer, size)));
		free_buffer(buffer);
	}
}

/* Over TCP, the receives into host memory earn the sender a permit to send early. */
GPU_TEST(a_message_reaches_a_gpu_after_many_that_went_to_the_host)
{
	shake_hands(me);
	for (uint64_t i = 0; i < 10; i++) {
		struct buffer buffer = me->id ? blank_buffer(i < 8 ? ON_HOST : ON_GPU, 300 * KIB)
					      : patterned_buffer(ON_HOST, 300 * KIB, i);
		struct op op;

		if (me->id)
			start_recv(me, &op, (struct weft_msg){0}, buffer);
		barrier(me);
		if (!me->id)
			start_send(me, &op, (struct weft_msg){0}, buffer);
		check_ok(await(me, &op));
		check_whole(buffer, i);
		free_buffer(buffer);
	}
	barrier(me);
}
