/* What watches descriptors and wakes a sleeper on time. Both back ends behave alike. */
#ifndef WEFT_REACTOR_BACKEND_H
#define WEFT_REACTOR_BACKEND_H

#include "reactor/reactor.h"

#define WEFT_SOCKET_SENDS_MAX 64

struct weft_backend {
	const char *name;
	int (*open)(struct weft_reactor *reactor);
	void (*close)(struct weft_reactor *reactor);
	int (*watch)(struct weft_reactor *reactor, struct weft_watch *watch);
	void (*unwatch)(struct weft_reactor *reactor, struct weft_watch *watch);
	/* Without blocking, passes what has happened to weft_watch_mark(). */
	void (*collect)(struct weft_reactor *reactor);
	/* Makes reactor->fd readable at @due, or never. Returns false if it could not. */
	bool (*set_timer)(struct weft_reactor *reactor, uint64_t due);
	/* Optional. See weft_reactor_rest(). */
	void (*rest)(struct weft_reactor *reactor);
	/* Optional. Makes the sends in one system call, and returns how many it got to. */
	size_t (*send)(struct weft_reactor *reactor, struct weft_socket_send *sends, size_t count);
};

extern const struct weft_backend weft_backend_uring;
extern const struct weft_backend weft_backend_epoll;

/* Adds a descriptor to reactor->fd that only ends a sleep, and belongs to no watch. */
int weft_reactor_add_waker(struct weft_reactor *reactor, int fd, uint32_t events);
/* Waits on reactor->fd, and marks the watches that it reports. */
void weft_reactor_wait_on_set(struct weft_reactor *reactor, int timeout_ms);
/* Notes that the descriptors were checked at @now, and plans the next check. */
void weft_reactor_checked(struct weft_reactor *reactor, uint64_t now);

/* For an epoll set of watches: adds one; and waits, and marks those that are ready. */
int weft_set_add(int set, const struct weft_watch *watch);
void weft_set_collect(struct weft_reactor *reactor, int set, int timeout_ms);

/* Returns NULL if nothing watches @fd. */
struct weft_watch *weft_watch_of(const struct weft_reactor *reactor, int fd);
void weft_watch_mark(struct weft_reactor *reactor, struct weft_watch *watch, uint32_t events);
int weft_watches_dispatch(struct weft_reactor *reactor);

#endif
