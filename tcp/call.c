#include "tcp/call.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "core/admit.h"

#define DELAYED_ACK (50 * WEFT_MS)

static struct weft_tcp_connection connection_of(const struct weft_tcp_call *call)
{
	return (struct weft_tcp_connection){call->watch.fd, call->tls};
}

static int await(struct weft_tcp_call *call, uint32_t events)
{
	int err = weft_watch_change(call->request->tcp->reactor, &call->watch, events);

	return err ? err : -EAGAIN;
}

/* Some proxies connect onwards only once the caller has spoken. */
static int send_preamble(struct weft_tcp_call *call)
{
	static const struct weft_tcp_hello hello = {WEFT_TCP_MAGIC, WEFT_TCP_VERSION};

	if (send(call->watch.fd, &hello, WEFT_TCP_PREAMBLE_SIZE, MSG_NOSIGNAL) < 0)
		return errno == EAGAIN ? await(call, POLLOUT) : weft_tcp_fail_socket(errno);
	call->stage = WEFT_TCP_CALL_UNGREETED;
	return await(call, POLLIN);
}

/* A failure is left for the next read to find, since the listener may have said why. */
static void say(struct weft_tcp_call *call, const struct weft_tcp_hello *hello)
{
	size_t sent = call->stage == WEFT_TCP_CALL_UNGREETED ? WEFT_TCP_PREAMBLE_SIZE : 0;

	weft_tcp_handshake_send(connection_of(call), (const char *)hello + sent,
				sizeof(*hello) - sent);
}

static int present(struct weft_tcp_call *call)
{
	const struct weft_tcp_request *request = call->request;
	struct weft_tcp_hello hello = weft_tcp_hello_of(request->tcp, request->kind);

	if (request->kind == WEFT_TCP_ASK) {
		memcpy(hello.body, request->key, sizeof(hello.body));
	} else {
		memcpy(hello.secret, request->key, sizeof(hello.secret));
		hello.link_token = request->link_token;
		hello.stripe = request->stripe;
	}
	say(call, &hello);
	explicit_bzero(&hello, sizeof(hello));
	call->stage = WEFT_TCP_CALL_PRESENTED;
	return WEFT_TCP_ADVANCED;
}

/* The greeting has no say, or whoever has the secret could pose as the listener by changing it. */
static bool checks_certificate(const struct weft_tcp_call *call)
{
	const struct weft_settings *settings = weft_tcp_settings(call->request->tcp);

	return weft_file_is_set(settings->tls_ca) &&
	       (call->request->host || weft_file_is_set(settings->tls_certificate));
}

static int fail_refused(const struct weft_tcp_call *call)
{
	return weft_fail_plain(-EKEYREJECTED,
			       call->request->kind == WEFT_TCP_ASK
				       ? "it refused the key: give the one that it listens with"
				       : "it refused the address's secret: get its address again");
}

/* Adds what an alert of the listener's must mean to OpenSSL's name for it. */
static int explain_alert(const struct weft_tcp_call *call, int err)
{
	if (err != -EKEYREJECTED || !call->tls || !weft_tls_was_refused(call->tls))
		return err;
	if (checks_certificate(call))
		return weft_fail(err,
				 "it refused our certificate (%s): its tls_client_ca must cover "
				 "our tls_certificate",
				 weft_error_text());
	return fail_refused(call);
}

static int secure(struct weft_tcp_call *call)
{
	int err = weft_tls_handshake(call->tls, &(struct weft_tls_keys){{call->request->key}, 1});

	return err ? explain_alert(call, err) : present(call);
}

static int check_offers(const struct weft_tcp_call *call)
{
	if (!(call->offers & WEFT_TCP_OFFERS_TLS))
		return weft_tcp_requires_tls(call->request->tcp)
			       ? weft_tcp_fail_unencrypted()
			       : weft_fail_plain(-EPROTONOSUPPORT,
						 "it offered TLS before, and now does not: check "
						 "what answers at that port");
	if (checks_certificate(call) && !(call->offers & WEFT_TCP_OFFERS_CERTIFICATE))
		return weft_fail_plain(-EKEYREJECTED, "it has no certificate for tls_ca to check: "
						      "give it tls_certificate, or unset tls_ca");
	if (!checks_certificate(call) && (call->offers & WEFT_TCP_DEMANDS_CERTIFICATE))
		return weft_fail_plain(-EKEYREJECTED,
				       "it demands a certificate: set tls_certificate and tls_ca");
	return 0;
}

