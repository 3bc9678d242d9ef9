/*
 * The io_uring back end. A turn sees completions in shared memory, with no system call. Polls are
 * one-shot and armed again after their callback, which makes them level-triggered like epoll's.
 */
#include "reactor/uring.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define SUBMISSIONS WEFT_SOCKET_SENDS_MAX
/* A receive ends when this overflows, and is made again. It counts against ulimit -l. */
#define COMPLETIONS 1024
#define COMPLETIONS_PER_TURN 256
#define SERIAL_MAX (UINT32_MAX >> (64 - WEFT_URING_KIND_SHIFT))

/* The timer has this in place of a descriptor. */
#define TIMER_FD (-1)

static uint64_t poll_data(uint32_t request, int fd)
{
	return weft_uring_user_data(WEFT_URING_POLL, (uint64_t)request << 32 | (uint32_t)fd);
}

static uint32_t next_request(struct weft_uring *uring)
{
	return uring->serial = uring->serial % SERIAL_MAX + 1;
}

struct io_uring_sqe *weft_uring_next_sqe(struct weft_uring *uring)
{
	if (!io_uring_sq_space_left(&uring->ring))
		io_uring_submit(&uring->ring);
	struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);

	if (sqe)
		uring->in_flight++;
	return sqe;
}

bool weft_uring_submit(struct weft_uring *uring)
{
	io_uring_submit(&uring->ring);
	if (!io_uring_sq_ready(&uring->ring))
		return true;
	weft_task_schedule(&uring->reactor->scheduler, &uring->arm_task);
	return false;
}

bool weft_uring_cancel(struct weft_uring *uring, uint64_t user_data)
{
	struct io_uring_sqe *sqe = weft_uring_next_sqe(uring);

	if (sqe) {
		io_uring_prep_cancel64(sqe, user_data, 0);
		io_uring_sqe_set_data64(sqe, 0);
	}
	return sqe;
}

/* From here on the completion of *@request is stale, whether or not the kernel finds it. */
static void cancel(struct weft_uring *uring, uint32_t *request, int fd)
{
	if (*request)
		weft_uring_cancel(uring, poll_data(*request, fd));
	*request = 0;
}

static void arm_later(struct weft_uring *uring, struct weft_watch *watch)
{
	weft_list_append_once(&uring->unarmed, &watch->in_unarmed);
	weft_task_schedule(&uring->reactor->scheduler, &uring->arm_task);
}

static void arm_requests(struct weft_task *task)
{
	struct weft_uring *uring = weft_container_of(task, struct weft_uring, arm_task);

	weft_list_each_entry (struct weft_watch, watch, &uring->unarmed, in_unarmed) {
		struct io_uring_sqe *sqe = weft_uring_next_sqe(uring);

		if (!sqe) {
			arm_later(uring, watch);
			break;
		}
		weft_list_detach(&watch->in_unarmed);
		watch->request = next_request(uring);
		if (watch->by_edge)
			io_uring_prep_poll_multishot(sqe, watch->fd, watch->events);
		else
			io_uring_prep_poll_add(sqe, watch->fd, watch->events);
		io_uring_sqe_set_data64(sqe, poll_data(watch->request, watch->fd));
	}
	if (!weft_intakes_arm(uring))
		weft_task_schedule(&uring->reactor->scheduler, task);
	weft_uring_submit(uring);
}

static void take_poll(struct weft_uring *uring, struct weft_watch *watch,
		      const struct io_uring_cqe *cqe)
{
	uint32_t events =
		cqe->res < 0 ? POLLERR : (uint32_t)cqe->res & (watch->events | POLLERR | POLLHUP);

	/* The kernel cancels the requests of a thread that exits. */
	if (events && cqe->res != -ECANCELED) {
		if (watch == &uring->set)
			weft_set_collect(uring->reactor, watch->fd, 0);
		else
			weft_watch_mark(uring->reactor, watch, events);
	}
	/* POLLRDHUP comes unasked and stays, so wait for an edge: a level would never be quiet. */
	watch->by_edge = !events;
	if (!(cqe->flags & IORING_CQE_F_MORE))
		watch->request = 0;
	else if (events)
		cancel(uring, &watch->request, watch->fd);
	if (!watch->request)
		arm_later(uring, watch);
}

static void take_poll_or_timer(struct weft_uring *uring, const struct io_uring_cqe *cqe)
{
	uint32_t request = (uint32_t)(cqe->user_data >> 32);
	struct weft_watch *watch = weft_watch_of(uring->reactor, (int)(uint32_t)cqe->user_data);

	if (!request)
		return;
	if (request == uring->timer_request) {
		uring->timer_request = 0;
		uring->reactor->timer_due = WEFT_NEVER;
		uring->reactor->service_due = true;
	} else if (watch && watch->request == request) {
		take_poll(uring, watch, cqe);
	}
}

