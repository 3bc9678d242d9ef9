#include "reactor/acceptor.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#define ACCEPTS_PER_TURN 16
/* Above any backlog that the kernel allows by default. */
#define ACCEPTS_ALL 65536
#define SILENT_MAX 256
/* When room is short, a caller that has been silent this long makes way for the next. */
#define GRACE WEFT_SECOND

static struct weft_caller *caller_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_caller, link);
}

void weft_acceptor_note_shortage(struct weft_acceptor *acceptor, int err)
{
	if (acceptor->warned || !weft_is_shortage(err))
		return;
	acceptor->warned = true;
	weft_log(&acceptor->reactor->scheduler.log, WEFT_LOG_WARN, "connections have to wait: %s",
		 weft_error_text());
}

void weft_acceptor_pause(struct weft_acceptor *acceptor, int err)
{
	weft_acceptor_note_shortage(acceptor, err);
	if (!acceptor->retry.place)
		weft_alarm_start(&acceptor->reactor->scheduler, &acceptor->retry,
				 WEFT_SHORTAGE_PAUSE);
}

void weft_acceptor_retry(struct weft_acceptor *acceptor)
{
	if (!weft_list_empty(&acceptor->callers))
		weft_alarm_start(&acceptor->reactor->scheduler, &acceptor->retry, 0);
}

static void stop_watching(struct weft_caller *caller)
{
	struct weft_acceptor *acceptor = caller->socket->acceptor;

	weft_watch_stop(acceptor->reactor, &caller->watch);
	weft_alarm_stop(&acceptor->reactor->scheduler, &caller->deadline);
	acceptor->silent_count -= caller->silent;
	caller->silent = false;
}

int weft_caller_take_socket(struct weft_caller *caller)
{
	int fd = caller->watch.fd;

	stop_watching(caller);
	caller->watch.fd = -1;
	return fd;
}

static void dismiss(struct weft_caller *caller, int err)
{
	struct weft_acceptor *acceptor = caller->socket->acceptor;

	if (err)
		acceptor->ops->refuse(caller, err);
	stop_watching(caller);
	weft_watch_close_socket(acceptor->reactor, &caller->watch);
	weft_list_unlink(&caller->link);
	if (!--caller->socket->caller_count && caller->socket->drained)
		weft_task_schedule(&acceptor->reactor->scheduler, caller->socket->drained);
	free(caller);
}

static void hear(struct weft_caller *caller, bool overdue)
{
	struct weft_acceptor *acceptor = caller->socket->acceptor;
	int err = acceptor->ops->hear(caller);

	if (caller->advanced) {
		weft_alarm_start(&acceptor->reactor->scheduler, &caller->deadline,
				 acceptor->timeout_ns);
		caller->advanced = overdue = false;
	}
	if (err == -EINPROGRESS)
		stop_watching(caller);
	else if (err != -EAGAIN)
		dismiss(caller, err);
	else if (overdue)
		dismiss(caller, weft_fail_plain(-ETIMEDOUT,
						"it did not finish its handshake in time (if it is "
						"only busy, raise WEFT_CONNECT_TIMEOUT)"));
	else if ((err = weft_watch_change(acceptor->reactor, &caller->watch, POLLIN)))
		weft_acceptor_pause(acceptor, err);
}

static void hear_all(struct weft_acceptor *acceptor)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed caller was unlinked
	weft_list_each (node, &acceptor->callers)
		hear(caller_of(node), false);
}

static void caller_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	hear(weft_container_of(watch, struct weft_caller, watch), false);
}

static void caller_overdue(struct weft_alarm *alarm)
{
	hear(weft_container_of(alarm, struct weft_caller, deadline), true);
}

/* Ends the wait for the oldest silent caller, if it has had its grace. */
static bool make_room(struct weft_acceptor *acceptor)
{
	struct weft_scheduler *scheduler = &acceptor->reactor->scheduler;
	struct weft_list *node = acceptor->callers.next;

	if (!acceptor->silent_count)
		return false;
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed caller was unlinked
	while (!caller_of(node)->silent)
		node = node->next;
	uint64_t came = caller_of(node)->deadline.due - acceptor->timeout_ns;

	if (scheduler->now(scheduler) - came < GRACE)
		return false;
	hear(caller_of(node), true);
	return true;
}

