/* The transport that the conformance suite runs on, chosen by TEST_PROFILE. */
#ifndef TESTS_PROFILE_H
#define TESTS_PROFILE_H

#include <stddef.h>

struct profile {
	const char *name;
	const char *transport;
	const char *settings;
	/* Which protocol carries a plain message of up to each size. The last has no limit. */
	struct {
		size_t up_to;
		const char *protocol;
	} protocols[5];
	/* Other sizes at which a protocol changes its ways. */
	size_t steps[4];
	/* Under weft-efasim: the kind of device that rank 0 has, and that of the others. */
	const char *devices[2];
};

const struct profile *profile(void);
const char *protocol_for(size_t size);
/* The same for a message with immediate data, for which the smallest protocol may have no room. */
const char *protocol_with_imm_for(size_t size);
/* Whether a message is pushed depends on timing. This names the protocol that it had instead. */
const char *unless_pushed(const char *protocol);
/* In a new rank: puts it on a simulated host of its own, if the profile has such hosts. */
void profile_enter_host(int rank);

#define SIZES_MAX 48
/* Fills @sizes with those around every threshold, and returns how many. */
size_t interesting_sizes(size_t sizes[SIZES_MAX]);

/* A size that every transport sends eagerly, and one that goes by rendezvous on all. */
#define SMALL ((size_t)1000)
#define LARGE ((size_t)3 << 20)

#endif
