#include "mem/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "mem/kind.h"
#include "mem/segment.h"
#include "reactor/fork.h"

#define SMALLEST_SHIFT 6
#define SLAB_CLASSES 12 /* Blocks of 64 B to 128 KiB. */
#define SLAB_SIZE WEFT_GRANULE
#define ORDERS 64

/* A piece of the file, a power of two long. While it is in use it is a large block or a slab. */
struct extent {
	struct weft_list in_all; /* First, so that a leak checker sees a pointer to the start. */
	struct weft_allocation allocation;
	struct weft_registration registration;
	struct weft_list link; /* Spare, or a slab with room. */
	unsigned order;
	unsigned shift;  /* Of a slab's blocks, or 0. */
	uint32_t used;   /* Blocks. */
	uint32_t lowest; /* No word of `taken` below it has a free bit. */
	uint64_t *taken;
	size_t dirty; /* Up to here it may hold old data, since the kernel could not punch it. */
	struct {
		size_t start, end;
	} abandoned; /* A reader may still have a view of these bytes, so their pages stay. */
};

/* Under the lock. */
static struct {
	int fd;
	uint64_t size;
	struct weft_list all;
	struct weft_list spare[ORDERS];
	struct weft_list slabs[SLAB_CLASSES];
} heap = {.fd = -1};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static struct extent *first_of(struct weft_list *list)
{
	return weft_list_empty(list) ? NULL : weft_list_first(list, struct extent, link);
}

static unsigned shift_for(size_t size)
{
	return 64 - (unsigned)__builtin_clzll(weft_max(size, 1 << SMALLEST_SHIFT) - 1);
}

static void start_afresh(void)
{
	heap.fd = -1;
	heap.size = 0;
	weft_list_init(&heap.all);
	for (int i = 0; i < ORDERS; i++)
		weft_list_init(&heap.spare[i]);
	for (int i = 0; i < SLAB_CLASSES; i++)
		weft_list_init(&heap.slabs[i]);
}

static void forget_extents(void)
{
	weft_list_each_entry (struct extent, extent, &heap.all, in_all) {
		/* Any bindings belong to a parent's reactors, which must not be woken. */
		weft_list_init(&extent->registration.bindings);
		if (extent->allocation.base)
			weft_allocation_remove(&extent->allocation);
		free(extent->taken);
		free(extent);
	}
	start_afresh();
}

/* The child has neither the file nor its mappings, and malloc() may get their addresses. */
static void in_child(void)
{
	forget_extents();
	weft_allocations_unlock();
}

static void prepare(void)
{
	start_afresh();
	/* The descriptors' handlers are registered first, so that a fork takes their lock last. */
	weft_fork_generation();
	pthread_atfork(weft_allocations_lock, weft_allocations_unlock, in_child);
}

/* Whoever takes the lock first must make it safe across a fork. */
void weft_allocations_lock(void)
{
	pthread_once(&once, prepare);
	pthread_mutex_lock(&lock);
}

void weft_allocations_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

int weft_heap_fd(void)
{
	return heap.fd;
}

static int take_extent(unsigned order, struct extent **out)
{
	struct extent *extent = first_of(&heap.spare[order]);

	if (extent) {
		weft_list_detach(&extent->link);
		*out = extent;
		return 0;
	}
	int err = heap.fd < 0 ? weft_file_create("weft-heap", &heap.fd) : 0;

	if (err || (err = weft_file_grow(heap.fd, heap.size + (UINT64_C(1) << order))))
		return err;
	extent = malloc(sizeof(*extent));
	if (!extent)
		return weft_fail_memory();
	*extent = (struct extent){.allocation = {.place = heap.size,
						 .kind = &weft_memfd_kind,
						 .registration = &extent->registration},
				  .order = order};
	weft_list_init(&extent->link);
	weft_list_append(&heap.all, &extent->in_all);
	heap.size += UINT64_C(1) << order;
	*out = extent;
	return 0;
}

