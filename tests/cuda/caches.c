/* CUDA IPC through the handle cache and the mapping cache. It needs the shm transport. */
#include "gpu.h"

/* The driver gives anything smaller a share of a larger block. */
#define SIZE (4 * MIB)

static void await_mappings(struct rank *me, uint64_t count)
{
	while (stats_of(me).mappings != count)
		pump(me, 1);
	if (standin)
		check_equal(standin->counts().imports, count);
}

static void by_ipc(struct rank *me, struct buffer buffer, uint64_t seed)
{
	check_text(transfer(me, buffer, seed), "shm-ipc");
}

GPU_TEST(many_sends_from_one_allocation_open_it_once)
{
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	for (size_t i = 0; i < 20; i++)
		by_ipc(me, part_of(buffer, i * 1001, MIB), i);
	check_equal(stats_of(me).handles, !me->id);
	check_equal(stats_of(me).mapping_misses, me->id);
	if (standin) {
		check_equal(standin->counts().exports, !me->id);
		check_equal(standin->counts().opens, me->id);
		check_equal(standin->counts().copies, me->id ? 20 : 0);
	}
	barrier(me);
	free_buffer(buffer);
}

GPU_TEST(rma_and_messages_share_one_mapping)
{
	struct gpu_target target =
		open_gpu_target(me, ON_GPU, (struct weft_region_opts){.length = SIZE});
	struct buffer ours = patterned_buffer(ON_GPU, SIZE, 1);
	struct op op;

	for (int i = 0; is_initiator(me) && i < 5; i++) {
		start_write(me, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, ours);
		check_ok(await(me, &op));
	}
	barrier(me);
	if (is_target(me))
		start_send(me, &op, (struct weft_msg){0}, target.buffer);
	else
		start_recv(me, &op, (struct weft_msg){0}, ours);
	check_ok(await(me, &op));
	check_whole(ours, 1);
	check_equal(stats_of(me).mapping_misses, is_initiator(me));
	close_gpu_target(me, &target);
	free_buffer(ours);
}

GPU_TEST(a_new_allocation_at_an_old_address_never_gives_old_data)
{
	const char *first = NULL;

	for (uint64_t i = 0; i < 20; i++) {
		struct buffer buffer = blank_buffer(ON_GPU, SIZE);

		first = first ? first : buffer.at;
		check(!standin || buffer.at == first);
		by_ipc(me, buffer, i);
		free_buffer(buffer);
		check(stats_of(me).handles + stats_of(me).mappings == 1);
	}
	check_equal(stats_of(me).mapping_misses, me->id ? 20 : 0);
	check_equal(stats_of(me).map_failures, 0);
}

GPU_TEST(a_new_region_at_an_old_address_and_key_gets_the_writes)
{
	for (uint64_t i = 0; i < 5; i++) {
		struct gpu_target target = open_gpu_target(
			me, ON_GPU,
			(struct weft_region_opts){.length = SIZE, .flags = WEFT_REGION_KEY});
		struct buffer from = patterned_buffer(ON_GPU, SIZE, i);
		struct op op;

		if (is_initiator(me)) {
			start_write(me, &op, &target, (struct weft_rma){0}, from);
			check_ok(await(me, &op));
			check_text(op.done.protocol, "shm-mapped");
		}
		barrier(me);
		if (is_target(me))
			check_whole(target.buffer, i);
		close_gpu_target(me, &target);
		free_buffer(from);
	}
}

/* A driver refuses to open an allocation while an older one at any of its addresses is open. */
GPU_TEST(freed_allocations_are_unmapped_before_one_that_overlaps_them_is_mapped)
{
	struct buffer halves[2] = {blank_buffer(ON_GPU, SIZE), blank_buffer(ON_GPU, SIZE)};

	for (int i = 0; i < 2; i++)
		by_ipc(me, halves[i], 1);
	for (int i = 0; i < 2; i++)
		free_buffer(halves[i]);
	struct buffer whole = blank_buffer(ON_GPU, 2 * SIZE);

	by_ipc(me, whole, 2);
	check_equal(stats_of(me).handles + stats_of(me).mappings, 1);
	check_equal(stats_of(me).map_failures, 0);
	free_buffer(whole);
}

