/* Making sockets, and finding their ends. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "reactor/reactor.h"
#include "tcp/net.h"

static bool turn_on(int fd, int level, int option)
{
	return !setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

void weft_tcp_socket_no_delay(int fd)
{
	turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
}

int weft_tcp_socket_stretch(int fd, size_t size)
{
	int before, unused;

	if (!getsockopt(fd, SOL_SOCKET, SO_MEMINFO, &unused, &(socklen_t){sizeof(unused)}) ||
	    getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &before, &(socklen_t){sizeof(before)}))
		return 0;
	int wanted = (int)weft_min((size_t)before + size, INT_MAX);

	return setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &wanted, sizeof(wanted)) ? 0 : before;
}

void weft_tcp_socket_unstretch(int fd, int before)
{
	/* The kernel doubles what it is given. */
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){before / 2}, sizeof(int));
}

bool weft_tcp_socket_fin_is_acked(int fd)
{
	struct tcp_info info = {0};

	return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) &&
	       info.tcpi_state == TCP_FIN_WAIT2;
}

static const char *connecting_remedy(int code)
{
	switch (code) {
	case ECONNREFUSED:
		return " (check that the peer runs, and its port)";
	case ENETUNREACH:
	case EHOSTUNREACH:
		return " (check routes, and the peer's tcp_interfaces)";
	case EADDRNOTAVAIL:
		return " (no local port or address is free for it)";
	case EACCES:
	case EPERM:
		return " (this host's firewall or sandbox forbids it)";
	default:
		return "";
	}
}

int weft_tcp_fail_socket(int code)
{
	return weft_fail(-code, "%s%s", strerror(code), connecting_remedy(code));
}

static int fail_to_listen(const char *where)
{
	int code = errno;

	return weft_fail(-code, "%s: %s%s", where, strerror(code),
			 code == EADDRINUSE
				 ? " (choose another port; ss -ltnp shows who has this one)"
			 : code == EADDRNOTAVAIL ? " (no interface of this host has that address)"
			 : code == EACCES        ? " (a port below 1024 needs CAP_NET_BIND_SERVICE)"
						 : "");
}

static int open_socket(const union weft_sockaddr *address)
{
	int fd = WEFT_FD_OPEN(
		socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return weft_fail_errno("socket");
	/* An accepted socket inherits this. */
	weft_tcp_socket_no_delay(fd);
	return fd;
}

static int close_for(int fd, int err)
{
	weft_fd_close(&fd);
	return err;
}

int weft_tcp_socket_listen(struct weft_inet *inet, unsigned how)
{
	char text[WEFT_INET_TEXT_SIZE];
	union weft_sockaddr address;
	socklen_t size = weft_inet_to_sockaddr(inet, &address);
	int fd = open_socket(&address);

	if (fd < 0)
		return fd;
	/*
	 * A restarted server must not have to wait for its old connections to expire. But with this
	 * option, only listen() keeps others from binding the port too.
	 */
	if (inet->port && !(how & WEFT_TCP_BIND_ONLY))
		turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
	if ((how & WEFT_TCP_BIND_SHARED) && !turn_on(fd, SOL_SOCKET, SO_REUSEPORT))
		return close_for(fd, weft_fail_errno("WEFT_LISTEN_SHARED needs SO_REUSEPORT"));
	if (inet->v6_only && !turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY))
		return close_for(fd, weft_fail_errno("setting IPV6_V6ONLY"));
	weft_inet_format(inet, text);
	if (bind(fd, &address.any, size) || (!(how & WEFT_TCP_BIND_ONLY) && listen(fd, INT_MAX)) ||
	    getsockname(fd, &address.any, &size))
		return close_for(fd, fail_to_listen(text));
	/* Set only now, so that the kernel chose a port of our own. Connections inherit it. */
	if (!inet->port && !(how & WEFT_TCP_BIND_ONLY))
		turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
	inet->port = ntohs(weft_inet_is_v4(inet) ? address.v4.sin_port : address.v6.sin6_port);
	return fd;
}

int weft_inet_of_listener(int fd, struct weft_inet *inet)
{
	union weft_sockaddr address = {0};
	int listens;

	if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)}) ||
	    getsockname(fd, &address.any, &(socklen_t){sizeof(address)}))
		return errno == EBADF || errno == ENOTSOCK
			       ? weft_fail(-EINVAL, "descriptor %d is not an open socket", fd)
			       : weft_fail_errno("examining the socket to adopt");
	if (!listens || !weft_inet_from_sockaddr(&address.any, inet))
		return weft_fail(-EINVAL, "descriptor %d is not a TCP socket that listens", fd);
	return 0;
}

int weft_tcp_socket_adopt(int fd)
{
	int ours = WEFT_FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0));

	if (ours < 0)
		return weft_fail_errno("duplicating the socket");
	return ioctl(ours, FIONBIO, &(int){1})
		       ? close_for(ours, weft_fail_errno("making the socket non-blocking"))
		       : ours;
}

int weft_tcp_socket_dial(const struct weft_inet *inet)
{
	union weft_sockaddr address;
	socklen_t size = weft_inet_to_sockaddr(inet, &address);
	int fd = open_socket(&address);

	if (fd >= 0 && connect(fd, &address.any, size) && errno != EINPROGRESS)
		return close_for(fd, weft_tcp_fail_socket(errno));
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

struct weft_inet weft_inet_of_socket(int fd)
{
	union weft_sockaddr address = {0};
	socklen_t size = sizeof(address);
	struct weft_inet inet = {0};

	if (!getsockname(fd, &address.any, &size))
		weft_inet_from_sockaddr(&address.any, &inet);
	return inet;
}

void weft_tcp_connection_close(struct weft_tcp_connection *connection)
{
	weft_tls_free(connection->tls);
	connection->tls = NULL;
	/* The peer hears of it now, even if the kernel or a vfork() child holds the file. */
	if (connection->fd >= 0)
		shutdown(connection->fd, SHUT_RDWR);
	weft_fd_close(&connection->fd);
}
