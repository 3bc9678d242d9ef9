#include "mem/allocations.h"

#include <stdlib.h>

#include "core/base/error.h"

/* A two-level table by granule, for the 48 bits of address that mmap() hands out unasked. */
#define LEAF_SIZE (1U << 14)
#define LEAVES (1U << 13)

typedef _Atomic(struct weft_allocation *) granule;

/* Kept while any reactor is open, so readers need no lock. */
static _Atomic(granule *) leaves[LEAVES];
static uint64_t generations;

static granule *granule_of(const void *address)
{
	uintptr_t index = (uintptr_t)address / WEFT_GRANULE;
	granule *leaf = index / LEAF_SIZE < LEAVES ? leaves[index / LEAF_SIZE] : NULL;

	return leaf ? &leaf[index % LEAF_SIZE] : NULL;
}

struct weft_allocation *weft_allocation_find(const void *start, size_t length)
{
	granule *slot = granule_of(start);
	struct weft_allocation *allocation = slot ? *slot : NULL;

	return allocation && weft_within(allocation->size,
					 (uint64_t)((const char *)start - allocation->base), length)
		       ? allocation
		       : NULL;
}

static void fill(const struct weft_allocation *range, struct weft_allocation *with)
{
	for (size_t offset = 0; offset < range->size; offset += WEFT_GRANULE)
		*granule_of(range->base + offset) = with;
}

int weft_allocation_add(struct weft_allocation *allocation)
{
	uintptr_t first = (uintptr_t)allocation->base / WEFT_GRANULE / LEAF_SIZE;
	uintptr_t last =
		((uintptr_t)allocation->base + allocation->size - 1) / WEFT_GRANULE / LEAF_SIZE;

	for (uintptr_t at = first; at <= last; at++) {
		if (at < LEAVES && !leaves[at])
			leaves[at] = calloc(LEAF_SIZE, sizeof(granule));
		if (at >= LEAVES || !leaves[at])
			return weft_fail_memory();
	}
	allocation->generation = ++generations;
	weft_registration_init(allocation->registration, allocation->base, allocation->size,
			       allocation->kind);
	fill(allocation, allocation);
	return 0;
}

void weft_allocation_remove(struct weft_allocation *allocation)
{
	fill(allocation, NULL);
	weft_registration_end(allocation->registration);
}

void weft_allocations_free_table(void)
{
	for (size_t i = 0; i < LEAVES; i++)
		if (leaves[i])
			free(atomic_exchange(&leaves[i], NULL));
}
