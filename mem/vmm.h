/*
 * Sharing GPU memory from cuMemCreate(). An extent is what one cuMemMap() has mapped. A peer maps
 * the extents under a buffer one by one, each from a descriptor. Each call records why it fails.
 */
#ifndef WEFT_MEM_VMM_H
#define WEFT_MEM_VMM_H

#include "mem/handle.h"

struct weft_extent {
	uint64_t address, size;
	uint64_t id; /* The driver's buffer id. */
};

/* A peer's extents, as far as they are mapped here. */
struct weft_vmm_import {
	struct weft_mem_handle handle;
	int gpu;
	void *start; /* For the kind's unmap(), whole or not. */
	uint64_t mapped;
	uint64_t generation; /* Of those so far. */
};

/* Describes the extent at @address. Returns its descriptor, for weft_fd_close(). */
int weft_vmm_export(int gpu, uint64_t address, struct weft_extent *extent);
/* Maps the next one. With the last it checks that they are those which the handle names. */
int weft_vmm_import(struct weft_vmm_import *import, const struct weft_extent *extent, int fd);

#endif
