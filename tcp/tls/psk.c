/* A listener's key or an address's secret as the external pre-shared key of TLS 1.3. */
#include <openssl/kdf.h>

#include "tcp/tls/context.h"

#define LABEL "weft psk 1"

struct derived {
	uint8_t identity[WEFT_TLS_IDENTITY_SIZE]; /* Tells a listener which of its keys is meant. */
	uint8_t psk[32];
};

/* Salted with the ClientHello's random, so that no table of guesses serves two connections. */
static bool derive(SSL *ssl, const uint8_t *key, struct derived *derived)
{
	EVP_PKEY_CTX *hkdf = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
	uint8_t salt[SSL3_RANDOM_SIZE];
	size_t size = sizeof(*derived);

	SSL_get_client_random(ssl, salt, sizeof(salt));
	bool done = hkdf && EVP_PKEY_derive_init(hkdf) > 0 &&
		    EVP_PKEY_CTX_set_hkdf_md(hkdf, EVP_sha256()) > 0 &&
		    EVP_PKEY_CTX_set1_hkdf_salt(hkdf, salt, sizeof(salt)) > 0 &&
		    EVP_PKEY_CTX_set1_hkdf_key(hkdf, key, WEFT_LISTEN_KEY_MAX) > 0 &&
		    EVP_PKEY_CTX_add1_hkdf_info(hkdf, (const uint8_t *)LABEL, strlen(LABEL)) > 0 &&
		    EVP_PKEY_derive(hkdf, (uint8_t *)derived, &size) > 0;

	EVP_PKEY_CTX_free(hkdf);
	return done;
}

static SSL_SESSION *session_for(SSL *ssl, const struct derived *derived)
{
	static const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
	SSL_SESSION *session = SSL_SESSION_new();

	if (cipher && session &&
	    SSL_SESSION_set1_master_key(session, derived->psk, sizeof(derived->psk)) &&
	    SSL_SESSION_set_cipher(session, cipher) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static int offer(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *size,
		 SSL_SESSION **session)
{
	struct weft_tls_psk *psk = SSL_get_app_data(ssl);
	struct derived derived = {0};

	(void)hash;
	*session = derive(ssl, psk->keys->at[0], &derived) ? session_for(ssl, &derived) : NULL;
	*identity = memcpy(psk->identity, derived.identity, sizeof(psk->identity));
	*size = sizeof(psk->identity);
	explicit_bzero(&derived, sizeof(derived));
	return *session != NULL;
}

/* Failing ends the handshake, so that a ClientHello with many identities costs no more. */
static int find(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
	struct weft_tls_psk *psk = SSL_get_app_data(ssl);
	struct derived derived;

	*session = NULL;
	for (unsigned i = 0; i < psk->keys->count && !*session; i++)
		if (size == sizeof(derived.identity) && derive(ssl, psk->keys->at[i], &derived) &&
		    !CRYPTO_memcmp(identity, derived.identity, size))
			*session = session_for(ssl, &derived);
	explicit_bzero(&derived, sizeof(derived));
	psk->unknown = !*session;
	return *session != NULL;
}

void weft_tls_use_psk(SSL *ssl)
{
	SSL_certs_clear(ssl);
	SSL_set_psk_use_session_callback(ssl, offer);
	SSL_set_psk_find_session_callback(ssl, find);
}
