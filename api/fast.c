/*
 * The calls that small messages go through. Each tries the common case with no call of its own,
 * and leaves everything else, bad arguments included, to the general way in post.c.
 */
#include "api/post.h"
#include "core/receive.h"
#include "shm/shm.h"

/* The flags that need nothing of the general way. */
#define SIMPLE_FLAGS (WEFT_WIRE_REPORTED | WEFT_SILENT | WEFT_INJECT | WEFT_MORE)

WEFT_INLINE bool send_small(struct weft_endpoint *endpoint, weft_peer_id id,
			    const struct weft_header *header, const void *buffer)
{
	if (unlikely(header->length > WEFT_SHM_INLINE_MAX) || (unlikely(!buffer) && header->length))
		return false;
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, id);

	return likely(peer) && weft_shm_send_small(peer, header, buffer);
}

/* The message has left first, so that its completion is off the path to the peer. */
WEFT_INLINE void report(struct weft_endpoint *endpoint, weft_peer_id id,
			const struct weft_header *header, const void *buffer, const char *protocol,
			weft_callback callback, void *context)
{
	struct weft_op *op = weft_op_pop(&endpoint->ops, WEFT_QUOTA_SEND, 0, WEFT_OP_IDLE);

	op->callback = callback ? callback : endpoint->callback;
	op->done.context = context;
	op->done.buffer = (void *)buffer;
	weft_describe(&op->done, WEFT_SENT, id, header, protocol);
	weft_op_report(endpoint, op);
}

WEFT_INLINE bool send_and_report(struct weft_endpoint *endpoint, weft_peer_id id,
				 const struct weft_header *header, const void *buffer,
				 weft_callback callback, void *context)
{
	if (!weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_SEND) ||
	    !send_small(endpoint, id, header, buffer))
		return false;
	report(endpoint, id, header, buffer, WEFT_SHM_INLINE_NAME, callback, context);
	return true;
}

WEFT_INLINE bool is_simple(const struct weft_msg *msg)
{
	uint32_t flags = msg->flags;

	return !(flags & ~(uint32_t)SIMPLE_FLAGS) && msg->iov_count == 1 && msg->iov &&
	       !((flags & WEFT_ACTIVE) && ((flags & WEFT_UNTAGGED) || msg->tag >= WEFT_ACTIVE_IDS));
}

/* The sign test leaves NULL, and addresses that could wrap, to the full check. */
WEFT_INLINE bool is_sane(struct iovec buffer)
{
	return (intptr_t)buffer.iov_base > 0 && buffer.iov_len <= WEFT_MESSAGE_MAX;
}

/* Sends a message that can go to a local peer at once. */
WEFT_INLINE bool send_medium(struct weft_peer *peer, const struct weft_msg *msg)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	struct iovec buffer = *msg->iov;
	bool reported = !(msg->flags & (WEFT_SILENT | WEFT_INJECT));

	if (buffer.iov_len <= WEFT_SHM_INLINE_MAX ||
	    buffer.iov_len > (msg->flags & WEFT_INJECT ? WEFT_INJECT_MAX : WEFT_SHM_EAGER_MAX) ||
	    (reported && !weft_op_at_hand(&endpoint->ops, WEFT_QUOTA_SEND)))
		return false;
	struct weft_header header = weft_tx_header(msg, buffer.iov_len);

	if (!weft_shm_send_medium(peer, &header, buffer.iov_base))
		return false;
	if (reported)
		report(endpoint, msg->peer, &header, buffer.iov_base, WEFT_SHM_INJECT_NAME,
		       msg->callback, msg->context);
	return true;
}

/* The next most common case: another transport, or a longer message. */
WEFT_INLINE bool send_plain(struct weft_endpoint *endpoint, const struct weft_msg *msg)
{
	if (!weft_endpoint_is_ready(endpoint) || !is_sane(*msg->iov))
		return false;
	struct weft_peer *peer = weft_peer_lookup(&endpoint->peers, msg->peer);

	return peer && (send_medium(peer, msg) || weft_tx_post_plain(peer, msg));
}

static WEFT_NOINLINE int send_slow(struct weft_endpoint *endpoint, weft_peer_id peer,
				   const void *buffer, size_t length, uint64_t tag, void *context,
				   uint32_t flags)
{
	struct iovec iov = weft_buffer(buffer, length);
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = peer,
			       .tag = tag,
			       .flags = flags,
			       .context = context};

	if (!endpoint)
		return weft_fail(-EINVAL, "the endpoint of a send is NULL");
	return send_plain(endpoint, &msg) ? 0 : weft_post_send(endpoint, &msg, NULL, 0);
}

