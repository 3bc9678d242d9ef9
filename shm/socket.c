#include "shm/socket.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define NUDGE_SIZE 1
#define NUDGES_PER_CALL 16

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(WEFT_SHM_FDS * sizeof(int))];
};

/* An abstract name leaves no file, and reaches only the same network namespace. */
static socklen_t name_for(uint64_t identity, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	int length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "weft-%016" PRIx64,
			      identity);

	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

int weft_shm_socket_open(void)
{
	int fd = WEFT_FD_OPEN(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	return fd < 0 ? weft_fail_errno("socket") : fd;
}

int weft_shm_socket_accept(int listener)
{
	int fd = WEFT_FD_OPEN(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	return fd < 0 ? weft_fail_errno("accept") : fd;
}

int weft_shm_socket_listen(int fd, uint64_t identity)
{
	struct sockaddr_un name;
	socklen_t size = name_for(identity, &name);

	if (bind(fd, (struct sockaddr *)&name, size) || listen(fd, INT_MAX))
		return weft_fail_errno("listening on a Unix socket");
	return 0;
}

int weft_shm_socket_dial(int fd, uint64_t identity)
{
	struct sockaddr_un name;
	socklen_t size = name_for(identity, &name);

	if (!connect(fd, (struct sockaddr *)&name, size))
		return 0;
	if (errno == ECONNREFUSED)
		return weft_fail(-ECONNREFUSED,
				 "the endpoint is not on this host: it has ended, or is elsewhere");
	return weft_fail_errno("connect");
}

int weft_shm_socket_vouch(int fd, pid_t *pid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return weft_fail_errno("SO_PEERCRED");
	if (peer.uid != geteuid())
		return weft_fail(-EACCES,
				 "it belongs to user %u, and only user %u may share memory",
				 peer.uid, geteuid());
	*pid = peer.pid;
	return 0;
}

static int send_with(int fd, struct iovec bytes, const int *fds, size_t count, const char *what)
{
	struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
	union control control = {0};

	if (count) {
		control.header.cmsg_len = CMSG_LEN(count * sizeof(*fds));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(*fds));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(*fds));
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? weft_fail_errno(what) : 0;
}

int weft_shm_socket_greet(int fd, const struct weft_shm_greeting *greeting)
{
	struct weft_shm_hello hello = greeting->hello;

	hello.magic = WEFT_SHM_MAGIC;
	hello.version = WEFT_SHM_VERSION;
	return send_with(fd, (struct iovec){&hello, sizeof(hello)}, greeting->fds,
			 greeting->fds[0] >= 0 ? WEFT_SHM_FDS : 0, "sending a hello");
}

int weft_shm_socket_send_heap(int fd, int heap_fd)
{
	char packet[WEFT_SHM_HEAP_PACKET_SIZE] = {0};

	return send_with(fd, (struct iovec){packet, sizeof(packet)}, &heap_fd, 1,
			 "sending our heap's descriptor");
}

/* Returns the message's real size. *@count may be above the descriptors that were kept. */
static ssize_t peek(int fd, struct weft_shm_greeting *greeting, size_t *count, bool *cut)
{
	struct iovec bytes = {&greeting->hello, sizeof(greeting->hello)};
	union control control = {0};
	struct msghdr message = {
		.msg_iov = &bytes,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(greeting->fds)),
	};

	*greeting = (struct weft_shm_greeting){.fds = {-1, -1, -1}};
	weft_fork_lock();
	ssize_t size = recvmsg(fd, &message, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);

	*count = 0;
	*cut = message.msg_flags & MSG_CTRUNC;
	if (size >= 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		*count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(greeting->fds, CMSG_DATA(&control.header), *count * sizeof(int));
	for (size_t i = 0; i < *count; i++)
		greeting->fds[i] = weft_fd_track(greeting->fds[i]);
	weft_fork_unlock();
	return size;
}

static int check(const struct weft_shm_greeting *greeting, size_t size, size_t count, bool cut)
{
	const struct weft_shm_hello *hello = &greeting->hello;

	if (hello->magic != WEFT_SHM_MAGIC)
		return weft_fail(-EPROTO, "what it sent is not a hello");
	if (hello->version != WEFT_SHM_VERSION)
		return weft_fail(-EPROTONOSUPPORT, "it has shm layout version %u, and we have %u",
				 hello->version, WEFT_SHM_VERSION);
	if (cut && count < WEFT_SHM_FDS)
		return weft_fail(-EMFILE,
				 "no descriptors are left for its hello (raise ulimit -n)");
	if (cut || count != WEFT_SHM_FDS || size != sizeof(*hello) ||
	    hello->bell_group >= WEFT_SHM_BELL_GROUPS || !hello->from)
		return weft_fail(-EPROTO, "its hello is malformed");
	for (size_t i = 0; i < count; i++)
		if (greeting->fds[i] < 0)
			return weft_fail_memory();
	return 0;
}

int weft_shm_socket_peek(int fd, struct weft_shm_greeting *greeting)
{
	for (int i = 0; i < NUDGES_PER_CALL; i++) {
		size_t count;
		bool cut;
		ssize_t size = peek(fd, greeting, &count, &cut);

		greeting->is_heap = size == WEFT_SHM_HEAP_PACKET_SIZE;
		if (size > NUDGE_SIZE)
			return greeting->is_heap ? 0 : check(greeting, (size_t)size, count, cut);
		/* A reset is reported once, ahead of what the peer sent before it went. */
		if (size < 0 && errno != ECONNRESET)
			return weft_fail_errno("receiving a hello");
		weft_shm_greeting_close(greeting);
		greeting->goodbye = size > 0 ? (uint8_t)greeting->hello.magic : 0;
		if (!size || greeting->goodbye)
			return weft_fail_plain(-EPIPE, "it closed its socket");
		if (size > 0)
			weft_shm_socket_consume(fd);
	}
	return weft_fail_plain(-EAGAIN, "no hello has come");
}

void weft_shm_socket_consume(int fd)
{
	char unused;

	if (recv(fd, &unused, sizeof(unused), 0) < 0 && errno == ECONNRESET)
		recv(fd, &unused, sizeof(unused), 0);
}

void weft_shm_greeting_close(struct weft_shm_greeting *greeting)
{
	for (int i = 0; i < WEFT_SHM_FDS; i++)
		weft_fd_close(&greeting->fds[i]);
}

void weft_shm_socket_say(int fd, int byte)
{
	send(fd, &(uint8_t){(uint8_t)byte}, NUDGE_SIZE, MSG_NOSIGNAL);
}

void weft_shm_socket_close(struct weft_reactor *reactor, struct weft_watch *watch, int goodbye)
{
	if (watch->fd >= 0 && goodbye)
		weft_shm_socket_say(watch->fd, goodbye);
	weft_watch_close_socket(reactor, watch);
}
