/* An endpoint's two caches: handles of its own allocations, and mappings of its local peers'. */
#ifndef WEFT_MEM_IPC_H
#define WEFT_MEM_IPC_H

#include <sys/types.h>

#include "core/endpoint.h"
#include "mem/bindings.h"
#include "mem/kind.h"

struct weft_export {
	struct weft_cached_binding cached;
	struct weft_mem_handle handle;
	uint64_t recipients; /* The transport's note of who has been sent it. */
};

struct weft_ipc {
	struct weft_endpoint *endpoint;
	struct weft_binding_cache handles;
	struct weft_cache mappings;
};

/* The peer that a handle came from. */
struct weft_exporter {
	struct weft_link *link;
	pid_t pid;
	int heap_fd;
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

/*
 * Maps the allocation, and points @view at the @length bytes at the peer's @address. It reports
 * failures itself. -ENODEV only means that this process uses no GPU that reaches the allocation.
 * @gpu_buffer is as in struct weft_rma_ops.
 */
int weft_ipc_map(struct weft_exporter from, const struct weft_mem_handle *handle, uint64_t address,
		 uint64_t length, const void *gpu_buffer, struct weft_view *view);
/* Moves a view of host memory from its mapping to read-only @pages, and starts a use of those. */
int weft_ipc_make_readable(struct weft_exporter from, const struct weft_mem_handle *handle,
			   struct weft_view *view, struct weft_readable **pages);
/* The peer has retracted one handle; or all of them, if @handle has no base. */
void weft_ipc_unmap(struct weft_ipc *ipc, const struct weft_link *link,
		    const struct weft_mem_handle *handle);
/* Where @length bytes at the peer's @address are in a view's allocation, or NULL if outside it. */
void *weft_view_at(const struct weft_view *view, uint64_t address, uint64_t length);

#endif
