/* The receiving side of every transport: posting receives, and meeting them with arrivals. */
#ifndef WEFT_CORE_RECEIVE_H
#define WEFT_CORE_RECEIVE_H

#include "core/credit.h"
#include "core/unexpected.h"

/* The flags that a receive with buffers may have. */
#define WEFT_RECV_FLAGS (WEFT_UNTAGGED | WEFT_SILENT | WEFT_MULTI | WEFT_DEVICE | WEFT_PACKED)

/* The arguments of these have been checked, and so has the room in the queue. */
int weft_rx_post(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length);
int weft_rx_peek(struct weft_endpoint *endpoint, const struct weft_msg *msg,
		 struct weft_completion *found, weft_claim *claim);
int weft_rx_discard(struct weft_endpoint *endpoint, weft_claim claim);

/* Ends a receive that is still in the matcher. */
void weft_rx_unpost(struct weft_op *op, int status);
/* Directs the receives for @from at @to, and gives them its waiting messages. */
void weft_rx_redirect(struct weft_peer *from, struct weft_peer *to);
/* Claims @message for a probe that is in no queue. Without memory, only the probe fails. */
void weft_rx_end_probe(struct weft_op *probe, struct weft_message *message);
/* Frees a claim and returns its message. */
struct weft_message *weft_claim_redeem(struct weft_op *claim);

/* Gives a message to a receive that is in no queue. A copy, a fetch or its end follows. */
void weft_rx_match(struct weft_op *op, struct weft_peer *peer, const struct weft_header *header,
		   const struct weft_protocol *protocol);
void weft_rx_copy(struct weft_op *op, const void *payload);

/* The flags of messages that need nothing but a receive. */
#define WEFT_PLAIN_FLAGS (WEFT_UNTAGGED | WEFT_IMM)

/* Does @op take a message of @length bytes with nothing but a copy and a completion? */
WEFT_INLINE bool weft_rx_is_plain(const struct weft_op *op, size_t length)
{
	return likely(!(op->flags & ~(uint32_t)WEFT_UNTAGGED)) &&
	       likely(op->buffer.iov_len >= length);
}

/* All of a receive that is in no queue, if both it and the whole message are plain. */
WEFT_INLINE bool weft_rx_finish_plain(struct weft_op *op, struct weft_peer *peer,
				      const struct weft_header *header,
				      const struct weft_protocol *protocol, const void *payload)
{
	if (unlikely(header->flags & ~(uint32_t)WEFT_PLAIN_FLAGS) ||
	    !weft_rx_is_plain(op, header->length))
		return false;
	op->state = WEFT_OP_IDLE;
	op->done.buffer = op->buffer.iov_base;
	weft_describe(&op->done, WEFT_RECEIVED, weft_peer_public_id(peer), header, protocol->name);
	weft_op_report(op->endpoint, op);
	weft_copy_any(op->buffer.iov_base, payload, header->length);
	return true;
}

/* Runs the handler of an active message that needs no answer. Returns false if there is none. */
WEFT_INLINE bool weft_rx_run_handler(struct weft_peer *peer, const struct weft_header *header,
				     void *payload, const char *protocol)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	const struct weft_handler *handler = &endpoint->handlers[header->tag];
	struct weft_completion view;

	if (unlikely(!handler->run))
		return false;
	view.context = handler->context;
	view.buffer = payload;
	weft_describe(&view, WEFT_RECEIVED, weft_peer_public_id(peer), header, protocol);
	handler->run(endpoint, &view);
	return true;
}

/*
 * The common case of weft_rx_eager(), for a transport to inline: a run of plain messages from one
 * peer that meet plain receives in order. Stores are what such a message costs, so the run keeps
 * its accounts in registers.
 */
struct weft_rx_run {
	struct weft_peer *peer;
	struct weft_endpoint *endpoint;
	weft_peer_id source;
	uint32_t bytes;
	/* In a direct run, completions go straight to the array of the weft_poll() in progress. */
	struct weft_completion *sink;
	struct weft_op *free;
};

/* How many completions a direct run may make now. None overtakes one that is queued. */
WEFT_INLINE size_t weft_rx_direct_room(const struct weft_endpoint *endpoint)
{
	return endpoint->polled.first ? 0 : endpoint->sink_room;
}

