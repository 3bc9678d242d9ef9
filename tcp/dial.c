/*
 * Reaching a peer. Its addresses are tried in turn, each a little after the last and without
 * giving that one up, until one answers with the right identity.
 */
#include <stdlib.h>

#include "tcp/call.h"
#include "tcp/name_watch.h"

#define STAGGER (200 * WEFT_MS)
#define STAGGER_MIN (10 * WEFT_MS)
#define RETRY_FIRST (2 * WEFT_MS)
#define RETRY_MAX (200 * WEFT_MS)
#define EXTENSIONS_MAX 8
/* How often a load balancer may lead elsewhere, when a name's own endpoint is wanted again. */
#define MISSES_MAX 200

struct attempt {
	struct weft_tcp_call call;
	struct weft_tcp_dial *dial;
	struct weft_alarm deadline;
	struct weft_list link;
	struct weft_inet inet;
	bool due; /* It has yet to be started in this round. */
};

struct weft_tcp_dial {
	struct weft_tcp_link *link;
	bool by_name; /* It asks a listener for its address, and makes no link yet. */
	struct weft_name name;
	struct weft_tcp_request request;
	struct weft_name_watch watch;
	bool looked_up;            /* The resolver has answered, if only with an error. */
	struct weft_list attempts; /* One for each address. */
	struct attempt *leader;    /* It has been greeted, and the others wait for its outcome. */
	uint64_t stagger;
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

static bool is_under_way(const struct attempt *attempt)
{
	return attempt->call.watch.fd >= 0;
}

static void abandon(struct attempt *attempt)
{
	weft_alarm_stop(scheduler_of(attempt->dial), &attempt->deadline);
	weft_tcp_call_end(&attempt->call);
}

/* The addresses of a name may lead to different endpoints, so those stay due. */
static void take_lead(struct attempt *leader)
{
	struct weft_tcp_dial *dial = leader->dial;

	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link) {
		if (attempt == leader)
			continue;
		attempt->due = dial->by_name && (attempt->due || is_under_way(attempt));
		abandon(attempt);
	}
	dial->leader = leader;
	weft_alarm_stop(scheduler_of(dial), &dial->pace);
}

static void free_dial(struct weft_tcp_dial *dial)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		free(attempt);
	explicit_bzero(dial->name.key, sizeof(dial->name.key));
	explicit_bzero(dial->request.key, sizeof(dial->request.key));
	free(dial);
}

void weft_tcp_dial_stop(struct weft_tcp_link *link)
{
	struct weft_tcp_dial *dial = link->dial;

	if (!dial)
		return;
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		abandon(attempt);
	weft_name_watch_stop(&dial->watch);
	weft_alarm_stop(scheduler_of(dial), &dial->pace);
	free_dial(dial);
	link->dial = NULL;
}

bool weft_tcp_dial_has_joined(const struct weft_tcp_dial *dial)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		if (is_under_way(attempt) && attempt->call.stage == WEFT_TCP_CALL_PRESENTED)
			return true;
	return false;
}

struct weft_inet weft_tcp_dial_accepted_at(const struct weft_tcp_dial *dial)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		if (is_under_way(attempt) && weft_inet_of_peer(attempt->call.watch.fd).port)
			return attempt->inet;
	return (struct weft_inet){0};
}

static struct attempt *first_due(const struct weft_tcp_dial *dial)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		if (attempt->due)
			return attempt;
	return NULL;
}

static bool any_is_under_way(const struct weft_tcp_dial *dial)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		if (is_under_way(attempt))
			return true;
	return false;
}

static void give_up(struct weft_tcp_dial *dial)
{
	if (dial->watch.scheduler && !dial->looked_up) {
		/* It was the program that took long, and the answer is next in this turn. */
		if (weft_lookup_has_answer(&dial->watch.lookup))
			return;
		weft_peer_note(dial->link->base.peer,
			       "tcp: cannot look up \"%s\": no answer in time "
			       "(WEFT_CONNECT_TIMEOUT): check DNS",
			       dial->name.host);
	}
	weft_name_watch_stop(&dial->watch);
	weft_link_end(&dial->link->base, WEFT_LINK_CLOSED, dial->status);
}

