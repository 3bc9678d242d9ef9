#include "profile.h"

#include <stdio.h>

#include "test.h"

/* clang-format off */
#define SHM_COPYING {104, "shm-inline"}, {16 * KIB, "shm-inject"}
#define EFA_COPYING {8, "efa-inline"}, {8 * KIB, "efa-eager"}, {64 * KIB, "efa-segmented"}
#define EFA_WITHOUT_READ "efa", "transports=efa", {EFA_COPYING, {SIZE_MAX, "efa-long"}}, \
	{16 * KIB, 72 * KIB, MIB}
#define EFA_WITH_READ "efa", "transports=efa", \
	{EFA_COPYING, {MIB - 1, "efa-long"}, {SIZE_MAX, "efa-read"}}, {16 * KIB, 72 * KIB, 2 * MIB}
/* clang-format on */

static const struct profile profiles[] = {
	{"shm",
	 "shm",
	 "transports=shm; push_max=8M",
	 {SHM_COPYING, {SIZE_MAX, "shm-iov"}},
	 {24 * KIB, 256 * KIB, MIB, 2 * MIB}},
	{"shm-iov",
	 "shm",
	 "transports=shm; push_max=0",
	 {SHM_COPYING, {SIZE_MAX, "shm-iov"}},
	 {40, 64 * KIB, MIB, 3 * MIB / 2}},
	{"shm-sar",
	 "shm",
	 "transports=shm; single_copy=off; push_max=0",
	 {SHM_COPYING, {SIZE_MAX, "shm-sar"}},
	 {32 * KIB, 256 * KIB}},
	{"tcp",
	 "tcp",
	 "transports=tcp",
	 {{64 * KIB, "tcp-eager"}, {SIZE_MAX, "tcp-rendezvous"}},
	 {8 * KIB, MIB, 2 * MIB}},
	{"tcp-tls",
	 "tcp",
	 "transports=tcp; encryption=required; tcp_stripes=3",
	 {{64 * KIB, "tcp-eager"}, {SIZE_MAX, "tcp-rendezvous"}},
	 {16 * KIB, 128 * KIB, MIB, 2 * MIB}},
	{"efa-send", EFA_WITHOUT_READ, {"send", "send"}},
	{"efa-read", EFA_WITH_READ, {"read", "read"}},
	{"efa-full", EFA_WITH_READ, {"full", "full"}},
	{"efa-full-to-send", EFA_WITHOUT_READ, {"full", "send"}},
	{"efa-read-to-full", EFA_WITH_READ, {"read", "full"}},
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

const char *protocol_with_imm_for(size_t size)
{
	return strcmp(protocol_for(size), "efa-inline") ? protocol_for(size) : "efa-eager";
}

const char *unless_pushed(const char *protocol)
{
	bool may_push = !strcmp(profile()->name, "shm");

	return may_push && protocol && !strcmp(protocol, "shm-push") ? "shm-iov" : protocol;
}

void profile_enter_host(int rank)
{
	char host[16];

	if (!profile()->devices[0])
		return;
	snprintf(host, sizeof(host), "%d", rank + 1);
	setenv("EFASIM_HOST", host, 1);
	setenv("EFASIM_PROFILE", profile()->devices[rank > 0], 1);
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
