/*
 * A flush of all peers. Each peer that has accesses under way gets a flush of its own, as its
 * share. Accesses that are posted later, to any peer, wait until the last share has ended.
 */
#include "core/rma/rma.h"

void weft_flush_share_ended(struct weft_endpoint *endpoint, uint64_t whole, int status)
{
	struct weft_op *all = weft_op_from_token(&endpoint->ops, whole);

	if (!all)
		return;
	if (!all->rma.all.status)
		all->rma.all.status = status;
	if (!--all->rma.all.shares)
		weft_rma_end(all, all->rma.all.status);
}

static int add_share(struct weft_op *all, struct weft_peer *peer)
{
	if (weft_list_empty(&peer->rma.queue) && weft_rma_is_idle(peer))
		return 0;
	if (peer->rma.stopped)
		return peer->rma.stopped;
	struct weft_op *share = weft_op_get(all->endpoint, WEFT_QUOTA_NONE, WEFT_OP_INTERNAL);

	if (!share)
		return -ENOMEM;
	all->rma.all.shares++;
	weft_rma_init(share, peer,
		      (struct weft_rma_op){.kind = WEFT_RMA_FLUSH, .whole = all->token});
	weft_rma_enqueue(share);
	return 0;
}

void weft_flush_all_start(struct weft_op *all)
{
	struct weft_endpoint *endpoint = all->endpoint;
	uint64_t token = weft_op_token(all);
	int status = 0;

	/* One for this call, so that it cannot end before every peer has been asked. */
	all->rma.all.shares = 1;
	weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all) {
		int err = add_share(all, peer);

		status = err ? err : status;
	}
	if (all->rma.all.shares > 1) {
		all->rma.queued = true;
		weft_list_append(&endpoint->flushes.pending, &all->link);
		weft_shared_count_add(&endpoint->flushes.count, 1);
		endpoint->flushes.epoch++;
		weft_list_each_entry (struct weft_peer, peer, &endpoint->peers.all, in_all)
			peer->rma.hot = NULL;
	}
	weft_flush_share_ended(endpoint, token, status);
}

void weft_flush_all_leave(struct weft_op *all)
{
	if (!all->rma.queued)
		return;
	weft_list_unlink(&all->link);
	weft_shared_count_add(&all->endpoint->flushes.count, -1);
	weft_list_each_entry (struct weft_peer, peer, &all->endpoint->peers.all, in_all)
		weft_rma_schedule(peer);
}
