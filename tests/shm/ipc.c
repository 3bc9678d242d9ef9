/* Messages from mappable memory, and the two caches behind them. */
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "access.h"

/* On some processors a short message would be pushed instead. */
static void open_heap_and_never_push(struct rank *me)
{
	open_heap(me);
	add_setting(me, "push_max=0");
}

#define IPC_TEST(name, ...) RANKS_TEST(name, .before_open = open_heap_and_never_push, __VA_ARGS__)

static char *mappable(size_t size, uint64_t seed)
{
	void *memory;

	check_ok(weft_mem_alloc(size, &memory));
	fill_pattern(memory, size, seed);
	return memory;
}

/* Rank 0 sends @buffer, and rank 1 checks what arrives. Returns the protocol at this side. */
static const char *pass(struct rank *me, const void *buffer, size_t size, uint64_t seed)
{
	struct op op;

	if (me->id)
		return receive_pattern(me, me->other, size, seed).protocol;
	post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = seed}, buffer, size);
	check_ok(await(me, &op));
	return op.done.protocol;
}

static void await_mappings(struct rank *me, uint64_t count)
{
	while (me->id && stats_of(me).mappings != count)
		pump(me, 1);
	barrier(me);
}

/* The kernel's own count of the pieces of heaps that are mapped here. */
static int heap_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	check(maps);
	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, "weft-heap");
	fclose(maps);
	return count;
}

IPC_TEST(an_allocation_is_mapped_once_for_all_its_messages, .settings = "single_copy=off")
{
	static const size_t sizes[] = {16 * KIB + 1, 64 * KIB - 1, 64 * KIB, MIB, 5 * MIB + 3};
	char *buffer = mappable(6 * MIB, 0);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		fill_pattern(buffer + 17 * i, sizes[i], i);
		check_text(pass(me, buffer + 17 * i, sizes[i], i), "shm-ipc");
	}
	struct weft_endpoint_info stats = stats_of(me);

	check(me->id ? stats.mappings == 1 && stats.mapping_misses == 1 && !stats.handles
		     : stats.handles == 1 && !stats.mappings);
	check_equal(stats.handle_bytes + stats.mapping_bytes, 6 * MIB);
	barrier(me);
	check_ok(weft_mem_free(buffer));
	await_mappings(me, 0);
	check_equal(stats_of(me).handles + (uint64_t)heap_mappings(), 0);
}

IPC_TEST(the_sender_copies_a_part_if_it_can_map_the_destination)
{
	size_t size = 64 * MIB;
	char *buffer = mappable(size, (uint64_t)me->id);
	struct iovec iov[] = {{buffer, 5}, {NULL, 0}, {buffer + 5, size - 5}};
	struct weft_msg msg = {.peer = me->other, .iov = iov, .iov_count = COUNT(iov)};
	struct op op;

	shake_hands(me);
	if (me->id) {
		await_unexpected(me, 1);
		post_recv(me, &op, msg, NULL, 0);
		/* All of it is done by the sender, while this side makes no progress. */
		while (!has_pattern(buffer, 8, 0))
			usleep(100);
	} else {
		post_send(me, &op, msg, NULL, 0);
	}
	check_ok(await(me, &op));
	check_text(op.done.protocol, "shm-ipc");
	check(has_pattern(buffer, size, 0) && stats_of(me).mapping_misses == 1);
	barrier(me);
	check_ok(weft_mem_free(buffer));
}

