#include "api/post.h"

#include <inttypes.h>

#include "core/borrow.h"
#include "core/receive.h"
#include "mem/kind.h"

int weft_check_active_id(uint64_t id)
{
	if (id < WEFT_ACTIVE_IDS)
		return 0;
	return weft_fail(-EINVAL, "active message id %" PRIu64 " is not below %d", id,
			 WEFT_ACTIVE_IDS);
}

int weft_check_flags(uint32_t flags, uint32_t allowed, const char *what)
{
	if (!(flags & ~allowed))
		return 0;
	return weft_fail(-EINVAL, "flags %#x do not apply to %s", flags & ~allowed, what);
}

int weft_measure(const struct weft_msg *msg, uint64_t limit, const char *what, size_t *length)
{
	if (msg->iov_count > WEFT_IOV_MAX)
		return weft_fail(-EINVAL, "%u buffers are more than the limit of %d",
				 msg->iov_count, WEFT_IOV_MAX);
	if (msg->iov_count && !msg->iov)
		return weft_fail(-EINVAL, "iov is NULL, and iov_count is %u", msg->iov_count);
	*length = 0;
	for (uint32_t i = 0; i < msg->iov_count; i++) {
		const struct iovec *at = &msg->iov[i];

		if (at->iov_len > limit - *length)
			return weft_fail(-EMSGSIZE,
					 "the length is above the %" PRIu64 " bytes of %s", limit,
					 what);
		if (at->iov_len && !at->iov_base)
			return weft_fail(-EINVAL, "a buffer of %zu bytes is NULL", at->iov_len);
		if ((uintptr_t)at->iov_base > UINTPTR_MAX - at->iov_len)
			return weft_fail(-EINVAL,
					 "a buffer runs past the end of the address space");
		*length += at->iov_len;
		struct weft_allocation unused;
		int err = unlikely(msg->flags & WEFT_DEVICE) && at->iov_len
				  ? weft_cuda_kind.locate(at->iov_base, at->iov_len, &unused)
				  : 0;

		if (err)
			return err;
	}
	return 0;
}

static int check_packer(const struct weft_msg *msg, bool sending)
{
	if (!(msg->flags & WEFT_PACKED))
		return 0;
	const struct weft_packer *packer =
		msg->iov_count == 1 && msg->iov ? msg->iov->iov_base : NULL;

	if (!packer || (sending ? !packer->pack : !packer->unpack))
		return weft_fail(-EINVAL, "WEFT_PACKED needs one iovec, with a packer that can %s",
				 sending ? "pack" : "unpack");
	return weft_check_flags(msg->flags, ~(uint32_t)(WEFT_DEVICE | WEFT_MULTI), "a packer");
}

static int check_send(const struct weft_msg *msg, size_t *length)
{
	uint32_t allowed = WEFT_SEND_FLAGS;
	uint64_t limit = WEFT_MESSAGE_MAX;
	const char *what = "a send";
	int err = 0;

	if (msg->flags & WEFT_ACTIVE) {
		allowed &= ~(uint32_t)(WEFT_UNTAGGED | WEFT_DEVICE | WEFT_PACKED);
		limit = WEFT_ACTIVE_MAX;
		what = "an active message";
		err = weft_check_active_id(msg->tag);
	}
	if (msg->flags & WEFT_INJECT) {
		allowed &= ~(uint32_t)(WEFT_WIRE_WANTS_ACK | WEFT_DEVICE | WEFT_PACKED);
		limit = WEFT_INJECT_MAX;
		what = "an inject";
	}
	if (err || (err = weft_check_flags(msg->flags, allowed, what)) ||
	    (err = check_packer(msg, true)))
		return err;
	return weft_measure(msg, limit, what, length);
}