static void take_completion(struct weft_uring *uring, const struct io_uring_cqe *cqe)
{
	uint64_t kind = cqe->user_data >> WEFT_URING_KIND_SHIFT;
	uint64_t rest = cqe->user_data - (kind << WEFT_URING_KIND_SHIFT);

	uring->in_flight -= !(cqe->flags & IORING_CQE_F_MORE);
	if (kind == WEFT_URING_RECEIVE) {
		// NOLINTNEXTLINE(performance-no-int-to-ptr)
		weft_intake_take((struct weft_intake *)(uintptr_t)rest, cqe);
	} else if (kind == WEFT_URING_SEND) {
		uring->sends[rest].result = cqe->res;
		uring->sends_pending--;
	} else {
		take_poll_or_timer(uring, cqe);
	}
}

void weft_uring_collect(struct weft_reactor *reactor)
{
	struct weft_uring *uring = reactor->backend_state;
	struct io_uring_cqe *cqe;

	/* Peeking enters the kernel only when that has said that it holds completions back. */
	for (int i = 0; i < COMPLETIONS_PER_TURN && !io_uring_peek_cqe(&uring->ring, &cqe); i++) {
		take_completion(uring, cqe);
		io_uring_cqe_seen(&uring->ring, cqe);
	}
}

/* With MSG_DONTWAIT, each has completed by the time that the submission returns. */
static size_t uring_send(struct weft_reactor *reactor, struct weft_socket_send *sends, size_t count)
{
	struct weft_uring *uring = reactor->backend_state;
	struct io_uring_sqe *sqes[WEFT_SOCKET_SENDS_MAX];

	if (io_uring_sq_space_left(&uring->ring) < count && !weft_uring_submit(uring))
		return 0;
	for (size_t i = 0; i < count; i++) {
		sqes[i] = weft_uring_next_sqe(uring);
		io_uring_prep_send(sqes[i], sends[i].fd, sends[i].bytes, sends[i].size,
				   sends[i].flags | MSG_DONTWAIT);
		io_uring_sqe_set_data64(sqes[i], weft_uring_user_data(WEFT_URING_SEND, i));
	}
	weft_uring_submit(uring);
	/* Those that the kernel had no memory for must not run later, when their bytes have gone.
	 */
	for (size_t left = io_uring_sq_ready(&uring->ring); left && count; left--) {
		io_uring_prep_nop(sqes[--count]);
		io_uring_sqe_set_data64(sqes[count], 0);
	}
	uring->sends = sends;
	uring->sends_pending = count;
	while (uring->sends_pending)
		weft_uring_collect(reactor);
	return count;
}

static void remove_from_set(struct weft_uring *uring, const struct weft_watch *watch)
{
	epoll_ctl(uring->set.fd, EPOLL_CTL_DEL, watch->fd, NULL);
	if (!--uring->set_count)
		weft_watch_stop(uring->reactor, &uring->set);
}

static int add_to_set(struct weft_uring *uring, const struct weft_watch *watch)
{
	int err = weft_set_add(uring->set.fd, watch);

	if (!err && !uring->set_count++ && (err = weft_watch_start(uring->reactor, &uring->set)))
		remove_from_set(uring, watch);
	return err;
}

static int uring_watch(struct weft_reactor *reactor, struct weft_watch *watch)
{
	if (watch->outside_ring)
		return add_to_set(reactor->backend_state, watch);
	watch->request = 0;
	watch->by_edge = false;
	weft_list_init(&watch->in_unarmed);
	arm_later(reactor->backend_state, watch);
	return 0;
}

static void uring_unwatch(struct weft_reactor *reactor, struct weft_watch *watch)
{
	struct weft_uring *uring = reactor->backend_state;

	if (watch->outside_ring) {
		remove_from_set(uring, watch);
		return;
	}
	weft_list_detach(&watch->in_unarmed);
	if (!watch->request)
		return;
	/* Submit the cancel now, because the pending poll keeps the file open. */
	cancel(uring, &watch->request, watch->fd);
	weft_uring_submit(uring);
}

static bool uring_set_timer(struct weft_reactor *reactor, uint64_t due)
{
	struct weft_uring *uring = reactor->backend_state;

	cancel(uring, &uring->timer_request, TIMER_FD);
	if (due != WEFT_NEVER) {
		struct io_uring_sqe *sqe = weft_uring_next_sqe(uring);

		if (!sqe)
			return false;
		/* Most kernels take an absolute time by the host's clock, even in a time namespace.
		 */
		uint64_t now = weft_clock_now();
		struct timespec delay = weft_timespec(due - weft_min(due, now));

		uring->timer_delay = (struct __kernel_timespec){delay.tv_sec, delay.tv_nsec};
		uring->timer_request = next_request(uring);
		io_uring_prep_timeout(sqe, &uring->timer_delay, 0, 0);
		io_uring_sqe_set_data64(sqe, poll_data(uring->timer_request, TIMER_FD));
	}
	return weft_uring_submit(uring);
}

