/*
 * A stream inside TLS. A record that is sealed must be sent, so a write seals only what the kernel
 * has room for. That keeps a socket's meaning: what was taken leaves with no further call, and the
 * rest can still be cancelled.
 */
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#include "tcp/link.h"

/*
 * Above what the kernel charges for each write, and for each byte. A small window, or a device with
 * no offload, makes it take a buffer for each segment.
 */
#define COST_PER_WRITE (2 * WEFT_KIB)
#define COST_PER_BYTE 2
/* No write is cut shorter, so that an inject leaves entirely or not at all. */
#define ALWAYS_WHOLE WEFT_TCP_FRAME_SIZE(WEFT_INJECT_MAX)
/* A peer could otherwise ask for new keys without end, and never read the answers. */
#define BACKLOG_MAX (2 * WEFT_TCP_SEAL_MAX)

static struct weft_tcp_stream *stream_of(struct weft_tls_carrier *carrier)
{
	return weft_container_of(carrier, struct weft_tcp_stream, carrier);
}

static ssize_t take_records(struct weft_tls_carrier *carrier, void *to, size_t size)
{
	return weft_tcp_stream_receive(stream_of(carrier), to, size);
}

static int add_to_backlog(struct weft_tcp_stream *stream, const void *bytes, size_t size)
{
	char *longer = stream->backlog_size + size <= BACKLOG_MAX
			       ? realloc(stream->backlog, stream->backlog_size + size)
			       : NULL;

	if (!longer) {
		weft_tcp_link_broken(stream->link, weft_fail_memory());
		return -EPIPE;
	}
	memcpy(longer + stream->backlog_size, bytes, size);
	stream->backlog = longer;
	stream->backlog_size += size;
	weft_tcp_link_schedule(stream->link);
	return 0;
}

/* Outside a write, the record is an alert of OpenSSL's own. */
static ssize_t put_record(struct weft_tls_carrier *carrier, const void *record, size_t size)
{
	struct weft_tcp_stream *stream = stream_of(carrier);

	if (!stream->seal_to) {
		add_to_backlog(stream, record, size);
	} else if (size <= (size_t)(stream->seal_end - stream->seal_to)) {
		stream->seal_to = mempcpy(stream->seal_to, record, size);
	} else {
		/* Only an extension that the handshake does not know of could make them so long. */
		weft_error_record("TLS: its records are longer than those of plain TLS 1.3");
		errno = EMSGSIZE;
		return -1;
	}
	return (ssize_t)size;
}

void weft_tcp_sealed_open(struct weft_tcp_stream *stream)
{
	stream->carrier = (struct weft_tls_carrier){take_records, put_record};
	weft_tls_set_carrier(stream->tls, &stream->carrier);
	/* A host's own limit on unsent bytes would refuse records that there is room for. */
	setsockopt(stream->watch.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){INT_MAX}, sizeof(int));
}

static ssize_t read_record(struct weft_tcp_stream *stream, void *to, size_t size)
{
	if (stream->read_error) {
		errno = stream->read_error;
		return -1;
	}
	ssize_t result = weft_tls_read(stream->tls, to, size);

	if (result >= 0 || errno == EAGAIN || errno == ENOMEM)
		return result;
	stream->read_error = errno;
	if (errno == EBADMSG)
		weft_peer_note(stream->link->base.peer, "tcp: %s", weft_error_text());
	errno = stream->read_error;
	return -1;
}

ssize_t weft_tcp_sealed_read(struct weft_tcp_stream *stream, struct weft_iov to, size_t expected)
{
	size_t got = 0;

	for (const struct iovec *buffer = to.at; buffer < to.at + to.count; buffer++) {
		for (size_t at = 0; at < buffer->iov_len;) {
			if (got && got >= expected && !weft_tls_has_input(stream->tls))
				return (ssize_t)got;
			ssize_t size = read_record(stream, (char *)buffer->iov_base + at,
						   buffer->iov_len - at);

			if (size <= 0)
				return got ? (ssize_t)got : size;
			at += (size_t)size;
			got += (size_t)size;
		}
	}
	return (ssize_t)got;
}

static size_t cost_of(size_t size)
{
	return COST_PER_BYTE * size + COST_PER_WRITE;
}

/* Without SO_MEMINFO. Linux calls a socket writable while a third of its buffer is free. */
static size_t estimate_room(int fd)
{
	int size = 0;

	if (!poll(&(struct pollfd){fd, POLLOUT}, 1, 0))
		return 0;
	getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof(size)});
	return weft_max((size_t)size / 4, cost_of(ALWAYS_WHOLE));
}

