/* Finding room for payloads, and taking it back from readers that are slow. */
#include "shm/bulk.h"

#include <sys/mman.h>

/* Between payloads, so that the reader's hardware prefetch does not take the next one's lines. */
#define GAP 1024
#define SHORT_LAP (384 * WEFT_KIB)
#define OWNED_AT_ONCE (8 * WEFT_CACHE_LINE)
/* Chunks leave this much of a link's window to other messages. */
#define SPARE (WEFT_ACTIVE_MAX + WEFT_SHM_EAGER_MAX)
/* While the pool is full, a link with this much unread waits for its own reader. */
#define CROWDED_WINDOW (32 * WEFT_KIB)

_Static_assert(SPARE + WEFT_SHM_CHUNK_MAX <= WEFT_SHM_WINDOW, "an idle link has room for anything");

void weft_shm_bulk_init(struct weft_shm_bulk *bulk, struct weft_shm_commons *commons)
{
	*bulk = (struct weft_shm_bulk){.pool = commons->pool, .limit = WEFT_SHM_POOL_SIZE};
	weft_list_init(&bulk->holders);
}

/* The gap before a payload at @head, which must not wrap. */
static uint32_t gap_before(uint32_t head, uint32_t size)
{
	uint32_t to_end = -head % WEFT_SHM_POOL_SIZE;

	return GAP + size > to_end ? to_end : GAP;
}

/* What a payload takes of the pool, with its gap. */
static uint32_t span_of(const struct weft_shm_bulk *bulk, uint32_t size)
{
	return gap_before(bulk->head, size) + size;
}

static bool has_free(const struct weft_shm_bulk *bulk, uint32_t span)
{
	return bulk->limit - bulk->head >= span;
}

static uint32_t take_spill(struct weft_shm_link *link, uint32_t size, uint32_t cell)
{
	struct weft_shm_spill *spill = &link->spill;

	/* A reader does not say at once that it has taken an empty one. */
	if (size && (!spill->used || (int32_t)(cell - spill->last_cell) > 0))
		spill->last_cell = cell;
	spill->used += size;
	spill->touched = (uint32_t)weft_max(spill->touched, spill->used);
	return spill->used - size;
}

/*
 * Moves *@cell on to the next one whose payload is in the pool. The reader can write the cells, and
 * by doing so spoils only its own messages.
 */
static bool find_pooled(const struct weft_shm_link *link, uint32_t *cell, struct iovec *payload)
{
	if (link->tx_head - *cell > WEFT_SHM_CELLS)
		return false;
	for (; *cell != link->tx_head; ++*cell) {
		const struct weft_shm_cell *at = &link->out->cells[*cell % WEFT_SHM_CELLS];
		uint8_t kind = WEFT_SHM_WORD_KIND(atomic_load(&at->word));
		uint32_t offset = atomic_load(&at->place) ^ WEFT_SHM_IN_POOL;
		size_t length = at->length;

		if (weft_shm_has_payload(kind) && length &&
		    weft_within(WEFT_SHM_POOL_SIZE, offset, length)) {
			*payload = (struct iovec){link->shm->bulk.pool + offset, length};
			return true;
		}
	}
	return false;
}

void weft_shm_bulk_evict(struct weft_shm_link *link)
{
	struct iovec payload;

	if (weft_list_empty(&link->in_holders))
		return;
	weft_list_detach(&link->in_holders);
	weft_shm_refresh(link);
	for (uint32_t cell = link->cells_read; find_pooled(link, &cell, &payload); cell++) {
		uint32_t size = weft_shm_payload_size(payload.iov_len);

		if (size > WEFT_SHM_WINDOW - link->spill.used)
			break;
		uint32_t offset = take_spill(link, size, cell);

		memcpy(link->out->spill + offset, payload.iov_base, payload.iov_len);
		atomic_store_explicit(&link->out->cells[cell % WEFT_SHM_CELLS].place, offset,
				      memory_order_release);
	}
	/* Pairs with weft_shm_payload_moved(): who sees a later payload sees the new place. */
	weft_store_load_fence();
}

