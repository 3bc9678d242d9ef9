/* The kinds of memory that a local peer can map. */
#ifndef WEFT_SHM_MEMORY_H
#define WEFT_SHM_MEMORY_H

#include "core/allocations.h"
#include "shm/layout.h"

/* Mappings are kept for this many local devices. Host memory counts as device 0. */
#define WEFT_DEVICES_MAX 16

/* Each records why it fails with weft_fail(). */
struct weft_memory_kind {
	/* Finds the allocation that holds all the bytes. */
	int (*locate)(const void *start, size_t length, struct weft_allocation *found);
	/* Is an allocation that was located once still there? */
	bool (*lives)(const void *base, uint64_t generation);
	/* Fills in what the handle has besides the allocation's own fields. */
	int (*export)(const struct weft_allocation *allocation, struct weft_shm_handle *handle);
	/* @heap_fd is the owner's heap, or negative. -ENXIO: @device will never reach it. */
	int (*map)(const struct weft_shm_handle *handle, int heap_fd, int device, void **start);
	int (*unmap)(void *start, size_t size, int device);
};

extern const struct weft_memory_kind weft_memfd_kind, weft_cuda_kind;

static inline const struct weft_memory_kind *weft_memory_kind(uint64_t kind)
{
	return kind == WEFT_SHM_CUDA ? &weft_cuda_kind : &weft_memfd_kind;
}

/* shm/cuda.c, or shm/no_cuda.c in a build without it. */

extern const struct weft_copy_engine weft_cuda_engine;

/* The device that this process last named a buffer on, or -1 if it has used none. */
int weft_cuda_last_device(void);

#endif
