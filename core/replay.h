/* Messages that outlive the link which took them. */
#ifndef WEFT_CORE_REPLAY_H
#define WEFT_CORE_REPLAY_H

#include "core/endpoint.h"

/*
 * A link may take sends before its peer has answered. If the peer then refuses it, the transport
 * hands them back, oldest first, and they go ahead of all that has been queued since.
 */
struct weft_replay {
	struct weft_list later[WEFT_LANE_COUNT];
};

void weft_replay_begin(struct weft_replay *replay, struct weft_peer *peer);
/* For a message whose send has completed. Returns 0 or -ENOMEM. */
int weft_replay_copy(struct weft_peer *peer, const struct weft_header *header, void *payload);
/* For a send that was announced, and which the peer has not answered. */
void weft_replay_send(struct weft_op *op);
void weft_replay_end(struct weft_replay *replay, struct weft_peer *peer);

/* As weft_rx_eager(), for a message from an earlier link of @peer. It draws no answer or credit. */
int weft_replay_received(struct weft_peer *peer, struct weft_header header, void *payload,
			 const struct weft_protocol *protocol);

#endif
