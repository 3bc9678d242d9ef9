#include "weft_ev.h"

#include <errno.h>
#include <ev.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

/* How long the reactor may keep the loop to itself. */
#define SLICE_NS 100000

struct weft_ev {
	struct ev_loop *loop;
	struct weft_reactor *reactor;
	ev_prepare before_sleep; /* Does all the work. */
	ev_io readable;          /* This wakes the loop, and the next keeps it awake. */
	ev_idle awake;
	bool weak;
	bool busy; /* The last slice ended with work still coming. */
	bool running;
	bool detached;
};

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* While traffic flows, a pass through libev for each message would cost a system call. */
static int run_slice(struct weft_ev *self)
{
	int work = weft_reactor_progress(self->reactor), total = work;

	if (work < 0 || (!work && !self->busy))
		return work;
	int64_t end = now_ns() + SLICE_NS;

	do {
		work = self->detached ? 0 : weft_reactor_spin(self->reactor);
		total |= work > 0;
	} while (work > 0 && now_ns() < end);
	self->busy = work > 0;
	return total;
}

static void stop_reading(struct weft_ev *self)
{
	if (self->weak && ev_is_active(&self->readable))
		ev_ref(self->loop);
	ev_io_stop(self->loop, &self->readable);
}

/* Only the io watcher of a strong attachment keeps the loop going. */
static void keep_awake(struct weft_ev *self, bool awake)
{
	if (awake == (bool)ev_is_active(&self->awake))
		return;
	if (awake) {
		ev_idle_start(self->loop, &self->awake);
		ev_unref(self->loop);
	} else {
		ev_ref(self->loop);
		ev_idle_stop(self->loop, &self->awake);
	}
}

static void before_sleep(struct ev_loop *loop, ev_prepare *watcher, int events)
{
	struct weft_ev *self = watcher->data;
	int timeout = -1;

	(void)loop;
	(void)events;
	/* A callback has entered ev_run() again. */
	if (self->running)
		return;
	self->running = true;
	int work = run_slice(self);

	/* The descriptor reports timers too, so only a zero timeout matters. */
	if (!work && !self->detached)
		weft_reactor_prepare_sleep(self->reactor, &timeout);
	/* In a forked child the descriptor is closed, and libev would abort over that. */
	if (work == -EBADF)
		stop_reading(self);
	self->running = false;
	/* After any callback the loop goes round once more, so that the application sees its
	 * effects. */
	if (self->detached)
		free(self);
	else
		keep_awake(self, work > 0 || !timeout);
}

static void ignore_io(struct ev_loop *loop, ev_io *watcher, int events)
{
	(void)loop;
	(void)watcher;
	(void)events;
}

static void ignore_idle(struct ev_loop *loop, ev_idle *watcher, int events)
{
	(void)loop;
	(void)watcher;
	(void)events;
}

int weft_ev_attach(struct ev_loop *loop, struct weft_reactor *reactor, uint32_t flags,
		   struct weft_ev **out)
{
	if (!loop || !out || (flags & ~(uint32_t)WEFT_EV_WEAK))
		return -EINVAL;
	int fd = weft_reactor_fd(reactor);

	if (fd < 0)
		return fd;
	struct weft_ev *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->loop = loop;
	self->reactor = reactor;
	self->weak = flags & WEFT_EV_WEAK;
	ev_prepare_init(&self->before_sleep, before_sleep);
	ev_io_init(&self->readable, ignore_io, fd, EV_READ);
	ev_idle_init(&self->awake, ignore_idle);
	self->before_sleep.data = self;
	/* After the application's prepare watchers, and never in the way of its idle ones. */
	ev_set_priority(&self->before_sleep, EV_MINPRI);
	ev_set_priority(&self->readable, EV_MINPRI);
	ev_set_priority(&self->awake, EV_MINPRI);
	ev_prepare_start(loop, &self->before_sleep);
	ev_unref(loop);
	ev_io_start(loop, &self->readable);
	if (self->weak)
		ev_unref(loop);
	*out = self;
	return 0;
}

void weft_ev_detach(struct weft_ev *self)
{
	if (!self)
		return;
	keep_awake(self, false);
	stop_reading(self);
	ev_ref(self->loop);
	ev_prepare_stop(self->loop, &self->before_sleep);
	self->detached = true;
	if (!self->running)
		free(self);
}
