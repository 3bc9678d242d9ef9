/*
 * An eviction, in shm/bulk.c and shm/payload.c: the sender moves a payload to the spill area and
 * writes over its place in the pool, while the reader copies it. The reader ends with the payload.
 *
 * breaks with: MOVE=RELAXED
 * breaks with: AFTER_MOVE=NONE
 * breaks with: AFTER_COPY=NONE
 * breaks with: FIND=RELAXED
 */
#ifndef MOVE
#define MOVE RELEASE /* weft_shm_bulk_evict() */
#endif
#ifndef AFTER_MOVE
#define AFTER_MOVE SEQ_CST
#endif
#ifndef AFTER_COPY
#define AFTER_COPY ACQUIRE /* weft_shm_payload_moved() */
#endif
#ifndef FIND
#define FIND ACQUIRE /* weft_shm_payload_find() */
#endif

/* In the pool, the payload is 0, since all memory starts so. */
#define PAYLOAD(place) ((place) == POOL -> 0 : 1)
#define ANOTHER 2

#define THREADS 2
#define SENDER 0
#define READER 1
#define POOL 0
#define SPILL 1
#define PLACE 2
#define WORDS 3
#include "memory.pml"

active proctype sender() {
	store(SENDER, SPILL, PAYLOAD(SPILL), RELAXED);
	store(SENDER, PLACE, SPILL, MOVE);
	fence(SENDER, AFTER_MOVE);
	store(SENDER, POOL, ANOTHER, RELAXED)
}

active proctype reader() {
	byte place, now, copy;

	load(READER, PLACE, place, FIND);
	do
	:: load(READER, place, copy, RELAXED);
		fence(READER, AFTER_COPY);
		/* Without the fence, the second look may be as early as the first. */
		load(READER, PLACE, now, (AFTER_COPY == NONE -> RELAXED : ACQUIRE));
		if
		:: now == place -> break
		:: else -> place = now
		fi
	od;
	assert(copy == PAYLOAD(place))
}
