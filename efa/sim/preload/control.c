/* The other side of weft_efasim.h. */
#include <stdlib.h>

#include "../weft_efasim.h"
#include "preload.h"

EXPORTED weft_efasim_entry weft_efasim_control;

static int cut(int host, bool is_cut)
{
	struct request request = {REQUEST_CUT, .cut = {(uint16_t)host, is_cut}};
	struct reply reply;

	if (host < 0 || host >= HOSTS_MAX)
		return -EINVAL;
	return network_ask(network_folder(), &request, &reply);
}

static long long count(const char *name)
{
	struct request request = {REQUEST_COUNTS};
	size_t length = strlen(name);
	struct reply reply;
	int err = network_ask(network_folder(), &request, &reply);

	if (err)
		return err;
	for (const char *line = reply.bytes; *line; line += strcspn(line, "\n") + 1)
		if (!strncmp(line, name, length) && line[length] == ' ')
			return strtoll(line + length, NULL, 10);
	/* Only the statuses that have occurred are listed. */
	return strncmp(name, "status-", strlen("status-")) ? -ENOENT : 0;
}

long long weft_efasim_control(enum weft_efasim_action action, int host, const char *name)
{
	struct settings settings;

	if (!network_folder())
		return -ENOSYS;
	switch (action) {
	case WEFT_EFASIM_CUT:
	case WEFT_EFASIM_RESTORE:
		return cut(host, action == WEFT_EFASIM_CUT);
	case WEFT_EFASIM_RELOAD:
		return settings_read(&settings) ? nodes_set_faults(&settings.faults) : -EINVAL;
	case WEFT_EFASIM_COUNT:
		return name ? count(name) : -EINVAL;
	}
	return -EINVAL;
}
