/* The registrations that a transfer's own buffers lie in. */
#ifndef WEFT_EFA_PINS_H
#define WEFT_EFA_PINS_H

#include "core/copy.h"
#include "efa/registration.h"

struct weft_efa_pin {
	struct weft_efa_registration *registration; /* With a use of its own. */
	size_t offset, length;
};

struct weft_efa_pins {
	size_t count;
	bool written; /* By our device. */
	struct weft_efa_pin at[WEFT_IOV_MAX];
};

/* efa/pins.c */

void weft_efa_pins_start(struct weft_efa_memory *memory);
void weft_efa_pins_stop(struct weft_efa_memory *memory);

/*
 * Finds registrations for the first @length bytes; or none, if copying them costs less, or with
 * the error of the one that they lie in. Ordinary
 * memory is registered with @rail alone, since each further rail would take longer than it saves.
 */
int weft_efa_pin(struct weft_efa_memory *memory, struct weft_span buffers, size_t length,
		 unsigned access, uint32_t rail, struct weft_efa_pins *pins);
/*
 * weft_efa_registration_want() for them all. -EFAULT means a bad buffer, which the CPU must not
 * touch either. After any other failure the caller may copy.
 */
int weft_efa_pins_want(const struct weft_efa_pins *pins);
void weft_efa_unpin(struct weft_efa_pins *pins);

/* efa/region.c */

/* The registration of a region that holds @bytes, or NULL. */
struct weft_efa_registration *weft_efa_region_around(struct weft_efa_memory *memory,
						     struct iovec bytes,
						     const struct weft_memory_kind *kind,
						     unsigned access);

#endif
