/*
 * What copy_send and copy_receive agree on. Every message is one number.
 *
 *   sender                          receiver
 *     -- TAG_SIZE --------------->  maps a new file of that size, and registers it
 *     <- TAG_KEY -----------------
 *     == RMA writes =============>
 *     -- TAG_CHECKSUM ----------->  deregisters, checks, and gives the file its name
 *     <- TAG_STORED --------------
 *
 * A side that fails says why and exits. The other learns of that from weft, and does the same.
 */
#ifndef EXAMPLES_COPY_H
#define EXAMPLES_COPY_H

#include "must.h"

enum {
	TAG_SIZE,
	TAG_KEY,
	TAG_CHECKSUM,
	TAG_STORED
};

#define CHECKSUM_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a, which catches accidents and not forgeries. */
static inline uint64_t add_to_checksum(uint64_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum = (sum ^ bytes[i]) * UINT64_C(0x100000001b3);
	return sum;
}

static inline void send_number(struct weft_endpoint *endpoint, weft_peer_id peer, uint64_t tag,
			       uint64_t number)
{
	must(weft_send_wait(endpoint, peer, &number, sizeof(number), tag, -1));
}

/* Sets *@peer, which may be WEFT_PEER_ANY, to the sender. */
static inline uint64_t receive_number(struct weft_endpoint *endpoint, weft_peer_id *peer,
				      uint64_t tag)
{
	struct weft_completion done;
	uint64_t number = 0;

	must(weft_recv_wait(endpoint, *peer, &number, sizeof(number), tag, 0, -1, &done));
	*peer = done.peer;
	return number;
}

#endif
