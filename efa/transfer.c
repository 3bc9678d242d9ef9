#include "efa/transfer.h"

#include "core/base/valgrind.h"

/* A cancel waits for no more than this many of a transfer's requests on each pair. */
#define DIRECT_FLYING_MAX 4
#define BOUNCED_FLYING_MAX 64
/* Up to this, a copy costs less than finding out whether the memory is registered. */
#define COPIED_MAX 512
#define STRIPE_MIN (64 * WEFT_KIB)
#define STRIPE_ALIGNMENT 128

struct weft_efa_transfer *weft_efa_transfer_get(struct weft_efa_link *link)
{
	struct weft_efa_transfer *transfer =
		weft_block_get(&link->efa->transport.endpoint->blocks, sizeof(*transfer));

	if (transfer) {
		transfer->kept = NULL;
		transfer->pins.count = 0;
	}
	return transfer;
}

void weft_efa_transfer_put(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	weft_efa_unpin(&transfer->pins);
	free(transfer->kept);
	weft_block_put(&link->efa->transport.endpoint->blocks, transfer, sizeof(*transfer));
}

bool weft_efa_rdma_refused(struct weft_efa_link *link, unsigned status)
{
	if (status == WEFT_EFA_UNSUPPORTED || status == WEFT_EFA_MISMATCH) {
		link->abilities = 0;
		weft_efa_fail_status(status);
		if (link->base.peer)
			weft_peer_note(link->base.peer, "efa: no RDMA: %s", weft_error_text());
	} else if (status != WEFT_EFA_BAD_REMOTE_KEY && status != WEFT_EFA_UNKNOWN_TO_PEER) {
		weft_efa_link_faulted(link, status);
		return false;
	}
	return true;
}

static void set_stage(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
		      enum weft_efa_transfer_stage stage)
{
	if (transfer->stage == stage)
		return;
	transfer->stage = stage;
	weft_list_move(stage == WEFT_EFA_WAITING ? &link->started : &link->transfers,
		       &transfer->link);
}

static void lose(struct weft_efa_link *link, struct weft_efa_transfer *transfer, size_t from,
		 size_t to)
{
	transfer->lost_from = transfer->lost_to ? weft_min(transfer->lost_from, from) : from;
	transfer->lost_to = weft_max(transfer->lost_to, to + 1);
	link->base.peer->counts.retries++;
}

/* Nothing of it is in flight. What was lost may have arrived, and does no harm by coming again. */
static bool go_on(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	if (link->base.status)
		return false;
	if (transfer->lost_to && !transfer->status && !transfer->refusal) {
		transfer->issued = transfer->lost_from;
		transfer->issue_to = transfer->lost_to - 1;
		transfer->lost_to = 0;
		set_stage(link, transfer, WEFT_EFA_MOVING);
	} else if (transfer->unflushed) {
		set_stage(link, transfer, WEFT_EFA_FLUSHING);
	} else {
		return false;
	}
	weft_efa_link_schedule(link);
	return true;
}

static void end_if_idle(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	if (transfer->flying || transfer->stage != WEFT_EFA_WAITING || go_on(link, transfer))
		return;
	/* A fault ends it later, with the link: a queued goodbye may change the cause. */
	if (!transfer->status &&
	    (transfer->doomed || (link->base.status && !weft_efa_transfer_is_whole(transfer))))
		return;
	weft_list_unlink(&transfer->link);
	weft_efa_unpin(&transfer->pins);
	if (transfer->direct && transfer->verb == WEFT_EFA_READ)
		weft_mark_written(transfer->local.iov, 0, transfer->length);
	transfer->end(link, transfer);
}

static void give_up(struct weft_efa_link *link, struct weft_efa_transfer *transfer, unsigned status)
{
	transfer->refusal = status;
	set_stage(link, transfer, WEFT_EFA_WAITING);
}

