/* What holds weft back on this host, and what to change. */
#ifndef TOOLS_CHECKS_H
#define TOOLS_CHECKS_H

#include <weft.h>

#define CHECK_COUNT 6

struct check {
	const char *name;
	const char *verdict; /* "ok", "change", "absent" or "unknown". */
	char finding[768];
	const char *advice; /* Or NULL. */
};

void run_checks(struct weft_reactor *reactor, struct weft_endpoint *endpoint,
		struct check checks[CHECK_COUNT]);

#endif
