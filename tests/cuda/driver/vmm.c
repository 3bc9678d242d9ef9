/*
 * Virtual memory management: cuMemCreate() and its kin. Each physical allocation is a memfd. Each
 * reserved range has a shadow on the host, in which those are mapped as they are on the device.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "driver.h"

#define RANGE_SIZE ((size_t)16 << 30)
#define GRANULE ((size_t)2 << 20)

struct physical {
	struct physical *next;
	CUmemGenericAllocationHandle handle;
	CUmemAllocationProp properties;
	int references, mappings;
	int fd;
	off_t offset;
	size_t size; /* 0 for an import, whose size no call tells. */
	bool exported;
	uint64_t home; /* The reservation into whose file a NIC has had it moved, or 0. */
};

struct extent {
	struct extent *next;
	struct reservation *reservation;
	struct physical *physical;
	CUdeviceptr address;
	size_t size;
	uint64_t id;
	unsigned access; /* A bit for each device. */
};

struct reservation {
	struct reservation *next; /* By address. */
	CUdeviceptr address;
	size_t size;
	uint64_t id;
	char *shadow;
	int fd; /* Once a NIC has needed it. */
};

static CUdeviceptr range_start;
static struct physical *physicals;
static struct extent *extents;
static struct reservation *reservations;

static void *map_nothing(void *place, size_t size)
{
	return mmap(place, size, PROT_NONE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0), -1, 0);
}

bool vmm_init(void)
{
	void *start = map_nothing(NULL, RANGE_SIZE);

	range_start = (uintptr_t)start;
	return start != MAP_FAILED;
}

bool is_vmm_address(CUdeviceptr address)
{
	return address - range_start < RANGE_SIZE;
}

static struct reservation *reservation_at(CUdeviceptr address)
{
	struct reservation *one = reservations;

	while (one && address - one->address >= one->size)
		one = one->next;
	return one;
}

static struct extent *extent_at(CUdeviceptr address)
{
	struct extent *one = extents;

	while (one && address - one->address >= one->size)
		one = one->next;
	return one;
}

static struct physical *physical_of(CUmemGenericAllocationHandle handle)
{
	struct physical *one = physicals;

	while (one && (one->handle != handle || !one->references))
		one = one->next;
	return one;
}

static char *shadow_of(const struct extent *extent)
{
	return extent->reservation->shadow + (extent->address - extent->reservation->address);
}

/* Stops at the first gap. */
#define each_extent(one, start, length)                                                            \
	for (struct extent *one = extent_at(start); (one) && (one)->address < (start) + (length);  \
	     (one) = extent_at((one)->address + (one)->size))

static bool is_mapped(CUdeviceptr address, size_t size)
{
	CUdeviceptr end = address;

	each_extent (one, address, size)
		if (one->reservation == reservation_at(address))
			end = one->address + one->size;
	return size && end - address >= size;
}

static bool is_whole_extents(CUdeviceptr address, size_t size)
{
	const struct extent *last = extent_at(address + size - 1);

	return is_mapped(address, size) && extent_at(address)->address == address &&
	       last->address + last->size == address + size;
}

char *vmm_backing_of(CUdeviceptr address, size_t size)
{
	if (!is_mapped(address, size))
		return NULL;
	each_extent (one, address, size)
		if (!(one->access & (one->physical->size ? ~0U : 1U << device_of(current())))) {
			misuse(CUDA_SUCCESS, "cuMemSetAccess has not allowed this");
			return NULL;
		}
	return shadow_of(extent_at(address)) + (address - extent_at(address)->address);
}

struct facts vmm_facts(CUdeviceptr address)
{
	const struct reservation *range = reservation_at(address);
	const struct extent *one = extent_at(address);

