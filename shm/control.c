/* The control frames of a rendezvous. Each is one cell. */
#include "shm/ring.h"

static bool control_put(struct weft_link *base, const struct weft_header *header,
			struct weft_iov payload)
{
	struct weft_shm_link *link = weft_shm_link_of(base);

	(void)payload;
	if (!weft_shm_find_cell(link))
		return false;
	weft_shm_publish_header(link, header, WEFT_SHM_CONTROL, (uint8_t)header->kind, 0);
	return true;
}

static int control_take(struct weft_link *link, void *frame)
{
	const struct weft_shm_frame *at = frame;
	struct weft_header header = weft_shm_read_header(at->cell);

	header.kind = WEFT_SHM_WORD_FIRST(at->word);
	return weft_rendezvous_take(link, &header);
}

const struct weft_protocol weft_shm_control = {
	.name = "shm-control",
	.tx.inject = control_put,
	.rx.take = control_take,
};
