/* Batches that run to their end, and those that are refused. */
#include "pages.h"

static struct weft_completion notice;

static void keep_notice(struct rank *me, const struct weft_completion *done)
{
	(void)me;
	check(!notice.flags);
	notice = *done;
}

static int run_batch(struct rank *me, const struct target *target, struct weft_rma rma,
		     const struct weft_batch_opts *opts, bool writing)
{
	struct op op;

	post_batch(me, &op, target, rma, opts, writing);
	return await(me, &op);
}

static void move_pages(struct rank *me, size_t count, size_t page_size, bool writing)
{
	struct pages pages = open_pages(me, count, page_size, writing);
	struct weft_counter counter = {0};
	struct op op;

	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target,
			   (struct weft_rma){.imm = 42, .flags = WEFT_IMM, .counter = &counter},
			   &pages.opts, writing);
		check_ok(await(me, &op));
		check_equal(op.done.flags, (writing ? WEFT_WRITTEN : WEFT_READ) | WEFT_IMM);
		check_equal(op.done.length, count * page_size);
		check_equal(counter.done, 1);
		check(!is_mapped_path() || strstr(op.done.protocol, "mapped"));
		check_pages(&pages, false);
	}
	while (is_target(me) && !notice.flags)
		pump(me, -1);
	if (is_target(me)) {
		check_pages(&pages, true);
		check_equal(notice.imm, 42);
		check_equal(notice.length, count * page_size);
		notice.flags = 0;
	}
	close_pages(me, &pages);
}

ACCESS_TEST(a_batch_of_pages_lands_whole_before_its_notice)
{
	static const size_t shapes[][2] = {
		{1, 1}, {4096, 24}, {512, 4 * KIB}, {32, 64 * KIB + 1}, {2, MIB + 7}};

	me->on_unasked = keep_notice;
	for (size_t i = 0; i < 2 * COUNT(shapes); i++)
		move_pages(me, shapes[i / 2][0], shapes[i / 2][1], i % 2);
}

/* Two layers of 16 pages, in a region that peers name by address. */
ACCESS_TEST(a_prepared_batch_is_posted_often_with_strides_and_an_offset)
{
	enum {
		PAGE = 100,
		STRIDE = 300,
		LAYER = 16 * STRIDE
	};
	static const uint32_t ours[] = {2, 0, 1}, theirs[] = {15, 3, 0};
	struct target target = open_target(
		me, (struct weft_region_opts){.length = 2 * LAYER,
					      .flags = READ_WRITE | WEFT_REGION_VIRTUAL});
	char *pool = patterned(3 * 128, 1);
	struct weft_batch *batch;
	struct op ops[2] = {0};

	check_ok(weft_batch_prepare(
		&(struct weft_batch_opts){3, NULL, ours, theirs, pool, 3 * 128, PAGE, 128, STRIDE},
		&batch));
	for (size_t layer = 0; is_initiator(me) && layer < 2; layer++)
		check_ok(weft_write_prepared(
			me->endpoint,
			&(struct weft_rma){.peer = target.peer,
					   .key = target.key,
					   .address = target.start + layer * LAYER,
					   .context = &ops[layer]},
			batch));
	weft_batch_free(batch);
	check(!is_initiator(me) || (!await(me, &ops[0]) && !await(me, &ops[1])));
	barrier(me);
	for (size_t i = 0; is_target(me) && i < 6; i++) {
		char *page = target.memory + i / 3 * LAYER + (size_t)theirs[i % 3] * STRIDE;

		check(!memcmp(page, pool + (size_t)ours[i % 3] * 128, PAGE));
		check(is_blank(page + PAGE, STRIDE - PAGE));
	}
	close_target(me, &target);
	free(pool);
}

ACCESS_TEST(ranges_of_any_length_are_written_and_read_back)
{
	static struct weft_segment segments[600];
	struct target target =
		open_target(me, (struct weft_region_opts){.length = LARGE, .flags = READ_WRITE});
	struct weft_batch_opts opts = {COUNT(segments), segments};
	char *data = patterned(LARGE, 9), *back = blank(LARGE);
	uint64_t random = test_seed();
	size_t at = 0;

	for (size_t i = 0; i < COUNT(segments); i++) {
		size_t length =
			i == 300 ? MIB + 1 : random_below(&random, 3) * random_below(&random, 1700);

		segments[i] = (struct weft_segment){length ? data + at : NULL, LARGE - at - length,
						    length};
		at += length;
	}
	if (is_initiator(me)) {
		check_ok(run_batch(me, &target, (struct weft_rma){0}, &opts, true));
		for (size_t i = 0; i < COUNT(segments); i++)
			if (segments[i].length)
				segments[i].buffer = back + ((char *)segments[i].buffer - data);
		check_ok(run_batch(me, &target, (struct weft_rma){0}, &opts, false));
		check(has_pattern(back, at, 9) && is_blank(back + at, LARGE - at));
		check_ok(run_batch(me, &target, (struct weft_rma){.address = UINT32_MAX},
				   &(struct weft_batch_opts){0}, true));
	}
	barrier(me);
	check(!is_target(me) || is_blank(target.memory, LARGE - at));
	close_target(me, &target);
	free(data);
	free(back);
}