int weft_send(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer, size_t length,
	      uint64_t tag, void *context)
{
	struct weft_header header = {.tag = tag, .length = length};

	if (likely(weft_endpoint_is_ready(endpoint) &&
		   send_and_report(endpoint, peer, &header, buffer, NULL, context)))
		return 0;
	return send_slow(endpoint, peer, buffer, length, tag, context, 0);
}

int weft_inject(struct weft_endpoint *endpoint, weft_peer_id peer, const void *buffer,
		size_t length, uint64_t tag)
{
	struct weft_header header = {.tag = tag, .length = length};

	if (likely(weft_endpoint_is_ready(endpoint) && send_small(endpoint, peer, &header, buffer)))
		return 0;
	return send_slow(endpoint, peer, buffer, length, tag, NULL, WEFT_INJECT);
}

WEFT_INLINE bool sendmsg_small(struct weft_endpoint *endpoint, const struct weft_msg *msg)
{
	if (!is_simple(msg))
		return false;
	struct weft_header header = weft_tx_header(msg, msg->iov->iov_len);

	if (msg->flags & (WEFT_SILENT | WEFT_INJECT))
		return send_small(endpoint, msg->peer, &header, msg->iov->iov_base);
	return send_and_report(endpoint, msg->peer, &header, msg->iov->iov_base, msg->callback,
			       msg->context);
}

static WEFT_NOINLINE int sendmsg_slow(struct weft_endpoint *endpoint, const struct weft_msg *msg,
				      size_t size)
{
	struct weft_msg copy;

	if (!endpoint || !msg)
		return weft_fail(-EINVAL, "the %s of a send is NULL",
				 endpoint ? "msg" : "endpoint");
	int err = weft_msg_in(&msg, size, &copy);

	if (err || (is_simple(msg) && send_plain(endpoint, msg)))
		return err;
	return weft_post_send(endpoint, msg, NULL, 0);
}

int weft_sendmsg_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t size)
{
	if (likely(weft_endpoint_is_ready(endpoint) && msg && size == sizeof(*msg) &&
		   sendmsg_small(endpoint, msg)))
		return 0;
	return sendmsg_slow(endpoint, msg, size);
}

static WEFT_NOINLINE int recv_slow(struct weft_endpoint *endpoint, weft_peer_id peer,
				   struct iovec iov, uint64_t tag, uint64_t ignore, void *context)
{
	struct weft_msg msg = {.iov = &iov,
			       .iov_count = 1,
			       .peer = peer,
			       .tag = tag,
			       .ignore = ignore,
			       .context = context};

	if (!endpoint)
		return weft_fail(-EINVAL, "the endpoint of a receive is NULL");
	if (!weft_endpoint_is_ready(endpoint) || !is_sane(iov) ||
	    weft_op_room(&endpoint->ops, WEFT_QUOTA_RECV) <= 0)
		return weft_post_recv(endpoint, &msg);
	/* Messages are waiting, or the peer is new. Nothing else is left to check. */
	struct weft_matcher *matcher = weft_matcher_for(endpoint, 0);
	struct weft_peer *source;
	struct weft_op *op = weft_rx_plain_op(endpoint, peer, iov, context, &source);

	if (!op)
		return weft_rx_post(endpoint, &msg, iov.iov_len);
	struct weft_key key = weft_key_make(tag, ignore, source);
	struct weft_message *message = weft_message_find(matcher, &key);

	if (message)
		weft_message_deliver(message, op);
	else
		weft_rx_add_posted(matcher, op, key);
	return 0;
}

int weft_recv(struct weft_endpoint *endpoint, weft_peer_id peer, void *buffer, size_t length,
	      uint64_t tag, uint64_t ignore, void *context)
{
	struct iovec iov = {buffer, length};
	struct weft_peer *source;
	struct weft_op *op = NULL;

	if (likely(weft_endpoint_is_ready(endpoint) && is_sane(iov) &&
		   weft_list_empty(&weft_matcher_for(endpoint, 0)->arrived)))
		op = weft_rx_plain_op(endpoint, peer, iov, context, &source);
	if (unlikely(!op))
		return recv_slow(endpoint, peer, iov, tag, ignore, context);
	weft_rx_add_posted(weft_matcher_for(endpoint, 0), op, weft_key_make(tag, ignore, source));
	return 0;
}
