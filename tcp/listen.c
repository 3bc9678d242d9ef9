/* Opening and closing the ports that an endpoint listens at. */
#include <stdlib.h>

#include "tcp/link.h"
#include "tcp/port.h"
#include "tcp/tcp.h"

#define PORT_TRIES 16

/* Closes the ports that were added after @last. They have no callers. */
static void close_ports(struct weft_tcp *tcp, const struct weft_list *last)
{
	for (struct weft_list *node = last->next, *next; node != &tcp->listener.sockets;
	     node = next) {
		struct weft_tcp_port *port =
			weft_container_of(node, struct weft_tcp_port, base.link);

		next = node->next;
		weft_listener_remove(&port->base);
		explicit_bzero(port->keys, sizeof(port->keys));
		free(port);
	}
}

static int add_port(struct weft_tcp *tcp, struct weft_inet *inet, const uint8_t *key)
{
	struct weft_tcp_port *port = calloc(1, sizeof(*port));
	int fd = port ? weft_tcp_socket_listen(inet) : weft_fail_memory();
	int err = fd < 0 ? fd : weft_listener_add(&tcp->listener, &port->base, fd);

	if (err) {
		free(port);
		return err;
	}
	port->named = key;
	if (key)
		memcpy(port->keys[port->key_count++], key, WEFT_LISTEN_KEY_MAX);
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

	weft_listener_init(&tcp->listener, &weft_tcp_answering, tcp->reactor,
			   weft_tcp_settings(tcp)->connect_timeout_ns);
	int err = weft_inet_list_choose(weft_tcp_settings(tcp)->tcp_interfaces,
					tcp->transport.endpoint->contact.flags & WEFT_CONTACT_EFA,
					&wanted);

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
