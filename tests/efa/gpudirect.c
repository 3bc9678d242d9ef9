/* The devices read and write the stand-in driver's GPU memory: by dmabuf, or as peer memory. */
#include "../cuda/gpu.h"
#include "simulated.h"

static const char *lacking = "";
static bool needs_flush;

static void set_up(struct rank *me)
{
	add_setting(me, "efa_device=efa_0,efa_1");
	check_ok(setenv("EFASIM_WITHOUT", lacking, 1));
	check_ok(setenv("STANDIN_COMPUTE", needs_flush ? "8" : "9", 1));
	set_device("GPU_FLUSH", needs_flush);
	use_gpu(me);
}

static void run_lacking(void (*body)(struct rank *me), const char *what)
{
	lacking = what;
	run_ranks(body, (struct plan){.before_open = set_up});
	lacking = "";
}

/* Returns the protocol. *@staged is what this rank copied between host and GPU meanwhile. */
static const char *move(struct rank *me, struct buffer buffer, uint64_t seed, long *staged)
{
	struct op op;

	if (!me->id)
		fill_buffer(buffer, seed);
	long before = standin->counts().host_bytes;

	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	check_ok(await(me, &op));
	*staged = standin->counts().host_bytes - before;
	check(holds_pattern(buffer, seed));
	barrier(me);
	return op.done.protocol;
}

static void move_directly(struct rank *me, struct buffer buffer, uint64_t seed)
{
	long staged;

	check_text(move(me, buffer, seed, &staged), "efa-read");
	check_equal(staged, 0);
}

static void access_directly(struct rank *me, struct gpu_target *target, struct buffer buffer,
			    bool writing)
{
	struct op op;

	if (is_initiator(me) == writing)
		fill_buffer(writing ? buffer : target->buffer, 7 + writing);
	barrier(me);
	long before = standin->counts().host_bytes;

	if (is_initiator(me)) {
		(writing ? start_write : start_read)(me, &op, target, (struct weft_rma){0}, buffer);
		check_ok(await(me, &op));
		check_text(op.done.protocol, writing ? "efa-rdma-write" : "efa-rdma-read");
	}
	barrier(me);
	check_equal(standin->counts().host_bytes, before);
	check(holds_pattern(is_initiator(me) ? buffer : target->buffer, 7 + writing));
	barrier(me);
}

static void stage_nothing(struct rank *me)
{
	struct buffer buffer = blank_buffer(ON_GPU, 40 * MIB);
	struct gpu_target target = open_gpu_target(
		me, ON_GPU, (struct weft_region_opts){.length = LARGE, .flags = READ_WRITE});
	long long by_dma = counted("gpu-bytes");

	move_directly(me, buffer, 1);
	check(counted("gpu-bytes") - by_dma >= (long long)buffer.size);
	move_directly(me, part_of(buffer, 4099, 100000), 2);
	access_directly(me, &target, part_of(buffer, 1, LARGE), false);
	if (can_write(me))
		access_directly(me, &target, part_of(buffer, 3, LARGE), true);
	if (*lacking)
		check_mentions(info_of(me, me->other).reasons,
			       "the driver's peer memory: no dmabuf");
	else
		check(!strstr(info_of(me, me->other).reasons, "GPU"));
	close_gpu_target(me, &target);
	free_buffer(buffer);
}

TEST(with_dmabuf_nothing_passes_through_the_host)
{
	long long before = counted("peer-registrations");

	run_lacking(stage_nothing, "");
	check(counted("dmabuf-registrations") > 0);
	check_equal(counted("peer-registrations"), before);
}

TEST(without_dmabuf_the_drivers_peer_memory_serves_and_the_reason_is_kept)
{
	long long before = counted("peer-registrations");

	run_lacking(stage_nothing, "dmabuf");
	check(counted("peer-registrations") > before);
}

TEST(a_gpu_that_needs_a_flush_has_the_data_by_the_completion)
{
	needs_flush = true;
	run_lacking(stage_nothing, "");
	needs_flush = false;
}

static int unable;

static void set_up_one_unable(struct rank *me)
{
	lacking = me->id == unable ? "dmabuf,peer-memory" : "";
	set_up(me);
}

static void stage(struct rank *me)
{
	struct buffer buffer = blank_buffer(ON_GPU, LARGE);
	struct gpu_target target = open_gpu_target(
		me, ON_GPU, (struct weft_region_opts){.length = LARGE, .flags = READ_WRITE});
	struct op op;
	long staged;

	for (uint64_t seed = 1; seed <= 2; seed++) {
		check_text(move(me, buffer, seed, &staged), "staged");
		check_equal(staged, LARGE);
	}
	if (is_initiator(me)) {
		start_read(me, &op, &target, (struct weft_rma){0}, buffer);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "rma-messages");
		check(holds_blanks(buffer));
	}
	close_gpu_target(me, &target);
	if (me->id == unable) {
		check_mentions(info_of(me, me->other).reasons, "GPU memory is staged: no dmabuf");
		check_mentions(info_of(me, me->other).reasons, "no peer memory");
		check_equal(occurrences(me->log, "no dmabuf"), 1);
	}
	free_buffer(buffer);
}

