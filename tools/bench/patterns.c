#include "patterns.h"

#include <string.h>

/* A window is shortened rather than move more than this. */
#define WINDOW_BYTES ((size_t)256 << 20)
#define ROUNDS_MIN 3
#define ROUNDS_MAX 4000000

void *allocate_from(const struct memory *memory, size_t size)
{
	return memory ? memset(memory->allocate(size), 0x5a, size) : allocate(size);
}

void release_to(const struct memory *memory, void *start)
{
	if (memory)
		memory->release(start);
	else
		free(start);
}

void run_begin(struct run *run, const struct job *job, int rank)
{
	*run = (struct run){.job = job, .rank = rank, .window = 1};
	if (job->pattern >= STREAM)
		for (run->window = WINDOW;
		     run->window > 1 && run->window * job->size > WINDOW_BYTES;)
			run->window /= 2;
	run->stride = job->verify ? job->size : 0;
	run->out = allocate_from(job->memory, job->size + (run->window - 1) * run->stride);
	run->in = allocate_from(job->memory, job->size + (run->window - 1) * run->stride);
}

/* Two at a time, so that filling and checking cost as little as in a tuned application. */
typedef uint64_t words __attribute__((vector_size(16)));

/* Every word of every message differs, so that stale and misplaced data both show. */
#define WORD_STEP 0xd1b54a32d192ed03

static words first_words(int sender, uint64_t message)
{
	uint64_t first = (2 * message + (uint64_t)sender + 1) * 0x9e3779b97f4a7c15;

	return (words){first, first + WORD_STEP};
}

void run_fill(struct run *run, char *buffer)
{
	size_t size = run->job->size, whole = size - size % sizeof(words);
	words next = first_words(run->rank, run->sent++);

#pragma GCC unroll 4
	for (size_t at = 0; at < whole; at += sizeof(next), next += 2 * WORD_STEP)
		memcpy(buffer + at, &next, sizeof(next));
	memcpy(buffer + whole, (words[]){next}, size - whole);
}

void run_check(struct run *run, const char *buffer)
{
	size_t size = run->job->size, whole = size - size % sizeof(words);
	words next = first_words(!run->rank, run->received++), found, wrong = {0};

#pragma GCC unroll 4
	for (size_t at = 0; at < whole; at += sizeof(next), next += 2 * WORD_STEP) {
		memcpy(&found, buffer + at, sizeof(found));
		wrong |= found ^ next;
	}
	if (wrong[0] || wrong[1] || memcmp(buffer + whole, (words[]){next}, size - whole) != 0)
		die("wrong data in a message of %zu bytes", size);
}

uint64_t run_plan(struct run *run, struct team *team, uint64_t rounds, uint64_t elapsed_ns)
{
	elapsed_ns = team_agree(team, elapsed_ns + 1);
	if (elapsed_ns < run->job->duration_ns / 8)
		return rounds * 4;
	rounds = rounds * run->job->duration_ns / elapsed_ns;
	rounds = rounds < ROUNDS_MIN ? ROUNDS_MIN : rounds > ROUNDS_MAX ? ROUNDS_MAX : rounds;
	run->samples = allocate(rounds * sizeof(*run->samples));
	return rounds;
}

struct result run_end(struct run *run, uint64_t rounds, uint64_t elapsed_ns)
{
	bool ping_pong = run->job->pattern == PING_PONG;
	size_t messages = ping_pong || run->job->pattern == RELAY ? 2 : run->window;
	struct result result = {.mean_ns = (double)elapsed_ns / (double)(rounds * messages)};

	/* The first sample has nothing before it. */
	if (ping_pong && !run->rank) {
		result.median_ns = quantile(run->samples + 1, rounds - 1, 0.5);
		result.p99_ns = quantile(run->samples + 1, rounds - 1, 0.99);
	}
	free(run->samples);
	release_to(run->job->memory, run->out);
	release_to(run->job->memory, run->in);
	return result;
}
