/*
 * Stripes are further connections of a link, for paths that cap each flow. They carry nothing but
 * the data of large frames, cut into one piece for each. Heads and tails stay on the first
 * connection, so the order of frames is what it is without them.
 */
#ifndef WEFT_TCP_STRIPES_H
#define WEFT_TCP_STRIPES_H

#include "tcp/stream.h"

/* What is still to move of a stripe's share of one frame's data. */
struct weft_tcp_piece {
	size_t offset, left;
};

struct weft_tcp_stripe {
	struct weft_tcp_stream stream; /* Its descriptor is negative until it is connected. */
	struct weft_tcp_piece out, in;
};

struct weft_tcp_stripes {
	unsigned count;
	uint8_t connected; /* A bit for each, as is the next. */
	uint8_t usable;    /* Both sides have them. */
	bool granted;
	struct weft_tcp_stripe at[];
};

/* tcp/stripes.c: agreeing on them. */

/* Counts a frame with @size bytes of data, in either direction, and asks once there are enough. */
void weft_tcp_stripes_consider(struct weft_tcp_link *link, size_t size);
int weft_tcp_stripes_take(struct weft_link *base, void *frame);
/* A stripe's handshake is done. It takes @connection, wanted or not. */
void weft_tcp_link_add_stripe(struct weft_tcp_link *link, unsigned index,
			      struct weft_tcp_connection connection);
/* weft_fail() has recorded why. The link goes on without it. */
void weft_tcp_link_stripe_failed(struct weft_tcp_link *link, unsigned index);
/* One connection has failed. Ends them all, so that neither side waits on the others. */
void weft_tcp_stripes_shut_down(struct weft_tcp_link *link);
void weft_tcp_stripes_free(struct weft_tcp_link *link);

/* tcp/pieces.c: moving data over them. */

/* Returns the stripes that a frame with @size bytes of data is to take, or 0. */
uint8_t weft_tcp_pieces_plan_write(struct weft_tcp_link *link, size_t size);
/* The data is at @offset in @frame. Adds to *@written. False: the kernel refused a buffer. */
bool weft_tcp_pieces_write(struct weft_tcp_link *link, struct weft_iov frame, size_t offset,
			   size_t *written);
/* Is every stripe that has more to write full? */
bool weft_tcp_pieces_are_blocked(const struct weft_tcp_link *link);
/* The data of link->incoming comes on the stripes of @mask. Returns 0 or -EPROTO. */
int weft_tcp_pieces_plan_read(struct weft_tcp_link *link, uint8_t mask);
/* Returns whether anything came. It clears incoming.stripes after the last byte. */
bool weft_tcp_pieces_read(struct weft_tcp_link *link);
void weft_tcp_stripes_watch(struct weft_tcp_link *link);

#endif
