/* The life of a peer's link: choosing a transport, coming up, and failing what depended on it. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/borrow.h"
#include "core/receive.h"
#include "core/send.h"
#include "core/unexpected.h"

#define REASONS_SIZE sizeof(((struct weft_peer_info *)0)->reasons)

void weft_peer_note(struct weft_peer *peer, const char *format, ...)
{
	char note[REASONS_SIZE];
	va_list arguments;
	char *joined;

	va_start(arguments, format);
	weft_format_line(note, sizeof(note), format, arguments);
	va_end(arguments);
	const char *before = peer->reasons ? peer->reasons : "";

	if (strstr(before, note))
		return;
	/* The newest reason matters most, so it displaces the oldest if they do not all fit. */
	while (*before && strlen(before) + strlen(note) + sizeof("; ") > REASONS_SIZE) {
		const char *next = strstr(before, "; ");

		before = next ? next + strlen("; ") : "";
	}
	if (asprintf(&joined, "%s%s%s", before, *before ? "; " : "", note) < 0) {
		peer->reason_lost = true;
		return;
	}
	free(peer->reasons);
	peer->reasons = joined;
}

void weft_peer_needs_attention(struct weft_peer *peer)
{
	struct weft_endpoint *endpoint = peer->endpoint;

	weft_list_append_once(&endpoint->attention, &peer->in_attention);
	weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

static void hang_up_origin(struct weft_peer *peer)
{
	if (peer->origin)
		peer->origin->hang_up(peer->origin);
}

void weft_peer_set_origin(struct weft_peer *peer, struct weft_origin *origin)
{
	hang_up_origin(peer);
	free(peer->origin);
	peer->origin = origin;
}

static void connect_from(struct weft_peer *peer, int first)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	bool named = peer->contact.flags & WEFT_CONTACT_NAMED;

	peer->phase = WEFT_PHASE_CONNECTING;
	peer->next_transport = 0;
	for (int id = first; id < WEFT_TRANSPORT_COUNT; id++) {
		struct weft_transport *transport = endpoint->transports[id];

		if (!transport || (named && id != WEFT_TRANSPORT_TCP))
			continue;
		int err = transport->ops->connect(transport, peer);

		if (!err)
			return;
		weft_peer_note(peer, "%s: %s", transport->ops->name, weft_error_text());
		if (err == -EINPROGRESS) {
			peer->next_transport = (uint8_t)(id + 1);
			break;
		}
	}
	if (!peer->reasons && !peer->reason_lost)
		weft_peer_note(
			peer, "%s",
			named ? "a name needs the tcp transport, which is not open (see "
				"WEFT_TRANSPORTS)"
			      : "no transport to other endpoints is open (see WEFT_TRANSPORTS)");
	/* Declare it unreachable later: its own connection may still wait to be accepted. */
	weft_peer_needs_attention(peer);
}

static void connect(struct weft_peer *peer)
{
	bool is_self = peer->contact.identity == peer->endpoint->contact.identity;

	connect_from(peer, is_self ? WEFT_TRANSPORT_SELF : WEFT_TRANSPORT_SELF + 1);
}

int weft_peer_fail_gone(const struct weft_peer *peer)
{
	return weft_fail(peer->status, "the peer is gone: %s%s%s", weft_status_text(peer->status),
			 peer->reasons ? "; " : "", peer->reasons ? peer->reasons : "");
}

int weft_peer_want_slow(struct weft_peer *peer)
{
	/* Binds an implicit peer that has been inserted since. */
	weft_peer_public_id(peer);
	if (peer->phase == WEFT_PHASE_UNUSED)
		connect(peer);
	if (peer->phase == WEFT_PHASE_LEAVING && peer->id != WEFT_PEER_ANY &&
	    peer->status == -ECONNABORTED)
		peer->wanted = true;
	else if (peer->phase == WEFT_PHASE_LEAVING || peer->phase == WEFT_PHASE_GONE)
		return weft_peer_fail_gone(peer);
	return 0;
}

