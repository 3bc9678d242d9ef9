/* Takes the place of TLS in a build without OpenSSL, where no session ever exists. */
#include "tcp/tls/session.h"

const char *weft_tls_library(void)
{
	return NULL;
}

static int fail(void)
{
	return weft_fail_plain(-ENOTSUP, "this weft was built without OpenSSL");
}

int weft_tls_context_open(const struct weft_settings *settings, struct weft_tls_context **context)
{
	(void)settings, (void)context;
	return fail();
}

void weft_tls_context_close(struct weft_tls_context *context)
{
	(void)context;
}

int weft_tls_connect(struct weft_tls_context *context, int fd, const char *host,
		     struct weft_tls **tls)
{
	(void)context, (void)fd, (void)host, (void)tls;
	return fail();
}

int weft_tls_accept(struct weft_tls_context *context, int fd, bool by_key, struct weft_tls **tls)
{
	(void)context, (void)fd, (void)by_key, (void)tls;
	return fail();
}

int weft_tls_handshake(struct weft_tls *tls, const struct weft_tls_keys *keys)
{
	(void)tls, (void)keys;
	return fail();
}

bool weft_tls_was_refused(const struct weft_tls *tls)
{
	(void)tls;
	return false;
}

bool weft_tls_is_by_key(const struct weft_tls *tls)
{
	(void)tls;
	return false;
}

const char *weft_tls_cipher(const struct weft_tls *tls)
{
	(void)tls;
	return NULL;
}

void weft_tls_peer_name(const struct weft_tls *tls, char *name, size_t size)
{
	(void)tls, (void)size;
	*name = '\0';
}

void weft_tls_free(struct weft_tls *tls)
{
	(void)tls;
}

void weft_tls_set_carrier(struct weft_tls *tls, struct weft_tls_carrier *carrier)
{
	(void)tls, (void)carrier;
}

ssize_t weft_tls_read(struct weft_tls *tls, void *to, size_t size)
{
	return weft_tls_write(tls, to, size);
}

ssize_t weft_tls_write(struct weft_tls *tls, const void *from, size_t size)
{
	(void)tls, (void)from, (void)size;
	errno = ENOTSUP;
	return -1;
}

bool weft_tls_has_input(const struct weft_tls *tls)
{
	(void)tls;
	return false;
}
