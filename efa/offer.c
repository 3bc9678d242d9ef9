/*
 * Offering a long message, and ending the offer early from either side. Each side names its
 * operation by a token, so a packet for one that has ended finds nothing and is dropped.
 */
#include "efa/protocols.h"

_Static_assert(WEFT_COUNT(((struct weft_efa_source *)0)->spans) == WEFT_IOV_MAX, "any send fits");

_Static_assert(sizeof(struct weft_efa_offer) <= WEFT_BLOCK_HEADROOM, "its spans are the payload");

struct weft_op *weft_efa_find(struct weft_efa_link *link, uint64_t token, enum weft_op_state state)
{
	struct weft_op *op = weft_op_from_token(&link->efa->transport.endpoint->ops, token);

	if (!op || op->state != state || op->peer != link->base.peer)
		return NULL;
	return op->protocol == &weft_efa_long || op->protocol == &weft_efa_read ? op : NULL;
}

static void tell(struct weft_efa_link *link, enum weft_efa_kind kind, uint64_t token, int status)
{
	weft_efa_send_control(link, kind,
			      (struct weft_header){.imm = (uint64_t)-status, .token = token});
}

bool weft_efa_offer(struct weft_efa_link *link, struct weft_op *op)
{
	struct weft_efa_source loan;

	if (!weft_efa_may_send(link, 1))
		return false;
	size_t size = weft_efa_lend(link, op, &loan);

	op->protocol = size ? &weft_efa_read : &weft_efa_long;
	op->step = WEFT_EFA_OFFERED;
	weft_tx_count_large(op);
	weft_list_append(&link->offered, &op->link);
	memcpy(weft_efa_post_packet(link, WEFT_EFA_RTS, &op->header, size), &loan, size);
	return true;
}

static void end_send(struct weft_efa_link *link, struct weft_op *op, int status)
{
	if (op->step == WEFT_EFA_FLYING)
		link->senders[op->offset] = NULL;
	else
		weft_list_unlink(&op->link);
	weft_efa_end_loan(link, op);
	weft_tx_done(op, status);
}

void weft_efa_cancel_offered(struct weft_link *base, struct weft_op *op, int status)
{
	if (op->step == WEFT_EFA_FLYING) {
		weft_efa_cancel_flight(base, op, status);
		return;
	}
	tell(weft_efa_link_of(base), WEFT_EFA_WITHDRAW, op->header.token, 0);
	end_send(weft_efa_link_of(base), op, status);
}

int weft_efa_take_stop(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	struct weft_op *op = weft_efa_find(link, packet->token, WEFT_OP_SENDING);

	(void)size;
	if (op)
		end_send(link, op, weft_status_from_peer(packet->imm));
	return 0;
}

static bool covers(const struct weft_efa_source *loan, size_t size, uint64_t length)
{
	if (size < sizeof(loan->validity) || size > sizeof(*loan) ||
	    (size - sizeof(loan->validity)) % sizeof(*loan->spans) ||
	    loan->validity.span.length != sizeof(loan->validity.value))
		return false;
	for (size_t i = 0; i < (size - sizeof(loan->validity)) / sizeof(*loan->spans); i++)
		if (__builtin_sub_overflow(length, loan->spans[i].length, &length))
			return false;
	return !length;
}

static void free_offer(struct weft_efa_offer *offer)
{
	weft_list_unlink(&offer->link);
	weft_block_put(offer->blocks, offer, offer->spans_size);
}

int weft_efa_take_offer(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	struct weft_header header = weft_efa_header_of(packet);
	const struct weft_efa_source *loan = (const void *)(packet + 1);

	if (header.length > WEFT_MESSAGE_MAX)
		return weft_fail(-EPROTO,
				 "it sent a message whose length its protocol cannot have");
	if (!header.token || (size && !covers(loan, size, header.length)))
		return weft_fail(-EPROTO, "it made an offer with no token, or for other bytes");
	size_t spans_size = size ? size - sizeof(loan->validity) : 0;
	struct weft_blocks *blocks = &link->efa->transport.endpoint->blocks;
	struct weft_efa_offer *offer = weft_block_get(blocks, spans_size);

	if (!offer)
		return weft_fail_memory();
	*offer = (struct weft_efa_offer){
		.token = header.token, .blocks = blocks, .spans_size = spans_size};
	if (size) {
		offer->validity = loan->validity;
		memcpy(offer->spans, loan->spans, spans_size);
	}
	weft_list_append(&link->offers, &offer->link);
	int err = weft_rx_announce(link->base.peer, &header, size ? &weft_efa_read : &weft_efa_long,
				   (uintptr_t)offer);

	if (err)
		free_offer(offer);
	return err;
}

void weft_efa_decline(struct weft_link *base, uint64_t handle, int status)
{
	struct weft_efa_offer *offer = weft_efa_offer_of(handle);

	if (!offer->withdrawn)
		tell(weft_efa_link_of(base), WEFT_EFA_STOP, offer->token,
		     weft_status_for_peer(base->peer, status));
	free_offer(offer);
}

bool weft_efa_withdrawn(struct weft_link *base, uint64_t handle)
{
	return base->status || weft_efa_offer_of(handle)->withdrawn;
}

void weft_efa_stop_fetch(struct weft_link *base, struct weft_op *op, int status)
{
	weft_efa_decline(base, op->handle, status);
	weft_rx_done(op, status);
}

void weft_efa_end_fetch(struct weft_op *op, int status)
{
	free_offer(weft_efa_offer_of(op->handle));
	weft_rx_done(op, status);
}

static struct weft_efa_offer *offer_at(struct weft_list *node)
{
	return weft_container_of(node, struct weft_efa_offer, link);
}

int weft_efa_take_withdraw(struct weft_efa_link *link, struct weft_efa_packet *packet, size_t size)
{
	(void)size;
	weft_list_each (node, &link->offers) {
		struct weft_efa_offer *offer = offer_at(node);

		if (offer->token != packet->token)
			continue;
		offer->withdrawn = true;
		if (offer->receive)
			weft_op_cancel(offer->receive, -ECANCELED);
		else
			weft_rx_sweep(link->base.peer);
		break;
	}
	return 0;
}

void weft_efa_cancel_offers(struct weft_efa_link *link, int status)
{
	while (!weft_list_empty(&link->offered))
		end_send(link, weft_op_of(link->offered.next), status);
	while (!weft_list_empty(&link->pushing))
		end_send(link, weft_op_of(link->pushing.next), status);
	weft_list_each (node, &link->offers)
		if (offer_at(node)->receive)
			weft_op_cancel(offer_at(node)->receive, status);
}

void weft_efa_free_offers(struct weft_efa_link *link)
{
	weft_list_each (node, &link->offers)
		free_offer(offer_at(node));
}
