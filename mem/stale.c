/* Finding mappings of freed GPU allocations, in all of the process's caches. */
#include "mem/mapping.h"

static struct weft_list opened = {&opened, &opened};

static struct weft_scheduler *scheduler_of(const struct weft_mapping *mapping)
{
	return weft_ipc_of(mapping)->endpoint->scheduler;
}

void weft_stale_watch(struct weft_mapping *mapping, pid_t pid)
{
	weft_allocations_lock();
	mapping->pid = pid;
	weft_list_append_once(&opened, &mapping->in_process);
	weft_allocations_unlock();
}

void weft_stale_unwatch(struct weft_mapping *mapping)
{
	weft_allocations_lock();
	weft_list_detach(&mapping->in_process);
	weft_allocations_unlock();
}

/* Where a pid is unknown this may take a sound mapping too, which is then only made again. */
static bool is_in_the_way(const struct weft_mapping *mapping, pid_t pid,
			  const struct weft_mem_handle *handle)
{
	const struct weft_cache_entry *entry = &mapping->entry;
	uint64_t base = entry->node.key.tag;

	return (mapping->pid == pid || !mapping->pid || !pid) &&
	       entry->generation != handle->generation && base < handle->base + handle->size &&
	       handle->base < base + entry->bytes;
}

/* Returns whether there is any. */
static bool mark(pid_t pid, const struct weft_mem_handle *handle)
{
	bool any = false;

	weft_allocations_lock();
	weft_list_each_entry (struct weft_mapping, mapping, &opened, in_process) {
		if (!is_in_the_way(mapping, pid, handle))
			continue;
		any = true;
		if (mapping->state != WEFT_MAPPING_SOUND)
			continue;
		mapping->state = WEFT_MAPPING_STALE;
		weft_ipc_of(mapping)->stale.due = true;
		weft_scheduler_signal(scheduler_of(mapping), WEFT_ALERT_NEWS);
	}
	weft_allocations_unlock();
	return any;
}

static struct weft_mapping *take_marked(const struct weft_scheduler *scheduler)
{
	struct weft_mapping *found = NULL;

	weft_allocations_lock();
	weft_list_each_entry (struct weft_mapping, mapping, &opened, in_process)
		if (mapping->state == WEFT_MAPPING_STALE && scheduler_of(mapping) == scheduler)
			found = mapping;
	if (found)
		found->state = WEFT_MAPPING_DROPPED;
	weft_allocations_unlock();
	return found;
}

static void drop_marked(const struct weft_scheduler *scheduler)
{
	for (struct weft_mapping *mapping; (mapping = take_marked(scheduler));)
		weft_cache_drop(&mapping->entry);
}

bool weft_stale_clear(struct weft_scheduler *scheduler, pid_t pid,
		      const struct weft_mem_handle *handle)
{
	if (!mark(pid, handle))
		return true;
	drop_marked(scheduler);
	return !mark(pid, handle);
}

void weft_stale_attend(struct weft_watcher *watcher)
{
	drop_marked(weft_container_of(watcher, struct weft_ipc, stale)->endpoint->scheduler);
}
