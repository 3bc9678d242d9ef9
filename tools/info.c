/* `weft info`: what works on this host, and the settings. */
#include <stdio.h>
#include <string.h>
#include <weft.h>

#include "bench/team.h"
#include "commands.h"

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
		printf("  %-5s %s%s%s\n", transport.name,
		       transport.refusal ? "unavailable" : "available",
		       transport.refusal || *transport.detail ? ": " : "",
		       transport.refusal ? transport.refusal : transport.detail);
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
