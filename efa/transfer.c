#include "efa/transfer.h"

/* A cancel waits for no more than this many of a transfer's requests, of at most this size. */
#define DIRECT_FLYING_MAX 4
#define DIRECT_SIZE_MAX WEFT_MIB
#define BOUNCED_FLYING_MAX 64
/* Up to this, a copy costs less than finding out whether the memory is registered. */
#define COPIED_MAX 512

struct weft_efa_transfer *weft_efa_transfer_get(struct weft_efa_link *link)
{
	return weft_block_get(&link->efa->transport.endpoint->blocks,
			      sizeof(struct weft_efa_transfer));
}

void weft_efa_transfer_put(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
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

static void stop_issuing(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	if (transfer->all_issued)
		return;
	transfer->all_issued = true;
	weft_list_move(&link->started, &transfer->link);
}

static void end_if_idle(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	if (transfer->flying || !transfer->all_issued)
		return;
	weft_list_unlink(&transfer->link);
	weft_efa_unpin(&transfer->pins);
	transfer->end(link, transfer);
}

static void part_done(struct weft_efa_work *work, unsigned status)
{
	struct weft_efa_transfer *transfer = work->transfer;
	struct weft_efa_link *link = work->owner;

	transfer->flying--;
	if (likely(!status)) {
		if (work->verb == WEFT_EFA_READ && !work->direct)
			weft_iov_scatter(transfer->local, work->offset, work->packet, work->size);
		if (!transfer->all_issued)
			weft_efa_link_schedule(link);
	} else {
		/* A fault ends it later, with the link: a queued goodbye may change the cause. */
		if (status != WEFT_EFA_RNR && !weft_efa_rdma_refused(link, status))
			transfer->doomed = true;
		transfer->refusal = status;
		stop_issuing(link, transfer);
	}
	if (!transfer->doomed || transfer->status)
		end_if_idle(link, transfer);
}

/* What is left, from @offset, of the span that holds it. */
static struct weft_efa_span span_from(const struct weft_efa_span *span, size_t offset)
{
	while (offset && offset >= span->length)
		offset -= span++->length;
	return (struct weft_efa_span){span->address + offset, span->length - offset, span->key};
}

/* Returns the size of the next part, and where it is on each side. */
static size_t plan_part(const struct weft_efa_link *link, const struct weft_efa_transfer *transfer,
			struct weft_efa_span *local, struct weft_efa_span *remote)
{
	*remote = span_from(transfer->remote, transfer->issued);
	*local = transfer->pins.count ? span_from(transfer->pins.spans, transfer->issued)
				      : (struct weft_efa_span){.length = WEFT_EFA_PAYLOAD_MAX};
	return weft_min(weft_min(transfer->length - transfer->issued, remote->length),
			weft_min(local->length, weft_min(link->rdma_max, DIRECT_SIZE_MAX)));
}

bool weft_efa_transfer_is_one_part(const struct weft_efa_link *link,
				   const struct weft_efa_transfer *transfer)
{
	struct weft_efa_span local, remote;

	return plan_part(link, transfer, &local, &remote) == transfer->length;
}

static void issue_part(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	struct weft_efa_span local, remote;
	size_t size = plan_part(link, transfer, &local, &remote);
	bool direct = transfer->pins.count;
	struct weft_efa_work *work = weft_efa_post(link, transfer->verb, size, part_done);

	work->direct = direct;
	work->local = local.address;
	work->local_key = local.key;
	work->remote = remote.address;
	work->remote_key = remote.key;
	work->imm = transfer->imm;
	work->transfer = transfer;
	work->offset = transfer->issued;
	if (!direct && transfer->verb != WEFT_EFA_READ)
		weft_iov_gather(work->packet, transfer->local, transfer->issued, size);
	transfer->begun = true;
	transfer->flying++;
	transfer->issued += size;
	if (transfer->issued == transfer->length)
		stop_issuing(link, transfer);
}

/* Returns false if the link has run out of room. */
static bool issue(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	uint32_t limit = transfer->pins.count ? DIRECT_FLYING_MAX : BOUNCED_FLYING_MAX;

	while (!transfer->all_issued && transfer->flying < limit) {
		if (!weft_efa_has_room_for_rdma(link))
			return false;
		issue_part(link, transfer);
	}
	return true;
}

int weft_efa_pin_for(struct weft_efa_link *link, struct weft_iov iov, size_t length,
		     unsigned access, struct weft_efa_pins *pins)
{
	int err = weft_efa_pin(&link->efa->memory, iov, length, access, pins);

	if (err && err != -EFAULT && !link->copying_noted) {
		link->copying_noted = true;
		weft_peer_note(link->base.peer, "efa: copying, since we %s", weft_error_text());
	}
	return err || pins->count ? err : -EOPNOTSUPP;
}

void weft_efa_transfer_prepare(struct weft_efa_link *link, struct weft_efa_transfer *transfer)
{
	unsigned access = transfer->verb == WEFT_EFA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;

	transfer->status = 0;
	transfer->refusal = 0;
	transfer->issued = 0;
	transfer->begun = transfer->all_issued = transfer->doomed = false;
	transfer->flying = 0;
	transfer->pins.count = 0;
	if (transfer->length > COPIED_MAX &&
	    weft_efa_pin_for(link, transfer->local, transfer->length, access, &transfer->pins) ==
		    -EFAULT)
		transfer->status = -EFAULT;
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
	stop_issuing(link, transfer);
	if (transfer->verb != WEFT_EFA_WRITE_IMM || !weft_efa_drop_returned(link, transfer))
		end_if_idle(link, transfer);
}

static struct weft_efa_transfer *transfer_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_efa_transfer, link);
}

void weft_efa_transfers_advance(struct weft_efa_link *link)
{
	weft_list_each (node, &link->transfers)
		if (!issue(link, transfer_of(node)))
			return;
}

void weft_efa_transfers_cancel(struct weft_efa_link *link, int status)
{
	struct weft_list due;

	while (!weft_list_empty(&link->transfers))
		stop_issuing(link, transfer_of(link->transfers.next));
	/* The end of one may end others. */
	weft_list_take(&due, &link->started);
	while (!weft_list_empty(&due)) {
		struct weft_efa_transfer *transfer = transfer_of(due.next);

		weft_list_move(&link->started, &transfer->link);
		weft_efa_transfer_cancel(link, transfer, status);
	}
}
