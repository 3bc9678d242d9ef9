/* The locked mode: the lock, waiting for a condition, and sleepers for other event loops. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "api/post.h"

struct weft_sleeper {
	struct weft_sleep sleep;
	struct weft_tenant tenant;
	struct weft_reactor *reactor;
	int fd; /* An epoll set of the reactor's descriptor and the sleep's eventfd. */
};

WEFT_INLINE int check_held(const struct weft_reactor *reactor)
{
	int err = weft_check_driver(reactor);

	if (err || likely(weft_lock_is_held(&reactor->lock)))
		return err;
	return weft_fail(-EPERM, "this thread does not hold the reactor's lock");
}

__attribute__((flatten)) int weft_reactor_lock(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	int err = weft_check_driver(reactor);

	if (err)
		return err;
	if (unlikely(weft_lock_is_held(&reactor->lock)))
		return weft_fail(-EDEADLK, "this thread holds the reactor's lock already");
	weft_lock_take(&reactor->lock);
	return 0;
}

__attribute__((flatten)) int weft_reactor_unlock(struct weft_reactor *reactor)
{
	WEFT_REQUIRE(reactor);
	int err = check_held(reactor);

	if (!err)
		weft_lock_release(reactor);
	return err;
}

int weft_reactor_wait_until(struct weft_reactor *reactor, weft_condition condition, void *context,
			    int timeout_ms, uint32_t flags)
{
	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(condition);
	struct weft_waiter waiter = weft_waiter_for(reactor, condition, context, timeout_ms);
	int err = weft_check_flags(flags, WEFT_WAIT_SIGNALS, "a wait");

	if (err || (err = check_held(reactor)))
		return err;
	waiter.ends_at_signal = flags & WEFT_WAIT_SIGNALS;
	err = weft_lock_await(reactor, waiter);
	return err == -ETIMEDOUT ? weft_fail_plain(err, "the condition has not come true") : err;
}

static void evict(struct weft_tenant *tenant)
{
	struct weft_sleeper *sleeper = weft_container_of(tenant, struct weft_sleeper, tenant);

	weft_list_unlink(&sleeper->sleep.link);
	weft_list_unlink(&tenant->link);
	weft_fd_close(&sleeper->sleep.wake_fd);
	weft_fd_close(&sleeper->fd);
	free(sleeper);
}

int weft_sleeper_open(struct weft_reactor *reactor, weft_condition condition, void *context,
		      struct weft_sleeper **out)
{
	struct epoll_event readable = {.events = EPOLLIN};

	WEFT_REQUIRE(reactor);
	WEFT_REQUIRE(condition);
	WEFT_REQUIRE(out);
	int err = check_held(reactor);
	struct weft_sleeper *sleeper = err ? NULL : malloc(sizeof(*sleeper));

	if (!sleeper)
		return err ? err : weft_fail_memory();
	*sleeper = (struct weft_sleeper){
		{{condition, context, .uninterruptible = true}}, {.evict = evict}, reactor, -1};
	weft_list_init(&sleeper->sleep.link);
	weft_list_append(&reactor->tenants, &sleeper->tenant.link);
	if ((sleeper->sleep.wake_fd = WEFT_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
	    (sleeper->fd = WEFT_FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
	    epoll_ctl(sleeper->fd, EPOLL_CTL_ADD, reactor->fd, &readable) ||
	    epoll_ctl(sleeper->fd, EPOLL_CTL_ADD, sleeper->sleep.wake_fd, &readable)) {
		err = weft_fail_errno("making a sleeper's descriptors");
		evict(&sleeper->tenant);
		return err;
	}
	*out = sleeper;
	return sleeper->fd;
}

int weft_sleeper_prepare(struct weft_sleeper *sleeper)
{
	eventfd_t unused;

	WEFT_REQUIRE(sleeper);
	struct weft_sleep *sleep = &sleeper->sleep;
	int err = check_held(sleeper->reactor);

	if (err)
		return err;
	weft_list_detach(&sleep->link);
	weft_reactor_progress(sleeper->reactor);
	if (sleep->waiter.is_over(sleep->waiter.context) ||
	    !weft_reactor_may_sleep(sleeper->reactor))
		return weft_fail_plain(-EAGAIN, "the condition is true, or the reactor has work");
	if (sleep->woken)
		eventfd_read(sleep->wake_fd, &unused);
	weft_sleep_begin(sleeper->reactor, sleep);
	return 0;
}

int weft_sleeper_close(struct weft_sleeper *sleeper)
{
	int err = sleeper ? check_held(sleeper->reactor) : 0;

	if (sleeper && !err)
		evict(&sleeper->tenant);
	return err;
}
