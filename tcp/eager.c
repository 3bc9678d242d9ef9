/* The eager protocol: the whole message is one frame. */
#include "tcp/link.h"

static int eager_take(struct weft_link *link, void *frame)
{
	struct weft_tcp_head *head = frame;
	struct weft_header header = weft_tcp_header_of(head);

	if (head->length != head->size)
		return weft_fail(-EPROTO, "it sent a message whose length is not its frame's");
	return weft_rx_eager(link->peer, &header, head + 1, &weft_tcp_eager.base);
}

static void eager_written(struct weft_tcp_link *link, struct weft_op *op,
			  const struct weft_tcp_head *head)
{
	(void)link, (void)head;
	weft_tx_done(op, 0);
}

static void eager_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	weft_tcp_retract(weft_tcp_link_of(link), op);
	weft_tx_unsent(op, status);
}

const struct weft_tcp_protocol weft_tcp_eager = {
	.base.name = "tcp-eager",
	.base.tx = {.inject = weft_tcp_inject, .start = weft_tcp_post, .cancel = eager_cancel},
	.base.rx.take = eager_take,
	.written = eager_written,
};