	if (!one)
		return (struct facts){.range = range ? range->address : 0,
				      .range_size = range ? range->size : 0};
	return (struct facts){.id = one->id,
			      .device = one->physical->properties.location.id,
			      .start = one->address,
			      .size = one->size,
			      .range = one->reservation->address,
			      .range_size = one->reservation->size};
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	ENTER(0, STANDIN_NO_FAULT);
	(void)prop, (void)option;
	*granularity = GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
			     unsigned long long flags)
{
	ENTER(0, STANDIN_RESERVE);
	struct reservation **place = &reservations;
	size_t unit = alignment > GRANULE ? alignment : GRANULE;
	CUdeviceptr address = round_up(range_start, unit);

	if (!size || (size | addr) % (size_t)getpagesize() || (alignment & (alignment - 1)) ||
	    flags)
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad size, alignment or flag");
	if (size > RANGE_SIZE)
		return CUDA_ERROR_OUT_OF_MEMORY;
	for (; *place && (*place)->address < address + size; place = &(*place)->next)
		address = round_up((*place)->address + (*place)->size, unit);
	char *shadow = is_vmm_address(address + size) ? map_nothing(NULL, size) : MAP_FAILED;
	struct reservation *one = shadow == MAP_FAILED ? NULL : malloc(sizeof(*one));

	if (!one)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*one = (struct reservation){*place, address, size, new_id(), shadow, -1};
	*place = one;
	*ptr = address;
	counts.reservations++;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	ENTER(0, STANDIN_NO_FAULT);
	struct reservation *one = reservation_at(ptr), **place = &reservations;

	if (!one || one->address != ptr || one->size != size)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not a reserved range");
	for (const struct extent *extent = extents; extent; extent = extent->next)
		if (extent->reservation == one)
			return misuse(CUDA_ERROR_INVALID_VALUE, "some of it is still mapped");
	while (*place != one)
		place = &(*place)->next;
	*place = one->next;
	munmap(one->shadow, size);
	if (one->fd >= 0)
		close(one->fd);
	free(one);
	counts.reservations--;
	return CUDA_SUCCESS;
}

static CUresult add_physical(CUmemGenericAllocationHandle *handle, struct physical model)
{
	struct physical *one = model.fd < 0 ? NULL : malloc(sizeof(*one));

	if (!one) {
		if (model.fd >= 0)
			close(model.fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*one = model;
	one->next = physicals;
	one->handle = *handle = new_id();
	one->references = 1;
	physicals = one;
	counts.references++;
	return CUDA_SUCCESS;
}

static void free_if_unused(struct physical *one)
{
	struct physical **place = &physicals;

	if (one->references || one->mappings)
		return;
	while (*place != one)
		place = &(*place)->next;
	*place = one->next;
	close(one->fd);
	free(one);
}

static int new_file(size_t size)
{
	int fd = memfd_create("stand-in-vmm", MFD_CLOEXEC);

	if (fd < 0 || !ftruncate(fd, (off_t)size))
		return fd;
	close(fd);
	return -1;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	ENTER(0, STANDIN_NO_FAULT);
	if (!size || size % GRANULE || flags || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !exists(prop->location.id))
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad size, flag or property");
	return add_physical(
		handle, (struct physical){.properties = *prop, .fd = new_file(size), .size = size});
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	ENTER(0, STANDIN_NO_FAULT);
	struct physical *one = physical_of(handle);

	if (!one)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not a handle");
	one->references--;
	counts.references--;
	free_if_unused(one);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	ENTER(0, STANDIN_NO_FAULT);
	const struct extent *one = extent_at((uintptr_t)addr);

	if (!one)
		return CUDA_ERROR_INVALID_VALUE;
	one->physical->references++;
	counts.references++;
	*handle = one->physical->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
						CUmemGenericAllocationHandle handle)
{
	ENTER(0, STANDIN_NO_FAULT);
	const struct physical *one = physical_of(handle);

	if (!one)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not a handle");
	*prop = one->properties;
	return CUDA_SUCCESS;
}

static bool map_shadow(const struct extent *one)
{
	return mmap(shadow_of(one), one->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		    one->physical->fd, one->physical->offset) != MAP_FAILED;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	ENTER(0, STANDIN_MAP);
	struct extent model = {extents, reservation_at(ptr), physical_of(handle), ptr, size};

	if (!model.physical || offset || flags || !size || (ptr | size) % GRANULE ||
	    (model.physical->size && size != model.physical->size))
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad handle, offset, flag or size");
	if (!model.reservation || model.reservation != reservation_at(ptr + size - 1))
		return misuse(CUDA_ERROR_INVALID_VALUE, "not within a reserved range");
	for (size_t at = 0; at < size; at += GRANULE)
		if (extent_at(ptr + at))
			return misuse(CUDA_ERROR_INVALID_VALUE, "some of it is mapped already");
	struct extent *one = map_shadow(&model) ? malloc(sizeof(*one)) : NULL;

	if (!one)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*one = model;
	one->id = new_id();
	one->physical->mappings++;
	extents = one;
	counts.imports += !one->physical->size;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
	ENTER(0, STANDIN_ACCESS);
	if (count != 1 || !is_whole_extents(ptr, size) ||
	    desc->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !exists(desc->location.id) ||
	    desc->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not whole mappings, or a bad description");
	each_extent (one, ptr, size) {
		int owner = one->physical->properties.location.id;

		if (owner != desc->location.id && !are_peers(owner, desc->location.id))
			return CUDA_ERROR_INVALID_DEVICE;
		one->access |= 1U << desc->location.id;
	}
	return CUDA_SUCCESS;
}

/* cuda.h promises no more than one whole mapping to a call. */
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	ENTER(NEEDS_NO_CAPTURE, STANDIN_NO_FAULT);
	struct extent *one = extent_at(ptr), **place = &extents;

	if (!one || one->address != ptr || one->size != size)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not one whole mapping");
	if (one->physical->size)
		drain_streams();
	else if (is_being_copied(shadow_of(one), size))
		return misuse(CUDA_ERROR_INVALID_VALUE, "a copy still uses it");
	while (*place != one)
		place = &(*place)->next;
	*place = one->next;
	map_nothing(shadow_of(one), size);
	counts.imports -= !one->physical->size;
	one->physical->mappings--;
	free_if_unused(one->physical);
	free(one);
	return CUDA_SUCCESS;
}

/* The descriptor's position is the allocation's offset in the file, plus its device. */
CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType handleType,
				      unsigned long long flags)
{
	ENTER(0, STANDIN_EXPORT);
	struct physical *one = physical_of(handle);

	if (!one || flags || handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    !(one->properties.requestedHandleTypes & handleType))
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad handle, flag or type");
	int fd = reopen_at(one->fd, one->offset + one->properties.location.id);

	if (fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	*(int *)shareableHandle = fd;
	one->exported = true;
	counts.exports++;
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
					CUmemAllocationHandleType shHandleType)
{
	ENTER(USUAL, STANDIN_OPEN);
	int fd = (int)(uintptr_t)osHandle;
	off_t position = lseek(fd, 0, SEEK_CUR);

	if (shHandleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || position < 0)
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad type or descriptor");
	int device = (int)(position % DEVICES_MAX);

	counts.opens++;
	return add_physical(
		handle,
		(struct physical){.properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
						 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}},
				  .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
				  .offset = position - device});
}

