/*
 * The transport as a source. Only links that were active lately are polled. The others are armed,
 * and their peers ring the bell; before a sleep, that is all of them.
 */
#include "core/receive.h"
#include "shm/inline.h"

#define CELLS_PER_TURN 64
#define POLLS_PER_SWEEP 4096

static struct weft_shm *shm_of_source(struct weft_source *source)
{
	return weft_container_of(source, struct weft_shm, source);
}

static struct weft_shm_link *link_in_set(struct weft_list *node)
{
	return weft_container_of(node, struct weft_shm_link, in_set);
}

static void heat(struct weft_shm_link *link)
{
	if (link->hot)
		return;
	link->hot = true;
	link->rx_head_at_sweep = link->rx_head - 1;
	weft_list_unlink(&link->in_set);
	weft_list_append(&link->shm->hot, &link->in_set);
	if (link->in)
		atomic_store_explicit(&link->in->armed, 0, memory_order_relaxed);
}

void weft_shm_stir(struct weft_shm_link *link)
{
	link->busy = true;
	link->stirred = true;
	heat(link);
}

/* Returns false if the link has work. One with no hello yet is woken by its socket. */
static bool cool(struct weft_shm_link *link)
{
	/* See weft_shm_notify() for the other half. */
	if (link->in)
		atomic_store(&link->in->armed,
			     WEFT_SHM_WANTS_NEWS | (link->blocked ? WEFT_SHM_WANTS_ROOM : 0));
	if (weft_shm_link_has_work(link)) {
		if (link->in)
			atomic_store_explicit(&link->in->armed, 0, memory_order_relaxed);
		return false;
	}
	link->hot = false;
	weft_list_unlink(&link->in_set);
	weft_list_append(&link->shm->cold[link->group], &link->in_set);
	return true;
}

static WEFT_NOINLINE void cool_idle_links(struct weft_shm *shm)
{
	weft_list_each (node, &shm->hot) {
		struct weft_shm_link *link = link_in_set(node);

		/* Polling one link costs no more than polling the bell. */
		if (shm->hot.next == shm->hot.prev)
			return;
		if (link->rx_head == link->rx_head_at_sweep)
			cool(link);
		link->rx_head_at_sweep = link->rx_head;
	}
}

static WEFT_NOINLINE void answer_bell(struct weft_shm *shm)
{
	for (uint64_t rung = atomic_exchange(&shm->bell->rung, 0); rung; rung &= rung - 1) {
		weft_list_each (node, &shm->cold[__builtin_ctzll(rung)]) {
			struct weft_shm_link *link = link_in_set(node);

			if (link->in && !atomic_load(&link->in->armed))
				heat(link);
		}
	}
}

/* Returns false if the cell must stay. */
static WEFT_NOINLINE bool dispatch_cell(struct weft_shm_link *link, struct weft_shm_cell *cell,
					uint64_t word)
{
	uint8_t kind = WEFT_SHM_WORD_KIND(word);
	int err = 0;

	if (kind < WEFT_SHM_PROTOCOLS)
		err = weft_shm_protocols[kind]->rx.take(link, cell, word);
	else if (kind == WEFT_SHM_CHUNK)
		err = weft_shm_take_chunk(link, cell, word);
	else if (kind == WEFT_SHM_SWEEP)
		weft_shm_take_sweep(link);
	else
		err = weft_fail(-EPROTO, "it sent a cell of unknown kind %u", kind);
	if (err == -EPROTO)
		weft_shm_link_broken(link);
	return !err;
}

/* An inline message for the oldest receive, with no call. */
WEFT_INLINE bool take_plain(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	struct weft_peer *peer = link->base.peer;
	struct weft_endpoint *endpoint = peer->endpoint;

	if (WEFT_SHM_WORD_KIND(word) != WEFT_SHM_INLINE ||
	    WEFT_SHM_WORD_SECOND(word) > WEFT_SHM_INLINE_MAX)
		return false;
	struct weft_header header = weft_shm_inline_header(cell, word);
	struct weft_op *op = weft_rx_match_plain(endpoint, peer, &header);

	if (!op)
		return false;
	weft_copy_small(op->buffer.iov_base, cell->payload, header.length);
	weft_rx_finish_plain(endpoint, op, peer, &header, &weft_shm_inline.base);
	return true;
}

WEFT_INLINE int read_cells(struct weft_shm_link *link, int limit)
{
	int count = 0;

	do {
		struct weft_shm_cell *cell = link->rx_cell;
		/* Pairs with weft_shm_publish(). */
		uint64_t word = atomic_load_explicit(&cell->word, memory_order_acquire);

		if (!WEFT_SHM_WORD_IS_AT(word, link->rx_head))
			break;
		/* Anything that answers the peer can find it broken, which ends the reading. */
		if ((!take_plain(link, cell, word) && !dispatch_cell(link, cell, word)) ||
		    unlikely(link->rx_cell != cell))
			break;
		link->rx_cell = &link->in->cells[++link->rx_head % WEFT_SHM_CELLS];
		if (unlikely(link->rx_head % WEFT_SHM_PUBLISH_CELLS == 0))
			weft_shm_publish_consumed(link);
	} while (++count < limit);
	return count;
}

int weft_shm_read_cells(struct weft_shm_link *link, int limit)
{
	return read_cells(link, limit);
}

static int shm_poll(struct weft_source *source)
{
	struct weft_shm *shm = shm_of_source(source);
	int work = 0;

	if (unlikely(atomic_load_explicit(&shm->bell->rung, memory_order_relaxed)))
		answer_bell(shm);
	weft_list_each (node, &shm->hot) {
		struct weft_shm_link *link = link_in_set(node);
		/*
		 * After a quiet spell the first message goes up alone. Looking for a second one
		 * would put a cache miss between it and the application.
		 */
		int cells = read_cells(link, link->streak ? CELLS_PER_TURN : 1);

		link->streak = cells;
		work += cells;
		if (unlikely(link->busy))
			work += weft_shm_link_work(link);
	}
	if (unlikely(++shm->polls % POLLS_PER_SWEEP == 0))
		cool_idle_links(shm);
	return work;
}

static bool shm_arm(struct weft_source *source)
{
	struct weft_shm *shm = shm_of_source(source);

	weft_list_each (node, &shm->hot)
		if (!cool(link_in_set(node)))
			return false;
	/* See weft_shm_ring_bell() for the other half. */
	atomic_store(&shm->bell->sleeping, 1);
	return !atomic_load(&shm->bell->rung);
}

static void shm_disarm(struct weft_source *source)
{
	atomic_store_explicit(&shm_of_source(source)->bell->sleeping, 0, memory_order_relaxed);
}

void weft_shm_poll_init(struct weft_shm *shm)
{
	shm->source = (struct weft_source){.poll = shm_poll, .arm = shm_arm, .disarm = shm_disarm};
	weft_list_init(&shm->hot);
	for (int group = 0; group < WEFT_SHM_BELL_GROUPS; group++)
		weft_list_init(&shm->cold[group]);
}
