/* Listening, and deciding who gets in. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "tcp/link.h"
#include "tcp/tcp.h"

#define ACCEPTS_PER_TURN 16
#define CALLERS_MAX 256
/* With that many callers, one that has had this long makes way for the next. */
#define CALLER_GRACE WEFT_SECOND
#define PORT_TRIES 16

struct listener {
	struct weft_watch watch;
	struct weft_tcp *tcp;
	struct weft_list link;
	bool named; /* It tells the endpoint's address to those who have the key. */
	uint8_t key[WEFT_LISTEN_KEY_MAX];
};

struct caller {
	struct weft_watch watch;
	struct listener *listener;
	struct weft_list link;
	struct weft_alarm deadline;
	struct weft_tcp_inbox inbox;
};

static void dismiss(struct caller *caller)
{
	struct weft_tcp *tcp = caller->listener->tcp;

	weft_alarm_stop(&tcp->reactor->scheduler, &caller->deadline);
	weft_watch_close_socket(tcp->reactor, &caller->watch);
	weft_list_unlink(&caller->link);
	tcp->caller_count--;
	free(caller);
}

/* Anybody can cause these, so only the one that an operator must act on is a warning. */
static void drop(struct caller *caller, int err)
{
	struct weft_inet from = weft_inet_of_peer(caller->watch.fd);
	struct weft_tcp *tcp = caller->listener->tcp;
	bool warn = err == -EPROTONOSUPPORT && !tcp->version_warned;
	char text[WEFT_INET_TEXT_SIZE];

	tcp->version_warned |= warn;
	weft_log(&tcp->reactor->scheduler.log, warn ? WEFT_LOG_WARN : WEFT_LOG_INFO,
		 "dropped a connection from %s: %s", weft_inet_format(&from, text),
		 weft_error_text());
	dismiss(caller);
}

static int answer(struct caller *caller, enum weft_tcp_hello_kind kind)
{
	return weft_tcp_hello_send(caller->watch.fd,
				   weft_tcp_hello_of(caller->listener->tcp, kind));
}

static int deny(struct caller *caller, const char *why)
{
	answer(caller, WEFT_TCP_DENIED);
	return weft_fail_plain(-EKEYREJECTED, why);
}

static int tell_address(struct caller *caller)
{
	struct listener *listener = caller->listener;
	struct weft_tcp_hello hello = weft_tcp_hello_of(listener->tcp, WEFT_TCP_ADDRESS);
	struct weft_address address;

	if (!listener->named ||
	    !weft_secrets_equal(caller->inbox.hello.body, listener->key, WEFT_LISTEN_KEY_MAX))
		return deny(caller, "it does not have the key");
	weft_address_encode(&listener->tcp->transport.endpoint->contact, &address);
	memcpy(hello.body, &address, sizeof(address));
	int err = weft_tcp_hello_send(caller->watch.fd, hello);

	if (!err)
		dismiss(caller);
	return err;
}

/* When both have dialled and asked to join, the lower identity's connection is the one. */
static bool takes_over(struct weft_peer *peer)
{
	if (peer->link->ops != &weft_tcp_ops || !weft_tcp_link_of(peer->link)->dial)
		return false;
	return !weft_tcp_dial_has_joined(weft_tcp_link_of(peer->link)->dial) ||
	       peer->contact.identity < peer->endpoint->contact.identity;
}

static int admit(struct caller *caller)
{
	struct weft_tcp *tcp = caller->listener->tcp;
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	struct weft_tcp_hello hello = caller->inbox.hello;
	struct weft_peer *peer;
	int fd = caller->watch.fd;
	char unused;

	if (!weft_secrets_equal(hello.body, endpoint->contact.secret, WEFT_SECRET_SIZE) ||
	    hello.identity == endpoint->contact.identity)
		return deny(caller, "it does not have the address's secret");
	/* It gave this connection up for one of ours, which may have come and gone since. */
	if (recv(fd, &unused, sizeof(unused), MSG_PEEK) >= 0 || errno != EAGAIN)
		return weft_fail_plain(-ECONNRESET, "it did not wait for the answer");
	int err = weft_peer_for_identity(endpoint, hello.identity, &peer);

	if (err)
		return err;
	if (peer->link && !takes_over(peer)) {
		answer(caller, WEFT_TCP_BUSY);
		dismiss(caller);
		return 0;
	}
	struct weft_tcp_link *link =
		peer->link ? weft_tcp_link_of(peer->link) : weft_tcp_link_create(tcp);

	if (!link)
		return weft_fail_memory();
	if (!peer->link)
		weft_link_attach(&link->base, peer);
	/* If this fails, so does the link's first read. */
	answer(caller, WEFT_TCP_WELCOME);
	weft_watch_stop(tcp->reactor, &caller->watch);
	caller->watch.fd = -1;
	dismiss(caller);
	weft_tcp_link_start(link, fd, &hello);
	return 0;
}

