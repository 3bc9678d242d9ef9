/* The receiving side of every transport: posting receives, and meeting them with arrivals. */
#ifndef WEFT_CORE_RECEIVE_H
#define WEFT_CORE_RECEIVE_H

#include "core/credit.h"

/* The flags that a receive may have. */
#define WEFT_RECV_FLAGS (WEFT_UNTAGGED | WEFT_SILENT | WEFT_MULTI)

/* The arguments of these have been checked, and so has the room in the queue. */
int weft_rx_post(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length);
int weft_rx_peek(struct weft_endpoint *endpoint, const struct weft_msg *msg,
		 struct weft_completion *found, weft_claim *claim);
int weft_rx_discard(struct weft_endpoint *endpoint, weft_claim claim);

/* Ends a receive that is still in the matcher. */
void weft_rx_unpost(struct weft_op *op, int status);
/* Frees a claim and returns its message. */
struct weft_message *weft_claim_redeem(struct weft_op *claim);

/* Gives a message to a receive that is in no queue. One of the next two, or weft_rx_done(),
 * follows. */
void weft_rx_match(struct weft_op *op, struct weft_peer *peer, const struct weft_header *header,
		   const struct weft_protocol *protocol);
void weft_rx_copy(struct weft_op *op, const void *payload);
void weft_rx_fetch(struct weft_op *op, uint64_t handle);

WEFT_INLINE void weft_rx_describe(struct weft_completion *done, struct weft_peer *peer,
				  const struct weft_header *header,
				  const struct weft_protocol *protocol)
{
	done->length = header->length;
	done->full_length = header->length;
	done->tag = header->tag;
	done->imm = header->imm;
	done->protocol = protocol->name;
	done->peer = weft_peer_public_id(peer);
	done->flags = WEFT_RECEIVED | (header->flags & WEFT_WIRE_REPORTED);
	done->status = 0;
}

/*
 * The common case of weft_rx_eager(), for a transport to inline: takes the oldest receive if it is
 * a plain one that accepts the message and has room for it. The caller copies the payload into
 * op->buffer and calls weft_rx_finish_plain().
 */
WEFT_INLINE struct weft_op *weft_rx_match_plain(struct weft_endpoint *endpoint,
						struct weft_peer *peer,
						const struct weft_header *header)
{
	if (header->flags & ~(uint32_t)(WEFT_UNTAGGED | WEFT_IMM))
		return NULL;
	struct weft_posted *posted =
		weft_posted_next(weft_matcher_for(endpoint, header->flags), header->tag, peer);

	if (!posted)
		return NULL;
	struct weft_op *op = weft_container_of(posted, struct weft_op, posted);

	if ((op->flags & ~(uint32_t)WEFT_UNTAGGED) || op->buffer.iov_len < header->length)
		return NULL;
	weft_list_unlink(&posted->node.link);
	return op;
}

WEFT_INLINE void weft_rx_finish_plain(struct weft_endpoint *endpoint, struct weft_op *op,
				      struct weft_peer *peer, const struct weft_header *header,
				      const struct weft_protocol *protocol)
{
	op->state = WEFT_OP_IDLE;
	weft_rx_describe(&op->done, peer, header, protocol);
	weft_op_report(endpoint, op);
	weft_credit_return(peer, weft_credit_cost(header->length));
}

/* The common case of weft_rx_post(): a plain tagged receive while no message waits. */
WEFT_INLINE bool weft_rx_post_plain(struct weft_endpoint *endpoint, weft_peer_id id,
				    struct iovec buffer, uint64_t tag, uint64_t ignore,
				    void *context)
{
	struct weft_matcher *matcher = weft_matcher_for(endpoint, 0);
	struct weft_peer *source = NULL;

	if (!weft_list_empty(&matcher->arrived) ||
	    !weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_RECV))
		return false;
	if (id != WEFT_PEER_ANY) {
		source = weft_peer_lookup(&endpoint->peers, id);
		if (!source || !source->open)
			return false;
	}
	struct weft_op *op = weft_op_pop(&endpoint->ops, WEFT_QUOTA_RECV);

	op->flags = 0;
	op->state = WEFT_OP_POSTED;
	op->callback = endpoint->callback;
	op->done.context = context;
	op->done.buffer = buffer.iov_base;
	op->done.peer = id;
	op->buffer = buffer;
	op->posted.node.key = weft_key_make(tag, ignore, source);
	weft_posted_add(matcher, &op->posted);
	return true;
}

#endif