void weft_link_attach(struct weft_link *link, struct weft_peer *peer)
{
	for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++) {
		const struct weft_transport *transport = peer->endpoint->transports[id];

		if (transport && transport->ops == link->ops && id != peer->transport)
			weft_counts_move(peer, (uint8_t)id);
	}
	link->peer = peer;
	weft_list_init(&link->pushing);
	weft_list_init(&link->views);
	weft_list_init(&link->staging.receives);
	weft_list_init(&link->staging.parts);
	link->serial = ++peer->endpoint->link_serial;
	peer->link = link;
	peer->phase = WEFT_PHASE_CONNECTING;
	peer->endpoint->links++;
	weft_peer_retain(peer);
	weft_credit_reset(peer);
}

void weft_link_up(struct weft_link *link)
{
	struct weft_peer *peer = link->peer;

	if (link->stage == WEFT_LINK_CONNECTING)
		link->stage = WEFT_LINK_UP;
	if (peer->phase != WEFT_PHASE_CONNECTING)
		return;
	peer->phase = WEFT_PHASE_UP;
	peer->credit = link->credit_max;
	weft_tx_resume(peer);
}

void weft_link_end(struct weft_link *link, enum weft_link_stage stage, int status)
{
	if (!link->status)
		link->status = status;
	if (link->stage < stage)
		link->stage = stage;
	link->ops->schedule(link);
}

static void tell_user(struct weft_peer *peer, weft_peer_id id, int status)
{
	struct weft_endpoint *endpoint = peer->endpoint;
	enum weft_peer_event event = WEFT_PEER_LOST;

	if (!status)
		event = WEFT_PEER_ARRIVED;
	else if (status == -ESHUTDOWN || status == -ECONNABORTED)
		event = WEFT_PEER_DEPARTED;
	if (endpoint->on_peer && !endpoint->closing)
		endpoint->on_peer(endpoint, id, event, status, endpoint->context);
}

static void report_departure(struct weft_endpoint *endpoint, const struct weft_completion *done)
{
	struct weft_peer *peer = done->context;

	(void)endpoint;
	if (!peer)
		return;
	peer->departure->done.context = NULL;
	peer->departure = NULL;
	tell_user(peer, done->peer, done->status);
}

/* Reports a departure that is still queued, so that the peer's next event cannot overtake it. */
static void flush_departure(struct weft_peer *peer)
{
	if (peer->departure)
		report_departure(peer->endpoint, &peer->departure->done);
}

void weft_link_answered(struct weft_link *link)
{
	hang_up_origin(link->peer);
	flush_departure(link->peer);
	if (link->peer->phase != WEFT_PHASE_LEAVING)
		tell_user(link->peer, weft_peer_public_id(link->peer), 0);
}

/* The event queues behind the peer's completions, so that the user sees those first. */
static void queue_departure(struct weft_peer *peer, int status)
{
	if (!peer->endpoint->on_peer)
		return;
	flush_departure(peer);
	struct weft_op *op = weft_op_get(peer->endpoint, WEFT_QUOTA_NONE, 0);

	if (!op) {
		tell_user(peer, weft_peer_public_id(peer), status);
		return;
	}
	op->callback = report_departure;
	op->done.context = peer;
	op->done.peer = weft_peer_public_id(peer);
	peer->departure = op;
	weft_op_complete(op, status);
}

static void cancel_waiting(struct weft_op *op, int status)
{
	if (op->state == WEFT_OP_QUEUED || op->state == WEFT_OP_UNACKED ||
	    op->state == WEFT_OP_POSTED)
		weft_op_cancel(op, status);
}

/* Fails what the core holds for @peer. The transport fails what it holds. */
static void fail_waiting(struct weft_peer *peer, enum weft_peer_phase phase, int status)
{
	peer->phase = phase;
	peer->status = status;
	peer->open = NULL;
	peer->wanted = false;
	hang_up_origin(peer);
	peer->endpoint->rma_hooks->fail(peer, status);
	weft_op_pool_index(peer->endpoint);
	weft_peer_end_ops(peer, cancel_waiting, status);
}

