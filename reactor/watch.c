/* The part of watching descriptors that both back ends share. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "reactor/backend.h"

#define EVENTS_PER_WAIT 64

struct weft_watch *weft_watch_of(const struct weft_reactor *reactor, int fd)
{
	return (size_t)fd < reactor->watch_limit ? reactor->watches[fd] : NULL;
}

static int make_room(struct weft_reactor *reactor, int fd)
{
	if ((size_t)fd < reactor->watch_limit)
		return 0;
	size_t limit = 2 * (size_t)fd + 16;
	struct weft_watch **watches = reallocarray(reactor->watches, limit, sizeof(void *));

	if (!watches)
		return weft_fail_memory();
	memset(watches + reactor->watch_limit, 0, (limit - reactor->watch_limit) * sizeof(void *));
	reactor->watches = watches;
	reactor->watch_limit = limit;
	return 0;
}

static int check_foreign(struct weft_reactor *reactor, int fd)
{
	/* Ask epoll on either back end, since it refuses more than io_uring does. */
	if (!epoll_ctl(reactor->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){0})) {
		epoll_ctl(reactor->fd, EPOLL_CTL_DEL, fd, NULL);
		return 0;
	}
	if (errno == EEXIST)
		return weft_fail(-EEXIST, "descriptor %d is watched already", fd);
	if (errno == EPERM)
		return weft_fail(-EPERM, "descriptor %d is a file or a device that is always ready",
				 fd);
	if (errno == EBADF)
		return weft_fail(-EINVAL, "descriptor %d is not open", fd);
	return weft_fail_errno("epoll_ctl");
}

int weft_watch_start(struct weft_reactor *reactor, struct weft_watch *watch)
{
	if (weft_watch_of(reactor, watch->fd))
		return weft_fail(-EEXIST, "descriptor %d is watched already", watch->fd);
	weft_list_init(&watch->in_ready);
	watch->pending = 0;
	int err = make_room(reactor, watch->fd);

	if (!err)
		err = reactor->backend->watch(reactor, watch);
	if (!err)
		reactor->watches[watch->fd] = watch;
	return err;
}

int weft_watch_start_foreign(struct weft_reactor *reactor, struct weft_watch *watch)
{
	int listens = 0, err = check_foreign(reactor, watch->fd);

	/* This fails for what is no socket. */
	getsockopt(watch->fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
	watch->outside_ring = listens;
	return err ? err : weft_watch_start(reactor, watch);
}

void weft_watch_stop(struct weft_reactor *reactor, struct weft_watch *watch)
{
	if (weft_watch_of(reactor, watch->fd) != watch)
		return;
	reactor->watches[watch->fd] = NULL;
	weft_list_detach(&watch->in_ready);
	reactor->backend->unwatch(reactor, watch);
}

void weft_watch_close_socket(struct weft_reactor *reactor, struct weft_watch *watch)
{
	if (watch->fd < 0)
		return;
	weft_watch_stop(reactor, watch);
	/* The peer hears of it now, even if the kernel or a vfork() child holds the file. */
	shutdown(watch->fd, SHUT_RDWR);
	weft_fd_close(&watch->fd);
}

int weft_watch_change(struct weft_reactor *reactor, struct weft_watch *watch, uint32_t events)
{
	weft_watch_stop(reactor, watch);
	watch->events = events;
	return weft_watch_start(reactor, watch);
}

void weft_watch_mark(struct weft_reactor *reactor, struct weft_watch *watch, uint32_t events)
{
	watch->pending |= events & (watch->events | EPOLLERR | EPOLLHUP);
	weft_list_append_once(&reactor->ready, &watch->in_ready);
	reactor->service_due = true;
}

int weft_watches_dispatch(struct weft_reactor *reactor)
{
	struct weft_list due;
	int count = 0;

	weft_list_take(&due, &reactor->ready);
	for (; !weft_list_empty(&due); count++) {
		struct weft_watch *watch = weft_list_first(&due, struct weft_watch, in_ready);
		uint32_t events = watch->pending;

		watch->pending = 0;
		weft_list_detach(&watch->in_ready);
		watch->ready(watch, events);
	}
	return count;
}

int weft_reactor_add_waker(struct weft_reactor *reactor, int fd, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.fd = -1};

	return epoll_ctl(reactor->fd, EPOLL_CTL_ADD, fd, &event) ? weft_fail_errno("epoll_ctl") : 0;
}

int weft_set_add(int set, const struct weft_watch *watch)
{
	struct epoll_event event = {.events = watch->events, .data.fd = watch->fd};

	if (!epoll_ctl(set, EPOLL_CTL_ADD, watch->fd, &event))
		return 0;
	return errno == ENOSPC ? weft_fail(-ENOSPC, "this user watches too many descriptors: raise "
						    "the sysctl fs.epoll.max_user_watches")
			       : weft_fail_errno("epoll_ctl");
}

void weft_set_collect(struct weft_reactor *reactor, int set, int timeout_ms)
{
	struct epoll_event events[EVENTS_PER_WAIT];
	/* EINTR is an ordinary wake-up: io_uring causes it too. */
	int count = epoll_wait(set, events, EVENTS_PER_WAIT, timeout_ms);

	for (int i = 0; i < count; i++) {
		struct weft_watch *watch = weft_watch_of(reactor, events[i].data.fd);

		if (watch)
			weft_watch_mark(reactor, watch, events[i].events);
	}
}

void weft_reactor_wait_on_set(struct weft_reactor *reactor, int timeout_ms)
{
	weft_set_collect(reactor, reactor->fd, timeout_ms);
	/* This has used up the edges that would have woken a sleeper of the locked mode. */
	reactor->armed = false;
	if (reactor->lock.leader_woken)
		weft_wake_through(reactor->wake_fd);
}
