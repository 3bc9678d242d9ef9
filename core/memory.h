/* Kinds of memory, as the core sees them. mem/ has all but the plain one. */
#ifndef WEFT_CORE_MEMORY_H
#define WEFT_CORE_MEMORY_H

#include "core/base/cache.h"

struct weft_allocation;
struct weft_mem_handle;
struct weft_settings;

struct weft_memory_kind {
	bool cpu_access; /* Loads, stores, atomics and system calls reach it. */
	const struct weft_copy_engine *engine;

	/* The rest is for kinds that a local peer can map. Each records why it fails. */

	/* Finds the allocation that holds all the bytes. */
	int (*locate)(const void *start, size_t length, struct weft_allocation *found);
	/* Is an allocation that was located once still there? */
	bool (*lives)(const void *base, uint64_t generation);
	/* Fills in what the handle has besides the allocation's own fields. */
	int (*export)(const struct weft_allocation *allocation, struct weft_mem_handle *handle);
	/* @heap_fd is the owner's heap, or negative. -ENXIO: @device will never reach it. */
	int (*map)(const struct weft_mem_handle *handle, int heap_fd, int device, void **start);
	int (*unmap)(void *start, size_t size, int device);
};

/* Any memory of the process that weft knows no more about. */
extern const struct weft_memory_kind weft_host_memory;

/* A peer's memory in our address space. */
struct weft_view {
	char *start;
	const struct weft_memory_kind *kind;
	struct weft_cache_entry *mapping; /* In use until it is put; or NULL. */
	int gpu_hint;                     /* As in struct weft_copy. */
};

/* What an endpoint keeps about its own memory and its peers'. */
struct weft_memory_caches {
	struct weft_cache mappings, handles;
};

void weft_memory_caches_init(struct weft_memory_caches *caches,
			     const struct weft_settings *settings);
void weft_memory_caches_fini(struct weft_memory_caches *caches);

#endif
