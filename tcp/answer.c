/* Answering a caller, and deciding whether it gets in. */
#include <sys/random.h>
#include <sys/socket.h>

#include "core/admit.h"
#include "tcp/hello.h"
#include "tcp/port.h"

#define NAME_SIZE sizeof(((struct weft_peer_info *)0)->certificate_name)

_Static_assert(WEFT_TCP_KEYS_MAX < WEFT_COUNT(((struct weft_tls_keys *)0)->at), "the secret fits");

enum stage {
	GREETED,
	SECURING,
	SECURED,
	TOLD /* It has the address. It joins, or hangs up if it has found a faster transport. */
};

struct caller {
	struct weft_caller base;
	struct weft_tls *tls;
	struct weft_inet from; /* The kernel no longer tells after a reset. */
	enum stage stage;
	struct weft_tcp_inbox inbox;
};

static struct caller *caller_of(struct weft_caller *base)
{
	return weft_container_of(base, struct caller, base);
}

static struct weft_tcp *tcp_of(const struct caller *caller)
{
	return weft_container_of(caller->base.socket->acceptor, struct weft_tcp, acceptor);
}

static struct weft_endpoint *endpoint_of(const struct caller *caller)
{
	return tcp_of(caller)->transport.endpoint;
}

static const struct weft_tcp_port *port_of(const struct caller *caller)
{
	return weft_container_of(caller->base.socket, struct weft_tcp_port, base);
}

static struct weft_tcp_connection connection_of(const struct caller *caller)
{
	return (struct weft_tcp_connection){caller->base.watch.fd, caller->tls};
}

static struct weft_tcp_connection take_connection(struct caller *caller)
{
	struct weft_tcp_connection connection = {weft_caller_take_socket(&caller->base),
						 caller->tls};

	caller->tls = NULL;
	return connection;
}

static int say(const struct caller *caller, struct weft_tcp_hello hello)
{
	return weft_tcp_handshake_send(connection_of(caller), &hello, sizeof(hello));
}

static int answer(const struct caller *caller, enum weft_tcp_hello_kind kind)
{
	return say(caller, weft_tcp_hello_of(tcp_of(caller), kind));
}

static int deny(const struct caller *caller, const char *why)
{
	answer(caller, WEFT_TCP_DENIED);
	return weft_fail_plain(-EKEYREJECTED, why);
}

static bool has_certificate(const struct weft_tcp *tcp)
{
	return weft_file_is_set(weft_tcp_settings(tcp)->tls_certificate);
}

static int greet(struct weft_caller *base)
{
	struct caller *caller = caller_of(base);
	struct weft_tcp *tcp = tcp_of(caller);
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp, WEFT_TCP_GREETING);

	caller->from = weft_inet_of_peer(base->watch.fd);
	if (!caller->from.port)
		return weft_fail_plain(-ECONNRESET, "it closed the connection");
	/* What was in the backlog of a socket before we adopted it has not inherited this. */
	if (base->socket->shared)
		weft_tcp_socket_no_delay(base->watch.fd);
	hello.offers = WEFT_TCP_OFFERS_JOIN_AFTER_ASK;
	if (!port_of(caller)->named && weft_tcp_settings(tcp)->tcp_ports)
		hello.offers |= WEFT_TCP_LACKS_LISTENER;
	if (weft_tcp_why_no_tls(tcp))
		return say(caller, hello);
	hello.offers |= WEFT_TCP_OFFERS_TLS |
			(has_certificate(tcp) ? WEFT_TCP_OFFERS_CERTIFICATE : 0) |
			(weft_tcp_tls_checks_callers(tcp) ? WEFT_TCP_DEMANDS_CERTIFICATE : 0);
	if (weft_tcp_requires_tls(tcp))
		hello.version = WEFT_TCP_VERSION_TLS_ONLY;
	else if (port_of(caller)->named)
		hello.locality = weft_tcp_locality_of(tcp, base->watch.fd, false);
	return say(caller, hello);
}

static int start_tls(struct caller *caller, bool by_certificate)
{
	struct weft_tcp *tcp = tcp_of(caller);
	const char *obstacle = weft_tcp_why_no_tls(tcp);

	if (obstacle)
		return weft_fail(-EPROTONOSUPPORT, "it requires encryption, and %s", obstacle);
	if (by_certificate && !has_certificate(tcp))
		return weft_fail_plain(-EKEYREJECTED,
				       "it wants a certificate, and tls_certificate is not set "
				       "here: set it, or take tls_ca from the caller");
	if (!by_certificate && weft_tcp_tls_checks_callers(tcp))
		return weft_fail_plain(-EKEYREJECTED,
				       "it offers no certificate, and tls_client_ca demands one: "
				       "give the caller tls_certificate and tls_ca");
	int err = weft_tcp_need_tls(tcp);

	if (err ||
	    (err = weft_tls_accept(tcp->tls, caller->base.watch.fd, !by_certificate, &caller->tls)))
		return err;
	caller->stage = SECURING;
	return WEFT_TCP_ADVANCED;
}

