/*
 * One side of a pair of processes from different releases. It is built against each release's own
 * header, so it uses only the first release's API, and nothing from tests/support.
 */
#ifndef TESTS_COMPAT_SIDE_H
#define TESTS_COMPAT_SIDE_H

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

extern struct side {
	int rank;    /* 0 has started 1. */
	int channel; /* A socket to the other side, for what does not go through weft. */
	char round[128];
	bool on_device; /* Where this side's buffers are. */
	struct weft_endpoint *endpoint;
	weft_peer_id peer;
	struct weft_completion notified; /* The last write with immediate data that came. */
} me;

_Noreturn void fail(const char *file, int line, const char *what, long long got, long long wanted);

static inline void check_at(const char *file, int line, const char *what, long long got,
			    long long wanted)
{
	if (got != wanted)
		fail(file, line, what, got, wanted);
}

#define check_equal(a, b) check_at(__FILE__, __LINE__, #a, (long long)(a), (long long)(b))
#define check_ok(call) check_equal(call, 0)
#define check(condition) check_at(__FILE__, __LINE__, #condition, !!(condition), true)

/* side.c */

/* The context of an operation. */
struct op {
	bool finished;
	struct weft_completion done;
};

void make_progress(void);
/* Returns the status. */
int await(struct op *op);
/* Gives @data to the other side, and replaces it with the other side's. Makes no progress. */
void swap(void *data, size_t size);
/* Makes progress until the other side has come here too. */
void meet(void);

/* buffer.c */

struct buffer {
	struct iovec iov;
	uint32_t flag; /* WEFT_DEVICE or 0. */
};

#define BLANK 0 /* The seed of a buffer that is yet to be written. */

bool has_device(void);
/* Its bytes depend on @seed and on their position. */
struct buffer buffer_of(size_t size, uint64_t seed);
/* Checks all its bytes, and frees it. */
void check_and_free(struct buffer buffer, uint64_t seed);
void free_buffer(struct buffer buffer);

/* traffic.c. Both sides call each of these. */

/* The first messages, posted before there is a link. A side with no id for the peer gets one.
 */
void greet(bool dials, bool is_dialled);
void exchange_messages(void);
void exchange_accesses(void);
void close_in_order(bool first);

#endif
