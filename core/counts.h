/* What an endpoint counts about its traffic with each peer. */
#ifndef WEFT_CORE_COUNTS_H
#define WEFT_CORE_COUNTS_H

#include "core/transport.h"

struct weft_flow {
	uint64_t messages;
	uint64_t bytes;
};

struct weft_tally {
	struct weft_flow sent, received;
	const char *protocol; /* NULL until it is used. */
};

/* A peer's or an endpoint's traffic over one transport. */
struct weft_counts {
	struct weft_tally tallies[WEFT_TALLIES];
	uint64_t delays;
	uint64_t retries;
};

WEFT_INLINE struct weft_tally *weft_tally_for(struct weft_counts *counts,
					      const struct weft_protocol *protocol)
{
	struct weft_tally *tally = &counts->tallies[protocol->tally];

	tally->protocol = protocol->name;
	return tally;
}

WEFT_INLINE void weft_flow_add(struct weft_flow *flow, uint64_t messages, uint64_t bytes)
{
	flow->messages += messages;
	flow->bytes += bytes;
}

/* Hands what @peer has counted to its endpoint, before it goes. */
void weft_counts_retire(struct weft_peer *peer);
/* @peer changes transport: hands over its tallies, which each transport numbers its own way. */
void weft_counts_move(struct weft_peer *peer, uint8_t transport);

/* One for each transport: all that @endpoint has counted, or only @peer if that is not NULL. */
void weft_counts_collect(const struct weft_endpoint *endpoint, const struct weft_peer *peer,
			 struct weft_counts *by_transport);
/* Logs all that @endpoint has carried, while it still has its transports. */
void weft_counts_log(const struct weft_endpoint *endpoint);

#endif