/* Maps whole granules, so that no other memory shares one. */
static char *map_granules(uint64_t place, size_t size)
{
	char *room = mmap(NULL, size + WEFT_GRANULE, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (room == MAP_FAILED)
		return NULL;
	size_t lead = -(uintptr_t)room % WEFT_GRANULE;

	if (!weft_map_shared_at(room + lead, heap.fd, place, size)) {
		munmap(room, size + WEFT_GRANULE);
		return NULL;
	}
	if (lead)
		munmap(room, lead);
	munmap(room + lead + size, WEFT_GRANULE - lead);
	return room + lead;
}

/* This frees the pages under peers' mappings too. */
static bool punch(const struct extent *extent, size_t start, size_t end)
{
	return !fallocate(heap.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)(extent->allocation.place + start), (off_t)(end - start));
}

static void put_extent(struct extent *extent)
{
	struct weft_allocation *allocation = &extent->allocation;

	if (allocation->base) {
		munmap(allocation->base, weft_round_up(allocation->size, WEFT_GRANULE));
		extent->dirty = weft_max(extent->dirty, allocation->size);
	}
	allocation->base = NULL;
	free(extent->taken);
	extent->taken = NULL;
	weft_list_detach(&extent->link);
	if (punch(extent, weft_round_up(extent->abandoned.end, (size_t)getpagesize()),
		  (size_t)1 << extent->order))
		extent->dirty = 0;
	if (!extent->abandoned.end)
		weft_list_append(&heap.spare[extent->order], &extent->link);
	if (extent->abandoned.start)
		punch(extent, 0, extent->abandoned.start);
}

static int create(size_t size, unsigned shift, struct extent **out)
{
	size_t mapped = weft_round_up(size, WEFT_GRANULE);
	struct extent *extent;
	int err = take_extent(shift_for(mapped), &extent);

	if (err)
		return err;
	extent->shift = shift;
	extent->used = extent->lowest = 0;
	extent->allocation.size = size;
	extent->allocation.base = map_granules(extent->allocation.place, mapped);
	if (!extent->allocation.base)
		err = weft_fail(-errno,
				"mapping shared memory: %s (check ulimit -v and vm.max_map_count)",
				strerror(errno));
	else if (shift &&
		 !(extent->taken = calloc((SLAB_SIZE >> shift) / 64 + 1, sizeof(uint64_t))))
		err = weft_fail_memory();
	else
		err = weft_allocation_add(&extent->allocation);
	if (err)
		put_extent(extent);
	else
		*out = extent;
	return err;
}

static void destroy(struct extent *extent)
{
	weft_allocation_remove(&extent->allocation);
	put_extent(extent);
}

static int take_block(unsigned shift, void **out)
{
	struct weft_list *slabs = &heap.slabs[shift - SMALLEST_SHIFT];
	struct extent *slab = first_of(slabs);
	int err = slab ? 0 : create(SLAB_SIZE, shift, &slab);

	if (err)
		return err;
	weft_list_append_once(slabs, &slab->link);
	while (!~slab->taken[slab->lowest])
		slab->lowest++;
	unsigned bit = (unsigned)__builtin_ctzll(~slab->taken[slab->lowest]);

	slab->taken[slab->lowest] |= UINT64_C(1) << bit;
	if (++slab->used == SLAB_SIZE >> shift)
		weft_list_detach(&slab->link);
	*out = slab->allocation.base + (((size_t)slab->lowest * 64 + bit) << shift);
	return 0;
}

static bool put_block(struct extent *slab, size_t offset)
{
	struct weft_list *slabs = &heap.slabs[slab->shift - SMALLEST_SHIFT];
	size_t index = offset >> slab->shift;
	uint64_t bit = UINT64_C(1) << index % 64;

	if (index << slab->shift != offset || !(slab->taken[index / 64] & bit))
		return false;
	slab->taken[index / 64] &= ~bit;
	slab->lowest = (uint32_t)weft_min(slab->lowest, index / 64);
	if (!slab->abandoned.end)
		weft_list_append_once(slabs, &slab->link);
	/* Keep the last slab of a size, or alternating allocs and frees would each map one. */
	if (!--slab->used && (slab->abandoned.end || slabs->next != slabs->prev))
		destroy(slab);
	return true;
}

