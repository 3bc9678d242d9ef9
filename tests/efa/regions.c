/* Regions count as registered memory for the endpoint's own transfers. */
#include "pages.h"
#include "simulated.h"

static uint64_t register_locally(struct rank *me, void *start, size_t length, uint32_t flags)
{
	uint64_t key;

	check_ok(weft_region_register(
		me->endpoint, &(struct weft_region_opts){start, length, .flags = flags}, &key));
	return key;
}

static void read_pages(struct rank *me, const struct pages *pages)
{
	struct op op;

	post_batch(me, &op, &pages->target, (struct weft_rma){0}, &pages->opts, false);
	check_ok(await(me, &op));
	check_text(op.done.protocol, "efa-rdma-read");
	check_pages(pages, false);
}

RANKS_TEST(a_batch_in_pinned_memory_takes_one_request_for_each_page_and_no_registration)
{
	struct pages pages = open_pages(me, 32, 64 * KIB, false);

	if (is_initiator(me)) {
		long long reads = counted("reads");

		read_pages(me, &pages);
		check(counted("reads") - reads >= 32 * 8);
		long long registrations = counted("registrations");
		uint64_t key =
			register_locally(me, pages.pool, pages.opts.pool_size, WEFT_REGION_PINNED);

		check_equal(counted("registrations"), registrations + 1);
		uint64_t inner = register_locally(me, pages.pool, 64 * KIB, READ_WRITE);

		memset(pages.pool, 0, 64 * KIB);
		reads = counted("reads");
		read_pages(me, &pages);
		check_equal(counted("reads") - reads, 32);
		check_equal(counted("registrations"), registrations + 1);
		deregister(me, key);
		deregister(me, inner);
	}
	close_pages(me, &pages);
}

RANKS_TEST(messages_in_a_region_share_its_one_registration)
{
	char *buffer = blank(LARGE);
	long long before = counted("registrations");
	struct op op;

	barrier(me);
	uint64_t key = register_locally(me, buffer, LARGE, READ_WRITE);

	for (size_t size = 100000; size < LARGE; size *= 5) {
		fill_pattern(buffer + 3, size, (uint64_t)me->id);
		me->id ? post_recv(me, &op, (struct weft_msg){.peer = me->other}, buffer + 3, size)
		       : post_send(me, &op, (struct weft_msg){.peer = me->other}, buffer + 3, size);
		check_ok(await(me, &op));
		check_text(op.done.protocol, "efa-read");
		check(has_pattern(buffer + 3, size, 0));
	}
	struct target theirs = {.peer = me->other, .key = from_target(me, key)};

	check(me->id || !read_at(me, &theirs, MIB, buffer, MIB));
	barrier(me);
	check_equal(counted("registrations") - before, 2);
	deregister(me, key);
	free(buffer);
}

RANKS_TEST(a_send_outlasts_the_region_that_it_lies_in)
{
	char *buffer = patterned(LARGE, 7);
	uint64_t key = register_locally(me, buffer, LARGE, WEFT_REGION_WRITE);
	struct op op;

	if (me->id)
		await_unexpected(me, 1);
	else
		post_send(me, &op, (struct weft_msg){.peer = me->other, .tag = 7}, buffer, LARGE);
	barrier(me);
	deregister(me, key);
	barrier(me);
	me->id ? (void)receive_pattern(me, me->other, LARGE, 7) : check_ok(await(me, &op));
	free(buffer);
}

RANKS_TEST(a_deregistration_waits_for_the_device_to_finish_our_own_transfer)
{
	struct target target = open_known_target(me, LARGE);
	char *buffer = patterned(LARGE, 1);
	struct op op;

	if (is_initiator(me)) {
		uint64_t key = register_locally(me, buffer, LARGE, WEFT_REGION_PINNED);

		post_read(me, &op, &target, (struct weft_rma){0}, buffer, LARGE);
		deregister(me, key);
		check_ok(await(me, &op));
		check(is_blank(buffer, LARGE));
	}
	close_target(me, &target);
	free(buffer);
}
