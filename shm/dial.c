/* Starting a link to a peer. */
#include <poll.h>
#include <unistd.h>

#include "shm/link.h"
#include "shm/socket.h"

static int dial(const struct weft_shm *shm, int fd, uint64_t identity, pid_t *pid)
{
	int err = weft_shm_socket_dial(fd, &shm->directory, identity);

	return err ? err : weft_shm_socket_vouch(fd, geteuid(), pid);
}

static int finish_dial(struct weft_shm_link *link)
{
	if (link->dialled)
		return 0;
	int err =
		dial(link->shm, link->made.watch.fd, link->base.peer->contact.identity, &link->pid);

	link->dialled = !err;
	return err;
}

/*
 * Our hello answers on a caller's socket, unless that could overtake the hello of an earlier link
 * that is still in the peer's backlog. Then we dial too, so that it queues behind that one.
 */
int weft_shm_choose_socket(struct weft_shm_link *link)
{
	if (link->made.watch.fd < 0 || (link->packets_sent & WEFT_SHM_BIT(WEFT_SHM_HELLO)))
		return 0;
	if (link->accepted.watch.fd < 0)
		return finish_dial(link);
	if (link->reconnects && !weft_shm_socket_has_hung_up(link->accepted.watch.fd)) {
		int err = finish_dial(link);

		if (!err || err == -EAGAIN || weft_is_shortage(err))
			return err;
	}
	weft_shm_socket_close(link->shm->reactor, &link->made.watch, 0);
	return 0;
}

/* Or might it have? A wrong no would lose the messages of a caller that has ended. */
static bool has_callers(struct weft_shm *shm)
{
	struct pollfd sockets[WEFT_COUNT(shm->sockets)];

	for (unsigned i = 0; i < shm->socket_count; i++)
		sockets[i] = (struct pollfd){.fd = shm->sockets[i].watch.fd, .events = POLLIN};
	return !weft_list_empty(&shm->acceptor.callers) || poll(sockets, shm->socket_count, 0) != 0;
}

int weft_shm_connect(struct weft_transport *transport, struct weft_peer *peer)
{
	struct weft_shm_link *link;
	pid_t pid = 0;

	if (!(peer->contact.flags & WEFT_CONTACT_SHM))
		return weft_fail(-EHOSTUNREACH, "the peer has not opened this transport");
	int fd = weft_shm_socket_open();

	if (fd < 0)
		return fd;
	/* Before the link is made, because every peer on another host is refused here. */
	int dial_err = dial(weft_shm_of(transport), fd, peer->contact.identity, &pid);
	int err = dial_err && dial_err != -EAGAIN
			  ? dial_err
			  : weft_shm_link_create(weft_shm_of(transport), &link);

	if (err) {
		weft_fd_close(&fd);
		/* It may have called, sent and ended. Another transport would shut that out. */
		return dial_err && has_callers(weft_shm_of(transport)) ? -EINPROGRESS : err;
	}
	link->made.watch.fd = fd;
	link->dialled = !dial_err;
	link->pid = pid;
	weft_shm_link_attach(link, peer);
	weft_shm_advance(link);
	return 0;
}

const char *weft_shm_refusal_text(int goodbye)
{
	switch (goodbye) {
	case EACCES:
		return "it refused to share memory, since it does not take us for its own user "
		       "(run both as one user)";
	case EISCONN:
		return "it refused to share memory, since it reaches us by another transport";
	case EPROTONOSUPPORT:
		return "it refused to share memory, since it has another layout version (update "
		       "the older weft)";
	case ETIMEDOUT:
		return "we made no progress for its WEFT_CONNECT_TIMEOUT, and connected again";
	case ECONNREFUSED:
		return "it refused to share memory, and its log says why";
	default:
		return NULL;
	}
}
