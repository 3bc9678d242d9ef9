/* A link's life, from its handshake to its end. */
#include "tcp/link.h"

#include <stdlib.h>

static void go_down(struct weft_tcp_link *link)
{
	int status = link->base.status;

	link->base.stage = WEFT_LINK_CLOSED;
	weft_link_cancel_transfers(&link->base);
	weft_tcp_drop_direct(link, NULL);
	weft_direct_arrived(&link->base, status);
	weft_list_each (node, &link->queue) {
		struct weft_op *op = weft_op_of(node);

		op->peer ? weft_tx_done(op, status) : weft_op_complete(op, status);
	}
	weft_link_down(&link->base);
}

static void begin_parting(struct weft_tcp_link *link)
{
	struct weft_endpoint *endpoint = link->tcp->transport.endpoint;
	struct weft_scheduler *scheduler = endpoint->scheduler;

	link->base.stage = WEFT_LINK_PARTING;
	link->part_by = scheduler->now(scheduler) + endpoint->settings.tcp_timeout_ns;
	/* What has come already is not lost with the link. */
	weft_tcp_update_watches(link);
	weft_tcp_read(link);
	weft_link_cancel_transfers(&link->base);
	weft_tcp_drop_direct(link, link->outgoing.op);
	weft_tcp_post_own(link, &(struct weft_header){.kind = WEFT_TCP_BYE,
						      .imm = (uint64_t)-link->base.status});
	weft_alarm_stop(scheduler, &link->check);
	weft_tcp_expect_ack(link);
}

/*
 * Closing a socket that is still sent to makes the kernel drop what it has not delivered, completed
 * sends included. So the link stays until the peer's kernel has everything, or time is up.
 */
static bool has_parted(struct weft_tcp_link *link)
{
	struct weft_scheduler *scheduler = &link->tcp->reactor->scheduler;
	size_t bye_size =
		WEFT_TCP_FRAME_SIZE(0) + (link->stream.tls ? WEFT_TLS_RECORD_OVERHEAD : 0);

	if (link->base.stage >= WEFT_LINK_DRAINING ||
	    (!weft_tcp_has_output(link) && weft_tcp_link_is_delivered(link)))
		return true;
	if (scheduler->now(scheduler) < weft_tcp_part_by(link))
		return false;
	if (weft_tcp_link_unacknowledged(link) > bye_size || weft_tcp_has_output(link) ||
	    link->awaits_fin_ack)
		weft_endpoint_send_failed(link->tcp->transport.endpoint, -ETIMEDOUT);
	return true;
}

static void run(struct weft_task *task)
{
	struct weft_tcp_link *link = weft_container_of(task, struct weft_tcp_link, task);

	weft_tcp_pace_turn(&link->tcp->pace);
	if (link->unread || link->base.stage == WEFT_LINK_DRAINING)
		weft_tcp_read(link);
	if (link->base.stage == WEFT_LINK_ENDING)
		begin_parting(link);
	weft_tcp_write(link);
	if (link->base.status && has_parted(link)) {
		go_down(link);
		return;
	}
	if (!weft_tcp_is_blocked(link) && weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
	weft_tcp_update_watches(link);
}

void weft_tcp_link_attend(struct weft_link *base)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);

	if (link->dial) {
		weft_tcp_dial_stop(link);
		base->stage = WEFT_LINK_CLOSED;
	}
	weft_tcp_link_schedule(link);
}

void weft_tcp_link_broken(struct weft_tcp_link *link, int status)
{
	weft_peer_note(link->base.peer, "tcp: %s", weft_error_text());
	weft_link_end(&link->base, WEFT_LINK_CLOSED, status);
}

struct weft_tcp_link *weft_tcp_link_create(struct weft_tcp *tcp)
{
	struct weft_tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->base = (struct weft_link){&weft_tcp_ops, NULL, WEFT_TCP_EAGER_MAX, WEFT_TCP_CREDIT};
	link->tcp = tcp;
	link->stream = (struct weft_tcp_stream){.watch = {.fd = -1, .ready = weft_tcp_stream_ready},
						.link = link};
	weft_tcp_sender_init(link);
	weft_task_init(&link->task, run);
	weft_list_init(&link->queue);
	weft_list_init(&link->stripe_dials);
	weft_list_init(&link->in_hot);
	weft_tcp_liveness_init(link);
	return link;
}

void weft_tcp_link_release(struct weft_link *base)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	struct weft_reactor *reactor = link->tcp->reactor;

	weft_tcp_dial_stop(link);
	weft_tcp_cool(link);
	weft_sender_cancel(&link->sender);
	weft_task_cancel(&link->task);
	weft_alarm_stop(&reactor->scheduler, &link->check);
	weft_tcp_stripe_dials_stop(link);
	weft_tcp_stripes_free(link);
	weft_tcp_stream_close(&link->stream);
	weft_tcp_drop_input(link);
	free(link);
}

void weft_tcp_link_start(struct weft_tcp_link *link, struct weft_tcp_connection connection,
			 const struct weft_tcp_hello *hello)
{
	weft_tcp_stream_open(&link->stream, connection);
	link->stream.intake = weft_intake_open(link->tcp->reactor, &link->stream.watch);
	link->base.features = (uint32_t)hello->features;
	weft_tcp_keep_alive(link->tcp, connection.fd, hello->timeout_ms);
	weft_tcp_dial_stop(link);
	weft_tcp_expect_ack(link);
	weft_tcp_update_watches(link);
	weft_link_up(&link->base);
	weft_link_answered(&link->base);
}
