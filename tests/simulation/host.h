/* What the host gives the library: memory that may run short, and a GPU that takes its time. */
#ifndef TESTS_SIMULATION_HOST_H
#define TESTS_SIMULATION_HOST_H

#include "core/copy.h"

struct shortage {
	uint64_t odds;
	uint64_t gpu_odds;        /* The odds that a copy fails. */
	unsigned exposed, spared; /* An allocation may fail inside the first, but not the second. */
};

extern struct shortage shortage;

/* Zeroed, and never refused. */
void *own_memory(size_t size);

/* When the next of that reactor's copies is done, or WEFT_NEVER. */
uint64_t gpu_due(const struct weft_scheduler *scheduler);

#endif