/* An answer may need two descriptors. If callers took those, none of them could ever go on. */
static int accept_leaving_two_free(int listening_fd)
{
	int first = WEFT_FD_OPEN(fcntl(listening_fd, F_DUPFD_CLOEXEC, 0));
	int second = first < 0 ? first : WEFT_FD_OPEN(fcntl(listening_fd, F_DUPFD_CLOEXEC, 0));
	int fd = second < 0 ? second
			    : WEFT_FD_OPEN(accept4(listening_fd, NULL, NULL,
						   SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd < 0)
		fd = weft_fail_errno("accept");
	weft_fd_close(&first);
	weft_fd_close(&second);
	return fd;
}

static int accept_caller(struct weft_acceptor_socket *socket, struct weft_caller **out)
{
	struct weft_acceptor *acceptor = socket->acceptor;
	struct weft_caller *caller = calloc(1, acceptor->ops->caller_size);
	int fd = caller ? accept_leaving_two_free(socket->watch.fd) : weft_fail_memory();

	if (fd < 0) {
		free(caller);
		return fd;
	}
	*caller = (struct weft_caller){.watch = {.fd = fd, .ready = caller_ready},
				       .socket = socket,
				       .deadline.fire = caller_overdue,
				       .silent = true};
	weft_list_append(&acceptor->callers, &caller->link);
	acceptor->silent_count++;
	weft_alarm_start(&acceptor->reactor->scheduler, &caller->deadline, acceptor->timeout_ns);
	socket->caller_count++;
	int err = acceptor->ops->greet(caller);

	if (err)
		dismiss(caller, err);
	*out = err ? NULL : caller;
	return 0;
}

static int accept_one(struct weft_acceptor_socket *socket)
{
	struct weft_caller *caller;

	if (socket->acceptor->silent_count >= SILENT_MAX && !make_room(socket->acceptor))
		return -EBUSY;
	int err = accept_caller(socket, &caller);

	if (!err && caller)
		hear(caller, false);
	return err;
}

static void accept_some(struct weft_acceptor_socket *socket, int limit)
{
	struct weft_acceptor *acceptor = socket->acceptor;
	int err = 0;

	/* A callback may close the socket. */
	while (limit-- && !err && socket->watch.fd >= 0)
		err = accept_one(socket);
	if (!weft_is_shortage(err) && err != -EBUSY)
		return;
	/* It would stay readable, and keep the reactor from sleeping. */
	weft_watch_stop(acceptor->reactor, &socket->watch);
	weft_acceptor_pause(acceptor, err);
	make_room(acceptor);
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	accept_some(weft_container_of(watch, struct weft_acceptor_socket, watch), ACCEPTS_PER_TURN);
}

void weft_acceptor_accept_all(struct weft_acceptor_socket *socket)
{
	hear_all(socket->acceptor);
	accept_some(socket, ACCEPTS_ALL);
}

static void watch_socket(struct weft_acceptor_socket *socket)
{
	int err = weft_watch_change(socket->acceptor->reactor, &socket->watch, POLLIN);

	if (err)
		weft_acceptor_pause(socket->acceptor, err);
}

static void retry(struct weft_alarm *alarm)
{
	struct weft_acceptor *acceptor = weft_container_of(alarm, struct weft_acceptor, retry);

	hear_all(acceptor);
	weft_list_each_entry (struct weft_acceptor_socket, socket, &acceptor->sockets, link)
		watch_socket(socket);
}

void weft_acceptor_init(struct weft_acceptor *acceptor, const struct weft_acceptor_ops *ops,
			struct weft_reactor *reactor, uint64_t timeout_ns)
{
	*acceptor = (struct weft_acceptor){ops, reactor, timeout_ns, .retry.fire = retry};
	weft_list_init(&acceptor->sockets);
	weft_list_init(&acceptor->callers);
}

void weft_acceptor_serve(struct weft_acceptor *acceptor, struct weft_acceptor_socket *socket)
{
	socket->acceptor = acceptor;
	socket->watch.ready = socket_ready;
	socket->watch.outside_ring = true;
	weft_list_append(&acceptor->sockets, &socket->link);
	watch_socket(socket);
}

void weft_acceptor_remove(struct weft_acceptor_socket *socket)
{
	if (socket->shared) {
		weft_watch_stop(socket->acceptor->reactor, &socket->watch);
		weft_fd_close(&socket->watch.fd);
	} else {
		weft_watch_close_socket(socket->acceptor->reactor, &socket->watch);
	}
	weft_list_detach(&socket->link);
}

void weft_acceptor_drain(struct weft_acceptor_socket *socket, struct weft_task *drained)
{
	struct weft_caller *caller;

	for (int left = ACCEPTS_ALL; left && !accept_caller(socket, &caller);)
		left--;
	socket->drained = drained;
	weft_acceptor_remove(socket);
	weft_acceptor_retry(socket->acceptor);
}

void weft_acceptor_dismiss_all(struct weft_acceptor *acceptor)
{
	weft_list_each (node, &acceptor->callers)
		dismiss(caller_of(node), -ESHUTDOWN);
	weft_alarm_stop(&acceptor->reactor->scheduler, &acceptor->retry);
}