static uint32_t unread(const struct weft_shm_link *link)
{
	return link->data_head - link->data_read;
}

/* Moves the limit up to the oldest unread payload. Returns how much the readers have left. */
static size_t review(struct weft_shm_bulk *bulk)
{
	uint32_t room = WEFT_SHM_POOL_SIZE;
	size_t held = 0;

	weft_list_each_entry (struct weft_shm_link, link, &bulk->holders, in_holders) {
		struct iovec oldest;

		weft_shm_refresh(link);
		if (!find_pooled(link, &(uint32_t){link->cells_read}, &oldest)) {
			weft_list_detach(&link->in_holders);
			continue;
		}
		uint32_t offset = (uint32_t)((uint8_t *)oldest.iov_base - bulk->pool);

		room = (uint32_t)weft_min(room, (offset - bulk->head) % WEFT_SHM_POOL_SIZE);
		held += unread(link);
	}
	if (room > bulk->limit - bulk->head) {
		bulk->limit = bulk->head + room;
		bulk->diverted = 0;
	}
	return held;
}

/*
 * Readers that are merely busy will free the pool at no cost, so at first payloads go round it.
 * Once that has cost as much as an eviction would, the readers are evicted.
 */
static bool make_room(struct weft_shm_bulk *bulk, uint32_t span)
{
	size_t held = review(bulk);

	if (!has_free(bulk, span) && bulk->diverted + span >= held) {
		weft_list_each_entry (struct weft_shm_link, link, &bulk->holders, in_holders) {
			weft_shm_bulk_evict(link);
			/* So that it watches for the moment to trim its spill area. */
			weft_shm_link_schedule(link);
		}
		review(bulk);
	}
	return has_free(bulk, span);
}

static bool peer_has_pool(struct weft_shm_link *link)
{
	if (unlikely(!link->peer_has_pool))
		link->peer_has_pool = atomic_load(&link->out->reader_has_pool);
	return link->peer_has_pool;
}

void weft_shm_trim_spill(struct weft_shm_link *link)
{
	if (!link->spill.touched || !weft_shm_refresh(link) || link->spill.used)
		return;
	madvise(link->out->spill, link->spill.touched, MADV_REMOVE);
	link->spill.touched = 0;
}

WEFT_INLINE uint32_t take_pool(struct weft_shm_link *link, uint32_t size)
{
	struct weft_shm_bulk *bulk = &link->shm->bulk;
	uint32_t start = bulk->head + gap_before(bulk->head, size);

	bulk->head = start + size;
	weft_list_append_once(&bulk->holders, &link->in_holders);
	return WEFT_SHM_IN_POOL | start % WEFT_SHM_POOL_SIZE;
}

static WEFT_NOINLINE bool find_place(struct weft_shm_link *link, uint32_t size, uint32_t spare,
				     uint32_t *place)
{
	struct weft_shm_bulk *bulk = &link->shm->bulk;

	if (!weft_shm_refresh(link))
		return false;
	uint32_t span = span_of(bulk, size);
	bool pooled = peer_has_pool(link) && (has_free(bulk, span) || make_room(bulk, span));

	if (link->data_limit - link->data_head < size + spare) {
		/* The pool comes with the bell, which may have had to stay behind. */
		if (!link->peer_has_pool && !link->blocked)
			weft_shm_offer_bell(link);
		return false;
	}
	if (pooled) {
		weft_shm_trim_spill(link);
		*place = take_pool(link, size);
		return true;
	}
	if (link->peer_has_pool) {
		bool waits = unread(link) >= CROWDED_WINDOW;

		bulk->diverted += waits && link->blocked ? 0 : size;
		if (waits)
			return false;
	}
	*place = take_spill(link, size, link->tx_head);
	return true;
}

static bool is_lap_due(const struct weft_shm_link *link, size_t payload)
{
	const struct weft_shm *shm = link->shm;

	return unlikely(shm->bulk.head - shm->bulk.looked_back >= SHORT_LAP) &&
	       payload < shm->tuning.short_lap_below;
}

