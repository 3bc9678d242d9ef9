/* Connects to argv[1], sends a message for each further "TAG IMMEDIATE HEX", and echoes one. */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

static void must(int result)
{
	if (result < 0) {
		fprintf(stderr, "%s\n", weft_last_error());
		exit(1);
	}
}

static void send_described(struct weft_endpoint *endpoint, weft_peer_id peer, char *text)
{
	unsigned char bytes[256];
	struct iovec iov = {bytes, 0};
	struct weft_msg msg = {.iov = &iov, .iov_count = 1, .peer = peer, .flags = WEFT_IMM};
	struct weft_completion done;

	msg.tag = strtoull(text, &text, 10);
	msg.imm = strtoull(text, &text, 10);
	while (*text && iov.iov_len < sizeof(bytes))
		bytes[iov.iov_len++] = (unsigned char)strtoul(text, &text, 16);
	must(weft_sendmsg(endpoint, &msg));
	must(weft_wait(endpoint, &done, 1, -1));
	must(done.status);
}

int main(int argc, char **argv)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_completion done;
	weft_peer_id peer;
	char text[64];

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_table_insert_name(weft_endpoint_table(endpoint), argv[1], NULL, &peer));
	for (int i = 2; i < argc; i++)
		send_described(endpoint, peer, argv[i]);
	must(weft_recv_wait(endpoint, peer, text, sizeof(text), 0, UINT64_MAX, -1, &done));
	must(weft_send_wait(endpoint, peer, text, done.length, done.tag, -1));
	must(weft_reactor_close(reactor));
	return 0;
}
