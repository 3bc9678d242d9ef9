/* What tcp/write.c does for tcp/post.c. */
#ifndef WEFT_TCP_WRITE_H
#define WEFT_TCP_WRITE_H

#include "tcp/link.h"

/* Payloads up to this long are copied into a batch; longer ones go from the user's buffer. */
#define WEFT_TCP_COPY_MAX (8 * WEFT_KIB)

void weft_tcp_enqueue(struct weft_tcp_link *link, struct weft_op *op);
/* Queues a copy of a frame, as an operation of the transport's own. NULL: no memory. */
struct weft_op *weft_tcp_enqueue_copy(struct weft_tcp_link *link, const struct weft_header *header,
				      struct weft_iov payload);

bool weft_tcp_can_begin_frame(const struct weft_tcp_link *link);
/* As far as there is room. For a post, after which no turn may come for long. */
void weft_tcp_write_queue(struct weft_tcp_link *link);
/* The queue, and then this frame entirely or not at all. */
bool weft_tcp_write_whole(struct weft_tcp_link *link, const struct weft_header *header,
			  struct weft_iov payload);

/* Copies the small frames at the front of the queue to @to, and returns their size. */
size_t weft_tcp_pack_queued(struct weft_tcp_link *link, char *to);
/* The kernel has taken @written bytes of those. */
void weft_tcp_queued_written(struct weft_tcp_link *link, size_t written);

#endif
