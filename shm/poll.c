/*
 * The transport as a source. Only links that were active lately are polled. The others are armed,
 * and their peers ring the bell; before a sleep, that is all of them.
 */
#include "core/receive.h"
#include "shm/bulk.h"
#include "shm/inline.h"
#include "shm/sharing.h"
#include "shm/socket.h"

#define CELLS_PER_TURN 64
/* A quiet link keeps the pages for one message, which a crowded pool may send it each time. */
#define SPILL_KEPT WEFT_SHM_EAGER_MAX
#define POLLS_PER_SWEEP 4096
/* With more links, departures share a review of the bell, which waits this long for each link. */
#define LINKS_REVIEWED_AT_ONCE 64
#define REVIEW_DELAY_PER_LINK (WEFT_MS / 10)
/* With the setting `polling`, a cell can come unannounced just as its link is armed. */
#define POLLING_SLEEP_MAX WEFT_MS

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
	weft_list_move(&link->shm->hot, &link->in_set);
	if (link->in)
		atomic_store_explicit(&link->in->armed, 0, memory_order_relaxed);
}

void weft_shm_link_schedule(struct weft_shm_link *link)
{
	link->busy = true;
	link->scheduled = true;
	heat(link);
}

/* Returns false if the link has work. One with no hello yet is woken by its socket. */
static bool cool(struct weft_shm_link *link)
{
	bool trims = link->spill.touched > SPILL_KEPT;

	/* See weft_shm_notify() for the other half. */
	if (link->in)
		atomic_store(&link->in->armed,
			     WEFT_SHM_WANTS_NEWS |
				     (link->blocked || trims ? WEFT_SHM_WANTS_ROOM : 0) |
				     (link->shm->bell_suspect ? WEFT_SHM_WANTS_WAKE : 0));
	if (trims)
		weft_shm_trim_spill(link);
	if (weft_shm_link_has_work(link)) {
		if (link->in)
			atomic_store_explicit(&link->in->armed, 0, memory_order_relaxed);
		return false;
	}
	if (weft_shm_polls(link->shm))
		link->shm->cooled |= UINT64_C(1) << link->group;
	link->hot = false;
	weft_list_move(&link->shm->cold[link->group], &link->in_set);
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

static void heat_callers(struct weft_shm *shm, uint64_t rung)
{
	for (; rung; rung &= rung - 1) {
		weft_list_each (node, &shm->cold[__builtin_ctzll(rung)]) {
			struct weft_shm_link *link = link_in_set(node);

			if (link->in && (!atomic_load(&link->in->armed) ||
					 (weft_shm_polls(shm) && weft_shm_has_cell_to_read(link))))
				heat(link);
		}
	}
}

void weft_shm_ring_bell(struct weft_shm_link *link)
{
	uint32_t interests = atomic_exchange(&link->out->armed, 0);

	if (!link->peer_commons) {
		weft_shm_socket_say(weft_shm_main_socket(link), WEFT_SHM_NUDGE);
		return;
	}
	struct weft_shm_bell *bell = &link->peer_commons->bell;

	/* The reader sets `sleeping` and then reads `rung`, so one of us sees the other. */
	atomic_fetch_or(&bell->rung, UINT64_C(1) << link->peer_group);
	if (atomic_load(&bell->sleeping) || (interests & WEFT_SHM_WANTS_WAKE))
		weft_wake_through(link->peer_wake_fd);
}

static WEFT_NOINLINE void answer_bell(struct weft_shm *shm)
{
	heat_callers(shm, atomic_exchange(&shm->bell->rung, 0));
}

/* Any peer can clear another's bit in the bell, so check each group in turn even without it. */
static WEFT_NOINLINE int patrol(struct weft_shm *shm)
{
	heat_callers(shm, shm->bell_suspect
				  ? UINT64_MAX
				  : shm->cooled | UINT64_C(1)
							  << shm->patrols++ % WEFT_SHM_BELL_GROUPS);
	shm->cooled = 0;
	return 0;
}

static void review_bell(struct weft_alarm *alarm)
{
	heat_callers(weft_container_of(alarm, struct weft_shm, bell_review), UINT64_MAX);
}

void weft_shm_review_bell(struct weft_shm *shm, int status)
{
	uint64_t links = shm->transport.endpoint->links;

	if (links <= LINKS_REVIEWED_AT_ONCE) {
		weft_alarm_stop(&shm->reactor->scheduler, &shm->bell_review);
		review_bell(&shm->bell_review);
	} else if (!shm->bell_review.place) {
		weft_alarm_start(&shm->reactor->scheduler, &shm->bell_review,
				 links * REVIEW_DELAY_PER_LINK);
	}
	if (status != -EPROTO || shm->bell_suspect)
		return;
	shm->bell_suspect = true;
	/* So that each is armed afresh. */
	for (int group = 0; group < WEFT_SHM_BELL_GROUPS; group++)
		weft_list_each (node, &shm->cold[group])
			heat(link_in_set(node));
}

WEFT_INLINE uint64_t word_of(const struct weft_shm_cell *cell)
{
	/* Pairs with weft_shm_publish(). */
	return atomic_load_explicit(&cell->word, memory_order_acquire);
}

/* One comparison: is the cell published, inline, and with these flags? */
WEFT_INLINE bool is_inline(uint64_t word, uint32_t position, uint8_t flags, uint8_t optional)
{
	uint64_t mask = WEFT_SHM_WORD(UINT32_MAX - 1, 0xff, 0xff & ~optional, 0);

	return likely((word & mask) == WEFT_SHM_WORD(position, WEFT_SHM_INLINE, flags, 0)) &&
	       likely(WEFT_SHM_WORD_SECOND(word) <= WEFT_SHM_INLINE_MAX);
}

WEFT_INLINE bool is_plain(uint64_t word, uint32_t position)
{
	return is_inline(word, position, 0, WEFT_PLAIN_FLAGS);
}

WEFT_INLINE void move_to(struct weft_shm_link *link, uint32_t head)
{
	link->rx_head = head;
	link->rx_cell = &link->in->cells[head % WEFT_SHM_CELLS];
	if (unlikely(head - link->rx_head_published >= WEFT_SHM_PUBLISH_CELLS))
		weft_shm_publish_consumed(link);
}

/* Inline messages that meet their receives in order, with no call for any of them. */
WEFT_INLINE int take_plain_run(struct weft_shm_link *link, uint32_t limit, bool direct)
{
	struct weft_rx_run run = weft_rx_run_begin(link->base.peer);
	struct weft_shm_cell *cells = link->in->cells;
	uint32_t start = link->rx_head, head = start, end = start + limit;

	do {
		struct weft_shm_cell *cell = &cells[head % WEFT_SHM_CELLS];
		uint64_t word = word_of(cell);
		void *buffer;

		if (!is_plain(word, head))
			break;
		struct weft_header header = weft_shm_inline_header(cell, word);

		if (!weft_rx_run_take(&run, direct, &header, WEFT_SHM_INLINE_NAME, &buffer))
			break;
		weft_shm_inline_copy(buffer, cell->payload, header.length);
	} while (++head != end);
	if (unlikely(head == start))
		return 0;
	weft_rx_run_end(&run, direct, head - start, weft_shm_inline_tally(run.peer));
	/* Returning credit can find the link broken, which ends the reading. */
	if (likely(link->rx_cell == &cells[start % WEFT_SHM_CELLS]))
		move_to(link, head);
	return (int)(head - start);
}

WEFT_INLINE bool has_cell(const struct weft_shm_link *link)
{
	return WEFT_SHM_WORD_IS_AT(word_of(link->rx_cell), link->rx_head);
}

/* Any cell, through the table. */
static WEFT_NOINLINE int take_one(struct weft_shm_link *link)
{
	struct weft_shm_cell *cell = link->rx_cell;

	/* Anything that answers the peer can find it broken, which ends the reading. */
	if (!has_cell(link) || !weft_shm_take_cell(link, cell, word_of(cell)) ||
	    link->rx_cell != cell)
		return 0;
	move_to(link, link->rx_head + 1);
	if (link->rx_data - link->rx_data_published >= WEFT_SHM_PUBLISH_DATA)
		weft_shm_publish_consumed(link);
	return 1;
}

/* Inline active messages that have handlers. One of those may do anything but take a turn. */
static WEFT_NOINLINE int take_active_run(struct weft_shm_link *link, uint32_t limit)
{
	struct weft_peer *peer = link->base.peer;
	uint32_t count = 0;

	for (; count < limit && likely(!peer->endpoint->closing); count++) {
		struct weft_shm_cell *cell = link->rx_cell;
		uint64_t word = word_of(cell);

		if (!is_inline(word, link->rx_head, WEFT_ACTIVE, WEFT_IMM))
			break;
		struct weft_header header = weft_shm_inline_header(cell, word);

		if (unlikely(header.tag >= WEFT_ACTIVE_IDS) ||
		    !weft_rx_run_handler(peer, &header, cell->payload, WEFT_SHM_INLINE_NAME))
			break;
		weft_flow_add(&weft_shm_inline_tally(peer)->received, 1, header.length);
		if (unlikely(link->rx_cell != cell))
			break;
		move_to(link, link->rx_head + 1);
	}
	return likely(count) ? (int)count : take_one(link);
}

static WEFT_NOINLINE int take_queued_run(struct weft_shm_link *link, uint32_t limit)
{
	int count = take_plain_run(link, limit, false);

	if (likely(count))
		return count;
	/* Where one plain message misses the oldest receive, those behind it are likely to. */
	while ((uint32_t)count < limit && is_plain(word_of(link->rx_cell), link->rx_head) &&
	       take_one(link))
		count++;
	return count;
}

WEFT_INLINE int take_some_inline(struct weft_shm_link *link, uint32_t limit)
{
	uint64_t word = word_of(link->rx_cell);

	if (unlikely(!is_plain(word, link->rx_head)))
		return WEFT_SHM_WORD_FIRST(word) & WEFT_ACTIVE ? take_active_run(link, limit)
							       : take_one(link);
	size_t room = weft_rx_direct_room(link->base.peer->endpoint);
	int count = room ? take_plain_run(link, (uint32_t)weft_min(limit, room), true) : 0;

	return likely(count) ? count : take_queued_run(link, limit);
}

static WEFT_NOINLINE int take_some(struct weft_shm_link *link, int limit)
{
	return take_some_inline(link, (uint32_t)limit);
}

WEFT_INLINE int pause_reading(struct weft_shm_link *link, int count)
{
	if (link->rx_data != link->rx_data_published)
		weft_shm_publish_consumed(link);
	return count;
}

int weft_shm_read_cells(struct weft_shm_link *link, int limit)
{
	int count = 0;

	for (int taken = 1; taken && count < limit && has_cell(link); count += taken)
		taken = take_some(link, limit - count);
	return pause_reading(link, count);
}

/*
 * After a quiet spell the first message goes up alone. Looking for a second one would put a cache
 * miss between it and the application.
 */
static WEFT_NOINLINE int take_first(struct weft_shm_link *link)
{
	link->streak = true;
	return pause_reading(link, take_some_inline(link, 1));
}

WEFT_INLINE int poll_link(struct weft_shm_link *link)
{
	int work = 0;

	if (has_cell(link))
		work = link->streak ? weft_shm_read_cells(link, CELLS_PER_TURN) : take_first(link);
	link->streak = work;
	if (unlikely(link->busy))
		work += weft_shm_link_work(link);
	return work;
}

static WEFT_NOINLINE int poll_all(struct weft_shm *shm)
{
	int work = 0;

	if (unlikely(atomic_load_explicit(&shm->bell->rung, memory_order_relaxed)))
		answer_bell(shm);
	weft_list_each (node, &shm->hot)
		work += poll_link(link_in_set(node));
	if (unlikely(++shm->polls % POLLS_PER_SWEEP == 0)) {
		patrol(shm);
		cool_idle_links(shm);
	}
	return work;
}

/* Waiting for one quiet peer is where latency counts most, so that case saves no registers. */
static int shm_poll(struct weft_source *source)
{
	struct weft_shm *shm = shm_of_source(source);
	struct weft_list *only = shm->hot.next;

	if (unlikely(only == &shm->hot || only->next != &shm->hot) ||
	    unlikely(atomic_load_explicit(&shm->bell->rung, memory_order_relaxed)))
		return poll_all(shm);
	struct weft_shm_link *link = link_in_set(only);

	if (unlikely(link->busy | link->streak))
		return poll_all(shm);
	if (has_cell(link))
		return take_first(link);
	return unlikely(++shm->polls % POLLS_PER_SWEEP == 0) ? patrol(shm) : 0;
}

static bool shm_arm(struct weft_source *source)
{
	struct weft_shm *shm = shm_of_source(source);

	patrol(shm);
	weft_list_each (node, &shm->hot)
		if (!cool(link_in_set(node)))
			return false;
	if (weft_shm_polls(shm) && !shm->bell_review.place)
		weft_alarm_start(&shm->reactor->scheduler, &shm->bell_review, POLLING_SLEEP_MAX);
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
	weft_alarm_init(&shm->bell_review, review_bell);
	weft_list_init(&shm->hot);
	for (int group = 0; group < WEFT_SHM_BELL_GROUPS; group++)
		weft_list_init(&shm->cold[group]);
}
