/*
 * Reaching a peer. Its addresses are tried in turn, each a little after the last and without
 * giving that one up, until one answers with the right identity.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/admit.h"
#include "tcp/link.h"

#define STAGGER (200 * WEFT_MS)
#define RETRY_FIRST (2 * WEFT_MS)
#define RETRY_MAX (200 * WEFT_MS)
#define EXTENSIONS_MAX 8

struct attempt {
	struct weft_watch watch; /* Its descriptor is negative unless the attempt is under way. */
	struct weft_tcp_dial *dial;
	struct weft_alarm deadline;
	struct weft_tcp_inbox inbox;
	bool presented; /* The secret or the key has been sent. */
};

struct weft_tcp_dial {
	struct weft_tcp_link *link;
	bool by_name;          /* It asks a listener for its address, and makes no link yet. */
	struct weft_name name; /* For a peer with an address, the key is its secret. */
	struct attempt attempts[WEFT_INET_LIST_MAX];
	size_t started;
	struct weft_alarm pace;
	uint64_t retry_delay;
	uint64_t give_up_at;
	unsigned extensions;
	bool worth_retrying;
	int status;
};

static struct weft_scheduler *scheduler_of(const struct weft_tcp_dial *dial)
{
	return &dial->link->tcp->reactor->scheduler;
}

static uint64_t patience(const struct weft_tcp_dial *dial)
{
	return weft_tcp_settings(dial->link->tcp)->connect_timeout_ns;
}

static const struct weft_inet *inet_of(const struct attempt *attempt)
{
	return &attempt->dial->name.inets.at[attempt - attempt->dial->attempts];
}

/* The listener may have taken the connection for a link, and must not think that we died. */
static void say_goodbye(const struct attempt *attempt)
{
	bool closing = attempt->dial->link->tcp->transport.endpoint->closing;
	struct {
		struct weft_tcp_head head;
		uint8_t tail[8];
	} frame = {{.kind = WEFT_TCP_BYE, .imm = closing ? ESHUTDOWN : ECONNABORTED}, {[7] = 1}};

	send(attempt->watch.fd, &frame, sizeof(frame), MSG_NOSIGNAL);
}

static void abandon(struct attempt *attempt)
{
	if (attempt->watch.fd >= 0 && attempt->presented && !attempt->dial->by_name)
		say_goodbye(attempt);
	weft_alarm_stop(scheduler_of(attempt->dial), &attempt->deadline);
	weft_watch_close_socket(attempt->dial->link->tcp->reactor, &attempt->watch);
}

static void abandon_others(struct weft_tcp_dial *dial, const struct attempt *kept)
{
	for (size_t i = 0; i < dial->name.inets.count; i++)
		if (&dial->attempts[i] != kept)
			abandon(&dial->attempts[i]);
	dial->started = dial->name.inets.count;
	weft_alarm_stop(scheduler_of(dial), &dial->pace);
}

void weft_tcp_dial_stop(struct weft_tcp_link *link)
{
	if (!link->dial)
		return;
	abandon_others(link->dial, NULL);
	explicit_bzero(link->dial->name.key, sizeof(link->dial->name.key));
	free(link->dial);
	link->dial = NULL;
}

bool weft_tcp_dial_has_joined(const struct weft_tcp_dial *dial)
{
	for (size_t i = 0; i < dial->started; i++)
		if (dial->attempts[i].watch.fd >= 0 && dial->attempts[i].presented)
			return true;
	return false;
}

/* An attempt has ended. Starts the next, or another round, or gives up; that frees @dial. */
static void move_on(struct weft_tcp_dial *dial)
{
	struct weft_scheduler *scheduler = scheduler_of(dial);
	uint64_t now = scheduler->now(scheduler);

	if (dial->started < dial->name.inets.count) {
		weft_alarm_start(scheduler, &dial->pace, 0);
		return;
	}
	for (size_t i = 0; i < dial->started; i++)
		if (dial->attempts[i].watch.fd >= 0)
			return;
	if (!dial->worth_retrying || now >= dial->give_up_at) {
		weft_link_end(&dial->link->base, WEFT_LINK_CLOSED, dial->status);
		return;
	}
	dial->started = 0;
	dial->worth_retrying = dial->by_name;
	weft_alarm_start(scheduler, &dial->pace,
			 weft_min(dial->retry_delay, dial->give_up_at - now));
	dial->retry_delay = weft_min(2 * dial->retry_delay, RETRY_MAX);
}

