/* `weft info`: what works on this host, and the settings. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#include "bench/node.h"
#include "commands.h"

#define NVIDIA "0x10de"
#define DISPLAY_CLASS "0x03"

/* EFA's detail ends with why those devices were chosen, which gets a line of its own. */
static void print_transport(const struct weft_transport_info *transport)
{
	const char *why = transport->refusal ? NULL : strstr(transport->detail, "); ");

	if (transport->refusal)
		printf("  %-5s unavailable: %s\n", transport->name, transport->refusal);
	else if (why)
		printf("  %-5s available: %.*s\n%19s%s\n", transport->name,
		       (int)(why + 1 - transport->detail), transport->detail, "", why + 3);
	else
		printf("  %-5s available%s%s\n", transport->name, *transport->detail ? ": " : "",
		       transport->detail);
}

static bool attribute_starts(const char *folder, const char *name, const char *start)
{
	char path[PATH_MAX], text[32];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	FILE *file = fopen(path, "re");
	bool found = file && fgets(text, sizeof(text), file);

	if (file)
		fclose(file);
	return found && !strncmp(text, start, strlen(start));
}

/* By opening an endpoint on them, so that a device that does not work shows too. */
static void print_devices_of_gpu(const char *address)
{
	struct weft_reactor *reactor = NULL;
	struct weft_endpoint *endpoint;
	char settings[128];

	snprintf(settings, sizeof(settings), "transports=efa; efa_device=gpu:%s", address);
	if (weft_reactor_open(NULL, &reactor) ||
	    weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.settings = settings},
			       &endpoint)) {
		say("  gpu:%s  %s", address, weft_last_error());
	} else {
		const char *detail = efa_transport_of(endpoint).detail;
		bool troubled = strstr(detail, "would open") || strstr(detail, "would not open");
		int length = troubled ? INT_MAX : (int)strcspn(detail, "(") - 1;

		say("  gpu:%s  %.*s", address, length, detail);
	}
	weft_reactor_close(reactor);
}

/* From sysfs, so that it needs no CUDA driver. */
static void print_devices_of_gpus(void)
{
	const char *sysfs = getenv("SYSFS_PATH");
	char pattern[PATH_MAX];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/bus/pci/devices/*", sysfs ? sysfs : "/sys");
	size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

	for (size_t i = 0, gpus = 0; i < count; i++) {
		if (!attribute_starts(found.gl_pathv[i], "vendor", NVIDIA) ||
		    !attribute_starts(found.gl_pathv[i], "class", DISPLAY_CLASS))
			continue;
		if (!gpus++)
			puts("\nEFA devices of each GPU:");
		print_devices_of_gpu(strrchr(found.gl_pathv[i], '/') + 1);
	}
	globfree(&found);
}

static int print_host(void)
{
	struct weft_reactor *reactor = NULL;
	struct weft_endpoint *endpoint;
	struct weft_reactor_info info;
	struct weft_transport_info transport;

	if (weft_reactor_open(NULL, &reactor) || weft_reactor_query(reactor, &info) ||
	    weft_endpoint_open(reactor, NULL, &endpoint)) {
		fflush(stdout);
		fprintf(stderr, "weft info: %s\n", weft_last_error());
		weft_reactor_close(reactor);
		return 1;
	}
	printf("\nback end: %s%s%s\n\ntransports:\n", info.backend,
	       *info.backend_reason ? ", because " : "", info.backend_reason);
	for (unsigned i = 0; !weft_transport_query(endpoint, i, &transport); i++)
		print_transport(&transport);
	if (!efa_transport_of(endpoint).refusal)
		print_devices_of_gpus();
	print_checks(reactor, endpoint);
	weft_reactor_close(reactor);
	return 0;
}

static void print_settings(void)
{
	struct weft_setting_info setting;

	puts("\nsettings:");
	for (unsigned i = 0; !weft_setting_query(i, &setting); i++) {
		if (strcmp(setting.value, setting.default_value) != 0)
			say("  %s=%s (default %s)", setting.variable, setting.value,
			    setting.default_value);
		else
			say("  %s=%s", setting.variable, setting.value);
		say("      %s", setting.help);
	}
}

int command_info(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "--help")) {
		puts("usage: weft info\n\nLists the back end, the transports and the settings, "
		     "checks the host,\n"
		     "and says what to change. The status is 1 only if no endpoint can be opened.");
		return 0;
	}
	if (argc > 1)
		return usage_error("weft info", "unexpected argument \"%s\"", argv[1]);
	printf("weft %s\n", weft_version());
	int status = print_host();

	print_settings();
	return status;
}