/* Both have dialled, so the receiver's heap is in a call that the sender has not taken yet. */
IPC_TEST(a_request_to_copy_that_overtakes_the_hello_is_no_failure)
{
	char *buffer = mappable(MIB, (uint64_t)me->id);
	struct weft_msg msg = {.peer = me->other};
	struct op op, dialling;

	barrier_without_progress(me);
	if (me->id)
		post_recv(me, &dialling, (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
	else
		post_send(me, &op, msg, buffer, MIB);
	barrier_without_progress(me);
	if (me->id) {
		await_unexpected(me, 1);
		post_recv(me, &op, msg, buffer, MIB);
	}
	barrier_without_progress(me);
	if (!me->id)
		pump(me, 0);
	barrier_without_progress(me);
	check_ok(await(me, &op));
	check(has_pattern(buffer, MIB, 0));
	check_text(info_of(me, me->other).reasons, "");
	me->id ? check_ok(await(me, &dialling)) : (void)send_pattern(me, me->other, 0, 1);
	barrier(me);
	check_ok(weft_mem_free(buffer));
}

IPC_TEST(a_send_completes_only_on_the_receivers_return)
{
	char *buffer = mappable(MIB, 1);
	struct op op;

	shake_hands(me);
	if (!me->id) {
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 1}, buffer, MIB);
		settle(me);
		check(!op.finished);
	}
	barrier(me);
	if (me->id)
		receive_pattern(me, me->other, MIB, 1);
	else
		check_ok(await(me, &op));
	check_ok(weft_mem_free(buffer));
}

IPC_TEST(memory_that_comes_back_at_the_same_address_never_gives_old_data)
{
	char *last = NULL;
	int reused = 0;

	for (uint64_t round = 0; round < 20; round++) {
		/* The two sizes have different places in the file. */
		size_t size = round % 4 > 1 ? 3 * MIB : 2 * MIB;
		char *buffer = mappable(size, round);

		reused += buffer == last;
		check_text(pass(me, buffer, size, round), "shm-ipc");
		check_ok(weft_mem_free(last = buffer));
	}
	check(me->id || reused);
}

static void use_each(struct rank *me, char **buffers, const char *order)
{
	for (; *order; order++)
		pass(me, buffers[*order - '0'], MIB, (uint64_t)(*order - '0'));
}

static void check_lru(struct rank *me)
{
	char *buffers[4];

	for (uint64_t i = 0; i < COUNT(buffers); i++)
		buffers[i] = mappable(MIB, i);
	use_each(me, buffers, "0120");
	use_each(me, buffers, "3023");
	check(!me->id || stats_of(me).mapping_misses == 4);
	use_each(me, buffers, "1");
	check(me->id ? stats_of(me).mapping_misses == 5 && stats_of(me).mappings <= 3
		     : stats_of(me).handles == 3);
	barrier(me);
	check_ok(weft_cache_flush(me->endpoint));
	check_equal(stats_of(me).handles + stats_of(me).mappings, 0);
	check_equal(heap_mappings(), COUNT(buffers));
	barrier(me);
	use_each(me, buffers, "0123");
}

IPC_TEST(the_least_recently_used_entry_goes_at_the_limit, .settings = "ipc_cache_entries=3")
{
	check_lru(me);
}

IPC_TEST(the_least_recently_used_entry_goes_at_the_limit_in_bytes,
	 .settings = "ipc_cache_bytes=3MiB")
{
	check_lru(me);
}

IPC_TEST(with_caching_off_entries_last_only_as_long_as_their_transfers,
	 .settings = "ipc_cache_entries=0")
{
	enum {
		MESSAGES = 8
	};
	char *buffers[MESSAGES];
	struct op ops[MESSAGES];

	shake_hands(me);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		struct weft_msg msg = {.peer = me->other, .tag = i};

		buffers[i] = mappable(8 * MIB, me->id ? 99 : i);
		if (!me->id) {
			post_send(me, &ops[i], msg, buffers[i], 8 * MIB);
			continue;
		}
		await_unexpected(me, MESSAGES - i);
		post_recv(me, &ops[i], msg, buffers[i], 8 * MIB);
	}
	/* What is in use stays. */
	check_ok(weft_cache_flush(me->endpoint));
	check_equal(stats_of(me).handles, MESSAGES);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		check_ok(await(me, &ops[i]));
		check(has_pattern(buffers[i], 8 * MIB, i));
	}
	check_equal(stats_of(me).handles + stats_of(me).mappings, 0);
	check_equal(heap_mappings(), MESSAGES);
}

/*
 * With its ring full, the owner cannot tell of the free before the next message is looked at.
 * Returns whether the new allocation got the old one's address.
 */
