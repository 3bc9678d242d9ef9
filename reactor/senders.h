/*
 * Sending through io_uring. While many sockets are lively, what a turn has for them goes in one
 * system call. No such send waits in the kernel, so none holds a buffer after that call.
 */
#ifndef WEFT_REACTOR_SENDERS_H
#define WEFT_REACTOR_SENDERS_H

#include <sys/types.h>

#include "core/scheduler.h"
#include "reactor/clock.h"

#define WEFT_SOCKET_SEND_MAX (68 * WEFT_KIB)
/* In units of weft_ticks_stride(): about 200 microseconds, and 3 milliseconds. */
#define WEFT_LIVELY_STRIDES 64
#define WEFT_CROWD_STRIDES 1024

struct weft_reactor;

struct weft_socket_send {
	int fd, flags;
	char *bytes;
	size_t size;
	ssize_t result; /* As from send(), but with a negative errno. */
};

/* A socket with something to send. Neither hook may cancel a sender. */
struct weft_sender {
	struct weft_list link;
	/* Writes up to WEFT_SOCKET_SEND_MAX at `bytes`, and sets the rest. Returns false for none.
	 */
	bool (*fill)(struct weft_sender *sender, struct weft_socket_send *send);
	void (*sent)(struct weft_sender *sender, const struct weft_socket_send *send);
};

struct weft_senders {
	struct weft_list due;
	struct weft_task task;
	char *bytes; /* NULL until there has been a crowd. */
	struct {
		const struct weft_sender *sender;
		uint64_t at;
	} recent[2]; /* The last two that were in use, and when, in ticks. */
	uint64_t crowded_until;
};

void weft_senders_init(struct weft_reactor *reactor);
void weft_senders_fini(struct weft_reactor *reactor);

/* Only while there is a crowd. It is asked before this turn ends, or else in the next. */
void weft_sender_schedule(struct weft_reactor *reactor, struct weft_sender *sender);
void weft_senders_flush(struct weft_reactor *reactor);

static inline void weft_sender_cancel(struct weft_sender *sender)
{
	weft_list_detach(&sender->link);
}

void weft_senders_note_other(struct weft_senders *senders, const struct weft_sender *sender,
			     uint64_t now);

/* The socket is being read or written. Three that are lively at once make a crowd. */
static inline void weft_senders_note_use(struct weft_senders *senders,
					 const struct weft_sender *sender, uint64_t now)
{
	if (sender != senders->recent[0].sender)
		weft_senders_note_other(senders, sender, now);
	senders->recent[0].at = now;
}

/* When any socket was last read or written, in ticks. */
static inline uint64_t weft_senders_last_use(const struct weft_senders *senders)
{
	return senders->recent[0].at;
}

/* Never on epoll, where sends that wait would gain nothing. */
static inline bool weft_senders_are_crowded(const struct weft_senders *senders, uint64_t now)
{
	return now < senders->crowded_until;
}

#endif
