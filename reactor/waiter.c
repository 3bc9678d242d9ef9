/* Parked threads share one futex, so that a signal handler can wake them all without a list. */
#include "reactor/waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Keys that share a bit only wake each other for nothing. */
static uint32_t bits_of(const void *key)
{
	return key ? UINT32_C(1) << weft_mix((uintptr_t)key) % 32 : FUTEX_BITSET_MATCH_ANY;
}

int weft_park(struct weft_reactor *reactor, const void *key, const struct weft_waiter *waiter)
{
	struct timespec deadline = weft_timespec(waiter->deadline);

	for (;;) {
		/* Read first: the kernel refuses to sleep if there has been an unpark since. */
		uint32_t unparks = atomic_load(&reactor->unparks);

		if (waiter->is_over(waiter->context))
			return 0;
		int err = weft_waiter_status(reactor, waiter);

		if (err)
			return err;
		atomic_fetch_add(&reactor->parked, 1);
		/* With a deadline, however far, SA_RESTART does not hide a signal. */
		err = (int)syscall(SYS_futex, &reactor->unparks, FUTEX_WAIT_BITSET_PRIVATE, unparks,
				   &deadline, NULL, bits_of(key));
		atomic_fetch_sub(&reactor->parked, 1);
		if (err && errno == EINTR && waiter->ends_at_signal)
			return -EINTR;
	}
}

void weft_unpark(struct weft_reactor *reactor, const void *key)
{
	atomic_fetch_add(&reactor->unparks, 1);
	if (atomic_load(&reactor->parked))
		syscall(SYS_futex, &reactor->unparks, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL,
			NULL, bits_of(key));
}
