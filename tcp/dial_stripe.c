/* Making a further connection for a link that is up. */
#include <stdlib.h>

#include "tcp/call.h"

/* A load balancer or a shared port may lead each try to another endpoint. */
#define TRIES_MAX 64

struct stripe_dial {
	struct weft_list in_link;
	struct weft_tcp_link *link;
	struct weft_tcp_request request;
	struct weft_tcp_call call;
	struct weft_alarm deadline;
	struct weft_inet inet;
	unsigned tries;
};

static void discard(struct stripe_dial *dial)
{
	weft_tcp_call_end(&dial->call);
	weft_alarm_stop(&dial->link->tcp->reactor->scheduler, &dial->deadline);
	weft_list_unlink(&dial->in_link);
	explicit_bzero(dial->request.key, sizeof(dial->request.key));
	free(dial);
}

void weft_tcp_stripe_dials_stop(struct weft_tcp_link *link)
{
	weft_list_each_entry (struct stripe_dial, dial, &link->stripe_dials, in_link)
		discard(dial);
}

static void start_deadline(struct stripe_dial *dial)
{
	struct weft_tcp *tcp = dial->link->tcp;

	weft_alarm_start(&tcp->reactor->scheduler, &dial->deadline,
			 weft_tcp_settings(tcp)->connect_timeout_ns);
}

static int try_once(struct stripe_dial *dial)
{
	dial->tries++;
	start_deadline(dial);
	return weft_tcp_call_start(&dial->call, &dial->inet);
}

static void finish(struct stripe_dial *dial, int err)
{
	struct weft_tcp_connection connection = weft_tcp_call_take(&dial->call);
	struct weft_tcp_link *link = dial->link;
	unsigned index = dial->request.stripe;

	discard(dial);
	if (!err) {
		weft_tcp_link_add_stripe(link, index, connection);
		return;
	}
	weft_tcp_connection_close(&connection);
	weft_tcp_link_stripe_failed(link, index);
}

static void step(struct stripe_dial *dial, bool overdue)
{
	int err = weft_tcp_call_step(&dial->call);

	/* Once its kernel has answered, the peer is only busy. Keep-alive detects a death. */
	if (err == -EAGAIN && overdue &&
	    weft_tcp_call_check_accepted(&dial->call, &dial->deadline) == -ETIMEDOUT)
		err = -ETIMEDOUT;
	if (err == WEFT_TCP_ADVANCED)
		start_deadline(dial);
	if (err == -EAGAIN || err == WEFT_TCP_ADVANCED)
		return;
	if ((err == -ENXIO || err == -ECONNRESET) && dial->call.stage < WEFT_TCP_CALL_PRESENTED &&
	    dial->tries < TRIES_MAX) {
		weft_tcp_call_end(&dial->call);
		if (!(err = try_once(dial)))
			return;
	}
	if (err == -EBUSY)
		weft_error_record_plain("its end of the link has gone");
	finish(dial, err);
}

static void ready(struct weft_watch *watch, uint32_t events)
{
	(void)events;
	step(weft_container_of(watch, struct stripe_dial, call.watch), false);
}

static void time_out(struct weft_alarm *alarm)
{
	step(weft_container_of(alarm, struct stripe_dial, deadline), true);
}

int weft_tcp_dial_stripe(struct weft_tcp_link *link, unsigned index)
{
	struct stripe_dial *dial = malloc(sizeof(*dial));

	if (!dial)
		return weft_fail_memory();
	*dial = (struct stripe_dial){
		.link = link,
		.request = weft_tcp_request_for(link->tcp, link->base.peer),
		.call = {{.fd = -1, .ready = ready}, .request = &dial->request},
		.deadline.fire = time_out,
		.inet = weft_inet_of_peer(link->stream.watch.fd)};
	dial->request.kind = WEFT_TCP_STRIPE;
	dial->request.needs_tls = link->stream.tls;
	dial->request.link_token = link->token;
	dial->request.stripe = index;
	weft_list_append(&link->stripe_dials, &dial->in_link);
	int err = try_once(dial);

	if (err)
		discard(dial);
	return err;
}
