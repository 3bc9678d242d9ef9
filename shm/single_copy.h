/* Copying straight between two processes, and finding out whether that is allowed. */
#ifndef WEFT_SHM_SINGLE_COPY_H
#define WEFT_SHM_SINGLE_COPY_H

#include "shm/slices.h"

/* Applies the ptracer setting to the process. */
void weft_shm_allow_ptracer(const struct weft_endpoint *endpoint);

/* Tries each method on the peer, and tells it the result. */
void weft_shm_probe(struct weft_shm_link *link);
/* The peer's result. Without WEFT_SHM_PROBED, it has none yet. */
uint32_t weft_shm_peer_methods(const struct weft_shm_link *link);

/*
 * Copies slices by one @method, in one call. Returns 0; -EFAULT for a bad buffer on either
 * side; or -EPERM if the method does not work any more, which is remembered.
 */
int weft_shm_single_copy(struct weft_shm_link *link, enum weft_shm_method method,
			 const struct weft_shm_slice *slices, size_t count);

/*
 * The same for two lists that start at their second entry, with a method that the link has.
 * Returns the bytes copied before the first that the kernel refused, or -EPERM.
 */
ssize_t weft_shm_copy_lists(struct weft_shm_link *link, enum weft_shm_method method,
			    struct iovec *ours, size_t our_count, struct iovec *theirs,
			    size_t their_count);

#endif
