/*
 * The cell ring of shm/ring.h and shm/poll.c: the reader sees each message whole, and no cell is
 * written while it is being read. A payload that is not evicted has the same life as its cell.
 *
 * breaks with: PUBLISH=RELAXED
 * breaks with: WORD_OF=RELAXED
 * breaks with: PUBLISH_CONSUMED=RELAXED
 * breaks with: OWN_BELOW=limit+1
 */
#ifndef PUBLISH
#define PUBLISH RELEASE /* weft_shm_publish() */
#endif
#ifndef WORD_OF
#define WORD_OF ACQUIRE /* word_of() */
#endif
#ifndef PUBLISH_CONSUMED
#define PUBLISH_CONSUMED SEQ_CST /* weft_shm_publish_consumed() */
#endif
#ifndef OWN_BELOW
#define OWN_BELOW limit /* weft_shm_own_cells() */
#endif

#define CELLS 4
#define PUBLISH_CELLS 2
#define MESSAGES 10

#define THREADS 2
#define SENDER 0
#define READER 1
#define WORD(position) ((position) % CELLS)
#define PAYLOAD(position) (CELLS + (position) % CELLS)
#define CONSUMED (2 * CELLS)
#define WORDS (2 * CELLS + 1)
#include "memory.pml"

/* The fence that follows a cell is left out, as the ring must not depend on it: see bell.pml. */
active proctype sender() {
	byte head, limit = CELLS, consumed;

	do
	:: head == MESSAGES -> break
	:: head < MESSAGES && head == limit ->
		load(SENDER, CONSUMED, consumed, ACQUIRE); /* refresh() */
		limit = consumed + CELLS
	:: head < MESSAGES && head != limit ->
		store(SENDER, PAYLOAD(head), head + 1, RELAXED);
		store(SENDER, WORD(head), head + 1, PUBLISH);
		if
		:: head % 2 == 0 && head + 2 < OWN_BELOW -> store(SENDER, PAYLOAD(head + 2), 0, RELAXED)
		:: else
		fi;
		head++
	od
}

active proctype reader() {
	byte head, published, seen;

	do
	:: head == MESSAGES -> break
	:: else ->
		load(READER, WORD(head), seen, WORD_OF);
		if
		:: seen == head + 1 ->
			expect(READER, PAYLOAD(head), head + 1);
			head++
		:: else
		fi;
		seen = 0;
		if /* move_to() */
		:: head - published >= PUBLISH_CELLS ->
			published = head;
			store(READER, CONSUMED, head, PUBLISH_CONSUMED)
		:: else
		fi
	od
}
