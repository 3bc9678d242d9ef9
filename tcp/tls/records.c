/* Passing a session's records between OpenSSL and their carrier. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/base/error.h"
#include "tcp/tls/tls.h"

/* Several records come in one system call. A session has this buffer only while it is not empty. */
#define READ_AHEAD (96 * WEFT_KIB)
/* Far below what AES-GCM allows under one key, of which OpenSSL keeps no count. */
#define RECORDS_PER_KEY 65536
#define END_OF_STREAM (-1)

struct weft_tls {
	SSL *ssl;
	BIO_METHOD *method;
	struct weft_tls_carrier *carrier;
	/* OpenSSL's own BIO for sockets would raise SIGPIPE. */
	struct weft_tls_carrier socket;
	int fd;
	uint32_t records_sent;
	int stopped_by; /* The carrier's errno in this call, or END_OF_STREAM; or 0. */
	bool starved;   /* The last read found only a part of a record, or none. */
};

static ssize_t socket_receive(struct weft_tls_carrier *carrier, void *to, size_t size)
{
	return recv(weft_container_of(carrier, struct weft_tls, socket)->fd, to, size, 0);
}

static ssize_t socket_send(struct weft_tls_carrier *carrier, const void *from, size_t size)
{
	return send(weft_container_of(carrier, struct weft_tls, socket)->fd, from, size,
		    MSG_NOSIGNAL);
}

/* OpenSSL is always told to try again, so that it leaves the judgement to our caller. */
static int note_result(BIO *bio, ssize_t result, int direction)
{
	struct weft_tls *tls = BIO_get_data(bio);

	BIO_clear_retry_flags(bio);
	if (result > 0)
		return (int)result;
	tls->stopped_by = result ? errno : END_OF_STREAM;
	BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
	return -1;
}

static int bio_read(BIO *bio, char *to, int size)
{
	struct weft_tls_carrier *carrier = ((struct weft_tls *)BIO_get_data(bio))->carrier;

	return note_result(bio, carrier->receive(carrier, to, (size_t)size), BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *from, int size)
{
	struct weft_tls_carrier *carrier = ((struct weft_tls *)BIO_get_data(bio))->carrier;

	return note_result(bio, carrier->send(carrier, from, (size_t)size), BIO_FLAGS_WRITE);
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	(void)bio, (void)number, (void)pointer;
	return command == BIO_CTRL_FLUSH;
}

static bool attach_bio(struct weft_tls *tls)
{
	tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weft");
	if (!tls->method)
		return false;
	BIO_meth_set_read(tls->method, bio_read);
	BIO_meth_set_write(tls->method, bio_write);
	BIO_meth_set_ctrl(tls->method, bio_control);
	BIO *bio = BIO_new(tls->method);

	if (!bio)
		return false;
	BIO_set_data(bio, tls);
	BIO_set_init(bio, 1);
	SSL_set_bio(tls->ssl, bio, bio);
	return true;
}

struct weft_tls *weft_tls_create(SSL *ssl, int fd)
{
	struct weft_tls *tls = malloc(sizeof(*tls));

	if (!tls) {
		SSL_free(ssl);
		return NULL;
	}
	*tls = (struct weft_tls){.ssl = ssl,
				 .carrier = &tls->socket,
				 .socket = {socket_receive, socket_send},
				 .fd = fd};
	SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	if (attach_bio(tls))
		return tls;
	ERR_clear_error();
	weft_tls_free(tls);
	return NULL;
}

SSL *weft_tls_ssl(const struct weft_tls *tls)
{
	return tls->ssl;
}

void weft_tls_free(struct weft_tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	BIO_meth_free(tls->method);
	free(tls);
}

void weft_tls_set_carrier(struct weft_tls *tls, struct weft_tls_carrier *carrier)
{
	tls->carrier = carrier;
	SSL_set_read_ahead(tls->ssl, 1);
	SSL_set_default_read_buffer_len(tls->ssl, READ_AHEAD);
}

/* SSL_get_error() is not asked: it needs the thread's error queue emptied before each call. */
static ssize_t explain_failure(struct weft_tls *tls)
{
	if (tls->stopped_by && !SSL_want_nothing(tls->ssl)) {
		errno = tls->stopped_by;
		return tls->stopped_by == END_OF_STREAM ? 0 : -1;
	}
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	weft_error_record("TLS: %s", reason ? reason : "the peer ended the session");
	ERR_clear_error();
	errno = EBADMSG;
	return -1;
}

int weft_tls_negotiate(struct weft_tls *tls)
{
	tls->stopped_by = 0;
	return SSL_do_handshake(tls->ssl) == 1 ? 1 : (int)explain_failure(tls);
}

ssize_t weft_tls_read(struct weft_tls *tls, void *to, size_t size)
{
	size_t got;

	tls->stopped_by = 0;
	tls->starved = !SSL_read_ex(tls->ssl, to, size, &got);
	return tls->starved ? explain_failure(tls) : (ssize_t)got;
}

ssize_t weft_tls_write(struct weft_tls *tls, const void *from, size_t size)
{
	size_t taken;

	if (!(++tls->records_sent % RECORDS_PER_KEY))
		SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
	tls->stopped_by = 0;
	if (SSL_write_ex(tls->ssl, from, size, &taken))
		return (ssize_t)taken;
	if (!explain_failure(tls))
		errno = EPIPE;
	return -1;
}

bool weft_tls_has_input(const struct weft_tls *tls)
{
	return !tls->starved && SSL_has_pending(tls->ssl);
}