static size_t ask_for_room(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS];

	if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof(memory)}))
		return estimate_room(fd);
	size_t queued = weft_min(memory[SK_MEMINFO_WMEM_QUEUED], memory[SK_MEMINFO_SNDBUF]);
	size_t room = memory[SK_MEMINFO_SNDBUF] - queued;

	/* From half of what is queued a poll reports room, so waiting for more would spin. */
	return room < weft_min(cost_of(ALWAYS_WHOLE), queued / 2) ? 0 : room;
}

/* Returns how much of @size the kernel is sure to take. */
static size_t reserve(struct weft_tcp_stream *stream, size_t size)
{
	if (stream->room < cost_of(size))
		stream->room = ask_for_room(stream->watch.fd);
	if (!stream->room)
		return 0;
	while (size > ALWAYS_WHOLE && cost_of(size) > stream->room)
		size = weft_max(size / 2, ALWAYS_WHOLE);
	stream->room -= weft_min(cost_of(size), stream->room);
	return size;
}

static bool seal_record(struct weft_tcp_stream *stream, struct weft_iov from, size_t offset,
			size_t size)
{
	struct iovec pieces[WEFT_TCP_IOV_MAX];
	char *gathered = stream->link->tcp->record;

	if (weft_iov_slice(from, offset, size, pieces) > 1) {
		weft_iov_gather(gathered, from, offset, size);
		pieces->iov_base = gathered;
	}
	return weft_tls_write(stream->tls, pieces->iov_base, size) > 0;
}

ssize_t weft_tcp_seal(struct weft_tcp_stream *stream, struct weft_iov from, size_t offset,
		      size_t size, struct iovec *records)
{
	bool sound = true;

	if (stream->backlog || !(size = reserve(stream, weft_min(size, WEFT_TCP_SEAL_MAX))))
		return -EAGAIN;
	stream->seal_to = records->iov_base;
	stream->seal_end = stream->seal_to + WEFT_TCP_SEALED_SIZE(size);
	for (size_t at = 0; sound && at < size; at += WEFT_TLS_RECORD_MAX)
		sound = seal_record(stream, from, offset + at,
				    weft_min(size - at, WEFT_TLS_RECORD_MAX));
	records->iov_len = (size_t)(stream->seal_to - (char *)records->iov_base);
	stream->seal_to = NULL;
	if (sound)
		return (ssize_t)size;
	weft_tcp_link_broken(stream->link, -ECONNRESET);
	return -EPIPE;
}

/* Returns how much of them the kernel has taken after all. */
static size_t send_stretched(int fd, const char *records, size_t size)
{
	int before = weft_tcp_socket_stretch(fd, size);

	if (!before)
		return 0;
	ssize_t result = send(fd, records, size, WEFT_TCP_SEND_FLAGS);

	weft_tcp_socket_unstretch(fd, before);
	return result < 0 ? 0 : (size_t)result;
}

int weft_tcp_sealed_sent(struct weft_tcp_stream *stream, struct iovec records, ssize_t result)
{
	if (result == (ssize_t)records.iov_len)
		return 0;
	if (result < 0 && !weft_tcp_is_passing(result))
		return (int)result;
	size_t taken = result < 0 ? 0 : (size_t)result;

	stream->room = 0;
	taken += send_stretched(stream->watch.fd, (char *)records.iov_base + taken,
				records.iov_len - taken);
	if (taken == records.iov_len)
		return 0;
	return add_to_backlog(stream, (char *)records.iov_base + taken, records.iov_len - taken);
}

static int send_records(struct weft_tcp_stream *stream, struct iovec records)
{
	ssize_t result =
		send(stream->watch.fd, records.iov_base, records.iov_len, WEFT_TCP_SEND_FLAGS);

	return weft_tcp_sealed_sent(stream, records, result < 0 ? -errno : result);
}

int weft_tcp_sealed_flush(struct weft_tcp_stream *stream)
{
	struct iovec records = {stream->backlog, stream->backlog_size};

	if (!stream->backlog)
		return 0;
	stream->backlog = NULL;
	stream->backlog_size = 0;
	int err = send_records(stream, records);

	free(records.iov_base);
	return err ? err : stream->backlog ? -EAGAIN : 0;
}

ssize_t weft_tcp_sealed_write(struct weft_tcp_stream *stream, struct weft_iov from, size_t size)
{
	ssize_t result = weft_tcp_sealed_flush(stream);
	size_t written = 0;

	while (!result && written < size) {
		struct iovec records = {stream->link->tcp->records};
		ssize_t sealed = weft_tcp_seal(stream, from, written, size - written, &records);

		result = sealed < 0 ? sealed : send_records(stream, records);
		if (!result)
			written += (size_t)sealed;
	}
	return written ? (ssize_t)written : result;
}
