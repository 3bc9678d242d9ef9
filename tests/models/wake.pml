/*
 * WEFT_SHM_WANTS_WAKE, in shm/poll.c and shm/ring.c: a reader that suspects its bell still gets all
 * news. A third peer keeps the bell wiped out, so its words are left out here; bell.pml has them.
 *
 * breaks with: PUBLISH_FENCE=NONE
 * breaks with: ARM=RELEASE
 * breaks with: WANTS_WAKE=0
 * breaks with: PATROLS=false
 */
#ifndef PUBLISH_FENCE
#define PUBLISH_FENCE SEQ_CST /* weft_shm_publish() */
#endif
#ifndef ARM
#define ARM SEQ_CST /* cool() */
#endif
#ifndef WANTS_WAKE
#define WANTS_WAKE 2 /* cool() */
#endif
#ifndef PATROLS
#define PATROLS true /* shm_arm() */
#endif
#define WANTS_NEWS 1

#define THREADS 2
#define SENDER 0
#define READER 1
#define NEWS 0
#define ARMED 1
#define WORDS 2
#include "memory.pml"

#define MESSAGES 3

bool eventfd;

active proctype sender() {
	byte sent, interests;

	for (sent : 1 .. MESSAGES) {
		store(SENDER, NEWS, sent, RELEASE);
		fence(SENDER, PUBLISH_FENCE);
		load(SENDER, ARMED, interests, SEQ_CST);
		if
		:: interests -> /* weft_shm_ring_bell() */
			update(SENDER, ARMED, interests, 0, SEQ_CST);
			eventfd = eventfd || (interests & WANTS_WAKE)
		:: else
		fi
	}
}

active proctype reader() {
	bool hot = true;
	byte taken, seen;

turn:	if
	:: hot -> load(READER, NEWS, taken, ACQUIRE)
	:: else
	fi;
	if
	:: taken == MESSAGES -> goto done
	:: else
	fi;
	if
	:: !hot && PATROLS -> /* patrol() */
		load(READER, ARMED, seen, SEQ_CST);
		if
		:: !seen -> hot = true; store(READER, ARMED, 0, RELAXED)
		:: else
		fi
	:: else
	fi;
	if
	:: hot -> /* cool() */
		store(READER, ARMED, WANTS_NEWS | WANTS_WAKE, ARM);
		load(READER, NEWS, seen, SEQ_CST);
		if
		:: seen != taken -> store(READER, ARMED, 0, RELAXED); goto turn
		:: else -> hot = false
		fi
	:: else
	fi;
	atomic { eventfd -> eventfd = false };
	goto turn;
done:	skip
}
