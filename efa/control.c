/* The transport's own packets, which wait for room where a message would be refused. */
#include "efa/send.h"

void weft_efa_send_loose(struct weft_efa_link *link, enum weft_efa_kind kind,
			 void (*done)(struct weft_efa_work *work, unsigned status))
{
	bool hello = kind <= WEFT_EFA_BYE;
	size_t size = hello ? sizeof(struct weft_efa_hello) : sizeof(struct weft_efa_head);
	struct weft_efa_head *head = &weft_efa_post(link, WEFT_EFA_SEND, size, done)->packet->head;

	weft_efa_write_head(link, head, kind, 0);
	if (hello)
		weft_efa_write_hello(link, (struct weft_efa_hello *)head);
}

/* One that found no receive is written afresh, since it says how things stand. */
static void due_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_link *link = work->owner;

	if (!link->base.peer || link->base.stage >= WEFT_LINK_DRAINING)
		return;
	if (status == WEFT_EFA_RNR) {
		weft_efa_link_owe(link, work->packet->head.kind);
	} else if (status) {
		weft_efa_link_faulted(link, status);
	} else if (work->packet->head.kind == WEFT_EFA_BYE) {
		link->goodbye = 0;
		weft_efa_link_fail(link, link->base.status);
	}
}

static void send_dues(struct weft_efa_link *link)
{
	while (link->dues && weft_efa_has_room(link, 1)) {
		enum weft_efa_kind kind = (enum weft_efa_kind)__builtin_ctz(link->dues);

		link->dues &= (uint8_t)(link->dues - 1);
		weft_efa_send_loose(link, kind, due_done);
	}
}

void weft_efa_send_control(struct weft_efa_link *link, enum weft_efa_kind kind,
			   struct weft_header header)
{
	/* A link that ends tells the peer why, and more exactly. */
	if (link->base.status)
		return;
	if (weft_efa_may_send(link, 1)) {
		weft_efa_post_packet(link, kind, &header, 0);
		weft_efa_ring(link->efa, false);
		return;
	}
	struct weft_op *op =
		weft_op_get(link->efa->transport.endpoint, WEFT_QUOTA_NONE, WEFT_OP_INTERNAL);

	if (!op) {
		weft_efa_link_broken(link, weft_fail_memory());
		return;
	}
	op->header = header;
	op->step = kind;
	weft_list_append(&link->controls, &op->link);
}

void weft_efa_send_backlog(struct weft_efa_link *link)
{
	weft_efa_resend(link);
	send_dues(link);
	while (!weft_list_empty(&link->controls) && weft_efa_may_number(link, 1)) {
		struct weft_op *op = weft_op_of(link->controls.next);

		weft_efa_post_packet(link, op->step, &op->header, 0);
		weft_list_unlink(&op->link);
		weft_op_complete(op, 0);
	}
}

void weft_efa_drop_backlog(struct weft_efa_link *link)
{
	link->dues = 0;
	weft_list_each (node, &link->controls) {
		weft_list_unlink(node);
		weft_op_complete(weft_op_of(node), 0);
	}
	weft_efa_drop_all_returned(link);
}
