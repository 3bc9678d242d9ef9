/* Opening the transport, and choosing a protocol for each message. */
#include <stdlib.h>

#include "tcp/hello.h"
#include "tcp/tcp.h"

_Static_assert(WEFT_INET_TEXT_SIZE <= sizeof(((struct weft_peer_info *)0)->route), "a route fits");

static const struct weft_protocol *
tcp_choose(struct weft_link *link, const struct weft_header *header, const struct weft_op *op)
{
	if (header->kind == WEFT_FRAME_MESSAGE)
		return &weft_tcp_eager.base;
	if (header->kind == WEFT_FRAME_RTS && weft_tcp_may_go_early(weft_tcp_link_of(link), op))
		return &weft_tcp_early.base;
	return &weft_tcp_rendezvous.base;
}

static void tcp_describe(struct weft_link *base, struct weft_peer_info *info)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	struct weft_inet inet = link->dial ? weft_tcp_dial_accepted_at(link->dial)
					   : weft_inet_of_peer(link->stream.watch.fd);

	if (inet.port)
		weft_inet_format(&inet, info->route);
	weft_tcp_describe_tls(link->stream.tls, info);
}

static bool tcp_is_full(struct weft_link *link)
{
	return weft_tcp_is_blocked(weft_tcp_link_of(link));
}

static void tcp_destroy(struct weft_transport *transport)
{
	weft_tcp_unlisten(transport);
	weft_tls_context_close(weft_tcp_of(transport)->tls);
	free(weft_tcp_of(transport));
}

const struct weft_transport_ops weft_tcp_ops = {
	.name = "tcp",
	.connect = weft_tcp_connect,
	.stop = weft_tcp_unlisten,
	.destroy = tcp_destroy,
	.choose = tcp_choose,
	.stream = &weft_tcp_rendezvous.base,
	.schedule = weft_tcp_link_attend,
	.release = weft_tcp_link_release,
	.is_full = tcp_is_full,
	.describe = tcp_describe,
	.round_trip = weft_tcp_round_trip,
	.direct = &weft_tcp_direct.base,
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
	int err = weft_tcp_encryption_open(tcp);

	if (err || (err = weft_tcp_listen_for_peers(tcp))) {
		weft_tls_context_close(tcp->tls);
		free(tcp);
		return err;
	}
	*transport = &tcp->transport;
	return 0;
}
