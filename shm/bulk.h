/*
 * Where payloads travel. An endpoint has one bulk pool for all its peers: a ring that they map
 * read-only. A link has a spill area besides, whose pages exist only while they are needed. It
 * takes payloads until the peer has mapped the pool, and those that a slow reader has left in the
 * way. So no reader can hold the pool for long, and none has to be trusted.
 */
#ifndef WEFT_SHM_BULK_H
#define WEFT_SHM_BULK_H

#include "shm/ring.h"

#define WEFT_SHM_CHUNK_MAX (32 * WEFT_KIB)
/* Two processes that exchange do best if each writes, and then reads, in long runs. */
#define WEFT_SHM_BYTES_PER_ADVANCE (512 * WEFT_KIB)

/* The pieces of a large message. Its reader waits for the first, so a shorter one has shorter. */
static inline size_t weft_shm_chunk_size(size_t length)
{
	return length <= 256 * WEFT_KIB ? 8 * WEFT_KIB : WEFT_SHM_CHUNK_MAX;
}

/* shm/bulk.c: the sender's side. */

void weft_shm_bulk_init(struct weft_shm_bulk *bulk, struct weft_shm_commons *commons);
/*
 * Sends a cell of @kind, with header->length bytes of @from as its payload. Returns false, and sees
 * to it that the link is resumed, if there is no room. Chunks leave some to other messages.
 */
bool weft_shm_put(struct weft_shm_link *link, enum weft_shm_kind kind,
		  const struct weft_header *header, struct weft_iov from, size_t offset);
/* Returns whether a cell, and chunks of @length bytes in all behind it, can now be put at once. */
bool weft_shm_bulk_find_room(struct weft_shm_link *link, size_t length);
/*
 * Takes the lines of the next payloads, each of @length and @total in all, from their last reader
 * while this message is on its way. That cuts the latency of the next one.
 */
void weft_shm_bulk_own_next(struct weft_shm_bulk *bulk, size_t length, size_t total);
/* Moves what the peer has not read out of the pool. */
void weft_shm_bulk_evict(struct weft_shm_link *link);
/* Gives the pages of the spill area back, if the peer has read all of it. */
void weft_shm_trim_spill(struct weft_shm_link *link);

/* shm/payload.c: the reader's side. */

struct weft_shm_payload {
	const struct weft_shm_cell *cell;
	uint32_t place;
	size_t length;
	const void *start;
};

/* Returns -EPROTO unless @length bytes are where @cell says. */
int weft_shm_payload_find(struct weft_shm_link *link, const struct weft_shm_cell *cell,
			  size_t length, struct weft_shm_payload *payload);
/* Follows a copy from payload->start. If the payload has moved, the copy must be made again. */
bool weft_shm_payload_moved(struct weft_shm_link *link, struct weft_shm_payload *payload);
/* The payload where it stays put and may be written, until the next cell is taken. */
void *weft_shm_payload_view(struct weft_shm_link *link, struct weft_shm_payload *payload);
/* Takes a chunk for the receive @op, which has room for it, or drops it if that is NULL. */
void weft_shm_take_chunk(struct weft_shm_link *link, struct weft_shm_payload *payload,
			 struct weft_op *op);

static inline uint32_t weft_shm_payload_size(size_t length)
{
	return (uint32_t)weft_round_up(length, WEFT_CACHE_LINE);
}

#endif
