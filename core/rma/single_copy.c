/* The single-copy path: the kernel copies for a run of accesses at once, through their gate. */
#include "core/rma/rma.h"

#define BYTES_PER_TURN (512 * WEFT_KIB)
/* A target that helps must not run out of requests meanwhile. */
#define BYTES_BESIDE_HELP (WEFT_HELP_WINDOW / 2)
/* A call to the kernel takes about as long as copying this much. */
#define CALL_COST (8 * WEFT_KIB)
#define BUFFERS_MAX 128

struct call {
	struct iovec ours[1 + BUFFERS_MAX], theirs[1 + BUFFERS_MAX];
	size_t our_count, count;
	size_t room; /* In bytes. */
};

static void add(struct call *call, const struct weft_op *op, const struct weft_region_attr *attr)
{
	char *at = weft_region_at(attr, op->rma.address + op->rma.issued);
	size_t size = weft_min(op->done.length - op->rma.issued, call->room);

	call->our_count += weft_iov_slice(weft_op_iov(op), op->rma.issued, size,
					  call->ours + 1 + call->our_count);
	call->theirs[++call->count] = (struct iovec){at, size};
	call->room -= size;
}

/* Would @op take this path, with nothing to wait for, right after @first? */
static bool may_follow(const struct weft_op *first, const struct weft_op *op,
		       const struct weft_region_attr *attr)
{
	return op->rma.kind == first->rma.kind && op->rma.key == first->rma.key &&
	       op->rma.run == first->rma.run && op->rma.epoch == first->rma.epoch &&
	       op->rma.path == WEFT_PATH_OPEN && !(op->flags & (WEFT_FENCE | WEFT_IMM)) &&
	       !weft_op_is_on_gpu(op) && !weft_region_check(attr, weft_rma_spec(op));
}

static void gather(struct call *call, struct weft_op *first, const struct weft_region_attr *attr)
{
	struct weft_list *queue = &first->peer->rma.queue, *next = &first->link;

	call->our_count = call->count = 0;
	do {
		add(call, weft_op_of(next), attr);
		next = next->next;
	} while (next != queue && call->room && call->count < BUFFERS_MAX &&
		 call->our_count + WEFT_IOV_MAX <= BUFFERS_MAX &&
		 may_follow(first, weft_op_of(next), attr));
}

/* Gives the accesses at the head of the queue their shares of @copied. Returns how many ended. */
static size_t account(struct weft_peer *peer, const struct call *call, size_t copied)
{
	size_t ended = 0;

	for (; ended < call->count && copied >= call->theirs[1 + ended].iov_len; ended++) {
		struct weft_op *op = weft_op_of(peer->rma.queue.next);

		copied -= call->theirs[1 + ended].iov_len;
		op->rma.issued += call->theirs[1 + ended].iov_len;
		if (op->rma.helped)
			break;
		bool whole = op->rma.issued == op->done.length;

		op->protocol = peer->link->ops->rma->single_copy;
		weft_rma_begin(op, whole ? WEFT_PATH_SINGLE_COPY : WEFT_PATH_OPEN, whole);
		if (!whole)
			break;
		weft_rma_done(op, 0);
	}
	return ended;
}

/* How much a call may copy now. The accesses that wait for the next turn then share one. */
static size_t allowance(struct weft_op *op)
{
	size_t most = op->peer->rma.revocable ? BYTES_BESIDE_HELP : BYTES_PER_TURN;
	size_t left = op->done.length - op->rma.issued;
	bool more = op->flags & WEFT_MORE;

	op->flags &= ~(uint32_t)WEFT_MORE;
	if (!(op->flags & WEFT_INJECT) && (more || op->peer->rma.copied >= most))
		return 0;
	/* One that is helped ends with a reply. */
	return op->rma.helped ? weft_min(most, left - weft_min(left, WEFT_RMA_CHUNK)) : most;
}

int weft_rma_go_single_copy(struct weft_op *op, struct weft_rkey *rkey)
{
	struct weft_peer *peer = op->peer;
	struct weft_link *link = peer->link;
	struct call call;

	call.room = allowance(op);
	if (call.room || !op->rma.helped)
		weft_peer_needs_attention(peer);
	if (!call.room)
		return -EAGAIN;
	gather(&call, op, &rkey->packed.attr);
	if (!weft_gate_enter(&rkey->gate)) {
		/* It starts again in whatever region the key names now. */
		if (!op->rma.helped)
			op->rma.issued = 0;
		return -ESTALE;
	}
	ssize_t copied = link->ops->rma->copy(link, op->rma.kind == WEFT_RMA_WRITE, call.ours,
					      call.our_count, call.theirs, call.count);

	weft_gate_leave(&rkey->gate);
	if (copied < (ssize_t)call.theirs[1].iov_len) {
		/* A refusal of the call itself has a reason of its own. */
		if (copied >= 0)
			weft_peer_note(peer, "RMA goes by messages where the kernel cannot pin the "
					     "memory (it is unmapped, or device or secret memory)");
		if (copied < 0 || !(op->flags & WEFT_NATIVE))
			return -EOPNOTSUPP;
		weft_rma_end(op, -EFAULT);
		return 0;
	}
	peer->rma.copied += (uint32_t)copied + CALL_COST;
	return account(peer, &call, (size_t)copied) ? 0 : -EAGAIN;
}
