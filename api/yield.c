/* Giving the core away when polls stay empty. */
#include <sched.h>
#include <sys/resource.h>

#include "api/call.h"

#define POLLS_PER_YIELD_MIN 32
#define POLLS_PER_YIELD_MAX 16384

/*
 * A poll that finds something does not restart the count: where polls are slow, one could come with
 * every time slice, and no yield ever would.
 */
static _Thread_local struct {
	unsigned polls_left;
	unsigned polls_per_yield;
	long switches; /* Involuntary ones, at the last yield. */
} backoff = {POLLS_PER_YIELD_MAX, POLLS_PER_YIELD_MAX};

/* Yields come sooner while somebody takes the core, and ever later while nobody does. */
static WEFT_NOINLINE void yield(void)
{
	struct rusage usage = {0};

	sched_yield();
	getrusage(RUSAGE_THREAD, &usage);
	unsigned polls = usage.ru_nivcsw == backoff.switches ? 2 * backoff.polls_per_yield
							     : backoff.polls_per_yield / 4;

	backoff.switches = usage.ru_nivcsw;
	backoff.polls_per_yield =
		(unsigned)weft_min(weft_max(polls, POLLS_PER_YIELD_MIN), POLLS_PER_YIELD_MAX);
	backoff.polls_left = backoff.polls_per_yield;
}

void weft_yield(void)
{
	if (unlikely(!--backoff.polls_left))
		yield();
}
