/* IP addresses, interfaces and sockets. Errors are negative errnos with their message recorded. */
#ifndef WEFT_TCP_NET_H
#define WEFT_TCP_NET_H

#include <netinet/in.h>

#include "core/address.h"
#include "tcp/tls/tls.h"
#include "tcp/wire.h"

#define WEFT_INET_TEXT_SIZE 56

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Returns the size. */
socklen_t weft_inet_to_sockaddr(const struct weft_inet *inet, union weft_sockaddr *address);
/* These two return false for what is not an IP address. */
bool weft_inet_from_sockaddr(const struct sockaddr *address, struct weft_inet *inet);
bool weft_inet_parse(const char *text, struct weft_inet *inet);

/* Returns @text. */
const char *weft_inet_format(const struct weft_inet *inet, char text[WEFT_INET_TEXT_SIZE]);
/* The same without port or brackets. */
const char *weft_inet_format_ip(const struct weft_inet *inet, char text[INET6_ADDRSTRLEN]);
bool weft_inet_equal(const struct weft_inet *a, const struct weft_inet *b);
bool weft_inet_is_v4(const struct weft_inet *inet);
bool weft_inet_is_loopback(const struct weft_inet *inet);
bool weft_inet_is_link_local(const struct weft_inet *inet);
/* The far end of a connected socket, and the near one. */
struct weft_inet weft_inet_of_peer(int fd);
struct weft_inet weft_inet_of_socket(int fd);

/* An address holds one port, and four IPv4 addresses or one IPv6; without EFA, as much again. */
void weft_inet_list_store(const struct weft_inet_list *inets, struct weft_contact *contact);
struct weft_inet_list weft_inet_list_load(const struct weft_contact *contact);

/* This host's addresses that the tcp_interfaces setting @wanted chooses, as many as fit. */
int weft_inet_list_choose(const char *wanted, bool with_efa, struct weft_inet_list *inets);
/* Could a socket listen there? */
bool weft_inet_is_ours(const struct weft_inet *inet);

enum weft_tcp_bind_flag {
	WEFT_TCP_BIND_SHARED = 1 << 0,
	WEFT_TCP_BIND_ONLY = 1 << 1 /* Reserve the port. The caller calls listen() later. */
};

/* Where an application's descriptor listens. -EINVAL unless it is a TCP socket that does. */
int weft_inet_of_listener(int fd, struct weft_inet *inet);
/* weft does its own coalescing. */
void weft_tcp_socket_no_delay(int fd);

/*
 * A kernel without SO_MEMINFO, such as gVisor, may cut a write at any byte. There, the first call
 * makes room for @size more, and returns what the second needs to undo that. Elsewhere it returns
 * 0.
 */
int weft_tcp_socket_stretch(int fd, size_t size);
void weft_tcp_socket_unstretch(int fd, int before);

/* Has the peer's kernel acknowledged our FIN? False if the kernel does not tell. */
bool weft_tcp_socket_fin_is_acked(int fd);
/* Records a connection's errno with its remedy, and returns it negated. */
int weft_tcp_fail_socket(int code);

/* These return a descriptor. Listening at port 0 fills in the port that it got. */
int weft_tcp_socket_listen(struct weft_inet *inet, unsigned how);
int weft_tcp_socket_adopt(int fd);
int weft_tcp_socket_dial(const struct weft_inet *inet);

/* A connected socket, and its TLS session or NULL. */
struct weft_tcp_connection {
	int fd;
	struct weft_tls *tls;
};

/* Harmless if its descriptor is negative, which it then is. Nothing may be watching it. */
void weft_tcp_connection_close(struct weft_tcp_connection *connection);

#endif
