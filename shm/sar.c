/*
 * The sar protocol: once the receiver asks, the sender copies chunks into the data ring while the
 * receiver copies them out. Other messages pass between the chunks.
 */
#include "shm/ring.h"

#define CHUNK (32 * WEFT_KIB)
/* Chunks leave this much of the data ring to other messages. */
#define SPARE (WEFT_ACTIVE_MAX + WEFT_SHM_EAGER_MAX)

_Static_assert(WEFT_SHM_PUBLISH_DATA + WEFT_SHM_DATA_GAP + 2 * CHUNK + SPARE <= WEFT_SHM_DATA_SIZE,
	       "a blocked transfer is always released");

static size_t sar_push(struct weft_shm_link *link, struct weft_op *op)
{
	struct weft_header chunk = {.length = weft_min(op->done.length - op->offset, CHUNK)};
	void *data;

	if (!weft_shm_find_data(link, chunk.length, SPARE, &data))
		return 0;
	weft_shm_fill(&link->filler, data, weft_op_iov(op), op->offset, chunk.length);
	weft_shm_publish_header(link, &chunk, WEFT_SHM_CHUNK, (uint8_t)op->handle);
	op->offset += chunk.length;
	if (op->offset == op->done.length)
		weft_list_detach(&op->link);
	return chunk.length;
}

void weft_shm_sar_take_over(struct weft_shm_link *link, struct weft_op *op)
{
	op->protocol = &weft_shm_sar.base;
	op->offset = 0;
	if (op->done.length)
		weft_shm_request(link, op, WEFT_SHM_SAR);
	else
		weft_shm_fetch_end(link, op, 0);
}

static void sar_fetch(struct weft_link *link, struct weft_op *op)
{
	weft_shm_fetch_begin(weft_shm_link_of(link), op);
	weft_shm_sar_take_over(weft_shm_link_of(link), op);
}

int weft_shm_take_chunk(struct weft_shm_link *link, struct weft_shm_cell *cell, uint64_t word)
{
	uint8_t slot = WEFT_SHM_WORD_SECOND(word);
	size_t length = cell->length;
	uint32_t end;
	void *data = weft_shm_data_of(link, cell, length, &end);

	if (!data)
		return -EPROTO;
	/* With no receiver, the chunk is of a transfer that we have cancelled. */
	struct weft_op *op = slot < WEFT_SHM_COMMANDS ? link->lending.receivers[slot] : NULL;

	if (op) {
		if (op->protocol != &weft_shm_sar.base || length > op->done.length - op->offset)
			return weft_fail(-EPROTO, "it sent a chunk that was not asked for");
		weft_iov_scatter(weft_op_iov(op), op->offset, data, length);
		op->offset += length;
		if (op->offset == op->done.length)
			weft_shm_fetch_end(link, op, 0);
	}
	weft_shm_release_data(link, end);
	return 0;
}

static void sar_cancel(struct weft_link *link, struct weft_op *op, int status)
{
	weft_shm_fetch_end(weft_shm_link_of(link), op, status);
}

const struct weft_shm_protocol weft_shm_sar = {
	.base.name = "shm-sar",
	.base.tally = WEFT_SHM_SAR,
	.base.tx.cancel = weft_shm_withdraw,
	.base.rx = {sar_fetch, sar_cancel, weft_shm_decline, weft_shm_withdrawn},
	.tx.advance = sar_push,
	.rx.take = weft_shm_borrow,
};
