/* Looking a host up without blocking the reactor. */
#ifndef WEFT_TCP_LOOKUP_H
#define WEFT_TCP_LOOKUP_H

#include "core/address.h"
#include "core/scheduler.h"

/* All of a host's addresses, each once, with the families taking turns. `at` is from malloc(). */
struct weft_inet_array {
	size_t count;
	struct weft_inet *at;
};

/* tcp/name.c. Asks the C library's resolver, and so may block. */
int weft_name_look_up(const struct weft_name *name, struct weft_inet_array *found);

/* The owner zeroes it, and sets `done`. */
struct weft_lookup {
	/*
	 * Runs in progress, and may free the lookup. @found is valid during the call. If it is
	 * empty, weft_fail() has recorded why.
	 */
	void (*done)(struct weft_lookup *lookup, struct weft_inet_array found);

	struct weft_scheduler *scheduler; /* NULL unless it is under way. */
	struct weft_watcher watcher;
	struct weft_task report;
	/* Its thread writes these, under the fork lock. */
	struct weft_lookup_worker *worker;
	struct weft_inet_array found;
	char error[WEFT_HOST_SIZE + 128];
};

/* For one that is not under way. -EAGAIN: try again shortly. */
int weft_lookup_start(struct weft_lookup *lookup, struct weft_scheduler *scheduler,
		      const struct weft_name *name);
/* Does not wait for the resolver. Harmless on one that is not under way. */
void weft_lookup_cancel(struct weft_lookup *lookup);
/* When a reactor closes: lets dlclose() unload weft again, unless a lookup's thread still runs. */
void weft_lookups_let_library_go(void);

static inline bool weft_lookup_is_under_way(const struct weft_lookup *lookup)
{
	return lookup->scheduler;
}

/* Is `done` about to run? */
static inline bool weft_lookup_has_answer(const struct weft_lookup *lookup)
{
	return lookup->scheduler && (lookup->watcher.due || !weft_list_empty(&lookup->report.link));
}

#endif
