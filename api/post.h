/* The general way of a post: checked, and then made here or handed to the progress thread. */
#ifndef WEFT_API_POST_H
#define WEFT_API_POST_H

#include "api/call.h"
#include "core/rma/rma.h"
#include "core/send.h"

/* api/post.c. @block and @block_payload are as in struct weft_send. */

int weft_post_send(struct weft_endpoint *endpoint, const struct weft_msg *msg, void *block,
		   size_t block_payload);
int weft_post_recv(struct weft_endpoint *endpoint, const struct weft_msg *msg);

int weft_check_flags(uint32_t flags, uint32_t allowed, const char *what);
/* Checks the buffers, on their GPU too, and adds their lengths up. */
int weft_measure(const struct weft_msg *msg, uint64_t limit, const char *what, size_t *length);

/* api/rma.c. These take anything that a caller can pass. */

int weft_post_rma(struct weft_endpoint *endpoint, enum weft_rma_kind kind,
		  const struct weft_rma *given, size_t size);
int weft_post_atomic(struct weft_endpoint *endpoint, const struct weft_atomic *given, size_t size);
int weft_access_describe(enum weft_rma_kind kind, const struct weft_rma *given, size_t size,
			 struct weft_access *access);
/* For one that has been checked. */
int weft_post_access(struct weft_endpoint *endpoint, const struct weft_access *access);

/* api/handoff.c. From a foreign thread, with checked arguments. */

int weft_hand_in_send(struct weft_endpoint *endpoint, const struct weft_send *send);
int weft_hand_in_recv(struct weft_endpoint *endpoint, const struct weft_msg *msg, size_t length);
int weft_hand_in_access(struct weft_endpoint *endpoint, const struct weft_access *access);
int weft_hand_in_cancel(struct weft_endpoint *endpoint, void *context, uint32_t flags);

/* Any thread. Is there room for a post to peer @id? */
static inline int weft_check_room(struct weft_endpoint *endpoint, enum weft_op_quota quota,
				  weft_peer_id id)
{
	if (quota == WEFT_QUOTA_NONE || weft_op_room(&endpoint->ops, quota) > 0)
		return 0;
	if (quota == WEFT_QUOTA_RECV)
		return weft_fail_plain(-EAGAIN, "the receive queue is full (WEFT_RECV_QUEUE): take "
						"completions, or raise it");
	return weft_tx_has_reserve(endpoint, id)
		       ? 0
		       : weft_fail_plain(-EAGAIN, "the send queue is full (WEFT_SEND_QUEUE): take "
						  "completions, or raise it");
}

/* May a post take its fast path? */
WEFT_INLINE bool weft_endpoint_is_ready(const struct weft_endpoint *endpoint)
{
	return likely(endpoint) && likely(!(weft_scheduler_alerts(endpoint->scheduler) |
					    weft_endpoint_stage(endpoint)));
}

/* Points *@msg at @copy if the caller's struct is from another release. */
static inline int weft_msg_in(const struct weft_msg **msg, size_t size, struct weft_msg *copy)
{
	if (likely(size == sizeof(*copy)))
		return 0;
	int err = weft_struct_in(copy, sizeof(*copy), *msg, size);

	*msg = copy;
	return err;
}

/* weft_msg takes any buffer as an iovec, which is not const. */
static inline struct iovec weft_buffer(const void *start, size_t length)
{
	return (struct iovec){(void *)start, length};
}

#endif
