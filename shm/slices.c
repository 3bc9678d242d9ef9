#include "shm/slices.h"

#include "core/base/valgrind.h"
#include "shm/ring.h"

#define SLICE_ALIGN (4 * WEFT_KIB)
/* Slices grow rather than outnumber what a claim can count. */
#define SLICES_MAX (WEFT_SHM_CLAIM_ONE_BACK / 2)
/* For a lone message below this, asking the sender to copy too costs more than it saves. */
#define SHARE_FROM (64 * WEFT_KIB)

/* In stop_status: the receive goes on by sar. */
#define FALL_BACK (-EPERM)

/* One slice from each of several transfers, so that one system call can copy them all. */
struct batch {
	size_t count;
	size_t bytes;
	struct weft_shm_slice at[WEFT_SHM_BATCH_MAX];
	int status[WEFT_SHM_BATCH_MAX];
};

/* Returns false if there is nothing to claim, or the other side was quicker. */
typedef bool claimer(struct weft_shm_link *link, struct weft_op *op, struct weft_shm_slice *slice);

void weft_shm_describe_buffers(struct weft_shm_buffers *buffers, struct weft_iov iov)
{
	buffers->count = iov.count;
	for (size_t i = 0; i < iov.count; i++) {
		buffers->at[i].address = (uintptr_t)iov.at[i].iov_base;
		buffers->at[i].length = iov.at[i].iov_len;
	}
}

static const struct weft_shm_sliced_protocol *sliced_protocol_of(const struct weft_op *op)
{
	return (const struct weft_shm_sliced_protocol *)op->protocol;
}

static size_t slice_size(const struct weft_op *op)
{
	size_t length = op->transfer.length;
	size_t most = weft_max(sliced_protocol_of(op)->slice_max, length / SLICES_MAX);

	return weft_round_up(weft_min(weft_max((length + 1) / 2, 1), most), SLICE_ALIGN);
}

static uint64_t slice_count(const struct weft_op *op)
{
	return (op->transfer.length + slice_size(op) - 1) / slice_size(op);
}

static struct weft_shm_slice slices_of(struct weft_op *op, struct weft_shm_command *command,
				       uint64_t first, uint64_t count)
{
	size_t offset = first * slice_size(op);

	return (struct weft_shm_slice){
		op, command, offset,
		weft_min(count * slice_size(op), op->transfer.length - offset)};
}

/* Claims a slice of @op, which is the last of @queue, and of those whose turns come next. */
static void claim_batch(struct weft_shm_link *link, struct weft_list *queue, struct weft_op *op,
			claimer *claim, struct batch *batch)
{
	const struct weft_shm_sliced_protocol *protocol = sliced_protocol_of(op);

	batch->count = batch->bytes = 0;
	for (struct weft_op *next = op; claim(link, next, &batch->at[batch->count]);) {
		weft_list_move(queue, &next->link);
		batch->bytes += batch->at[batch->count++].length;
		next = weft_op_of(queue->next);
		if (next == op || next->protocol != op->protocol ||
		    batch->count == WEFT_SHM_BATCH_MAX || 2 * batch->bytes > protocol->slice_max ||
		    2 * slice_size(next) > protocol->slice_max)
			return;
	}
}

static void copy_batch(struct weft_shm_link *link, enum weft_shm_method method, struct batch *batch)
{
	const struct weft_shm_sliced_protocol *protocol = sliced_protocol_of(batch->at->op);
	int err = protocol->copy(link, method, batch->at, batch->count);

	/* If the batch failed, copy each slice alone to find which is at fault. */
	for (size_t i = 0; i < batch->count; i++)
		batch->status[i] = err && batch->count > 1
					   ? protocol->copy(link, method, &batch->at[i], 1)
					   : err;
}

static bool is_writable(const struct weft_op *op, uint64_t claim)
{
	uint64_t back = WEFT_SHM_CLAIM_BACK(claim);

	return !(claim & (WEFT_SHM_CLAIM_STOPPED | WEFT_SHM_CLAIM_WRITING)) &&
	       back > WEFT_SHM_CLAIM_FRONT(claim) && back <= slice_count(op);
}