/* Returns false if the caller has not said enough yet. Otherwise it is gone. */
static bool hear(struct caller *caller)
{
	int err = weft_tcp_hello_take(caller->watch.fd, &caller->inbox);

	if (err == -EAGAIN)
		return false;
	if (!err && caller->inbox.hello.kind == WEFT_TCP_JOIN)
		err = admit(caller);
	else if (!err && caller->inbox.hello.kind == WEFT_TCP_ASK)
		err = tell_address(caller);
	else if (!err)
		err = weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
	if (err)
		drop(caller, err);
	return true;
}

static void caller_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	hear(weft_container_of(watch, struct caller, watch));
}

static void caller_overdue(struct weft_alarm *alarm)
{
	struct caller *caller = weft_container_of(alarm, struct caller, deadline);

	if (!hear(caller))
		drop(caller,
		     weft_fail_plain(-ETIMEDOUT, "it did not finish its handshake in time"));
}

static int make_room(struct weft_tcp *tcp)
{
	struct weft_scheduler *scheduler = &tcp->reactor->scheduler;

	if (tcp->caller_count < CALLERS_MAX)
		return 0;
	struct caller *oldest = weft_list_first(&tcp->callers, struct caller, link);
	uint64_t came = oldest->deadline.due - weft_tcp_settings(tcp)->connect_timeout_ns;

	if (scheduler->now(scheduler) - came < CALLER_GRACE)
		return -EBUSY;
	caller_overdue(&oldest->deadline);
	return 0;
}

static int accept_one(struct listener *listener)
{
	struct weft_tcp *tcp = listener->tcp;
	int err = make_room(tcp);

	if (err)
		return err;
	struct caller *caller = malloc(sizeof(*caller));
	int fd = caller ? weft_tcp_socket_accept(listener->watch.fd) : weft_fail_memory();

	if (fd < 0) {
		free(caller);
		return fd;
	}
	*caller = (struct caller){.watch = {.fd = fd, .events = POLLIN, .ready = caller_ready},
				  .listener = listener,
				  .deadline.fire = caller_overdue};
	weft_list_append(&tcp->callers, &caller->link);
	tcp->caller_count++;
	weft_alarm_start(&tcp->reactor->scheduler, &caller->deadline,
			 weft_tcp_settings(tcp)->connect_timeout_ns);
	if ((err = answer(caller, WEFT_TCP_GREETING)) ||
	    (err = weft_watch_start(tcp->reactor, &caller->watch)))
		drop(caller, err);
	return 0;
}

static void listener_ready(struct weft_watch *watch, uint32_t events)
{
	struct listener *listener = weft_container_of(watch, struct listener, watch);
	struct weft_tcp *tcp = listener->tcp;
	int err = 0;

	(void)events;
	for (int i = 0; i < ACCEPTS_PER_TURN && !err; i++)
		err = accept_one(listener);
	/* It would stay readable, and keep the reactor from sleeping. */
	if (weft_is_shortage(err) || err == -EBUSY) {
		weft_watch_stop(tcp->reactor, watch);
		weft_shortage_pause(&tcp->shortage, &tcp->reactor->scheduler, err);
	}
}

static struct listener *listener_of(struct weft_list *node)
{
	return weft_container_of(node, struct listener, link);
}

static void resume(struct weft_alarm *alarm)
{
	struct weft_tcp *tcp = weft_container_of(alarm, struct weft_tcp, shortage.retry);

	weft_list_each (node, &tcp->listeners) {
		int err = weft_watch_change(tcp->reactor, &listener_of(node)->watch, POLLIN);

		if (err)
			weft_shortage_pause(&tcp->shortage, &tcp->reactor->scheduler, err);
	}
}

