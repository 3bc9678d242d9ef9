/* The tests of `weft bench`. Each starts its own processes and prints its own report. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "node.h"
#include "report.h"

#define SIZES_MAX 64

struct bench_options {
	const char *transport;
	size_t sizes[SIZES_MAX];
	size_t size_count;
	uint64_t duration_ns; /* 0 is the test's own. */
	uint64_t count;       /* The same. */
	bool verify;
	enum send_style style;
};

void bench_messages(const struct bench_options *options);

#endif
