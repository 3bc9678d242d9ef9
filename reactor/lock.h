/* The locked mode: threads share a reactor, and whichever holds the lock is its owner. */
#ifndef WEFT_REACTOR_LOCK_H
#define WEFT_REACTOR_LOCK_H

#include <pthread.h>

#include "core/base/list.h"

struct weft_reactor;

struct weft_lock {
	pthread_mutex_t mutex;
	_Atomic(const void *) holder; /* The thread that has the mutex. */
	_Atomic unsigned contenders;
	struct weft_list sleepers;
	/* The waiting thread that sleeps on the reactor's descriptor. The others are parked. */
	struct weft_sleep *leader;
	bool leader_woken; /* It has been woken, and has not taken the lock yet. */
};

void weft_lock_take(struct weft_lock *lock);
/* Wakes the sleepers that need it first. */
void weft_lock_release(struct weft_reactor *reactor);

/* Does the caller hold the lock? */
WEFT_INLINE bool weft_lock_is_held(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) == weft_this_thread();
}

#endif
