/* The TCP transport, as the rest of weft sees it. */
#ifndef WEFT_TCP_TCP_H
#define WEFT_TCP_TCP_H

#include "core/endpoint.h"

int weft_tcp_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

/* Reads "host:port", to connect to. Nothing is looked up. @key may be NULL. */
int weft_tcp_parse_name(const char *text, const char *key, struct weft_name *name);
/* The same to listen at. It looks the host up, which may block. */
int weft_tcp_resolve(const char *text, const char *key, struct weft_name *name);

/* Returns the port. Without a key, @open allows more than loopback. */
int weft_tcp_listen(struct weft_transport *transport, const struct weft_name *name, bool open);

#endif
