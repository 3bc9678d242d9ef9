/* Handing active messages to their handlers. */
#include "core/receive.h"
#include "core/send.h"

static void count_unknown(struct weft_peer *peer, uint64_t id)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	endpoint->stats.unknown_active++;
	if (endpoint->handlers[id].missed)
		return;
	endpoint->handlers[id].missed = true;
	weft_log(&endpoint->scheduler->log, WEFT_LOG_WARN,
		 "active message id %u from peer %#x has no handler; such messages are dropped",
		 (unsigned)id, weft_peer_public_id(peer));
}

void weft_active_dispatch(struct weft_peer *peer, const struct weft_header *header, void *payload,
			  const struct weft_protocol *protocol)
{
	struct weft_header answered = *header;

	/* First, because the handler may close the endpoint. */
	weft_tx_ack(peer, &answered, 0);
	if (!weft_rx_run_handler(peer, header, payload, protocol->name))
		count_unknown(peer, header->tag);
}
