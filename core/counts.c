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
