/* The kinds of memory that a local peer can map. */
#ifndef WEFT_MEM_KIND_H
#define WEFT_MEM_KIND_H

#include "core/op.h"
#include "mem/allocations.h"
#include "mem/handle.h"

/* weft uses this many of a host's GPUs. */
#define WEFT_GPUS_MAX 16

extern const struct weft_memory_kind weft_memfd_kind, weft_cuda_kind;
/* Its locate() finds what to give a peer of any GPU buffer, which may be of weft_cuda_kind. */
extern const struct weft_memory_kind weft_vmm_kind;

/* Behind weft_gpu_synchronize() and weft_gpu_copy(). */
int weft_cuda_synchronize(const void *buffer);
int weft_cuda_copy_now(void *to, const void *from, size_t length);

/* Could a local receiver have a view of this send's buffer? */
static inline bool weft_op_is_lendable(const struct weft_op *op)
{
	return !(op->flags & (WEFT_OP_VECTOR | WEFT_PACKED | WEFT_DEVICE)) &&
	       weft_allocation_find(op->buffer.iov_base, op->buffer.iov_len);
}

/* Maps an allocation from the heap @heap_fd, with one user. */
int weft_readable_map(const struct weft_mem_handle *handle, int heap_fd,
		      struct weft_readable **out);

static inline const struct weft_memory_kind *weft_memory_kind(uint64_t kind)
{
	if (kind == WEFT_MEM_VMM)
		return &weft_vmm_kind;
	return kind == WEFT_MEM_CUDA ? &weft_cuda_kind : &weft_memfd_kind;
}

#endif
