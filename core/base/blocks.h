/* A cache of buffers in power-of-two sizes, so that steady traffic does not allocate. */
#ifndef WEFT_CORE_BASE_BLOCKS_H
#define WEFT_CORE_BASE_BLOCKS_H

#include "core/base/base.h"

/* Room in front of every block's payload, for the struct that describes it. */
#define WEFT_BLOCK_HEADROOM 192
#define WEFT_BLOCK_MAX (256 * WEFT_KIB)
#define WEFT_BLOCK_CLASSES 13 /* Payloads of 64 B to WEFT_BLOCK_MAX. */

struct weft_blocks {
	struct weft_block_class {
		void *first;
		size_t bytes;
	} classes[WEFT_BLOCK_CLASSES];
};

/* The memory that a block with @payload bytes, at most WEFT_BLOCK_MAX, takes. */
size_t weft_block_size(size_t payload);

/* With NULL for @blocks, both go straight to the heap; any thread may do that. */
void *weft_block_get(struct weft_blocks *blocks, size_t payload);
void weft_block_put(struct weft_blocks *blocks, void *block, size_t payload);

void weft_blocks_fini(struct weft_blocks *blocks);

static inline void *weft_block_payload(void *block)
{
	return (char *)block + WEFT_BLOCK_HEADROOM;
}

#endif
