/*
 * Keeping off descriptors 0 to 2. A program that has closed one may still print to it, and that
 * must not land in a socket or in shared memory.
 */
#ifndef WEFT_REACTOR_STANDARD_FDS_H
#define WEFT_REACTOR_STANDARD_FDS_H

/*
 * Between these two, placeholders fill those that are closed, so that a new descriptor gets a
 * higher number, whichever library makes it. Pairs may nest and overlap. Both take the fork lock,
 * and keep errno.
 */
void weft_standard_fds_reserve(void);
void weft_standard_fds_release(void);

/* For a forked child, with the fork lock held: ends every reservation. */
void weft_standard_fds_forget(void);

/* The value of @call, which runs inside a reservation. */
#define WEFT_ABOVE_STANDARD_FDS(call)                                                              \
	({                                                                                         \
		weft_standard_fds_reserve();                                                       \
		__auto_type value_ = (call);                                                       \
		weft_standard_fds_release();                                                       \
		value_;                                                                            \
	})

#endif
