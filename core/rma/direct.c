#include "core/rma/direct.h"

#include <stdlib.h>

#include "core/rma/batch.h"

/* A shorter plain access gains more from needing no rkey. */
#define PLAIN_MIN (64 * WEFT_KIB)
/* A later frame waits for this much, besides what the kernel holds. */
#define UNSENT_MAX WEFT_DIRECT_DATA_MAX
#define REQUESTS_MAX 1024

/* In the headroom of a frame's block. The payload has its buffers, and then its prefix. */
struct frame {
	struct weft_list link; /* On its region's list or its run's, while it uses their memory. */
	struct weft_op *op;
	void *copy;            /* Stands in for that memory afterwards. */
	uint32_t *account;     /* Where its length counts, or NULL. */
	struct weft_op *reply; /* To a write that is arriving. */
	struct {
		struct weft_header header;
		struct weft_reply reply;
	} answer; /* The prefix of a read's data that is arriving. */
};

_Static_assert(sizeof(struct frame) <= WEFT_BLOCK_HEADROOM, "it fits in front of a payload");

/* What one request covers. */
struct slice {
	struct weft_request request;
	struct weft_wire_range ranges[WEFT_DIRECT_RANGES_MAX];
	struct iovec buffers[WEFT_DIRECT_RANGES_MAX];
	size_t count;
};

static struct frame *frame_of(const struct weft_op *op)
{
	return op->block.start;
}

static struct iovec request_of(struct slice *slice)
{
	return (struct iovec){slice,
			      sizeof(slice->request) + slice->count * sizeof(*slice->ranges)};
}

/* One that arrives has no @prefix. */
static struct weft_op *create(struct weft_peer *peer, struct iovec prefix,
			      const struct slice *slice, struct weft_list *users)
{
	size_t leads = prefix.iov_len > 0, count = leads + slice->count;
	struct weft_op *op =
		weft_op_with_block(peer->endpoint, count * sizeof(struct iovec) + prefix.iov_len);

	if (!op)
		return NULL;
	op->flags |= WEFT_OP_PART | WEFT_OP_VECTOR;
	op->state = leads ? WEFT_OP_SENDING : WEFT_OP_FETCHING;
	op->peer = peer;
	op->protocol = peer->link->ops->direct;
	op->vector = op->buffer.iov_base;
	op->vector_count = (uint32_t)count;
	op->transfer = (struct weft_transfer){.length = prefix.iov_len + slice->request.size};
	memcpy(op->vector + leads, slice->buffers, slice->count * sizeof(struct iovec));
	if (leads)
		*op->vector =
			(struct iovec){memcpy(op->vector + count, prefix.iov_base, prefix.iov_len),
				       prefix.iov_len};
	*frame_of(op) = (struct frame){.op = op};
	weft_list_init(&frame_of(op)->link);
	if (users)
		weft_list_append(users, &frame_of(op)->link);
	return op;
}

static void destroy(struct weft_op *op)
{
	struct frame *frame = frame_of(op);

	weft_list_unlink(&frame->link);
	free(frame->copy);
	op->flags &= ~(uint32_t)WEFT_OP_VECTOR;
	weft_op_complete(op, 0);
}

static void send(struct weft_op *op, uint64_t tag, uint64_t imm, uint32_t *account)
{
	op->header = (struct weft_header){.tag = tag, .imm = imm, .length = op->vector->iov_len};
	op->send = (struct weft_send_op){0};
	frame_of(op)->account = account;
	*account += weft_request_cost(op->transfer.length);
	op->protocol->tx.start(op->peer->link, op);
}

void weft_direct_sent(struct weft_op *frame)
{
	*frame_of(frame)->account -= weft_request_cost(frame->transfer.length);
	weft_rma_schedule(frame->peer);
	destroy(frame);
}

/* A frame that is half written cannot be taken back, and filling it up would write wrong bytes. */
static void copy_data(struct weft_op *op)
{
	size_t prefix = op->header.length, size = op->transfer.length - prefix;

	if (!size || op->send.unreadable || op->peer->link->stage >= WEFT_LINK_DRAINING)
		return;
	void *copy = frame_of(op)->copy = malloc(size);

	if (!copy) {
		weft_peer_note(op->peer, "there was no memory to finish a frame to it");
		weft_link_end(op->peer->link, WEFT_LINK_CLOSED, -ENOMEM);
		return;
	}
	weft_iov_gather(copy, weft_op_iov(op), prefix, size);
	op->vector[1] = (struct iovec){copy, size};
	op->vector_count = 2;
}

static void drop_unsent(struct weft_op *op)
{
	weft_list_unlink(&op->link);
	weft_direct_sent(op);
}

