/* What the files that use OpenSSL share. */
#ifndef WEFT_TCP_TLS_CONTEXT_H
#define WEFT_TCP_TLS_CONTEXT_H

#include <openssl/ssl.h>
#include <string.h>

#include "tcp/tls/session.h"

struct weft_tls_context {
	SSL_CTX *ssl; /* It trusts nobody. A session is given one of the next two. */
	X509_STORE *listeners_ca, *callers_ca;
};

/* Why OpenSSL's last call failed. Empties its queue of errors. */
const char *weft_tls_take_reason(void);

/* tcp/tls/psk.c */

#define WEFT_TLS_IDENTITY_SIZE 16

/* A session's application data, during each step of its handshake. */
struct weft_tls_psk {
	const struct weft_tls_keys *keys;
	uint8_t identity[WEFT_TLS_IDENTITY_SIZE];
	bool unknown; /* The caller's key is none of ours. */
};

/* Has @ssl use a pre-shared key, and no certificate. */
void weft_tls_use_psk(SSL *ssl);

#endif
