#include "report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <weft.h>

#include "../json.h"

#define JSON_FORMAT 1
#define NUMBER_WIDTH 10
#define TEXT_WIDTH 22

static bool json, simulated;
static const struct column *table;
static size_t rows;

void report_use_json(void)
{
	json = true;
}

void report_simulated(void)
{
	simulated = true;
}

/* Negative, to align text to the left; nothing pads the end of a line. */
static int width_of(const struct column *column)
{
	int title = (int)strlen(column->title);

	if (column->decimals == TEXT)
		return column[1].key ? -TEXT_WIDTH : 0;
	return title > NUMBER_WIDTH ? title : NUMBER_WIDTH;
}

static void print_titles(void)
{
	if (simulated)
		puts("SIMULATED: this ran on the software device, and says nothing of hardware.");
	for (const struct column *column = table; column->key; column++)
		printf("%*s%s", width_of(column), column->title, column[1].key ? "  " : "\n");
	fflush(stdout);
}

void report_begin(const char *test, bool verified, const struct column *columns)
{
	table = columns;
	rows = 0;
	if (json) {
		printf("{\"format\": %d, \"weft\": \"%s\", \"test\": \"%s\", \"verified\": %s, "
		       "%s\"rows\": [",
		       JSON_FORMAT, weft_version(), test, verified ? "true" : "false",
		       simulated ? "\"simulated\": true, " : "");
		return;
	}
	if (verified)
		puts("Every byte is written and checked, which the times include.");
	print_titles();
}

void report_next(const char *key, const char *title, const struct column *columns)
{
	table = columns;
	rows = 0;
	if (json) {
		printf("\n], \"%s\": [", key);
		return;
	}
	printf("\n%s\n", title);
	print_titles();
}

void report_row(const struct cell *cell)
{
	if (json)
		printf("%s\n  {", rows++ ? "," : "");
	for (const struct column *column = table; column->key; column++, cell++) {
		int width = json ? 0 : width_of(column);

		if (json)
			printf("\"%s\": ", column->key);
		if (column->decimals != TEXT && json && !isfinite(cell->number))
			fputs("null", stdout);
		else if (column->decimals != TEXT)
			printf("%*.*f", width, column->decimals, cell->number);
		else if (json)
			print_json_text(cell->text);
		else
			printf("%*s", width, cell->text);
		if (json)
			fputs(column[1].key ? ", " : "}", stdout);
		else
			fputs(column[1].key ? "  " : "\n", stdout);
	}
	fflush(stdout);
}

void report_end(void)
{
	/* A listener reports nothing. */
	if (json && table)
		puts("\n]}");
}
