/* The application's own timers, descriptors and pollers. */
#include <poll.h>
#include <stdlib.h>

#include "api/call.h"

struct weft_hook {
	struct weft_tenant tenant;
	struct weft_reactor *reactor;
	void *context;
	weft_hook_callback callback;
	/* Only one of these three runs; the others are inert. */
	struct weft_alarm alarm;
	struct weft_watch watch;
	struct weft_source source;
	uint64_t period;
	weft_poller poll;
	weft_sleep_check may_sleep;
};

static void evict(struct weft_tenant *tenant)
{
	struct weft_hook *hook = weft_container_of(tenant, struct weft_hook, tenant);

	weft_alarm_stop(&hook->reactor->scheduler, &hook->alarm);
	weft_watch_stop(hook->reactor, &hook->watch);
	weft_source_remove(hook->reactor, &hook->source);
	weft_list_unlink(&tenant->link);
	free(hook);
}

static void fire(struct weft_alarm *alarm)
{
	struct weft_hook *hook = weft_container_of(alarm, struct weft_hook, alarm);
	struct weft_scheduler *scheduler = &hook->reactor->scheduler;

	/* It keeps its beat without drift, and skips the beats that it has missed. */
	if (hook->period)
		weft_alarm_start(scheduler, alarm,
				 hook->period -
					 (scheduler->now(scheduler) - alarm->due) % hook->period);
	hook->callback(hook, 0, hook->context);
}

static void ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_hook *hook = weft_container_of(watch, struct weft_hook, watch);

	hook->callback(hook, events, hook->context);
}

static int poll_source(struct weft_source *source)
{
	struct weft_hook *hook = weft_container_of(source, struct weft_hook, source);

	return hook->poll(hook, hook->context) > 0;
}

static bool arm_source(struct weft_source *source)
{
	struct weft_hook *hook = weft_container_of(source, struct weft_hook, source);

	return hook->may_sleep && hook->may_sleep(hook, hook->context);
}

/* Starts whichever part @model asks for. */
static int add(struct weft_reactor *reactor, const struct weft_hook *model, uint64_t delay,
	       struct weft_hook **out)
{
	int err = weft_reactor_enter(reactor);

	if (err)
		return err;
	struct weft_hook *hook = malloc(sizeof(*hook));

	if (!hook)
		return weft_reactor_leave(reactor, weft_fail_memory());
	*hook = *model;
	hook->reactor = reactor;
	hook->tenant.evict = evict;
	weft_list_append(&reactor->tenants, &hook->tenant.link);
	weft_list_init(&hook->source.link);
	if (hook->alarm.fire)
		weft_alarm_start(&reactor->scheduler, &hook->alarm, delay);
	else if (hook->source.poll)
		weft_source_add(reactor, &hook->source);
	else
		err = weft_watch_start_foreign(reactor, &hook->watch);
	if (err)
		evict(&hook->tenant);
	else
		*out = hook;
	return weft_reactor_leave(reactor, err);
}

int weft_hook_add_timer(struct weft_reactor *reactor, uint64_t delay_ns, uint64_t period_ns,
			weft_hook_callback callback, void *context, struct weft_hook **out)
{
	struct weft_hook model = {
		.context = context, .callback = callback, .alarm.fire = fire, .period = period_ns};

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(callback);
	WEFT_REQUIRE(out);
	return add(reactor, &model, delay_ns, out);
}

int weft_hook_add_descriptor(struct weft_reactor *reactor, int fd, uint32_t events,
			     weft_hook_callback callback, void *context, struct weft_hook **out)
{
	struct weft_hook model = {.context = context,
				  .callback = callback,
				  .watch = {.fd = fd, .events = events, .ready = ready}};

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(callback);
	WEFT_REQUIRE(out);
	if (!events || (events & ~(uint32_t)(POLLIN | POLLOUT)))
		return weft_fail(-EINVAL, "events %#x are not POLLIN, POLLOUT or both", events);
	return add(reactor, &model, 0, out);
}

int weft_hook_add_poller(struct weft_reactor *reactor, weft_poller poll, weft_sleep_check may_sleep,
			 void *context, struct weft_hook **out)
{
	struct weft_hook model = {.context = context,
				  .source = {.poll = poll_source, .arm = arm_source},
				  .poll = poll,
				  .may_sleep = may_sleep};

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(poll);
	WEFT_REQUIRE(out);
	return add(reactor, &model, 0, out);
}

int weft_hook_remove(struct weft_hook *hook)
{
	if (!hook)
		return 0;
	struct weft_reactor *reactor = hook->reactor;
	int err = weft_reactor_enter(reactor);

	if (err)
		return err;
	evict(&hook->tenant);
	return weft_reactor_leave(reactor, 0);
}
