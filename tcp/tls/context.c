/* Setting OpenSSL up for an endpoint, and reading its certificates. */
#include "tcp/tls/context.h"

#include <openssl/err.h>
#include <stdlib.h>

/* The first is the fastest, and its hash is that of the pre-shared keys. */
#define CIPHERS "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384"

const char *weft_tls_library(void)
{
	return OpenSSL_version(OPENSSL_VERSION);
}

const char *weft_tls_take_reason(void)
{
	unsigned long first = ERR_peek_error();
	const char *reason = ERR_GET_LIB(first) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(first))
							       : ERR_reason_error_string(first);

	ERR_clear_error();
	return reason ? reason : "OpenSSL gives no reason";
}

static int fail_file(const char *setting, const char *path, const char *wanted)
{
	return weft_fail(-EINVAL, "%s: cannot read %s from \"%s\": %s", setting, wanted, path,
			 weft_tls_take_reason());
}

/* OpenSSL would otherwise ask at the terminal. */
// NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL fixes the type
static int give_no_passphrase(char *buffer, int size, int writing, void *context)
{
	(void)buffer, (void)size, (void)writing, (void)context;
	return -1;
}

static int load_own(SSL_CTX *ssl, const struct weft_settings *settings)
{
	const char *certificate = settings->tls_certificate;
	const char *key = weft_file_is_set(settings->tls_key) ? settings->tls_key : certificate;

	if (!weft_file_is_set(certificate))
		return 0;
	SSL_CTX_set_default_passwd_cb(ssl, give_no_passphrase);
	/* The key goes first, so that a mismatch is found by the last call alone. */
	if (!SSL_CTX_use_PrivateKey_file(ssl, key, SSL_FILETYPE_PEM))
		return fail_file("tls_key", key, "a PEM private key with no passphrase");
	if (!SSL_CTX_use_certificate_chain_file(ssl, certificate))
		return fail_file("tls_certificate", certificate, "a PEM certificate");
	if (SSL_CTX_check_private_key(ssl))
		return 0;
	ERR_clear_error();
	return weft_fail(-EINVAL, "tls_key: \"%s\" is not the key of the certificate \"%s\"", key,
			 certificate);
}

static int load_ca(const char *setting, const char *path, X509_STORE **store)
{
	if (!weft_file_is_set(path))
		return 0;
	*store = X509_STORE_new();
	/* Otherwise an intermediate authority would need its root, which admits others too. */
	if (*store && X509_STORE_set_flags(*store, X509_V_FLAG_PARTIAL_CHAIN) &&
	    X509_STORE_load_locations(*store, path, NULL))
		return 0;
	return fail_file(setting, path, "PEM certificates");
}

/* These override the host's openssl.cnf. Padded records would not fit our buffers. */
static bool configure(SSL_CTX *ssl)
{
	SSL_CTX_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	return SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_max_proto_version(ssl, TLS1_3_VERSION) &&
	       SSL_CTX_set_ciphersuites(ssl, CIPHERS) && SSL_CTX_set_num_tickets(ssl, 0) &&
	       SSL_CTX_set_block_padding(ssl, 0);
}

static int fill(struct weft_tls_context *context, const struct weft_settings *settings)
{
	ERR_clear_error();
	context->ssl = SSL_CTX_new(TLS_method());
	if (!context->ssl || !configure(context->ssl))
		return weft_fail(-ENOMEM, "cannot set TLS up: %s", weft_tls_take_reason());
	int err = load_own(context->ssl, settings);

	if (!err)
		err = load_ca("tls_ca", settings->tls_ca, &context->listeners_ca);
	return err ? err : load_ca("tls_client_ca", settings->tls_client_ca, &context->callers_ca);
}

int weft_tls_context_open(const struct weft_settings *settings, struct weft_tls_context **context)
{
	struct weft_tls_context *made = calloc(1, sizeof(*made));
	int err = made ? fill(made, settings) : weft_fail_memory();

	if (err)
		weft_tls_context_close(made);
	else
		*context = made;
	return err;
}

void weft_tls_context_close(struct weft_tls_context *context)
{
	if (!context)
		return;
	X509_STORE_free(context->listeners_ca);
	X509_STORE_free(context->callers_ca);
	SSL_CTX_free(context->ssl);
	free(context);
}
