/*
 * Direct frames, for a transport that is a byte stream. Each covers many ranges of a region, and
 * its data goes straight from and into the users' memory. A frame is a prefix and then that data.
 *
 * The transport's `direct` protocol is given a frame as an operation with WEFT_OP_PART. Its
 * header's length is that of the prefix, and transfer.length that of its buffers. One that
 * is to leave is on link->pushing. The core may take it off until send.announced says that it has
 * begun, and replace its buffers by a copy afterwards. send.unreadable makes the rest of it void.
 */
#ifndef WEFT_CORE_RMA_DIRECT_H
#define WEFT_CORE_RMA_DIRECT_H

#include "core/rma/wire.h"

/* The buffers of a frame, with its prefix. */
#define WEFT_DIRECT_IOV_MAX (WEFT_DIRECT_RANGES_MAX + 1)
#define WEFT_DIRECT_PREFIX_MAX                                                                     \
	(sizeof(struct weft_request) + WEFT_DIRECT_RANGES_MAX * sizeof(struct weft_wire_range))

/* A frame that tx.start took has left, or never will. */
void weft_direct_sent(struct weft_op *frame);

/*
 * In progress only. Takes the prefix of a frame with @size bytes of data, and returns what rx.take
 * does. The data goes to *@frame until its rx.cancel is called, or nowhere if that is NULL.
 */
int weft_direct_arriving(struct weft_link *link, const struct weft_header *header,
			 const char *prefix, size_t size, struct weft_op **frame);
/* The frame that was arriving, if any, is over. */
void weft_direct_arrived(struct weft_link *link, int status);

/* For the rest of core/rma. */

/* No frame uses the region's memory afterwards. */
void weft_direct_revoke(struct weft_region *region);
int weft_direct_serve_read(struct weft_peer *peer, const struct weft_header *header,
			   const char *payload);
int weft_direct_take_reply(struct weft_peer *peer, const struct weft_header *header,
			   const struct weft_reply *reply, int status);

#endif
