/* The tests of `weft bench`. Each starts its own processes and prints its own report. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "node.h"
#include "report.h"

#define SIZES_MAX 64
/* The large transfers of `weft bench efa`. */
#define BULK_SIZE ((size_t)64 << 20)
#define BULK_SIZE_MAX (UINT64_C(4) << 30)
#define BULK_PAGE ((size_t)64 << 10)

struct bench_options {
	const char *transport;
	const char *listen;
	const char *connect;
	const char *key;
	bool open;
	size_t sizes[SIZES_MAX];
	size_t size_count;
	uint64_t duration_ns; /* 0 is the test's own. */
	uint64_t count;       /* The same. */
	uint64_t bulk_size;
	bool verify;
	bool mappable;
	enum send_style style;
};

static inline uint64_t count_or(const struct bench_options *options, uint64_t otherwise)
{
	return options->count ? options->count : otherwise;
}

static inline uint64_t duration_or(const struct bench_options *options, uint64_t otherwise)
{
	return options->duration_ns ? options->duration_ns : otherwise;
}

void bench_messages(const struct bench_options *given);
void bench_access(const struct bench_options *options);
void bench_scatter(const struct bench_options *options);
void bench_pages(const struct bench_options *given);
void bench_cycles(const struct bench_options *options);
void bench_turns(const struct bench_options *options);
void bench_matching(const struct bench_options *options);
void bench_idle(const struct bench_options *options);
void bench_wake(const struct bench_options *options);
void bench_libev(const struct bench_options *options);
void bench_clients(const struct bench_options *options);
void bench_connections(const struct bench_options *options);
void bench_scale(const struct bench_options *options);
void bench_endings(const struct bench_options *options);
void bench_crowd(const struct bench_options *options);
void bench_paths(const struct bench_options *options);
void bench_pauses(const struct bench_options *options);
void bench_efa(const struct bench_options *given);

/* messages.c. The partner is on another host or is started here. */
void meet_partner(struct bench_options *options, struct team *team, struct node *node);
void measure_messages(const struct bench_options *options, struct team *team, struct node *node);
/* Closes the node, and ends the team and the report. */
void leave_partner(struct team *team, struct node *node);

/* connections.c: 8 B latency on two nodes in turn. Valid in rank 0. */
struct latencies {
	double with_ns, without_ns, ratio;
};

struct latencies latency_ratio(struct node *crowded, struct node *alone, struct team *pair,
			       uint64_t round_ns);

void idle_in_libev(struct weft_reactor *reactor, int ms);

/* scale.c: a report with one named figure in each row. */
void begin_measures(const char *test);
void report_measure(const char *what, double value, const char *unit);

/* remote.c. The listening side takes the options of the connecting one. */
void meet_remote(struct bench_options *options, struct team *team, struct node *node);

/* waiting.c */

#define STUCK_SECONDS 20

/* Without giving up the CPU. */
void pause_for(uint64_t ns);
/* One sleep of a plain poll() loop, if the reactor agrees to it. */
void sleep_on_descriptor(struct weft_reactor *reactor, int limit_ms);
void await_on_descriptor(struct node *node, struct weft_completion *done);
/* Round the team, with the blocking calls. */
void pass_token(struct node *node, const struct team *team, uint64_t laps);

void begin_ratios(const char *test, const char *floor_title);
void report_ratio(const char *name, double weft_ns, double floor_ns);

#endif
