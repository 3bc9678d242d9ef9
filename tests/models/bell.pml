/*
 * Sleeping and waking in shm/poll.c and shm/ring.c: a reader that has stopped polling a link, or
 * sleeps, still gets all news. A lost wake-up leaves it blocked, which spin reports.
 *
 * Two links share a bit of the bell. The first publishes cells. The second publishes by a seq_cst
 * store with no fence, as room, returns and ended slices are.
 *
 * breaks with: PUBLISH_FENCE=NONE
 * breaks with: OTHER_NEWS=RELEASE
 * breaks with: ARM=RELEASE
 * breaks with: RING=RELAXED
 * breaks with: SLEEP=RELEASE
 */
#ifndef PUBLISH_FENCE
#define PUBLISH_FENCE SEQ_CST /* weft_shm_publish() */
#endif
#ifndef OTHER_NEWS
#define OTHER_NEWS SEQ_CST /* weft_shm_publish_consumed(), weft_shm_post_return() */
#endif
#ifndef ARM
#define ARM SEQ_CST /* cool() */
#endif
#ifndef RING
#define RING SEQ_CST /* weft_shm_ring_bell() */
#endif
#ifndef SLEEP
#define SLEEP SEQ_CST /* shm_arm() */
#endif

#define THREADS 3
#define READER 2
#define NEWS(link) (link)
#define ARMED(link) (2 + link)
#define RUNG 4
#define SLEEPING 5
#define WORDS 6
#include "memory.pml"

#define MESSAGES(link) (2 - link)

bool eventfd;

inline notify(link) {
	load(link, ARMED(link), seen, SEQ_CST);
	if
	:: seen ->
		store(link, ARMED(link), 0, RING);
		update(link, RUNG, seen, 1, RING);
		load(link, SLEEPING, seen, RING);
		if
		:: seen -> eventfd = true
		:: else
		fi
	:: else
	fi;
	seen = 0
}

active proctype sender_of_cells() {
	byte sent, seen;

	for (sent : 1 .. MESSAGES(0)) {
		store(0, NEWS(0), sent, RELEASE);
		fence(0, PUBLISH_FENCE);
		notify(0)
	}
}

active proctype sender_of_other_news() {
	byte seen;

	store(1, NEWS(1), 1, OTHER_NEWS);
	notify(1)
}

inline heat_if_disarmed(link) {
	if
	:: !hot[link] ->
		load(READER, ARMED(link), seen, SEQ_CST);
		if
		:: !seen -> hot[link] = true; store(READER, ARMED(link), 0, RELAXED)
		:: else
		fi
	:: else
	fi
}

inline poll_link(link) {
	if
	:: hot[link] -> load(READER, NEWS(link), taken[link], ACQUIRE)
	:: else
	fi
}

inline cool(link) {
	if
	:: hot[link] ->
		store(READER, ARMED(link), 1, ARM);
		load(READER, NEWS(link), seen, SEQ_CST); /* weft_shm_link_has_work() */
		if
		:: seen != taken[link] -> store(READER, ARMED(link), 0, RELAXED); goto turn
		:: else -> hot[link] = false
		fi
	:: else
	fi
}

active proctype reader() {
	bool hot[2] = true;
	byte taken[2], seen;

turn:	load(READER, RUNG, seen, RELAXED);
	if
	:: seen -> /* answer_bell() */
		update(READER, RUNG, seen, 0, SEQ_CST);
		heat_if_disarmed(0);
		heat_if_disarmed(1)
	:: else
	fi;
	seen = 0;
	poll_link(0);
	poll_link(1);
	if
	:: taken[0] == MESSAGES(0) && taken[1] == MESSAGES(1) -> goto done
	:: else
	fi;
	if
	:: goto turn
	:: true -> cool(0); goto turn /* cool_idle_links() */
	:: true -> cool(0); cool(1)   /* shm_arm() */
	fi;
	store(READER, SLEEPING, 1, SLEEP);
	load(READER, RUNG, seen, SEQ_CST);
	if
	:: !seen -> atomic { eventfd -> eventfd = false }
	:: else
	fi;
	store(READER, SLEEPING, 0, RELAXED); /* shm_disarm() */
	goto turn;
done:	skip
}
