/*
 * Taking in the links that peers start. One peer's hellos are taken in the order sent, and each
 * waits until the link before it is down. So nothing from an earlier link follows a later one.
 */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/admit.h"
#include "shm/link.h"
#include "shm/socket.h"

struct caller {
	struct weft_caller base;
	pid_t pid;
	uint64_t identity; /* 0 until its hello has been seen. */
	bool foreign;      /* It is of our former user: we take its messages, and share nothing. */
	uint32_t cells_taken;
};

static struct weft_shm *shm_of(const struct weft_caller *caller)
{
	return weft_container_of(caller->socket->acceptor, struct weft_shm, acceptor);
}

/* io_uring can keep the socket of a dead process open for some milliseconds. */
static bool has_gone(const struct caller *caller)
{
	return weft_shm_socket_has_hung_up(caller->base.watch.fd) ||
	       (caller->pid && getpgid(caller->pid) < 0 && errno == ESRCH);
}

static int vouch(struct weft_caller *base)
{
	struct caller *caller = weft_container_of(base, struct caller, base);
	uid_t first_user = shm_of(base)->first_user;

	/* It took us for the user that we were, and is not there to send its messages again. */
	caller->foreign = first_user != geteuid() &&
			  !weft_shm_socket_vouch(base->watch.fd, first_user, &caller->pid) &&
			  has_gone(caller);
	uid_t user = caller->foreign ? first_user : geteuid();
	int err = caller->foreign ? 0 : weft_shm_socket_vouch(base->watch.fd, user, &caller->pid);

	return err ? err
		   : weft_admit(shm_of(base)->transport.endpoint,
				&(struct weft_caller_info){"shm", .uid = user, .pid = caller->pid});
}

static bool follows_its_own_call(const struct caller *caller)
{
	weft_list_each_entry (struct caller, earlier, &shm_of(&caller->base)->acceptor.callers,
			      base.link) {
		struct weft_shm_packet hello = {0};

		if (earlier == caller)
			break;
		if (!earlier->identity)
			recv(earlier->base.watch.fd, &hello, sizeof(hello), MSG_PEEK);
		if ((earlier->identity | hello.from) == caller->identity)
			return true;
	}
	return false;
}

/* Could a caller's hello be for @link, because both sides have dialled at once? */
static bool may_pair(struct weft_shm_link *link)
{
	/* If the peer has answered or ended this link, the hello is from a later one. */
	if (!link->base.peer_serial)
		weft_shm_read_sockets(link);
	return !link->base.peer_serial && link->base.stage < WEFT_LINK_CLOSED &&
	       (!link->base.status || weft_shm_is_final(link->base.status));
}

/* Finds the hello's peer, and the shm link that we have started to it, if any. */
static int find_link(struct caller *caller, const struct weft_shm_packet *hello,
		     struct weft_peer **peer, struct weft_shm_link **link)
{
	struct weft_endpoint *endpoint = shm_of(&caller->base)->transport.endpoint;

	if (hello->kind != WEFT_SHM_HELLO || hello->to != endpoint->contact.identity ||
	    hello->from == endpoint->contact.identity)
		return weft_fail(-EPROTO, "its hello is for another endpoint");
	int err = weft_peer_for_identity(endpoint, hello->from, peer);

	if (err)
		return err;
	if (follows_its_own_call(caller))
		return -EINPROGRESS;
	if ((*peer)->link && (*peer)->link->ops != &weft_shm_ops)
		return 0;
	*link = (*peer)->link ? weft_shm_link_of((*peer)->link) : NULL;
	bool is_taken = *link && !may_pair(*link);

	if (hello->serial <= (*peer)->serial_seen)
		return weft_fail(-ECONNABORTED, "its hello is older than one that we have taken");
	if (is_taken)
		weft_link_end(&(*link)->base, WEFT_LINK_ENDING, -ECONNABORTED);
	return is_taken ? -EINPROGRESS : 0;
}

