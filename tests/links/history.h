/* An episode's random choices, and the record of what it did, which a failure prints. */
#ifndef TESTS_LINKS_HISTORY_H
#define TESTS_LINKS_HISTORY_H

#include "test.h"

void history_begin(uint64_t seed);
/* Each action draws from a sequence of its own, so one that goes otherwise changes no later one. */
void history_next_action(void);
/* A number that is above all earlier ones, to tell what came first. */
uint64_t moment(void);

uint64_t below(uint64_t limit);

static inline bool one_in(uint64_t odds)
{
	return !below(odds);
}

#define ONE_OF(...) ((const int64_t[]){__VA_ARGS__}[below(sizeof((int64_t[]){__VA_ARGS__}) / 8)])

void record(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_history(void);
_Noreturn void fail_episode(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define insist(condition, ...) ((condition) ? (void)0 : fail_episode(__VA_ARGS__))

/* Such as "Protocol error". */
const char *status_name(int status);

#endif