static bool reallocate_behind_a_full_ring(struct rank *me)
{
	struct weft_msg msg = {.peer = me->other, .tag = 2};
	struct op op;
	char *first = mappable(2 * MIB, 1), *second = NULL;

	pass(me, first, 2 * MIB, 1);
	barrier_without_progress(me);
	if (!me->id) {
		while (!weft_inject(me->endpoint, me->other, "", 1, 7))
			continue;
		check_ok(weft_mem_free(first));
		second = mappable(2 * MIB - 8 * KIB, 2);
		post_send(me, &op, msg, second, MIB);
	}
	barrier_without_progress(me);
	if (me->id)
		check_text(receive_pattern(me, me->other, MIB, 2).protocol, "shm-ipc");
	else
		check_ok(await(me, &op));
	bool same_address = second == first;

	check_ok(weft_mem_free(me->id ? first : second));
	return same_address;
}

IPC_TEST(a_stale_mapping_is_detected_by_its_generation)
{
	int reused = 0;

	/* The peer's pool may be mapped as late as in a round, where it can take the address. */
	shake_hands(me);
	for (int round = 0; round < 4; round++)
		reused += reallocate_behind_a_full_ring(me);
	check(me->id || reused);
	check_equal(stats_of(me).map_failures, 0);
}

IPC_TEST(a_free_reaches_a_peer_whose_ring_was_full)
{
	char *buffer = mappable(MIB, 1);

	pass(me, buffer, MIB, 1);
	barrier_without_progress(me);
	while (!me->id && !weft_inject(me->endpoint, me->other, "", 1, 7))
		continue;
	check_ok(weft_mem_free(buffer));
	if (!me->id)
		settle(me);
	barrier_without_progress(me);
	await_mappings(me, 0);
}

IPC_TEST(the_mappings_of_a_dead_peer_go, .may_die = 1 << 0)
{
	pass(me, me->id ? NULL : mappable(MIB, 1), MIB, 1);
	barrier(me);
	if (!me->id)
		pause();
	check_equal(heap_mappings(), 1);
	kill_rank(me, 0);
	while (stats_of(me).mappings)
		pump(me, 1);
	check_equal(heap_mappings(), 0);
}

IPC_TEST(a_departure_drops_the_mappings_of_that_peer_alone, .ranks = 3)
{
	char *buffers[4];
	struct op op;

	for (size_t i = 0; i < COUNT(buffers); i++) {
		buffers[i] = mappable(MIB, i);
		for (int rank = 1; !me->id && rank < me->count; rank++)
			receive_pattern(me, me->peers[rank], MIB, i);
		if (!me->id)
			continue;
		post_send(me, &op, (struct weft_msg){.peer = me->peers[0], .tag = i}, buffers[i],
			  MIB);
		check_ok(await(me, &op));
	}
	check(me->id || stats_of(me).mappings == 2 * COUNT(buffers));
	barrier(me);
	if (me->id == 1)
		check_ok(close_endpoint(me, -1));
	while (!me->id && stats_of(me).mappings > COUNT(buffers))
		pump(me, 1);
	check(me->id || stats_of(me).mappings == COUNT(buffers));
	barrier_without_progress(me);
	for (size_t i = 0; i < COUNT(buffers); i++)
		check_ok(weft_mem_free(buffers[i]));
}

static void *free_in_thread(void *memory)
{
	check_ok(weft_mem_free(memory));
	return NULL;
}

IPC_TEST(a_free_on_another_thread_drops_the_handle_of_that_allocation_alone)
{
	char *stays = mappable(MIB, 1);
	pthread_t thread;

	pass(me, stays, MIB, 1);
	for (int i = 0; i < 20; i++) {
		char *goes = mappable(MIB, 2);

		pass(me, goes, MIB, 2);
		check_ok(pthread_create(&thread, NULL, free_in_thread, goes));
		pass(me, stays, MIB, 1);
		while (stats_of(me).handles > 1)
			pump(me, 1);
		check_ok(pthread_join(thread, NULL));
		await_mappings(me, 1);
	}
	check_equal(stats_of(me).handle_misses, me->id ? 0 : 21);
	check_ok(weft_mem_free(stays));
}

