/* Messages that came before their receives. */
#ifndef WEFT_CORE_UNEXPECTED_H
#define WEFT_CORE_UNEXPECTED_H

#include "core/endpoint.h"

/* Where the payload is. */
enum weft_message_state {
	WEFT_MESSAGE_HELD, /* With the sender. */
	WEFT_MESSAGE_FILLING,
	WEFT_MESSAGE_READY,
	WEFT_MESSAGE_LOST /* Only a claimed message outlives its payload. */
};

enum weft_message_owner {
	WEFT_OWNER_MATCHER,
	WEFT_OWNER_CLAIM,
	WEFT_OWNER_RECEIVE,
	WEFT_OWNER_VIEW,
	WEFT_OWNER_NOBODY /* Dropped while it fills. */
};

/* Lives in the headroom of a block, with an eager payload behind it. */
struct weft_message {
	struct weft_arrived arrived;
	struct weft_header header;
	struct weft_peer *peer;
	const struct weft_protocol *protocol;
	uint32_t carried; /* The payload in this block. */
	uint8_t state;
	uint8_t owner;
	int status;           /* Why it is lost. */
	void *buffered;       /* The payload of an announced message, once it is being fetched. */
	struct weft_rts *rts; /* While it is held. */
	struct weft_list in_peer, in_to_buffer;
	struct weft_op *filler;
	struct weft_op *receive;
};

/* Keep an eager message, or return NULL; keep an announced one, or return -ENOMEM. */
struct weft_message *weft_message_store(struct weft_peer *peer, const struct weft_header *header,
					const struct weft_protocol *protocol, const void *payload);
int weft_message_hold(struct weft_peer *peer, const struct weft_header *header,
		      struct weft_rts *rts);
/* The same without WEFT_WIRE_BUFFER, and buffers it at once, even past the budget. NULL: no memory.
 */
struct weft_message *weft_message_fill(struct weft_peer *peer, const struct weft_header *header,
				       struct weft_rts *rts);

/* The oldest that @key accepts and that has not been withdrawn. It stays in the matcher. */
struct weft_message *weft_message_find(struct weft_matcher *matcher, const struct weft_key *key);
void weft_message_claim(struct weft_message *message);
/* For one that is ready. Its payload is a view until it is returned. */
void *weft_message_lend(struct weft_message *message);
void weft_message_return(struct weft_message *message);

/* Each of these is the end of @message for the caller. */
void weft_message_deliver(struct weft_message *message, struct weft_op *op);
/* The send ends with @status if it has not ended yet; 0 discards it as received. */
void weft_message_drop(struct weft_message *message, int status);
/* For one that is held. */
void weft_message_withdrawn(struct weft_message *message, int status);
void weft_message_filled(struct weft_message *message, int status);

void weft_messages_buffer_flagged(struct weft_peer *peer);
void weft_messages_lose_held(struct weft_peer *peer, int status);
/* Those of @peer that wait in the matchers. */
void weft_messages_drop(struct weft_peer *peer, int status);

#endif
