/* The kinds of memory that a local peer can map. */
#ifndef WEFT_MEM_KIND_H
#define WEFT_MEM_KIND_H

#include "core/copy.h"
#include "mem/allocations.h"
#include "mem/handle.h"

/* Mappings are kept for this many local devices. Host memory counts as device 0. */
#define WEFT_GPUS_MAX 16

extern const struct weft_memory_kind weft_memfd_kind, weft_cuda_kind;

static inline const struct weft_memory_kind *weft_memory_kind(uint64_t kind)
{
	return kind == WEFT_MEM_CUDA ? &weft_cuda_kind : &weft_memfd_kind;
}

/* mem/cuda.c, or mem/no_cuda.c in a build without it. */

extern const struct weft_copy_engine weft_cuda_engine;

/* The device that this process last named a buffer on, or -1 if it has used none. */
int weft_cuda_last_gpu(void);

#endif
