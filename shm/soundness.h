#ifndef WEFT_SHM_SOUNDNESS_H
#define WEFT_SHM_SOUNDNESS_H

#include "core/base/iov.h"

/*
 * Could the CPU read these bytes, or write them? The second may change some. One asks the kernel
 * about each page, and the other about the first and last byte of each buffer alone.
 */
bool weft_shm_pages_are_sound(struct weft_iov iov, size_t offset, size_t length, bool writing);
bool weft_shm_ends_are_sound(struct weft_iov iov, size_t length, bool writing);

#endif