static void lose(struct weft_peer *peer, int status)
{
	bool parted = status == -ESHUTDOWN || status == -ECONNABORTED;
	bool broke = status == -EPROTO || status == -EPROTONOSUPPORT;

	fail_waiting(peer, WEFT_PHASE_GONE, status);
	weft_log(&peer->endpoint->scheduler->log, broke ? WEFT_LOG_ERROR : WEFT_LOG_INFO,
		 "peer %#x %s: %s%s%s", weft_peer_public_id(peer), parted ? "left" : "is lost",
		 weft_status_text(status), peer->reasons ? "; " : "",
		 peer->reasons ? peer->reasons : "");
	queue_departure(peer, status);
}

void weft_peer_disconnect(struct weft_peer *peer, int status)
{
	bool leaving = peer->phase == WEFT_PHASE_LEAVING;

	fail_waiting(peer, peer->link ? WEFT_PHASE_LEAVING : WEFT_PHASE_GONE, status);
	if (peer->link && !leaving)
		weft_link_end(peer->link, WEFT_LINK_ENDING, status);
	weft_peer_let_go(peer);
}

void weft_peer_abandon(struct weft_peer *peer)
{
	int status = peer->phase == WEFT_PHASE_LEAVING ? peer->status : -ECONNABORTED;

	if (peer->phase != WEFT_PHASE_UNUSED && peer->phase != WEFT_PHASE_GONE) {
		weft_peer_disconnect(peer, status);
		if (!peer->link && peer->id != WEFT_PEER_ANY)
			peer->phase = WEFT_PHASE_UNUSED;
	}
	peer->dropped = peer->link;
	weft_messages_drop(peer, status);
}

/* The transport lets go first, because the core may connect again at once. */
static void detach(struct weft_link *link)
{
	weft_borrow_detach(link, false);
	link->stage = WEFT_LINK_DOWN;
	link->peer->link = link->peer->open = NULL;
	link->peer->credit = 0;
	link->peer->endpoint->links--;
	link->ops->release(link);
}

void weft_link_down(struct weft_link *link)
{
	struct weft_peer *peer = link->peer;
	struct weft_endpoint *endpoint = peer->endpoint;
	int status = link->status;

	weft_messages_lose_held(peer, status);
	endpoint->granted -= link->window.granted;
	detach(link);
	weft_credit_reset(peer);
	endpoint->rma_hooks->reset(peer, status);
	if (peer->dropped)
		weft_messages_drop(peer, status);
	peer->dropped = false;
	if (peer->phase == WEFT_PHASE_LEAVING)
		peer->phase = WEFT_PHASE_GONE;
	else
		lose(peer, status);

	/* A removed address ends only this link: the next operation connects again. */
	if (peer->status == -ECONNABORTED && peer->id != WEFT_PEER_ANY) {
		peer->phase = WEFT_PHASE_UNUSED;
		if (peer->wanted)
			connect(peer);
		peer->wanted = false;
	}
	weft_peer_let_go(peer);
	if (endpoint->closing)
		weft_task_schedule(endpoint->scheduler, &endpoint->chores);
}

void weft_link_refused(struct weft_link *link)
{
	struct weft_peer *peer = link->peer;

	/* Only a peer that is in the table has an address to try elsewhere. */
	if (peer->phase != WEFT_PHASE_CONNECTING ||
	    (weft_peer_public_id(peer) & WEFT_PEER_IMPLICIT)) {
		link->status = -EHOSTUNREACH;
		weft_link_down(link);
		return;
	}
	int next = peer->transport + (link->status != -EAGAIN);

	detach(link);
	connect_from(peer, next);
}

