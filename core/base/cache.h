/*
 * A bounded hash table that evicts the least recently used entry, and never one that is in use.
 * Handles, mappings, rkeys and EFA registrations are kept in these.
 */
#ifndef WEFT_CORE_BASE_CACHE_H
#define WEFT_CORE_BASE_CACHE_H

#include "core/base/keyq.h"

struct weft_cache_entry {
	struct weft_keyq_node by_source;
	struct weft_list link; /* Idle or busy. */
	struct weft_cache *cache;
	uint32_t users;
	bool dropped; /* Out of the table; it goes with its last user. */
	struct weft_keyq_node node;
	uint64_t generation;
	size_t bytes;
};

struct weft_cache {
	struct weft_list idle; /* The least recently used comes first. */
	struct weft_list busy;
	struct weft_keyq table;
	struct weft_keyq sources; /* The same entries, queued by the source in their keys. */
	uint64_t count, bytes;
	uint64_t count_max, bytes_max;
	/* Frees an entry. It reports a failure itself, and returns it too. */
	int (*release)(struct weft_cache_entry *entry);
};

void weft_cache_init(struct weft_cache *cache, uint64_t count_max, uint64_t bytes_max,
		     int (*release)(struct weft_cache_entry *entry));
/* Uses that are left end with it. */
void weft_cache_fini(struct weft_cache *cache);

struct weft_cache_entry *weft_cache_find(const struct weft_cache *cache, struct weft_key key);
/* Starts a use. An entry of another generation is dropped, and not found. */
struct weft_cache_entry *weft_cache_use(struct weft_cache *cache, struct weft_key key,
					uint64_t generation);
/* Adds an entry that is in use, under a key that is not there. */
void weft_cache_add(struct weft_cache *cache, struct weft_cache_entry *entry, struct weft_key key,
		    uint64_t generation, size_t bytes);
/* Ends a use. Harmless on NULL. */
void weft_cache_put(struct weft_cache_entry *entry);

int weft_cache_drop(struct weft_cache_entry *entry);
/* Drops the entries whose key has this source. */
void weft_cache_drop_source(struct weft_cache *cache, const void *source);
/* Drops all that are not in use, and returns the first failure. */
int weft_cache_empty(struct weft_cache *cache);

/* Makes an entry the most recently used, without starting a use. */
WEFT_INLINE void weft_cache_touch(struct weft_cache_entry *entry)
{
	if (likely(entry->link.next == &entry->cache->idle) || entry->users)
		return;
	weft_list_move(&entry->cache->idle, &entry->link);
}

#endif
