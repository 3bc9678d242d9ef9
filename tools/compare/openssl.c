/*
 * Bare OpenSSL on a socket that each side spins on: TLS 1.3 with weft's cipher. It reads ahead, and
 * writes several records at once, which is faster than OpenSSL's defaults.
 */
#include <fcntl.h>
#include <openssl/ssl.h>
#include <string.h>

#include "contender.h"

#define BUFFER_SIZE (128L * 1024)
#define KEY_SIZE 32

static SSL *ssl;

const char *contender_version(void)
{
	return OpenSSL_version(OPENSSL_VERSION);
}

static unsigned server_key(SSL *session, const char *identity, unsigned char *key, unsigned room)
{
	(void)session, (void)identity, (void)room;
	memset(key, 1, KEY_SIZE);
	return KEY_SIZE;
}

static unsigned client_key(SSL *session, const char *hint, char *identity, unsigned identity_room,
			   unsigned char *key, unsigned room)
{
	snprintf(identity, identity_room, "bare");
	return server_key(session, hint, key, room);
}

void contender_open(struct team *team, const struct contest *contest)
{
	int fd = connect_pair(team);
	SSL_CTX *context = SSL_CTX_new(TLS_method());
	BIO *buffer = BIO_new(BIO_f_buffer());

	(void)contest;
	SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
	SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_read_ahead(context, 1);
	SSL_CTX_set_default_read_buffer_len(context, BUFFER_SIZE);
	SSL_CTX_set_psk_server_callback(context, server_key);
	SSL_CTX_set_psk_client_callback(context, client_key);
	ssl = SSL_new(context);
	SSL_CTX_free(context);
	BIO_set_write_buffer_size(buffer, BUFFER_SIZE);
	SSL_set_bio(ssl, BIO_new_socket(fd, BIO_NOCLOSE),
		    BIO_push(buffer, BIO_new_socket(fd, BIO_NOCLOSE)));
	if ((team->rank ? SSL_connect(ssl) : SSL_accept(ssl)) != 1)
		die("the TLS handshake has failed");
	fcntl(fd, F_SETFL, O_NONBLOCK);
}

void contender_close(struct team *team)
{
	team_barrier(team);
	SSL_free(ssl);
}

/* A message of no bytes is a byte here, since a stream cannot carry less. */
static void tls_send(const void *buffer, size_t length, uint64_t tag)
{
	size_t taken;

	while (!SSL_write_ex(ssl, length ? buffer : &tag, length ? length : 1, &taken))
		if (!SSL_want_write(ssl))
			die("SSL_write has failed");
	while (BIO_flush(SSL_get_wbio(ssl)) <= 0)
		if (!BIO_should_retry(SSL_get_wbio(ssl)))
			die("the socket has failed");
}

static void tls_receive(void *buffer, size_t length, uint64_t tag)
{
	for (size_t got = 0, size; got < (length ? length : 1);) {
		if (SSL_read_ex(ssl, length ? (char *)buffer + got : (void *)&tag,
				length ? length - got : 1, &size))
			got += size;
		else if (!SSL_want_read(ssl))
			die("SSL_read has failed");
	}
}

static void nothing_is_pending(void)
{
}

struct result contender_run(struct team *team, const struct contest *contest)
{
	static const struct driver driver = {tls_send, tls_receive, nothing_is_pending};

	return run_job(&driver, team, &contest->job);
}
