/* The inject protocol: the payload goes through the bulk pool, and the sender is done at once. */
#include "core/receive.h"
#include "shm/bulk.h"
#include "shm/shm.h"

#define PREFETCHED 1024
#define OWNED_IN_BURSTS_BELOW (4 * WEFT_KIB)

WEFT_INLINE bool inject_put(struct weft_link *base, const struct weft_header *header,
			    struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	if (!weft_shm_put(link, WEFT_SHM_INJECT, header, payload, 0))
		return false;
	/* Claiming the next cache lines early pays while an answer is awaited, not in a burst. */
	if (header->length < OWNED_IN_BURSTS_BELOW || link->rx_head != link->rx_head_at_inject)
		weft_shm_bulk_own_next(&link->shm->bulk, header->length, header->length);
	link->rx_head_at_inject = link->rx_head;
	return true;
}

bool weft_shm_send_medium(struct weft_peer *peer, const struct weft_header *header,
			  const void *payload)
{
	uint32_t cost = weft_shm_cost(header);

	if (!weft_shm_is_open(peer, cost) ||
	    !inject_put(peer->open, header,
			(struct weft_iov){&(struct iovec){(void *)payload, header->length}, 1}))
		return false;
	peer->credit -= cost;
	weft_count_sent(peer, &weft_shm_inject, header->length);
	return true;
}

static int inject_take(struct weft_link *base, void *frame)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	const struct weft_shm_cell *cell = ((struct weft_shm_frame *)frame)->cell;
	struct weft_header header = weft_shm_read_header(cell);
	struct weft_shm_payload payload;
	int err = weft_shm_payload_find(link, cell, header.length, &payload);
	void *buffer;

	if (err)
		return err;
	/* The first lines travel while the message is being matched. */
	for (size_t at = 0; at < weft_min(header.length, PREFETCHED); at += WEFT_CACHE_LINE)
		__builtin_prefetch((const char *)payload.start + at);
	if (likely(header.length <= WEFT_SHM_EAGER_MAX) &&
	    weft_rx_take_plain(link->base.peer, &header, &weft_shm_inject, &buffer)) {
		do
			weft_copy_any(buffer, payload.start, header.length);
		while (weft_shm_payload_moved(link, &payload));
	} else {
		err = weft_rx_eager(link->base.peer, &header, weft_shm_payload_view(link, &payload),
				    &weft_shm_inject);
	}
	if (!err)
		link->rx_data += weft_shm_payload_size(header.length);
	return err;
}

const struct weft_protocol weft_shm_inject = {
	.name = WEFT_SHM_INJECT_NAME,
	.tally = WEFT_TALLY(WEFT_SHM_INJECT),
	.tx.inject = inject_put,
	.rx.take = inject_take,
};