/* A second endpoint in each rank. They are each other's `other`. */
static struct rank open_second(struct rank *me, struct weft_reactor *reactor)
{
	struct rank second = {.id = me->id, .reactor = reactor};
	struct weft_address ours, theirs;
	struct op op;

	check_ok(weft_endpoint_open(reactor, NULL, &second.endpoint));
	check_ok(weft_endpoint_address(second.endpoint, &ours));
	post_send(me, &op, (struct weft_msg){.peer = me->other}, &ours, sizeof(ours));
	check_ok(weft_recv_wait(me->endpoint, me->other, &theirs, sizeof(theirs), 0, 0, -1, NULL));
	check_ok(await(me, &op));
	check_ok(weft_table_insert(weft_endpoint_table(second.endpoint), &theirs, &second.other));
	return second;
}

GPU_TEST(a_freed_allocation_that_another_endpoint_maps_makes_way)
{
	struct rank second = open_second(me, me->reactor);
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	by_ipc(&second, buffer, 1);
	free_buffer(buffer);
	buffer = blank_buffer(ON_GPU, 2 * SIZE);
	by_ipc(me, buffer, 2);
	check_equal(stats_of(me).map_failures, 0);
	free_buffer(buffer);
}

GPU_TEST(a_freed_allocation_that_another_reactor_maps_makes_way_at_that_ones_next_turn)
{
	need_standin();
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);
	struct weft_reactor *reactor;

	check_ok(
		weft_reactor_open(&(struct weft_reactor_opts){.settings = me->settings}, &reactor));
	struct rank second = open_second(me, reactor);

	by_ipc(&second, buffer, 1);
	free_buffer(buffer);
	buffer = blank_buffer(ON_GPU, SIZE);
	for (uint64_t i = 0; i < 3; i++)
		check_text(transfer(me, buffer, i), "staged");
	while (stats_of(&second).mappings)
		pump(&second, 1);
	by_ipc(me, buffer, 3);
	check_equal(stats_of(me).map_failures, 0);
	barrier(me);
	check_ok(weft_reactor_close(reactor));
	free_buffer(buffer);
}

GPU_TEST(allocating_and_freeing_mixed_sizes_does_not_grow_the_caches)
{
	struct buffer live[4] = {0};
	uint64_t random = test_seed();

	for (uint64_t i = 0; i < 200; i++) {
		struct buffer *buffer = &live[random_below(&random, COUNT(live))];

		if (buffer->at)
			free_buffer(*buffer);
		*buffer = blank_buffer(ON_GPU, 20 * KIB + random_below(&random, 512 * KIB));
		transfer(me, *buffer, i);
		check(stats_of(me).handles + stats_of(me).mappings <= COUNT(live));
	}
	if (standin)
		check_equal(stats_of(me).map_failures, 0);
	for (size_t i = 0; i < COUNT(live); i++)
		free_buffer(live[i]);
}

GPU_TEST(one_entry_holds_a_mapping_for_each_local_gpu)
{
	need_peer_gpus();
	struct buffer buffers[2] = {blank_buffer(ON_GPU, SIZE), blank_buffer(ON_GPU_1, SIZE)};

	for (int i = 0; i < 6; i++)
		by_ipc(me, buffers[me->id ? i % 2 : 0], (uint64_t)i);
	if (me->id) {
		check_equal(stats_of(me).mappings, 1);
		check_equal(stats_of(me).mapping_misses, 2);
		check_ok(weft_cache_flush(me->endpoint));
		await_mappings(me, 0);
	}
	barrier(me);
	free_buffer(buffers[0]);
	free_buffer(buffers[1]);
}

