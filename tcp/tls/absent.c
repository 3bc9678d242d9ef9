/* Takes the place of TLS in a build without OpenSSL, where no session ever exists. */
#include <errno.h>

#include "tcp/tls/tls.h"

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
