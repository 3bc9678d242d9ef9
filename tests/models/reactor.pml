/*
 * The alerts word of core/scheduler.h, with reactor/wait.c and reactor/thread.c: a reactor that may
 * sleep runs every handoff, sees it whole, and first sees a removal that came before it.
 *
 * One thread sends a handoff. Another removes an address, and then sends one too.
 *
 * breaks with: SIGNAL=RELAXED
 * breaks with: PASS=RELAXED
 * breaks with: OPEN=RELAXED
 * breaks with: ASLEEP_IN_TWO_STEPS
 * breaks with: WAKE_UPS_USED_UP_LAST
 */
#ifndef SIGNAL
#define SIGNAL SEQ_CST /* weft_scheduler_signal() */
#endif
#ifndef PASS
#define PASS SEQ_CST /* weft_mailbox_pass() */
#endif
#ifndef OPEN
#define OPEN SEQ_CST /* lead() */
#endif

#define ASLEEP 1
#define NEWS 2
#define MAIL 4
#define SIGNALS (NEWS | MAIL)

#define THREADS 3
#define REACTOR 2
#define TURN(slot) (slot)
#define BODY(slot) (2 + slot)
#define WRITTEN 4
#define ALERTS 5
#define WORDS 6
#include "memory.pml"

#define REMOVER 1

bool eventfd;

inline signal(t, reason) {
	update(t, ALERTS, alerts, alerts | reason, SIGNAL);
	if
	:: (alerts & ASLEEP) && !(alerts & SIGNALS) -> eventfd = true
	:: else
	fi;
	alerts = 0
}

byte author[2]; /* Of the handoff in each slot. Only the checks read it. */

active [2] proctype poster() {
	byte me = _pid - THREADS, slot, alerts;

	if
	:: me == REMOVER -> signal(me, NEWS)
	:: else
	fi;
	update(me, WRITTEN, slot, slot + 1, SEQ_CST);
	author[slot] = me;
	store(me, BODY(slot), 1, RELAXED);
	store(me, TURN(slot), 1, PASS);
	signal(me, MAIL)
}

inline take_news() {
	load(REACTOR, ALERTS, alerts, RELAXED);
	if
	:: alerts & NEWS ->
		update(REACTOR, ALERTS, alerts, alerts | MAIL, SEQ_CST);
		update(REACTOR, ALERTS, alerts, alerts & ~NEWS, SEQ_CST);
		has_news = true
	:: else
	fi
}

inline run_handoffs() {
	do
	:: opened == 2 -> goto done
	:: else ->
		load(REACTOR, TURN(opened), ready, OPEN);
		if
		:: !ready -> break
		:: else
		fi;
		take_news();
		assert(has_news || author[opened] != REMOVER);
		expect(REACTOR, BODY(opened), 1);
		opened++
	od
}

active proctype reactor() {
	byte alerts, opened;
	bool ready, has_news;

turn:	load(REACTOR, ALERTS, alerts, RELAXED);
	if
	:: alerts -> /* weft_reactor_take_signals() */
		update(REACTOR, ALERTS, alerts, 0, SEQ_CST);
		has_news = has_news || (alerts & NEWS);
		if
		:: alerts & MAIL -> run_handoffs()
		:: else
		fi
	:: else
	fi;
	if
	:: goto turn
	:: skip
	fi;
	/* weft_reactor_may_sleep() */
#ifndef WAKE_UPS_USED_UP_LAST
	eventfd = false;
#endif
#ifndef ASLEEP_IN_TWO_STEPS
	update(REACTOR, ALERTS, alerts, alerts | ASLEEP, SEQ_CST);
#else
	load(REACTOR, ALERTS, alerts, SEQ_CST);
	store(REACTOR, ALERTS, alerts | ASLEEP, SEQ_CST);
#endif
#ifdef WAKE_UPS_USED_UP_LAST
	eventfd = false;
#endif
	/* The sleep. */
	(alerts & SIGNALS) || eventfd;
	goto turn;
done:	skip
}
