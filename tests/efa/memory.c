/* What is registered and for how long, the limit on that, and which path RMA takes. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "simulated.h"

static long long registrations_for(struct rank *me, void *buffer, size_t size, const char *protocol)
{
	struct op op;

	barrier(me);
	long long before = counted("registrations");

	barrier(me);
	fill_pattern(buffer, size, (uint64_t)me->id);
	if (me->id)
		post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer, size);
	else
		post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer, size);
	check_ok(await(me, &op));
	check(has_pattern(buffer, size, 0));
	check_text(op.done.protocol, protocol);
	barrier(me);
	return counted("registrations") - before;
}

RANKS_TEST(an_ordinary_buffer_is_registered_for_each_large_transfer_and_no_small_one)
{
	char *buffer = blank(LARGE);

	check_equal(registrations_for(me, buffer, MIB - 1, "efa-long"), 0);
	for (int i = 0; i < 3; i++)
		check_equal(registrations_for(me, buffer, LARGE, "efa-read"), 2);
	free(buffer);
}

static void limit_memlock(size_t bytes)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (bytes > limit.rlim_max)
		skip_ranks("the hard memlock limit is too low");
	limit.rlim_cur = bytes;
	check_ok(setrlimit(RLIMIT_MEMLOCK, &limit));
}

/* Room for short queues' buffers, and for one allocation at a time. */
static void room_for_one(struct rank *me)
{
	open_heap(me);
	set_device("MAX_SQ", 32);
	limit_memlock(7 * MIB);
}

RANKS_TEST(wefts_own_memory_stays_registered_until_it_is_freed, .before_open = room_for_one)
{
	void *buffer;

	for (int life = 0; life < 3; life++) {
		check_ok(weft_mem_alloc(4 * MIB, &buffer));
		check_equal(registrations_for(me, buffer, LARGE, "efa-read"), 2);
		check_equal(registrations_for(me, buffer, LARGE, "efa-read"), 0);
		check_equal(registrations_for(me, (char *)buffer + 5, 100000, "efa-read"), 0);
		check_ok(weft_mem_free(buffer));
	}
	check_text(me->log, "");
}

static int limited_rank;

static void little_memlock(struct rank *me)
{
	if (me->id == limited_rank)
		limit_memlock(MIB);
}

static void copy_instead(struct rank *me)
{
	struct target target = open_known_target(me, LARGE);
	char *buffer = patterned(LARGE, 1);
	struct op op;

	/* A receiver reads through its packet buffers. A sender has no source for the RTS. */
	check_text(pass(me, LARGE, 1), limited_rank ? "efa-read" : "efa-long");
	if (!me->id) {
		check_ok(write_at(me, &target, 0, buffer, LARGE));
		memset(buffer, 0, LARGE);
		post_read(me, &op, &target, (struct weft_rma){0}, buffer, LARGE);
		check_ok(await(me, &op));
		check(has_pattern(buffer, LARGE, 1));
		check_text(op.done.protocol, limited_rank ? "rma-messages" : "efa-rdma-read");
	}
	close_target(me, &target);
	if (me->id == limited_rank) {
		check_equal(occurrences(me->log, "ulimit -l"), 1);
		check_mentions(info_of(me, me->other).reasons, "memlock limit is 1024 KiB");
	}
	free(buffer);
}

TEST(a_low_memlock_limit_gives_a_slower_path_and_says_so)
{
	for (limited_rank = 0; limited_rank < 2; limited_rank++)
		run_ranks(copy_instead, (struct plan){.before_open = little_memlock});
}

RANKS_TEST(sound_memory_that_cannot_be_pinned_is_copied)
{
	char *buffer = map_secret(MIB), *ordinary = blank(MIB);

	registrations_for(me, me->id ? ordinary : buffer, MIB, "efa-long");
	registrations_for(me, me->id ? buffer : ordinary, MIB, "efa-read");
	check_mentions(me->log, "large transfers are copied");
	check_ok(munmap(buffer, MIB));
	free(ordinary);
}

RANKS_TEST(a_memlock_limit_too_low_for_any_buffers_is_named, .ranks = 1)
{
	struct weft_transport_info info;
	struct weft_endpoint *endpoint;

	check_ok(close_endpoint(me, -1));
	limit_memlock(64 * KIB);
	check_refused(weft_endpoint_open(me->reactor, NULL, &endpoint), -ENOMEM,
		      "the memlock limit is 64 KiB (raise ulimit -l)");
	check_ok(weft_endpoint_open(me->reactor,
				    &(struct weft_endpoint_opts){.settings = "transports=auto"},
				    &endpoint));
	check_ok(weft_transport_query(endpoint, 2, &info));
	check_mentions(info.refusal, "ulimit -l");
	check_mentions(me->log, "ulimit -l");
	limit_memlock(0);
	check_refused(weft_endpoint_open(me->reactor, NULL, &endpoint), -ENOMEM,
		      "the memlock limit is 0 KiB (raise ulimit -l)");
}

static void short_rdma(struct rank *me)
{
	if (me->id)
		set_device("MAX_RDMA", 3000);
}

RANKS_TEST(rdma_is_split_at_the_lower_limit_of_the_two_devices, .before_open = short_rdma)
{
	struct target target = open_known_target(me, MIB);
	char *source = patterned(MIB, 1), *copy = blank(MIB);
	long long reads = counted("reads"), errors = counted("errors");

	check_text(pass(me, MIB, 1), "efa-read");
	for (size_t size = 4 * KIB; !me->id && size <= MIB; size *= 16) {
		check_ok(write_at(me, &target, 0, source, size));
		check_ok(read_at(me, &target, 0, copy, size));
		check(has_pattern(copy, size, 1));
	}
	close_target(me, &target);
	/* Rank 0 has seen the reads of the message, and has made its own. */
	check(counted("reads") - reads >= (long long)((me->id ? 1 : 2) * MIB / 3000));
	check_equal(counted("errors"), errors);
	free(source);
	free(copy);
}