REMOTE_ACCESS_TEST(the_most_segments_make_one_operation, .settings = "send_queue=1")
{
	/* The software device takes a minute over a million requests. */
	bool all = strcmp(profile()->transport, "efa") != 0;
	struct pages pages =
		open_pages(me, test_scale(all ? WEFT_BATCH_MAX : 16384, WEFT_BATCH_MAX), 8, true);

	if (is_initiator(me))
		check_ok(run_batch(me, &pages.target, (struct weft_rma){0}, &pages.opts, true));
	barrier(me);
	if (is_target(me))
		check_pages(&pages, true);
	close_pages(me, &pages);
}

static void check_outside(struct rank *me, const struct pages *pages, uint32_t segment)
{
	struct op op;

	post_batch(me, &op, &pages->target, (struct weft_rma){.flags = WEFT_IMM}, &pages->opts,
		   true);
	check_equal(await(me, &op), -ERANGE);
	check_equal(op.done.segment, segment);
	check_equal(op.done.length, 0);
}

/* A notice would fail the test, as a completion with no context. */
ACCESS_TEST(a_segment_outside_the_region_fails_the_batch_before_anything_is_touched)
{
	struct pages pages = open_pages(me, 256, 4 * KIB, true);
	struct target wrong = pages.target;

	pages.numbers[1][200] = pages.numbers[1][250] = 512;
	wrong.key++;
	if (is_initiator(me)) {
		check_outside(me, &pages, 200);
		check_outside(me, &pages, 200);
		check_equal(run_batch(me, &wrong, (struct weft_rma){.flags = WEFT_IMM}, &pages.opts,
				      true),
			    -ENOKEY);
	}
	barrier(me);
	settle(me);
	check(!is_target(me) || is_blank(pages.target.memory, pages.target.size));
	close_pages(me, &pages);
}

static void register_again(struct rank *me, const struct target *target, size_t length,
			   uint32_t rights)
{
	uint64_t key;

	barrier(me);
	if (is_target(me)) {
		deregister(me, target->key);
		check_ok(weft_region_register(
			me->endpoint,
			&(struct weft_region_opts){target->memory, length, target->key,
						   .flags = rights | WEFT_REGION_KEY},
			&key));
	}
	barrier(me);
}

ACCESS_TEST(a_batch_is_checked_against_the_region_that_its_key_names_now)
{
	struct pages pages = open_pages(me, 64, 4 * KIB, true);
	const struct target *target = &pages.target;
	struct weft_batch_opts nothing = {0};
	uint32_t last = 0;

	while (pages.numbers[1][last] != 126)
		last++;
	for (int shrinks = 1; shrinks >= 0; shrinks--) {
		register_again(me, target, target->size, READ_WRITE);
		check(!is_initiator(me) ||
		      !run_batch(me, target, (struct weft_rma){0}, &nothing, true));
		register_again(me, target, target->size - 2 * shrinks * 4 * KIB,
			       shrinks ? READ_WRITE : WEFT_REGION_READ);
		if (is_initiator(me) && shrinks)
			check_outside(me, &pages, last);
		else if (is_initiator(me))
			check_equal(run_batch(me, target, (struct weft_rma){0}, &pages.opts, true),
				    -EACCES);
	}
	barrier(me);
	check(!is_target(me) || is_blank(target->memory, target->size));
	for (int allows = 1; allows >= 0; allows--) {
		register_again(me, target, target->size, allows * WEFT_REGION_WRITE);
		if (is_initiator(me))
			check_equal(run_batch(me, target, (struct weft_rma){0}, &nothing, true),
				    allows ? 0 : -EACCES);
	}
	register_again(me, target, target->size, READ_WRITE);
	check(!is_initiator(me) || !run_batch(me, target, (struct weft_rma){0}, &pages.opts, true));
	barrier(me);
	if (is_target(me))
		check_pages(&pages, true);
	close_pages(me, &pages);
}

