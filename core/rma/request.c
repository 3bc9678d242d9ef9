/* The path by messages, at the initiator: a bounded number of chunks await their replies. */
#include "core/bundle.h"
#include "core/rma/batch.h"
#include "core/rma/direct.h"

static const struct weft_protocol by_messages = {.name = "rma-messages",
						 .tally = WEFT_TALLY_RMA_MESSAGES};
/* Programs read "rma-messages" as the lack of a native path. */
static const struct weft_protocol helped = {.name = "shm-helped", .tally = WEFT_TALLY_HELPED};

static bool brings_data(const struct weft_op *op)
{
	return op->rma.kind == WEFT_RMA_ATOMIC ? op->buffer.iov_base != NULL
					       : op->rma.kind != WEFT_RMA_WRITE;
}

static void give_back(struct weft_peer *peer, size_t size)
{
	peer->rma.in_flight -= weft_request_cost(size);
	weft_rma_schedule(peer);
}

static void count_answer(struct weft_op *op, size_t size)
{
	op->rma.answered += size;
	if (op->rma.answered >= op->done.length)
		weft_rma_done(op, 0);
}

/* A chunk has had no effect. A piece waits for its other chunks, which may still land. */
static void refuse(struct weft_op *op, size_t size, int status, uint64_t serial)
{
	if (!op->rma.run) {
		weft_rma_end(op, status);
		return;
	}
	weft_run_note(op->rma.run, status, serial);
	weft_rma_unqueue(op);
	op->done.length = op->rma.issued;
	count_answer(op, size);
}

/*
 * Where the access starts in the range that its requests state. A piece states its whole batch, so
 * that all pieces are refused alike.
 */
static uint64_t lead_of(const struct weft_op *op)
{
	const struct weft_run *run = op->rma.run;

	return run && op->buffer.iov_len
		       ? op->rma.address - run->op->rma.address - run->batch->first
		       : 0;
}

static void chunk_staged(struct weft_copy *copy, int status)
{
	struct weft_op *frame = copy->baggage;
	const struct weft_request *request = frame->buffer.iov_base;
	struct weft_op *op = copy->owner;

	if (status) {
		size_t size = request->size;

		give_back(frame->peer, size);
		weft_frame_drop(frame);
		if (op)
			refuse(op, size, status, 0);
		return;
	}
	if (request->flags & WEFT_REQUEST_NOTIFIES)
		op->rma.notice_due = false;
	weft_frame_post(frame);
}

/* A chunk from GPU memory leaves once it has been copied into its frame. */
static void stage_chunk(struct weft_op *op, struct weft_op *frame, const struct weft_frame *plan)
{
	struct weft_copy copy = {
		.to = weft_span_at((char *)frame->buffer.iov_base + plan->head.iov_len,
				   &weft_host_memory),
		.from = weft_op_span(op, plan->offset),
		.length = plan->length,
		.endpoint = op->endpoint,
		.finished = chunk_staged,
		.owner = op,
		.baggage = frame};

	weft_bundle_start(&copy);
}

struct chunk {
	struct weft_request request;
	uint64_t word; /* A notice's imm, or the address of the data. */
	struct iovec inputs[2];
	struct weft_frame frame;
};

static void plan_chunk(struct weft_op *op, size_t size, struct chunk *chunk)
{
	struct weft_frame *frame = &chunk->frame;

	chunk->request = (struct weft_request){.kind = op->rma.kind,
					       .code = op->rma.code,
					       .size = (uint32_t)size,
					       .token = weft_op_token(op),
					       .length = op->done.length,
					       .offset = lead_of(op) + op->rma.issued};
	if (op->rma.run && op->done.length) {
		chunk->request.length = op->rma.run->batch->end - op->rma.run->batch->first;
		chunk->request.flags = WEFT_REQUEST_UNCOUNTED;
	}
	*frame = (struct weft_frame){.tag = op->rma.key,
				     .imm = op->rma.address - lead_of(op),
				     .head = {&chunk->request, sizeof(chunk->request)}};
	if (op->rma.kind == WEFT_RMA_ATOMIC) {
		frame->data = (struct weft_iov){chunk->inputs, weft_atomic_inputs(op->rma.code.op)};
		frame->length = frame->data.count * size;
		for (int i = 0; i < (int)frame->data.count; i++)
			chunk->inputs[i] = (struct iovec){(void *)weft_rma_input(op, i), size};
		chunk->request.flags = brings_data(op) ? WEFT_REQUEST_FETCHES : 0;
	} else if (op->rma.kind == WEFT_RMA_WRITE) {
		frame->data = weft_op_iov(op);
		frame->offset = op->rma.issued;
		frame->length = size;
		if (op->rma.notice_due && size == op->done.length) {
			chunk->request.flags = WEFT_REQUEST_NOTIFIES;
			chunk->word = op->done.imm;
			frame->head.iov_len += sizeof(chunk->word);
		}
	}
}