/* Sends a refusal in place of a read's data. Returns false if there is no memory for that. */
static bool refuse_instead(struct weft_op *op, int status)
{
	struct weft_reply reply = *(struct weft_reply *)op->vector->iov_base;
	struct weft_op *refusal = weft_frame_prepare(
		op->peer,
		&(struct weft_frame){op->header.tag, op->header.imm, {&reply, sizeof(reply)}});

	if (!refusal)
		return false;
	((struct weft_reply *)refusal->buffer.iov_base)->error = (uint16_t)-status;
	drop_unsent(op);
	weft_frame_post(refusal);
	return true;
}

static void take_memory_from(struct weft_list *frames, int status)
{
	while (!weft_list_empty(frames)) {
		struct weft_op *op = weft_list_first(frames, struct frame, link)->op;

		weft_list_detach(frames->next);
		if (op->state == WEFT_OP_FETCHING)
			weft_op_cancel(op, status);
		else if (op->send.announced || !refuse_instead(op, status))
			copy_data(op);
	}
}

/* The initiator's side. */

bool weft_direct_suits(const struct weft_op *op)
{
	return op->done.length >= PLAIN_MIN && weft_link_is_direct(op->peer->link) &&
	       op->rma.kind <= WEFT_RMA_READ && op->rma.path == WEFT_PATH_OPEN && !op->rma.run &&
	       !(op->flags & (WEFT_NATIVE | WEFT_DEVICE));
}

static void take_slice(const struct weft_run *run, struct weft_cursor *cursor, struct slice *slice)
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

static bool has_room(const struct weft_run *run)
{
	const struct weft_rma_peer *accounts = &run->op->peer->rma;

	if (accounts->direct_requests == REQUESTS_MAX)
		return false;
	return weft_run_writes(run) ? accounts->direct_unsent < UNSENT_MAX
				    : accounts->direct_reads < WEFT_DIRECT_READS_MAX;
}

