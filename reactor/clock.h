/* The monotonic clock, and a counter that says cheaply whether it is worth reading. */
#ifndef WEFT_REACTOR_CLOCK_H
#define WEFT_REACTOR_CLOCK_H

#include <limits.h>
#include <time.h>

#include "core/base/base.h"

static inline uint64_t weft_clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec weft_timespec(uint64_t ns)
{
	return (struct timespec){(time_t)(ns / WEFT_SECOND), (long)(ns % WEFT_SECOND)};
}

/* A negative timeout is for ever. */
static inline uint64_t weft_deadline_in(int timeout_ms)
{
	if (timeout_ms <= 0)
		return timeout_ms ? WEFT_NEVER : 0;
	return weft_clock_now() + (uint64_t)timeout_ms * WEFT_MS;
}

/* A timeout for poll(), rounded up. */
static inline int weft_timeout_until(uint64_t deadline, uint64_t now)
{
	if (deadline == WEFT_NEVER)
		return -1;
	return deadline <= now ? 0 : (int)weft_min((deadline - now - 1) / WEFT_MS + 1, INT_MAX);
}

#if defined(__x86_64__)

static inline uint64_t weft_ticks(void)
{
	return __builtin_ia32_rdtsc();
}

/* A few microseconds, at any clock rate that exists. */
static inline uint64_t weft_ticks_stride(void)
{
	return 8192;
}

#elif defined(__aarch64__)

static inline uint64_t weft_ticks(void)
{
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

static inline uint64_t weft_ticks_stride(void)
{
	uint64_t hertz;

	__asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hertz));
	return hertz >> 18;
}

#else
#error "weft runs on x86-64 and aarch64"
#endif

#endif