int weft_post_send(struct weft_endpoint *endpoint, const struct weft_msg *msg, void *block,
		   size_t block_payload)
{
	struct weft_send send = {msg, 0, block, block_payload};
	int err = check_send(msg, &send.length);

	if (err)
		return err;
	if (weft_thread_is_foreign(weft_reactor_for(endpoint)))
		return weft_hand_in_send(endpoint, &send);
	if ((err = weft_endpoint_enter(endpoint)))
		return err;
	if (msg->flags & WEFT_INJECT)
		err = weft_tx_inject(endpoint, msg, send.length);
	else if (!(err = weft_check_room(endpoint, WEFT_QUOTA_SEND, msg->peer)))
		err = weft_tx_post(endpoint, &send);
	return weft_endpoint_leave(endpoint, err);
}

static int check_borrowed(const struct weft_msg *msg, size_t *limit)
{
	if (msg->iov_count > 1 || (msg->iov_count && (!msg->iov || msg->iov->iov_base)))
		return weft_fail(-EINVAL, "a borrowed receive has no buffer: give no iovec, or one "
					  "with NULL and the size limit");
	*limit = msg->iov_count ? msg->iov->iov_len : SIZE_MAX;
	return weft_check_flags(msg->flags, WEFT_BORROWED | WEFT_UNTAGGED, "a borrowed receive");
}

static int check_receive(const struct weft_msg *msg, size_t *length)
{
	if (msg->flags & WEFT_BORROWED)
		return check_borrowed(msg, length);
	int err = weft_check_flags(msg->flags, WEFT_RECV_FLAGS, "a receive");

	if (err || (err = check_packer(msg, false)))
		return err;
	return weft_measure(msg, WEFT_MESSAGE_MAX, "a receive", length);
}

int weft_post_recv(struct weft_endpoint *endpoint, const struct weft_msg *msg)
{
	size_t length = 0;
	int err = check_receive(msg, &length);

	if (err)
		return err;
	if ((msg->flags & WEFT_MULTI) &&
	    (msg->iov_count != 1 || !length || msg->claim || (msg->flags & WEFT_SILENT)))
		return weft_fail(-EINVAL, "a multi-receive needs one buffer that is not empty, and "
					  "cannot be silent or take a claim");
	if (weft_thread_is_foreign(weft_reactor_for(endpoint)))
		return weft_hand_in_recv(endpoint, msg, length);
	if ((err = weft_endpoint_enter(endpoint)))
		return err;
	/* A claim has its place in the queue already. */
	if (msg->claim || !(err = weft_check_room(endpoint, WEFT_QUOTA_RECV, msg->peer)))
		err = weft_rx_post(endpoint, msg, length);
	return weft_endpoint_leave(endpoint, err);
}

int weft_recvmsg_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t size)
{
	struct weft_msg copy;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(msg);
	int err = weft_msg_in(&msg, size, &copy);

	return err ? err : weft_post_recv(endpoint, msg);
}

int weft_borrow(struct weft_endpoint *endpoint, weft_peer_id peer, size_t limit, uint64_t tag,
		uint64_t ignore, void *context)
{
	WEFT_REQUIRE(endpoint);
	return weft_post_recv(endpoint, &(struct weft_msg){.iov = &(struct iovec){NULL, limit},
							   .iov_count = 1,
							   .peer = peer,
							   .tag = tag,
							   .ignore = ignore,
							   .flags = WEFT_BORROWED,
							   .context = context});
}

int weft_release(struct weft_endpoint *endpoint, const void *view, size_t length)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_reactor_enter(weft_reactor_for(endpoint));

	return err ? err
		   : weft_endpoint_leave(endpoint, weft_borrow_release(endpoint, view, length));
}

int weft_peek_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t size,
		    struct weft_completion *found, weft_claim *claim)
{
	struct weft_msg copy;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(msg);
	WEFT_REQUIRE(found);
	int err = weft_msg_in(&msg, size, &copy);

	if (err || (err = weft_check_flags(msg->flags, WEFT_UNTAGGED | WEFT_BORROWED, "a peek")) ||
	    (err = weft_endpoint_enter(endpoint)))
		return err;
	if (!claim || !(err = weft_check_room(endpoint, WEFT_QUOTA_RECV, msg->peer)))
		err = weft_rx_peek(endpoint, msg, found, claim);
	return weft_endpoint_leave(endpoint, err);
}

