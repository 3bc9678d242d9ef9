/* A parent and its child exchange one message. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft.h>

static void must(int result)
{
	if (result < 0) {
		fprintf(stderr, "%s\n", weft_last_error());
		exit(1);
	}
}

int main(void)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_address address;
	struct weft_completion done;
	weft_peer_id parent;
	char text[16];

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_endpoint_address(endpoint, &address));
	if (fork() == 0) { /* The child has the parent's address, and opens its own endpoint. */
		must(weft_reactor_open(NULL, &reactor));
		must(weft_endpoint_open(reactor, NULL, &endpoint));
		must(weft_table_insert(weft_endpoint_table(endpoint), &address, &parent));
		must(weft_send_wait(endpoint, parent, "hello", 6, 7, -1));
	} else {
		must(weft_recv_wait(endpoint, WEFT_PEER_ANY, text, sizeof(text), 7, 0, -1, &done));
		printf("got \"%s\" with tag %d over %s\n", text, (int)done.tag, done.protocol);
	}
	must(weft_reactor_close(reactor));
	return 0;
}