static bool claim_back(struct weft_shm_link *link, struct weft_op *op, struct weft_shm_slice *slice)
{
	struct weft_shm_command *command = &link->out->commands[weft_shm_transfer_of(op)->slot];
	uint64_t claim = atomic_load(&command->claim);

	if (!is_writable(op, claim) ||
	    !atomic_compare_exchange_strong(&command->claim, &claim,
					    claim - WEFT_SHM_CLAIM_ONE_BACK +
						    WEFT_SHM_CLAIM_WRITING))
		return false;
	*slice = slices_of(op, command, WEFT_SHM_CLAIM_BACK(claim) - 1, 1);
	return true;
}

size_t weft_shm_slices_write(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct batch batch;

	/* A request can overtake the receiver's hello, and with that its heap. It copies alone. */
	if (!link->in ||
	    !is_writable(op,
			 atomic_load(&link->out->commands[weft_shm_transfer_of(op)->slot].claim))) {
		weft_list_detach(&op->link);
		return 0;
	}
	claim_batch(link, &link->base.pushing, op, claim_back, &batch);
	if (!batch.count)
		return 1;
	copy_batch(link, WEFT_SHM_WRITES, &batch);
	/* A slice that failed goes back to the receiver, whose own attempt decides. */
	for (size_t i = 0; i < batch.count; i++)
		atomic_fetch_add(&batch.at[i].command->claim,
				 (batch.status[i] ? WEFT_SHM_CLAIM_ONE_BACK : 0) -
					 WEFT_SHM_CLAIM_WRITING);
	weft_shm_tell_access_ended(link);
	/* Any other send whose slice failed is taken off when its own turn comes. */
	if (batch.status[0])
		weft_list_detach(&op->link);
	return batch.bytes;
}

/*
 * A write that a stopped sender had claimed would hold the receive past its deadline. In an
 * exchange, the sender has its own copy to make.
 */
bool weft_shm_slices_may_share(const struct weft_shm_link *link, const struct weft_op *op)
{
	const struct weft_op *posted = op->flags & WEFT_OP_CHILD ? op->recv.parent : op;
	bool alone = link->lending.fetching.next == &op->link;

	return op->transfer.length >= (alone ? SHARE_FROM : WEFT_SHM_EAGER_MAX) &&
	       !(posted->flags & WEFT_OP_TIMED) && (!alone || !link->lending.lent_count);
}

void weft_shm_slices_begin(struct weft_shm_link *link, struct weft_op *op, enum weft_shm_kind kind,
			   bool shared)
{
	struct weft_shm_command *command = &link->in->commands[weft_shm_transfer_of(op)->slot];

	/* Pushed chunks may have brought the first slices. */
	uint32_t front = (uint32_t)(op->transfer.moved / slice_size(op));

	weft_shm_transfer_of(op)->slices_claimed = front;
	atomic_fetch_or(&command->claim, front * WEFT_SHM_CLAIM_ONE_FRONT +
						 slice_count(op) * WEFT_SHM_CLAIM_ONE_BACK);
	if (!shared)
		return;
	weft_shm_transfer_of(op)->shared = true;
	weft_shm_describe_buffers(&command->target, weft_op_iov(op));
	command->wanted = op->transfer.length;
	weft_shm_post_return(link, kind, weft_shm_transfer_of(op)->slot, 0);
}

static bool sender_writes(const struct weft_shm_link *link, struct weft_op *op, uint64_t claim)
{
	return (claim & WEFT_SHM_CLAIM_WRITING) && weft_shm_transfer_of(op)->shared &&
	       !link->peer_silent;
}

/* The sender has written the slices from the claim's back on. */
static void mark_senders_part(struct weft_op *op, uint64_t claim)
{
	size_t offset = WEFT_SHM_CLAIM_BACK(claim) * slice_size(op);

	if (offset < op->transfer.length)
		weft_mark_written(weft_op_iov(op), offset, op->transfer.length - offset);
}

/* Acts on stop_status, unless the sender is in the middle of a slice. */
static size_t try_to_stop(struct weft_shm_link *link, struct weft_op *op)
{
	uint64_t claim = atomic_fetch_or(&link->in->commands[weft_shm_transfer_of(op)->slot].claim,
					 WEFT_SHM_CLAIM_STOPPED);

	if (sender_writes(link, op, claim))
		return 0;
	int status = weft_shm_transfer_of(op)->stop_status;

	weft_shm_fetch_leave(op);
	if (status == FALL_BACK)
		weft_rx_stream(&link->base, op);
	else
		weft_rx_stop(&link->base, op, status);
	return 1;
}

