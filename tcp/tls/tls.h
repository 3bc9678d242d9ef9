/* A TLS session on one connection, read and written as a socket is. OpenSSL does the work. */
#ifndef WEFT_TCP_TLS_TLS_H
#define WEFT_TCP_TLS_TLS_H

#include <sys/types.h>

#include "core/base/base.h"

/* The most plaintext in one record, and what TLS 1.3 adds to each. */
#define WEFT_TLS_RECORD_MAX (16 * WEFT_KIB)
#define WEFT_TLS_RECORD_OVERHEAD 22

struct ssl_st;
struct weft_tls;

/* Carries a session's records. The two are as recv() and send(). */
struct weft_tls_carrier {
	ssize_t (*receive)(struct weft_tls_carrier *carrier, void *to, size_t size);
	ssize_t (*send)(struct weft_tls_carrier *carrier, const void *from, size_t size);
};

/* Takes @ssl, whose records go over the socket @fd. Frees it and returns NULL without memory. */
struct weft_tls *weft_tls_create(struct ssl_st *ssl, int fd);
struct ssl_st *weft_tls_ssl(const struct weft_tls *tls);
/* Sends nothing, and leaves the socket open. NULL is allowed. */
void weft_tls_free(struct weft_tls *tls);

/* From here on @carrier has the records, and the session reads ahead. */
void weft_tls_set_carrier(struct weft_tls *tls, struct weft_tls_carrier *carrier);

/*
 * These are as recv() and send(). With EBADMSG, TLS itself has failed, and weft_error_text() says
 * why. The first moves only the handshake on, and returns 1 once that is done.
 */
int weft_tls_negotiate(struct weft_tls *tls);
ssize_t weft_tls_read(struct weft_tls *tls, void *to, size_t size);
ssize_t weft_tls_write(struct weft_tls *tls, const void *from, size_t size);
/* Might a read succeed, though the carrier has nothing more? */
bool weft_tls_has_input(const struct weft_tls *tls);

#endif
