/* Following what a name stands for: it is looked up at once, and again at growing intervals. */
#ifndef WEFT_TCP_NAME_WATCH_H
#define WEFT_TCP_NAME_WATCH_H

#include "tcp/lookup.h"

/* The owner zeroes it, and sets `answered`. */
struct weft_name_watch {
	/* As a lookup's `done`, for each answer. It may stop the watch, and free it. */
	void (*answered)(struct weft_name_watch *watch, struct weft_inet_array found);

	struct weft_scheduler *scheduler; /* NULL unless it runs. */
	const struct weft_name *name;
	struct weft_lookup lookup;
	struct weft_alarm again;
	uint64_t interval;
};

/* @name must last until the stop. */
void weft_name_watch_start(struct weft_name_watch *watch, struct weft_scheduler *scheduler,
			   const struct weft_name *name);
/* Harmless on one that does not run. */
void weft_name_watch_stop(struct weft_name_watch *watch);

#endif
