/*
 * Device memory, IPC handles and pinned memory. Addresses come from a range that the host cannot
 * touch, lowest first, so that they are used again. The bytes are elsewhere: in one memfd, which
 * importers open through /proc. A page in front of each allocation holds its id while it lives.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "driver.h"

#define RANGE_SIZE ((size_t)8 << 30)
#define SKEW 512
#define FRONT ((size_t)64 << 10) /* The largest page. */
#define FRESH_BYTE 0xd5

/* What an IPC handle holds. */
struct origin {
	uint64_t id;
	uint64_t address, size, offset;
	pid_t pid;
	int fd, device;
};

_Static_assert(sizeof(struct origin) <= sizeof(CUipcMemHandle), "it fits");

struct block {
	struct block *next; /* By address. */
	CUdeviceptr address;
	char *map, *bytes;
	CUcontext context;
	uint64_t id;
	struct origin origin;
	bool managed, synchronous;
	int opens; /* Above 0 for an import. */
};

struct pin {
	struct pin *next;
	char *start;
	size_t size;
};

/* The bytes of a freed allocation. */
struct remains {
	struct remains *next;
	off_t offset, size;
};

static struct remains *remains;
static CUdeviceptr range_start;
static int file;
static uint64_t file_size, last_id;
static struct block *blocks;
static struct pin *pins;

uint64_t new_id(void)
{
	return ++last_id;
}

static size_t page_size(void)
{
	return (size_t)getpagesize();
}

/* As on a real GPU, a small allocation need not start a page. Here no other shares its pages. */
static size_t skew_of(size_t size)
{
	return size < FRONT ? SKEW : 0;
}

/* In the file. */
static size_t extent_of(size_t size)
{
	return FRONT + round_up(skew_of(size) + size, FRONT);
}

static CUdeviceptr first_page(const struct block *block)
{
	return block->address - skew_of(block->origin.size);
}

static CUdeviceptr end_of_pages(const struct block *block)
{
	return round_up(block->address + block->origin.size, page_size());
}

bool memory_init(void)
{
	void *start = mmap(NULL, RANGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
			   -1, 0);

	range_start = (uintptr_t)start;
	file = memfd_create("stand-in-gpu", MFD_CLOEXEC);
	return start != MAP_FAILED && file >= 0;
}

bool is_device_address(const void *pointer)
{
	return (uintptr_t)pointer - range_start < RANGE_SIZE || is_vmm_address((uintptr_t)pointer);
}

static struct block *block_at(CUdeviceptr address)
{
	struct block *block = blocks;

	while (block && address - block->address >= block->origin.size)
		block = block->next;
	return block;
}

char *backing_of(CUdeviceptr address, size_t size)
{
	struct block *block = block_at(address);

	if (is_vmm_address(address))
		return vmm_backing_of(address, size);
	if (!block || size > block->address + block->origin.size - address)
		return NULL;
	if (block->opens && block->context != current()) {
		misuse(CUDA_SUCCESS, "an import is used outside the context that opened it");
		return NULL;
	}
	return block->bytes + (address - block->address);
}

static struct block *add_block(int fd, struct origin origin)
{
	struct block **place = &blocks;
	CUdeviceptr address = range_start;
	size_t skew = skew_of(origin.size);

	for (; *place && first_page(*place) - address < skew + origin.size; place = &(*place)->next)
		address = end_of_pages(*place);
	if (skew + origin.size > range_start + RANGE_SIZE - address)
		return NULL;
	char *map = mmap(NULL, extent_of(origin.size), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			 (off_t)origin.offset);
	struct block *block = map == MAP_FAILED ? NULL : malloc(sizeof(*block));

	if (block) {
		*block = (struct block){*place,    address + skew, map,   map + FRONT + skew,
					current(), new_id(),       origin};
		*place = block;
	}
	return block;
}

static void remove_block(struct block *block)
{
	struct block **place = &blocks;

	while (*place != block)
		place = &(*place)->next;
	*place = block->next;
	munmap(block->map, extent_of(block->origin.size));
	free(block);
}

