/* The owner's side of gates: which region each is open for, and waiting for closed ones to empty.
 */
#include <stdlib.h>

#include "core/rma/region.h"

#define OCCUPANTS ((UINT64_C(1) << WEFT_GATE_SERIAL_SHIFT) - 1)

struct permit {
	struct weft_list link; /* In its region's list; once closed, in the link's. */
	struct weft_link *of;
	struct weft_region *region;
	uint32_t serial; /* 0 once closed. */
	uint16_t gate;
};

/* Made for a link's first permit. */
struct weft_permits {
	struct weft_list closed;
	uint32_t serial;
	uint32_t next;
	struct permit *at[WEFT_GATES];
};

static struct permit *permit_of(struct weft_list *link)
{
	return weft_container_of(link, struct permit, link);
}

static void destroy(struct permit *permit)
{
	permit->of->permits->at[permit->gate] = NULL;
	weft_list_unlink(&permit->link);
	weft_region_release(permit->region);
	free(permit);
}

static void close_gate(struct permit *permit, bool trusted)
{
	struct weft_link *link = permit->of;
	uint64_t word = atomic_fetch_and(&link->our_gates[permit->gate], OCCUPANTS);

	if (!trusted || !(word & OCCUPANTS)) {
		destroy(permit);
	} else if (permit->serial) {
		permit->serial = 0;
		weft_list_unlink(&permit->link);
		weft_list_append(&link->permits->closed, &permit->link);
		if (link->ops->rma->await)
			link->ops->rma->await(link);
	}
}

bool weft_gates_review(struct weft_link *link)
{
	if (!link->permits)
		return false;
	weft_list_each (node, &link->permits->closed)
		if (!(atomic_load(&link->our_gates[permit_of(node)->gate]) & OCCUPANTS))
			destroy(permit_of(node));
	return !weft_list_empty(&link->permits->closed);
}

void weft_passage_left(const struct weft_passage *passage)
{
	passage->link->ops->rma->left(passage->link);
}

void weft_permits_revoke(struct weft_region *region)
{
	weft_list_each (node, &region->permits)
		close_gate(permit_of(node), true);
}

void weft_permits_revoke_link(struct weft_link *link, bool trusted)
{
	if (!link->permits)
		return;
	for (int gate = 0; gate < WEFT_GATES; gate++)
		if (link->permits->at[gate])
			close_gate(link->permits->at[gate], trusted);
	if (weft_gates_review(link))
		return;
	free(link->permits);
	link->permits = NULL;
}

/* If all are taken, one is closed in turn. Its visitor asks again when it next comes. */
static int free_gate(struct weft_permits *permits)
{
	for (int tries = 0; tries <= 2 * WEFT_GATES; tries++) {
		uint32_t gate = permits->next++ % WEFT_GATES;

		if (permits->at[gate] && tries >= WEFT_GATES)
			close_gate(permits->at[gate], true);
		if (!permits->at[gate])
			return (int)gate;
	}
	return weft_fail(-ENOSPC, "it is in the middle of accesses to %d regions", WEFT_GATES);
}

static int create(struct weft_link *link, struct weft_region *region, struct permit **out)
{
	if (!link->permits) {
		link->permits = calloc(1, sizeof(*link->permits));
		if (!link->permits)
			return weft_fail_memory();
		weft_list_init(&link->permits->closed);
	}
	struct weft_permits *permits = link->permits;
	int gate = free_gate(permits);

	if (gate < 0)
		return gate;
	struct permit *permit = malloc(sizeof(*permit));

	if (!permit)
		return weft_fail_memory();
	permits->serial = permits->serial % UINT32_MAX + 1;
	*permit = (struct permit){
		.of = link, .region = region, .serial = permits->serial, .gate = (uint16_t)gate};
	weft_list_append(&region->permits, &permit->link);
	region->holds++;
	permits->at[gate] = permit;
	/* A visitor with an old serial may be counted just now, and will take itself off. */
	atomic_fetch_or(&link->our_gates[gate], (uint64_t)permit->serial << WEFT_GATE_SERIAL_SHIFT);
	*out = permit;
	return 0;
}

int weft_permit_give(struct weft_peer *peer, struct weft_region *region, struct weft_offer *offer)
{
	struct permit *permit = NULL;

	weft_list_each (node, &region->permits)
		if (permit_of(node)->of == peer->link)
			permit = permit_of(node);
	int err = permit ? 0 : create(peer->link, region, &permit);

	if (err)
		return err;
	offer->gate = permit->gate;
	offer->gate_serial = permit->serial;
	return 0;
}
