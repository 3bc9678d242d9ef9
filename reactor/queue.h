/* A completion queue that other threads and loops take from, with a descriptor of its own. */
#ifndef WEFT_REACTOR_QUEUE_H
#define WEFT_REACTOR_QUEUE_H

#include "reactor/mailbox.h"
#include "reactor/reactor.h"

struct weft_queue {
	struct weft_reactor *reactor;
	struct weft_source source;
	struct weft_tenant tenant;
	/* Finished operations wait here, within their quotas, while the mailbox is full. */
	struct weft_op_fifo pending;
	/* Closes whose completions are in the mailbox. Each keeps its endpoint until taken. */
	struct weft_op_fifo closes;
	struct weft_mailbox mailbox;
	_Atomic bool stalled;   /* The reactor wants to hear when there is room. */
	_Atomic bool signalled; /* The descriptor is readable, or about to be. */
	int fd;
};

int weft_queue_create(struct weft_reactor *reactor, struct weft_queue **out);
void weft_queue_destroy(struct weft_queue *queue);

/* Lets go of the endpoints whose last completion has been taken; with @all, of the others too. */
void weft_queue_release_closed(struct weft_queue *queue, bool all);

/* Any thread. */
int weft_queue_take(struct weft_queue *queue, struct weft_completion *out, int capacity);

#endif
