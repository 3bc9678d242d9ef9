/*
 * The gate of a mapped region, in core/gate.h and core/rma/gate.c: a deregistration completes,
 * the owner then sees all that was written, and no access comes later. The gate is then opened for
 * another region, while the visitor still has the old serial.
 *
 * The owner waits until `accesses_ended` changes; bell.pml shows that it is woken then.
 *
 * breaks with: LEAVE=RELAXED
 * breaks with: CLOSE=RELAXED
 * breaks with: REVIEW=RELAXED
 * breaks with: CLOSE_IN_TWO_STEPS
 * breaks with: ENDED_READ_LAST
 */
#ifndef LEAVE
#define LEAVE SEQ_CST /* weft_gate_leave() */
#endif
#ifndef CLOSE
#define CLOSE SEQ_CST /* close_gate() */
#endif
#ifndef REVIEW
#define REVIEW SEQ_CST /* weft_gates_review() */
#endif

#define SERIAL(gate) ((gate) >> 4)
#define OCCUPANTS 15
#define ACCESSES 4
#define REUSED 99

#define THREADS 2
#define OWNER 0
#define VISITOR 1
#define GATE 0
#define ENDED 1
#define REGION(serial) (1 + serial)
#define WORDS 4
#include "memory.pml"

byte published;    /* The newest serial. It goes through a ring, which orders it. */
byte content[3]; /* What each region should hold. Only the checks read it. */

inline leave() {
	update(VISITOR, GATE, gate, gate - 1, LEAVE);
	if
	:: SERIAL(gate) != serial -> update(VISITOR, ENDED, gate, gate + 1, SEQ_CST)
	:: else
	fi
}

active proctype visitor() {
	byte n, gate, serial;

	published;
	for (n : 1 .. ACCESSES) {
		if
		:: serial = published
		:: serial
		fi;
		update(VISITOR, GATE, gate, gate + 1, SEQ_CST); /* weft_gate_enter() */
		if
		:: SERIAL(gate) == serial ->
			content[serial] = n;
			store(VISITOR, REGION(serial), n, RELAXED)
		:: SERIAL(gate) == serial -> expect(VISITOR, REGION(serial), content[serial])
		:: else
		fi;
		leave()
	}
}

inline await_empty() {
	do
	::
#ifndef ENDED_READ_LAST
		load(OWNER, ENDED, accesses_ended, SEQ_CST); /* weft_shm_link_work() */
#endif
		load(OWNER, GATE, gate, REVIEW);
#ifdef ENDED_READ_LAST
		load(OWNER, ENDED, accesses_ended, SEQ_CST);
#endif
		if
		:: gate & OCCUPANTS -> memory[ENDED] != accesses_ended
		:: else -> break
		fi
	od
}

active proctype owner() {
	byte serial, gate, accesses_ended;

	for (serial : 1 .. 2) {
		update(OWNER, GATE, gate, gate | serial << 4, SEQ_CST); /* create() */
		published = serial;
#ifndef CLOSE_IN_TWO_STEPS
		update(OWNER, GATE, gate, gate & OCCUPANTS, CLOSE);
#else
		load(OWNER, GATE, gate, SEQ_CST);
		store(OWNER, GATE, gate & OCCUPANTS, SEQ_CST);
#endif
		if
		:: gate & OCCUPANTS -> await_empty()
		:: else
		fi;
		/* The deregistration has completed, and the memory is the application's. */
		expect(OWNER, REGION(serial), content[serial]);
		store(OWNER, REGION(serial), REUSED, RELAXED)
	}
	timeout;
	assert(memory[REGION(1)] == REUSED && memory[REGION(2)] == REUSED)
}
