/* Answering a caller, and deciding whether it gets in. */
#include <sys/socket.h>

#include "core/admit.h"
#include "tcp/link.h"
#include "tcp/port.h"

struct caller {
	struct weft_caller base;
	struct weft_tcp_inbox inbox;
};

static struct weft_tcp *tcp_of(const struct weft_caller *caller)
{
	return weft_container_of(caller->socket->listener, struct weft_tcp, listener);
}

/* Health checks and port scans come and go all day, so only refusals are warnings. */
static void log_refusal(struct weft_caller *caller, int err)
{
	struct weft_inet from = weft_inet_of_peer(caller->watch.fd);
	struct weft_tcp *tcp = tcp_of(caller);
	char text[WEFT_INET_TEXT_SIZE];

	weft_inet_format(&from, text);
	if (err == -EKEYREJECTED || err == -EPROTONOSUPPORT)
		weft_log_refusal(tcp->transport.endpoint, text, weft_error_text());
	else if (err != -ESHUTDOWN)
		weft_log(&tcp->reactor->scheduler.log, WEFT_LOG_INFO,
			 "dropped a connection from %s: %s", text, weft_error_text());
}

static int answer(struct weft_caller *caller, enum weft_tcp_hello_kind kind)
{
	return weft_tcp_hello_send(caller->watch.fd, weft_tcp_hello_of(tcp_of(caller), kind));
}

static int greet(struct weft_caller *caller)
{
	return answer(caller, WEFT_TCP_GREETING);
}

static int deny(struct weft_caller *caller, const char *why)
{
	answer(caller, WEFT_TCP_DENIED);
	return weft_fail_plain(-EKEYREJECTED, why);
}

static int ask_user(struct weft_caller *caller)
{
	struct weft_tcp_hello denial = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_DENIED);
	struct weft_inet from = weft_inet_of_peer(caller->watch.fd);
	char ip[INET6_ADDRSTRLEN];

	if (!from.port)
		return weft_fail_plain(-ECONNRESET, "it closed the connection");
	int err = weft_admit(tcp_of(caller)->transport.endpoint,
			     &(struct weft_caller_info){"tcp", weft_inet_format_ip(&from, ip)});

	if (!err)
		return 0;
	denial.body[0] = WEFT_TCP_NOT_ADMITTED;
	weft_tcp_hello_send(caller->watch.fd, denial);
	return err;
}

static int tell_address(struct weft_caller *caller, const struct weft_tcp_hello *ask)
{
	struct weft_tcp_port *port = weft_container_of(caller->socket, struct weft_tcp_port, base);
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp_of(caller), WEFT_TCP_ADDRESS);
	struct weft_address address;

	if (!port->named || !weft_secrets_equal(ask->body, port->keys[0], WEFT_LISTEN_KEY_MAX))
		return deny(caller, "it does not have the key");
	int err = ask_user(caller);

	if (err)
		return err;
	weft_address_encode(&tcp_of(caller)->transport.endpoint->contact, &address);
	memcpy(hello.body, &address, sizeof(address));
	return weft_tcp_hello_send(caller->watch.fd, hello);
}

/* When both have dialled and asked to join, the lower identity's connection is the one. */
static bool takes_over(struct weft_peer *peer)
{
	if (peer->link->ops != &weft_tcp_ops || !weft_tcp_link_of(peer->link)->dial)
		return false;
	return !weft_tcp_dial_has_joined(weft_tcp_link_of(peer->link)->dial) ||
	       peer->contact.identity < peer->endpoint->contact.identity;
}

static int admit(struct weft_caller *caller, struct weft_tcp_hello hello)
{
	struct weft_tcp *tcp = tcp_of(caller);
	struct weft_endpoint *endpoint = tcp->transport.endpoint;
	struct weft_peer *peer;
	char unused;

	if (!weft_secrets_equal(hello.body, endpoint->contact.secret, WEFT_SECRET_SIZE) ||
	    hello.identity == endpoint->contact.identity)
		return deny(caller, "it does not have the address's secret");
	/* It gave this connection up for one of ours, which may have come and gone since. */
	if (recv(caller->watch.fd, &unused, sizeof(unused), MSG_PEEK) >= 0 || errno != EAGAIN)
		return weft_fail_plain(-ECONNRESET, "it did not wait for the answer");
	int err = ask_user(caller);

	if (err || (err = weft_peer_for_identity(endpoint, hello.identity, &peer)))
		return err;
	if (peer->link && !takes_over(peer)) {
		answer(caller, WEFT_TCP_BUSY);
		return 0;
	}
	struct weft_tcp_link *link =
		peer->link ? weft_tcp_link_of(peer->link) : weft_tcp_link_create(tcp);

	if (!link)
		return weft_fail_memory();
	if (!peer->link)
		weft_link_attach(&link->base, peer);
	/* If this fails, so does the link's first read. */
	answer(caller, WEFT_TCP_WELCOME);
	weft_tcp_link_start(link, (struct weft_tcp_connection){weft_caller_take_socket(caller)},
			    &hello);
	return 0;
}

static int hear(struct weft_caller *caller)
{
	struct weft_tcp_inbox *inbox = &weft_container_of(caller, struct caller, base)->inbox;
	int err = weft_tcp_hello_take(caller->watch.fd, inbox);

	if (err)
		return err;
	if (inbox->hello.kind == WEFT_TCP_JOIN)
		return admit(caller, inbox->hello);
	if (inbox->hello.kind == WEFT_TCP_ASK)
		return tell_address(caller, &inbox->hello);
	return weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
}

const struct weft_listener_ops weft_tcp_answering = {sizeof(struct caller), greet, hear,
						     log_refusal};
