/* Sends from an endpoint to itself, and accesses to its own regions. */
#include "access.h"
#include "solo.h"

TEST(every_size_arrives_expected_and_unexpected)
{
	static const size_t sizes[] = {0, 1, 40, 41, 16 * KIB - 1, 16 * KIB, 16 * KIB + 1, LARGE};
	struct rank me =
		solo_open(NULL, &(struct weft_endpoint_opts){.settings = "transports=self"});
	struct weft_msg msg = {.peer = me.other, .flags = WEFT_IMM | WEFT_MATCHED, .imm = 5};
	struct op sent, received;

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2];
		char *out = patterned(size, i), *in = blank(size);

		post_send(&me, &sent, msg, out, size);
		if (i % 2)
			await_unexpected(&me, 1);
		check(!sent.finished);
		post_recv(&me, &received, (struct weft_msg){.peer = me.other}, in, size);
		check_ok(await(&me, &sent));
		check_ok(await(&me, &received));
		check(has_pattern(in, size, i) && received.done.imm == 5 &&
		      received.done.peer == me.other);
		check_text(received.done.protocol, size <= 16 * KIB ? "self-eager" : "self-direct");
		free(out);
		free(in);
	}
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_long_burst_keeps_its_order)
{
	enum {
		SENDS = 10000
	};
	static struct op ops[SENDS];
	struct rank me = solo_open(NULL, NULL);
	char *buffer = patterned(20000, 1);

	for (size_t i = 0; i < SENDS; i++)
		post_send(&me, &ops[i], (struct weft_msg){.peer = me.other, .tag = 1}, buffer,
			  2 * i);
	for (size_t i = 0; i < SENDS; i++)
		receive_pattern(&me, me.other, 2 * i, 1);
	for (size_t i = 0; i < SENDS; i++)
		check_ok(await(&me, &ops[i]));
	check_ok(weft_reactor_close(me.reactor));
	free(buffer);
}

TEST(a_large_send_can_be_cancelled_before_and_after_it_is_announced)
{
	struct rank me = solo_open(NULL, NULL);
	char *buffer = blank(LARGE);
	struct op op;

	/* Often enough to use up the credit, if a cancel kept any. */
	for (uint64_t i = 0; i < 10000; i++) {
		post_send(&me, &op, (struct weft_msg){.peer = me.other}, buffer, LARGE);
		await_unexpected(&me, i == 1);
		check_ok(weft_cancel(me.endpoint, &op, 0));
		check_equal(await(&me, &op), -ECANCELED);
	}
	send_pattern(&me, me.other, SMALL, 0);
	receive_pattern(&me, me.other, SMALL, 0);
	check_ok(weft_reactor_close(me.reactor));
	free(buffer);
}

static void count_call(struct weft_endpoint *endpoint, const struct weft_completion *view)
{
	(void)endpoint;
	++*(int *)view->context;
}

TEST(a_handler_runs_in_progress_and_not_in_the_post)
{
	struct rank me = solo_open(NULL, NULL);
	int calls = 0;

	check_ok(weft_handler_set(me.endpoint, 3, count_call, &calls));
	check_ok(weft_sendmsg(me.endpoint, &(struct weft_msg){.peer = me.other,
							      .tag = 3,
							      .flags = WEFT_ACTIVE | WEFT_INJECT}));
	check_equal(calls, 0);
	pump(&me, 0);
	check_equal(calls, 1);
	check_ok(weft_reactor_close(me.reactor));
}

TEST(closing_the_reactor_says_that_a_send_was_not_received)
{
	struct rank me = solo_open(NULL, NULL);
	char *buffer = blank(LARGE);

	check_ok(weft_send(me.endpoint, me.other, buffer, LARGE, 0, NULL));
	check_refused(weft_reactor_close(me.reactor), -ESHUTDOWN, "did not go out");
	free(buffer);
}

TEST(a_claim_means_nothing_to_another_endpoint)
{
	struct rank both[2] = {solo_open(NULL, NULL), solo_open(NULL, NULL)};
	struct weft_completion found;
	weft_claim claims[2];

	for (int i = 0; i < 2; i++) {
		send_pattern(&both[i], both[i].other, 8, 0);
		check_ok(weft_peek(both[i].endpoint, &(struct weft_msg){.peer = WEFT_PEER_ANY},
				   &found, &claims[i]));
	}
	for (int i = 0; i < 2; i++) {
		check_refused(weft_discard(both[i].endpoint, claims[!i]), -ENOENT,
			      "another endpoint");
		check_ok(weft_reactor_close(both[i].reactor));
	}
}

/* No clock is read: a linear search would need some 10^11 steps, and never finish.
 */
