/* `weft ping`: does an endpoint answer, and which way do messages to it go? */
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "bench/node.h"
#include "commands.h"

#define COMMAND "weft ping"
#define SPACE " \t\r\n"

static const char usage[] =
	"usage: weft ping [--key KEY] HOST:PORT\n"
	"       weft ping ADDRESS\n"
	"\n"
	"Connects to an endpoint and prints the path that messages to it take.\n"
	"It tries for as long as WEFT_CONNECT_TIMEOUT says.\n";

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

static int ping(char *target, const char *key)
{
	struct weft_completion unused;
	struct weft_peer_info info;
	struct node node;

	/* A ping needs no port that other hosts can reach. */
	node_open_alone(&node, "tcp_interfaces=lo");
	const char *name = insert(&node, target, key);
	uint64_t start = now_ns();

	/* A peek connects, and sends the listener's application nothing. */
	weft_peek(node.endpoint, &(struct weft_msg){.peer = node.next}, &unused, NULL);
	do {
		must(weft_reactor_wait(node.reactor, -1));
		must(weft_peer_query(node.endpoint, node.next, &info));
	} while (info.state == WEFT_PEER_CONNECTING);
	if (info.state != WEFT_PEER_CONNECTED)
		die("%s: %s; %s", name, weft_strerror(info.status), info.reasons);
	say("%s answers over %s%s%s, connected in %.2f ms", name, info.transport,
	    *info.route ? " at " : "", info.route, (double)(now_ns() - start) / 1e6);
	if (info.encryption)
		say("encrypted: %s, %s%s%s", info.encryption, info.cipher,
		    *info.certificate_name ? ", certificate of " : "", info.certificate_name);
	else if (*info.route)
		puts("not encrypted");
	if (*info.reasons)
		printf("on the way: %s\n", info.reasons);
	weft_reactor_close(node.reactor);
	return 0;
}

int command_ping(int argc, char **argv)
{
	static const struct option known[] = {
		{"key", required_argument, NULL, 'k'}, {"help", no_argument, NULL, 'h'}, {0}};
	const char *key = NULL;

	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (option == 'h') {
			fputs(usage, stdout);
			return 0;
		}
		if (option != 'k')
			return option_error(COMMAND, option, argv[optind - 1]);
		key = optarg;
	}
	if (optind != argc - 1)
		return usage_error(COMMAND, "it needs one HOST:PORT or one address");
	return ping(argv[optind], key);
}