static int notices;

static void count_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	notices++;
}

/* How much the network's count @name grows by one native write. */
static long long effect_of_write(struct rank *me, const struct target *target, struct weft_rma rma,
				 size_t size, const char *name)
{
	long long before = counted(name);
	char *source = patterned(size, size);
	struct weft_counter counter = {0};
	struct op op;

	rma.flags |= WEFT_NATIVE | WEFT_SILENT;
	rma.counter = &counter;
	post_write(me, &op, target, rma, source, size);
	check_ok(weft_counter_wait(me->reactor, &counter, 1, -1));
	check_equal(counter.done, 1);
	free(source);
	return counted(name) - before;
}

/* Inline RDMA write needs rdma-core 63, which also added efadv_get_max_sq_depth(). */
static bool has_current_rdma_core(void)
{
	void *library = dlopen("libefa.so.1", RTLD_LAZY | RTLD_NOLOAD);

	check(library);
	bool has_it = dlsym(library, "efadv_get_max_sq_depth");

	dlclose(library);
	return has_it;
}

RANKS_TEST(writes_go_inline_and_carry_what_immediate_data_fits, .settings = "connect_timeout=1s")
{
	need_rdma_write(me);
	struct target target = open_known_target(me, LARGE);
	struct weft_rma narrow = {.imm = UINT32_MAX, .flags = WEFT_IMM}, wide = narrow,
			now = narrow;

	wide.imm++;
	now.flags |= WEFT_INJECT;
	me->on_unasked = count_notice;
	/* The target makes no progress, and takes no part. */
	barrier_without_progress(me);
	if (!me->id) {
		settle(me);
		if (has_current_rdma_core())
			check_equal(
				effect_of_write(me, &target, (struct weft_rma){0}, 64, "inline"),
				1);
		check_equal(effect_of_write(me, &target, (struct weft_rma){0}, 100, "inline"), 0);
		check_equal(effect_of_write(me, &target, narrow, SMALL, "immediates"), 1);
		check_equal(effect_of_write(me, &target, narrow, MIB, "immediates"), 1);
		check_equal(effect_of_write(me, &target, now, 8, "immediates"), 1);
		check_equal(effect_of_write(me, &target, wide, 8, "immediates"), 0);
		check_equal(effect_of_write(me, &target, narrow, LARGE, "immediates"), 0);
	}
	barrier_without_progress(me);
	check(!me->id || has_pattern(target.memory, LARGE, LARGE));
	while (me->id && notices < 5)
		pump(me, -1);
	close_target(me, &target);
}

/* Rank 0's device can do everything. The others' can do less and less. */
static void unlike_devices(struct rank *me)
{
	static const char *const kinds[] = {"full", "full", "read", "read", "send"};

	check_ok(setenv("EFASIM_PROFILE", kinds[me->id], 1));
	if (me->id == 3)
		set_device("PART_ID", 0xefa0);
}

static void check_path(struct rank *me, const struct target *target, bool writing, bool native)
{
	uint64_t word = 0;
	struct op op;

	for (int insist = 1; insist >= 0; insist--) {
		struct weft_rma rma = {.flags = insist ? WEFT_NATIVE : 0};

		if (writing)
			post_write(me, &op, target, rma, &word, 8);
		else
			post_read(me, &op, target, rma, &word, 8);
		check_equal(await(me, &op), insist && !native ? -EOPNOTSUPP : 0);
	}
	check_mentions(op.done.protocol, native ? "efa-rdma" : "rma-messages");
	check_equal(!!(info_of(me, target->peer).self_copy &
		       (writing ? WEFT_COPY_WRITE : WEFT_COPY_READ)),
		    native);
}

RANKS_TEST(each_pair_uses_what_both_its_devices_can_do, .ranks = 5, .before_open = unlike_devices)
{
	static uint64_t word;
	struct weft_region_opts opts = {&word, 8, .flags = READ_WRITE | WEFT_REGION_KEY};
	struct weft_transport_info own;
	struct target target = {0};

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	check_ok(weft_transport_query(me->endpoint, 2, &own));
	barrier(me);
	for (int rank = 1; !me->id && rank < me->count; rank++) {
		target.peer = me->peers[rank];
		check_path(me, &target, false, rank < 3);
		check_path(me, &target, true, rank < 2 && strstr(own.detail, "RDMA write"));
	}
	if (!me->id) {
		check_mentions(info_of(me, me->peers[3]).reasons, "0xefa0");
		check_mentions(info_of(me, me->peers[4]).reasons, "no RDMA");
	}
}

RANKS_TEST(rdma_works_towards_the_same_device_and_the_endpoint_itself, .ranks = 1)
{
	struct rank second = *me;
	char *memory = patterned(LARGE, 1), *copy = blank(LARGE);
	struct weft_region_opts opts = {memory, LARGE, .flags = READ_WRITE};
	struct target target = {.peer = me->peers[0]};
	struct op op;

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	check_ok(weft_endpoint_open(me->reactor, &(struct weft_endpoint_opts){.table = me->table},
				    &second.endpoint));
	for (int i = 0; i < 2; i++) {
		struct rank *reader = i ? &second : me;

		memset(copy, 0, LARGE);
		post_read(reader, &op, &target, (struct weft_rma){.flags = WEFT_NATIVE}, copy,
			  LARGE);
		check_ok(await(reader, &op));
		check_text(op.done.protocol, i ? "efa-rdma-read" : "self-mapped");
		check(has_pattern(copy, LARGE, 1));
	}
	deregister(me, target.key);
	free(memory);
	free(copy);
}