/* Any of these makes a session. What the caller may do in it is checked as in the clear. */
static int secure(struct caller *caller)
{
	const struct weft_tcp_port *port = port_of(caller);
	uint8_t secret[WEFT_LISTEN_KEY_MAX] = {0};
	struct weft_tls_keys keys = {{secret}, 1};

	memcpy(secret, endpoint_of(caller)->contact.secret, WEFT_SECRET_SIZE);
	for (unsigned i = 0; port->named && i < port->key_count; i++)
		keys.at[keys.count++] = port->keys[i];
	int err = weft_tls_handshake(caller->tls, &keys);

	explicit_bzero(secret, sizeof(secret));
	if (err)
		return err == -EPROTO ? -EKEYREJECTED : err;
	caller->stage = SECURED;
	return WEFT_TCP_ADVANCED;
}

static int ask_user(struct caller *caller, bool by_name)
{
	struct weft_tcp_hello denial = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_DENIED);
	char ip[INET6_ADDRSTRLEN], name[NAME_SIZE] = "";

	if (caller->tls)
		weft_tls_peer_name(caller->tls, name, sizeof(name));
	int err =
		weft_admit(endpoint_of(caller),
			   &(struct weft_caller_info){"tcp", weft_inet_format_ip(&caller->from, ip),
						      name, .by_name = by_name});

	if (!err)
		return 0;
	denial.body[0] = WEFT_TCP_NOT_ADMITTED;
	say(caller, denial);
	return err;
}

static bool has_key(const struct weft_tcp_port *port, const uint8_t *key)
{
	bool found = false;

	for (unsigned i = 0; port->named && i < port->key_count; i++)
		found |= weft_secrets_equal(key, port->keys[i], WEFT_LISTEN_KEY_MAX);
	return found;
}

static int tell_address(struct caller *caller, const struct weft_tcp_hello *ask)
{
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_ADDRESS);
	struct weft_address address;
	int err = has_key(port_of(caller), ask->body)
			  ? ask_user(caller, true)
			  : deny(caller, "it does not have the key of this listener");

	if (err)
		return err;
	weft_address_encode(&endpoint_of(caller)->contact, &address);
	memcpy(hello.body, &address, sizeof(address));
	caller->stage = TOLD;
	return say(caller, hello) ? -ECONNRESET : WEFT_TCP_ADVANCED;
}

static int check_secret(const struct caller *caller, const struct weft_tcp_hello *hello)
{
	const struct weft_contact *own = &endpoint_of(caller)->contact;
	char unused;

	if (!weft_secrets_equal(hello->secret, own->secret, WEFT_SECRET_SIZE) ||
	    hello->identity == own->identity)
		return deny(caller, "it does not have the address's secret");
	/* It gave this connection up for one of ours, which may have come and gone since. */
	if (recv(caller->base.watch.fd, &unused, sizeof(unused), MSG_PEEK) >= 0 || errno != EAGAIN)
		return weft_fail_plain(-ECONNRESET, "it did not wait for the answer");
	return 0;
}

/* When both have dialled and asked to join, the lower identity's connection is the one. */
static bool takes_over(struct weft_peer *peer)
{
	if (peer->link->ops != &weft_tcp_ops || !weft_tcp_link_of(peer->link)->dial)
		return false;
	return !weft_tcp_dial_has_joined(weft_tcp_link_of(peer->link)->dial) ||
	       peer->contact.identity < peer->endpoint->contact.identity;
}

static int welcome(struct caller *caller, struct weft_peer *peer, const struct weft_tcp_hello *join)
{
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_WELCOME);

	if (getrandom(&hello.link_token, sizeof(hello.link_token), 0) < 0)
		return weft_fail_errno("getrandom");
	struct weft_tcp_link *link =
		peer->link ? weft_tcp_link_of(peer->link) : weft_tcp_link_create(tcp_of(caller));

	if (!link)
		return weft_fail_memory();
	if (!peer->link)
		weft_link_attach(&link->base, peer);
	link->token = hello.link_token;
	/* If this fails, so does the link's first read. */
	say(caller, hello);
	weft_tcp_link_start(link, take_connection(caller), join);
	return 0;
}

