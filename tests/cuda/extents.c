/* Memory from cuMemCreate(), mapped into a reserved range as PyTorch's expandable segments are. */
#include "gpu.h"

#define MANY ((size_t)20) /* More than one answer brings. */

static const char *usual_protocol(void)
{
	return on_shm() ? "shm-ipc" : unmapped_protocol();
}

static void pass(struct rank *me, struct buffer buffer, uint64_t seed)
{
	check_text(transfer(me, buffer, seed), usual_protocol());
}

static long imports(void)
{
	return standin ? standin->counts().imports : 0;
}

static long host_bytes(void)
{
	return standin ? standin->counts().host_bytes : 0;
}

GPU_TEST(even_the_first_message_across_many_extents_is_not_staged)
{
	struct buffer range = mapped_extents(MANY), buffer = across(range, 0, MANY - 1);
	struct op op;

	if (!me->id)
		fill_buffer(buffer, 1);
	long before = host_bytes();

	start_transfer(me, &op, buffer);
	check_ok(await(me, &op));
	check_text(op.done.protocol, usual_protocol());
	check(!on_shm() || host_bytes() == before);
	check_whole(buffer, 1);
	free_extents(range, MANY);
}

GPU_TEST(buffers_that_alternate_within_a_range_are_each_mapped_once)
{
	struct buffer range = mapped_extents(3);

	for (size_t i = 0; i < 9; i++)
		pass(me, across(range, i % 3 == 2, i % 3), i);
	check_equal(stats_of(me).mapping_misses, me->id && on_shm() ? 3 : 0);
	free_extents(range, 3);
}

GPU_TEST(a_range_grows_and_shrinks_and_a_replaced_extent_never_gives_old_data)
{
	struct buffer range = reserve_extents(64);

	map_extents(range, 0, 2, true);
	pass(me, across(range, 0, 1), 1);
	map_extents(range, 2, 2, true);
	pass(me, across(range, 0, 3), 2);
	for (size_t i = 0; i < 4; i++) {
		unmap_extents(range, i, 1);
		map_extents(range, i, 1, true);
		pass(me, across(range, 0, 3), 3 + i);
	}
	unmap_extents(range, 1, 3);
	pass(me, across(range, 0, 0), 7);
	check(imports() <= 1);
	check_equal(stats_of(me).map_failures, 0);
	free_extents(range, 1);
}

GPU_TEST(a_buffer_may_lie_beside_a_gap_but_not_across_one)
{
	struct buffer range = reserve_extents(4), bad = across(range, 0, 2);
	struct iovec iov = {bad.at, bad.size};
	struct weft_msg msg = {
		.iov = &iov, .iov_count = 1, .peer = me->other, .flags = WEFT_DEVICE};

	map_extents(range, 0, 1, true);
	map_extents(range, 2, 2, true);
	check_refused(weft_sendmsg(me->endpoint, &msg), -EINVAL, "unmapped");
	iov.iov_base = range.at + EXTENT;
	check_refused(weft_recvmsg(me->endpoint, &msg), -EINVAL, "not CUDA device memory");
	pass(me, across(range, 2, 3), 1);
	unmap_extents(range, 2, 2);
	free_extents(range, 1);
}

GPU_TEST(one_extent_that_cannot_be_exported_has_its_buffers_staged_with_the_reason)
{
	struct buffer range = reserve_extents(2);

	map_extents(range, 0, 1, true);
	map_extents(range, 1, 1, false);
	check_text(transfer(me, across(range, 0, 1), 1), unmapped_protocol());
	if (!me->id && on_shm())
		check_mentions(info_of(me, me->other).reasons, "POSIX_FILE_DESCRIPTOR");
	pass(me, across(range, 0, 0), 2);
	free_extents(range, 2);
}

static struct gpu_target open_region_in(struct rank *me, struct buffer buffer)
{
	struct weft_region_opts opts = {buffer.at, buffer.size,
					.flags = READ_WRITE | WEFT_REGION_DEVICE | WEFT_REGION_KEY};

	return (struct gpu_target){open_target(me, opts), buffer};
}

