/*
 * Receiving through io_uring. The kernel moves a socket's bytes into buffers that all sockets of
 * the reactor share, so that a turn takes them with no system call for each socket.
 */
#ifndef WEFT_REACTOR_INTAKE_H
#define WEFT_REACTOR_INTAKE_H

#include "reactor/reactor.h"

struct weft_intake;

/*
 * For the socket of @watch, whose `ready` is called when something has come, and when the
 * kernel has stopped receiving. The watch need not be running. NULL: the caller must poll instead.
 */
struct weft_intake *weft_intake_open(struct weft_reactor *reactor, struct weft_watch *watch);
/* Drops what is unread. Afterwards the descriptor may be closed. NULL is allowed. */
void weft_intake_close(struct weft_intake *intake);

/* Returns false if the kernel cannot do it, and the caller must poll. */
bool weft_intake_start(struct weft_intake *intake);
/* What the kernel has received so far is still to be read from the intake. */
void weft_intake_stop(struct weft_intake *intake);

/* Is there anything left to read? `ready` is not called again for that. */
bool weft_intake_has_news(const struct weft_intake *intake);
/* Must the socket's next bytes be read from the intake? If not, recv() has them. */
bool weft_intake_holds_socket(const struct weft_intake *intake);
/* As recv(). */
ssize_t weft_intake_read(struct weft_intake *intake, void *to, size_t size);

#endif
