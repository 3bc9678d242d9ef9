/* Opening the transport, and choosing a protocol for each message. */
#include <stdlib.h>

#include "tcp/link.h"
#include "tcp/tcp.h"

_Static_assert(WEFT_INET_TEXT_SIZE <= sizeof(((struct weft_peer_info *)0)->route), "a place fits");

static bool tcp_send(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	bool eager = op->header.length <= WEFT_TCP_EAGER_MAX;

	if (link->base.status)
		return false;
	op->protocol = eager ? &weft_tcp_eager : &weft_tcp_rendezvous;
	if (!eager)
		weft_tx_count_large(op);
	weft_tcp_post(link, op, eager ? WEFT_TCP_EAGER : WEFT_TCP_RTS);
	return true;
}

static void tcp_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_inet inet = weft_inet_of_peer(weft_tcp_link_of(base)->watch.fd);

	if (inet.port)
		weft_inet_format(&inet, info->route);
}

static void tcp_destroy(struct weft_transport *transport)
{
	weft_tcp_unlisten(transport);
	free(weft_tcp_of(transport));
}

const struct weft_transport_ops weft_tcp_ops = {
	.name = "tcp",
	.connect = weft_tcp_connect,
	.stop = weft_tcp_unlisten,
	.destroy = tcp_destroy,
	.inject = weft_tcp_inject,
	.send = tcp_send,
	.ending = weft_tcp_link_ending,
	.release = weft_tcp_link_release,
	.describe = tcp_describe,
};

int weft_tcp_open(struct weft_endpoint *endpoint, struct weft_transport **transport)
{
	struct weft_tcp *tcp = malloc(sizeof(*tcp));

	if (!tcp)
		return weft_fail_memory();
	/* The buffers take no memory until they are used. */
	memset(tcp, 0, offsetof(struct weft_tcp, in));
	tcp->transport = (struct weft_transport){&weft_tcp_ops, endpoint};
	tcp->reactor = weft_reactor_of(endpoint->scheduler);
	weft_tcp_poll_init(tcp);
	int err = weft_tcp_listen_for_peers(tcp);

	if (err) {
		free(tcp);
		return err;
	}
	*transport = &tcp->transport;
	return 0;
}
