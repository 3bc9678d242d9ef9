/*
 * The traffic patterns, written once for every library. They are inlined into each library's
 * driver, so that none pays for an indirect call.
 */
#ifndef BENCH_PATTERNS_H
#define BENCH_PATTERNS_H

#include <stdlib.h>

#include "team.h"

#define WINDOW 64
#define DATA_TAG 1
#define REPLY_TAG 2
#define FIRST_MATCH_TAG 16

struct driver {
	/* These two start an operation with the other process. */
	void (*send)(const void *buffer, size_t length, uint64_t tag);
	void (*receive)(void *buffer, size_t length, uint64_t tag);
	/* Waits for all that were started. */
	void (*finish)(void);
	/* For their patterns only. Each is one access to the other process's word, and its wait. */
	void (*write_and_flush)(const uint64_t *value);
	uint64_t (*fetch_add)(void);
};

enum pattern {
	PING_PONG,
	/* In these two each side has one buffer that it fills, and one that it checks. */
	HALO,   /* Both sides exchange at once. */
	RELAY,  /* A round trip of blocking sends and receives. */
	STREAM, /* Windows of sends from one buffer, with an empty reply to each window. */
	/* One access at a time, while the target polls. */
	WRITE_AND_FLUSH,
	FETCH_ADD,
	/* The job's size is how many receives or messages wait. The last is matched first. */
	MATCH_POSTED,
	MATCH_UNEXPECTED
};

static inline bool is_access(enum pattern pattern)
{
	return pattern == WRITE_AND_FLUSH || pattern == FETCH_ADD;
}

/* A library's own allocator. NULL stands for malloc(). */
struct memory {
	void *(*allocate)(size_t size);
	void (*release)(void *start);
};

/* Every page has been touched. */
void *allocate_from(const struct memory *memory, size_t size);
void release_to(const struct memory *memory, void *start);

struct job {
	enum pattern pattern;
	size_t size;
	uint64_t duration_ns;
	bool verify; /* Write every byte before it is sent, and check it afterwards. */
	const struct memory *memory;
};

/* Valid in rank 0. */
struct result {
	double mean_ns; /* For each message: half a round trip, an exchange, or its share of a
			   window. */
	double median_ns;
	double p99_ns;
};

struct run {
	const struct job *job;
	int rank;
	size_t window;
	size_t stride; /* Between the buffers of a window; 0 unless each message is checked. */
	char *out;
	char *in;
	uint64_t sent;
	uint64_t received;
	double *samples;
};

void run_begin(struct run *run, const struct job *job, int rank);
void run_fill(struct run *run, char *buffer);
void run_check(struct run *run, const char *buffer);
/* How many rounds fill the job's time, given how long some took. */
uint64_t run_plan(struct run *run, struct team *team, uint64_t rounds, uint64_t elapsed_ns);
struct result run_end(struct run *run, uint64_t rounds, uint64_t elapsed_ns);

#define PATTERN static inline __attribute__((always_inline))

PATTERN void send_all(const struct driver *driver, struct run *run, size_t count)
{
	size_t size = run->job->size, stride = run->stride;
	bool verify = run->job->verify;

	for (char *buffer = run->out; count--; buffer += stride) {
		if (verify)
			run_fill(run, buffer);
		driver->send(buffer, size, DATA_TAG);
	}
}

PATTERN void receive_all(const struct driver *driver, struct run *run, size_t count)
{
	size_t size = run->job->size, stride = run->stride;
	char *buffer = run->in;

	for (size_t slot = 0; slot < count; slot++, buffer += stride)
		driver->receive(buffer, size, DATA_TAG);
	driver->finish();
	for (size_t slot = 0; run->job->verify && slot < count; slot++)
		run_check(run, run->in + slot * stride);
}

PATTERN void ping_pong(const struct driver *driver, struct run *run, uint64_t rounds)
{
	uint64_t before = 0;

	for (uint64_t round = 0; round < rounds; round++) {
		if (run->rank)
			receive_all(driver, run, 1);
		send_all(driver, run, 1);
		if (run->rank)
			continue;
		/* The clock is read while the message is on its way, where that costs nothing. */
		if (run->samples) {
			uint64_t now = now_ns();

			run->samples[round] = (double)(now - before) / 2;
			before = now;
		}
		receive_all(driver, run, 1);
	}
	driver->finish();
}

