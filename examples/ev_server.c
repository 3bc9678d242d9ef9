/* A libev service that answers each request in capitals. It prints its address for ev_client. */
#include <ctype.h>
#include <ev.h>
#include <weft_ev.h>

#include "must.h"

#define SHOUT 1

static void shout(struct weft_endpoint *endpoint, const struct weft_completion *request)
{
	char *answer = malloc(request->length + 1);

	if (!answer)
		return;
	for (size_t i = 0; i < request->length; i++)
		answer[i] = (char)toupper(((const unsigned char *)request->buffer)[i]);
	/* The client was never inserted, and can be answered all the same, unless it has gone. */
	if (weft_send(endpoint, request->peer, answer, request->length, SHOUT, answer))
		free(answer);
}

static void free_answer(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	(void)endpoint;
	free(done->context);
}

static void report(struct weft_endpoint *endpoint, weft_peer_id peer, enum weft_peer_event event,
		   int status, void *context)
{
	(void)endpoint;
	(void)context;
	fprintf(stderr, "client %#x: %s\n", peer,
		event == WEFT_PEER_ARRIVED ? "arrived" : weft_strerror(status));
}

static void stop(struct ev_loop *loop, ev_signal *watcher, int events)
{
	(void)watcher;
	(void)events;
	ev_break(loop, EVBREAK_ALL);
}

int main(void)
{
	struct weft_endpoint_opts opts = {.callback = free_answer, .on_peer = report};
	struct ev_loop *loop = EV_DEFAULT;
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_ev *attachment;
	struct weft_address address;
	char text[WEFT_ADDRESS_TEXT_SIZE];
	ev_signal terminate;

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, &opts, &endpoint));
	must(weft_handler_set(endpoint, SHOUT, shout, NULL));
	must(weft_ev_attach(loop, reactor, 0, &attachment));
	ev_signal_init(&terminate, stop, SIGTERM);
	ev_signal_start(loop, &terminate);

	must(weft_endpoint_address(endpoint, &address));
	must(weft_address_format(&address, text));
	puts(text);
	fflush(stdout);
	ev_run(loop, 0);

	weft_ev_detach(attachment);
	must(weft_reactor_close(reactor));
	ev_loop_destroy(loop);
	return 0;
}
