/*
 * Sleeping. Whoever sleeps arms the reactor and watches its descriptor. Another thread may take a
 * turn meanwhile, which disarms it and may finish what a sleeper waits for. So each sleeper has an
 * eventfd too, and nobody leaves the domain without waking those whom the reactor no longer would.
 */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "provider.h"

int ofi_check_wait_object(enum fi_wait_obj wait_obj)
{
	if (wait_obj == FI_WAIT_NONE || wait_obj == FI_WAIT_UNSPEC || wait_obj == FI_WAIT_FD ||
	    wait_obj == FI_WAIT_YIELD)
		return 0;
	return ofi_fail(-FI_ENOSYS, FI_LOG_CORE, "wait object %d is not supported; FI_WAIT_FD is\n",
			wait_obj);
}

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int make_sleeper(struct ofi_sleeper **out)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return ofi_fail_errno("eventfd");
	*out = malloc(sizeof(**out));
	if (!*out) {
		close(fd);
		return -FI_ENOMEM;
	}
	**out = (struct ofi_sleeper){.event_fd = fd, .set_fd = -1};
	return 0;
}

static void unlist(struct ofi_sleeper *sleeper)
{
	if (sleeper->listed)
		LIST_REMOVE(sleeper, link);
	sleeper->listed = false;
}

void ofi_sleeper_free(struct ofi_sleeper *sleeper)
{
	if (!sleeper)
		return;
	unlist(sleeper);
	if (sleeper->set_fd >= 0)
		close(sleeper->set_fd);
	close(sleeper->event_fd);
	free(sleeper);
}

void ofi_wake_sleepers(struct ofi_domain *domain)
{
	for (struct ofi_sleeper *at = LIST_FIRST(&domain->sleepers), *next; at; at = next) {
		next = LIST_NEXT(at, link);
		if (domain->armed && !at->is_ready(at->subject))
			continue;
		unlist(at);
		at->rung = true;
		eventfd_write(at->event_fd, 1);
	}
}

/* The reactor does not sleep while completions wait in it. Returns whether it did anything. */
static bool progress_and_drain(struct ofi_domain *domain)
{
	bool worked = ofi_progress(domain) > 0;

	for (struct ofi_endpoint *at = LIST_FIRST(&domain->endpoints); at; at = LIST_NEXT(at, link))
		if (at->direct)
			ofi_cq_drain(at->rx.cq);
	return worked;
}

/* Lists @sleeper if it may sleep now, and returns -FI_EAGAIN if not. */
static int arm(struct ofi_domain *domain, struct ofi_sleeper *sleeper,
	       bool (*is_ready)(void *subject), void *subject)
{
	eventfd_t unused;
	int timeout;
	int err = weft_reactor_prepare_sleep(domain->reactor, &timeout);

	if (err || !timeout)
		return err ? ofi_result(err, FI_LOG_CORE) : -FI_EAGAIN;
	domain->armed = true;
	if (sleeper->rung)
		eventfd_read(sleeper->event_fd, &unused);
	sleeper->rung = false;
	sleeper->is_ready = is_ready;
	sleeper->subject = subject;
	sleeper->listed = true;
	LIST_INSERT_HEAD(&domain->sleepers, sleeper, link);
	return 0;
}

static int take_sleeper(struct ofi_domain *domain, struct ofi_sleeper **out)
{
	*out = LIST_FIRST(&domain->spare_sleepers);
	if (!*out)
		return make_sleeper(out);
	LIST_REMOVE(*out, link);
	return 0;
}

/* Gives other threads their chance at the lock. */
static int step_out(struct ofi_domain *domain)
{
	ofi_leave(domain, 0);
	ofi_enter(domain);
	return 0;
}

int ofi_doze(struct ofi_domain *domain, bool (*is_ready)(void *subject), void *subject,
	     int timeout_ms)
{
	struct ofi_sleeper *sleeper;

	if (progress_and_drain(domain) || is_ready(subject) || !timeout_ms)
		return step_out(domain);
	/* Not under a lock, where it would keep the other threads from posting. */
	if (!domain->locked && weft_reactor_spin(domain->reactor) > 0)
		return 0;
	int err = take_sleeper(domain, &sleeper);

	if (err)
		return err;
	err = arm(domain, sleeper, is_ready, subject);
	struct pollfd watched[] = {{weft_reactor_fd(domain->reactor), POLLIN},
				   {sleeper->event_fd, POLLIN}};

	ofi_leave(domain, 0);
	if (!err)
		poll(watched, 2, timeout_ms);
	ofi_enter(domain);
	unlist(sleeper);
	LIST_INSERT_HEAD(&domain->spare_sleepers, sleeper, link);
	return err == -FI_EAGAIN ? 0 : err;
}

int ofi_wait(struct ofi_domain *domain, bool (*is_ready)(void *subject), void *subject,
	     int timeout_ms)
{
	/* The clock's milliseconds are rounded down, and a wait must not end early. */
	int64_t deadline = timeout_ms > 0 ? now_ms() + timeout_ms + 1 : 0;

	while (!is_ready(subject)) {
		int err = ofi_doze(domain, is_ready, subject, timeout_ms);

		if (err)
			return err;
		if (!timeout_ms)
			return is_ready(subject) ? 0 : -FI_ETIMEDOUT;
		if (timeout_ms > 0) {
			int64_t left = deadline - now_ms();

			timeout_ms = left < 0 ? 0 : left < timeout_ms ? (int)left : timeout_ms;
		}
	}
	return 0;
}

void ofi_wait_surely(struct ofi_domain *domain, bool (*is_ready)(void *subject), void *subject)
{
	while (ofi_wait(domain, is_ready, subject, -1))
		step_out(domain);
}

int ofi_trywait(struct ofi_domain *domain, struct ofi_sleeper **sleeper,
		bool (*is_ready)(void *subject), void *subject)
{
	int err = *sleeper ? 0 : make_sleeper(sleeper);

	if (err)
		return err;
	unlist(*sleeper);
	progress_and_drain(domain);
	return is_ready(subject) ? -FI_EAGAIN : arm(domain, *sleeper, is_ready, subject);
}

static int make_set(struct ofi_domain *domain, struct ofi_sleeper *sleeper)
{
	struct epoll_event readable = {.events = EPOLLIN};
	int set = epoll_create1(EPOLL_CLOEXEC);

	if (set < 0)
		return ofi_fail_errno("epoll_create1");
	if (epoll_ctl(set, EPOLL_CTL_ADD, weft_reactor_fd(domain->reactor), &readable) ||
	    epoll_ctl(set, EPOLL_CTL_ADD, sleeper->event_fd, &readable)) {
		int err = ofi_fail_errno("epoll_ctl");

		close(set);
		return err;
	}
	sleeper->set_fd = set;
	return 0;
}

int ofi_wait_control(struct ofi_domain *domain, enum fi_wait_obj wait_obj,
		     struct ofi_sleeper **sleeper, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (wait_obj != FI_WAIT_FD && wait_obj != FI_WAIT_UNSPEC)
		return ofi_fail(-FI_ENODATA, FI_LOG_CORE, "it was opened without FI_WAIT_FD\n");
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = FI_WAIT_FD;
		return 0;
	}
	int err = *sleeper ? 0 : make_sleeper(sleeper);

	if (err || ((*sleeper)->set_fd < 0 && (err = make_set(domain, *sleeper))))
		return err;
	*(int *)argument = (*sleeper)->set_fd;
	return 0;
}