static void note(const struct attempt *attempt, const char *what)
{
	char text[WEFT_INET_TEXT_SIZE];

	weft_peer_note(attempt->dial->link->base.peer, "tcp %s: %s",
		       weft_inet_format(inet_of(attempt), text), what);
}

static void fail(struct attempt *attempt, int err)
{
	struct weft_tcp_dial *dial = attempt->dial;

	/* BUSY means that it is dialling us too, which is worth noting only if it lasts. */
	if (err != -EBUSY || dial->extensions)
		note(attempt, weft_error_text());
	if (err == -EKEYREJECTED || err == -EPROTONOSUPPORT) {
		dial->status = err;
		dial->worth_retrying = false;
	} else if (weft_is_shortage(err)) {
		weft_listener_note_shortage(&dial->link->tcp->listener, err);
		dial->worth_retrying = true;
	} else if (err == -EBUSY || (err == -ECONNRESET && attempt->presented)) {
		/* It lives: it is dialling us, or dropped us while we made no progress. */
		uint64_t now = scheduler_of(dial)->now(scheduler_of(dial));

		dial->worth_retrying = true;
		if (now >= dial->give_up_at && dial->extensions++ < EXTENSIONS_MAX)
			dial->give_up_at = now + patience(dial);
	}
	abandon(attempt);
	move_on(dial);
}

static int take_greeting(struct attempt *attempt)
{
	struct weft_tcp_dial *dial = attempt->dial;
	struct weft_tcp_hello hello =
		weft_tcp_hello_of(dial->link->tcp, dial->by_name ? WEFT_TCP_ASK : WEFT_TCP_JOIN);

	if (attempt->inbox.hello.kind != WEFT_TCP_GREETING)
		return weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
	if (!dial->by_name &&
	    attempt->inbox.hello.identity != dial->link->base.peer->contact.identity)
		return weft_fail_plain(-ENXIO, "another endpoint answers there");
	abandon_others(dial, attempt);
	attempt->presented = true;
	weft_alarm_start(scheduler_of(dial), &attempt->deadline, patience(dial));
	memcpy(hello.body, dial->name.key, dial->by_name ? sizeof(hello.body) : WEFT_SECRET_SIZE);
	return weft_tcp_hello_send(attempt->watch.fd, hello);
}

/* The core dials again with the peer's address, at the IP address that has just worked. */
static int take_address(struct attempt *attempt)
{
	struct weft_address address;
	struct weft_contact contact;

	memcpy(&address, attempt->inbox.hello.body, sizeof(address));
	int err = weft_address_decode(&address, &contact);

	if (err)
		return err;
	weft_inet_list_store(&(struct weft_inet_list){1, {*inet_of(attempt)}}, &contact);
	weft_link_identified(&attempt->dial->link->base, &contact);
	return 0;
}

/* On success the dial is gone. */
static int take_verdict(struct attempt *attempt)
{
	struct weft_tcp_hello verdict = attempt->inbox.hello;
	struct weft_tcp_link *link = attempt->dial->link;
	bool by_name = attempt->dial->by_name;
	int fd = attempt->watch.fd;

	if (verdict.kind == WEFT_TCP_BUSY)
		return weft_fail_plain(-EBUSY, "it has another link to us");
	if (verdict.kind == WEFT_TCP_DENIED && verdict.body[0] == WEFT_TCP_NOT_ADMITTED)
		return weft_fail_plain(-EKEYREJECTED, WEFT_NOT_ADMITTED);
	if (verdict.kind == WEFT_TCP_DENIED)
		return weft_fail(-EKEYREJECTED, "it refused the %s",
				 by_name ? "key" : "address's secret");
	if (verdict.kind != (by_name ? WEFT_TCP_ADDRESS : WEFT_TCP_WELCOME))
		return weft_fail_plain(-EPROTO, "it does not speak weft's protocol");
	if (by_name)
		return take_address(attempt);
	weft_watch_stop(link->tcp->reactor, &attempt->watch);
	attempt->watch.fd = -1;
	weft_tcp_link_start(link, (struct weft_tcp_connection){fd}, &verdict);
	return 0;
}

