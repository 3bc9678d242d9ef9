/* The eager protocol: the whole message is one packet. */
#include "efa/protocols.h"

WEFT_INLINE bool put(struct weft_efa_link *link, const struct weft_header *header,
		     struct weft_iov payload, struct weft_op *op)
{
	if (!weft_efa_may_send(link, 1))
		return false;
	weft_iov_gather(weft_efa_post_packet(link, WEFT_EFA_EAGER, header, header->length), payload,
			0, header->length);
	return weft_efa_launch(link, op);
}

static bool inject(struct weft_link *link, const struct weft_header *header,
		   struct weft_iov payload)
{
	return put(weft_efa_link_of(link), header, payload, NULL);
}

static bool start(struct weft_link *link, struct weft_op *op)
{
	return put(weft_efa_link_of(link), &op->header, weft_op_iov(op), op);
}

static int take(struct weft_link *base, void *frame)
{
	struct weft_efa_packet *packet = ((struct weft_efa_arrival *)frame)->packet;
	size_t size = weft_efa_payload_size(frame);
	struct weft_header header = weft_efa_header_of(packet);
	void *buffer;

	if (unlikely(header.length != size))
		return weft_fail(-EPROTO, "it sent a message whose length is not its packet's");
	if (!weft_rx_take_plain(base->peer, &header, &weft_efa_eager, &buffer))
		return weft_rx_eager(base->peer, &header, packet + 1, &weft_efa_eager);
	if (size)
		weft_copy_bytes(buffer, packet + 1, size);
	return 0;
}

const struct weft_protocol weft_efa_eager = {
	.name = "efa-eager",
	.tally = WEFT_TALLY(1),
	.tx = {.inject = inject, .start = start, .cancel = weft_efa_cancel_flight},
	.rx.take = take,
};