GPU_TEST(gpus_that_do_not_reach_each_other_stage_and_say_so_once)
{
	need_standin();
	struct buffer buffer = blank_buffer(me->id ? ON_GPU_2 : ON_GPU, SIZE);
	struct buffer nearer = blank_buffer(ON_GPU_1, SIZE);

	for (uint64_t i = 0; i < 3; i++)
		check_text(transfer(me, buffer, i), "staged");
	if (me->id)
		check_mentions(info_of(me, me->other).reasons, "PEER_ACCESS_UNSUPPORTED");
	check_equal(occurrences(me->log, "cannot map"), me->id);
	by_ipc(me, me->id ? nearer : buffer, 3);
	free_buffer(buffer);
	free_buffer(nearer);
}

static void evict_the_least_recently_used(struct rank *me)
{
	static const int order[] = {0, 1, 0, 2, 0, 1};
	static const uint64_t made[] = {1, 2, 2, 3, 3, 4};
	struct buffer buffers[3];

	for (size_t i = 0; i < COUNT(buffers); i++)
		buffers[i] = blank_buffer(ON_GPU, SIZE);
	for (size_t i = 0; i < COUNT(order); i++) {
		by_ipc(me, buffers[order[i]], i);
		check_equal(stats_of(me).mapping_misses, me->id ? made[i] : 0);
		check_equal(stats_of(me).handles + stats_of(me).mappings, i ? 2 : 1);
	}
	if (me->id)
		await_mappings(me, 2);
	barrier(me);
	for (size_t i = 0; i < COUNT(buffers); i++)
		free_buffer(buffers[i]);
}

TEST(both_limits_evict_the_least_recently_used)
{
	run_ranks(evict_the_least_recently_used,
		  (struct plan){.settings = "ipc_cache_entries=2", .before_open = use_gpu});
	run_ranks(evict_the_least_recently_used,
		  (struct plan){.settings = "ipc_cache_bytes=12MiB", .before_open = use_gpu});
}

GPU_TEST(neither_eviction_nor_a_flush_unmaps_what_is_being_copied,
	 .settings = "ipc_cache_entries=1")
{
	struct buffer buffers[3];
	struct op ops[3];

	for (size_t i = 0; i < COUNT(buffers); i++)
		buffers[i] =
			me->id ? blank_buffer(ON_GPU, SIZE) : patterned_buffer(ON_GPU, SIZE, i);
	allow_copies(0);
	for (size_t i = 0; i < COUNT(buffers); i++)
		(me->id ? start_recv : start_send)(me, &ops[i], (struct weft_msg){0}, buffers[i]);
	if (me->id && standin)
		await_mappings(me, 3);
	check_ok(weft_cache_flush(me->endpoint));
	if (me->id && standin)
		check_equal(standin->counts().closes, 0);
	allow_copies(STANDIN_ALWAYS);
	for (size_t i = 0; i < COUNT(buffers); i++) {
		check_ok(await(me, &ops[i]));
		check_whole(buffers[i], i);
	}
	check(stats_of(me).handles + stats_of(me).mappings <= 1);
	for (size_t i = 0; i < COUNT(buffers); i++)
		free_buffer(buffers[i]);
}

GPU_TEST(with_caching_off_nothing_outlasts_its_message, .settings = "ipc_cache_entries=0")
{
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	for (int i = 1; i <= 5; i++) {
		by_ipc(me, buffer, (uint64_t)i);
		check_equal(stats_of(me).handles + stats_of(me).mappings, 0);
		if (standin)
			check_equal(standin->counts().closes, me->id ? i : 0);
		barrier_without_progress(me);
	}
	free_buffer(buffer);
}

GPU_TEST(a_cache_flush_on_either_side_unmaps_the_allocation)
{
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	for (int flusher = 0; flusher < 2; flusher++) {
		by_ipc(me, buffer, (uint64_t)flusher);
		barrier(me);
		if (me->id == flusher)
			check_ok(weft_cache_flush(me->endpoint));
		await_mappings(me, 0);
		barrier(me);
	}
	check_equal(stats_of(me).mapping_misses, me->id ? 2 : 0);
	free_buffer(buffer);
}

