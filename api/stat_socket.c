/*
 * The socket at which a reactor answers `weft stat`. To connect is to ask, so nothing is ever read
 * from an asker. There is no timer: an asker that does not read keeps its place until newer ones
 * need it.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/call.h"
#include "api/stat.h"
#include "shm/socket.h"

#define ASKERS_MAX 4
#define BACKLOG 64

struct asker {
	struct weft_watch watch;
	struct weft_reactor *reactor;
	char *answer; /* NULL while this place is free. */
	size_t size, sent;
};

struct server {
	struct weft_tenant tenant;
	struct weft_reactor *reactor;
	struct weft_watch listener;
	struct asker askers[ASKERS_MAX];
	unsigned evictions;
};

static void dismiss(struct asker *asker)
{
	if (!asker->answer)
		return;
	weft_watch_close_socket(asker->reactor, &asker->watch);
	free(asker->answer);
	asker->answer = NULL;
}

/* Returns whether the rest of the answer waits for room in the socket. */
static bool send_more(struct asker *asker)
{
	ssize_t sent = send(asker->watch.fd, asker->answer + asker->sent, asker->size - asker->sent,
			    MSG_NOSIGNAL);

	if (sent < 0)
		return errno == EAGAIN;
	asker->sent += (size_t)sent;
	return asker->sent < asker->size;
}

static void asker_ready(struct weft_watch *watch, uint32_t events)
{
	struct asker *asker = weft_container_of(watch, struct asker, watch);

	(void)events;
	if (!send_more(asker))
		dismiss(asker);
}

static struct asker *place_for_asker(struct server *server)
{
	for (size_t i = 0; i < ASKERS_MAX; i++)
		if (!server->askers[i].answer)
			return &server->askers[i];
	struct asker *evicted = &server->askers[server->evictions++ % ASKERS_MAX];

	dismiss(evicted);
	return evicted;
}

/* Takes @fd. */
static void answer(struct server *server, int fd)
{
	struct asker *asker = place_for_asker(server);

	*asker = (struct asker){.watch = {.fd = fd, .events = POLLOUT, .ready = asker_ready},
				.reactor = server->reactor};
	asker->answer = weft_stat_answer(server->reactor, &asker->size);
	if (!asker->answer)
		weft_fd_close(&asker->watch.fd);
	else if (!send_more(asker) || weft_watch_start(server->reactor, &asker->watch))
		dismiss(asker);
}

static int listen_at_new_name(struct server *server)
{
	struct sockaddr_un name = {.sun_family = AF_UNIX};
	uint64_t random;
	/* Random, so that nobody can take the name first. */
	int err = weft_fill_randomly(&random, sizeof(random));

	if (err)
		return err;
	int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			      "weft-stat-%d-%016" PRIx64, getpid(), random);
	socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
	int fd = WEFT_FD_OPEN(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	server->listener.fd = fd;
	if (fd < 0 || bind(fd, (struct sockaddr *)&name, size) || listen(fd, BACKLOG))
		err = weft_fail_errno("listening on a Unix socket");
	else
		err = weft_watch_start(server->reactor, &server->listener);
	if (err)
		weft_fd_close(&server->listener.fd);
	return err;
}

static void log_failure(struct weft_reactor *reactor, int err)
{
	if (err)
		weft_log(&reactor->scheduler.log, WEFT_LOG_INFO,
			 "`weft stat` cannot show this reactor: %s", weft_error_text());
}

/*
 * An asker that cannot be accepted would keep the socket readable, and the reactor awake. Closing
 * the socket hangs up on it, and needs no spare descriptor.
 */
static void turn_askers_away(struct server *server, bool listen_again)
{
	weft_watch_close_socket(server->reactor, &server->listener);
	if (listen_again)
		log_failure(server->reactor, listen_at_new_name(server));
}

static void listener_ready(struct weft_watch *watch, uint32_t events)
{
	static const char refusal[] = "refused\n";
	struct server *server = weft_container_of(watch, struct server, listener);
	int fd = WEFT_FD_OPEN(accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	pid_t pid;

	(void)events;
	if (fd < 0) {
		if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
			turn_askers_away(server, weft_is_shortage(-errno));
	} else if (weft_shm_socket_vouch(fd, geteuid(), &pid)) {
		send(fd, refusal, strlen(refusal), MSG_NOSIGNAL);
		weft_fd_close(&fd);
	} else if (weft_shm_socket_has_hung_up(fd)) {
		weft_fd_close(&fd);
	} else {
		answer(server, fd);
	}
}

static void close_server(struct weft_tenant *tenant)
{
	struct server *server = weft_container_of(tenant, struct server, tenant);

	for (size_t i = 0; i < ASKERS_MAX; i++)
		dismiss(&server->askers[i]);
	weft_watch_close_socket(server->reactor, &server->listener);
	weft_list_unlink(&tenant->link);
	free(server);
}

static int open_server(struct weft_reactor *reactor)
{
	int hidden = weft_shm_kernel_hides_peers();

	/* Such a kernel would vouch for every asker. */
	if (hidden > 0)
		return weft_fail(-EACCES, "this kernel does not tell which user is asking");
	if (hidden < 0)
		return hidden;
	struct server *server = malloc(sizeof(*server));

	if (!server)
		return weft_fail_memory();
	*server = (struct server){
		.tenant.evict = close_server,
		.reactor = reactor,
		.listener = {.events = POLLIN, .ready = listener_ready, .outside_ring = true}};
	int err = listen_at_new_name(server);

	if (err) {
		free(server);
		return err;
	}
	weft_list_append(&reactor->tenants, &server->tenant.link);
	/* io_uring starts a watch in a task, which the program's first turn would count as work. */
	weft_tasks_run(&reactor->scheduler);
	return 0;
}

void weft_stat_serve(struct weft_reactor *reactor)
{
	if (reactor->settings.stat)
		log_failure(reactor, open_server(reactor));
}
