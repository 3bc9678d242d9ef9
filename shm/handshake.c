/*
 * A link's handshake, once it has a socket. Each side sends one hello for its own segment, and may
 * send messages as soon as that segment would reach the peer even if this process ended.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/admit.h"
#include "shm/extents.h"
#include "shm/ring.h"
#include "shm/single_copy.h"
#include "shm/socket.h"

/* Extents aside, a peer has no more than one of each kind to send, and the heap twice. */
#define PACKETS_PER_CALL (WEFT_SHM_PACKET_KINDS + 1)

static void socket_ready(struct weft_watch *watch, uint32_t events);

static int watch_socket(struct weft_shm_socket *socket)
{
	if (socket->watch.fd < 0 || socket->watch.events)
		return 0;
	socket->watch.ready = socket_ready;
	/* Its hang-up is how the peer learns of our death. */
	socket->watch.outside_ring = true;
	int err = weft_watch_change(socket->link->shm->reactor, &socket->watch, POLLIN);

	if (err)
		socket->watch.events = 0;
	return err;
}

static int send_due(struct weft_shm_link *link)
{
	for (; link->packets_due; link->packets_due &= link->packets_due - 1) {
		int err = weft_shm_send_packet(link, __builtin_ctz(link->packets_due));

		if (err)
			return err;
	}
	/* If both sides have dialled, the socket that the lower identity made stays. */
	if (link->accepted.watch.fd >= 0 &&
	    link->base.peer->contact.identity < link->shm->transport.endpoint->contact.identity)
		weft_shm_socket_close(link->shm->reactor, &link->made.watch, WEFT_SHM_MOVED);
	return 0;
}

static void end_as_refused(struct weft_shm_link *link, int err)
{
	weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
	link->refusal = err;
	weft_link_end(&link->base, WEFT_LINK_ENDING, -EHOSTUNREACH);
}

void weft_shm_advance(struct weft_shm_link *link)
{
	int err = weft_shm_choose_socket(link);
	bool unreachable = err;
	/* Even while our dial waits, the peer's nudges come on the socket that it made. */
	int watch_err = watch_socket(&link->accepted);

	if (weft_shm_peer_methods(link) & WEFT_SHM_PROBED)
		weft_fd_close(&link->out_fd);
	if (!err && !(err = watch_err) && !(err = watch_socket(&link->made)) && !link->base.status)
		err = send_due(link);
	if (link->out_fd < 0 && link->base.stage == WEFT_LINK_CONNECTING)
		weft_link_up(&link->base);
	if (err == -EAGAIN || weft_is_shortage(err))
		weft_shm_advance_later(link, err);
	else if (unreachable && !link->base.status)
		end_as_refused(link, err);
	/* After any other error the peer has closed the socket, and the watch will find that. */
}

void weft_shm_advance_later(struct weft_shm_link *link, int err)
{
	struct weft_shm *shm = link->shm;

	weft_acceptor_note_shortage(&shm->acceptor, err);
	weft_list_append_once(&shm->unfinished, &link->in_unfinished);
	if (!err || !shm->retry.place)
		weft_alarm_start(&shm->reactor->scheduler, &shm->retry,
				 err ? WEFT_SHORTAGE_PAUSE : 0);
}

void weft_shm_offer_bell(struct weft_shm_link *link)
{
	if (!link->base.peer_serial || (link->packets_sent & WEFT_SHM_BIT(WEFT_SHM_BELL)))
		return;
	link->nudged = true;
	link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_BELL);
	weft_shm_advance_later(link, 0);
}

static void advance_unfinished(struct weft_alarm *alarm)
{
	struct weft_list due;

	weft_list_take(&due, &weft_container_of(alarm, struct weft_shm, retry)->unfinished);
	while (!weft_list_empty(&due)) {
		struct weft_shm_link *link =
			weft_list_first(&due, struct weft_shm_link, in_unfinished);

		weft_list_detach(&link->in_unfinished);
		weft_shm_advance(link);
	}
}

void weft_shm_handshake_init(struct weft_shm *shm)
{
	weft_list_init(&shm->unfinished);
	weft_list_init(&shm->passing);
	weft_alarm_init(&shm->retry, advance_unfinished);
}

/* Returns the descriptor that came, or else one for the file that the packet names. */
static int take_file(struct weft_shm_inbox *inbox, pid_t pid)
{
	int fd = inbox->fds[0];

	inbox->fds[0] = -1;
	return fd >= 0 ? fd : weft_file_open(pid, &inbox->packet.file);
}

int weft_shm_map_segment(struct weft_shm_inbox *inbox, pid_t pid, struct weft_shm_segment **segment)
{
	int fd = take_file(inbox, pid);
	void *map = NULL;
	int err = fd < 0 ? fd : weft_segment_map(fd, sizeof(**segment), &map);

	weft_fd_close(&fd);
	*segment = map;
	return err == -ENOENT ? 0 : err;
}

