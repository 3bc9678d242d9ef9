/* Connections that wait out a want of descriptors or memory. Only a timer can tell of its end. */
#ifndef WEFT_CORE_SHORTAGE_H
#define WEFT_CORE_SHORTAGE_H

#include "core/scheduler.h"

#define WEFT_SHORTAGE_PAUSE (10 * WEFT_MS)

struct weft_shortage {
	struct weft_alarm retry;
	bool warned;
};

/* Logs the transport's first shortage, if @err is one. weft_fail() has recorded it. */
static inline void weft_shortage_note(struct weft_shortage *shortage,
				      struct weft_scheduler *scheduler, int err)
{
	if (shortage->warned || !weft_is_shortage(err))
		return;
	shortage->warned = true;
	weft_log(&scheduler->log, WEFT_LOG_WARN, "connections have to wait: %s", weft_error_text());
}

/* The same, and the alarm fires after a pause at the latest. */
static inline void weft_shortage_pause(struct weft_shortage *shortage,
				       struct weft_scheduler *scheduler, int err)
{
	weft_shortage_note(shortage, scheduler, err);
	if (!shortage->retry.place)
		weft_alarm_start(scheduler, &shortage->retry, WEFT_SHORTAGE_PAUSE);
}

#endif
