/*
 * Tests register themselves, and run under cmocka. An argument to the program is a pattern for
 * their names, and must match at least one.
 */
#ifndef TESTS_TEST_H
#define TESTS_TEST_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <weft.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) ||                               \
	__has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define MS UINT64_C(1000000)

void test_register(const char *name, CMUnitTestFunction run);

#define TEST(name)                                                                                 \
	static void name(void **state __attribute__((unused)));                                    \
	__attribute__((constructor)) static void register_##name(void)                             \
	{                                                                                          \
		test_register(#name, name);                                                        \
	}                                                                                          \
	static void name(void **state __attribute__((unused)))

_Noreturn void test_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Unlike cmocka's own, these tell the static analyser that a failure does not return. */
#define check(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define check_equal(a, b) check_equal_at((long long)(a), (long long)(b), #a, __FILE__, __LINE__)
#define check_ok(call) check_equal(call, 0)
#define check_text(a, b) check_text_at(a, b, true, __FILE__, __LINE__)
#define check_mentions(text, part) check_text_at(text, part, false, __FILE__, __LINE__)
/* The call is refused, with a message that names the cause. */
#define check_refused(call, code, cause)                                                           \
	(check_equal(call, code), check_mentions(weft_last_error(), cause))

static inline void check_equal_at(long long got, long long wanted, const char *what,
				  const char *file, int line)
{
	if (got != wanted)
		test_fail(file, line, "%s is %lld, not %lld (last error: %s)", what, got, wanted,
			  weft_last_error());
}

void check_text_at(const char *text, const char *wanted, bool whole, const char *file, int line);

/* A failure in a forked child ends that child. */
void test_become_child(void);

/* The seed is fixed, unless TEST_SEED gives another. */
uint64_t test_seed(void);
/* @quick, or @full under `./dev soak`, which sets TEST_SOAK. */
uint64_t test_scale(uint64_t quick, uint64_t full);
uint64_t random_below(uint64_t *state, uint64_t limit);

/* Bytes that depend on @seed and on their position. Each buffer has a guard byte behind it. */
void *patterned(size_t size, uint64_t seed);
void *blank(size_t size);
void fill_pattern(void *buffer, size_t size, uint64_t seed);
bool has_pattern(const void *buffer, size_t size, uint64_t seed);
bool is_blank(const void *buffer, size_t size);

/* Sets the checksum as docs/wire-formats.md has it, and not by the library's code. */
void seal_address(struct weft_address *address);

int entries_in(const char *path);
int open_descriptors(void);
bool is_readable(int fd, int timeout_ms);
/* From here on, this process's @system_call fails with @code. */
void refuse_system_call(int system_call, int code);

#endif
