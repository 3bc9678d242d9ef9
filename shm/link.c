/* Making a link, and the steps of its end. */
#include <stdlib.h>

#include "mem/segment.h"
#include "reactor/clock.h"
#include "shm/bulk.h"
#include "shm/extents.h"
#include "shm/sharing.h"
#include "shm/socket.h"

static void stop_reading(struct weft_shm_link *link)
{
	static struct weft_shm_cell never_filled;

	link->rx_cell = &never_filled;
	link->rx_head = 0;
}

/* Takes over the segment @map, and its descriptor @fd if it has one. */
static int create(struct weft_shm *shm, void *map, int fd, struct weft_shm_link **out)
{
	struct weft_shm_link *link = map ? calloc(1, sizeof(*link)) : NULL;

	if (!link) {
		weft_segment_unmap(map, sizeof(*link->out));
		weft_fd_close(&fd);
		return weft_fail_memory();
	}
	link->base = (struct weft_link){&weft_shm_ops, NULL, WEFT_SHM_EAGER_MAX, WEFT_SHM_CREDIT};
	/* A masked swap may precede the peer's hello, and every peer of this format takes one. */
	link->base.features = WEFT_FEATURE_MASKED_SWAP;
	link->shm = shm;
	link->created_at = weft_clock_now();
	link->out = map;
	link->out_fd = fd;
	link->base.our_gates = link->out->gates;
	link->base.help = &link->help;
	link->help.our_gate = &link->out->help_gate;
	weft_list_init(&link->help.ops);
	link->cookie = weft_mix(shm->transport.endpoint->contact.identity + shm->next_group);
	link->out->cookie = link->cookie;
	link->group = shm->next_group++ % WEFT_SHM_BELL_GROUPS;
	link->tx_limit = WEFT_SHM_CELLS;
	link->data_limit = WEFT_SHM_WINDOW;
	link->peer_wake_fd = link->peer_heap_fd = -1;
	link->made = link->accepted = (struct weft_shm_socket){.watch.fd = -1, .link = link};
	link->packets_due = WEFT_SHM_BIT(WEFT_SHM_HELLO);
	stop_reading(link);
	weft_list_init(&link->in_set);
	weft_list_init(&link->in_holders);
	weft_list_init(&link->in_unfinished);
	weft_list_init(&link->in_passing);
	weft_list_init(&link->in_sharing);
	weft_list_init(&link->extents.imports);
	weft_list_init(&link->extents.ended);
	weft_shm_lending_init(link);
	*out = link;
	return 0;
}

int weft_shm_link_create(struct weft_shm *shm, struct weft_shm_link **out)
{
	void *map;
	int fd, err = weft_segment_create("weft-link", sizeof(struct weft_shm_segment), &fd, &map);

	return err ? err : create(shm, map, fd, out);
}

int weft_shm_link_create_ended(struct weft_shm *shm, struct weft_peer *peer,
			       struct weft_shm_link **out)
{
	int err = create(shm, weft_map_shared(-1, sizeof(struct weft_shm_segment)), -1, out);

	if (err)
		return err;
	weft_shm_link_attach(*out, peer);
	weft_link_end(&(*out)->base, WEFT_LINK_ENDING, -ECONNABORTED);
	return 0;
}

void weft_shm_link_attach(struct weft_shm_link *link, struct weft_peer *peer)
{
	link->reconnects = weft_shm_reconnects(peer);
	weft_link_attach(&link->base, peer);
	weft_tally_for(&peer->counts, &weft_shm_inline);
}

void weft_shm_link_release(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	/* The peer may still read sends that have completed. */
	weft_shm_bulk_evict(link);
	weft_list_unlink(&link->in_set);
	weft_list_unlink(&link->in_unfinished);
	weft_list_unlink(&link->in_sharing);
	weft_shm_forget_descriptors(link);
	weft_shm_abandon_imports(link);
	weft_cache_drop_source(&link->shm->ipc.mappings, &link->base);
	weft_fd_close(&link->peer_heap_fd);
	weft_shm_socket_close(link->shm->reactor, &link->made.watch,
			      weft_shm_goodbye_for(link->base.status));
	weft_shm_socket_close(link->shm->reactor, &link->accepted.watch,
			      weft_shm_goodbye_for(link->base.status));
	weft_fd_close(&link->out_fd);
	weft_fd_close(&link->peer_wake_fd);
	weft_segment_unmap(link->out, sizeof(*link->out));
	weft_segment_unmap(link->in, sizeof(*link->in));
	weft_segment_unmap(link->peer_commons, sizeof(*link->peer_commons));
	free(link);
}

void weft_shm_link_attend(struct weft_link *base)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (base->status)
		link->tx_limit = link->tx_head;
	weft_shm_link_schedule(link);
}

void weft_shm_link_broken(struct weft_shm_link *link)
{
	weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
	stop_reading(link);
	/* Do not wait for writes that a broken peer claims to be making: they may never end. */
	link->peer_silent = true;
	weft_link_end(&link->base, WEFT_LINK_ENDING, -EPROTO);
}

/* Takes what the peer sent whole, and fails the rest. */
static void drain(struct weft_shm_link *link)
{
	/* Its hello may still wait on either socket, and with it its last messages. */
	if (!link->in)
		weft_shm_read_sockets(link);
	if (!link->in && weft_shm_is_final(link->base.status))
		weft_shm_accept_all(&link->shm->transport);
	weft_shm_read_cells(link, WEFT_SHM_CELLS);
	/* There was no memory for one of its last messages. */
	if (link->peer_silent && weft_shm_has_cell_to_read(link))
		return;
	stop_reading(link);
	weft_shm_take_returns(link);
	atomic_store(&link->out->goodbye, (uint32_t)weft_shm_goodbye_for(link->base.status));
	link->base.stage = WEFT_LINK_CLOSED;
}

/* The link stays for as long as the peer is in the middle of an access to our memory. */
int weft_shm_link_finish(struct weft_shm_link *link)
{
	struct weft_shm *shm = link->shm;

	if (link->refusal && link->base.peer->phase < WEFT_PHASE_LEAVING) {
		weft_shm_fall_back(link);
		weft_acceptor_retry(&shm->acceptor);
		return 1;
	}
	if (link->base.stage < WEFT_LINK_CLOSED)
		drain(link);
	if (link->base.stage < WEFT_LINK_CLOSED)
		return 0;
	weft_link_cancel_transfers(&link->base);
	link->gates_awaited = !weft_rma_stop(&link->base, link->base.status, !link->peer_silent);
	if (weft_shm_awaits_peer(link)) {
		link->scheduled = false;
		return 0;
	}
	int status = link->base.status;

	weft_link_down(&link->base);
	/* A later hello of the same peer may have waited for this. */
	weft_acceptor_retry(&shm->acceptor);
	weft_shm_review_bell(shm, status);
	return 1;
}
