/* The memory behind weft_mem_alloc(): pieces of one sparse memfd, which local peers can map. */
#ifndef WEFT_MEM_HEAP_H
#define WEFT_MEM_HEAP_H

#include <stdbool.h>
#include <sys/uio.h>

/* Any thread. */
int weft_heap_alloc(size_t size, void **out);
int weft_heap_free(void *memory);
/* Valid from the first allocation on. */
int weft_heap_fd(void);
/*
 * Leaves the pages of @bytes to a reader, for good. Returns whether the process can no longer
 * change them. That needs @may_remap: no peer or NIC is reaching the allocation.
 */
bool weft_heap_abandon(struct iovec bytes, bool may_remap);

#endif