static void refuse(struct weft_efa_link *link, struct weft_efa_transfer *transfer, unsigned status)
{
	if (status != WEFT_EFA_RNR && !weft_efa_rdma_refused(link, status))
		transfer->doomed = true;
	give_up(link, transfer, status);
}

static void add_load(struct weft_efa_link *link, const struct weft_efa_pair *pair, uint64_t size)
{
	link->loads[pair->rail->index] += size;
	link->peer_loads[pair->peer_rail] += size;
}

static void part_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_transfer *transfer = work->transfer;
	struct weft_efa_link *link = work->owner;

	transfer->flying--;
	add_load(link, work->pair, -(uint64_t)work->size);
	if (likely(!status)) {
		if (work->verb == WEFT_EFA_READ && !work->direct)
			weft_iov_scatter(transfer->local.iov, work->offset, work->packet,
					 work->size);
		if (unlikely(work->needs_flush))
			transfer->unflushed |= work->pair->bit;
	} else if (weft_efa_pair_failed(link, work->pair, status)) {
		lose(link, transfer, work->offset, work->offset + work->size);
	} else {
		refuse(link, transfer, status);
	}
	if (transfer->stage != WEFT_EFA_WAITING)
		weft_efa_link_schedule(link);
	end_if_idle(link, transfer);
}

/* What is left, from @offset, of the span that holds it. */
static struct weft_efa_span span_from(const struct weft_efa_span *span, size_t offset)
{
	while (offset && offset >= span->length)
		offset -= span++->length;
	struct weft_efa_span rest = *span;

	rest.address += offset;
	rest.length -= offset;
	rest.lead += offset;
	return rest;
}

/* Has a request, whose pair is set, start where @span does. */
static void aim(struct weft_efa_work *work, const struct weft_efa_span *span, const uint32_t *keys)
{
	work->remote = span->address;
	work->remote_key =
		keys[span->first_key + (span->lead >> span->order) * work->owner->peer_rails +
		     work->pair->peer_rail];
}

/* What is left, from @offset, of the pin that holds it. */
static struct weft_efa_pin pin_from(const struct weft_efa_pin *pin, size_t offset)
{
	while (offset >= pin->length)
		offset -= pin++->length;
	return (struct weft_efa_pin){pin->registration, pin->offset + offset, pin->length - offset};
}

bool weft_efa_transfer_is_one_part(const struct weft_efa_transfer *transfer)
{
	const struct weft_efa_pin *pin = transfer->pins.at;

	/* One that waits for its registration may yet have to be copied, in parts. */
	return transfer->length <= transfer->part_max && transfer->pins.count <= 1 &&
	       (!transfer->direct || weft_efa_registration_has(pin->registration, pin->offset));
}

/* Returns false if no pair that is up has both sides' memory registered. */
static bool issue_part(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
		       const struct weft_efa_pin *pin)
{
	struct weft_efa_span span = span_from(transfer->remote.spans, transfer->issued);
	size_t size = weft_min(weft_min(transfer->issue_to - transfer->issued, transfer->part_max),
			       weft_min(span.length, pin ? pin->length : WEFT_EFA_PAYLOAD_MAX));
	struct weft_efa_pair *pair =
		weft_efa_pair_for(link, size, pin ? pin->registration->lacking : 0, span.lacking);

	if (!pair)
		return false;
	struct weft_efa_work *work = weft_efa_post(link, transfer->verb, size, part_done);

	work->pair = pair;
	aim(work, &span, transfer->remote.keys);
	work->imm = transfer->imm;
	work->transfer = transfer;
	work->offset = transfer->issued;
	work->needs_flush = transfer->remote.needs_flush && size;
	if (pin) {
		work->direct = true;
		work->local = pin->registration->iova + pin->offset;
		work->local_key = weft_efa_registration_mr(pin->registration, pin->offset,
							   work->pair->rail->index)
					  ->lkey;
		work->needs_flush |=
			transfer->verb == WEFT_EFA_READ && pin->registration->needs_flush;
	} else if (transfer->verb != WEFT_EFA_READ) {
		weft_iov_gather(work->packet, transfer->local.iov, transfer->issued, size);
	}
	add_load(link, work->pair, size);
	transfer->begun = true;
	transfer->flying++;
	transfer->issued += size;
	if (transfer->issued == transfer->issue_to)
		set_stage(link, transfer, WEFT_EFA_WAITING);
	return true;
}

