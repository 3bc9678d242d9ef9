/* Memory that an application maps into a reserved range by itself, extent by extent. */
#include "mem/cuda.h"
#include "mem/vmm.h"
#include "reactor/standard_fds.h"

/* CUDA's granularity, which only spreads the table below. */
#define GRANULE (2 * WEFT_MIB)
#define WIDEST_SLOTS 8191
#define COUNT_BITS 24
#define ALIGNMENT_MAX (512 * WEFT_MIB)

/* By its first granule: the most extents that a buffer has spanned from there. It is only a hint.
 */
static _Atomic uint64_t widest[WIDEST_SLOTS];

/* A generation is a hash of all the extents, so it takes no table to check one. */
static uint64_t extend(uint64_t generation, const struct weft_extent *extent)
{
	return weft_mix(weft_mix(weft_mix(generation ^ extent->address) ^ extent->size) ^
			extent->id) |
	       WEFT_CUDA_OF_EXTENTS;
}

/* In a context. */
static bool find_extent(uint64_t address, struct weft_extent *extent, int *gpu)
{
	struct weft_cuda_pointer pointer;
	CUdeviceptr start;
	size_t size;

	if (weft_cuda_describe(address, &pointer) || !pointer.is_on_gpu ||
	    weft_cuda.cuMemGetAddressRange(&start, &size, address))
		return false;
	*extent = (struct weft_extent){start, size, pointer.id};
	*gpu = pointer.gpu;
	return true;
}

/* Takes the extents under the buffer, and then more on its GPU until there are *@count. */
static int span(uintptr_t start, size_t length, const struct weft_cuda_pointer *pointer,
		uint64_t *count, struct weft_allocation *found)
{
	uint64_t at = start, base = 0, generation = 0, taken = 0;
	struct weft_extent extent;
	int gpu;

	for (; at < start + length || taken < *count; taken++) {
		if (at - pointer->base >= pointer->size || !find_extent(at, &extent, &gpu) ||
		    (at >= start + length && gpu != pointer->gpu))
			break;
		base = taken ? base : extent.address;
		generation = extend(generation, &extent);
		at = extent.address + extent.size;
	}
	if (!taken || at < start + length)
		return weft_fail(-EINVAL, "%zu bytes at %#lx run into unmapped GPU memory", length,
				 start);
	*count = taken;
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	*found = (struct weft_allocation){(char *)base, at - base, generation,
					  (uint64_t)pointer->gpu, &weft_cuda_kind};
	return 0;
}

/* Buffers that start in the same extent get the same range, so a cache keyed by base keeps it. */
static int span_widest(uintptr_t start, size_t length, const struct weft_cuda_pointer *pointer,
		       struct weft_allocation *found)
{
	CUdeviceptr base;
	int err = WEFT_CUDA(cuMemGetAddressRange, &base, NULL, start);

	if (err)
		return err;
	_Atomic uint64_t *slot = &widest[base / GRANULE % WIDEST_SLOTS];
	uint64_t name = base / GRANULE << COUNT_BITS, before = *slot ^ name;
	uint64_t known = before >> COUNT_BITS ? 1 : weft_max(before, 1), count = known;

	if (!(err = span(start, length, pointer, &count, found)) && count != known)
		*slot = name | count;
	return err;
}

int weft_cuda_locate_extents(const void *start, size_t length,
			     const struct weft_cuda_pointer *pointer, struct weft_allocation *found)
{
	int err = weft_cuda_enter(pointer->gpu);

	return err ? err : weft_cuda_leave(span_widest((uintptr_t)start, length, pointer, found));
}

static bool leads_to(uint64_t base, uint64_t generation)
{
	struct weft_extent extent;
	uint64_t so_far = 0;
	int gpu;

	for (; so_far != generation && find_extent(base, &extent, &gpu); base += extent.size) {
		if (extent.address != base)
			return false;
		so_far = extend(so_far, &extent);
	}
	return so_far == generation;
}

bool weft_cuda_extents_live(uint64_t base, uint64_t generation)
{
	struct weft_cuda_pointer pointer;

	return !weft_cuda_describe(base, &pointer) && pointer.is_on_gpu &&
	       pointer.gpu < WEFT_GPUS_MAX && !weft_cuda_enter(pointer.gpu) &&
	       weft_cuda_leave(leads_to(base, generation));
}

/* A peer gets no extent but the buffer's, since it keeps alive whatever it maps. */
static int vmm_locate(const void *start, size_t length, struct weft_allocation *found)
{
	struct weft_cuda_pointer pointer;
	int err = weft_cuda_find_buffer(start, length, &pointer);

	if (err || !pointer.has_extents)
		return err ? err : weft_cuda_whole(&pointer, found);
	if ((err = weft_cuda_enter(pointer.gpu)) ||
	    (err = weft_cuda_leave(
		     span((uintptr_t)start, length, &pointer, &(uint64_t){1}, found))))
		return err;
	found->kind = &weft_vmm_kind;
	return 0;
}

