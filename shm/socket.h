/* The Unix sockets that introduce two endpoints, vouch for their user, and report their death. */
#ifndef WEFT_SHM_SOCKET_H
#define WEFT_SHM_SOCKET_H

#include <sys/types.h>

#include "reactor/reactor.h"
#include "shm/directory.h"
#include "shm/layout.h"

#define WEFT_SHM_FDS_MAX 2
/* Each version has names of its own, so that processes of two never meet. */
#define WEFT_SHM_SOCKET_PREFIX "weft2-"

struct weft_shm_inbox {
	struct weft_shm_packet packet;
	int fds[WEFT_SHM_FDS_MAX]; /* Negative where none came. */
	size_t count;
	int goodbye;
	bool nudged;
};

/* All return a negative errno with its message recorded. None blocks. */

/* These two return a descriptor. */
int weft_shm_socket_open(void);
int weft_shm_socket_listen(uint64_t identity);

/* -EAGAIN: the listener's backlog is full. After another failure, @fd is of no more use. */
int weft_shm_socket_dial(int fd, const struct weft_shm_directory *directory, uint64_t identity);
/* -EACCES unless the other end belonged to @user when it dialled or began to listen. */
int weft_shm_socket_vouch(int fd, uid_t user, pid_t *pid);
/* Does SO_PEERCRED give the asker's own ids, as gVisor's has done? Returns 1, 0 or an error. */
int weft_shm_kernel_hides_peers(void);
/* On such a kernel, this vouches instead: -EACCES unless our user made the file that came. */
int weft_shm_inbox_vouch(const struct weft_shm_inbox *inbox);
bool weft_shm_in_first_user_namespace(void);
bool weft_shm_socket_has_hung_up(int fd);

int weft_shm_socket_send(int fd, const struct weft_shm_packet *packet, const int *fds,
			 size_t count);
/*
 * Looks at the next packet, skipping nudges, and leaves it there: if we lack the means to take it
 * now, nothing is lost. Returns -EAGAIN if there is none yet, and -EPIPE if none will come; then
 * inbox->goodbye is the peer's errno, or 0. The caller closes the inbox.
 */
int weft_shm_socket_peek(int fd, struct weft_shm_inbox *inbox);
void weft_shm_socket_consume(int fd);
void weft_shm_inbox_close(struct weft_shm_inbox *inbox);

void weft_shm_socket_say(int fd, int byte);
/* Says why, unless @goodbye is 0, and closes. Harmless on a closed one. */
void weft_shm_socket_close(struct weft_reactor *reactor, struct weft_watch *watch, int goodbye);
/* Could this user put @count more copies of @fd in flight? */
bool weft_shm_could_pass(int fd, size_t count);

#endif
