/* Sends ev_server one request, and prints the answer. */
#include <string.h>

#include "must.h"

#define SHOUT 1
#define TIMEOUT_MS 10000

int main(int argc, char **argv)
{
	static char answer[WEFT_ACTIVE_MAX];
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	struct weft_completion done;
	struct iovec text;
	struct weft_msg request = {
		.iov = &text, .iov_count = 1, .tag = SHOUT, .flags = WEFT_ACTIVE | WEFT_SILENT};

	if (argc != 3) {
		fputs("usage: ev_client ADDRESS TEXT\n", stderr);
		return 2;
	}
	text = (struct iovec){argv[2], strlen(argv[2])};
	must(weft_address_parse(argv[1], &address));
	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_table_insert(weft_endpoint_table(endpoint), &address, &request.peer));
	must(weft_sendmsg(endpoint, &request));
	must(weft_recv_wait(endpoint, request.peer, answer, sizeof(answer), SHOUT, 0, TIMEOUT_MS,
			    &done));
	printf("%.*s\n", (int)done.length, answer);
	must(weft_reactor_close(reactor));
	return 0;
}
