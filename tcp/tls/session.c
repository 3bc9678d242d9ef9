/* A session's handshake, and what it has proved. */
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>

#include "tcp/tls/context.h"

#define NAME_SIZE 256

static int wrap(SSL *ssl, bool ready, int fd, struct weft_tls **tls)
{
	if (!ready) {
		SSL_free(ssl);
		return weft_fail(-ENOMEM, "cannot start TLS: %s", weft_tls_take_reason());
	}
	*tls = weft_tls_create(ssl, fd);
	return *tls ? 0 : weft_fail_memory();
}

/* Certificates have neither an address's zone nor a name's final dot. */
static bool expect_host(SSL *ssl, const char *host)
{
	X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
	size_t length = strcspn(host, "%");
	struct in6_addr ip;
	char name[NAME_SIZE];

	if (length && host[length - 1] == '.')
		length--;
	snprintf(name, sizeof(name), "%.*s", (int)length, host);
	if (inet_pton(AF_INET, name, &ip) > 0 || inet_pton(AF_INET6, name, &ip) > 0)
		return X509_VERIFY_PARAM_set1_ip_asc(checks, name);
	X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
							X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
	/* OpenSSL takes an empty name to mean any, and a leading dot any subdomain. */
	return *name && *name != '.' && X509_VERIFY_PARAM_set1_host(checks, name, 0) &&
	       SSL_set_tlsext_host_name(ssl, name);
}

int weft_tls_connect(struct weft_tls_context *context, int fd, const char *host,
		     struct weft_tls **tls)
{
	SSL *ssl = SSL_new(context->ssl);

	if (!ssl)
		return wrap(ssl, false, fd, tls);
	SSL_set_connect_state(ssl);
	/* With a key too: a listener that passes the key over then fails, since none is trusted. */
	SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
	if (!host)
		weft_tls_use_psk(ssl);
	return wrap(ssl,
		    !host || (SSL_set1_verify_cert_store(ssl, context->listeners_ca) &&
			      expect_host(ssl, host)),
		    fd, tls);
}

int weft_tls_accept(struct weft_tls_context *context, int fd, bool by_key, struct weft_tls **tls)
{
	SSL *ssl = SSL_new(context->ssl);

	if (!ssl)
		return wrap(ssl, false, fd, tls);
	SSL_set_accept_state(ssl);
	if (by_key)
		weft_tls_use_psk(ssl);
	if (context->callers_ca)
		SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	return wrap(ssl, SSL_set1_verify_cert_store(ssl, context->callers_ca), fd, tls);
}

bool weft_tls_was_refused(const struct weft_tls *tls)
{
	return SSL_get_shutdown(weft_tls_ssl(tls)) & SSL_RECEIVED_SHUTDOWN;
}

static int explain(const struct weft_tls *tls, const struct weft_tls_psk *psk)
{
	long verdict = SSL_get_verify_result(weft_tls_ssl(tls));

	if (psk->unknown)
		return weft_fail_plain(-EKEYREJECTED,
				       "it has neither the key nor the address's secret");
	if (verdict != X509_V_OK)
		return weft_fail(-EKEYREJECTED,
				 "its certificate is refused: %s (check it against our tls_ca or "
				 "tls_client_ca)",
				 X509_verify_cert_error_string(verdict));
	return weft_tls_was_refused(tls) ? -EKEYREJECTED : -EPROTO;
}

/* Each record adds bytes, for which our buffers have room only if records are long. */
static int check_record_size(const SSL *ssl)
{
	if (SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl)) ==
	    TLSEXT_max_fragment_length_DISABLED)
		return 0;
	return weft_fail_plain(
		-EPROTO,
		"it asks for short records (max_fragment_length), which weft does not support");
}

int weft_tls_handshake(struct weft_tls *tls, const struct weft_tls_keys *keys)
{
	SSL *ssl = weft_tls_ssl(tls);
	struct weft_tls_psk psk = {keys};

	if (!SSL_set_app_data(ssl, &psk))
		return weft_fail_memory();
	int result = weft_tls_negotiate(tls), code = result ? errno : ECONNRESET;

	SSL_set_app_data(ssl, NULL);
	if (result > 0)
		return check_record_size(ssl);
	if (code == EBADMSG)
		return explain(tls, &psk);
	if (code != EAGAIN)
		return weft_fail_plain(-ECONNRESET,
				       "it closed the connection in TLS's handshake: see its log");
	if (SSL_want_write(ssl))
		return weft_fail_plain(-EMSGSIZE, "our certificates do not fit a socket's buffer: "
						  "shorten the chain, or raise net.ipv4.tcp_wmem");
	return -EAGAIN;
}

bool weft_tls_is_by_key(const struct weft_tls *tls)
{
	return SSL_session_reused(weft_tls_ssl(tls));
}

const char *weft_tls_cipher(const struct weft_tls *tls)
{
	return SSL_get_cipher_name(weft_tls_ssl(tls));
}

/* A name that was cut short, at a NUL or for room, could pass for another. */
static void copy_name(const ASN1_STRING *from, char *name, size_t size)
{
	char escaped[2 * NAME_SIZE];
	unsigned char *text = NULL;
	int length = ASN1_STRING_to_UTF8(&text, from);

	if (length > 0 && strlen((char *)text) == (size_t)length) {
		weft_escape(escaped, sizeof(escaped), (char *)text);
		if (strlen(escaped) < weft_min(size, NAME_SIZE))
			memcpy(name, escaped, strlen(escaped) + 1);
	}
	OPENSSL_free(text);
}

static const ASN1_STRING *name_in(X509 *certificate, const GENERAL_NAMES *alternatives)
{
	for (int i = 0; i < sk_GENERAL_NAME_num(alternatives); i++) {
		const GENERAL_NAME *name = sk_GENERAL_NAME_value(alternatives, i);

		if (name->type == GEN_DNS || name->type == GEN_URI)
			return name->d.ia5;
	}
	X509_NAME *subject = X509_get_subject_name(certificate);
	int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);

	return at < 0 ? NULL : X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at));
}

void weft_tls_peer_name(const struct weft_tls *tls, char *name, size_t size)
{
	X509 *certificate = SSL_SESSION_get0_peer(SSL_get_session(weft_tls_ssl(tls)));

	*name = '\0';
	if (!certificate)
		return;
	GENERAL_NAMES *alternatives =
		X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
	const ASN1_STRING *found = name_in(certificate, alternatives);

	if (found)
		copy_name(found, name, size);
	GENERAL_NAMES_free(alternatives);
	ERR_clear_error();
}