RANKS_TEST(a_malformed_batch_is_refused_with_its_segment_named, .ranks = 1)
{
	static char pool[64];
	static const uint32_t numbers[] = {0, 3, 4};
	struct weft_segment list[] = {{pool, 0, 8}, {NULL, 8, 8}};
	struct weft_batch_opts pages = {3, NULL, numbers, numbers, pool, sizeof(pool), 16};
	struct weft_batch_opts ranges = {2, list};
	struct weft_rma rma = {.peer = insert_rank(me, 0)};
	struct weft_endpoint *endpoint = me->endpoint;

	check_refused(weft_write_batch(endpoint, &rma, &pages), -ERANGE, "segment 2: page 4");
	check_refused(weft_read_batch(endpoint, &rma, &ranges), -EINVAL, "segment 1 is NULL");
	list[1] = (struct weft_segment){pool, UINT64_MAX - 7, 8};
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EINVAL, "segment 1 runs past");
	list[1] = (struct weft_segment){pool, 8, WEFT_MESSAGE_MAX};
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EMSGSIZE, "segment 1");
	ranges.count = WEFT_BATCH_MAX + 1;
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EMSGSIZE, "limit of 1048576");
	pages.segments = list;
	check_refused(weft_write_batch(endpoint, &rma, &pages), -EINVAL, "either");
	pages.segments = NULL;
	pages.page_size = 0;
	check_refused(weft_write_batch(endpoint, &rma, &pages), -EINVAL, "page_size");
	check_refused(weft_write_prepared(endpoint, &rma, NULL), -EINVAL, "NULL");
	ranges.count = 1;
	rma.flags = WEFT_IMM | WEFT_NOTICE_MESSAGE;
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EINVAL, "WEFT_IMM");
	rma.flags = WEFT_INJECT;
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EINVAL, "do not apply");
	rma = (struct weft_rma){.peer = rma.peer, .address = UINT64_MAX};
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EINVAL, "address space");
	rma.iov_count = 1;
	check_refused(weft_write_batch(endpoint, &rma, &ranges), -EINVAL, "not in iov");
	check_equal(info_of(me, rma.peer).pending_sends, 0);
}

ACCESS_TEST(a_receive_gets_the_notice_whether_it_is_posted_before_or_after)
{
	for (int late = 0; late < 2; late++) {
		struct pages pages = open_pages(me, 128, 8 * KIB, true);
		struct weft_msg wait = {.peer = me->peers[0], .tag = 7, .timeout_ms = 60000};
		struct weft_rma rma = {.imm = 7,
				       .flags = WEFT_NOTICE_MESSAGE | late * WEFT_DELIVERED};
		struct op op = {0};

		if (is_target(me) && !late)
			post_recv(me, &op, wait, NULL, 0);
		barrier(me);
		check(!is_initiator(me) || !run_batch(me, &pages.target, rma, &pages.opts, true));
		if (late)
			barrier(me);
		if (is_target(me) && late) {
			check_equal(stats_of(me).unexpected_messages, 1);
			post_recv(me, &op, wait, NULL, 0);
		}
		if (is_target(me)) {
			check_ok(await(me, &op));
			check_pages(&pages, true);
			check_equal(op.done.imm, 128 * 8 * KIB);
		}
		close_pages(me, &pages);
	}
}

ACCESS_TEST(a_batch_counts_once_at_a_region_with_counters)
{
	static struct weft_counter writes, reads;
	struct target target = open_target(me, (struct weft_region_opts){.length = MIB,
									 .counter = &writes,
									 .flags = READ_WRITE,
									 .read_counter = &reads});
	char *data = patterned(MIB, 1);
	struct weft_segment segments[] = {
		{data + MIB / 2, MIB / 2, MIB / 2}, {data, 0, 1}, {data + 1, 1, MIB / 2 - 1}};
	struct weft_batch_opts opts = {COUNT(segments), segments};

	if (is_initiator(me)) {
		check_ok(run_batch(me, &target, (struct weft_rma){0}, &opts, true));
		check_ok(run_batch(me, &target, (struct weft_rma){0}, &opts, false));
		check_equal(run_batch(me, &target, (struct weft_rma){.flags = WEFT_NATIVE}, &opts,
				      true),
			    -EOPNOTSUPP);
	}
	while (is_target(me) && !writes.done)
		pump(me, 0);
	check(!is_target(me) || has_pattern(target.memory, MIB, 1));
	barrier(me);
	check(!is_target(me) || (writes.done == 1 && reads.done == 1));
	close_target(me, &target);
	free(data);
}

