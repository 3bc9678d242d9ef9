/* `weft info`: what works on this host, and the settings. */
#include <getopt.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

#include "bench/node.h"
#include "checks.h"
#include "commands.h"
#include "json.h"

#define COMMAND "weft info"
#define JSON_FORMAT 1
#define NVIDIA "0x10de"
#define DISPLAY_CLASS "0x03"
#define GPUS_MAX 64

static const char usage[] =
	"usage: weft info [--json]\n"
	"\n"
	"Lists the back end, the transports and the settings, checks the host,\n"
	"and says what to change. The status is 1 only if no endpoint can be opened.\n";

struct gpu {
	char address[32];
	char devices[768]; /* Its EFA devices, or why it gets none. */
};

/* All that is found out, before any is printed. */
struct host {
	char error[768]; /* Why no endpoint opens, which leaves the rest empty; or "". */
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_reactor_info backend;
	struct gpu gpus[GPUS_MAX];
	size_t gpu_count;
	struct check checks[CHECK_COUNT];
};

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
static void find_devices(struct gpu *gpu, const char *address)
{
	struct weft_reactor *reactor = NULL;
	struct weft_endpoint *endpoint;
	char settings[128];

	snprintf(gpu->address, sizeof(gpu->address), "%s", address);
	snprintf(settings, sizeof(settings), "transports=efa; efa_device=gpu:%s", address);
	if (weft_reactor_open(NULL, &reactor) ||
	    weft_endpoint_open(reactor, &(struct weft_endpoint_opts){.settings = settings},
			       &endpoint)) {
		snprintf(gpu->devices, sizeof(gpu->devices), "%s", weft_last_error());
	} else {
		const char *detail = efa_transport_of(endpoint).detail;
		bool troubled = strstr(detail, "would open") || strstr(detail, "would not open");
		int length = (int)(troubled ? strlen(detail) : strcspn(detail, "(") - 1);

		snprintf(gpu->devices, sizeof(gpu->devices), "%.*s", length, detail);
	}
	weft_reactor_close(reactor);
}

/* From sysfs, so that it needs no CUDA driver. */
static void find_gpus(struct host *host)
{
	const char *sysfs = getenv("SYSFS_PATH");
	char pattern[PATH_MAX];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/bus/pci/devices/*", sysfs ? sysfs : "/sys");
	size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;

	for (size_t i = 0; i < count && host->gpu_count < GPUS_MAX; i++)
		if (attribute_starts(found.gl_pathv[i], "vendor", NVIDIA) &&
		    attribute_starts(found.gl_pathv[i], "class", DISPLAY_CLASS))
			find_devices(&host->gpus[host->gpu_count++],
				     strrchr(found.gl_pathv[i], '/') + 1);
	globfree(&found);
}

static void examine(struct host *host)
{
	/* A server with the same environment may hold all of WEFT_TCP_PORTS. */
	struct weft_endpoint_opts opts = {.settings = "tcp_ports=auto"};

	if (weft_reactor_open(NULL, &host->reactor) ||
	    weft_reactor_query(host->reactor, &host->backend) ||
	    weft_endpoint_open(host->reactor, &opts, &host->endpoint)) {
		snprintf(host->error, sizeof(host->error), "%s", weft_last_error());
		return;
	}
	if (!efa_transport_of(host->endpoint).refusal)
		find_gpus(host);
	run_checks(host->reactor, host->endpoint, host->checks);
}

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

static void print_host(const struct host *host)
{
	struct weft_transport_info transport;

	printf("\nback end: %s%s%s\n\ntransports:\n", host->backend.backend,
	       *host->backend.backend_reason ? ", because " : "", host->backend.backend_reason);
	for (unsigned i = 0; !weft_transport_query(host->endpoint, i, &transport); i++)
		print_transport(&transport);
	if (host->gpu_count)
		puts("\nEFA devices of each GPU:");
	for (size_t i = 0; i < host->gpu_count; i++)
		say("  gpu:%s  %s", host->gpus[i].address, host->gpus[i].devices);
	puts("\nchecks:");
	for (const struct check *check = host->checks; check < host->checks + CHECK_COUNT;
	     check++) {
		say("  %-12s %-7s %s", check->name, check->verdict, check->finding);
		if (check->advice)
			say("  %-20s %s", "", check->advice);
	}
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

static void print_as_text(const struct host *host)
{
	printf("weft %s\n", weft_version());
	fflush(stdout);
	if (*host->error)
		fprintf(stderr, COMMAND ": %s\n", host->error);
	else
		print_host(host);
	print_settings();
}

static const char *unless_empty(const char *text)
{
	return *text ? text : NULL;
}

static void print_host_as_json(const struct host *host)
{
	struct weft_transport_info transport;

	json_text("backend", host->backend.backend);
	json_text("backend_reason", unless_empty(host->backend.backend_reason));
	json_open("transports", '[');
	for (unsigned i = 0; !weft_transport_query(host->endpoint, i, &transport); i++) {
		json_open(NULL, '{');
		json_text("name", transport.name);
		json_flag("available", !transport.refusal);
		json_text("refusal", transport.refusal);
		json_text("detail", unless_empty(transport.detail));
		json_close('}');
	}
	json_close(']');
	json_open("gpus", '[');
	for (size_t i = 0; i < host->gpu_count; i++) {
		json_open(NULL, '{');
		json_text("address", host->gpus[i].address);
		json_text("efa_devices", host->gpus[i].devices);
		json_close('}');
	}
	json_close(']');
	json_open("checks", '[');
	for (const struct check *check = host->checks; check < host->checks + CHECK_COUNT;
	     check++) {
		json_open(NULL, '{');
		json_text("name", check->name);
		json_text("verdict", check->verdict);
		json_text("finding", check->finding);
		json_text("advice", check->advice);
		json_close('}');
	}
	json_close(']');
}

static void print_as_json(const struct host *host)
{
	struct weft_setting_info setting;

	json_open(NULL, '{');
	json_count("format", JSON_FORMAT);
	json_text("weft", weft_version());
	json_text("error", unless_empty(host->error));
	if (!*host->error)
		print_host_as_json(host);
	json_open("settings", '[');
	for (unsigned i = 0; !weft_setting_query(i, &setting); i++) {
		json_open(NULL, '{');
		json_text("variable", setting.variable);
		json_text("value", setting.value);
		json_text("default", setting.default_value);
		json_text("help", setting.help);
		json_close('}');
	}
	json_close(']');
	json_close('}');
}

int command_info(int argc, char **argv)
{
	static const struct option known[] = {
		{"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
	void (*print)(const struct host *host) = print_as_text;
	static struct host host;

	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		if (option != 'j')
			return option_error(COMMAND, option, argv[optind - 1]);
		print = print_as_json;
	}
	if (optind < argc)
		return usage_error(COMMAND, "unexpected argument \"%s\"", argv[optind]);
	examine(&host);
	print(&host);
	weft_reactor_close(host.reactor);
	return *host.error != '\0';
}