/* Closes those behind @last. They have no callers. */
static void close_listeners(struct weft_tcp *tcp, const struct weft_list *last)
{
	for (struct weft_list *node = last->next, *next; node != &tcp->listeners; node = next) {
		next = node->next;
		weft_watch_close_socket(tcp->reactor, &listener_of(node)->watch);
		weft_list_unlink(node);
		explicit_bzero(listener_of(node)->key, WEFT_LISTEN_KEY_MAX);
		free(listener_of(node));
	}
}

static int add_listener(struct weft_tcp *tcp, struct weft_inet *inet, const uint8_t *key)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	int fd = listener ? weft_tcp_socket_listen(inet) : weft_fail_memory();

	if (fd < 0) {
		free(listener);
		return fd;
	}
	listener->watch = (struct weft_watch){.fd = fd, .events = POLLIN, .ready = listener_ready};
	listener->tcp = tcp;
	listener->named = key;
	if (key)
		memcpy(listener->key, key, WEFT_LISTEN_KEY_MAX);
	weft_list_append(&tcp->listeners, &listener->link);
	return weft_watch_start(tcp->reactor, &listener->watch);
}

/* All at one port. An address that this host cannot use is left out, unless that leaves none. */
static int listen_at(struct weft_tcp *tcp, const struct weft_inet_list *wanted, const uint8_t *key,
		     struct weft_inet_list *bound)
{
	const struct weft_list *before = tcp->listeners.prev;
	int err = 0;

	bound->count = 0;
	for (size_t i = 0; i < wanted->count; i++) {
		struct weft_inet inet = wanted->at[i];

		if (bound->count)
			inet.port = bound->at[0].port;
		err = add_listener(tcp, &inet, key);
		if (!err) {
			bound->at[bound->count++] = inet;
		} else if (err != -EADDRNOTAVAIL && err != -EAFNOSUPPORT) {
			close_listeners(tcp, before);
			return err;
		}
	}
	return bound->count ? 0 : err;
}

/* A port that the kernel chose for the first address may be taken on another. */
static int listen_somewhere(struct weft_tcp *tcp, const struct weft_inet_list *wanted,
			    const uint8_t *key, struct weft_inet_list *bound)
{
	int tries = wanted->at[0].port ? 1 : PORT_TRIES, err;

	do
		err = listen_at(tcp, wanted, key, bound);
	while (err == -EADDRINUSE && --tries);
	return err;
}

int weft_tcp_listen_for_peers(struct weft_tcp *tcp)
{
	struct weft_inet_list wanted, bound;

	weft_list_init(&tcp->listeners);
	weft_list_init(&tcp->callers);
	weft_alarm_init(&tcp->shortage.retry, resume);
	int err = weft_inet_list_choose(weft_tcp_settings(tcp)->tcp_interfaces, &wanted);

	if (err || (err = listen_somewhere(tcp, &wanted, NULL, &bound)))
		return err;
	weft_inet_list_store(&bound, &tcp->transport.endpoint->contact);
	return 0;
}

int weft_tcp_listen(struct weft_transport *transport, const struct weft_name *name, bool open)
{
	char text[WEFT_INET_TEXT_SIZE];
	struct weft_inet_list bound = {0};

	for (size_t i = 0; i < name->inets.count; i++)
		if (!name->key[0] && !open && !weft_inet_is_loopback(&name->inets.at[i]))
			return weft_fail(
				-EACCES,
				"anybody could get in at %s: give a key, or allow that explicitly",
				weft_inet_format(&name->inets.at[i], text));
	int err = listen_somewhere(weft_tcp_of(transport), &name->inets, name->key, &bound);

	return err ? err : bound.at[0].port;
}

void weft_tcp_unlisten(struct weft_transport *transport)
{
	struct weft_tcp *tcp = weft_tcp_of(transport);

	weft_list_each (node, &tcp->callers)
		dismiss(weft_container_of(node, struct caller, link));
	close_listeners(tcp, &tcp->listeners);
	weft_alarm_stop(&tcp->reactor->scheduler, &tcp->shortage.retry);
}
