/* The state of the TCP transport and of its links, and what its files ask of each other. */
#ifndef WEFT_TCP_LINK_H
#define WEFT_TCP_LINK_H

#include "core/rendezvous.h"
#include "core/rma/direct.h"
#include "reactor/acceptor.h"
#include "tcp/net.h"
#include "tcp/pace.h"
#include "tcp/port.h"
#include "tcp/stripes.h"

#define WEFT_TCP_READ_SIZE (256 * WEFT_KIB)
#define WEFT_TCP_BATCH_SIZE (64 * WEFT_KIB)
/* The least data that a frame is striped for. */
#define WEFT_TCP_STRIPED_MIN (128 * WEFT_KIB)
/* For this many frames after a direct or an early one, another is expected. */
#define WEFT_TCP_EXPECTED_FOR 16

struct weft_tcp {
	struct weft_transport transport;
	struct weft_reactor *reactor;

	/* Reads the hot links in every turn. The reactor has it only while there are any. */
	struct weft_source source;
	struct weft_list hot;
	unsigned hot_count;

	struct weft_tls_context *tls; /* NULL until it is needed. */
	uint32_t boot_id;             /* The same, with 0. */
	struct weft_acceptor acceptor;
	struct weft_list named; /* The application's listeners. */
	struct weft_tcp_ports by_address;
	struct weft_watcher published; /* Due once those have begun to listen. */
	struct weft_tcp_pace pace;
	unsigned striped_links;
	bool lacks_keep_alive; /* That has been logged. */

	/* All links share these buffers. A link keeps only the start of an unfinished frame. */
	struct weft_tcp_link *reader; /* Its bytes from `start` to `end` wait for memory. */
	struct weft_tcp_link *holder; /* Or they are the start of its next frame. */
	size_t start, end;
	_Alignas(8) char in[WEFT_TCP_READ_SIZE];
	_Alignas(8) char out[WEFT_TCP_FRAME_SIZE(WEFT_TCP_BATCH_SIZE)];
	char record[WEFT_TLS_RECORD_MAX]; /* Plaintext that had to be gathered. */
	char records[WEFT_TCP_SEALED_SIZE(WEFT_TCP_SEAL_MAX)];
};

/* The frame that is half written. */
struct weft_tcp_outgoing {
	struct weft_tcp_head head;
	struct weft_op *op; /* NULL makes the rest void. */
	size_t offset;      /* Of its payload in the operation. */
	size_t left;        /* 0 if there is no such frame. */
};

/* The DATA or direct frame that is half read. */
struct weft_tcp_incoming {
	struct weft_op *op; /* NULL drops the rest. */
	size_t payload_left;
	size_t tail_left; /* 0 if there is no such frame. */
	uint8_t stripes;  /* While its data is coming on those. Nothing else is read meanwhile. */
};

struct weft_tcp_early {
	uint32_t permitted;  /* Bytes that we may send early. */
	uint32_t permitting; /* Those that the peer may. */
	uint32_t hits;       /* The peer's large messages in a row that found a receive. */
};

struct weft_tcp_link {
	struct weft_link base;
	struct weft_tcp *tcp;
	struct weft_tcp_dial *dial; /* Until there is a connection. */
	struct weft_tcp_stream stream;
	struct weft_task task; /* Writes, and ends the link. */

	struct weft_list queue; /* Frames to write, in order. */
	size_t queued_bytes;
	struct weft_tcp_outgoing outgoing;
	uint64_t last_post; /* In ticks. */
	struct weft_sender sender;
	size_t packed, taken; /* For the sender: bytes of the queue, and those that it was given. */

	struct weft_tcp_incoming incoming;
	void *kept; /* A block with the start of a frame. */
	size_t kept_size;
	unsigned direct_expected; /* Counts down with each other frame. */
	unsigned bulk;            /* Counts down with each short read after a long one. */
	bool unread;              /* Bytes wait that no poll would report. */

	struct weft_tcp_stripes *stripes; /* Or NULL. */
	uint64_t bulk_bytes;
	bool stripes_considered;
	bool dialled;   /* This side made the connection. */
	uint64_t token; /* What a stripe must present. */
	struct weft_list stripe_dials;

	struct weft_list in_hot;
	uint64_t last_read; /* In ticks. */
	uint64_t sleeps_seen;

	struct weft_alarm check; /* Runs while the peer's kernel has bytes to acknowledge. */
	uint64_t check_delay;
	uint64_t heard_at;
	uint32_t segments_seen;

