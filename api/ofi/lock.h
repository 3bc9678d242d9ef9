/*
 * A domain's lock. It is the reactor's, but in a serial domain the thread that makes the calls is
 * favoured: it enters by plain stores. Any other thread first revokes that favour.
 */
#ifndef WEFT_OFI_LOCK_H
#define WEFT_OFI_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <weft.h>

#define OFI_SEATS 8

/* Each thread has its own, since it may mark it long after its favour was revoked. */
struct ofi_seat {
	void *_Atomic favoured; /* Its owner, or NULL. */
	_Atomic bool inside;
	void *owner;
};

struct ofi_lock {
	struct ofi_seat *_Atomic seat; /* That of the thread favoured last. */
	unsigned holders;              /* Of the reactor's lock: one, and those that wait. */
	unsigned streak;               /* How often in a row @last has taken it. */
	void *last;
	bool may_favour;
	struct weft_reactor *reactor;
	struct ofi_seat seats[OFI_SEATS];
};

void ofi_lock_init(struct ofi_lock *lock, struct weft_reactor *reactor, bool is_serial);
/* These two take and release the reactor's lock itself. */
void ofi_lock_take(struct ofi_lock *lock);
void ofi_lock_release(struct ofi_lock *lock);

/* Tells threads apart, as pthread_self() does, without a call. */
static inline __attribute__((always_inline)) void *ofi_this_thread(void)
{
#ifdef __x86_64__
	void *thread;

	/* The built-in below needs gcc 11 on this processor. */
	__asm__("mov %%fs:0, %0" : "=r"(thread));
	return thread;
#else
	return __builtin_thread_pointer();
#endif
}

static inline __attribute__((always_inline)) void ofi_lock_enter(struct ofi_lock *lock)
{
	struct ofi_seat *seat = atomic_load_explicit(&lock->seat, memory_order_relaxed);
	void *self = ofi_this_thread();

	if (__builtin_expect(atomic_load_explicit(&seat->favoured, memory_order_relaxed) == self,
			     1)) {
		atomic_store_explicit(&seat->inside, true, memory_order_relaxed);
		/* The revoker's membarrier() makes this a full fence. */
		atomic_signal_fence(memory_order_seq_cst);
		if (__builtin_expect(!!atomic_load_explicit(&seat->favoured, memory_order_acquire),
				     1))
			return;
		atomic_store_explicit(&seat->inside, false, memory_order_release);
	}
	ofi_lock_take(lock);
}

static inline __attribute__((always_inline)) void ofi_lock_leave(struct ofi_lock *lock)
{
	if (__builtin_expect(lock->holders, 0))
		ofi_lock_release(lock);
	else
		atomic_store_explicit(
			&atomic_load_explicit(&lock->seat, memory_order_relaxed)->inside, false,
			memory_order_release);
}

/* For a thread that has entered, and needs the reactor's lock. Others may get in meanwhile. */
static inline void ofi_lock_upgrade(struct ofi_lock *lock)
{
	if (lock->holders)
		return;
	ofi_lock_leave(lock);
	ofi_lock_take(lock);
}

#endif
