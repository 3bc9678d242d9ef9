/* RMA by the device. The core has checked each access, and falls back to messages by itself. */
#include "core/rma/region.h"
#include "efa/transfer.h"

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
	weft_efa_transfer_cancel(weft_efa_link_of(base), op->rma.native, status);
}

static const struct weft_protocol by_read = {
	.name = "efa-rdma-read", .tally = WEFT_TALLY(5), .tx.cancel = cancel};
static const struct weft_protocol by_write = {
	.name = "efa-rdma-write", .tally = WEFT_TALLY(6), .tx.cancel = cancel};

/* The device has 32 bits for it, and tells the target the length of one request. */
static bool can_carry_imm(const struct weft_op *op, const struct weft_efa_transfer *transfer,
			  const struct weft_efa_link *link)
{
	return op->rma.notice_due && op->done.imm <= UINT32_MAX && !(op->flags & WEFT_DELIVERED) &&
	       weft_efa_transfer_is_one_part(link, transfer);
}

static int start(struct weft_link *base, struct weft_op *op, const struct weft_native_rkey *native,
		 uint64_t offset)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	bool writing = op->rma.kind == WEFT_RMA_WRITE, at_once = op->flags & WEFT_INJECT;
	size_t length = op->done.length;
	struct weft_efa_rkey rkey;

	memcpy(&rkey, native, sizeof(rkey));
	if (!(rkey.abilities & link->abilities & (writing ? WEFT_EFA_WRITES : WEFT_EFA_READS)) ||
	    !weft_within(rkey.span.length, offset, length))
		return -EOPNOTSUPP;
	if (at_once &&
	    (length > link->rdma_max || ((op->flags & WEFT_IMM) && (op->done.imm > UINT32_MAX ||
								    (op->flags & WEFT_DELIVERED)))))
		return -EOPNOTSUPP;
	if (link->base.status || !weft_efa_has_room_for_rdma(link))
		return -EAGAIN;
	struct weft_efa_transfer *transfer = weft_efa_transfer_get(link);

	if (!transfer)
		return -EOPNOTSUPP;
	/* An empty access still needs an address that is inside. */
	transfer->target = (struct weft_efa_span){rkey.span.address + (length ? offset : 0), length,
						  rkey.span.key};
	transfer->op = op;
	transfer->verb = writing ? WEFT_EFA_WRITE : WEFT_EFA_READ;
	transfer->local = weft_op_iov(op);
	transfer->remote = &transfer->target;
	transfer->length = length;
	transfer->imm = (uint32_t)op->done.imm;
	transfer->end = end_access;
	op->protocol = writing ? &by_write : &by_read;
	op->rma.native = transfer;
	weft_efa_transfer_prepare(link, transfer);
	if (can_carry_imm(op, transfer, link))
		transfer->verb = WEFT_EFA_WRITE_IMM;
	weft_efa_transfer_start(link, transfer);
	weft_efa_ring(link->efa, (op->flags & WEFT_MORE) && !at_once);
	return 0;
}

void weft_efa_take_notice(struct weft_efa *efa, const struct weft_efa_completion *completion)
{
	struct weft_efa_link *link = weft_efa_link_from(efa, completion->ah, completion->qpn);

	if (!link || link->base.stage >= WEFT_LINK_CLOSED)
		return;
	link->liveness.heard = true;
	int err = weft_rma_notice(link->base.peer, completion->imm, completion->size);

	if (err)
		weft_efa_link_broken(link, err);
}

const struct weft_rma_ops weft_efa_rma = {.pack_rkey = weft_efa_pack_rkey, .start = start};
