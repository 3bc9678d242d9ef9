/*
 * A gate admits one peer to one region that it reaches by itself. It is one word that
 * both can write: the serial that opens it, above a count of the accesses under way. The owner
 * closes it and learns the count in one atomic step, so no access can slip past a deregistration.
 */
#ifndef WEFT_CORE_GATE_H
#define WEFT_CORE_GATE_H

#include "core/transport.h"

/* For each direction of a link. Part of the wire format. */
#define WEFT_GATES 1024
#define WEFT_GATE_SERIAL_SHIFT 32

/* A gate as the initiator of an access sees it. */
struct weft_remote_gate {
	_Atomic uint64_t *word; /* NULL: there is none to pass. */
	struct weft_link *link;
	uint32_t serial;
};

/* This is also the fence that makes the access visible. */
WEFT_INLINE void weft_gate_leave(const struct weft_remote_gate *gate)
{
	if (unlikely(atomic_fetch_sub(gate->word, 1) >> WEFT_GATE_SERIAL_SHIFT != gate->serial))
		gate->link->ops->gate_left(gate->link);
}

WEFT_INLINE bool weft_gate_enter(const struct weft_remote_gate *gate)
{
	if (likely(atomic_fetch_add(gate->word, 1) >> WEFT_GATE_SERIAL_SHIFT == gate->serial))
		return true;
	weft_gate_leave(gate);
	return false;
}

#endif
