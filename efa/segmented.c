/*
 * The segmented protocol: a few packets with consecutive numbers, which leave together. They wait
 * in the receiver's window until all are there.
 */
#include "efa/protocols.h"

static size_t size_at(uint64_t length, size_t offset)
{
	return weft_min(length - offset, WEFT_EFA_PAYLOAD_MAX);
}

WEFT_INLINE bool put(struct weft_efa_link *link, const struct weft_header *header,
		     struct weft_iov payload, struct weft_op *op)
{
	if (!weft_efa_may_send(link, weft_efa_segments(header->length)))
		return false;
	for (size_t offset = 0; offset < header->length; offset += WEFT_EFA_PAYLOAD_MAX) {
		enum weft_efa_kind kind = offset ? WEFT_EFA_SEGMENT : WEFT_EFA_SEGMENTED;
		size_t size = size_at(header->length, offset);

		weft_iov_gather(weft_efa_post_packet(link, kind, header, size), payload, offset,
				size);
	}
	return weft_efa_launch(link, op);
}

static const struct weft_efa_arrival *segment_at(const struct weft_efa_link *link, size_t offset)
{
	return link->window[(link->next_in + offset / WEFT_EFA_PAYLOAD_MAX) % WEFT_EFA_WINDOW];
}

static int check_segments(const struct weft_efa_link *link, uint64_t length)
{
	if (segment_at(link, 0)->packet->head.kind != WEFT_EFA_SEGMENTED)
		return weft_fail(-EPROTO, "it sent a segment of no message");
	if (length <= WEFT_EFA_PAYLOAD_MAX || length > WEFT_EFA_EAGER_MAX)
		return weft_fail(-EPROTO,
				 "it sent a message whose length its protocol cannot have");
	for (size_t offset = 0; offset < length; offset += WEFT_EFA_PAYLOAD_MAX) {
		const struct weft_efa_arrival *segment = segment_at(link, offset);

		if (!segment)
			return -EAGAIN;
		if (segment->size != sizeof(*segment->packet) + size_at(length, offset) ||
		    (offset && segment->packet->head.kind != WEFT_EFA_SEGMENT))
			return weft_fail(-EPROTO, "it sent segments that do not make a message");
	}
	return 0;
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
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct weft_efa_packet *packet = ((struct weft_efa_arrival *)frame)->packet;
	struct weft_header header = weft_efa_header_of(packet);
	int err = check_segments(link, header.length);
	void *buffer;

	if (err)
		return err;
	bool matched = weft_rx_take_plain(base->peer, &header, &weft_efa_segmented, &buffer);

	if (!matched)
		buffer = link->efa->whole;
	for (size_t offset = 0; offset < header.length; offset += WEFT_EFA_PAYLOAD_MAX)
		weft_copy_bytes((char *)buffer + offset, segment_at(link, offset)->packet + 1,
				size_at(header.length, offset));
	return matched ? 0 : weft_rx_eager(base->peer, &header, buffer, &weft_efa_segmented);
}

const struct weft_protocol weft_efa_segmented = {
	.name = "efa-segmented",
	.tally = WEFT_TALLY(2),
	.tx = {.inject = inject, .start = start, .cancel = weft_efa_cancel_flight},
	.rx.take = take,
};
