/*
 * Accepts callers on a transport's listening sockets, and keeps them until the transport has heard
 * them out. Silent callers are bounded in number and time, and a shortage only pauses it.
 */
#ifndef WEFT_REACTOR_ACCEPTOR_H
#define WEFT_REACTOR_ACCEPTOR_H

#include "reactor/reactor.h"

/* Only a timer can tell that a shortage of descriptors or memory has passed. */
#define WEFT_SHORTAGE_PAUSE (10 * WEFT_MS)

struct weft_acceptor_socket {
	struct weft_watch watch;
	struct weft_acceptor *acceptor;
	struct weft_list link;
	bool shared; /* Others may have the same socket open, so it must never be shut down. */
	unsigned caller_count;
	struct weft_task *drained; /* Scheduled when that falls to 0; or NULL. */
};

/* The first member of a transport's own struct, of which the rest starts as zeros. */
struct weft_caller {
	struct weft_watch watch;
	struct weft_acceptor_socket *socket;
	struct weft_list link;
	struct weft_alarm deadline;
	bool silent;   /* It has yet to finish its hello. */
	bool advanced; /* Set by `hear`: it has finished one of a few steps, so its time starts
			  anew. */
};

struct weft_acceptor_ops {
	size_t caller_size;
	/* Runs once, after the accept. */
	int (*greet)(struct weft_caller *caller);
	/*
	 * Returns 0 when it is done with the caller; -EAGAIN for more bytes; or -EINPROGRESS to be
	 * asked again after weft_acceptor_pause() or weft_acceptor_retry().
	 */
	int (*hear)(struct weft_caller *caller);
	/* Comes before the close, after any other error of those two, a timeout or a shutdown. */
	void (*refuse)(struct weft_caller *caller, int err);
};

struct weft_acceptor {
	const struct weft_acceptor_ops *ops;
	struct weft_reactor *reactor;
	uint64_t timeout_ns; /* For a hello. */
	struct weft_list sockets;
	struct weft_list callers; /* Oldest first. */
	unsigned silent_count;
	struct weft_alarm retry;
	bool warned;
};

void weft_acceptor_init(struct weft_acceptor *acceptor, const struct weft_acceptor_ops *ops,
			struct weft_reactor *reactor, uint64_t timeout_ns);
/* Takes the socket's descriptor, which listens. It waits out a shortage, and so cannot fail. */
void weft_acceptor_serve(struct weft_acceptor *acceptor, struct weft_acceptor_socket *socket);
/* Closes the descriptor. The struct must last as long as its callers. */
void weft_acceptor_remove(struct weft_acceptor_socket *socket);
/* The same, having accepted the backlog. Safe anywhere, since it hears nobody yet. */
void weft_acceptor_drain(struct weft_acceptor_socket *socket, struct weft_task *drained);
/* Hangs up on every caller, and stops the timers. */
void weft_acceptor_dismiss_all(struct weft_acceptor *acceptor);

/* In progress only. Hears every caller now, those in the backlog too. */
void weft_acceptor_accept_all(struct weft_acceptor_socket *socket);
/* Has the next turn hear the callers that wait. */
void weft_acceptor_retry(struct weft_acceptor *acceptor);
/* The same after WEFT_SHORTAGE_PAUSE. It notes @err too. */
void weft_acceptor_pause(struct weft_acceptor *acceptor, int err);
/* Logs the transport's first shortage, if @err is one. weft_fail() has recorded it. */
void weft_acceptor_note_shortage(struct weft_acceptor *acceptor, int err);

/* Returns the caller's socket, which is then the transport's to close. */
int weft_caller_take_socket(struct weft_caller *caller);

#endif
