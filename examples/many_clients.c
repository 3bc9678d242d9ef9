/*
 * A service that sends each request back, for any number of clients. With no workers it runs in
 * callbacks; otherwise worker threads take the completions and make the posts.
 *
 * Each client has one operation pending, which owns its state: a receive that names it, the send
 * of its answer, or a wait for room to post one of those.
 */
#include "must.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#define TAG 1
#define REQUEST_MAX 65536
#define WORKERS_MAX 64

struct client {
	weft_peer_id peer;
	bool answering;
	size_t length;
	char buffer[REQUEST_MAX];
};

static struct weft_endpoint *endpoint;
static _Atomic unsigned clients;

/* A client that has called again has the same id, and new state. */
static bool is_current(const struct client *client)
{
	return weft_peer_context(endpoint, client->peer) == client;
}

static void drop(weft_peer_id peer)
{
	weft_peer_set_context(endpoint, peer, NULL);
	/* Whatever it sent that matches no receive of ours would stay for ever. */
	weft_peer_drop(endpoint, peer);
}

static void forget(struct client *client, int status)
{
	bool has_left = status == -ESHUTDOWN || status == -ECONNABORTED || status == -ECONNRESET;

	/* One that has left may be back by the time that a worker's drop takes effect. */
	if (!has_left && is_current(client))
		drop(client->peer);
	free(client);
	printf("a client has gone, and %u remain: %s\n", --clients, weft_strerror(status));
}

static int post(struct client *client)
{
	struct weft_msg msg = {
		.iov = &(struct iovec){client->buffer,
				       client->answering ? client->length : REQUEST_MAX},
		.iov_count = 1,
		.peer = client->peer,
		.tag = TAG,
		.context = client,
	};

	if (!is_current(client))
		return -ECONNABORTED;
	int err = client->answering ? weft_sendmsg(endpoint, &msg) : weft_recvmsg(endpoint, &msg);

	if (err == -EAGAIN)
		return weft_notify_room(endpoint, &msg,
					client->answering ? WEFT_SENT : WEFT_RECEIVED);
	return err;
}

/* A worker's post is never refused because the client has gone. Its completion says so. */
static void advance(struct weft_endpoint *unused, const struct weft_completion *done)
{
	struct client *client = done->context;

	(void)unused;
	if (done->flags & WEFT_CLOSED)
		return;
	if (!(done->flags & WEFT_ROOM)) {
		client->answering = !client->answering;
		client->length = done->length;
	}
	int err = done->status ? done->status : post(client);

	if (err)
		forget(client, err);
}

/* This runs in progress, so the client cannot come back between the look and the drop. */
static void see_off(weft_peer_id peer)
{
	struct weft_peer_info info;

	if (!weft_peer_query(endpoint, peer, &info) && info.state == WEFT_PEER_GONE)
		drop(peer);
}

static void on_peer(struct weft_endpoint *unused, weft_peer_id peer, enum weft_peer_event event,
		    int status, void *context)
{
	(void)unused, (void)status, (void)context;
	if (event != WEFT_PEER_ARRIVED) {
		see_off(peer);
		return;
	}
	struct client *client = calloc(1, sizeof(*client));

	if (!client) {
		weft_peer_drop(endpoint, peer);
		return;
	}
	client->peer = peer;
	clients++;
	weft_peer_set_context(endpoint, peer, client);
	int err = post(client);

	if (err)
		forget(client, err);
}

/* Until the reactor is interrupted, or the endpoint has closed. */
static void *work(void *queue)
{
	struct weft_completion done = {0};

	while (!(done.flags & WEFT_CLOSED) && weft_queue_wait(queue, &done, 1, -1) > 0)
		advance(endpoint, &done);
	return NULL;
}

static void await_signal(const sigset_t *signals, struct weft_reactor *reactor,
			 struct weft_queue *queue, long workers)
{
	pthread_t threads[WORKERS_MAX];

	for (long i = 0; i < workers; i++)
		if (pthread_create(&threads[i], NULL, work, queue))
			exit(1);
	sigwait(signals, &(int){0});
	/* The workers go first, since none may use the endpoint once it has closed. */
	weft_reactor_interrupt(reactor);
	for (long i = 0; i < workers; i++)
		pthread_join(threads[i], NULL);
	weft_reactor_resume(reactor);
}

int main(int argc, char **argv)
{
	/* A client that sends what we never receive is held back alone. */
	struct weft_endpoint_opts opts = {.settings = "peer_budget=1MiB", .on_peer = on_peer};
	long workers = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	struct weft_reactor *reactor;
	sigset_t signals;

	if (argc < 3 || argc > 4 || workers < 0 || workers > WORKERS_MAX) {
		fputs("usage: many_clients WORKERS HOST:PORT [KEY], with 0 to 64 workers\n",
		      stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);

	must(weft_reactor_open(NULL, &reactor));
	if (workers)
		must(weft_queue_open(reactor, &opts.queue));
	else
		opts.callback = advance;
	must(weft_endpoint_open(reactor, &opts, &endpoint));
	printf("listening at port %d\n", must(weft_endpoint_listen(endpoint, argv[2], argv[3], 0)));
	must(weft_reactor_start(reactor, -1));
	await_signal(&signals, reactor, opts.queue, workers);

	/* The close cancels what is pending, which frees the clients that are still here. */
	must(weft_endpoint_close(endpoint, 1000, NULL));
	if (workers)
		work(opts.queue);
	weft_reactor_close(reactor);
	return 0;
}
