#include "shm/slices.h"

#include "shm/ring.h"

#define SLICE_MAX (512 * WEFT_KIB)
#define SLICE_ALIGN (4 * WEFT_KIB)
/* Below this, sharing a copy costs more than it saves. */
#define SHARE_FROM (64 * WEFT_KIB)

_Static_assert(WEFT_MESSAGE_MAX / SLICE_MAX < WEFT_SHM_CLAIM_ONE_BACK, "a claim counts any slice");

/* In pending_status: single copy has stopped working. */
#define FALL_BACK (-EPERM)

void weft_shm_describe_buffers(struct weft_shm_buffers *buffers, struct weft_iov iov)
{
	buffers->count = iov.count;
	for (size_t i = 0; i < iov.count; i++) {
		buffers->at[i].address = (uintptr_t)iov.at[i].iov_base;
		buffers->at[i].length = iov.at[i].iov_len;
	}
}

static size_t slice_size(size_t length)
{
	if (length < SHARE_FROM)
		return SHARE_FROM;
	return weft_min(weft_round_up((length + 1) / 2, SLICE_ALIGN), SLICE_MAX);
}

static uint64_t slice_count(size_t length)
{
	return (length + slice_size(length) - 1) / slice_size(length);
}

/* Returns the bytes copied, or the protocol's error. */
static ssize_t copy_slice(struct weft_shm_link *link, enum weft_shm_method method,
			  struct weft_op *op, struct weft_shm_command *command, uint64_t slice)
{
	size_t offset = slice * slice_size(op->done.length);
	size_t length = weft_min(slice_size(op->done.length), op->done.length - offset);
	int err = weft_shm_protocol_of(op)->copy(link, op, method, command,
						 (struct weft_shm_slice){offset, length});

	return err ? err : (ssize_t)length;
}

size_t weft_shm_slices_write(struct weft_shm_link *link, struct weft_op *op)
{
	struct weft_shm_command *command = &link->out->commands[op->handle];
	uint64_t claim = atomic_load(&command->claim);
	uint64_t back = WEFT_SHM_CLAIM_BACK(claim);

	if ((claim & (WEFT_SHM_CLAIM_STOPPED | WEFT_SHM_CLAIM_WRITING)) ||
	    back <= WEFT_SHM_CLAIM_FRONT(claim) || back > slice_count(op->done.length)) {
		weft_list_detach(&op->link);
		return 0;
	}
	if (!atomic_compare_exchange_strong(&command->claim, &claim,
					    claim - WEFT_SHM_CLAIM_ONE_BACK +
						    WEFT_SHM_CLAIM_WRITING))
		return 1;
	ssize_t copied = copy_slice(link, WEFT_SHM_WRITES, op, command, back - 1);

	/* A slice that failed goes back to the receiver, whose own attempt decides. */
	atomic_fetch_add(&command->claim,
			 (copied < 0 ? WEFT_SHM_CLAIM_ONE_BACK : 0) - WEFT_SHM_CLAIM_WRITING);
	weft_shm_tell_settled(link);
	if (copied >= 0)
		return (size_t)copied;
	weft_list_detach(&op->link);
	return 1;
}

/* A write that a stopped sender had claimed would hold the receive past its deadline. */
bool weft_shm_slices_may_share(const struct weft_op *op)
{
	const struct weft_op *posted = op->flags & WEFT_OP_CHILD ? op->parent : op;

	return op->done.length >= SHARE_FROM && !(posted->flags & WEFT_OP_TIMED);
}

void weft_shm_slices_begin(struct weft_shm_link *link, struct weft_op *op,
			   enum weft_shm_protocol_id id, bool shared)
{
	struct weft_shm_command *command = &link->in->commands[op->handle];

	atomic_fetch_or(&command->claim, slice_count(op->done.length) * WEFT_SHM_CLAIM_ONE_BACK);
	if (!shared)
		return;
	op->flags |= WEFT_OP_SHARED;
	weft_shm_describe_buffers(&command->target, weft_op_iov(op));
	weft_shm_request(link, op, id);
}

static bool sender_writes(const struct weft_shm_link *link, const struct weft_op *op,
			  uint64_t claim)
{
	return (claim & WEFT_SHM_CLAIM_WRITING) && (op->flags & WEFT_OP_SHARED) &&
	       !link->peer_silent;
}

/* Acts on pending_status, unless the sender is in the middle of a slice. */
static size_t try_to_stop(struct weft_shm_link *link, struct weft_op *op)
{
	uint64_t claim =
		atomic_fetch_or(&link->in->commands[op->handle].claim, WEFT_SHM_CLAIM_STOPPED);

	if (sender_writes(link, op, claim))
		return 0;
	if (op->pending_status == FALL_BACK)
		weft_shm_sar_take_over(link, op);
	else
		weft_shm_fetch_end(link, op, op->pending_status);
	return 1;
}

void weft_shm_slices_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	if (!op->pending_status || op->pending_status == FALL_BACK)
		op->pending_status = status;
	try_to_stop(weft_shm_link_of(link), op);
}

/* op->offset counts the slices that we have read. */
size_t weft_shm_slices_read(struct weft_shm_link *link, struct weft_op *op)
{
	struct weft_shm_command *command = &link->in->commands[op->handle];
	uint64_t claim = atomic_load(&command->claim);
	uint64_t back = WEFT_SHM_CLAIM_BACK(claim);
	uint64_t slices = slice_count(op->done.length);

	if (!op->pending_status && (claim & WEFT_SHM_CLAIM_WITHDRAWN))
		op->pending_status = -ECANCELED;
	if (op->pending_status)
		return try_to_stop(link, op);
	if (WEFT_SHM_CLAIM_FRONT(claim) != op->offset || back < op->offset || back > slices ||
	    (back < slices && !(op->flags & WEFT_OP_SHARED))) {
		weft_error_record("it damaged the claims of a transfer");
		weft_shm_link_broken(link);
		return 1;
	}
	ssize_t copied = 1;

	if (op->offset < back) {
		if (!atomic_compare_exchange_strong(&command->claim, &claim,
						    claim + WEFT_SHM_CLAIM_ONE_FRONT))
			return 1;
		copied = copy_slice(link, WEFT_SHM_READS, op, command, op->offset++);
		if (copied < 0) {
			op->pending_status = (int)copied;
			return 1;
		}
		claim = atomic_load(&command->claim);
	} else if (claim & WEFT_SHM_CLAIM_WRITING) {
		return 0;
	}
	if (WEFT_SHM_CLAIM_BACK(claim) == op->offset && !(claim & WEFT_SHM_CLAIM_WRITING))
		weft_shm_fetch_end(link, op, 0);
	return (size_t)copied;
}