static void flush_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_transfer *transfer = work->transfer;
	struct weft_efa_link *link = work->owner;

	transfer->flying--;
	/* What went by that pair may never show, and it may be any part. */
	if (status && weft_efa_pair_failed(link, &link->pairs[work->offset], status))
		lose(link, transfer, 0, transfer->length);
	else if (status)
		refuse(link, transfer, status);
	end_if_idle(link, transfer);
}

/*
 * A read of a GPU pushes the same device's earlier writes to it ahead. After our writes it is the
 * peer's device that must read; after our reads, our own, by a request to itself.
 */
static void issue_flush(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	unsigned index = (unsigned)__builtin_ctz(transfer->unflushed);
	struct weft_efa_rail *rail = link->pairs[index].rail;
	bool loops = transfer->verb == WEFT_EFA_READ;

	transfer->unflushed &= transfer->unflushed - 1;
	if (!transfer->unflushed)
		set_stage(link, transfer, WEFT_EFA_WAITING);
	if (!(link->up & link->pairs[index].bit)) {
		lose(link, transfer, 0, transfer->length);
		return;
	}
	if (loops && !rail->loopback.ah &&
	    weft_efa_ah_get(&rail->device, rail->device.gid.raw, &rail->loopback.ah)) {
		give_up(link, transfer, WEFT_EFA_BAD_HANDLE);
		return;
	}
	struct weft_efa_work *work = weft_efa_post(link, WEFT_EFA_READ, 1, flush_done);
	const struct weft_efa_pin *pin = transfer->pins.at;

	work->pair = loops ? &rail->loopback : &link->pairs[index];
	work->transfer = transfer;
	work->offset = index;
	transfer->flying++;
	if (!loops) {
		aim(work, transfer->remote.spans, transfer->remote.keys);
		return;
	}
	work->remote = pin->registration->iova + pin->offset;
	work->remote_key =
		weft_efa_registration_mr(pin->registration, pin->offset, rail->index)->rkey;
}

/* Our buffers could not be registered. Returns false if they cannot be copied either. */
static bool copy_instead(struct weft_efa_transfer *transfer, int err)
{
	transfer->direct = false;
	if (err == -EFAULT && !transfer->status)
		transfer->status = err;
	return err != -EFAULT && transfer->local.kind->cpu_access;
}

/* Returns false if it has to wait for a registration. */
static bool issue_direct(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_efa_pin pin = pin_from(transfer->pins.at, transfer->issued);
	int err = weft_efa_registration_has(pin.registration, pin.offset)
			  ? 0
			  : weft_efa_link_want(link, &transfer->pins);

	if (weft_efa_registration_has(pin.registration, pin.offset))
		err = issue_part(link, transfer, &pin) ? 0 : -EIO;
	if (err == -EINPROGRESS)
		return false;
	if (err && !copy_instead(transfer, err))
		give_up(link, transfer, WEFT_EFA_BAD_LOCAL_KEY);
	return true;
}

static bool may_issue(const struct weft_efa_link *link, const struct weft_efa_transfer *transfer)
{
	return transfer->stage != WEFT_EFA_WAITING &&
	       transfer->flying < (transfer->direct ? DIRECT_FLYING_MAX * link->pair_count
						    : BOUNCED_FLYING_MAX);
}

