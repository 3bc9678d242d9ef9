/* RMA with GPU memory on either side. Rank 0 accesses a region of rank 1's, or its own. */
#include "gpu.h"
#include "pages.h"

static enum memory ours, theirs;

static void run_pairs(void (*body)(struct rank *me), bool self_too)
{
	static const enum memory pairs[][2] = {{ON_GPU, ON_GPU},   {ON_GPU, ON_HOST},
					       {ON_GPU, MAPPABLE}, {ON_HOST, ON_GPU},
					       {MAPPABLE, ON_GPU}, {NO_HANDLE, NO_HANDLE}};

	for (size_t i = 0; i < COUNT(pairs) * (self_too ? 2 : 1); i++) {
		ours = pairs[i % COUNT(pairs)][0];
		theirs = pairs[i % COUNT(pairs)][1];
		run_ranks(body,
			  (struct plan){.ranks = i < COUNT(pairs) ? 2 : 1, .before_open = use_gpu});
	}
}

#define PAIRS_TEST(name, self_too)                                                                 \
	static void name##_body(struct rank *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		run_pairs(name##_body, self_too);                                                  \
	}                                                                                          \
	static void name##_body(struct rank *me)

static const char *large_protocol(const struct rank *me)
{
	if (me->count == 1)
		return "self-mapped";
	/* An initiator that has named no GPU buffer has no context to map in. */
	return on_shm() && ours == ON_GPU && theirs != ON_HOST ? "shm-mapped" : "rma-messages";
}

static void write_and_read_back(struct rank *me, struct gpu_target *target, size_t size,
				bool vectored)
{
	struct weft_rma rma = {.address = 3};
	struct iovec pieces[PIECES];
	struct op op;

	if (vectored) {
		rma.iov = pieces;
		rma.iov_count = PIECES;
	}
	if (is_initiator(me)) {
		struct buffer from = patterned_buffer(ours, size, size);
		struct buffer back = blank_buffer(ours, size);

		cut_up(from, pieces);
		start_write(me, &op, target, rma, from);
		check_ok(await(me, &op));
		if (size > 32 * KIB)
			check_text(op.done.protocol, large_protocol(me));
		cut_up(back, pieces);
		start_read(me, &op, target, rma, back);
		check_ok(await(me, &op));
		check_equal(op.done.length, size);
		check_whole(back, size);
		free_buffer(from);
		free_buffer(back);
	}
	barrier(me);
	if (is_target(me)) {
		check(holds_blanks(part_of(target->buffer, 0, 3)));
		check_whole(part_of(target->buffer, 3, size), size);
	}
	barrier(me);
}

PAIRS_TEST(writes_and_reads_of_every_size_land, true)
{
	static const size_t sizes[] = {
		0,       1,    8, SMALL, 4097, 32 * KIB, 32 * KIB + 1, 256 * KIB, 256 * KIB + 1,
		MIB + 1, LARGE};
	struct gpu_target target = open_gpu_target(
		me, theirs,
		(struct weft_region_opts){.length = LARGE + 3,
					  .flags = me->count > 1 ? WEFT_REGION_VIRTUAL : 0});

	for (size_t i = 0; i < 2 * COUNT(sizes); i++)
		write_and_read_back(me, &target, sizes[i / 2], i % 2);
	check_equal(stats_of(me).map_failures, 0);
	close_gpu_target(me, &target);
}

PAIRS_TEST(batches_land_before_their_notice, true)
{
	struct weft_segment segments[100];
	struct gpu_target target =
		open_gpu_target(me, theirs, (struct weft_region_opts){.length = LARGE});
	struct buffer from = patterned_buffer(ours, LARGE, 1), back = blank_buffer(ours, LARGE);
	struct weft_batch_opts opts = {COUNT(segments), segments};
	struct op op, wait;

	if (is_target(me))
		post_recv(me, &wait, (struct weft_msg){.peer = me->peers[0]}, NULL, 0);
	for (int writing = 1; is_initiator(me) && writing >= 0; writing--) {
		for (size_t i = COUNT(segments), at = 0; i--; at += segments[i].length)
			segments[i] = (struct weft_segment){(writing ? from : back).at + at, at,
							    i ? i * 300 : LARGE - at};
		post_batch(me, &op, &target.base,
			   (struct weft_rma){.flags = from.flag | writing * WEFT_NOTICE_MESSAGE},
			   &opts, writing);
		check_ok(await(me, &op));
	}
	if (is_initiator(me))
		check_whole(back, 1);
	if (is_target(me)) {
		check_ok(await(me, &wait));
		check_whole(target.buffer, 1);
	}
	segments[7].buffer = &op;
	if (is_initiator(me))
		check_refused(weft_write_batch(me->endpoint,
					       &(struct weft_rma){.flags = WEFT_DEVICE}, &opts),
			      -EINVAL,
			      ours == ON_HOST || ours == MAPPABLE ? "segment 0" : "segment 7");
	close_gpu_target(me, &target);
	free_buffer(from);
	free_buffer(back);
}

