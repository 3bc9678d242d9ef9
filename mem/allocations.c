#include "mem/allocations.h"

#include <pthread.h>
#include <stdlib.h>

/* A two-level table by granule, for the 48 bits of address that mmap() hands out unasked. */
#define LEAF_SIZE (1U << 14)
#define LEAVES (1U << 13)

struct granule {
	_Atomic(struct weft_allocation *) allocation;
	_Atomic uint64_t generation; /* Here too, since the allocation may be gone. */
	_Atomic bool remembered;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(struct granule *) leaves[LEAVES]; /* Never freed, so readers need no lock. */
static struct weft_list watchers = {&watchers, &watchers};
static uint64_t generations;

static struct granule *granule_of(const void *address)
{
	uintptr_t index = (uintptr_t)address / WEFT_GRANULE;
	struct granule *leaf = index / LEAF_SIZE < LEAVES ? leaves[index / LEAF_SIZE] : NULL;

	return leaf ? &leaf[index % LEAF_SIZE] : NULL;
}

struct weft_allocation *weft_allocation_find(const void *start, size_t length)
{
	struct granule *granule = granule_of(start);
	struct weft_allocation *allocation = granule ? granule->allocation : NULL;

	return allocation && weft_within(allocation->size,
					 (uint64_t)((const char *)start - allocation->base), length)
		       ? allocation
		       : NULL;
}

bool weft_allocation_lives(const void *base, uint64_t generation)
{
	struct granule *granule = granule_of(base);

	return granule && granule->generation == generation;
}

void weft_allocation_remember(const void *base)
{
	struct granule *granule = granule_of(base);

	if (granule)
		granule->remembered = true;
}

void weft_allocations_lock(void)
{
	pthread_mutex_lock(&lock);
}

void weft_allocations_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void fill(const struct weft_allocation *range, struct weft_allocation *with)
{
	for (size_t offset = 0; offset < range->size; offset += WEFT_GRANULE) {
		struct granule *granule = granule_of(range->base + offset);

		granule->allocation = with;
		granule->generation = with ? with->generation : 0;
		granule->remembered = false;
	}
}

static bool make_leaf(uintptr_t at)
{
	struct granule *leaf = leaves[at];

	if (!leaf)
		leaves[at] = leaf = calloc(LEAF_SIZE, sizeof(*leaf));
	return leaf;
}

int weft_allocation_add(struct weft_allocation *allocation)
{
	uintptr_t first = (uintptr_t)allocation->base / WEFT_GRANULE / LEAF_SIZE;
	uintptr_t last =
		((uintptr_t)allocation->base + allocation->size - 1) / WEFT_GRANULE / LEAF_SIZE;

	for (uintptr_t at = first; at <= last; at++)
		if (at >= LEAVES || !make_leaf(at))
			return weft_fail_memory();
	allocation->generation = ++generations;
	fill(allocation, allocation);
	return 0;
}

void weft_allocation_remove(struct weft_allocation *allocation)
{
	bool remembered = granule_of(allocation->base)->remembered;

	fill(allocation, NULL);
	if (!remembered)
		return;
	weft_list_each (node, &watchers) {
		struct weft_allocation_watcher *watcher =
			weft_container_of(node, struct weft_allocation_watcher, link);

		watcher->base.due = true;
		weft_scheduler_signal(watcher->scheduler, WEFT_ALERT_NEWS);
	}
}

void weft_allocations_forget_watchers(void)
{
	weft_list_init(&watchers);
}

void weft_allocations_watch(struct weft_allocation_watcher *watcher,
			    struct weft_scheduler *scheduler)
{
	if (watcher->scheduler)
		return;
	watcher->scheduler = scheduler;
	weft_list_append(&scheduler->watchers, &watcher->base.link);
	weft_allocations_lock();
	weft_list_append(&watchers, &watcher->link);
	weft_allocations_unlock();
}

void weft_allocations_unwatch(struct weft_allocation_watcher *watcher)
{
	if (!watcher->scheduler)
		return;
	weft_allocations_lock();
	weft_list_unlink(&watcher->link);
	weft_allocations_unlock();
	weft_list_unlink(&watcher->base.link);
	watcher->scheduler = NULL;
}
