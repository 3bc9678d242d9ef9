/* A blocking call: what it waits for, and what else ends it. */
#ifndef WEFT_REACTOR_WAITER_H
#define WEFT_REACTOR_WAITER_H

#include "reactor/reactor.h"

struct weft_waiter {
	int (*is_over)(void *context);
	void *context;
	uint64_t deadline;   /* On the real clock. */
	uint32_t interrupts; /* Any other value of the reactor's count ends the wait. */
	bool uninterruptible;
	bool ends_at_signal;
};

/* A waiter of the locked mode, while it is without the lock. */
struct weft_sleep {
	struct weft_waiter waiter;
	struct weft_list link;
	int wake_fd; /* An eventfd; or -1 if it is parked, and does not watch the reactor. */
	_Atomic bool woken;
};

/* reactor/lock.c. The lock is held. */

/* From now until it is woken or detached, each release of the lock checks on @sleep. */
void weft_sleep_begin(struct weft_reactor *reactor, struct weft_sleep *sleep);
int weft_lock_await(struct weft_reactor *reactor, struct weft_waiter waiter);

WEFT_INLINE struct weft_waiter weft_waiter_for(const struct weft_reactor *reactor,
					       int (*is_over)(void *context), void *context,
					       int timeout_ms)
{
	return (struct weft_waiter){is_over, context, weft_deadline_in(timeout_ms),
				    atomic_load(&reactor->interrupts) & ~WEFT_INTERRUPTED};
}

/* Is the reactor interrupted, or was it at any time since the wait began? */
WEFT_INLINE bool weft_waiter_is_interrupted(const struct weft_reactor *reactor,
					    const struct weft_waiter *waiter)
{
	return unlikely(atomic_load(&reactor->interrupts) != waiter->interrupts) &&
	       !waiter->uninterruptible;
}

/* -EINTR, -ETIMEDOUT, or 0 if the wait may go on. */
WEFT_INLINE int weft_waiter_status(const struct weft_reactor *reactor,
				   const struct weft_waiter *waiter)
{
	if (weft_waiter_is_interrupted(reactor, waiter))
		return weft_fail_plain(-EINTR, "the reactor was interrupted");
	if (waiter->deadline == WEFT_NEVER)
		return 0;
	return waiter->deadline && weft_clock_now() < waiter->deadline ? 0 : -ETIMEDOUT;
}

/* Drives the reactor until the wait is over. Returns 0, or the waiter's status. */
WEFT_INLINE int weft_reactor_await(struct weft_reactor *reactor, struct weft_waiter waiter)
{
	int err;

	if (unlikely(weft_lock_is_held(&reactor->lock)))
		return weft_lock_await(reactor, waiter);
	do {
		weft_reactor_block(reactor, weft_waiter_is_interrupted(reactor, &waiter)
						    ? 0
						    : waiter.deadline);
		if (waiter.is_over(waiter.context))
			return 0;
	} while (!(err = weft_waiter_status(reactor, &waiter)));
	return err;
}

/*
 * The same for a thread that leaves the driving to another. Whoever ends the wait then calls
 * weft_unpark() with the same @key; a NULL key wakes all, and is safe in a signal handler.
 */
int weft_park(struct weft_reactor *reactor, const void *key, const struct weft_waiter *waiter);
void weft_unpark(struct weft_reactor *reactor, const void *key);

#endif
