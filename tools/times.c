#include "times.h"

#include <stdlib.h>
#include <string.h>

#include "bench/node.h"
#include "commands.h"

struct weft_setting_info timeout_setting(void)
{
	struct weft_setting_info setting;

	for (unsigned i = 0; !must(weft_setting_query(i, &setting)); i++)
		if (!strcmp(setting.variable, TIMEOUT_VARIABLE))
			break;
	return setting;
}

uint64_t parse_time_option(const char *command, const char *option, const char *text)
{
	bool is_set = text[strspn(text, " \t\r\n")] && !setenv(TIMEOUT_VARIABLE, text, 1);
	uint64_t ns = is_set ? timeout_setting().number : 0;

	if (!ns)
		usage_error(command, "%s: \"%s\" is not a time from 1ms to 24h, such as 1.5s or 1m",
			    option, text);
	return ns;
}
