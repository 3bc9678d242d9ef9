/*
 * The process's memory from weft_mem_alloc(). It is the only memory whose freeing weft sees, and so
 * the only host memory for which a transport may keep a handle or a registration.
 */
#ifndef WEFT_MEM_ALLOCATIONS_H
#define WEFT_MEM_ALLOCATIONS_H

#include "core/memory.h"

/* An allocation has whole granules of the address space to itself. */
#define WEFT_GRANULE (2 * WEFT_MIB)

/* One large block, a slab of small ones, or an allocation on a GPU. */
struct weft_allocation {
	char *base;
	size_t size;
	uint64_t generation; /* Differs from that of all earlier ones at this address. */
	uint64_t place;      /* Its offset in the heap's file, or the ordinal of its GPU. */
	const struct weft_memory_kind *kind;
	struct weft_registration *registration; /* NULL if weft will not see it being freed. */
	bool is_private; /* It has been cut off from the heap's file, and is ordinary memory. */
};

/* Takes no lock. Returns NULL unless all the bytes, which nobody is freeing, lie in one. */
struct weft_allocation *weft_allocation_find(const void *start, size_t length);

/* In mem/heap.c. Guards the heap, and the bindings of every allocation's registration. */
void weft_allocations_lock(void);
void weft_allocations_unlock(void);
/* Both need the lock. The first sets the generation, and the second ends the registration. */
int weft_allocation_add(struct weft_allocation *allocation);
void weft_allocation_remove(struct weft_allocation *allocation);
/* With the lock, while there is no allocation and no reactor. */
void weft_allocations_free_table(void);

#endif
