/* Listeners, and serving many peers. Programs include <weft.h>; docs/servers.md explains. */
#ifndef WEFT_SERVER_H
#define WEFT_SERVER_H

#ifndef WEFT_H
#error "include <weft.h> instead"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Listeners ---- */

WEFT_API int weft_listener_open_sized(struct weft_endpoint *endpoint,
				      const struct weft_listener_opts *opts, size_t size,
				      struct weft_listener **out);

/**
 * Let peers add this endpoint by name. They arrive as implicit peers. Looking the host up may
 * block.
 *
 * @param[out] out Release with weft_listener_close(). The endpoint's close releases it too.
 * @return The port; or why the host is unknown or the port cannot be had, such as -EADDRINUSE.
 * @retval -EACCES It is not at a loopback address, and has no key, no certificates to check and no
 *                 WEFT_LISTEN_OPEN.
 * @retval -EINVAL Also: the descriptor is not a TCP socket that listens.
 * @retval -ENODEV The endpoint has no TCP transport.
 * @retval -EPERM  The `listen` setting is off.
 */
static inline int weft_listener_open(struct weft_endpoint *endpoint,
				     const struct weft_listener_opts *opts,
				     struct weft_listener **out)
{
	return weft_listener_open_sized(endpoint, opts, sizeof(*opts), out);
}

/** weft_listener_open() with one key, for a listener that lasts until the endpoint closes. */
WEFT_API int weft_endpoint_listen(struct weft_endpoint *endpoint, const char *name, const char *key,
				  uint32_t flags);

/**
 * Replace both keys. That affects only callers that have not presented a key yet. Connected peers
 * stay, and any that was let in may have kept the endpoint's address: see docs/servers.md.
 *
 * @retval -EACCES As for weft_listener_open().
 */
WEFT_API int weft_listener_set_keys(struct weft_listener *listener, const char *key,
				    const char *second_key);

/**
 * Duplicate the listener's socket number @p index, counting from 0, for another process or
 * reactor to adopt. There is one for each address of its name.
 *
 * @return A descriptor that is the caller's to close. It survives fork(), and closes on exec.
 * @retval -ENOENT There are no more.
 */
WEFT_API int weft_listener_dup(struct weft_listener *listener, unsigned index);

/**
 * Stop listening, and release the handle. Connected peers are not affected. Callers that have
 * already reached the socket, including those in the kernel's backlog, are still let in. A
 * completion with WEFT_DRAINED and @p context comes once each of them has arrived or been dropped.
 *
 * @param callback As in struct weft_msg.
 */
WEFT_API int weft_listener_close(struct weft_listener *listener, weft_callback callback,
				 void *context);

/* ---- Peers ---- */

/**
 * List the peers that are connected or connecting, in no order.
 *
 * @param[out] ids Gets the first @p capacity of them. May be NULL if that is 0.
 * @return How many there are, which may be above @p capacity.
 */
WEFT_API int weft_peer_list(struct weft_endpoint *endpoint, weft_peer_id *ids, int capacity);

/**
 * Keep a pointer with a peer. It stays through the peer's departure, and is still there if the peer
 * comes back, so clear it when you free what it points to. Removing the peer's address clears it.
 *
 * @retval -ENOENT Unknown peer id.
 */
WEFT_API int weft_peer_set_context(struct weft_endpoint *endpoint, weft_peer_id peer,
				   void *context);

/**
 * Return the pointer from weft_peer_set_context(), or NULL if there is none or the id is unknown.
 * It is cheap, does not pause a progress thread, and works while the endpoint closes.
 */
WEFT_API void *weft_peer_context(struct weft_endpoint *endpoint, weft_peer_id peer);

/**
 * Give a peer its own share of the `unexpected_budget`, in place of the `peer_budget` setting.
 * While its messages that wait for a receive take more, it is held back, and others go on.
 *
 * @param bytes UINT64_MAX is no limit but the budget.
 * @retval -ENOENT Unknown peer id.
 */
WEFT_API int weft_peer_set_budget(struct weft_endpoint *endpoint, weft_peer_id peer,
				  uint64_t bytes);

/* ---- Waiting for room ---- */

WEFT_API int weft_notify_room_sized(struct weft_endpoint *endpoint, const struct weft_msg *msg,
				    size_t size, uint32_t kind);

/**
 * After a post has returned -EAGAIN, ask for one completion with WEFT_ROOM when posting @p msg is
 * worth another try. That may be at once, or because the peer has gone. Another post may take the
 * room first; then ask again. The request uses the callback, context, peer, tag and timeout of
 * @p msg, and does not read its buffers. It takes no place in the send or receive queue, and is
 * cancelled as a receive is.
 *
 * @param kind WEFT_RECEIVED for the receive queue. WEFT_SENT for the send queue, which RMA and
 *             atomics use too; or, if @p msg has WEFT_INJECT, for that message to be able to leave.
 * @retval -ENOENT The inject's peer id is unknown.
 */
static inline int weft_notify_room(struct weft_endpoint *endpoint, const struct weft_msg *msg,
				   uint32_t kind)
{
	return weft_notify_room_sized(endpoint, msg, sizeof(*msg), kind);
}

#ifdef __cplusplus
}
#endif

#endif
