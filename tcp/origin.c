/*
 * How a peer that was added by name was reached. Behind a load balancer, only the connection that
 * asked is sure to lead to it, so that one is parked while the core tries faster transports.
 */
#include <stdlib.h>

#include "tcp/call.h"

struct origin {
	struct weft_origin base;
	struct weft_tcp_connection parked;
	uint64_t offers;
	bool encrypted;
	uint32_t zone;
	char host[];
};

static struct origin *origin_of(struct weft_origin *base)
{
	return weft_container_of(base, struct origin, base);
}

static void hang_up(struct weft_origin *base)
{
	weft_tcp_connection_close(&origin_of(base)->parked);
}

int weft_tcp_origin_keep(struct weft_peer *peer, struct weft_tcp_call *call, uint32_t zone,
			 bool park)
{
	size_t host_size = strlen(call->request->host) + 1;
	struct origin *origin = malloc(sizeof(*origin) + host_size);

	if (!origin)
		return weft_fail_memory();
	*origin = (struct origin){
		{hang_up}, {.fd = -1}, call->offers, call->request->needs_tls, zone};
	memcpy(origin->host, call->request->host, host_size);
	if (park)
		origin->parked = weft_tcp_call_take(call);
	weft_peer_set_origin(peer, &origin->base);
	return 0;
}

uint32_t weft_tcp_origin_zone(const struct weft_peer *peer)
{
	return peer->origin ? origin_of(peer->origin)->zone : 0;
}

int weft_tcp_origin_resume(struct weft_peer *peer, struct weft_tcp_call *call)
{
	if (!peer->origin || origin_of(peer->origin)->parked.fd < 0)
		return -ENOENT;
	struct origin *origin = origin_of(peer->origin);
	struct weft_tcp_connection connection = origin->parked;

	origin->parked = (struct weft_tcp_connection){.fd = -1};
	return weft_tcp_call_resume(call, connection, origin->offers);
}

struct weft_tcp_request weft_tcp_request_by_name(struct weft_tcp *tcp, const struct weft_name *name)
{
	struct weft_tcp_request request = {tcp, WEFT_TCP_ASK, .host = name->host};

	memcpy(request.key, name->key, sizeof(name->key));
	return request;
}

struct weft_tcp_request weft_tcp_request_for(struct weft_tcp *tcp, const struct weft_peer *peer)
{
	struct weft_tcp_request request = {tcp, WEFT_TCP_JOIN, peer->contact.identity};

	memcpy(request.key, peer->contact.secret, sizeof(peer->contact.secret));
	if (peer->origin) {
		request.host = origin_of(peer->origin)->host;
		request.needs_tls = origin_of(peer->origin)->encrypted;
	}
	return request;
}
