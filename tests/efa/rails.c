/* Which of an endpoint's several devices carries what. */
#include "rails.h"

struct shares {
	long long of[RAILS];
};

static struct shares since(struct shares before, const char *name, int rank)
{
	for (int i = 0; i < RAILS; i++)
		before.of[i] = counted_on(name, rank, i) - before.of[i];
	return before;
}

static void stripe(struct rank *me)
{
	int most = rails_of[0] > rails_of[1] ? rails_of[0] : rails_of[1];
	struct shares reads = since((struct shares){0}, "read-bytes", 1);

	barrier(me);
	pass_registered(me, 4 * MIB);
	barrier(me);
	reads = since(reads, "read-bytes", 1);
	for (int i = 0; i < RAILS; i++)
		check(i < rails_of[1] ? reads.of[i] >= (long long)MIB / 2 : !reads.of[i]);
	struct weft_peer_info info = info_of(me, me->other);

	check_equal(info.rails, most);
	check_equal(info.rails_up, most);
	check_equal(info.line_rate, (rails_of[0] + rails_of[1] - most) * UINT64_C(12500000000));
}

TEST(a_large_message_takes_every_rail_whatever_their_numbers)
{
	static const int numbers[][2] = {{4, 4}, {1, 4}, {4, 1}, {2, 3}, {4, 2}};

	for (size_t i = 0; i < COUNT(numbers); i++) {
		memcpy(rails_of, numbers[i], sizeof(rails_of));
		run_ranks(stripe, (struct plan){.before_open = use_rails});
	}
	rails_of[0] = rails_of[1] = RAILS;
}

RAILS_TEST(small_messages_stay_on_one_rail)
{
	struct shares sends = since((struct shares){0}, "sends", me->id);

	barrier(me);
	for (uint64_t i = 0; i < 50; i++)
		pass(me, protocol_sizes[i % 3], i);
	sends = since(sends, "sends", me->id);
	check(sends.of[0] && !sends.of[1] && !sends.of[2] && !sends.of[3]);
}

RAILS_TEST(ordinary_memory_is_registered_with_one_rail)
{
	shake_hands(me);
	long long before = counted("registrations");

	barrier(me);
	check_text(pass(me, 4 * MIB, 1), "efa-read");
	barrier(me);
	check_equal(counted("registrations") - before, 2);
}

RAILS_TEST(a_batch_spreads_whole_pages_over_the_rails)
{
	struct pages pages = open_pages(me, 64, 256 * KIB, false);
	struct weft_region_opts pool = {pages.pool, pages.opts.pool_size,
					.flags = WEFT_REGION_PINNED};
	uint64_t key;
	struct op op;

	if (is_initiator(me)) {
		check_ok(weft_region_register(me->endpoint, &pool, &key));
		post_batch(me, &op, &pages.target, (struct weft_rma){0}, &pages.opts, false);
		check_ok(await(me, &op));
		while (stats_of(me).registering_bytes)
			pump(me, 0);
		struct shares bytes = since((struct shares){0}, "read-bytes", 0);
		struct shares reads = since((struct shares){0}, "reads", 0);
		long long registrations = counted("registrations");

		post_batch(me, &op, &pages.target, (struct weft_rma){0}, &pages.opts, false);
		check_ok(await(me, &op));
		check_pages(&pages, false);
		bytes = since(bytes, "read-bytes", 0);
		reads = since(reads, "reads", 0);
		/* Any other read is a probe, of eight bytes. */
		for (int i = 0; i < RAILS; i++) {
			long long whole = bytes.of[i] / (long long)(256 * KIB);

			check(whole >= 4);
			check_equal(bytes.of[i], whole * 256 * KIB + (reads.of[i] - whole) * 8);
		}
		check_equal(counted("registrations"), registrations);
		deregister(me, key);
	}
	close_pages(me, &pages);
}