/* Starts the next attempt, or another round, or gives up; that frees @dial. */
static void move_on(struct weft_tcp_dial *dial)
{
	struct weft_scheduler *scheduler = scheduler_of(dial);
	uint64_t now = scheduler->now(scheduler);
	bool retries = dial->worth_retrying && now < dial->give_up_at;

	if (first_due(dial)) {
		weft_alarm_start(scheduler, &dial->pace, 0);
		return;
	}
	/* A name's listener may come up at one address while another stays silent. */
	if (any_is_under_way(dial) && !(retries && dial->by_name))
		return;
	if (!retries) {
		give_up(dial);
		return;
	}
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		attempt->due = !is_under_way(attempt);
	dial->worth_retrying = dial->by_name;
	weft_alarm_start(scheduler, &dial->pace,
			 weft_min(dial->retry_delay, dial->give_up_at - now));
	dial->retry_delay = weft_min(2 * dial->retry_delay, RETRY_MAX);
}

static void note(const struct attempt *attempt, const char *what)
{
	char text[WEFT_INET_TEXT_SIZE];

	weft_peer_note(attempt->dial->link->base.peer, "tcp %s: %s",
		       weft_inet_format(&attempt->inet, text), what);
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
		weft_acceptor_note_shortage(&dial->link->tcp->acceptor, err);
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
	/* A listener's refusal is final, whichever other addresses its name has. */
	if (dial->leader && err == dial->status && err != -EHOSTUNREACH) {
		give_up(dial);
		return;
	}
	dial->leader = NULL;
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

	if ((err = weft_tcp_origin_keep(link->peer, &attempt->call, attempt->inet.zone, park)))
		return err;
	weft_inet_list_store(&(struct weft_inet_list){1, {attempt->inet}}, &contact);
	weft_link_identified(link, &contact);
	return 0;
}

static void take_welcome(struct attempt *attempt)
{
	struct weft_tcp_hello welcome = attempt->call.inbox.hello;
	struct weft_tcp_link *link = attempt->dial->link;

	if (attempt->dial->request.host && !(attempt->call.offers & WEFT_TCP_OFFERS_TLS) &&
	    !weft_tcp_why_no_tls(link->tcp))
		note(attempt, "not encrypted, since it does not offer TLS (encryption=required "
			      "refuses such a peer)");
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
		take_lead(attempt);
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
			"it accepted, and did not answer in time (WEFT_CONNECT_TIMEOUT): it is "
			"stopped, makes no progress, or is not weft");
	if (err == -ETIMEDOUT)
		fail(attempt, err);
	/* Its kernel has answered, so it is only busy or stopped. Keep-alive detects a death. */
	else if (!err)
		note(attempt,
		     "it accepted, and was slow to answer: it is stopped, or makes no progress");
}

static void start_next(struct weft_alarm *alarm)
{
	struct weft_tcp_dial *dial = weft_container_of(alarm, struct weft_tcp_dial, pace);
	struct attempt *attempt = first_due(dial);

	if (!attempt) {
		move_on(dial);
		return;
	}
	attempt->due = false;
	int err = weft_tcp_origin_resume(dial->link->base.peer, &attempt->call);

	if (err == -ENOENT)
		err = weft_tcp_call_start(&attempt->call, &attempt->inet);
	if (err) {
		fail(attempt, err);
		return;
	}
	weft_alarm_start(scheduler_of(dial), &attempt->deadline, patience(dial));
	if (dial->by_name || first_due(dial))
		weft_alarm_start(scheduler_of(dial), &dial->pace, dial->stagger);
}