void weft_link_identified(struct weft_link *link, const struct weft_contact *contact)
{
	struct weft_peer *peer = link->peer, *heir;
	int err = weft_peer_identify(peer, contact, &heir);

	/* Forget the attempts that failed before the listener was up. */
	free(peer->reasons);
	peer->reasons = NULL;
	peer->reason_lost = false;
	if (err) {
		weft_peer_note(peer, "%s", weft_error_text());
		link->status = err;
		weft_link_down(link);
		return;
	}
	detach(link);
	if (heir == peer) {
		connect(peer);
		return;
	}
	hang_up_origin(peer);
	weft_peer_set_origin(heir, peer->origin);
	peer->origin = NULL;
	heir->endpoint->rma_hooks->redirect(peer, heir);
	weft_tx_redirect(peer, heir);
	weft_rx_redirect(peer, heir);
	weft_peer_disconnect(peer, -ECONNABORTED);
	tell_user(heir, heir->id, 0);
}

static bool unreachable(const struct weft_peer *peer)
{
	return peer->phase == WEFT_PHASE_CONNECTING && !peer->link;
}

static void resume(struct weft_peer *peer)
{
	if (peer->owed)
		weft_credit_flush(peer);
	weft_tx_resume(peer);
}

void weft_peers_attend(struct weft_endpoint *endpoint)
{
	struct weft_list due;
	bool accepted = false;

	weft_list_take(&due, &endpoint->attention);
	while (!weft_list_empty(&due)) {
		struct weft_peer *peer = weft_list_first(&due, struct weft_peer, in_attention);

		if (unreachable(peer) && !accepted) {
			/* This runs callbacks, which may change the list. */
			for (int id = 0; id < WEFT_TRANSPORT_COUNT; id++)
				if (endpoint->transports[id] &&
				    endpoint->transports[id]->ops->accept_all)
					endpoint->transports[id]->ops->accept_all(
						endpoint->transports[id]);
			accepted = true;
			continue;
		}
		weft_list_detach(&peer->in_attention);
		if (unreachable(peer) && peer->next_transport)
			connect_from(peer, peer->next_transport);
		else if (unreachable(peer))
			lose(peer, -EHOSTUNREACH);
		else
			resume(peer);
	}
}

void weft_peer_describe(struct weft_peer *peer, struct weft_peer_info *info)
{
	static const enum weft_peer_state states[] = {
		[WEFT_PHASE_UNUSED] = WEFT_PEER_UNUSED,
		[WEFT_PHASE_CONNECTING] = WEFT_PEER_CONNECTING,
		[WEFT_PHASE_UP] = WEFT_PEER_CONNECTED,
		[WEFT_PHASE_LEAVING] = WEFT_PEER_GONE,
		[WEFT_PHASE_GONE] = WEFT_PEER_GONE,
	};

	weft_op_pool_index(peer->endpoint);
	*info = (struct weft_peer_info){.state = states[peer->phase],
					.unexpected_messages =
						peer->message_count - peer->lent_count,
					.pending_sends = (uint64_t)peer->pending.sends,
					.pending_bytes = peer->pending.bytes,
					.pending_receives = (uint64_t)peer->pending.receives,
					.delays = peer->counts.delays,
					.retries = peer->counts.retries};
	if (peer->phase == WEFT_PHASE_LEAVING && peer->id != WEFT_PEER_ANY &&
	    peer->status == -ECONNABORTED)
		info->state = peer->wanted ? WEFT_PEER_CONNECTING : WEFT_PEER_UNUSED;
	if (info->state == WEFT_PEER_GONE)
		info->status = peer->status;
	if (peer->link) {
		info->transport = peer->link->ops->name;
		if (peer->link->ops->describe)
			peer->link->ops->describe(peer->link, info);
	}
	snprintf(info->reasons, sizeof(info->reasons), "%s%s%s", peer->reasons ? peer->reasons : "",
		 peer->reasons && peer->reason_lost ? "; " : "",
		 peer->reason_lost ? "there was no memory to keep a reason" : "");
}