/* Returns false if the link has run out of room. The transfer may have ended. */
static bool issue(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	while (may_issue(link, transfer)) {
		if (!weft_efa_has_room_for_rdma(link))
			return false;
		if (transfer->stage == WEFT_EFA_FLUSHING) {
			issue_flush(link, transfer);
		} else if (transfer->direct) {
			if (!issue_direct(link, transfer))
				break;
		} else if (!issue_part(link, transfer, NULL)) {
			give_up(link, transfer, WEFT_EFA_BAD_REMOTE_KEY);
		}
	}
	end_if_idle(link, transfer);
	return true;
}

/* A batch has other pages for the other rails. */
static size_t direct_part_max(const struct weft_efa_link *link,
			      const struct weft_efa_transfer *transfer)
{
	size_t pairs = (size_t)__builtin_popcount(link->up);
	size_t stripes = weft_min(transfer->length / STRIPE_MIN, pairs);

	if (stripes < 2 || transfer->pins.at[0].registration->lacking ||
	    (transfer->op->state == WEFT_OP_ACCESSING && transfer->op->rma.run))
		return WEFT_EFA_REQUEST_MAX;
	return weft_min(weft_round_up((transfer->length - 1) / stripes + 1, STRIPE_ALIGNMENT),
			WEFT_EFA_REQUEST_MAX);
}

bool weft_efa_transfer_prepare(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	unsigned access = transfer->verb == WEFT_EFA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
	size_t copied_max = transfer->local.kind->cpu_access ? COPIED_MAX : 0;

	transfer->status = 0;
	transfer->refusal = transfer->unflushed = transfer->flying = 0;
	transfer->issued = transfer->lost_to = 0;
	transfer->issue_to = transfer->length;
	transfer->stage = WEFT_EFA_MOVING;
	transfer->begun = transfer->doomed = false;
	transfer->direct = transfer->length > copied_max && !(transfer->op->flags & WEFT_INJECT);
	int err = transfer->direct ? weft_efa_link_pin(link, transfer->local, transfer->length,
						       access, &transfer->pins)
				   : 0;

	if (err && err != -EINPROGRESS && !copy_instead(transfer, err) && !transfer->status)
		return false;
	transfer->part_max =
		weft_min(link->rdma_max,
			 transfer->direct ? direct_part_max(link, transfer) : WEFT_EFA_PAYLOAD_MAX);
	return true;
}

void weft_efa_transfer_start(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	weft_list_append(&link->transfers, &transfer->link);
	if (transfer->status)
		weft_efa_transfer_cancel(link, transfer, transfer->status);
	else
		issue(link, transfer);
}

void weft_efa_transfer_cancel(struct weft_efa_link *link, struct weft_efa_transfer *transfer,
			      int status)
{
	if (!transfer->status)
		transfer->status = status;
	set_stage(link, transfer, WEFT_EFA_WAITING);
	if (transfer->verb != WEFT_EFA_WRITE_IMM || !weft_efa_drop_returned(link, transfer))
		end_if_idle(link, transfer);
}

static struct weft_efa_transfer *transfer_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_efa_transfer, link);
}

/* The end of one may end others. */
void weft_efa_transfers_advance(struct weft_efa_link *link)
{
	struct weft_list seen;
	bool has_room = true;

	weft_list_init(&seen);
	while (has_room && !weft_list_empty(&link->transfers)) {
		struct weft_efa_transfer *transfer = transfer_of(link->transfers.next);

		weft_list_move(&seen, &transfer->link);
		has_room = issue(link, transfer);
	}
	weft_list_put_back(&link->transfers, &seen);
}

void weft_efa_transfers_cancel(struct weft_efa_link *link, int status)
{
	struct weft_list due;

	while (!weft_list_empty(&link->transfers))
		set_stage(link, transfer_of(link->transfers.next), WEFT_EFA_WAITING);
	weft_list_take(&due, &link->started);
	while (!weft_list_empty(&due)) {
		struct weft_efa_transfer *transfer = transfer_of(due.next);

		weft_list_move(&link->started, &transfer->link);
		weft_efa_transfer_cancel(link, transfer, status);
	}
}
