#include "history.h"

#include <stdio.h>

#define LINES_KEPT 2048
#define LINES_SHOWN 60

static char lines[LINES_KEPT][200];
static uint64_t line_count, episode, action, state;

void history_begin(uint64_t seed)
{
	episode = seed;
	history_next_action();
}

void history_next_action(void)
{
	state = episode << 20 ^ action++;
	state = below(UINT64_MAX);
}

uint64_t moment(void)
{
	static uint64_t last;

	return ++last;
}

uint64_t below(uint64_t limit)
{
	return random_below(&state, limit);
}

void record(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(lines[line_count++ % LINES_KEPT], sizeof(lines[0]), format, arguments);
	va_end(arguments);
}

void print_history(void)
{
	uint64_t shown = getenv("TEST_EPISODE") ? LINES_KEPT : LINES_SHOWN;

	for (uint64_t i = line_count > shown ? line_count - shown : 0; i < line_count; i++)
		fprintf(stderr, "%6llu  %s\n", (unsigned long long)i, lines[i % LINES_KEPT]);
}

void fail_episode(const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	print_history();
	fprintf(stderr, "broken: %s [TEST_EPISODE=%llu]\n", text, (unsigned long long)episode);
	_exit(1);
}

const char *status_name(int status)
{
	return strerror(-status);
}
