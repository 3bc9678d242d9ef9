#include <inttypes.h>

#include "core/endpoint.h"

static void add(struct weft_counts *sum, const struct weft_counts *part)
{
	for (size_t i = 0; i < WEFT_TALLIES; i++) {
		const struct weft_tally *from = &part->tallies[i];
		struct weft_tally *to = &sum->tallies[i];

		if (from->protocol)
			to->protocol = from->protocol;
		weft_flow_add(&to->sent, from->sent.messages, from->sent.bytes);
		weft_flow_add(&to->received, from->received.messages, from->received.bytes);
	}
	sum->delays += part->delays;
	sum->retries += part->retries;
}

void weft_counts_retire(struct weft_peer *peer)
{
	add(&peer->endpoint->past[peer->transport], &peer->counts);
}

void weft_counts_move(struct weft_peer *peer, uint8_t transport)
{
	struct weft_counts kept = {.delays = peer->counts.delays, .retries = peer->counts.retries};

	peer->counts.delays = peer->counts.retries = 0;
	weft_counts_retire(peer);
	peer->counts = kept;
	peer->transport = transport;
}

void weft_counts_collect(const struct weft_endpoint *endpoint, const struct weft_peer *peer,
			 struct weft_counts *by_transport)
{
	if (peer) {
		memset(by_transport, 0, sizeof(endpoint->past));
		by_transport[peer->transport] = peer->counts;
		return;
	}
	memcpy(by_transport, endpoint->past, sizeof(endpoint->past));
	weft_list_each_entry (struct weft_peer, each, &endpoint->peers.all, in_all)
		add(&by_transport[each->transport], &each->counts);
}

void weft_counts_log(const struct weft_endpoint *endpoint)
{
	struct weft_counts counts[WEFT_TRANSPORT_COUNT];

	if (endpoint->scheduler->log.level < WEFT_LOG_INFO)
		return;
	weft_counts_collect(endpoint, NULL, counts);
	for (size_t id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		for (size_t i = 0; endpoint->transports[id] && i < WEFT_TALLIES; i++) {
			const struct weft_tally *tally = &counts[id].tallies[i];

			if (tally->sent.messages || tally->received.messages)
				weft_log(&endpoint->scheduler->log, WEFT_LOG_INFO,
					 "traffic over %s: %s sent %" PRIu64
					 " and received %" PRIu64,
					 endpoint->transports[id]->ops->name, tally->protocol,
					 tally->sent.messages, tally->received.messages);
		}
	}
}