void weft_shm_slices_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (!weft_shm_transfer_of(op)->stop_status ||
	    weft_shm_transfer_of(op)->stop_status == FALL_BACK)
		weft_shm_transfer_of(op)->stop_status = status;
	try_to_stop(weft_shm_link_of(link), op);
}

static bool is_damaged(struct weft_op *op, uint64_t claim)
{
	uint64_t back = WEFT_SHM_CLAIM_BACK(claim);

	return WEFT_SHM_CLAIM_FRONT(claim) != weft_shm_transfer_of(op)->slices_claimed ||
	       back < weft_shm_transfer_of(op)->slices_claimed || back > slice_count(op) ||
	       (back < slice_count(op) && !weft_shm_transfer_of(op)->shared);
}

static bool claim_front(struct weft_shm_link *link, struct weft_op *op,
			struct weft_shm_slice *slice)
{
	struct weft_shm_command *command = &link->in->commands[weft_shm_transfer_of(op)->slot];
	uint64_t claim = atomic_load(&command->claim);
	uint64_t left = WEFT_SHM_CLAIM_BACK(claim) - weft_shm_transfer_of(op)->slices_claimed;
	/* Claim one slice if the sender copies too; otherwise take all in one call. */
	bool whole = !weft_shm_transfer_of(op)->shared &&
		     op->transfer.length <= sliced_protocol_of(op)->slice_max;
	uint64_t count = whole ? left : 1;

	if (weft_shm_transfer_of(op)->stop_status || (claim & WEFT_SHM_CLAIM_WITHDRAWN) ||
	    is_damaged(op, claim) || !left ||
	    !atomic_compare_exchange_strong(&command->claim, &claim,
					    claim + count * WEFT_SHM_CLAIM_ONE_FRONT))
		return false;
	*slice = slices_of(op, command, weft_shm_transfer_of(op)->slices_claimed, count);
	weft_shm_transfer_of(op)->slices_claimed += count;
	return true;
}

/* The kernel refuses a bad buffer, and one that it cannot pin, alike. sar tells them apart. */
static void note_status(struct weft_op *op, int status)
{
	struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);

	transfer->suspect = status == -EFAULT && op->protocol == &weft_shm_iov.base;
	transfer->stop_status = transfer->suspect ? FALL_BACK : status;
	if (transfer->suspect)
		weft_peer_note(op->peer,
			       "single copy: the kernel cannot pin a buffer (it is unmapped, or "
			       "device or secret memory), so its message is copied twice");
}

size_t weft_shm_slices_read(struct weft_link *base, struct weft_op *op)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	struct weft_shm_transfer *transfer = weft_shm_transfer_of(op);
	_Atomic uint64_t *word = &link->in->commands[transfer->slot].claim;
	uint64_t claim = atomic_load(word);
	size_t copied = 1;

	if (!transfer->stop_status && (claim & WEFT_SHM_CLAIM_WITHDRAWN))
		transfer->stop_status = -ECANCELED;
	if (transfer->stop_status)
		return try_to_stop(link, op);
	if (is_damaged(op, claim)) {
		weft_error_record("it damaged the claims of a transfer");
		weft_shm_link_broken(link);
		return 1;
	}
	if (transfer->slices_claimed < WEFT_SHM_CLAIM_BACK(claim)) {
		struct batch batch;

		claim_batch(link, &link->lending.fetching, op, claim_front, &batch);
		if (!batch.count)
			return 1;
		copy_batch(link, WEFT_SHM_READS, &batch);
		for (size_t i = 0; i < batch.count; i++)
			note_status(batch.at[i].op, batch.status[i]);
		copied = batch.bytes;
		claim = atomic_load(word);
	} else if (claim & WEFT_SHM_CLAIM_WRITING) {
		return 0;
	}
	if (!transfer->stop_status && WEFT_SHM_CLAIM_BACK(claim) == transfer->slices_claimed &&
	    !(claim & WEFT_SHM_CLAIM_WRITING)) {
		if (transfer->shared)
			mark_senders_part(op, claim);
		weft_shm_fetch_leave(op);
		weft_rx_stop(base, op, 0);
	}
	return copied;
}
