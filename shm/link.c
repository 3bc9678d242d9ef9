/* A link's life, and its work besides reading cells. */
#include <stdlib.h>

#include "shm/ring.h"
#include "shm/segment.h"
#include "shm/sharing.h"
#include "shm/socket.h"

/* What one side copies for one link in a turn, give or take a slice. */
#define BYTES_PER_TURN (256 * WEFT_KIB)

static void stop_reading(struct weft_shm_link *link)
{
	static struct weft_shm_cell never_filled;

	link->rx_cell = &never_filled;
	link->rx_head = 0;
}

static bool has_cell_to_read(const struct weft_shm_link *link)
{
	return WEFT_SHM_WORD_IS_AT(atomic_load(&link->rx_cell->word), link->rx_head);
}

/* Is the peer's count of what it has settled of interest? */
static bool awaits_peer(const struct weft_shm_link *link)
{
	return !weft_list_empty(&link->fetching) || link->gates_awaited;
}

int weft_shm_link_create(struct weft_shm *shm, struct weft_shm_link **out)
{
	struct weft_shm_link *link = calloc(1, sizeof(*link));
	void *map;

	if (!link)
		return weft_fail_memory();
	int err = weft_segment_create("weft-link", sizeof(*link->out), &link->out_fd, &map);

	if (err) {
		free(link);
		return err;
	}
	link->base = (struct weft_link){&weft_shm_ops, NULL, WEFT_SHM_EAGER_MAX, WEFT_SHM_WINDOW};
	link->shm = shm;
	link->out = map;
	link->base.our_gates = link->out->gates;
	link->cookie = weft_mix(shm->transport.endpoint->contact.identity + shm->next_group);
	link->out->cookie = link->cookie;
	link->group = shm->next_group++ % WEFT_SHM_BELL_GROUPS;
	link->tx_limit = WEFT_SHM_CELLS;
	link->data_limit = WEFT_SHM_DATA_SIZE;
	link->peer_wake_fd = link->peer_heap_fd = -1;
	link->made = link->accepted = (struct weft_shm_socket){.watch.fd = -1, .link = link};
	for (int slot = 0; slot < WEFT_SHM_COMMANDS; slot++)
		link->free_slots[slot] = (uint8_t)slot;
	stop_reading(link);
	weft_list_init(&link->in_set);
	weft_list_init(&link->in_unfinished);
	weft_list_init(&link->in_sharing);
	weft_list_init(&link->pushing);
	weft_list_init(&link->fetching);
	*out = link;
	return 0;
}

void weft_shm_link_attach(struct weft_shm_link *link, struct weft_peer *peer)
{
	weft_link_attach(&link->base, peer);
	weft_tally_for(&peer->counts, &weft_shm_inline.base);
}

void weft_shm_link_destroy(struct weft_shm_link *link)
{
	weft_list_unlink(&link->in_set);
	weft_list_unlink(&link->in_unfinished);
	weft_list_unlink(&link->in_sharing);
	weft_cache_drop_source(&link->shm->transport.endpoint->mappings, link);
	weft_fd_close(&link->peer_heap_fd);
	weft_shm_socket_close(link->shm->reactor, &link->made.watch,
			      weft_shm_goodbye_for(link->ending));
	weft_shm_socket_close(link->shm->reactor, &link->accepted.watch,
			      weft_shm_goodbye_for(link->ending));
	weft_fd_close(&link->out_fd);
	weft_fd_close(&link->peer_wake_fd);
	weft_segment_unmap(link->out, sizeof(*link->out));
	weft_segment_unmap(link->in, sizeof(*link->in));
	weft_segment_unmap(link->peer_bell, sizeof(*link->peer_bell));
	free(link);
}

void weft_shm_link_end(struct weft_shm_link *link, int status)
{
	if (!link->ending)
		link->ending = status;
	link->tx_limit = link->tx_head;
	weft_shm_stir(link);
}

void weft_shm_link_broken(struct weft_shm_link *link)
{
	weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
	stop_reading(link);
	/* Its word that it is writing means nothing now, and waiting on it could last for ever. */
	link->peer_silent = true;
	weft_shm_link_end(link, -EPROTO);
}

