/*
 * A gate admits one peer to one region that it reaches with loads and stores. It is one word that
 * both can write: the serial that opens it, above a count of the accesses under way. The owner
 * closes it and learns the count in one atomic step, so no access can slip past a deregistration.
 */
#ifndef WEFT_CORE_GATE_H
#define WEFT_CORE_GATE_H

#include "core/base.h"

struct weft_link;

/* For each direction of a link. Part of the wire format. */
#define WEFT_GATES 1024
#define WEFT_GATE_SERIAL_SHIFT 32

/* The visitor's view. */
struct weft_passage {
	_Atomic uint64_t *gate; /* NULL: there is none to pass. */
	struct weft_link *link;
	uint32_t serial;
};

/* Tells the owner that a closed gate may be empty now. */
void weft_passage_left(const struct weft_passage *passage);

/* This is also the fence that makes the access visible. */
WEFT_INLINE void weft_passage_leave(const struct weft_passage *passage)
{
	if (unlikely(atomic_fetch_sub(passage->gate, 1) >> WEFT_GATE_SERIAL_SHIFT !=
		     passage->serial))
		weft_passage_left(passage);
}

WEFT_INLINE bool weft_passage_enter(const struct weft_passage *passage)
{
	if (likely(atomic_fetch_add(passage->gate, 1) >> WEFT_GATE_SERIAL_SHIFT == passage->serial))
		return true;
	weft_passage_leave(passage);
	return false;
}

#endif
