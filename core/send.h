/* The sending side of every transport: accepting sends, holding them back, and finishing them. */
#ifndef WEFT_CORE_SEND_H
#define WEFT_CORE_SEND_H

#include "core/endpoint.h"

/* The flags that a send may have. */
#define WEFT_SEND_FLAGS                                                                            \
	(WEFT_WIRE_REPORTED | WEFT_WIRE_WANTS_ACK | WEFT_SILENT | WEFT_INJECT | WEFT_MORE |        \
	 WEFT_DEVICE | WEFT_PACKED)

/* A send whose arguments have been checked, and whose room in the queue has. */
struct weft_send {
	const struct weft_msg *msg;
	size_t length;
	void *block; /* Holds the payload, or NULL. It is weft's once the send is accepted. */
	size_t block_payload;
};

WEFT_INLINE struct weft_header weft_tx_header(const struct weft_msg *msg, size_t length)
{
	return (struct weft_header){
		.tag = msg->flags & WEFT_UNTAGGED ? 0 : msg->tag,
		.imm = msg->flags & WEFT_IMM ? msg->imm : 0,
		.length = length,
		.flags = msg->flags & (WEFT_WIRE_REPORTED | WEFT_WIRE_WANTS_ACK),
	};
}

/*
 * The common case of the next two: a plain message of one buffer, over a link with nothing queued.
 * Returns false, having done nothing, if it is not that case.
 */
bool weft_tx_post_plain(struct weft_peer *peer, const struct weft_msg *msg);
int weft_tx_post(struct weft_endpoint *endpoint, const struct weft_send *send);
int weft_tx_inject(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length);

/* Any thread. May the send queue, which is full, still take a post for peer @id? */
bool weft_tx_has_reserve(struct weft_endpoint *endpoint, weft_peer_id id);
bool weft_tx_has_credit(const struct weft_peer *peer, const struct weft_header *header);
/* Might an inject to peer @id do anything but return -EAGAIN? If not, a turn will change that. */
bool weft_tx_may_inject(struct weft_endpoint *endpoint, weft_peer_id id,
			const struct weft_header *header);

/* These two keep the order of their lane. The second takes an operation whose header is set. */
bool weft_tx_try_inject(struct weft_peer *peer, const struct weft_header *header,
			struct weft_iov payload);
void weft_tx_submit(struct weft_peer *peer, struct weft_op *op);

/* Sends a frame of the core's own, if the peer is still there. */
void weft_tx_control(struct weft_peer *peer, struct weft_header header);

/* Answers a message that asked for it, once. */
static inline void weft_tx_ack(struct weft_peer *peer, struct weft_header *header, int status)
{
	if (header->flags & WEFT_WIRE_WANTS_ACK)
		weft_tx_control(peer, (struct weft_header){
					      .tag = header->token,
					      .imm = (uint64_t)-weft_status_for_peer(peer, status),
					      .flags = WEFT_WIRE_ACK});
	header->flags &= ~(uint32_t)WEFT_WIRE_WANTS_ACK;
}

/* Moves the queued sends of @from, which has no link, behind those of @to. */
void weft_tx_redirect(struct weft_peer *from, struct weft_peer *to);
void weft_tx_take_ack(struct weft_peer *peer, uint64_t token, int status);
void weft_tx_cancel_queued(struct weft_op *op, int status);

#endif
