/* What the files of the io_uring back end share. */
#ifndef WEFT_REACTOR_URING_H
#define WEFT_REACTOR_URING_H

#include <liburing.h>

#include "reactor/backend.h"

/* The top two bits of a request's user data. */
enum weft_uring_request {
	WEFT_URING_POLL,    /* The rest is a serial number over a descriptor. */
	WEFT_URING_RECEIVE, /* The rest points to an intake. */
	WEFT_URING_SEND     /* The rest is an index into `sends`. */
};

#define WEFT_URING_KIND_SHIFT 62

struct weft_intake;

struct weft_uring {
	struct io_uring ring;
	struct weft_reactor *reactor;
	struct weft_list unarmed;
	/* Requests belong to the thread that submits them, so they are armed only in turns. */
	struct weft_task arm_task;
	uint32_t serial;
	uint32_t timer_request; /* 0 is none, as in a watch. */
	struct __kernel_timespec timer_delay;
	size_t in_flight;
	/*
	 * An epoll set of the watches with `outside_ring`, which the ring polls in their place. A
	 * request keeps its file open for milliseconds after the process has died; epoll does not.
	 */
	struct weft_watch set;
	size_t set_count;

	struct weft_intakes *intakes; /* NULL until the first is opened. */
	bool cannot_receive;
	struct weft_socket_send *sends; /* While a batch is under way. */
	size_t sends_pending;
};

static inline uint64_t weft_uring_user_data(enum weft_uring_request kind, uint64_t rest)
{
	return (uint64_t)kind << WEFT_URING_KIND_SHIFT | rest;
}

/* reactor/uring.c */

/* NULL if the kernel is short of memory. */
struct io_uring_sqe *weft_uring_next_sqe(struct weft_uring *uring);
/* What the kernel has no memory for now stays in the ring, and a task tries again. */
bool weft_uring_submit(struct weft_uring *uring);
/* Returns false if the ring has no room for the cancel. */
bool weft_uring_cancel(struct weft_uring *uring, uint64_t user_data);
/* Takes a bounded number of completions. It only takes note of them, so it is safe anywhere. */
void weft_uring_collect(struct weft_reactor *reactor);

/* reactor/intake.c */

/* Prepares the requests that are due. Returns false if the ring had no room for all. */
bool weft_intakes_arm(struct weft_uring *uring);
void weft_intake_take(struct weft_intake *intake, const struct io_uring_cqe *cqe);
/* Cancels every receive. A later turn arms them again. */
void weft_intakes_rest(struct weft_uring *uring);
/* After the ring has gone. */
void weft_intakes_free(struct weft_intakes *intakes);

#endif
