/* The Unix sockets that introduce two endpoints, vouch for their user, and report their death. */
#ifndef WEFT_SHM_SOCKET_H
#define WEFT_SHM_SOCKET_H

#include <sys/types.h>

#include "reactor/reactor.h"
#include "shm/layout.h"

/* The descriptors that come with a hello. */
enum {
	WEFT_SHM_FD_SEGMENT,
	WEFT_SHM_FD_BELL,
	WEFT_SHM_FD_WAKE,
	WEFT_SHM_FDS
};

struct weft_shm_greeting {
	struct weft_shm_hello hello;
	int fds[WEFT_SHM_FDS];
	int goodbye;
	bool is_heap; /* No hello: the first descriptor, if it could be had, is the peer's heap. */
};

/* All return a negative errno with its message recorded. None blocks. */

/* These two return a descriptor. */
int weft_shm_socket_open(void);
int weft_shm_socket_accept(int listener);

int weft_shm_socket_listen(int fd, uint64_t identity);
/* -EAGAIN: the listener's backlog is full. */
int weft_shm_socket_dial(int fd, uint64_t identity);
/* -EACCES unless the other end belongs to our user. */
int weft_shm_socket_vouch(int fd, pid_t *pid);

/* A hello with no descriptors, if the first is negative, only states our version. */
int weft_shm_socket_greet(int fd, const struct weft_shm_greeting *greeting);

int weft_shm_socket_send_heap(int fd, int heap_fd);

/*
 * Looks at the next hello or heap, skipping nudges, and leaves it there: if we lack the means to
 * take it now, nothing is lost. Returns -EAGAIN if there is none yet, and -EPIPE if none will come;
 * then greeting->goodbye is the peer's errno, or 0. The caller closes the descriptors.
 */
int weft_shm_socket_peek(int fd, struct weft_shm_greeting *greeting);
void weft_shm_socket_consume(int fd);
void weft_shm_greeting_close(struct weft_shm_greeting *greeting);

void weft_shm_socket_say(int fd, int byte);
/* Says why, unless @goodbye is 0, and closes. Harmless on a closed one. */
void weft_shm_socket_close(struct weft_reactor *reactor, struct weft_watch *watch, int goodbye);

#endif