TEST(with_neither_on_one_side_it_is_staged_and_the_reasons_are_kept)
{
	for (unable = 0; unable < 2; unable++)
		run_ranks(stage, (struct plan){.before_open = set_up_one_unable});
}

RANKS_TEST(managed_memory_is_never_registered, .before_open = set_up)
{
	struct buffer buffer = blank_buffer(NO_HANDLE, LARGE);

	check_text(transfer(me, buffer, 1), "staged");
	check(me->id || strstr(info_of(me, me->other).reasons, "it is managed memory"));
	free_buffer(buffer);
}

static void fill_two_gpus(struct rank *me)
{
	struct buffer halves[2] = {blank_buffer(ON_GPU, MIB), blank_buffer(ON_GPU_1, MIB)};
	struct iovec iov[2] = {{halves[0].at, MIB}, {halves[1].at, MIB}};
	struct op op = {0};
	struct weft_msg msg = {iov, 2, me->other, .flags = WEFT_DEVICE, .context = &op};

	for (uint64_t i = 0; !me->id && i < 2; i++)
		fill_buffer(halves[i], i);
	check_ok(me->id ? weft_recvmsg(me->endpoint, &msg) : weft_sendmsg(me->endpoint, &msg));
	check_ok(await(me, &op));
	check_text(op.done.protocol, needs_flush ? "staged" : "efa-read");
	for (uint64_t i = 0; i < 2; i++) {
		check(holds_pattern(halves[i], i));
		free_buffer(halves[i]);
	}
}

TEST(a_receive_on_two_gpus_is_staged_only_if_they_need_a_flush)
{
	for (int i = 1; i >= 0; i--) {
		needs_flush = i;
		run_lacking(fill_two_gpus, "");
	}
}

static long long live(struct rank *me)
{
	char name[64];

	snprintf(name, sizeof(name), "live-registrations:%d:0", host_of(me->id));
	return counted(name);
}

RANKS_TEST(a_registration_is_kept_for_its_allocation_and_ends_with_it, .before_open = set_up)
{
	shake_hands(me);
	long long idle = live(me);

	/* Each may have the last one's address. */
	for (uint64_t life = 0; life < 3; life++) {
		struct buffer buffer = blank_buffer(ON_GPU, LARGE);

		move_directly(me, buffer, 2 * life);
		long long registrations = counted("registrations");

		move_directly(me, part_of(buffer, MIB, MIB), 2 * life + 1);
		check_equal(counted("registrations"), registrations);
		check_equal(live(me), idle + 1);
		barrier(me);
		free_buffer(buffer);
	}
	while (live(me) > idle)
		pump(me, 10);
}

RANKS_TEST(flushing_the_cache_ends_the_registrations_at_once, .before_open = set_up)
{
	struct buffer buffer = blank_buffer(ON_GPU, LARGE);

	move_directly(me, buffer, 1);
	long long before = live(me);

	check_ok(weft_cache_flush(me->endpoint));
	check_equal(live(me), before - 1);
	move_directly(me, buffer, 2);
	free_buffer(buffer);
}

RANKS_TEST(bytes_written_to_a_cancelled_sends_buffer_are_never_delivered, .before_open = set_up)
{
	struct buffer buffer = blank_buffer(ON_GPU, LARGE);
	struct op op;

	move_directly(me, buffer, 1);
	if (me->id)
		await_unexpected(me, 1);
	else
		start_send(me, &op, (struct weft_msg){0}, buffer);
	barrier_without_progress(me);
	if (!me->id) {
		check_ok(weft_cancel(me->endpoint, &op, 0));
		check_equal(await(me, &op), -ECANCELED);
		fill_buffer(buffer, 2);
	}
	barrier_without_progress(me);
	if (me->id) {
		start_recv(me, &op, (struct weft_msg){0}, buffer);
		check_equal(await(me, &op), -ECANCELED);
	}
	barrier(me);
	free_buffer(buffer);
}

static void read_through_a_failure(struct rank *me)
{
	struct buffer buffer = blank_buffer(ON_GPU, 16 * MIB);
	struct op op;

	set_device("TIMEOUT", 20);
	move_directly(me, buffer, 1);
	if (!me->id)
		fill_buffer(buffer, 2);
	long long reads = counted("reads");

	(me->id ? start_recv : start_send)(me, &op, (struct weft_msg){0}, buffer);
	while (me->id && !op.finished && counted("reads") - reads < 4)
		pump(me, 0);
	if (me->id)
		check_ok(weft_efasim_fail_device(host_of(1), 1));
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-read");
	check(holds_pattern(buffer, 2));
	barrier(me);
	check_ok(weft_efasim_restore_device(host_of(1), 1));
	free_buffer(buffer);
}

TEST(what_a_failed_rail_left_unflushed_is_read_again)
{
	needs_flush = true;
	run_lacking(read_through_a_failure, "");
	needs_flush = false;
}
