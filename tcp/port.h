/* A listening socket, and what its callers must present. */
#ifndef WEFT_TCP_PORT_H
#define WEFT_TCP_PORT_H

#include "core/address.h"
#include "reactor/acceptor.h"

#define WEFT_TCP_KEYS_MAX 2

struct weft_tcp;

struct weft_tcp_port {
	struct weft_acceptor_socket base;
	bool named; /* It tells the endpoint's address to those who have a key. */
	/* Each is padded with zeros. An open listener has one that is all zeros. */
	uint8_t keys[WEFT_TCP_KEYS_MAX][WEFT_LISTEN_KEY_MAX];
	unsigned key_count;
};

/* The sockets of one port number, on each of several addresses. */
struct weft_tcp_ports {
	struct weft_inet_list inets;
	struct weft_tcp_port at[WEFT_INET_LIST_MAX];
};

/* tcp/listen.c */

/* @ports starts as zeros, and @how is of enum weft_tcp_bind_flag. It takes no callers yet. */
int weft_tcp_ports_open(struct weft_tcp_ports *ports, const struct weft_inet_list *wanted,
			unsigned how);
void weft_tcp_ports_serve(struct weft_tcp *tcp, struct weft_tcp_ports *ports);

/* tcp/fixed_port.c */

/* Takes a port of the tcp_ports setting for the endpoint's address, and serves it. */
int weft_tcp_fixed_port_open(struct weft_tcp *tcp, const struct weft_inet_list *wanted);
/* weft_tcp_ports_open() for a listener, which may have that same port. */
int weft_tcp_ports_open_named(struct weft_tcp *tcp, struct weft_tcp_ports *ports,
			      const struct weft_inet_list *wanted, unsigned how);
/* Listens again wherever a listener had taken that port over, and has closed. */
void weft_tcp_fixed_port_restore(struct weft_tcp *tcp);

/* tcp/named.c */

/* Ends all the listeners, which have no callers. The handles of open ones stay valid. */
void weft_tcp_listeners_close(struct weft_tcp *tcp);

/* tcp/answer.c */
extern const struct weft_acceptor_ops weft_tcp_answering;

#endif
