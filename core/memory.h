/* Kinds of memory, and registrations. mem/ has every kind but plain host memory. */
#ifndef WEFT_CORE_MEMORY_H
#define WEFT_CORE_MEMORY_H

#include "core/base/cache.h"

struct weft_allocation;
struct weft_mem_handle;

struct weft_memory_kind {
	bool cpu_access; /* Loads, stores, atomics and system calls reach it. */
	bool nic_access; /* A NIC can register it by its address alone. */
	const struct weft_copy_engine *engine; /* Copies it; NULL if the CPU can. */

	/* The rest is for kinds that a local peer can map. Each hook records why it fails. */

	uint8_t id; /* Names the kind in a handle. */
	/* Finds the allocation that holds all the bytes. */
	int (*locate)(const void *start, size_t length, struct weft_allocation *found);
	/* Fills in what the handle has besides the allocation's own fields. */
	int (*export)(const struct weft_allocation *allocation, struct weft_mem_handle *handle);
	/*
	 * @heap_fd is the owner's heap, or negative. -ENXIO: @gpu will never reach it. -EEXIST: a
	 * freed allocation at its addresses is still mapped.
	 */
	int (*map)(const struct weft_mem_handle *handle, int heap_fd, int gpu, void **start);
	int (*unmap)(void *start, size_t size, int gpu);
	/* If weft does not see its frees: does an allocation that was located still exist? */
	bool (*lives)(uint64_t base, uint64_t generation);
	/* If a GPU maps it: the one that holds our @buffer, else the one last used, else -1. */
	int (*choose_gpu)(const void *buffer);
};

/* Any memory of the process that weft knows no more about. */
extern const struct weft_memory_kind weft_host_memory;

/* Memory whose end weft is told of: a region, or an allocation from weft_mem_alloc(). */
struct weft_registration {
	char *start;
	size_t length;
	const struct weft_memory_kind *kind;
	struct weft_list bindings;
};

/* What one NIC, or one endpoint's local peers, need to reach a registration's memory. */
struct weft_binding {
	struct weft_list link;
	const void *owner;
	void (*revoke)(struct weft_binding *binding); /* The registration has ended. */
};

void weft_registration_init(struct weft_registration *registration, void *start, size_t length,
			    const struct weft_memory_kind *kind);
void weft_registration_end(struct weft_registration *registration);
/*
 * Finds @owner's binding, or adds one at the start of @size zeroed bytes, which @revoke must free.
 * Returns NULL if there is no memory.
 */
void *weft_registration_bind(struct weft_registration *registration, const void *owner, size_t size,
			     void (*revoke)(struct weft_binding *binding));

/* A peer's memory in our address space. */
struct weft_view {
	char *start;
	const struct weft_memory_kind *kind;
	struct weft_cache_entry *mapping; /* In use until it is put; or NULL. */
	int gpu_hint;                     /* As in struct weft_copy. */
};

/* A sender's allocation, mapped read-only. It outlasts the cache and the link while views use it.
 */
struct weft_readable {
	char *start;
	size_t size;
	size_t users;
	void (*unmap)(struct weft_readable *pages);
};

/* Harmless on NULL. */
static inline void weft_readable_put(struct weft_readable *pages)
{
	if (pages && !--pages->users)
		pages->unmap(pages);
}

#endif
