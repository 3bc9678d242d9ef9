/* A cache of what one endpoint has bound to allocations. An entry goes when its memory is freed. */
#ifndef WEFT_MEM_BINDINGS_H
#define WEFT_MEM_BINDINGS_H

#include "core/scheduler.h"
#include "mem/allocations.h"

/* It comes first in a struct from malloc(), which the cache frees. */
struct weft_cached_binding {
	struct weft_cache_entry entry;
	struct weft_binding binding;
};

struct weft_binding_cache {
	struct weft_cache entries;
	void (*undo)(struct weft_cached_binding *cached); /* Just before it is freed. */
	struct weft_scheduler *scheduler;
	struct weft_watcher watcher;
	struct weft_list revoked;   /* Any thread adds to it, under the lock of the allocations. */
	struct weft_list unwatched; /* Of allocations that have no registration. */
};

void weft_binding_cache_init(struct weft_binding_cache *cache, struct weft_scheduler *scheduler,
			     uint64_t count_max, uint64_t bytes_max,
			     void (*undo)(struct weft_cached_binding *cached));
void weft_binding_cache_fini(struct weft_binding_cache *cache);
/* Drops the entries of memory that has been freed without weft's seeing it. */
void weft_binding_cache_sweep(struct weft_binding_cache *cache);

/* The entry at that place, of whatever generation; or NULL. */
void *weft_binding_cache_find(const struct weft_binding_cache *cache,
			      const struct weft_allocation *allocation);
/* Both start a use, which weft_cache_put() ends. The first returns NULL if there is no entry. */
void *weft_binding_cache_use(struct weft_binding_cache *cache,
			     const struct weft_allocation *allocation);
void weft_binding_cache_add(struct weft_binding_cache *cache,
			    const struct weft_allocation *allocation,
			    struct weft_cached_binding *cached);

#endif
