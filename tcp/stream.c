#include <stdlib.h>

#include "tcp/link.h"

void weft_tcp_stream_open(struct weft_tcp_stream *stream, struct weft_tcp_connection connection)
{
	stream->watch.fd = connection.fd;
	stream->tls = connection.tls;
	if (stream->tls)
		weft_tcp_sealed_open(stream);
}

void weft_tcp_stream_close(struct weft_tcp_stream *stream)
{
	weft_intake_close(stream->intake);
	weft_watch_close_socket(stream->link->tcp->reactor, &stream->watch);
	weft_tls_free(stream->tls);
	free(stream->backlog);
}

void weft_tcp_stream_watch(struct weft_tcp_stream *stream, uint32_t events)
{
	struct weft_reactor *reactor = stream->link->tcp->reactor;

	if (events == stream->watch.events)
		return;
	weft_watch_stop(reactor, &stream->watch);
	stream->watch.events = events;
	int err = events ? weft_watch_start(reactor, &stream->watch) : 0;

	if (err)
		weft_tcp_link_broken(stream->link, err);
}

ssize_t weft_tcp_stream_read(struct weft_tcp_stream *stream, struct weft_iov to, size_t expected)
{
	if (stream->tls)
		return weft_tcp_sealed_read(stream, to, expected);
	if (!expected)
		return weft_tcp_stream_receive(stream, to.at->iov_base, to.at->iov_len);
	return recvmsg(stream->watch.fd,
		       &(struct msghdr){.msg_iov = (struct iovec *)to.at, .msg_iovlen = to.count},
		       0);
}

bool weft_tcp_stream_has_ended(struct weft_tcp_stream *stream, ssize_t result)
{
	struct weft_link *link = &stream->link->base;
	int code = result ? errno : 0;

	if (code == EAGAIN || code == ENOMEM)
		return false;
	if (code == ETIMEDOUT)
		weft_peer_note(link->peer, "tcp: " WEFT_TCP_GONE_SILENT);
	else if (code && code != ECONNRESET && code != EBADMSG)
		weft_peer_note(link->peer, "tcp: %s", strerror(code));
	weft_link_end(link, WEFT_LINK_CLOSED, code == EBADMSG ? -EPROTO : -ECONNRESET);
	return true;
}

size_t weft_tcp_stream_note_write(struct weft_tcp_stream *stream, ssize_t result, size_t size)
{
	struct weft_tcp_link *link = stream->link;

	if (result < 0 && !weft_tcp_is_passing(result) && result != -EFAULT) {
		/* What the peer sent before it went is still to be read, and may say why. */
		weft_link_end(&link->base, WEFT_LINK_DRAINING, 0);
		weft_tcp_stripes_shut_down(link);
		if (result != -EPIPE && result != -ECONNRESET)
			weft_peer_note(link->base.peer, "tcp: %s", strerror((int)-result));
	}
	stream->blocked = result != (ssize_t)size || stream->backlog;
	if (stream->blocked)
		weft_tcp_link_schedule(link);
	if (result <= 0)
		return 0;
	weft_tcp_expect_ack(link);
	return (size_t)result;
}

static ssize_t write_plain(int fd, struct weft_iov from)
{
	struct msghdr message = {.msg_iov = (struct iovec *)from.at, .msg_iovlen = from.count};
	ssize_t result =
		from.count == 1 ? send(fd, from.at->iov_base, from.at->iov_len, WEFT_TCP_SEND_FLAGS)
				: sendmsg(fd, &message, WEFT_TCP_SEND_FLAGS);

	return result < 0 ? -errno : result;
}

ssize_t weft_tcp_stream_write(struct weft_tcp_stream *stream, struct weft_iov from, size_t offset,
			      size_t size)
{
	struct iovec pieces[WEFT_TCP_IOV_MAX];
	struct weft_iov part = {pieces, weft_iov_slice(from, offset, size, pieces)};
	ssize_t result = stream->tls ? weft_tcp_sealed_write(stream, part, size)
				     : write_plain(stream->watch.fd, part);
	size_t written = weft_tcp_stream_note_write(stream, result, size);

	return result == -EFAULT ? result : (ssize_t)written;
}
