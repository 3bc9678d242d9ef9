/* The choices that measurement makes differently for different processors. */
#ifndef WEFT_SHM_TUNING_H
#define WEFT_SHM_TUNING_H

#include "core/settings.h"

struct weft_shm_tuning {
	size_t push_max;        /* One copy wins for longer messages, */
	size_t mapped_push_max; /* and sooner if the receiver can map the buffer. */
	/* Shorter payloads keep to the start of the pool, which then stays in the core's cache. */
	size_t short_lap_below;
	bool owns_cells; /* A sender takes the lines of its next cells from the reader early. */
};

static inline struct weft_shm_tuning weft_shm_tune(const struct weft_settings *settings)
{
	struct weft_shm_tuning tuning = {128 * WEFT_KIB, 0, SIZE_MAX, false};

#ifdef __x86_64__
	/* Its shared cache is far quicker with a line than the core that read it last. */
	if (__builtin_cpu_is("amd"))
		tuning = (struct weft_shm_tuning){3 * WEFT_MIB, 128 * WEFT_KIB, 4 * WEFT_KIB, true};
#endif
	if (settings->push_max != WEFT_PUSH_MAX_AUTO)
		tuning.push_max = settings->push_max;
	return tuning;
}

#endif