static void write_and_read_back(struct rank *me, struct buffer buffer, uint64_t seed)
{
	struct gpu_target target = open_region_in(me, buffer);
	struct buffer from = patterned_buffer(ON_GPU, buffer.size, seed);
	struct weft_rma rma = {.flags = on_shm() ? WEFT_NATIVE : 0};
	long before = host_bytes();
	struct op op;

	if (is_initiator(me)) {
		start_write(me, &op, &target, rma, from);
		check_ok(await(me, &op));
		check_text(op.done.protocol, on_shm() ? "shm-mapped" : "rma-messages");
		start_read(me, &op, &target, rma, buffer);
		check_ok(await(me, &op));
	}
	barrier(me);
	check(!on_shm() || host_bytes() == before);
	check_whole(buffer, seed);
	close_target(me, &target.base);
	free_buffer(from);
}

static void access_regions(struct rank *me)
{
	struct buffer range = mapped_extents(MANY);

	write_and_read_back(me, across(range, 1, MANY - 1), 1);
	unmap_extents(range, 5, 1);
	map_extents(range, 5, 1, true);
	write_and_read_back(me, across(range, 1, MANY - 1), 2);
	pass(me, across(range, 0, 1), 3);
	free_extents(range, MANY);
}

TEST(a_region_across_extents_is_mapped_with_or_without_the_caches)
{
	run_ranks(access_regions, (struct plan){.before_open = use_gpu});
	run_ranks(access_regions,
		  (struct plan){.settings = "ipc_cache_entries=0", .before_open = use_gpu});
}

GPU_TEST(a_batch_waits_for_the_mapping_and_reaches_each_extent)
{
	struct buffer range = mapped_extents(4);
	struct gpu_target target = open_region_in(me, range);
	struct weft_segment segments[3];
	struct op op = {0};

	for (size_t i = 0; is_initiator(me) && i < COUNT(segments); i++) {
		struct buffer part = part_of(range, (i + 1) * EXTENT - KIB, 64 * KIB);

		fill_buffer(part, i);
		segments[i] = (struct weft_segment){part.at, (3 - i) * EXTENT - KIB, part.size};
	}
	struct weft_rma rma = {.peer = target.base.peer,
			       .key = target.base.key,
			       .address = target.base.start,
			       .flags = WEFT_DEVICE | WEFT_DELIVERED,
			       .context = &op};
	long before = host_bytes();

	if (is_initiator(me)) {
		check_ok(weft_write_batch(me->endpoint, &rma,
					  &(struct weft_batch_opts){COUNT(segments), segments}));
		check_ok(await(me, &op));
	}
	barrier(me);
	check(!on_shm() || host_bytes() == before);
	for (size_t i = 0; is_target(me) && i < COUNT(segments); i++)
		check(holds_pattern(part_of(range, (3 - i) * EXTENT - KIB, 64 * KIB), i));
	close_target(me, &target.base);
	free_extents(range, 4);
}

GPU_TEST(many_messages_wait_for_their_mappings_at_once_in_both_directions)
{
	struct buffer from = mapped_extents(MANY), to = blank_buffer(ON_GPU, MANY * EXTENT);
	struct op sends[MANY - 1], receives[MANY - 1];

	fill_buffer(from, 1);
	for (size_t i = 0; i < MANY - 1; i++) {
		struct weft_msg msg = {.tag = i};

		start_send(me, &sends[i], msg, part_of(from, i * EXTENT + MIB, EXTENT));
		start_recv(me, &receives[i], msg, part_of(to, i * EXTENT + MIB, EXTENT));
	}
	for (size_t i = 0; i < MANY - 1; i++) {
		check_ok(await(me, &sends[i]) || await(me, &receives[i]));
		check_text(receives[i].done.protocol, usual_protocol());
	}
	char *sent = contents_of(from), *received = contents_of(to);

	check_ok(memcmp(sent + MIB, received + MIB, (MANY - 1) * EXTENT));
	free(sent);
	free(received);
	free_buffer(to);
	free_extents(from, MANY);
}

GPU_TEST(endpoints_of_one_process_import_nothing, .ranks = 1)
{
	struct rank twin = open_twin(me, me->reactor);
	struct buffer range = mapped_extents(4);
	struct op send, receive;

	fill_buffer(across(range, 0, 1), 1);
	start_send(me, &send, (struct weft_msg){0}, across(range, 0, 1));
	start_recv(&twin, &receive, (struct weft_msg){0}, across(range, 2, 3));
	check_ok(await(&twin, &receive) || await(me, &send));
	check_text(receive.done.protocol, usual_protocol());
	check_whole(across(range, 2, 3), 1);
	check_equal(imports(), 0);
	free_extents(range, 4);
}
