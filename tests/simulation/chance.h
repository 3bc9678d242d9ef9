/* All that varies in a simulation: one random sequence, one clock, and the digest of the trace. */
#ifndef TESTS_SIMULATION_CHANCE_H
#define TESTS_SIMULATION_CHANCE_H

#include "core/base/base.h"
#include "test.h"

struct chance {
	uint64_t episode; /* The seed that it began with. */
	uint64_t state;
	uint64_t now;
	uint64_t digest;
	bool verbose;
};

extern struct chance chance;

static inline uint64_t below(uint64_t limit)
{
	__extension__ unsigned __int128 wide =
		weft_mix(weft_mix(chance.state += 0xd1b54a32d192ed03));

	return (uint64_t)(wide * limit >> 64);
}

/* Never, if @odds is 0. */
static inline bool one_in(uint64_t odds)
{
	return odds && !below(odds);
}

#define ONE_OF(...) ((const uint64_t[]){__VA_ARGS__}[below(sizeof((uint64_t[]){__VA_ARGS__}) / 8)])

void print_event(const char *what, int node, uint64_t first, int64_t second);

/* Nothing in an event may depend on an address. */
static inline void trace(const char *what, int node, uint64_t first, int64_t second)
{
	uint64_t digest =
		weft_mix(chance.digest ^ chance.now ^ (uint64_t)(*what + 256 * node) << 48);

	chance.digest = weft_mix(weft_mix(digest ^ first) ^ (uint64_t)second);
	if (chance.verbose)
		print_event(what, node, first, second);
}

/* A failure names the episode, which TEST_EPISODE replays alone and with its trace. */
#define insist(condition, format, ...)                                                             \
	((condition) ? (void)0                                                                     \
		     : test_fail(__FILE__, __LINE__, format " (%s) [TEST_EPISODE=%llu]",           \
				 ##__VA_ARGS__, #condition, (unsigned long long)chance.episode))

#endif