TEST(queues_far_too_long_to_search_match_last_first)
{
	enum {
		ENTRIES = 400000
	};
	struct rank me = solo_open(NULL, NULL);
	struct weft_completion done;

	for (int unexpected = 0; unexpected < 2; unexpected++) {
		for (uint64_t i = 0; i < 2 * ENTRIES; i++) {
			uint64_t tag = i < ENTRIES ? i : 2 * ENTRIES - 1 - i;

			if ((i < ENTRIES) == unexpected)
				check_ok(weft_inject(me.endpoint, me.other, NULL, 0, tag));
			else
				check_ok(weft_recv(me.endpoint, tag % 2 ? me.other : WEFT_PEER_ANY,
						   NULL, 0, tag, tag % 3 << 60, NULL));
			check_equal(weft_poll(me.endpoint, &done, 1), i >= ENTRIES);
			check(i < ENTRIES || done.tag == tag);
		}
	}
	check_ok(weft_reactor_close(me.reactor));
}

TEST(a_stale_rkey_does_not_fail_a_later_access)
{
	uint64_t word = 0, value = 7, key;
	struct weft_region_opts region = {.start = &word,
					  .length = sizeof(word),
					  .key = 1,
					  .flags = WEFT_REGION_WRITE | WEFT_REGION_KEY};
	struct weft_rma write = {.iov = &(struct iovec){&value, sizeof(value)},
				 .iov_count = 1,
				 .key = region.key,
				 .flags = WEFT_NATIVE};
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	struct weft_completion done;

	check_ok(weft_reactor_open(NULL, &reactor));
	check_ok(weft_endpoint_open(
		reactor, &(struct weft_endpoint_opts){.settings = "transports=self"}, &endpoint));
	check_ok(weft_endpoint_address(endpoint, &address));
	check_ok(weft_table_insert(weft_endpoint_table(endpoint), &address, &write.peer));
	/* After one turn, the answer that there is no such key is on its way. */
	check_ok(weft_writemsg(endpoint, &write));
	check_equal(weft_poll(endpoint, &done, 1), 0);
	check_ok(weft_cancel(endpoint, NULL, 0));
	check_ok(weft_cache_flush(endpoint));

	check_ok(weft_region_register(endpoint, &region, &key));
	check_ok(weft_writemsg(endpoint, &write));
	check_equal(weft_wait(endpoint, &done, 1, -1), 1);
	check_equal(done.status, -ECANCELED);
	check_equal(weft_wait(endpoint, &done, 1, -1), 1);
	check_ok(done.status);
	check_equal(word, value);
	check_ok(weft_reactor_close(reactor));
}

/* How the local side of an overlapping access is given. */
enum shape {
	ONE_BUFFER,
	INJECTED,
	THREE_BUFFERS,
	THREE_BUFFERS_LAST_FIRST
};

struct overlap {
	enum shape shape;
	bool writing;
	size_t size;
	size_t local, remote; /* Offsets into the region. */
};

static uint32_t cut_up(const struct overlap *overlap, char *memory, struct iovec iov[3])
{
	char *start = memory + overlap->local;
	size_t third = overlap->size / 3;
	bool swapped = overlap->shape == THREE_BUFFERS_LAST_FIRST;

	if (overlap->shape < THREE_BUFFERS) {
		iov[0] = (struct iovec){start, overlap->size};
		return 1;
	}
	iov[swapped ? 2 : 0] = (struct iovec){start, third};
	iov[1] = (struct iovec){start + third, third};
	iov[swapped ? 0 : 2] = (struct iovec){start + 2 * third, overlap->size - 2 * third};
	return 3;
}

static void access_own(struct rank *me, const struct target *target, const struct overlap *overlap,
		       const struct iovec *iov, uint32_t count)
{
	struct weft_rma rma = {.iov = iov, .iov_count = count, .address = overlap->remote};
	int err;

	if (overlap->shape == INJECTED) {
		while ((err = weft_inject_write(me->endpoint, target->peer, iov->iov_base,
						iov->iov_len, target->key, rma.address)) == -EAGAIN)
			pump(me, 0);
		check_ok(err);
		check_ok(flush(me, target->peer));
	} else if (count == 1) {
		check_ok(overlap->writing
				 ? write_at(me, target, rma.address, iov->iov_base, iov->iov_len)
				 : read_at(me, target, rma.address, iov->iov_base, iov->iov_len));
	} else {
		struct op op;

		overlap->writing ? post_write(me, &op, target, rma, NULL, 0)
				 : post_read(me, &op, target, rma, NULL, 0);
		check_ok(await(me, &op));
	}
}

