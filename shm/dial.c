/* Starting a link to a peer, and falling back on the next transport if the peer refuses it. */
#include <poll.h>
#include <unistd.h>

#include "core/replay.h"
#include "shm/inline.h"
#include "shm/socket.h"

static int dial(int fd, uint64_t identity, pid_t *pid)
{
	int err = weft_shm_socket_dial(fd, identity);

	return err ? err : weft_shm_socket_vouch(fd, geteuid(), pid);
}

int weft_shm_dial(struct weft_shm_link *link)
{
	if (link->dialled)
		return 0;
	int fd = link->made.watch.fd >= 0 ? link->made.watch.fd : weft_shm_socket_open();

	if (fd < 0)
		return fd;
	int err = dial(fd, link->base.peer->contact.identity, &link->pid);

	link->made.watch.fd = fd;
	link->dialled = !err;
	return err;
}

static bool has_callers(struct weft_shm *shm)
{
	return !weft_list_empty(&shm->listener.callers) ||
	       poll(&(struct pollfd){.fd = shm->socket.watch.fd, .events = POLLIN}, 1, 0) > 0;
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
	int dial_err = dial(fd, peer->contact.identity, &pid);
	int err = dial_err && dial_err != -EAGAIN
			  ? dial_err
			  : weft_shm_link_create(weft_shm_of(transport), &link);

	if (err) {
		weft_fd_close(&fd);
		/* It may have called, sent and ended. A link by another transport would lose that.
		 */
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
		return "it refused to share memory, since it does not take us for its own user";
	case EISCONN:
		return "it refused to share memory, since it reaches us by another transport";
	case EPROTONOSUPPORT:
		return "it refused to share memory, since it has another layout version";
	case ETIMEDOUT:
		return "our hello came too late, and we dialled again";
	case ECONNREFUSED:
		return "it refused to share memory, and its log says why";
	default:
		return NULL;
	}
}

/* The peer has read nothing, so every cell is still there. But it could write to them. */
static int replay_cell(struct weft_shm_link *link, struct weft_shm_cell *cell)
{
	uint64_t word = atomic_load(&cell->word);
	uint8_t kind = WEFT_SHM_WORD_KIND(word), slot = WEFT_SHM_WORD_SECOND(word);
	bool is_inline = kind == WEFT_SHM_INLINE;
	struct weft_header header =
		is_inline ? weft_shm_inline_header(cell, word) : weft_shm_read_header(cell);
	size_t offset = cell->data_position % WEFT_SHM_DATA_SIZE;

	if (is_inline || kind == WEFT_SHM_INJECT) {
		if (header.length >
		    (is_inline ? WEFT_SHM_INLINE_MAX
			       : weft_min(WEFT_ACTIVE_MAX, WEFT_SHM_DATA_SIZE - offset)))
			return -EPROTO;
		return weft_replay_copy(link->base.peer, &header,
					is_inline ? cell->payload : link->out->data + offset);
	}
	struct weft_op *op = kind < WEFT_SHM_PROTOCOLS && slot < WEFT_SHM_COMMANDS
				     ? link->lending.senders[slot]
				     : NULL;

	if (op) {
		link->lending.senders[slot] = NULL;
		weft_list_detach(&op->link);
		weft_shm_end_lease(op);
		weft_replay_send(op);
	}
	return 0;
}

void weft_shm_fall_back(struct weft_shm_link *link)
{
	struct weft_replay replay;
	int err = 0;

	weft_replay_begin(&replay, link->base.peer);
	for (uint32_t i = 0; i < weft_min(link->tx_head, WEFT_SHM_CELLS) && !err; i++)
		err = replay_cell(link, &link->out->cells[i]);
	weft_replay_end(&replay, link->base.peer);
	link->base.status = err ? err : link->refusal == -ETIMEDOUT ? -EAGAIN : -EHOSTUNREACH;
	link->refusal = 0;
	if (err)
		return;
	weft_shm_fail_sends(link);
	weft_link_refused(&link->base);
}
