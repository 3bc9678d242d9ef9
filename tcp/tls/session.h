/* Making TLS sessions. Errors are negative errnos with their message recorded. */
#ifndef WEFT_TCP_TLS_SESSION_H
#define WEFT_TCP_TLS_SESSION_H

#include "core/settings.h"
#include "tcp/tls/tls.h"

/* An endpoint's share of OpenSSL, with its certificate and those that it trusts. */
struct weft_tls_context;

/* What a pre-shared key may come from. Each has WEFT_LISTEN_KEY_MAX bytes. */
struct weft_tls_keys {
	const uint8_t *at[3];
	unsigned count;
};

/* OpenSSL's name and version, or NULL in a build without it. */
const char *weft_tls_library(void);

/* Reads the files that @settings name. A bad one is -EINVAL. */
int weft_tls_context_open(const struct weft_settings *settings, struct weft_tls_context **context);
/* NULL is allowed. */
void weft_tls_context_close(struct weft_tls_context *context);

/* The listener must show a certificate for @host, or the pre-shared key if that is NULL. */
int weft_tls_connect(struct weft_tls_context *context, int fd, const char *host,
		     struct weft_tls **tls);
int weft_tls_accept(struct weft_tls_context *context, int fd, bool by_key, struct weft_tls **tls);
/* -EAGAIN: it needs more bytes. A caller has one key, and a listener accepts any of its own. */
int weft_tls_handshake(struct weft_tls *tls, const struct weft_tls_keys *keys);
/* Has the other end given up with an alert, as it does when it refuses our key or certificate? */
bool weft_tls_was_refused(const struct weft_tls *tls);

/* The rest are for a session whose handshake is done. */

bool weft_tls_is_by_key(const struct weft_tls *tls);
const char *weft_tls_cipher(const struct weft_tls *tls);
/* The name in the other end's certificate, escaped; or "" if it has none that fits. */
void weft_tls_peer_name(const struct weft_tls *tls, char *name, size_t size);

#endif