static int add_attempt(struct weft_tcp_dial *dial, const struct weft_inet *inet)
{
	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link)
		if (weft_inet_equal(&attempt->inet, inet))
			return 0;
	struct attempt *attempt = malloc(sizeof(*attempt));

	if (!attempt)
		return weft_fail_memory();
	*attempt = (struct attempt){.call = {{.fd = -1, .ready = ready}, .request = &dial->request},
				    .dial = dial,
				    .deadline.fire = time_out,
				    .inet = *inet,
				    .due = true};
	weft_list_append(&dial->attempts, &attempt->link);
	return 0;
}

static bool is_among(const struct weft_inet *inet, struct weft_inet_array inets)
{
	for (size_t i = 0; i < inets.count; i++)
		if (weft_inet_equal(&inets.at[i], inet))
			return true;
	return false;
}

/* Those that the name has lost are dropped, once they have failed. */
static int set_addresses(struct weft_tcp_dial *dial, struct weft_inet_array inets)
{
	int err = 0;

	weft_list_each_entry (struct attempt, attempt, &dial->attempts, link) {
		if (is_under_way(attempt) || is_among(&attempt->inet, inets))
			continue;
		weft_list_unlink(&attempt->link);
		free(attempt);
	}
	for (size_t i = 0; i < inets.count && !err; i++)
		err = add_attempt(dial, &inets.at[i]);
	return err;
}

/* A lookup that fails leaves the addresses of the last one. */
static void take_answer(struct weft_name_watch *watch, struct weft_inet_array found)
{
	struct weft_tcp_dial *dial = weft_container_of(watch, struct weft_tcp_dial, watch);

	dial->looked_up = true;
	if (!found.count || set_addresses(dial, found))
		weft_peer_note(dial->link->base.peer, "tcp: %s", weft_error_text());
	/* However many there are, all should be started within the timeout. */
	if (found.count)
		dial->stagger =
			weft_max(weft_min(patience(dial) / found.count, STAGGER), STAGGER_MIN);
	if (scheduler_of(dial)->now(scheduler_of(dial)) >= dial->give_up_at)
		weft_name_watch_stop(watch);
	if (!dial->leader)
		move_on(dial);
}

static struct weft_tcp_dial *create_dial(const struct weft_name *name, bool by_name)
{
	struct weft_tcp_dial *dial = malloc(sizeof(*dial));

	if (!dial)
		return NULL;
	*dial = (struct weft_tcp_dial){.by_name = by_name,
				       .name = *name,
				       .watch.answered = take_answer,
				       .stagger = STAGGER,
				       .pace.fire = start_next,
				       .retry_delay = RETRY_FIRST,
				       .worth_retrying = by_name,
				       .status = -EHOSTUNREACH};
	weft_list_init(&dial->attempts);
	if (!set_addresses(dial, (struct weft_inet_array){name->inets.count, dial->name.inets.at}))
		return dial;
	free_dial(dial);
	return NULL;
}

int weft_tcp_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_scheduler *scheduler = transport->endpoint->scheduler;
	struct weft_name known = {.inets = weft_inet_list_load(&peer->contact)};
	bool by_name = peer->contact.flags & WEFT_CONTACT_NAMED;

	if (!by_name && !known.inets.count)
		return weft_fail(-EHOSTUNREACH,
				 "the peer has not opened this transport for callers: check its "
				 "transports and listen settings");
	known.inets.at[0].zone = weft_tcp_origin_zone(peer);
	struct weft_tcp_dial *dial = create_dial(by_name ? peer->contact.name : &known, by_name);
	struct weft_tcp_link *link = dial ? weft_tcp_link_create(weft_tcp_of(transport)) : NULL;

	if (!link) {
		if (dial)
			free_dial(dial);
		return weft_fail_memory();
	}
	dial->link = link;
	dial->request = by_name ? weft_tcp_request_by_name(link->tcp, &dial->name)
				: weft_tcp_request_for(link->tcp, peer);
	dial->give_up_at = scheduler->now(scheduler) + patience(dial);
	link->dial = dial;
	weft_link_attach(&link->base, peer);
	if (!dial->name.inets.count)
		weft_name_watch_start(&dial->watch, scheduler, &dial->name);
	start_next(&dial->pace);
	return 0;
}
