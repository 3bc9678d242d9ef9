/* How an allocation is named to a local peer. It is part of the shm layout. */
#ifndef WEFT_MEM_HANDLE_H
#define WEFT_MEM_HANDLE_H

#include <stdint.h>

enum weft_mem_kind_id {
	WEFT_MEM_HEAP,
	WEFT_MEM_CUDA,
	WEFT_MEM_VMM, /* From cuMemCreate(). It needs WEFT_SHM_FEATURE_EXTENTS. */
	WEFT_MEM_KINDS
};

/* What it takes to map an allocation. A reader copies it whole, and then checks it. */
struct weft_mem_handle {
	uint64_t kind;
	uint64_t base; /* In its owner's address space. */
	uint64_t size;
	uint64_t generation;
	union {
		uint64_t offset; /* In the owner's heap. */
		uint8_t ipc[64];
	};
};

#endif
