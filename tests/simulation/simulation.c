/* The real core and reactor under random use, on a virtual clock and link. world.h has the plan. */
#include <stdio.h>

#include "world.h"

#ifdef SANITIZED
size_t __sanitizer_get_current_allocated_bytes(void);

static size_t heap_in_use(void)
{
	return __sanitizer_get_current_allocated_bytes();
}
#else
#include <malloc.h>

/* Exact only without the allocator's cache, which meson.build turns off. */
static size_t heap_in_use(void)
{
	struct mallinfo2 info = mallinfo2();
	const char *tunables = getenv("GLIBC_TUNABLES");

	return tunables && strstr(tunables, "tcache_count=0") ? info.uordblks + info.hblkhd : 0;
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
		insist(!in_use || heap_in_use() == in_use, "%zd bytes have leaked",
		       (ssize_t)(heap_in_use() - in_use));
		in_use = heap_in_use();
	}
	if (!in_use)
		printf("skipped: counting the heap needs "
		       "GLIBC_TUNABLES=glibc.malloc.tcache_count=0\n");
	return chance.digest;
}

static void check_all_was_reached(void)
{
	static const int causes[] = {ECANCELED,  ETIMEDOUT,    EMSGSIZE, ECONNRESET, ECONNABORTED,
				     ESHUTDOWN,  EHOSTUNREACH, ENOKEY,   ERANGE,     EACCES,
				     EOPNOTSUPP, ENOMEM,       EIO};

	for (int kind = 0; kind < OP_KINDS; kind++)
		check(tally.succeeded[kind] &&
		      (tally.failed[kind] || kind == OP_PEEK || kind == OP_DEREGISTER));
	for (size_t i = 0; i < COUNT(causes); i++)
		check(tally.statuses[causes[i]]);
	for (int path = 0; path < NATIVE_KINDS; path++)
		check(tally.paths[path]);
	check(tally.notices && tally.overlaps && tally.floods);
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

/* Too rare for a short run to meet. A planted bug shows that this episode still does. */
TEST(a_fenced_access_that_starts_again_does_not_wait_for_a_later_one)
{
	run_episode(UINT64_C(10379228741790193391));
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
