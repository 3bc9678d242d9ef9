#include "reactor/reactor.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "core/peer.h"
#include "reactor/backend.h"
#include "reactor/thread.h"

#define CHECK_PERIOD (100 * WEFT_US)
#define ALARMS_PER_TURN 64

void weft_source_add(struct weft_reactor *reactor, struct weft_source *source)
{
	weft_list_append(&reactor->sources, &source->link);
}

void weft_source_remove(struct weft_reactor *reactor, struct weft_source *source)
{
	if (reactor->next_source == &source->link)
		reactor->next_source = source->link.next;
	weft_list_unlink(&source->link);
}

void weft_wake_through(int wake_fd)
{
	/* This may run in a signal handler. */
	int saved = errno;

	eventfd_write(wake_fd, 1);
	errno = saved;
}

int weft_reactor_take_signals(struct weft_reactor *reactor)
{
	uint32_t alerts = atomic_fetch_and(&reactor->scheduler.alerts,
					   ~(uint32_t)(WEFT_ALERT_SIGNALS | WEFT_ALERT_ASLEEP));
	int work = 0;

	if (alerts & WEFT_ALERT_ASLEEP) {
		weft_list_each_entry (struct weft_source, source, &reactor->sources, link)
			if (source->disarm)
				source->disarm(source);
		reactor->service_due = true;
		reactor->armed = false;
	}
	if (alerts & WEFT_ALERT_NEWS)
		weft_peers_take_news(&reactor->scheduler);
	if ((alerts & WEFT_ALERT_MAIL) && (alerts & WEFT_ALERT_THREADED))
		work += weft_thread_run_handoffs(reactor);
	if (alerts & WEFT_ALERT_KICK)
		reactor->kicked = true;
	return work + !!(alerts & (WEFT_ALERT_KICK | WEFT_ALERT_INTERRUPT));
}

void weft_reactor_checked(struct weft_reactor *reactor, uint64_t now)
{
	/* Put the next check off only if nothing was ready, and the clock is the real one. */
	if (weft_list_empty(&reactor->ready) && !reactor->clock)
		reactor->next_check = now + CHECK_PERIOD;
}

int weft_reactor_service(struct weft_reactor *reactor)
{
	struct weft_scheduler *scheduler = &reactor->scheduler;
	uint64_t now = scheduler->now(scheduler);

	reactor->service_due = false;
	reactor->last_tick = weft_ticks();
	if (reactor->polls_by_clock ? now >= reactor->next_check
				    : weft_reactor_backend_has_news(reactor)) {
		reactor->backend->collect(reactor);
		weft_reactor_checked(reactor, now);
	}
	int work = weft_list_empty(&reactor->ready) ? 0 : weft_watches_dispatch(reactor);

	if (weft_alarms_next(scheduler) <= now)
		work += weft_alarms_fire(scheduler, now, ALARMS_PER_TURN);
	if (work)
		reactor->service_due = true;
	return work;
}

void weft_reactor_rest(struct weft_reactor *reactor)
{
	if (reactor->backend->rest)
		reactor->backend->rest(reactor);
}

static uint64_t read_clock(struct weft_scheduler *scheduler)
{
	struct weft_reactor *reactor = weft_reactor_of(scheduler);

	return reactor->clock ? reactor->clock(reactor->context) : weft_clock_now();
}

static void wake(struct weft_scheduler *scheduler)
{
	weft_wake_through(weft_reactor_of(scheduler)->wake_fd);
}

static int open_backend(struct weft_reactor *reactor)
{
	if (reactor->settings.backend == WEFT_BACKEND_EPOLL) {
		snprintf(reactor->backend_reason, sizeof(reactor->backend_reason),
			 "the backend setting asks for it");
	} else {
		reactor->backend = &weft_backend_uring;
		int err = reactor->backend->open(reactor);

		if (!err || reactor->settings.backend == WEFT_BACKEND_URING)
			return err;
		snprintf(reactor->backend_reason, sizeof(reactor->backend_reason), "%s",
			 weft_error_text());
		weft_log(&reactor->scheduler.log, WEFT_LOG_INFO, "using epoll: %s",
			 reactor->backend_reason);
	}
	reactor->backend = &weft_backend_epoll;
	return reactor->backend->open(reactor);
}

int weft_reactor_init(struct weft_reactor *reactor)
{
	static const _Atomic unsigned no_news;
	int err;

	weft_scheduler_init(&reactor->scheduler);
	reactor->scheduler.now = read_clock;
	reactor->scheduler.wake = wake;
	weft_list_init(&reactor->sources);
	weft_list_init(&reactor->ready);
	weft_list_init(&reactor->tenants);
	reactor->lock = (struct weft_lock){.mutex = PTHREAD_MUTEX_INITIALIZER};
	weft_list_init(&reactor->lock.sleepers);
	weft_copies_init(reactor);
	weft_senders_init(reactor);
	weft_room_init(reactor);
	reactor->news_head = reactor->news_tail = reactor->news_flags = &no_news;
	reactor->tick_stride = reactor->clock ? 0 : weft_ticks_stride();
	reactor->timer_due = WEFT_NEVER;

	reactor->fd = WEFT_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (reactor->fd < 0)
		return weft_fail_errno("epoll_create1");
	reactor->wake_fd = WEFT_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (reactor->wake_fd < 0) {
		err = weft_fail_errno("eventfd");
		goto close_set;
	}
	err = weft_reactor_add_waker(reactor, reactor->wake_fd, EPOLLIN | EPOLLET);
	if (!err)
		err = open_backend(reactor);
	if (err)
		goto close_wake;
	weft_fork_guard_add(&reactor->fork_guard, &reactor->scheduler);
	return 0;

close_wake:
	weft_fd_close(&reactor->wake_fd);
close_set:
	weft_fd_close(&reactor->fd);
	return err;
}

void weft_reactor_fini(struct weft_reactor *reactor)
{
	weft_list_each_entry (struct weft_tenant, tenant, &reactor->tenants, link)
		tenant->evict(tenant);
	weft_fork_guard_remove(&reactor->fork_guard);
	reactor->backend->close(reactor);
	weft_fd_close(&reactor->wake_fd);
	weft_fd_close(&reactor->fd);
	free(reactor->watches);
	weft_senders_fini(reactor);
}

const char *weft_reactor_backend_name(const struct weft_reactor *reactor)
{
	return reactor->backend->name;
}
