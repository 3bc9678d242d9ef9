/* The TCP transport, as the rest of weft sees it. */
#ifndef WEFT_TCP_TCP_H
#define WEFT_TCP_TCP_H

#include "core/endpoint.h"

int weft_tcp_open(struct weft_endpoint *endpoint, struct weft_transport **transport);

/* Reads "host:port", to connect to. Nothing is looked up. @key may be NULL. */
int weft_tcp_parse_name(const char *text, const char *key, struct weft_name *name);
/* The same to listen at. It looks the host up, which may block. */
int weft_tcp_resolve(const char *text, struct weft_name *name);

/* Any thread. The endpoint's address is about to be given out, so its port must listen. */
int weft_tcp_publish(struct weft_endpoint *endpoint);

/* tcp/named.c. These are the public calls of like names, once inside the reactor. */

int weft_tcp_listener_open(struct weft_transport *transport, const struct weft_listener_opts *opts,
			   const struct weft_inet_list *inets, struct weft_listener **out);
struct weft_endpoint *weft_tcp_listener_endpoint(const struct weft_listener *listener);
int weft_tcp_listener_set_keys(struct weft_listener *listener, const char *key,
			       const char *second_key);
int weft_tcp_listener_dup(struct weft_listener *listener, unsigned index);
void weft_tcp_listener_close(struct weft_listener *listener, struct weft_op *op);

#endif
