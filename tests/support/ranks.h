/* Tests between real processes. Every rank runs the same function, with an endpoint of its own. */
#ifndef TESTS_RANKS_H
#define TESTS_RANKS_H

#include <sys/types.h>

#include "profile.h"
#include "test.h"

#define RANKS_MAX 32
#define EVENTS_MAX 16

struct rank;

struct plan {
	int ranks; /* 0 is two. */
	const char *settings;
	unsigned strangers; /* A bit for each rank that inserts nobody. */
	unsigned may_die;   /* A bit for each rank that may end by SIGKILL. */
	void (*before_open)(struct rank *me);
	weft_caller_callback on_caller; /* Its context is the rank. */
};

struct peer_event {
	weft_peer_id peer;
	enum weft_peer_event event;
	int status;
};

struct rank {
	int id;
	int count;
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint; /* NULL once it has closed. */
	struct weft_table *table;
	weft_peer_id peers[RANKS_MAX];
	weft_peer_id other; /* Rank 0 for all others, and rank 1 for it. */
	char settings[256];
	char log[4096];
	struct peer_event events[EVENTS_MAX];
	int event_count;
	struct shared *shared;
	int barriers;
	bool keeps_descriptors; /* It uses a library that never closes its own. */
	bool holds_path; /* Its exit would cut off packets that the other's close waits for. */
	/* Takes the completions that have no context. Without it they fail the test. */
	void (*on_unasked)(struct rank *me, const struct weft_completion *done);
};

void run_ranks(void (*body)(struct rank *me), struct plan plan);

#define RANKS_TEST(name, ...)                                                                      \
	static void name##_body(struct rank *me);                                                  \
	TEST(name)                                                                                 \
	{                                                                                          \
		run_ranks(name##_body, (struct plan){__VA_ARGS__});                                \
	}                                                                                          \
	static void name##_body(struct rank *me)

/* For before_open. */
void add_setting(struct rank *me, const char *setting);

/* Reports the whole test as skipped. */
_Noreturn void skip_ranks(const char *reason);

const struct weft_address *address_of(struct rank *me, int rank);
weft_peer_id insert_rank(struct rank *me, int rank);
pid_t pid_of(struct rank *me, int rank);

/* These wait for all ranks that are still there; the first makes progress meanwhile. */
void barrier(struct rank *me);
void barrier_without_progress(struct rank *me);

/* Rank 0's value, in every rank. */
int share(struct rank *me, int value);
/* Whether @yes is true in every rank. */
bool agree(struct rank *me, bool yes);
/* One word that all ranks have in common. */
_Atomic uint64_t *shared_word(struct rank *me);

/* These return once it has happened. */
void kill_rank(struct rank *me, int rank);
void stop_rank(struct rank *me, int rank);
void await_stop(struct rank *me, int rank);
void continue_rank(struct rank *me, int rank);

/* The context of an operation. It is checked to complete only once. */
struct op {
	bool finished;
	struct weft_completion done;
};

/* Takes completions into their ops, waiting for the first for up to @timeout_ms. */
void pump(struct rank *me, int timeout_ms);
/* Makes progress for long enough that what could happen has. */
void settle(struct rank *me);
/* Sleeps with no timeout, so that a lost wake-up fails the test. Returns the status. */
int await(struct rank *me, struct op *op);

/* Post, and check that the post is accepted. */
void post_send(struct rank *me, struct op *op, struct weft_msg msg, const void *buffer,
	       size_t size);
void post_recv(struct rank *me, struct op *op, struct weft_msg msg, void *buffer, size_t size);

/* A whole message whose pattern is its tag, checked on receipt. */
void send_pattern(struct rank *me, weft_peer_id peer, size_t size, uint64_t tag);
struct weft_completion receive_pattern(struct rank *me, weft_peer_id peer, size_t size,
				       uint64_t tag);

/* Ranks 0 and 1 exchange a message, so that their link is up and probed on both sides. */
void shake_hands(struct rank *me);
/* Makes progress until this many messages wait for a receive. */
void await_unexpected(struct rank *me, uint64_t count);
struct weft_endpoint_info stats_of(struct rank *me);
struct weft_peer_info info_of(struct rank *me, weft_peer_id peer);
/* Returns the status of the close. */
int close_endpoint(struct rank *me, int timeout_ms);
int occurrences(const char *text, const char *part);

#endif