WEFT_INLINE struct weft_rx_run weft_rx_run_begin(struct weft_peer *peer)
{
	weft_peer_id source = weft_peer_public_id(peer);
	struct weft_endpoint *endpoint = peer->endpoint;

	return (struct weft_rx_run){peer, endpoint, source, 0, endpoint->sink, endpoint->ops.free};
}

/* Completes the oldest receive, if it will do. The caller copies the payload to *@buffer. */
WEFT_INLINE bool weft_rx_run_take(struct weft_rx_run *run, bool direct,
				  const struct weft_header *header, const char *protocol,
				  void **buffer)
{
	struct weft_posted *posted = weft_posted_next(
		weft_matcher_for(run->endpoint, header->flags), header->tag, run->peer);

	if (unlikely(!posted))
		return false;
	struct weft_op *op = weft_container_of(posted, struct weft_op, posted.entry);

	if (!weft_rx_is_plain(op, header->length) || (direct && unlikely(op->callback)))
		return false;
	struct weft_completion *done = direct ? run->sink++ : &op->done;

	*buffer = op->buffer.iov_base;
	weft_list_unlink(&posted->node.link);
	op->state = WEFT_OP_IDLE;
	if (direct) {
		done->context = op->done.context;
		op->next = run->free;
		run->free = op;
	} else {
		weft_op_report(run->endpoint, op);
	}
	done->buffer = *buffer;
	weft_describe(done, WEFT_RECEIVED, run->source, header, protocol);
	run->bytes += (uint32_t)header->length;
	return true;
}

/* Nothing else may use the endpoint between the beginning and the end of a run. */
WEFT_INLINE void weft_rx_run_end(struct weft_rx_run *run, bool direct, uint32_t count,
				 struct weft_tally *tally)
{
	if (direct) {
		run->endpoint->sink = run->sink;
		run->endpoint->sink_room -= count;
		run->endpoint->ops.free = run->free;
		weft_op_add_room(&run->endpoint->ops, WEFT_QUOTA_RECV, (int)count);
	}
	weft_flow_add(&tally->received, count, run->bytes);
	weft_credit_return(run->peer, count * weft_credit_cost(0) + run->bytes);
}

WEFT_INLINE bool weft_rx_run_of_one(struct weft_peer *peer, bool direct,
				    const struct weft_header *header,
				    const struct weft_protocol *protocol, void **buffer)
{
	struct weft_rx_run run = weft_rx_run_begin(peer);

	if (!weft_rx_run_take(&run, direct, header, protocol->name, buffer))
		return false;
	weft_rx_run_end(&run, direct, 1, weft_tally_for(&peer->counts, protocol));
	return true;
}

/* Completes the oldest receive if both it and the message are plain. The caller then copies. */
WEFT_INLINE bool weft_rx_take_plain(struct weft_peer *peer, const struct weft_header *header,
				    const struct weft_protocol *protocol, void **buffer)
{
	if (unlikely(header->flags & ~(uint32_t)WEFT_PLAIN_FLAGS))
		return false;
	return (weft_rx_direct_room(peer->endpoint) &&
		weft_rx_run_of_one(peer, true, header, protocol, buffer)) ||
	       weft_rx_run_of_one(peer, false, header, protocol, buffer);
}

WEFT_INLINE void weft_rx_add_posted(struct weft_matcher *matcher, struct weft_op *op,
				    struct weft_key key)
{
	op->state = WEFT_OP_POSTED;
	op->posted.entry.node.key = key;
	weft_posted_add(matcher, &op->posted.entry);
}

/* The operation for a plain tagged receive, or NULL if that needs weft_rx_post(). */
WEFT_INLINE struct weft_op *weft_rx_plain_op(struct weft_endpoint *endpoint, weft_peer_id id,
					     struct iovec buffer, void *context,
					     struct weft_peer **source)
{
	*source = NULL;
	if (unlikely(!weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_RECV)))
		return NULL;
	if (id != WEFT_PEER_ANY) {
		*source = weft_peer_lookup(&endpoint->peers, id);
		if (unlikely(!*source) || unlikely(!(*source)->open))
			return NULL;
		endpoint->awaits = true;
	}
	struct weft_op *op = weft_op_pop(&endpoint->ops, WEFT_QUOTA_RECV, 0, WEFT_OP_IDLE);

	op->callback = endpoint->callback;
	op->done.context = context;
	op->done.peer = id;
	op->buffer = buffer;
	return op;
}

#endif
