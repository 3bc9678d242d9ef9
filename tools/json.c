#include "json.h"

#include <inttypes.h>
#include <math.h>

static int depth;
static bool needs_comma;

static void begin_value(const char *key)
{
	if (needs_comma)
		fputs(", ", stdout);
	if (key)
		printf("\"%s\": ", key);
	needs_comma = true;
}

void json_open(const char *key, char bracket)
{
	begin_value(key);
	putchar(bracket);
	needs_comma = false;
	depth++;
}

void json_close(char bracket)
{
	putchar(bracket);
	needs_comma = --depth > 0;
	if (!depth)
		putchar('\n');
}

void json_text(const char *key, const char *text)
{
	begin_value(key);
	if (text)
		print_json_text(text);
	else
		fputs("null", stdout);
}

void json_real(const char *key, double number)
{
	begin_value(key);
	if (isfinite(number))
		printf("%.3f", number);
	else
		fputs("null", stdout);
}

void json_count(const char *key, uint64_t count)
{
	begin_value(key);
	printf("%" PRIu64, count);
}

void json_flag(const char *key, bool flag)
{
	begin_value(key);
	fputs(flag ? "true" : "false", stdout);
}
