/* Sends each line of its input to ev_server, and prints the answers. */
#include "ev_service.h"
#include "must.h"

int main(int argc, char **argv)
{
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_completion answer;
	weft_peer_id server;
	char *line = NULL;
	size_t room = 0;
	ssize_t length;
	int refusals = 0;

	if (argc < 2 || argc > 3) {
		fputs("usage: ev_client HOST:PORT [KEY] <REQUESTS\n", stderr);
		return 2;
	}
	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, NULL, &endpoint));
	must(weft_table_insert_name(weft_endpoint_table(endpoint), argv[1], argv[2], &server));
	while ((length = getline(&line, &room, stdin)) > 0) {
		must(weft_send_wait(endpoint, server, line, length, TAG_REQUEST, -1));
		must(weft_recv_wait(endpoint, server, line, room, 0, UINT64_MAX, -1, &answer));
		if (answer.tag == TAG_REFUSED) {
			fprintf(stderr, "a request of %zd bytes was refused\n", length);
			refusals++;
		}
		fwrite(line, 1, answer.length, stdout);
		fflush(stdout);
	}
	free(line);
	must(weft_reactor_close(reactor));
	return refusals > 0;
}