static CUresult allocate(CUdeviceptr *address, size_t size, bool managed)
{
	struct origin origin = {0, 0, size, file_size, getpid(), file, device_of(current())};
	struct block *block = NULL;

	if (!size)
		return misuse(CUDA_ERROR_INVALID_VALUE, "no bytes");
	file_size += extent_of(size);
	if (ftruncate(file, (off_t)file_size) || !(block = add_block(file, origin)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	block->managed = managed;
	block->origin.id = block->id;
	block->origin.address = *address = block->address;
	memcpy(block->map, &block->id, sizeof(block->id));
	memset(block->bytes, FRESH_BYTE, size);
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	return allocate(dptr, bytesize, false);
}

/* Here this is just memory that has no IPC handle. */
CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	(void)flags;
	return allocate(dptr, bytesize, true);
}

static void punch(off_t offset, off_t size)
{
	fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

/* A NIC's descriptor holds a lock on the bytes that it keeps alive. */
static void release_remains(void)
{
	for (struct remains **place = &remains, *one; (one = *place);) {
		struct flock held = {.l_type = F_WRLCK, .l_start = one->offset, .l_len = one->size};

		if (!fcntl(file, F_OFD_GETLK, &held) && held.l_type != F_UNLCK) {
			place = &one->next;
			continue;
		}
		punch(one->offset, one->size);
		*place = one->next;
		free(one);
	}
}

/* Importers keep their mappings, and read zeros. */
CUresult cuMemFree(CUdeviceptr dptr)
{
	ENTER(UNSAFE, STANDIN_NO_FAULT);
	drain_streams();
	struct block *block = block_at(dptr);

	if (!block || block->address != dptr || block->opens)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not the start of an allocation");
	struct remains *left = malloc(sizeof(*left));

	if (!left)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*left = (struct remains){remains, (off_t)block->origin.offset,
				 (off_t)extent_of(block->origin.size)};
	remains = left;
	punch(left->offset, FRONT);
	release_remains();
	remove_block(block);
	return CUDA_SUCCESS;
}

static struct facts facts_of(CUdeviceptr address)
{
	const struct block *block = block_at(address);

	if (!block)
		return vmm_facts(address);
	return (struct facts){.id = block->id,
			      .device = block->origin.device,
			      .start = block->address,
			      .size = block->origin.size,
			      .range = block->address,
			      .range_size = block->origin.size,
			      .managed = block->managed,
			      .has_ipc_handle = !block->managed};
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
	ENTER(NEEDS_CONTEXT, STANDIN_NO_FAULT);
	struct facts facts = facts_of(dptr);

	if (!facts.id)
		return CUDA_ERROR_NOT_FOUND;
	if (pbase)
		*pbase = facts.start;
	if (psize)
		*psize = facts.size;
	return CUDA_SUCCESS;
}

/* An unknown pointer is no error: it gets empty answers. */
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
				void **data, CUdeviceptr ptr)
{
	ENTER(0, STANDIN_NO_FAULT);
	struct facts facts = facts_of(ptr);
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	unsigned host_type = is_pinned((void *)(uintptr_t)ptr, 1) ? CU_MEMORYTYPE_HOST : 0;

	for (unsigned i = 0; i < numAttributes; i++) {
		switch (attributes[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)data[i] = facts.id ? CU_MEMORYTYPE_DEVICE : host_type;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
			*(int *)data[i] = facts.id ? facts.device : CU_DEVICE_INVALID;
			break;
		case CU_POINTER_ATTRIBUTE_BUFFER_ID:
			*(unsigned long long *)data[i] = facts.id;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
			*(CUdeviceptr *)data[i] = facts.range;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
			*(size_t *)data[i] = facts.range_size;
			break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED:
			*(bool *)data[i] = facts.managed;
			break;
		case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
			*(bool *)data[i] = facts.has_ipc_handle;
			break;
		default:
			return misuse(CUDA_ERROR_INVALID_VALUE,
				      "the stand-in lacks this attribute");
		}
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	ENTER(USUAL, STANDIN_NO_FAULT);
	struct block *block = block_at(ptr);

	if (vmm_facts(ptr).id)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (!block || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return misuse(CUDA_ERROR_INVALID_VALUE, "no allocation, or a bad attribute");
	counts.synchronous += *(const unsigned *)value && !block->synchronous;
	block->synchronous = *(const unsigned *)value;
	return CUDA_SUCCESS;
}

/* The allocation whose pages hold the range. */
static const struct block *block_around(CUdeviceptr address, size_t size)
{
	const struct block *block = blocks;

	while (block && end_of_pages(block) <= address)
		block = block->next;
	return block && address >= first_page(block) && size <= end_of_pages(block) - address
		       ? block
		       : NULL;
}

int reopen_at(int fd, off_t position)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	int copy = open(path, O_RDWR | O_CLOEXEC);

	if (copy >= 0)
		lseek(copy, position, SEEK_SET);
	return copy;
}

static CUresult open_for_nic(CUdeviceptr address, size_t size, int *fd)
{
	const struct block *block = block_around(address, size);

	if (is_vmm_address(address))
		return vmm_open_for_nic(address, size, fd);
	if (!block || !size || block->managed || block->opens)
		return CUDA_ERROR_INVALID_VALUE;
	off_t position = (off_t)(block->origin.offset + FRONT + (address - first_page(block)));
	struct flock held = {.l_type = F_RDLCK, .l_start = position, .l_len = (off_t)size};

	if ((*fd = reopen_at(file, position)) < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	fcntl(*fd, F_OFD_SETLK, &held);
	return CUDA_SUCCESS;
}

/* Which platforms take the flag for PCIe is not documented. Here Blackwell does. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
				       CUmemRangeHandleType handleType, unsigned long long flags)
{
	ENTER(USUAL, STANDIN_DMABUF_EXPORT);
	if (!has_dmabuf())
		return misuse(CUDA_ERROR_NOT_SUPPORTED, "the device has no dmabuf");
	if (handleType != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags > 1)
		return misuse(CUDA_ERROR_INVALID_VALUE, "a bad type or flag");
	if (!size || dptr % page_size() || size % page_size())
		return misuse(CUDA_ERROR_INVALID_VALUE, "not whole host pages");
	if (!block_around(dptr, size) && !vmm_backing_of(dptr, size))
		return misuse(CUDA_ERROR_INVALID_VALUE, "not all of it is allocated");
	if (flags && compute_major() < 10)
		return CUDA_ERROR_NOT_SUPPORTED;
	CUresult result = open_for_nic(dptr, size, handle);

	counts.dmabufs += !result;
	return result;
}

EXPORTED int standin_peer_memory(const void *start, size_t length)
{
	int fd = -1;

	pthread_mutex_lock(&lock);
	open_for_nic((uintptr_t)start, length, &fd);
	pthread_mutex_unlock(&lock);
	return fd;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
	ENTER(USUAL, STANDIN_EXPORT);
	const struct block *block = block_at(dptr);

	if (is_vmm_address(dptr))
		return CUDA_ERROR_INVALID_VALUE;
	if (!block || block->address != dptr)
		return misuse(CUDA_ERROR_INVALID_VALUE, "not the start of an allocation");
	if (block->context != current())
		return misuse(CUDA_ERROR_INVALID_CONTEXT, "the allocation is of another context");
	if (block->managed || block->opens)
		return CUDA_ERROR_INVALID_VALUE;
	*pHandle = (CUipcMemHandle){0};
	memcpy(pHandle, &block->origin, sizeof(block->origin));
	counts.exports++;
	return CUDA_SUCCESS;
}

/* The import, in the current context, of anything that was at those addresses of that process. */
static struct block *overlapping_import(const struct origin *origin)
{
	for (struct block *block = blocks; block; block = block->next)
		if (block->opens && block->context == current() &&
		    block->origin.pid == origin->pid &&
		    block->origin.address < origin->address + origin->size &&
		    origin->address < block->origin.address + block->origin.size)
			return block;
	return NULL;
}

static struct block *import(const struct origin *origin)
{
	struct block *block = NULL;
	char path[64];
	uint64_t id;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", origin->pid, origin->fd);
	int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return NULL;
	if (pread(fd, &id, sizeof(id), (off_t)origin->offset) == sizeof(id) && id == origin->id)
		block = add_block(fd, *origin);
	close(fd);
	counts.imports += block != NULL;
	return block;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
	ENTER(UNSAFE, STANDIN_OPEN);
	int device = device_of(current());
	struct origin origin;

	memcpy(&origin, &handle, sizeof(origin));
	if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !origin.id)
		return misuse(CUDA_ERROR_INVALID_VALUE, "bad flags, or no handle");
	if (origin.pid == getpid())
		return misuse(CUDA_ERROR_INVALID_CONTEXT, "the handle is this process's own");
	if (origin.device != device && !are_peers(origin.device, device))
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	struct block *block = overlapping_import(&origin);

	/* Not in cuda.h, but what real drivers are known to answer. */
	if (block && block->origin.id != origin.id)
		return CUDA_ERROR_ALREADY_MAPPED;
	if (!block && !(block = import(&origin)))
		return CUDA_ERROR_INVALID_HANDLE;
	block->opens++;
	counts.opens++;
	*pdptr = block->address;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE, STANDIN_NO_FAULT);
	struct block *block = block_at(dptr);

	if (!block || block->address != dptr || !block->opens || block->context != current())
		return misuse(CUDA_ERROR_INVALID_VALUE, "not an import of the current context");
	if (block->opens == 1 && is_being_copied(block->bytes, block->origin.size))
		return misuse(CUDA_ERROR_INVALID_VALUE, "a copy still uses it");
	counts.closes++;
	if (!--block->opens) {
		counts.imports--;
		remove_block(block);
	}
	return strikes(STANDIN_CLOSE) ? CUDA_ERROR_INVALID_VALUE : current()->sticky;
}

bool is_pinned(const void *pointer, size_t size)
{
	for (const struct pin *pin = pins; pin; pin = pin->next) {
		size_t offset = (uintptr_t)pointer - (uintptr_t)pin->start;

		if (offset < pin->size && size <= pin->size - offset)
			return true;
	}
	return false;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
	ENTER(UNSAFE, STANDIN_PIN);
	struct pin *pin = malloc(sizeof(*pin) + bytesize);

	(void)Flags;
	if (!pin)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*pp = pin + 1;
	*pin = (struct pin){pins, *pp, bytesize};
	pins = pin;
	counts.pinned++;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p)
{
	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE, STANDIN_NO_FAULT);
	struct pin **place = &pins;

	while (*place && (*place)->start != p)
		place = &(*place)->next;
	struct pin *pin = *place;

	if (!pin || is_being_copied(pin->start, pin->size))
		return misuse(CUDA_ERROR_INVALID_VALUE, "not pinned, or a copy still uses it");
	*place = pin->next;
	free(pin);
	counts.pinned--;
	return current()->sticky;
}
