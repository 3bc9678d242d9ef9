#include "reactor/listener.h"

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

void weft_listener_note_shortage(struct weft_acceptor *listener, int err)
{
	if (listener->warned || !weft_is_shortage(err))
		return;
	listener->warned = true;
	weft_log(&listener->reactor->scheduler.log, WEFT_LOG_WARN, "connections have to wait: %s",
		 weft_error_text());
}

void weft_listener_pause(struct weft_acceptor *listener, int err)
{
	weft_listener_note_shortage(listener, err);
	if (!listener->retry.place)
		weft_alarm_start(&listener->reactor->scheduler, &listener->retry,
				 WEFT_SHORTAGE_PAUSE);
}

void weft_listener_retry(struct weft_acceptor *listener)
{
	if (!weft_list_empty(&listener->callers))
		weft_alarm_start(&listener->reactor->scheduler, &listener->retry, 0);
}

static void stop_watching(struct weft_caller *caller)
{
	struct weft_acceptor *listener = caller->socket->listener;

	weft_watch_stop(listener->reactor, &caller->watch);
	weft_alarm_stop(&listener->reactor->scheduler, &caller->deadline);
	listener->silent_count -= caller->silent;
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
	struct weft_acceptor *listener = caller->socket->listener;

	if (err)
		listener->ops->refuse(caller, err);
	stop_watching(caller);
	weft_watch_close_socket(listener->reactor, &caller->watch);
	weft_list_unlink(&caller->link);
	if (!--caller->socket->caller_count && caller->socket->drained)
		weft_task_schedule(&listener->reactor->scheduler, caller->socket->drained);
	free(caller);
}

static void hear(struct weft_caller *caller, bool overdue)
{
	struct weft_acceptor *listener = caller->socket->listener;
	int err = listener->ops->hear(caller);

	if (caller->advanced) {
		weft_alarm_start(&listener->reactor->scheduler, &caller->deadline,
				 listener->timeout_ns);
		caller->advanced = overdue = false;
	}
	if (err == -EINPROGRESS)
		stop_watching(caller);
	else if (err != -EAGAIN)
		dismiss(caller, err);
	else if (overdue)
		dismiss(caller,
			weft_fail_plain(-ETIMEDOUT, "it did not finish its handshake in time"));
	else if ((err = weft_watch_change(listener->reactor, &caller->watch, POLLIN)))
		weft_listener_pause(listener, err);
}

static void hear_all(struct weft_acceptor *listener)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed caller was unlinked
	weft_list_each (node, &listener->callers)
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
static bool make_room(struct weft_acceptor *listener)
{
	struct weft_scheduler *scheduler = &listener->reactor->scheduler;
	struct weft_list *node = listener->callers.next;

	if (!listener->silent_count)
		return false;
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed caller was unlinked
	while (!caller_of(node)->silent)
		node = node->next;
	uint64_t came = caller_of(node)->deadline.due - listener->timeout_ns;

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

static int accept_caller(struct weft_listener_socket *socket, struct weft_caller **out)
{
	struct weft_acceptor *listener = socket->listener;
	struct weft_caller *caller = calloc(1, listener->ops->caller_size);
	int fd = caller ? accept_leaving_two_free(socket->watch.fd) : weft_fail_memory();

	if (fd < 0) {
		free(caller);
		return fd;
	}
	*caller = (struct weft_caller){.watch = {.fd = fd, .ready = caller_ready},
				       .socket = socket,
				       .deadline.fire = caller_overdue,
				       .silent = true};
	weft_list_append(&listener->callers, &caller->link);
	listener->silent_count++;
	weft_alarm_start(&listener->reactor->scheduler, &caller->deadline, listener->timeout_ns);
	socket->caller_count++;
	int err = listener->ops->greet(caller);

	if (err)
		dismiss(caller, err);
	*out = err ? NULL : caller;
	return 0;
}

static int accept_one(struct weft_listener_socket *socket)
{
	struct weft_caller *caller;

	if (socket->listener->silent_count >= SILENT_MAX && !make_room(socket->listener))
		return -EBUSY;
	int err = accept_caller(socket, &caller);

	if (!err && caller)
		hear(caller, false);
	return err;
}

static void accept_some(struct weft_listener_socket *socket, int limit)
{
	struct weft_acceptor *listener = socket->listener;
	int err = 0;

	/* A callback may close the socket. */
	while (limit-- && !err && socket->watch.fd >= 0)
		err = accept_one(socket);
	if (!weft_is_shortage(err) && err != -EBUSY)
		return;
	/* It would stay readable, and keep the reactor from sleeping. */
	weft_watch_stop(listener->reactor, &socket->watch);
	weft_listener_pause(listener, err);
	make_room(listener);
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	accept_some(weft_container_of(watch, struct weft_listener_socket, watch), ACCEPTS_PER_TURN);
}

void weft_listener_accept_all(struct weft_listener_socket *socket)
{
	hear_all(socket->listener);
	accept_some(socket, ACCEPTS_ALL);
}

static void watch_socket(struct weft_listener_socket *socket)
{
	int err = weft_watch_change(socket->listener->reactor, &socket->watch, POLLIN);

	if (err)
		weft_listener_pause(socket->listener, err);
}

static void retry(struct weft_alarm *alarm)
{
	struct weft_acceptor *listener = weft_container_of(alarm, struct weft_acceptor, retry);

	hear_all(listener);
	weft_list_each_entry (struct weft_listener_socket, socket, &listener->sockets, link)
		watch_socket(socket);
}

void weft_listener_init(struct weft_acceptor *listener, const struct weft_listener_ops *ops,
			struct weft_reactor *reactor, uint64_t timeout_ns)
{
	*listener = (struct weft_acceptor){ops, reactor, timeout_ns, .retry.fire = retry};
	weft_list_init(&listener->sockets);
	weft_list_init(&listener->callers);
}

int weft_listener_add(struct weft_acceptor *listener, struct weft_listener_socket *socket, int fd)
{
	*socket = (struct weft_listener_socket){{fd, POLLIN, socket_ready}, listener};
	int err = weft_watch_start(listener->reactor, &socket->watch);

	if (err)
		weft_fd_close(&socket->watch.fd);
	else
		weft_list_append(&listener->sockets, &socket->link);
	return err;
}

void weft_listener_serve(struct weft_acceptor *listener, struct weft_listener_socket *socket)
{
	socket->listener = listener;
	socket->watch.ready = socket_ready;
	weft_list_append(&listener->sockets, &socket->link);
	watch_socket(socket);
}

void weft_listener_remove(struct weft_listener_socket *socket)
{
	if (socket->shared) {
		weft_watch_stop(socket->listener->reactor, &socket->watch);
		weft_fd_close(&socket->watch.fd);
	} else {
		weft_watch_close_socket(socket->listener->reactor, &socket->watch);
	}
	weft_list_detach(&socket->link);
}

void weft_listener_drain(struct weft_listener_socket *socket, struct weft_task *drained)
{
	struct weft_caller *caller;

	for (int left = ACCEPTS_ALL; left && !accept_caller(socket, &caller);)
		left--;
	socket->drained = drained;
	weft_listener_remove(socket);
	weft_listener_retry(socket->listener);
}

void weft_listener_dismiss_all(struct weft_acceptor *listener)
{
	weft_list_each (node, &listener->callers)
		dismiss(caller_of(node), -ESHUTDOWN);
	weft_alarm_stop(&listener->reactor->scheduler, &listener->retry);
}
