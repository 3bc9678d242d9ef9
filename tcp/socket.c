/* Making sockets, and the messages of the handshake. */
#include <netinet/tcp.h>

#include "reactor/reactor.h"
#include "tcp/net.h"

static int open_socket(const union weft_sockaddr *address)
{
	int fd = WEFT_FD_OPEN(
		socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return weft_fail_errno("socket");
	/* weft does its own coalescing. An accepted socket inherits this. */
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	return fd;
}

static int close_for(int fd, const char *what)
{
	int err = weft_fail_errno(what);

	weft_fd_close(&fd);
	return err;
}

int weft_tcp_socket_listen(struct weft_inet *inet)
{
	char text[WEFT_INET_TEXT_SIZE];
	union weft_sockaddr address;
	socklen_t size = weft_inet_to_sockaddr(inet, &address);
	int fd = open_socket(&address);

	if (fd < 0)
		return fd;
	/* A restarted server must not have to wait for its old connections to expire. */
	if (inet->port)
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (inet->v6_only)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int));
	weft_inet_format(inet, text);
	if (bind(fd, &address.any, size) || listen(fd, INT_MAX) ||
	    getsockname(fd, &address.any, &size))
		return close_for(fd, text);
	inet->port = ntohs(weft_inet_is_v4(inet) ? address.v4.sin_port : address.v6.sin6_port);
	return fd;
}

int weft_tcp_socket_dial(const struct weft_inet *inet)
{
	union weft_sockaddr address;
	socklen_t size = weft_inet_to_sockaddr(inet, &address);
	int fd = open_socket(&address);

	if (fd >= 0 && connect(fd, &address.any, size) && errno != EINPROGRESS)
		return close_for(fd, "connect");
	return fd;
}

struct weft_inet weft_inet_of_peer(int fd)
{
	union weft_sockaddr address = {0};
	socklen_t size = sizeof(address);
	struct weft_inet inet = {0};

	if (!getpeername(fd, &address.any, &size))
		weft_inet_from_sockaddr(&address.any, &inet);
	return inet;
}

int weft_tcp_hello_take(int fd, struct weft_tcp_inbox *inbox)
{
	static const uint32_t magic = WEFT_TCP_MAGIC;
	struct weft_tcp_hello *hello = &inbox->hello;
	ssize_t size = recv(fd, (char *)hello + inbox->got, sizeof(*hello) - inbox->got, 0);

	if (size < 0)
		return weft_fail(-errno, "%s", strerror(errno));
	if (!size)
		return weft_fail_plain(-ECONNRESET, "it closed the connection");
	inbox->got += (size_t)size;
	if (memcmp(hello, &magic, weft_min(inbox->got, sizeof(magic))) != 0)
		return weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
	if (inbox->got >= offsetof(struct weft_tcp_hello, kind) &&
	    hello->version != WEFT_TCP_VERSION)
		return weft_fail(-EPROTONOSUPPORT, "it has TCP protocol version %u, and we have %u",
				 hello->version, WEFT_TCP_VERSION);
	if (inbox->got < sizeof(*hello))
		return -EAGAIN;
	inbox->got = 0;
	return hello->identity ? 0 : weft_fail_plain(-EPROTO, "it states no identity");
}

int weft_tcp_hello_send(int fd, struct weft_tcp_hello hello)
{
	hello.magic = WEFT_TCP_MAGIC;
	hello.version = WEFT_TCP_VERSION;
	if (send(fd, &hello, sizeof(hello), MSG_NOSIGNAL) == sizeof(hello))
		return 0;
	return weft_fail_plain(-ECONNRESET, "it closed the connection");
}
