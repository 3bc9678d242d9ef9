/*
 * Making links. Each side sends one hello with its own segment, on the first socket that it has,
 * and may send at once: the kernel keeps the hello until the peer makes progress. If both sides
 * dial at the same time, the socket that the lower identity made is the one that stays.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "mem/segment.h"
#include "shm/single_copy.h"
#include "shm/socket.h"

#define ACCEPTS_PER_TURN 16
/* Above any backlog that the kernel allows by default. */
#define ACCEPTS_ALL 65536

struct caller {
	struct weft_watch watch;
	struct weft_shm *shm;
	struct weft_list link;
	pid_t pid;
};

static uint64_t own_identity(const struct weft_shm *shm)
{
	return shm->transport.endpoint->contact.identity;
}

static void retry_later(struct weft_shm *shm, int err)
{
	weft_shortage_pause(&shm->shortage, &shm->reactor->scheduler, err);
}

/* The socket that lasts as long as the link. */
static struct weft_watch *main_socket(struct weft_shm_link *link)
{
	return link->made.watch.fd >= 0 ? &link->made.watch : &link->accepted.watch;
}

void weft_shm_nudge(struct weft_shm_link *link)
{
	weft_shm_socket_say(main_socket(link)->fd, WEFT_SHM_NUDGE);
}

int weft_shm_send_heap(struct weft_shm_link *link, int heap_fd)
{
	int err = link->heap_sent ? 0 : weft_shm_socket_send_heap(main_socket(link)->fd, heap_fd);

	link->heap_sent = !err;
	return err;
}

/* Without a descriptor to spare it is lost for good, and each map says so. */
static void keep_heap(struct weft_shm_link *link, int fd, struct weft_shm_greeting *greeting)
{
	weft_fd_close(&link->peer_heap_fd);
	link->peer_heap_fd = greeting->fds[0];
	greeting->fds[0] = -1;
	weft_shm_socket_consume(fd);
}

void weft_shm_take_heap(struct weft_shm_link *link)
{
	int sockets[] = {link->made.watch.fd, link->accepted.watch.fd};

	for (size_t i = 0; i < WEFT_COUNT(sockets); i++) {
		struct weft_shm_greeting greeting;

		if (sockets[i] < 0)
			continue;
		if (!weft_shm_socket_peek(sockets[i], &greeting) && greeting.is_heap)
			keep_heap(link, sockets[i], &greeting);
		weft_shm_greeting_close(&greeting);
	}
}

/* Writing to a pipe or a socket could block us, or raise SIGPIPE. */
static int check_wake_fd(int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return weft_fail_errno("fstat");
	if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) ||
	    !(fcntl(fd, F_GETFL) & O_NONBLOCK))
		return weft_fail(-EPROTO, "its hello brings no eventfd");
	return 0;
}

/* Changes nothing if it fails. */
static int map_greeting(struct weft_shm_link *link, struct weft_shm_greeting *greeting)
{
	void *segment, *bell;
	int err = check_wake_fd(greeting->fds[WEFT_SHM_FD_WAKE]);

	if (!err)
		err = weft_segment_map(greeting->fds[WEFT_SHM_FD_SEGMENT], sizeof(*link->in),
				       &segment);
	if (err)
		return err;
	err = weft_segment_map(greeting->fds[WEFT_SHM_FD_BELL], sizeof(*link->peer_bell), &bell);
	if (err) {
		weft_segment_unmap(segment, sizeof(*link->in));
		return err;
	}
	link->in = segment;
	link->base.their_gates = link->in->gates;
	link->rx_cell = link->in->cells;
	link->peer_bell = bell;
	link->peer_group = (unsigned)greeting->hello.bell_group;
	link->peer_cookie = greeting->hello.cookie;
	link->peer_segment = greeting->hello.segment_address;
	link->peer_wake_fd = greeting->fds[WEFT_SHM_FD_WAKE];
	greeting->fds[WEFT_SHM_FD_WAKE] = -1;
	return 0;
}

/* Last, because it runs the user's callback. */
static void welcome(struct weft_shm_link *link)
{
	weft_shm_probe(link);
	weft_shm_link_schedule(link);
	weft_link_answered(&link->base);
}

