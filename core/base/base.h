/* Small helpers that every file uses. */
#ifndef WEFT_CORE_BASE_BASE_H
#define WEFT_CORE_BASE_BASE_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "weft_types.h"

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#define WEFT_INLINE static inline __attribute__((always_inline))
#define WEFT_NOINLINE __attribute__((noinline))
#define WEFT_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define WEFT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define weft_container_of(pointer, type, member)                                                   \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define WEFT_CACHE_LINE 64
#define WEFT_KIB ((size_t)1024)
#define WEFT_MIB (1024 * WEFT_KIB)
#define WEFT_US UINT64_C(1000)
#define WEFT_MS (1000 * WEFT_US)
#define WEFT_SECOND (1000 * WEFT_MS)
#define WEFT_NEVER UINT64_MAX

static inline uint64_t weft_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t weft_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* Do @length bytes at @offset lie within @size? No sum can wrap. */
static inline bool weft_within(uint64_t size, uint64_t offset, uint64_t length)
{
	return offset <= size && length <= size - offset;
}

/* @unit is a power of two. */
static inline uint64_t weft_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/* A wait that begins with its first check, at which *@deadline is 0. */
static inline bool weft_wait_is_over(uint64_t *deadline, uint64_t now, uint64_t duration)
{
	if (!*deadline)
		*deadline = now + duration;
	return now >= *deadline;
}

/* Tells threads apart, as pthread_self() does, without a call. */
WEFT_INLINE const void *weft_this_thread(void)
{
#ifdef __x86_64__
	const void *thread;

	/* The built-in below needs gcc 11 on this processor. */
	__asm__("mov %%fs:0, %0" : "=r"(thread));
	return thread;
#else
	return __builtin_thread_pointer();
#endif
}

WEFT_INLINE void weft_store_load_fence(void)
{
#ifdef __x86_64__
	/* Some compilers would use mfence, which is several times slower. */
	__asm__ volatile("lock orq $0, -8(%%rsp)" ::: "memory", "cc");
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

WEFT_INLINE void weft_load_load_fence(void)
{
#ifdef __x86_64__
	/* The processor keeps that order, and gcc's ThreadSanitizer refuses a thread fence. */
	atomic_signal_fence(memory_order_acquire);
#else
	atomic_thread_fence(memory_order_acquire);
#endif
}

/* Every input bit reaches the low bits of the result. */
static inline uint64_t weft_mix(uint64_t value)
{
	__extension__ unsigned __int128 product = value;

	product *= UINT64_C(0x9e3779b97f4a7c15);
	return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

#endif
