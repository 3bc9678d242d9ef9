#include "core/base/cache.h"

static struct weft_cache_entry *entry_of(struct weft_list *link)
{
	return weft_container_of(link, struct weft_cache_entry, link);
}

void weft_cache_init(struct weft_cache *cache, uint64_t count_max, uint64_t bytes_max,
		     int (*release)(struct weft_cache_entry *entry))
{
	*cache = (struct weft_cache){
		.count_max = count_max, .bytes_max = bytes_max, .release = release};
	weft_list_init(&cache->idle);
	weft_list_init(&cache->busy);
	weft_keyq_init(&cache->table);
	weft_keyq_init(&cache->sources);
}

void weft_cache_fini(struct weft_cache *cache)
{
	weft_list_each (link, &cache->busy) {
		entry_of(link)->users = 0;
		weft_cache_drop(entry_of(link));
	}
	weft_cache_empty(cache);
	weft_keyq_fini(&cache->table);
	weft_keyq_fini(&cache->sources);
}

int weft_cache_drop(struct weft_cache_entry *entry)
{
	struct weft_cache *cache = entry->cache;

	if (!entry->dropped) {
		weft_keyq_remove(&cache->table, &entry->node);
		weft_keyq_remove(&cache->sources, &entry->by_source);
	}
	entry->dropped = true;
	if (entry->users)
		return 0;
	weft_list_unlink(&entry->link);
	cache->count--;
	cache->bytes -= entry->bytes;
	return cache->release(entry);
}

static void trim(struct weft_cache *cache)
{
	while ((cache->count > cache->count_max || cache->bytes > cache->bytes_max) &&
	       !weft_list_empty(&cache->idle))
		weft_cache_drop(entry_of(cache->idle.next));
}

struct weft_cache_entry *weft_cache_find(const struct weft_cache *cache, struct weft_key key)
{
	struct weft_keyq_node *node = weft_keyq_oldest(&cache->table, &key);

	return node ? weft_container_of(node, struct weft_cache_entry, node) : NULL;
}

struct weft_cache_entry *weft_cache_use(struct weft_cache *cache, struct weft_key key,
					uint64_t generation)
{
	struct weft_cache_entry *entry = weft_cache_find(cache, key);

	if (!entry || entry->generation != generation) {
		if (entry)
			weft_cache_drop(entry);
		return NULL;
	}
	if (!entry->users++)
		weft_list_move(&cache->busy, &entry->link);
	return entry;
}

void weft_cache_add(struct weft_cache *cache, struct weft_cache_entry *entry, struct weft_key key,
		    uint64_t generation, size_t bytes)
{
	*entry = (struct weft_cache_entry){.cache = cache,
					   .users = 1,
					   .node.key = key,
					   .by_source.key.source = key.source,
					   .generation = generation,
					   .bytes = bytes};
	weft_keyq_add(&cache->table, &entry->node);
	weft_keyq_add(&cache->sources, &entry->by_source);
	weft_list_append(&cache->busy, &entry->link);
	cache->count++;
	cache->bytes += bytes;
	trim(cache);
}

void weft_cache_put(struct weft_cache_entry *entry)
{
	if (!entry || --entry->users)
		return;
	struct weft_cache *cache = entry->cache;

	weft_list_move(&cache->idle, &entry->link);
	if (entry->dropped)
		weft_cache_drop(entry);
	trim(cache);
}

void weft_cache_drop_source(struct weft_cache *cache, const void *source)
{
	struct weft_cache_entry *entry;

	while ((entry = weft_keyq_find(&cache->sources, struct weft_cache_entry, by_source,
				       .source = source)))
		weft_cache_drop(entry);
}

int weft_cache_empty(struct weft_cache *cache)
{
	int first = 0;

	weft_list_each (link, &cache->idle) {
		int err = weft_cache_drop(entry_of(link));

		first = first ? first : err;
	}
	return first;
}
