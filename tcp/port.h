/* A listening socket, and what its callers must present. */
#ifndef WEFT_TCP_PORT_H
#define WEFT_TCP_PORT_H

#include "reactor/listener.h"

#define WEFT_TCP_KEYS_MAX 2

struct weft_tcp_port {
	struct weft_listener_socket base;
	bool named; /* It tells the endpoint's address to those who have a key. */
	/* Each is padded with zeros. An open listener has one that is all zeros. */
	uint8_t keys[WEFT_TCP_KEYS_MAX][WEFT_LISTEN_KEY_MAX];
	unsigned key_count;
};

/* tcp/answer.c */
extern const struct weft_listener_ops weft_tcp_answering;

#endif