/* An endpoint that has ended cannot send again, so its hello waits for the other link to end. */
static int defer_to_other_transport(struct caller *caller, const struct weft_peer *peer,
				    const struct weft_shm_segment *segment)
{
	if (!segment || !has_gone(caller) || atomic_load(&segment->goodbye) == ECONNABORTED)
		return weft_fail(-EISCONN, "we reach it over %s already", peer->link->ops->name);
	weft_acceptor_pause(&shm_of(&caller->base)->acceptor, -EBUSY);
	return -EINPROGRESS;
}

/* Is the hello of a link that is over? Then it must not end @link, which a later one can have. */
static bool is_past(const struct caller *caller, const struct weft_shm_link *link,
		    const struct weft_shm_segment *segment)
{
	if (caller->foreign || !segment)
		return caller->foreign;
	return link ? atomic_load(&segment->goodbye) == ECONNABORTED
		    : atomic_load(&segment->partner);
}

static int add_link(struct caller *caller, struct weft_peer *peer, struct weft_shm_link **link)
{
	bool must_dial = weft_shm_reconnects(peer);
	int fd = must_dial ? weft_shm_socket_open() : -1;
	int err = must_dial && fd < 0 ? fd : weft_shm_link_create(shm_of(&caller->base), link);

	if (err) {
		weft_fd_close(&fd);
		return err;
	}
	(*link)->made.watch.fd = fd;
	weft_shm_link_attach(*link, peer);
	return 0;
}

/* The sends that had completed on a past link still arrive. Nothing else of it takes effect. */
static int take_past(struct caller *caller, struct weft_peer *peer, struct weft_shm_link *link,
		     struct weft_shm_segment *segment)
{
	int err = 0;

	if (segment && weft_shm_has_leftovers(segment) &&
	    (link || !(err = weft_shm_link_create_ended(shm_of(&caller->base), peer, &link))))
		err = weft_shm_take_leftovers(link, segment, &caller->cells_taken);
	weft_segment_unmap(segment, sizeof(*segment));
	return err ? err : weft_fail_plain(-ECONNABORTED, "its link is over");
}

static int admit(struct caller *caller, struct weft_shm_inbox *inbox)
{
	struct weft_shm_segment *segment;
	struct weft_shm_link *link = NULL;
	struct weft_peer *peer;
	/* This comes first, since a hello can end the link that it claims to follow. */
	int err = shm_of(&caller->base)->peers_hidden ? weft_shm_inbox_vouch(inbox) : 0;

	if (err || (err = find_link(caller, &inbox->packet, &peer, &link)) ||
	    (err = weft_shm_map_segment(inbox, caller->pid, &segment)))
		return err;
	bool past = is_past(caller, link, segment), is_new = !past && !link;

	if (peer->link && !link)
		err = defer_to_other_transport(caller, peer, segment);
	else if (is_new && (err = add_link(caller, peer, &link)) && !weft_is_shortage(err) &&
		 has_gone(caller))
		return take_past(caller, peer, NULL, segment); /* It would not hear a refusal. */
	if (err) {
		weft_segment_unmap(segment, sizeof(*segment));
		return err;
	}
	if (past || !weft_shm_pair(link, inbox->packet.serial, segment)) {
		if (is_new)
			weft_link_end(&link->base, WEFT_LINK_ENDING, -ECONNABORTED);
		return take_past(caller, peer, link, segment);
	}
	weft_shm_socket_consume(caller->base.watch.fd);
	link->accepted.watch.fd = weft_caller_take_socket(&caller->base);
	link->pid = caller->pid;
	weft_shm_take_hello(link, inbox, segment);
	return 0;
}

