/* The real core and reactor under random use, on a virtual clock and link. world.h has the plan. */
#include <stdio.h>

#include "world.h"

#ifdef SANITIZED
size_t __sanitizer_get_current_allocated_bytes(void);

static size_t allocated_bytes(void)
{
	return __sanitizer_get_current_allocated_bytes();
}
#else
#include "../../tools/bench/heap.h"

/* Exact only without the allocator's cache, which meson.build turns off. */
static size_t allocated_bytes(void)
{
	const char *tunables = getenv("GLIBC_TUNABLES");

	return tunables && strstr(tunables, "tcache_count=0") ? heap_in_use() : 0;
}
#endif

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

static uint64_t run(uint64_t seed, uint64_t operations)
{
	size_t in_use = 0;

	tally = (struct tally){0};
	chance.digest = 0;
	while (tally.operations < operations) {
		run_episode(random_below(&seed, UINT64_MAX));
		/* The first episode has the C library make what it keeps. */
		insist(!in_use || allocated_bytes() == in_use, "%zd bytes have leaked",
		       (ssize_t)(allocated_bytes() - in_use));
		in_use = allocated_bytes();
	}
	if (!in_use)
		printf("skipped: counting the heap needs "
		       "GLIBC_TUNABLES=glibc.malloc.tcache_count=0\n");
	return chance.digest;
}

static void check_all_was_reached(void)
{
	static const int causes[] = {ECANCELED,    ETIMEDOUT,      EMSGSIZE,     ECONNRESET,
				     ECONNABORTED, ESHUTDOWN,      EHOSTUNREACH, ENOKEY,
				     ERANGE,       EACCES,         EOPNOTSUPP,   ENOMEM,
				     EIO,          ENOTRECOVERABLE};

	for (int kind = 0; kind < OP_KINDS; kind++)
		check(tally.succeeded[kind] &&
		      (tally.failed[kind] || kind == OP_PEEK || kind == OP_DEREGISTER));
	for (size_t i = 0; i < COUNT(causes); i++)
		check(tally.statuses[causes[i]]);
	for (int path = 0; path < NATIVE_KINDS; path++)
		check(tally.paths[path]);
	check(tally.notices && tally.overlaps && tally.floods);
	check(tally.batches && tally.views > tally.lent && tally.lent);
}

TEST(every_promise_holds_under_random_use)
{
	uint64_t shares = number_in("TEST_SHARES", 1), episode = number_in("TEST_EPISODE", 0);

	if (episode) {
		chance.verbose = true;
		run_episode(episode);
		chance.verbose = false;
		return;
	}
	uint64_t digest = run(test_seed() * shares + number_in("TEST_SHARE", 0),
			      test_scale(1000000, 100000000) / shares);

	printf("%llu operations in %llu episodes, of which %llu succeeded; digest %016llx\n",
	       (unsigned long long)tally.operations, (unsigned long long)tally.episodes,
	       (unsigned long long)tally.statuses[0], (unsigned long long)digest);
	for (uint64_t flood = 1; !tally.floods && flood < 20; flood++)
		run_episode((test_seed() % UINT32_MAX + flood) * FLOODS_APART);
	check_all_was_reached();
}

static uint64_t read_clock(void *context)
{
	(void)context;
	return chance.now;
}

/* Two endpoints whose accesses go by a device, and whose wire takes few frames at a time. */
struct duo {
	struct weft_reactor *reactor;
	struct weft_endpoint *initiator, *target;
	weft_peer_id peer;
};

static void note_completion(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	if (done->context)
		*(struct weft_completion *)done->context = *done;
}

static struct duo open_duo(void)
{
	struct weft_reactor_opts reactor = {.settings = "transports=self", .clock = read_clock};
	struct weft_endpoint_opts endpoint = {.callback = note_completion};
	struct weft_address address;
	struct duo duo;

	chance = (struct chance){.state = test_seed(), .now = WEFT_SECOND};
	shortage = (struct shortage){0};
	network = (struct network){.native = NATIVE_DEVICE,
				   .eager_max = 256,
				   .credit_max = 1024,
				   .capacity = 1,
				   .delay = 10 * WEFT_US};
	check_ok(weft_reactor_open(&reactor, &duo.reactor));
	check_ok(weft_endpoint_open(duo.reactor, &endpoint, &duo.initiator));
	check_ok(weft_endpoint_open(duo.reactor, &endpoint, &duo.target));
	port_open(0, duo.initiator);
	port_open(1, duo.target);
	check_ok(weft_endpoint_address(duo.target, &address));
	check_ok(weft_table_insert(weft_endpoint_table(duo.initiator), &address, &duo.peer));
	return duo;
}