/*
 * A NIC gets one file for all its bytes, so these move to their place in the reservation's. They
 * cannot once anything else maps them.
 */
static bool move_home(struct extent *one)
{
	struct reservation *range = one->reservation;
	struct physical *physical = one->physical;
	off_t offset = (off_t)(one->address - range->address);

	if (physical->home)
		return physical->home == range->id && physical->offset == offset;
	if (physical->exported || physical->mappings > 1 || !physical->size)
		return false;
	for (const struct physical *other = physicals; other; other = other->next)
		if (other->home == range->id && other->offset < offset + (off_t)one->size &&
		    offset < other->offset + (off_t)other->size)
			return false;
	if (range->fd < 0)
		range->fd = new_file(range->size);
	if (pwrite(range->fd, shadow_of(one), one->size, offset) != (ssize_t)one->size ||
	    dup3(range->fd, physical->fd, O_CLOEXEC) < 0)
		return false;
	physical->home = range->id;
	physical->offset = offset;
	return map_shadow(one);
}

CUresult vmm_open_for_nic(CUdeviceptr address, size_t size, int *fd)
{
	if (!is_mapped(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	const struct extent *first = extent_at(address);

	if (is_being_copied(first->reservation->shadow, first->reservation->size))
		drain_streams();
	each_extent (one, address, size)
		if (memcmp(&one->physical->properties.location,
			   &first->physical->properties.location, sizeof(CUmemLocation)) != 0 ||
		    !one->physical->properties.allocFlags.gpuDirectRDMACapable || !move_home(one))
			return CUDA_ERROR_NOT_SUPPORTED;
	*fd = reopen_at(first->reservation->fd, (off_t)(address - first->reservation->address));
	return *fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
