/* Unnumbered packets: hellos, acknowledgements and probes. They are due until there is room. */
#include "efa/send.h"

struct weft_efa_work *weft_efa_send_loose(struct weft_efa_link *link, enum weft_efa_kind kind,
					  void (*done)(struct weft_efa_work *work, unsigned status))
{
	struct weft_efa_work *work =
		weft_efa_post(link, WEFT_EFA_SEND, sizeof(struct weft_efa_head), done);

	weft_efa_write_head(link, &work->packet->head, kind, 0);
	if (kind <= WEFT_EFA_BYE)
		work->size = (uint32_t)weft_efa_write_hello(link, (void *)work->packet);
	return work;
}

/* One that comes back is built again, not resent, since it reports the current state. */
static void due_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;

	if (!link->base.peer || link->base.stage >= WEFT_LINK_DRAINING)
		return;
	if (status == WEFT_EFA_RNR || (status && weft_efa_pair_failed(link, work->pair, status))) {
		weft_efa_link_owe(link, work->packet->head.kind);
	} else if (status) {
		weft_efa_link_faulted(link, status);
	} else if (work->packet->head.kind == WEFT_EFA_BYE) {
		link->goodbye = 0;
		weft_efa_link_fail(link, link->base.status);
	}
}

void weft_efa_send_backlog(struct weft_efa_link *link)
{
	weft_efa_resend(link);
	while (link->dues && weft_efa_has_room(link, 1)) {
		enum weft_efa_kind kind = (enum weft_efa_kind)__builtin_ctz(link->dues);

		link->dues &= (uint8_t)(link->dues - 1);
		weft_efa_send_loose(link, kind, due_done);
	}
}
