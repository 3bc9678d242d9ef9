/* A link's work besides reading cells: its return queue, its transfers and its gates. */
#include "shm/extents.h"
#include "shm/ring.h"
#include "shm/sharing.h"

/* What one side copies for one link in a turn, give or take a slice. */
#define BYTES_PER_TURN (256 * WEFT_KIB)

/* One round of the transfers, or as much of it as fits a turn. The next goes on from there. */
static int advance_all(struct weft_shm_link *link, struct weft_list *ops, bool sending)
{
	struct weft_list *last = ops->prev;
	size_t bytes = 0;

	for (int left = WEFT_SHM_COMMANDS;
	     left-- && !weft_list_empty(ops) && bytes < BYTES_PER_TURN;) {
		struct weft_op *op = weft_op_of(ops->next);
		size_t (*advance)(struct weft_link *, struct weft_op *) =
			sending ? op->protocol->tx.advance : op->protocol->rx.advance;

		weft_list_move(ops, &op->link);
		bytes += advance ? advance(&link->base, op) : 0;
		if (&op->link == last)
			break;
	}
	return bytes > 0;
}

int weft_shm_link_work(struct weft_shm_link *link)
{
	if (link->in && (link->base.status || weft_shm_awaits_peer(link)))
		link->accesses_ended_seen = atomic_load(&link->in->accesses_ended);
	if (link->base.status)
		return weft_shm_link_finish(link);
	link->scheduled = link->seen_alive = false;
	int work = weft_shm_take_returns(link);

	if (link->blocked) {
		uint64_t consumed = atomic_load(&link->out->consumed);

		if (work || consumed != link->consumed_seen) {
			link->consumed_seen = consumed;
			link->blocked = false;
			weft_tx_resume(link->base.peer);
			work++;
		}
	}
	if (link->lending.viewed.token)
		weft_shm_tend_viewed(link);
	if (!weft_list_empty(&link->extents.ended)) {
		weft_shm_finish_imports(link);
		work++;
	}
	if (link->drop_all_due)
		weft_shm_send_drop_all(link);
	if (link->gates_awaited) {
		uint64_t regions = link->shm->transport.endpoint->stats.regions;

		link->gates_awaited = weft_gates_review(&link->base);
		link->gates_awaited |= weft_help_is_closing(&link->base);
		work += regions != link->shm->transport.endpoint->stats.regions;
	}
	work += advance_all(link, &link->lending.fetching, false);
	if (!link->base.status)
		work += advance_all(link, &link->base.pushing, true);
	link->scheduled |= work > 0;
	link->busy = link->base.status || link->blocked || link->lending.lent_count ||
		     link->scheduled || weft_shm_awaits_peer(link);
	return work;
}

bool weft_shm_link_has_work(struct weft_shm_link *link)
{
	if (weft_shm_has_cell_to_read(link))
		return true;
	if (!link->busy)
		return false;
	if (link->scheduled ||
	    (weft_shm_awaits_peer(link) &&
	     atomic_load(&link->in->accesses_ended) != link->accesses_ended_seen))
		return true;
	if (link->base.status)
		return false;
	uint64_t entry =
		atomic_load(&link->out->returns[link->lending.returns_read % WEFT_SHM_RETURNS]);

	return (link->lending.lent_count &&
		WEFT_SHM_WORD_IS_AT(entry, link->lending.returns_read)) ||
	       (link->blocked && atomic_load(&link->out->consumed) != link->consumed_seen);
}