IPC_TEST(a_failed_map_is_reported_and_the_message_still_arrives)
{
	char *buffer = mappable(MIB, 1);
	struct rlimit before, none = {0};

	shake_hands(me);
	check_ok(getrlimit(RLIMIT_NOFILE, &before));
	none.rlim_max = before.rlim_max;
	check_ok(me->id ? setrlimit(RLIMIT_NOFILE, &none) : 0);
	barrier_without_progress(me);
	const char *protocol = pass(me, buffer, MIB, 1);

	check_ok(setrlimit(RLIMIT_NOFILE, &before));
	if (!me->id)
		return;
	check(strcmp(protocol, "shm-ipc") != 0 && stats_of(me).map_failures == 1);
	check_mentions(me->log, "cannot map");
	check_mentions(info_of(me, me->other).reasons, "ulimit -n");
}

IPC_TEST(a_failed_unmap_is_reported)
{
#ifdef SANITIZED
	skip_ranks("the sanitizer needs munmap()");
#endif
	pass(me, mappable(MIB, 1), MIB, 1);
	if (!me->id)
		return;
	refuse_system_call(SYS_munmap, EPERM);
	check_refused(weft_cache_flush(me->endpoint), -EPERM, "munmap");
	check_mentions(me->log, "cannot unmap");
	check(stats_of(me).map_failures == 1 && !stats_of(me).mappings);
}

IPC_TEST(a_cancelled_send_delivers_nothing_that_its_buffer_holds_later)
{
	size_t size = 16 * MIB;
	char *buffer = mappable(size, 1);
	uint64_t seed = test_seed();
	struct op op;

	shake_hands(me);
	for (uint64_t round = 0; round < 30; round++) {
		struct weft_msg msg = {.peer = me->other, .tag = round};

		fill_pattern(buffer, size, me->id ? 0 : round + 1);
		if (me->id)
			post_recv(me, &op, msg, buffer, size);
		barrier(me);
		if (!me->id) {
			post_send(me, &op, msg, buffer, size);
			for (uint64_t turns = random_below(&seed, 24); turns-- && !op.finished;)
				pump(me, 0);
			check_ok(weft_cancel(me->endpoint, &op, 0));
			await(me, &op);
			memset(buffer, 0, size);
		}
		barrier(me);
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check(await(me, &op) == -ECANCELED || !op.done.status);
		check(!me->id || op.done.status || has_pattern(buffer, size, round + 1));
	}
}

static long resident_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[128];

	check(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtol(strchr(line, ' '), NULL, 10);
}

static size_t mixed_size(uint64_t *seed)
{
	return 1 + random_below(seed, UINT64_C(64) << random_below(seed, 15));
}

IPC_TEST(cycles_of_allocate_send_and_free_leave_nothing_behind)
{
	uint64_t seed = test_seed();
	int descriptors = 0;
	long pages = 0;

	for (uint64_t cycle = 0; cycle < 2000; cycle++) {
		size_t size = mixed_size(&seed);
		char *buffer = me->id ? NULL : mappable(size, cycle);

		pass(me, buffer, size, cycle);
		check_ok(weft_mem_free(buffer));
		if (cycle == 500) {
			descriptors = open_descriptors();
			pages = resident_pages();
		}
	}
	barrier(me);
	settle(me);
	check_equal(open_descriptors(), descriptors);
	/* One slab of each size stays. */
	check(heap_mappings() <= 12 && stats_of(me).handles + stats_of(me).mappings <= 3);
#ifndef SANITIZED
	check(resident_pages() < pages + 2048);
#endif
	(void)pages;
}

static void lower_descriptor_limit(struct rank *me)
{
	open_heap_and_never_push(me);
	check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
}

RANKS_TEST(ten_thousand_live_blocks_need_few_descriptors, .before_open = lower_descriptor_limit)
{
	enum {
		BLOCKS = 10000
	};
	static char *blocks[BLOCKS];
	size_t size = 17 * KIB;

	for (uint64_t i = 0; !me->id && i < BLOCKS; i++)
		blocks[i] = mappable(size, i);
	for (uint64_t i = 0; i < BLOCKS; i++)
		check_text(pass(me, blocks[i], size, i), "shm-ipc");
	check(stats_of(me).mapping_misses < 200 && open_descriptors() < 30);
	for (uint64_t i = 0; i < BLOCKS; i++)
		check_ok(weft_mem_free(blocks[i]));
	await_mappings(me, 1);
}