/* Returns false if nothing has come. Otherwise the dial may be gone. */
static bool step(struct attempt *attempt)
{
	int err = weft_tcp_hello_take(attempt->watch.fd, &attempt->inbox);

	if (err == -EAGAIN)
		return false;
	/* So that the other side can report the mismatch too. */
	if (err == -EPROTONOSUPPORT)
		weft_tcp_hello_send(attempt->watch.fd, (struct weft_tcp_hello){0});
	if (!err)
		err = attempt->presented ? take_verdict(attempt) : take_greeting(attempt);
	if (err)
		fail(attempt, err);
	return true;
}

static void ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	step(weft_container_of(watch, struct attempt, watch));
}

static void time_out(struct weft_alarm *alarm)
{
	struct attempt *attempt = weft_container_of(alarm, struct attempt, deadline);

	if (step(attempt))
		return;
	bool connected = weft_inet_of_peer(attempt->watch.fd).port &&
			 !weft_tcp_unacknowledged(attempt->watch.fd);

	/* Its kernel has answered, so it is only busy or stopped. Keep-alive detects a death. */
	if (connected && !attempt->dial->by_name) {
		note(attempt, "it accepted, and was slow to answer");
		return;
	}
	fail(attempt, weft_fail(-ETIMEDOUT, "%s (WEFT_CONNECT_TIMEOUT)",
				connected ? "it accepted, and did not answer in time"
					  : "no answer in time"));
}

static void start_next(struct weft_alarm *alarm)
{
	struct weft_tcp_dial *dial = weft_container_of(alarm, struct weft_tcp_dial, pace);
	struct attempt *attempt = &dial->attempts[dial->started++];
	struct weft_tcp *tcp = dial->link->tcp;
	int fd = weft_tcp_socket_dial(inet_of(attempt));

	attempt->presented = false;
	attempt->inbox.got = 0;
	attempt->watch = (struct weft_watch){.fd = fd, .events = POLLIN, .ready = ready};
	int err = fd < 0 ? fd : weft_watch_start(tcp->reactor, &attempt->watch);

	if (err) {
		fail(attempt, err);
		return;
	}
	weft_tcp_keep_alive(tcp, fd, UINT64_MAX);
	weft_alarm_start(scheduler_of(dial), &attempt->deadline, patience(dial));
	if (dial->started < dial->name.inets.count)
		weft_alarm_start(scheduler_of(dial), &dial->pace, STAGGER);
}

int weft_tcp_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_scheduler *scheduler = transport->endpoint->scheduler;
	struct weft_name name = {.inets = weft_inet_list_load(&peer->contact)};
	bool by_name = peer->contact.flags & WEFT_CONTACT_NAMED;

	memcpy(name.key, peer->contact.secret, sizeof(peer->contact.secret));
	if (by_name)
		name = *peer->contact.name;
	if (!name.inets.count)
		return weft_fail(-EHOSTUNREACH, "the peer has not opened this transport");
	struct weft_tcp_dial *dial = malloc(sizeof(*dial));
	struct weft_tcp_link *link = dial ? weft_tcp_link_create(weft_tcp_of(transport)) : NULL;

	if (!link) {
		free(dial);
		return weft_fail_memory();
	}
	*dial = (struct weft_tcp_dial){.link = link,
				       .by_name = by_name,
				       .name = name,
				       .pace.fire = start_next,
				       .retry_delay = RETRY_FIRST,
				       .worth_retrying = by_name,
				       .status = -EHOSTUNREACH};
	for (size_t i = 0; i < WEFT_INET_LIST_MAX; i++)
		dial->attempts[i] =
			(struct attempt){.watch.fd = -1, .dial = dial, .deadline.fire = time_out};
	dial->give_up_at = scheduler->now(scheduler) + patience(dial);
	link->dial = dial;
	weft_link_attach(&link->base, peer);
	start_next(&dial->pace);
	return 0;
}
