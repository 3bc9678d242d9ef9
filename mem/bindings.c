#include "mem/bindings.h"

#include <stdlib.h>

#include "mem/handle.h"

static struct weft_cache_entry *entry_of(struct weft_list *link)
{
	return &weft_container_of(link, struct weft_cached_binding, binding.link)->entry;
}

static struct weft_binding_cache *cache_of(const struct weft_cache_entry *entry)
{
	return weft_container_of(entry->cache, struct weft_binding_cache, entries);
}

static struct weft_key key_of(const struct weft_allocation *allocation)
{
	/* Ranges of extents that start alike and end differently are all in use at once. */
	return (struct weft_key){.tag = (uintptr_t)allocation->base,
				 .ignore = allocation->kind->id == WEFT_MEM_VMM ? allocation->size
										: 0,
				 .source = allocation->kind};
}

static int release(struct weft_cache_entry *entry)
{
	struct weft_cached_binding *cached =
		weft_container_of(entry, struct weft_cached_binding, entry);

	weft_allocations_lock();
	weft_list_unlink(&cached->binding.link);
	weft_allocations_unlock();
	cache_of(entry)->undo(cached);
	free(cached);
	return 0;
}

/* Runs on the thread that frees the memory, so it leaves the work to the cache's reactor. */
static void revoke(struct weft_binding *binding)
{
	struct weft_binding_cache *cache = (struct weft_binding_cache *)binding->owner;

	weft_list_append(&cache->revoked, &binding->link);
	cache->watcher.due = true;
	weft_scheduler_signal(cache->scheduler, WEFT_ALERT_NEWS);
}

static void drop_revoked(struct weft_watcher *watcher)
{
	struct weft_list revoked;

	weft_allocations_lock();
	weft_list_take(&revoked,
		       &weft_container_of(watcher, struct weft_binding_cache, watcher)->revoked);
	weft_allocations_unlock();
	weft_list_each (link, &revoked) {
		weft_list_detach(link);
		weft_cache_drop(entry_of(link));
	}
}

void weft_binding_cache_init(struct weft_binding_cache *cache, struct weft_scheduler *scheduler,
			     uint64_t count_max, uint64_t bytes_max,
			     void (*undo)(struct weft_cached_binding *cached))
{
	*cache = (struct weft_binding_cache){
		.undo = undo, .scheduler = scheduler, .watcher.run = drop_revoked};
	weft_cache_init(&cache->entries, count_max, bytes_max, release);
	weft_list_init(&cache->revoked);
	weft_list_init(&cache->unwatched);
	weft_list_append(&scheduler->watchers, &cache->watcher.link);
}

void weft_binding_cache_fini(struct weft_binding_cache *cache)
{
	weft_cache_fini(&cache->entries);
	weft_list_unlink(&cache->watcher.link);
}

void *weft_binding_cache_find(const struct weft_binding_cache *cache,
			      const struct weft_allocation *allocation)
{
	return weft_cache_find(&cache->entries, key_of(allocation));
}

void *weft_binding_cache_use(struct weft_binding_cache *cache,
			     const struct weft_allocation *allocation)
{
	return weft_cache_use(&cache->entries, key_of(allocation), allocation->generation);
}

void weft_binding_cache_sweep(struct weft_binding_cache *cache)
{
	weft_list_each (link, &cache->unwatched) {
		struct weft_cache_entry *entry = entry_of(link);
		const struct weft_memory_kind *kind = entry->node.key.source;

		if (!kind->lives(entry->node.key.tag, entry->generation))
			weft_cache_drop(entry);
	}
}

void weft_binding_cache_add(struct weft_binding_cache *cache,
			    const struct weft_allocation *allocation,
			    struct weft_cached_binding *cached)
{
	struct weft_registration *registration = allocation->registration;

	/* A peer cannot map a new GPU allocation while it maps a freed one that overlaps it. */
	if (!registration)
		weft_binding_cache_sweep(cache);
	cached->binding = (struct weft_binding){.owner = cache, .revoke = revoke};
	weft_cache_add(&cache->entries, &cached->entry, key_of(allocation), allocation->generation,
		       allocation->size);
	weft_allocations_lock();
	weft_list_append(registration ? &registration->bindings : &cache->unwatched,
			 &cached->binding.link);
	weft_allocations_unlock();
}
