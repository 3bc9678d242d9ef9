/* Listening, and deciding who gets in. */
#include <stdlib.h>
#include <sys/socket.h>

#include "tcp/link.h"
#include "tcp/tcp.h"

#define PORT_TRIES 16

struct port {
	struct weft_listener_socket base;
	bool named; /* It tells the endpoint's address to those who have the key. */
	uint8_t key[WEFT_LISTEN_KEY_MAX];
};

struct caller {
	struct weft_caller base;
	struct weft_tcp_inbox inbox;
};

static struct weft_tcp *tcp_of(const struct weft_caller *caller)
{
	return weft_container_of(caller->socket->listener, struct weft_tcp, listener);
}

/* Anybody can cause these, so only the one that an operator must act on is a warning. */
static void log_refusal(struct weft_caller *caller, int err)
{
	struct weft_inet from = weft_inet_of_peer(caller->watch.fd);
	struct weft_tcp *tcp = tcp_of(caller);
	bool warn = err == -EPROTONOSUPPORT && !tcp->version_warned;
	char text[WEFT_INET_TEXT_SIZE];

	tcp->version_warned |= warn;
	if (err != -ESHUTDOWN)
		weft_log(&tcp->reactor->scheduler.log, warn ? WEFT_LOG_WARN : WEFT_LOG_INFO,
			 "dropped a connection from %s: %s", weft_inet_format(&from, text),
			 weft_error_text());
}

static int answer(struct weft_caller *caller, enum weft_tcp_hello_kind kind)
{
	return weft_tcp_hello_send(caller->watch.fd, weft_tcp_hello_of(tcp_of(caller), kind));
}

static int greet(struct weft_caller *caller)
{
	return answer(caller, WEFT_TCP_GREETING);
}

static int deny(struct weft_caller *caller, const char *why)
{
	answer(caller, WEFT_TCP_DENIED);
	return weft_fail_plain(-EKEYREJECTED, why);
}

static int tell_address(struct weft_caller *caller, const struct weft_tcp_hello *ask)
{
	struct port *port = weft_container_of(caller->socket, struct port, base);
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_ADDRESS);
	struct weft_address address;

	if (!port->named || !weft_secrets_equal(ask->body, port->key, WEFT_LISTEN_KEY_MAX))
		return deny(caller, "it does not have the key");
	weft_address_encode(&tcp_of(caller)->transport.endpoint->contact, &address);
	memcpy(hello.body, &address, sizeof(address));
	return weft_tcp_hello_send(caller->watch.fd, hello);
}

/* When both have dialled and asked to join, the lower identity's connection is the one. */
static bool takes_over(struct weft_peer *peer)
{
	if (peer->link->ops != &weft_tcp_ops || !weft_tcp_link_of(peer->link)->dial)
		return false;
	return !weft_tcp_dial_has_joined(weft_tcp_link_of(peer->link)->dial) ||
	       peer->contact.identity < peer->endpoint->contact.identity;
}

static int admit(struct weft_caller *caller, struct weft_tcp_hello hello)
{
	struct weft_tcp *tcp = tcp_of(caller);
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	struct weft_peer *peer;
	char unused;

	if (!weft_secrets_equal(hello.body, endpoint->contact.secret, WEFT_SECRET_SIZE) ||
	    hello.identity == endpoint->contact.identity)
		return deny(caller, "it does not have the address's secret");
	/* It gave this connection up for one of ours, which may have come and gone since. */
	if (recv(caller->watch.fd, &unused, sizeof(unused), MSG_PEEK) >= 0 || errno != EAGAIN)
		return weft_fail_plain(-ECONNRESET, "it did not wait for the answer");
	int err = weft_peer_for_identity(endpoint, hello.identity, &peer);

	if (err)
		return err;
	if (peer->link && !takes_over(peer)) {
		answer(caller, WEFT_TCP_BUSY);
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
	weft_tcp_link_start(link, weft_caller_take_socket(caller), &hello);
	return 0;
}

static int hear(struct weft_caller *caller)
{
	struct weft_tcp_inbox *inbox = &weft_container_of(caller, struct caller, base)->inbox;
	int err = weft_tcp_hello_take(caller->watch.fd, inbox);

	if (err)
		return err;
	if (inbox->hello.kind == WEFT_TCP_JOIN)
		return admit(caller, inbox->hello);
	if (inbox->hello.kind == WEFT_TCP_ASK)
		return tell_address(caller, &inbox->hello);
	return weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
}

static const struct weft_listener_ops listener_ops = {sizeof(struct caller), greet, hear,
						      log_refusal};

/* Closes the ports that were added after @last. They have no callers. */
static void close_ports(struct weft_tcp *tcp, const struct weft_list *last)
{
	for (struct weft_list *node = last->next, *next; node != &tcp->listener.sockets;
	     node = next) {
		struct port *port = weft_container_of(node, struct port, base.link);

		next = node->next;
		weft_listener_remove(&port->base);
		explicit_bzero(port->key, WEFT_LISTEN_KEY_MAX);
		free(port);
	}
}

static int add_port(struct weft_tcp *tcp, struct weft_inet *inet, const uint8_t *key)
{
	struct port *port = calloc(1, sizeof(*port));
	int fd = port ? weft_tcp_socket_listen(inet) : weft_fail_memory();
	int err = fd < 0 ? fd : weft_listener_add(&tcp->listener, &port->base, fd);

	if (err) {
		free(port);
		return err;
	}
	port->named = key;
	if (key)
		memcpy(port->key, key, WEFT_LISTEN_KEY_MAX);
	return 0;
}

/* All at one port. An address that this host cannot use is left out, unless that leaves none. */
static int listen_at(struct weft_tcp *tcp, const struct weft_inet_list *wanted, const uint8_t *key,
		     struct weft_inet_list *bound)
{
	const struct weft_list *before = tcp->listener.sockets.prev;
	int err = 0;

	bound->count = 0;
	for (size_t i = 0; i < wanted->count; i++) {
		struct weft_inet inet = wanted->at[i];

		if (bound->count)
			inet.port = bound->at[0].port;
		err = add_port(tcp, &inet, key);
		if (!err) {
			bound->at[bound->count++] = inet;
		} else if (err != -EADDRNOTAVAIL && err != -EAFNOSUPPORT) {
			close_ports(tcp, before);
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

	weft_listener_init(&tcp->listener, &listener_ops, tcp->reactor,
			   weft_tcp_settings(tcp)->connect_timeout_ns);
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

	weft_listener_dismiss_all(&tcp->listener);
	close_ports(tcp, &tcp->listener.sockets);
}