size_t weft_run_move_direct(struct weft_run *run)
{
	struct weft_op *op = run->op, *frame = NULL;
	struct weft_peer *peer = op->peer;
	struct slice slice;
	int err;

	if (!has_room(run))
		return 0;
	take_slice(run, &run->next, &slice);
	slice.request.kind = weft_run_writes(run) ? WEFT_RMA_DIRECT_WRITE : WEFT_RMA_DIRECT_READ;
	slice.request.token = weft_op_token(op);
	if (weft_run_writes(run))
		err = (frame = create(peer, request_of(&slice), &slice, &run->direct.frames))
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
		send(frame, op->rma.key, run->attr.serial, &peer->rma.direct_unsent);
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

	weft_list_each_entry (struct frame, frame, &run->direct.frames, link) {
		if (frame->op->state != WEFT_OP_SENDING || frame->op->send.announced)
			continue;
		drop_unsent(frame->op);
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
	take_memory_from(&run->direct.frames, -ECANCELED);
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

static int take_answer(struct weft_peer *peer, const struct weft_header *header,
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
	return take_answer(peer, header, reply, status);
}

/* A run's replies come in the order of its requests. */
static int read_arriving(struct weft_peer *peer, const struct weft_header *header,
			 const char *prefix, size_t size, struct weft_op **out)
{
	struct weft_reply reply;
	struct slice slice;

	memcpy(&reply, prefix, sizeof(reply));
	if (header->length != sizeof(reply) || reply.request != WEFT_RMA_DIRECT_READ ||
	    reply.size != size || weft_request_cost(size) > peer->rma.direct_reads)
		return weft_fail(-EPROTO, "it answered an RMA request that was not made");
	struct weft_run *run = asker(peer, header->tag, &reply);

	if (!run || !weft_run_is_sound(run))
		return take_answer(peer, header, &reply, 0);
	struct weft_cursor cursor = run->direct.next;

	take_slice(run, &cursor, &slice);
	if (slice.request.size != size)
		return weft_fail(-EPROTO, "its RMA reply does not fit the request");
	if (!(*out = create(peer, (struct iovec){0}, &slice, &run->direct.frames)))
		return weft_fail_memory();
	run->direct.next = cursor;
	frame_of(*out)->answer.header = *header;
	frame_of(*out)->answer.reply = reply;
	return 0;
}

/* The target's side. */

static int parse(const struct weft_header *header, const char *payload, struct slice *slice)
{
	size_t ranges = header->length - sizeof(slice->request), left;

	if (header->length < sizeof(slice->request) || header->length > WEFT_DIRECT_PREFIX_MAX ||
	    ranges % sizeof(*slice->ranges))
		return weft_fail(-EPROTO, "it sent a direct request of a wrong length");
	memcpy(slice, payload, header->length);
	slice->count = ranges / sizeof(*slice->ranges);
	left = slice->request.size;
	bool fits = left <= WEFT_DIRECT_DATA_MAX;

	for (size_t i = 0; fits && i < slice->count; i++)
		fits = !__builtin_sub_overflow(left, slice->ranges[i].length, &left);
	return fits && !left ? 0
			     : weft_fail(-EPROTO, "the ranges of its request do not add up to it");
}

/* The header's imm is the serial of the region that the initiator has checked its batch against. */
static int find_buffers(struct weft_peer *peer, const struct weft_header *header, uint32_t rights,
			struct slice *slice, struct weft_region **region)
{
	int status = weft_region_find_for_peer(peer->endpoint, header->tag, region);

	if (status)
		return status;
	const struct weft_region_attr *attr = &(*region)->attr;

	if (attr->serial != header->imm || !weft_region_is_direct(*region))
		return -ESTALE;
	for (size_t i = 0; !status && i < slice->count; i++) {
		struct weft_wire_range range = slice->ranges[i];

		status = weft_region_check(
			attr, (struct weft_access_spec){range.address, range.length, rights});
		slice->buffers[i] =
			(struct iovec){weft_region_at(attr, range.address), range.length};
	}
	return status;
}

static struct weft_frame reply_to(const struct slice *slice, const struct weft_region *region,
				  int status, struct weft_reply *reply)
{
	*reply = (struct weft_reply){WEFT_RMA_REPLY, slice->request.kind, (uint16_t)-status,
				     slice->request.size};
	return (struct weft_frame){.tag = slice->request.token,
				   .imm = region ? region->attr.serial : 0,
				   .head = {reply, sizeof(*reply)}};
}

int weft_direct_serve_read(struct weft_peer *peer, const struct weft_header *header,
			   const char *payload)
{
	struct weft_region *region;
	struct weft_reply reply;
	struct slice slice;
	int err =
		peer->link->ops->direct
			? parse(header, payload, &slice)
			: weft_fail(-EPROTO, "it asked for a direct frame, which this link lacks");

	if (err || peer->link->status)
		return err;
	int status = find_buffers(peer, header, WEFT_REGION_READ, &slice, &region);
	struct weft_frame answer = reply_to(&slice, region, status, &reply);

	if (status)
		return weft_frame_send(peer, &answer, false);
	struct weft_op *frame = create(peer, answer.head, &slice, &region->frames);

	if (!frame)
		return weft_fail_memory();
	send(frame, answer.tag, answer.imm, &peer->rma.serving);
	return 0;
}

static int write_arriving(struct weft_peer *peer, const struct weft_header *header,
			  const char *prefix, size_t size, struct weft_op **out)
{
	struct weft_region *region;
	struct weft_reply reply;
	struct slice slice;
	int err = parse(header, prefix, &slice);

	if (err)
		return err;
	if (slice.request.kind != WEFT_RMA_DIRECT_WRITE || slice.request.size != size)
		return weft_fail(-EPROTO, "it sent a malformed direct frame");
	int status = find_buffers(peer, header, WEFT_REGION_WRITE, &slice, &region);
	struct weft_frame answer = reply_to(&slice, region, status, &reply);

	if (status)
		return weft_frame_send(peer, &answer, false);
	struct weft_op *prepared = weft_frame_prepare(peer, &answer);

	if (prepared && (*out = create(peer, (struct iovec){0}, &slice, &region->frames))) {
		frame_of(*out)->reply = prepared;
		return 0;
	}
	if (prepared)
		weft_frame_drop(prepared);
	return weft_fail_memory();
}

void weft_direct_revoke(struct weft_region *region)
{
	take_memory_from(&region->frames, region->endpoint->closing ? -ESHUTDOWN : -ENOKEY);
}

/* Both sides. */

int weft_direct_arriving(struct weft_link *link, const struct weft_header *header,
			 const char *prefix, size_t size, struct weft_op **frame)
{
	int err = header->length < sizeof(struct weft_reply)
			  ? weft_fail(-EPROTO, "it sent a direct frame that is cut short")
			  : weft_frame_admit(link->peer);

	*frame = NULL;
	if (err || link->peer->rma.stopped)
		return err;
	err = (*prefix == WEFT_RMA_REPLY ? read_arriving : write_arriving)(link->peer, header,
									   prefix, size, frame);
	link->arriving = *frame;
	return err;
}

void weft_direct_arrived(struct weft_link *link, int status)
{
	struct weft_op *op = link->arriving;

	if (!op)
		return;
	struct frame frame = *frame_of(op);

	if (op->done.status)
		status = op->done.status;
	link->arriving = NULL;
	destroy(op);
	if (frame.reply) {
		((struct weft_reply *)frame.reply->buffer.iov_base)->error = (uint16_t)-status;
		if (link->stage < WEFT_LINK_PARTING)
			weft_frame_post(frame.reply);
		else
			weft_frame_drop(frame.reply);
	} else if (take_answer(link->peer, &frame.answer.header, &frame.answer.reply, status)) {
		weft_link_end(link, WEFT_LINK_CLOSED, -EPROTO);
	}
}
