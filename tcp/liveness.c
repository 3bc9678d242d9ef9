/*
 * Telling a silent host from a stopped process. The kernel's keep-alive covers an idle connection.
 * It rests while bytes are unacknowledged, and TCP_USER_TIMEOUT would then also kill a peer that
 * only has a full buffer. So for that time we look whether any segment at all comes from the host:
 * a live one acknowledges, answers window probes, or sends keep-alives of its own.
 */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "tcp/link.h"

/* Just longer than a delayed acknowledgement, so that one check usually ends the matter. */
#define FIRST_CHECK (50 * WEFT_MS)
#define PARTING_CHECK WEFT_MS
#define CHECKS_PER_TIMEOUT 8
/* In units of weft_ticks_stride(): about 25 milliseconds. */
#define JUST_NOW_STRIDES 8192
#define KEEP_ALIVE_PROBES_MAX 127

static bool set_option(int fd, int level, int name, uint64_t value)
{
	return !setsockopt(fd, level, name, &(int){(int)value}, sizeof(int));
}

void weft_tcp_keep_alive(struct weft_tcp *tcp, int fd, uint64_t peer_timeout_ms)
{
	uint64_t own = weft_tcp_settings(tcp)->tcp_timeout_ns / WEFT_SECOND;
	uint64_t period = weft_max(weft_min(own, peer_timeout_ms / 1000) / CHECKS_PER_TIMEOUT, 1);
	/* The kernel's timers may run an eighth late. */
	uint64_t probes = weft_min(weft_max(own * 7 / 8 / period, 3) - 1, KEEP_ALIVE_PROBES_MAX);
	bool is_set = set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
		      set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, period) &&
		      set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, period) &&
		      set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probes);

	if (is_set || tcp->lacks_keep_alive)
		return;
	tcp->lacks_keep_alive = true;
	weft_log(&tcp->reactor->scheduler.log, WEFT_LOG_WARN,
		 "the kernel refuses TCP keep-alive (%s), so a host that goes silent may not be "
		 "noticed: give operations a deadline",
		 strerror(errno));
}

/* Negative if the kernel does not tell, as gVisor does not. */
static int unacknowledged(const struct weft_tcp_stream *stream)
{
	int bytes = 0;

	return stream->watch.fd >= 0 && ioctl(stream->watch.fd, SIOCOUTQ, &bytes) ? -1 : bytes;
}

size_t weft_tcp_link_unacknowledged(struct weft_tcp_link *link)
{
	size_t bytes = 0;

	weft_tcp_each_stream (stream, link) {
		int queued = unacknowledged(stream);

		bytes += stream->backlog_size + (queued > 0 ? (size_t)queued : 0);
	}
	return bytes;
}

/* Without a count of bytes, send a FIN: its acknowledgement covers all that went before. */
bool weft_tcp_link_is_delivered(struct weft_tcp_link *link)
{
	bool delivered = true;

	if (weft_tcp_link_unacknowledged(link))
		return false;
	weft_tcp_each_stream (stream, link) {
		if (unacknowledged(stream) >= 0)
			continue;
		link->awaits_fin_ack = true;
		shutdown(stream->watch.fd, SHUT_WR);
		delivered &= weft_tcp_socket_fin_is_acked(stream->watch.fd);
	}
	return delivered;
}

static struct tcp_info info_of(const struct weft_tcp_stream *stream)
{
	struct tcp_info info = {0};

	getsockopt(stream->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	return info;
}

uint64_t weft_tcp_round_trip(struct weft_link *base)
{
	return info_of(&weft_tcp_link_of(base)->stream).tcpi_min_rtt * (WEFT_MS / 1000);
}

static uint64_t silence(struct weft_tcp_link *link, uint64_t now)
{
	uint32_t segments = 0;

	/* Count segments, not acknowledgements: a full peer may send only keep-alives. */
	weft_tcp_each_stream (stream, link)
		segments += info_of(stream).tcpi_segs_in;
	/* The handshake alone has some, so a count of 0 means that the kernel keeps none. */
	if (!link->heard_at || !segments || segments != link->segments_seen)
		link->heard_at = now;
	link->segments_seen = segments;
	return now - link->heard_at;
}

/* Among many busy links, asking the kernel about each would cost more calls than their traffic. */
static bool has_just_spoken(const struct weft_tcp_link *link)
{
	uint64_t now = weft_ticks();

	return weft_senders_are_crowded(&link->tcp->reactor->senders, now) && !link->base.status &&
	       now - link->last_read < JUST_NOW_STRIDES * weft_ticks_stride();
}

static void check(struct weft_alarm *alarm)
{
	struct weft_tcp_link *link = weft_container_of(alarm, struct weft_tcp_link, check);
	struct weft_scheduler *scheduler = &link->tcp->reactor->scheduler;
	uint64_t step = weft_tcp_settings(link->tcp)->tcp_timeout_ns / CHECKS_PER_TIMEOUT;
	uint64_t now = scheduler->now(scheduler);

	if (link->base.stage == WEFT_LINK_PARTING)
		weft_tcp_link_schedule(link);
	if (has_just_spoken(link)) {
		weft_tcp_expect_ack(link);
		return;
	}
	if (link->base.stage != WEFT_LINK_PARTING && !weft_tcp_link_unacknowledged(link))
		return;
	/* A segment is seen up to a step late, and so is the end of the silence. */
	if (silence(link, now) >= (CHECKS_PER_TIMEOUT - 2) * step) {
		weft_error_record_plain(WEFT_TCP_GONE_SILENT);
		weft_tcp_link_broken(link, -ECONNRESET);
		return;
	}
	link->check_delay = weft_min(2 * link->check_delay,
				     link->base.stage == WEFT_LINK_PARTING ? FIRST_CHECK : step);
	if (link->base.stage == WEFT_LINK_PARTING && weft_tcp_part_by(link) > now)
		link->check_delay = weft_min(link->check_delay, weft_tcp_part_by(link) - now);
	weft_alarm_start(scheduler, alarm, link->check_delay);
}

void weft_tcp_liveness_init(struct weft_tcp_link *link)
{
	weft_alarm_init(&link->check, check);
}

void weft_tcp_expect_ack(struct weft_tcp_link *link)
{
	if (link->check.place)
		return;
	link->heard_at = 0;
	link->check_delay = link->base.stage == WEFT_LINK_PARTING ? PARTING_CHECK : FIRST_CHECK;
	weft_alarm_start(&link->tcp->reactor->scheduler, &link->check, link->check_delay);
}
