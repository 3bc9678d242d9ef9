#include "profile.h"

#include "test.h"

static const struct profile profiles[] = {
	{"shm",
	 "shm",
	 "transports=shm",
	 {{40, "shm-inline"}, {16 * KIB, "shm-inject"}, {SIZE_MAX, "shm-iov"}},
	 {64 * KIB, MIB, 3 * MIB / 2}},
	{"shm-sar",
	 "shm",
	 "transports=shm; single_copy=off",
	 {{40, "shm-inline"}, {16 * KIB, "shm-inject"}, {SIZE_MAX, "shm-sar"}},
	 {32 * KIB, 256 * KIB}},
	{"tcp",
	 "tcp",
	 "transports=tcp",
	 {{64 * KIB, "tcp-eager"}, {SIZE_MAX, "tcp-rendezvous"}},
	 {8 * KIB, MIB, 2 * MIB}},
};

const struct profile *profile(void)
{
	const char *name = getenv("TEST_PROFILE");

	for (size_t i = 0; i < COUNT(profiles); i++)
		if (!name || !strcmp(name, profiles[i].name))
			return &profiles[i];
	test_fail(__FILE__, __LINE__, "unknown TEST_PROFILE %s", name);
}

const char *protocol_for(size_t size)
{
	size_t i = 0;

	while (size > profile()->protocols[i].up_to)
		i++;
	return profile()->protocols[i].protocol;
}

static size_t add_around(size_t *sizes, size_t count, size_t threshold)
{
	for (size_t size = threshold - 1; size <= threshold + 1; size++)
		sizes[count++] = size;
	return count;
}

size_t interesting_sizes(size_t sizes[SIZES_MAX])
{
	static const size_t everywhere[] = {1, 4, 8, 16, 32, WEFT_INJECT_MAX};
	size_t count = 0;

	for (size_t i = 0; i < COUNT(everywhere); i++)
		count = add_around(sizes, count, everywhere[i]);
	for (size_t i = 0; profile()->protocols[i].up_to != SIZE_MAX; i++)
		count = add_around(sizes, count, profile()->protocols[i].up_to);
	for (size_t i = 0; i < COUNT(profile()->steps) && profile()->steps[i]; i++)
		count = add_around(sizes, count, profile()->steps[i]);
	sizes[count++] = LARGE + 12345;
	return count;
}
