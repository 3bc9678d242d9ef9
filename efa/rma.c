/* RMA by the device. The core has checked each access, and falls back to messages by itself. */
#include "core/rma/region.h"
#include "efa/transfer.h"

static void end_access(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_op *op = transfer->op;
	bool whole = weft_efa_transfer_is_whole(transfer);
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

/*
 * The device has 32 bits for it, and tells the target the length of one request. A request that a
 * failed rail may have delivered could not be repeated, so with several rails a message does it.
 */
static bool may_carry_imm(const struct weft_efa_link *link, const struct weft_op *op,
			  const struct weft_efa_rkey *rkey)
{
	return op->done.imm <= UINT32_MAX && !(op->flags & WEFT_DELIVERED) &&
	       link->pair_count == 1 && !rkey->needs_flush;
}

/* Copies what it needs of the rkey, which may leave the core's cache. */
static bool copy_keys(const struct weft_efa_link *link, struct weft_efa_transfer *transfer,
		      const struct weft_efa_span *region, const char *key_table, uint64_t offset)
{
	/* An empty access still needs an address that is inside. */
	uint64_t from = transfer->length ? offset : 0,
		 to = from + weft_max(transfer->length, 1) - 1;
	size_t row = link->peer_rails * sizeof(uint32_t), first = from >> region->order;
	size_t size = ((to >> region->order) - first + 1) * row;
	void *keys = transfer->target_keys;

	if (size > sizeof(transfer->target_keys) && !(keys = transfer->kept = malloc(size)))
		return false;
	transfer->target = (struct weft_efa_span){region->address + from, transfer->length,
						  from - (first << region->order), region->order};
	transfer->remote = (struct weft_efa_remote){&transfer->target,
						    memcpy(keys, key_table + first * row, size)};
	return true;
}

static bool allows(const struct weft_efa_link *link, const struct weft_op *op,
		   const struct weft_efa_rkey *rkey, size_t table_size, uint64_t offset)
{
	uint32_t needed = op->rma.kind == WEFT_RMA_WRITE ? WEFT_EFA_WRITES : WEFT_EFA_READS;

	if (!(rkey->abilities & link->abilities & needed) || rkey->span.lead ||
	    rkey->span.lacking || !rkey->span.length ||
	    !weft_efa_has_keys(link, &rkey->span, table_size) ||
	    !weft_within(rkey->span.length, offset, op->done.length))
		return false;
	return !(op->flags & WEFT_INJECT) ||
	       (op->done.length <= link->rdma_max &&
		(!(op->flags & WEFT_IMM) || may_carry_imm(link, op, rkey)));
}

static int start(struct weft_link *base, struct weft_op *op, const struct weft_native_rkey *native,
		 struct iovec key_table, uint64_t offset)
{
	struct weft_efa_link *link = weft_efa_link_of(base);
	bool writing = op->rma.kind == WEFT_RMA_WRITE;
	struct weft_efa_rkey rkey;

	memcpy(&rkey, native, sizeof(rkey));
	if (!allows(link, op, &rkey, key_table.iov_len, offset))
		return -EOPNOTSUPP;
	if (link->base.status || !weft_efa_has_room_for_rdma(link))
		return -EAGAIN;
	struct weft_efa_transfer *transfer = weft_efa_transfer_get(link);

	if (!transfer)
		return -EOPNOTSUPP;
	transfer->op = op;
	transfer->verb = writing ? WEFT_EFA_WRITE : WEFT_EFA_READ;
	transfer->local = weft_op_span(op, 0);
	transfer->length = op->done.length;
	transfer->imm = (uint32_t)op->done.imm;
	transfer->end = end_access;
	if (!copy_keys(link, transfer, &rkey.span, key_table.iov_base, offset) ||
	    !weft_efa_transfer_prepare(link, transfer)) {
		weft_efa_transfer_put(link, transfer);
		return -EOPNOTSUPP;
	}
	transfer->remote.needs_flush = writing && rkey.needs_flush;
	op->protocol = writing ? &by_write : &by_read;
	op->rma.native = transfer;
	if (op->rma.notice_due && may_carry_imm(link, op, &rkey) &&
	    weft_efa_transfer_is_one_part(transfer))
		transfer->verb = WEFT_EFA_WRITE_IMM;
	bool more = (op->flags & (WEFT_MORE | WEFT_INJECT)) == WEFT_MORE;

	weft_efa_transfer_start(link, transfer);
	weft_efa_ring(link->efa, more);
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

const struct weft_rma_ops weft_efa_rma = {.pack_rkey = weft_efa_pack_rkey,
					  .key_table = weft_efa_key_table,
					  .start = start,
					  .reaches_gpus = true};
