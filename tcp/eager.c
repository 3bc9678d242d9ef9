/* The eager protocol: the whole message is one frame. */
#include "tcp/link.h"

int weft_tcp_take_eager(struct weft_tcp_link *link, struct weft_tcp_head *head)
{
	struct weft_header header = weft_tcp_header_of(head);

	if (head->length != head->size)
		return weft_fail(-EPROTO, "it sent a message whose length is not its frame's");
	return weft_rx_eager(link->base.peer, &header, head + 1, &weft_tcp_eager);
}

static void eager_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	weft_tcp_retract(weft_tcp_link_of(link), op);
	weft_tx_unsent(op, status);
}

const struct weft_protocol weft_tcp_eager = {
	.name = "tcp-eager",
	.tx.cancel = eager_cancel,
};