static int admit(struct caller *caller, const struct weft_tcp_hello *join)
{
	struct weft_peer *peer;
	int err = check_secret(caller, join);

	if (err || (caller->stage != TOLD && (err = ask_user(caller, false))) ||
	    (err = weft_peer_for_identity(endpoint_of(caller), join->identity, &peer)))
		return err;
	if (!peer->link || takes_over(peer))
		return welcome(caller, peer, join);
	answer(caller, WEFT_TCP_BUSY);
	return 0;
}

/* Every client has the secret, and may state any identity. Only the link's own has its token. */
static bool is_stripe_of(const struct weft_tcp_link *link, const struct caller *caller,
			 const struct weft_tcp_hello *hello)
{
	return link->base.stage == WEFT_LINK_UP && !link->dialled &&
	       !link->stream.tls == !caller->tls && link->token == hello->link_token;
}

static int add_stripe(struct caller *caller, const struct weft_tcp_hello *hello)
{
	struct weft_peer *peer = weft_peer_find(&endpoint_of(caller)->peers, hello->identity);
	int err = check_secret(caller, hello);

	if (err)
		return err;
	if (!peer || !peer->link || peer->link->ops != &weft_tcp_ops ||
	    !is_stripe_of(weft_tcp_link_of(peer->link), caller, hello)) {
		answer(caller, WEFT_TCP_BUSY);
		return 0;
	}
	answer(caller, WEFT_TCP_WELCOME);
	weft_tcp_link_add_stripe(weft_tcp_link_of(peer->link), hello->stripe,
				 take_connection(caller));
	return 0;
}

static int take_hello(struct caller *caller, const struct weft_tcp_hello *hello)
{
	if (hello->kind == WEFT_TCP_STARTTLS && caller->stage == GREETED)
		return start_tls(caller, hello->by_certificate);
	if (!caller->tls && weft_tcp_requires_tls(tcp_of(caller))) {
		answer(caller, WEFT_TCP_DENIED);
		return weft_tcp_fail_unencrypted();
	}
	if (!hello->identity)
		return weft_fail_plain(-EPROTO, "it states no identity");
	if (hello->kind == WEFT_TCP_JOIN)
		return admit(caller, hello);
	if (hello->kind == WEFT_TCP_ASK && caller->stage != TOLD)
		return tell_address(caller, hello);
	if (hello->kind == WEFT_TCP_STRIPE)
		return add_stripe(caller, hello);
	return weft_tcp_fail_foreign();
}

static int step(struct caller *caller)
{
	if (caller->stage == SECURING)
		return secure(caller);
	int err = weft_tcp_hello_take(connection_of(caller), &caller->inbox);

	return err ? err : take_hello(caller, &caller->inbox.hello);
}

static int hear(struct weft_caller *base)
{
	int err;

	while ((err = step(caller_of(base))) == WEFT_TCP_ADVANCED)
		base->advanced = true;
	if (!err)
		weft_tls_free(caller_of(base)->tls);
	return err;
}

/* So does a health check, a caller that wanted another endpoint, or one that has moved to shm. */
static bool left_quietly(const struct caller *caller, int err)
{
	if (caller->stage == TOLD)
		return err == -ECONNRESET || err == -ETIMEDOUT;
	return err == -ECONNRESET && caller->stage == GREETED &&
	       caller->inbox.got <= WEFT_TCP_PREAMBLE_SIZE;
}

/* Port scans come and go all day, so only refusals are warnings. */
static void log_refusal(const struct caller *caller, int err)
{
	char text[WEFT_INET_TEXT_SIZE];

	weft_inet_format(&caller->from, text);
	if (err == -EKEYREJECTED || err == -EPROTONOSUPPORT)
		weft_log_refusal(endpoint_of(caller), text, weft_error_text());
	else if (err != -ESHUTDOWN && !left_quietly(caller, err))
		weft_log(&tcp_of(caller)->reactor->scheduler.log, WEFT_LOG_INFO,
			 "dropped a connection from %s: %s", text, weft_error_text());
}

static void refuse(struct weft_caller *base, int err)
{
	struct caller *caller = caller_of(base);

	log_refusal(caller, err);
	/* Unread bytes would make the close a reset, for which a proxy may drop TLS's alert. */
	if (caller->tls) {
		char unread[WEFT_TLS_RECORD_MAX];

		recv(base->watch.fd, unread, sizeof(unread), 0);
	}
	weft_tls_free(caller->tls);
}

const struct weft_acceptor_ops weft_tcp_answering = {sizeof(struct caller), greet, hear, refuse};
