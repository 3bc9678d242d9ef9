/*
 * Reaching a peer. Its addresses are tried in turn, each a little after the last and without
 * giving that one up, until one answers with the right identity.
 */
#include <stdlib.h>

#include "tcp/call.h"

#define STAGGER (200 * WEFT_MS)
#define RETRY_FIRST (2 * WEFT_MS)
#define RETRY_MAX (200 * WEFT_MS)
#define EXTENSIONS_MAX 8
/* How often a load balancer may lead elsewhere, when a name's own endpoint is wanted again. */
#define MISSES_MAX 200

struct attempt {
	struct weft_tcp_call call;
	struct weft_tcp_dial *dial;
	struct weft_alarm deadline;
};

struct weft_tcp_dial {
	struct weft_tcp_link *link;
	bool by_name; /* It asks a listener for its address, and makes no link yet. */
	struct weft_name name;
	struct weft_tcp_request request;
	struct attempt attempts[WEFT_INET_LIST_MAX];
	size_t started;
	struct weft_alarm pace;
	uint64_t retry_delay;
	uint64_t give_up_at;
	unsigned extensions, misses;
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

static bool is_under_way(const struct attempt *attempt)
{
	return attempt->call.watch.fd >= 0;
}

static void abandon(struct attempt *attempt)
{
	weft_alarm_stop(scheduler_of(attempt->dial), &attempt->deadline);
	weft_tcp_call_end(&attempt->call);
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
	explicit_bzero(link->dial->request.key, sizeof(link->dial->request.key));
	free(link->dial);
	link->dial = NULL;
}

bool weft_tcp_dial_has_joined(const struct weft_tcp_dial *dial)
{
	for (size_t i = 0; i < dial->started; i++)
		if (is_under_way(&dial->attempts[i]) &&
		    dial->attempts[i].call.stage == WEFT_TCP_CALL_PRESENTED)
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
		if (is_under_way(&dial->attempts[i]))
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
	bool greeted = attempt->call.stage > WEFT_TCP_CALL_UNGREETED;

	/* BUSY means that it is dialling us too, which is worth noting only if it lasts. */
	if (err != -EBUSY || dial->extensions)
		note(attempt, weft_error_text());
	if (err == -EKEYREJECTED || err == -EPROTONOSUPPORT) {
		dial->status = err;
		dial->worth_retrying = false;
	} else if (weft_is_shortage(err)) {
		weft_listener_note_shortage(&dial->link->tcp->listener, err);
		dial->worth_retrying = true;
	} else if (err == -EBUSY || (err == -ECONNRESET && greeted)) {
		/* It lives: it is dialling us, or dropped us while we made no progress. */
		uint64_t now = scheduler_of(dial)->now(scheduler_of(dial));

		dial->worth_retrying = true;
		if (now >= dial->give_up_at && dial->extensions++ < EXTENSIONS_MAX)
			dial->give_up_at = now + patience(dial);
	} else if (!dial->by_name && dial->request.host && (err == -ENXIO || err == -ECONNRESET)) {
		dial->worth_retrying = dial->misses++ < MISSES_MAX;
		dial->retry_delay = RETRY_FIRST;
	}
	abandon(attempt);
	move_on(dial);
}

/* The core connects again with the peer's address, at the IP address that has just worked. */
static int take_address(struct attempt *attempt)
{
	struct weft_link *link = &attempt->dial->link->base;
	struct weft_address address;
	struct weft_contact contact;

	memcpy(&address, attempt->call.inbox.hello.body, sizeof(address));
	int err = weft_address_decode(&address, &contact);

	if (err)
		return err;
	bool park = (attempt->call.offers & WEFT_TCP_OFFERS_JOIN_AFTER_ASK) &&
		    contact.identity != link->peer->endpoint->contact.identity;

	if ((err = weft_tcp_origin_keep(link->peer, &attempt->call, park)))
		return err;
	weft_inet_list_store(&(struct weft_inet_list){1, {*inet_of(attempt)}}, &contact);
	weft_link_identified(link, &contact);
	return 0;
}

static void take_welcome(struct attempt *attempt)
{
	struct weft_tcp_hello welcome = attempt->call.inbox.hello;
	struct weft_tcp_link *link = attempt->dial->link;

	if (attempt->dial->request.host && !(attempt->call.offers & WEFT_TCP_OFFERS_TLS) &&
	    !weft_tcp_why_no_tls(link->tcp))
		note(attempt, "not encrypted, since it does not offer TLS");
	link->dialled = true;
	link->token = welcome.link_token;
	weft_tcp_link_start(link, weft_tcp_call_take(&attempt->call), &welcome);
}

/* Returns false if nothing has come. Otherwise the dial may be gone. */
static bool step(struct attempt *attempt)
{
	struct weft_tcp_dial *dial = attempt->dial;
	int err = weft_tcp_call_step(&attempt->call);

	if (err == -EAGAIN)
		return false;
	if (err == WEFT_TCP_ADVANCED) {
		abandon_others(dial, attempt);
		weft_alarm_start(scheduler_of(dial), &attempt->deadline, patience(dial));
	} else if (!err && !dial->by_name) {
		take_welcome(attempt);
	} else if (err || (err = take_address(attempt))) {
		fail(attempt, err);
	}
	return true;
}

static void ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	step(weft_container_of(watch, struct attempt, call.watch));
}

static void time_out(struct weft_alarm *alarm)
{
	struct attempt *attempt = weft_container_of(alarm, struct attempt, deadline);

	if (step(attempt))
		return;
	int err = weft_tcp_call_check_accepted(&attempt->call, alarm);

	if (err != -ETIMEDOUT && attempt->dial->by_name)
		err = weft_fail_plain(
			-ETIMEDOUT,
			"it accepted, and did not answer in time (WEFT_CONNECT_TIMEOUT)");
	if (err == -ETIMEDOUT)
		fail(attempt, err);
	/* Its kernel has answered, so it is only busy or stopped. Keep-alive detects a death. */
	else if (!err)
		note(attempt, "it accepted, and was slow to answer");
}

static void start_next(struct weft_alarm *alarm)
{
	struct weft_tcp_dial *dial = weft_container_of(alarm, struct weft_tcp_dial, pace);
	struct attempt *attempt = &dial->attempts[dial->started++];
	int err = weft_tcp_origin_resume(dial->link->base.peer, &attempt->call);

	if (err == -ENOENT)
		err = weft_tcp_call_start(&attempt->call, inet_of(attempt));
	if (err) {
		fail(attempt, err);
		return;
	}
	weft_alarm_start(scheduler_of(dial), &attempt->deadline, patience(dial));
	if (dial->started < dial->name.inets.count)
		weft_alarm_start(scheduler_of(dial), &dial->pace, STAGGER);
}

int weft_tcp_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_scheduler *scheduler = transport->endpoint->scheduler;
	struct weft_name name = {.inets = weft_inet_list_load(&peer->contact)};
	bool by_name = peer->contact.flags & WEFT_CONTACT_NAMED;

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
	dial->request = by_name ? weft_tcp_request_by_name(link->tcp, &dial->name)
				: weft_tcp_request_for(link->tcp, peer);
	for (size_t i = 0; i < WEFT_INET_LIST_MAX; i++)
		dial->attempts[i] =
			(struct attempt){{{.fd = -1, .ready = ready}, .request = &dial->request},
					 dial,
					 {.fire = time_out}};
	dial->give_up_at = scheduler->now(scheduler) + patience(dial);
	link->dial = dial;
	weft_link_attach(&link->base, peer);
	start_next(&dial->pace);
	return 0;
}
