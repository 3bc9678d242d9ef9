/* Results as a table that grows row by row, or as JSON. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>
#include <stddef.h>

struct column {
	const char *key; /* In JSON. */
	const char *title;
	int decimals; /* Negative for text. */
};

struct cell {
	double number;
	const char *text;
};

#define TEXT (-1)

void report_use_json(void);
/* Every table from here on says so. */
void report_simulated(void);
/* @columns ends with an entry that has no key, and must last until report_end(). */
void report_begin(const char *test, bool verified, const struct column *columns);
/* A further table. In JSON its rows are under @key, beside "rows". */
void report_next(const char *key, const char *title, const struct column *columns);
void report_row(const struct cell *cells);
void report_end(void);

#endif