ACCESS_TEST(fences_and_flushes_wait_for_batches_and_hold_them_back)
{
	struct pages pages = open_pages(me, 512, 4 * KIB, true);
	struct pages back = pages;
	struct op written, read, flushed;

	back.opts.pool = back.pool = blank(pages.opts.pool_size);
	for (int all = 0; is_initiator(me) && all < 2; all++) {
		post_batch(me, &written, &pages.target, (struct weft_rma){0}, &pages.opts, true);
		flushed = (struct op){0};
		if (all)
			check_ok(weft_flush(me->endpoint, WEFT_PEER_ANY, &flushed));
		post_batch(me, &read, &pages.target, (struct weft_rma){.flags = !all * WEFT_FENCE},
			   &back.opts, false);
		check_ok(flush(me, pages.target.peer));
		check(written.finished && read.finished && flushed.finished == all);
		check_pages(&back, false);
	}
	free(back.pool);
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(small_accesses_and_messages_overtake_a_large_batch)
{
	struct pages pages = open_pages(me, 1024, 32 * KIB, true);
	struct op large = {0}, small[3] = {0};
	uint64_t word = 0;
	struct weft_segment one = {&word, 32 * KIB, sizeof(word)};

	if (is_initiator(me)) {
		check_ok(read_at(me, &pages.target, 32 * KIB, &word, sizeof(word)));
		post_batch(me, &large, &pages.target, (struct weft_rma){0}, &pages.opts, true);
		post_batch(me, &small[0], &pages.target, (struct weft_rma){0},
			   &(struct weft_batch_opts){1, &one}, true);
		post_write(me, &small[1], &pages.target, (struct weft_rma){.address = 96 * KIB},
			   &word, sizeof(word));
		post_send(me, &small[2], (struct weft_msg){.peer = me->other, .tag = 1}, NULL, 0);
	} else {
		receive_pattern(me, me->other, 0, 1);
	}
	for (size_t i = 0; is_initiator(me) && i < COUNT(small); i++)
		check(!await(me, &small[i]) && !large.finished);
	check(!is_initiator(me) || !await(me, &large));
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(more_batches_than_run_at_once_all_land)
{
	static struct op ops[512];
	struct pages pages = open_pages(me, 2 * COUNT(ops), 700, true);

	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++) {
		struct weft_batch_opts two = pages.opts;

		two.count = 2;
		two.local_pages += 2 * i;
		two.remote_pages += 2 * i;
		post_batch(me, &ops[i], &pages.target, (struct weft_rma){0}, &two, true);
	}
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++)
		check_ok(await(me, &ops[i]));
	barrier(me);
	if (is_target(me))
		check_pages(&pages, true);
	close_pages(me, &pages);
}

/* Layers are posted at once, and a decoder starts on the first while the last is on its way. */
REMOTE_ACCESS_TEST(long_batches_go_in_order_and_let_a_short_one_by)
{
	static struct op ops[300];
	struct pages pages = open_pages(me, 64, 32 * KIB, true);
	struct weft_batch_opts one = pages.opts;
	struct op small;

	one.count = 1;
	for (size_t i = 0; is_initiator(me) && i < COUNT(ops); i++)
		post_batch(me, &ops[i], &pages.target, (struct weft_rma){0}, &pages.opts, true);
	if (is_initiator(me)) {
		post_batch(me, &small, &pages.target, (struct weft_rma){0}, &one, true);
		check(!await(me, &small) && !await(me, &ops[0]));
		for (size_t i = COUNT(ops); --i;)
			check_ok(weft_cancel(me->endpoint, &ops[i], WEFT_UNSTARTED));
		check_equal(await(me, &ops[COUNT(ops) - 1]), -ECANCELED);
		check_ok(flush(me, pages.target.peer));
	}
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(a_batch_ends_though_small_accesses_never_stop)
{
	static struct op reads[128];
	static char sink[32 * KIB];
	struct pages pages = open_pages(me, 64, 32 * KIB, true);
	struct op batch = {0};

	for (size_t i = 0; is_initiator(me) && !batch.finished; i++) {
		check(i < COUNT(reads) || !await(me, &reads[i % COUNT(reads)]));
		post_read(me, &reads[i % COUNT(reads)], &pages.target, (struct weft_rma){0}, sink,
			  sizeof(sink));
		if (i == COUNT(reads))
			post_batch(me, &batch, &pages.target, (struct weft_rma){0}, &pages.opts,
				   true);
		if (i > COUNT(reads))
			pump(me, 0);
	}
	check(!is_initiator(me) || (!batch.done.status && !flush(me, pages.target.peer)));
	close_pages(me, &pages);
}