/* The file is sparse, so nothing else would refuse an absurd size before its pages are touched. */
static int check_size(size_t size)
{
	struct sysinfo host;

	if (size <= WEFT_MESSAGE_MAX &&
	    (sysinfo(&host) || size / host.mem_unit <= host.totalram + host.totalswap))
		return 0;
	return weft_fail(-ENOMEM, "%zu bytes are more than this host's memory", size);
}

int weft_heap_alloc(size_t size, void **out)
{
	bool small = size <= (size_t)1 << (SMALLEST_SHIFT + SLAB_CLASSES - 1);
	struct extent *extent = NULL;
	size_t dirty = size;
	int err = small ? 0 : check_size(size);

	if (err)
		return err;
	weft_allocations_lock();
	if (small)
		err = take_block(shift_for(size), out);
	else
		err = create(weft_round_up(size, (size_t)getpagesize()), 0, &extent);
	if (extent) {
		*out = extent->allocation.base;
		dirty = weft_min(extent->dirty, extent->allocation.size);
	}
	weft_allocations_unlock();
	if (!err && dirty)
		memset(*out, 0, dirty);
	return err;
}

int weft_heap_free(void *memory)
{
	weft_allocations_lock();
	struct weft_allocation *allocation = weft_allocation_find(memory, 1);
	bool freed = false;

	if (allocation) {
		struct extent *extent = weft_container_of(allocation, struct extent, allocation);
		size_t offset = (size_t)((char *)memory - allocation->base);

		if (extent->shift)
			freed = put_block(extent, offset);
		else if ((freed = !offset))
			destroy(extent);
	}
	weft_allocations_unlock();
	return freed ? 0
		     : weft_fail(-EINVAL, "%p is not from weft_mem_alloc(), or is free already",
				 memory);
}

static bool is_in_use(void)
{
	weft_list_each_entry (struct extent, extent, &heap.all, in_all)
		if (extent->allocation.base && (!extent->shift || extent->used))
			return true;
	return false;
}

static void close_heap(void)
{
	weft_list_each_entry (struct extent, slab, &heap.all, in_all)
		if (slab->allocation.base)
			munmap(slab->allocation.base, SLAB_SIZE);
	weft_fd_untrack(heap.fd);
	close(heap.fd);
	forget_extents();
	weft_allocations_free_table();
}

/*
 * For dlclose(). It runs at exit() too, while other threads may go on. So it takes nothing that is
 * in use, waits for no lock, and leaves a heap that can be used again.
 */
__attribute__((destructor)) static void close_idle_heap(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	if (heap.fd >= 0 && !is_in_use() && weft_fork_lock_if_idle()) {
		close_heap();
		weft_fork_unlock();
	}
	pthread_mutex_unlock(&lock);
}

/* From here on the process writes to copies of the pages. A failed mmap() may leave a hole. */
static void make_private(struct weft_allocation *allocation)
{
	size_t size = weft_round_up(allocation->size, WEFT_GRANULE);

	allocation->is_private =
		weft_map_private_at(allocation->base, heap.fd, allocation->place, size);
	if (!allocation->is_private)
		weft_map_shared_at(allocation->base, heap.fd, allocation->place, size);
}

bool weft_heap_abandon(struct iovec bytes, bool may_remap)
{
	weft_allocations_lock();
	struct weft_allocation *allocation = weft_allocation_find(bytes.iov_base, bytes.iov_len);

	if (allocation) {
		struct extent *extent = weft_container_of(allocation, struct extent, allocation);
		size_t start = (size_t)((char *)bytes.iov_base - allocation->base);

		if (!extent->abandoned.end || start < extent->abandoned.start)
			extent->abandoned.start = start;
		extent->abandoned.end = weft_max(extent->abandoned.end, start + bytes.iov_len);
		weft_list_detach(&extent->link);
		if (may_remap && !allocation->is_private)
			make_private(allocation);
	}
	bool is_safe = !allocation || allocation->is_private;

	weft_allocations_unlock();
	return is_safe;
}
