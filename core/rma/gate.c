/* The owner's side of gates: opening them for regions, and waiting for closed ones to empty. */
#include <stdlib.h>

#include "core/rma/region.h"

#define OCCUPANTS ((UINT64_C(1) << WEFT_GATE_SERIAL_SHIFT) - 1)

struct gate {
	struct weft_list link; /* In its region's list; once closed, in the link's. */
	struct weft_link *of;
	struct weft_region *region;
	uint32_t serial; /* 0 once closed. */
	uint16_t index;
};

/* Allocated when a link opens its first gate. */
struct weft_gate_table {
	struct weft_list closed;
	uint32_t serial;
	uint32_t next;
	struct gate *at[WEFT_GATES];
};

static void destroy(struct gate *gate)
{
	gate->of->gates->at[gate->index] = NULL;
	weft_list_unlink(&gate->link);
	weft_region_release(gate->region);
	free(gate);
}

static void close_gate(struct gate *gate, bool trusted)
{
	struct weft_link *link = gate->of;
	uint64_t word = atomic_fetch_and(&link->our_gates[gate->index], OCCUPANTS);

	if (!trusted || !(word & OCCUPANTS)) {
		destroy(gate);
	} else if (gate->serial) {
		gate->serial = 0;
		weft_list_move(&link->gates->closed, &gate->link);
		if (link->ops->rma->await)
			link->ops->rma->await(link);
	}
}

bool weft_gates_review(struct weft_link *link)
{
	if (!link->gates)
		return false;
	weft_list_each_entry (struct gate, gate, &link->gates->closed, link)
		if (!(atomic_load(&link->our_gates[gate->index]) & OCCUPANTS))
			destroy(gate);
	return !weft_list_empty(&link->gates->closed);
}

void weft_gates_close(struct weft_region *region)
{
	weft_list_each_entry (struct gate, gate, &region->gates, link)
		close_gate(gate, true);
}

void weft_gates_close_link(struct weft_link *link, bool trusted)
{
	if (!link->gates)
		return;
	for (int index = 0; index < WEFT_GATES; index++)
		if (link->gates->at[index])
			close_gate(link->gates->at[index], trusted);
	if (weft_gates_review(link))
		return;
	free(link->gates);
	link->gates = NULL;
}

/* If all are taken, one is closed in turn. Its peer then asks for a new rkey. */
static int free_gate(struct weft_gate_table *gates)
{
	for (int tries = 0; tries <= 2 * WEFT_GATES; tries++) {
		uint32_t index = gates->next++ % WEFT_GATES;

		if (gates->at[index] && tries >= WEFT_GATES)
			close_gate(gates->at[index], true);
		if (!gates->at[index])
			return (int)index;
	}
	return weft_fail(-ENOSPC, "it is accessing %d regions at once, the most that it can",
			 WEFT_GATES);
}

static int create(struct weft_link *link, struct weft_region *region, struct gate **out)
{
	if (!link->gates) {
		link->gates = calloc(1, sizeof(*link->gates));
		if (!link->gates)
			return weft_fail_memory();
		weft_list_init(&link->gates->closed);
	}
	struct weft_gate_table *gates = link->gates;
	int index = free_gate(gates);

	if (index < 0)
		return index;
	struct gate *gate = malloc(sizeof(*gate));

	if (!gate)
		return weft_fail_memory();
	gates->serial = gates->serial % UINT32_MAX + 1;
	*gate = (struct gate){
		.of = link, .region = region, .serial = gates->serial, .index = (uint16_t)index};
	weft_list_append(&region->gates, &gate->link);
	region->holds++;
	gates->at[index] = gate;
	/* Keep the count: an access with a stale serial may be in it, and will leave by itself. */
	atomic_fetch_or(&link->our_gates[index], (uint64_t)gate->serial << WEFT_GATE_SERIAL_SHIFT);
	*out = gate;
	return 0;
}

int weft_gate_open(struct weft_peer *peer, struct weft_region *region,
		   struct weft_packed_rkey *packed)
{
	struct gate *gate = NULL;

	weft_list_each_entry (struct gate, open, &region->gates, link)
		if (open->of == peer->link)
			gate = open;
	int err = gate ? 0 : create(peer->link, region, &gate);

	if (err)
		return err;
	packed->gate = gate->index;
	packed->gate_serial = gate->serial;
	return 0;
}
