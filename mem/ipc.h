/* An endpoint's two caches: handles of its own allocations, and mappings of its local peers'. */
#ifndef WEFT_MEM_IPC_H
#define WEFT_MEM_IPC_H

#include <sys/types.h>

#include "core/endpoint.h"
#include "mem/bindings.h"
#include "mem/kind.h"
#include "mem/vmm.h"

/* What a GPU's driver has refused is tried at its next use, and then once in so many. */
#define WEFT_BACKOFF_USES 256

struct weft_backoff {
	bool failed;
	uint16_t skips;
};

static inline void weft_backoff_fail(struct weft_backoff *backoff)
{
	*backoff = (struct weft_backoff){true, backoff->failed ? WEFT_BACKOFF_USES : 0};
}

/* Counts a use. Returns whether that is to do without a try. */
static inline bool weft_backoff_skips(struct weft_backoff *backoff)
{
	return backoff->skips && backoff->skips--;
}

struct weft_export {
	struct weft_cached_binding cached;
	struct weft_mem_handle handle;
	uint64_t recipients; /* The transport's note of who has been sent it. */
	int gpu;
	int refusal; /* Why there is no handle, or 0. */
	struct weft_backoff backoff;
	char reason[];
};

struct weft_ipc {
	struct weft_endpoint *endpoint;
	struct weft_binding_cache handles;
	struct weft_cache mappings;
	struct weft_watcher stale;
	bool warned; /* Of a failure to map on a GPU, with no success since. */
};

/* The peer that a handle came from. */
struct weft_exporter {
	struct weft_link *link;
	pid_t pid; /* 0 if it is unknown. */
	bool is_this_process;
	int heap_fd;
	struct weft_list *imports; /* The transport fetches the extents of these. */
};

/* A mapping of extents that is being made. */
struct weft_import {
	struct weft_list link;
	struct weft_vmm_import vmm;
	struct weft_cache_entry *mapping; /* In use. */
	struct weft_peer *peer;
	bool failed; /* That has been reported. */
};

/* @retract is given each struct weft_export that leaves the cache, and has its peers unmap it. */
void weft_ipc_init(struct weft_ipc *ipc, struct weft_endpoint *endpoint,
		   void (*retract)(struct weft_cached_binding *cached));
void weft_ipc_fini(struct weft_ipc *ipc);

/*
 * Starts a use of the handle of the one allocation that holds all of @iov. Returns -ENOENT for
 * memory that peers cannot map.
 */
int weft_ipc_export(struct weft_ipc *ipc, struct weft_iov iov, const struct weft_memory_kind *kind,
		    struct weft_export **out);
/* The GPU of a range of extents whose handle has been given out, or -1. */
int weft_ipc_find_extents(const struct weft_ipc *ipc, uint64_t base, uint64_t size);

/*
 * Maps the allocation, and points @view at the @length bytes at the peer's @address. It reports
 * failures itself. -ENODEV is no new one: none of our GPUs maps the allocation, for now.
 * @gpu_buffer is as in struct weft_rma_ops. After -EINPROGRESS the view's mapping is in use too,
 * and the call is to be repeated once that is importing no more.
 */
int weft_ipc_map(struct weft_exporter from, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view);
bool weft_view_is_importing(const struct weft_view *view);
/* Moves a view of host memory from its mapping to read-only @pages, and starts a use of those. */
int weft_ipc_make_readable(struct weft_exporter from, const struct weft_mem_handle *handle,
			   struct weft_view *view, struct weft_readable **pages);
/* The peer has retracted one handle; or all of them, if @handle has no base. */
void weft_ipc_unmap(struct weft_ipc *ipc, const struct weft_link *link,
		    const struct weft_mem_handle *handle);
/* Where @length bytes at the peer's @address are in a view's allocation, or NULL if outside it. */
void *weft_view_at(const struct weft_view *view, uint64_t address, uint64_t length);

/* Maps the next extent. @fd is negative if it was lost for want of descriptors. */
void weft_import_add(struct weft_import *import, const struct weft_extent *extent, int fd);
/* weft_fail() has recorded why. */
void weft_import_fail(struct weft_import *import, int err);
bool weft_import_has_ended(const struct weft_import *import);
/* For one that has ended: weft_ipc_map() finds its outcome from now on. */
void weft_import_publish(struct weft_import *import);
void weft_import_free(struct weft_import *import);

#endif
