/*
 * The process's memory from weft_mem_alloc(). It is the only memory whose freeing weft sees, and so
 * the only host memory for which a transport may keep a handle or a registration.
 */
#ifndef WEFT_MEM_ALLOCATIONS_H
#define WEFT_MEM_ALLOCATIONS_H

#include "core/scheduler.h"

/* An allocation has whole granules of the address space to itself. */
#define WEFT_GRANULE (2 * WEFT_MIB)

/* One large block, or a slab of small ones. */
struct weft_allocation {
	char *base;
	size_t size;
	uint64_t generation; /* Differs from that of all earlier ones at this address. */
	uint64_t place;      /* Its offset in the heap's file, or the ordinal of its device. */
};

/* Takes no lock. Returns NULL unless all the bytes, which nobody is freeing, lie in one. */
struct weft_allocation *weft_allocation_find(const void *start, size_t length);
/* Any thread, at any time. */
bool weft_allocation_lives(const void *base, uint64_t generation);
/* Something is about to be cached for the allocation at @base, so watchers must hear of its end. */
void weft_allocation_remember(const void *base);

struct weft_allocation_watcher {
	/* Runs on the reactor's thread, to drop what is kept for allocations that have gone. */
	struct weft_watcher base;
	struct weft_list link;
	struct weft_scheduler *scheduler; /* NULL while it is not watching. */
};

/* Both are harmless when repeated. The watcher starts as zeros, with its hook set. */
void weft_allocations_watch(struct weft_allocation_watcher *watcher,
			    struct weft_scheduler *scheduler);
void weft_allocations_unwatch(struct weft_allocation_watcher *watcher);

/* For the allocator, which holds the lock around the others. */
void weft_allocations_lock(void);
void weft_allocations_unlock(void);
/* Sets the generation. */
int weft_allocation_add(struct weft_allocation *allocation);
void weft_allocation_remove(struct weft_allocation *allocation);
/* In a forked child, whose reactors are not its own. */
void weft_allocations_forget_watchers(void);

#endif
