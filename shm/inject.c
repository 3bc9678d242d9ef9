/* The inject protocol: the payload goes through the data ring, and the sender is done at once. */
#include "core/receive.h"
#include "shm/shm.h"

#define PREFETCHED 1024

WEFT_INLINE bool inject_put(struct weft_link *base, const struct weft_header *header,
			    struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);
	void *data;

	if (!weft_shm_find_data(link, header->length, 0, &data))
		return false;
	/* Claiming the next cache lines early pays while an answer is awaited, not in a burst. */
	bool burst =
		header->length >= WEFT_SHM_FILL_MIN && link->rx_head == link->rx_head_at_inject;

	link->rx_head_at_inject = link->rx_head;
	if (burst)
		weft_shm_fill(&link->filler, data, payload, 0, header->length);
	else
		weft_iov_gather(data, payload, 0, header->length);
	weft_shm_publish_header(link, header, WEFT_SHM_INJECT, 0, 0);
	if (!burst)
		weft_shm_own_next_data(link, header->length);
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
	uint32_t end;
	void *data = weft_shm_data_of(link, cell, header.length, &end), *buffer;
	int err = 0;

	if (!data)
		return -EPROTO;
	/* The first lines travel while the message is being matched. */
	for (size_t at = 0; at < weft_min(header.length, PREFETCHED); at += WEFT_CACHE_LINE)
		__builtin_prefetch((char *)data + at);
	if (likely(header.length <= WEFT_SHM_EAGER_MAX) &&
	    weft_rx_take_plain(link->base.peer, &header, &weft_shm_inject, &buffer))
		weft_copy_any(buffer, data, header.length);
	else
		err = weft_rx_eager(link->base.peer, &header, data, &weft_shm_inject);
	if (!err)
		weft_shm_release_data(link, end);
	return err;
}

const struct weft_protocol weft_shm_inject = {
	.name = WEFT_SHM_INJECT_NAME,
	.tally = WEFT_TALLY(WEFT_SHM_INJECT),
	.tx.inject = inject_put,
	.rx.take = inject_take,
};
