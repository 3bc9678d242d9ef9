#include "tcp/name_watch.h"

#define INTERVAL_FIRST (50 * WEFT_MS)
#define INTERVAL_MAX WEFT_SECOND
#define BUSY_PAUSE (5 * WEFT_MS)

static void take_answer(struct weft_lookup *lookup, struct weft_inet_array found)
{
	struct weft_name_watch *watch = weft_container_of(lookup, struct weft_name_watch, lookup);

	weft_alarm_start(watch->scheduler, &watch->again, watch->interval);
	watch->interval = weft_min(2 * watch->interval, INTERVAL_MAX);
	watch->answered(watch, found);
}

static void look_up(struct weft_alarm *alarm)
{
	struct weft_name_watch *watch = weft_container_of(alarm, struct weft_name_watch, again);
	int err = weft_lookup_start(&watch->lookup, watch->scheduler, watch->name);

	if (err == -EAGAIN)
		weft_alarm_start(watch->scheduler, &watch->again, BUSY_PAUSE);
	else if (err)
		take_answer(&watch->lookup, (struct weft_inet_array){0});
}

void weft_name_watch_start(struct weft_name_watch *watch, struct weft_scheduler *scheduler,
			   const struct weft_name *name)
{
	watch->scheduler = scheduler;
	watch->name = name;
	watch->lookup.done = take_answer;
	watch->interval = INTERVAL_FIRST;
	weft_alarm_init(&watch->again, look_up);
	/* The alarm meets any error again, in progress, where the owner can be told. */
	if (weft_lookup_start(&watch->lookup, scheduler, name))
		weft_alarm_start(scheduler, &watch->again, 0);
}

void weft_name_watch_stop(struct weft_name_watch *watch)
{
	if (!watch->scheduler)
		return;
	weft_lookup_cancel(&watch->lookup);
	weft_alarm_stop(watch->scheduler, &watch->again);
	watch->scheduler = NULL;
}
