#include "lock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A revocation takes microseconds, so threads that take short turns stay with the lock. */
#define STREAK_FOR_FAVOUR 256
/* Far longer than any processor keeps a store to itself, and than a scheduler's tick. */
#define STORES_DRAIN_NS 20000000

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

void ofi_lock_init(struct ofi_lock *lock, struct weft_reactor *reactor, bool is_serial)
{
	long commands = is_serial ? membarrier(MEMBARRIER_CMD_QUERY) : 0;

	*lock = (struct ofi_lock){.seat = lock->seats,
				  .may_favour = commands > 0 &&
						(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED),
				  .reactor = reactor};
}

/* Not before it is needed: the first registration can take milliseconds. */
static void fence_other_threads(struct ofi_lock *lock)
{
	if (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
	    !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		return;
	/* A sandbox may refuse what the query offered. Then wait this once, and favour nobody
	 * again. */
	lock->may_favour = false;
	for (struct timespec left = {0, STORES_DRAIN_NS};
	     nanosleep(&left, &left) && errno == EINTR;)
		continue;
}

static void revoke_favour(struct ofi_lock *lock, struct ofi_seat *seat, const void *self)
{
	atomic_store_explicit(&seat->favoured, NULL, memory_order_relaxed);
	if (seat->owner == self)
		return;
	fence_other_threads(lock);
	while (atomic_load_explicit(&seat->inside, memory_order_acquire))
		sched_yield();
}

void ofi_lock_take(struct ofi_lock *lock)
{
	void *self = ofi_this_thread();

	weft_reactor_lock(lock->reactor);
	struct ofi_seat *seat = lock->seat;

	if (seat->favoured)
		revoke_favour(lock, seat, self);
	lock->holders++;
	lock->streak = lock->last == self ? lock->streak + (lock->streak < STREAK_FOR_FAVOUR) : 0;
	lock->last = self;
}

static void favour(struct ofi_lock *lock, void *self)
{
	for (struct ofi_seat *seat = lock->seats; seat < lock->seats + OFI_SEATS; seat++) {
		if (seat->owner && seat->owner != self)
			continue;
		seat->owner = self;
		atomic_store_explicit(&seat->favoured, self, memory_order_relaxed);
		atomic_store_explicit(&lock->seat, seat, memory_order_relaxed);
		return;
	}
}

void ofi_lock_release(struct ofi_lock *lock)
{
	void *self = ofi_this_thread();

	/* Not while a thread waits: it takes the reactor's lock again without coming here. */
	if (!--lock->holders && lock->may_favour && lock->last == self &&
	    lock->streak == STREAK_FOR_FAVOUR)
		favour(lock, self);
	weft_reactor_unlock(lock->reactor);
}
