/*
 * How a link learns of its bytes. On io_uring the kernel receives them into shared buffers. A link
 * that carries large frames is only polled, so that they go straight into place, as is every link
 * on epoll. One or two lively links are hot: they are read in every turn, which is faster than
 * either, until they fall quiet, others join them, or the reactor sleeps.
 */
#include <poll.h>

#include "tcp/link.h"

/* Each costs a system call in every turn. */
#define HOT_MAX 2

static bool use_ring(struct weft_tcp_link *link, bool wanted)
{
	if (!link->stream.intake)
		return false;
	if (wanted)
		return weft_intake_start(link->stream.intake);
	weft_intake_stop(link->stream.intake);
	return false;
}

void weft_tcp_update_watches(struct weft_tcp_link *link)
{
	bool reads = link->base.stage < WEFT_LINK_CLOSED && !weft_tcp_is_hot(link) &&
		     !link->incoming.stripes;
	bool writes = link->base.stage < WEFT_LINK_DRAINING && link->stream.blocked;
	bool on_ring = use_ring(link, reads && !link->bulk && !link->base.status);

	weft_tcp_stream_watch(&link->stream,
			      (reads && !on_ring ? POLLIN : 0) | (writes ? POLLOUT : 0));
	if (link->stripes)
		weft_tcp_stripes_watch(link);
}

static void heat(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;

	if (!tcp->hot_count++)
		weft_source_add(tcp->reactor, &tcp->source);
	weft_list_append(&tcp->hot, &link->in_hot);
}

void weft_tcp_cool(struct weft_tcp_link *link)
{
	if (!weft_tcp_is_hot(link))
		return;
	weft_list_detach(&link->in_hot);
	if (!--link->tcp->hot_count)
		weft_source_remove(link->tcp->reactor, &link->tcp->source);
}

/* Room to write is not found by reading. */
static bool may_be_hot(const struct weft_tcp_link *link, uint64_t now)
{
	return now - link->last_read < WEFT_LIVELY_STRIDES * weft_ticks_stride() &&
	       !link->stream.blocked &&
	       !weft_senders_are_crowded(&link->tcp->reactor->senders, now);
}

static void note_read(struct weft_tcp_link *link, uint64_t now)
{
	link->last_read = now;
	weft_senders_note_use(&link->tcp->reactor->senders, &link->sender, now);
}

static int poll_hot(struct weft_source *source)
{
	struct weft_tcp *tcp = weft_container_of(source, struct weft_tcp, source);
	int work = 0;

	weft_list_each_entry (struct weft_tcp_link, link, &tcp->hot, in_hot) {
		bool came = weft_tcp_read(link);
		uint64_t now = weft_ticks();

		work += came;
		if (came)
			note_read(link, now);
		if (!may_be_hot(link, now)) {
			weft_tcp_cool(link);
			weft_tcp_update_watches(link);
		}
	}
	return work;
}

static bool cool_all(struct weft_source *source)
{
	struct weft_tcp *tcp = weft_container_of(source, struct weft_tcp, source);

	weft_list_each_entry (struct weft_tcp_link, link, &tcp->hot, in_hot) {
		weft_tcp_cool(link);
		weft_tcp_update_watches(link);
	}
	return true;
}

void weft_tcp_poll_init(struct weft_tcp *tcp)
{
	tcp->source = (struct weft_source){.poll = poll_hot, .arm = cool_all};
	weft_list_init(&tcp->hot);
}

static void read_and_judge(struct weft_tcp_link *link)
{
	struct weft_tcp *tcp = link->tcp;
	uint64_t now = weft_ticks();

	/* First, so that the replies of handlers know of a crowd. */
	weft_senders_note_use(&tcp->reactor->senders, &link->sender, now);
	/* It is lively if this is its second read in a short time, with no sleep between. */
	bool lively = link->sleeps_seen == tcp->reactor->sleeps && may_be_hot(link, now);

	if (!weft_tcp_read(link))
		return;
	if (lively && !weft_tcp_is_hot(link) && tcp->hot_count < HOT_MAX)
		heat(link);
	link->sleeps_seen = tcp->reactor->sleeps;
	link->last_read = now;
}

void weft_tcp_stream_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_tcp_stream *stream = weft_container_of(watch, struct weft_tcp_stream, watch);
	struct weft_tcp_link *link = stream->link;

	/* After an error, the write is what finds it. */
	if (stream->blocked && (events & ~(uint32_t)POLLIN)) {
		stream->blocked = false;
		weft_tcp_link_schedule(link);
	}
	if (events & ~(uint32_t)POLLOUT) {
		read_and_judge(link);
		weft_tcp_update_watches(link);
	}
}
