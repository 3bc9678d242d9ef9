/*
 * When a frame leaves. A send completes once the kernel has all of it, so sends that follow each
 * other closely can wait for a turn and share one system call: those of one link as one write, and
 * on io_uring those of many links as one submission.
 */
#include "tcp/write.h"

/* Only a payload up to this long ever waits for a turn unasked. */
#define WAITING_MAX (4 * WEFT_KIB)

/* Notes the post. Among many lively links, a small frame can leave together with the others'. */
static bool joins_crowd(struct weft_tcp_link *link, const struct weft_header *header, uint64_t now)
{
	struct weft_senders *senders = &link->tcp->reactor->senders;

	weft_senders_note_use(senders, &link->sender, now);
	return weft_senders_are_crowded(senders, now) &&
	       weft_header_payload(header) <= WEFT_TCP_COPY_MAX;
}

/* May a frame that comes @gap ticks after other traffic wait, to share a system call? */
static bool may_wait(struct weft_tcp_link *link, const struct weft_op *op, uint64_t gap,
		     bool crowded)
{
	bool close = gap < weft_ticks_stride();

	/* A turn is at hand. */
	if (weft_reactor_runs_here(link->tcp->reactor))
		return close || crowded;
	if (!close || weft_header_payload(&op->header) > WAITING_MAX)
		return false;
	/* The pace learns from that turn, even if the frame has left by then. */
	if (crowded)
		weft_sender_schedule(link->tcp->reactor, &link->sender);
	else
		weft_tcp_link_schedule(link);
	return weft_tcp_pace_may_wait(&link->tcp->pace);
}

bool weft_tcp_post(struct weft_link *base, struct weft_op *op)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);
	uint64_t now = weft_ticks();

	if (base->status)
		return false;
	weft_tcp_pace_charge(&link->tcp->pace, now);
	uint64_t last_use = weft_senders_last_use(&link->tcp->reactor->senders);
	bool crowded = joins_crowd(link, &op->header, now);
	bool waits = (op->flags & WEFT_MORE) ||
		     may_wait(link, op, now - (crowded ? last_use : link->last_post), crowded);

	weft_tcp_enqueue(link, op);
	if (!waits || link->queued_bytes >= WEFT_TCP_BATCH_SIZE) {
		weft_tcp_write_queue(link);
		now = weft_ticks();
		weft_senders_note_use(&link->tcp->reactor->senders, &link->sender, now);
	}
	link->last_post = link->tcp->pace.last_post = now;
	if (!weft_tcp_has_output(link))
		return true;
	if (crowded)
		weft_sender_schedule(link->tcp->reactor, &link->sender);
	else
		weft_tcp_link_schedule(link);
	return true;
}

/* Inside progress an inject may wait too, since the turn sends it before it ends. */
static bool inject_with_crowd(struct weft_tcp_link *link, const struct weft_header *header,
			      struct weft_iov payload)
{
	if (!weft_reactor_runs_here(link->tcp->reactor) ||
	    !joins_crowd(link, header, weft_ticks()) || link->base.status ||
	    !weft_tcp_can_begin_frame(link) || link->queued_bytes > WEFT_TCP_COPY_MAX ||
	    !weft_tcp_enqueue_copy(link, header, payload))
		return false;
	weft_sender_schedule(link->tcp->reactor, &link->sender);
	return true;
}

bool weft_tcp_inject(struct weft_link *base, const struct weft_header *header,
		     struct weft_iov payload)
{
	struct weft_tcp_link *link = weft_tcp_link_of(base);

	return inject_with_crowd(link, header, payload) ||
	       weft_tcp_write_whole(link, header, payload);
}

static bool fill_send(struct weft_sender *sender, struct weft_socket_send *send)
{
	struct weft_tcp_link *link = weft_container_of(sender, struct weft_tcp_link, sender);
	struct weft_tcp_stream *stream = &link->stream;
	struct iovec plain = {stream->tls ? link->tcp->out : send->bytes}, records = {send->bytes};

	weft_tcp_pace_turn(&link->tcp->pace);
	plain.iov_len =
		weft_tcp_can_begin_frame(link) ? weft_tcp_pack_queued(link, plain.iov_base) : 0;
	ssize_t taken = stream->tls && plain.iov_len
				? weft_tcp_seal(stream, (struct weft_iov){&plain, 1}, 0,
						plain.iov_len, &records)
				: (ssize_t)plain.iov_len;

	if (taken <= 0) {
		if (weft_tcp_has_output(link))
			weft_tcp_link_schedule(link);
		return false;
	}
	link->packed = plain.iov_len;
	link->taken = (size_t)taken;
	send->fd = stream->watch.fd;
	send->flags = WEFT_TCP_SEND_FLAGS;
	send->size = stream->tls ? records.iov_len : plain.iov_len;
	return true;
}

static void take_send_result(struct weft_sender *sender, const struct weft_socket_send *send)
{
	struct weft_tcp_link *link = weft_container_of(sender, struct weft_tcp_link, sender);
	ssize_t result = send->result;

	if (link->stream.tls) {
		int err = weft_tcp_sealed_sent(&link->stream,
					       (struct iovec){send->bytes, send->size}, result);

		result = err ? err : (ssize_t)link->taken;
	}
	weft_tcp_queued_written(link,
				weft_tcp_stream_note_write(&link->stream, result, link->packed));
	if (weft_tcp_has_output(link))
		weft_tcp_link_schedule(link);
}

void weft_tcp_sender_init(struct weft_tcp_link *link)
{
	link->sender = (struct weft_sender){.fill = fill_send, .sent = take_send_result};
	weft_list_init(&link->sender.link);
}