PATTERN void halo(const struct driver *driver, struct run *run, uint64_t rounds)
{
	while (rounds--) {
		driver->receive(run->in, run->job->size, DATA_TAG);
		run_fill(run, run->out);
		driver->send(run->out, run->job->size, DATA_TAG);
		driver->finish();
		run_check(run, run->in);
	}
}

PATTERN void relay(const struct driver *driver, struct run *run, uint64_t rounds)
{
	for (uint64_t hop = 0; hop < 2 * rounds; hop++) {
		if (hop % 2 == (uint64_t)run->rank) {
			run_fill(run, run->out);
			driver->send(run->out, run->job->size, DATA_TAG);
			driver->finish();
		} else {
			driver->receive(run->in, run->job->size, DATA_TAG);
			driver->finish();
			run_check(run, run->in);
		}
	}
}

PATTERN void stream(const struct driver *driver, struct run *run, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		if (run->rank) {
			receive_all(driver, run, run->window);
			driver->send(run->out, 0, REPLY_TAG);
			continue;
		}
		send_all(driver, run, run->window);
		driver->receive(run->in, 0, REPLY_TAG);
		driver->finish();
	}
	driver->finish();
}

PATTERN void access_word(const struct driver *driver, struct run *run, uint64_t rounds)
{
	uint64_t count = run->rank ? 0 : rounds * run->window;

	if (run->job->pattern == WRITE_AND_FLUSH) {
		for (uint64_t value = 0; value < count; value++)
			driver->write_and_flush(&value);
	} else if (count) {
		uint64_t first = driver->fetch_add();

		for (uint64_t added = 1; added < count; added++)
			if (driver->fetch_add() != first + added)
				die("a fetch-add gave a wrong value");
	}
	if (run->rank)
		driver->receive(run->in, 0, REPLY_TAG);
	else
		driver->send(run->out, 0, REPLY_TAG);
	driver->finish();
}

PATTERN void run_rounds(const struct driver *driver, struct run *run, uint64_t rounds)
{
	if (run->job->pattern == PING_PONG)
		ping_pong(driver, run, rounds);
	else if (run->job->pattern == HALO)
		halo(driver, run, rounds);
	else if (run->job->pattern == RELAY)
		relay(driver, run, rounds);
	else if (run->job->pattern == STREAM)
		stream(driver, run, rounds);
	else if (driver->fetch_add)
		access_word(driver, run, rounds);
}

/* Rank 0 receives. The time includes the queueing, since libraries index at different moments. */
PATTERN uint64_t match_once(const struct driver *driver, int rank, const struct job *job)
{
	static uint64_t word;
	bool posted = job->pattern == MATCH_POSTED;
	uint64_t start = now_ns();

	if (rank && posted) {
		driver->receive(&word, 0, REPLY_TAG);
		driver->finish();
	}
	for (size_t i = 0; rank && i < job->size; i++) {
		driver->send(&word, sizeof(word),
			     FIRST_MATCH_TAG + (posted ? job->size - 1 - i : i));
		if (i % WINDOW == 0)
			driver->finish();
	}
	for (size_t i = 0; !rank && posted && i < job->size; i++)
		driver->receive(&word, sizeof(word), FIRST_MATCH_TAG + i);
	if (posted ? !rank : rank)
		driver->send(&word, 0, REPLY_TAG);
	if (!rank && !posted) {
		driver->receive(&word, 0, REPLY_TAG);
		driver->finish();
	}
	for (size_t i = job->size; !rank && !posted && i--;) {
		driver->receive(&word, sizeof(word), FIRST_MATCH_TAG + i);
		if (i % WINDOW == 0)
			driver->finish();
	}
	driver->finish();
	return now_ns() - start;
}

/* Both processes call this. Ever longer trials warm up, and size the one that counts. */
PATTERN struct result run_job(const struct driver *driver, struct team *team, const struct job *job)
{
	struct run run;
	uint64_t rounds = 1;

	if (job->pattern >= MATCH_POSTED) {
		match_once(driver, team->rank, job);
		team_barrier(team);
		return (struct result){(double)match_once(driver, team->rank, job) /
				       (double)job->size};
	}
	run_begin(&run, job, team->rank);
	for (;;) {
		/* Untimed: it connects, and waits for the other process to wake. */
		run_rounds(driver, &run, 1);
		uint64_t start = now_ns();

		run_rounds(driver, &run, rounds);
		uint64_t elapsed = now_ns() - start;

		if (run.samples)
			return run_end(&run, rounds, elapsed);
		rounds = run_plan(&run, team, rounds, elapsed);
	}
}

#endif
