/* The inline protocol: a packet so short that it travels inside its work request. */
#include "efa/protocols.h"

WEFT_INLINE bool put(struct weft_efa_link *link, const struct weft_header *header,
		     struct weft_iov payload, struct weft_op *op)
{
	if (!weft_efa_may_send(link, 1))
		return false;
	struct weft_efa_packet *packet = weft_efa_post_numbered(
		link, WEFT_EFA_INLINE, header->flags, WEFT_EFA_INLINE_HEAD + header->length);

	packet->tag = header->tag;
	if (likely(payload.count == 1))
		weft_copy_small(&packet->imm, payload.at->iov_base,
				weft_min(header->length, WEFT_EFA_INLINE_MAX));
	else
		weft_iov_gather(&packet->imm, payload, 0, header->length);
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
	size_t size = ((struct weft_efa_arrival *)frame)->size - WEFT_EFA_INLINE_HEAD;
	struct weft_header header = {
		.tag = packet->tag, .length = size, .flags = packet->head.flags};
	void *buffer;

	if (unlikely(size > WEFT_EFA_INLINE_MAX))
		return weft_fail(-EPROTO, "it sent an inline message of %zu bytes", size);
	if (unlikely(!weft_rx_take_plain(base->peer, &header, &weft_efa_inline, &buffer)))
		return weft_rx_eager(base->peer, &header, &packet->imm, &weft_efa_inline);
	weft_copy_small(buffer, &packet->imm, size);
	return 0;
}

const struct weft_protocol weft_efa_inline = {
	.name = "efa-inline",
	.tally = WEFT_TALLY(0),
	.tx = {.inject = inject, .start = start, .cancel = weft_efa_cancel_flight},
	.rx.take = take,
};
