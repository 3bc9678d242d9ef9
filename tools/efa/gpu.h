/* The little of CUDA that a benchmark needs. The driver is loaded at run time, if there is one. */
#ifndef TOOLS_EFA_GPU_H
#define TOOLS_EFA_GPU_H

#include <stddef.h>

/*
 * Makes current in this thread the GPU whose PCI address @detail mentions, or else GPU 0. Returns
 * NULL, or why it cannot.
 */
const char *gpu_open(const char *detail, int *gpu);

/* These die on failure. A copy has ended when it returns. */
void *gpu_allocate(size_t size);
void gpu_release(void *start);
void gpu_copy_in(void *to, const void *from, size_t size);
void gpu_copy_out(void *to, const void *from, size_t size);

#endif