static int hear(struct weft_caller *base)
{
	struct caller *caller = weft_container_of(base, struct caller, base);
	struct weft_shm_inbox inbox;
	int err = weft_shm_socket_peek(base->watch.fd, &inbox);

	caller->identity = inbox.packet.from;
	if (!err)
		err = admit(caller, &inbox);
	weft_shm_inbox_close(&inbox);
	if (!weft_is_shortage(err))
		return err;
	weft_acceptor_pause(&shm_of(base)->acceptor, err);
	return -EINPROGRESS;
}

static void log_refusal(const struct caller *caller)
{
	char who[64] = "a local connection";

	if (caller->pid)
		snprintf(who, sizeof(who), "a local connection from process %d", caller->pid);
	weft_log_refusal(shm_of(&caller->base)->transport.endpoint, who, weft_error_text());
}

static void refuse(struct weft_caller *caller, int err)
{
	struct weft_shm *shm = shm_of(caller);
	bool is_understood = err == -EKEYREJECTED || weft_shm_refusal_text(-err) ||
			     weft_shm_goodbye_for(err) == -err;

	if (err != -EPIPE && err != -ESHUTDOWN && err != -ECONNABORTED)
		log_refusal(weft_container_of(caller, struct caller, base));
	weft_shm_socket_say(caller->watch.fd, is_understood ? -err : ECONNREFUSED);
	/* A later hello of the same peer may have waited for this one. */
	if (weft_container_of(caller, struct caller, base)->identity)
		weft_acceptor_retry(&shm->acceptor);
}

static const struct weft_acceptor_ops acceptor_ops = {sizeof(struct caller), vouch, hear, refuse};

/* Takes @fd, or passes its error on. */
static int add_socket(struct weft_shm *shm, int fd)
{
	if (fd < 0)
		return fd;
	shm->sockets[shm->socket_count].watch.fd = fd;
	weft_acceptor_serve(&shm->acceptor, &shm->sockets[shm->socket_count++]);
	return 0;
}

int weft_shm_listen(struct weft_shm *shm)
{
	const struct weft_endpoint *endpoint = shm->transport.endpoint;
	const char *directory = weft_settings_shm_directory(&endpoint->settings);
	uint64_t identity = endpoint->contact.identity;
	bool listens = endpoint->settings.listen != WEFT_LISTENING_OFF;
	int hidden = weft_shm_kernel_hides_peers();

	if (hidden < 0)
		return hidden;
	shm->peers_hidden = hidden;
	shm->first_user = geteuid();
	shm->directory.fd = -1;
	weft_acceptor_init(&shm->acceptor, &acceptor_ops, shm->reactor,
			   endpoint->settings.connect_timeout_ns);
	int err = listens ? add_socket(shm, weft_shm_socket_listen(identity)) : 0;

	if (!err && directory)
		err = listens ? add_socket(shm, weft_shm_directory_join(&shm->directory, directory,
									identity))
			      : weft_shm_directory_open(&shm->directory, directory);
	if (err)
		weft_shm_unlisten(shm);
	return err;
}

void weft_shm_accept_all(struct weft_transport *transport)
{
	struct weft_shm *shm = weft_shm_of(transport);

	for (unsigned i = 0; i < shm->socket_count; i++)
		weft_acceptor_accept_all(&shm->sockets[i]);
}

void weft_shm_stop(struct weft_transport *transport)
{
	struct weft_shm *shm = weft_shm_of(transport);

	/* Those who have dialled already get a link, so that they can tell this from a crash. */
	for (unsigned i = 0; i < shm->socket_count; i++)
		shutdown(shm->sockets[i].watch.fd, SHUT_RD);
	weft_shm_accept_all(transport);
	weft_shm_unlisten(shm);
}

void weft_shm_unlisten(struct weft_shm *shm)
{
	weft_acceptor_dismiss_all(&shm->acceptor);
	weft_shm_directory_leave(&shm->directory, shm->transport.endpoint->contact.identity);
	while (shm->socket_count)
		weft_acceptor_remove(&shm->sockets[--shm->socket_count]);
}
