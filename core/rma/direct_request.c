/* Direct frames, at the initiator. */
#include "core/rma/direct_frame.h"

/* A shorter plain access gains more from needing no rkey. */
#define PLAIN_MIN (64 * WEFT_KIB)
/* A later frame waits for this much, besides what the kernel holds. */
#define UNSENT_MAX WEFT_DIRECT_DATA_MAX
#define REQUESTS_MAX 1024
/* Reads take no memory on their way, so the unanswered ones may cost this many windows. */
#define READ_WINDOWS 4

static struct iovec request_of(struct weft_direct_slice *slice)
{
	return (struct iovec){slice,
			      sizeof(slice->request) + slice->count * sizeof(*slice->ranges)};
}

bool weft_direct_suits(const struct weft_op *op)
{
	return op->done.length >= PLAIN_MIN && weft_link_is_direct(op->peer->link) &&
	       op->rma.kind <= WEFT_RMA_READ && op->rma.path == WEFT_PATH_OPEN && !op->rma.run &&
	       !(op->flags & (WEFT_NATIVE | WEFT_DEVICE));
}

static void take_slice(const struct weft_run *run, struct weft_cursor *cursor,
		       struct weft_direct_slice *slice)
{
	size_t size = 0;

	for (slice->count = 0;
	     slice->count < WEFT_DIRECT_RANGES_MAX && size < WEFT_DIRECT_DATA_MAX &&
	     weft_batch_has_more(run->batch, *cursor);
	     slice->count++) {
		struct weft_segment part =
			weft_batch_take(run->batch, cursor, WEFT_DIRECT_DATA_MAX - size);

		slice->ranges[slice->count] =
			(struct weft_wire_range){run->op->rma.address + part.address, part.length};
		slice->buffers[slice->count] = (struct iovec){part.buffer, part.length};
		size += part.length;
	}
	slice->request = (struct weft_request){.size = (uint32_t)size};
}

static bool may_read_more(struct weft_link *link)
{
	if (link->peer->rma.direct_reads < READ_WINDOWS * weft_window_size(link))
		return true;
	weft_window_is_full(link);
	return false;
}

static bool has_room(const struct weft_run *run)
{
	const struct weft_rma_peer *accounts = &run->op->peer->rma;

	if (accounts->direct_requests == REQUESTS_MAX)
		return false;
	return weft_run_writes(run) ? accounts->direct_unsent < UNSENT_MAX
				    : may_read_more(run->op->peer->link);
}

size_t weft_run_move_direct(struct weft_run *run)
{
	struct weft_op *op = run->op, *frame = NULL;
	struct weft_peer *peer = op->peer;
	struct weft_direct_slice slice;
	int err;

	if (!has_room(run))
		return 0;
	take_slice(run, &run->next, &slice);
	slice.request.kind = weft_run_writes(run) ? WEFT_RMA_DIRECT_WRITE : WEFT_RMA_DIRECT_READ;
	slice.request.token = weft_op_token(op);
	if (weft_run_writes(run))
		err = (frame = weft_direct_create(peer, request_of(&slice), &slice,
						  &run->direct.frames))
			      ? 0
			      : -ENOMEM;
	else
		err = weft_frame_send(peer,
				      &(struct weft_frame){.tag = op->rma.key,
							   .imm = run->attr.serial,
							   .head = request_of(&slice)},
				      false);
	if ((run->status = err))
		return 0;
	op->protocol = peer->link->ops->direct;
	run->outstanding++;
	run->direct.requests++;
	peer->rma.direct_requests++;
	peer->rma.in_flight += weft_request_cost(0);
	if (frame)
		weft_direct_send(frame, op->rma.key, run->attr.serial, &peer->rma.direct_unsent,
				 frame->transfer.length);
	else
		peer->rma.direct_reads += weft_request_cost(slice.request.size);
	return weft_request_cost(slice.request.size + request_of(&slice).iov_len);
}

