/*
 * A libev service that answers each request in capitals, for any number of clients at once.
 *
 * Each client has one operation pending: a receive that names it, or the send of its answer. A
 * client that is slow or stopped therefore delays nobody else, and one that dies fails that
 * operation, which is where it is cleaned up.
 */
#include "ev_service.h"
#include "must.h"

#include <ctype.h>
#include <ev.h>
#include <signal.h>
#include <weft_ev.h>

struct client {
	weft_peer_id peer;
	char text[REQUEST_MAX];
};

static unsigned clients;

static void receive_request(struct weft_endpoint *endpoint, struct client *client);

static void forget(struct weft_endpoint *endpoint, struct client *client, int status)
{
	/* Its untagged messages match no receive of ours, and would stay for ever. */
	weft_peer_drop(endpoint, client->peer);
	printf("a client has gone, and %u remain: %s\n", --clients, weft_strerror(status));
	free(client);
}

/* Even if that failed: the next receive tells whether the client has gone. */
static void on_answered(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	receive_request(endpoint, done->context);
}

static void on_request(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct client *client = done->context;
	struct weft_msg answer = {
		.iov = &(struct iovec){client->text, done->length},
		.iov_count = 1,
		.peer = client->peer,
		.tag = done->status ? TAG_REFUSED : TAG_ANSWER,
		.callback = on_answered,
		.context = client,
	};

	if (done->status)
		answer.iov_count = 0;
	else
		for (size_t i = 0; i < done->length; i++)
			client->text[i] = (char)toupper((unsigned char)client->text[i]);
	if (weft_sendmsg(endpoint, &answer))
		receive_request(endpoint, client);
}

/* Refused once the client has gone and has left nothing, or once the endpoint is closing. */
static void receive_request(struct weft_endpoint *endpoint, struct client *client)
{
	struct weft_msg request = {
		.iov = &(struct iovec){client->text, sizeof(client->text)},
		.iov_count = 1,
		.peer = client->peer,
		.ignore = UINT64_MAX,
		.callback = on_request,
		.context = client,
	};
	int err = weft_recvmsg(endpoint, &request);

	if (err)
		forget(endpoint, client, err);
}

static void on_peer(struct weft_endpoint *endpoint, weft_peer_id peer, enum weft_peer_event event,
		    int status, void *context)
{
	struct client *client;

	(void)status, (void)context;
	if (event != WEFT_PEER_ARRIVED)
		return;
	client = malloc(sizeof(*client));
	if (!client) {
		perror("a client gets no answers");
		return;
	}
	client->peer = peer;
	clients++;
	receive_request(endpoint, client);
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
	(void)watcher, (void)events;
	ev_break(loop, EVBREAK_ALL);
}

int main(int argc, char **argv)
{
	/* With room for an answer to every client, no post returns -EAGAIN. */
	struct weft_endpoint_opts opts = {.settings = "send_queue=64k", .on_peer = on_peer};
	struct ev_loop *loop = EV_DEFAULT;
	struct weft_reactor *reactor;
	struct weft_endpoint *endpoint;
	struct weft_ev *attachment;
	ev_signal interrupt, terminate;

	if (argc < 2 || argc > 3) {
		fputs("usage: ev_server HOST:PORT [KEY]\n", stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	ev_signal_init(&interrupt, on_signal, SIGINT);
	ev_signal_init(&terminate, on_signal, SIGTERM);
	ev_signal_start(loop, &interrupt);
	ev_signal_start(loop, &terminate);

	must(weft_reactor_open(NULL, &reactor));
	must(weft_endpoint_open(reactor, &opts, &endpoint));
	must(weft_ev_attach(loop, reactor, 0, &attachment));
	printf("listening at port %d\n", must(weft_endpoint_listen(endpoint, argv[1], argv[2], 0)));
	ev_run(loop, 0);

	/* The close cancels every receive, which frees the clients that are still here. */
	weft_ev_detach(attachment);
	weft_reactor_close(reactor);
	ev_loop_destroy(loop);
	return 0;
}