static struct gpu_target *noticed;
static uint64_t notices;

static void check_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check_equal(done->flags, WEFT_NOTIFIED | WEFT_IMM);
	check(holds_pattern(part_of(noticed->buffer, 0, done->length), done->imm));
	notices++;
}

/* The GPU does one copy at a time, with turns between them, until @finished. */
static void drip(struct rank *me, bool (*finished)(const void *what), const void *what)
{
	while (!finished(what)) {
		allow_copies(1);
		pump(me, 1);
	}
	allow_copies(STANDIN_ALWAYS);
}

static bool has_finished(const void *op)
{
	return ((const struct op *)op)->finished;
}

static bool is_not_zero(const void *count)
{
	return *(const uint64_t *)count;
}

PAIRS_TEST(a_write_is_notified_only_after_its_data_has_landed, true)
{
	static const size_t sizes[] = {8, 32 * KIB, 300 * KIB, SMALL};
	struct gpu_target target =
		open_gpu_target(me, theirs, (struct weft_region_opts){.length = MIB});

	noticed = &target;
	me->on_unasked = check_notice;
	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct buffer from = patterned_buffer(ours, sizes[i], i);
		struct op op;

		notices = 0;
		allow_copies(0);
		barrier(me);
		if (is_initiator(me)) {
			start_write(me, &op, &target,
				    (struct weft_rma){.flags = WEFT_IMM, .imm = i}, from);
			drip(me, has_finished, &op);
			check_ok(op.done.status);
		}
		if (is_target(me))
			drip(me, is_not_zero, &notices);
		barrier(me);
		check_equal(notices, is_target(me));
		free_buffer(from);
	}
	close_gpu_target(me, &target);
}

/* The write's first chunk takes many copies, and its last chunk only one. */
PAIRS_TEST(a_region_counts_a_write_only_when_all_of_it_is_there, false)
{
	struct weft_counter landed = {0}, sent = {0};
	struct gpu_target target = open_gpu_target(
		me, theirs, (struct weft_region_opts){.length = 96 * KIB, .counter = &landed});
	struct buffer from = patterned_buffer(ours, 96 * KIB, 1);
	struct iovec pieces[PIECES];
	struct op op;

	cut_up(from, pieces);
	allow_copies(0);
	if (is_initiator(me)) {
		start_write(me, &op, &target,
			    (struct weft_rma){.iov = pieces, .iov_count = PIECES, .counter = &sent},
			    from);
		drip(me, has_finished, &op);
		check_ok(op.done.status);
		check_equal(sent.done, 1);
	} else {
		drip(me, is_not_zero, &landed.done);
		check_whole(target.buffer, 1);
	}
	close_gpu_target(me, &target);
	check_equal(landed.done, is_target(me));
	free_buffer(from);
}

PAIRS_TEST(fences_and_flushes_wait_for_the_gpu, true)
{
	struct gpu_target target =
		open_gpu_target(me, theirs, (struct weft_region_opts){.length = MIB});

	if (is_initiator(me)) {
		struct buffer first = patterned_buffer(ours, MIB, 1);
		struct buffer second = patterned_buffer(ours, SMALL, 2);
		struct buffer back = blank_buffer(ours, SMALL);
		struct weft_counter counter = {0};
		struct weft_rma rma = {.flags = WEFT_SILENT, .counter = &counter};
		struct op unheard;

		start_write(me, &unheard, &target, rma, first);
		rma.flags |= WEFT_FENCE;
		rma.address = MIB - SMALL;
		start_write(me, &unheard, &target, rma, second);
		start_read(me, &unheard, &target, rma, back);
		check_ok(flush(me, target.base.peer));
		check_equal(counter.done, 3);
		check_whole(back, 2);
		free_buffer(first);
		free_buffer(second);
		free_buffer(back);
	}
	barrier(me);
	if (is_target(me)) {
		check(holds_pattern(part_of(target.buffer, 0, MIB - SMALL), 1));
		check_whole(part_of(target.buffer, MIB - SMALL, SMALL), 2);
	}
	close_gpu_target(me, &target);
}

PAIRS_TEST(more_accesses_than_a_stream_has_slots_all_land, true)
{
	enum {
		WRITES = 300,
		EACH = 2048
	};
	struct gpu_target target =
		open_gpu_target(me, theirs, (struct weft_region_opts){.length = WRITES * EACH});
	struct buffer from = patterned_buffer(ours, WRITES * EACH, 1);
	struct op unheard;

	allow_copies(0);
	for (size_t i = 0; is_initiator(me) && i < WRITES; i++)
		start_write(me, &unheard, &target,
			    (struct weft_rma){.address = i * EACH, .flags = WEFT_SILENT},
			    part_of(from, i * EACH, EACH));
	settle(me);
	allow_copies(STANDIN_ALWAYS);
	if (is_initiator(me))
		check_ok(flush(me, WEFT_PEER_ANY));
	barrier(me);
	if (is_target(me))
		check_whole(target.buffer, 1);
	close_gpu_target(me, &target);
	free_buffer(from);
}

