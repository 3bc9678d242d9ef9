/*
 * The locked mode: threads share a reactor, and whichever holds the lock is its owner.
 *
 * Callers that already exclude each other may take the lock with a plain store, while nobody else
 * wants it. Whoever else does, sets by_mutex and makes the kernel fence all threads; after that,
 * either it sees the store, or the serial caller sees by_mutex.
 */
#ifndef WEFT_REACTOR_LOCK_H
#define WEFT_REACTOR_LOCK_H

#include <pthread.h>

#include "core/base/list.h"

struct weft_reactor;

struct weft_lock {
	_Atomic bool held_serially;
	_Atomic bool by_mutex;
	int fences;           /* 1 if the kernel has them, -1 if not, 0 until it is asked. */
	unsigned serial_left; /* Serial calls until they skip the mutex again. */
	pthread_mutex_t mutex;
	_Atomic(const void *) holder; /* The thread that has the mutex. */
	_Atomic unsigned contenders;
	struct weft_list sleepers;
	/* The waiting thread that sleeps on the reactor's descriptor. The others are parked. */
	struct weft_sleep *leader;
	bool leader_woken; /* It has been woken, and has not taken the lock yet. */
};

void weft_lock_take(struct weft_lock *lock, bool serial);
/* Wakes the sleepers that need it first. */
void weft_lock_release(struct weft_reactor *reactor);

/* Only for serial callers. The caller goes on to weft_lock_take() if this fails. */
WEFT_INLINE bool weft_lock_try_serially(struct weft_lock *lock)
{
	atomic_store_explicit(&lock->held_serially, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	/* Pairs with weft_lock_release(), so the work of the mutex's last holder is visible. */
	if (likely(!atomic_load_explicit(&lock->by_mutex, memory_order_acquire)))
		return true;
	atomic_store_explicit(&lock->held_serially, false, memory_order_release);
	return false;
}

/* The caller goes on to weft_lock_release() if this fails. */
WEFT_INLINE bool weft_lock_release_serially(struct weft_lock *lock)
{
	if (unlikely(atomic_load_explicit(&lock->by_mutex, memory_order_relaxed)))
		return false;
	atomic_store_explicit(&lock->held_serially, false, memory_order_release);
	return true;
}

WEFT_INLINE bool weft_lock_has_mutex(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) ==
	       __builtin_thread_pointer();
}

/* Does the caller hold the lock? Only the reactor's owner gets a reliable answer. */
WEFT_INLINE bool weft_lock_is_held(const struct weft_lock *lock)
{
	return weft_lock_has_mutex(lock) ||
	       atomic_load_explicit(&lock->held_serially, memory_order_relaxed);
}

#endif
