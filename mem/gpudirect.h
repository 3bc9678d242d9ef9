/* What a NIC needs of a GPU to reach its memory. Each call records why it fails. */
#ifndef WEFT_MEM_GPUDIRECT_H
#define WEFT_MEM_GPUDIRECT_H

#include <stdbool.h>
#include <stddef.h>

#define WEFT_PCI_ADDRESS_SIZE 16

/* The GPU of the thread's current context, or -1. It loads no driver and creates no context. */
int weft_gpu_current(void);
/* As sysfs writes it, such as "0000:53:00.0". It loads the driver, and creates no context. */
int weft_gpu_pci_address(int gpu, char address[WEFT_PCI_ADDRESS_SIZE]);

/* The rest are for memory that weft_cuda_kind has located on @gpu. */

/* Fails for managed memory, whose pages may move away from under a registration. */
int weft_gpu_check_resident(const void *start);
/* Returns a descriptor for weft_fd_close(), whose offset 0 is the host page that holds @start. */
int weft_gpu_open_dmabuf(int gpu, const void *start, size_t length);
/* Has the application's copies to this allocation end before they return, where that can be set. */
void weft_gpu_make_copies_synchronous(int gpu, const void *start);
/* May the GPU miss what a NIC has written until that NIC has read from it? */
bool weft_gpu_needs_flush(int gpu);

#endif
