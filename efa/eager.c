/* The eager protocol: the whole message is one packet. */
#include "efa/protocols.h"

static bool put(struct weft_efa_link *link, const struct weft_header *header,
		struct weft_iov payload)
{
	if (!weft_efa_may_send(link, 1))
		return false;
	weft_iov_gather(weft_efa_post_packet(link, WEFT_EFA_EAGER, header, header->length), payload,
			0, header->length);
	return true;
}

int weft_efa_take_eager(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	struct weft_header header = weft_efa_header_of(packet);
	void *buffer;

	if (unlikely(header.length != size))
		return weft_fail(-EPROTO, "it sent a message whose length is not its packet's");
	if (!weft_rx_take_plain(link->base.peer, &header, &weft_efa_eager.base, &buffer))
		return weft_rx_eager(link->base.peer, &header, packet + 1, &weft_efa_eager.base);
	if (size)
		memcpy(buffer, packet + 1, size);
	return 0;
}

const struct weft_efa_eager_protocol weft_efa_eager = {
	.base = {.name = "efa-eager", .tally = 1, .tx.cancel = weft_efa_cancel_flight},
	.put = put,
};