GPU_TEST(an_allocation_is_unmapped_when_its_owner_dies, .may_die = 1)
{
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	by_ipc(me, buffer, 1);
	barrier(me);
	if (!me->id)
		pause();
	await_mappings(me, 1);
	kill_rank(me, 0);
	await_mappings(me, 0);
	check_equal(stats_of(me).map_failures, 0);
	free_buffer(buffer);
}

GPU_TEST(a_failed_export_or_open_is_reported_and_the_message_is_staged)
{
	need_standin();
	for (int failing = 0; failing < 2; failing++) {
		struct buffer buffer = blank_buffer(ON_GPU, SIZE);

		if (me->id == failing)
			standin->inject(failing ? STANDIN_OPEN : STANDIN_EXPORT, 1);
		check_text(transfer(me, buffer, 1), "staged");
		if (me->id == failing)
			check_mentions(info_of(me, me->other).reasons,
				       failing ? "cuIpcOpenMemHandle" : "cuIpcGetMemHandle");
		by_ipc(me, buffer, 2);
		free_buffer(buffer);
	}
	check_equal(stats_of(me).map_failures, me->id);
	check_equal(occurrences(me->log, "cannot map"), me->id);
}

GPU_TEST(a_lasting_failure_is_seldom_tried_again_and_is_logged_once)
{
	need_standin();
	struct buffer buffers[2] = {blank_buffer(ON_GPU, 20 * KIB), blank_buffer(ON_GPU, 20 * KIB)};

	standin->inject(STANDIN_OPEN, STANDIN_ALWAYS);
	for (uint64_t i = 0; i < 20; i++)
		check_text(transfer(me, buffers[i % 2], i), "staged");
	check_equal(stats_of(me).map_failures, me->id ? 4 : 0);
	check_equal(occurrences(me->log, "cannot map"), me->id);
	standin->inject(STANDIN_OPEN, 0);
	for (uint64_t i = 0; i < 256; i++)
		transfer(me, buffers[0], i);
	by_ipc(me, buffers[0], 0);
	free_buffer(buffers[0]);
	free_buffer(buffers[1]);
}

GPU_TEST(memory_without_a_handle_is_not_offered_to_the_driver_for_each_message)
{
	struct buffer buffer = blank_buffer(NO_HANDLE, 20 * KIB);

	for (uint64_t i = 0; i < 10; i++)
		check_text(transfer(me, buffer, i), "staged");
	check_equal(stats_of(me).handle_misses, me->id ? 0 : 2);
	free_buffer(buffer);
}

GPU_TEST(rma_goes_by_messages_after_a_failed_open)
{
	need_standin();
	struct gpu_target target =
		open_gpu_target(me, ON_GPU, (struct weft_region_opts){.length = SIZE});
	struct buffer from = patterned_buffer(ON_GPU, SIZE, 1);
	struct op op;

	standin->inject(STANDIN_OPEN, STANDIN_ALWAYS);
	if (is_initiator(me)) {
		start_write(me, &op, &target, (struct weft_rma){0}, from);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "rma-messages");
		check_equal(stats_of(me).map_failures, 1);
		check_mentions(me->log, "cuIpcOpenMemHandle");
	}
	barrier(me);
	if (is_target(me))
		check_whole(target.buffer, 1);
	close_gpu_target(me, &target);
	free_buffer(from);
}

GPU_TEST(a_failed_unmap_is_reported)
{
	need_standin();
	struct buffer buffer = blank_buffer(ON_GPU, SIZE);

	by_ipc(me, buffer, 1);
	if (me->id) {
		standin->inject(STANDIN_CLOSE, 1);
		check_refused(weft_cache_flush(me->endpoint), -EIO, "cuIpcCloseMemHandle");
		check_equal(stats_of(me).map_failures, 1);
		check_equal(stats_of(me).mappings, 0);
		check_mentions(me->log, "cannot unmap");
	}
	by_ipc(me, buffer, 2);
	free_buffer(buffer);
}
