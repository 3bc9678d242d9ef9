/* `weft ping`: does an endpoint answer, and which way do messages to it go? */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench/node.h"
#include "commands.h"
#include "times.h"

#define COMMAND "weft ping"
#define SPACE " \t\r\n"

#define NS_PER_MS 1000000
/* The library says how far it got once the timeout has passed. This is its time to do so. */
#define VERDICT_MS 100
#define GOODBYE_MS 100

static const char usage[] =
	"usage: weft ping [--timeout TIME] [--key KEY] HOST:PORT\n"
	"       weft ping [--timeout TIME] ADDRESS\n"
	"\n"
	"Connects to an endpoint, and prints the path that messages to it take. It succeeds\n"
	"only if the application there makes progress, and sends that no message.\n"
	"\n"
	"  --key KEY       the listener's key\n"
	"  --timeout TIME  how long to wait, such as 1.5s or 1m (default: " TIMEOUT_VARIABLE ")\n";

struct ping {
	struct node node;
	bool answered;
	struct weft_peer_info info;
};

/* Returns what to call it: an address holds a secret. */
static const char *insert(struct node *node, char *text, const char *key)
{
	struct weft_table *table = weft_endpoint_table(node->endpoint);
	struct weft_address address;

	text += strspn(text, SPACE);
	/* A host may be called weft1 too, but a port is short. */
	if (!strncasecmp(text, "weft", 4) && strlen(text + strcspn(text, ":")) > 32) {
		must(weft_address_parse(text, &address));
		must(weft_table_insert(table, &address, &node->next));
		return "the address";
	}
	must(weft_table_insert_name(table, text, key, &node->next));
	text[strcspn(text, SPACE)] = '\0';
	return text;
}

/* A local link is connected once the kernel has it. Only an arrival is the application's doing. */
static void note_arrival(struct weft_endpoint *endpoint, weft_peer_id peer,
			 enum weft_peer_event event, int status, void *context)
{
	struct ping *ping = context;

	(void)status;
	if (peer == ping->node.next && event == WEFT_PEER_ARRIVED)
		ping->answered = !weft_peer_query(endpoint, peer, &ping->info);
}

static void await_answer(struct ping *ping, uint64_t timeout_ns)
{
	uint64_t deadline_ms = (now_ns() + timeout_ns) / NS_PER_MS + VERDICT_MS;
	int64_t left_ms;

	do {
		left_ms = (int64_t)(deadline_ms - now_ns() / NS_PER_MS);
		must(weft_reactor_wait(ping->node.reactor, left_ms > 0 ? (int)left_ms : 0));
		if (ping->answered)
			return;
		must(weft_peer_query(ping->node.endpoint, ping->node.next, &ping->info));
	} while (left_ms > 0 && ping->info.state != WEFT_PEER_GONE);
}

static void print_path(const char *name, const struct weft_peer_info *info, uint64_t elapsed_ns)
{
	say("%s answers over %s%s%s, connected in %.2f ms", name, info->transport,
	    *info->route ? " at " : "", info->route, (double)elapsed_ns / NS_PER_MS);
	if (info->encryption)
		say("encrypted: %s, %s%s%s", info->encryption, info->cipher,
		    *info->certificate_name ? ", certificate of " : "", info->certificate_name);
	else if (*info->route)
		puts("not encrypted");
	if (*info->reasons)
		printf("on the way: %s\n", info->reasons);
}

/* Did the peer's kernel or device take the call? Once a link has timed out, its reason tells. */
static bool was_accepted(const struct weft_peer_info *info)
{
	bool is_tcp = info->transport && !strcmp(info->transport, "tcp");

	return info->state == WEFT_PEER_CONNECTED || (is_tcp && *info->route) ||
	       strstr(info->reasons, "accepted, and");
}

static _Noreturn void explain_silence(const char *name, const struct weft_peer_info *info,
				      const char *timeout)
{
	bool is_gone = info->state == WEFT_PEER_GONE;
	const char *gap = *info->reasons ? "; " : "";

	if (is_gone && info->status != -EHOSTUNREACH)
		die("%s: %s%s%s", name, weft_strerror(info->status), gap, info->reasons);
	if (was_accepted(info))
		die("%s: its host accepted, but the application did not answer in %s: it is "
		    "stopped, busy or not making progress (run `weft stat PID` there)%s%s",
		    name, timeout, gap, info->reasons);
	die("%s: nothing listens there, or it cannot be reached%s%s", name, gap, info->reasons);
}

static int run_ping(char *target, const char *key)
{
	struct weft_setting_info timeout = timeout_setting();
	struct ping ping = {0};
	struct node *node = &ping.node;
	/* A ping needs no port that other hosts can reach, and a server may hold WEFT_TCP_PORTS. */
	struct weft_endpoint_opts opts = {.settings = "tcp_interfaces=lo; tcp_ports=auto",
					  .on_peer = note_arrival,
					  .context = &ping};
	struct weft_completion unused;

	must(weft_reactor_open(NULL, &node->reactor));
	must(weft_endpoint_open(node->reactor, &opts, &node->endpoint));
	const char *name = insert(node, target, key);
	uint64_t start = now_ns();

	/* A peek connects, and sends the listener's application nothing. */
	weft_peek(node->endpoint, &(struct weft_msg){.peer = node->next}, &unused, NULL);
	await_answer(&ping, timeout.number);
	uint64_t elapsed = now_ns() - start;

	/* Without a goodbye, the peer would take us for dead. */
	weft_endpoint_close(node->endpoint, GOODBYE_MS, NULL);
	weft_reactor_close(node->reactor);
	if (!ping.answered)
		explain_silence(name, &ping.info, timeout.value);
	print_path(name, &ping.info, elapsed);
	return 0;
}

int command_ping(int argc, char **argv)
{
	static const struct option known[] = {{"key", required_argument, NULL, 'k'},
					      {"timeout", required_argument, NULL, 't'},
					      {"help", no_argument, NULL, 'h'},
					      {0}};
	const char *key = NULL;

	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		if (option == 'k')
			key = optarg;
		else if (option != 't')
			return option_error(COMMAND, option, argv[optind - 1]);
		else if (!parse_time_option(COMMAND, "--timeout", optarg))
			return EXIT_USAGE;
	}
	if (optind != argc - 1)
		return usage_error(COMMAND, "it needs one HOST:PORT or one address");
	return run_ping(argv[optind], key);
}
