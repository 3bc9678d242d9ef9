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
	} protocols[4];
	/* Other sizes at which a protocol changes its ways. */
	size_t steps[4];
};

const struct profile *profile(void);
const char *protocol_for(size_t size);

#define SIZES_MAX 48
/* Fills @sizes with those around every threshold, and returns how many. */
size_t interesting_sizes(size_t sizes[SIZES_MAX]);

/* Sizes that every transport sends unasked, and leaves with the sender. */
#define SMALL ((size_t)1000)
#define LARGE ((size_t)3 << 20)

#endif