static bool set_partner(struct weft_shm_segment *segment, uint64_t serial)
{
	uint64_t before = 0;

	return atomic_compare_exchange_strong(&segment->partner, &before, serial) ||
	       before == serial;
}

bool weft_shm_pair(struct weft_shm_link *link, uint64_t serial, struct weft_shm_segment *segment)
{
	return (!segment || set_partner(segment, link->base.serial)) &&
	       set_partner(link->out, serial);
}

static void tell_of_pool(struct weft_shm_link *link)
{
	if (link->in && link->peer_commons)
		atomic_store(&link->in->reader_has_pool, true);
}

static void start_reading(struct weft_shm_link *link, struct weft_shm_segment *segment)
{
	link->in = segment;
	link->base.their_gates = segment->gates;
	link->help.their_gate = &segment->help_gate;
	link->rx_cell = segment->cells;
	atomic_store(&segment->reader_polls, weft_shm_polls(link->shm));
	weft_shm_probe(link);
	tell_of_pool(link);
	weft_shm_link_schedule(link);
}

void weft_shm_welcome(struct weft_shm_link *link)
{
	if (link->welcomed)
		return;
	link->welcomed = true;
	weft_link_answered(&link->base);
}

void weft_shm_take_hello(struct weft_shm_link *link, const struct weft_shm_inbox *inbox,
			 struct weft_shm_segment *segment)
{
	link->base.peer_serial = link->base.peer->serial_seen = inbox->packet.serial;
	link->base.features = inbox->packet.features;
	link->peer_cookie = inbox->packet.cookie;
	link->peer_segment = inbox->packet.segment_address;
	link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_BELL);
	if (!inbox->count)
		link->packets_due |=
			WEFT_SHM_BIT(segment ? WEFT_SHM_MAPPED : WEFT_SHM_WANT_SEGMENT);
	if (segment)
		start_reading(link, segment);
	weft_shm_advance(link);
	weft_shm_welcome(link);
}

/* Takes the answer to our hello, or the segment that we have asked for. */
static int take_segment(struct weft_shm_link *link, struct weft_shm_inbox *inbox)
{
	const struct weft_shm_packet *packet = &inbox->packet;
	bool is_hello = packet->kind == WEFT_SHM_HELLO;
	struct weft_shm_segment *segment;

	if (link->in || link->base.stage >= WEFT_LINK_CLOSED ||
	    (is_hello ? link->base.peer_serial || packet->serial <= link->base.peer->serial_seen
		      : packet->serial != link->base.peer_serial))
		return weft_fail(-ECONNABORTED, "it dropped the link");
	int err = link->shm->peers_hidden ? weft_shm_inbox_vouch(inbox) : 0;

	if (err || (err = weft_shm_map_segment(inbox, link->pid, &segment)))
		return err;
	if (!weft_shm_pair(link, packet->serial, segment)) {
		weft_segment_unmap(segment, sizeof(*segment));
		return weft_fail(-ECONNABORTED, "it dropped the link");
	}
	if (is_hello)
		weft_shm_take_hello(link, inbox, segment);
	else if (segment)
		start_reading(link, segment);
	return 0;
}

static int take_bell(struct weft_shm_link *link, struct weft_shm_inbox *inbox)
{
	struct stat status;
	void *commons;

	if (link->peer_commons || inbox->count != 2)
		return weft_fail(-EPROTO, "its bell is malformed");
	int flags = fcntl(inbox->fds[1], F_GETFL);

	if (flags < 0 || fstat(inbox->fds[1], &status))
		return weft_fail_errno("examining its eventfd");
	/* Writing to a pipe or a socket could block us, or raise SIGPIPE. */
	if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || !(flags & O_NONBLOCK))
		return weft_fail(-EPROTO, "its bell comes with no eventfd");
	int err = weft_segment_map(inbox->fds[0], sizeof(*link->peer_commons), &commons);

	if (err)
		return err;
	/* Other peers' messages are there too, and no stray write of ours may reach them. */
	if (mprotect(commons, WEFT_SHM_POOL_SIZE, PROT_READ)) {
		err = weft_fail_errno("mprotect");
		weft_segment_unmap(commons, sizeof(*link->peer_commons));
		return err;
	}
	link->peer_commons = commons;
	tell_of_pool(link);
	link->peer_group = inbox->packet.bell_group;
	link->peer_wake_fd = inbox->fds[1];
	inbox->fds[1] = -1;
	return 0;
}

static int take_heap(struct weft_shm_link *link, struct weft_shm_inbox *inbox)
{
	int fd = take_file(inbox, link->pid);

	if (fd == -ENOENT)
		link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_WANT_HEAP);
	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	weft_fd_close(&link->peer_heap_fd);
	link->peer_heap_fd = fd;
	return 0;
}

