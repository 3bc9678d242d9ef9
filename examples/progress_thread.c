/* A progress thread moves a large message while the main thread sleeps on a completion queue. */
#include <string.h>

#include "must.h"

#define SIZE ((size_t)64 << 20)

static char out[SIZE], in[SIZE];

int main(void)
{
	struct weft_reactor *reactor;
	struct weft_endpoint_opts opts = {0};
	struct weft_endpoint *sender, *receiver;
	struct weft_completion done;

	must(weft_reactor_open(NULL, &reactor));
	must(weft_queue_open(reactor, &opts.queue));
	weft_peer_id peer = open_pair(reactor, &opts, &sender, &receiver);

	must(weft_reactor_start(reactor, -1));

	/* From here on, any thread may post. */
	memset(out, 'w', SIZE);
	must(weft_recv(receiver, WEFT_PEER_ANY, in, SIZE, 0, 0, NULL));
	must(weft_send(sender, peer, out, SIZE, 0, NULL));
	for (int i = 0; i < 2; i++) {
		must(weft_queue_wait(opts.queue, &done, 1, -1));
		if (done.status) {
			fprintf(stderr, "%s\n", weft_strerror(done.status));
			return 1;
		}
	}
	if (!memcmp(in, out, SIZE))
		puts("64 MiB arrived while the main thread slept");
	must(weft_reactor_close(reactor));
	return 0;
}
