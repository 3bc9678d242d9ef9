#include "lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A revocation takes microseconds, so threads that take short turns stay with the lock. */
#define STREAK_FOR_FAVOUR 256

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

static void revoke_favour(struct ofi_seat *seat, const void *self)
{
	atomic_store_explicit(&seat->favoured, NULL, memory_order_relaxed);
	if (seat->owner == self)
		return;
	/* Not before it is needed: the first registration can take milliseconds. */
	membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	while (atomic_load_explicit(&seat->inside, memory_order_acquire))
		sched_yield();
}

void ofi_lock_take(struct ofi_lock *lock)
{
	void *self = ofi_this_thread();

	weft_reactor_lock(lock->reactor);
	struct ofi_seat *seat = lock->seat;

	if (seat->favoured)
		revoke_favour(seat, self);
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
