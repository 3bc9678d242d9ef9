/*
 * A link's life. The reactor's back end tells when a quiet link is ready. A lively one is read in
 * every turn instead, which is faster than asking first, until it falls quiet or the reactor
 * sleeps.
 */
#include "tcp/link.h"

#include <poll.h>
#include <stdlib.h>

/* Each costs a system call in every turn. */
#define HOT_MAX 2
/* In units of weft_ticks_stride(): about 200 microseconds. */
#define HOT_STRIDES 64

static bool is_hot(const struct weft_tcp_link *link)
{
	return !weft_list_empty(&link->in_hot);
}

static void update_watch(struct weft_tcp_link *link)
{
	struct weft_reactor *reactor = link->tcp->reactor;
	uint32_t events =
		POLLIN | (link->blocked && link->base.stage < WEFT_LINK_DRAINING ? POLLOUT : 0);

	if (is_hot(link) || link->base.stage >= WEFT_LINK_CLOSED) {
		weft_watch_stop(reactor, &link->watch);
		link->watch.events = 0;
	} else if (events != link->watch.events) {
		int err = weft_watch_change(reactor, &link->watch, events);

		if (err)
			weft_tcp_link_broken(link, err);
	}
}

static void heat(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;

	if (!tcp->hot_count++)
		weft_source_add(tcp->reactor, &tcp->source);
	weft_list_append(&tcp->hot, &link->in_hot);
}

static void cool(struct weft_tcp_link *link)
{
	weft_list_detach(&link->in_hot);
	if (!--link->tcp->hot_count)
		weft_source_remove(link->tcp->reactor, &link->tcp->source);
}

static struct weft_tcp_link *hot_link(struct weft_list *node)
{
	return weft_container_of(node, struct weft_tcp_link, in_hot);
}

static void unblock(struct weft_tcp_link *link)
{
	link->blocked = false;
	weft_tcp_link_schedule(link);
}

static int poll_hot(struct weft_source *source)
{
	struct weft_tcp *tcp = weft_container_of(source, struct weft_tcp, source);
	int work = 0;

	weft_list_each (node, &tcp->hot) {
		struct weft_tcp_link *link = hot_link(node);

		if (weft_tcp_read(link)) {
			link->last_read = weft_ticks();
			work++;
		}
		/* Room to write is not polled for. */
		if (link->blocked ||
		    weft_ticks() - link->last_read > HOT_STRIDES * weft_ticks_stride()) {
			cool(link);
			update_watch(link);
		}
	}
	return work;
}

static bool cool_all(struct weft_source *source)
{
	struct weft_tcp *tcp = weft_container_of(source, struct weft_tcp, source);

	weft_list_each (node, &tcp->hot) {
		cool(hot_link(node));
		update_watch(hot_link(node));
	}
	return true;
}

void weft_tcp_poll_init(struct weft_tcp *tcp)
{
	tcp->source = (struct weft_source){.poll = poll_hot, .arm = cool_all};
	weft_list_init(&tcp->hot);
}

static void ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_tcp_link *link = weft_container_of(watch, struct weft_tcp_link, watch);
	struct weft_tcp *tcp = link->tcp;

	if (events & POLLOUT)
		unblock(link);
	if (!(events & ~(uint32_t)POLLOUT) || !weft_tcp_read(link))
		return;
	uint64_t now = weft_ticks();

	/* It is lively if this is its second read in a short time, with no sleep between. */
	if (link->sleeps_seen == tcp->reactor->sleeps && tcp->hot_count < HOT_MAX &&
	    !link->blocked && now - link->last_read < HOT_STRIDES * weft_ticks_stride()) {
		heat(link);
		weft_tcp_link_schedule(link);
	}
	link->sleeps_seen = tcp->reactor->sleeps;
	link->last_read = now;
}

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
	weft_tcp_read(link);
	weft_link_cancel_transfers(&link->base);
	weft_tcp_drop_direct(link, link->outgoing.op);
	weft_tcp_post_bye(link);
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

	if (link->base.stage >= WEFT_LINK_DRAINING ||
	    (!weft_tcp_has_output(link) && !weft_tcp_unacknowledged(link->watch.fd)))
		return true;
	if (scheduler->now(scheduler) < weft_tcp_part_by(link))
		return false;
	if (weft_tcp_unacknowledged(link->watch.fd) > WEFT_TCP_FRAME_SIZE(0) ||
	    weft_tcp_has_output(link))
		weft_endpoint_send_failed(link->tcp->transport.endpoint, -ETIMEDOUT);
	return true;
}

static void run(struct weft_task *task)
{
	struct weft_tcp_link *link = weft_container_of(task, struct weft_tcp_link, task);

	weft_tcp_pace_turn(&link->tcp->pace);
	if (link->tcp->reader == link || link->base.stage == WEFT_LINK_DRAINING)
		weft_tcp_read(link);
	if (link->base.stage == WEFT_LINK_ENDING)
		begin_parting(link);
	weft_tcp_write(link);
	if (link->base.status && has_parted(link)) {
		go_down(link);
		return;
	}
	if (!link->blocked && weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
	update_watch(link);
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
	link->watch = (struct weft_watch){.fd = -1, .ready = ready};
	weft_task_init(&link->task, run);
	weft_list_init(&link->queue);
	weft_list_init(&link->in_hot);
	weft_tcp_liveness_init(link);
	return link;
}

void weft_tcp_link_release(struct weft_link *base)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	struct weft_reactor *reactor = link->tcp->reactor;

	weft_tcp_dial_stop(link);
	if (is_hot(link))
		cool(link);
	weft_task_cancel(&link->task);
	weft_alarm_stop(&reactor->scheduler, &link->check);
	weft_watch_close_socket(reactor, &link->watch);
	weft_tcp_drop_input(link);
	free(link);
}

void weft_tcp_link_start(struct weft_tcp_link *link, struct weft_tcp_connection connection,
			 const struct weft_tcp_hello *hello)
{
	link->watch.fd = connection.fd;
	link->base.features = (uint32_t)hello->features;
	weft_tcp_keep_alive(link->tcp, connection.fd, hello->timeout_ms);
	weft_tcp_dial_stop(link);
	weft_tcp_expect_ack(link);
	update_watch(link);
	weft_link_up(&link->base);
	weft_link_answered(&link->base);
}