static void uring_rest(struct weft_reactor *reactor)
{
	struct weft_uring *uring = reactor->backend_state;

	for (size_t fd = 0; fd < reactor->watch_limit; fd++) {
		struct weft_watch *watch = reactor->watches[fd];

		if (watch && !watch->outside_ring) {
			cancel(uring, &watch->request, watch->fd);
			arm_later(uring, watch);
		}
	}
	cancel(uring, &uring->timer_request, TIMER_FD);
	reactor->timer_due = WEFT_NEVER;
	weft_intakes_rest(uring);
	while (uring->in_flight) {
		int result = io_uring_submit_and_wait(&uring->ring, 1);

		if (result < 0 && result != -EINTR && result != -EBUSY)
			break;
		weft_uring_collect(reactor);
	}
}

static const char *explain_refusal(int err)
{
	switch (err) {
	case -EINVAL:
		return "weft needs Linux 5.19 for it";
	case -ENOSYS:
		return "this kernel lacks it, or a seccomp filter hides it";
	case -ENOMEM:
		return "ulimit -l may be too low";
	case -EMFILE:
		return "raise ulimit -n";
	case -ENFILE:
		return "raise the sysctl fs.file-max";
	default:
		return "a seccomp filter, a security module or the sysctl kernel.io_uring_disabled "
		       "forbids it";
	}
}

static int fail_refused(int err)
{
	return weft_fail(err, "io_uring is refused (%s): %s", strerror(-err), explain_refusal(err));
}

static int create_ring(struct io_uring *ring)
{
	/* Completions wait for this thread to ask, instead of interrupting it. Linux 5.19. */
	struct io_uring_params params = {
		.flags = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG |
			 IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
		.cq_entries = COMPLETIONS,
	};
	int err = io_uring_queue_init_params(SUBMISSIONS, ring, &params);

	if (err)
		return fail_refused(err);
	/* A seccomp filter may allow io_uring_setup() and refuse io_uring_enter(). */
	err = io_uring_get_events(ring);
	if (!err && (err = io_uring_ring_dontfork(ring))) {
		io_uring_queue_exit(ring);
		return weft_fail(err,
				 "io_uring needs madvise(), which is refused (%s): allow it in the "
				 "seccomp filter",
				 strerror(-err));
	}
	if (!err && (ring->enter_ring_fd = ring->ring_fd = weft_fd_track(ring->ring_fd)) < 0)
		err = -errno;
	if (!err)
		return 0;
	io_uring_queue_exit(ring);
	return fail_refused(err);
}

static void destroy(struct weft_uring *uring)
{
	weft_task_cancel(&uring->arm_task);
	weft_fd_close(&uring->set.fd);
	weft_fork_lock();
	weft_fd_untrack(uring->ring.ring_fd);
	io_uring_queue_exit(&uring->ring);
	weft_fork_unlock();
	weft_intakes_free(uring->intakes);
	free(uring);
}

static int uring_open(struct weft_reactor *reactor)
{
	struct weft_uring *uring = calloc(1, sizeof(*uring));

	if (!uring)
		return weft_fail_memory();
	uring->reactor = reactor;
	weft_list_init(&uring->unarmed);
	weft_task_init(&uring->arm_task, arm_requests);
	weft_standard_fds_reserve();
	weft_fork_lock();
	int err = create_ring(&uring->ring);

	weft_fork_unlock();
	weft_standard_fds_release();
	if (err) {
		free(uring);
		return err;
	}
	uring->set.fd = WEFT_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	uring->set.events = POLLIN;
	err = uring->set.fd < 0 ? weft_fail_errno("epoll_create1")
				: weft_reactor_add_waker(reactor, uring->ring.ring_fd, EPOLLIN);
	if (err) {
		destroy(uring);
		return err;
	}
	reactor->backend_state = uring;
	reactor->news_head = (const _Atomic unsigned *)uring->ring.cq.khead;
	reactor->news_tail = (const _Atomic unsigned *)uring->ring.cq.ktail;
	reactor->news_flags = (const _Atomic unsigned *)uring->ring.sq.kflags;
	reactor->news_mask = IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW;
	return 0;
}

static void uring_close(struct weft_reactor *reactor)
{
	uring_rest(reactor);
	destroy(reactor->backend_state);
}

const struct weft_backend weft_backend_uring = {
	.name = "io_uring",
	.open = uring_open,
	.close = uring_close,
	.watch = uring_watch,
	.unwatch = uring_unwatch,
	.collect = weft_uring_collect,
	.set_timer = uring_set_timer,
	.rest = uring_rest,
	.send = uring_send,
};