static int start_tls(struct weft_tcp_call *call)
{
	struct weft_tcp *tcp = call->request->tcp;
	struct weft_tcp_hello hello = weft_tcp_hello_of(tcp, WEFT_TCP_STARTTLS);
	struct weft_inet far = weft_inet_of_peer(call->watch.fd);
	const char *host = call->request->host;
	char ip[INET6_ADDRSTRLEN];

	call->request->needs_tls = true;
	hello.by_certificate = checks_certificate(call);
	/* Even if it is bound to fail, so that the listener can log why. */
	say(call, &hello);
	call->stage = WEFT_TCP_CALL_SECURING;
	if (!host)
		host = weft_inet_format_ip(&far, ip);
	int err = check_offers(call);

	if (err || (err = weft_tcp_need_tls(tcp)) ||
	    (err = weft_tls_connect(tcp->tls, call->watch.fd, hello.by_certificate ? host : NULL,
				    &call->tls)))
		return err;
	err = secure(call);
	return err == -EAGAIN ? WEFT_TCP_ADVANCED : err;
}

/* A proxy on loopback may lead anywhere, so both ends must see one connection on one kernel. */
static bool stays_on_host(const struct weft_tcp_call *call, const struct weft_tcp_hello *greeting)
{
	struct weft_tcp_locality ours =
		weft_tcp_locality_of(call->request->tcp, call->watch.fd, true);

	return ours.boot_id && !memcmp(&ours, &greeting->locality, sizeof(ours));
}

static bool wants_tls(const struct weft_tcp_call *call, const struct weft_tcp_hello *greeting)
{
	const struct weft_tcp_request *request = call->request;

	if (request->needs_tls || weft_tcp_requires_tls(request->tcp) ||
	    greeting->version == WEFT_TCP_VERSION_TLS_ONLY)
		return true;
	return request->kind == WEFT_TCP_ASK && (call->offers & WEFT_TCP_OFFERS_TLS) &&
	       !stays_on_host(call, greeting);
}

static int check_identity(const struct weft_tcp_call *call)
{
	if (call->request->kind == WEFT_TCP_ASK ||
	    call->inbox.hello.identity == call->request->identity)
		return 0;
	return weft_fail_plain(-ENXIO, "another endpoint answers there: if the peer has restarted, "
				       "insert its new address");
}

static int take_greeting(struct weft_tcp_call *call)
{
	const struct weft_tcp_hello *greeting = &call->inbox.hello;
	const char *obstacle = weft_tcp_why_no_tls(call->request->tcp);
	int err = greeting->kind == WEFT_TCP_GREETING ? check_identity(call)
						      : weft_tcp_fail_foreign();

	if (err)
		return err;
	/* As at a port that is shut: the listener may come yet, or a balancer lead elsewhere. */
	if (call->request->kind == WEFT_TCP_ASK && (greeting->offers & WEFT_TCP_LACKS_LISTENER))
		return weft_fail_plain(-ECONNREFUSED, "the endpoint at that port has no listener: "
						      "it must call weft_endpoint_listen()");
	call->offers = greeting->offers;
	if (obstacle && greeting->version == WEFT_TCP_VERSION_TLS_ONLY) {
		say(call, &(struct weft_tcp_hello){0});
		return weft_fail(-EPROTONOSUPPORT, "it requires encryption, and %s", obstacle);
	}
	return !obstacle && wants_tls(call, greeting) ? start_tls(call) : present(call);
}

