/* The epoll back end: watches and a timerfd sit directly in the reactor's set. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "reactor/backend.h"

struct epoll_state {
	int timer_fd;
};

static void epoll_close(struct weft_reactor *reactor)
{
	struct epoll_state *state = reactor->backend_state;

	weft_fd_close(&state->timer_fd);
	free(state);
}

static int epoll_open(struct weft_reactor *reactor)
{
	struct epoll_state *state = malloc(sizeof(*state));

	if (!state)
		return weft_fail_memory();
	reactor->backend_state = state;
	reactor->polls_by_clock = true;
	state->timer_fd = WEFT_FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	int err = state->timer_fd < 0
			  ? weft_fail_errno("timerfd_create")
			  : weft_reactor_add_waker(reactor, state->timer_fd, EPOLLIN | EPOLLET);

	if (err)
		epoll_close(reactor);
	return err;
}

static int epoll_watch(struct weft_reactor *reactor, struct weft_watch *watch)
{
	return weft_set_add(reactor->fd, watch);
}

static void epoll_unwatch(struct weft_reactor *reactor, struct weft_watch *watch)
{
	epoll_ctl(reactor->fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static void epoll_collect(struct weft_reactor *reactor)
{
	weft_reactor_wait_on_set(reactor, 0);
}

static bool epoll_set_timer(struct weft_reactor *reactor, uint64_t due)
{
	struct epoll_state *state = reactor->backend_state;
	struct itimerspec setting = {0};

	if (due != WEFT_NEVER)
		setting.it_value = weft_timespec(due);
	return !timerfd_settime(state->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

const struct weft_backend weft_backend_epoll = {
	.name = "epoll",
	.open = epoll_open,
	.close = epoll_close,
	.watch = epoll_watch,
	.unwatch = epoll_unwatch,
	.collect = epoll_collect,
	.set_timer = epoll_set_timer,
};
