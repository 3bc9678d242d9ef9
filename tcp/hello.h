/* What both sides of the handshake use. Errors are negative errnos with their message recorded. */
#ifndef WEFT_TCP_HELLO_H
#define WEFT_TCP_HELLO_H

#include "tcp/link.h"
#include "tcp/tls/session.h"

/* A step of the handshake has succeeded, and there are more. */
#define WEFT_TCP_ADVANCED 1

/* A message as it comes in. */
struct weft_tcp_inbox {
	struct weft_tcp_hello hello;
	size_t got;
	bool awaits_greeting;
};

/* tcp/hello.c */

struct weft_tcp_hello weft_tcp_hello_of(const struct weft_tcp *tcp, enum weft_tcp_hello_kind kind);
/* Reads no further than the message. -EAGAIN: it is not whole yet. */
int weft_tcp_hello_take(struct weft_tcp_connection connection, struct weft_tcp_inbox *inbox);
/* A connection that is still in its handshake always has room. */
int weft_tcp_handshake_send(struct weft_tcp_connection connection, const void *bytes, size_t size);

static inline int weft_tcp_fail_foreign(void)
{
	return weft_fail_plain(-EPROTO, "it does not speak weft's protocol: check the port");
}

static inline int weft_tcp_fail_unencrypted(void)
{
	return weft_fail_plain(-EPROTONOSUPPORT,
			       "we require encryption, and it cannot encrypt: it has "
			       "encryption=off, no OpenSSL, or release 0.1.0");
}

/* tcp/encryption.c */

static inline bool weft_tcp_requires_tls(const struct weft_tcp *tcp)
{
	return weft_settings_demand_tls(weft_tcp_settings(tcp));
}

/* Checks the settings, and reads the files that they name. */
int weft_tcp_encryption_open(struct weft_tcp *tcp);
/* Why the endpoint cannot encrypt, or NULL. */
const char *weft_tcp_why_no_tls(const struct weft_tcp *tcp);
/* Makes tcp->tls, unless that is done. */
int weft_tcp_need_tls(struct weft_tcp *tcp);
/* How this end sees the connection @fd. It is all zeros unless both ends are on this host. */
struct weft_tcp_locality weft_tcp_locality_of(struct weft_tcp *tcp, int fd, bool calling);
void weft_tcp_describe_tls(const struct weft_tls *tls, struct weft_peer_info *info);

#endif