static void step(struct duo *duo)
{
	chance.now += network.delay;
	insist(chance.now < 2 * WEFT_SECOND, "an operation is stuck");
	check(weft_reactor_progress(duo->reactor) >= 0);
}

static void await_success(struct duo *duo, struct weft_completion *done)
{
	while (!done->flags)
		step(duo);
	check_ok(done->status);
	*done = (struct weft_completion){0};
}

static uint64_t retries_of(struct duo *duo)
{
	struct weft_peer_info info;

	check_ok(weft_peer_query(duo->initiator, duo->peer, &info));
	return info.retries;
}

/*
 * Too rare for a short run to meet: a fenced write finds its rkey stale, and starts again in front
 * of an atomic that is half done. Returns whether it came to that.
 */
static bool restart_a_fenced_write(struct duo *duo)
{
	static uint64_t words[64 * KIB], ones[COUNT(words)];
	uint64_t key = 1, word = 0, *last = &words[COUNT(words) - 1];
	struct weft_completion written = {0}, applied = {0}, deregistered = {0};
	struct weft_region_opts region = {.start = memset(words, 0, sizeof(words)),
					  .length = sizeof(words),
					  .key = key,
					  .flags = WEFT_REGION_WRITE | WEFT_REGION_KEY};
	struct iovec iov = {&word, sizeof(word)};
	struct weft_rma write = {
		.iov = &iov, .iov_count = 1, .peer = duo->peer, .key = key, .context = &written};
	struct weft_atomic add = {.operand = memset(ones, 1, sizeof(ones)),
				  .count = COUNT(words) - 1,
				  .type = WEFT_UINT64,
				  .key = key,
				  .address = sizeof(word),
				  .peer = duo->peer,
				  .context = &applied};
	bool met = false;

	/* The initiator learns an rkey, which then outlives its region. */
	check_ok(weft_region_register(duo->target, &region, &key));
	for (int i = 0; i < 4; i++) {
		check_ok(weft_writemsg(duo->initiator, &write));
		await_success(duo, &written);
	}
	check_ok(weft_region_deregister(duo->target, key, NULL, &deregistered));
	await_success(duo, &deregistered);
	check_ok(weft_region_register(duo->target, &region, &key));

	write.flags = WEFT_FENCE;
	check_ok(weft_writemsg(duo->initiator, &write));
	uint64_t retries = retries_of(duo);

	check_ok(weft_atomicmsg(duo->initiator, &add));
	while (!written.flags && !met) {
		step(duo);
		met = retries_of(duo) > retries && !words[COUNT(words) / 2];
	}
	await_success(duo, &written);
	await_success(duo, &applied);
	check_equal(*last, ones[0]);
	check_ok(weft_region_deregister(duo->target, key, NULL, &deregistered));
	await_success(duo, &deregistered);
	return met;
}

TEST(a_fenced_access_that_starts_again_does_not_wait_for_a_later_one)
{
	struct duo duo = open_duo();
	struct weft_completion closed[2] = {0};
	int met = 0;

	/* The wire's timing is random, so not every try reaches that state. */
	for (int i = 0; i < 16; i++)
		met += restart_a_fenced_write(&duo);
	check(met);
	check_ok(weft_endpoint_close(duo.initiator, -1, &closed[0]));
	check_ok(weft_endpoint_close(duo.target, -1, &closed[1]));
	await_success(&duo, &closed[0]);
	await_success(&duo, &closed[1]);
	check_ok(weft_reactor_close(duo.reactor));
}

TEST(the_same_seed_gives_the_same_run)
{
	uint64_t first = run(test_seed(), 30000), other = run(test_seed() + 1, 30000);
	/* Neither addresses nor the back end may matter. */
	void *shift = blank(12345);

	check_ok(setenv("WEFT_BACKEND", "epoll", 1));
	check_equal(run(test_seed(), 30000), first);
	check_ok(unsetenv("WEFT_BACKEND"));
	check(other != first);
	free(shift);
}
