/*
 * A user's memory, registered with every rail or with one. Pinning pages takes long, so it is done
 * in slices, a few in each turn. Slices also keep each of the devices' registrations within their
 * page limits.
 */
#ifndef WEFT_EFA_REGISTRATION_H
#define WEFT_EFA_REGISTRATION_H

#include "efa/memory.h"

struct weft_efa_slice {
	uint16_t rails; /* A bit for each one that has it. */
	bool wanted;
};

struct weft_efa_registration {
	/* Its creator sets these. */
	struct weft_efa_memory *memory;
	struct iovec bytes;
	uint64_t iova;
	unsigned access;
	uint32_t lacking; /* A bit for each rail that is to be left out. */
	int gpu;          /* -1 for host memory. */
	bool for_one_transfer;
	struct weft_region *region; /* Held until the devices have let go; or NULL. */

	bool needs_flush;
	bool by_peer_memory;
	int error;    /* Of weft_efa_register(). It registers no more slices. */
	char *reason; /* For either of those two; or NULL. */
	uint64_t refused_at;
	uint32_t users;
	uint32_t rails; /* A bit for each one that is not lacking. */
	uint32_t order, slice_count;
	uint32_t wanted_count; /* How many slices are, and some rail lacks. */
	uint32_t whole_count;  /* How many all its rails have. */
	uint32_t cursor, steps;
	struct weft_list in_queue;
	struct weft_efa_slice *slices;
	uint32_t *rkeys;
	struct ibv_mr *mrs[]; /* Like rkeys, in the order of a key table. */
};

void weft_efa_registrar_start(struct weft_efa_memory *memory);
/* Every registration has been put. */
void weft_efa_registrar_stop(struct weft_efa_memory *memory);

/* With one user, and no slice yet. NULL: no memory. */
struct weft_efa_registration *weft_efa_registration_create(struct weft_efa_registration settings);
/* Harmless on NULL. */
void weft_efa_registration_put(struct weft_efa_registration *registration);

/*
 * Has these bytes, of which there are some, registered. Returns 0 if they are; -EINPROGRESS if they
 * are to be asked for again after memory->registered(); or else the error, with its message.
 */
int weft_efa_registration_want(struct weft_efa_registration *registration, size_t offset,
			       size_t length);

/* Before a new use. Forgets a shortage that was a while ago, so that it is tried again. */
void weft_efa_registration_renew(struct weft_efa_registration *registration);
/* Records the reason for its error, and returns that. */
int weft_efa_registration_fail(const struct weft_efa_registration *registration);

static inline bool weft_efa_registration_has(const struct weft_efa_registration *registration,
					     size_t offset)
{
	return registration->slices[offset >> registration->order].rails == registration->rails;
}

/* For a request that starts at @offset. */
static inline const struct ibv_mr *
weft_efa_registration_mr(const struct weft_efa_registration *registration, size_t offset,
			 uint32_t rail)
{
	return registration
		->mrs[(offset >> registration->order) * registration->memory->rails + rail];
}

/* Describes registered bytes for a peer. Returns their key table. */
struct iovec weft_efa_registration_describe(const struct weft_efa_registration *registration,
					    size_t offset, size_t length,
					    struct weft_efa_span *span);

#endif