	struct weft_tcp_early early;
	uint64_t part_by;
	bool awaits_fin_ack; /* Its sockets are shut for writing. See weft_tcp_link_is_delivered().
			      */
};

extern const struct weft_transport_ops weft_tcp_ops;

/* Its rx.take is given a struct weft_tcp_head, with any message or prefix behind it. */
struct weft_tcp_protocol {
	struct weft_protocol base;
	/* The kernel has all of a frame of @op. */
	void (*written)(struct weft_tcp_link *link, struct weft_op *op,
			const struct weft_tcp_head *head);
};

extern const struct weft_tcp_protocol weft_tcp_eager, weft_tcp_early, weft_tcp_rendezvous,
	weft_tcp_direct;

static inline struct weft_tcp_link *weft_tcp_link_of(struct weft_link *link)
{
	return weft_container_of(link, struct weft_tcp_link, base);
}

static inline struct weft_tcp *weft_tcp_of(struct weft_transport *transport)
{
	return weft_container_of(transport, struct weft_tcp, transport);
}

static inline const struct weft_settings *weft_tcp_settings(const struct weft_tcp *tcp)
{
	return &tcp->transport.endpoint->settings;
}

static inline struct weft_header weft_tcp_header_of(const struct weft_tcp_head *head)
{
	return (struct weft_header){head->tag,   head->imm,   head->length,
				    head->token, head->flags, head->kind};
}

/* Is it a shortage that a later write may not meet? */
static inline bool weft_tcp_is_passing(ssize_t err)
{
	return err == -EAGAIN || err == -ENOBUFS || err == -ENOMEM;
}

/* The bytes of a frame's payload that come before its data. */
static inline size_t weft_tcp_prefix_size(const struct weft_tcp_head *head)
{
	return head->kind == WEFT_TCP_DIRECT ? head->length : 0;
}

static inline void weft_tcp_incoming_advance(struct weft_tcp_incoming *incoming, size_t size)
{
	incoming->payload_left -= size;
	if (incoming->op)
		incoming->op->transfer.moved += size;
}

static inline struct weft_tcp_stream *weft_tcp_stream_after(struct weft_tcp_stream *stream)
{
	struct weft_tcp_stripes *stripes = stream->link->stripes;

	if (!stripes)
		return NULL;
	struct weft_tcp_stripe *next =
		stream == &stream->link->stream
			? stripes->at
			: weft_container_of(stream, struct weft_tcp_stripe, stream) + 1;

	for (; next < stripes->at + stripes->count; next++)
		if (next->stream.watch.fd >= 0)
			return &next->stream;
	return NULL;
}

/* The first connection, and the stripes that are connected. */
#define weft_tcp_each_stream(each, link)                                                           \
	for (struct weft_tcp_stream *each = &(link)->stream; each;                                 \
	     each = weft_tcp_stream_after(each))

/* tcp/poll.c */

void weft_tcp_poll_init(struct weft_tcp *tcp);
void weft_tcp_stream_ready(struct weft_watch *watch, uint32_t events);
/* In progress only. Waits for what the link's state calls for. */
void weft_tcp_update_watches(struct weft_tcp_link *link);
void weft_tcp_cool(struct weft_tcp_link *link);

static inline bool weft_tcp_is_hot(const struct weft_tcp_link *link)
{
	return !weft_list_empty(&link->in_hot);
}

/* tcp/link.c */

/* Not yet attached to a peer. Returns NULL when out of memory. */
struct weft_tcp_link *weft_tcp_link_create(struct weft_tcp *tcp);
void weft_tcp_link_release(struct weft_link *base);
/* Takes a connection whose handshake is done. Runs the user's peer callback. */
void weft_tcp_link_start(struct weft_tcp_link *link, struct weft_tcp_connection connection,
			 const struct weft_tcp_hello *hello);
void weft_tcp_link_attend(struct weft_link *base);
/* Closes the link, keeping the message that weft_fail() recorded as the reason. */
void weft_tcp_link_broken(struct weft_tcp_link *link, int status);

static inline uint64_t weft_tcp_part_by(const struct weft_tcp_link *link)
{
	const struct weft_endpoint *endpoint = link->tcp->transport.endpoint;

	return endpoint->closing ? endpoint->close_by : link->part_by;
}

static inline void weft_tcp_link_schedule(struct weft_tcp_link *link)
{
	weft_task_schedule(&link->tcp->reactor->scheduler, &link->task);
}