static void make_revocable(const struct weft_op *op, struct chunk *chunk)
{
	chunk->request.flags |= WEFT_REQUEST_REVOCABLE;
	if (!weft_help_goes_by_address(op))
		return;
	chunk->request.flags |= WEFT_REQUEST_BY_ADDRESS;
	chunk->word = (uintptr_t)op->buffer.iov_base + op->rma.issued;
	chunk->frame.head.iov_len += sizeof(chunk->word);
	chunk->frame.length = 0;
}

/*
 * Past the smallest window, a large chunk waits in the user's buffer, and not in a copy, until the
 * link has room. The replies that are still to come have it tried again.
 */
static bool must_leave_at_once(const struct weft_peer *peer, const struct chunk *chunk)
{
	return peer->rma.in_flight > WEFT_WINDOW_MIN && chunk->frame.length > WEFT_INJECT_MAX;
}

/* Returns 0 if the caller may go on with the next chunk, and 1 if there is none. */
static int send_chunk(struct weft_op *op, enum weft_request_mode mode)
{
	struct weft_peer *peer = op->peer;
	bool atomic = op->rma.kind == WEFT_RMA_ATOMIC, revocably = mode == WEFT_REQUESTS_REVOCABLE;
	size_t size = weft_min(op->done.length - op->rma.issued, WEFT_RMA_CHUNK / (atomic ? 2 : 1));
	struct weft_op *staged = NULL;
	struct chunk chunk;
	int err;

	if (atomic && op->rma.code.op == WEFT_ATOMIC_MASKED_SWAP &&
	    !(peer->link->features & WEFT_FEATURE_MASKED_SWAP))
		return -EOPNOTSUPP;
	if (revocably ? !weft_help_make_room(peer, size) : !weft_rma_make_room(peer, size))
		return -EAGAIN;
	plan_chunk(op, size, &chunk);
	if (revocably)
		make_revocable(op, &chunk);
	if (op->rma.kind == WEFT_RMA_WRITE && weft_op_is_on_gpu(op))
		err = (staged = weft_frame_prepare(peer, &chunk.frame)) ? 0 : -ENOMEM;
	else
		err = weft_frame_send(peer, &chunk.frame,
				      mode != WEFT_REQUESTS_QUEUED ||
					      must_leave_at_once(peer, &chunk));
	if (err)
		return err;
	if (revocably)
		weft_help_asked(op, size);
	else
		peer->rma.in_flight += weft_request_cost(size);
	peer->rma.atomics += atomic;
	op->rma.issued += size;
	bool last = op->rma.issued == op->done.length;

	weft_rma_begin(op, WEFT_PATH_MESSAGES, last);
	if (staged)
		stage_chunk(op, staged, &chunk.frame);
	else if (chunk.request.flags & WEFT_REQUEST_NOTIFIES)
		op->rma.notice_due = false;
	/* A copy that failed at once has ended the operation. */
	return last || !weft_op_from_token(&peer->endpoint->ops, chunk.request.token);
}

int weft_rma_go_by_messages(struct weft_op *op, enum weft_request_mode mode)
{
	int result;

	if (op->rma.path != WEFT_PATH_MESSAGES)
		op->rma.answered = op->rma.issued;
	op->protocol = mode == WEFT_REQUESTS_REVOCABLE ? &helped : &by_messages;
	for (size_t start = op->rma.issued; !(result = send_chunk(op, mode));) {
		/* Sending all that may be in flight would make the turn too long. */
		if (op->rma.issued - start >= WEFT_COPY_SLICE) {
			weft_peer_needs_attention(op->peer);
			return -EAGAIN;
		}
	}
	if (result == -ENOMEM || result == -EOPNOTSUPP)
		refuse(op, 0, result, 0);
	return result == -EAGAIN ? result : 0;
}

/* The chunk counts as in flight until now, which bounds the memory for staging. */
static void chunk_landed(struct weft_copy *copy, int status)
{
	struct weft_op *kept = copy->baggage;
	size_t size = kept->buffer.iov_len;

	give_back(kept->peer, size);
	weft_op_release(kept->endpoint, kept);
	if (copy->owner && status)
		weft_rma_end(copy->owner, status);
	else if (copy->owner)
		count_answer(copy->owner, size);
}

static int land_on_gpu(struct weft_op *op, size_t offset, struct iovec data)
{
	struct weft_op *kept =
		weft_op_with_copy(op->endpoint, (struct weft_iov){&data, 1}, data.iov_len);

	if (!kept)
		return weft_fail_memory();
	struct weft_copy copy = {.to = weft_op_span(op, offset),
				 .from = weft_span_at(kept->buffer.iov_base, &weft_host_memory),
				 .length = data.iov_len,
				 .endpoint = op->endpoint,
				 .finished = chunk_landed,
				 .owner = op,
				 .baggage = kept};

	kept->peer = op->peer;
	weft_bundle_start(&copy);
	return 0;
}