static void socket_ended(struct weft_shm_socket *socket, int goodbye)
{
	struct weft_shm_link *link = socket->link;

	weft_watch_close_socket(link->shm->reactor, &socket->watch);
	if (goodbye == WEFT_SHM_MOVED) {
		if (link->made.watch.fd >= 0)
			return;
		/* It moved to a socket of an earlier link of ours. */
		goodbye = ECONNABORTED;
	}
	link->peer_silent = true;
	weft_link_end(&link->base, WEFT_LINK_ENDING,
		      goodbye ? weft_status_from_peer((uint64_t)goodbye) : -ECONNRESET);
}

static int take_answer(struct weft_shm_link *link, struct weft_shm_greeting *greeting)
{
	/* A second hello: the peer has dropped the link, and taken our old hello for a new one. */
	if (link->in || link->base.stage >= WEFT_LINK_CLOSED)
		return weft_fail(-ECONNABORTED, "it dropped the link");
	if (greeting->hello.from != link->base.peer->contact.identity ||
	    greeting->hello.to != own_identity(link->shm))
		return weft_fail(-EPROTO, "another endpoint answered");
	return map_greeting(link, greeting);
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_shm_socket *socket = weft_container_of(watch, struct weft_shm_socket, watch);
	struct weft_shm_link *link = socket->link;
	struct weft_shm_greeting greeting;
	int err = weft_shm_socket_peek(watch->fd, &greeting);

	(void)events;
	if (!err && greeting.is_heap) {
		keep_heap(link, watch->fd, &greeting);
		err = -EAGAIN;
	} else if (!err) {
		err = take_answer(link, &greeting);
	}
	weft_shm_greeting_close(&greeting);
	weft_shm_link_schedule(link);
	if (err == -EAGAIN)
		return;
	if (err == -EPIPE) {
		socket_ended(socket, greeting.goodbye);
	} else if (weft_is_shortage(err)) {
		weft_watch_stop(link->shm->reactor, watch);
		weft_list_append_once(&link->shm->unfinished, &link->in_unfinished);
		retry_later(link->shm, err);
	} else if (err) {
		weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
		weft_shm_socket_close(link->shm->reactor, watch, weft_shm_goodbye_for(err));
		link->peer_silent = true;
		weft_link_end(&link->base, WEFT_LINK_ENDING, err);
	} else {
		weft_shm_socket_consume(watch->fd);
		welcome(link);
	}
}

void weft_shm_take_answer(struct weft_shm_link *link)
{
	if (!link->in && link->dialled && link->made.watch.fd >= 0)
		socket_ready(&link->made.watch, POLLIN);
}

static int watch_socket(struct weft_shm_socket *socket)
{
	socket->watch.ready = socket_ready;
	return socket->watch.fd < 0
		       ? 0
		       : weft_watch_change(socket->link->shm->reactor, &socket->watch, POLLIN);
}

static int dial(int fd, uint64_t identity, pid_t *pid)
{
	int err = weft_shm_socket_dial(fd, identity);

	return err ? err : weft_shm_socket_vouch(fd, pid);
}

/* Does whatever is missing of: dialling, watching the sockets, sending our hello. */
static int greet(struct weft_shm_link *link, uint64_t identity)
{
	struct weft_shm *shm = link->shm;
	struct weft_shm_greeting greeting = {
		.hello = {.from = own_identity(shm),
			  .to = identity,
			  .segment_address = (uintptr_t)link->out,
			  .cookie = link->cookie,
			  .bell_group = link->group},
		.fds = {link->out_fd, shm->bell_fd, shm->reactor->wake_fd},
	};
	int err = 0;

	if (link->made.watch.fd >= 0 && !link->dialled)
		err = dial(link->made.watch.fd, identity, &link->pid);
	if (err)
		return err;
	link->dialled = true;
	if ((err = watch_socket(&link->made)) || (err = watch_socket(&link->accepted)))
		return err;
	if (link->out_fd >= 0 && !(err = weft_shm_socket_greet(main_socket(link)->fd, &greeting)))
		weft_fd_close(&link->out_fd);
	return err;
}

static bool may_pass(int err)
{
	return err == -EAGAIN || weft_is_shortage(err);
}

/* Acts on the result of greet() for a link that is attached. */
static void after_greeting(struct weft_shm_link *link, int err)
{
	if (!err) {
		weft_link_up(&link->base);
	} else if (may_pass(err)) {
		weft_list_append_once(&link->shm->unfinished, &link->in_unfinished);
		retry_later(link->shm, err);
	} else if (!link->dialled) {
		weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
		weft_link_end(&link->base, WEFT_LINK_ENDING, -EHOSTUNREACH);
	}
	/* Otherwise the peer has closed the socket, and the watch will find that. */
}