static int take_packet(struct weft_shm_link *link, struct weft_shm_inbox *inbox)
{
	if (inbox->packet.from != link->base.peer->contact.identity ||
	    inbox->packet.to != link->shm->transport.endpoint->contact.identity)
		return weft_fail(-EPROTO, "another endpoint answered");
	switch (inbox->packet.kind) {
	case WEFT_SHM_HELLO:
	case WEFT_SHM_SEGMENT:
		return take_segment(link, inbox);
	case WEFT_SHM_BELL:
		return take_bell(link, inbox);
	case WEFT_SHM_HEAP:
		return take_heap(link, inbox);
	case WEFT_SHM_WANT_SEGMENT:
		link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_SEGMENT);
		link->asked = true;
		return 0;
	case WEFT_SHM_WANT_HEAP:
		if (link->packets_sent & WEFT_SHM_BIT(WEFT_SHM_HEAP))
			link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_HEAP);
		link->asked = true;
		return 0;
	case WEFT_SHM_WANT_EXTENTS:
		return weft_shm_take_want_extents(link, &inbox->packet);
	case WEFT_SHM_EXTENT:
		return weft_shm_take_extent(link, inbox);
	case WEFT_SHM_EXTENTS_END:
		return weft_shm_take_extents_end(link, &inbox->packet);
	default:
		return 0;
	}
}

static void take_goodbye(struct weft_shm_socket *socket, int goodbye)
{
	struct weft_shm_link *link = socket->link;
	const char *refusal = link->base.peer_serial ? NULL : weft_shm_refusal_text(goodbye);

	weft_watch_close_socket(link->shm->reactor, &socket->watch);
	if (goodbye == WEFT_SHM_MOVED) {
		if (link->made.watch.fd >= 0)
			return;
		/* It moved to a socket of an earlier link of ours. */
		goodbye = ECONNABORTED;
	}
	link->peer_silent = true;
	/* Unlike the refusals to share memory, this one rules out the other transports too. */
	if (goodbye == EKEYREJECTED) {
		weft_peer_note(link->base.peer, "shm: " WEFT_NOT_ADMITTED);
		weft_link_end(&link->base, WEFT_LINK_ENDING, -EKEYREJECTED);
		return;
	}
	if (refusal && !link->base.status)
		end_as_refused(link, weft_fail_plain(-goodbye, refusal));
	else if (weft_shm_refusal_text(goodbye))
		weft_link_end(&link->base, WEFT_LINK_ENDING, -ECONNABORTED);
	else
		weft_link_end(&link->base, WEFT_LINK_ENDING,
			      goodbye ? weft_status_from_peer((uint64_t)goodbye) : -ECONNRESET);
}

/* Returns whether there may be more to take. */
static bool read_packet(struct weft_shm_socket *socket)
{
	struct weft_shm_link *link = socket->link;
	struct weft_shm_inbox inbox;
	int fd = socket->watch.fd, err = weft_shm_socket_peek(fd, &inbox);

	if (!err || (weft_is_shortage(err) && inbox.packet.kind == WEFT_SHM_EXTENT))
		err = take_packet(link, &inbox);
	weft_shm_inbox_close(&inbox);
	if (inbox.nudged) {
		link->nudged = true;
		link->packets_due |= WEFT_SHM_BIT(WEFT_SHM_BELL);
	}
	/* A link works without a bell or a heap, and waiting would hide its goodbye. */
	if (weft_is_shortage(err) && inbox.packet.kind >= WEFT_SHM_BELL) {
		weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
		weft_acceptor_note_shortage(&link->shm->acceptor, err);
		err = 0;
	}
	if (!err) {
		weft_shm_socket_consume(fd);
	} else if (err == -EPIPE) {
		take_goodbye(socket, inbox.goodbye);
	} else if (weft_is_shortage(err)) {
		weft_watch_stop(link->shm->reactor, &socket->watch);
		socket->watch.events = 0;
		weft_shm_advance_later(link, err);
	} else if (err != -EAGAIN) {
		weft_peer_note(link->base.peer, "shm: %s", weft_error_text());
		weft_shm_socket_close(link->shm->reactor, &socket->watch,
				      weft_shm_goodbye_for(err));
		link->peer_silent = true;
		weft_link_end(&link->base, WEFT_LINK_ENDING, err);
	}
	return !err;
}

static void read_socket(struct weft_shm_socket *socket)
{
	for (int i = 0; i < PACKETS_PER_CALL && socket->watch.fd >= 0; i++)
		if (!read_packet(socket))
			break;
	weft_shm_link_schedule(socket->link);
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_shm_socket *socket = weft_container_of(watch, struct weft_shm_socket, watch);

	(void)events;
	read_socket(socket);
	/* A socket that waits out a shortage must not be watched again before the alarm. */
	if (watch->events)
		weft_shm_advance(socket->link);
}

void weft_shm_read_sockets(struct weft_shm_link *link)
{
	read_socket(&link->accepted);
	if (link->dialled)
		read_socket(&link->made);
	weft_shm_advance_later(link, 0);
}