static int status_of(uint16_t error)
{
	bool refusal = error == ENOKEY || error == ERANGE || error == EACCES || error == EINVAL ||
		       error == EOPNOTSUPP;

	return refusal ? -(int)error : weft_status_from_peer(error);
}

/* A stale token is that of an operation that has failed or been cancelled since. */
static struct weft_op *asker(struct weft_peer *peer, uint64_t token)
{
	struct weft_op *op = weft_op_find(peer, token, WEFT_OP_ACCESSING);

	return op && op->rma.begun && op->rma.path == WEFT_PATH_MESSAGES ? op : NULL;
}

/* The key names another region now, which may have a better path. */
static void check_rkey(struct weft_op *op, uint64_t serial)
{
	struct weft_rkey *rkey =
		op->peer->link->ops->rma ? weft_rkey_find(op->peer, op->rma.key) : NULL;

	if (rkey && rkey->packed.attr.serial != serial)
		weft_rkey_forget(op->peer, op->rma.key);
	if (op->rma.run)
		weft_run_note(op->rma.run, 0, serial);
}

/* Makes the reply's offset one into the access. */
static int check_fit(struct weft_op *op, struct weft_reply *reply, struct iovec data)
{
	reply->offset -= lead_of(op);
	if (data.iov_len == (brings_data(op) ? reply->size : 0) &&
	    weft_within(op->rma.issued, reply->offset, reply->size) &&
	    (!reply->size || weft_within(op->rma.issued, op->rma.answered, reply->size)))
		return 0;
	return weft_fail(-EPROTO, "its RMA reply does not fit the request");
}

static void land(struct weft_op *op, const struct weft_reply *reply, struct iovec data)
{
	weft_iov_scatter(weft_op_iov(op), reply->offset, data.iov_base, data.iov_len);
	count_answer(op, reply->size);
}

static int take_help(struct weft_peer *peer, const struct weft_header *header,
		     struct weft_reply *reply, struct iovec data)
{
	bool is_revoked = false;
	int err = weft_help_take_reply(peer, reply, &is_revoked);
	struct weft_op *op = err || is_revoked ? NULL : asker(peer, header->tag);

	if (!op || !op->rma.helped)
		return err;
	if (reply->error) {
		if (reply->error == ESTALE)
			weft_rma_done(op, -ESTALE);
		else
			refuse(op, reply->size, status_of(reply->error), header->imm);
		return 0;
	}
	if ((err = check_fit(op, reply, data)))
		return err;
	check_rkey(op, header->imm);
	/* Replies come in order, and what lies between them we have copied ourselves. */
	op->rma.answered = reply->offset;
	land(op, reply, data);
	return 0;
}

int weft_rma_take_reply(struct weft_peer *peer, const struct weft_header *header, char *payload)
{
	struct weft_reply reply;

	if (header->length < sizeof(reply))
		return weft_fail(-EPROTO, "it sent an RMA reply that is cut short");
	memcpy(&reply, payload, sizeof(reply));
	peer->rma.answers++;
	struct iovec data = {payload + sizeof(reply), header->length - sizeof(reply)};

	if (reply.request & WEFT_REPLY_REVOCABLE)
		return take_help(peer, header, &reply, data);
	struct weft_op *op = reply.request == WEFT_RMA_LOOKUP ? NULL : asker(peer, header->tag);
	bool atomic = reply.request == WEFT_RMA_ATOMIC;
	int status = status_of(reply.error);

	if (reply.request == WEFT_RMA_DIRECT_WRITE || reply.request == WEFT_RMA_DIRECT_READ)
		return weft_direct_take_reply(peer, header, &reply, status);
	if (reply.request == WEFT_RMA_PULL)
		return weft_pull_take_reply(peer, header->tag, status, data);
	if (reply.size > WEFT_RMA_CHUNK || weft_request_cost(reply.size) > peer->rma.in_flight ||
	    atomic > peer->rma.atomics)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	if (op && !status && check_fit(op, &reply, data))
		return -EPROTO;
	if (op && reply.request <= WEFT_RMA_ATOMIC)
		check_rkey(op, header->imm);
	peer->rma.atomics -= atomic;
	if (op && !status && data.iov_len && weft_op_is_on_gpu(op))
		return land_on_gpu(op, reply.offset, data);
	give_back(peer, reply.size);
	if (reply.request == WEFT_RMA_LOOKUP)
		return weft_rkey_take_answer(peer, header->tag, reply.offset, status, data);
	if (op && status)
		refuse(op, reply.size, status, header->imm);
	else if (op)
		land(op, &reply, data);
	return 0;
}