static bool has_callers(struct weft_shm *shm)
{
	return !weft_list_empty(&shm->callers) ||
	       poll(&(struct pollfd){.fd = shm->listener.fd, .events = POLLIN}, 1, 0) > 0;
}

int weft_shm_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_shm_link *link;
	pid_t pid = 0;

	if (!(peer->contact.flags & WEFT_CONTACT_SHM))
		return weft_fail(-EHOSTUNREACH, "the peer has not opened this transport");
	int fd = weft_shm_socket_open();

	if (fd < 0)
		return fd;
	/* Before the link is made, because every peer on another host is refused here. */
	int dialled = dial(fd, peer->contact.identity, &pid);
	int err = dialled && dialled != -EAGAIN
			  ? dialled
			  : weft_shm_link_create(weft_shm_of(transport), &link);

	if (err) {
		weft_fd_close(&fd);
		/* It may have called, sent and ended. Another transport's link would shut that out.
		 */
		return dialled && has_callers(weft_shm_of(transport)) ? -EINPROGRESS : err;
	}
	link->made.watch.fd = fd;
	link->dialled = !dialled;
	link->pid = pid;
	weft_shm_link_attach(link, peer);
	after_greeting(link, greet(link, peer->contact.identity));
	return 0;
}

/* Does a caller's hello belong to @link, because both sides dialled at once? */
static bool belongs_to(struct weft_shm_link *link)
{
	/* If the peer has answered our hello or turned it down, this is from a later link of its.
	 */
	weft_shm_take_answer(link);
	return !link->in && link->base.stage < WEFT_LINK_CLOSED &&
	       (!link->base.status || weft_shm_is_final(link->base.status));
}

/* Finds or makes the link that a caller's hello belongs to. -EBUSY: not until the old one is down.
 */
static int link_for(struct caller *caller, struct weft_shm_greeting *greeting,
		    struct weft_shm_link **link)
{
	struct weft_shm *shm = caller->shm;
	struct weft_peer *peer;

	if (greeting->is_heap || greeting->hello.to != own_identity(shm) ||
	    greeting->hello.from == own_identity(shm))
		return weft_fail(-EPROTO, "its hello is for another endpoint");
	int err = weft_peer_for_identity(shm->transport.endpoint, greeting->hello.from, &peer);

	if (err)
		return err;
	if (peer->link && peer->link->ops != &weft_shm_ops)
		return weft_fail(-EISCONN, "we reach it over %s already", peer->link->ops->name);
	if (peer->link) {
		*link = weft_shm_link_of(peer->link);
		if (belongs_to(*link))
			return map_greeting(*link, greeting);
		weft_link_end(&(*link)->base, WEFT_LINK_ENDING, -ECONNABORTED);
		return -EBUSY;
	}
	if ((err = weft_shm_link_create(shm, link)))
		return err;
	if ((err = map_greeting(*link, greeting)))
		weft_shm_link_destroy(*link);
	else
		weft_shm_link_attach(*link, peer);
	return err;
}

static void adopt_socket(struct weft_shm_link *link, int fd)
{
	uint64_t identity = link->base.peer->contact.identity;
	bool greeted = link->out_fd < 0;

	link->accepted.watch.fd = fd;
	if (!greeted || identity < own_identity(link->shm))
		weft_shm_socket_close(link->shm->reactor, &link->made.watch, WEFT_SHM_MOVED);
	after_greeting(link, greet(link, identity));
}

static void dismiss(struct caller *caller, int goodbye)
{
	weft_shm_socket_close(caller->shm->reactor, &caller->watch, goodbye);
	weft_list_unlink(&caller->link);
	free(caller);
}

static void refuse(struct caller *caller, int err)
{
	static const struct weft_shm_greeting version_only = {.fds = {-1}};

	if (err != -EPIPE)
		weft_log(&caller->shm->reactor->scheduler.log, WEFT_LOG_WARN,
			 "refused a local connection: %s", weft_error_text());
	if (err == -EPROTONOSUPPORT)
		weft_shm_socket_greet(caller->watch.fd, &version_only);
	dismiss(caller, err == -EACCES ? 0 : weft_shm_goodbye_for(err));
}

