#include "mem/gpudirect.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mem/cuda.h"
#include "reactor/standard_fds.h"

/* The first whose kernels see a NIC's writes once the NIC has reported them. */
#define HOPPER 9

static int is_driver(struct dl_phdr_info *object, size_t size, void *unused)
{
	(void)size, (void)unused;
	return strstr(object->dlpi_name, "libcuda.so") != NULL;
}

/* These fail, and do no harm, if the application has not called cuInit(). */
static int ask_for_current(void *library)
{
	__typeof__(cuCtxGetDevice) *get_current;
	__typeof__(cuDeviceGet) *get_device;
	CUdevice current, device;

	if (!WEFT_CUDA_FIND(library, cuCtxGetDevice, &get_current) ||
	    !WEFT_CUDA_FIND(library, cuDeviceGet, &get_device) || get_current(&current))
		return -1;
	for (int gpu = 0; gpu < WEFT_GPUS_MAX && !get_device(&device, gpu); gpu++)
		if (device == current)
			return gpu;
	return -1;
}

int weft_gpu_current(void)
{
	/* Even with RTLD_NOLOAD, dlopen() searches the disk for a library that is not loaded. */
	void *library = dl_iterate_phdr(is_driver, NULL)
				? dlopen(WEFT_CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD)
				: NULL;
	int gpu = library ? ask_for_current(library) : -1;

	if (library)
		dlclose(library);
	if (gpu < 0)
		weft_fail(-ENODEV,
			  "this thread has no current CUDA context; call cudaSetDevice() first");
	return gpu;
}

int weft_gpu_pci_address(int gpu, char address[WEFT_PCI_ADDRESS_SIZE])
{
	char text[32];
	CUdevice device;
	int count, err;

	if ((err = weft_cuda_load()) || (err = WEFT_CUDA(cuDeviceGetCount, &count)))
		return err;
	if (gpu < 0 || gpu >= count)
		return weft_fail(-ENODEV, "there is no GPU %d: CUDA shows %d", gpu, count);
	if ((err = WEFT_CUDA(cuDeviceGet, &device, gpu)) ||
	    (err = WEFT_CUDA(cuDeviceGetPCIBusId, text, sizeof(text), device)))
		return err;
	unsigned parts[4];
	char *next = text;

	for (size_t i = 0; i < WEFT_COUNT(parts); i++) {
		parts[i] = (unsigned)strtoul(next, &next, 16);
		next += *next != '\0';
	}
	snprintf(address, WEFT_PCI_ADDRESS_SIZE, "%04x:%02x:%02x.%x", parts[0] & 0xfffffff,
		 parts[1] & 0xff, parts[2] & 0x1f, parts[3] & 7);
	return 0;
}

/* 0 if the driver does not know it. */
static int attribute_of(int gpu, CUdevice_attribute attribute)
{
	CUdevice device;
	int value;

	if (WEFT_CUDA(cuDeviceGet, &device, gpu) ||
	    WEFT_CUDA(cuDeviceGetAttribute, &value, attribute, device))
		return 0;
	return value;
}

static int export_pages(CUdeviceptr first, size_t size)
{
	int fd = -1;

	/* Only some platforms take the flag. The others always map through PCIe. */
	if (!weft_cuda.cuMemGetHandleForAddressRange(&fd, first, size,
						     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
						     CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE))
		return weft_cuda_keep_fd(fd);
	CUresult result = weft_cuda.cuMemGetHandleForAddressRange(
		&fd, first, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

	if (!result)
		return weft_cuda_keep_fd(fd);
	return weft_fail(-EIO,
			 "CUDA gives no dmabuf for this memory (%s); use cuMemAlloc() or "
			 "cuMemCreate() with gpuDirectRDMACapable, and check ulimit -n",
			 weft_cuda_error_name(result));
}

int weft_gpu_open_dmabuf(int gpu, const void *start, size_t length)
{
	uintptr_t page = (uintptr_t)getpagesize(), first = (uintptr_t)start & -page;
	uintptr_t end = ((uintptr_t)start + length + page - 1) & -page;

	if (!weft_cuda.cuMemGetHandleForAddressRange)
		return weft_fail(-EOPNOTSUPP, "this CUDA driver has no dmabuf; install NVIDIA's "
					      "open driver, 515 (CUDA 11.7) or later");
	if (!attribute_of(gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
		return weft_fail(-EOPNOTSUPP,
				 "GPU %d has no dmabuf; install NVIDIA's open kernel driver, on "
				 "Linux 5.12 or later",
				 gpu);
	int err = weft_cuda_enter(gpu);

	return err ? err
		   : weft_cuda_leave(WEFT_ABOVE_STANDARD_FDS(export_pages(first, end - first)));
}

int weft_gpu_check_resident(const void *start)
{
	struct weft_cuda_pointer pointer;
	int err = weft_cuda_describe((uintptr_t)start, &pointer);

	if (!err && pointer.is_managed)
		return weft_fail_plain(-EIO,
				       "it is managed memory, whose pages move; use cudaMalloc()");
	return err;
}

void weft_gpu_make_copies_synchronous(int gpu, const void *start)
{
	unsigned on = 1;

	/* Memory from cuMemCreate() refuses it. */
	if (!weft_cuda_enter(gpu))
		weft_cuda_leave(WEFT_CUDA(cuPointerSetAttribute, &on,
					  CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)start));
}

bool weft_gpu_needs_flush(int gpu)
{
	return attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < HOPPER;
}