/* In a context. The caller releases *@physical. */
static int retain(uint64_t address, struct weft_extent *extent,
		  CUmemGenericAllocationHandle *physical)
{
	CUmemAllocationProp properties;
	int gpu;

	if (!find_extent(address, extent, &gpu) || extent->address != address)
		return weft_fail(-ESTALE, "the GPU memory has been unmapped");
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	if (weft_cuda.cuMemRetainAllocationHandle(physical, (void *)address))
		return weft_fail(-EOPNOTSUPP, "this GPU memory has no IPC handle; allocate it with "
					      "cudaMalloc() or cuMemCreate()");
	int err = WEFT_CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, *physical);

	if (!err && !(properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
		err = weft_fail(-EOPNOTSUPP,
				"this GPU memory cannot be exported; give cuMemCreate() "
				"CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
	if (err)
		weft_cuda.cuMemRelease(*physical);
	return err;
}

static int check_exportable(uint64_t base, uint64_t size)
{
	struct weft_extent extent = {0};

	for (uint64_t at = base; at - base < size; at += extent.size) {
		CUmemGenericAllocationHandle physical = 0;
		int err = retain(at, &extent, &physical);

		if (err)
			return err;
		weft_cuda.cuMemRelease(physical);
	}
	return 0;
}

/* The handle needs nothing more: the peer asks for the descriptors. */
static int vmm_export(const struct weft_allocation *allocation, struct weft_mem_handle *handle)
{
	int err = weft_cuda_enter((int)allocation->place);

	return err ? err : weft_cuda_leave(check_exportable(handle->base, handle->size));
}

static int export_in_context(uint64_t address, struct weft_extent *extent)
{
	CUmemGenericAllocationHandle physical = 0;
	int fd, err = retain(address, extent, &physical);

	if (err)
		return err;
	weft_standard_fds_reserve();
	err = WEFT_CUDA(cuMemExportToShareableHandle, &fd, physical,
			CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
	weft_standard_fds_release();
	weft_cuda.cuMemRelease(physical);
	return err ? err : weft_cuda_keep_fd(fd);
}

int weft_vmm_export(int gpu, uint64_t address, struct weft_extent *extent)
{
	int err = weft_cuda_enter(gpu);

	return err ? err : weft_cuda_leave(export_in_context(address, extent));
}

static int reserve(struct weft_vmm_import *import)
{
	/* Whatever the granularity is, it divides the base and the size. */
	uint64_t bits = import->handle.base | import->handle.size | ALIGNMENT_MAX;
	CUdeviceptr start;
	int err = WEFT_CUDA(cuMemAddressReserve, &start, import->handle.size, bits & -bits, 0, 0);

	if (!err)
		import->start = (void *)(uintptr_t)start; // NOLINT(performance-no-int-to-ptr)
	return err;
}

static int map_extent(CUdeviceptr at, size_t size, int fd, int gpu)
{
	CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu},
				  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
	CUmemGenericAllocationHandle physical;
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	int err = WEFT_CUDA(cuMemImportFromShareableHandle, &physical, (void *)(uintptr_t)fd,
			    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

	if (err)
		return err;
	err = WEFT_CUDA(cuMemMap, at, size, 0, physical, 0);
	/* The mapping keeps the memory. */
	weft_cuda.cuMemRelease(physical);
	return err ? err : WEFT_CUDA(cuMemSetAccess, at, size, &access, 1);
}

int weft_vmm_import(struct weft_vmm_import *import, const struct weft_extent *extent, int fd)
{
	const struct weft_mem_handle *handle = &import->handle;
	uint64_t left = handle->size - import->mapped;
	int err;

	import->generation = extend(import->generation, extent);
	if (!extent->size || extent->size > left ||
	    (extent->size == left && import->generation != handle->generation))
		return weft_fail(-ESTALE, "its GPU memory has changed since it was shared");
	if ((err = weft_cuda_enter(import->gpu)))
		return err;
	if (import->start || !(err = reserve(import)))
		err = map_extent((uintptr_t)import->start + import->mapped, extent->size, fd,
				 import->gpu);
	import->mapped += err ? 0 : extent->size;
	return weft_cuda_leave(err);
}

static int unmap_in_context(uint64_t start, size_t size)
{
	struct weft_extent extent;
	int gpu, err = 0;

	for (uint64_t at = start; !err && at - start < size && find_extent(at, &extent, &gpu);
	     at += extent.size)
		err = WEFT_CUDA(cuMemUnmap, at, extent.size);
	return err ? err : WEFT_CUDA(cuMemAddressFree, start, size);
}

static int vmm_unmap(void *start, size_t size, int gpu)
{
	int err = weft_cuda_enter(gpu);

	return err ? err : weft_cuda_leave(unmap_in_context((uintptr_t)start, size));
}

const struct weft_memory_kind weft_vmm_kind = {.engine = &weft_cuda_engine,
					       .id = WEFT_MEM_VMM,
					       .locate = vmm_locate,
					       .export = vmm_export,
					       .unmap = vmm_unmap,
					       .lives = weft_cuda_extents_live,
					       .choose_gpu = weft_cuda_choose_gpu};