static void serve(struct caller *caller)
{
	struct weft_shm *shm = caller->shm;
	struct weft_shm_greeting greeting;
	struct weft_shm_link *link = NULL;
	int err = weft_shm_socket_peek(caller->watch.fd, &greeting);

	weft_watch_stop(shm->reactor, &caller->watch);
	if (!err)
		err = link_for(caller, &greeting, &link);
	weft_shm_greeting_close(&greeting);
	if (err == -EAGAIN) {
		err = weft_watch_start(shm->reactor, &caller->watch);
		if (err)
			retry_later(shm, err);
	} else if (weft_is_shortage(err)) {
		retry_later(shm, err);
	} else if (err && err != -EBUSY) {
		refuse(caller, err);
	} else if (!err) {
		weft_shm_socket_consume(caller->watch.fd);
		link->pid = caller->pid;
		adopt_socket(link, caller->watch.fd);
		caller->watch.fd = -1;
		dismiss(caller, 0);
		welcome(link);
	}
}

/* Oldest first: the hellos of one peer must be taken in order. */
static void serve_all(struct weft_shm *shm)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed caller was unlinked
	weft_list_each (node, &shm->callers)
		serve(weft_container_of(node, struct caller, link));
}

static void caller_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	serve_all(weft_container_of(watch, struct caller, watch)->shm);
}

static int accept_one(struct weft_shm *shm)
{
	struct caller *caller = malloc(sizeof(*caller));

	if (!caller)
		return weft_fail_memory();
	int fd = weft_shm_socket_accept(shm->listener.fd);

	if (fd < 0) {
		free(caller);
		return fd;
	}
	*caller = (struct caller){.watch = {.fd = fd, .events = POLLIN, .ready = caller_ready},
				  .shm = shm};
	weft_list_append(&shm->callers, &caller->link);
	int err = weft_shm_socket_vouch(fd, &caller->pid);

	if (err)
		refuse(caller, err);
	return 0;
}

static void accept_some(struct weft_shm *shm, int limit)
{
	int err = 0;

	serve_all(shm);
	/* Serving records errors of its own, so it must not come between a failure and its log. */
	while (limit-- && shm->listener.fd >= 0 && !(err = accept_one(shm)))
		serve_all(shm);
	if (weft_is_shortage(err)) {
		weft_watch_stop(shm->reactor, &shm->listener);
		retry_later(shm, err);
	}
}

static void listener_ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	accept_some(weft_container_of(watch, struct weft_shm, listener), ACCEPTS_PER_TURN);
}

void weft_shm_accept_all(struct weft_transport *transport)
{
	accept_some(weft_shm_of(transport), ACCEPTS_ALL);
}

static void retry(struct weft_alarm *alarm)
{
	struct weft_shm *shm = weft_container_of(alarm, struct weft_shm, shortage.retry);
	struct weft_list due;

	weft_list_take(&due, &shm->unfinished);
	while (!weft_list_empty(&due)) {
		struct weft_shm_link *link =
			weft_list_first(&due, struct weft_shm_link, in_unfinished);

		weft_list_detach(&link->in_unfinished);
		after_greeting(link, greet(link, link->base.peer->contact.identity));
	}
	serve_all(shm);
	int err =
		shm->listener.fd < 0 ? 0 : weft_watch_change(shm->reactor, &shm->listener, POLLIN);

	if (err)
		retry_later(shm, err);
}

void weft_shm_retry_callers(struct weft_shm *shm)
{
	if (!weft_list_empty(&shm->callers))
		weft_alarm_start(&shm->reactor->scheduler, &shm->shortage.retry, 0);
}

int weft_shm_listen(struct weft_shm *shm)
{
	int fd = weft_shm_socket_open();

	weft_list_init(&shm->callers);
	weft_list_init(&shm->unfinished);
	weft_alarm_init(&shm->shortage.retry, retry);
	if (fd < 0)
		return fd;
	shm->listener = (struct weft_watch){.fd = fd, .events = POLLIN, .ready = listener_ready};
	int err = weft_shm_socket_listen(fd, own_identity(shm));

	if (!err)
		err = weft_watch_start(shm->reactor, &shm->listener);
	if (err)
		weft_fd_close(&shm->listener.fd);
	return err;
}

void weft_shm_stop(struct weft_transport *transport)
{
	struct weft_shm *shm = weft_shm_of(transport);

	/* Those who have dialled already get a link, so that they can tell this from a crash. */
	shutdown(shm->listener.fd, SHUT_RD);
	weft_shm_accept_all(transport);
	weft_shm_unlisten(shm);
}

void weft_shm_unlisten(struct weft_shm *shm)
{
	weft_watch_close_socket(shm->reactor, &shm->listener);
	weft_list_each (node, &shm->callers)
		dismiss(weft_container_of(node, struct caller, link), ESHUTDOWN);
}