/* Takes what the peer sent whole, and fails the rest. */
static void drain(struct weft_shm_link *link)
{
	/* Its hello may still wait on either socket, and with it its last messages. */
	weft_shm_take_answer(link);
	if (!link->in && weft_shm_is_final(link->ending))
		weft_shm_settle(&link->shm->transport);
	weft_shm_read_cells(link, WEFT_SHM_CELLS);
	/* There was no memory for one of its last messages. */
	if (link->peer_silent && has_cell_to_read(link))
		return;
	stop_reading(link);
	weft_shm_take_notices(link);
	atomic_store(&link->out->farewell, (uint32_t)weft_shm_goodbye_for(link->ending));
	for (int slot = 0; slot < WEFT_SHM_COMMANDS; slot++)
		if (link->senders[slot])
			weft_shm_withdraw(&link->base, link->senders[slot], link->ending);
	link->drained = true;
}

/* The link stays for as long as the peer is in the middle of an access to our memory. */
static int finish_ending(struct weft_shm_link *link)
{
	struct weft_shm *shm = link->shm;

	if (!link->drained)
		drain(link);
	if (!link->drained)
		return 0;
	weft_list_each (node, &link->fetching)
		weft_op_cancel(weft_op_of(node), link->ending);
	link->gates_awaited = !weft_rma_stop(&link->base, link->ending, !link->peer_silent);
	if (awaits_peer(link)) {
		link->stirred = false;
		return 0;
	}
	/* The sockets close first: the core may connect again at once. */
	struct weft_link base = link->base;
	int status = link->ending;

	weft_shm_link_destroy(link);
	weft_link_down(&base, status);
	weft_shm_retry_callers(shm);
	weft_shm_review_bell(shm, status);
	return 1;
}

/* Transfers take turns, so that a huge one does not hold up the others. */
static int advance_all(struct weft_shm_link *link, struct weft_list *ops, bool sending)
{
	struct weft_list *last = ops->prev;
	size_t bytes = 0;

	for (bool more = !weft_list_empty(ops); more && bytes < BYTES_PER_TURN;) {
		struct weft_op *op = weft_op_of(ops->next);
		const struct weft_shm_protocol *protocol = weft_shm_protocol_of(op);

		more = &op->link != last;
		weft_list_unlink(&op->link);
		weft_list_append(ops, &op->link);
		if (sending)
			bytes += protocol->tx.advance(link, op);
		else if (protocol->rx.advance)
			bytes += protocol->rx.advance(link, op);
	}
	return bytes > 0;
}

int weft_shm_link_work(struct weft_shm_link *link)
{
	if (link->in && (link->ending || awaits_peer(link)))
		link->settled_seen = atomic_load(&link->in->settled);
	if (link->ending)
		return finish_ending(link);
	link->stirred = link->seen_alive = false;
	int work = weft_shm_take_notices(link);

	if (link->blocked) {
		uint64_t consumed = atomic_load(&link->out->consumed);

		if (work || consumed != link->consumed_seen) {
			link->consumed_seen = consumed;
			link->blocked = false;
			weft_tx_resume(link->base.peer);
			work++;
		}
	}
	if (link->sweep_due && weft_shm_find_cell(link)) {
		link->sweep_due = false;
		weft_shm_publish(link, WEFT_SHM_SWEEP, 0, 0);
	}
	if (link->drop_all_due)
		weft_shm_send_drop_all(link);
	if (link->gates_awaited) {
		uint64_t regions = link->shm->transport.endpoint->stats.regions;

		link->gates_awaited = weft_gates_review(&link->base);
		work += regions != link->shm->transport.endpoint->stats.regions;
	}
	work += advance_all(link, &link->fetching, false);
	if (!link->ending)
		work += advance_all(link, &link->pushing, true);
	link->stirred |= work > 0;
	link->busy = link->ending || link->blocked || link->lent_count || awaits_peer(link);
	return work;
}

bool weft_shm_link_has_work(struct weft_shm_link *link)
{
	if (has_cell_to_read(link))
		return true;
	if (!link->busy)
		return false;
	if (link->stirred ||
	    (awaits_peer(link) && atomic_load(&link->in->settled) != link->settled_seen))
		return true;
	if (link->ending)
		return false;
	uint64_t notice = atomic_load(&link->out->notices[link->notices_read % WEFT_SHM_NOTICES]);

	return (link->lent_count && WEFT_SHM_WORD_IS_AT(notice, link->notices_read)) ||
	       (link->blocked && atomic_load(&link->out->consumed) != link->consumed_seen);
}