static int take_verdict(const struct weft_tcp_call *call)
{
	const struct weft_tcp_hello *verdict = &call->inbox.hello;
	bool asked = call->request->kind == WEFT_TCP_ASK;

	if (verdict->kind == WEFT_TCP_BUSY)
		return weft_fail_plain(-EBUSY, "it has another link to us, or is making one");
	if (verdict->kind == WEFT_TCP_DENIED && verdict->body[0] == WEFT_TCP_NOT_ADMITTED)
		return weft_fail_plain(-EKEYREJECTED, WEFT_NOT_ADMITTED);
	if (verdict->kind == WEFT_TCP_DENIED)
		return fail_refused(call);
	if (verdict->kind != (asked ? WEFT_TCP_ADDRESS : WEFT_TCP_WELCOME))
		return weft_tcp_fail_foreign();
	/* Anybody on the path could have written the greeting's. */
	return check_identity(call);
}

int weft_tcp_call_step(struct weft_tcp_call *call)
{
	if (call->stage == WEFT_TCP_CALL_CONNECTING)
		return send_preamble(call);
	if (call->stage == WEFT_TCP_CALL_SECURING)
		return secure(call);
	int err = weft_tcp_hello_take(connection_of(call), &call->inbox);

	if (err)
		return explain_alert(call, err);
	return call->stage == WEFT_TCP_CALL_PRESENTED ? take_verdict(call) : take_greeting(call);
}

static void reset(struct weft_tcp_call *call, struct weft_tcp_connection connection)
{
	*call = (struct weft_tcp_call){
		{.fd = connection.fd, .ready = call->watch.ready}, connection.tls, call->request};
}

int weft_tcp_call_start(struct weft_tcp_call *call, const struct weft_inet *inet)
{
	int fd = weft_tcp_socket_dial(inet);

	reset(call, (struct weft_tcp_connection){fd});
	if (fd < 0)
		return fd;
	call->inbox.awaits_greeting = true;
	weft_tcp_keep_alive(call->request->tcp, fd, UINT64_MAX);
	int err = send_preamble(call);

	return err == -EAGAIN ? 0 : err;
}

int weft_tcp_call_resume(struct weft_tcp_call *call, struct weft_tcp_connection connection,
			 uint64_t offers)
{
	reset(call, connection);
	call->offers = offers;
	int err = weft_watch_change(call->request->tcp->reactor, &call->watch, POLLIN);

	if (err)
		return err;
	call->stage = WEFT_TCP_CALL_PRESENTED;
	present(call);
	return 0;
}

int weft_tcp_call_check_accepted(const struct weft_tcp_call *call, struct weft_alarm *deadline)
{
	struct tcp_info info = {0};
	socklen_t size = sizeof(info);

	/* Without TCP_INFO: a socket has a peer once that has accepted. */
	if (getsockopt(call->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) &&
	    weft_inet_of_peer(call->watch.fd).port)
		return 0;
	if (info.tcpi_state != TCP_ESTABLISHED || info.tcpi_retransmits)
		return weft_fail_plain(-ETIMEDOUT, "no answer in time (WEFT_CONNECT_TIMEOUT): "
						   "check the host and its firewall");
	if (!info.tcpi_unacked)
		return 0;
	weft_alarm_start(&call->request->tcp->reactor->scheduler, deadline, DELAYED_ACK);
	return -EAGAIN;
}

struct weft_tcp_connection weft_tcp_call_take(struct weft_tcp_call *call)
{
	struct weft_tcp_connection connection = connection_of(call);

	weft_watch_stop(call->request->tcp->reactor, &call->watch);
	call->watch.fd = -1;
	call->tls = NULL;
	return connection;
}

/* The listener may have taken the connection for a link, and must not think that we died. */
static void say_goodbye(const struct weft_tcp_call *call)
{
	bool closing = call->request->tcp->transport.endpoint->closing;
	struct {
		struct weft_tcp_head head;
		uint8_t tail[8];
	} frame = {{.kind = WEFT_TCP_BYE, .imm = closing ? ESHUTDOWN : ECONNABORTED}, {[7] = 1}};

	weft_tcp_handshake_send(connection_of(call), &frame, sizeof(frame));
}

void weft_tcp_call_end(struct weft_tcp_call *call)
{
	if (call->watch.fd < 0)
		return;
	if (call->stage == WEFT_TCP_CALL_PRESENTED && call->request->kind == WEFT_TCP_JOIN)
		say_goodbye(call);
	struct weft_tcp_connection connection = weft_tcp_call_take(call);

	weft_tcp_connection_close(&connection);
}