static void end_request(struct weft_peer *peer)
{
	peer->rma.direct_requests--;
	peer->rma.in_flight -= weft_request_cost(0);
	weft_rma_schedule(peer);
}

/* A peer can answer a request before it has left, and the accounts are then settled already. */
void weft_direct_retract(struct weft_run *run)
{
	struct weft_peer *peer = run->op->peer;

	weft_list_each_entry (struct weft_direct_frame, frame, &run->direct.frames, link) {
		if (frame->op->state != WEFT_OP_SENDING || frame->op->send.announced)
			continue;
		weft_direct_drop_unsent(frame->op);
		if (!run->direct.requests || !peer->rma.direct_requests ||
		    peer->rma.in_flight < weft_request_cost(0))
			continue;
		end_request(peer);
		run->direct.requests--;
		run->outstanding--;
	}
}

void weft_direct_abandon(struct weft_run *run)
{
	weft_direct_retract(run);
	weft_direct_take_memory(&run->direct.frames, -ECANCELED);
	run->outstanding -= run->direct.requests;
	run->direct.requests = 0;
}

/* A stale token is that of a batch that has ended since. */
static struct weft_run *asker(struct weft_peer *peer, uint64_t token,
			      const struct weft_reply *reply)
{
	struct weft_op *op = weft_op_find(peer, token, WEFT_OP_ACCESSING);
	struct weft_run *run = op && weft_rma_is_batch(op) ? op->rma.run : NULL;

	return run && run->direct.requests &&
			       weft_run_writes(run) == (reply->request == WEFT_RMA_DIRECT_WRITE)
		       ? run
		       : NULL;
}

int weft_direct_take_answer(struct weft_peer *peer, const struct weft_header *header,
			    const struct weft_reply *reply, int status)
{
	struct weft_run *run = asker(peer, header->tag, reply);
	uint64_t read = reply->request == WEFT_RMA_DIRECT_READ
				? (uint64_t)reply->size + weft_request_cost(0)
				: 0;

	if (!peer->rma.direct_requests || peer->rma.in_flight < weft_request_cost(0) ||
	    peer->rma.direct_reads < read)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	peer->rma.direct_reads -= (uint32_t)read;
	end_request(peer);
	if (run) {
		weft_run_note(run, status, header->imm);
		run->direct.requests--;
		weft_run_release(run);
	}
	return 0;
}

int weft_direct_take_reply(struct weft_peer *peer, const struct weft_header *header,
			   const struct weft_reply *reply, int status)
{
	if (reply->request == WEFT_RMA_DIRECT_READ && !status)
		return weft_fail(-EPROTO, "it answered a read without the data");
	return weft_direct_take_answer(peer, header, reply, status);
}

/* A run's replies come in the order of its requests. */
int weft_direct_read_arriving(struct weft_peer *peer, const struct weft_header *header,
			      const char *prefix, size_t size, struct weft_op **out)
{
	struct weft_reply reply;
	struct weft_direct_slice slice;

	memcpy(&reply, prefix, sizeof(reply));
	if (header->length != sizeof(reply) || reply.request != WEFT_RMA_DIRECT_READ ||
	    reply.size != size || weft_request_cost(size) > peer->rma.direct_reads)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	struct weft_run *run = asker(peer, header->tag, &reply);

	if (!run || !weft_run_is_sound(run))
		return weft_direct_take_answer(peer, header, &reply, 0);
	struct weft_cursor cursor = run->direct.next;

	take_slice(run, &cursor, &slice);
	if (slice.request.size != size)
		return weft_fail(-EPROTO, "its RMA reply does not fit the request");
	if (!(*out = weft_direct_create(peer, (struct iovec){0}, &slice, &run->direct.frames)))
		return weft_fail_memory();
	run->direct.next = cursor;
	weft_direct_frame_of(*out)->answer.header = *header;
	weft_direct_frame_of(*out)->answer.reply = reply;
	return 0;
}
