/* Batches that are cancelled, time out, or lose their region or their peer. */
#include "pages.h"

#define PAGES 1024
#define PAGE (16 * KIB)

/* Both sides know the key's path afterwards. */
static struct pages open_known_pages(struct rank *me, bool writing)
{
	struct pages pages = open_pages(me, PAGES, PAGE, writing);
	struct op op;

	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target, (struct weft_rma){0},
			   &(struct weft_batch_opts){0}, true);
		check_ok(await(me, &op));
	}
	barrier(me);
	return pages;
}

static void blank_out(char *memory, size_t size)
{
	void *nothing = blank(size);

	memcpy(memory, nothing, size);
	free(nothing);
}

/* The destination is used again as soon as the batch has completed. A notice fails the test. */
static void check_that_nothing_lands(struct rank *me, struct pages *pages, bool writing)
{
	char *memory = writing ? pages->target.memory : pages->pool;

	barrier_without_progress(me);
	if (memory)
		blank_out(memory, pages->target.size);
	barrier(me);
	check(!is_initiator(me) || !flush(me, pages->target.peer));
	barrier(me);
	check(!memory || is_blank(memory, pages->target.size));
	check_equal(stats_of(me).unexpected_messages, 0);
}

static void await_initiator(struct rank *me)
{
	while (is_target(me) && !is_initiator(me) && !*shared_word(me))
		pump(me, 0);
}

ACCESS_TEST(nothing_lands_after_a_cancelled_batch_has_completed)
{
	for (int round = 0; round < 4; round++) {
		bool writing = round % 2;
		struct pages pages = open_known_pages(me, writing);
		struct op op;

		*shared_word(me) = 0;
		barrier_without_progress(me);
		if (is_initiator(me)) {
			post_batch(me, &op, &pages.target,
				   (struct weft_rma){.flags = round / 2 ? WEFT_IMM
									: WEFT_NOTICE_MESSAGE},
				   &pages.opts, writing);
			pump(me, 0);
			check_ok(weft_cancel(me->endpoint, &op, WEFT_UNSTARTED));
			pump(me, 0);
			check(!op.finished);
			check_ok(weft_cancel(me->endpoint, &op, 0));
		}
		barrier_without_progress(me);
		if (is_initiator(me)) {
			check_equal(await(me, &op), -ECANCELED);
			*shared_word(me) = 1;
		}
		await_initiator(me);
		check_that_nothing_lands(me, &pages, writing);
		close_pages(me, &pages);
	}
}

/* Whether a batch needs its target depends on the path. Each outcome has its promise. */
REMOTE_ACCESS_TEST(a_deadline_says_whether_more_may_land_at_a_silent_target)
{
	struct pages pages = open_known_pages(me, true);
	int status = 0;
	struct op op;

	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target, (struct weft_rma){.timeout_ms = 1}, &pages.opts,
			   true);
		usleep(10000);
		status = await(me, &op);
		bool by_messages = op.done.protocol && (!strcmp(op.done.protocol, "rma-messages") ||
							!strcmp(op.done.protocol, "tcp-direct"));

		check(status == (by_messages ? -ENOTRECOVERABLE : -ETIMEDOUT) || !status);
		check(!by_messages || status);
		blank_out(pages.pool, pages.target.size);
		*shared_word(me) = status == -ENOTRECOVERABLE;
	}
	barrier_without_progress(me);
	if (!*shared_word(me)) {
		check_that_nothing_lands(me, &pages, true);
	} else {
		/* What lands late is what was posted, and a flush waits for it. */
		check(!is_initiator(me) || !flush(me, pages.target.peer));
		barrier(me);
		check(!is_target(me) || pages_landed(&pages, true) > 0);
		check_that_nothing_lands(me, &pages, true);
	}
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(a_read_that_times_out_needs_no_answer)
{
	struct pages pages = open_known_pages(me, false);
	struct op op;

	barrier_without_progress(me);
	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target, (struct weft_rma){.timeout_ms = 1}, &pages.opts,
			   false);
		usleep(10000);
		check(await(me, &op) == -ETIMEDOUT || !op.done.status);
	}
	check_that_nothing_lands(me, &pages, false);
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(a_deregistration_ends_a_batch_and_waits_for_no_more_of_it)
{
	for (int writing = 0; writing < 2; writing++) {
		struct pages pages = open_known_pages(me, writing);
		struct op op;

		barrier_without_progress(me);
		if (is_initiator(me))
			post_batch(me, &op, &pages.target, (struct weft_rma){.flags = WEFT_IMM},
				   &pages.opts, writing);
		barrier_without_progress(me);
		if (is_target(me)) {
			settle(me);
			deregister(me, pages.target.key);
			blank_out(pages.target.memory, pages.target.size);
		}
		barrier_without_progress(me);
		check(!is_initiator(me) || await(me, &op) == -ENOKEY);
		barrier(me);
		if (is_target(me)) {
			check(is_blank(pages.target.memory, pages.target.size));
			check_ok(weft_region_register(me->endpoint, &(struct weft_region_opts){0},
						      &pages.target.key));
		}
		close_pages(me, &pages);
	}
}

