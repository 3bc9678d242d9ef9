/*
 * RMA by messages moves 32 KiB chunks, and a call to the GPU's driver costs more than copying one.
 * So chunks that follow each other in GPU memory share a copy. As in Nagle's algorithm, a chunk
 * waits for others only while an earlier copy of its owner is under way.
 */
#ifndef WEFT_CORE_BUNDLE_H
#define WEFT_CORE_BUNDLE_H

#include "core/copy.h"

/*
 * weft_copy_start() between a GPU and one host buffer. While the owner has such copies, it starts
 * no others. Each still has its own hook, and is abandoned as usual.
 */
void weft_bundle_start(const struct weft_copy *model);

#endif