PAIRS_TEST(nobody_writes_a_region_that_was_deregistered_in_mid_copy, true)
{
	struct gpu_target target =
		open_gpu_target(me, theirs, (struct weft_region_opts){.length = LARGE});
	struct buffer from = patterned_buffer(ours, LARGE, 1);
	struct op write = {0}, gone = {0};

	allow_copies(1);
	if (is_initiator(me))
		start_write(me, &write, &target, (struct weft_rma){0}, from);
	settle(me);
	allow_copies(0);
	barrier(me);
	if (is_target(me)) {
		check_ok(weft_region_deregister(me->endpoint, target.base.key, NULL, &gone));
		settle(me);
	}
	/* A deregistration that is over too soon shows now, while copies are still held back. */
	bool filled = gone.finished;

	if (filled)
		fill_buffer(target.buffer, 2);
	barrier(me);
	allow_copies(STANDIN_ALWAYS);
	if (is_target(me) && !filled) {
		check_ok(await(me, &gone));
		fill_buffer(target.buffer, 2);
	}
	if (is_initiator(me))
		check(!await(me, &write) || write.done.status == -ENOKEY);
	barrier(me);
	check_no_copy_is_pending();
	if (is_target(me)) {
		check_whole(target.buffer, 2);
		free_buffer(target.buffer);
	}
	free_buffer(from);
}

PAIRS_TEST(a_refused_access_touches_nothing, true)
{
	struct gpu_target target = open_gpu_target(
		me, theirs, (struct weft_region_opts){.length = MIB, .flags = WEFT_REGION_WRITE});
	struct buffer buffer = patterned_buffer(ours, MIB, 1);
	struct gpu_target wrong = target;
	struct op op;

	wrong.base.key++;
	if (is_initiator(me)) {
		start_write(me, &op, &target, (struct weft_rma){.address = 1}, buffer);
		check_equal(await(me, &op), -ERANGE);
		start_write(me, &op, &wrong, (struct weft_rma){0}, buffer);
		check_equal(await(me, &op), -ENOKEY);
		start_read(me, &op, &target, (struct weft_rma){0}, buffer);
		check_equal(await(me, &op), -EACCES);
		check_whole(buffer, 1);
	}
	barrier(me);
	check(!is_target(me) || holds_blanks(target.buffer));
	close_gpu_target(me, &target);
	free_buffer(buffer);
}

GPU_TEST(an_inject_write_reaches_a_gpu)
{
	struct gpu_target target =
		open_gpu_target(me, ON_GPU, (struct weft_region_opts){.length = SMALL});

	for (uint64_t seed = 0; is_initiator(me) && seed < 3; seed++) {
		char *bytes = patterned(SMALL, seed);

		while (weft_inject_write(me->endpoint, me->other, bytes, SMALL, target.base.key, 0))
			pump(me, 1);
		free(bytes);
		check_ok(flush(me, me->other));
	}
	barrier(me);
	if (is_target(me))
		check_whole(target.buffer, 2);
	close_gpu_target(me, &target);
}

static void refuse_atomics(struct rank *me)
{
	struct gpu_target target =
		open_gpu_target(me, ON_GPU, (struct weft_region_opts){.length = 64});
	struct buffer result = blank_buffer(ON_GPU, 8);
	uint64_t one = 1;
	struct weft_atomic add = {.operand = &one, .count = 1, .type = WEFT_UINT64};

	/* The second access finds the rkey in the cache. */
	for (int i = 0; is_initiator(me) && i < 2; i++)
		check_equal(apply(me, &target.base, add), -EOPNOTSUPP);
	add.result = result.at;
	add.flags = WEFT_DEVICE;
	check_refused(weft_atomicmsg(me->endpoint, &add), -EOPNOTSUPP, "GPU memory");
	barrier(me);
	check(!is_target(me) || holds_blanks(target.buffer));
	close_gpu_target(me, &target);
	free_buffer(result);
}

TEST(atomics_on_a_gpu_are_refused)
{
	for (int ranks = 1; ranks <= 2; ranks++)
		run_ranks(refuse_atomics, (struct plan){.ranks = ranks, .before_open = use_gpu});
}

GPU_TEST(an_overlapping_write_to_an_own_gpu_region_acts_as_memmove, .ranks = 1)
{
	struct gpu_target target =
		open_gpu_target(me, ON_GPU, (struct weft_region_opts){.length = MIB + 4});
	struct buffer from = part_of(target.buffer, 0, MIB);
	struct op op;

	fill_buffer(from, 1);
	start_write(me, &op, &target, (struct weft_rma){.address = 4}, from);
	check_ok(await(me, &op));
	check(holds_pattern(part_of(target.buffer, 4, MIB), 1));
	close_gpu_target(me, &target);
}
