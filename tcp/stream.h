/* One connection of a link, in the clear or inside TLS, read and written as a socket is. */
#ifndef WEFT_TCP_STREAM_H
#define WEFT_TCP_STREAM_H

#include <sys/socket.h>

#include "core/rma/direct.h"
#include "reactor/intake.h"
#include "tcp/net.h"

/*
 * Each write starts a new kernel buffer, and a small one that starts is taken whole. That is what
 * lets an inject leave entirely or not at all.
 */
#define WEFT_TCP_SEND_FLAGS (MSG_NOSIGNAL | MSG_EOR)
/* The buffers of any frame, with its head and its tail. */
#define WEFT_TCP_IOV_MAX (WEFT_DIRECT_IOV_MAX + 2)

/* The most plaintext for one system call, and the room that its records need. */
#define WEFT_TCP_SEAL_MAX (128 * WEFT_KIB)
#define WEFT_TCP_SEALED_SIZE(size) ((size) + WEFT_KIB)

struct weft_tcp_stream {
	struct weft_watch watch; /* Its events are 0 while it is not running. */
	struct weft_tcp_link *link;
	struct weft_intake *intake; /* Or NULL. */
	bool blocked;               /* The socket is full. */

	struct weft_tls *tls; /* If it is NULL, the rest is unused. */
	struct weft_tls_carrier carrier;
	char *seal_to, *seal_end; /* During a write, the room for the next records. */
	size_t room;              /* What the kernel is sure to take, with its own overhead. */
	char *backlog;            /* Records that it has refused nevertheless. */
	size_t backlog_size;
	int read_error; /* An errno that came behind some bytes, or 0. */
};

/* tcp/stream.c */

/* The caller has set `link` and watch.ready. */
void weft_tcp_stream_open(struct weft_tcp_stream *stream, struct weft_tcp_connection connection);
/* Harmless if the descriptor is negative. */
void weft_tcp_stream_close(struct weft_tcp_stream *stream);
/* Polls for @events, or for nothing. A failure breaks the link. */
void weft_tcp_stream_watch(struct weft_tcp_stream *stream, uint32_t events);

static inline bool weft_tcp_stream_is_on_ring(const struct weft_tcp_stream *stream)
{
	return stream->intake && weft_intake_holds_socket(stream->intake);
}

/* As recv(), beneath any TLS. */
static inline ssize_t weft_tcp_stream_receive(struct weft_tcp_stream *stream, void *to, size_t size)
{
	return weft_tcp_stream_is_on_ring(stream) ? weft_intake_read(stream->intake, to, size)
						  : recv(stream->watch.fd, to, size, 0);
}

/*
 * As readv(). The first @expected bytes are known to be on their way, and go to the user's
 * buffers; there are none while the stream is on the ring, and then only one buffer.
 */
ssize_t weft_tcp_stream_read(struct weft_tcp_stream *stream, struct weft_iov to, size_t expected);
/* Acts on a read that brought nothing, by its result and errno. Returns false if it may yet. */
bool weft_tcp_stream_has_ended(struct weft_tcp_stream *stream, ssize_t result);

/*
 * Writes up to @size bytes from @offset, and returns how many. It notes a socket that is full or
 * has failed. -EFAULT: the kernel has refused a buffer.
 */
ssize_t weft_tcp_stream_write(struct weft_tcp_stream *stream, struct weft_iov from, size_t offset,
			      size_t size);
/* The same note, for a write of @size bytes with a count or a negative errno as its @result. */
size_t weft_tcp_stream_note_write(struct weft_tcp_stream *stream, ssize_t result, size_t size);

/* tcp/sealed.c, for a stream that has TLS. */

void weft_tcp_sealed_open(struct weft_tcp_stream *stream);
ssize_t weft_tcp_sealed_read(struct weft_tcp_stream *stream, struct weft_iov to, size_t expected);
/* Returns a count or a negative errno. */
ssize_t weft_tcp_sealed_write(struct weft_tcp_stream *stream, struct weft_iov from, size_t size);
/* Sends the backlog. Returns 0 once there is none, or a negative errno. */
int weft_tcp_sealed_flush(struct weft_tcp_stream *stream);
/*
 * The two halves of a write. The first seals as much as the kernel has room for into @records, sets
 * its length, and returns how much or a negative errno. The second returns 0 or a negative errno.
 */
ssize_t weft_tcp_seal(struct weft_tcp_stream *stream, struct weft_iov from, size_t offset,
		      size_t size, struct iovec *records);
int weft_tcp_sealed_sent(struct weft_tcp_stream *stream, struct iovec records, ssize_t result);

/* Might a read succeed, though no poll says so? */
static inline bool weft_tcp_stream_has_input(const struct weft_tcp_stream *stream)
{
	return (stream->intake && weft_intake_has_news(stream->intake)) ||
	       (stream->tls && (stream->read_error || weft_tls_has_input(stream->tls)));
}

#endif
