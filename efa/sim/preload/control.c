/* The other side of weft_efasim.h. */
#include <stdio.h>
#include <stdlib.h>

#include "../weft_efasim.h"
#include "preload.h"

EXPORTED weft_efasim_entry weft_efasim_control;
EXPORTED weft_efasim_device_entry weft_efasim_control_device;

static int cut(int host, bool is_cut)
{
	struct request request = {REQUEST_CUT, .cut = {(uint16_t)host, is_cut}};
	struct reply reply;

	if (host < 0 || host >= HOSTS_MAX)
		return -EINVAL;
	return network_ask(network_folder(), &request, &reply);
}

/* @text is "HOST:DEVICE". */
static bool ask_of_device(struct request *request, const char *text)
{
	char copy[SETTING_NAME_MAX], *rest = copy;
	uint64_t host, device;

	snprintf(copy, sizeof(copy), "%s", text);
	if (!parse_number(strsep(&rest, ":"), 0, HOSTS_MAX - 1, &host) || !rest ||
	    !parse_number(rest, 0, DEVICES_MAX - 1, &device))
		return false;
	request->kind = REQUEST_DEVICE_COUNTS;
	request->device.host = (uint16_t)host;
	request->device.index = (uint8_t)device;
	return true;
}

static long long count(const char *name)
{
	struct request request = {REQUEST_COUNTS};
	size_t length = strcspn(name, ":");
	struct reply reply;
	int err;

	if (name[length] && !ask_of_device(&request, name + length + 1))
		return -EINVAL;
	err = network_ask(network_folder(), &request, &reply);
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
	default:
		return -EINVAL;
	}
}

int weft_efasim_control_device(enum weft_efasim_action action, int host, int device)
{
	struct request request = {REQUEST_HEALTH, .device = {(uint16_t)host, (uint8_t)device}};
	struct reply reply;

	if (!network_folder())
		return -ENOSYS;
	if (host < 0 || host >= HOSTS_MAX || device < 0 || device >= DEVICES_MAX)
		return -EINVAL;
	if (action == WEFT_EFASIM_FAIL_DEVICE)
		request.device.health = HEALTH_SILENT;
	else if (action == WEFT_EFASIM_BREAK_DEVICE)
		request.device.health = HEALTH_BROKEN;
	else if (action != WEFT_EFASIM_RESTORE_DEVICE)
		return -EINVAL;
	return network_ask(network_folder(), &request, &reply);
}