/* Returns to the pool's start, if the readers have left most of a short lap there, and @span. */
static WEFT_NOINLINE void end_short_lap(struct weft_shm_bulk *bulk, size_t span)
{
	uint32_t to_end = -bulk->head % WEFT_SHM_POOL_SIZE;

	review(bulk);
	if (has_free(bulk, to_end + (uint32_t)weft_max(SHORT_LAP * 3 / 4, span)))
		bulk->head += to_end;
	bulk->looked_back = bulk->head;
}

bool weft_shm_put(struct weft_shm_link *link, enum weft_shm_kind kind,
		  const struct weft_header *header, struct weft_iov from, size_t offset)
{
	struct weft_shm_bulk *bulk = &link->shm->bulk;
	uint32_t size = weft_shm_payload_size(header->length), place;
	uint32_t spare = kind == WEFT_SHM_INJECT ? 0 : SPARE;

	if (!weft_shm_find_cell(link))
		return false;
	if (likely(link->peer_has_pool && !link->spill.touched &&
		   has_free(bulk, span_of(bulk, size)) &&
		   link->data_limit - link->data_head >= size + spare)) {
		place = take_pool(link, size);
	} else if (!find_place(link, size, spare, &place)) {
		weft_shm_block(link);
		return false;
	}
	link->data_head += size;
	if (likely(place & WEFT_SHM_IN_POOL))
		weft_shm_fill(&bulk->filler, bulk->pool, place ^ WEFT_SHM_IN_POOL, from, offset,
			      header->length);
	else
		weft_iov_gather(link->out->spill + place, from, offset, header->length);
	atomic_store_explicit(&weft_shm_next_cell(link)->place, place, memory_order_relaxed);
	weft_shm_publish_header(link, header, kind, 0, 0);
	/* A push has been promised its room. */
	if (kind != WEFT_SHM_PUSHED && is_lap_due(link, size))
		end_short_lap(bulk, 0);
	return true;
}

static bool link_has_room(const struct weft_shm_link *link, uint32_t cells, uint32_t size)
{
	return link->tx_limit - link->tx_head >= cells &&
	       link->data_limit - link->data_head >= size;
}

bool weft_shm_bulk_find_room(struct weft_shm_link *link, size_t length)
{
	struct weft_shm_bulk *bulk = &link->shm->bulk;
	uint32_t chunks = (uint32_t)(length / weft_shm_chunk_size(length)) + 1;
	uint32_t size = weft_shm_payload_size(length) + SPARE;
	/* One chunk's room may be lost where the ring wraps. */
	uint32_t span = (chunks + 1) * ((uint32_t)weft_shm_chunk_size(length) + GAP);

	if (!peer_has_pool(link))
		return false;
	if (!link_has_room(link, chunks + 1, size))
		weft_shm_refresh(link);
	if (!link_has_room(link, chunks + 1, size))
		return false;
	if (is_lap_due(link, length))
		end_short_lap(bulk, span);
	if (has_free(bulk, span) || make_room(bulk, span))
		return true;
	bulk->diverted += (uint32_t)length;
	return false;
}

/* It stores, since a prefetch does not take a line that is shared. */
void weft_shm_bulk_own_next(struct weft_shm_bulk *bulk, size_t length, size_t total)
{
	uint32_t size = weft_shm_payload_size(length), head = bulk->head;
	volatile uint8_t *pool = bulk->pool;

	if (!size || bulk->owned - head - 1 < WEFT_SHM_POOL_SIZE)
		return;
	/* A fence waits for several lines no longer than for one. */
	for (uint32_t bytes = 0; bytes < weft_max(total, OWNED_AT_ONCE); bytes += size) {
		uint32_t start = head + gap_before(head, size), place = start % WEFT_SHM_POOL_SIZE;

		if (bulk->limit - head < start - head + size ||
		    !weft_shm_fill_is_cached(&bulk->filler, place, length))
			break;
		for (uint32_t at = 0; at < size; at += WEFT_CACHE_LINE)
			pool[place + at] = 0;
		head = start + size;
	}
	bulk->owned = head;
}
