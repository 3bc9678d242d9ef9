/* The control frames of a rendezvous. Each is one packet. */
#include "efa/protocols.h"

static bool inject(struct weft_link *base, const struct weft_header *header,
		   struct weft_iov payload)
{
	struct weft_efa_link *link = weft_efa_link_of(base);

	(void)payload;
	if (!weft_efa_may_send(link, 1))
		return false;
	weft_efa_post_packet(link, header->kind + WEFT_EFA_KIND_OFFSET, header, 0);
	return weft_efa_launch(link, NULL);
}

static int take(struct weft_link *link, void *frame)
{
	struct weft_header header = weft_efa_header_of(((struct weft_efa_arrival *)frame)->packet);

	return weft_rendezvous_take(link, &header);
}

const struct weft_protocol weft_efa_control = {
	.name = "efa-control", .tx.inject = inject, .rx.take = take};