/* Every byte must come from what @original holds, as the memory did before the access. */
static void check_overlap(struct rank *me, const struct target *target, const char *original,
			  char *wanted, struct overlap overlap)
{
	struct iovec iov[3];
	uint32_t count = cut_up(&overlap, target->memory, iov);
	size_t remote = overlap.remote;

	memcpy(target->memory, original, target->size);
	memcpy(wanted, original, target->size);
	for (uint32_t i = 0; i < count; remote += iov[i++].iov_len) {
		size_t local = (size_t)((char *)iov[i].iov_base - target->memory);

		memcpy(wanted + (overlap.writing ? remote : local),
		       original + (overlap.writing ? local : remote), iov[i].iov_len);
	}
	access_own(me, target, &overlap, iov, count);
	if (memcmp(target->memory, wanted, target->size) != 0)
		test_fail(__FILE__, __LINE__, "a %s of %zu bytes, here at %zu and there at %zu",
			  overlap.writing ? "write" : "read", overlap.size, overlap.local,
			  overlap.remote);
}

/* A new region, so that both the first access with a key and later ones overlap. */
static void check_overlaps_of(struct rank *me, enum shape shape, size_t size, bool counted)
{
	/* Copies over a distance of just more than a page, or back by just less, go in pieces. */
	size_t shifts[] = {1 + size / 3, 1, 4, 4 * KIB + 16, 4 * KIB - 16};
	struct weft_counter counter = {0};
	struct target target = {.size = size + shifts[0] + shifts[3], .peer = me->other};
	char *original = patterned(target.size, size), *wanted = blank(target.size);

	target.memory = region_memory(target.size);
	struct weft_region_opts opts = {target.memory, target.size, .flags = READ_WRITE,
					.counter = counted ? &counter : NULL};

	check_ok(weft_region_register(me->endpoint, &opts, &target.key));
	for (size_t i = 0; i < 4 * COUNT(shifts); i++) {
		size_t shift = shifts[i / 4];

		/* A plain access opens the fast path for the next. */
		if (i >= 4 && !counted)
			check_ok(read_at(me, &target, 0, wanted, 1));
		check_overlap(me, &target, original, wanted,
			      (struct overlap){shape, shape == INJECTED || i & 1, size,
					       i & 2 ? shift : 0, i & 2 ? 0 : shift});
	}
	check_equal(counter.done, counted ? (shape == INJECTED ? 4 : 2) * COUNT(shifts) : 0);
	deregister(me, target.key);
	free_region_memory(target.memory);
	free(original);
	free(wanted);
}

static void check_overlaps(enum shape shape, size_t largest)
{
	static const size_t sizes[] = {3,     6,          8, 12, 24, 48, 100, WEFT_INJECT_MAX,
				       70000, 2 * MIB + 5};
	struct rank me = solo_open(NULL, NULL);

	for (int variant = 0; variant < 3; variant++) {
		setup.mapped = variant == 1;
		for (size_t i = 0; i < COUNT(sizes) && sizes[i] <= largest; i++)
			check_overlaps_of(&me, shape, sizes[i], variant == 2);
	}
	check_ok(weft_reactor_close(me.reactor));
}

TEST(an_overlapping_access_acts_as_memmove)
{
	check_overlaps(ONE_BUFFER, SIZE_MAX);
}

TEST(an_overlapping_inject_acts_as_memmove)
{
	check_overlaps(INJECTED, WEFT_INJECT_MAX);
}

TEST(an_overlapping_access_with_several_buffers_acts_as_memmove)
{
	check_overlaps(THREE_BUFFERS, SIZE_MAX);
}

TEST(an_overlapping_access_reads_the_old_bytes_whatever_the_order_of_its_buffers)
{
	check_overlaps(THREE_BUFFERS_LAST_FIRST, SIZE_MAX);
}

TEST(a_long_overlapping_write_may_be_cancelled_and_holds_its_region_until_it_ends)
{
	struct rank me = solo_open(NULL, NULL);
	struct target target = {.size = 8 * MIB, .peer = me.other};
	struct op op;

	target.memory = patterned(target.size, 1);
	struct weft_region_opts opts = {target.memory, target.size, .flags = READ_WRITE};

	check_ok(weft_region_register(me.endpoint, &opts, &target.key));
	check_ok(flush(&me, me.other));
	post_write(&me, &op, &target, (struct weft_rma){.address = 1}, target.memory, 4 * MIB);
	pump(&me, 0);
	check_ok(weft_cancel(me.endpoint, &op, 0));
	check_equal(await(&me, &op), -ECANCELED);
	check(has_pattern(target.memory, target.size, 1));

	post_write(&me, &op, &target, (struct weft_rma){.address = 1}, target.memory, 4 * MIB);
	pump(&me, 0);
	deregister(&me, target.key);
	check(has_pattern(target.memory + 1, 4 * MIB, 1));
	check_ok(await(&me, &op));
	check_ok(weft_reactor_close(me.reactor));
	free(target.memory);
}