int weft_probe_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t size,
		     weft_claim *claim)
{
	struct iovec place = {claim, sizeof(*claim)};
	struct weft_msg copy;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(msg);
	WEFT_REQUIRE(claim);
	int err = weft_msg_in(&msg, size, &copy);

	if (err || (err = weft_check_flags(msg->flags, WEFT_UNTAGGED, "a probe")))
		return err;
	if (msg->iov_count || msg->claim)
		return weft_fail(-EINVAL, "a probe takes no buffer and no claim");
	if ((err = weft_endpoint_enter(endpoint)))
		return err;
	struct weft_msg probe = *msg;

	probe.iov = &place;
	probe.iov_count = 1;
	probe.flags |= WEFT_OP_PROBE;
	if (!(err = weft_check_room(endpoint, WEFT_QUOTA_RECV, msg->peer)))
		err = weft_rx_post(endpoint, &probe, place.iov_len);
	return weft_endpoint_leave(endpoint, err);
}

static int await_room(struct weft_endpoint *endpoint, const struct weft_msg *msg,
		      enum weft_op_quota quota, size_t length)
{
	struct weft_msg bare = {.peer = msg->peer,
				.timeout_ms = msg->timeout_ms,
				.callback = msg->callback,
				.context = msg->context};
	struct weft_peer *peer = NULL;
	int err = quota == WEFT_QUOTA_NONE ? weft_peer_resolve(endpoint, msg->peer, &peer) : 0;

	if (err)
		return err;
	struct weft_op *op = weft_op_from_msg(endpoint, WEFT_QUOTA_NONE, &bare, 0);

	if (!op)
		return weft_fail_memory();
	op->done.flags = WEFT_ROOM;
	op->done.tag = msg->tag;
	op->header = weft_tx_header(msg, length);
	op->room.quota = quota;
	/* EFA looks for a peer's death only while an operation waits for that peer. */
	if (peer)
		weft_op_join(op, peer);
	weft_room_await(weft_reactor_for(endpoint), op);
	return 0;
}

int weft_notify_room_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t size,
			   uint32_t kind)
{
	enum weft_op_quota quota = kind == WEFT_SENT ? WEFT_QUOTA_SEND : WEFT_QUOTA_RECV;
	struct weft_msg copy;
	size_t length = 0;

	WEFT_REQUIRE(endpoint);
	WEFT_REQUIRE(msg);
	if (kind != WEFT_SENT && kind != WEFT_RECEIVED)
		return weft_fail(-EINVAL, "room is for WEFT_SENT or WEFT_RECEIVED, not %#x", kind);
	int err = weft_msg_in(&msg, size, &copy);

	if (!err && kind == WEFT_SENT && (msg->flags & WEFT_INJECT)) {
		quota = WEFT_QUOTA_NONE;
		err = check_send(msg, &length);
	}
	if (err || (err = weft_endpoint_enter(endpoint)))
		return err;
	return weft_endpoint_leave(endpoint, await_room(endpoint, msg, quota, length));
}

int weft_discard(struct weft_endpoint *endpoint, weft_claim claim)
{
	WEFT_REQUIRE(endpoint);
	int err = weft_endpoint_enter(endpoint);

	return err ? err : weft_endpoint_leave(endpoint, weft_rx_discard(endpoint, claim));
}

int weft_cancel(struct weft_endpoint *endpoint, void *context, uint32_t flags)
{
	WEFT_REQUIRE(endpoint);
	if (flags & ~(uint32_t)WEFT_UNSTARTED)
		return weft_fail(-EINVAL, "flags %#x do not apply to a cancel", flags);
	if (weft_thread_is_foreign(weft_reactor_for(endpoint)) &&
	    weft_hand_in_cancel(endpoint, context, flags) != -EAGAIN)
		return 0;
	/* Late in a close there is nothing left to cancel. If the mailbox is full, it waits. */
	int err = weft_reactor_enter(weft_reactor_for(endpoint));

	if (err)
		return err;
	weft_cancel_context(endpoint, context, flags);
	return weft_endpoint_leave(endpoint, 0);
}