static void leave_pages(struct pages *pages)
{
	free(pages->numbers[0]);
	free(pages->numbers[1]);
	free(pages->pool);
}

REMOTE_ACCESS_TEST(the_wait_for_a_notice_ends_with_its_deadline_or_the_initiators_death,
		   .may_die = 1)
{
	struct pages pages = open_known_pages(me, true);
	struct op op, timed;

	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target, (struct weft_rma){.flags = WEFT_NOTICE_MESSAGE},
			   &pages.opts, true);
		barrier_without_progress(me);
		pause();
	}
	post_recv(me, &timed, (struct weft_msg){.peer = me->other, .timeout_ms = 20}, NULL, 0);
	post_recv(me, &op, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	check_equal(await(me, &timed), -ETIMEDOUT);
	kill_rank(me, 0);
	check_equal(await(me, &op), -ECONNRESET);
	check(pages_landed(&pages, true) < PAGES);
	close_pages(me, &pages);
}

REMOTE_ACCESS_TEST(a_batch_ends_when_its_target_dies, .may_die = 2)
{
	struct pages pages = open_known_pages(me, true);
	struct op write, read;

	barrier_without_progress(me);
	if (is_target(me))
		pause();
	post_batch(me, &write, &pages.target, (struct weft_rma){.flags = WEFT_IMM | WEFT_DELIVERED},
		   &pages.opts, true);
	post_batch(me, &read, &pages.target, (struct weft_rma){.flags = WEFT_FENCE}, &pages.opts,
		   false);
	pump(me, 0);
	kill_rank(me, 1);
	check(await(me, &write) == -ENOTRECOVERABLE || write.done.status == -ECONNRESET);
	check(strcmp(profile()->transport, "tcp") != 0 || write.done.status == -ENOTRECOVERABLE);
	check_equal(await(me, &read), -ECONNRESET);
	leave_pages(&pages);
}

REMOTE_ACCESS_TEST(a_close_lets_a_batch_finish_or_ends_it)
{
	struct pages pages = open_known_pages(me, true);
	struct op op, wait = {0};

	if (is_target(me))
		post_recv(me, &wait, (struct weft_msg){.peer = me->other}, NULL, 0);
	barrier(me);
	if (is_initiator(me)) {
		post_batch(me, &op, &pages.target, (struct weft_rma){.flags = WEFT_NOTICE_MESSAGE},
			   &pages.opts, true);
		int status = close_endpoint(me, setup.mapped ? -1 : 0);

		check(op.finished && op.done.status == status);
		check(!status ||
		      (!setup.mapped && (status == -ETIMEDOUT || status == -ENOTRECOVERABLE)));
		leave_pages(&pages);
		return;
	}
	if (!await(me, &wait))
		check_pages(&pages, true);
	check(!wait.done.status || !setup.mapped);
	close_pages(me, &pages);
}
