/* The port of an endpoint's address, where the tcp_ports setting says which it may be. */
#include <stdio.h>

#include "tcp/link.h"

/* Two processes that listen at one port in the same instant can both be refused it. */
#define PASSES 3

static int open_at(struct weft_tcp *tcp, struct weft_inet_list inets, uint16_t port)
{
	for (size_t i = 0; i < inets.count; i++)
		inets.at[i].port = port;
	/* Only listening keeps others from a port whose old connections may still linger. */
	return weft_tcp_ports_open(&tcp->by_address, &inets, 0);
}

static int fail_used_up(unsigned first, unsigned last)
{
	if (first == last)
		return weft_fail(-EADDRINUSE, "tcp_ports=%u is in use: each endpoint needs a port",
				 first);
	return weft_fail(-EADDRINUSE,
			 "every port of tcp_ports=%u-%u is in use: each endpoint needs one, so "
			 "widen the range",
			 first, last);
}

int weft_tcp_fixed_port_open(struct weft_tcp *tcp, const struct weft_inet_list *wanted)
{
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	unsigned first = endpoint->settings.tcp_ports & UINT16_MAX;
	unsigned last = (unsigned)(endpoint->settings.tcp_ports >> 16), count = last - first + 1;
	/* At random, so that ranks which start together do not all try the same ones. */
	unsigned start = (unsigned)(endpoint->contact.identity % count);
	int err = -EADDRINUSE;

	for (unsigned i = 0; err == -EADDRINUSE && i < PASSES * count; i++)
		err = open_at(tcp, *wanted, (uint16_t)(first + (start + i) % count));
	if (err == -EADDRINUSE)
		return fail_used_up(first, last);
	if (err)
		return weft_fail(err, "tcp_ports: %s", weft_error_text());
	weft_inet_list_store(&tcp->by_address.inets, &endpoint->contact);
	weft_tcp_ports_serve(tcp, &tcp->by_address);
	return 0;
}

void weft_tcp_fixed_port_restore(struct weft_tcp *tcp)
{
	struct weft_tcp_ports *own = &tcp->by_address;

	for (size_t i = 0; weft_tcp_settings(tcp)->tcp_ports && i < own->inets.count; i++) {
		struct weft_acceptor_socket *socket = &own->at[i].base;
		/* This fails where a listener has the port, and takes callers by address too. */
		int fd = socket->watch.fd < 0 ? weft_tcp_socket_listen(&own->inets.at[i], 0) : -1;

		if (fd < 0)
			continue;
		socket->watch = (struct weft_watch){.fd = fd};
		weft_acceptor_serve(&tcp->acceptor, socket);
	}
}

int weft_tcp_ports_open_named(struct weft_tcp *tcp, struct weft_tcp_ports *ports,
			      const struct weft_inet_list *wanted, unsigned how)
{
	struct weft_tcp_ports *own = &tcp->by_address;
	char why[256];

	if (!weft_tcp_settings(tcp)->tcp_ports || wanted->at[0].port != own->inets.at[0].port)
		return weft_tcp_ports_open(ports, wanted, how);
	for (size_t i = 0; i < own->inets.count; i++)
		if (own->at[i].base.watch.fd >= 0)
			weft_acceptor_drain(&own->at[i].base, NULL);
	int err = weft_tcp_ports_open(ports, wanted, how);

	snprintf(why, sizeof(why), "%s", weft_error_text());
	weft_tcp_fixed_port_restore(tcp);
	return err ? weft_fail(err, "%s", why) : 0;
}
