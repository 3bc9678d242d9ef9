/*
 * Taking the lock, and sleeping without it. Another thread's turn disarms the reactor, and may
 * finish what a sleeper waits for. So whoever releases the lock wakes those whom the reactor's
 * descriptor no longer would.
 */
#include <poll.h>
#include <sched.h>

#include "reactor/backend.h"
#include "reactor/waiter.h"

void weft_lock_take(struct weft_lock *lock)
{
	/* Only a hint, which keeps further atomic operations off the uncontended path. */
	if (unlikely(atomic_load_explicit(&lock->holder, memory_order_relaxed))) {
		lock->contenders++;
		pthread_mutex_lock(&lock->mutex);
		lock->contenders--;
	} else {
		pthread_mutex_lock(&lock->mutex);
	}
	atomic_store_explicit(&lock->holder, weft_this_thread(), memory_order_relaxed);
}

static WEFT_NOINLINE void wake_sleepers(struct weft_reactor *reactor)
{
	struct weft_lock *lock = &reactor->lock;

	weft_list_each (node, &lock->sleepers) {
		struct weft_sleep *sleep = weft_container_of(node, struct weft_sleep, link);
		bool parked = sleep->wake_fd < 0;

		if (parked && !lock->leader)
			lock->leader = sleep;
		else if ((parked || reactor->armed) &&
			 !sleep->waiter.is_over(sleep->waiter.context) &&
			 !weft_waiter_is_interrupted(reactor, &sleep->waiter))
			continue;
		weft_list_detach(node);
		sleep->woken = true;
		lock->leader_woken |= sleep->wake_fd == reactor->wake_fd;
		parked ? weft_unpark(reactor, sleep) : weft_wake_through(sleep->wake_fd);
	}
}

void weft_lock_release(struct weft_reactor *reactor)
{
	struct weft_lock *lock = &reactor->lock;

	if (!weft_list_empty(&lock->sleepers))
		wake_sleepers(reactor);
	atomic_store_explicit(&lock->holder, NULL, memory_order_relaxed);
	pthread_mutex_unlock(&lock->mutex);
}

void weft_sleep_begin(struct weft_reactor *reactor, struct weft_sleep *sleep)
{
	sleep->woken = false;
	weft_list_append(&reactor->lock.sleepers, &sleep->link);
}

/* Lets other threads in, so that a busy reactor does not keep them out. */
static void step_aside(struct weft_reactor *reactor)
{
	weft_lock_release(reactor);
	if (reactor->lock.contenders)
		sched_yield();
	weft_lock_take(&reactor->lock);
}

static int is_woken(void *sleep)
{
	return ((struct weft_sleep *)sleep)->woken;
}

/* Returns true if a signal has ended the sleep. */
static bool sleep_unlocked(struct weft_reactor *reactor, struct weft_sleep *sleep, bool leads)
{
	struct weft_lock *lock = &reactor->lock;
	struct weft_waiter parking = sleep->waiter;
	bool signalled;

	if (leads)
		lock->leader = sleep;
	sleep->wake_fd = leads ? reactor->wake_fd : -1;
	parking.is_over = is_woken;
	parking.context = sleep;
	weft_sleep_begin(reactor, sleep);
	weft_lock_release(reactor);
	/* Unlike epoll_wait(), poll() fails with EINTR only if a handler has run. */
	if (leads)
		signalled = poll(&(struct pollfd){reactor->fd, POLLIN}, 1,
				 weft_timeout_until(parking.deadline, weft_clock_now())) < 0 &&
			    errno == EINTR;
	else
		signalled = weft_park(reactor, sleep, &parking) == -EINTR;
	weft_lock_take(lock);
	weft_list_detach(&sleep->link);
	if (leads) {
		lock->leader_woken = false;
		weft_reactor_wait_on_set(reactor, 0);
	}
	return signalled;
}

int weft_lock_await(struct weft_reactor *reactor, struct weft_waiter waiter)
{
	struct weft_sleep sleep = {waiter};
	bool signalled = false;
	int err = 0;

	while (!err && !waiter.is_over(waiter.context)) {
		bool ending = signalled || weft_waiter_is_interrupted(reactor, &waiter);
		bool leads = !reactor->lock.leader || reactor->lock.leader == &sleep;
		int work = weft_reactor_busy_wait(reactor, ending ? 0 : waiter.deadline);

		if (waiter.is_over(waiter.context) || (err = weft_waiter_status(reactor, &waiter)))
			break;
		if (signalled)
			err = weft_fail_plain(-EINTR, "a signal has ended the wait");
		else if (work || (leads && !weft_reactor_arm(reactor)))
			step_aside(reactor);
		else
			signalled = sleep_unlocked(reactor, &sleep, leads) && waiter.ends_at_signal;
	}
	/* The release that follows gives the role to a parked thread. */
	if (reactor->lock.leader == &sleep)
		reactor->lock.leader = NULL;
	return err;
}
