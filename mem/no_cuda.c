/* In place of the CUDA files, in a build without them: every GPU buffer is refused. */
#include "mem/gpudirect.h"
#include "mem/kind.h"
#include "mem/vmm.h"

static int refuse(void)
{
	return weft_fail(-ENODEV, "this weft was built without CUDA (Meson's option cuda)");
}

static int locate(const void *start, size_t length, struct weft_allocation *found)
{
	(void)start, (void)length, (void)found;
	return refuse();
}

const struct weft_memory_kind weft_cuda_kind = {.locate = locate};
const struct weft_memory_kind weft_vmm_kind = {.locate = locate};

int weft_cuda_synchronize(const void *buffer)
{
	(void)buffer;
	return refuse();
}

int weft_cuda_copy_now(void *to, const void *from, size_t length)
{
	(void)to, (void)from, (void)length;
	return refuse();
}

int weft_vmm_export(int gpu, uint64_t address, struct weft_extent *extent)
{
	(void)gpu, (void)address, (void)extent;
	return refuse();
}

int weft_vmm_import(struct weft_vmm_import *import, const struct weft_extent *extent, int fd)
{
	(void)import, (void)extent, (void)fd;
	return refuse();
}

int weft_gpu_current(void)
{
	refuse();
	return -1;
}

int weft_gpu_pci_address(int gpu, char address[WEFT_PCI_ADDRESS_SIZE])
{
	(void)gpu;
	address[0] = '\0';
	return refuse();
}

int weft_gpu_open_dmabuf(int gpu, const void *start, size_t length)
{
	(void)gpu, (void)start, (void)length;
	return refuse();
}

int weft_gpu_check_resident(const void *start)
{
	(void)start;
	return refuse();
}

void weft_gpu_make_copies_synchronous(int gpu, const void *start)
{
	(void)gpu, (void)start;
}

bool weft_gpu_needs_flush(int gpu)
{
	(void)gpu;
	return false;
}
