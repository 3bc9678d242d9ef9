/* An entry of the mapping cache, for the files that keep it. */
#ifndef WEFT_MEM_MAPPING_H
#define WEFT_MEM_MAPPING_H

#include "mem/ipc.h"

/* A peer's allocation on one of our GPUs. Host memory uses the first. */
struct weft_placement {
	void *start;
	struct weft_backoff backoff;
	bool unreachable; /* That has been reported, and is not tried again. */
	bool importing;   /* Its extents are on their way. */
};

struct weft_mapping {
	struct weft_cache_entry entry;
	bool is_ours; /* The peer is this process, so its GPU address is used as it is. */
	struct weft_readable *readable; /* Once a view has needed it. */
	struct weft_placement on_gpu[WEFT_GPUS_MAX];

	/* Any thread reads these, under the lock of the allocations. */
	struct weft_list in_process;
	pid_t pid;
	enum {
		WEFT_MAPPING_SOUND,
		WEFT_MAPPING_STALE, /* Its reactor is to drop it. */
		WEFT_MAPPING_DROPPED
	} state;
};

static inline struct weft_ipc *weft_ipc_of(const struct weft_mapping *mapping)
{
	return weft_container_of(mapping->entry.cache, struct weft_ipc, mappings);
}

int weft_mapping_release(struct weft_cache_entry *entry);

/*
 * mem/stale.c: the driver refuses to open an allocation while the process has a freed one open at
 * any of its addresses. That one may be in the cache of any link, endpoint or reactor.
 */

/* @mapping has been opened by CUDA IPC, from the process @pid; 0 is an unknown one. */
void weft_stale_watch(struct weft_mapping *mapping, pid_t pid);
void weft_stale_unwatch(struct weft_mapping *mapping);
/* Drops what is in the way of @handle. Returns false if some is in use, or another reactor's. */
bool weft_stale_clear(struct weft_scheduler *scheduler, pid_t pid,
		      const struct weft_mem_handle *handle);
/* Runs an endpoint's `stale` watcher. */
void weft_stale_attend(struct weft_watcher *watcher);

#endif
