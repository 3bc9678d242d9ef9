/* Regions: memory that peers may reach by key. */
#ifndef WEFT_CORE_RMA_REGION_H
#define WEFT_CORE_RMA_REGION_H

#include "core/endpoint.h"
#include "core/rma/wire.h"

struct weft_region {
	struct weft_keyq_node node;
	struct weft_keyq_node by_address; /* If a NIC could register it. */
	struct weft_list link;
	struct weft_endpoint *endpoint;
	struct weft_registration memory;
	struct weft_region_attr attr;
	struct weft_counter *counter;
	struct weft_counter *read_counter;

	struct weft_list gates;
	struct weft_list frames;        /* The direct frames that use its memory. */
	uint32_t holds;                 /* Its key, its gates, and copies to or from it. */
	struct weft_op *deregistration; /* Completes when the last hold has gone. */
};

/* The options have been checked. */
int weft_region_add(struct weft_endpoint *endpoint, const struct weft_region_opts *opts,
		    uint64_t key);
int weft_region_remove(struct weft_endpoint *endpoint, uint64_t key, weft_callback callback,
		       void *context);
void weft_regions_remove_all(struct weft_endpoint *endpoint);
struct weft_region *weft_region_find(const struct weft_endpoint *endpoint, uint64_t key);
/* The same. Returns what a peer's access is refused with if there is none. */
int weft_region_find_for_peer(const struct weft_endpoint *endpoint, uint64_t key,
			      struct weft_region **region);
/* A region that holds all of @bytes, which are of @kind, and that a NIC could register, or NULL. */
struct weft_region *weft_region_around(const struct weft_endpoint *endpoint, struct iovec bytes,
				       const struct weft_memory_kind *kind);
void weft_region_release(struct weft_region *region);

/* May direct frames reach it? */
static inline bool weft_region_is_direct(const struct weft_region *region)
{
	return region->memory.kind->cpu_access;
}

/* What an access needs of a region. */
struct weft_access_spec {
	uint64_t address;
	uint64_t length;
	uint32_t rights;
	uint32_t width; /* Of an atomic's elements, or 0. */
};

static inline const struct weft_memory_kind *weft_region_kind(const struct weft_endpoint *endpoint,
							      const struct weft_region_attr *attr)
{
	return attr->flags & WEFT_REGION_DEVICE ? endpoint->scheduler->gpu_memory
						: &weft_host_memory;
}

WEFT_INLINE uint64_t weft_region_offset(const struct weft_region_attr *attr, uint64_t address)
{
	return address - (attr->flags & WEFT_REGION_VIRTUAL ? attr->start : 0);
}

/* In its owner's address space. A region may start at NULL, and span all of that. */
static inline char *weft_region_at(const struct weft_region_attr *attr, uint64_t address)
{
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	return (char *)(attr->start + weft_region_offset(attr, address));
}

WEFT_INLINE int weft_region_check(const struct weft_region_attr *attr, struct weft_access_spec spec)
{
	uint64_t offset = weft_region_offset(attr, spec.address);

	if (unlikely(spec.rights & ~attr->flags))
		return -EACCES;
	if (unlikely(!weft_within(attr->length, offset, spec.length)))
		return -ERANGE;
	if (spec.width && unlikely(attr->flags & WEFT_REGION_DEVICE))
		return -EOPNOTSUPP;
	return spec.width && unlikely((attr->start + offset) & (spec.width - 1)) ? -EINVAL : 0;
}

WEFT_INLINE void weft_counter_add(struct weft_counter *counter, int status)
{
	if (!counter)
		return;
	uint64_t *count = status ? &counter->failed : &counter->done;

	/* Pairs with weft_counter_read(). Only the reactor's thread writes. */
	__atomic_store_n(count, *count + 1, __ATOMIC_RELEASE);
}

/* core/rma/gate.c: the owner's side of gates. */

/* Opens a gate of @peer's link for @region, and names it in @packed. */
int weft_gate_open(struct weft_peer *peer, struct weft_region *region,
		   struct weft_packed_rkey *packed);
/* Closes the region's gates. One that is occupied keeps its hold until it is empty. */
void weft_gates_close(struct weft_region *region);
/* The same for all gates of a link. With @trusted unset, nobody counts as being inside. */
void weft_gates_close_link(struct weft_link *link, bool trusted);

#endif