static inline void weft_tcp_read_later(struct weft_tcp_link *link)
{
	link->unread = true;
	weft_tcp_link_schedule(link);
}

/* tcp/dial.c */

int weft_tcp_connect(struct weft_transport *transport, struct weft_peer *peer);
/* Has it asked to join, so that the peer may be taking it for the link? */
bool weft_tcp_dial_has_joined(const struct weft_tcp_dial *dial);
/* An address whose host has accepted the call, or else one with port 0. */
struct weft_inet weft_tcp_dial_accepted_at(const struct weft_tcp_dial *dial);
/* Harmless on a link that is not dialling. */
void weft_tcp_dial_stop(struct weft_tcp_link *link);

/* tcp/dial_stripe.c */

/* Unless it fails, a later turn calls weft_tcp_link_add_stripe() or _stripe_failed(). */
int weft_tcp_dial_stripe(struct weft_tcp_link *link, unsigned index);
void weft_tcp_stripe_dials_stop(struct weft_tcp_link *link);

/* tcp/encryption.c */

/* Must every caller show a certificate? */
bool weft_tcp_tls_checks_callers(const struct weft_tcp *tcp);

/* tcp/listen.c */

int weft_tcp_listen_for_peers(struct weft_tcp *tcp);
void weft_tcp_unlisten(struct weft_transport *transport);

/* tcp/post.c */

/* A tx.inject and a tx.start, for the frame that the header describes. */
bool weft_tcp_inject(struct weft_link *base, const struct weft_header *header,
		     struct weft_iov payload);
bool weft_tcp_post(struct weft_link *base, struct weft_op *op);
void weft_tcp_sender_init(struct weft_tcp_link *link);

/* tcp/write.c */

/* Queues a frame of the transport's own, which has no payload. */
void weft_tcp_post_own(struct weft_tcp_link *link, const struct weft_header *header);
/* Starts a frame whose payload is at @offset in @op. No other frame is half written. */
void weft_tcp_write_frame(struct weft_tcp_link *link, struct weft_op *op, struct weft_tcp_head head,
			  size_t offset);
/* Voids the frame of @op if that is half written. Returns whether @op was in the queue. */
bool weft_tcp_retract(struct weft_tcp_link *link, struct weft_op *op);
/* Writes a bounded share. */
void weft_tcp_write(struct weft_tcp_link *link);
bool weft_tcp_has_output(struct weft_tcp_link *link);
/* Is there no room for what must go next? */
bool weft_tcp_is_blocked(const struct weft_tcp_link *link);

/* tcp/read.c */

/* Reads a bounded share. Returns whether anything came. */
bool weft_tcp_read(struct weft_tcp_link *link);
void weft_tcp_drop_input(struct weft_tcp_link *link);

/* tcp/rendezvous.c */

/* The payload of link->incoming has been read, and then its tail. */
void weft_tcp_end_data(struct weft_tcp_link *link, bool valid);
void weft_tcp_cancel_receive(struct weft_link *base, struct weft_op *op, int status);

/* tcp/early.c */

/* For a send that is about to be announced. */
bool weft_tcp_may_go_early(struct weft_tcp_link *link, const struct weft_op *op);
/* Before the RTS is matched. It may earn its sender a permit. */
void weft_tcp_note_rts(struct weft_tcp_link *link, const struct weft_header *rts);

/* tcp/direct.c */

/* Gives up the direct frames that are to be written. */
void weft_tcp_drop_direct(struct weft_tcp_link *link, const struct weft_op *except);

/* tcp/liveness.c */

/* Has the kernel probe an idle connection often enough for the shorter of the two timeouts. */
#define WEFT_TCP_GONE_SILENT                                                                       \
	"its host has gone silent: check the network, or raise WEFT_TCP_TIMEOUT"

void weft_tcp_keep_alive(struct weft_tcp *tcp, int fd, uint64_t peer_timeout_ms);
void weft_tcp_liveness_init(struct weft_tcp_link *link);
/* Something has been written. */
void weft_tcp_expect_ack(struct weft_tcp_link *link);
/* Leaves out what the kernel does not tell. */
size_t weft_tcp_link_unacknowledged(struct weft_tcp_link *link);
/* For a link that has written its goodbye: is the peer's kernel known to have every byte? */
bool weft_tcp_link_is_delivered(struct weft_tcp_link *link);
uint64_t weft_tcp_round_trip(struct weft_link *base);

#endif
