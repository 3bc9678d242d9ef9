/* RMA by the device. The core has checked each access, and falls back to messages by itself. */
#include <stdlib.h>

#include "core/rma/region.h"
#include "efa/transfer.h"

/* What a ticket holds. */
struct pass {
	struct weft_efa_span span;
	uint32_t abilities;
};

_Static_assert(sizeof(struct pass) <= sizeof(struct weft_ticket), "it fits a ticket");

/* What the transport keeps for a region. */
struct exposure {
	struct ibv_mr *registration;
	struct weft_efa_span span;
};

static uint32_t abilities_for(uint32_t region_flags)
{
	return (region_flags & WEFT_REGION_READ ? WEFT_EFA_READS : 0) |
	       (region_flags & WEFT_REGION_WRITE ? WEFT_EFA_WRITES : 0);
}

static int expose(struct weft_efa *efa, struct weft_region *region)
{
	uint32_t abilities = abilities_for(region->terms.flags) & efa->device.abilities;
	unsigned access =
		(abilities & WEFT_EFA_READS ? IBV_ACCESS_REMOTE_READ : 0) |
		(abilities & WEFT_EFA_WRITES ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
					     : 0);
	struct exposure *exposure = malloc(sizeof(*exposure));

	if (!exposure)
		return weft_fail_memory();
	int err = weft_efa_expose(&efa->memory, (struct iovec){region->start, region->terms.length},
				  access, &exposure->registration, &exposure->span);

	if (err)
		free(exposure);
	else
		region->kept[WEFT_TRANSPORT_EFA] = exposure;
	return err;
}

static int grant(struct weft_link *base, struct weft_region *region, struct weft_ticket *ticket)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	struct pass pass = {.abilities = abilities_for(region->terms.flags) & link->abilities};

	if (!pass.abilities)
		return weft_fail_plain(-EOPNOTSUPP, "the two EFA devices have no RDMA for it");
	if (!region->terms.length || (region->terms.flags & WEFT_REGION_DEVICE))
		return weft_fail_plain(-EOPNOTSUPP, "it is empty, or in GPU memory");
	int err = region->kept[WEFT_TRANSPORT_EFA] ? 0 : expose(link->efa, region);

	if (err)
		return err;
	pass.span = ((const struct exposure *)region->kept[WEFT_TRANSPORT_EFA])->span;
	memcpy(ticket, &pass, offsetof(struct pass, abilities) + sizeof(pass.abilities));
	return 0;
}

static void withdraw(struct weft_transport *transport, struct weft_region *region)
{
	struct exposure *exposure = region->kept[WEFT_TRANSPORT_EFA];

	(void)transport;
	ibv_dereg_mr(exposure->registration);
	free(exposure);
}

static void end_access(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_op *op = transfer->op;
	bool whole = transfer->issued == transfer->length && !transfer->refusal && transfer->begun;
	int status = transfer->status ? transfer->status : -ESTALE;

	if (whole && transfer->verb == WEFT_EFA_WRITE_IMM)
		op->rma.notice_due = false;
	weft_efa_transfer_put(link, transfer);
	/* A cancel that found everything under way was too late. */
	weft_rma_done(op, whole ? 0 : status);
}

static void cancel(struct weft_link *base, struct weft_op *op, int status)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is our own pointer
	weft_efa_transfer_cancel(weft_efa_link_of(base), (void *)op->handle, status);
}

static const struct weft_protocol by_read = {
	.name = "efa-rdma-read", .tally = 5, .tx.cancel = cancel};
static const struct weft_protocol by_write = {
	.name = "efa-rdma-write", .tally = 6, .tx.cancel = cancel};

/* The device has 32 bits for it, and tells the target the length of one request. */
static bool can_carry_imm(const struct weft_op *op, const struct weft_efa_transfer *transfer,
			  const struct weft_efa_link *link)
{
	return op->rma.notice_due && op->done.imm <= UINT32_MAX && !(op->flags & WEFT_DELIVERED) &&
	       weft_efa_transfer_is_one_part(link, transfer);
}

static int start(struct weft_link *base, struct weft_op *op, const struct weft_ticket *ticket,
		 uint64_t offset)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	bool writing = op->rma.kind == WEFT_RMA_WRITE, at_once = op->flags & WEFT_INJECT;
	size_t length = op->done.length;
	struct pass pass;

	memcpy(&pass, ticket, sizeof(pass));
	if (!(pass.abilities & link->abilities & (writing ? WEFT_EFA_WRITES : WEFT_EFA_READS)) ||
	    !weft_within(pass.span.length, offset, length))
		return -EOPNOTSUPP;
	if (at_once &&
	    (length > link->rdma_max || ((op->flags & WEFT_IMM) && (op->done.imm > UINT32_MAX ||
								    (op->flags & WEFT_DELIVERED)))))
		return -EOPNOTSUPP;
	if (link->ending || !weft_efa_has_room_for_rdma(link))
		return -EAGAIN;
	struct weft_efa_transfer *transfer = weft_efa_transfer_get(link);

	if (!transfer)
		return -EOPNOTSUPP;
	/* An empty access still needs an address that is inside. */
	transfer->target = (struct weft_efa_span){pass.span.address + (length ? offset : 0), length,
						  pass.span.key};
	transfer->op = op;
	transfer->verb = writing ? WEFT_EFA_WRITE : WEFT_EFA_READ;
	transfer->local = weft_op_iov(op);
	transfer->remote = &transfer->target;
	transfer->length = length;
	transfer->imm = (uint32_t)op->done.imm;
	transfer->end = end_access;
	op->protocol = writing ? &by_write : &by_read;
	op->handle = (uintptr_t)transfer;
	weft_efa_transfer_prepare(link, transfer);
	if (can_carry_imm(op, transfer, link))
		transfer->verb = WEFT_EFA_WRITE_IMM;
	weft_efa_transfer_start(link, transfer);
	weft_efa_ring(link->efa, (op->flags & WEFT_MORE) && !at_once);
	return 0;
}

void weft_efa_take_notice(struct weft_efa *efa, const struct weft_efa_completion *completion)
{
	struct weft_efa_link *link = weft_efa_link_from(efa, completion->route, completion->qpn);

	if (!link || link->deaf)
		return;
	link->liveness.heard = true;
	int err = weft_rma_notice(link->base.peer, completion->imm, completion->size);

	if (err)
		weft_efa_link_broken(link, err);
}

const struct weft_rma_ops weft_efa_rma = {.grant = grant, .revoke = withdraw, .start = start};
