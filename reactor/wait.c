/* Deciding to sleep, spinning before it, and sleeping. */
#include "reactor/backend.h"

#define TURNS_PER_CLOCK_READ 32
/* A spin that does not pay is tried again after at most this many waits. */
#define BACKOFF_MAX 255
#define PROBE_STRETCH 4

static bool has_work(const struct weft_reactor *reactor)
{
	return reactor->scheduler.callbacks.first || !weft_list_empty(&reactor->scheduler.tasks) ||
	       !weft_list_empty(&reactor->ready);
}

static bool set_timer(struct weft_reactor *reactor, uint64_t due)
{
	/* The kernel does not follow the application's clock. */
	if (reactor->clock || due == reactor->timer_due)
		return true;
	bool set = reactor->backend->set_timer(reactor, due);

	reactor->timer_due = set ? due : 0;
	return set;
}

/* Returns how long the reactor may sleep, as a timeout for poll(). */
static int prepare(struct weft_reactor *reactor)
{
	struct weft_scheduler *scheduler = &reactor->scheduler;
	uint64_t due = weft_alarms_next(scheduler);
	int timeout = due == WEFT_NEVER ? -1 : weft_timeout_until(due, scheduler->now(scheduler));

	if (!timeout || has_work(reactor) || !set_timer(reactor, due)) {
		reactor->service_due = true;
		return 0;
	}
	/* Cancelling a timer leaves completions, which would end the sleep at once. */
	if (weft_reactor_backend_has_news(reactor)) {
		reactor->backend->collect(reactor);
		if (has_work(reactor) || (!reactor->clock && reactor->timer_due != due))
			return 0;
	}
	if (atomic_fetch_or(&scheduler->alerts, WEFT_ALERT_ASLEEP) & WEFT_ALERT_SIGNALS)
		return 0;
	for (struct weft_list *node = reactor->sources.next; node != &reactor->sources;
	     node = reactor->next_source) {
		struct weft_source *source = weft_container_of(node, struct weft_source, link);

		reactor->next_source = node->next;
		if (!source->arm(source))
			return 0;
	}
	if (has_work(reactor) || weft_alarms_next(scheduler) != due)
		return 0;
	reactor->sleeps++;
	return timeout;
}

/* Sources may run the application's code, which must not start a turn from there. */
int weft_reactor_arm(struct weft_reactor *reactor)
{
	weft_reactor_mark_turn(reactor, weft_this_thread());
	int timeout = prepare(reactor);

	weft_reactor_mark_turn(reactor, NULL);
	reactor->armed = timeout;
	return timeout;
}

int weft_reactor_may_sleep(struct weft_reactor *reactor)
{
	/* Clear earlier wake-ups before arming: afterwards, this could swallow a new one. */
	weft_reactor_wait_on_set(reactor, 0);
	/* Any descriptor may end the caller's sleep, so the next turn must check them. */
	reactor->next_check = 0;
	return weft_reactor_arm(reactor);
}

static int turn(struct weft_reactor *reactor)
{
	return weft_reactor_turn(reactor);
}

int weft_reactor_busy_wait(struct weft_reactor *reactor, uint64_t deadline)
{
	int work = turn(reactor);

	if (work || !deadline || !reactor->settings.spin_ns)
		return work;
	if (reactor->spin_skips) {
		reactor->spin_skips--;
		return 0;
	}
	/* Once both sides sleep, only a spin that outlasts the peer's wake-up can succeed. */
	uint64_t stretch = reactor->spin_backoff == BACKOFF_MAX ? PROBE_STRETCH : 1;
	uint64_t end = weft_clock_now() + stretch * reactor->settings.spin_ns;

	do {
		for (int i = 0; i < TURNS_PER_CLOCK_READ; i++) {
			work = turn(reactor);
			if (work) {
				reactor->spin_backoff /= 2;
				return work;
			}
		}
	} while (weft_clock_now() < weft_min(end, deadline) && !reactor->lock.contenders);
	/* Whoever we wait for is slow, or needs this core. */
	reactor->spin_backoff = (unsigned)weft_min(2 * reactor->spin_backoff + 1, BACKOFF_MAX);
	reactor->spin_skips = reactor->spin_backoff;
	return 0;
}

int weft_reactor_block(struct weft_reactor *reactor, uint64_t deadline)
{
	int work = weft_reactor_busy_wait(reactor, deadline);

	while (!work) {
		int timeout = deadline == WEFT_NEVER
				      ? -1
				      : weft_timeout_until(deadline, weft_clock_now());

		if (!timeout)
			break;
		if (weft_reactor_arm(reactor)) {
			weft_reactor_wait_on_set(reactor, timeout);
			if (reactor->polls_by_clock)
				weft_reactor_checked(reactor, weft_clock_now());
		}
		work = turn(reactor);
	}
	return work;
}
